//! Small codes, packed into the bits of bytes.
//!
//! Each group of codes is the digits of one number, and those numbers follow each other from the lowest bit up.

use super::{
    Kernel, Operator,
    call::{axis, sizes},
    operator::{op, single},
};
use crate::{
    DType, Padding, Tensor,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, port::ElementType, value::Value},
};

pub(super) const OPERATORS: &[Operator] =
    &[op("Pack", pack).note("groups of up to 31 bits"), op("Unpack", unpack).host(&[1]).note("likewise")];

/// How the digits of a number are written.
#[derive(Clone, Copy)]
struct Digits {
    radix: i32,
    count: usize,
}

impl Digits {
    fn bits(count: usize) -> Self {
        Self { radix: 2, count }
    }

    /// The bits that the largest number takes.
    fn width(self) -> usize {
        ((self.radix as u32).pow(self.count as u32) - 1).ilog2() as usize + 1
    }

    fn place_values(self, like: &Tensor) -> Result<Tensor> {
        let values = Vec::from_iter((0..self.count as u32).map(|place| self.radix.pow(place)));
        Tensor::from_slice(like.device(), &values, [self.count])
    }

    /// The numbers that rows of digits spell. The last of a row may lack its highest digits.
    fn join(self, rows: &Tensor) -> Result<Tensor> {
        let (count, numbers) = (rows.shape()[1], rows.shape()[1].div_ceil(self.count));
        let whole = rows.pad([(0, 0), (0, numbers * self.count - count)], Padding::Constant(0.0))?;
        whole.reshape([rows.shape()[0], numbers, self.count])?.mul(&self.place_values(rows)?)?.sum([2])
    }

    /// The first `kept` digits of rows of numbers.
    fn split(self, rows: &Tensor, kept: usize) -> Result<Tensor> {
        let &[count, numbers] = rows.shape() else { unreachable!("the rows are a matrix") };
        let digits = rows.reshape([count, numbers, 1])?.div(&self.place_values(rows)?)?.rem(self.radix)?;
        digits.reshape([count, numbers * self.count])?.slice(1, ..kept as isize)
    }
}

/// A group of codes, and the axis that they run along.
fn read(attributes: &mut Attributes) -> Result<(Digits, i64)> {
    let (radix, count) =
        match (attributes.size("bits")?, attributes.size("radix")?, attributes.size("group_size")?) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(count @ 1..=31))
                if (radix as f64).powi(count as i32) <= 2f64.powi(31) =>
            {
                (radix as i32, count)
            }
            (bits, radix, count) => {
                bail!(Unsupported, "attributes bits = {bits:?}, radix = {radix:?}, group_size = {count:?}")
            }
        };
    Ok((Digits { radix, count }, attributes.int("axis").unwrap_or(-1)))
}

/// Applies `change` to the rows of bytes along an axis, as a matrix of `i32`. It gives them this `length`.
fn along_rows(
    x: &Value,
    along: usize,
    length: usize,
    change: impl Fn(&Tensor) -> Result<Tensor>,
) -> Result<Value> {
    ensure!(x.ty == ElementType::U8, "the input is {}, and must be uint8", x.ty);
    let last = x.plain()?.transpose(along as isize, -1)?;
    let Some((&before, leading)) = last.shape().split_last() else { unreachable!("the input has that axis") };
    let (count, shape) = (leading.iter().product(), [leading, &[length]].concat());
    let rows = match x.elements() {
        0 => Tensor::zeros(x.device(), DType::U8, shape)?,
        _ => change(&last.reshape([count, before])?.cast(DType::I32)?)?.cast(DType::U8)?.reshape(shape)?,
    };
    x.like(rows.transpose(along as isize, -1)?)
}

/// The bits that this many codes take.
fn packed_bits(group: Digits, codes: usize) -> usize {
    codes.div_ceil(group.count).saturating_mul(group.width())
}

fn pack(attributes: &mut Attributes) -> Result<Kernel> {
    const UINT8: i64 = 2;
    attributes.only("output_type", UINT8)?;
    let (group, stated) = read(attributes)?;
    single(move |call| {
        let (x, along) = (call.input(0)?, axis(stated, call.input(0)?.shape().len())?);
        let bits = packed_bits(group, x.shape()[along]);
        along_rows(x, along, bits.div_ceil(8), |codes| {
            Digits::bits(8).join(&Digits::bits(group.width()).split(&group.join(codes)?, bits)?)
        })
    })
}

fn unpack(attributes: &mut Attributes) -> Result<Kernel> {
    let (group, stated) = read(attributes)?;
    single(move |call| {
        let (x, along) = (call.input(0)?, axis(stated, call.input(0)?.shape().len())?);
        let count = sizes(&[call.input(1)?.scalar()? as i64])?[0];
        let (bits, given) = (packed_bits(group, count), x.shape()[along]);
        ensure!(
            bits.div_ceil(8) == given,
            "{count} codes take {} bytes, and a row has {given}",
            bits.div_ceil(8)
        );
        along_rows(x, along, count, |bytes| {
            group.split(&Digits::bits(group.width()).join(&Digits::bits(8).split(bytes, bits)?)?, count)
        })
    })
}
