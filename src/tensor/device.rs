//! Opening a device, and asking it about itself.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use crate::{
    error::{Result, during, ensure},
    gpu::{self, Adapter, CacheFolder, Gpu, Options, ShaderPath, Specialization},
};

/// A GPU, with its queue of pending work, its pipelines and its pool of buffers.
///
/// Clones share the device, and may be used from any thread. Two `Device`s are equal if they are clones.
///
/// ```
/// let device = tensor8::Device::new()?;
/// println!("{} on the {} path", device.adapter_name(), device.path());
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) gpu: Arc<Gpu>,
}

impl Device {
    /// Opens the best adapter on its best path: a discrete GPU before an integrated one, and a CPU last.
    ///
    /// | Variable | Effect |
    /// |---|---|
    /// | `WGPU_BACKEND` | Considers only these backends: a list of `vulkan`, `metal`, `dx12` and `gl`. |
    /// | `WGPU_ADAPTER_NAME` | Considers only adapters whose name contains this, in any case. |
    /// | `TENSOR8_PATH` | Caps the [`ShaderPath`] at `portable`, `wgsl` or `native`. |
    /// | `TENSOR8_CACHE` | The folder of the pipeline cache, or `off`. |
    ///
    /// # Errors
    /// If no adapter matches, if it fails to open, or if `TENSOR8_PATH` names no path.
    pub fn new() -> Result<Self> {
        Self::builder().open()
    }

    /// As [`new`](Self::new), and the only way to open a device in a browser. `docs/platforms.md` says what else differs there.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// # pollster::block_on(async {
    /// let device = Device::new_async().await?;
    /// let y = Tensor::from_slice(&device, &[1, 2, 3], [3])?.mul(2)?;
    /// assert_eq!(y.read::<i32>()?.await?, [2, 4, 6]);
    /// # Ok::<(), tensor8::Error>(())
    /// # }).unwrap();
    /// ```
    pub async fn new_async() -> Result<Self> {
        Self::builder().open_async().await
    }

    /// Options for opening a device.
    pub fn builder() -> DeviceBuilder {
        DeviceBuilder::default()
    }

    /// Every adapter of the backends that `WGPU_BACKEND` allows, the one that [`new`](Self::new) prefers first.
    /// A browser lists none.
    pub fn adapters() -> Vec<Adapter> {
        gpu::adapters()
    }

    /// The adapter's name, as its driver gives it.
    pub fn adapter_name(&self) -> &str {
        &self.gpu.context.adapter.name
    }

    /// The tier of shaders in use. [`Tensor::kernel`](crate::Tensor::kernel) names single kernels.
    pub fn path(&self) -> ShaderPath {
        self.gpu.caps.path
    }

    /// Whether Q8 convolutions can run on matrix units.
    pub fn has_matrix_units(&self) -> bool {
        crate::kernel::conv::has_matrix_units(&self.gpu)
    }

    /// The device memory that tensors, packed weights and the pool of idle buffers take.
    pub fn allocated_bytes(&self) -> u64 {
        self.gpu.memory.allocated_bytes()
    }

    /// Waits for all queued work, and then frees the memory that is kept only for reuse: idle buffers, staging
    /// buffers and cached constants. Tensors, programs and compiled pipelines stay. In a browser it does not wait.
    ///
    /// ```
    /// # use tensor8::{Device, Tensor};
    /// let device = Device::new()?;
    /// drop(Tensor::from_slice(&device, &[0.0f32; 1000], [1000])?);
    /// device.trim()?;
    /// assert_eq!(device.allocated_bytes(), 0);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the device is lost.
    pub fn trim(&self) -> Result<()> {
        during("trim", || self.gpu.trim())
    }

