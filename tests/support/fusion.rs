//! Checks that a fused program, an unfused one and direct calls give the same bytes.

use fastrand::Rng;
use tensor8::{
    Conv2d, ConvAlgorithm, DType, Device, Program, Result, Tensor,
    internals::{self, LayerPlan},
};

use super::{Host, assert_same, full};

pub fn random(device: &Device, seed: u64, dtype: DType, shape: &[usize]) -> Tensor {
    let rng = &mut Rng::with_seed(seed);
    Host::random(rng, dtype, shape).quantized(rng, None).upload(device)
}

/// Returns the operations of the fused program's dispatches.
pub fn check(x: &Tensor, function: impl Fn(&Tensor) -> Result<Tensor>) -> Vec<String> {
    let expected = Host::read(&function(x).unwrap());
    assert!(expected.iter().any(|value| *value != expected[0]), "the case tells nothing apart");
    let programs = [false, true]
        .map(|fuse| Program::builder().fuse(fuse).trace(&[x.spec()], |inputs| function(&inputs[0])).unwrap());
    for program in &programs {
        let y = program.run([x]).unwrap();
        assert_same(&Host::read(&y), &expected, format_args!("{program:?} ending in {:?}", y.kernel()));
    }
    internals::operations(&programs[1])
}

/// The default kernel, then others in turn: all in a full run. Each is also split, and explicit.
pub fn kernels(x: &Tensor, weights: &Tensor, conv: &Conv2d, turn: usize) -> Vec<Conv2d> {
    let plans = LayerPlan::all(x, weights, conv, false).unwrap();
    let plans: Vec<_> = if full() { plans } else { vec![plans[turn % plans.len()]] };
    let forced = plans.iter().copied().chain([plans[0].split(2)]).map(|plan| plan.force(conv.clone()));
    forced.chain(full().then(|| conv.clone().algorithm(ConvAlgorithm::Im2col))).collect()
}
