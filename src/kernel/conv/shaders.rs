//! The convolution kernels and their variants.

use super::{
    algorithm::{Algorithm, RUNS, VECTOR_LANES},
    filter, table,
    tile::{DotTile, MatrixTile},
};
use crate::{
    dtype::DType,
    gpu::{
        Caps,
        params::{Params as _, params},
        shader::{
            Access::{Read, Write},
            Code, Kernel, Variant, spirv_code, wgsl,
        },
    },
    kernel::{FLOAT_TYPES, STORED_TYPES, window::WindowParams},
    op::{activation::Clamp, conv::PostOp},
};

params! {
    /// 128 bytes, which every Vulkan device can push.
    pub(super) struct Params {
        fixed window: WindowParams,
        fixed in_pitch: u32,
        fixed matrix_rows: u32,
        fixed out_channels: u32,
        fixed block_chunks: u32,
        fixed block_quads: u32,
        fixed group_in: u32,
        fixed group_out: u32,
        fixed splits: u32,
    }
}

/// The parameter block is full, so these flags share a word with the number of splits.
pub(super) const LOOKS_UP: u32 = 1 << 30;
pub(super) const BROADCASTS_RESIDUAL: u32 = 1 << 29;
pub(super) const DYNAMIC_INPUT: u32 = 1 << 28;

const fn kernel(name: &'static str, code: Code) -> Kernel {
    Kernel { name, code, bindings: &[Read, Read, Read, Read, Read, Write], params: Params::block }
}

/// The [`Code`] of a WGSL convolution with these files of its own.
macro_rules! with_common {
    ($($file:literal),+) => {
        Code::Wgsl(&[
            wgsl!("exact"),
            wgsl!("add_common"),
            wgsl!("window"),
            wgsl!("conv/channels"),
            wgsl!("conv/common"),
            $(wgsl!($file),)+
        ])
    };
}

pub(super) static MATRIX: Kernel = kernel("conv_matrix", spirv_code!("conv_matrix"));
pub(super) static MATRIX_F16: Kernel = kernel("conv_matrix_f16", spirv_code!("conv_matrix_f16"));
pub(super) static DOT: Kernel = kernel("conv_dot", spirv_code!("conv_dot"));
pub(super) static WGSL_MATRIX: Kernel =
    kernel("conv_matrix_wgsl", with_common!("matrix/tile", "conv/matrix"));
static TILED: Kernel = kernel("conv_tiled", with_common!("conv/tiled"));
static VECTOR: Kernel = kernel("conv_vector", with_common!("reduce/team", "conv/vector"));
static DIRECT: Kernel = kernel("conv_direct", with_common!("conv/direct"));
static FINISH: Kernel = kernel("conv_finish", with_common!("conv/finish"));

/// What a variant must know about its tensors.
#[derive(Clone, Copy)]
pub(super) struct Operands {
    pub x: DType,
    pub weights: DType,
    pub y: DType,
    /// Whether an input pixel is one quad.
    pub narrow: bool,
    /// Whether byte inputs meet weights that may have zero points.
    pub asymmetric: bool,
    pub post_op: PostOp,
}

