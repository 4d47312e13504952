//! Devices that run out of memory or stall, and drivers that get a kernel wrong.

use std::{
    sync::{Mutex, Once},
    time::Duration,
};

use tensor8::{
    Conv2d,
    DType::{F16, I8},
    Device, DeviceBuilder, ErrorKind, Program, Quant, ShaderPath, Specialization, Tensor,
    internals::{self, TestHooks as _},
};

use crate::support::{Host, assert_error, builder, device, skip, tensor};

#[test]
fn a_device_is_usable_after_it_runs_out_of_memory() {
    let mut builders = vec![(builder().limit_memory(8 << 20), 1 << 18)];
    // The real thing would starve every other test, so it runs only when asked for.
    if std::env::var_os("TENSOR8_TEST_FILL").is_some() {
        builders.push((builder(), 1 << 28));
    }
    for (builder, count) in builders {
        let device = builder.open().unwrap();
        let mut held = vec![tensor(&device, &[1], [1]).broadcast_to([count]).unwrap()];
        let error = loop {
            match held[held.len() - 1].add(1) {
                Ok(next) => held.push(next),
                Err(error) => break error,
            }
        };
        assert_eq!((error.kind(), error.operation()), (ErrorKind::OutOfMemory, "add"), "{error}");

        let (last, expected) = (held.pop().unwrap(), held.len() as i32 + 1);
        held.truncate(1);
        // A size that no idle buffer has, so those must make room.
        let both = Tensor::concat([&last, &held[0]], 0).unwrap();
        let ends = [both.max(..), both.min(..)].map(|end| end.unwrap().to_vec::<i32>().unwrap());
        assert_eq!(ends, [[expected], [1]]);
    }
}

#[test]
fn no_read_waits_for_ever() {
    if !format!("{:?}", device()).contains("Vulkan") {
        // There the submission itself does the work.
        return skip("stalls", device());
    }
    for blocking in [true, false] {
        let device = builder().stall_timeout(Duration::from_micros(20)).open().unwrap();
        let (raw, _queue) = tensor8::wgpu30::handles(&device).unwrap();
        let (count, turns) = if raw.adapter_info().device_type == wgpu::DeviceType::Cpu {
            (1 << 22, 8)
        } else {
            (1 << 26, 120)
        };
        let x = tensor(&device, &[1.0f32], [1]).broadcast_to([count]).unwrap();
        let y = (0..turns).try_fold(x, |x, _| x.sin()).unwrap().slice(0, ..1).unwrap();
        let outcome = if blocking { y.to_vec::<f32>() } else { pollster::block_on(y.read().unwrap()) };
        assert_eq!(outcome.as_ref().unwrap_err().kind(), ErrorKind::DeviceLost);
        assert_error(device.synchronize(), "synchronize", &["finished no work in 20µs"]);
        // This device was only slow, and must not be at work when the process ends.
        raw.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    }
}

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Listener;

