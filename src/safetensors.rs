//! Loading and saving tensors as safetensors. `docs/quantization.md` describes how scales are stored.

use std::{borrow::Cow, collections::HashMap, fmt, path::Path};

use safetensors::{
    Dtype, SafeTensorError,
    tensor::{Metadata, TensorInfo, TensorView},
};

use crate::{
    DType, Device, Quant, StoredTensor, Tensor,
    error::{Error, ErrorKind, Result, bail, during, ensure},
    platform::{contents::Contents, file},
};

/// Names and metadata keys under this prefix are the format's own.
const RESERVED: &str = "tensor8.";
const FORMAT_KEY: &str = "tensor8.format";
const FORMAT_VERSION: &str = "1";
const PER_TENSOR: &str = "none";

const DTYPES: [(DType, Dtype); 6] = [
    (DType::F32, Dtype::F32),
    (DType::F16, Dtype::F16),
    (DType::I8, Dtype::I8),
    (DType::U8, Dtype::U8),
    (DType::I32, Dtype::I32),
    (DType::Bool, Dtype::BOOL),
];

/// The metadata keys of a quantized tensor's axis and block size, and the names of its scales and its zero points.
fn quant_names(name: &str) -> [String; 4] {
    ["axis", "block", "scale", "zero_point"].map(|part| format!("{RESERVED}{part}.{name}"))
}

/// A safetensors file, from which tensors are uploaded by name.
///
/// ```
/// # use tensor8::{Device, Quant, Safetensors, Tensor};
/// # let device = Device::new()?;
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("model.safetensors");
/// let weights = Tensor::from_slice(&device, &[0.5f32, -1.0], [1, 2])?.quantize(Quant::i8(0.25, 0))?;
/// Safetensors::save(&path, [("fc.weight", &weights)], [])?;
///
/// let loaded = Safetensors::open(&path)?.tensor(&device, "fc.weight")?;
/// assert_eq!(loaded.dequantize()?.to_vec::<f32>()?, [0.5, -1.0]);
/// # Ok::<(), tensor8::Error>(())
/// ```
pub struct Safetensors {
    contents: Contents,
    data_start: u64,
    header: Metadata,
    /// What errors call the file.
    origin: String,
}

