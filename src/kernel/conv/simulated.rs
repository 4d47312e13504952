//! Tests of the choice of kernels on devices that are described and not present.

use super::{phases::problem, shaders};
use crate::{
    dtype::DType,
    gpu::{Caps, ShaderPath, simulated},
    kernel::gemm::{
        algorithm::Algorithm,
        choice::{candidates, fastest},
        shaders::{Loads, Types},
    },
    op::{
        conv::ConvShape,
        layer::PostOp,
        window::{Mode, Slide},
    },
    shape::Shape,
};

/// Batch, channels in and out, image side, kernel side and groups.
const LAYERS: [[usize; 6]; 7] = [
    [8, 256, 256, 14, 3, 1],
    [1, 3, 64, 224, 7, 1],
    [1, 2048, 1000, 1, 1, 1],
    [32, 64, 256, 56, 1, 1],
    [1, 96, 96, 56, 3, 96],
    [1, 128, 128, 28, 3, 32],
    [1, 5, 7, 9, 3, 1],
];

fn shape([batch, inputs, outputs, side, kernel, groups]: [usize; 6]) -> ConvShape {
    let slide = Slide { pad_before: kernel / 2, pad_after: kernel / 2, ..Slide::UNIT };
    let [x, weights] = [[batch, inputs, side, side], [outputs, inputs / groups, kernel, kernel]];
    ConvShape::new(&Shape::new(x).unwrap(), &Shape::new(weights).unwrap(), &[slide; 2], groups, Mode::Floor)
        .unwrap()
}

fn fits(algorithm: Algorithm, caps: &Caps) -> bool {
    match algorithm {
        Algorithm::Matrix(tile) => {
            [caps.matrix, caps.half_matrix].contains(&Some(tile.units))
                && tile.threads() <= caps.workgroup_threads
                && tile.threads().is_multiple_of(tile.units.largest_subgroup)
                && tile.bytes() <= caps.workgroup_bytes
        }
        Algorithm::WgslMatrix(tile, _) => {
            tile.threads() <= caps.workgroup_threads && tile.bytes() <= caps.workgroup_bytes
        }
        Algorithm::Dot(tile) => caps.path == ShaderPath::Native && tile.threads() <= caps.workgroup_threads,
        Algorithm::Tiled(tile) => tile.threads() <= caps.workgroup_threads,
        Algorithm::Vector | Algorithm::Direct { .. } => true,
    }
}

#[test]
fn every_choice_fits_its_device_and_is_a_checked_variant() {
    for (device, caps) in simulated::devices() {
        let checked = shaders::variants(&caps);
        for (layer, dtype) in
            LAYERS.iter().flat_map(|layer| [DType::I8, DType::F16, DType::F32].map(|x| (layer, x)))
        {
            let problem = &problem(&shape(*layer), [dtype; 2]);
            let chosen = fastest(&caps, problem).unwrap().1.algorithm;
            for algorithm in candidates(&caps, problem).into_iter().chain([chosen]) {
                let types = Types {
                    x: dtype,
                    weights: dtype,
                    y: dtype,
                    loads: Loads::Whole,
                    asymmetric: false,
                    post_op: PostOp::None,
                    measures: false,
                };
                let listed = checked.contains(&(shaders::KERNELS.variant)(algorithm, types));
                assert!(fits(algorithm, &caps) && listed, "{algorithm} for {dtype} {layer:?} on {device}");
            }
        }
    }
}

#[test]
fn each_device_gets_its_fastest_kind_of_kernel() {
    let kinds = simulated::devices().map(|(device, caps)| {
        let kind = |layer: usize| {
            let (_, plan) = fastest(&caps, &problem(&shape(LAYERS[layer]), [DType::I8; 2])).unwrap();
            plan.algorithm.to_string().split(' ').next().unwrap().to_owned()
        };
        assert_eq!(kind(4), "direct", "depthwise on {device}");
        format!("{device}: {}", kind(0))
    });
    let expected = [
        "WebGPU: tiled",
        "Mali: dot",
        "Apple: wgsl",
        "NVIDIA: matrix",
        "AMD: matrix",
        "Intel: matrix",
        "lavapipe: matrix",
    ];
    assert_eq!(kinds, expected);
}
