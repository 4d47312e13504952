//! Parses a GGUF header, and checks every count and offset in it against the length of the file.

use std::{collections::BTreeMap, io::Read, ops::Range};

use super::value::Value;
use crate::{
    StoredTensor, WeightFormat,
    error::{Result, bail},
};

/// The largest vocabularies have under a million values in all, and no string near this size. So these bound the
/// memory that a lying header can make the parser take.
const MOST_VALUES: u64 = 1 << 22;
const MOST_TENSORS: u64 = 1 << 18;
const MOST_TEXT_BYTES: u64 = 64 << 20;
const MOST_NESTING: usize = 4;
const MOST_AXES: u32 = 4;
const DEFAULT_ALIGNMENT: usize = 32;

/// GGML's tensor types by their numbers. Gaps are types that it has withdrawn.
#[rustfmt::skip]
const TYPE_NAMES: [&str; 41] = [
    "F32", "F16", "Q4_0", "Q4_1", "", "", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_K",
    "IQ2_XXS", "IQ2_XS", "IQ3_XXS", "IQ1_S", "IQ4_NL", "IQ3_S", "IQ2_S", "IQ4_XS", "I8", "I16", "I32", "I64", "F64", "IQ1_M",
    "BF16", "", "", "", "TQ1_0", "TQ2_0", "", "", "", "MXFP4", "NVFP4",
];

pub(super) const FORMATS: [WeightFormat; 11] = {
    use WeightFormat::*;
    [F32, F16, Bf16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q4K, Q5K, Q6K]
};

pub(super) struct Header {
    pub metadata: BTreeMap<String, Value>,
    pub tensors: BTreeMap<String, Entry>,
}

pub(super) struct Entry {
    pub stored: StoredTensor,
    /// The format and the bytes in the file, if tensor8 reads this type.
    pub data: Option<(WeightFormat, Range<u64>)>,
}

struct Parser<'a> {
    reader: &'a mut dyn Read,
    position: u64,
    length: u64,
    values: u64,
    text_bytes: u64,
}

/// An error's message continues a sentence that starts with the file's name.
pub(super) fn parse(reader: &mut dyn Read, length: u64) -> Result<Header> {
    let mut parser = Parser { reader, position: 0, length, values: 0, text_bytes: 0 };
    let magic = parser.bytes::<4>()?;
    if magic != *b"GGUF" {
        bail!(Format, "is not a GGUF file: it starts with \"{}\"", magic.escape_ascii());
    }
    match parser.u32()? {
        2 | 3 => {}
        version if version.swap_bytes() <= 3 => {
            bail!(Unsupported, "is big-endian, which tensor8 does not read")
        }
        version => bail!(Unsupported, "has GGUF version {version}, and tensor8 reads 2 and 3"),
    }
    let (tensor_count, key_count) =
        (parser.count("tensors", 24, MOST_TENSORS)?, parser.count("keys", 13, MOST_VALUES)?);

    let mut metadata = BTreeMap::new();
    for _ in 0..key_count {
        let (key, kind) = (parser.string()?, parser.u32()?);
        let value =
            parser.value(kind, 0).or_else(|error| bail!(Format, "{}, in key {key:?}", error.message()))?;
        if metadata.insert(key.clone(), value).is_some() {
            bail!(Format, "has key {key:?} twice");
        }
    }
    let alignment = metadata.get("general.alignment").map_or(Some(DEFAULT_ALIGNMENT), Value::as_usize);
    let Some(alignment) = alignment.filter(|alignment| alignment.is_power_of_two() && *alignment <= 1 << 30)
    else {
        bail!(Format, "has a general.alignment that is no power of two up to 2^30");
    };

    let listed = (0..tensor_count).map(|_| parser.tensor()).collect::<Result<Vec<_>>>()?;
    let (start, mut tensors) = (parser.position.next_multiple_of(alignment as u64), BTreeMap::new());
    for (name, stored, offset) in listed {
        if !offset.is_multiple_of(alignment as u64) {
            bail!(
                Format,
                "has tensor {name:?} at offset {offset}, which is no multiple of the alignment {alignment}"
            );
        }
        let format = FORMATS.into_iter().find(|format| format.to_string() == stored.type_name);
        let first = start.saturating_add(offset);
        let end =
            first.saturating_add(format.map_or(Ok(0), |format| data_bytes(&name, &stored.shape, format))?);
        if end > length {
            bail!(Format, "is cut short: it has {length} bytes, and tensor {name:?} ends at byte {end}");
        }
        if tensors
            .insert(name.clone(), Entry { stored, data: format.map(|format| (format, first..end)) })
            .is_some()
        {
            bail!(Format, "has tensor {name:?} twice");
        }
    }
    Ok(Header { metadata, tensors })
}

