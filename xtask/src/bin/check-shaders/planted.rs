//! Shows that both barrier checks can fail, and can pass, before they are trusted with the real shaders.

use std::{fs, path::Path, process::Command};

use anyhow::{Context as _, Result, ensure};

use crate::{spirv, tint, uniformity};

/// A name, whether every barrier is uniform, and a body that is both WGSL and, after a little
/// substitution, GLSL. `thread` varies and `group` does not.
const CASES: &[(&str, bool, &str)] = &[
    ("an early return", false, "if (thread >= data[0]) { return; } barrier();"),
    ("a loop whose count varies", false, "for (var i = thread; i < 100u; i += 64u) { barrier(); }"),
    ("a barrier in a called function", false, "if (thread < 8u) { wait(); }"),
    ("a varying argument", false, "wait_below(group); wait_below(thread);"),
    ("a varying result", false, "if (is_low(thread)) { barrier(); }"),
    ("a varying break", false, "for (var i = 0u; i < 4u; i++) { barrier(); if (thread == i) { break; } }"),
    (
        "a varying continue",
        false,
        "for (var i = 0u; i < 4u; i++) { if (thread == i) { continue; } barrier(); }",
    ),
    (
        "a return in a loop",
        false,
        "for (var i = 0u; i < 4u; i++) { if (thread == i) { return; } } barrier();",
    ),
    (
        "a count that is set divergently",
        false,
        "var n = 1u; if (thread < 8u) { n = 2u; } for (var i = 0u; i < n; i++) { barrier(); }",
    ),
    (
        "a count that varies on the second turn",
        false,
        "var n = 4u; for (var i = 0u; i < n; i++) { barrier(); n = thread; }",
    ),
    ("a short circuit", false, "if (thread < 8u && is_low(group)) { barrier(); }"),
    ("a varying switch", false, "switch (thread) { case 0u: { barrier(); break; } default: { break; } }"),
    ("a condition from workgroup memory", false, "cell = thread; barrier(); if (cell == 0u) { barrier(); }"),
    ("a condition from a writable buffer", false, "if (results[0] == 0u) { barrier(); }"),
    ("a condition from a varying index", false, "if (data[thread] == 0u) { barrier(); }"),
    ("a count from a read-only buffer", true, "for (var i = 0u; i < data[group]; i++) { barrier(); }"),
    ("a bounds check as a flag", true, "if (thread < data[0]) { cell = 1u; } barrier();"),
    ("a uniform return", true, "if (group > 3u) { return; } barrier();"),
    (
        "a uniform loop",
        true,
        "for (var i = group; i < 100u; i += 64u) { if (is_low(thread)) { cell = i; } wait(); }",
    ),
    (
        "a varying loop before a barrier",
        true,
        "for (var i = thread; i < 100u; i++) { if (i == 70u) { break; } } barrier();",
    ),
    (
        "one function for both kinds of argument",
        true,
        "if (is_low(thread)) { cell = 1u; } if (is_low(group)) { wait_below(group); }",
    ),
];

const WGSL: &str = "
@group(0) @binding(0) var<storage, read> data: array<u32>;
@group(0) @binding(1) var<storage, read_write> results: array<u32>;
var<workgroup> cell: u32;
fn wait() { workgroupBarrier(); }
fn is_low(value: u32) -> bool { if value < 8u { return true; } return false; }
fn wait_below(value: u32) { if value < 8u { wait(); } }
@compute @workgroup_size(64)
fn main(@builtin(local_invocation_index) thread: u32, @builtin(workgroup_id) id: vec3u) { let group = id.x; BODY }
";

const GLSL: &str = "#version 460
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer Data { uint data[]; };
layout(binding = 1) buffer Results { uint results[]; };
shared uint cell;
void wait() { barrier(); }
bool is_low(uint value) { if (value < 8u) return true; return false; }
void wait_below(uint value) { if (value < 8u) wait(); }
void main() { uint thread = gl_LocalInvocationIndex, group = gl_WorkGroupID.x; BODY }
";

pub fn check(tint_package: &Path) -> Result<()> {
    let sources: Vec<String> = CASES
        .iter()
        .map(|(_, _, body)| WGSL.replace("BODY", &body.replace("barrier", "workgroupBarrier")))
        .collect();
    let modules: Vec<(&str, &str)> =
        CASES.iter().zip(&sources).map(|((name, ..), source)| (*name, source.as_str())).collect();
    let from_tint = tint::errors(tint_package, &modules)?;

    for &(name, sound, body) in CASES {
        let in_wgsl = from_tint.iter().find(|(rejected, _)| rejected == name).map(|(_, error)| error.clone());
        let module = spirv::parse(&compile(&GLSL.replace("BODY", &body.replace("var ", "uint ")))?)?;
        let in_spirv = uniformity::check(&module).err().map(|error| error.to_string());
        for (language, error) in [("WGSL", in_wgsl), ("SPIR-V", in_spirv)] {
            let as_planted =
                error.as_ref().map_or(sound, |error| !sound && error.contains("uniform control flow"));
            ensure!(
                as_planted,
                "the {language} barrier check misjudges {name}: {}",
                error.as_deref().unwrap_or("it passes")
            );
        }
    }
    let sound = CASES.iter().filter(|(_, sound, _)| *sound).count();
    eprintln!(
        "Both barrier checks reject {} planted faults, and accept {sound} sound shaders",
        CASES.len() - sound
    );
    Ok(())
}

/// SPIR-V from the text of a compute shader.
pub fn compile(glsl: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let [source, module] = ["planted.comp", "planted.spv"].map(|name| folder.path().join(name));
    fs::write(&source, glsl)?;
    let mut glslang = Command::new("glslang");
    let output = glslang
        .args(["-V", "--target-env", "vulkan1.2", "-o"])
        .args([&module, &source])
        .output()
        .context("cannot start glslang")?;
    ensure!(output.status.success(), "glslang: {}", String::from_utf8_lossy(&output.stdout));
    Ok(fs::read(module)?)
}
