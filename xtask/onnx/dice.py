"""The random choices from which a node is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from cases import Array

T = TypeVar("T")
FLOATS = ("float32",)
BYTES = ("int8", "uint8")
NUMBERS = ("float32", "float32", "int32", "int64")
ANY = (*NUMBERS, *BYTES, "float16", "bool")
NEWEST_OPSET = 25


@dataclass
class Node:
    op: str
    operands: Sequence[Array | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1


class Dice:
    """The random choices of one case, of which the opset comes first."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.opset = self.number(self.pick([7, 19]), NEWEST_OPSET)

    def since(self, opset: int) -> None:
        """Draws the opset again if it is older than the operator."""
        if self.opset < opset:
            self.opset = self.number(opset, NEWEST_OPSET)

    def number(self, low: int, high: int) -> int:
        return int(self.random.integers(low, high + 1))

    def numbers(self, count: int, low: int, high: int) -> list[int]:
        return [self.number(low, high) for _ in range(count)]

    def pick(self, choices: Sequence[T]) -> T:
        return choices[self.number(0, len(choices) - 1)]

    def maybe(self, value: T) -> T | None:
        return self.pick([value, None])

    def some(self, **attributes: Any) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if self.number(0, 1)}

    def shape(self, least_rank: int = 0) -> list[int]:
        return [self.pick([1, 1, 2, 3, 4, 5, 7] * 4 + [0]) for _ in range(self.number(least_rank, 4))]

    def broadcastable(self, shape: Sequence[int]) -> list[int]:
        return [self.pick([size, size, 1]) for size in shape[self.number(0, len(shape)) :]]

    def axes(self, rank: int, least: int = 1) -> list[int]:
        chosen = self.random.permutation(rank)[: self.number(least, rank)]
        return [int(axis) - self.pick([0, rank]) for axis in chosen]

    def array(self, shape: Sequence[int], types: Sequence[str] = FLOATS) -> Array:
        """Floats are small multiples of a quarter, so that ties occur and sums are exact."""
        dtype = np.dtype(self.pick(types))
        whole = np.asarray(self.random.integers(-128, 128, shape))
        return np.asarray({"f": whole // 8 / 4, "b": whole > 0}.get(dtype.kind, whole)).astype(dtype)

    def scales(self, shape: Sequence[int], exponent: int = 0) -> Array:
        """Powers of two, with which every correct order of operations rounds alike."""
        return np.asarray(2.0 ** (self.random.integers(-3, 0, shape) + exponent), "float32")

    def listed(self, node: Node, since: int, **lists: list[int] | None) -> Node:
        """Adds integers that are attributes before an opset, and inputs from it on."""
        if self.opset < since:
            node.attributes |= {name: values for name, values in lists.items() if values}
        else:
            node.operands = [*node.operands, *(None if v is None else longs(v) for v in lists.values())]
        return node


def longs(values: Sequence[int]) -> Array:
    return np.array(values, "int64")
