//! Top-k, and drawing tokens.

use tensor8::{Program, Sampling, Tensor};

use crate::support::{self, assert_error, tensor};

#[test]
fn topk_is_a_stable_sort_at_the_edges_of_its_runs() {
    support::on_both_wgsl_paths(|device| {
        let rng = &mut fastrand::Rng::with_seed(1);
        for (length, k) in [(1, 1), (255, 255), (256, 7), (257, 257), (2048, 300), (2049, 2049), (16_500, 40)]
        {
            let x = Vec::from_iter((0..2 * length).map(|_| rng.i32(-500..500)));
            let sorted = x.chunks(length).flat_map(|row| {
                let mut order = Vec::from_iter(row.iter().copied().zip(0..));
                order.sort_by_key(|&(value, _)| -value);
                order.into_iter().take(k)
            });
            let (expected, integers): ((Vec<i32>, Vec<i32>), _) =
                (sorted.unzip(), tensor(device, &x, [2, length]));
            let (values, positions) = integers.topk(k, 1).unwrap();
            assert_eq!((values.to_vec().unwrap(), positions.to_vec().unwrap()), expected, "{k} of {length}");
            let floats = integers.mul(0.5).unwrap().transpose(0, 1).unwrap();
            assert_eq!(
                floats.topk(k, 0).unwrap().1.transpose(0, 1).unwrap().to_vec::<i32>().unwrap(),
                expected.1,
                "{k} of {length}"
            );
        }
    });
}

#[test]
fn topk_of_special_values_and_of_none() {
    let x = tensor(support::device(), &[-0.0, f32::NEG_INFINITY, 0.0, f32::INFINITY, -f32::NAN, -1.0], [6]);
    assert_eq!(x.topk(6, 0).unwrap().1.to_vec::<i32>().unwrap(), [4, 3, 0, 2, 5, 1]);
    assert_eq!(x.topk(0, 0).unwrap().1.shape(), [0]);
    assert_eq!(
        tensor(support::device(), &[7u8, 200, 0], [3]).topk(2, 0).unwrap().0.to_vec::<u8>().unwrap(),
        [200, 7]
    );
    assert_error(x.topk(7, 0), "topk", &["k is 7", "6 positions"]);
}

/// How often each of `tokens` is drawn. They have probabilities 0.1, 0.4, 0.2 and 0.3 among 600 masked ones.
fn frequencies(device: &tensor8::Device, sampling: &Sampling) -> [f64; 4] {
    const DRAWS: usize = 1500;
    let (tokens, mut logits) = ([0, 300, 301, 599], [f32::NEG_INFINITY; 600]);
    tokens.iter().zip([1f32, 4.0, 2.0, 3.0]).for_each(|(&token, weight)| logits[token] = weight.ln() + 50.0);
    let rows = tensor(device, &logits, [600]).broadcast_to([DRAWS, 600]).unwrap();
    let drawn = rows.sample(sampling, &tensor(device, &[3], [])).unwrap().to_vec::<i32>().unwrap();
    assert!(
        drawn.iter().all(|&token| tokens.contains(&(token as usize))),
        "a masked token was drawn with {sampling:?}"
    );
    tokens.map(|token| drawn.iter().filter(|&&own| own as usize == token).count() as f64 / DRAWS as f64)
}

#[test]
fn draws_follow_the_distribution_that_the_options_leave() {
    let all = Sampling::new().seed(9);
    let cases = [
        (all.clone(), [1.0, 4.0, 2.0, 3.0]),
        (all.clone().temperature(0.5), [1.0, 16.0, 4.0, 9.0]),
        (all.clone().temperature(0.0), [0.0, 1.0, 0.0, 0.0]),
        (all.clone().temperature(1e-40), [0.0, 1.0, 0.0, 0.0]),
        (all.clone().top_k(3), [0.0, 4.0, 2.0, 3.0]),
        (all.clone().top_p(0.65), [0.0, 4.0, 0.0, 3.0]),
        (all.clone().top_k(2).top_p(0.55), [0.0, 1.0, 0.0, 0.0]),
    ];
    for (sampling, weights) in cases {
        for (found, weight) in frequencies(support::device(), &sampling).into_iter().zip(weights) {
            let expected = weight / weights.iter().sum::<f64>();
            assert!(
                (found - expected).abs() <= 0.045f64.min(expected),
                "{found} for {expected} with {sampling:?}"
            );
        }
    }
}

#[test]
fn the_seed_and_the_counter_decide_the_draw_on_every_path() {
    let sequences = std::sync::Mutex::new(Vec::new());
    support::on_both_wgsl_paths(|device| {
        let (logits, counter) =
            (tensor(device, &[0f32; 1024], [1024]), |count: i32| tensor(device, &[count], []));
        let sequence = |seed: u64| {
            let draw = |[counter]: [Tensor; 1]| logits.sample(&Sampling::new().seed(seed), &counter);
            let program = Program::trace([counter(0).spec()], draw).unwrap();
            [0, 1, 0].map(|count| program.run([&counter(count)]).unwrap().to_vec::<i32>().unwrap()[0])
        };
        let own = sequence(1);
        assert!(
            own[0] == own[2] && own[0] != own[1] && own != sequence(2) && own != sequence(1 + (1 << 32)),
            "{own:?}"
        );
        sequences.lock().unwrap().push(own);
    });
    assert!(sequences.into_inner().unwrap().windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn errors() {
    let (x, counter) = (tensor(support::device(), &[0f32; 2], [2]), tensor(support::device(), &[0], []));
    assert_error(x.sample(&Sampling::new().temperature(-1.0), &counter), "sample", &["temperature -1"]);
    assert_error(x.sample(&Sampling::new().top_p(0.0), &counter), "sample", &["top_p is 0"]);
    assert_error(x.sample(&Sampling::new().top_k(0), &counter), "sample", &["top_k is 0"]);
    assert_error(x.sample(&Sampling::new(), &x), "sample", &["counter", "f32 [2]"]);
    assert_error(x.slice(0, ..0).unwrap().sample(&Sampling::new(), &counter), "sample", &["no token"]);
}
