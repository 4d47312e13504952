//! The buffer pool, and the bounds on all that a device keeps.

use tensor8::{Conv2d, DType, Device, Program, ShaderPath, Specialization, internals};

use crate::support::{builder, child, resident_kibibytes, tensor};

/// Unlike the other tests' devices, these recycle buffers within a batch, as users' do.
fn plain_devices() -> [Device; 2] {
    [ShaderPath::Portable, ShaderPath::Native].map(|path| builder().max_path(path).open().unwrap())
}

#[test]
fn an_upload_never_lands_under_a_pending_dispatch() {
    for device in plain_devices() {
        let a = tensor(&device, &[1.0f32; 100], [100]);
        let doubled = a.add(&a).unwrap();
        drop(a);
        let b = tensor(&device, &[5.0f32; 100], [100]);
        assert_eq!(doubled.to_vec::<f32>().unwrap(), [2.0; 100]);
        assert_eq!(b.to_vec::<f32>().unwrap(), [5.0; 100]);
    }
}

#[test]
fn a_long_chain_spans_batches_and_reuses_its_buffers() {
    for device in plain_devices() {
        let one = tensor(&device, &[1; 1000], [1000]);
        let total = (0..700).fold(one.clone(), |total, _| total.add(&one).unwrap());
        assert_eq!(total.to_vec::<i32>().unwrap(), [701; 1000]);
        assert!(device.allocated_bytes() < 4 * 4096, "{} bytes", device.allocated_bytes());
    }
}

#[test]
fn memory_levels_off() {
    for (device, reads) in plain_devices().into_iter().zip([true, false]) {
        let weights = tensor(&device, &[1i8; 8], [1, 8, 1, 1]);
        let run = |turns: std::ops::Range<i32>| {
            for turn in turns {
                let x = tensor(&device, &[turn as i8; 32], [1, 8, 2, 2]);
                let conv = Conv2d::new().bias(&tensor(&device, &[turn], [1])).output_dtype(DType::I32);
                let y = x.conv2d(&weights, &conv).unwrap();
                if reads {
                    assert_eq!(y.to_vec::<i32>().unwrap(), [8 * i32::from(turn as i8) + turn; 4]);
                }
            }
            device.allocated_bytes()
        };
        let (early, late) = (run(0..1000), run(1000..5000));
        assert!(late <= early + early / 4, "{early} bytes grew to {late}");
    }
}

/// What a driver holds shows only in the memory of the whole process, so this test runs itself again alone.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn the_drivers_memory_levels_off_without_push_constants() {
    if !child::is_this() {
        return child::assert_passes("memory::the_drivers_memory_levels_off_without_push_constants");
    }
    let device =
        builder().max_path(ShaderPath::Portable).specialization(Specialization::Never).open().unwrap();
    let x = tensor(&device, &[1i8; 21 * 8 * 8], [1, 21, 8, 8]);
    let weights = tensor(&device, &[1i8; 10 * 21 * 9], [10, 21, 3, 3]);
    let run = |turns: i32| {
        for turn in 0..turns {
            let conv = Conv2d::new().bias(&tensor(&device, &[turn as f32; 10], [10]));
            let y = x.conv2d(&weights, &conv.output_dtype(DType::F32)).unwrap();
            assert_eq!(y.to_vec::<f32>().unwrap(), [(21 * 9 + turn) as f32; 10 * 6 * 6]);
        }
        resident_kibibytes()
    };
    let (early, late) = (run(50), run(400));
    assert!(early > 0 && late < early + (8 << 10), "{early} KiB grew to {late}");
}

#[test]
fn a_caller_who_never_reads_is_slowed_down() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    // A sum over a broadcast takes any device longer than it takes the host to submit.
    let x = tensor(&device, &[1.0f32; 1 << 10], [1 << 10]);
    let slow =
        Program::trace([x.spec()], |[x]| x.reshape([1 << 10, 1])?.matmul(&x.reshape([1, 1 << 10])?)?.sum(0));
    let (slow, mut most) = (slow.unwrap(), 0);
    let mut y = x.clone();
    for _ in 0..600 {
        y = slow.run([&x]).unwrap();
        device.flush().unwrap();
        most = most.max(internals::submissions_in_flight(&device));
    }
    assert_eq!(y.to_vec::<f32>().unwrap(), [1024.0; 1 << 10]);
    assert!(most <= 258, "{most} submissions were in flight");
}

#[test]
fn constants_are_bounded_by_their_bytes() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    let rows = 1 << 18;
    let x = tensor(&device, &vec![3i8; rows], [rows, 1]);
    // Each quantization is a constant of two mebibytes.
    for turn in 1..=48 {
        let quant = tensor8::Quant::per_axis(DType::I8, 0, &vec![turn as f32; rows], &vec![0; rows]);
        let reals = x.with_quant(quant).unwrap().dequantize().unwrap();
        assert_eq!(reals.to_vec::<f32>().unwrap()[rows - 1], 3.0 * turn as f32);
    }
    assert!(device.allocated_bytes() < 32 << 20, "{} bytes", device.allocated_bytes());
}

#[test]
fn trim_frees_all_that_is_not_in_use() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    let (x, weights) =
        (tensor(&device, &[1i8; 8 * 16], [1, 8, 4, 4]), tensor(&device, &[2i8; 8 * 9], [1, 8, 3, 3]));
    let program = Program::trace([x.spec()], |[x]| x.conv2d(&weights, &Conv2d::new())?.sum([2, 3])).unwrap();
    let pending = program.run([&x]).unwrap();
    let in_use = device.allocated_bytes();
    for _ in 0..2 {
        tensor(&device, &vec![0.0f32; 1 << 20], [1 << 20]).neg().unwrap().to_vec::<f32>().unwrap();
    }
    assert!(device.allocated_bytes() >= 8 << 20 && internals::staging_bytes(&device) >= 4 << 20);

    device.trim().unwrap();
    assert!(device.allocated_bytes() <= in_use && internals::staging_bytes(&device) == 0);
    for y in [pending, program.run([&x]).unwrap()] {
        assert_eq!(y.to_vec::<f32>().unwrap(), [4.0 * 144.0]);
    }
    drop((program, x, weights));
    device.trim().unwrap();
    assert_eq!(device.allocated_bytes(), 0);
}
