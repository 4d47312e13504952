//! Reductions over any set of axes, as a chain of passes that each take one run of neighbouring axes.

use std::sync::Arc;

use super::{
    FLOAT_TYPES, STORED_TYPES, WORKGROUP,
    array::{Array, Layout},
    convert::cast,
    encoding::ENTRY_BYTES,
    relayout::relayout,
    view::view,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{
        Buffer, Caps, Dispatch, Stream,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, File, Kernel, Variant, wgsl,
        },
    },
    op::{normalize::Rows, reduce::Reduction, view::View},
    shape::Shape,
};

static REDUCE: Kernel = Kernel {
    name: "reduce",
    code: Code::Wgsl(&[wgsl!("exact"), wgsl!("reduce/team"), wgsl!("reduce/pass")]),
    bindings: &[Read, Read, Write],
    params: Params::block,
};

params! {
    struct Params {
        pushed teams: u32,
        pushed length: u32,
        pushed columns: u32,
        pushed splits: u32,
        pushed span: u32,
        fixed lanes: u32,
        fixed stride: u32,
        pushed index_step: u32,
        pushed count: u32,
        pushed correction: f32,
        fixed reduction: u32,
    }
}

/// The invocations that share one result form a team. A team grows only while each member has this many loads, so
/// that merging stays cheap.
const FEWEST_LOADS: usize = 4;
/// Splitting a reduction costs a second dispatch, which takes about as long as this many loads in sequence.
const LOADS_WORTH_A_SPLIT: usize = 32;
/// Bounds the rounding error of a running float sum, and keeps within the loops that Mesa 22 completes.
const MOST_LOADS: usize = 256;
/// Invocations that fill a large GPU twice over.
const FULL_DEVICE: usize = 1 << 19;

/// How partial results are held and merged. Each is a file in `wgsl/reduce/`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fold {
    FloatSum,
    IntegerSum,
    Product,
    Extreme,
    Moments,
    Exponentials,
    /// The range of the values. The result is the scale and zero point that cover it.
    Span {
        symmetric: bool,
    },
}

impl Fold {
    fn of(reduction: Reduction, input: DType) -> Self {
        use Reduction::*;
        match reduction {
            Sum | Mean | L1Norm if !input.is_float() => Self::IntegerSum,
            Sum | Mean | L1Norm | L2Norm => Self::FloatSum,
            Product => Self::Product,
            Min | Max | ArgMin | ArgMax => Self::Extreme,
            Variance | StdDev => Self::Moments,
            LogSumExp => Self::Exponentials,
        }
    }

