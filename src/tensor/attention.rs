//! Scaled dot-product attention.

use super::{Tensor, arrange::Padding, rotary::Rotary};
use crate::{
    dtype::DType,
    error::{Result, during, ensure},
    op::{
        Op,
        attention::{AttentionOp, MOST_VALUE_FEATURES, UndefinedRows},
        view::View,
    },
    shape::Shape,
};

/// The options of [`Tensor::attention`] and [`State::attend`](crate::State::attend).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Attention {
    scale: Option<f32>,
    mask: Option<Tensor>,
    pub(super) causal: bool,
    pub(super) rotary: Option<Rotary>,
}

impl Attention {
    /// Every query sees every key, and scores are divided by the square root of the keys' features.
    pub fn new() -> Self {
        Self::default()
    }

    /// Multiplies the scores by this instead.
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// A mask that broadcasts to `[batch, heads, queries, keys]`. In one of `bool`, `true` lets a query see a key.
    /// One of floats is added to the scaled scores.
    pub fn mask(self, mask: &Tensor) -> Self {
        Self { mask: Some(mask.clone()), ..self }
    }

    /// Hides the keys that come after a query. The queries are the last positions of the keys, as they are behind
    /// a cache of earlier keys.
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// First turns the queries and the keys for their positions, where the queries are the last positions of the keys.
    pub fn rotary(self, rotary: &Rotary) -> Self {
        Self { rotary: Some(rotary.clone()), ..self }
    }

    pub(super) fn checked_scale(&self, features: usize) -> Result<f32> {
        let scale = self.scale.unwrap_or((features.max(1) as f32).sqrt().recip());
        ensure!(scale.is_finite(), "scale {scale} is not finite");
        Ok(scale)
    }

    /// The mask as a term of the scores, for an operation on `x`.
    pub(super) fn additive_mask(&self, x: &Tensor, dtype: DType) -> Result<Option<Tensor>> {
        let Some(mask) = &self.mask else { return Ok(None) };
        if x.operand("the mask", mask)?.dtype() == DType::Bool {
            return mask.select(0.0, f32::NEG_INFINITY)?.cast(dtype).map(Some);
        }
        ensure!(
            mask.dtype().is_float() || mask.quant().is_some(),
            "the mask must hold bool or reals, not {mask:?}"
        );
        mask.cast(dtype).map(Some)
    }

    /// The queries and the keys, after any rotary embedding.
    fn rotated(&self, queries: &Tensor, keys: &Tensor) -> Result<[Tensor; 2]> {
        let Some(rotary) = &self.rotary else { return Ok([queries.clone(), keys.clone()]) };
        let (count, positions) = (queries.shape()[2], keys.shape()[2]);
        ensure!(count <= positions, "{count} queries cannot be the last positions of {positions} keys");
        rotary.check(keys.shape()[3], positions)?;
        let all = Tensor::arange(keys.device(), positions)?;
        Ok([
            queries.rotary(rotary, &all.slice(0, (positions - count) as isize..)?)?,
            keys.rotary(rotary, &all)?,
        ])
    }
}

