//! Runs that submit command buffers which were encoded ahead.

use std::time::Duration;

use tensor8::{
    Device, Program, Result, Specialization, Tensor,
    internals::{self, TestHooks as _},
};

use crate::support::{Host, builder, child, random_graph::Graph, seeds, tensor};

const LAYERS: i32 = 100;

/// Adds [`LAYERS`] to a `[2, 3]` tensor, with a dispatch for each.
fn chain(device: &Device) -> Program {
    let x = input(device, 0);
    let layers = |inputs: &[Tensor]| (0..LAYERS).try_fold(inputs[0].clone(), |x, _| x.add(1));
    Program::builder().fuse(false).trace(&[x.spec()], layers).unwrap()
}

fn input(device: &Device, value: i32) -> Tensor {
    tensor(device, &[value; 6], [2, 3])
}

fn generic_device() -> Device {
    builder().specialization(Specialization::Never).open().unwrap()
}

/// `TENSOR8_TEST_GRAPHS` sets how many.
#[test]
fn random_graphs_give_the_same_bytes_encoded_ahead_or_at_the_call() {
    let count = std::env::var("TENSOR8_TEST_GRAPHS").map_or(seeds(8).end, |count| count.parse().unwrap());
    let ahead = generic_device();
    let at_the_call = builder().specialization(Specialization::Never).no_encoding_ahead().open().unwrap();
    for seed in 0..count {
        let graph = Graph::random(seed);
        // Copies of the graph make the program long enough for chunks. Each copy starts from a dispatch's result,
        // since a dispatch that binds an input or an output is always encoded at the call.
        let copies = |x: Tensor| -> Result<Vec<Tensor>> {
            let mut outputs = Vec::new();
            for _ in 0..4 {
                let start = (0..4).try_fold(x.clone(), |x, _| x.slice_step(3, .., -1)?.relu())?;
                let values = graph.evaluate(&start)?;
                outputs.extend(graph.outputs.iter().map(|&index| values[index].clone()));
            }
            Ok(outputs)
        };
        let [found, expected] = [&ahead, &at_the_call].map(|device| {
            let mut x = graph.nodes[0].expected.clone();
            let spec = x.upload(device).spec();
            let program = Program::builder().fuse(seed % 2 == 0).trace(&[spec], |x| copies(x[0].clone()));
            let program = program.unwrap();
            let runs = Vec::from_iter((0..4).map(|_| {
                x.values.rotate_left(1);
                internals::finish_encoding_ahead(device);
                program.run([&x.upload(device)]).unwrap()
            }));
            let reads = Vec::from_iter(runs.iter().flatten().map(Host::start_reading));
            Vec::from_iter(reads.into_iter().flat_map(|values| values()).map(f64::to_bits))
        });
        assert!(found == expected, "seed {seed}");
    }
    let submitted_ahead = [&ahead, &at_the_call].map(internals::finish_encoding_ahead);
    assert!(submitted_ahead[0] >= count && submitted_ahead[1] == 0, "{submitted_ahead:?}");
}

#[test]
fn results_stay_the_callers_own() {
    let device = generic_device();
    let program = chain(&device);
    let outputs = Vec::from_iter((0..10).map(|value| {
        internals::finish_encoding_ahead(&device);
        program.run([&input(&device, value)]).unwrap()
    }));
    assert!(internals::finish_encoding_ahead(&device) >= 8);
    drop(program);
    for (value, output) in (0..).zip(outputs) {
        assert_eq!(output.to_vec::<i32>().unwrap(), [value + LAYERS; 6]);
    }
}

#[test]
fn runs_keep_their_order_among_direct_calls_and_other_programs() {
    let device = generic_device();
    let (first, second, mut x) = (chain(&device), chain(&device), input(&device, 0));
    for _ in 0..6 {
        x = second.run([&first.run([&x]).unwrap().neg().unwrap()]).unwrap().add(&input(&device, 7)).unwrap();
        x = first.run([&x]).unwrap().neg().unwrap();
        internals::finish_encoding_ahead(&device);
    }
    assert_eq!(x.to_vec::<i32>().unwrap(), [-6 * (7 + LAYERS); 6]);
}

/// Specialized pipelines arrive meanwhile, and replace what was encoded with the generic ones.
#[test]
fn threads_share_a_long_program() {
    let device = builder().open().unwrap();
    let program = chain(&device);
    std::thread::scope(|scope| {
        for thread in 0..6 {
            let (device, program) = (&device, &program);
            scope.spawn(move || {
                for value in (0..20).map(|turn| 100 * thread + turn) {
                    let y = program.run([&input(device, value)]).unwrap();
                    assert_eq!(y.to_vec::<i32>().unwrap(), [value + LAYERS; 6]);
                }
            });
        }
    });
    assert!(internals::finish_encoding_ahead(&device) > 0);
}

/// The process must also end well, with a run encoded and never submitted.
#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "reads /proc")]
fn an_idle_program_uses_no_cpu() {
    if !child::is_this() {
        return child::assert_passes("replay::an_idle_program_uses_no_cpu");
    }
    let device = builder().open().unwrap();
    let program = chain(&device);
    for value in 0..4 {
        program.run([&input(&device, value)]).unwrap().to_vec::<i32>().unwrap();
        device.settle();
        internals::finish_encoding_ahead(&device);
    }
    assert!(internals::finish_encoding_ahead(&device) > 0);

    // For each thread of the crate.
    let busy_time = || {
        let ours = std::fs::read_dir("/proc/self/task").unwrap().filter_map(|thread| {
            let read = |name| std::fs::read_to_string(thread.as_ref().ok()?.path().join(name)).ok();
            read("comm").filter(|name| name.starts_with("tensor8"))?;
            read("stat")?.rsplit_once(") ").map(|(_, fields)| {
                // The user and system times, in ticks.
                fields.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>()
            })
        });
        Vec::from_iter(ours)
    };
    std::thread::sleep(Duration::from_millis(50));
    let before = busy_time();
    std::thread::sleep(Duration::from_millis(500));
    assert!(!before.is_empty() && busy_time() == before, "{before:?} ticks grew to {:?}", busy_time());
    std::mem::forget(program);
}
