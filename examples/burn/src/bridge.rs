//! Moves tensors between Burn and tensor8 on one wgpu device. Nothing passes through the host's memory.

use anyhow::{Result, anyhow, ensure};
use burn::{
    backend::{
        Wgpu,
        wgpu::{AutoCompiler, CubeTensor, into_contiguous},
    },
    tensor::{DType, Device, Tensor, wgpu::WgpuSetup},
};
use cubecl::wgpu::WgpuServer;
use tensor8::wgpu30;

type Server = WgpuServer<AutoCompiler>;

pub struct Bridge {
    pub burn: Device,
    pub tensor8: tensor8::Device,
    setup: WgpuSetup,
}

impl Bridge {
    pub fn new() -> Result<Self> {
        let (burn, setup) = Device::wgpu_options().init_with_setup()?;
        Ok(Self { burn, tensor8: wgpu30::share(&setup.device, &setup.queue)?, setup })
    }

    /// Runs `function` on a tensor of `f32`. It reads Burn's buffer in place, and the GPU copies its result to Burn.
    pub fn apply<const IN: usize, const OUT: usize>(
        &self,
        x: Tensor<IN>,
        function: impl FnOnce(&tensor8::Tensor) -> tensor8::Result<tensor8::Tensor>,
    ) -> Result<Tensor<OUT>> {
        ensure!(x.dtype() == DType::F32, "the input is {:?}, not f32", x.dtype());
        let (shape, x) = (x.dims(), flat(x)?);
        // While this lives, Burn does not reuse that part of its buffer.
        let held = x.client.get_resource::<Server>(x.handle.clone())?;
        // The two libraries share a queue, which orders their work once it is submitted.
        x.client.flush()?;
        let slice = held.resource().buffer.slice(held.resource().offset..);
        let y = function(&wgpu30::from_buffer(&self.tensor8, slice, tensor8::DType::F32, shape)?)?
            .dequantize()?;

        let shape: [usize; OUT] =
            y.shape().try_into().map_err(|_| anyhow!("the result {:?} has not {OUT} axes", y.shape()))?;
        let elements = shape.iter().product::<usize>();
        let result = flat(Tensor::<1>::empty([elements], (&self.burn, DType::F32)))?;
        let target = result.client.get_resource::<Server>(result.handle.clone())?;
        result.client.flush()?;
        let mut encoder = self.setup.device.create_command_encoder(&Default::default());
        let (source, target) = (wgpu30::to_buffer(&y)?, target.resource());
        encoder.copy_buffer_to_buffer(&source, 0, &target.buffer, target.offset, 4 * elements as u64);
        self.setup.queue.submit([encoder.finish()]);
        Ok(Tensor::<1>::from_primitive::<Wgpu>(result).reshape(shape))
    }
}

/// The values in row-major order. Burn may pad the rows of a tensor that has several axes.
fn flat<const RANK: usize>(x: Tensor<RANK>) -> Result<CubeTensor> {
    let primitive = x.reshape([-1]).try_into_primitive::<Wgpu>();
    Ok(into_contiguous(primitive.map_err(|error| anyhow!("the tensor is not on wgpu: {error:?}"))?))
}
