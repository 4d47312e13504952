//! When pipelines are compiled, and how many.

use std::time::{Duration, Instant};

use fastrand::Rng;
use tensor8::{
    Conv2d,
    DType::I8,
    Device, Program, Quant, Specialization, Tensor,
    internals::{self, TestHooks as _, pipeline_counts},
};

use crate::support::{Host, builder, child, full, tensor};

/// Three layers that one generic pipeline can serve.
fn layers(device: &Device) -> (Program, Tensor) {
    let rng = &mut Rng::with_seed(0);
    let x = Host::random(rng, I8, &[1, 16, 9, 9]).quantized(rng, None).upload(device);
    let weights = Host::random(rng, I8, &[16, 1, 3, 3]).upload(device);
    let layer = |x: Tensor, padding| {
        x.conv2d(&weights, &Conv2d::new().groups(16).padding(padding).output(Quant::i8(3.0, 5)))
    };
    (Program::trace([x.spec()], |[x]| (0..3).try_fold(x, layer)).unwrap(), x)
}

#[test]
fn every_choice_gives_the_same_bytes() {
    let results =
        [Specialization::Never, Specialization::Background, Specialization::UpFront].map(|choice| {
            let device = builder().specialization(choice).open().unwrap();
            let (program, x) = layers(&device);
            let (first, before) = (program.run([&x]).unwrap(), pipeline_counts(&device));
            assert_eq!(
                (before[1] >= 3, device.is_settled()),
                (choice == Specialization::UpFront, choice != Specialization::Background),
                "{choice:?}"
            );

            let first = first.to_vec::<i8>().unwrap();
            device.settle();
            assert!(device.is_settled());
            assert_eq!(program.run([&x]).unwrap().to_vec::<i8>().unwrap(), first, "{choice:?}");
            (first, pipeline_counts(&device)[1])
        });
    let [never, background, up_front] = results;
    assert_eq!((never.1, background.1), (0, up_front.1));
    assert!(never.0 == background.0 && never.0 == up_front.0);
}

#[test]
fn specialized_pipelines_take_over_unasked() {
    let device = builder().open().unwrap();
    let (program, x) = layers(&device);
    let (start, expected) = (Instant::now(), program.run([&x]).unwrap().to_vec::<i8>().unwrap());
    while !device.is_settled() {
        assert_eq!(program.run([&x]).unwrap().to_vec::<i8>().unwrap(), expected);
        assert!(start.elapsed() < Duration::from_secs(600), "the background compile never ended");
    }
    assert!(pipeline_counts(&device)[1] >= 3);
}

#[test]
fn a_generic_pipeline_is_compiled_from_the_second_geometry_on() {
    let device = builder().open().unwrap();
    let x = tensor(&device, &[3.0f32, 1.0, 2.0, 0.0], [1, 1, 4]);
    let trace =
        |size: usize| Program::trace([x.spec()], |[x]| x.max_pool1d(&tensor8::Pool1d::new(size))).unwrap();
    let (pairs, again) = (trace(2), trace(2));
    assert_eq!((pipeline_counts(&device)[0], device.is_settled()), (0, true));
    let triple = trace(3);
    assert_eq!((pipeline_counts(&device)[0], device.is_settled()), (1, false));
    for (program, expected) in [(pairs, &[3.0, 2.0][..]), (again, &[3.0, 2.0]), (triple, &[3.0])] {
        assert_eq!(program.run([&x]).unwrap().to_vec::<f32>().unwrap(), expected);
    }
}

#[test]
fn image_sizes_share_pipelines() {
    let device = builder().open().unwrap();
    let weights = tensor(&device, &[1i8; 8 * 8 * 9], [8, 8, 3, 3]);
    for size in 3..53 {
        let x = tensor(&device, &vec![1i8; 8 * size * size], [1, 8, size, size]);
        let y = x.conv2d(&weights, &Conv2d::new().output(Quant::i8(1.0, 0))).unwrap();
        assert_eq!(y.to_vec::<i8>().unwrap(), vec![72; 8 * (size - 2) * (size - 2)]);
    }
    device.settle();
    assert!(
        pipeline_counts(&device).iter().all(|&count| count <= 16),
        "{:?} pipelines",
        pipeline_counts(&device)
    );
}

/// The interpreter of elementwise formulas is the slowest kernel to compile, and on lavapipe each copy holds 75 MB.
#[test]
fn float_and_integer_formulas_share_a_pipeline() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    assert_eq!(tensor(&device, &[1.5f32], [1]).neg().unwrap().to_vec::<f32>().unwrap(), [-1.5]);
    let before = pipeline_counts(&device);
    assert_eq!(tensor(&device, &[3], [1]).neg().unwrap().to_vec::<i32>().unwrap(), [-3]);
    assert_eq!(pipeline_counts(&device), before);
}

#[test]
fn a_full_cache_evicts_pipelines_and_still_specializes_new_geometries() {
    let device = builder().limit_pipelines(1 << 20).open().unwrap();
    let (program, x) = layers(&device);
    let expected = program.run([&x]).unwrap().to_vec::<i8>().unwrap();
    let ones = tensor(&device, &[1.0f32; 400], [1, 4, 100]);
    let pool = |size: usize| ones.max_pool1d(&tensor8::Pool1d::new(size)).unwrap();
    (1..100).for_each(|size| drop(pool(size)));
    device.settle();
    assert!(internals::pipeline_slots(&device) <= 32, "{}", internals::pipeline_slots(&device));

    // A geometry that comes back gets a place, however full the cache is.
    let specialized_before = internals::specialized_in_background(&device);
    (0..2).for_each(|_| assert_eq!(pool(100).to_vec::<f32>().unwrap(), [1.0; 4]));
    device.settle();
    assert!(internals::specialized_in_background(&device) > specialized_before);
    assert_eq!(program.run([&x]).unwrap().to_vec::<i8>().unwrap(), expected);
}

/// Attention's two products, whose sizes follow the length.
#[test]
fn sequence_lengths_keep_the_pipelines_within_their_budget() {
    let [generic, specialized] = [Specialization::Never, Specialization::Background].map(|choice| {
        let device = builder().specialization(choice).limit_pipelines(4 << 20).open().unwrap();
        for length in 1..=if full() { 300 } else { 40 } {
            let x = tensor(&device, &vec![1.0f32; 2 * length * 8], [2, length, 8]);
            let y = x.matmul(&x.transpose(1, 2).unwrap()).unwrap().matmul(&x).unwrap();
            assert_eq!(y.to_vec::<f32>().unwrap(), vec![8.0 * length as f32; 2 * length * 8]);
        }
        internals::pipeline_slots(&device)
    });
    assert!(generic <= 16 && specialized <= 128, "{generic} and {specialized} pipelines");
}

/// The process must end well too, with the compiler's threads in the middle of their work.
#[test]
fn nothing_waits_for_the_compiler() {
    let busy_device = || {
        let device = builder().open().unwrap();
        let x = tensor(&device, &[1.0f32; 400], [1, 4, 100]);
        let pooled =
            (1..100).map(|size| x.max_pool1d(&tensor8::Pool1d::new(size)).unwrap()).collect::<Vec<_>>();
        assert_eq!(pooled.last().unwrap().to_vec::<f32>().unwrap(), [1.0; 4]);
        assert!(!device.is_settled());
        device
    };
    if child::is_this() {
        drop(busy_device());
        return std::mem::forget(busy_device());
    }
    child::assert_passes("specialization::nothing_waits_for_the_compiler");
}
