//! GGUF files: the metadata and the block-quantized weights of language models.
//!
//! ```no_run
//! # use tensor8::{Device, gguf::Gguf};
//! # let device = Device::new()?;
//! let file = Gguf::open("model.gguf")?;
//! let layers = file.metadata("llama.block_count").and_then(|value| value.as_usize());
//! let embeddings = file.weights(&device, "token_embd.weight")?;
//! let norm = file.tensor(&device, "output_norm.weight")?;
//! # Ok::<(), tensor8::Error>(())
//! ```

mod header;
mod value;

use std::{fmt, path::Path};

use header::{FORMATS, Header};
pub use value::Value;

use crate::{
    DType, Device, StoredTensor, Tensor, WeightFormat, Weights,
    error::{Error, Result, bail, during},
    platform::contents::Contents,
    shape::Shape,
};

/// A GGUF file of version 2 or 3. Opening it reads only its header, and each tensor is read when it is asked for.
pub struct Gguf {
    contents: Contents,
    header: Header,
    /// What errors call the file.
    origin: String,
}

impl Gguf {
    /// Reads a file's header, and checks that the file holds every tensor that it lists.
    ///
    /// # Errors
    /// If the file cannot be read, is cut short, or contradicts itself.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        during("Gguf::open", || Self::parse(Contents::open(path)?, path.display().to_string()))
    }

    /// As [`open`](Self::open), for the contents of a file.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        during("Gguf::from_bytes", || Self::parse(Contents::Memory(bytes.into()), "the data".to_owned()))
    }

    fn parse(contents: Contents, origin: String) -> Result<Self> {
        let header = contents.scan(0, |reader| Ok(header::parse(reader, contents.len())))?;
        let header =
            header.map_err(|error| Error::new(error.kind(), format_args!("{origin} {}", error.message())))?;
        Ok(Self { contents, header, origin })
    }

    /// The keys of the metadata, sorted.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.header.metadata.keys().map(String::as_str)
    }

    /// One value of the metadata.
    pub fn metadata(&self, key: &str) -> Option<&Value> {
        self.header.metadata.get(key)
    }

    /// The names of the tensors, sorted.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.header.tensors.keys().map(String::as_str)
    }

    /// The shape and the type of a tensor, whether or not tensor8 can load it.
    pub fn stored(&self, name: &str) -> Option<StoredTensor> {
        self.header.tensors.get(name).map(|entry| entry.stored.clone())
    }

    /// Uploads a matrix, which stays packed. Any axes before the last are joined into its rows.
    ///
    /// # Errors
    /// If the name is missing, if the type is none of [`WeightFormat`], or if the file has changed since it was opened.
    pub fn weights(&self, device: &Device, name: &str) -> Result<Weights> {
        during("Gguf::weights", || {
            self.load(name, |format, bytes, shape| {
                Weights::from_bytes(device, format, bytes, as_matrix(shape))
            })
        })
    }

    /// Uploads a tensor as its real values: `f16` if it is stored so, and otherwise `f32`. This suits norms and biases.
    ///
    /// # Errors
    /// As [`weights`](Self::weights).
    pub fn tensor(&self, device: &Device, name: &str) -> Result<Tensor> {
        let upload = |format: WeightFormat, bytes: &[u8], shape: &Shape| match format {
            WeightFormat::F16 => Tensor::from_bytes(device, bytes, shape, DType::F16),
            _ if format == WeightFormat::F32 || bytes.is_empty() => {
                Tensor::from_bytes(device, bytes, shape, DType::F32)
            }
            _ => {
                let weights = Weights::from_bytes(device, format, bytes, as_matrix(shape))?;
                weights.gather(&Tensor::arange(device, weights.shape()[0])?)?.reshape(&**shape)
            }
        };
        during("Gguf::tensor", || self.load(name, upload))
    }

    fn load<T>(
        &self,
        name: &str,
        upload: impl FnOnce(WeightFormat, &[u8], &Shape) -> Result<T>,
    ) -> Result<T> {
        let origin = &self.origin;
        let Some(entry) = self.header.tensors.get(name) else {
            bail!(Format, "{origin} has no tensor {name:?}")
        };
        let Some((format, range)) = entry.data.clone() else {
            let (found, known) =
                (&entry.stored.type_name, FORMATS.map(|format| format.to_string()).join(", "));
            bail!(Unsupported, "tensor {name:?} in {origin} has type {found}, and tensor8 reads {known}");
        };
        let loaded = Shape::new(entry.stored.shape.clone())
            .and_then(|shape| upload(format, &self.contents.read(range)?, &shape));
        loaded.map_err(|error| {
            Error::new(error.kind(), format_args!("tensor {name:?} in {origin}: {}", error.message()))
        })
    }
}

fn as_matrix(shape: &Shape) -> [usize; 2] {
    shape.split_last().map_or([1, 1], |(&columns, leading)| [leading.iter().product(), columns])
}

impl fmt::Debug for Gguf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gguf({}, {} tensors)", self.origin, self.header.tensors.len())
    }
}
