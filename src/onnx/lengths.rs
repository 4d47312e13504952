//! Notices that a length varies from run to run, and groups the lengths into buckets that one padded program serves.

use std::{collections::VecDeque, sync::Mutex};

use super::port::ElementType;
use crate::lock::lock;

/// The signatures that are remembered, and how many of them must differ from a new one in the same length alone.
/// A model that is called at a few fixed lengths then keeps a program for each.
const REMEMBERED: usize = 16;
const WITNESSES: usize = 6;

/// All that selects a program: the type and the shape of each input, and its values if the host knows them.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Signature {
    /// Each input's type and rank, and how many values the host knows of it.
    inputs: Vec<(ElementType, usize, Option<usize>)>,
    /// Each input's sizes, followed by those values. A float is stored as its bits.
    numbers: Vec<i64>,
}

/// One input of a [`Signature`].
pub(super) struct Input {
    pub ty: ElementType,
    pub shape: Vec<usize>,
    pub known: Option<Vec<f64>>,
}

impl Signature {
    pub fn push(&mut self, ty: ElementType, shape: &[usize], known: Option<&[f64]>) {
        let stored = |&number: &f64| if ty.is_float() { number.to_bits() as i64 } else { number as i64 };
        self.inputs.push((ty, shape.len(), known.map(<[f64]>::len)));
        self.numbers.extend(shape.iter().map(|&size| size as i64));
        self.numbers.extend(known.unwrap_or_default().iter().map(stored));
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input> {
        let mut numbers = self.numbers.iter().copied();
        self.inputs.iter().map(move |&(ty, rank, count)| {
            let value =
                |stored: i64| if ty.is_float() { f64::from_bits(stored as u64) } else { stored as f64 };
            let shape = numbers.by_ref().take(rank).map(|size| size as usize).collect();
            Input { ty, shape, known: count.map(|count| numbers.by_ref().take(count).map(value).collect()) }
        })
    }

    /// The positions of the numbers in which the two differ, if all of those differ by the same amount.
    fn varying(&self, other: &Self) -> Option<Vec<usize>> {
        let difference = |at: usize| self.numbers[at].wrapping_sub(other.numbers[at]);
        let compared = 0..(self.inputs == other.inputs).then_some(self.numbers.len())?;
        let varying = Vec::from_iter(compared.filter(|&at| difference(at) != 0));
        varying.iter().all(|&at| difference(at) == difference(varying[0])).then_some(varying)
    }

    /// The least of the sizes at these positions, unless all are on first axes. Those count as a batch, which is small and
    /// costly to pad.
    fn length(&self, varying: &[usize]) -> Option<i64> {
        let axes = self.inputs.iter().flat_map(|&(_, rank, count)| {
            (0..rank).map(Some).chain(std::iter::repeat_n(None, count.unwrap_or(0)))
        });
        let axes = Vec::from_iter(axes);
        let sizes = varying.iter().filter(|&&at| axes[at].is_some()).map(|&at| self.numbers[at]);
        sizes.min().filter(|_| varying.iter().any(|&at| axes[at] > Some(0)))
    }

    fn moved(&self, varying: &[usize], by: i64) -> Self {
        let mut moved = self.clone();
        varying.iter().for_each(|&at| moved.numbers[at] = moved.numbers[at].wrapping_add(by));
        moved
    }
}

/// A range of lengths, and the place of one run in it.
pub(super) struct Bucket {
    pub shortest: Signature,
    /// The signature at the capacity, to which inputs are padded.
    pub longest: Signature,
    /// The capacity less the shortest length.
    pub span: usize,
    /// The capacity less the run's length.
    pub shortfall: usize,
}

/// The signatures of the latest runs that found no program of their own.
#[derive(Default)]
pub(super) struct History(Mutex<VecDeque<Signature>>);

impl History {
    /// Records a run. If one length has been varying, returns the buckets to try, from the widest. `is_cheap` says that padding
    /// adds little work.
    pub fn buckets(&self, signature: &Signature, is_cheap: bool) -> Vec<Bucket> {
        let mut recent = lock(&self.0);
        recent.retain(|earlier| earlier != signature);
        recent.truncate(REMEMBERED);
        let candidates = Vec::from_iter(recent.iter().filter_map(|earlier| signature.varying(earlier)));
        recent.push_front(signature.clone());
        drop(recent);

        let has_witnesses =
            |varying: &&Vec<usize>| candidates.iter().filter(|other| other == varying).count() >= WITNESSES;
        let mut found = candidates.iter().filter(has_witnesses);
        let Some((varying, length)) = found.find_map(|varying| Some((varying, signature.length(varying)?)))
        else {
            return Vec::new();
        };
        let bucket = |[shortest, capacity]: [i64; 2]| Bucket {
            shortest: signature.moved(varying, shortest - length),
            longest: signature.moved(varying, capacity - length),
            span: (capacity - shortest) as usize,
            shortfall: (capacity - length) as usize,
        };
        // A wide bucket may reach past the model's last position where a narrow one does not.
        let widths = [true, false].into_iter().filter(|&is_wide| is_cheap || !is_wide);
        widths.filter_map(|is_wide| bucket_of(length, is_wide)).map(bucket).collect()
    }
}

/// The least and the greatest length of a bucket. An axis of size 1 broadcasts, so no bucket holds that length.
fn bucket_of(length: i64, is_wide: bool) -> Option<[i64; 2]> {
    let octave = 1 << (length - 1).checked_ilog2()?;
    let width = if is_wide { (octave / 2).max(32) } else { (octave / 8).max(8) };
    let capacity = (length + width - 1) / width * width;
    Some([(capacity - width + 1).max(2), capacity])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A decoder's past and its mask, and the total length as a value.
    fn step(batch: usize, past: usize) -> Signature {
        let mut signature = Signature::default();
        signature.push(ElementType::F32, &[batch, 2, past, 64], None);
        signature.push(ElementType::I64, &[batch, past + 1], None);
        signature.push(ElementType::I32, &[], Some(&[past as f64 + 1.0]));
        signature
    }

    fn last_bucket(runs: impl IntoIterator<Item = Signature>) -> Option<Bucket> {
        let history = History::default();
        runs.into_iter().map(|signature| history.buckets(&signature, false).pop()).last()?
    }

    #[test]
    fn a_bucket_moves_all_that_varies_with_the_length() {
        let bucket = last_bucket((12..=18).map(|past| step(1, past))).unwrap();
        assert!(bucket.shortest == step(1, 17) && bucket.longest == step(1, 24));
        assert_eq!([bucket.span, bucket.shortfall], [7, 6]);
    }

    #[test]
    fn a_few_lengths_and_batches_are_not_padded() {
        assert!(last_bucket((0..60).map(|run| step(1, 10 + run % WITNESSES))).is_none());
        assert!(last_bucket((2..60).map(|batch| step(batch, 10))).is_none());
        assert!(last_bucket((2..60).map(|run| step(run, 2 * run))).is_none());
    }

    #[test]
    fn buckets_tile_the_lengths_with_little_padding() {
        assert_eq!([0, 1].map(|length| bucket_of(length, false)), [None; 2]);
        for (length, is_wide) in (2..5000).flat_map(|length| [(length, false), (length, true)]) {
            let bucket @ [shortest, capacity] = bucket_of(length, is_wide).unwrap();
            assert!((shortest..=capacity).contains(&length) && shortest < capacity);
            assert_eq!([shortest, capacity].map(|end| bucket_of(end, is_wide)), [Some(bucket); 2]);
            assert!(is_wide || capacity - length < (length / 8).max(8));
        }
    }
}
