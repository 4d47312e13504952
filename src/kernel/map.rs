//! Elementwise formulas over strided operands. `wgsl/map/main.wgsl` explains the table and the steps.

use super::{
    array::{Array, Layout},
    encoding::Encoding,
    measure::{Measurable, Measured, measurable},
    workgroups_for,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Caps, Stream,
        params::{Params as _, UVec, UVec4, params},
        shader::{Access::Read, Code, Variant, wgsl},
    },
    op::{
        formula::{Argument, Formula, Function, MAX_OPERANDS, MAX_STEPS, Map, Step},
        view::View,
    },
};

static MAP: Measurable = measurable!(
    "map",
    Code::Wgsl(&[
        wgsl!("exact"),
        wgsl!("curves"),
        wgsl!("map/fixed_point"),
        wgsl!("map/math"),
        wgsl!("map/functions"),
        wgsl!("map/main")
    ]),
    [Read, Read, Read, Read, Read],
    Params::block
);

params! {
    struct Params {
        fixed early: UVec4,
        fixed middle: UVec4,
        fixed late: UVec4,
        fixed operands: UVec4,
        fixed rank: u32,
        fixed walk: u32,
        pushed elements: u32,
        pushed zero: u32,
    }
}

/// What an invocation takes.
#[derive(Clone, Copy, PartialEq)]
enum Walk {
    Quads,
    /// Quads that may straddle two rows of the innermost axis.
    RaggedQuads,
    /// Sixteen bytes. Loads of four would keep too little in flight, and repeat the arithmetic of the indices.
    Chunks,
}

/// How an operand is read. `wgsl/map/main.wgsl` has the same numbers.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Quads = 1,
    OneElement,
    Lanes,
    Chunks,
}

/// With fewer chunks than this for each multiprocessor, a GPU does better with four times the invocations.
const FEWEST_CHUNKS: usize = 512;

/// Whether `long_function` in `wgsl/map/functions.wgsl` computes the step.
fn is_long(step: &Step) -> bool {
    use Function::{Atan, Cos, Expm1, Log, Log1p, Pow, Rem, Sin};
    !step.integers && matches!(step.function, Pow | Rem | Log | Log1p | Expm1 | Atan | Sin | Cos)
}

fn variant(y: DType, software: bool, long_functions: bool, measures: bool) -> Variant {
    // The interpreter stores bits, and is slow to compile. So results of 32 bits share one pipeline.
    let y = if y == DType::F32 { DType::I32 } else { y };
    MAP.variant(measures)
        .element("y", y)
        .constant("SOFTWARE", software)
        .constant("LONG_FUNCTIONS", long_functions)
}

pub(crate) fn variants() -> Vec<Variant> {
    let results =
        [(DType::F16, false), (DType::I8, false), (DType::I32, false), (DType::F32, true)].into_iter();
    let flags = [[false, false], [false, true], [true, false], [true, true]];
    results
        .flat_map(|(y, measures)| flags.map(|[software, long]| variant(y, software, long, measures)))
        .collect()
}

/// An operand as the result sees it. Strides count elements, and wrap where they are negative.
pub(super) struct Strided<'a> {
    array: &'a Array,
    pub start: u32,
    /// For each axis of the result.
    pub strides: Vec<u32>,
}

impl<'a> Strided<'a> {
    pub fn new(array: &'a Array, view: &View) -> Self {
        let own = array.strides();
        let stride = |walk: &Option<(usize, isize)>| {
            walk.map_or(0, |(axis, step)| (own[axis] as u32).wrapping_mul(step as u32))
        };
        let start: usize = view.start.iter().zip(&own).map(|(position, stride)| position * stride).sum();
        Self { array, start: start as u32, strides: view.axes.iter().map(stride).collect() }
    }