impl Safetensors {
    /// Reads a whole file into memory, and checks its header.
    ///
    /// # Errors
    /// If the file cannot be read, is not whole safetensors, or was saved in a newer format.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        during("Safetensors::open", || {
            let bytes = file::read(path)?;
            Self::parse(Contents::Memory(bytes), path.display().to_string())
        })
    }

    /// As [`open`](Self::open), but reads only the header. Each tensor is read when it is asked for, which fails if the
    /// file has been written to in the meantime.
    pub fn open_lazy(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        during("Safetensors::open_lazy", || Self::parse(Contents::open(path)?, path.display().to_string()))
    }

    /// As [`open`](Self::open), for the contents of a file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        during("Safetensors::from_bytes", || {
            Self::parse(Contents::Memory(bytes.into()), "the data".to_owned())
        })
    }

    fn parse(contents: Contents, origin: String) -> Result<Self> {
        let (length, start) = (contents.len(), contents.read(0..contents.len().min(256))?);
        let (header, data_start) = match read_header(&contents)? {
            Ok(parsed) => parsed,
            Err(_) if start.starts_with(b"version https://git-lfs") => {
                bail!(Format, "{origin} is a Git LFS pointer, not the weights; run `git lfs pull`")
            }
            Err(_) if start.trim_ascii_start().starts_with(b"<") => {
                bail!(Format, "{origin} is a web page, not safetensors")
            }
            Err(problem) => {
                bail!(Format, "{origin} ({length} bytes) is not a whole safetensors file: {problem}")
            }
        };
        let file = Self { contents, data_start, header, origin };
        if let Some(version) = file.metadata(FORMAT_KEY).filter(|&version| version != FORMAT_VERSION) {
            bail!(
                Format,
                "{} has tensor8's format {version:?}, and this release reads {FORMAT_VERSION}",
                file.origin
            );
        }
        Ok(file)
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.header.offset_keys();
        names.retain(|name| !name.starts_with(RESERVED));
        names.sort();
        names
    }

    /// The shape and the type of a tensor, whether or not tensor8 can load it.
    pub fn stored(&self, name: &str) -> Option<StoredTensor> {
        self.header
            .info(name)
            .map(|info| StoredTensor { shape: info.shape.clone(), type_name: info.dtype.to_string() })
    }

    /// One value of the file's text metadata.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// Uploads one tensor, with its quantization if [`save`](Self::save) stored one.
    /// `bf16` becomes `f32`, and `i64` becomes `i32`.
    ///
    /// # Errors
    /// If the name is missing, if the type is none of those or of [`DType`], or if an `i64` does not fit.
    pub fn tensor(&self, device: &Device, name: &str) -> Result<Tensor> {
        during("Safetensors::tensor", || {
            let plain = self.plain_tensor(device, name).map_err(|error| match error.kind() {
                ErrorKind::Format => error,
                kind => {
                    Error::new(kind, format_args!("tensor {name:?} in {}: {}", self.origin, error.message()))
                }
            })?;
            let [axis, block, scales, zero_points] = quant_names(name);
            let axis = match self.metadata(&axis) {
                None => return Ok(plain),
                Some(PER_TENSOR) => None,
                Some(text) => {
                    Some(text.parse().map_err(|_| self.damaged(name, format_args!("axis {text:?}")))?)
                }
            };
            let (scales, zero_points) =
                (self.values(&scales, Dtype::F32)?, self.values(&zero_points, Dtype::I32)?);
            let quant = Quant::constants(plain.dtype(), axis, &scales, &zero_points);
            let block = self.metadata(&block).map(|text| {
                text.parse().map_err(|_| self.damaged(name, format_args!("block size {text:?}")))
            });
            plain.with_quant(block.transpose()?.into_iter().fold(quant, Quant::blocks)).map_err(|error| {
                match error.kind() {
                    ErrorKind::InvalidArgument => {
                        self.damaged(name, format_args!("a bad quantization ({error})"))
                    }
                    _ => error,
                }
            })
        })
    }

    fn plain_tensor(&self, device: &Device, name: &str) -> Result<Tensor> {
        let (&TensorInfo { dtype: stored, ref shape, .. }, bytes) = self.entry(name)?;
        if stored == Dtype::BOOL {
            return Tensor::from_slice(
                device,
                &bytes.iter().map(|&byte| byte != 0).collect::<Vec<_>>(),
                shape,
            );
        }
        if let Some(&(dtype, _)) = DTYPES.iter().find(|(_, known)| *known == stored) {
            return Tensor::from_bytes(device, &bytes, shape, dtype);
        }
        match stored {
            Dtype::BF16 => {
                let wide: Vec<f32> = bytemuck::pod_collect_to_vec::<u8, half::bf16>(&bytes)
                    .into_iter()
                    .map(f32::from)
                    .collect();
                Tensor::from_slice(device, &wide, shape)
            }
            Dtype::I64 => {
                let narrow = |value| {
                    i32::try_from(value)
                        .map_err(|_| self.damaged(name, format_args!("{value}, which exceeds i32")))
                };
                let narrowed: Result<Vec<i32>> =
                    bytemuck::pod_collect_to_vec::<u8, i64>(&bytes).into_iter().map(narrow).collect();
                Tensor::from_slice(device, &narrowed?, shape)
            }
            _ => Err(self.damaged(name, format_args!("type {stored}, which tensor8 does not support"))),
        }
    }

    fn entry(&self, name: &str) -> Result<(&TensorInfo, Cow<'_, [u8]>)> {
        let Some(info) = self.header.info(name) else {
            bail!(Format, "{} has no tensor {name:?}", self.origin)
        };
        // `parse` checked the offsets against the shape and the length of the file.
        let (start, end) = info.data_offsets;
        Ok((info, self.contents.read(self.data_start + start as u64..self.data_start + end as u64)?))
    }

    fn values<T: bytemuck::Pod>(&self, name: &str, expected: Dtype) -> Result<Vec<T>> {
        match self.entry(name)? {
            (info, bytes) if info.dtype == expected => Ok(bytemuck::pod_collect_to_vec(&bytes)),
            (info, _) => Err(self.damaged(name, format_args!("type {} in place of {expected}", info.dtype))),
        }
    }

    fn damaged(&self, name: &str, problem: fmt::Arguments<'_>) -> Error {
        Error::new(ErrorKind::Format, format_args!("tensor {name:?} in {} has {problem}", self.origin))
    }

    /// Waits for the tensors and writes them, with their quantization and the text `metadata`.
    /// The file appears whole or not at all.
    ///
    /// # Errors
    /// If a name repeats, if a name or key starts with `tensor8.`, if a scale made on the GPU is not positive
    /// and finite, or if the file cannot be written.
    pub fn save<'a>(
        path: impl AsRef<Path>,
        tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
        metadata: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<()> {
        during("Safetensors::save", || {
            let mut contents = Draft::default();
            contents.metadata.insert(FORMAT_KEY.to_owned(), FORMAT_VERSION.to_owned());
            for (key, value) in metadata {
                ensure!(!key.starts_with(RESERVED), "metadata key {key:?} is reserved");
                contents.metadata.insert(key.to_owned(), value.to_owned());
            }
            tensors.into_iter().try_for_each(|(name, tensor)| contents.add(name.as_ref(), tensor))?;
            file::write_atomically(path.as_ref(), &contents.serialize()?)
        })
    }
}

