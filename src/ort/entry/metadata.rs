//! What a model file says of itself.

use std::{ffi::c_char, ptr};

use ort::sys::{OrtAllocator, OrtModelMetadata, OrtSession};

use super::{
    ffi::{handle, text},
    memory::{allocate, allocate_text},
};
use crate::{onnx::Metadata, ort::session::Session};

type About = *const OrtModelMetadata;

entries! {
    fn SessionGetModelMetadata(session: *const OrtSession, out: *mut *mut OrtModelMetadata) {
        *out = handle((*session.cast::<Session>()).metadata());
    }

    fn ModelMetadataGetProducerName(about: About, _allocator: *mut OrtAllocator, out: *mut *mut c_char) {
        *out = allocate_text(&(*about.cast::<Metadata>()).producer)?;
    }

    fn ModelMetadataGetDomain(about: About, _allocator: *mut OrtAllocator, out: *mut *mut c_char) {
        *out = allocate_text(&(*about.cast::<Metadata>()).domain)?;
    }

    fn ModelMetadataGetDescription(about: About, _allocator: *mut OrtAllocator, out: *mut *mut c_char) {
        *out = allocate_text(&(*about.cast::<Metadata>()).description)?;
    }

    fn ModelMetadataGetGraphName(about: About, _allocator: *mut OrtAllocator, out: *mut *mut c_char) {
        *out = allocate_text(&(*about.cast::<Metadata>()).graph_name)?;
    }

    fn ModelMetadataGetGraphDescription(about: About, _allocator: *mut OrtAllocator, out: *mut *mut c_char) {
        *out = allocate_text(&(*about.cast::<Metadata>()).graph_description)?;
    }

    fn ModelMetadataGetVersion(about: About, out: *mut i64) {
        *out = (*about.cast::<Metadata>()).version;
    }

    fn ModelMetadataLookupCustomMetadataMap(
        about: About,
        _allocator: *mut OrtAllocator,
        key: *const c_char,
        out: *mut *mut c_char
    ) {
        let value = (*about.cast::<Metadata>()).custom.get(text(key)?);
        *out = value.map_or(Ok(ptr::null_mut()), |value| allocate_text(value))?;
    }

    fn ModelMetadataGetCustomMetadataMapKeys(
        about: About,
        _allocator: *mut OrtAllocator,
        out: *mut *mut *mut c_char,
        count: *mut i64
    ) {
        let custom = &(*about.cast::<Metadata>()).custom;
        *count = custom.len() as i64;
        *out = if custom.is_empty() { ptr::null_mut() } else { allocate(custom.len())? };
        for (position, key) in custom.keys().enumerate() {
            (*out).add(position).write(allocate_text(key)?);
        }
    }
}