impl Tensor {
    /// `softmax(scale * Q K^T + mask) V` in one kernel, which never stores the scores. This tensor is Q.
    ///
    /// | Tensor | Shape |
    /// |---|---|
    /// | Q | `[batch, heads, queries, key features]` |
    /// | `keys` | `[batch, key heads, keys, key features]` |
    /// | `values` | `[batch, key heads, keys, value features]` |
    /// | The result | `[batch, heads, queries, value features]` |
    ///
    /// The key heads divide the heads, and each serves a run of neighbouring ones. The result is `f16` if all three
    /// tensors are, and otherwise `f32`. Sums are always `f32`. A query that sees no key gives zeros. An
    /// infinite query, key or value may give NaN.
    ///
    /// In a [`Program`](crate::Program), the permutes and slices around this call cost nothing.
    ///
    /// ```
    /// # use tensor8::{Attention, Device, Tensor};
    /// # let device = Device::new()?;
    /// let zeros = Tensor::from_slice(&device, &[0.0f32; 2], [1, 1, 2, 1])?;
    /// let values = Tensor::from_slice(&device, &[2.0f32, 6.0], [1, 1, 2, 1])?;
    /// let y = zeros.attention(&zeros, &values, &Attention::new().causal())?;
    /// assert_eq!(y.to_vec::<f32>()?, [2.0, 4.0]);
    /// # Ok::<(), tensor8::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the shapes do not fit the table, if the scale is not finite, or if the mask holds plain integers.
    pub fn attention(&self, keys: &Self, values: &Self, options: &Attention) -> Result<Self> {
        during("attention", || {
            let operands = [self, self.operand("the keys", keys)?, self.operand("the values", values)?];
            let ([batch, heads, queries, depth], [.., positions, features]) =
                check_shapes(operands.map(Self::shape))?;
            let scale = options.checked_scale(depth)?;
            let dtype =
                if operands.iter().all(|x| x.dtype() == DType::F16) { DType::F16 } else { DType::F32 };
            let mask = options.additive_mask(self, dtype)?;
            let mask_view = |mask: &Self| {
                View::broadcast(&mask.array.shape, &Shape::new([batch, heads, queries, positions])?)
            };
            let mask_view = mask.as_ref().map(mask_view).transpose()?;
            if [batch, heads, queries, positions, features].contains(&0) {
                let zero = Self::from_slice(&self.device, &[0.0f32], [])?.cast(dtype)?;
                return zero.broadcast_to([batch, heads, queries, features]);
            }

            let [q, k] = options.rotated(self, keys)?;
            let (q, k, v) =
                (q.in_whole_quads(dtype)?, k.in_whole_quads(dtype)?, values.in_whole_quads(dtype)?);
            let attend = |first: usize| {
                let last = v.shape()[3].min(first + MOST_VALUE_FEATURES);
                let part = View::slice(&v.array.shape, 3, &(first as isize..last as isize), 1)?;
                let views = [View::whole(&q.array.shape), View::whole(&k.array.shape), part];
                let op = AttentionOp {
                    views: views.into_iter().chain(mask_view.clone()).collect(),
                    scale,
                    lookahead: options.causal.then_some(positions as isize - queries as isize),
                    undefined_rows: UndefinedRows::ZeroIfMasked,
                };
                Self::apply(Op::Attention(op), &[Some(&q), Some(&k), Some(&v), mask.as_ref()])
            };
            let mut parts =
                (0..features).step_by(MOST_VALUE_FEATURES).map(attend).collect::<Result<Vec<_>>>()?;
            let y = if parts.len() == 1 { parts.remove(0) } else { Self::concat(&parts, 3)? };
            y.slice(3, ..features as isize)?.transpose(1, 2)
        })
    }

    /// The reals as `dtype`, with zeros that round the features up to a multiple of four.
    fn in_whole_quads(&self, dtype: DType) -> Result<Self> {
        let (x, features) = (self.cast(dtype)?, self.shape()[3]);
        match features.max(1).next_multiple_of(4) - features {
            0 => Ok(x),
            missing => x.pad([(0, 0), (0, 0), (0, 0), (0, missing)], Padding::Constant(0.0)),
        }
    }
}

/// Returns the sizes of Q and of V.
fn check_shapes([q, k, v]: [&[usize]; 3]) -> Result<([usize; 4], [usize; 4])> {
    let shapes = format_args!("queries {q:?}, keys {k:?} and values {v:?}").to_string();
    ensure!(
        [q, k, v].iter().all(|shape| shape.len() == 4),
        "{shapes} must each be [batch, heads, positions, features]"
    );
    ensure!(
        k[..3] == v[..3] && q[0] == k[0],
        "{shapes} differ in their batch, their key heads or their number of keys"
    );
    ensure!(q[3] == k[3], "{shapes}: a query has {} features, and a key has {}", q[3], k[3]);
    ensure!(q[1].is_multiple_of(k[1]), "{shapes}: {} key heads do not divide {} heads", k[1], q[1]);
    Ok([q, v].map(|shape| std::array::from_fn(|axis| shape[axis])).into())
}