/// The header of a file, and where its data starts. The error says what is wrong with the file.
fn read_header(contents: &Contents) -> Result<Result<(Metadata, u64), String>> {
    /// The format's own limit.
    const MOST_HEADER_BYTES: u64 = 100_000_000;
    let length = contents.len();
    let data_start =
        match contents.read(0..length.min(8))?.first_chunk().map(|size| u64::from_le_bytes(*size)) {
            None => return Ok(Err(SafeTensorError::HeaderTooSmall.to_string())),
            Some(size) if size > MOST_HEADER_BYTES => {
                return Ok(Err(SafeTensorError::HeaderTooLarge.to_string()));
            }
            Some(size) if 8 + size > length => {
                return Ok(Err(SafeTensorError::InvalidHeaderLength.to_string()));
            }
            Some(size) => 8 + size,
        };
    let (text, data_bytes) = (contents.read(8..data_start)?, length - data_start);
    let problem = match serde_json::from_slice::<Metadata>(&text) {
        Ok(header) if header.data_len() as u64 == data_bytes => return Ok(Ok((header, data_start))),
        Ok(_) => SafeTensorError::MetadataIncompleteBuffer,
        Err(error) => SafeTensorError::InvalidHeaderDeserialization(error),
    };
    Ok(Err(faulty_tensor(&text, data_bytes).unwrap_or_else(|| problem.to_string())))
}

/// For a file that the parser refused: the first tensor whose entry contradicts itself or the file's length, and what
/// is wrong with it.
fn faulty_tensor(header: &[u8], data_bytes: u64) -> Option<String> {
    let entries: HashMap<String, serde_json::Value> = serde_json::from_slice(header).ok()?;
    let fault = |(name, entry): (String, serde_json::Value)| {
        let TensorInfo { dtype, shape, data_offsets: (start, end) } = match serde_json::from_value(entry) {
            Ok(info) => info,
            Err(error) => {
                return (name != "__metadata__").then(|| (0, format!("tensor {name:?} has {error}")));
            }
        };
        let bits = shape.iter().try_fold(dtype.bitsize(), |bits, &size| bits.checked_mul(size));
        let problem = if bits.is_none_or(|bits| end.checked_sub(start) != Some(bits / 8)) {
            format!("is {dtype} {shape:?}, but lies in bytes {start}..{end}")
        } else {
            (end as u64 > data_bytes)
                .then(|| format!("ends at byte {end} of the data, which has {data_bytes}"))?
        };
        Some((start, format!("tensor {name:?} {problem}")))
    };
    entries.into_iter().filter_map(fault).min().map(|(_, problem)| problem)
}

impl fmt::Debug for Safetensors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Safetensors").field("origin", &self.origin).field("names", &self.names()).finish()
    }
}

/// A file that is being put together.
#[derive(Default)]
struct Draft {
    tensors: HashMap<String, (Dtype, Vec<usize>, Vec<u8>)>,
    metadata: HashMap<String, String>,
}

impl Draft {
    fn add(&mut self, name: &str, tensor: &Tensor) -> Result<()> {
        ensure!(!name.starts_with(RESERVED) && name != "__metadata__", "tensor name {name:?} is reserved");
        ensure!(!self.tensors.contains_key(name), "tensor name {name:?} appears twice");
        let &(_, dtype) =
            DTYPES.iter().find(|(dtype, _)| *dtype == tensor.dtype()).expect("every type is listed");
        self.tensors.insert(name.to_owned(), (dtype, tensor.shape().to_vec(), tensor.read_bytes()?.wait()?));

        if let Some(quant) = tensor.quant() {
            let (scales, zero_points) = quant.read()?;
            if let Some(scale) = scales.iter().find(|scale| !(scale.is_finite() && **scale > 0.0)) {
                bail!(InvalidArgument, "tensor {name:?} has scale {scale}, and could not be loaded again");
            }
            let [axis_key, block_key, scales_name, zero_points_name] = quant_names(name);
            self.metadata
                .insert(axis_key, quant.axis().map_or(PER_TENSOR.to_owned(), |axis| axis.to_string()));
            self.metadata.extend(quant.block_size().map(|size| (block_key, size.to_string())));
            self.tensors
                .insert(scales_name, (Dtype::F32, vec![scales.len()], bytemuck::pod_collect_to_vec(&scales)));
            self.tensors.insert(
                zero_points_name,
                (Dtype::I32, vec![scales.len()], bytemuck::pod_collect_to_vec(&zero_points)),
            );
        }
        Ok(())
    }

    fn serialize(self) -> Result<Vec<u8>> {
        let views = self
            .tensors
            .iter()
            .map(|(name, (dtype, shape, bytes))| Ok((name, TensorView::new(*dtype, shape.clone(), bytes)?)));
        let bytes = views
            .collect::<Result<Vec<_>, _>>()
            .and_then(|views| safetensors::serialize(views, Some(self.metadata)));
        bytes.map_err(|error| Error::new(ErrorKind::Format, error))
    }
}
