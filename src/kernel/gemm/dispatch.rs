//! Dispatches a plan: its kernel and, if that splits the sums, the one that adds them up.

use std::sync::Arc;

use super::{
    algorithm::Plan,
    operands::Operands,
    problem::Problem,
    shaders::{self, GemmParams, Kernels, Loads, Types},
    table::{self, Weights},
};
use crate::{
    error::Result,
    gpu::{Buffer, Dispatch, Stream, params::Params},
    kernel::{array::Array, workgroups_for},
    op::{activation::Clamp, layer::PostOp},
};

/// Where a layer writes: a range of channels in each row of a buffer.
#[derive(Clone)]
pub(in crate::kernel) struct Destination {
    pub buffer: Buffer,
    /// In elements, and multiples of four: the distance between rows, and the first channel.
    pub pitch: usize,
    pub start: usize,
    /// For the range of the results, if the kernel is to find it. A layer with a residual cannot.
    pub range: Option<Buffer>,
}

impl Destination {
    pub fn new(buffer: Buffer, pitch: usize) -> Self {
        Self { buffer, pitch, start: 0, range: None }
    }

    /// All of a channels-last array.
    pub fn whole(y: &Array) -> Self {
        Self::new(y.buffer.clone(), y.pitch())
    }
}

/// A layer whose operands are ready for its kernel.
pub(in crate::kernel) struct Prepared<'a> {
    pub kernels: &'static Kernels,
    pub problem: Problem,
    pub x: &'a Buffer,
    pub weights: Weights<'a>,
    /// As in the shaders' `Gemm`.
    pub in_pitch: usize,
    pub loads: Loads,
    /// Whether a window may reach into padding, which must then hold the input's zero point.
    pub pads: bool,
    /// Multiplications and additions.
    pub operations: u64,
}

impl Prepared<'_> {
    /// `params` puts the geometry's own parameters around the common ones. Returns the name of the kernel.
    pub fn dispatch<P: Params>(
        &self,
        stream: &Stream,
        operands: &Operands<'_>,
        Plan { algorithm, splits }: Plan,
        y: &Destination,
        params: impl Fn(GemmParams) -> P,
    ) -> Result<Arc<str>> {
        let problem = &self.problem;
        let late = operands.late_encoding().filter(|_| !self.pads);
        let table = table::prepare(stream, operands, &self.weights, late.is_some())?;
        // The table stands in for a buffer that the variant does not read.
        let encodings = late.map_or(&table, |encoding| &encoding.table);
        let residual = operands.residual.map_or(&table, |residual| &residual.buffer);

        let ([rows, matrices], blocks) = (algorithm.rows(problem), algorithm.blocks(problem));
        let one_row = |residual: &Array| residual.shape.elements() == problem.out_channels();
        let flags = [
            (operands.lookup.is_some(), shaders::LOOKS_UP),
            (operands.residual.is_some_and(one_row) && rows > 1, shaders::BROADCASTS_RESIDUAL),
            (late.is_some_and(|encoding| encoding.entries == 1), shaders::DYNAMIC_INPUT),
            (late.is_some_and(|encoding| encoding.entries > 1), shaders::ROW_SCALES),
            (matrices > 1, shaders::BATCHED),
            (
                operands.layer.dtype.is_float() && operands.layer.clamps() != [Clamp::NONE; 2],
                shaders::BOUNDED,
            ),
        ];
        let common = GemmParams {
            in_pitch: self.in_pitch as u32,
            block_inputs: (blocks.map_or(1, |blocks| blocks.groups) * problem.group_in) as u32,
            block_outputs: blocks.map_or(problem.group_out, |blocks| blocks.quads) as u32,
            out_channels: problem.out_channels() as u32,
            out_pitch: y.pitch as u32 / 4,
            out_start: y.start as u32 / 4,
            matrix_rows: if matrices > 1 { rows / matrices } else { 1 } as u32,
            splits: flags
                .iter()
                .filter(|(is_set, _)| *is_set)
                .fold(splits as u32, |all, (_, flag)| all | flag),
        };
        let types = Types {
            x: problem.types[0],
            weights: problem.types[1],
            y: operands.result_type(),
            loads: self.loads,
            asymmetric: operands.has_weight_zero_points(stream)?,
            post_op: operands.layer.post_op,
            measures: y.range.is_some(),
        };
        let run = |variant, [first, second]: [&Buffer; 2], output: &Buffer, workgroups| {
            let buffers = [first, second, &table, encodings, y.range.as_ref().unwrap_or(residual), output];
            let (inputs, outputs) = buffers.split_at(if types.measures { 4 } else { 5 });
            stream.dispatch(Dispatch { variant, params: params(common), inputs, outputs, workgroups })
        };
        let sum_into = |output: &Buffer, types| {
            stream.announce(self.operations);
            let variant = (self.kernels.variant)(algorithm, types);
            run(variant, [self.x, self.weights.buffer], output, algorithm.workgroups(problem, splits))
        };
        if splits == 1 {
            return sum_into(&y.buffer, types);
        }

        let quads = rows * problem.out_channels().div_ceil(4);
        let parts = stream.allocate(16 * splits as u64 * quads as u64)?;
        let kernel = sum_into(&parts, Types { y: problem.sum_type(), post_op: PostOp::None, ..types })?;
        run(self.kernels.finishing(types), [&parts, &table], &y.buffer, workgroups_for(quads))?;
        Ok(kernel)
    }
}
