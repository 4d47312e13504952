//! Runs `Loop` and `Scan` from the host. Whatever changes between iterations stays on the device, so that iterations
//! with the same shapes replay the same programs.

use super::{
    ops::{Scanned, axis},
    port::{Dim, ElementType, Port},
    value::Value,
    waiting::{Boxed, Waiting},
};
use crate::{
    Device, Tensor,
    error::{Result, bail, ensure},
};

/// A node's body.
pub(super) struct Iteration<'a> {
    pub device: &'a Device,
    /// What the body declares for each result.
    pub results: &'a [Option<Port>],
    pub waiting: Waiting,
    pub body: &'a mut dyn Iterate,
}

pub(super) trait Iterate: Send {
    /// Takes the body's inputs, and gives its results.
    fn iterate(&mut self, arguments: Vec<Value>) -> Boxed<'_, Vec<Value>>;
}

/// A value that the host knows would select a program of its own in each iteration.
fn on_device(x: &Value) -> Result<Value> {
    x.like(x.plain()?)
}

fn required<'a>(operands: &[Option<&'a Value>]) -> Result<Vec<&'a Value>> {
    operands.iter().copied().collect::<Option<_>>().map_or_else(|| bail!(Format, "it lacks an input"), Ok)
}

impl Iteration<'_> {
    /// `operands` are the trip count, the condition and the carried values.
    pub async fn repeat(self, operands: &[Option<&Value>]) -> Result<Vec<Value>> {
        let trips = match operands[0] {
            Some(trips) => trips.read_scalar(self.waiting).await?,
            None => f64::INFINITY,
        };
        let has_condition = operands[1].is_some();
        let mut goes_on = match operands[1] {
            Some(condition) => condition.read_scalar(self.waiting).await? != 0.0,
            None => true,
        };
        let mut carried = Vec::from_iter(required(&operands[2..])?.into_iter().cloned());
        let mut rows = vec![Vec::new(); self.results.len() - 1 - carried.len()];
        let mut index = 0i64;
        while goes_on && (index as f64) < trips {
            let count = Value::new(ElementType::I64, Tensor::from_i64(self.device, &[index], [])?);
            let condition =
                Value::host(self.device, ElementType::Bool, operands[1].map_or(&[], Value::shape), [1.0]);
            let arguments =
                [count, condition].into_iter().chain(carried.iter().map(on_device)).collect::<Result<_>>()?;
            let mut results = self.body.iterate(arguments).await?;
            rows.iter_mut().zip(results.split_off(1 + carried.len())).for_each(|(rows, row)| rows.push(row));
            carried = results.split_off(1);
            goes_on = !has_condition || results[0].read_scalar(self.waiting).await? != 0.0;
            index += 1;
        }
        let outputs = vec![Scanned { axis: 0, reversed: false }; rows.len()];
        self.finish(carried, rows, &outputs)
    }

    /// `operands` are the carried values, and then one for each of `inputs`.
    pub async fn scan(
        self,
        operands: &[Option<&Value>],
        inputs: &[Scanned],
        outputs: &[Scanned],
    ) -> Result<Vec<Value>> {
        let mut carried = Vec::from_iter(required(operands)?.into_iter().cloned());
        let scanned = carried.split_off(operands.len() - inputs.len());
        let length = |(x, input): (&Value, &Scanned)| Ok(x.shape()[axis(input.axis, x.shape().len())?]);
        let lengths = scanned.iter().zip(inputs).map(length).collect::<Result<Vec<_>>>()?;
        ensure!(
            lengths.iter().all(|&length| length == lengths[0]),
            "its scanned axes differ in length: {lengths:?}"
        );
        let mut rows = vec![Vec::new(); outputs.len()];
        for index in 0..lengths[0] as i32 {
            let slice = |(x, input): (&Value, &Scanned)| {
                let position =
                    Tensor::from_slice(self.device, &[if input.reversed { -1 - index } else { index }], [])?;
                x.like(x.plain()?.gather(input.axis as isize, &position)?)
            };
            let arguments = carried
                .iter()
                .map(on_device)
                .chain(scanned.iter().zip(inputs).map(slice))
                .collect::<Result<_>>()?;
            let mut results = self.body.iterate(arguments).await?;
            rows.iter_mut().zip(results.split_off(carried.len())).for_each(|(rows, row)| rows.push(row));
            carried = results;
        }
        self.finish(carried, rows, outputs)
    }

    /// The carried values, and then each list of `rows` stacked along a new axis.
    fn finish(
        &self,
        mut results: Vec<Value>,
        rows: Vec<Vec<Value>>,
        outputs: &[Scanned],
    ) -> Result<Vec<Value>> {
        let declared = &self.results[self.results.len() - rows.len()..];
        for ((mut rows, output), declared) in rows.into_iter().zip(outputs).zip(declared) {
            if output.reversed {
                rows.reverse();
            }
            let (ty, mut shape) = match (rows.first(), declared) {
                (Some(first), _) => (first.ty, first.shape().to_vec()),
                (None, Some(port)) => {
                    let size = |dim: &Dim| if let Dim::Fixed(size) = *dim { size } else { 0 };
                    (port.element_type, port.shape.iter().flatten().map(size).collect())
                }
                (None, None) => {
                    bail!(Format, "it ran no iteration, and its body declares no type for a result")
                }
            };
            if let Some(other) = rows.iter().find(|row| row.shape() != shape) {
                bail!(
                    InvalidArgument,
                    "its iterations give results of shapes {shape:?} and {:?}",
                    other.shape()
                );
            }
            let along = axis(output.axis, shape.len() + 1)?;
            shape.insert(along, rows.len().min(1));
            let parts = rows.iter().map(|row| row.plain()?.reshape(&shape)).collect::<Result<Vec<_>>>()?;
            results.push(match parts.is_empty() {
                true => Value::host(self.device, ty, &shape, [])?,
                false => Value::new(ty, Tensor::concat(&parts, along as isize)?)?,
            });
        }
        Ok(results)
    }
}
