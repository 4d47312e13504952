//! `tensor8 bench`

use std::{
    io::Write,
    num::{NonZeroUsize, ParseIntError},
    path::PathBuf,
    str::FromStr,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result, ensure};
use tensor8::{
    DType, Device, Element, Tensor, f16,
    onnx::{Dim, ElementType, Model, Port},
};

use crate::arrays::{self, Source};

/// A GPU lowers its clock when idle, and takes about this long to raise it.
const WARM_UP: Duration = Duration::from_millis(250);
const MEASURING: Duration = Duration::from_secs(1);
/// The time between the calls of an application that draws 60 frames a second.
const FRAME: Duration = Duration::from_millis(16);
const FEWEST_SAMPLES: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX file. Unless given, its float inputs are random, and all others are 1
    model: PathBuf,
    /// The size of a symbolic dimension. Those not given are 1
    #[arg(short, long, value_name = "NAME=N", num_args = 1.., value_parser = crate::pair::<usize>)]
    dim: Vec<(String, usize)>,
    /// The whole shape of an input, as in image=1x3x224x224
    #[arg(short, long, value_name = "NAME=SHAPE", num_args = 1.., value_parser = crate::pair::<Sizes>)]
    shape: Vec<(String, Sizes)>,
    /// An input's values, as for the run command
    #[arg(short, long, value_name = "NAME=FILE.npy", num_args = 1.., value_parser = Source::parse)]
    input: Vec<Source>,
    /// The runs of which each time is the median. By default, as many as fit in a second
    #[arg(short, long, value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// Print the time of each dispatch
    #[arg(long)]
    profile: bool,
    /// Write that as a Chrome trace
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

#[derive(Clone)]
struct Sizes(Vec<usize>);

impl FromStr for Sizes {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.split(['x', ',']).map(str::parse).collect::<Result<_, _>>().map(Self)
    }
}

/// Calls a function for the type of a tensor's elements.
macro_rules! by_type {
    ($function:ident, $tensor:expr) => {
        match $tensor.dtype() {
            DType::F32 => $function::<f32>($tensor),
            DType::F16 => $function::<f16>($tensor),
            DType::I8 => $function::<i8>($tensor),
            DType::U8 => $function::<u8>($tensor),
            DType::Bool => $function::<bool>($tensor),
            _ => $function::<i32>($tensor),
        }
    };
}

/// Uploads a copy of the tensor's values each time that it is called.
type Upload<'a> = Box<dyn Fn() -> tensor8::Result<Tensor> + 'a>;

fn uploader<T: Element>(tensor: &Tensor) -> tensor8::Result<Upload<'_>> {
    let values = tensor.to_vec::<T>()?;
    Ok(Box::new(move || Tensor::from_slice(tensor.device(), &values, tensor.shape())))
}

fn read<T: Element>(tensor: &Tensor) -> tensor8::Result<()> {
    tensor.to_vec::<T>().map(drop)
}

