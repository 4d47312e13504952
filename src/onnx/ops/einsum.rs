//! Einsum, as a batched matrix product for each operand after the first.

use std::collections::BTreeMap;

use super::{Kernel, call::counting, integer, operator::single};
use crate::{
    DType, Tensor,
    error::{Result, bail, ensure},
    onnx::attributes::Attributes,
    shape::Shape,
};

/// The axes of an ellipsis sort before the letters, and count back from -1 so that they broadcast from the right.
type Label = i32;

/// A tensor with a label for each axis.
struct Term {
    tensor: Tensor,
    labels: Vec<Label>,
}

/// `spread` gives the number of axes in an ellipsis, from the number of letters.
fn labels(text: &str, spread: impl Fn(usize) -> usize) -> Vec<Label> {
    let letters = |text: &str| Vec::from_iter(text.bytes().map(Label::from));
    match text.split_once("...") {
        Some((before, after)) => {
            let open = -(spread(before.len() + after.len()) as Label)..0;
            [letters(before), open.collect(), letters(after)].concat()
        }
        None => letters(text),
    }
}

impl Term {
    /// The tensor with its axes in the order of `groups`, and each group joined into one axis.
    fn grouped(&self, groups: &[&[Label]]) -> Result<Tensor> {
        let place =
            |label: &Label| self.labels.iter().position(|own| own == label).expect("the term has the label");
        let order = Vec::from_iter(groups.iter().copied().flatten().map(|label| place(label) as isize));
        let size = |group: &&[Label]| group.iter().map(|label| self.tensor.shape()[place(label)]).product();
        self.tensor.permute(order)?.reshape(Vec::from_iter(groups.iter().map(size)))
    }

    /// Takes the diagonal wherever a label repeats.
    fn diagonals(mut self) -> Result<Self> {
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|second| {
                Some((labels[..second].iter().position(|own| *own == labels[second])?, second))
            })
        };
        while let Some((first, second)) = repeat(&self.labels) {
            let others = (0..self.labels.len()).filter(|axis| ![first, second].contains(axis));
            let order = Vec::from_iter([first, second].into_iter().chain(others));
            let moved = self.tensor.permute(Vec::from_iter(order.iter().map(|&axis| axis as isize)))?;
            let size = moved.shape()[0];
            let flat = moved.reshape([&[size * size], &moved.shape()[2..]].concat())?;
            self.tensor = flat.gather(0, &counting(flat.device(), size, 0)?.mul(size as i32 + 1)?)?;
            self.labels = order[1..].iter().map(|&axis| self.labels[axis]).collect();
        }
        Ok(self)
    }

    /// Sums over the axes whose labels are not kept.
    fn summed(self, is_kept: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes = Vec::from_iter(
            (0isize..).zip(&self.labels).filter(|(_, label)| !is_kept(label)).map(|(axis, _)| axis),
        );
        let tensor = if axes.is_empty() { self.tensor } else { self.tensor.sum(axes)? };
        Ok(Self { tensor, labels: self.labels.into_iter().filter(is_kept).collect() })
    }

    /// Multiplies two terms, and sums over the labels that are not `needed` afterwards.
    fn contract(self, other: Self, needed: &[Label], sizes: &BTreeMap<Label, usize>) -> Result<Self> {
        let a = self.summed(|label| needed.contains(label) || other.labels.contains(label))?;
        let b = other.summed(|label| needed.contains(label) || a.labels.contains(label))?;
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, depth): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns = Vec::from_iter(b.labels.iter().copied().filter(|label| !shared.contains(label)));
        let (left, right) = (a.grouped(&[&batch, &rows, &depth])?, b.grouped(&[&batch, &depth, &columns])?);
        let product = match left.dtype().is_float() {
            _ if depth.is_empty() => left.mul(&right),
            true => left.matmul(&right),
            false => integer::matmul(&left, &right),
        }?;
        let labels = [batch, rows, columns].concat();
        Ok(Self { tensor: product.reshape(Vec::from_iter(labels.iter().map(|label| sizes[label])))?, labels })
    }
}

pub(super) fn einsum(attributes: &mut Attributes) -> Result<Kernel> {
    let equation = attributes.text("equation").unwrap_or_default().replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let is_term = |term: &str| term.replacen("...", "", 1).bytes().all(|byte| byte.is_ascii_alphabetic());
    if !left.split(',').chain(right).all(is_term) {
        bail!(Unsupported, "attribute equation = {equation:?}");
    }
    let (inputs, output) = (Vec::from_iter(left.split(',').map(str::to_owned)), right.map(str::to_owned));
    single(move |call| {
        let operands = call.all()?;
        let shapes = Vec::from_iter(operands.iter().map(|x| x.shape()));
        let misfit = || format!("equation {equation:?} does not fit shapes {shapes:?}");
        ensure!(operands.len() == inputs.len(), "{}", misfit());
        let (mut sizes, mut listed) = (BTreeMap::new(), Vec::new());
        for (text, shape) in inputs.iter().zip(&shapes) {
            let own = labels(text, |letters| shape.len().saturating_sub(letters));
            ensure!(own.len() == shape.len(), "{}", misfit());
            for (&label, &size) in own.iter().zip(*shape) {
                let known = sizes.entry(label).or_insert(size);
                *known = if *known == 1 { size } else { *known };
                ensure!(size == *known || size == 1, "{}", misfit());
            }
            listed.push(own);
        }
        let count = |label: &Label| listed.iter().flatten().filter(|own| *own == label).count();
        let result = match &output {
            Some(text) => labels(text, |_| sizes.range(..0).count()),
            None => sizes.keys().copied().filter(|label| *label < 0 || count(label) == 1).collect(),
        };
        let is_new =
            |(axis, label): (usize, &Label)| sizes.contains_key(label) && !result[..axis].contains(label);
        ensure!(result.iter().enumerate().all(is_new), "{}", misfit());

        let term = |index: usize| {
            let (x, labels) = (operands[index], listed[index].clone());
            let shape = Shape::new(Vec::from_iter(labels.iter().map(|label| sizes[label])))?;
            let tensor =
                if x.ty.is_float() { x.tensor()?.dequantize() } else { x.tensor()?.cast(DType::I32) }?;
            Term { tensor: tensor.broadcast_to(&*shape)?, labels }.diagonals()
        };
        let product = (1..operands.len()).try_fold(term(0)?, |product, index| {
            product.contract(term(index)?, &[listed[index + 1..].concat(), result.clone()].concat(), &sizes)
        })?;
        let axes = Vec::from_iter(result.chunks(1));
        operands[0].like(product.summed(|label| result.contains(label))?.grouped(&axes)?)
    })
}
