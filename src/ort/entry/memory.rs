//! The one allocator, which is the host's, and descriptions of where memory is.

use std::{
    alloc::{Layout, alloc, dealloc},
    ffi::{CStr, c_char, c_int, c_void},
    ptr,
};

use ort::sys::{OrtAllocator, OrtAllocatorType, OrtMemType, OrtMemoryInfo, OrtSession};

use super::ffi::{handle, text};
use crate::ort::{
    failure::{Failure, Result},
    value::c_string,
};

#[derive(PartialEq)]
pub(super) struct Place {
    allocator: OrtAllocatorType,
    id: c_int,
    memory: OrtMemType,
}

const NAME: &CStr = c"Cpu";
static HOST: Place =
    Place { allocator: OrtAllocatorType::OrtDeviceAllocator, id: 0, memory: OrtMemType::OrtMemTypeDefault };

pub(super) fn host() -> *const OrtMemoryInfo {
    ptr::from_ref(&HOST).cast()
}

/// Some versions of `ort` call an allocator's own functions, and others hand it to the entries below. None writes to it.
fn allocator() -> *mut OrtAllocator {
    extern "system" fn alloc(_: *mut OrtAllocator, size: usize) -> *mut c_void {
        allocate::<u8>(size).map_or(ptr::null_mut(), <*mut u8>::cast)
    }
    extern "system" fn info(_: *const OrtAllocator) -> *const OrtMemoryInfo {
        host()
    }
    static ALLOCATOR: OrtAllocator = OrtAllocator {
        Alloc: Some(alloc),
        Free: Some(free),
        Info: Some(info),
        // SAFETY: the functions that callers rely on are set above.
        ..unsafe { OrtAllocator::default() }
    };
    ptr::from_ref(&ALLOCATOR).cast_mut()
}

/// A block starts with its size, since freeing one is not told that. Also the alignment.
const HEADER: usize = 64;

/// Room for `count` values, which the caller frees through the allocator.
pub(super) fn allocate<T>(count: usize) -> Result<*mut T> {
    let size = count.saturating_mul(size_of::<T>()).saturating_add(HEADER);
    // SAFETY: the header keeps the size above zero.
    let block =
        Layout::from_size_align(size, HEADER).map_or(ptr::null_mut(), |layout| unsafe { alloc(layout) });
    if block.is_null() {
        return Err(Failure::other(format_args!("cannot allocate {size} bytes")));
    }
    // SAFETY: the block holds the header, and is aligned for a `usize`.
    unsafe {
        block.cast::<usize>().write(size);
        Ok(block.add(HEADER).cast())
    }
}

/// # Safety
/// `data` is null, or comes from [`allocate`] and has not been freed.
unsafe extern "system" fn free(_: *mut OrtAllocator, data: *mut c_void) {
    if !data.is_null() {
        // SAFETY: `allocate` put a header with the block's size ahead of `data`.
        unsafe {
            let block = data.cast::<u8>().sub(HEADER);
            dealloc(block, Layout::from_size_align_unchecked(block.cast::<usize>().read(), HEADER));
        }
    }
}

/// A copy that the caller frees through the allocator.
pub(super) fn allocate_text(text: &str) -> Result<*mut c_char> {
    let text = c_string(text);
    let length = text.as_bytes_with_nul().len();
    let copy = allocate::<c_char>(length)?;
    // SAFETY: both have `length` bytes, and the copy is new.
    unsafe { copy.copy_from_nonoverlapping(text.as_ptr(), length) };
    Ok(copy)
}

entries! {
    fn GetAllocatorWithDefaultOptions(out: *mut *mut OrtAllocator) {
        *out = allocator();
    }

    fn CreateAllocator(_session: *const OrtSession, _place: *const OrtMemoryInfo, out: *mut *mut OrtAllocator) {
        *out = allocator();
    }

    fn AllocatorGetInfo(_allocator: *const OrtAllocator, out: *mut *const OrtMemoryInfo) {
        *out = host();
    }

    fn AllocatorAlloc(_allocator: *mut OrtAllocator, size: usize, out: *mut *mut c_void) {
        *out = allocate::<u8>(size)?.cast();
    }

    fn AllocatorFree(allocator: *mut OrtAllocator, data: *mut c_void) {
        free(allocator, data);
    }

    fn CreateMemoryInfo(
        name: *const c_char,
        allocator: OrtAllocatorType,
        id: c_int,
        memory: OrtMemType,
        out: *mut *mut OrtMemoryInfo
    ) {
        if CStr::from_ptr(name) != NAME {
            return Err(Failure::unsupported(format_args!("memory on {:?}; values live on the CPU", text(name)?)));
        }
        *out = handle(Place { allocator, id, memory });
    }

    fn CompareMemoryInfo(a: *const OrtMemoryInfo, b: *const OrtMemoryInfo, out: *mut c_int) {
        *out = if *a.cast::<Place>() == *b.cast::<Place>() { 0 } else { -1 };
    }

    fn MemoryInfoGetName(_place: *const OrtMemoryInfo, out: *mut *const c_char) {
        *out = NAME.as_ptr();
    }

    fn MemoryInfoGetId(place: *const OrtMemoryInfo, out: *mut c_int) {
        *out = (*place.cast::<Place>()).id;
    }

    fn MemoryInfoGetMemType(place: *const OrtMemoryInfo, out: *mut OrtMemType) {
        *out = (*place.cast::<Place>()).memory;
    }

    fn MemoryInfoGetType(place: *const OrtMemoryInfo, out: *mut OrtAllocatorType) {
        *out = (*place.cast::<Place>()).allocator;
    }
}
