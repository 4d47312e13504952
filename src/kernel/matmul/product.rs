//! Prepares the sides of a matrix product for a kernel, and dispatches it.

use std::sync::Arc;

use super::{
    shaders::{Batch, KERNELS, Params, Sides},
    strides::{RowAxis, Side, row_axes},
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{Stream, params::UVec},
    kernel::{
        array::{Array, Layout},
        gemm::{
            algorithm::{Algorithm, Plan},
            dispatch::{Destination, Prepared},
            geometry::Geometry,
            operands::Operands,
            problem::Problem,
            self_test::Sample,
            shaders::{Kernels, Loads},
            table::{WeightSums, Weights},
        },
        relayout::relayout,
        view::view,
    },
    op::view::View,
    shape::Shape,
};

/// Gathering a side term by term is repeated for every tile of the other. Once that has more rows or columns than this,
/// a copy costs less. Products of `f32` are bound by their arithmetic, and lose nothing by gathering.
const MOST_GATHERED_AGAINST: usize = 512;

/// The views of a matrix product: `[batch.., rows, depth]` and `[batch.., columns, depth]`.
pub(crate) struct Product {
    views: [View; 2],
}

impl Product {
    pub fn new(views: [View; 2]) -> Self {
        Self { views }
    }

    /// The axis of the rows or the columns in either view.
    fn own_axis(&self) -> usize {
        self.views[0].shape.len() - 2
    }

    /// The sizes, for sides of these types. Rows share a matrix as far as the right side repeats along the batch's last axes.
    pub fn sizes(&self, types: [DType; 2]) -> Problem {
        let ([left, right], own) = (&self.views, self.own_axis());
        let varying = (0..own).rfind(|&axis| right.axes[axis].is_some() && right.shape[axis] > 1);
        Problem {
            rows: left.shape[..=own].iter().product(),
            matrices: varying.map_or(1, |axis| left.shape[..=axis].iter().product()),
            groups: 1,
            group_in: left.shape[own + 1],
            group_out: right.shape[own],
            taps: [1, 1],
            image: None,
            types,
        }
    }

    /// Each side as the kernel will read it, and the axes of the rows.
    fn sides(&self, stream: &Stream, arrays: [&Array; 2], terms: usize) -> Result<([Side; 2], Vec<RowAxis>)> {
        let problem = self.sizes(arrays.map(|x| x.dtype));
        let against = [problem.group_out, problem.rows / problem.matrices];
        let [left, right] = [0, 1].map(|side| {
            let (x, picked) = (arrays[side], &self.views[side]);
            let in_place = Side::new(x, picked);
            // A constant is worth a copy in any case, since that is made only once. In a direct call, a right side of one matrix
            // is taken for one.
            let is_real = !x.buffer.is_placeholder() && !x.is_external();
            let is_kept = is_real && (stream.is_recording() || (side == 1 && problem.matrices == 1));
            let gathers_often = against[side] > MOST_GATHERED_AGAINST && x.dtype != DType::F32;
            let packs = !in_place.is_in_chunks(terms, problem.group_in) && problem.group_in >= terms;
            if packs && (is_kept || gathers_often) { Side::packed(stream, x, picked) } else { Ok(in_place) }
        });
        let sides = [left?, right?];
        if let Some(axes) = row_axes(&self.views[0].shape, &sides) {
            return Ok((sides, axes));
        }

        // Whole copies have one axis for the batch. Where the right side is one matrix, it keeps none.
        let dense = |side: usize| {
            let copy = relayout(stream, &view(stream, arrays[side], &self.views[side])?, Layout::Dense)?;
            Ok(Side::new(&copy, &View::whole(&copy.shape)))
        };
        let sides = [dense(0)?, if problem.matrices > 1 { dense(1)? } else { sides[1].clone() }];
        let axes = row_axes(&self.views[0].shape, &sides).expect("the axes of dense arrays merge");
        Ok((sides, axes))
    }

