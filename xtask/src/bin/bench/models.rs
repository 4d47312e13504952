//! Int8 ResNets as programs: on the device, from host floats to host logits, and from the start of a process.
//!
//! They are the classifier's network with random weights, since no time depends on the values.

use std::{
    collections::BTreeMap,
    io::{BufRead as _, BufReader},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context as _, Result, ensure};
use tensor8::{DType, Device, DeviceBuilder, Program, Safetensors, Spec, Specialization, Tensor};

use crate::{
    Args,
    resnet::ResNet,
    timing::{Report, Row, median},
};

/// Name, blocks in each stage, and whether they are bottlenecks.
const MODELS: [(&str, [usize; 4], bool); 2] =
    [("resnet18", [2, 2, 2, 2], false), ("resnet50", [3, 4, 6, 3], true)];
/// Processes that are timed, after one that is discarded: a machine's first is slow to open its GPU.
const STARTS: usize = 5;
const READY: &str = "first result";

fn image_shape(batch: usize) -> [usize; 4] {
    [batch, 3, 224, 224]
}

pub fn run(builder: &DeviceBuilder, args: &Args, report: &mut Report) {
    for (name, stages, bottleneck) in MODELS {
        let (steady, start) = (args.selects(name), name == "resnet50" && args.selects("start_resnet50"));
        report.attempt(name, |report| {
            if args.kernels.is_some() || !(steady || start) {
                return Ok(());
            }
            let folder = tempfile::tempdir()?;
            let (file, device) = (folder.path().join("model.safetensors"), builder.open()?);
            random_model(&device, stages, bottleneck)?.save(&file)?;
            let path = device.path();
            drop(device);
            for &batch in args.batches.iter().filter(|_| steady) {
                steady_state(builder, &file, name, batch as usize, args, report)?;
            }
            if start { start_up(path, &file, name, report) } else { Ok(()) }
        });
    }
}

fn load(device: &Device, file: &Path, batch: usize) -> Result<Program> {
    let model = ResNet::from_saved(device, &Safetensors::open(file)?)?.context("not a saved model")?;
    Program::builder()
        .trace(&[Spec::new(device, DType::F32, image_shape(batch))], |inputs| model.logits(&inputs[0]))
}

fn steady_state(
    builder: &DeviceBuilder,
    file: &Path,
    name: &str,
    batch: usize,
    args: &Args,
    report: &mut Report,
) -> Result<()> {
    let pixels: Vec<f32> = (0..crate::elements(&image_shape(batch))?).map(|_| fastrand::f32()).collect();
    let mut first_logits = None;
    for (specialization, kernel) in [
        (Specialization::Background, None),
        (Specialization::UpFront, Some("up front")),
        (Specialization::Never, Some("generic")),
    ] {
        let device = builder.clone().specialization(specialization).open()?;
        let (program, upload) =
            (load(&device, file, batch)?, || Tensor::from_slice(&device, &pixels, image_shape(batch)));
        let x = upload()?;
        let logits = program.run([&x])?.to_vec::<f32>()?;
        device.settle();
        let expected = first_logits.get_or_insert(logits);
        ensure!(
            program.run([&x])?.to_vec::<f32>()? == *expected,
            "the logits changed with {specialization:?}"
        );

        let profile = program.profile([&x])?;
        let operations = profile.dispatches().iter().map(|dispatch| dispatch.operations as usize).sum();
        let row =
            Row { kernel: kernel.map(str::to_owned), case: name, batch, dtype: "int8", operations, bytes: 0 };
        report.time(&device, &row, || program.run([&x]))?;
        if kernel.is_none() {
            let row = Row { case: &format!("{name}_end_to_end"), ..row };
            report.time_on_host(&device, &row, || program.run([&upload()?])?.to_vec::<f32>().map(drop))?;
            let memory = program.memory();
            eprintln!(
                "  {name} batch {batch}: {} dispatches; {} bytes of activations, {:.2}x the most alive at once",
                program.dispatch_count(),
                memory.activations,
                memory.activations as f64 / memory.peak_live as f64
            );
            if args.profile {
                eprintln!("{}", program.profile([&x])?);
            }
        }
    }
    Ok(())
}

