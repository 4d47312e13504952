//! Random graphs: called directly and planned, on every path and in pieces, against the CPU.

use std::{sync::Mutex, thread};

use tensor8::{Device, Program, Specialization, Tensor};

use crate::support::{
    Host, assert_close, assert_variants_are_listed, builder, on_cramped_devices, on_every_path,
    random_graph::Graph, seeds, specialized_on_every_path,
};

pub fn check(graph: &Graph, seed: u64, device: &Device) {
    let names = Vec::from_iter(graph.nodes.iter().map(|node| node.name));
    let fail = |error| -> ! { panic!("seed {seed}, {names:?}, {device:?}: {error}") };

    let input = graph.nodes[0].expected.upload(device);
    let direct = graph.evaluate(&input).unwrap_or_else(|error| fail(error));

    let outputs =
        |values: Vec<Tensor>| Vec::from_iter(graph.outputs.iter().map(|&index| values[index].clone()));
    let program = Program::trace([input.spec()], |[x]| graph.evaluate(&x).map(outputs));
    // The second run finds the first one's values in its scratch.
    let planned = program.and_then(|program| program.run([&input]).and(program.run([&input])));
    let planned = planned.unwrap_or_else(|error| fail(error));

    let direct = direct.iter().enumerate().map(|(index, found)| ("direct", index, found));
    let results =
        direct.chain(graph.outputs.iter().zip(&planned).map(|(&index, found)| ("planned", index, found)));
    // All reads start before any is waited for, since a round trip to a GPU takes longer than these graphs.
    let reads = Vec::from_iter(results.map(|result| (result, Host::start_reading(result.2))));
    for ((how, index, found), values) in reads {
        let (node, context) =
            (&graph.nodes[index], format!("seed {seed}, {how}, node {index} of {names:?}, {device:?}"));
        let expected = &node.expected;
        assert_eq!((found.shape(), found.dtype()), (&expected.shape[..], expected.dtype), "{context}");
        let tolerance = |at: usize| node.tolerance * expected.values[at].abs().max(1.0);
        assert_close(&values(), &expected.values, tolerance, context);
    }
}

/// `TENSOR8_TEST_GRAPHS` sets how many.
#[test]
fn random_graphs_agree_everywhere() {
    let count = std::env::var("TENSOR8_TEST_GRAPHS").map_or(seeds(30).end, |count| count.parse().unwrap());
    let devices = Mutex::new(Vec::new());
    on_every_path(|device| devices.lock().unwrap().push(device.clone()));
    on_cramped_devices(|device| devices.lock().unwrap().push(device.clone()));
    // Only a device without poisoned buffers reuses one within a batch, as users' devices do.
    devices.lock().unwrap().push(builder().specialization(Specialization::Never).open().unwrap());
    let (devices, threads) = (devices.into_inner().unwrap(), thread::available_parallelism().unwrap().get());
    // One device at a time: a GPU takes longer to switch between two than to run a graph.
    for device in &devices {
        let remaining = Mutex::new(0..count);
        let work = || {
            for seed in std::iter::from_fn(|| remaining.lock().unwrap().next()) {
                check(&Graph::random(seed), seed, device);
            }
        };
        thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
        println!("{count} graphs are right on {device:?}");
    }
    devices.iter().for_each(assert_variants_are_listed);
}

#[test]
fn specialized_pipelines_agree_too() {
    for seed in seeds(6) {
        specialized_on_every_path(|device| check(&Graph::random(seed), seed, device));
    }
}