    /// The sums of the right side's stored bytes in each column of each matrix, as the product of a row of ones with it. The
    /// self-test needs them too, so they come from a kernel that has none.
    fn column_sums(&self, stream: &Stream, weights: &Array) -> Result<WeightSums> {
        let (own, problem) = (self.own_axis(), self.sizes([DType::I8; 2]));
        let mut right = self.views[1].clone();
        for axis in (0..own)
            .rev()
            .take_while(|&axis| self.views[1].axes[axis].is_none() || self.views[1].shape[axis] == 1)
        {
            right.shape = right.shape.with(axis, 1)?;
        }
        let (depth, pitch) = (problem.group_in, problem.group_out.next_multiple_of(4));
        let Side { start, strides, .. } = Side::new(weights, &right);
        let key = right
            .shape
            .iter()
            .map(|&size| size as u64)
            .chain(strides.into_iter().chain([start]).map(u64::from));
        let buffer = stream.derived("column sums", &[&weights.buffer], key.collect(), |stream| {
            let ones = Array::dense(stream.constant(&vec![1; depth])?, Shape::new([depth])?, DType::I8);
            let product =
                Self::new([View::broadcast(&ones.shape, &right.shape.with(own, 1)?)?, right.clone()]);
            let stored = Array { dtype: DType::I8, ..weights.clone().encoded(None) };
            let operands = &Operands::plain(&ones, &stored, DType::I32);
            let buffer = stream.allocate(problem.matrices as u64 * pitch as u64 * size_of::<i32>() as u64)?;
            let y = Destination::new(buffer, pitch);
            let splits = Algorithm::Vector.least_splits(&stream.caps, &product.sizes([DType::I8; 2]));
            product.multiply(stream, operands, Plan { algorithm: Algorithm::Vector, splits }, &y)?;
            Ok(y.buffer)
        })?;
        Ok(WeightSums { buffer, summed: depth, pitch })
    }
}

impl Geometry for Product {
    fn kernels(&self) -> &'static Kernels {
        &KERNELS
    }

    fn problem(&self, types: [DType; 2]) -> Problem {
        self.sizes(types)
    }

    fn describe(&self) -> String {
        let Problem { rows, matrices, group_in, group_out, .. } = self.sizes([DType::F32; 2]);
        let steps = self.views.each_ref().map(|view| view.axes[self.own_axis() + 1]);
        format!("{:?} {steps:?}", [rows, matrices, group_in, group_out])
    }

    fn multiply(
        &self,
        stream: &Stream,
        operands: &Operands<'_>,
        plan: Plan,
        y: &Destination,
    ) -> Result<Arc<str>> {
        let problem = self.sizes(operands.types());
        let (terms, depth) = (plan.algorithm.chunk_lanes(&problem), problem.group_in);
        let (sides, axes) = self.sides(stream, [operands.x, operands.weights], terms)?;
        let [left, right] = &sides;
        let [gathers_left, gathers_right] = sides.each_ref().map(|side| !side.is_in_chunks(terms, depth));
        let stride = |side: usize, axis: usize| axes.get(axis).map_or(0, |axis| axis.strides[side]);
        let batch_strides =
            |side: usize| UVec([stride(side, 1), stride(side, 2), stride(side, 3), sides[side].start]);
        let own = Sides {
            sizes: UVec(std::array::from_fn(|axis| axes.get(axis).map_or(1, |axis| axis.size as u32))),
            rows: problem.rows as u32,
            left: batch_strides(0),
            right: batch_strides(1),
            column_stride: right.own_stride(),
            left_step: left.step(),
            right_step: right.step(),
            gathered: u32::from(gathers_left) | u32::from(gathers_right) << 1,
            entries: operands.x.encoding.as_ref().map_or(1, |encoding| encoding.entries) as u32,
            batch: match &axes[1..] {
                [] => Batch::None,
                [outer] if outer.size == problem.matrices => Batch::OfMatrices,
                _ => Batch::Any,
            } as u32,
        };
        let is_regular = own.gathered == 0 && own.entries == 1 && depth.is_multiple_of(terms);
        let prepared = Prepared {
            kernels: &KERNELS,
            problem,
            x: &left.buffer,
            weights: Weights {
                buffer: &right.buffer,
                channels: problem.group_out,
                matrices: problem.matrices,
                depth,
                sums: &|| self.column_sums(stream, operands.weights),
            },
            in_pitch: stride(0, 0) as usize,
            loads: if is_regular { Loads::Whole } else { Loads::Irregular },
            pads: false,
            operations: 2 * (problem.rows * problem.group_out) as u64 * depth as u64,
        };
        prepared.dispatch(stream, operands, plan, y, |gemm| Params { sides: own, gemm })
    }

    /// The product has several matrices, and tiles that are partly empty.
    fn self_test(&self, stream: &Stream, algorithm: Algorithm, dtype: DType) -> Result<[Vec<u8>; 2]> {
        const ROWS: usize = 71;
        const COLUMNS: usize = 24;
        let depth = if Sample::needs_long_sums(algorithm) { 1152 } else { 368 };
        let sample = Sample::new(stream, algorithm, dtype, [&[2, ROWS, depth], &[2, COLUMNS, depth]])?;
        let product = Self::new([&sample.x, &sample.weights].map(|side| View::whole(&side.shape)));
        sample.run(stream, &product, &Shape::new([2 * ROWS, COLUMNS, 1])?, [algorithm, Algorithm::Vector])
    }
}