/// Saturates, so a size that overflows is beyond the end of any file.
fn data_bytes(name: &str, shape: &[usize], format: WeightFormat) -> Result<u64> {
    let ([weights, bytes], (&columns, leading)) = (format.block(), shape.split_last().unwrap_or((&1, &[])));
    if !columns.is_multiple_of(weights) {
        bail!(
            Format,
            "has tensor {name:?} with rows of {columns}, which are not whole {format} blocks of {weights}"
        );
    }
    Ok(leading
        .iter()
        .chain(&[columns / weights, bytes])
        .fold(1u64, |all, &size| all.saturating_mul(size as u64)))
}

impl Parser<'_> {
    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        if bytes.len() as u64 > self.length - self.position {
            bail!(Format, "is cut short: its header goes on past its {} bytes", self.length);
        }
        self.position += bytes.len() as u64;
        self.reader.read_exact(bytes).or_else(|error| bail!(Io, "cannot be read: {error}"))
    }

    fn bytes<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// A count of at most `most` things, each of which takes at least `least_bytes` of the rest of the file.
    fn count(&mut self, things: &str, least_bytes: u64, most: u64) -> Result<u64> {
        let (count, left) = (self.u64()?, self.length - self.position);
        if count > left / least_bytes {
            bail!(Format, "is cut short or damaged: it claims {count} {things} with {left} bytes left");
        }
        if count > most {
            bail!(Format, "claims {count} {things}, where the limit allows {most}");
        }
        Ok(count)
    }

    fn string(&mut self) -> Result<String> {
        let mut bytes = vec![0; self.count("bytes of text", 1, MOST_TEXT_BYTES - self.text_bytes)? as usize];
        self.text_bytes += bytes.len() as u64;
        self.fill(&mut bytes).map(|()| String::from_utf8_lossy(&bytes).into_owned())
    }

    fn value(&mut self, kind: u32, depth: usize) -> Result<Value> {
        Ok(match kind {
            0 => Value::Unsigned(u8::from_le_bytes(self.bytes()?).into()),
            1 => Value::Signed(i8::from_le_bytes(self.bytes()?).into()),
            2 => Value::Unsigned(u16::from_le_bytes(self.bytes()?).into()),
            3 => Value::Signed(i16::from_le_bytes(self.bytes()?).into()),
            4 => Value::Unsigned(self.u32()?.into()),
            5 => Value::Signed(i32::from_le_bytes(self.bytes()?).into()),
            6 => Value::Float(f32::from_le_bytes(self.bytes()?).into()),
            7 => Value::Bool(self.bytes()? != [0]),
            8 => Value::String(self.string()?),
            9 if depth == MOST_NESTING => bail!(Format, "nests arrays more than {MOST_NESTING} deep"),
            9 => {
                let (kind, count) = (self.u32()?, self.count("values", 1, MOST_VALUES - self.values)?);
                self.values += count;
                Value::Array((0..count).map(|_| self.value(kind, depth + 1)).collect::<Result<_>>()?)
            }
            10 => Value::Unsigned(self.u64()?),
            11 => Value::Signed(i64::from_le_bytes(self.bytes()?)),
            12 => Value::Float(f64::from_le_bytes(self.bytes()?)),
            _ => bail!(Format, "has a value of the unknown type {kind}"),
        })
    }

    /// A tensor's name, its shape and type, and its offset in the data.
    fn tensor(&mut self) -> Result<(String, StoredTensor, u64)> {
        let (name, axes) = (self.string()?, self.u32()?);
        if axes > MOST_AXES {
            bail!(Format, "has tensor {name:?} with {axes} axes, and GGUF allows {MOST_AXES}");
        }
        let size = |_| self.u64().map(|size| usize::try_from(size).unwrap_or(usize::MAX));
        let mut shape = (0..axes).map(size).collect::<Result<Vec<_>>>()?;
        // GGUF lists the fastest axis first.
        shape.reverse();
        let number = self.u32()?;
        let known = TYPE_NAMES.get(number as usize).filter(|known| !known.is_empty());
        let type_name = known.map_or_else(|| format!("number {number}"), |known| (*known).to_owned());
        Ok((name, StoredTensor { shape, type_name }, self.u64()?))
    }
}
