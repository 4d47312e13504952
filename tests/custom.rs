//! A user's own WGSL kernels.

use tensor8::{DType, Device, ErrorKind, Kernel, Program, Quant, Tensor};

use crate::support::{assert_error, device, on_both_wgsl_paths, tensor};

/// Doubles `x`, and counts its positive values. It has no bounds check, and counts on zeroed memory.
const DOUBLE_AND_COUNT: &str = "
    @group(0) @binding(0) var<storage, read> x: array<f32>;
    @group(0) @binding(1) var<storage, read_write> doubled: array<f32>;
    @group(0) @binding(2) var<storage, read_write> counts: array<atomic<i32>>;

    @compute @workgroup_size(2)
    fn main(@builtin(global_invocation_id) id: vec3u) {
        let at = id.z * 2 + id.x;
        doubled[at] = 2 * x[at];
        if x[at] > 0 { atomicAdd(&counts[0], 1); }
        atomicMax(&counts[1], i32(arrayLength(&x)));
    }";

const COPY: &str = "
    @group(0) @binding(0) var<storage, read> x: array<u32>;
    @group(0) @binding(1) var<storage, read_write> y: array<u32>;

    @compute @workgroup_size(1)
    fn main(@builtin(global_invocation_id) id: vec3u) { y[id.x] = x[id.x]; }";

fn copy(device: &Device, from: DType, to: DType) -> Kernel {
    Kernel::new(device, "copy", COPY, &[from], &[to]).unwrap()
}

#[test]
fn a_kernel_gives_several_results_directly_and_in_a_program() {
    on_both_wgsl_paths(|device| {
        let kernel =
            Kernel::new(device, "count", DOUBLE_AND_COUNT, &[DType::F32], &[DType::F32, DType::I32]).unwrap();
        let function = |[x]: [Tensor; 1]| {
            let results = kernel.run([&x.sub(1.0)?], [vec![2, 3], vec![2]], [1, 1, 3])?;
            Ok::<_, tensor8::Error>([results[0].add(0.5)?, results[1].add(0)?])
        };
        let x = tensor(device, &[0.0f32, 1.0, 2.0, 3.0, 4.0, 5.0], [6]);
        let program = Program::trace([x.spec()], function).unwrap();
        for [y, counts] in [function([x.clone()]), program.run([&x]), program.run([&x])].map(Result::unwrap) {
            assert_eq!(
                (y.shape(), y.to_vec::<f32>().unwrap()),
                (&[2, 3][..], vec![-1.5, 0.5, 2.5, 4.5, 6.5, 8.5])
            );
            assert_eq!(counts.to_vec::<i32>().unwrap(), [4, 6]);
        }
    });
}

#[test]
fn a_kernel_sees_row_major_values_with_their_own_bits() {
    let bytes = [0u8, 127, 128, 255, 1, 2, 3, 200];
    let words = [0, 4].map(|at| i32::from_le_bytes(std::array::from_fn(|index| bytes[at + index])));
    let x = tensor(device(), &bytes, [1, 2, 2, 2]).with_quant(Quant::u8(0.5, 3)).unwrap();
    // A pooling leaves its result with the channels last.
    let x = x.max_pool2d(&tensor8::Pool2d::new(1)).unwrap();
    let seen = copy(device(), DType::U8, DType::I32).run([&x], [[2]], [2, 1, 1]).unwrap();
    assert_eq!(seen[0].to_vec::<i32>().unwrap(), words);
    let back = copy(device(), DType::I32, DType::U8).run(&seen, [[8]], [2, 1, 1]).unwrap();
    assert_eq!(back[0].to_vec::<u8>().unwrap(), bytes);
    let flags = copy(device(), DType::I32, DType::Bool).run(&seen, [[8]], [1, 1, 1]).unwrap();
    assert_eq!(flags[0].cast(DType::I32).unwrap().to_vec::<i32>().unwrap(), [0, 1, 1, 1, 0, 0, 0, 0]);
}

#[test]
fn a_kernel_that_overruns_its_result_damages_nothing() {
    // The test device fails the read if the guard behind a buffer has changed.
    let x = tensor(device(), &[7i32; 500], [500]);
    let y = copy(device(), DType::I32, DType::I32).run([&x], [[3]], [500, 1, 1]).unwrap();
    assert_eq!(y[0].to_vec::<i32>().unwrap(), [7; 3]);
}

#[test]
fn bad_kernels_and_bad_calls_are_errors() {
    let sources = [
        (COPY.replace("x[id.x]", "z[id.x]"), "`z`"),
        (COPY.replace("binding(1)", "binding(5)"), "binding"),
        (COPY.replace("read>", "read_write>"), "binding"),
        (COPY.replace("main", "other"), "main"),
    ];
    for (source, word) in sources {
        let outcome = Kernel::new(device(), "broken", &source, &[DType::I32], &[DType::I32]);
        assert_eq!(outcome.as_ref().unwrap_err().kind(), ErrorKind::Shader, "{outcome:?}");
        assert_error(outcome, "Kernel::new", &["broken", word]);
    }
    assert_error(Kernel::new(device(), "none", COPY, &[], &[DType::I32]), "Kernel::new", &["0 inputs"]);

    let (kernel, x) = (copy(device(), DType::I32, DType::I32), tensor(device(), &[1], [1]));
    assert_error(
        kernel.run([&tensor(device(), &[1f32], [1])], [[1]], [1; 3]),
        "Kernel::run",
        &["copy", "F32"],
    );
    assert_error(kernel.run([&x], [[1], [1]], [1; 3]), "Kernel::run", &["1 results, not 2"]);
    assert_error(kernel.run([&x], [[0]], [1; 3]), "Kernel::run", &["empty shape [0]"]);
    assert_error(kernel.run([&x], [[1]], [1, u32::MAX, 1]), "Kernel::run", &["4294967295"]);
    assert_eq!(kernel.run([&x], [[1]], [1; 3]).unwrap()[0].to_vec::<i32>().unwrap(), [1]);
}
