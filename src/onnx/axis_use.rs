//! How each operator uses the axes of its operands, which decides what it needs in order to run on padded ones.

use super::{attributes::Attributes, ops, ops::Operator};

/// An axis is as the node's attribute gives it, and may count from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AxisUse {
    /// Each position of a result depends only on the same position of the operands, or on their least and greatest values.
    Pointwise,
    /// Only the operand at this position may be padded. The others fix the size of each axis that the operator mixes.
    Weighted(usize),
    /// The operator mixes the positions along this axis of its first operand, and along those after it.
    Rows(i64),
    /// Each position of the result depends on its index, and on no later position of the operands.
    Causal,
    Shape,
    Reshape,
    Split(i64),
    Slice,
    Concat(i64),
    Range,
    Gather(i64),
    GatherElements(i64),
    /// With the number of batch axes.
    GatherNd(i64),
    /// Before opset 13 a softmax `flattens` all axes from this one on.
    Softmax {
        axis: i64,
        flattens: bool,
    },
    /// A reduction to which zeros add nothing.
    Sum,
    Mean,
    /// Any other reduction.
    Reduce,
    MatMul,
    /// The operands at these positions hold the keys, and the mask or bias of the scores. With a `window`, a query's position
    /// decides which keys it sees.
    Attention {
        keys: usize,
        mask: usize,
        window: bool,
    },
    GroupQueryAttention,
    EmbedLayerNormalization,
}

impl AxisUse {
    /// `None` for a node that cannot take padded operands.
    pub fn of(operator: &Operator, mut attributes: Attributes) -> Option<Self> {
        let stated = attributes.int("axis");
        let is_forward = !attributes.flag("reverse", false);
        let batch_axes = attributes.int("batch_dims").unwrap_or(0);
        let window = attributes.flag("is_causal", false)
            || ["left_window_size", "right_window_size"]
                .into_iter()
                .any(|name| attributes.int(name) >= Some(0));
        let has_input = |position: usize| attributes.inputs.get(position) == Some(&true);
        let has_output = |position: usize| attributes.outputs.get(position) == Some(&true);
        Some(match operator.name {
            _ if ops::is_elementwise(operator) => Self::Pointwise,
            "Identity"
            | "Transpose"
            | "Expand"
            | "ConstantOfShape"
            | "DynamicQuantizeLinear"
            | "QLinearAdd"
            | "QLinearMul"
            | "QLinearSigmoid"
            | "QLinearLeakyRelu"
            | "QLinearWhere"
            | "ReduceMin"
            | "ReduceMax" => Self::Pointwise,
            "QuantizeLinear"
            | "DequantizeLinear"
            | "Gemm"
            | "FusedGemm"
            | "QGemm"
            | "FusedMatMul"
            | "MatMulInteger"
            | "QLinearMatMul"
            | "MatMulIntegerToFloat"
            | "DynamicQuantizeMatMul"
            | "MatMulNBits" => Self::Weighted(0),
            "GatherBlockQuantized" => Self::Weighted(1),
            "LayerNormalization"
            | "RMSNormalization"
            | "SimplifiedLayerNormalization"
            | "#RmsNorm"
            | "SkipLayerNormalization"
            | "SkipSimplifiedLayerNormalization"
            | "LpNormalization" => Self::Rows(stated.unwrap_or(-1)),
            "RotaryEmbedding" if operator.domain.is_empty() => Self::Rows(-1),
            "Trilu" => Self::Causal,
            "CumSum" if is_forward => Self::Causal,
            "Shape" => Self::Shape,
            "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze" => Self::Reshape,
            "Split" => Self::Split(stated.unwrap_or(0)),
            "Slice" if has_input(1) => Self::Slice,
            "Concat" => Self::Concat(stated?),
            "Range" => Self::Range,
            "Gather" => Self::Gather(stated.unwrap_or(0)),
            "GatherElements" => Self::GatherElements(stated.unwrap_or(0)),
            "GatherND" => Self::GatherNd(batch_axes),
            "Softmax" | "LogSoftmax" => {
                let flattens = attributes.opset < 13;
                Self::Softmax { axis: stated.unwrap_or(if flattens { 1 } else { -1 }), flattens }
            }
            "ReduceSum" | "ReduceL1" | "ReduceL2" | "ReduceSumSquare" => Self::Sum,
            "ReduceMean" => Self::Mean,
            "ReduceProd" | "ReduceLogSum" | "ReduceLogSumExp" | "ArgMin" | "ArgMax" => Self::Reduce,
            "MatMul" => Self::MatMul,
            // A past, or lengths of the keys, would move the causal mask.
            "Attention" if operator.domain.is_empty() => (!(4..7).any(has_input) && !has_output(3))
                .then_some(Self::Attention { keys: 1, mask: 3, window })?,
            "Attention" if !has_input(4) => Self::Attention { keys: 0, mask: 5, window: false },
            "GroupQueryAttention" if !has_input(10) => Self::GroupQueryAttention,
            "EmbedLayerNormalization" => Self::EmbedLayerNormalization,
            _ => return None,
        })
    }
}
