//! The driver self-test: compares a kernel on special hardware with a plain one, so that a driver that gets it wrong does not run it.

use super::{
    algorithm::{Algorithm, Plan},
    convolution::Convolution,
    implicit::multiply,
    shaders::{DOT, MATRIX, MATRIX_F16, WGSL_MATRIX},
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{Caps, Gpu, Stream},
    kernel::{
        array::{Array, Layout},
        encoding::Encoding,
        relayout::relayout,
    },
    op::{
        activation::Clamp,
        conv::{Choice, ConvShape, PostOp},
        window::{Mode, Slide},
    },
    shape::Shape,
};

/// The device's capabilities, less those whose kernels have been rejected.
pub(crate) fn usable_caps(gpu: &Gpu) -> Caps {
    let Caps { packed_dot, matrix, half_matrix, wgsl_matrices, .. } = gpu.caps;
    Caps {
        packed_dot: packed_dot && !gpu.pipelines.self_tests.is_rejected(DOT.name),
        matrix: matrix.filter(|_| !gpu.pipelines.self_tests.is_rejected(MATRIX.name)),
        half_matrix: half_matrix.filter(|_| !gpu.pipelines.self_tests.is_rejected(MATRIX_F16.name)),
        wgsl_matrices: wgsl_matrices.filter(|_| !gpu.pipelines.self_tests.is_rejected(WGSL_MATRIX.name)),
        ..gpu.caps
    }
}

/// The best plan whose kernel is right on this driver.
pub(super) fn usable_plan(stream: &Stream, conv: &Convolution<'_>) -> Result<Plan> {
    loop {
        let plan = Plan::choose_cached(usable_caps(stream), conv.problem(), conv.choice)?;
        if is_usable(stream, conv, plan.algorithm)? {
            return Ok(plan);
        }
    }
}

pub(super) fn is_usable(stream: &Stream, conv: &Convolution<'_>, algorithm: Algorithm) -> Result<bool> {
    let (kernel, dtype) = match algorithm {
        // Exact sums of bytes ask more of the units than `f16` does, so they decide for both.
        Algorithm::WgslMatrix(tile, _) => {
            let on_bytes =
                || agrees(&stream.immediate(), Algorithm::WgslMatrix(tile, tile.step / 16), DType::I8);
            return stream.pipelines.self_tests.is_usable(WGSL_MATRIX.name, on_bytes);
        }
        Algorithm::Matrix(_) if conv.problem().bytes => (&MATRIX, DType::I8),
        Algorithm::Matrix(_) => (&MATRIX_F16, DType::F16),
        Algorithm::Dot(_) => (&DOT, DType::I8),
        Algorithm::Tiled(_) | Algorithm::Vector | Algorithm::Direct { .. } => return Ok(true),
    };
    stream.pipelines.self_tests.is_usable(kernel.name, || agrees(&stream.immediate(), algorithm, dtype))
}

/// Whether `algorithm` gives the bytes that the plainest WGSL kernel does, on a layer that has padding, zero
/// points, both signs, and tiles that are partly empty. Its floats are small integers, whose sums are exact.
fn agrees(stream: &Stream, algorithm: Algorithm, dtype: DType) -> Result<bool> {
    // A kernel that sums bytes as floats gets the sums that are hardest for it: long, of one sign, and not rounded.
    let sums_floats = matches!(algorithm, Algorithm::WgslMatrix(..));
    let (channels, result) = if sums_floats { (128, DType::I32) } else { (40, dtype) };
    let operand = |sizes: [usize; 4], seed: u32| {
        let shape = Shape::new(sizes)?;
        let noise =
            (0..shape.elements() as u32).map(|index| crc32fast::hash(&(index ^ seed).to_le_bytes()) as i8);
        let bytes: Vec<u8> = match dtype {
            DType::F16 => noise.flat_map(|value| half::f16::from(value / 32).to_le_bytes()).collect(),
            _ if sums_floats => noise.map(|value| (i8::MIN + (value & 15)) as u8).collect(),
            _ => noise.map(|value| value as u8).collect(),
        };
        Array::upload(stream, &bytes, shape, dtype)
    };
    let encoding = |scale: f32, zero_point: i32| {
        dtype.is_byte().then(|| Encoding::constant(stream, dtype, &[scale], &[zero_point])).transpose()
    };
    let x = operand([1, channels, 13, 11], 0)?.encoded(encoding(0.7, -9)?);
    let weights = operand([24, channels, 3, 3], 1 << 20)?;
    let padded = Slide { pad_before: 1, pad_after: 1, ..Slide::UNIT };
    let conv = Convolution {
        shape: &ConvShape::new(&x.shape, &weights.shape, &[padded; 2], 1, Mode::Floor)?,
        x: &x,
        weights: &weights,
        bias: None,
        clamp: Clamp::NONE,
        dtype: result,
        encoding: encoding(1500.0, 5)?.filter(|_| !sums_floats),
        post_op: PostOp::None,
        residual: None,
        last: None,
        lookup: None,
        choice: Choice::default(),
        window_sums: None,
    };
    let run = |algorithm: Algorithm| {
        let y = Array::allocate(stream, conv.shape.output.clone(), result, Layout::ChannelsLast)?;
        let y = multiply(stream, &conv, Plan { algorithm, splits: 1, explicit: false }, y)?;
        relayout(stream, &y, Layout::Dense)
    };
    // The kernel under test goes first, so that it cannot find the right answer in a recycled buffer.
    let (found, expected) = (run(algorithm)?, run(Algorithm::Direct { run: 1 })?);
    let read = |y: &Array| stream.read::<u8>(&y.buffer, y.shape.elements() * result.size_in_bytes());
    Ok(read(&found)? == read(&expected)?)
}