/// What a timed process does. It stays for its background compiles only if told to, to fill the caches.
pub fn first_result(builder: &DeviceBuilder, file: &Path, settle: bool) -> Result<()> {
    let device = builder.open()?;
    let x = Tensor::from_slice(&device, &vec![0.5f32; 3 * 224 * 224], image_shape(1))?;
    load(&device, file, 1)?.run([&x])?.to_vec::<f32>()?;
    println!("{READY}");
    if settle {
        device.settle();
    }
    Ok(())
}

fn start_up(path: tensor8::ShaderPath, file: &Path, name: &str, report: &mut Report) -> Result<()> {
    let start = |caches: &Path, flag: Option<&str>| {
        let mut process = Command::new(std::env::current_exe()?);
        process.arg("--first-result").arg(file).args(flag).env("TENSOR8_PATH", path.to_string());
        // Ours, then NVIDIA's and Mesa's.
        process.envs(
            ["TENSOR8_CACHE", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "XDG_CACHE_HOME"]
                .map(|variable| (variable, caches)),
        );
        let began = Instant::now();
        let mut child = process.stdout(Stdio::piped()).spawn()?;
        let line = BufReader::new(child.stdout.take().context("no pipe")?).lines().next().transpose()?;
        let microseconds = began.elapsed().as_secs_f64() * 1e6;
        ensure!(child.wait()?.success() && line.as_deref() == Some(READY), "the timed process failed");
        Ok(microseconds)
    };
    let cold = |flag| start(tempfile::tempdir()?.path(), flag);
    let warm = tempfile::tempdir()?;
    start(warm.path(), Some("--settle"))?;

    // In turns, so that a drift in the machine's speed falls on all of them alike.
    let rounds = (0..STARTS)
        .map(|_| {
            Ok([cold(None)?, cold(Some("--generic"))?, cold(Some("--self-test"))?, start(warm.path(), None)?])
        })
        .collect::<Result<Vec<_>>>()?;
    for (index, (state, kernel)) in
        [("cold", None), ("cold", Some("generic")), ("cold", Some("self-test")), ("cached", None)]
            .into_iter()
            .enumerate()
    {
        let row = Row {
            kernel: kernel.map(str::to_owned),
            case: &format!("start_{state}_{name}"),
            batch: 1,
            dtype: "int8",
            operations: 0,
            bytes: 0,
        };
        report.write(path, &row, median(rounds.iter().map(|round| round[index]).collect()), "")?;
    }
    Ok(())
}

fn random_model(device: &Device, stages: [usize; 4], bottleneck: bool) -> Result<ResNet> {
    let mut layers = vec![("conv1".to_owned(), vec![64, 3, 7, 7])];
    let mut channels = 64;
    for (stage, blocks) in stages.into_iter().enumerate() {
        let width = 64 << stage;
        let convs: &[_] =
            if bottleneck { &[(width, 1), (width, 3), (4 * width, 1)] } else { &[(width, 3), (width, 3)] };
        for block in (0..blocks).map(|block| format!("layer{}.{block}", stage + 1)) {
            let before = channels;
            for (number, &(outputs, kernel)) in (1..).zip(convs) {
                layers.push((format!("{block}.conv{number}"), vec![outputs, channels, kernel, kernel]));
                channels = outputs;
            }
            layers.extend(
                (before != channels).then(|| (format!("{block}.downsample.0"), vec![channels, before, 1, 1])),
            );
        }
    }
    layers.push(("fc".to_owned(), vec![1000, channels]));

    let mut tensors = BTreeMap::new();
    for (name, shape) in layers {
        let spread = (shape[1..].iter().product::<usize>() as f32).sqrt();
        tensors.insert(format!("{name}.weight"), crate::random_floats(device, &shape)?.div(spread)?);
        tensors.insert(format!("{name}.bias"), crate::random_floats(device, &shape[..1])?.mul(0.1)?);
    }
    ResNet::from_tensors(tensors)
        .quantize(device, [crate::random_floats(device, &image_shape(1))].into_iter())
}
