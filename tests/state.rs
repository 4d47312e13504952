//! The cache of keys and values, and rotary embeddings.

use fastrand::Rng;
use tensor8::{Attention, Device, ErrorKind, Pairing, Program, Result, Rotary, State, Tensor, f16};

use crate::support::{self, assert_close, assert_error, tensor};

fn values(x: &Tensor) -> Vec<f64> {
    x.to_vec::<f32>().unwrap().into_iter().map(f64::from).collect()
}

/// A sequence of tokens, each with its heads of queries, then of keys, then of values.
struct Case {
    heads: usize,
    key_heads: usize,
    features: usize,
    frequencies: Vec<f64>,
    pairing: Pairing,
    qkv: Vec<f32>,
}

impl Case {
    fn new([tokens, heads, key_heads, features, pairs]: [usize; 5], pairing: Pairing) -> Self {
        let rng = &mut Rng::with_seed(tokens as u64);
        let qkv = (0..tokens * (heads + 2 * key_heads) * features).map(|_| 4.0 * rng.f32() - 2.0).collect();
        Self {
            heads,
            key_heads,
            features,
            frequencies: (0..pairs).map(|pair| 0.7f64.powi(pair as i32)).collect(),
            pairing,
            qkv,
        }
    }

    fn all_heads(&self) -> usize {
        self.heads + 2 * self.key_heads
    }

    fn tokens(&self, device: &Device, first: usize, count: usize) -> Tensor {
        let width = self.all_heads() * self.features;
        tensor(device, &self.qkv[first * width..][..count * width], [count, self.all_heads(), self.features])
    }

    fn options(&self, device: &Device, positions: usize) -> Attention {
        let rotary = Rotary::new(device, &self.frequencies, positions, self.pairing);
        rotary.iter().fold(Attention::new().causal(), Attention::rotary)
    }

    fn split(&self, qkv: &Tensor) -> [Tensor; 3] {
        let [keys, values] = [self.heads, self.heads + self.key_heads].map(|start| start as isize);
        [qkv.slice(1, ..keys), qkv.slice(1, keys..values), qkv.slice(1, values..)].map(Result::unwrap)
    }

    fn step(&self, state: &State, qkv: &Tensor, options: &Attention) -> Result<Tensor> {
        let y = state.attend(1, self.split(qkv).each_ref(), options)?;
        state.advance(qkv.shape()[0]).map(|()| y)
    }

    fn head(&self, token: usize, head: usize) -> Vec<f64> {
        let own = &self.qkv[(token * self.all_heads() + head) * self.features..][..self.features];
        let mut turned = Vec::from_iter(own.iter().copied().map(f64::from));
        for (pair, frequency) in
            self.frequencies.iter().enumerate().filter(|_| head < self.heads + self.key_heads)
        {
            let [a, b] = if self.pairing == Pairing::Halves {
                [pair, pair + self.frequencies.len()]
            } else {
                [2 * pair, 2 * pair + 1]
            };
            let (sin, cos) = (token as f64 * frequency).sin_cos();
            (turned[a], turned[b]) = (turned[a] * cos - turned[b] * sin, turned[a] * sin + turned[b] * cos);
        }
        turned
            .into_iter()
            .map(|value| if head < self.heads { value } else { f16::from_f64(value).into() })
            .collect()
    }

    /// The attention of one token over the given earlier ones.
    fn expected(&self, token: usize, keys: impl Iterator<Item = usize> + Clone) -> Vec<f64> {
        let attend = |head: usize| {
            let (query, key_head) =
                (self.head(token, head), self.heads + head / (self.heads / self.key_heads));
            let (mut sums, mut total) = (vec![0.0; self.features], 0.0);
            for key in keys.clone() {
                let score: f64 = query.iter().zip(self.head(key, key_head)).map(|(q, k)| q * k).sum();
                let weight = (score / (self.features as f64).sqrt()).exp();
                sums.iter_mut()
                    .zip(self.head(key, key_head + self.key_heads))
                    .for_each(|(sum, value)| *sum += weight * value);
                total += weight;
            }
            sums.into_iter().map(move |sum| sum / total)
        };
        (0..self.heads).flat_map(attend).collect()
    }

