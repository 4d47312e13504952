//! Splits convolutions, pooling and patches. A sum is never split, so no result changes.

use std::ops::Range;

use super::splitter::{Split, Splitter};
use crate::{
    dtype::DType,
    error::Result,
    kernel::array::Array,
    op::{
        Op,
        conv::{ConvOp, ConvShape},
        excite::Excite,
        layer::Layer,
        patches::PatchShape,
        pool::Pooling,
        window::Window,
    },
};

impl Splitter<'_> {
    pub fn conv(&self, op: &ConvOp, operands: &[Option<&Array>]) -> Result<Option<Array>> {
        let shape = &op.shape;
        let dtype =
            operands[Layer::LOOKUP].or(operands[Layer::LAST]).map_or(op.layer.dtype, |last| last.dtype);
        let split = |axis: usize| Split {
            granule: if axis == 1 && shape.groups > 1 { shape.group_out } else { 1 },
            ..Split::along(&shape.output, dtype, axis)
        };
        // Only a split between output channels makes the weights smaller.
        let weights = shape.out_channels() * shape.depth();
        let channels_first = weights >= self.elements.max(shape.output.elements());
        let mut axes = Vec::from_iter(0..shape.output.len());
        axes.sort_by_key(|&axis| (axis == 1) != channels_first);
        let Some(split) = axes.into_iter().map(split).find(Split::divides) else { return Ok(None) };

        let operands = self.as_convolution(op, operands)?;
        let piece = |range| {
            let mut operands = operands.clone();
            let shape = self.conv_piece(shape, &mut operands, split.axis, &range)?;
            let op = Op::Conv(Box::new(ConvOp { shape, layer: op.layer }));
            self.run_on(&op, &Vec::from_iter(operands.iter().map(Option::as_ref)))
        };
        self.assemble(&split, piece).map(Some)
    }

    /// Reshapes the operands to the axes of a convolution, and dequantizes those whose scales a split could not
    /// follow.
    fn as_convolution(&self, op: &ConvOp, operands: &[Option<&Array>]) -> Result<Vec<Option<Array>>> {
        let shape = &op.shape;
        let prepare = |position: usize, x: &Array| match position {
            Layer::WEIGHTS if shape.keeps_integers(x.granularity()) => Ok(x.clone()),
            Layer::INPUT | Layer::WEIGHTS => self.with_one_scale(x),
            // A bias that the planner has fused may have further axes of size 1.
            Layer::BIAS => self.reshape(x, &[shape.out_channels()]),
            Layer::RESIDUAL => self.reshape(x, &shape.residual(&x.shape)?),
            _ => Ok(x.clone()),
        };
        operands.iter().enumerate().map(|(position, x)| x.map(|x| prepare(position, x)).transpose()).collect()
    }

    /// Narrows the operands to those of a range of the output, and returns that convolution's shape.
    fn conv_piece(
        &self,
        whole: &ConvShape,
        operands: &mut [Option<Array>],
        axis: usize,
        range: &Range<usize>,
    ) -> Result<ConvShape> {
        let mut narrow = |position: usize, piece: &dyn Fn(&Array) -> Result<Array>| -> Result<()> {
            operands[position] = operands[position].as_ref().map(piece).transpose()?;
            Ok(())
        };
        let scaled = |from: usize, to: usize| range.start / from * to..range.end / from * to;
        let mut shape = ConvShape { output: whole.output.with(axis, range.len())?, ..whole.clone() };
        narrow(Layer::RESIDUAL, &|residual| match residual.shape[axis] {
            1 => Ok(residual.clone()),
            _ => self.take(residual, axis, range),
        })?;
        match axis {
            0 => {
                shape.batch = range.len();
                narrow(Layer::INPUT, &|x| self.take(x, 0, range))?;
            }
            1 if whole.groups > 1 => {
                let inputs = scaled(whole.group_out, whole.group_in);
                shape.groups = range.len() / whole.group_out;
                narrow(Layer::INPUT, &|x| self.take(x, 1, &inputs))?;
                let filters = if whole.is_transposed() { &inputs } else { range };
                narrow(Layer::WEIGHTS, &|w| self.take_weights(w, 0, filters))?;
                narrow(Layer::BIAS, &|bias| self.take(bias, 0, range))?;
            }
            1 => {
                shape.group_out = range.len();
                narrow(Layer::WEIGHTS, &|w| self.take_weights(w, whole.filter_axis(), range))?;
                narrow(Layer::BIAS, &|bias| self.take(bias, 0, range))?;
            }
            _ => {
                let (window, inputs) = whole.window.part(axis - 2, range);
                shape.window = window;
                narrow(Layer::INPUT, &|x| self.take(x, axis, &inputs))?;
            }
        }
        Ok(shape)
    }

    /// Runs the layers and the product one after the other.
    pub fn excite(&self, op: &Excite, operands: &[Option<&Array>]) -> Result<Array> {
        let [first, second] = op.layers.clone().map(|layer| Op::Conv(Box::new(layer)));
        let hidden = self.run_on(&first, &Excite::layer_operands(operands, 0))?;
        let mut second_operands = Excite::layer_operands(operands, 1);
        second_operands[Layer::INPUT] = Some(&hidden);
        let gates = self.run_on(&second, &second_operands)?;
        let mut factors = [operands[Excite::IMAGE]; 2];
        factors[op.gates] = Some(&gates);
        self.run_on(&Op::Map(op.product.clone()), &factors)
    }

    pub fn pool(
        &self,
        x: &Array,
        window: &Window,
        pooling: Pooling,
        qparams: Option<&Array>,
    ) -> Result<Option<Array>> {
        let shape = window.output_shape(x.shape[0], x.shape[1])?;
        // Channels are split last, since each piece pads them to a multiple of 4 or 16.
        let Some(axis) = [0].into_iter().chain(2..shape.len()).chain([1]).find(|&axis| shape[axis] > 1)
        else {
            return Ok(None);
        };
        let piece = |range| {
            let (window, inputs) =
                if axis < 2 { (window.clone(), range) } else { window.part(axis - 2, &range) };
            self.run_on(&Op::Pool { window, pooling }, &[Some(&self.take(x, axis, &inputs)?), qparams])
        };
        self.assemble(&Split::along(&shape, qparams.unwrap_or(x).dtype, axis), piece).map(Some)
    }

    /// Splits im2col or col2im: between images, and then between channels.
    pub fn patches(
        &self,
        whole: &PatchShape,
        to_matrix: bool,
        x: &Array,
        qparams: Option<&Array>,
        dtype: DType,
    ) -> Result<Option<Array>> {
        let Some(axis) = [0, 1].into_iter().find(|&axis| whole.image[axis] > 1) else { return Ok(None) };
        // For the image and for the matrix: the axis to split, and how many of its positions match one of the
        // image's.
        let image = (axis, 1);
        let matrix = if axis == 0 { image } else { (1 + usize::from(whole.rows), whole.window.taps()) };
        let (from, to, shape) =
            if to_matrix { (image, matrix, &whole.matrix) } else { (matrix, image, &whole.image) };
        let piece = |range: Range<usize>| {
            let part = range.start / to.1..range.end / to.1;
            let shape = PatchShape {
                image: whole.image.with(axis, part.len())?,
                matrix: whole.matrix.with(matrix.0, part.len() * matrix.1)?,
                ..whole.clone()
            };
            let piece = self.take(x, from.0, &(part.start * from.1..part.end * from.1))?;
            let op = if to_matrix { Op::Im2col(shape) } else { Op::Col2im(shape) };
            self.run_on(&op, &[Some(&piece), qparams])
        };
        self.assemble(&Split { shape, dtype, axis: to.0, granule: to.1 }, piece).map(Some)
    }
}
