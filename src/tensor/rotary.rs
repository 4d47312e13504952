//! Rotary position embedding.

use std::fmt;

use super::{Tensor, device::Device};
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    op::state::Pairing,
    shape::{Shape, check_listed},
};

/// A rotary position embedding: pair `j` of a head's features turns by `position * frequencies[j]` radians.
///
/// The sines are tabulated on the host in `f64`, since a GPU's are poor for large angles. Clones share the table.
///
/// ```
/// # use tensor8::{Device, Pairing, Rotary, Tensor};
/// # let device = Device::new()?;
/// let rotary = Rotary::new(&device, &[std::f64::consts::FRAC_PI_2], 8, Pairing::Neighbours)?;
/// let x = Tensor::from_slice(&device, &[1.0f32, 0.0, 1.0, 0.0], [2, 2])?;
/// let y = x.rotary(&rotary, &Tensor::from_slice(&device, &[0, 1], [2])?)?.to_vec::<f32>()?;
/// approx::assert_abs_diff_eq!(y[..], [1.0, 0.0, 0.0, 1.0], epsilon = 1e-6);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone)]
pub struct Rotary {
    /// `[positions, pairs, 2]`: cosines and sines.
    pub(super) table: Tensor,
    pub(super) pairing: Pairing,
}

impl Rotary {
    /// An embedding for the first `positions` positions. It turns two features for each frequency, and leaves any
    /// further ones alone. The usual frequency of pair `j` is `base.powf(-2.0 * j / features)`.
    ///
    /// # Errors
    /// If there are no frequencies or no positions, or if a frequency is not finite.
    pub fn new(device: &Device, frequencies: &[f64], positions: usize, pairing: Pairing) -> Result<Self> {
        during("Rotary::new", || {
            let shape = Shape::new([positions, frequencies.len(), 2])?;
            ensure!(
                shape.elements() > 0,
                "there are {} frequencies and {positions} positions",
                frequencies.len()
            );
            check_listed(shape.elements() / 2)?;
            if let Some(pair) = frequencies.iter().position(|frequency| !frequency.is_finite()) {
                bail!(InvalidArgument, "frequency {} of pair {pair} is not finite", frequencies[pair]);
            }
            let angles = (0..positions)
                .flat_map(|position| frequencies.iter().map(move |frequency| position as f64 * frequency));
            let table = Vec::from_iter(angles.flat_map(|angle| [angle.cos() as f32, angle.sin() as f32]));
            Ok(Self { table: Tensor::from_slice(device, &table, &*shape)?, pairing })
        })
    }

    pub(super) fn pairs(&self) -> usize {
        self.table.shape()[1]
    }

    /// Checks that this embedding can turn heads of `features`, at the first `positions` positions.
    pub(super) fn check(&self, features: usize, positions: usize) -> Result<()> {
        let (pairs, tabulated) = (self.pairs(), self.table.shape()[0]);
        ensure!(
            2 * pairs <= features,
            "the rotary embedding turns {} features, and a head has {features}",
            2 * pairs
        );
        ensure!(
            positions <= tabulated,
            "the rotary embedding has {tabulated} positions, and {positions} are needed"
        );
        Ok(())
    }
}

impl fmt::Debug for Rotary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Rotary({} pairs of {:?}, {} positions)", self.pairs(), self.pairing, self.table.shape()[0])
    }
}

impl Tensor {
    /// Turns the features of `[.., features]` for their `positions`, which are `i32` and broadcast to the leading axes.
    /// The result is `f16` if this tensor is, and otherwise `f32`.
    ///
    /// A position outside the embedding gives NaN, since checking it would mean waiting for the GPU.
    /// [`Attention::rotary`](crate::Attention::rotary) spares these dispatches. [`Rotary`] has an example.
    ///
    /// # Errors
    /// If the embedding turns more features than there are, or if the positions do not broadcast.
    pub fn rotary(&self, rotary: &Rotary, positions: &Self) -> Result<Self> {
        during("rotary", || {
            let Some((&features, leading)) = self.shape().split_last() else {
                bail!(InvalidArgument, "a scalar has no features")
            };
            rotary.check(features, 0)?;
            let fits = positions.shape().len() <= leading.len()
                && positions
                    .shape()
                    .iter()
                    .rev()
                    .zip(leading.iter().rev())
                    .all(|(&own, &size)| own == size || own == 1);
            ensure!(fits, "positions of shape {:?} do not broadcast to {leading:?}", positions.shape());
            let table = self.operand("the rotary embedding", &rotary.table)?;
            let is_inside = positions.greater_or_equal(0)?.and(&positions.less(table.shape()[0] as i32)?)?;
            let is_inside = is_inside.reshape([positions.shape(), &[1, 1]].concat())?;
            let rotations = is_inside.select(&table.gather(0, positions)?, f32::NAN)?;
            let [cos, sin] = [0, 1].map(|at| {
                rotations.slice(-1, at..=at)?.reshape([positions.shape(), &[rotary.pairs()]].concat())
            });
            let dtype = if self.dtype() == DType::F16 { DType::F16 } else { DType::F32 };
            self.cast(DType::F32)?.turn_pairs(&cos?, &sin?, rotary.pairing)?.cast(dtype)
        })
    }

    /// Turns as many pairs of features as the last axis of `cos` and `sin` has positions.
    pub(crate) fn turn_pairs(&self, cos: &Self, sin: &Self, pairing: Pairing) -> Result<Self> {
        let pairs = cos.shape()[cos.shape().len() - 1];
        let (end, leading) = (2 * pairs as isize, &self.shape()[..self.shape().len() - 1]);
        // The two features of each pair get an axis, along which reversing swaps them.
        let (axis, paired, each_pair, each_side) = match pairing {
            Pairing::Neighbours => (-1, [pairs, 2], [pairs, 1], [1, 2]),
            Pairing::Halves => (-2, [2, pairs], [1, pairs], [2, 1]),
        };
        let x = self.slice(-1, ..end)?.reshape([leading, &paired].concat())?;
        let spread =
            |table: &Self| table.reshape([&table.shape()[..table.shape().len() - 1], &each_pair].concat());
        let signs = Self::shared(&self.device, &[-1f32, 1.0])?.reshape(each_side)?;
        let turned =
            x.mul(&spread(cos)?)?.add(&x.slice_step(axis, .., -1)?.mul(&spread(sin)?.mul(&signs)?)?)?;
        let turned = turned.reshape([leading, &[2 * pairs]].concat())?;
        if turned.shape() == self.shape() {
            Ok(turned)
        } else {
            Self::concat([&turned, &self.slice(-1, end..)?], -1)
        }
    }
}
