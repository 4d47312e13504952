//! Dispatches a product on a packed matrix with a given kernel.

use super::shaders::{NARROW, NarrowParams, Params, Reader};
use crate::{
    dtype::DType,
    error::Result,
    gpu::{Buffer, Caps, Dispatch, Stream},
    kernel::{
        WORKGROUP,
        array::{Array, Layout},
        normalize::{Normalize, normalize},
        workgroups_for,
    },
    op::{
        normalize::{Normalization, Rows},
        packed::PackedProduct,
    },
};

/// The side of the tile of `wgsl/packed/tiled.wgsl`.
const TILE: usize = 64;

/// The operands of a [`PackedProduct`], all dense.
#[derive(Clone, Copy)]
pub(super) struct Product<'a> {
    pub op: &'a PackedProduct,
    pub x: &'a Array,
    pub codes: &'a Buffer,
    pub scales: &'a Buffer,
    pub norm_weight: Option<&'a Array>,
    pub bias: Option<&'a Array>,
    pub residual: Option<&'a Array>,
}

impl Product<'_> {
    pub fn rows(&self) -> usize {
        self.x.shape[0]
    }

    pub fn tiles(&self, [rows, columns]: [usize; 2]) -> usize {
        self.rows().div_ceil(rows) * self.op.matrix.rows.div_ceil(columns)
    }

    pub fn run(&self, stream: &Stream, reader: Reader) -> Result<Array> {
        let (op, x) = (self.op, &self.x.buffer);
        // The bits of `wgsl/packed/epilogue.wgsl`.
        let flags = [
            op.epsilon.is_some(),
            self.norm_weight.is_some(),
            self.bias.is_some(),
            op.gated,
            self.residual.is_some(),
        ];
        let mut params = Params {
            flags: (0..).zip(flags).map(|(bit, is_set)| u32::from(is_set) << bit).sum(),
            epsilon: op.epsilon.unwrap_or_default(),
            ..Params::new(&op.matrix, self.rows())
        };
        // Only the vector kernel normalizes the input itself.
        let ([x, factors], workgroups) = match reader {
            Reader::Matrix(tile) => (self.narrowed(stream)?, self.tiles(tile.size())),
            Reader::Tiled => ([self.normalized(stream)?, x.clone()], self.tiles([TILE; 2])),
            Reader::Vector { .. } | Reader::Gather => {
                let teams = self.tiles([1, 4]);
                let lanes = team_size(&stream.caps, teams, op.matrix.units());
                params.lanes = lanes as u32;
                (
                    [x.clone(), self.or_input(self.norm_weight).clone()],
                    self.rows() * workgroups_for(op.matrix.rows.div_ceil(4) * lanes),
                )
            }
        };
        let inputs =
            [&x, self.codes, self.scales, &factors, self.or_input(self.bias), self.or_input(self.residual)];
        let y = Array::allocate(stream, op.output(self.rows())?, DType::F32, Layout::Dense)?;
        stream.announce(op.operations(self.rows()));
        y.fill(
            stream,
            reader.variant(op.matrix.form.codes, op.matrix.form.scales),
            params,
            &inputs,
            workgroups,
        )
    }

    /// The shaders do not read an absent operand, so the input stands in.
    fn or_input<'a>(&'a self, operand: Option<&'a Array>) -> &'a Buffer {
        &operand.unwrap_or(self.x).buffer
    }

    fn normalized(&self, stream: &Stream) -> Result<Buffer> {
        let Some(epsilon) = self.op.epsilon else { return Ok(self.x.buffer.clone()) };
        let rows = Rows::along(&self.x.shape, 1..2);
        let norm =
            Normalize { kind: Normalization::Rms, rows, epsilon, weight: self.norm_weight, bias: None };
        Ok(normalize(stream, self.x, &norm, None, false)?.y.buffer)
    }

    /// The normalized input as `f16`, and a factor for each row.
    fn narrowed(&self, stream: &Stream) -> Result<[Buffer; 2]> {
        let halves = stream.allocate(2 * self.x.shape.elements() as u64)?;
        let factors = stream.allocate(4 * self.rows() as u64)?;
        stream.dispatch(Dispatch {
            variant: NARROW.variant(),
            params: NarrowParams {
                rows: self.rows() as u32,
                quads: self.x.shape[1] as u32 / 4,
                normalizes: self.op.epsilon.is_some().into(),
                has_weight: self.norm_weight.is_some().into(),
                epsilon: self.op.epsilon.unwrap_or_default(),
            },
            inputs: &[&self.x.buffer, self.or_input(self.norm_weight)],
            outputs: &[&halves, &factors],
            workgroups: self.rows(),
        })?;
        Ok([halves, factors])
    }
}

/// The invocations that share each sum in the vector kernel: as few as fill the device, since merging costs time.
fn team_size(caps: &Caps, teams: usize, units: usize) -> usize {
    /// Fewer invocations would read less than a cache line of a row at once.
    const FEWEST: usize = 8;
    const INVOCATIONS_PER_MULTIPROCESSOR: usize = 384;
    // Mesa 22 ends an invocation's loops after 65,535 iterations.
    let wanted = match caps.software {
        true => units >> 14,
        false => INVOCATIONS_PER_MULTIPROCESSOR * caps.multiprocessors as usize / teams.max(1),
    };
    wanted.min(units).next_power_of_two().clamp(FEWEST, WORKGROUP)
}
