"""The folder of one conformance case, as xtask/src/bin/conformance.rs reads it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def write_case(
    folder: Path,
    model: str,
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    check: dict[str, Any],
    dispatches: int | None = None,
) -> None:
    """`model` is the path of the ONNX file from `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "case.json").write_text(json.dumps({"model": model, "check": check, "dispatches": dispatches}))
    for side, arrays in (("input", inputs), ("output", outputs)):
        for index, array in enumerate(arrays):
            np.save(folder / f"{side}_{index}.npy", array)
