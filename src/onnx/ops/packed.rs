//! Products and gathers on weights of four bits, which stay packed.
//!
//! [`packing`](crate::onnx::packing) puts a `#Pack` node ahead of each product. Its operands are constants, so it runs
//! once at load, and all programs share its results: the codes, and the table of scales and zero points.

use super::{
    Call, Kernel, Operator,
    call::{axis, counting},
    operator::{op, single},
};
use crate::{
    DType, Padding, Projection, Tensor, Weights,
    error::{Result, bail, ensure},
    onnx::{attributes::Attributes, packing::UNPACKED, port::ElementType, value::Value},
    op::packed::{Codes, Form, Matrix, Scales, UNIT},
};

pub(super) const OPERATORS: &[Operator] = &[
    op("MatMulNBits", product).microsoft().note("2, 4 and 8 bits"),
    op("GatherBlockQuantized", gather).microsoft(),
    op("#Pack", pack).outputs(2).microsoft(),
];

/// The sizes of a `MatMulNBits`.
#[derive(Clone, Copy)]
struct Layout {
    inputs: usize,
    outputs: usize,
    bits: usize,
    block: usize,
    /// Whether the file lets the activations be rounded.
    may_narrow: bool,
}

impl Layout {
    fn read(attributes: &mut Attributes) -> Result<Self> {
        let mut size = |name: &str| match attributes.size(name)? {
            Some(size @ 1..0x4000_0000) => Ok(size),
            _ => bail!(Unsupported, "no positive attribute {name}"),
        };
        let (inputs, outputs, block) = (size("K")?, size("N")?, size("block_size")?);
        if !block.is_multiple_of(UNIT) {
            bail!(Unsupported, "attribute block_size = {block}");
        }
        let may_narrow = attributes.int("accuracy_level").is_some_and(|level| level > 1);
        Ok(Self { inputs, outputs, bits: bits(attributes)?, block, may_narrow })
    }

    fn blocks(self) -> usize {
        self.inputs.div_ceil(self.block)
    }
}

fn bits(attributes: &mut Attributes) -> Result<usize> {
    match attributes.size("bits")?.unwrap_or(4) {
        bits @ (2 | 4 | 8) => Ok(bits),
        bits => bail!(Unsupported, "attribute bits = {bits}"),
    }
}

/// The first `count` values of `bits` bits along the last axis of bytes, as `i32`. Neighbours share a byte, low bits first.
fn unpack(bytes: &Tensor, bits: usize, count: usize) -> Result<Tensor> {
    let Some((&length, leading)) = bytes.shape().split_last() else {
        bail!(InvalidArgument, "packed values need an axis")
    };
    let shifts = counting(bytes.device(), 8 / bits, 0)?.mul(bits as i32)?;
    let values = bytes
        .reshape([bytes.shape(), &[1]].concat())?
        .cast(DType::I32)?
        .shift_right(&shifts)?
        .rem(1 << bits)?;
    values.reshape([leading, &[length * (8 / bits)]].concat())?.slice(-1, ..count as isize)
}

/// Gives the codes and the table of a packed matrix. With zero points that are floats, it gives the matrix itself.
fn pack(attributes: &mut Attributes) -> Result<Kernel> {
    let (layout, is_unpacked) = (Layout::read(attributes)?, attributes.flag(UNPACKED, false));
    Ok(Box::new(move |call| {
        let (Layout { outputs, bits, block, .. }, blocks) = (layout, layout.blocks());
        let (stored, scales) = (call.input(0)?.tensor()?, call.input(1)?.tensor()?.dequantize()?);
        let zero_points = call.optional(2).map(Value::tensor).transpose()?;
        ensure!(
            stored.dtype() == DType::U8 || is_unpacked,
            "the weights are {}, and must be u8",
            stored.dtype()
        );
        let (bytes, scales, zero_points) = match is_unpacked {
            true => from_columns(layout, &stored, &scales, zero_points.as_ref())?,
            false => {
                let zero_points = match zero_points {
                    None => Tensor::from_slice(call.device, &[1 << (bits - 1)], [])?
                        .broadcast_to([outputs, blocks]),
                    Some(floats) if floats.dtype().is_float() => floats.reshape([outputs, blocks]),
                    Some(packed) => {
                        unpack(&packed.reshape([outputs, (blocks * bits).div_ceil(8)])?, bits, blocks)
                    }
                };
                (
                    stored.reshape([outputs, blocks * (block * bits / 8)])?,
                    scales.reshape([outputs, blocks])?,
                    zero_points?,
                )
            }
        };
        let column = |x: &Tensor| x.reshape([outputs, blocks, 1]);
        if zero_points.dtype().is_float() {
            let codes =
                unpack(&bytes, bits, blocks * block)?.reshape([outputs, blocks, block])?.dequantize()?;
            let reals = codes.sub(&column(&zero_points)?)?.mul(&column(&scales)?)?;
            return Ok(vec![Value::new(ElementType::F32, reals)?, Value::new(ElementType::F32, scales)?]);
        }
        // The kernels read nibbles as they are, and signed bytes in place of unsigned ones.
        let (codes, zero_points) = match bits {
            2 => (unpack(&bytes, bits, blocks * block)?.cast(DType::I8)?, zero_points),
            4 => (bytes.cast(DType::I8)?, zero_points),
            _ => (bytes.reinterpret(DType::I8)?, zero_points.sub(128)?),
        };
        let table = Tensor::concat([&column(&scales.reinterpret(DType::I32)?)?, &column(&zero_points)?], 2)?;
        Ok(vec![
            Value::new(ElementType::I8, codes)?,
            Value::new(ElementType::I32, table.reshape([outputs, 2 * blocks])?)?,
        ])
    }))
}

