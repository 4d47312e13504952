//! Squeeze-and-excitation.

use super::{conv::ConvOp, formula::Map, layer::Layer};

/// Two pointwise Q8 layers on one pixel for each image, whose result scales the channels of a Q8 image. Only the planner makes
/// this.
///
/// Its operands are those of the first layer, those of the second without its input, and then the image.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Excite {
    pub layers: [ConvOp; 2],
    /// The product of the image and the gates, quantized. All three have one constant scale.
    pub product: Map,
    /// The position of the gates among the product's two operands.
    pub gates: usize,
}

impl Excite {
    pub const IMAGE: usize = 2 * Layer::OPERANDS;

    /// The operands of either layer. The second lacks its input.
    pub fn layer_operands<T: Copy>(all: &[Option<T>], layer: usize) -> Vec<Option<T>> {
        all[layer * Layer::OPERANDS..][..Layer::OPERANDS].to_vec()
    }
}
