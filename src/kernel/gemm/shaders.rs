//! The kernels that convolutions and matrix products each have a set of, and their variants.

use super::{
    algorithm::{Algorithm, VECTOR_LANES},
    tile::{DotTile, MatrixTile},
};
use crate::{
    dtype::DType,
    gpu::{
        Caps,
        params::params,
        shader::{Kernel, Variant, wgsl},
    },
    kernel::{FLOAT_TYPES, STORED_TYPES},
    op::{
        activation::{Clamp, Curve, Gate},
        layer::PostOp,
    },
};

params! {
    /// With a geometry's own, the parameters take at most 128 bytes, which every Vulkan device can push.
    pub(in crate::kernel) struct GemmParams {
        fixed in_pitch: u32,
        fixed block_inputs: u32,
        fixed block_outputs: u32,
        fixed out_channels: u32,
        fixed out_pitch: u32,
        fixed out_start: u32,
        fixed matrix_rows: u32,
        fixed splits: u32,
    }
}

/// The parameter block is full, so these flags share a word with the number of splits.
pub(super) const LOOKS_UP: u32 = 1 << 30;
pub(super) const BROADCASTS_RESIDUAL: u32 = 1 << 29;
pub(super) const DYNAMIC_INPUT: u32 = 1 << 28;
pub(super) const ROW_SCALES: u32 = 1 << 27;
pub(super) const BATCHED: u32 = 1 << 26;
pub(super) const BOUNDED: u32 = 1 << 25;

/// A gate's curve and terms are in the layer's table, so one variant serves them all.
pub(in crate::kernel) const ANY_GATE: PostOp = PostOp::Gate(Gate { curve: Curve::Ramp, terms: [0.0; 3] });

/// The kernels of one geometry.
pub(in crate::kernel) struct Kernels {
    pub matrix: Kernel,
    pub matrix_f16: Kernel,
    pub dot: Kernel,
    pub wgsl_matrix: Kernel,
    pub tiled: Kernel,
    pub vector: Kernel,
    pub finish: Kernel,
    /// [`Kernels::common_variant`], with the geometry's loads.
    pub variant: fn(Algorithm, Types) -> Variant,
    /// Sets the constants that the geometry's own WGSL file takes.
    pub locate: fn(Variant, Loads) -> Variant,
}

/// A kernel of the geometry `name`, whose parameters are `Params`. It is in SPIR-V, or in WGSL with these files.
macro_rules! kernel {
    ($name:literal, spirv $suffix:literal) => {
        kernel!(@ $name, $suffix, $crate::gpu::shader::spirv_code!(concat!($name, "_", $suffix)))
    };
    ($name:literal, $suffix:literal, [$($file:expr),+]) => {
        kernel!(@ $name, $suffix, $crate::gpu::shader::Code::Wgsl(&[
            wgsl!("exact"),
            wgsl!("add_common"),
            wgsl!("curves"),
            wgsl!("position"),
            wgsl!("gemm/channels"),
            wgsl!("gemm/common"),
            wgsl!(concat!($name, "/geometry")),
            $(wgsl!($file),)+
        ]))
    };
    (@ $name:literal, $suffix:literal, $code:expr) => {{
        use $crate::gpu::shader::Access::{Read, Write};
        $crate::gpu::shader::Kernel {
            name: concat!($name, "_", $suffix),
            code: $code,
            bindings: &[Read, Read, Read, Read, Read, Write],
            params: <Params as $crate::gpu::params::Params>::block,
        }
    }};
}

/// The [`Kernels`] of the geometry `name`, which needs these further WGSL files.
macro_rules! kernels {
    ($name:literal, [$($file:literal),*], $variant:expr, $locate:expr) => {
        $crate::kernel::gemm::shaders::Kernels {
            matrix: kernel!($name, spirv "matrix"),
            matrix_f16: kernel!($name, spirv "matrix_f16"),
            dot: kernel!($name, spirv "dot"),
            wgsl_matrix: kernel!(
                $name,
                "matrix_wgsl",
                [$($file,)* concat!($name, "/chunks"), "gemm/work", "matrix/tile", "gemm/matrix"]
            ),
            tiled: kernel!($name, "tiled", [$($file,)* concat!($name, "/chunks"), "gemm/work", "gemm/tiled"]),
            vector: kernel!($name, "vector", [$($file,)* concat!($name, "/chunks"), "reduce/team", "gemm/vector"]),
            finish: kernel!($name, "finish", [$($file,)* "gemm/finish"]),
            variant: $variant,
            locate: $locate,
        }
    };
}

pub(in crate::kernel) use {kernel, kernels};

/// How a kernel loads its chunks. Each form beyond the first would make the generic pipelines of all layers larger.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::kernel) enum Loads {
    /// One load for each.
    Whole,
    /// A convolution's pixel is one quad of bytes, and a chunk is four taps.
    Narrow { transposed: bool },
    /// A transposed convolution runs by phases.
    Phased,
    /// A product's chunks may be gathered or cut short, and its rows may have their own scales.
    Irregular,
}

/// What a variant must know about its tensors.
#[derive(Clone, Copy)]
pub(in crate::kernel) struct Types {
    pub x: DType,
    pub weights: DType,
    pub y: DType,
    pub loads: Loads,
    /// Whether byte inputs meet weights that may have zero points.
    pub asymmetric: bool,
    pub post_op: PostOp,
    /// Whether the kernel finds the range of its results.
    pub measures: bool,
}

impl Types {
    /// Gives a WGSL kernel its types and its epilogue.
    pub fn apply(self, variant: Variant) -> Variant {
        self.with_epilogue(variant.element("x", self.x).element("w", self.weights).element("y", self.y))
    }