pub(super) fn main(algorithm: Algorithm, operands: Operands) -> Variant {
    let Operands { x, weights, y, narrow, asymmetric, post_op } = operands;
    let tiled = |kernel: &'static Kernel| {
        let sizes = ["TILE_M", "TILE_N", "CHUNKS"].into_iter().zip(algorithm.tile().into_iter().flatten());
        sizes.fold(kernel.variant(), |variant, (name, size)| variant.constant(name, size as u32))
    };
    let native = |variant: Variant, threads: u32| {
        let y_type =
            STORED_TYPES.iter().position(|&dtype| dtype == y.stored()).expect("every type is stored as one");
        let variant = variant.constant("THREADS", threads).constant("NARROW", narrow);
        with_post_op(variant.constant("Y_TYPE", y_type as u32).constant("WINDOW_SUMS", asymmetric), post_op)
    };
    let typed = |variant: Variant| {
        with_post_op(variant.element("x", x).element("w", weights).element("y", y), post_op)
    };
    let chunked = |variant: Variant| {
        let variant = typed(variant).constant("WINDOW_SUMS", asymmetric);
        match (x.is_byte(), narrow) {
            (true, true) => variant.with(wgsl!("conv/chunks_q8")).with(wgsl!("conv/narrow")),
            (true, false) => variant.with(wgsl!("conv/chunks_q8")).with(wgsl!("conv/wide")),
            (false, _) => variant.with(wgsl!("conv/chunks_float")),
        }
    };

    match algorithm {
        Algorithm::Matrix(tile) => {
            let kernel = if x.is_byte() {
                tiled(&MATRIX)
            } else {
                tiled(&MATRIX_F16).constant("WIDEN_WEIGHTS", weights.is_byte())
            };
            let variant =
                tile.constants().into_iter().fold(kernel, |all, (name, value)| all.constant(name, value));
            native(variant, tile.threads())
        }
        Algorithm::WgslMatrix(tile, _) if x.is_byte() => {
            chunked(tile.configure(WGSL_MATRIX.variant())).with(wgsl!("conv/widen_q8"))
        }
        Algorithm::WgslMatrix(tile, _) => typed(tile.configure(WGSL_MATRIX.variant()))
            .constant("WINDOW_SUMS", false)
            .with(wgsl!("conv/chunks_half")),
        Algorithm::Dot(tile) => native(tiled(&DOT).constant("ROWS", tile.rows), tile.threads()),
        Algorithm::Tiled(tile) => chunked(tiled(&TILED).constant("ROWS", tile.rows)),
        Algorithm::Vector => chunked(VECTOR.variant().constant("LANES", VECTOR_LANES as u32)),
        Algorithm::Direct { run } => {
            let lanes = if x.is_byte() { wgsl!("conv/lanes_q8") } else { wgsl!("conv/lanes_float") };
            let variant = typed(DIRECT.variant().with(lanes)).constant("RUN", run);
            variant.constant("ASYMMETRIC", asymmetric).constant("WINDOW_SUMS", false)
        }
    }
}

pub(super) fn finish(Operands { x, y, asymmetric, post_op, .. }: Operands) -> Variant {
    let x = if x.is_byte() { DType::I8 } else { DType::F32 };
    with_post_op(
        FINISH.variant().element("x", x).element("y", y).constant("WINDOW_SUMS", asymmetric),
        post_op,
    )
}

fn with_post_op(variant: Variant, post_op: PostOp) -> Variant {
    let number: u32 = match post_op {
        PostOp::None => 0,
        PostOp::Add(_) => 1,
        PostOp::Quantize => 2,
    };
    variant.constant("POST_OP", number)
}

/// Every variant, with the tiles that these capabilities allow.
pub(crate) fn variants(caps: &Caps) -> Vec<Variant> {
    let tiles = DotTile::all(caps);
    let untiled = RUNS.map(|run| Algorithm::Direct { run }).into_iter().chain([Algorithm::Vector]);
    let in_wgsl: Vec<_> = tiles.clone().map(Algorithm::Tiled).chain(untiled).collect();
    let in_spirv: Vec<_> =
        tiles.map(Algorithm::Dot).chain(MatrixTile::all(caps, caps.matrix).map(Algorithm::Matrix)).collect();

    let add = PostOp::Add(Clamp::NONE);
    let of_floats = [
        (DType::F32, PostOp::None),
        (DType::F16, PostOp::None),
        (DType::F32, add),
        (DType::I8, PostOp::Quantize),
    ];
    let of_bytes = [(DType::I32, PostOp::None), (DType::I8, PostOp::None), (DType::I8, add)];
    let mut variants = vec![table::PREPARE.variant()];
    variants.extend(filter::variants());
    for (y, post_op) in of_floats.into_iter().chain(of_bytes) {
        for (narrow, asymmetric) in [(false, false), (false, true), (true, false), (true, true)] {
            let operands = Operands { x: DType::I8, weights: DType::I8, y, narrow, asymmetric, post_op };
            let algorithms =
                in_wgsl.iter().chain(&in_spirv).copied().chain(Algorithm::wgsl_matrices(caps, true));
            variants.extend(algorithms.map(|algorithm| main(algorithm, operands)));
            variants.push(finish(operands));
        }
    }
    for (x, (y, post_op)) in FLOAT_TYPES.into_iter().flat_map(|x| of_floats.map(|result| (x, result))) {
        for weights in [DType::F32, DType::F16, DType::I8] {
            let operands = Operands { x, weights, y, narrow: false, asymmetric: false, post_op };
            variants.extend(in_wgsl.iter().map(|&algorithm| main(algorithm, operands)));
            if x == DType::F16 && weights != DType::F32 {
                let on_matrices = MatrixTile::all(caps, caps.half_matrix).map(Algorithm::Matrix);
                variants.extend(
                    on_matrices
                        .chain(Algorithm::wgsl_matrices(caps, false))
                        .map(|algorithm| main(algorithm, operands)),
                );
            }
            variants.push(finish(operands));
        }
    }
    variants
}
