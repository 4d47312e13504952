//! The random operators' distributions and seeds.

use tensor8::onnx::Model;

use crate::support::{
    Host, assert_close, device,
    onnx_file::{FLOAT, INT32, int, real},
    onnx_unary::{floats, from_to, output},
    tensor,
};

#[test]
fn random_numbers_follow_their_distribution_and_their_seed() {
    let x = tensor(device(), &vec![0.25f32; 1 << 16], [1 << 16]);
    for (operator, mean, variance) in
        [("RandomNormalLike", 0.0, 1.0), ("RandomUniformLike", 0.5, 1.0 / 12.0), ("Bernoulli", 0.25, 0.1875)]
    {
        let two_runs = |seed: f32| {
            let graph = floats().node(&format!("y = {operator} x"), &[real("seed", seed)]);
            let model = Model::from_bytes(device(), graph.file(21)).unwrap();
            [(); 2].map(|()| Host::read(&model.run([("x", &x)]).unwrap()[0]))
        };
        let runs = two_runs(1.0);
        assert!(runs == two_runs(1.0) && runs[0] != runs[1] && runs[0] != two_runs(2.0)[0], "{operator}");
        let [first, second] = &runs;
        let average =
            |term: &dyn Fn(usize) -> f64| (1..first.len()).map(term).sum::<f64>() / first.len() as f64;
        let moments = [
            average(&|at| first[at]),
            average(&|at| (first[at] - mean).powi(2) / variance),
            average(&|at| (first[at] - mean) * (first[at - 1] - mean) / variance),
            average(&|at| (first[at] - mean) * (second[at] - mean) / variance),
        ];
        assert_close(&moments, &[mean, 1.0, 0.0, 0.0], |_| 0.02, operator);
    }
}

#[test]
fn multinomial_draws_each_class_as_often_as_its_probability() {
    const SAMPLES: usize = 1 << 14;
    let chances = [[0.5, 0.0, 0.375, 0.125], [0.0, 0.0, 0.0, 1.0f32]];
    let logits = Vec::from_iter(chances.as_flattened().iter().map(|chance| chance.ln() + 3.0));
    let graph = from_to(FLOAT, INT32)
        .node("y = Multinomial x", &[real("seed", 1.0), int("sample_size", SAMPLES as i64)]);
    let drawn = output(graph, 21, &logits, &[2, 4]).unwrap().to_vec::<i32>().unwrap();
    assert_eq!(drawn.len(), 2 * SAMPLES);
    for (row, chances) in drawn.chunks(SAMPLES).zip(chances) {
        for (class, chance) in (0..).zip(chances) {
            let share = row.iter().filter(|&&sample| sample == class).count() as f32 / SAMPLES as f32;
            assert!((share - chance).abs() <= 0.1 * chance, "class {class}: {share}, not {chance}");
        }
    }
}
