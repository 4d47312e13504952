//! Shows that each portability check rejects its fault and accepts the remedy, before it judges the real shaders.

use anyhow::{Result, ensure};

use crate::{planted, portability, spirv, translate};

/// The body of `main` in a shader that Metal cannot compile.
pub const SHARED_DOT_ARGUMENT: &str =
    "let a = data[0]; data[1] = u32(dot4I8Packed(a, data[2]) + dot4I8Packed(a, data[3]));";
/// The same for FXC.
pub const LANE_STORE: &str =
    "var v: vec4u; for (var i = 0u; i < data[0]; i++) { v[data[i] % 4] = i; } data[1] = v.x + v.w;";

/// The body of `main`, and a word from the error that it must raise, if any.
const WGSL_CASES: &[(&str, Option<&str>)] = &[
    (SHARED_DOT_ARGUMENT, Some("Metal")),
    ("let a = data[0]; data[1] = dot4U8Packed(a, a);", Some("Metal")),
    ("let a = data[0]; data[1] = u32(dot_i8(a, data[2]) + dot_i8(a, data[3]));", None),
    (LANE_STORE, Some("FXC")),
    ("var v: array<vec4u, 2>; switch data[0] { default { v[1][data[1]] += 1; } }", Some("FXC")),
    ("var m: mat4x4f; if data[0] == 0 { m[data[1]].x = 1; }", Some("FXC")),
    ("var v: array<vec4u, 2>; v[data[0]].y = v[0][data[1]];", None),
    ("var v: vec4u; v = select(v, vec4u(1), is_lane(data[0]));", None),
    ("let v = vec4f(f32(data[0])); data[1] = u32(v[data[2]]);", Some("lane_of")),
    ("var m: mat4x4f; data[1] = u32(m[data[2]].x);", Some("lane_of")),
    ("data[1] = u32(lane_of(vec4f(f32(data[0])), data[2]));", None),
    ("data[0] = sizes[data[1]];", Some("parameters")),
    ("data[0] = pack2x16float(vec2f(f32(data[1])));", Some("pack_f16")),
    ("data[0] = u32(quantizeToF16(f32(data[1])));", Some("pack_f16")),
    ("data[0] = pack_f16(vec2f(f32(data[1])));", None),
];

const COUNT_IN_A_STRUCT: &str = "
struct Sizes { @builtin(num_workgroups) count: vec3u }
fn width(sizes: Sizes) -> u32 { return sizes.count.x; }
@compute @workgroup_size(1) fn other(sizes: Sizes) { data[0] = width(sizes); }";
const COUNT_AS_AN_ARGUMENT: &str =
    "@compute @workgroup_size(1) fn other(@builtin(num_workgroups) count: vec3u) { data[0] = count.x; }";

const GLSL_CASES: &[(&str, Option<&str>)] = &[
    ("isnan(value)", Some("isnan")),
    ("isinf(value)", Some("isinf")),
    ("(floatBitsToUint(value) & 0x7fffffffu) > 0x7f800000u", None),
];

/// A whole module with this body, after the file that every kernel starts with.
pub fn wgsl(body: &str) -> String {
    format!(
        "{}\n@group(0) @binding(0) var<storage, read_write> data: array<u32>;
        @group(0) @binding(1) var<uniform> sizes: vec4u;
        @compute @workgroup_size(1) fn main() {{ {body} }}",
        include_str!("../../../../wgsl/common.wgsl")
    )
}

pub fn check() -> Result<()> {
    let mut verdicts = Vec::new();
    let in_main = WGSL_CASES.iter().map(|&(body, word)| (body, wgsl(body), word));
    let entry_points = [(COUNT_IN_A_STRUCT, Some("DX12")), (COUNT_AS_AN_ARGUMENT, None)];
    for (case, text, word) in in_main.chain(entry_points.map(|(case, word)| (case, wgsl("") + case, word))) {
        let (module, info) = translate::parse(&text, false)?;
        verdicts.push((case, word, portability::check_wgsl(&module, &info)));
    }
    for &(test, word) in GLSL_CASES {
        let glsl = format!(
            "#version 460
            layout(binding = 0) buffer Data {{ float value; }};
            void main() {{ if ({test}) value = 0; }}"
        );
        verdicts.push((test, word, portability::check_spirv(&spirv::parse(&planted::compile(&glsl)?)?)));
    }

    for (case, word, verdict) in &verdicts {
        let error = verdict.as_ref().err().map(|error| format!("{error:#}"));
        ensure!(
            word.map_or(error.is_none(), |word| error.as_ref().is_some_and(|error| error.contains(word))),
            "the portability checks misjudge `{case}`: {}",
            error.as_deref().unwrap_or("it passes")
        );
    }
    let faults = verdicts.iter().filter(|(_, word, _)| word.is_some()).count();
    eprintln!(
        "The portability checks reject {faults} planted faults, and accept {} sound shaders",
        verdicts.len() - faults
    );
    Ok(())
}
