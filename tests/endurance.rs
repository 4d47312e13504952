//! Long runs, and ten times the work. Times and the host's memory mean something only in a process that does nothing
//! else, so they are judged when `TENSOR8_TEST_ALONE` is set, which also lengthens the soak.

use std::{
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;
use tensor8::{DType::I8, Device, Specialization, onnx::Model};

use crate::{
    reference::conv::Geometry,
    support::{
        Host, builder,
        onnx_file::{Graph, INT8, INT32, ints},
        resident_kibibytes,
    },
};

const CHANNELS: usize = 16;

fn is_alone() -> bool {
    std::env::var_os("TENSOR8_TEST_ALONE").is_some()
}

/// An image `x`, and weights `w` for a 3x3 layer.
fn image_and_weights(output: i64) -> (Graph, Host) {
    let weights = Host::random(&mut Rng::with_seed(0), I8, &[CHANNELS, CHANNELS, 3, 3]);
    let bytes = Vec::from_iter(weights.values.iter().map(|&value| value as i8));
    let graph = Graph::default().input("x", INT8, &["n", "16", "h", "w"]).output("y", output);
    (graph.constant("w", INT8, &[16, 16, 3, 3], &bytes), weights)
}

#[test]
fn threads_run_a_model_on_changing_sizes_and_memory_levels_off() {
    const THREADS: u64 = 8;
    const ROUNDS: u64 = 10;
    let inferences = if is_alone() { 100_000 } else { 800 };
    let device =
        builder().specialization(if is_alone() { Specialization::Background } else { Specialization::Never });
    let (device, (graph, weights)) = (device.open().unwrap(), image_and_weights(INT32));
    let graph = graph.node("c = ConvInteger x w", &[ints("pads", &[1; 4])]).nodes(&["y = Abs c"]);
    let model = Model::from_bytes(&device, graph.file(17)).unwrap();

    // More sizes than a model keeps programs for.
    let cases = Vec::from_iter((0..24).map(|index| {
        let geometry = Geometry::same(&[3 + index / 4, 4 + index % 4], &[3, 3], [1, CHANNELS, CHANNELS]);
        let x = Host::random(&mut Rng::with_seed(index as u64), I8, &geometry.input_shape());
        let expected =
            Vec::from_iter(geometry.sums(&x.values, &weights.values).iter().map(|(sum, _)| sum.abs()));
        (x, expected)
    }));
    let work = |seed: u64| {
        let rng = &mut Rng::with_seed(seed);
        for _ in 0..inferences / THREADS / ROUNDS {
            let (x, expected) = &cases[rng.usize(..cases.len())];
            assert!(Host::read(&model.run([("x", &x.upload(&device))]).unwrap()[0]) == *expected, "{x:?}");
        }
    };
    let levels = Vec::from_iter((0..ROUNDS).map(|round| {
        thread::scope(|scope| {
            (0..THREADS).for_each(|thread| drop(scope.spawn(move || work(round * THREADS + thread))))
        });
        [device.allocated_bytes() >> 10, resident_kibibytes()]
    }));
    println!("{inferences} inferences; KiB on the device and the host after each tenth: {levels:?}");
    let ([device_half, host_half], [device_end, host_end]) = (levels[4], levels[9]);
    assert!(device_end <= 2 * device_half, "{levels:?}");
    assert!(!is_alone() || host_end <= host_half + host_half / 20, "{levels:?}");
}

/// The time to load and plan a chain of layers, the time of a run, and the device's memory.
fn measure(device: &Device, [batch, height, layers]: [usize; 3]) -> [f64; 3] {
    let mut graph =
        image_and_weights(INT8).0.scalar("s", 0.5).scalar("t", 0.002).constant("z", INT8, &[], &[0i8]);
    let name = |layer: usize| {
        if layer == 0 {
            "x".to_owned()
        } else if layer == layers {
            "y".to_owned()
        } else {
            format!("v{layer}")
        }
    };
    for layer in 0..layers {
        let line = format!("{} = QLinearConv {} s z w t z s z", name(layer + 1), name(layer));
        graph = graph.node(&line, &[ints("pads", &[1; 4])]);
    }
    let x =
        Host::random(&mut Rng::with_seed(0), I8, &[batch, CHANNELS, height, if is_alone() { 64 } else { 8 }])
            .upload(device);
    let timed = |work: &dyn Fn()| {
        let start = Instant::now();
        work();
        device.synchronize().unwrap();
        start.elapsed()
    };
    let load = || {
        let model = Model::from_bytes(device, graph.file(17)).unwrap();
        (tensor8::internals::onnx_program(&model, &[("x", &x)]).unwrap(), model)
    };
    let (program, _) = load();
    let least = |work: &dyn Fn()| {
        (0..if is_alone() { 5 } else { 1 }).map(|_| timed(work)).min().unwrap_or(Duration::MAX)
    };
    let times =
        [least(&|| drop(load())), least(&|| drop(program.run([&x]).unwrap()))].map(|time| time.as_secs_f64());
    let memory = program.memory();
    [times[0], times[1], (memory.activations + memory.constants + memory.outputs) as f64]
}

#[test]
fn time_and_memory_grow_in_step_with_the_work() {
    let device = builder().specialization(Specialization::Never).open().unwrap();
    let usual = if is_alone() { [8, 64, 200] } else { [1, 8, 4] };
    let base = measure(&device, usual);
    for (index, what) in ["batch", "height", "layers"].into_iter().enumerate() {
        let mut larger = usual;
        larger[index] *= 10;
        let found = measure(&device, larger);
        let [planning, running, memory] = [0, 1, 2].map(|index| found[index] / base[index]);
        println!(
            "ten times the {what}: {planning:.1}x to plan, {running:.1}x to run, {memory:.1}x the memory"
        );
        assert!(memory < 12.0 && (!is_alone() || planning.max(running) < 15.0), "{what}");
    }
}
