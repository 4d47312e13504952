//! Fused attention, and the choice of its kernel. `wgsl/attention/` explains the tiles.

mod dispatch;
mod shaders;

use dispatch::dispatch;
pub(super) use shaders::variants;
use shaders::{Algorithm, MATRIX, SPIRV};

use super::{array::Array, convert::cast, measure::Measured};
use crate::{
    dtype::DType,
    error::{Result, bail},
    gpu::Stream,
    op::{
        attention::{AttentionOp, UndefinedRows},
        view::View,
    },
    shape::Shape,
};

/// The kernel for few keys has the least latency, but does the most work for a score. It is the fastest with up to this many
/// workgroups to a multiprocessor.
const MOST_SHORT_WORKGROUPS: usize = 3;
/// Up to this many queries leave half of a larger tile empty, so the kernel for few keys takes them at any batch size.
const FEW_QUERIES: usize = 16;
/// With fewer queries, nearly all of a tile on matrix units would be empty.
const FEWEST_MATRIX_QUERIES: usize = 9;
/// Mesa 22 ends an invocation's loops after this many iterations in all.
const MOST_SOFTWARE_ITERATIONS: usize = 65_535;
/// A CPU emulates a matrix product in loops of its own, which count too.
const MOST_SOFTWARE_MATRIX_KEYS: usize = 256;
/// The features of the self-test.
const TESTED_FEATURES: usize = 28;

/// With a `length`, K and V are a cache. Its keys are that many, and then one for each query.
pub(super) fn attention(
    stream: &Stream,
    op: &AttentionOp,
    operands: &[&Array],
    length: Option<&Array>,
    wants_range: bool,
) -> Result<Measured> {
    let types = [AttentionOp::QUERIES, AttentionOp::KEYS].map(|position| operands[position].dtype);
    dispatch(stream, choose(stream, op, types)?, op, operands, length, wants_range)
}

fn choose(stream: &Stream, op: &AttentionOp, types: [DType; 2]) -> Result<Algorithm> {
    let ([batch, heads, queries, depth], [.., keys, features]) =
        (op.sizes(AttentionOp::QUERIES), op.sizes(AttentionOp::VALUES));
    let workgroups = |algorithm: Algorithm| batch * heads * queries.div_ceil(algorithm.tile());
    let multiprocessors = stream.caps.multiprocessors as usize;
    if let Some(short) = Algorithm::short(types, keys, depth.max(features))
        && (queries <= FEW_QUERIES || workgroups(short) <= MOST_SHORT_WORKGROUPS * multiprocessors)
    {
        return Ok(short);
    }
    let (software, self_tests) = (stream.caps.software, &stream.pipelines.self_tests);
    let suits_units = queries >= FEWEST_MATRIX_QUERIES && (!software || keys <= MOST_SOFTWARE_MATRIX_KEYS);
    // A CPU adapter takes many seconds to compile the SPIR-V kernel.
    if let Some(spirv) = Algorithm::spirv(&stream.caps, depth.max(features), false)
        && types == [DType::F32; 2]
        && suits_units
        && !software
        && self_tests.is_usable(SPIRV.name, || Ok(spirv_self_test(&stream.immediate())? == Some(true)))?
    {
        // Where each workgroup has a multiprocessor to itself, more invocations shorten its loads.
        let is_sparse = workgroups(spirv) <= multiprocessors;
        return Ok(Algorithm::spirv(&stream.caps, depth.max(features), is_sparse).unwrap_or(spirv));
    }
    let in_wgsl = || {
        let tested = Algorithm::matrix(&stream.caps, [DType::F32, DType::F16], TESTED_FEATURES);
        tested.map_or(Ok(false), |tested| agrees(&stream.immediate(), tested, DType::F16))
    };
    if let Some(matrix) = Algorithm::matrix(&stream.caps, types, depth.max(features)).filter(|_| suits_units)
        && self_tests.is_usable(MATRIX.name, in_wgsl)?
    {
        return Ok(matrix);
    }
    let loops = 64 + 2 * depth.next_multiple_of(32) + 96 * features.div_ceil(64).next_power_of_two();
    let most_keys = MOST_SOFTWARE_ITERATIONS / loops * 64;
    if software && keys > most_keys {
        bail!(
            Limit,
            "attention over {keys} keys of {depth} features exceeds the {most_keys} that a CPU adapter can sum"
        );
    }
    Ok(Algorithm::plain(features))
}

/// `None` if the device cannot run the kernel.
pub(crate) fn spirv_self_test(stream: &Stream) -> Result<Option<bool>> {
    let tested = Algorithm::spirv(&stream.caps, TESTED_FEATURES, false);
    tested.map(|tested| agrees(stream, tested, DType::F32)).transpose()
}

/// The driver self-test: whether a kernel on matrix units comes closer to the plain one than `f16` could, on tiles that
/// are partly empty. Keys and values have the type `keys`.
fn agrees(stream: &Stream, tested: Algorithm, keys: DType) -> Result<bool> {
    let shape = Shape::new([1, 2, 75, TESTED_FEATURES])?;
    let operand = |seed: u32| {
        let noise =
            |index: u32| crc32fast::hash(&(index ^ seed).to_le_bytes()) as i32 as f32 / i32::MAX as f32;
        let values = Vec::from_iter((0..shape.elements() as u32).map(noise));
        Array::upload(stream, bytemuck::cast_slice(&values), shape.clone(), DType::F32)
    };
    let stored = |seed: u32| cast(stream, &operand(seed)?, keys);
    let (q, k, v) = (operand(0)?, stored(1 << 20)?, stored(1 << 21)?);
    let views = vec![View::whole(&shape); 3];
    let op = AttentionOp { views, scale: 1.0, lookahead: Some(0), undefined_rows: UndefinedRows::Nan };
    let run = |algorithm| dispatch(stream, algorithm, &op, &[&q, &k, &v], None, false);
    // The kernel under test goes first, so that it cannot find the right answer in a recycled buffer.
    let [found, expected] = [run(tested)?, run(Algorithm::plain(TESTED_FEATURES))?]
        .map(|Measured { y, .. }| stream.read::<f32>(&y.buffer, shape.elements()));
    Ok(found?.iter().zip(expected?).all(|(found, expected)| (found - expected).abs() < 2e-5))
}