pub fn run(args: &Args, out: &mut impl Write) -> Result<()> {
    let start = Instant::now();
    let device = Device::new()?;
    let opened = start.elapsed();
    let model = Model::load(&device, &args.model)?;
    let loaded = start.elapsed();

    let dims = model.inputs().iter().flat_map(|port| port.shape.iter().flatten());
    let symbols: std::collections::BTreeSet<&String> =
        dims.filter_map(|dim| if let Dim::Symbolic(name) = dim { Some(name) } else { None }).collect();
    for (name, _) in &args.dim {
        ensure!(
            symbols.contains(name),
            "the model's inputs have no dimension {name:?}; they have {symbols:?}"
        );
    }
    let given = arrays::upload(&args.input, &device, &model)?;
    let (names, mut seen) = (Vec::from_iter(model.inputs().iter().map(|port| &port.name)), Vec::new());
    for name in given.iter().map(|(name, _)| name).chain(args.shape.iter().map(|(name, _)| name)) {
        ensure!(names.contains(&name), "the model has no input {name:?}; it takes {names:?}");
        ensure!(!seen.contains(&name), "input {name:?} is given twice");
        seen.push(name);
    }
    let tensor = |port: &Port| match given.iter().find(|(name, _)| *name == port.name) {
        Some((_, tensor)) => Ok(tensor.clone()),
        None => input(&device, port, args),
    };
    let tensors = model.inputs().iter().map(tensor).collect::<Result<Vec<_>>>()?;
    let (measuring, fewest) =
        args.runs.map_or((MEASURING, FEWEST_SAMPLES), |runs| (Duration::ZERO, runs.get()));
    let inputs = || model.inputs().iter().map(|port| &port.name).zip(&tensors);
    let queue = || model.run(inputs()).map(drop);
    let run = || queue().and_then(|()| device.synchronize());
    run().with_context(|| format!("cannot run the model; --dim sets its dimensions {symbols:?}"))?;
    let first = start.elapsed();
    device.settle();
    let settled = start.elapsed();

    writeln!(out, "adapter:  {} on the {} path", device.adapter_name(), device.path())?;
    inputs().try_for_each(|(name, tensor)| {
        writeln!(out, "input:    {} {:?}", name.escape_debug(), tensor.shape())
    })?;
    writeln!(
        out,
        "start-up: {first:.1?} to the first result (device {opened:.1?}, load {:.1?}); specialized at {settled:.1?}",
        loaded - opened
    )?;
    let on_host = || {
        let start = Instant::now();
        run().map(|()| start.elapsed())
    };
    median(WARM_UP, 1, on_host)?;
    writeln!(
        out,
        "latency:  {:.3?} from the call until the outputs are ready on the device",
        median(measuring, fewest, on_host)?
    )?;
    let uploads =
        tensors.iter().map(|tensor| by_type!(uploader, tensor)).collect::<tensor8::Result<Vec<_>>>()?;
    let round_trip = || {
        let start = Instant::now();
        let tensors = uploads.iter().map(|upload| upload()).collect::<tensor8::Result<Vec<_>>>()?;
        let outputs = model.run(model.inputs().iter().map(|port| &port.name).zip(&tensors))?;
        outputs.iter().take(1).try_for_each(|tensor| by_type!(read, tensor))?;
        Ok(start.elapsed())
    };
    writeln!(
        out,
        "          {:.3?} from inputs on the host to the first output on the host",
        median(measuring, fewest, round_trip)?
    )?;
    match median(measuring, fewest, || device.time(queue)) {
        Ok(time) => writeln!(out, "          {time:.3?} by the GPU's clock")?,
        Err(error) => writeln!(out, "          {error}")?,
    }
    let once_a_frame = || {
        std::thread::sleep(FRAME);
        on_host()
    };
    writeln!(
        out,
        "          {:.3?} until the outputs are ready, with a pause of {FRAME:?} before each call",
        median(measuring, fewest, once_a_frame)?
    )?;

    if args.profile || args.trace.is_some() {
        median(WARM_UP, 1, on_host)?;
        let profile = model.profile(inputs())?;
        args.profile.then(|| writeln!(out, "\n{profile}")).transpose()?;
        if let Some(file) = &args.trace {
            std::fs::write(file, profile.to_chrome_trace())
                .with_context(|| format!("cannot write {}", file.display()))?;
        }
    }
    Ok(())
}

fn median(
    duration: Duration,
    fewest: usize,
    sample: impl Fn() -> tensor8::Result<Duration>,
) -> Result<Duration> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed() < duration || samples.len() < fewest {
        samples.push(sample()?);
    }
    samples.sort_unstable();
    Ok(samples[samples.len() / 2])
}

fn input(device: &Device, port: &Port, args: &Args) -> Result<Tensor> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => *size,
        _ => args
            .dim
            .iter()
            .rfind(|(name, _)| *dim == Dim::Symbolic(name.clone()))
            .map_or(1, |(_, size)| *size),
    };
    let stated = args.shape.iter().find(|(name, _)| *name == port.name).map(|(_, sizes)| sizes.0.clone());
    let declared = port.shape.as_ref().map(|dims| dims.iter().map(size).collect());
    let shape = stated
        .or(declared)
        .with_context(|| format!("cannot make up input {port}; --shape sets its shape"))?;
    // This refuses a shape that is too large before the host tries to fill it.
    let ones =
        Tensor::from_slice(device, &[true], [])?.broadcast_to(&shape)?.cast(port.element_type.dtype())?;
    if !matches!(port.element_type, ElementType::F32 | ElementType::F16) {
        return Ok(ones);
    }
    let values: Vec<f32> = (0..shape.iter().product()).map(|_: usize| fastrand::f32()).collect();
    Ok(Tensor::from_slice(device, &values, shape)?.cast(ones.dtype())?)
}