    /// Submits all queued work, and does not wait for it. Otherwise the GPU starts on it at a read, or once
    /// enough has gathered.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn flush(&self) -> Result<()> {
        during("flush", || self.gpu.queue.flush())
    }

    /// Waits until all queued work is done. Reading a tensor does this by itself.
    ///
    /// # Errors
    /// If the device is lost.
    pub fn synchronize(&self) -> Result<()> {
        during("synchronize", || self.gpu.finish())
    }

    /// Waits until the specialized pipelines that earlier work asked for have taken over, and the pipeline
    /// cache is saved. See [`Specialization::Background`].
    pub fn settle(&self) {
        self.gpu.pipelines.settle();
    }

    /// Whether [`settle`](Self::settle) has no pipeline left to wait for.
    pub fn is_settled(&self) -> bool {
        self.gpu.pipelines.is_settled()
    }

    /// Runs `work`, waits for it, and returns how long the GPU spent on it by its own clock.
    ///
    /// Uploads, compilation and the host's time are not counted. Work that other threads queue meanwhile is.
    ///
    /// # Errors
    /// If `work` fails, if the adapter has no timestamps, or if the device is already being timed.
    pub fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let mut outcome = Ok(());
        let elapsed = self.gpu.queue.time(|| outcome = work());
        let elapsed = during("time", || elapsed.inspect(|_| self.gpu.pipelines.start_background()));
        outcome.and(elapsed)
    }

    /// Refuses a tensor that is too large, before the host spends memory on its values.
    pub(crate) fn check_room(&self, shape: &[usize], dtype: crate::DType) -> Result<()> {
        let elements = crate::shape::Shape::new(shape)?.elements();
        self.gpu.memory.placeholder(elements as u64 * dtype.size_in_bytes() as u64).map(drop)
    }

    /// Fails unless `other` is this device. `things` names the tensors in the message.
    pub(crate) fn check_same(&self, things: &str, other: &Self) -> Result<()> {
        ensure!(
            self == other,
            "{things} are on two devices: {} ({}) and {} ({}), each from its own `Device::new`",
            self.adapter_name(),
            self.path(),
            other.adapter_name(),
            other.path()
        );
        Ok(())
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.gpu, &other.gpu)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let adapter = &self.gpu.context.adapter;
        let mut fields = f.debug_struct("Device");
        fields
            .field("adapter", &adapter.name)
            .field("backend", &adapter.backend)
            .field("driver", &adapter.driver_info);
        fields.field("path", &self.path()).finish()
    }
}

/// Options for opening a [`Device`].
///
/// ```
/// use tensor8::{Device, ShaderPath};
///
/// let device = Device::builder().max_path(ShaderPath::Portable).open()?;
/// assert_eq!(device.path(), ShaderPath::Portable);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceBuilder {
    pub(crate) options: Options,
}

impl DeviceBuilder {
    /// Caps the path. If `TENSOR8_PATH` is set too, the lower cap holds.
    pub fn max_path(mut self, path: ShaderPath) -> Self {
        self.options.max_path = Some(path);
        self
    }

    /// Considers only adapters whose name contains `part`, in any case. Replaces `WGPU_ADAPTER_NAME`.
    pub fn adapter_name(mut self, part: impl Into<String>) -> Self {
        self.options.adapter_name = Some(part.into());
        self
    }

    /// Sets when kernels are compiled for a layer's geometry.
    pub fn specialization(mut self, specialization: Specialization) -> Self {
        self.options.specialization = specialization;
        self
    }

    /// Chooses the kernel of each convolution and matrix product by timing the likely ones, in place of
    /// `TENSOR8_AUTOTUNE` or the default, which is not to.
    ///
    /// The first use of each shape then waits for the compiler and the GPU. The winners are kept in the
    /// [cache folder](Self::cache_folder). Integer results do not change, and floats may in their last bits.
    /// A device without timestamp queries, or in a browser, is not tuned.
    pub fn autotune(mut self, autotune: bool) -> Self {
        self.options.autotune = Some(autotune);
        self
    }

    /// Keeps compiled pipelines and what is known of the driver in this folder, in place of `TENSOR8_CACHE` or the
    /// default: `tensor8` in the platform's cache folder. A file that is damaged, another driver's or read-only
    /// is never an error.
    pub fn cache_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.cache = CacheFolder::At(folder.into());
        self
    }

    /// Neither reads nor writes a cache folder.
    pub fn no_cache(mut self) -> Self {
        self.options.cache = CacheFolder::None;
        self
    }

    /// Opens the device.
    ///
    /// # Errors
    /// As [`Device::new`].
    pub fn open(&self) -> Result<Device> {
        during("Device::new", || Ok(Device { gpu: Arc::new(Gpu::open(&self.options)?) }))
    }

    /// Opens the device, as [`Device::new_async`] does. A browser chooses the adapter itself, whatever
    /// [`adapter_name`](Self::adapter_name) says.
    ///
    /// # Errors
    /// As [`Device::new`].
    pub async fn open_async(&self) -> Result<Device> {
        let gpu = Gpu::open_async(&self.options).await;
        during("Device::new_async", || Ok(Device { gpu: Arc::new(gpu?) }))
    }
}