/// The operands of a `MatMulNBits` from those of a `DequantizeLinear` of `[inputs, outputs]`, with a byte for each nibble.
fn from_columns(
    layout: Layout,
    codes: &Tensor,
    scales: &Tensor,
    zero_points: Option<&Tensor>,
) -> Result<(Tensor, Tensor, Tensor)> {
    let (Layout { inputs, outputs, block, .. }, blocks) = (layout, layout.blocks());
    for list in zero_points.into_iter().chain([scales]) {
        ensure!(
            list.shape() == [blocks, outputs],
            "{list:?} is not one value for each of {:?} blocks",
            [blocks, outputs]
        );
    }
    let offset = if codes.dtype() == DType::I8 { 8 } else { 0 };
    let nibbles = codes.reshape([inputs, outputs])?.add(offset)?.cast(DType::U8)?.transpose(0, 1)?;
    let nibbles = nibbles.pad([(0, 0), (0, blocks * block - inputs)], Padding::Constant(0.0))?;
    let bytes =
        nibbles.slice_step(1, 1.., 2)?.mul(16)?.add(&nibbles.slice_step(1, .., 2)?)?.cast(DType::U8)?;
    let zero_points = zero_points.map_or_else(
        || Tensor::zeros(codes.device(), DType::I32, [blocks, outputs]),
        |own| own.cast(DType::I32),
    )?;
    Ok((bytes, scales.transpose(0, 1)?, zero_points.add(offset)?.transpose(0, 1)?))
}

fn product(attributes: &mut Attributes) -> Result<Kernel> {
    let layout = Layout::read(attributes)?;
    if attributes.inputs.get(4) == Some(&true) {
        bail!(Unsupported, "input g_idx");
    }
    single(move |call| {
        let (x, codes, Layout { inputs, outputs, bits, block, may_narrow }) =
            (call.input(0)?, call.input(1)?, layout);
        ensure!(
            x.shape().last() == Some(&inputs),
            "input {:?} does not end in the {inputs} features of the weights",
            x.shape()
        );
        let (columns, mut amounts) = (layout.blocks() * block, vec![(0, 0); x.shape().len() - 1]);
        amounts.push((0, columns - inputs));
        let padded = x.tensor()?.dequantize()?.pad(amounts, Padding::Constant(0.0))?;
        let bias = call.optional(5).map(Value::plain).transpose()?;
        if codes.ty.is_float() {
            let options = bias.iter().fold(crate::Linear::new(), crate::Linear::bias);
            return x.like(padded.linear(&codes.tensor()?.reshape([outputs, columns])?, &options)?);
        }
        let form = Form {
            codes: if bits == 4 { Codes::Nibbles } else { Codes::Bytes },
            scales: Scales::Table,
            block,
        };
        let weights = Weights::from_planes(
            Matrix { form, rows: outputs, columns },
            &codes.tensor()?,
            &call.input(2)?.tensor()?,
        )?;
        let options = bias.iter().fold(Projection::new(), Projection::bias);
        x.like(padded.project(
            &weights,
            &if may_narrow || x.ty == ElementType::F16 { options } else { options.keep_f32() },
        )?)
    })
}

/// Only the slices that are picked are decoded.
fn gather(attributes: &mut Attributes) -> Result<Kernel> {
    let (picked, blocked) =
        (attributes.int("gather_axis").unwrap_or(0), attributes.int("quantize_axis").unwrap_or(1));
    let (bits, is_unpacked) = (bits(attributes)?, attributes.flag(UNPACKED, false));
    let Some(block @ 1..0x4000_0000) = attributes.size("block_size")?.or(Some(128)) else {
        bail!(Unsupported, "attribute block_size out of range");
    };
    single(move |call: &Call<'_>| {
        let (data, indices, scales) = (call.input(0)?, call.input(1)?, call.input(2)?);
        let (rank, is_packed) = (data.shape().len(), !is_unpacked && bits < 8);
        let (picked, blocked) = (axis(picked, rank)?, axis(blocked, rank)?);
        let length = data.shape()[blocked] * if is_packed { 8 / bits } else { 1 };
        let mut blocks = data.shape().to_vec();
        blocks[blocked] = length.div_ceil(block);
        ensure!(
            scales.shape() == blocks,
            "scales {:?} do not fit the {blocks:?} blocks of the data",
            scales.shape()
        );
        ensure!(
            !is_packed || (blocked == rank - 1 && picked != blocked),
            "packed bytes need their blocks on the last axis"
        );

        let listed = indices.reshape(&[indices.elements()])?.tensor()?;
        let listed = listed.less(0)?.select(&listed.add(data.shape()[picked] as i32)?, &listed)?;
        let pick = |x: &Value, count: usize| {
            let slices = x.tensor()?.gather(picked as isize, &listed)?;
            if is_packed && x.ty == ElementType::U8 { unpack(&slices, bits, count) } else { Ok(slices) }
        };
        // A scale or a zero point for each picked value.
        let spread = |list: &Value| match picked == blocked {
            true => list.tensor()?.gather(picked as isize, &listed.div(block as i32)?),
            false => pick(list, blocks[blocked])?
                .gather(blocked as isize, &counting(call.device, length, 0)?.div(block as i32)?),
        };
        let codes = pick(data, length)?.dequantize()?;
        let centered = match call.optional(3) {
            Some(zero_points) => codes.sub(&spread(zero_points)?),
            None => codes.sub(if is_unpacked { 0 } else { 1 << (bits - 1) }),
        };
        let y = centered?.mul(&spread(scales)?)?;
        scales.like(y.reshape([&y.shape()[..picked], indices.shape(), &y.shape()[picked + 1..]].concat())?)
    })
}
