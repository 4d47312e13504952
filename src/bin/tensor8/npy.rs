//! NumPy's .npy files.

use std::{fs, io::BufWriter, path::Path};

use anyhow::{Context as _, Result, bail, ensure};
use npyz::{AutoSerialize, NpyFile, Order, TypeChar, WriterBuilder as _};
use tensor8::{Device, Element, Tensor, f16, onnx::ElementType};

/// A row-major array. An `f64` holds every value that a device can.
pub struct Array {
    pub ty: ElementType,
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

/// The parser allocates what a header claims, recurses into its brackets, and multiplies its sizes unchecked.
fn check_header(bytes: &[u8]) -> Result<()> {
    const MOST_BYTES: usize = 10_000;
    let (length, rest) = match bytes[6..] {
        [1, _, low, high, ref rest @ ..] => (u16::from_le_bytes([low, high]).into(), rest),
        [_, _, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]) as usize, rest),
        _ => bail!("it ends within its header"),
    };
    ensure!(length <= MOST_BYTES, "its header claims {length} bytes, and the limit is {MOST_BYTES}");
    let header = rest.get(..length).context("it ends within its header")?;
    // A plain array has a dictionary and a shape.
    ensure!(
        header.iter().filter(|byte| b"{[(".contains(byte)).count() <= 2,
        "it holds records, or its header is damaged"
    );
    let text = String::from_utf8_lossy(header);
    let shape = text.split(['(', ')']).nth(1).unwrap_or_default();
    let mut sizes = shape.split(',').filter_map(|size| size.trim().parse::<u64>().ok());
    let count = sizes.try_fold(1u64, |count, size| count.checked_mul(size.max(1)));
    ensure!(count.is_some(), "its {} bytes are too few for shape [{shape}]", bytes.len());
    Ok(())
}

impl Array {
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = fs::read(path)?;
        ensure!(bytes.starts_with(b"\x93NUMPY"), "it is not a .npy file");
        check_header(&bytes)?;
        let file = NpyFile::new(&bytes[..]).context("its header is damaged")?;
        let (shape, order) = (
            file.shape().iter().map(|&size| size.try_into()).collect::<Result<Vec<usize>, _>>()?,
            file.order(),
        );
        let npyz::DType::Plain(kind) = file.dtype() else { bail!("it holds records") };
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        ensure!(
            count.is_some_and(|count| count <= bytes.len()),
            "its {} bytes are too few for shape {shape:?}",
            bytes.len()
        );

        fn widened<T: npyz::Deserialize>(file: NpyFile<&[u8]>, widen: fn(T) -> f64) -> Result<Vec<f64>> {
            Ok(file.into_vec().context("it ends early")?.into_iter().map(widen).collect())
        }
        let (ty, mut values) = match (kind.type_char(), kind.size_field()) {
            (TypeChar::Float, 4) => (ElementType::F32, widened::<f32>(file, f64::from)?),
            (TypeChar::Float, 2) => (ElementType::F16, widened::<f16>(file, f64::from)?),
            (TypeChar::Int, 1) => (ElementType::I8, widened::<i8>(file, f64::from)?),
            (TypeChar::Uint, 1) => (ElementType::U8, widened::<u8>(file, f64::from)?),
            (TypeChar::Int, 4) => (ElementType::I32, widened::<i32>(file, f64::from)?),
            (TypeChar::Int, 8) => (ElementType::I64, widened::<i64>(file, |value| value as f64)?),
            (TypeChar::Bool, 1) => (ElementType::Bool, widened::<bool>(file, f64::from)?),
            (TypeChar::Float, 8) => bail!("it holds float64 {shape:?}; `astype` converts it"),
            _ => bail!("it holds NumPy's type {kind}"),
        };
        if order == Order::Fortran {
            // The last axis moves fastest in the result, and slowest in the file.
            let source = |index: usize| {
                shape
                    .iter()
                    .rev()
                    .fold((index, 0), |(rest, at), size| (rest / size, at * size + rest % size))
                    .1
            };
            values = (0..values.len()).map(|index| values[source(index)]).collect();
        }
        Ok(Self { ty, shape, values })
    }

    fn each<T>(&self, convert: fn(f64) -> T) -> Vec<T> {
        self.values.iter().copied().map(convert).collect()
    }

    pub fn upload(&self, device: &Device) -> Result<Tensor> {
        let shape = &self.shape;
        Ok(match self.ty {
            ElementType::F32 => Tensor::from_slice(device, &self.each(|value| value as f32), shape),
            ElementType::F16 => Tensor::from_slice(device, &self.each(f16::from_f64), shape),
            ElementType::I8 => Tensor::from_slice(device, &self.each(|value| value as i8), shape),
            ElementType::U8 => Tensor::from_slice(device, &self.each(|value| value as u8), shape),
            ElementType::Bool => Tensor::from_slice(device, &self.each(|value| value != 0.0), shape),
            _ => Tensor::from_i64(device, &self.each(|value| value as i64), shape),
        }?)
    }

    pub fn download(tensor: &Tensor, ty: ElementType) -> Result<Self> {
        fn widened<T: Element + Into<f64>>(tensor: &Tensor) -> Result<Vec<f64>> {
            Ok(tensor.to_vec::<T>()?.into_iter().map(T::into).collect())
        }
        let values = match ty {
            ElementType::F32 => widened::<f32>(tensor),
            ElementType::F16 => widened::<f16>(tensor),
            ElementType::I8 => widened::<i8>(tensor),
            ElementType::U8 => widened::<u8>(tensor),
            ElementType::Bool => widened::<bool>(tensor),
            _ => widened::<i32>(tensor),
        };
        Ok(Self { ty, shape: tensor.shape().to_vec(), values: values? })
    }

    /// The file gets its name only once it is whole.
    pub fn write(&self, path: &Path) -> Result<()> {
        match self.ty {
            ElementType::F32 => self.write_as(path, |value| value as f32),
            ElementType::F16 => self.write_as(path, f16::from_f64),
            ElementType::I8 => self.write_as(path, |value| value as i8),
            ElementType::U8 => self.write_as(path, |value| value as u8),
            ElementType::I32 => self.write_as(path, |value| value as i32),
            ElementType::Bool => self.write_as(path, |value| value != 0.0),
            _ => self.write_as(path, |value| value as i64),
        }
    }

    fn write_as<T: AutoSerialize>(&self, path: &Path, convert: fn(f64) -> T) -> Result<()> {
        let mut file = tempfile::Builder::new()
            .make_in(path.parent().context("no folder")?, |path| fs::File::create_new(path))?;
        let shape: Vec<u64> = self.shape.iter().map(|&size| size as u64).collect();
        let mut writer = npyz::WriteOptions::<T>::new()
            .default_dtype()
            .shape(&shape)
            .writer(BufWriter::new(&mut file))
            .begin_nd()?;
        writer.extend(self.values.iter().copied().map(convert))?;
        writer.finish()?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    }
}