    /// Feeds the tokens in pieces of these sizes, and checks both ends of each piece.
    fn check(&self, device: &Device, pieces: &[usize]) {
        let (capacity, width) = (pieces.iter().sum(), self.heads * self.features);
        let (state, options) = (
            State::new(device, [2, capacity, self.key_heads, self.features]).unwrap(),
            self.options(device, capacity),
        );
        for &count in pieces {
            let first = state.len();
            let found = values(&self.step(&state, &self.tokens(device, first, count), &options).unwrap());
            for token in [first, first + count - 1] {
                let context = format!("token {token} of {pieces:?}, with {} features", self.features);
                assert_close(
                    &found[(token - first) * width..][..width],
                    &self.expected(token, 0..=token),
                    |_| 3e-3,
                    context,
                );
            }
        }
    }
}

#[test]
fn a_prompt_gives_the_same_whole_in_parts_or_token_by_token() {
    support::on_every_path(|device| {
        let case = Case::new([70, 4, 2, 16, 8], Pairing::Neighbours);
        [&[70][..], &[31, 1, 33, 5], &[1; 5]].into_iter().for_each(|pieces| case.check(device, pieces));
    });
}

#[test]
fn heads_of_every_size_with_whole_partial_or_no_rotation() {
    support::on_both_wgsl_paths(|device| {
        for sizes in
            [[6, 1, 1, 8, 0], [6, 3, 1, 24, 3], [6, 2, 2, 64, 32], [6, 2, 1, 80, 10], [6, 1, 1, 256, 128]]
        {
            [Pairing::Halves, Pairing::Neighbours]
                .into_iter()
                .for_each(|pairing| Case::new(sizes, pairing).check(device, &[1, 3, 1, 1]));
        }
    });
}

#[test]
fn decoding_at_the_edges_of_tiles_and_splits() {
    support::specialized_on_every_path(|device| {
        Case::new([1030, 2, 1, 24, 12], Pairing::Halves).check(device, &[255, 1, 1, 1, 254, 1, 1, 511, 1, 1]);
    });
    // Beyond 8,192 keys a workgroup walks several tiles.
    Case::new([8500, 1, 1, 8, 4], Pairing::Halves).check(support::device(), &[8191, 1, 1, 1, 305, 1]);
}

#[test]
fn one_program_decodes_at_every_position_and_conversations_stay_apart() {
    let (device, case) = (support::device(), Case::new([6, 4, 2, 16, 8], Pairing::Halves));
    let options = case.options(device, 4);
    let [(state, step), (other, other_step)] = [(); 2].map(|()| {
        let state = State::new(device, [2, 4, 2, 16]).unwrap();
        let function = |[qkv]: [Tensor; 1]| {
            Ok([state.position()?, case.step(&state, &qkv, &options)?, state.position()?])
        };
        let step = Program::trace([case.tokens(device, 0, 1).spec()], function).unwrap();
        (state, step)
    });
    assert_eq!((state.len(), step.dispatch_count()), (0, 4), "tracing runs nothing, and slices cost nothing");
    let check = |token: usize| {
        let [before, y, after] = step.run([&case.tokens(device, token, 1)]).unwrap();
        other_step.run([&case.tokens(device, 5, 1)]).and_then(|_| other.reset()).unwrap();
        assert_close(&values(&y), &case.expected(token, 0..=token), |_| 3e-3, token);
        assert_eq!(
            [before, after].map(|position| position.to_vec::<i32>().unwrap()[0] as usize),
            [token, token + 1]
        );
    };
    (0..4).for_each(check);

    let junk = case.tokens(device, 5, 1);
    assert_error(step.run([&junk]), "Program::run", &["holds 4 of its 4", "1 more"]);
    state.truncate(3).unwrap();
    assert_eq!(case.step(&state, &case.tokens(device, 4, 2), &options).unwrap_err().kind(), ErrorKind::Limit);
    assert_error(state.advance(2), "State::advance", &["holds 3 of its 4"]);
    if let Ok(profile) = step.profile([&junk]) {
        assert_eq!(profile.dispatches().len(), 4);
    }
    check(3);
    state.reset().unwrap();
    (0..2).for_each(check);
}

