//! NumPy's .npy files.

use std::{
    fs::File,
    io::{BufReader, BufWriter, Cursor, Read, Write},
    path::Path,
};

use anyhow::{Context as _, Result, bail, ensure};
use npyz::{AutoSerialize, NpyFile, Order, TypeChar, WriterBuilder as _};
use tensor8::{
    Device, Element, Tensor, f16,
    onnx::{ElementType, Model},
};

/// A row-major array on the host.
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Values,
}

pub type Download = Box<dyn FnOnce() -> Result<Array>>;

pub enum Values {
    F32(Vec<f32>),
    F16(Vec<f16>),
    I8(Vec<i8>),
    U8(Vec<u8>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    Bool(Vec<bool>),
}

/// Evaluates `$body` with `$name` as the vector in `$values`. The arm for `I64` may be given apart.
macro_rules! each_type {
    ($values:expr, $name:ident => $body:expr) => {
        each_type!($values, $name => $body, $body)
    };
    ($values:expr, $name:ident => $body:expr, $wide:expr) => {
        match $values {
            Values::F32($name) => $body,
            Values::F16($name) => $body,
            Values::I8($name) => $body,
            Values::U8($name) => $body,
            Values::I32($name) => $body,
            Values::Bool($name) => $body,
            Values::I64($name) => $wide,
        }
    };
}

/// The start of a file, up to its data, in a form that is safe for `npyz`. That parser allocates what a header
/// claims, recurses into its brackets, and multiplies its sizes unchecked.
fn checked_header(reader: &mut impl Read, file_bytes: u64) -> Result<Vec<u8>> {
    const MOST_BYTES: usize = 10_000;
    let mut take = |count: usize| {
        let mut bytes = vec![0; count];
        reader.read_exact(&mut bytes).context("it ends within its header").map(|()| bytes)
    };
    let magic =
        take(8).ok().filter(|magic| magic.starts_with(b"\x93NUMPY")).context("it is not a .npy file")?;
    let stated = take(if magic[6] == 1 { 2 } else { 4 })?;
    let length = stated.iter().rev().fold(0, |length, &byte| length << 8 | usize::from(byte));
    ensure!(length <= MOST_BYTES, "its header claims {length} bytes, and the limit is {MOST_BYTES}");
    let mut header = take(length)?;
    // A plain array has a dictionary and a shape.
    ensure!(
        header.iter().filter(|byte| b"{[(".contains(byte)).count() <= 2,
        "it holds records, or its header is damaged"
    );
    // Python 2 wrote some sizes as `3L`.
    for index in 1..header.len() {
        if header[index] == b'L' && header[index - 1].is_ascii_digit() {
            header[index] = b' ';
        }
    }
    let text = String::from_utf8_lossy(&header);
    let shape = text.split(['(', ')']).nth(1).unwrap_or_default();
    let mut sizes = shape.split(',').filter_map(|size| size.trim().parse::<u64>().ok());
    let count = sizes.try_fold(1u64, |count, size| count.checked_mul(size.max(1)));
    ensure!(count.is_some(), "its {file_bytes} bytes are too few for shape [{shape}]");
    Ok([magic, stated, header].concat())
}

/// The values of a file, row-major.
fn row_major<T: npyz::Deserialize + Copy>(file: NpyFile<impl Read>, shape: &[usize]) -> Result<Vec<T>> {
    let order = file.order();
    let values: Vec<T> = file.into_vec().context("it ends early")?;
    if order == Order::C {
        return Ok(values);
    }
    // The last axis moves fastest in the result, and slowest in the file.
    let source = |index: usize| {
        shape.iter().rev().fold((index, 0), |(rest, at), size| (rest / size, at * size + rest % size)).1
    };
    Ok((0..values.len()).map(|index| values[source(index)]).collect())
}

impl Array {
    pub fn read(path: &Path) -> Result<Self> {
        let file = File::open(path)?;
        // A pipe has no length. Its data is read as far as it goes.
        let metadata = file.metadata()?;
        Self::parse(BufReader::new(file), if metadata.is_file() { metadata.len() } else { u64::MAX })
    }

