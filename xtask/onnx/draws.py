"""Draws an operator on tensors at random: its attributes, types and operands."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from dice import ANY, BYTES, FLOATS, NUMBERS, Dice, Node, longs


def window(dice: Dice, rank: int) -> dict[str, Any]:
    padding: dict[str, Any] = dice.pick(
        [
            {"pads": dice.numbers(2 * rank, 0, 2)},
            {"auto_pad": dice.pick(["VALID", "SAME_UPPER", "SAME_LOWER"])},
            {},
        ]
    )
    return padding | dice.some(strides=dice.numbers(rank, 1, 3), dilations=dice.numbers(rank, 1, 2))


def convolution(dice: Dice) -> Node:
    op = dice.pick(["Conv", "ConvTranspose", "ConvInteger", "QLinearConv"])
    rank, (batch, groups, inputs, filters) = dice.number(1, 3), dice.numbers(4, 1, 3)
    image, kernel = [batch, groups * inputs, *dice.numbers(rank, 2, 8)], dice.numbers(rank, 1, 3)
    attributes, channels = window(dice, rank) | {"group": groups}, groups * filters
    bias = dice.maybe(dice.array([channels], ["int32"] if op == "QLinearConv" else FLOATS))
    if op == "ConvTranspose":
        strides = np.array(attributes.get("strides", 1))
        sizes = (strides * image[2:] + dice.numbers(rank, -2, 1)).tolist()
        attributes |= dice.some(output_padding=dice.numbers(rank, 0, 1), output_shape=sizes)
        return Node(
            op, [dice.array(image), dice.array([groups * inputs, filters, *kernel]), bias], attributes
        )
    types = FLOATS if op == "Conv" else BYTES
    x, weights = dice.array(image, types), dice.array([channels, inputs, *kernel], types)
    if op == "Conv":
        return Node(op, [x, weights, bias], attributes)
    each = dice.pick([[], [1], [channels]])
    x_zero, y_zero, weight_zero = (
        dice.array([], [x.dtype.name]),
        dice.array([], [x.dtype.name]),
        dice.array(each, [weights.dtype.name]),
    )
    if op == "ConvInteger":
        return Node(op, [x, weights, dice.maybe(x_zero), dice.maybe(weight_zero)], attributes)
    return Node(
        op,
        [
            x,
            dice.scales([]),
            x_zero,
            weights,
            dice.scales(each),
            weight_zero,
            dice.scales([], 7),
            y_zero,
            bias,
        ],
        attributes,
    )


def pooling(dice: Dice) -> Node:
    op = dice.pick(["MaxPool", "AveragePool"] * 4 + ["GlobalMaxPool", "GlobalAveragePool"])
    rank = dice.number(1, 3)
    x = dice.array(
        dice.numbers(2, 1, 3) + dice.numbers(rank, 7, 11), FLOATS + BYTES if op == "MaxPool" else FLOATS
    )
    if op.startswith("Global"):
        return Node(op, [x])
    attributes = window(dice, rank) | dice.some(ceil_mode=1)
    attributes |= dice.some(count_include_pad=1) if op == "AveragePool" else {}
    # With SAME both judges leave out the dilation, and crop where a stride is longer than the kernel.
    is_same = attributes.get("auto_pad", "").startswith("SAME")
    if is_same:
        attributes.pop("dilations", None)
    return Node(op, [x], attributes | {"kernel_shape": dice.numbers(rank, 3 if is_same else 1, 4)})


def product(dice: Dice) -> Node:
    op = dice.pick(["MatMul", "Gemm", "MatMulInteger", "QLinearMatMul"])
    # ONNX Runtime crashes on some empty products of integers.
    sizes = [1, 1, 2, 3, 3, 5, 5, 18] + ([0] if op in ("MatMul", "Gemm") else [])
    rows, depth, columns = (dice.pick(sizes) for _ in range(3))
    if op == "Gemm":
        first, second = dice.numbers(2, 0, 1)
        a, b = (
            dice.array([depth, rows] if first else [rows, depth]),
            dice.array([columns, depth] if second else [depth, columns]),
        )
        attributes = dice.some(alpha=0.5, beta=dice.pick([0.0, -2.0])) | {"transA": first, "transB": second}
        return Node(op, [a, b, dice.maybe(dice.array(dice.broadcastable([rows, columns])))], attributes)
    batch, types = dice.numbers(2, 1, 3), FLOATS if op == "MatMul" else BYTES
    a = dice.array(dice.pick([[*dice.broadcastable(batch), rows, depth]] * 4 + [[depth]]), types)
    b = dice.array(dice.pick([[*dice.broadcastable(batch), depth, columns]] * 4 + [[depth]]), types)
    if op == "MatMul":
        return Node(op, [a, b])
    each = dice.pick([[], [1], [columns], [*b.shape[:-2], 1, columns]]) if b.ndim > 1 else []
    a_zero, y_zero, b_zero = (
        dice.array([], [a.dtype.name]),
        dice.array([], [a.dtype.name]),
        dice.array(each, [b.dtype.name]),
    )
    if op == "MatMulInteger":
        return Node(op, [a, b, dice.maybe(a_zero), dice.maybe(b_zero)])
    return Node(op, [a, dice.scales([]), a_zero, b, dice.scales(each), b_zero, dice.scales([], 7), y_zero])


def quantization(dice: Dice) -> Node:
    op, shape = (
        dice.pick(["QuantizeLinear", "DequantizeLinear"] * 3 + ["DynamicQuantizeLinear"]),
        dice.shape(1),
    )
    if op == "DynamicQuantizeLinear":
        x = dice.array(shape)
        return Node(op, [dice.pick([x, x, abs(x), -abs(x), x * 0])], outputs=3)
    axis, block, dtype = dice.axes(len(shape))[0], dice.number(1, 3), dice.pick(BYTES)
    blocks = list(shape)
    blocks[axis] = -(-shape[axis] // block)
    forms: list[tuple[list[int], dict[str, int]]] = [
        ([], {}),
        ([shape[axis]], {"axis": axis}),
        (blocks, {"axis": axis, "block_size": block}),
    ]
    each, attributes = dice.pick(forms)
    x = dice.array(shape, FLOATS if op == "QuantizeLinear" else [dtype])
    return Node(
        op, [x, dice.scales(each, dice.number(-3, 2)), dice.maybe(dice.array(each, [dtype]))], attributes
    )


def reduction(dice: Dice) -> Node:
    op = dice.pick(["Sum", "Mean", "Prod", "Min", "Max", "L1", "L2", "LogSumExp", "LogSum", "SumSquare"])
    x = dice.array(
        dice.shape(), ANY if op in ("Min", "Max") else FLOATS if op == "Prod" or "Log" in op else NUMBERS
    )
    node = Node(f"Reduce{op}", [x], dice.some(keepdims=0, noop_with_empty_axes=1))
    return dice.listed(node, 13 if op == "Sum" else 18, axes=dice.maybe(dice.axes(x.ndim, 0)))


def along_an_axis(dice: Dice) -> Node:
    op, shape = dice.pick(["ArgMin", "ArgMax", "Softmax", "LogSoftmax", "Flatten"]), dice.shape(1)
    attributes = {"axis": dice.axes(len(shape))[0]} if len(shape) == 1 or dice.number(0, 1) else {}
    if op.startswith("Arg"):
        return Node(
            op, [dice.array(shape, NUMBERS + BYTES)], attributes | dice.some(keepdims=0, select_last_index=1)
        )
    return Node(op, [dice.array(shape)], attributes)


def normalization(dice: Dice) -> Node:
    x = dice.array(dice.shape(2))
    if dice.number(0, 1):
        channels = [dice.array(x.shape[1:2]) for _ in range(3)]
        return Node("BatchNormalization", [x, *channels, dice.scales(x.shape[1:2])], dice.some(epsilon=0.1))
    axis = dice.axes(x.ndim)[0]
    weight, bias = (dice.array(dice.pick([x.shape[axis:], dice.broadcastable(x.shape)])) for _ in range(2))
    return Node(
        "LayerNormalization", [x, weight, dice.maybe(bias)], {"axis": axis, "epsilon": 0.1}, dice.number(1, 3)
    )


def unary(dice: Dice) -> Node:
    ops = """Neg Abs Reciprocal Sqrt Exp Log Sin Cos Tanh Floor Ceil Round Relu Sigmoid HardSwish
        HardSigmoid LeakyRelu Erf Gelu"""
    op = dice.pick(ops.split() + ["Cast"] * 10 + ["Clip"] * 5)
    x = dice.array(dice.shape(), ANY if op in ("Neg", "Abs", "Relu", "Cast", "Clip") else FLOATS)
    if op == "Cast":
        to = np.dtype(dice.pick(ANY))
        # A float beyond an integer type's range is undefined.
        return Node(
            op,
            [abs(x) if x.dtype.kind == "f" and to.kind == "u" else x],
            {"to": helper.np_dtype_to_tensor_dtype(to)},
        )
    if op == "Clip" and dice.opset >= 11:
        return Node(op, [x, *(dice.maybe(dice.array([], [x.dtype.name])) for _ in range(2))])
    options = {
        "Clip": dice.some(min=-1.0, max=2.0),
        "HardSigmoid": dice.some(alpha=0.4, beta=0.1),
        "LeakyRelu": dice.some(alpha=-2.0),
        "Gelu": dice.some(approximate="tanh"),
    }
    return Node(op, [x], options.get(op, {}))


def function(dice: Dice) -> Node:
    ops = """Sign Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Softplus Softsign Mish IsNaN IsInf Dropout
        Elu Selu Celu ThresholdedRelu Shrink Swish"""
    op = dice.pick(ops.split())
    x = dice.array(dice.shape(), ANY if op in ("Sign", "Shrink") else (*FLOATS, *FLOATS, "float16"))
    if x.dtype.kind == "f" and dice.number(0, 2) == 0:
        x = np.where(x > 3, dice.pick([np.inf, -np.inf, np.nan, 100, -100, 1e-4]), x).astype(x.dtype)
    options = dict.fromkeys(["Elu", "Celu", "ThresholdedRelu", "Swish"], dice.some(alpha=1.5)) | {
        "Selu": dice.some(alpha=1.5, gamma=0.5),
        "Shrink": dice.some(bias=2.0, lambd=3.0),
        "IsInf": dice.some(detect_negative=0, detect_positive=0),
    }
    return Node(op, [x], options.get(op, {}))


def integers(dice: Dice) -> Node:
    shape, types = dice.shape(), [dice.pick(NUMBERS + BYTES)]
    a, b = (dice.array(dice.broadcastable(shape), types) for _ in range(2))
    shifts = dice.array(shape, ["uint8"])
    start, end, step = (dice.array([], types) for _ in range(3))
    return dice.pick(
        [
            Node("Mod", [a, np.where(b == 0, 3, b).astype(b.dtype)], dice.some(fmod=1)),
            Node(dice.pick(["BitwiseAnd", "BitwiseOr", "BitwiseXor"]), [a, b]),
            Node("BitwiseNot", [a]),
            Node("BitShift", [shifts, shifts % 8], {"direction": dice.pick(["LEFT", "RIGHT"])}),
            Node("CastLike", [abs(a), dice.array([1], ANY)]),
            Node("Range", [start, end, np.where(step == 0, 3, step).astype(step.dtype)]),
        ]
    )


def broadcasting(dice: Dice) -> Node:
    ops = """Add Sub Mul Div Pow Sum Mean Min Max PRelu Equal Less LessOrEqual Greater GreaterOrEqual
        And Or Xor Where"""
    op, shape = dice.pick(ops.split()), dice.shape()
    dtype = "bool" if op in ("And", "Or", "Xor") else dice.pick(ANY)
    count = dice.number(1, 3) if op in ("Sum", "Mean", "Min", "Max") else 2
    operands = [dice.array(dice.broadcastable(shape), [dtype]) for _ in range(count)]
    if op == "Div":
        operands[1] = np.where(operands[1] == 0, 3, operands[1]).astype(dtype)
    if op == "Pow":
        operands[1] = np.asarray(dice.random.integers(0, 4, operands[1].shape)).astype(dice.pick(NUMBERS))
    return Node(
        op, [dice.array(dice.broadcastable(shape), ["bool"]), *operands] if op == "Where" else operands
    )


def slicing(dice: Dice) -> Node:
    x = dice.array(dice.shape(1), ANY)
    axes, far = dice.axes(x.ndim), [2**63 - 1, -(2**63), 2**31 - 1]
    starts, ends = ([dice.pick([*range(-8, 9), *far]) for _ in axes] for _ in range(2))
    steps = dice.maybe([dice.pick([-3, -2, -1, 1, 2, 3]) for _ in axes])
    return dice.listed(Node("Slice", [x]), 10, starts=starts, ends=ends, axes=dice.maybe(axes), steps=steps)


def padding(dice: Dice) -> Node:
    x = dice.array(dice.shape(1), ANY)
    axes = dice.maybe(dice.axes(x.ndim)) if dice.opset >= 18 else None
    pads = dice.numbers(2 * len(axes or x.shape), dice.pick([0, 0, -2]), 3)
    node = dice.listed(
        Node("Pad", [x], {"mode": dice.pick(["constant", "edge", "reflect", "wrap"])}), 11, pads=pads
    )
    if dice.opset >= 11:
        node.operands = [
            *node.operands,
            dice.maybe(dice.array([], [x.dtype.name])),
            longs(axes) if axes else None,
        ]
    return node


def arranging(dice: Dice) -> Node:
    x = dice.array(dice.shape(1), ANY)
    axis, parts = dice.axes(x.ndim)[0], dice.number(1, 3)
    size = x.shape[axis]
    others = [
        dice.array(
            [dice.number(0, 3) if a == axis % x.ndim else s for a, s in enumerate(x.shape)], [x.dtype.name]
        )
        for _ in range(parts - 1)
    ]
    indices = np.asarray(dice.random.integers(-size, max(size, 1), dice.shape()[:2])).astype(
        dice.pick(["int32", "int64"])
    )
    lengths = np.diff([0, *sorted(dice.numbers(parts - 1, 0, size)), size]).tolist()
    ones = [a - dice.pick([0, x.ndim]) for a in range(x.ndim) if x.shape[a] == 1]
    return dice.pick(
        [
            Node("Transpose", [x], dice.some(perm=dice.random.permutation(x.ndim).tolist())),
            Node("Concat", [x, *others], {"axis": axis}),
            Node("Gather", [x, indices], {"axis": axis}),
            Node("Expand", [x, longs(dice.broadcastable([2, *(3 if s == 1 else s for s in x.shape)]))]),
            Node("Tile", [x, longs(dice.numbers(x.ndim, 0, 3))]),
            Node(
                "Reshape", [x, longs([dice.pick([0, 0, 1, -1, s]) for s in x.shape])], dice.some(allowzero=1)
            ),
            Node("Shape", [x], dice.some(start=dice.number(-5, 5), end=dice.number(-5, 5))),
            Node("Split", [x], {"axis": axis} | dice.some(num_outputs=parts), parts),
            dice.listed(Node("Split", [x], {"axis": axis}, parts), 13, split=lengths),
            dice.listed(Node("Squeeze", [x]), 13, axes=dice.maybe(ones)),
            dice.listed(Node("Unsqueeze", [x]), 13, axes=dice.axes(x.ndim + 1)[:1]),
        ]
    )


def resizing(dice: Dice) -> Node:
    x = dice.array([1, 2, *dice.numbers(2, 1, 10)], FLOATS * 3 + BYTES)
    scales = np.array([1, 1, *(dice.pick([0.3, 0.5, 0.7, 1, 1.3, 1.5, 2, 3]) for _ in range(2))], "float32")
    attributes: dict[str, Any] = {"mode": dice.pick(["nearest", "linear", "cubic"])}
    if dice.opset < 11:
        return Node("Resize", [x, scales], attributes)
    modes = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize"
    attributes["coordinate_transformation_mode"] = dice.pick(modes.split())
    attributes |= dice.some(
        nearest_mode=dice.pick(["round_prefer_ceil", "floor", "ceil"]),
        cubic_coeff_a=-0.5,
        exclude_outside=1,
        extrapolation_value=9.0,
    )
    region = np.array([0, 0, 0.25, -0.125, 1, 1, 0.875, 1.25], "float32")
    if dice.opset >= 18:
        attributes |= dice.some(antialias=1)
    sizes = longs([1, 2, *dice.numbers(2, 1, 12)])
    return Node("Resize", dice.pick([[x, region, scales], [x, region, scales[:0], sizes]]), attributes)


def selection(dice: Dice) -> Node:
    x = dice.array(dice.shape(1), NUMBERS)
    axis = dice.axes(x.ndim)[0]
    count, mask = dice.number(0, x.shape[axis]), dice.array([x.shape[axis]], ["bool"])
    # Both judges count a negative class from the end, which the specification does only from opset 11.
    classes = (x if dice.opset >= 11 else abs(x)).astype("int64") // 32
    return dice.pick(
        [
            Node("CumSum", [x, np.array(axis, "int64")], dice.some(exclusive=1, reverse=1)),
            Node("TopK", [x, longs([count])], {"axis": axis} | dice.some(largest=0), 2),
            Node("NonZero", [dice.array(x.shape, ["bool"])]),
            Node("Compress", [x, mask], dice.some(axis=axis)),
            Node("Trilu", [x, dice.maybe(np.array(dice.number(-3, 3), "int64"))], dice.some(upper=0)),
            Node("OneHot", [classes, np.array(3, "int64"), dice.array([2])], dice.some(axis=axis)),
            Node(dice.pick(["Hardmax", "LpNormalization"]), [dice.array(x.shape)], {"axis": axis}),
        ]
    )


def gathering(dice: Dice) -> Node:
    x = dice.array(dice.numbers(dice.number(1, 4), 1, 5), ANY)
    axis, axes, shared = dice.axes(x.ndim)[0], dice.axes(x.ndim), dice.number(0, x.ndim - 1)
    positions = dice.random.integers(-x.shape[axis], x.shape[axis], [dice.number(1, s) for s in x.shape])
    sizes = x.shape[shared : dice.number(shared + 1, x.ndim)]
    leading = [*x.shape[:shared], *dice.numbers(dice.number(0, 2), 0, 3)]
    tuples = dice.random.integers(np.negative(sizes), sizes, [*leading, len(sizes)])
    sequences, time = dice.array([*dice.numbers(2, 1, 4), *dice.shape()[:2]], ANY), dice.number(0, 1)
    lengths = longs(dice.numbers(sequences.shape[1 - time], 0, sequences.shape[time]))
    few_values = (dice.array(x.shape, ["int32"]) // 100).astype(dice.pick(NUMBERS + BYTES))
    return dice.pick(
        [
            Node("GatherElements", [x, positions.astype(dice.pick(["int32", "int64"]))], {"axis": axis}),
            Node("GatherND", [x, tuples], {"batch_dims": shared} if shared else {}),
            Node("ReverseSequence", [sequences, lengths], {"time_axis": time, "batch_axis": 1 - time}),
            Node("CenterCropPad", [x, longs(dice.numbers(len(axes), 1, 7))], {"axes": axes}),
            Node("EyeLike", [dice.array(dice.numbers(2, 0, 4), ANY)], dice.some(k=axis, dtype=6)),
            Node("Unique", [few_values], dice.some(axis=axis, sorted=0), dice.number(1, 4)),
        ]
    )


def scattering(dice: Dice) -> Node:
    x = dice.array(dice.numbers(dice.number(1, 4), 1, 5), NUMBERS)
    attributes, types = dice.some(reduction=dice.pick(["add", "mul", "min", "max"])), [str(x.dtype)]
    if dice.number(0, 1):
        depth, tuples = dice.number(1, x.ndim), dice.numbers(dice.number(0, 2), 1, 3)
        indices = dice.random.integers(np.negative(x.shape[:depth]), x.shape[:depth], [*tuples, depth])
        return Node("ScatterND", [x, indices, dice.array([*tuples, *x.shape[depth:]], types)], attributes)
    axis, shape = dice.axes(x.ndim)[0], [dice.number(1, size) for size in x.shape]
    indices = dice.random.integers(-x.shape[axis], x.shape[axis], shape)
    return Node("ScatterElements", [x, indices, dice.array(shape, types)], attributes | {"axis": axis})


def einsum(dice: Dice) -> Node:
    sizes, types = {letter: dice.number(1, 4) for letter in "ijkL"}, [dice.pick(NUMBERS)]
    terms = ["".join(dice.pick([*sizes]) for _ in range(dice.number(1, 3))) for _ in range(dice.number(1, 3))]
    spread, batch = dice.pick([("", []), ("...", [2, 3])])
    operands = [dice.array([*batch, *(sizes[letter] for letter in term)], types) for term in terms]
    kept = "".join(letter for letter in dict.fromkeys("".join(terms)[::-1]) if dice.number(0, 1))
    equation = ",".join(spread + term for term in terms) + dice.pick(["", f"->{kept}{spread}"])
    return Node("Einsum", operands, {"equation": equation})


def images(dice: Dice) -> Node:
    x, block = dice.array([2, 4, *(2 * size for size in dice.numbers(2, 1, 3))]), {"blocksize": 2}
    sampling = dice.some(
        mode=dice.pick(["nearest", "cubic"]),
        padding_mode=dice.pick(["border", "reflection"]),
        align_corners=1,
    )
    return dice.pick(
        [
            Node("DepthToSpace", [x], block | dice.some(mode="CRD")),
            Node("SpaceToDepth", [x], block),
            Node("InstanceNormalization", [x, dice.array([4]), dice.array([4])]),
            Node("GridSample", [x, dice.array([2, 3, 2, 2]) * np.float32(0.37)], sampling),
        ]
    )


FAMILIES: list[Callable[[Dice], Node]] = [
    convolution,
    pooling,
    product,
    quantization,
    reduction,
    along_an_axis,
    normalization,
    unary,
    function,
    integers,
    broadcasting,
    slicing,
    padding,
    arranging,
    resizing,
    selection,
    gathering,
    scattering,
    einsum,
    images,
]
