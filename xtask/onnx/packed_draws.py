"""Draws the operators on packed bytes. ONNX Runtime lacks them, so the reference evaluator judges alone."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from dice import Dice, Node

OPSET = 29
#: The values and the bytes in a block.
FORMATS = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q8_1": (32, 36),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "q8_k": (256, 292),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
    "q1_0": (128, 18),
    "q2_0": (64, 18),
}


def blocks(dice: Dice, turn: int) -> Node:
    name, (values, size) = [*FORMATS.items()][turn % len(FORMATS)]
    leading, count = dice.pick([[], [1], [3], [2, 2], [0]]), dice.number(1, 2)
    payload = dice.array([int(np.prod(leading)) * count * size], ["uint8"])
    dtype = dice.some(output_dtype=dice.pick([TensorProto.FLOAT, TensorProto.FLOAT16]))
    return Node(
        "DequantizePacked", [payload], {"format": f"gguf:{name}", "shape": [*leading, count * values]} | dtype
    )


def codes(dice: Dice, turn: int) -> Node:
    bits, radix = dice.number(1, 8), dice.pick([2, 3, 5, 10, 200])
    group = dice.number(1, int(31 / np.log2(radix)))
    attributes = dice.pick([{"bits": bits}, {"radix": radix, "group_size": group}])
    radix, group = (1 << bits, 1) if "bits" in attributes else (radix, group)
    shape = dice.shape(1)
    axis = dice.axes(len(shape))[0]
    shape[axis] = dice.number(0, 40)
    x = dice.random.integers(0, radix, shape).astype("uint8")
    if turn % 2:
        return Node("Pack", [x], attributes | {"axis": axis})

    # The bytes must spell valid groups, so they are packed here.
    rows, width = np.moveaxis(x, axis, -1), (radix**group - 1).bit_length()
    packed = np.zeros([*rows.shape[:-1], (-(-shape[axis] // group) * width + 7) // 8], "uint8")
    for row in np.ndindex(rows.shape[:-1]):
        number = sum(
            int(code) * radix ** (at % group) << at // group * width for at, code in enumerate(rows[row])
        )
        packed[row] = [*number.to_bytes(packed.shape[-1], "little")]
    count = np.array(shape[axis], "int64")
    return Node("Unpack", [np.moveaxis(packed, -1, axis).copy(), count], attributes | {"axis": axis})


FAMILIES: list[Callable[[Dice, int], Node]] = [blocks, codes]