    /// The file, and the size of its `State` in an array.
    fn definition(self) -> (File, u64) {
        match self {
            Self::FloatSum => (wgsl!("reduce/float_sum"), 4),
            Self::IntegerSum => (wgsl!("reduce/integer_sum"), 8),
            Self::Product => (wgsl!("reduce/product"), 4),
            Self::Extreme => (wgsl!("reduce/extreme"), 8),
            Self::Moments => (wgsl!("reduce/moments"), 16),
            Self::Exponentials => (wgsl!("reduce/exponentials"), 8),
            Self::Span { .. } => (wgsl!("reduce/span"), 8),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    QuadsAlong,
    QuadsAcross,
    Elements,
    States,
}

/// The entry point and `merge_team` of the kernels that merge within a workgroup.
pub(super) fn team_file(subgroups: bool) -> File {
    if subgroups { wgsl!("reduce/subgroups") } else { wgsl!("reduce/no_subgroups") }
}

fn variant(fold: Fold, [x, y]: [DType; 2], source: Source, last: bool, subgroups: bool) -> Variant {
    let source_file = match source {
        Source::QuadsAlong | Source::QuadsAcross => wgsl!("reduce/from_quads"),
        Source::Elements => wgsl!("reduce/from_elements"),
        Source::States => wgsl!("reduce/from_states"),
    };
    let sink = match fold {
        _ if !last => wgsl!("reduce/to_states"),
        Fold::Span { .. } => wgsl!("reduce/to_encodings"),
        _ => wgsl!("reduce/to_results"),
    };
    let files = [fold.definition().0, source_file, sink, team_file(subgroups)];
    let variant = files.into_iter().fold(REDUCE.variant(), Variant::with);
    let variant = variant.element("x", x).element("y", y).constant("ALONG", source == Source::QuadsAlong);
    if let Fold::Span { symmetric } = fold { variant.constant("SYMMETRIC", symmetric) } else { variant }
}

pub(crate) fn variants() -> Vec<Variant> {
    use Fold::*;
    let mut variants = Vec::new();
    for x in STORED_TYPES {
        let float = FLOAT_TYPES.contains(&x);
        let to_f32 =
            [FloatSum, IntegerSum, Product, Extreme, Moments, Exponentials].map(|fold| (fold, DType::F32));
        let to_i32 = [IntegerSum, Product, Extreme].map(|fold| (fold, DType::I32));
        let spans = [false, true].map(|symmetric| (Span { symmetric }, DType::F32));
        for (fold, y) in to_f32.into_iter().chain(to_i32).chain(spans.into_iter().filter(|_| float)) {
            if float && (fold == IntegerSum || (fold, y) == (Product, DType::I32)) {
                continue;
            }
            for source in [Source::QuadsAlong, Source::QuadsAcross, Source::Elements, Source::States] {
                for (last, subgroups) in [(false, false), (false, true), (true, false), (true, true)] {
                    variants.push(variant(fold, [x, y], source, last, subgroups));
                }
            }
        }
    }
    variants
}

/// Reduces the axes of `x` that are marked in `reduced` into a dense array of the given shape.
pub(crate) fn reduce(
    stream: &Stream,
    x: &Array,
    reduction: Reduction,
    correction: f32,
    reduced: &[bool],
    shape: Shape,
) -> Result<Array> {
    let dtype = reduction.result_type(x.dtype, x.encoding.is_some());
    if x.quant_axis().is_some() || (x.encoding.is_some() && x.dtype == DType::I32) {
        return reduce(stream, &cast(stream, x, DType::F32)?, reduction, correction, reduced, shape);
    }
    let (x, axes) = physical_axes(stream, x, reduced, reduction)?;
    let count: usize = axes.iter().filter(|(_, reduced)| *reduced).map(|(size, _)| size).product();
    if count == 0 && dtype.size_in_bytes() == 1 {
        // For an empty reduction the shader gives the limit of an `i32`, which a byte cannot hold.
        let (least, most) = if dtype == DType::Bool { (0, 1) } else { (i8::MIN, i8::MAX) };
        let stored = if reduction == Reduction::Min { most } else { least };
        let one = Array::dense(stream.constant(&[stored as u8])?, Shape::new([])?, dtype);
        return view(stream, &one, &View::broadcast(&one.shape, &shape)?);
    }

    let job = Job::new(&x, reduction, correction, count);
    let (buffer, kernel) = job.run(stream, axes, true)?;
    let y = cast(stream, &Array::dense(buffer, shape, job.computed), dtype)?;
    Ok(Array { kernel: Some(kernel), ..y })
}

/// For each position on the axes that are kept, the byte encoding that covers the floats of `x` there.
pub(super) fn fitted_table(stream: &Stream, x: &Array, reduced: &[bool], symmetric: bool) -> Result<Buffer> {
    let (x, axes) = physical_axes(stream, x, reduced, Reduction::Max)?;
    let job = Job { fold: Fold::Span { symmetric }, ..Job::new(&x, Reduction::Max, 0.0, 0) };
    Ok(job.run(stream, axes, true)?.0)
}

/// Reduces each row of dense floats, but stops before the final step. The result holds the `State` that the shader
/// defines for `reduction`.
pub(super) fn row_states(stream: &Stream, x: &Array, reduction: Reduction, rows: Rows) -> Result<Buffer> {
    let job = Job::new(x, reduction, 0.0, rows.length);
    Ok(job.run(stream, vec![(rows.outer, false), (rows.length, true), (rows.inner, false)], false)?.0)
}

/// The axes of `x` in the order that they are stored, each with its size and whether it is reduced.
/// A channels-last array is read as it is where that gives the results in the same order.
fn physical_axes(
    stream: &Stream,
    x: &Array,
    reduced: &[bool],
    reduction: Reduction,
) -> Result<(Array, Vec<(usize, bool)>)> {
    let mut axes: Vec<_> = x.shape.iter().copied().zip(reduced.iter().copied()).collect();
    if x.layout == Layout::ChannelsLast && x.pitch() == x.shape[1] {
        let spatial = &reduced[2..];
        let same_order = reduced[1] || spatial.iter().all(|&reduced| reduced);
        let same_indices = !(reduction.finds_index() && reduced[1] && spatial.contains(&true));
        if same_order && same_indices {
            axes[1..].rotate_left(1);
            return Ok((x.clone(), axes));
        }
    }
    Ok((relayout(stream, x, Layout::Dense)?, axes))
}

pub(super) struct Job<'a> {
    pub x: &'a Array,
    reduction: Reduction,
    fold: Fold,
    correction: f32,
    /// How many elements are reduced into each result.
    count: usize,
    /// The type that the last pass writes.
    pub computed: DType,
}

impl<'a> Job<'a> {
    pub fn new(x: &'a Array, reduction: Reduction, correction: f32, count: usize) -> Self {
        let floats = reduction.result_type(x.dtype, x.encoding.is_some()).is_float();
        let computed = if floats { DType::F32 } else { DType::I32 };
        Self { x, reduction, fold: Fold::of(reduction, x.dtype), correction, count, computed }
    }

