//! Which rows are compared with which.

use super::rows::Row;

/// A column of the table: the fastest of the rows that it takes.
#[derive(Clone, Copy)]
pub struct Side {
    pub name: &'static str,
    /// What follows the case's name in those rows.
    pub suffix: &'static str,
    pub takes: fn(&Row) -> bool,
}

pub struct Suite {
    pub sides: &'static [Side],
    /// Each with the side that is faster where the ratio exceeds 1, and the other. The chart shows the first two.
    pub comparisons: &'static [(&'static str, [Side; 2])],
    /// In `xtask/bench/results`.
    pub stored: &'static [&'static str],
}

const fn side(name: &'static str, takes: fn(&Row) -> bool) -> Side {
    Side { name, suffix: "", takes }
}

const NATIVE: Side = side("tensor8", |row| row.peer == "tensor8-native" && row.dtype == "int8");
const TUNED: Side = side("Tuned", |row| row.peer == "tuned-tensor8-native");
const WGSL: Side = side("`wgsl`", |row| row.peer == "tensor8-wgsl");
const PORTABLE: Side = side("Portable", |row| {
    matches!(&*row.peer, "ncnn-vulkan" | "ort-webgpu") || row.peer.starts_with("burn-")
});
const CUDNN: Side =
    side("cuDNN f16", |row| matches!(&*row.peer, "cudnn-graph" | "torch-cuda") && row.dtype == "f16");
const OWN_F16: Side = side("Own f16", |row| row.peer == "tensor8-native" && row.dtype == "f16");
const PYTORCH: Side = Side { name: "PyTorch f16", ..CUDNN };
const ORT: Side = side("ORT WebGPU f16", |row| row.peer == "ort-webgpu");

const fn host_to_host(side: Side) -> Side {
    Side { suffix: "_end_to_end", ..side }
}

pub const CONVOLUTIONS: Suite = Suite {
    sides: &[NATIVE, TUNED, WGSL, PORTABLE, CUDNN],
    comparisons: &[
        ("Over the portable peer", [NATIVE, PORTABLE]),
        ("Over cuDNN f16", [NATIVE, CUDNN]),
        ("The `wgsl` path over the portable peer", [WGSL, PORTABLE]),
        ("Tuned over the defaults", [TUNED, NATIVE]),
    ],
    stored: &["h100_tensor8.csv", "h100_peers.csv", "h100_burn.csv"],
};

pub const MODELS: Suite = Suite {
    sides: &[NATIVE, WGSL, OWN_F16, PYTORCH, ORT],
    comparisons: &[
        ("Over PyTorch f16, on the device", [NATIVE, PYTORCH]),
        ("Over PyTorch f16, host to host", [host_to_host(NATIVE), host_to_host(PYTORCH)]),
        ("Over tensor8's own f16", [NATIVE, OWN_F16]),
        ("The `wgsl` path over ONNX Runtime WebGPU f16", [WGSL, ORT]),
    ],
    stored: &["h100_models.csv"],
};

/// Those of `xtask/bench/peers/networks.py`.
pub const MODEL_NAMES: [&str; 7] =
    ["mobilenetv2", "mobilenetv3", "efficientnet_b0", "lraspp", "convnext_tiny", "vit_base", "bert_base"];
