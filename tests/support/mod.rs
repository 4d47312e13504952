//! Devices, random data and comparisons.

pub mod application;
pub mod child;
pub mod conv_case;
pub mod fusion;
mod host;
#[cfg(feature = "onnx")]
pub mod onnx_file;
#[cfg(feature = "onnx")]
pub mod onnx_unary;
pub mod random_graph;

use std::{
    fmt::{Debug, Display},
    io::Write,
    sync::LazyLock,
};

pub use host::{Host, HostQuant};
use tensor8::{
    Device, DeviceBuilder, Element, Result, ShaderPath, Specialization, Tensor,
    internals::{self, TestHooks as _},
};

/// Whether to run the long forms of the tests, as `cargo xtask test --full` asks.
pub fn full() -> bool {
    std::env::var_os("TENSOR8_TEST_FULL").is_some()
}

/// The seeds of a property test: `quick` of them, or ten times as many in a full run.
pub fn seeds(quick: u64) -> std::ops::Range<u64> {
    0..if full() { 10 * quick } else { quick }
}

/// Prints what this adapter cannot run, and fails if `TENSOR8_TEST_REQUIRE` lists it.
pub fn skip(feature: &str, device: &Device) {
    // Past the test harness, which would hide the line of a passing test.
    std::io::stderr()
        .write_all(format!("SKIPPED: {feature} on {}\n", device.adapter_name()).as_bytes())
        .unwrap();
    let required = std::env::var("TENSOR8_TEST_REQUIRE").unwrap_or_default();
    assert!(!required.split(',').any(|name| name == feature), "{device:?} should have {feature}");
}

/// Tests leave the user's pipeline cache alone.
pub fn builder() -> DeviceBuilder {
    let builder = Device::builder().no_cache();
    #[cfg(target_os = "linux")]
    if std::env::var_os("TENSOR8_TEST_UNGUARDED").is_some() {
        return builder.unguarded();
    }
    if std::env::var_os("TENSOR8_TEST_NAGA_CHECKS").is_some() { builder.with_naga_checks() } else { builder }
}

/// A new device for each path that the adapter has and `TENSOR8_TEST_PATHS` lists, lowest first.
/// Buffers are poisoned and guarded.
pub fn open_all(configure: impl Fn(DeviceBuilder) -> DeviceBuilder) -> Vec<Device> {
    let open = |path| {
        let device = configure(builder().max_path(path).poisoned()).open().unwrap();
        if device.path() != path {
            skip(&path.to_string(), &device);
        }
        (device.path() == path).then_some(device)
    };
    let wanted = std::env::var("TENSOR8_TEST_PATHS").unwrap_or_else(|_| "portable,wgsl,native".to_owned());
    wanted.split(',').map(|name| name.parse::<ShaderPath>().unwrap()).filter_map(open).collect()
}

static GENERIC: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let devices = open_all(|builder| builder.specialization(Specialization::Never));
    let best = devices.last().unwrap();
    if !best.has_matrix_units() {
        skip("matrix", best);
    }
    devices
});
static SPECIALIZED: LazyLock<Vec<Device>> =
    LazyLock::new(|| open_all(|builder| builder.specialization(Specialization::UpFront)));

/// The largest binding of a cramped device.
pub const CRAMPED_BYTES: u64 = 16 << 10;

static CRAMPED: LazyLock<Vec<Device>> = LazyLock::new(|| {
    let cramp = |builder: DeviceBuilder| builder.limit_bindings(CRAMPED_BYTES).work_budget(1_000_000);
    let mut devices = open_all(|builder| cramp(builder.specialization(Specialization::Never)));
    devices.split_off(if full() { 0 } else { devices.len() - 1 })
});

/// Runs a test where even small operations must be cut into pieces.
pub fn on_cramped_devices(test: impl Fn(&Device)) {
    run_on(&CRAMPED, test);
}

fn run_on(devices: &[Device], test: impl Fn(&Device)) {
    for device in devices {
        println!("on {device:?}");
        test(device);
        assert_variants_are_listed(device);
    }
}

pub fn assert_variants_are_listed(device: &Device) {
    assert_eq!(internals::unlisted_variants(device), [""; 0], "the static checks miss these variants");
}

/// Runs a test on every path with generic pipelines, which many geometries can share.
pub fn on_every_path(test: impl Fn(&Device)) {
    run_on(&GENERIC, test);
}

/// Runs a test on every path with specialized pipelines.
pub fn specialized_on_every_path(test: impl Fn(&Device)) {
    run_on(&SPECIALIZED, test);
}

/// Runs a test on the paths that differ outside Q8 convolutions: the lowest and the highest.
pub fn on_both_wgsl_paths(test: impl Fn(&Device)) {
    if full() || GENERIC.len() == 1 {
        return on_every_path(test);
    }
    run_on(&[GENERIC[0].clone(), device().clone()], test);
}

/// The best path, for tests of the host's side.
pub fn device() -> &'static Device {
    GENERIC.last().unwrap()
}

/// This process's memory. Linux only; 0 elsewhere.
pub fn resident_kibibytes() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"));
    line.map_or(0, |line| line.trim_end_matches("kB").trim().parse().unwrap())
}

pub fn tensor<T: Element>(device: &Device, values: &[T], shape: impl AsRef<[usize]>) -> Tensor {
    Tensor::from_slice(device, values, shape).unwrap()
}

/// Asserts that each value is within its tolerance, or is the same infinity or NaN. Names the first that is not.
#[track_caller]
pub fn assert_close(
    found: &[f64],
    expected: &[f64],
    tolerance: impl Fn(usize) -> f64,
    context: impl Display,
) {
    assert_eq!(found.len(), expected.len(), "{context}");
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let close = expected.is_finite() && approx::abs_diff_eq!(found, expected, epsilon = tolerance(index));
        let same = found == expected || (found.is_nan() && expected.is_nan());
        assert!(
            same || close,
            "element {index} is {found}, expected {expected} within {:e}: {context}",
            tolerance(index)
        );
    }
}

#[track_caller]
pub fn assert_same(found: &[f64], expected: &[f64], context: impl Display) {
    assert_close(found, expected, |_| 0.0, context);
}

/// Asserts an error that names the operation and holds each of the `words`.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, operation: &str, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(message.starts_with(&format!("{operation}: ")), "{message:?} does not name {operation}");
    for word in words {
        assert!(message.contains(word), "{message:?} lacks {word:?}");
    }
}