    pub fn state_words(&self) -> usize {
        self.fold.definition().1 as usize / 4
    }

    /// Reduces all of a dense piece of `x` to one partial result, as a row of words.
    pub fn state_of(&self, stream: &Stream, piece: &Array) -> Result<Array> {
        let (state, _) =
            Job { x: piece, ..*self }.run(stream, vec![(piece.shape.elements(), true)], false)?;
        Ok(Array::dense(state, Shape::new([1, self.state_words()])?, DType::I32))
    }

    /// Merges the rows that [`state_of`](Self::state_of) gave for pieces of `step` elements each.
    pub fn merge(&self, stream: &Stream, states: &Array, step: usize, finish: bool) -> Result<Buffer> {
        let runs = vec![Run { size: states.shape[0], index_step: Some(step) }];
        Ok(self.passes(stream, Some(&states.buffer), runs, finish)?.0)
    }

    /// Returns the results, or the partial results unless `finish` is set, and the name of the first pass's kernel.
    fn run(&self, stream: &Stream, axes: Vec<(usize, bool)>, finish: bool) -> Result<(Buffer, Arc<str>)> {
        self.passes(stream, None, runs(axes), finish)
    }

    /// The first pass reads the partial results in `states` if there are some, and otherwise the elements of `x`.
    fn passes(
        &self,
        stream: &Stream,
        states: Option<&Buffer>,
        mut runs: Vec<Run>,
        finish: bool,
    ) -> Result<(Buffer, Arc<str>)> {
        let result_bytes = if matches!(self.fold, Fold::Span { .. }) { ENTRY_BYTES as u64 } else { 4 };
        let table = self.x.encoding_or_identity(stream)?.table;
        let (mut input, mut first_kernel) = (states.unwrap_or(&self.x.buffer).clone(), None);
        loop {
            // The longest run of axes is reduced first, since that leaves the least data for the later passes.
            let reduced = (0..runs.len()).filter(|&index| runs[index].index_step.is_some());
            let index =
                reduced.clone().max_by_key(|&index| runs[index].size).expect("`runs` has a reduced run");
            let sizes: Vec<usize> = runs.iter().map(|run| run.size).collect();
            let rows = Rows::along(&sizes, index..index + 1);
            let pass = Pass::plan(&stream.caps, rows, first_kernel.is_none() && states.is_none());
            let last = pass.splits == 1 && reduced.count() == 1;

            let outputs = rows.outer as u64 * pass.splits as u64 * rows.inner as u64;
            let output = stream
                .allocate(outputs * if last && finish { result_bytes } else { self.fold.definition().1 })?;
            let teams = rows.outer * pass.splits * pass.columns;
            let params = Params {
                teams: teams as u32,
                length: pass.length as u32,
                columns: pass.columns as u32,
                splits: pass.splits as u32,
                span: pass.length.div_ceil(pass.splits) as u32,
                lanes: pass.lanes as u32,
                stride: pass.stride as u32,
                index_step: runs[index].index_step.unwrap_or(0) as u32,
                count: self.count as u32,
                correction: self.correction,
                reduction: self.reduction as u32,
            };
            let kernel = stream.dispatch(Dispatch {
                variant: variant(
                    self.fold,
                    [self.x.dtype, self.computed],
                    pass.source,
                    last && finish,
                    stream.caps.subgroups,
                ),
                params,
                inputs: &[&input, &table],
                outputs: &[&output],
                workgroups: teams.div_ceil(WORKGROUP / pass.lanes),
            })?;
            let kernel = first_kernel.take().unwrap_or(kernel);
            if last {
                return Ok((output, kernel));
            }
            // The partial results already hold their argmin or argmax positions along this run, so the next pass adds
            // nothing.
            runs[index] = Run { size: pass.splits, index_step: (pass.splits > 1).then_some(0) };
            (input, first_kernel) = (output, Some(kernel));
        }
    }
}

/// Neighbouring axes that are all reduced, or all kept.
struct Run {
    size: usize,
    /// For a reduced run, what a step along it adds to the row-major index over all reduced axes.
    index_step: Option<usize>,
}

/// Joins axes into runs, of which at least one is reduced.
fn runs(mut axes: Vec<(usize, bool)>) -> Vec<Run> {
    axes.retain(|&(size, _)| size != 1);
    if !axes.iter().any(|&(_, reduced)| reduced) {
        axes.push((1, true));
    }
    let mut step = 1;
    let run = |axes: &[(usize, bool)]| {
        let size: usize = axes.iter().map(|(size, _)| size).product();
        let index_step = axes[0].1.then_some(step);
        step *= if axes[0].1 { size } else { 1 };
        Run { size, index_step }
    };
    let mut runs: Vec<Run> = axes.chunk_by(|a, b| a.1 == b.1).rev().map(run).collect();
    runs.reverse();
    runs
}

/// How one pass divides its work. `wgsl/reduce/pass.wgsl` explains the fields.
struct Pass {
    source: Source,
    length: usize,
    columns: usize,
    lanes: usize,
    stride: usize,
    splits: usize,
}

impl Pass {
    fn plan(caps: &Caps, Rows { outer, length, inner }: Rows, first: bool) -> Self {
        let (source, length, columns) = match (first, inner) {
            (false, _) => (Source::States, length, inner),
            (true, 1) if length.is_multiple_of(4) => (Source::QuadsAlong, length / 4, 1),
            (true, _) if inner.is_multiple_of(4) => (Source::QuadsAcross, length, inner / 4),
            (true, _) => (Source::Elements, length, inner),
        };
        // Up to 32 adjacent invocations read adjacent columns. The rest of the workgroup is spread along the reduced
        // axis.
        let neighbours = columns.next_power_of_two().min(32);
        let lanes = length.div_ceil(FEWEST_LOADS).next_power_of_two().min(WORKGROUP / neighbours);
        let stride = columns.next_power_of_two().min(WORKGROUP / lanes);

        let loads = length.div_ceil(lanes);
        let invocations = (outer * columns).max(1).saturating_mul(lanes);
        let to_fill =
            if loads > LOADS_WORTH_A_SPLIT && !caps.software { FULL_DEVICE / invocations } else { 1 };
        let splits = to_fill.min(loads / FEWEST_LOADS).max(loads.div_ceil(MOST_LOADS)).max(1);
        Self { source, length, columns, lanes, stride, splits }
    }
}
