//! A cache of keys and values that is updated in place.

use std::{fmt, sync::Arc};

use super::{
    Tensor,
    attention::Attention,
    device::Device,
    length::{Length, Usage, check_not_recording},
    trace::Tape,
};
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    lock::lock,
    op::{
        Op,
        attention::{AttentionOp, MOST_VALUE_FEATURES, UndefinedRows},
        state::Attend,
        view::View,
    },
    shape::Shape,
};

/// A decoder's cache of keys and values: `f16` buffers of fixed capacity that are updated in place.
///
/// Its length is on the device, so one [`Program`](crate::Program) decodes at every position. Each layer calls
/// [`attend`](Self::attend), and then [`advance`](Self::advance) counts the new tokens for all layers. While a program
/// is traced these calls record themselves, and each run repeats them on this state.
///
/// A call or a run that would exceed the capacity fails with [`Limit`](crate::ErrorKind::Limit), and changes nothing.
/// Clones share the state. A second conversation has a state and programs of its own, which share the weights.
///
/// ```
/// # use tensor8::{Attention, Device, Program, State, Tensor};
/// # let device = Device::new()?;
/// let state = State::new(&device, [1, 2, 1, 8])?;
/// let token = |value: f32| Tensor::from_slice(&device, &[value; 8], [1, 1, 8]);
/// let zeros = token(0.0)?;
/// let step = Program::trace([zeros.spec()], |[value]| {
///     let mean = state.attend(0, [&zeros, &zeros, &value], &Attention::new().causal())?;
///     state.advance(1).map(|()| mean)
/// })?;
/// assert_eq!(step.run([&token(2.0)?])?.to_vec::<f32>()?, [2.0; 8]);
/// assert_eq!(step.run([&token(6.0)?])?.to_vec::<f32>()?, [4.0; 8]);
/// assert!(step.run([&zeros]).is_err() && state.len() == 2);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone)]
pub struct State {
    length: Arc<Length>,
    /// Each is `[2, key heads, capacity, features]`.
    layers: Arc<[Tensor]>,
}

impl State {
    /// An empty state of `[layers, capacity, key heads, features]`. It takes four bytes for each of those elements.
    ///
    /// # Errors
    /// If a size is 0, if the features are not a multiple of 8 up to 256, or if one layer does not fit a binding.
    pub fn new(device: &Device, shape: [usize; 4]) -> Result<Self> {
        during("State::new", || {
            let [layers, capacity, heads, features] = shape;
            ensure!(!shape.contains(&0), "a state of shape {shape:?} is empty");
            if !features.is_multiple_of(8) || features > MOST_VALUE_FEATURES {
                bail!(
                    Unsupported,
                    "a head has {features} features, and must have a multiple of 8 up to {MOST_VALUE_FEATURES}"
                );
            }
            let layer = Shape::new([2, heads, capacity, features])?;
            device.gpu.caps.check_bindable(2 * layer.elements() as u64)?;
            check_not_recording(&device.gpu)?;
            let array = Tensor::from_slice(device, &[0], [])?.array;
            Ok(Self {
                length: Arc::new(Length { capacity, array, queued: 0.into() }),
                layers: (0..layers)
                    .map(|_| Tensor::zeros(device, DType::F16, &*layer))
                    .collect::<Result<_>>()?,
            })
        })
    }

    /// The most positions that the state can hold.
    pub fn capacity(&self) -> usize {
        self.length.capacity
    }

    /// The positions that it holds once all queued work is done. This does not wait.
    pub fn len(&self) -> usize {
        *lock(&self.length.queued)
    }

    /// Whether [`len`](Self::len) is 0.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length as an `i32` scalar, which in a program is that of each run: the position of the next token.
    pub fn position(&self) -> Result<Tensor> {
        during("State::position", || self.apply(Op::ReadLength, &[], None, [0, 0]))
    }

