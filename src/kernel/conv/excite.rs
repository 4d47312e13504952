//! Squeeze-and-excitation in one dispatch. `wgsl/conv/excite.wgsl` explains how.

use super::{filter::Filter, phases::problem};
use crate::{
    error::{Result, bail},
    gpu::{
        Buffer, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, wgsl,
        },
    },
    kernel::{
        WORKGROUP,
        array::{Array, Layout},
        encoding::Encoding,
        gemm::{
            algorithm::Algorithm,
            operands::Operands,
            table::{self, Weights},
        },
        relayout::relayout,
    },
    op::{conv::ConvShape, excite::Excite, layer::Layer},
};

static EXCITE: Kernel = Kernel {
    name: "conv_excite",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("add_common"), wgsl!("gemm/channels"), wgsl!("conv/excite")]),
    bindings: &[Read, Read, Read, Read, Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        fixed chunks: u32,
        fixed hidden_chunks: u32,
        fixed channels: u32,
        fixed hidden: u32,
        fixed lookups: u32,
        pushed images: u32,
        pushed pixels: u32,
        pushed bands: u32,
        pushed x_scale: f32,
        pushed x_zero: i32,
        pushed gate_scale: f32,
        pushed gate_zero: i32,
        pushed y_scale: f32,
        pushed y_zero: i32,
    }
}

/// The outputs of the first layer that workgroup memory holds.
const MOST_HIDDEN: usize = 256;
/// As in the shader.
const SLICE_CHUNKS: usize = 4;
/// Enough workgroups for each multiprocessor to keep memory busy.
const WORKGROUPS_EACH: usize = 4;
/// Each workgroup reads all weights of the first layer. Beyond this many bytes for a multiprocessor, separate dispatches are
/// faster.
const MOST_BYTES_EACH: usize = 256 << 10;
/// Mesa 22 ends an invocation's loops after 65,535 iterations in all, and the quantization of a chunk may take 80.
const MOST_SOFTWARE_PIXELS: usize = 512 * WORKGROUP / SLICE_CHUNKS;

pub(super) fn variant() -> Variant {
    EXCITE.variant().constant("MOST_HIDDEN", MOST_HIDDEN as u32)
}

/// Fails with `Limit` where the layers had better run apart.
pub(in crate::kernel) fn excite(stream: &Stream, op: &Excite, all: &[Option<&Array>]) -> Result<Array> {
    let operand = |position: usize| all[position].expect("the planner gives every layer its weights");
    let ([first, second], x) = (&op.layers, operand(Excite::IMAGE));
    let (channels, hidden, pixels) = (x.shape[1], first.shape.group_out, x.shape.inner(1));
    let (chunks, multiprocessors) = (x.pitch() / 16, stream.caps.multiprocessors as usize);
    let fewest = x.shape[0] * chunks.div_ceil(SLICE_CHUNKS);
    let room = MOST_BYTES_EACH / (hidden * x.pitch()).max(1);
    let bands = (room.min(WORKGROUPS_EACH) * multiprocessors / fewest.max(1)).max(room.min(1));
    let bands = bands.min(pixels.div_ceil(WORKGROUP / SLICE_CHUNKS));

    let weights = [0, 1].map(|layer| operand(layer * Layer::OPERANDS + Layer::WEIGHTS));
    let mut suits = chunks > 0 && first.shape.group_in == channels && hidden <= MOST_HIDDEN;
    suits &= !stream.caps.software || pixels <= MOST_SOFTWARE_PIXELS;
    for weights in weights {
        suits &= weights.encoding_or_identity(stream)?.symmetric;
    }
    if !suits || fewest * bands == 0 || fewest.div_ceil(multiprocessors) > room {
        bail!(Limit, "layers of {channels} and {hidden} channels do not suit one dispatch");
    }

    let pooled = relayout(stream, operand(Layer::INPUT), Layout::ChannelsLast)?;
    let first_factors = [pooled.clone(), weights[0].clone()];
    let first_layer = Operands::new(first.layer, &first_factors, None, &Excite::layer_operands(all, 0));
    // The second layer's table needs only the type and the encoding of its input.
    let hidden_values = Array { dtype: first_layer.result_type(), ..pooled.clone() };
    let second_factors = [hidden_values.encoded(first_layer.result_encoding()), weights[1].clone()];
    let second_layer = Operands::new(second.layer, &second_factors, None, &Excite::layer_operands(all, 1));
    let [first_weights, first_table] = prepare(stream, &first.shape, &first_layer)?;
    let [second_weights, second_table] = prepare(stream, &second.shape, &second_layer)?;

    let (scale, zero_point) = op.product.quant.expect("the product is quantized");
    let dtype = op.product.formula.dtype();
    let encoding = Some(Encoding::constant(stream, dtype, &[scale], &[zero_point])?);
    let y = Array::allocate(stream, x.shape.clone(), dtype, Layout::ChannelsLast)?.encoded(encoding);
    let stored = |encoding: Option<Encoding>| {
        let [scale, zero] =
            encoding.and_then(|encoding| encoding.constants).expect("the scales are constant")[0];
        (f32::from_bits(scale as u32), zero)
    };
    let [(x_scale, x_zero), (gate_scale, gate_zero), (y_scale, y_zero)] =
        [x.encoding.clone(), second_layer.result_encoding(), y.encoding.clone()].map(stored);
    let params = Params {
        chunks: chunks as u32,
        hidden_chunks: hidden.div_ceil(16) as u32,
        channels: channels as u32,
        hidden: hidden as u32,
        lookups: u32::from(first_layer.lookup.is_some()) | u32::from(second_layer.lookup.is_some()) << 1,
        images: x.shape[0] as u32,
        pixels: pixels as u32,
        bands: bands as u32,
        x_scale,
        x_zero,
        gate_scale,
        gate_zero,
        y_scale,
        y_zero,
    };
    let x = relayout(stream, x, Layout::ChannelsLast)?;
    let inputs = [&pooled.buffer, &first_weights, &first_table, &second_weights, &second_table, &x.buffer];
    stream.announce(first.shape.operations() + second.shape.operations());
    y.fill(stream, variant(), params, &inputs, fewest * bands)
}

/// A layer's weights in chunks, and its table.
fn prepare(stream: &Stream, shape: &ConvShape, layer: &Operands<'_>) -> Result<[Buffer; 2]> {
    let blocks = Algorithm::Vector.blocks(&problem(shape, layer.types()));
    let (filter, channels) = (Filter::pack(stream, layer.weights, shape, blocks, 1)?, shape.group_out);
    let sums = &|| filter.sums(stream, channels);
    let weights =
        Weights { buffer: &filter.packed.buffer, channels, matrices: 1, depth: shape.group_in, sums };
    Ok([filter.packed.buffer.clone(), table::prepare(stream, layer, &weights, false)?])
}
