//! `DequantizePacked`, which decodes GGML's block formats. A block is a row of bytes, and each format is a few tensor operations on those.

use super::{
    Kernel, Operator,
    call::counting,
    operator::{op, single},
};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    f16,
    onnx::{attributes::Attributes, port::ElementType, value::Value},
    shape::Shape,
};

pub(super) const OPERATORS: &[Operator] =
    &[op("DequantizePacked", dequantize).note("all formats but IQ1, IQ2 and IQ3")];

/// A format's name, the values and the bytes in a block, and the `f32` values of blocks.
type Format = (&'static str, usize, usize, fn(&Blocks) -> Result<Tensor>);

const FORMATS: &[Format] = &[
    ("q4_0", 32, 18, |b| scaled(&b.nibbles(2)?.sub(8)?, &b.half(0)?)),
    ("q4_1", 32, 20, |b| scaled(&b.nibbles(4)?, &b.half(0)?)?.add(&b.half(2)?)),
    ("q5_0", 32, 22, |b| scaled(&b.five_bits(2)?.sub(16)?, &b.half(0)?)),
    ("q5_1", 32, 24, |b| scaled(&b.five_bits(4)?, &b.half(0)?)?.add(&b.half(2)?)),
    ("q8_0", 32, 34, |b| scaled(&b.signed(2, 32)?, &b.half(0)?)),
    ("q8_1", 32, 36, |b| scaled(&b.signed(4, 32)?, &b.half(0)?)),
    ("q2_k", 256, 84, |b| {
        let factors = b.planes(0, 16, 4, 16)?;
        b.affine(&b.planes(16, 64, 2, 32)?, [factors.slice(1, ..16)?, factors.slice(1, 16..)?], 80)
    }),
    ("q3_k", 256, 110, |b| {
        let codes = joined(&b.planes(32, 64, 2, 32)?, &b.planes(0, 32, 1, 32)?, 2)?.sub(4)?;
        let factors = joined(&b.planes(96, 8, 4, 8)?, &b.planes(104, 4, 2, 4)?, 4)?.sub(32)?;
        scaled(&codes, &scaled(&factors, &b.half(108)?)?)
    }),
    ("q4_k", 256, 144, |b| b.affine(&b.planes(16, 128, 4, 32)?, b.six_bit_factors()?, 0)),
    ("q5_k", 256, 176, |b| {
        b.affine(&joined(&b.planes(48, 128, 4, 32)?, &b.planes(16, 32, 1, 32)?, 4)?, b.six_bit_factors()?, 0)
    }),
    ("q6_k", 256, 210, |b| {
        let codes = joined(&b.planes(0, 128, 4, 64)?, &b.planes(128, 64, 2, 32)?, 4)?.sub(32)?;
        scaled(&codes, &scaled(&b.signed(192, 16)?, &b.half(208)?)?)
    }),
    ("q8_k", 256, 292, |b| {
        scaled(&b.signed(4, 256)?, &joined(&b.word(0)?, &b.word(2)?, 16)?.reinterpret(DType::F32)?)
    }),
    ("iq4_nl", 32, 18, |b| scaled(&look_up(&b.nibbles(2)?, IQ4_LEVELS)?, &b.half(0)?)),
    ("iq4_xs", 256, 136, |b| {
        let factors = joined(&b.planes(4, 4, 4, 1)?, &b.planes(2, 2, 2, 1)?, 4)?.sub(32)?;
        scaled(&look_up(&b.planes(8, 128, 4, 16)?, IQ4_LEVELS)?, &scaled(&factors, &b.half(0)?)?)
    }),
    ("tq1_0", 256, 54, |b| {
        let digits = [b.trits(0, 32, 5)?, b.trits(32, 16, 5)?, b.trits(48, 4, 4)?];
        scaled(&Tensor::concat(&digits, 1)?.sub(1)?, &b.half(52)?)
    }),
    ("tq2_0", 256, 66, |b| scaled(&b.planes(0, 64, 2, 32)?.sub(1)?, &b.half(64)?)),
    ("mxfp4", 32, 17, |b| {
        let halved_powers = (0..256).map(|exponent| 2f64.powi(exponent - 128) as f32);
        scaled(&look_up(&b.nibbles(1)?, DOUBLED_FP4)?, &look_up(&b.bytes(0, 1)?, halved_powers)?)
    }),
    ("nvfp4", 64, 36, |b| {
        scaled(
            &look_up(&b.planes(4, 32, 4, 8)?, DOUBLED_FP4)?,
            &look_up(&b.bytes(0, 4)?, (0..256).map(halved_fp8))?,
        )
    }),
    ("q1_0", 128, 18, |b| scaled(&b.planes(2, 16, 1, 1)?.mul(2)?.sub(1)?, &b.half(0)?)),
    ("q2_0", 64, 18, |b| scaled(&b.planes(2, 16, 2, 1)?.sub(1)?, &b.half(0)?)),
];

const IQ4_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const DOUBLED_FP4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

/// Half of an unsigned float with four bits of exponent and three of fraction. Its NaN counts as 0.
fn halved_fp8(bits: i32) -> f32 {
    match (bits, bits >> 3 & 15, (bits & 7) as f32) {
        (0x7f, ..) => 0.0,
        (_, 0, fraction) => fraction / 1024.0,
        (_, exponent, fraction) => (8.0 + fraction) * 2f32.powi(exponent - 11),
    }
}

fn look_up(indices: &Tensor, table: impl IntoIterator<Item = impl Into<f32>>) -> Result<Tensor> {
    let table = Vec::from_iter(table.into_iter().map(Into::into));
    Tensor::from_slice(indices.device(), &table, [table.len()])?.gather(0, indices)
}

/// Integers from their low `bits` and their higher ones.
fn joined(low: &Tensor, high: &Tensor, bits: u32) -> Result<Tensor> {
    high.mul(1 << bits)?.add(low)
}

/// The columns in as many equal runs as `like` has columns, each along a third axis.
fn runs(x: &Tensor, like: &Tensor) -> Result<Tensor> {
    x.reshape([x.shape()[0], like.shape()[1], x.shape()[1] / like.shape()[1]])
}

/// Each run of codes times its scale.
fn scaled(codes: &Tensor, scales: &Tensor) -> Result<Tensor> {
    runs(codes, scales)?.cast(DType::F32)?.mul(&runs(scales, scales)?)?.reshape(codes.shape())
}

/// `[blocks, bytes]`, of `u8`. Each method takes the offset of a field, and gives a row for each block.
struct Blocks(Tensor);

impl Blocks {
    fn field(&self, at: isize, count: isize) -> Result<Tensor> {
        self.0.slice(1, at..at + count)
    }

    fn bytes(&self, at: isize, count: isize) -> Result<Tensor> {
        self.field(at, count)?.cast(DType::I32)
    }

    fn signed(&self, at: isize, count: isize) -> Result<Tensor> {
        self.field(at, count)?.cast(DType::I8)
    }

    fn word(&self, at: isize) -> Result<Tensor> {
        joined(&self.bytes(at, 1)?, &self.bytes(at + 1, 1)?, 8)
    }

    fn half(&self, at: isize) -> Result<Tensor> {
        look_up(&self.word(at)?, (0..=u16::MAX).map(f16::from_bits))
    }

    /// The codes of `bits` bits in `count` bytes. Each `run` of bytes gives all its lowest codes first, then the next ones.
    fn planes(&self, at: isize, count: isize, bits: usize, run: usize) -> Result<Tensor> {
        let (blocks, bytes) = (self.0.shape()[0], self.bytes(at, count)?);
        let shifts = counting(bytes.device(), 8 / bits, 1)?.mul(bits as i32)?;
        let codes =
            bytes.reshape([blocks, count as usize / run, 1, run])?.shift_right(&shifts)?.rem(1 << bits)?;
        codes.reshape([blocks, count as usize * 8 / bits])
    }

    /// The 32 codes of a small block.
    fn nibbles(&self, at: isize) -> Result<Tensor> {
        self.planes(at, 16, 4, 16)
    }

    /// The same, after a word with their fifth bits.
    fn five_bits(&self, at: isize) -> Result<Tensor> {
        joined(&self.nibbles(at + 4)?, &self.planes(at, 4, 1, 1)?, 4)
    }

    /// As [`planes`](Self::planes), for bytes that are fractions of 256 in base three, from their first digit on.
    fn trits(&self, at: isize, count: isize, digits: usize) -> Result<Tensor> {
        let (blocks, bytes) = (self.0.shape()[0], self.bytes(at, count)?);
        let powers = Tensor::from_slice(bytes.device(), &[1, 3, 9, 27, 81][..digits], [digits, 1])?;
        let rest = bytes.reshape([blocks, 1, count as usize])?.mul(&powers)?.rem(256)?;
        rest.mul(3)?.div(256)?.reshape([blocks, digits * count as usize])
    }

    /// The factors of the eight scales and of the eight minima of `q4_k` and `q5_k`. The first four of each fill six bits of a
    /// byte. The others take the two bits above those, and a nibble of the last four bytes.
    fn six_bit_factors(&self) -> Result<[Tensor; 2]> {
        let nibbles = self.planes(12, 4, 4, 4)?;
        let [scales, minima] = [0, 4].map(|first| {
            let bytes = self.bytes(4 + first, 4)?;
            let later = joined(&nibbles.slice(1, first..first + 4)?, &bytes.div(64)?, 4)?;
            Tensor::concat([&bytes.rem(64)?, &later], 1)
        });
        Ok([scales?, minima?])
    }

    /// Each run of codes times a scale, less a minimum. Those are their factors times the two halves at `at`.
    fn affine(&self, codes: &Tensor, [scales, minima]: [Tensor; 2], at: isize) -> Result<Tensor> {
        let (scales, minima) = (scaled(&scales, &self.half(at)?)?, scaled(&minima, &self.half(at + 2)?)?);
        runs(&scaled(codes, &scales)?, &minima)?.sub(&runs(&minima, &minima)?)
    }
}

fn dequantize(attributes: &mut Attributes) -> Result<Kernel> {
    let name = attributes.text("format").unwrap_or_default();
    let Some(&(_, values, bytes, decode)) =
        FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0))
    else {
        bail!(Unsupported, "attribute format = {name:?}");
    };
    let ty = attributes.element_type("output_dtype")?.unwrap_or(ElementType::F32);
    let shape = attributes.sizes("shape")?.unwrap_or_default();
    if !ty.is_float() || !shape.last().is_some_and(|size| size.is_multiple_of(values)) {
        bail!(
            Unsupported,
            "a result of {ty} {shape:?}, which is not floats in rows of whole blocks of {values}"
        );
    }
    single(move |call| {
        let (x, blocks) = (call.input(0)?, Shape::new(&shape[..])?.elements() / values);
        let needed = blocks.saturating_mul(bytes);
        ensure!(
            x.ty == ElementType::U8 && x.shape() == [needed],
            "{name} values of shape {shape:?} take uint8 [{needed}], not {} {:?}",
            x.ty,
            x.shape()
        );
        Value::new(ty, decode(&Blocks(x.plain()?.reshape([blocks, bytes])?))?.reshape(&shape)?)
    })
}