    /// `bytes` is the most that `reader` can hold.
    pub fn parse(mut reader: impl Read, bytes: u64) -> Result<Self> {
        let header = checked_header(&mut reader, bytes)?;
        let file = NpyFile::new(Cursor::new(header).chain(reader)).context("its header is damaged")?;
        let shape = file.shape().iter().map(|&size| size.try_into()).collect::<Result<Vec<usize>, _>>()?;
        let npyz::DType::Plain(kind) = file.dtype() else { bail!("it holds records") };
        ensure!(file.len() <= bytes, "its {bytes} bytes are too few for shape {shape:?}");
        let values = match (kind.type_char(), kind.size_field()) {
            (TypeChar::Float, 4) => Values::F32(row_major(file, &shape)?),
            (TypeChar::Float, 2) => Values::F16(row_major(file, &shape)?),
            (TypeChar::Int, 1) => Values::I8(row_major(file, &shape)?),
            (TypeChar::Uint, 1) => Values::U8(row_major(file, &shape)?),
            (TypeChar::Int, 4) => Values::I32(row_major(file, &shape)?),
            (TypeChar::Int, 8) => Values::I64(row_major(file, &shape)?),
            (TypeChar::Bool, 1) => Values::Bool(row_major(file, &shape)?),
            (TypeChar::Float, 8) => bail!("it holds float64 {shape:?}; `astype` converts it"),
            _ => bail!("it holds NumPy's type {kind}"),
        };
        Ok(Self { shape, values })
    }

    pub fn ty(&self) -> ElementType {
        match self.values {
            Values::F32(_) => ElementType::F32,
            Values::F16(_) => ElementType::F16,
            Values::I8(_) => ElementType::I8,
            Values::U8(_) => ElementType::U8,
            Values::I32(_) => ElementType::I32,
            Values::I64(_) => ElementType::I64,
            Values::Bool(_) => ElementType::Bool,
        }
    }

    /// The values as `f64`, which is exact for all that a device can hold.
    pub fn numbers(&self) -> Box<dyn Iterator<Item = f64> + '_> {
        each_type!(&self.values, values => Box::new(values.iter().map(|&value| f64::from(value))), {
            Box::new(values.iter().map(|&value| value as f64))
        })
    }

    /// The array as the model's input `name`.
    pub fn upload(&self, device: &Device, model: &Model, name: &str) -> Result<Tensor> {
        Ok(each_type!(&self.values, values => Tensor::from_slice(device, values, &self.shape), {
            model.input_from_i64(name, values, &self.shape)
        })?)
    }

    /// Starts to read a tensor, and returns a function that waits for its values.
    pub fn start_download(tensor: &Tensor, ty: ElementType) -> Result<Download> {
        fn start<T: Element>(tensor: &Tensor, wrap: fn(Vec<T>) -> Values) -> Result<Download> {
            let (shape, readback) = (tensor.shape().to_vec(), tensor.read()?);
            Ok(Box::new(move || Ok(Array { shape, values: wrap(readback.wait()?) })))
        }
        match ty {
            ElementType::F32 => start(tensor, Values::F32),
            ElementType::F16 => start(tensor, Values::F16),
            ElementType::I8 => start(tensor, Values::I8),
            ElementType::U8 => start(tensor, Values::U8),
            ElementType::I32 => start(tensor, Values::I32),
            ElementType::Bool => start(tensor, Values::Bool),
            _ => start::<i32>(tensor, |values| Values::I64(values.into_iter().map(i64::from).collect())),
        }
    }

    pub fn write(&self, file: impl Write) -> Result<()> {
        fn write<T: AutoSerialize + Copy>(file: impl Write, shape: &[usize], values: &[T]) -> Result<()> {
            let shape = Vec::from_iter(shape.iter().map(|&size| size as u64));
            let mut file = BufWriter::new(file);
            let mut writer =
                npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
            writer.extend(values.iter().copied())?;
            writer.finish()?;
            Ok(file.flush()?)
        }
        each_type!(&self.values, values => write(file, &self.shape, values))
    }
}
