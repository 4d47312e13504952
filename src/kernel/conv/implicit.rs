//! Convolution as an implicit matrix product: the kernel gathers each window of its input as it multiplies.

use std::sync::Arc;

use super::{
    filter::Filter,
    phases,
    shaders::{KERNELS, Params},
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::Stream,
    kernel::{
        array::Layout,
        gemm::{
            algorithm::{Algorithm, DIRECT, Plan},
            dispatch::{Destination, Prepared},
            geometry::Geometry,
            operands::Operands,
            problem::Problem,
            self_test::Sample,
            shaders::{Kernels, Loads},
            table::Weights,
        },
        relayout::relayout,
        window::WindowParams,
    },
    op::{
        conv::ConvShape,
        window::{Mode, Slide},
    },
};

impl Geometry for ConvShape {
    fn kernels(&self) -> &'static Kernels {
        &KERNELS
    }

    fn problem(&self, types: [DType; 2]) -> Problem {
        phases::problem(self, types)
    }

    fn describe(&self) -> String {
        let axes = Vec::from_iter(self.window.axes.iter().map(|axis| {
            [
                axis.input,
                axis.output,
                axis.kernel,
                axis.slide.stride,
                axis.slide.dilation,
                axis.slide.pad_before,
            ]
        }));
        format!(
            "{:?} {:?} {axes:?}",
            [self.batch, self.groups, self.group_in, self.group_out],
            self.window.mode
        )
    }

    fn multiply(
        &self,
        stream: &Stream,
        operands: &Operands<'_>,
        plan: Plan,
        y: &Destination,
    ) -> Result<Arc<str>> {
        let problem = self.problem(operands.types());
        let [rows, matrices] = plan.algorithm.rows(&problem);
        let x = relayout(stream, operands.x, Layout::ChannelsLast)?;
        let filter = Filter::pack(stream, operands.weights, self, plan.algorithm.blocks(&problem), matrices)?;
        let prepared = Prepared {
            kernels: &KERNELS,
            problem,
            x: &x.buffer,
            weights: Weights {
                buffer: &filter.packed.buffer,
                channels: self.out_channels(),
                matrices,
                depth: self.depth(),
                sums: &|| filter.sums(stream, self.out_channels()),
            },
            in_pitch: x.pitch() / plan.algorithm.chunk_lanes(&problem).min(x.pitch()),
            loads: match matrices {
                2.. => Loads::Phased,
                _ if x.dtype.is_byte() && x.pitch() == 4 => {
                    Loads::Narrow { transposed: self.is_transposed() }
                }
                _ => Loads::Whole,
            },
            pads: !self.window.is_pointwise() || self.unfolded_taps > 1,
            operations: self.operations(),
        };
        let window = WindowParams { pixels: rows as u32, ..WindowParams::new(&self.window, self.batch) };
        prepared.dispatch(stream, operands, plan, y, |gemm| Params { window, gemm })
    }

    /// The layer has padding, and tiles that are partly empty.
    fn self_test(&self, stream: &Stream, algorithm: Algorithm, dtype: DType) -> Result<[Vec<u8>; 2]> {
        let channels = if Sample::needs_long_sums(algorithm) { 128 } else { 40 };
        let sample = Sample::new(stream, algorithm, dtype, [&[1, channels, 13, 11], &[24, channels, 3, 3]])?;
        let padded = Slide { pad_before: 1, pad_after: 1, ..Slide::UNIT };
        let shape = Self::new(&sample.x.shape, &sample.weights.shape, &[padded; 2], 1, Mode::Floor)?;
        sample.run(stream, &shape, &shape.output, [algorithm, DIRECT[0]])
    }
}
