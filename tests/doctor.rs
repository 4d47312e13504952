//! `tensor8 doctor`

#[path = "../src/bin/tensor8/doctor/compare.rs"]
mod compare;

use std::{path::Path, process::Command};

use crate::support::device;

/// The exit status, and all that was printed.
fn doctor(arguments: &[&str], environment: &[(&str, &str)]) -> (Option<i32>, String) {
    // A copy of this binary on another machine expects the command alongside.
    let built = Path::new(env!("CARGO_BIN_EXE_tensor8"));
    let beside = std::env::current_exe().unwrap().with_file_name("tensor8");
    let mut command = Command::new(if built.exists() { built } else { &beside });
    let output = command.arg("doctor").args(arguments).envs(environment.iter().copied()).output().unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
fn a_sound_adapter_passes_every_check() {
    let name = device().adapter_name();
    // OpenGL may list an adapter of the same name, which would double the time.
    let backend = tensor8::Device::adapters().iter().find(|adapter| adapter.name == name).unwrap().backend;
    let (status, report) =
        doctor(&[], &[("WGPU_BACKEND", backend), ("WGPU_ADAPTER_NAME", name), ("TENSOR8_PATH", "portable")]);
    assert_eq!(status, Some(0), "{report}");
    for words in
        [name, "portable path, specialized", "portable path, generic", "conv_direct", "GOP/s", "is right"]
    {
        assert!(report.contains(words), "{report} lacks {words:?}");
    }
    assert!(!report.contains("wgsl path"), "{report}");
}

#[test]
fn examining_nothing_is_a_failure() {
    for (variable, words) in [("WGPU_ADAPTER_NAME", "found no adapter"), ("TENSOR8_PATH", "is not a path")] {
        let (status, report) = doctor(&["--no-timing"], &[(variable, "no such thing")]);
        assert!(status == Some(1) && report.contains(words), "{report}");
    }
}

#[test]
fn wrong_values_are_counted_and_the_first_is_named() {
    let expected = [1.0, f32::NAN, f32::INFINITY, 4.0];
    let difference = |found: &[f32]| compare::difference(found, &expected, 0.25);
    assert_eq!(difference(&[1.25, f32::NAN, f32::INFINITY, 4.0]), None);
    assert_eq!(
        difference(&[1.0, 0.0, f32::MAX, f32::NAN]).unwrap(),
        "3 of 4 values differ, first at 1: 0, expected NaN"
    );
    assert_eq!(
        difference(&[1.5, f32::NAN, f32::INFINITY, 4.0]).unwrap(),
        "1 of 4 values differ, first at 0: 1.5, expected 1"
    );
    assert_eq!(difference(&[1.0]).unwrap(), "1 values, expected 4");
}