impl log::Log for Listener {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

fn was_logged(words: [&str; 2]) -> bool {
    WARNINGS.lock().unwrap().iter().any(|line| words.iter().all(|word| line.contains(word)))
}

/// The SPIR-V kernels that a layer of bytes and one of halves get on this device.
fn native_kernels() -> Vec<(&'static str, tensor8::DType)> {
    static LISTEN: Once = Once::new();
    LISTEN.call_once(|| {
        log::set_logger(&Listener).map(|()| log::set_max_level(log::LevelFilter::Warn)).unwrap()
    });
    if device().path() != ShaderPath::Native {
        skip("native", device());
    }
    let of_bytes = ["conv_matrix", "conv_dot", "matmul_matrix", "matmul_dot"].map(|kernel| (kernel, I8));
    let kernels = of_bytes.into_iter().chain([("conv_matrix_f16", F16), ("matmul_matrix_f16", F16)]);
    kernels.filter(|&case| layer(device(), case, false).0 == case.0).collect()
}

/// Runs a layer that may take the given kernel. Returns the name of the one that ran, and its results. Halves hold small
/// integers, so every kernel gives the same.
fn layer(device: &Device, (kernel, dtype): (&str, tensor8::DType), planned: bool) -> (String, Vec<f64>) {
    let rng = &mut fastrand::Rng::with_seed(0);
    let [x, weights] = [[2, 32, 16, 16], [64, 32, 3, 3]].map(|shape| {
        let values = (0..shape.iter().product()).map(|_| rng.i8(-3..4).into()).collect();
        Host::new(dtype, &shape, values).upload(device)
    });
    let conv = if dtype == I8 { Conv2d::new().output(Quant::i8(2.0, 0)) } else { Conv2d::new() };
    let apply = |x: &Tensor| match kernel.starts_with("conv") {
        true => x.conv2d(&weights, &conv),
        false => x.reshape([256, 64])?.matmul(&weights.reshape([64, 288])?),
    };
    let y = match planned {
        true => Program::trace([x.spec()], |[x]| apply(&x)).and_then(|program| program.run([&x])),
        false => apply(&x),
    };
    let y = y.unwrap();
    (y.kernel().unwrap().split(' ').next().unwrap().to_owned(), Host::read(&y))
}

fn open(builder: DeviceBuilder) -> Device {
    builder.specialization(Specialization::Never).open().unwrap()
}

#[test]
fn a_kernel_that_fails_to_build_gives_way() {
    for (kernel, dtype) in native_kernels() {
        for planned in [false, true] {
            let (found, values) = layer(&open(builder().break_kernel(kernel)), (kernel, dtype), planned);
            assert_ne!(found, kernel);
            assert_eq!(values, layer(device(), (kernel, dtype), false).1);
        }
        assert!(was_logged([&format!("{kernel} gives way"), "cannot compile"]));
    }
}

/// Spoils the products, and nothing that an index depends on.
fn spoil(words: &mut [u32]) {
    const SIGNED_DOT: u32 = 4450;
    const MATRIX_MULTIPLY_ADD: u32 = 4459;
    const COPY_OBJECT: u32 = 83;
    const NO_LINE: u32 = 317;
    let mut at = 5;
    while at < words.len() {
        match words[at] & 0xffff {
            // Squares one operand.
            SIGNED_DOT => words[at + 4] = words[at + 3],
            // Passes the sum on as it is.
            MATRIX_MULTIPLY_ADD => {
                let end = at + (words[at] as usize >> 16);
                (words[at], words[at + 3]) = (4 << 16 | COPY_OBJECT, words[at + 5]);
                words[at + 4..end].fill(1 << 16 | NO_LINE);
            }
            _ => {}
        }
        at += words[at] as usize >> 16;
    }
}

#[test]
fn a_kernel_whose_self_test_does_not_fit_the_bindings_gives_way() {
    for (kernel, dtype) in native_kernels() {
        let cramped = open(builder().untested().limit_bindings(4 << 10));
        let (found, values) = layer(&cramped, (kernel, dtype), false);
        assert!(found != kernel && values == layer(device(), (kernel, dtype), false).1, "{found}");
    }
}

#[test]
fn a_wrong_kernel_is_caught_on_an_untested_driver_and_remembered() {
    for (kernel, dtype) in native_kernels() {
        let (folder, expected) = (tempfile::tempdir().unwrap(), layer(device(), (kernel, dtype), false).1);
        let untested = || builder().cache_folder(folder.path()).untested();
        let verdicts = || {
            let mut files = std::fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path());
            files.find(|path| path.extension().is_some_and(|extension| extension == "txt")).unwrap()
        };

        let (found, values) = layer(&open(untested().edit_kernel(kernel, spoil)), (kernel, dtype), true);
        assert!(found != kernel && values == expected, "{found}");
        assert!(was_logged([&format!("{kernel} gives way"), "differ"]));
        assert_ne!(layer(&open(untested()), (kernel, dtype), false).0, kernel, "the verdict is remembered");

        // Another driver's verdicts do not count.
        let text = std::fs::read_to_string(verdicts()).unwrap();
        std::fs::write(verdicts(), text.replacen('\n', ".1\n", 1)).unwrap();
        let compared = open(untested());
        assert_eq!(layer(&compared, (kernel, dtype), false), (kernel.to_owned(), expected.clone()));

        // Nothing is compared twice, which also shows that the fault is one.
        let trusting = open(untested().edit_kernel(kernel, spoil));
        let (found, values) = layer(&trusting, (kernel, dtype), false);
        assert!(found == kernel && values != expected, "{found}");
        assert!(internals::pipeline_counts(&trusting) < internals::pipeline_counts(&compared));
    }
}
