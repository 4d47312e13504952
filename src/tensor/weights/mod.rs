//! Matrices that stay packed on the device.

pub(crate) mod format;

use std::{
    fmt,
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use format::WeightFormat;

use super::{Tensor, device::Device};
use crate::{
    dtype::DType,
    error::{Result, bail, during, ensure},
    op::{
        Op,
        packed::{Matrix, PackedGather},
    },
    platform::thread,
    shape::Shape,
};

/// A matrix of `[outputs, inputs]` that stays packed on the device, such as a language model's 4-bit weights.
///
/// [`Tensor::project`] multiplies by it, and [`gather`](Self::gather) looks up its rows. Both decode it in the kernel.
/// Clones share the data, and so do all programs that are traced with it.
///
/// ```
/// # use tensor8::{Device, Projection, Tensor, WeightFormat, Weights};
/// # let device = Device::new()?;
/// let floats = Tensor::from_slice(&device, &[0.5f32; 3 * 64], [3, 64])?;
/// let weights = Weights::quantize(&floats, WeightFormat::Q4_0)?;
/// assert_eq!(weights.device_bytes(), 3 * 64 / 2 + 3 * 2 * 2);
///
/// let x = Tensor::from_slice(&device, &[1.0f32; 64], [1, 64])?;
/// assert_eq!(x.project(&weights, &Projection::new())?.to_vec::<f32>()?, [32.0; 3]);
/// # Ok::<(), tensor8::Error>(())
/// ```
#[derive(Clone)]
pub struct Weights {
    /// Consecutive rows. There are several parts where one would not fit a binding, or where the rows differ in form.
    parts: Arc<[Part]>,
}

#[derive(Clone)]
pub(super) struct Part {
    pub matrix: Matrix,
    /// In the matrices that users hold, both are vectors of bytes.
    pub codes: Tensor,
    pub scales: Tensor,
}

impl Weights {
    /// Uploads a row-major matrix of `[outputs, inputs]` from the bytes that a file stores it as.
    ///
    /// # Errors
    /// If the matrix is empty, if a row is not a whole number of blocks, if the number of bytes is another than the
    /// shape takes, or if a scale is not finite.
    pub fn from_bytes(
        device: &Device,
        format: WeightFormat,
        bytes: &[u8],
        shape: [usize; 2],
    ) -> Result<Self> {
        during("Weights::from_bytes", || {
            let ([rows, columns], stored_row) = (shape, stored_row_bytes(format, shape)?);
            let needed = rows as u64 * stored_row as u64;
            ensure!(
                bytes.len() as u64 == needed,
                "{format} weights of shape {shape:?} take {needed} bytes, not {}",
                bytes.len()
            );
            Self::upload(device, Matrix { form: format.form(), rows, columns }, |row, codes, scales| {
                format.repack(&bytes[row * stored_row..][..stored_row], codes, scales)
            })
        })
    }

    /// Packs a matrix of floats as `Q8_0`, as `Q4_0`, or as one of the float formats. This waits for the matrix, and
    /// rounds it on the host.
    ///
    /// # Errors
    /// If the format is another, if a value is not finite, or as [`from_bytes`](Self::from_bytes).
    pub fn quantize(matrix: &Tensor, format: WeightFormat) -> Result<Self> {
        during("Weights::quantize", || {
            let &[rows, columns] = matrix.shape() else {
                bail!(InvalidArgument, "expected a matrix of [outputs, inputs], got {:?}", matrix.shape());
            };
            stored_row_bytes(format, [rows, columns])?;
            let values = matrix.cast(DType::F32)?.to_vec::<f32>()?;
            let largest = if format == WeightFormat::F16 { half::f16::MAX.to_f32() } else { f32::MAX };
            if let Some(index) = values.iter().position(|value| !(-largest..=largest).contains(value)) {
                bail!(
                    InvalidArgument,
                    "{format} cannot hold the {} in row {}",
                    values[index],
                    index / columns
                );
            }
            let Some(bytes) = format.encode(&values) else {
                bail!(Unsupported, "{format} can only be read; choose Q8_0, Q4_0 or a float format");
            };
            Self::from_bytes(matrix.device(), format, &bytes, [rows, columns])
        })
    }

    /// `fill` writes one row's codes and scales into zeroed memory, and returns whether the scales are finite.
    fn upload(
        device: &Device,
        matrix: Matrix,
        fill: impl Fn(usize, &mut [u8], &mut [u8]) -> bool + Sync,
    ) -> Result<Self> {
        const ROWS_PER_TASK: usize = 64;
        let [code_bytes, scale_bytes] = matrix.row_bytes();
        let part = |rows: Range<usize>| {
            // A matrix of floats has no scales, and gets one unused byte for each row.
            let mut planes = [code_bytes, scale_bytes.max(1)].map(|bytes| vec![0u8; rows.len() * bytes]);
            let ([codes, scales], faulty_row) = (&mut planes, AtomicUsize::new(usize::MAX));
            let tasks = codes
                .chunks_mut(ROWS_PER_TASK * code_bytes)
                .zip(scales.chunks_mut(ROWS_PER_TASK * scale_bytes.max(1)));
            thread::for_each("repack", tasks.enumerate(), |(task, (codes, scales))| {
                let own = codes.chunks_mut(code_bytes).zip(scales.chunks_mut(scale_bytes.max(1)));
                for (row, (codes, scales)) in (rows.start + task * ROWS_PER_TASK..).zip(own) {
                    if !fill(row, codes, scales) {
                        faulty_row.fetch_min(row, Ordering::Relaxed);
                    }
                }
            });
            let faulty_row = faulty_row.into_inner();
            ensure!(
                faulty_row == usize::MAX,
                "a scale in row {faulty_row} is NaN, or beyond the range of its type"
            );
            let [codes, scales] =
                planes.map(|bytes| Tensor::from_bytes(device, &bytes, &[bytes.len()], DType::I8));
            Ok(Part { matrix: Matrix { rows: rows.len(), ..matrix }, codes: codes?, scales: scales? })
        };
        let step = most_rows(device, &matrix).max(1);
        let parts = (0..matrix.rows).step_by(step).map(|first| part(first..matrix.rows.min(first + step)));
        Ok(Self { parts: parts.collect::<Result<_>>()? })
    }

    /// A matrix that is on the device already. Each plane has a row for each of its rows.
    #[cfg(feature = "onnx")]
    pub(crate) fn from_planes(matrix: Matrix, codes: &Tensor, scales: &Tensor) -> Result<Self> {
        for (plane, bytes) in [codes, scales].into_iter().zip(matrix.row_bytes()) {
            let fits = plane.shape() == [matrix.rows, bytes / plane.dtype().size_in_bytes()];
            ensure!(
                fits && bytes.is_multiple_of(plane.dtype().size_in_bytes()),
                "{plane:?} is not {} rows of {bytes} bytes",
                matrix.rows
            );
        }
        let step = most_rows(codes.device(), &matrix).max(1);
        let part = |first: usize| {
            let rows = step.min(matrix.rows - first);
            let [codes, scales] =
                [codes, scales].map(|plane| plane.slice(0, first as isize..(first + rows) as isize));
            Ok(Part { matrix: Matrix { rows, ..matrix }, codes: codes?, scales: scales? })
        };
        Ok(Self { parts: (0..matrix.rows).step_by(step).map(part).collect::<Result<_>>()? })
    }

    /// Stacks matrices with the same number of inputs, so that one product gives all of their outputs. Neighbours of
    /// the same format are copied into one matrix, and take one dispatch.
    ///
    /// # Errors
    /// If there are none, or if their inputs or their devices differ.
    pub fn concat<'a>(matrices: impl IntoIterator<Item = &'a Self>) -> Result<Self> {
        during("Weights::concat", || {
            let (mut groups, mut rows) = (Vec::<Vec<&Part>>::new(), 0);
            for part in matrices.into_iter().flat_map(|weights| weights.parts.iter()) {
                let first = groups.first().map_or(part, |group| group[0]);
                let (expected, columns) = (first.matrix.columns, part.matrix.columns);
                ensure!(
                    columns == expected,
                    "matrices with {expected} and {columns} inputs cannot be stacked"
                );
                first.codes.device().check_same("two of the matrices", part.codes.device())?;
                let joins = |group: &&mut Vec<&Part>| {
                    let joined = group.iter().map(|part| part.matrix.rows).sum::<usize>() + part.matrix.rows;
                    group[0].matrix.form == part.matrix.form
                        && joined <= most_rows(part.codes.device(), &part.matrix)
                };
                match groups.last_mut().filter(joins) {
                    Some(group) => group.push(part),
                    None => groups.push(vec![part]),
                }
                rows += part.matrix.rows;
            }
            ensure!(!groups.is_empty(), "there is no matrix to stack");
            Shape::new([rows])?;
            let join = |group: &Vec<&Part>| match group[..] {
                [part] => Ok(part.clone()),
                _ => Ok(Part {
                    matrix: Matrix {
                        rows: group.iter().map(|part| part.matrix.rows).sum(),
                        ..group[0].matrix
                    },
                    codes: Tensor::concat(group.iter().map(|part| &part.codes), 0)?,
                    scales: Tensor::concat(group.iter().map(|part| &part.scales), 0)?,
                }),
            };
            Ok(Self { parts: groups.iter().map(join).collect::<Result<_>>()? })
        })
    }

    /// `[outputs, inputs]`
    pub fn shape(&self) -> [usize; 2] {
        [self.parts.iter().map(|part| part.matrix.rows).sum(), self.parts[0].matrix.columns]
    }

    /// The size of the codes and the scales on the device.
    pub fn device_bytes(&self) -> u64 {
        self.parts.iter().map(|part| (part.codes.shape()[0] + part.scales.shape()[0]) as u64).sum()
    }

    /// The rows that `indices` list, as `f32` of `[.., inputs]`: an embedding's lookup. Indices are treated as by
    /// [`Tensor::gather`].
    ///
    /// # Errors
    /// If the indices are not plain `i32`.
    pub fn gather(&self, indices: &Tensor) -> Result<Tensor> {
        during("Weights::gather", || {
            let ([table_rows, columns], indices) =
                (self.shape(), self.parts[0].codes.operand("the indices", indices)?);
            ensure!(
                indices.dtype() == DType::I32 && indices.quant().is_none(),
                "the indices must be plain i32, not {indices:?}"
            );
            let listed = indices.reshape([indices.array.shape.elements()])?;
            let mut sum: Option<Tensor> = None;
            for (rows, Part { matrix, codes, scales }) in self.numbered_parts() {
                let op = PackedGather { matrix: *matrix, first_row: rows.start, table_rows };
                let own = Tensor::apply(Op::PackedGather(op), &[Some(&listed), Some(codes), Some(scales)])?;
                sum = Some(sum.map_or(Ok(own.clone()), |sum| sum.add(&own))?);
            }
            let padded = sum.expect("a matrix has a part");
            padded.slice(1, ..columns as isize)?.reshape([indices.shape(), &[columns]].concat())
        })
    }

    /// Each part with its rows in the whole matrix.
    pub(super) fn numbered_parts(&self) -> impl Iterator<Item = (Range<usize>, &Part)> {
        self.parts.iter().scan(0, |end, part| {
            *end += part.matrix.rows;
            Some((*end - part.matrix.rows..*end, part))
        })
    }
}

fn stored_row_bytes(format: WeightFormat, shape @ [_, columns]: [usize; 2]) -> Result<usize> {
    let [weights, bytes] = format.block();
    ensure!(Shape::new(shape)?.elements() > 0, "weights of shape {shape:?} are empty");
    ensure!(
        columns.is_multiple_of(weights),
        "rows of {columns} weights are not whole {format} blocks of {weights}"
    );
    Ok((columns / weights).saturating_mul(bytes))
}

/// The rows of a matrix like this one that fit a binding.
fn most_rows(device: &Device, matrix: &Matrix) -> usize {
    device.gpu.caps.binding_bytes.min(1 << 30) as usize / matrix.row_bytes()[0]
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Weights({:?} in {} bytes)", self.shape(), self.device_bytes())
    }
}
