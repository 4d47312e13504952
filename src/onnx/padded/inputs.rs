//! The inputs of a padded program.

use std::collections::{HashMap, hash_map::Entry};

use crate::{DType, Device, Spec, Tensor, error::Result, onnx::lengths::Signature};

/// The kinds of the inputs that the host does not know, and then that of the shortfall.
pub(in crate::onnx) fn specs(device: &Device, signature: &Signature) -> Vec<Spec> {
    let traced = signature.inputs().filter(|input| input.known.is_none());
    let specs = traced.map(|input| Spec::new(device, input.ty.dtype(), input.shape));
    specs.chain([Spec::new(device, DType::I32, [])]).collect()
}

/// The tensors with their last positions repeated up to the sizes of `specs`, and then the shortfall.
pub(in crate::onnx) fn pad(tensors: &[Tensor], specs: &[Spec], shortfall: usize) -> Result<Vec<Tensor>> {
    // A decoder has two pasts for each layer, and one upload serves them all.
    let (device, mut uploaded) = (tensors[0].device(), HashMap::new());
    let mut extend = |x: Tensor, (axis, &capacity): (usize, &usize)| {
        let size = x.shape()[axis];
        let positions = match uploaded.entry([size, capacity]) {
            _ if size == capacity => return Ok(x),
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let positions = Vec::from_iter((0..capacity).map(|at| at.min(size - 1) as i32));
                entry.insert(Tensor::from_slice(device, &positions, [capacity])?)
            }
        };
        x.gather(axis as isize, positions)
    };
    let padded =
        |(x, spec): (&Tensor, &Spec)| spec.shape().iter().enumerate().try_fold(x.clone(), &mut extend);
    tensors
        .iter()
        .zip(specs)
        .map(padded)
        .chain([Tensor::from_slice(device, &[shortfall as i32], [])])
        .collect()
}
