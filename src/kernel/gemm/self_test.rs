//! The driver self-test: compares a kernel on special hardware with a plain one, so that a driver that gets it wrong does not run it.

use super::{
    algorithm::{Algorithm, Plan},
    dispatch::Destination,
    geometry::Geometry,
    operands::Operands,
    shaders::Kernels,
};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{Caps, Gpu, Stream, shader::Kernel},
    kernel::{
        array::{Array, Layout},
        encoding::Encoding,
        relayout::relayout,
    },
    shape::Shape,
};

/// The device's capabilities, less those whose kernels have been rejected.
pub(in crate::kernel) fn usable_caps(gpu: &Gpu, kernels: &Kernels) -> Caps {
    let Caps { packed_dot, matrix, half_matrix, wgsl_matrices, .. } = gpu.caps;
    let may_run = |kernel: &Kernel| !gpu.pipelines.self_tests.is_rejected(kernel.name);
    Caps {
        packed_dot: packed_dot && may_run(&kernels.dot),
        matrix: matrix.filter(|_| may_run(&kernels.matrix)),
        half_matrix: half_matrix.filter(|_| may_run(&kernels.matrix_f16)),
        wgsl_matrices: wgsl_matrices.filter(|_| may_run(&kernels.wgsl_matrix)),
        ..gpu.caps
    }
}

/// Whether the algorithm's kernel is right on this driver. If it is not, [`usable_caps`] no longer offers it.
pub(super) fn is_usable(
    stream: &Stream,
    geometry: &dyn Geometry,
    algorithm: Algorithm,
    bytes: bool,
) -> Result<bool> {
    let kernels = geometry.kernels();
    let (kernel, tested, dtype) = match algorithm {
        // Exact sums of bytes ask more of the units than `f16` does, so they decide for both.
        Algorithm::WgslMatrix(tile, _) => {
            (&kernels.wgsl_matrix, Algorithm::WgslMatrix(tile, tile.step / 16), DType::I8)
        }
        Algorithm::Matrix(_) if bytes => (&kernels.matrix, algorithm, DType::I8),
        Algorithm::Matrix(_) => (&kernels.matrix_f16, algorithm, DType::F16),
        Algorithm::Dot(_) => (&kernels.dot, algorithm, DType::I8),
        Algorithm::Tiled(_) | Algorithm::Vector | Algorithm::Direct { .. } => return Ok(true),
    };
    stream.pipelines.self_tests.is_usable(kernel.name, || {
        let [found, expected] = geometry.self_test(&stream.immediate(), tested, dtype)?;
        Ok(found == expected)
    })
}

/// The operands of a self-test. They have zero points and both signs, and floats are small integers, whose sums are exact.
pub(in crate::kernel) struct Sample {
    pub x: Array,
    pub weights: Array,
    dtype: DType,
    encoding: Option<Encoding>,
}

impl Sample {
    /// A kernel that sums bytes as floats gets the sums that are hardest for it: long, of one sign, and not rounded.
    pub fn needs_long_sums(algorithm: Algorithm) -> bool {
        matches!(algorithm, Algorithm::WgslMatrix(..))
    }

    pub fn new(
        stream: &Stream,
        algorithm: Algorithm,
        dtype: DType,
        [x, weights]: [&[usize]; 2],
    ) -> Result<Self> {
        let long_sums = Self::needs_long_sums(algorithm);
        let operand = |sizes: &[usize], seed: u32| {
            let shape = Shape::new(sizes)?;
            let noise = (0..shape.elements() as u32)
                .map(|index| crc32fast::hash(&(index ^ seed).to_le_bytes()) as i8);
            let bytes: Vec<u8> = match dtype {
                DType::F16 => noise.flat_map(|value| half::f16::from(value / 32).to_le_bytes()).collect(),
                _ if long_sums => noise.map(|value| (i8::MIN + (value & 15)) as u8).collect(),
                _ => noise.map(|value| value as u8).collect(),
            };
            Array::upload(stream, &bytes, shape, dtype)
        };
        let encoding = |scale: f32, zero_point: i32| {
            dtype.is_byte().then(|| Encoding::constant(stream, dtype, &[scale], &[zero_point])).transpose()
        };
        Ok(Self {
            x: operand(x, 0)?.encoded(encoding(0.7, -9)?),
            weights: operand(weights, 1 << 20)?,
            dtype: if long_sums { DType::I32 } else { dtype },
            encoding: encoding(1500.0, 5)?.filter(|_| !long_sums),
        })
    }

    /// The bytes of the result, whose channels are on its second axis, from each algorithm in turn. The one under test must
    /// go first, so that it cannot find the right answer in a recycled buffer.
    pub fn run(
        &self,
        stream: &Stream,
        geometry: &dyn Geometry,
        output: &Shape,
        algorithms: [Algorithm; 2],
    ) -> Result<[Vec<u8>; 2]> {
        let operands = Operands {
            encoding: self.encoding.clone(),
            ..Operands::plain(&self.x, &self.weights, self.dtype)
        };
        let [found, expected] = algorithms.map(|algorithm| {
            let y = Array::allocate(stream, output.clone(), self.dtype, Layout::ChannelsLast)?;
            geometry.multiply(stream, &operands, Plan { algorithm, splits: 1 }, &Destination::whole(&y))?;
            relayout(stream, &y, Layout::Dense)
        });
        let read = |y: &Array| stream.read::<u8>(&y.buffer, output.elements() * self.dtype.size_in_bytes());
        Ok([read(&found?)?, read(&expected?)?])
    }
}