#[test]
fn a_program_splits_the_keys_only_while_its_state_is_long() {
    support::on_both_wgsl_paths(|device| {
        let case = Case::new([520, 4, 2, 16, 8], Pairing::Halves);
        let (state, options) = (State::new(device, [2, 520, 2, 16]).unwrap(), case.options(device, 520));
        let function = |[qkv]: [Tensor; 1]| case.step(&state, &qkv, &options);
        let step = Program::trace([case.tokens(device, 0, 1).spec()], function).unwrap();
        case.step(&state, &case.tokens(device, 0, 511), &options).unwrap();
        for (token, dispatches) in [(511, 2), (512, 2), (513, 3), (514, 3), (256, 2), (0, 2)] {
            state.truncate(token).unwrap();
            assert_eq!(step.dispatch_count(), dispatches, "at {token}");
            let y = step.run([&case.tokens(device, token, 1)]).unwrap();
            assert_close(&values(&y), &case.expected(token, 0..=token), |_| 3e-3, token);
        }
    });
}

/// One long state makes the program split the keys of the other too.
#[test]
fn split_keys_with_heads_of_every_size_and_few_keys() {
    support::on_both_wgsl_paths(|device| {
        let long = State::new(device, [1, 600, 1, 8]).unwrap();
        long.advance(600).unwrap();
        for features in [8, 24, 80, 256] {
            let case = Case::new([3, 2, 1, features, 4], Pairing::Halves);
            let (state, options) =
                (State::new(device, [2, 600, 1, features]).unwrap(), case.options(device, 600));
            let function =
                |[qkv]: [Tensor; 1]| long.position().and_then(|_| case.step(&state, &qkv, &options));
            let step = Program::trace([case.tokens(device, 0, 1).spec()], function).unwrap();
            assert_eq!(step.dispatch_count(), 3);
            for token in 0..3 {
                let y = step.run([&case.tokens(device, token, 1)]).unwrap();
                assert_close(&values(&y), &case.expected(token, 0..=token), |_| 3e-3, features);
            }
        }
    });
}

/// The plan is chosen by the length at the start of a run, which the run itself may take far beyond a short one.
#[test]
fn a_program_that_starts_short_is_right_at_any_length() {
    let (device, case) = (support::device(), Case::new([1100, 2, 1, 8, 4], Pairing::Halves));
    let (state, options) = (State::new(device, [2, 1100, 1, 8]).unwrap(), case.options(device, 1100));
    let inputs = [case.tokens(device, 0, 1099), case.tokens(device, 1099, 1)];
    let program = Program::trace(inputs.each_ref().map(Tensor::spec), |[prompt, token]| {
        case.step(&state, &prompt, &options).and_then(|_| case.step(&state, &token, &options))
    });
    let y = program.unwrap().run(&inputs).unwrap();
    assert_close(&values(&y), &case.expected(1099, 0..=1099), |_| 3e-3, "the last token");
}

#[test]
fn work_on_a_state_is_kept_though_no_input_or_output_touches_it() {
    let (device, case) = (support::device(), Case::new([3, 1, 1, 8, 0], Pairing::Halves));
    let (state, options, first) =
        (State::new(device, [2, 3, 1, 8]).unwrap(), Attention::new(), case.tokens(device, 0, 1));
    let store =
        Program::trace([first.spec()], |[unused]| case.step(&state, &first, &options).map(|_| unused))
            .unwrap();
    (0..2).for_each(|_| drop(store.run([&first]).unwrap()));
    let y = case.step(&state, &case.tokens(device, 2, 1), &options).unwrap();
    assert_close(&values(&y), &case.expected(2, [0, 0, 2].into_iter()), |_| 3e-3, "after two stores");
}

