//! The contents of the tensors in a model, wherever they are stored.

use std::path::{Component, Path};

use prost::bytes::Bytes;

use super::{
    port::ElementType,
    proto,
    value::{Value, flatten, is_small, to_f32},
};
use crate::{
    Device, Tensor,
    error::{Error, Result, bail},
    f16,
    platform::file::{io_error, read_range},
    shape::Shape,
};

/// Loads the tensors of one model.
#[derive(Clone, Copy)]
pub(super) struct Loader<'a> {
    pub device: &'a Device,
    /// The model's file, beside which external data lies.
    pub file: Option<&'a Path>,
}

/// A tensor's row-major, little-endian bytes.
struct Contents {
    ty: ElementType,
    shape: Shape,
    bytes: Bytes,
}

impl Loader<'_> {
    pub fn dense(self, tensor: &proto::Tensor) -> Result<(String, Value)> {
        named(&tensor.name, self.read(tensor).and_then(|contents| contents.into_value(self.device)))
    }

    pub fn sparse(self, tensor: &proto::Sparse) -> Result<(String, Value)> {
        let (values, indices) =
            (tensor.values.clone().unwrap_or_default(), tensor.indices.clone().unwrap_or_default());
        named(
            &values.name,
            self.densify(&values, &indices, &tensor.dims).and_then(|all| all.into_value(self.device)),
        )
    }

    /// The row-major, little-endian bytes of a tensor.
    pub fn bytes(self, tensor: &proto::Tensor) -> Result<Bytes> {
        Ok(self.read(tensor)?.bytes)
    }

    /// Gives each value of four bits a byte.
    fn read_nibbles(self, tensor: &proto::Tensor) -> Result<Contents> {
        let (shape, is_signed) = (shape_of(&tensor.dims)?, tensor.data_type == proto::Tensor::INT4);
        let dims = vec![shape.elements().div_ceil(2) as i64];
        let packed =
            self.read(&proto::Tensor { dims, data_type: proto::Tensor::UINT8, ..tensor.clone() })?.bytes;
        let widen = |high: u8| if is_signed { (high as i8 >> 4) as u8 } else { high >> 4 };
        let bytes =
            packed.iter().flat_map(|&byte| [widen(byte << 4), widen(byte)]).take(shape.elements()).collect();
        Ok(Contents { ty: if is_signed { ElementType::I8 } else { ElementType::U8 }, shape, bytes })
    }

    fn read(self, tensor: &proto::Tensor) -> Result<Contents> {
        if tensor.has_four_bits() {
            return self.read_nibbles(tensor);
        }
        let (ty, shape) = (ElementType::from_code(tensor.data_type.into())?, shape_of(&tensor.dims)?);
        let (size, length) = (size_in_file(ty), shape.elements() as u64 * size_in_file(ty) as u64);
        let bytes: Bytes = match ty {
            _ if tensor.data_location == proto::Tensor::EXTERNAL => {
                external(tensor, self.file, length)?.into()
            }
            _ if !tensor.raw_data.is_empty() => tensor.raw_data.clone(),
            ElementType::F32 => bytemuck::pod_collect_to_vec::<_, u8>(&tensor.float_data).into(),
            ElementType::F64 => bytemuck::pod_collect_to_vec::<_, u8>(&tensor.double_data).into(),
            ElementType::I64 => bytemuck::pod_collect_to_vec::<_, u8>(&tensor.int64_data).into(),
            _ => {
                tensor.int32_data.iter().flat_map(|word| word.to_le_bytes().into_iter().take(size)).collect()
            }
        };
        if bytes.len() as u64 != length {
            bail!(Format, "it holds {} bytes, but {ty} {shape:?} takes {length}", bytes.len());
        }
        Ok(Contents { ty, shape, bytes })
    }

    /// `indices` holds either a row-major position or a row of coordinates for each value.
    fn densify(self, values: &proto::Tensor, indices: &proto::Tensor, dims: &[i64]) -> Result<Contents> {
        let (values, indices, shape) = (self.read(values)?, self.read(indices)?, shape_of(dims)?);
        let (ty, count, size) = (values.ty, values.shape.elements(), size_in_file(values.ty));
        let axes = if indices.shape.len() == 1 { vec![shape.elements()] } else { shape.to_vec() };
        if indices.ty != ElementType::I64
            || (*indices.shape != [count] && *indices.shape != [count, axes.len()])
        {
            bail!(
                Format,
                "its indices are {} {:?}, for {count} values in shape {shape:?}",
                indices.ty,
                indices.shape
            );
        }
        self.device.check_room(&shape, ty.dtype())?;
        let (mut bytes, indices) =
            (vec![0; shape.elements() * size], bytemuck::pod_collect_to_vec::<_, i64>(&indices.bytes));
        for (index, value) in values.bytes.chunks(size).enumerate() {
            let listed = &indices[index * axes.len()..][..axes.len()];
            if listed.iter().zip(&axes).any(|(at, &size)| !(0..size as i64).contains(at)) {
                bail!(Format, "its index {listed:?} is beyond shape {shape:?}");
            }
            let position = flatten(&Vec::from_iter(listed.iter().map(|&at| at as usize)), &axes);
            bytes[position * size..][..size].copy_from_slice(value);
        }
        Ok(Contents { ty, shape, bytes: bytes.into() })
    }
}

