"""Draws a layer at random: recurrent ones, attention, signals, and those of detectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from cases import Array
from dice import Dice, Node, longs


def small(dice: Dice, shape: Sequence[int]) -> Array:
    """Floats from -1 to 1, which leave a gate or a softmax unsaturated."""
    return dice.array(shape) / np.float32(4)


def recurrent(dice: Dice) -> Node:
    op, gates = dice.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    steps, batch, inputs, hidden = dice.numbers(4, 1, 5)
    direction = dice.pick(["forward", "reverse", "bidirectional"])
    sides = 1 + (direction == "bidirectional")
    shapes = [[steps, batch, inputs], [sides, gates * hidden, inputs], [sides, gates * hidden, hidden]]
    operands = [small(dice, shape) for shape in shapes]
    bias, peepholes = (dice.maybe(small(dice, [sides, count * hidden])) for count in (2 * gates, 3))
    state, cell = (dice.maybe(small(dice, [sides, batch, hidden])) for _ in range(2))
    lengths = dice.maybe(np.full(batch, steps, "int32"))
    attributes = {"hidden_size": hidden, "direction": direction}
    attributes |= dice.some(linear_before_reset=1) if op == "GRU" else {}
    own = [cell, peepholes] if op == "LSTM" else []
    return Node(op, [*operands, bias, lengths, state, *own], attributes, dice.number(1, 2 + (op == "LSTM")))


def attention(dice: Dice) -> Node:
    dice.since(23)
    batch, key_heads, group = dice.numbers(3, 1, 3)
    queries, keys, past = dice.pick([1, 2, 5, 70]), dice.pick([1, 3, 40]), dice.pick([0, 0, 4])
    key_size, value_size, heads = dice.pick([3, 4, 16]), dice.pick([1, 4, 16]), key_heads * group
    shapes = [(heads, queries, key_size), (key_heads, keys, key_size), (key_heads, keys, value_size)]
    operands = [small(dice, [batch, *shape]) for shape in shapes]
    attributes = dice.some(is_causal=1, scale=0.25, softcap=1.5)
    if dice.number(0, 1):
        operands = [x.swapaxes(1, 2).reshape(batch, x.shape[2], -1) for x in operands]
        attributes |= {"q_num_heads": heads, "kv_num_heads": key_heads}
    mask_shape = [*dice.broadcastable([batch, heads]), queries, past + keys]
    mask = dice.maybe(dice.array(mask_shape, ["bool", "float32"]))
    if past:
        caches = [small(dice, [batch, key_heads, past, size]) for size in (key_size, value_size)]
        attributes |= dice.some(qk_matmul_output_mode=dice.number(0, 3))
        return Node("Attention", [*operands, mask, *caches], attributes, dice.number(3, 4))
    filled = dice.maybe(longs(dice.numbers(batch, 1, keys))) if dice.opset >= 24 else None
    return Node("Attention", [*operands, mask, None, None, filled], attributes)


def rotation(dice: Dice) -> Node:
    dice.since(23)
    (batch, heads, tokens), pairs = dice.numbers(3, 1, 3), dice.number(1, 5)
    attributes = dice.some(interleaved=1, rotary_embedding_dim=2 * dice.number(1, pairs))
    x = dice.array([batch, heads, tokens, 2 * pairs])
    if dice.number(0, 1):
        x, attributes = x.reshape(batch, tokens, -1), attributes | {"num_heads": heads}
    positions = dice.maybe(dice.random.integers(0, 6, [batch, tokens]))
    rotated = attributes.get("rotary_embedding_dim", 2 * pairs) // 2
    tables = [small(dice, [batch, tokens, rotated] if positions is None else [6, rotated]) for _ in range(2)]
    return Node("RotaryEmbedding", [x, *tables, positions], attributes)


def normalization(dice: Dice) -> Node:
    op = dice.pick(["RMSNormalization", "GroupNormalization", "LRN", "MeanVarianceNormalization"])
    groups, each = dice.numbers(2, 1, 3)
    x = dice.array([dice.number(1, 3), groups * each, *dice.numbers(dice.pick([1, 2, 2, 3]), 2, 5)])
    if op == "RMSNormalization":
        dice.since(23)
        axis = dice.axes(x.ndim)[0]
        return Node(op, [x, dice.array(dice.broadcastable(x.shape[axis:]))], {"axis": axis, "epsilon": 0.1})
    if op == "GroupNormalization":
        dice.since(21)
        return Node(op, [x, *dice.array([2, groups * each])], {"num_groups": groups, "epsilon": 0.1})
    if op == "LRN":
        return Node(op, [x], {"size": dice.pick([1, 3, 5])} | dice.some(alpha=0.5, beta=0.6, bias=2.0))
    return Node(op, [x], {"axes": sorted({0, 2, dice.number(0, x.ndim - 1)})})


def signal(dice: Dice) -> Node:
    dice.since(17)
    op = dice.pick(["DFT", "DFT", "DFT", "STFT", "STFT", "Window", "MelWeightMatrix"])
    length, parts = dice.number(2, 20), dice.number(1, 2)
    if op == "Window":
        shape = dice.pick(["Hann", "Hamming", "Blackman"])
        return Node(shape + op, [np.array(length, "int64")], dice.some(periodic=0))
    if op == "MelWeightMatrix":
        sizes = [np.array(size, "int64") for size in (dice.number(1, 8), 4 * length, 8000)]
        return Node(op, [*sizes, *(np.array(dice.number(low, low + 900), "float32") for low in (0, 3000))])
    size = np.array(dice.number(1, length), "int64")
    if op == "STFT":
        window, step = dice.maybe(small(dice, [int(size)])), np.array(dice.number(1, 5), "int64")
        return Node(op, [small(dice, [2, length, parts]), step, window, size], {"onesided": int(parts == 1)})
    x = small(dice, [*dice.numbers(dice.number(1, 2), 1, 5), length, parts])
    axis, attributes = dice.pick([1, -2]), dice.some(inverse=1, onesided=1)
    if dice.opset < 20:
        return Node(op, [x, dice.maybe(size)], attributes | {"axis": axis})
    return Node(op, [x, dice.maybe(size), dice.maybe(np.array(axis, "int64"))], attributes)


def windows(dice: Dice) -> Node:
    op, rank = dice.pick(["LpPool", "Col2Im", "MaxUnpool", "DeformConv"]), dice.number(1, 3)
    dice.since(19 if op in ("Col2Im", "DeformConv") else 11)
    rank = 2 if op == "DeformConv" else rank
    image, kernel = np.array(dice.numbers(rank, 5, 8)), np.array(dice.numbers(rank, 1, 3))
    strides, pads = np.array(dice.numbers(rank, 1, 2)), np.array(dice.numbers(2 * rank, 0, 1))
    dilations = np.array(dice.numbers(rank, 1, 2))
    places = (image + pads[:rank] + pads[rank:] - (kernel - 1) * dilations - 1) // strides + 1
    attributes: dict[str, Any] = {"strides": strides, "pads": pads, "dilations": dilations}
    if op == "LpPool":
        attributes |= {"kernel_shape": kernel} | dice.some(p=dice.number(1, 3), ceil_mode=1)
        return Node(op, [dice.array([2, 2, *image])], attributes)
    if op == "Col2Im":
        return Node(op, [dice.array([2, 3 * kernel.prod(), places.prod()]), image, kernel], attributes)
    if op == "MaxUnpool":
        x = dice.array([1, 2, *places])
        indices = dice.random.permutation(x.size * kernel.prod())[: x.size].reshape(x.shape)
        return Node(op, [x, indices], {"kernel_shape": kernel, "strides": kernel})
    groups, offset_groups = dice.numbers(2, 1, 2)
    taps = offset_groups * kernel.prod()
    operands = [dice.array([2, 4, *image]), small(dice, [2 * groups, 4 // groups, *kernel])]
    optional = [dice.maybe(dice.array([2 * groups])), dice.maybe(small(dice, [2, taps, *places]))]
    attributes |= {"group": groups, "offset_group": offset_groups}
    return Node(op, [*operands, dice.array([2, 2 * taps, *places]), *optional], attributes)


def detection(dice: Dice) -> Node:
    op, count = dice.pick(["NonMaxSuppression", "RoiAlign", "AffineGrid", "Det"]), dice.number(1, 9)
    dice.since(20 if op == "AffineGrid" else 11)
    if op == "Det":
        return Node(op, [small(dice, [*dice.numbers(dice.number(0, 2), 1, 3), count, count])])
    if op == "AffineGrid":
        rank = dice.number(2, 3)
        operands = [dice.array([2, rank, rank + 1]), longs([2, 1, *dice.numbers(rank, 1, 4)])]
        return Node(op, operands, dice.some(align_corners=1))
    if op == "RoiAlign":
        boxes = np.sort(dice.array([count, 2, 2]) * 2 + 3, 1).reshape(count, 4)
        attributes = dice.some(output_height=2, output_width=3, sampling_ratio=2, spatial_scale=0.5)
        return Node(op, [dice.array([2, 3, 6, 7]), boxes, longs(dice.numbers(count, 0, 1))], attributes)
    boxes, scores = abs(dice.array([2, count, 4])), dice.array([2, dice.number(1, 3), count])
    limits = [longs([dice.number(0, 9)]), np.array([0.3], "float32"), np.array([-1.1], "float32")]
    return Node(op, [boxes, scores, *limits[: dice.number(0, 3)]], dice.some(center_point_box=1))


def loss(dice: Dice) -> Node:
    dice.since(13)
    x = dice.array(dice.numbers(dice.number(2, 4), 1, 4))
    labels = dice.random.integers(0, x.shape[1], x.shape[:1] + x.shape[2:])
    attributes = dice.some(reduction=dice.pick(["none", "sum"]), ignore_index=1)
    op, outputs = dice.pick([("NegativeLogLikelihoodLoss", 1), ("SoftmaxCrossEntropyLoss", 2)])
    return Node(op, [x, labels, dice.maybe(dice.scales(x.shape[1:2]))], attributes, dice.number(1, outputs))


FAMILIES: list[Callable[[Dice], Node]] = [
    recurrent,
    attention,
    rotation,
    normalization,
    signal,
    windows,
    detection,
    loss,
]