    fn with_epilogue(self, variant: Variant) -> Variant {
        self.with_post_op(variant.constant("ASYMMETRIC", self.asymmetric))
    }

    fn with_post_op(self, variant: Variant) -> Variant {
        let number: u32 = match self.post_op {
            PostOp::None => 0,
            PostOp::Add(_) => 1,
            PostOp::Quantize => 2,
            PostOp::Gate(_) => 3,
        };
        variant.constant("POST_OP", number)
    }
}

impl Kernels {
    /// The variant of any kernel but the direct one, without its loads.
    pub fn common_variant(&'static self, algorithm: Algorithm, types: Types) -> Variant {
        let tiled = |kernel: &'static Kernel| {
            let sizes =
                ["TILE_M", "TILE_N", "CHUNKS"].into_iter().zip(algorithm.tile().into_iter().flatten());
            sizes.fold(kernel.variant(), |variant, (name, size)| variant.constant(name, size as u32))
        };
        let native = |variant: Variant, threads: u32| {
            let is_y = |&dtype: &DType| dtype == types.y.stored();
            let y_type = STORED_TYPES.iter().position(is_y).expect("every type is stored as one");
            types.with_epilogue(variant.constant("THREADS", threads).constant("Y_TYPE", y_type as u32))
        };
        let bytes = types.x.is_byte();
        let chunked = |variant: Variant| {
            types.apply(variant).with(if bytes { wgsl!("gemm/bytes") } else { wgsl!("gemm/floats") })
        };

        match algorithm {
            Algorithm::Matrix(tile) => {
                let kernel = match bytes {
                    true => tiled(&self.matrix),
                    false => tiled(&self.matrix_f16).constant("WIDEN_WEIGHTS", types.weights.is_byte()),
                };
                let variant =
                    tile.constants().into_iter().fold(kernel, |all, (name, value)| all.constant(name, value));
                native(variant, tile.threads())
            }
            Algorithm::WgslMatrix(tile, _) if bytes => {
                chunked(tile.configure(self.wgsl_matrix.variant())).with(wgsl!("gemm/widen_q8"))
            }
            Algorithm::WgslMatrix(tile, _) => {
                types.apply(tile.configure(self.wgsl_matrix.variant())).with(wgsl!("gemm/halves"))
            }
            Algorithm::Dot(tile) => native(tiled(&self.dot).constant("ROWS", tile.rows), tile.threads()),
            Algorithm::Tiled(tile) => chunked(tiled(&self.tiled).constant("ROWS", tile.rows)),
            Algorithm::Vector => chunked(self.vector.variant().constant("LANES", VECTOR_LANES as u32)),
            Algorithm::Direct { .. } => unreachable!("only a convolution has it, and makes its own variant"),
        }
    }

    /// The variant that adds up split sums.
    pub(super) fn finishing(&'static self, types: Types) -> Variant {
        let x = if types.x.is_byte() { DType::I8 } else { DType::F32 };
        (self.locate)(
            types.with_post_op(self.finish.variant().element("x", x).element("y", types.y)),
            types.loads,
        )
    }

    /// Every variant, with the tiles that these capabilities allow and the geometry's `own` algorithms. `loads` lists the
    /// forms that it has.
    pub fn variants(&'static self, caps: &Caps, own: &[Algorithm], loads: &[Loads]) -> Vec<Variant> {
        let tiles = DotTile::all(caps);
        let untiled = own.iter().copied().chain([Algorithm::Vector]);
        let in_wgsl: Vec<_> = tiles.clone().map(Algorithm::Tiled).chain(untiled).collect();
        let on_matrices = |units, bytes: bool| {
            MatrixTile::all(caps, units).map(Algorithm::Matrix).chain(Algorithm::wgsl_matrices(caps, bytes))
        };

        let add = PostOp::Add(Clamp::NONE);
        let of_floats = [
            (DType::F32, PostOp::None),
            (DType::F16, PostOp::None),
            (DType::F32, add),
            (DType::F32, ANY_GATE),
            (DType::I8, PostOp::Quantize),
        ];
        let of_bytes = [(DType::I32, PostOp::None), (DType::I8, PostOp::None), (DType::I8, add)];
        let mut variants = Vec::new();
        let mut list = |types: Types, special: &mut dyn Iterator<Item = Algorithm>| {
            let algorithms = in_wgsl.iter().copied().chain(special);
            variants.extend(algorithms.map(|algorithm| (self.variant)(algorithm, types)));
            variants.push(self.finishing(types));
        };
        for (y, post_op) in of_floats.into_iter().chain(of_bytes) {
            for (&loads, asymmetric) in loads.iter().flat_map(|loads| [(loads, false), (loads, true)]) {
                let types = Types {
                    x: DType::I8,
                    weights: DType::I8,
                    y,
                    loads,
                    asymmetric,
                    post_op,
                    measures: false,
                };
                list(types, &mut tiles.clone().map(Algorithm::Dot).chain(on_matrices(caps.matrix, true)));
            }
        }
        for (x, (y, post_op)) in FLOAT_TYPES.into_iter().flat_map(|x| of_floats.map(|result| (x, result))) {
            for weights in [DType::F32, DType::F16, DType::I8] {
                let suits_units = x == DType::F16 && weights != DType::F32;
                for &loads in loads.iter().filter(|loads| !matches!(loads, Loads::Narrow { .. })) {
                    let types = Types { x, weights, y, loads, asymmetric: false, post_op, measures: false };
                    list(types, &mut on_matrices(caps.half_matrix, false).filter(|_| suits_units));
                }
            }
        }
        variants
    }
}