impl Contents {
    /// Small tensors stay on the host, where shapes and scales are needed.
    fn into_value(self, device: &Device) -> Result<Value> {
        let Self { ty, shape, bytes } = self;
        let numbers = bytes.chunks(size_in_file(ty)).map(|bytes| match ty {
            ElementType::F32 => bytemuck::pod_read_unaligned::<f32>(bytes).into(),
            ElementType::F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
            ElementType::F64 => bytemuck::pod_read_unaligned::<f64>(bytes),
            ElementType::I8 => (bytes[0] as i8).into(),
            ElementType::U8 | ElementType::Bool => bytes[0].into(),
            ElementType::I32 => bytemuck::pod_read_unaligned::<i32>(bytes).into(),
            ElementType::I64 => bytemuck::pod_read_unaligned::<i64>(bytes) as f64,
        });
        let uploaded = match ty {
            _ if is_small(&shape) => return Value::host(device, ty, &shape, numbers),
            ElementType::I64 => Tensor::from_i64(device, &bytemuck::pod_collect_to_vec(&bytes), &*shape),
            ElementType::F64 => {
                Tensor::from_slice(device, &numbers.map(to_f32).collect::<Result<Vec<_>>>()?, &*shape)
            }
            ElementType::Bool => {
                Tensor::from_slice(device, &Vec::from_iter(numbers.map(|x| x != 0.0)), &*shape)
            }
            _ => Tensor::from_bytes(device, &bytes, &shape, ty.dtype()),
        };
        Value::new(ty, uploaded?)
    }
}

fn named(name: &str, value: Result<Value>) -> Result<(String, Value)> {
    let value = value
        .map_err(|error| Error::new(error.kind(), format_args!("tensor {name:?}: {}", error.message())))?;
    Ok((name.to_owned(), value))
}

fn shape_of(dims: &[i64]) -> Result<Shape> {
    let Ok(sizes) = dims.iter().map(|&size| usize::try_from(size)).collect::<Result<Vec<_>, _>>() else {
        bail!(Format, "its shape {dims:?} has a negative size");
    };
    Shape::new(sizes)
}

fn size_in_file(ty: ElementType) -> usize {
    if matches!(ty, ElementType::I64 | ElementType::F64) { 8 } else { ty.dtype().size_in_bytes() }
}

fn external(tensor: &proto::Tensor, model: Option<&Path>, length: u64) -> Result<Vec<u8>> {
    let entry = |key: &str| {
        tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
    };
    let location = entry("location").unwrap_or_default();
    let Some(model) = model else {
        bail!(Format, "its data is in {location:?}, and a model that is loaded from bytes has no folder");
    };
    let outside =
        || bail!(Format, "its data is in {location:?}, which is not a file within the model's folder");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return outside();
    }
    let resolve = |path: &Path| path.canonicalize().map_err(|error| io_error("read", path, &error));
    let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    // Links are followed first, or one could lead anywhere. If the model is itself a link, as in the Hugging Face
    // cache, its data may also lie in the folder that it leads to.
    let path = resolve(&folder.join(location))?;
    if !(path.starts_with(resolve(folder)?) || path.parent() == resolve(model)?.parent()) || !path.is_file() {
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