    /// Stores a layer's new keys and values behind the length, and gives the [attention](Tensor::attention) of the
    /// queries over those and all earlier ones, as `f32` in the queries' shape.
    ///
    /// The queries are `[tokens, heads, features]`, and the keys and the values `[tokens, key heads, features]`. In a
    /// program they can be slices of one tensor at no cost. Keys and values are rounded to `f16`, and must be within
    /// its range. A mask broadcasts to `[heads, tokens, capacity]`.
    ///
    /// # Errors
    /// If the layer does not exist, if the shapes do not fit the state, or if the tokens exceed its capacity.
    pub fn attend(
        &self,
        layer: usize,
        [queries, keys, values]: [&Tensor; 3],
        options: &Attention,
    ) -> Result<Tensor> {
        during("State::attend", || {
            let Some(cache) = self.layers.get(layer) else {
                bail!(InvalidArgument, "there is no layer {layer} in a state of {}", self.layers.len());
            };
            let [key_heads, capacity, features] = [1, 2, 3].map(|axis| cache.shape()[axis]);
            let (tokens, heads) = match *queries.shape() {
                [tokens, heads, own]
                    if tokens * heads > 0 && own == features && heads.is_multiple_of(key_heads) =>
                {
                    (tokens, heads)
                }
                ref shape => bail!(
                    InvalidArgument,
                    "queries {shape:?} are not [tokens, a multiple of {key_heads}, {features}]"
                ),
            };
            for (name, shape) in [("keys", keys.shape()), ("values", values.shape())] {
                ensure!(
                    shape == [tokens, key_heads, features],
                    "{name} {shape:?} are not {:?}",
                    [tokens, key_heads, features]
                );
            }
            let (mut operands, mut views) = (Vec::new(), Vec::new());
            for (name, x) in [("the queries", queries), ("the keys", keys), ("the values", values)] {
                operands.push(Some(cache.operand(name, x)?.cast(DType::F32)?));
                let shape = Shape::new([1, x.shape()[1], tokens, features])?;
                views.push(View {
                    shape,
                    axes: vec![None, Some((1, 1)), Some((0, 1)), Some((2, 1))],
                    start: vec![0; 3],
                });
            }
            let mask = options.additive_mask(cache, DType::F32)?;
            if let Some(mask) = &mask {
                views.push(View::broadcast(&mask.array.shape, &Shape::new([1, heads, tokens, capacity])?)?);
            }
            let rotary = options.rotary.as_ref();
            rotary.map(|rotary| rotary.check(features, capacity)).transpose()?;
            let table = rotary
                .map(|rotary| cache.operand("the rotary embedding", &rotary.table).cloned())
                .transpose()?;
            operands.extend([mask, table]);

            let new = AttentionOp {
                views,
                scale: options.checked_scale(features)?,
                lookahead: options.causal.then_some(0),
                undefined_rows: UndefinedRows::ZeroIfMasked,
            };
            // A trace must serve every length.
            let expects_short =
                Attend::is_short(if Tape::active().is_some() { capacity } else { self.len() });
            let rotary = rotary.map(|rotary| (rotary.pairing, rotary.pairs()));
            let op = Attend { new, capacity, rotary, expects_short };
            self.apply(Op::Attend(op), &operands, Some(cache), [tokens, 0])?.reshape(queries.shape())
        })
    }

    /// Adds to the length the tokens that every layer has just [attended](Self::attend) with. Until then, each call of
    /// `attend` overwrites the one before it.
    ///
    /// # Errors
    /// If the length would exceed the capacity.
    pub fn advance(&self, tokens: usize) -> Result<()> {
        during("State::advance", || {
            self.apply(Op::WriteLength { keep: true, add: tokens }, &[], None, [tokens; 2]).map(drop)
        })
    }

    /// Forgets all but the first `length` positions.
    ///
    /// # Errors
    /// If the state holds fewer, or if a program is being traced.
    pub fn truncate(&self, length: usize) -> Result<()> {
        during("State::truncate", || {
            ensure!(Tape::active().is_none(), "a state cannot be cut back while a program is traced");
            let (gpu, queued) = (&self.layers[0].device.gpu, &mut *lock(&self.length.queued));
            ensure!(
                length <= *queued,
                "the state holds {queued} positions, and cannot be cut back to {length}"
            );
            check_not_recording(gpu).and_then(|()| self.length.set(gpu, length)).map(|()| *queued = length)
        })
    }

    /// Forgets every position, as [`truncate`](Self::truncate) to 0 does.
    pub fn reset(&self) -> Result<()> {
        during("State::reset", || self.truncate(0))
    }

    /// Runs or records an operation whose operands are `operands`, the length and then any `cache`.
    fn apply(
        &self,
        op: Op,
        operands: &[Option<Tensor>],
        cache: Option<&Tensor>,
        [reach, advance]: [usize; 2],
    ) -> Result<Tensor> {
        let device = &self.layers[0].device;
        let usage = Usage { length: Arc::clone(&self.length), reach, advance };
        let tape = operands
            .iter()
            .flatten()
            .find_map(|x| Some(Arc::clone(&x.traced.as_ref()?.tape)))
            .or_else(Tape::active);
        // In a trace the state's buffers count as traced, so that the operation does not run now.
        let own = [&self.length.array].into_iter().chain(cache.map(|cache| &cache.array)).map(|array| {
            let traced = tape.as_ref().map(|tape| tape.state(array)).transpose()?;
            Ok(Some(Tensor { traced, ..Tensor::new(device, (**array).clone()) }))
        });
        let own = own.collect::<Result<Vec<_>>>()?;
        let run = || Tensor::apply(op, &Vec::from_iter(operands.iter().chain(&own).map(Option::as_ref)));
        let Some(tape) = tape else { return Usage::apply(&device.gpu, &[usage], run) };
        if reach > self.capacity() {
            bail!(Limit, "{reach} tokens exceed the state's capacity of {}", self.capacity());
        }
        run().and_then(|result| tape.use_state(usage).map(|()| result))
    }
}

impl fmt::Debug for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "State({} layers, {} of {} positions)", self.layers.len(), self.len(), self.capacity())
    }
}
