//! A user's own WGSL kernel.

use std::{fmt, sync::Arc};

use super::{Tensor, device::Device};
use crate::{
    dtype::DType,
    error::{Result, during, ensure},
    op::{
        Op,
        custom::{Custom, Module},
    },
    shape::Shape,
};

/// A WGSL compute shader of your own, which runs on tensors like any operation: at once, or within a
/// [`Program`](crate::Program).
///
/// The entry point is `main`. In group 0, the inputs are `var<storage, read>` from binding 0 on, and the results
/// follow as `var<storage, read_write>`. Each is bound row-major and at its exact size, so `arrayLength` works.
/// Elements under 32 bits are packed into words, lowest first, and the rest of an input's last word is undefined.
/// Results start as zeros. wgpu's bounds checks are on.
///
/// ```
/// use tensor8::{DType, Device, Kernel, Tensor};
///
/// let device = Device::new()?;
/// let source = "
///     @group(0) @binding(0) var<storage, read> x: array<f32>;
///     @group(0) @binding(1) var<storage, read_write> y: array<f32>;
///
///     @compute @workgroup_size(64)
///     fn main(@builtin(global_invocation_id) id: vec3u) {
///         if id.x < arrayLength(&y) { y[id.x] = x[id.x + 1] - x[id.x]; }
///     }";
/// let differences = Kernel::new(&device, "differences", source, &[DType::F32], &[DType::F32])?;
///
/// let x = Tensor::from_slice(&device, &[1.0f32, 4.0, 9.0], [3])?;
/// let results = differences.run([&x], [[2]], [1, 1, 1])?;
/// assert_eq!(results[0].to_vec::<f32>()?, [3.0, 5.0]);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    device: Device,
    module: Arc<Module>,
    inputs: Vec<DType>,
    results: Vec<DType>,
}

impl Kernel {
    /// Compiles `source` for inputs and results of these types. `name` appears in errors and profiles.
    ///
    /// # Errors
    /// [`Shader`](crate::ErrorKind::Shader), with the compiler's message, if the source does not compile or its bindings
    /// differ from the lists. A browser reports that at the next read. Neither list may be empty.
    pub fn new(
        device: &Device,
        name: &str,
        source: &str,
        inputs: &[DType],
        results: &[DType],
    ) -> Result<Self> {
        during("Kernel::new", || {
            ensure!(
                !inputs.is_empty() && !results.is_empty(),
                "kernel {name:?} has {} inputs and {} results, and needs one of each",
                inputs.len(),
                results.len()
            );
            let module = Module {
                name: name.into(),
                source: source.into(),
                inputs: inputs.len(),
                outputs: results.len(),
            };
            let module = Arc::new(module);
            device.gpu.pipelines.check_custom(&module)?;
            Ok(Self { device: device.clone(), module, inputs: inputs.into(), results: results.into() })
        })
    }

    /// Queues one dispatch of `workgroups`, and returns a result of each of the `shapes`. The shader sees the stored
    /// integers of a quantized input, without its scales.
    ///
    /// # Errors
    /// If the inputs or the shapes differ from what [`new`](Self::new) was told, if any tensor is empty, or if a
    /// tensor or the grid exceeds the device's limits.
    pub fn run<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a Tensor>,
        shapes: impl IntoIterator<Item = impl AsRef<[usize]>>,
        workgroups: [u32; 3],
    ) -> Result<Vec<Tensor>> {
        during("Kernel::run", || {
            let (name, inputs) = (&self.module.name, Vec::from_iter(inputs));
            let shapes =
                shapes.into_iter().map(|shape| Shape::new(shape.as_ref())).collect::<Result<Vec<_>>>()?;
            let types = Vec::from_iter(inputs.iter().map(|x| x.dtype()));
            ensure!(types == self.inputs, "kernel {name:?} takes {:?}, not {types:?}", self.inputs);
            ensure!(
                shapes.len() == self.results.len(),
                "kernel {name:?} has {} results, not {}",
                self.results.len(),
                shapes.len()
            );
            for shape in inputs.iter().map(|x| x.shape()).chain(shapes.iter().map(|shape| &shape[..])) {
                ensure!(!shape.contains(&0), "kernel {name:?} cannot bind the empty shape {shape:?}");
            }
            let operand = |x: &&Tensor| {
                self.device.check_same(&format!("kernel {name:?} and an input"), x.device())?;
                if x.dtype() == DType::U8 { to_raw_bytes(x) } else { Ok((*x).clone()) }
            };
            let operands = inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
            let results = self.results.iter().map(|dtype| dtype.stored()).zip(shapes).collect();
            let op = Op::Custom(Custom { module: Arc::clone(&self.module), results, workgroups });
            let results = Tensor::apply_all(op, &Vec::from_iter(operands.iter().map(Some)))?;
            let typed = |(y, dtype): (Tensor, &DType)| match dtype {
                DType::U8 => from_raw_bytes(&y),
                DType::Bool => y.not_equal(0),
                _ => Ok(y),
            };
            results.into_iter().zip(&self.results).map(typed).collect()
        })
    }
}

/// The device stores a `u8` with its top bit flipped. This gives the `i8` that has the bits a shader expects.
fn to_raw_bytes(x: &Tensor) -> Result<Tensor> {
    let x = x.without_quant()?.cast(DType::I32)?;
    x.less(128)?.select(&x, &x.sub(256)?)?.cast(DType::I8)
}

fn from_raw_bytes(y: &Tensor) -> Result<Tensor> {
    let y = y.cast(DType::I32)?;
    y.less(0)?.select(&y.add(256)?, &y)?.cast(DType::U8)
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { module, inputs, results, .. } = self;
        f.debug_struct("Kernel")
            .field("name", &module.name)
            .field("inputs", inputs)
            .field("results", results)
            .finish()
    }
}
