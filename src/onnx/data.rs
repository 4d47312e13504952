//! The contents of the tensors in a model, wherever they are stored.

use std::path::{Component, Path};

use prost::bytes::Bytes;

use super::{
    port::ElementType,
    proto,
    value::{HOST_ELEMENTS, Value},
};
use crate::{
    Device, Tensor,
    error::{Result, bail},
    f16,
    platform::file::{io_error, read_range},
    shape::Shape,
};

const EXTERNAL: i32 = 1;

/// Small tensors stay on the host, where shapes and scales are needed, and so do those `for_host`.
pub(super) fn load(
    tensor: &proto::Tensor,
    device: &Device,
    folder: Option<&Path>,
    for_host: bool,
) -> Result<Value> {
    let ty = ElementType::from_code(tensor.data_type.into())?;
    let Ok(shape) = tensor.dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>()
    else {
        bail!(Format, "its shape {:?} has a negative size", tensor.dims);
    };
    let count = Shape::new(shape.clone())?.elements();
    let size = if ty == ElementType::I64 { 8 } else { ty.dtype().size_in_bytes() };
    let bytes: Bytes = match ty {
        _ if tensor.data_location == EXTERNAL => external(tensor, folder, count as u64 * size as u64)?.into(),
        _ if !tensor.raw_data.is_empty() => tensor.raw_data.clone(),
        ElementType::F32 => bytemuck::pod_collect_to_vec::<_, u8>(&tensor.float_data).into(),
        ElementType::I64 => bytemuck::pod_collect_to_vec::<_, u8>(&tensor.int64_data).into(),
        _ => tensor.int32_data.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect(),
    };
    if bytes.len() as u64 != count as u64 * size as u64 {
        bail!(
            Format,
            "it holds {} bytes, but {ty} {shape:?} takes {}",
            bytes.len(),
            count as u64 * size as u64
        );
    }

    if for_host || count <= HOST_ELEMENTS || ty == ElementType::Bool {
        let number = |bytes: &[u8]| match ty {
            ElementType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            ElementType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
            ElementType::I8 => (bytes[0] as i8).into(),
            ElementType::U8 | ElementType::Bool => bytes[0].into(),
            ElementType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
            ElementType::I64 => bytemuck::pod_read_unaligned::<i64>(bytes) as f64,
        };
        return Value::host(device, ty, &shape, bytes.chunks(size).map(number));
    }
    let uploaded = match ty {
        ElementType::I64 => Tensor::from_i64(device, &bytemuck::pod_collect_to_vec(&bytes), shape)?,
        _ => Tensor::from_bytes(device, &bytes, &shape, ty.dtype())?,
    };
    Value::new(ty, uploaded)
}

fn external(tensor: &proto::Tensor, folder: Option<&Path>, length: u64) -> Result<Vec<u8>> {
    let entry = |key: &str| {
        tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    };
    let location = entry("location").unwrap_or_default();
    let Some(folder) = folder else {
        bail!(Format, "its data is in {location:?}, and a model that is loaded from bytes has no folder");
    };
    let outside =
        || bail!(Format, "its data is in {location:?}, which is not a file within the model's folder");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return outside();
    }
    let resolve = |path: &Path| path.canonicalize().map_err(|error| io_error("read", path, &error));
    // Links are followed first, or one could lead anywhere.
    let path = resolve(&folder.join(location))?;
    if !path.starts_with(resolve(folder)?) || !path.is_file() {
        return outside();
    }

    let (Ok(offset), Ok(stated)) =
        (entry("offset").map_or(Ok(0), str::parse::<u64>), entry("length").map_or(Ok(length), str::parse))
    else {
        bail!(Format, "its offset or length in {location:?} is no number");
    };
    if stated != length {
        bail!(Format, "it claims {stated} bytes of {location:?}, but its shape takes {length}");
    }
    read_range(&path, offset, length)
}