#[test]
fn a_mask_hides_positions_of_the_cache() {
    let (device, case) = (support::device(), Case::new([4, 2, 1, 8, 4], Pairing::Neighbours));
    let (state, options) = (State::new(device, [2, 5, 1, 8]).unwrap(), case.options(device, 5));
    case.step(&state, &case.tokens(device, 0, 3), &options).unwrap();
    let masked = options.mask(&tensor(device, &[true, false, true, true, true], [5]));
    let y = case.step(&state, &case.tokens(device, 3, 1), &masked).unwrap();
    assert_close(&values(&y), &case.expected(3, [0, 2, 3].into_iter()), |_| 3e-3, "without key 1");
}

#[test]
fn rotary_embeddings_without_a_state() {
    let device = support::device();
    for pairing in [Pairing::Neighbours, Pairing::Halves] {
        let case = Case::new([5, 2, 1, 8, 3], pairing);
        let [q, k, v] = case.split(&case.tokens(device, 0, 5));
        let rotary = Rotary::new(device, &case.frequencies, 4, pairing).unwrap();
        let turned =
            values(&q.rotary(&rotary, &Tensor::arange(device, 5).unwrap().reshape([5, 1]).unwrap()).unwrap());
        assert_close(&turned[56..64], &case.head(3, 1), |_| 1e-5, "the last position of the table");
        assert!(turned[64].is_nan(), "position 4 is beyond the table");

        let [q, k, v] = [q.slice(0, 4..).unwrap(), k, v]
            .map(|x| x.reshape([&[1], x.shape()].concat()).unwrap().transpose(1, 2).unwrap());
        let y = q.attention(&k, &v, &case.options(device, 5)).unwrap();
        assert_close(&values(&y), &case.expected(4, 0..5), |_| 5e-3, "the last query");
    }
}

#[test]
fn errors() {
    let device = support::device();
    let zeros = |shape: [usize; 3]| Tensor::zeros(device, tensor8::DType::F32, shape).unwrap();
    assert_error(State::new(device, [1, 0, 1, 8]), "State::new", &["empty"]);
    assert_error(State::new(device, [1, 4, 1, 12]), "State::new", &["12 features"]);
    assert_error(State::new(device, [1, usize::MAX, 1, 8]), "State::new", &["limit"]);
    assert_error(Rotary::new(device, &[f64::NAN], 1, Pairing::Halves), "Rotary::new", &["NaN", "pair 0"]);
    assert_error(Rotary::new(device, &[1.0], 0, Pairing::Halves), "Rotary::new", &["0 positions"]);

    let (state, x, plain) = (State::new(device, [1, 4, 2, 8]).unwrap(), zeros([1, 2, 8]), Attention::new());
    let turning = |pairs: usize, positions| {
        plain.clone().rotary(&Rotary::new(device, &vec![1.0; pairs], positions, Pairing::Halves).unwrap())
    };
    assert_error(state.attend(1, [&x; 3], &plain), "State::attend", &["no layer 1"]);
    assert_error(
        state.attend(0, [&zeros([1, 3, 8]), &x, &x], &plain),
        "State::attend",
        &["[1, 3, 8]", "multiple of 2"],
    );
    assert_error(
        state.attend(0, [&x, &x, &zeros([2, 2, 8])], &plain),
        "State::attend",
        &["values [2, 2, 8]"],
    );
    assert_error(state.attend(0, [&x; 3], &turning(5, 4)), "State::attend", &["turns 10 features"]);
    assert_error(state.attend(0, [&x; 3], &turning(4, 3)), "State::attend", &["3 positions"]);
    assert_error(state.truncate(1), "State::truncate", &["holds 0"]);
    assert_error(Program::trace([x.spec()], |[x]| state.reset().map(|()| x)), "State::reset", &["traced"]);
    let advance = Program::trace([x.spec()], |[x]| state.advance(1).map(|()| x)).unwrap();
    assert_error(Program::trace([x.spec()], |_| advance.run([&x])), "Program::run", &["uses a state"]);
    assert!(state.is_empty());
}