    /// Whether `y` can share the operand's buffer: it holds the same elements at the same offsets. It must cover the
    /// whole buffer, because packed weights and other derived data are cached by buffer.
    pub fn lies_as(&self, y: &Array) -> bool {
        let mut axes = y.strides().into_iter().zip(&self.strides).zip(y.shape.iter());
        self.start == 0
            && (y.shape.elements(), y.quads()) == (self.array.shape.elements(), self.array.quads())
            && axes.all(|((own, &other), &size)| size == 1 || own as u32 == other)
    }
}

pub(super) fn map(stream: &Stream, map: &Map, operands: &[&Array], wants_range: bool) -> Result<Measured> {
    let (shape, dtype) = (&map.shape, map.formula.dtype());
    let views = match map.views.is_empty() {
        true => operands.iter().map(|x| View::broadcast(&x.shape, shape)).collect::<Result<_>>()?,
        false => map.views.clone(),
    };
    let follows = operands.iter().zip(&views).any(|(x, view)| {
        let is_image = x.layout == Layout::ChannelsLast && x.shape.len() == shape.len();
        is_image && view.axes.iter().all(Option::is_some) && matches!(view.axes[1], Some((1, _)))
    });
    let layout = if map.channels_last || follows { Layout::ChannelsLast } else { Layout::Dense };
    let encoding = map
        .quant
        .map(|(scale, zero_point)| Encoding::constant(stream, dtype, &[scale], &[zero_point]))
        .transpose()?;
    let operands = Vec::from_iter(operands.iter().zip(&views).map(|(x, view)| Strided::new(x, view)));
    let y = Array::allocate(stream, shape.clone(), dtype, layout)?.encoded(encoding);
    evaluate(stream, &map.formula, &operands, Measured::new(stream, y, wants_range)?)
}

/// An axis of the result as it is stored.
#[derive(Clone, Copy)]
struct Axis {
    strides: [u32; MAX_OPERANDS],
    size: usize,
    /// The positions that are not padding.
    filled: usize,
}

/// Fills `result`.
pub(super) fn evaluate(
    stream: &Stream,
    formula: &Formula,
    operands: &[Strided<'_>],
    result: Measured,
) -> Result<Measured> {
    let y = &result.y;
    if y.shape.elements() == 0 {
        return Ok(result);
    }
    let axes = stored_axes(operands, y);
    let (walk, readings) = choose_walk(&stream.caps, &axes, operands, y);
    let form = |index: usize| {
        operands.get(index).map_or(0, |x| type_code(x.array.dtype) + 8 * readings[index] as u32)
    };

    let (steps, constants) = assemble(formula);
    let mut table: Vec<u32> =
        (0..MAX_OPERANDS).map(|index| operands.get(index).map_or(0, |operand| operand.start)).collect();
    table.extend(constants);
    table.extend(bytemuck::cast::<[u8; 256], [u32; 64]>(
        formula.table.as_deref().copied().unwrap_or([0; 256]),
    ));
    table.extend(
        axes.iter()
            .flat_map(|axis| [axis.strides, [axis.size as u32, axis.filled as u32 - 1, 0, 0]])
            .flatten(),
    );
    let table = stream.constant(bytemuck::cast_slice(&table))?;

    let [early, middle, late] = bytemuck::cast::<_, [[u32; 4]; 3]>(steps).map(UVec);
    let params = Params {
        early,
        middle,
        late,
        operands: UVec(std::array::from_fn(form)),
        rank: axes.len() as u32,
        walk: walk as u32,
        elements: axes.iter().map(|axis| axis.size).product::<usize>() as u32,
        zero: 0,
    };
    // The shader never reads an absent operand, so the table fills its binding.
    let inputs: [_; MAX_OPERANDS + 1] =
        std::array::from_fn(|index| operands.get(index).map_or(&table, |operand| &operand.array.buffer));
    let (dtype, invocations) = (y.dtype, y.quads().div_ceil(if walk == Walk::Chunks { 4 } else { 1 }));
    let variant =
        |measures| variant(dtype, stream.caps.software, formula.steps.iter().any(is_long), measures);
    result.fill(stream, variant, params, &inputs, workgroups_for(invocations))
}

/// How the kernel goes through `y`, and how it reads each operand.
fn choose_walk(caps: &Caps, axes: &[Axis], operands: &[Strided<'_>], y: &Array) -> (Walk, Vec<Reading>) {
    let in_rows_of = |count: usize| axes.len() == 1 || axes[0].size.is_multiple_of(count);
    let readings = |count: u32, whole: Reading| {
        Vec::from_iter(operands.iter().enumerate().map(|(index, operand)| {
            let mut starts = axes[1..].iter().map(|axis| axis.strides[index]).chain([operand.start]);
            let fits = count == 4 || operand.array.dtype.size_in_bytes() == 1;
            match axes[0].strides[index] {
                1 if fits && starts.all(|start| start.is_multiple_of(count)) => whole,
                0 => Reading::OneElement,
                _ => Reading::Lanes,
            }
        }))
    };
    let is_large = caps.software || y.quads() / 4 >= FEWEST_CHUNKS * caps.multiprocessors as usize;
    if y.dtype.size_in_bytes() == 1 && in_rows_of(16) && is_large {
        let by_chunks = readings(16, Reading::Chunks);
        if !by_chunks.contains(&Reading::Lanes) {
            return (Walk::Chunks, by_chunks);
        }
    }
    match in_rows_of(4) {
        true => (Walk::Quads, readings(4, Reading::Quads)),
        false => (Walk::RaggedQuads, vec![Reading::Lanes; operands.len()]),
    }
}

/// The axes of `y`, innermost first. Adjacent axes merge where they are contiguous in every operand.
fn stored_axes(operands: &[Strided<'_>], y: &Array) -> Vec<Axis> {
    let mut order: Vec<usize> = (0..y.shape.len()).rev().collect();
    let padded = (y.layout == Layout::ChannelsLast).then_some(1);
    order.sort_by_key(|&axis| Some(axis) != padded);

    let mut axes: Vec<Axis> = Vec::new();
    for index in order {
        let strides =
            std::array::from_fn(|operand| operands.get(operand).map_or(0, |operand| operand.strides[index]));
        let axis = Axis {
            strides,
            size: if Some(index) == padded { y.pitch() } else { y.shape[index] },
            filled: y.shape[index],
        };
        let continues =
            |inner: &Axis| inner.strides.map(|stride| stride.wrapping_mul(inner.size as u32)) == strides;
        match axes.last_mut() {
            _ if axis.size == 1 => {}
            Some(inner) if inner.filled == inner.size && continues(inner) => {
                (inner.size, inner.filled) = (inner.size * axis.size, inner.size * axis.size)
            }
            _ => axes.push(axis),
        }
    }
    if axes.is_empty() { vec![Axis { strides: [0; MAX_OPERANDS], size: 1, filled: 1 }] } else { axes }
}

/// Encodes the steps and their constants. Constants go in the table, so that new values need no new pipeline.
fn assemble(formula: &Formula) -> ([u32; MAX_STEPS], [u32; 3 * MAX_STEPS]) {
    let (mut steps, mut constants) = ([0; MAX_STEPS], [0; 3 * MAX_STEPS]);
    for (index, step) in formula.steps.iter().enumerate() {
        steps[index] = step.function as u32 | u32::from(step.integers) << 6 | type_code(step.result) << 7;
        for (position, &argument) in step.arguments.iter().enumerate() {
            let register = match argument {
                Argument::Operand(operand) => operand,
                Argument::Step(earlier) => MAX_OPERANDS + earlier,
                Argument::Constant(bits) => {
                    constants[3 * index + position] = bits;
                    MAX_OPERANDS + MAX_STEPS + 3 * index + position
                }
            };
            steps[index] |= (register as u32) << (10 + 6 * position);
        }
    }
    (steps, constants)
}

fn type_code(dtype: DType) -> u32 {
    match dtype {
        DType::F32 => 0,
        DType::F16 => 1,
        DType::I8 | DType::Bool => 2,
        DType::I32 => 3,
        DType::U8 => 4,
    }
}
