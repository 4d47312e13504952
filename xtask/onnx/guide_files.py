"""Writes what a reader of docs/guide.md starts with: model.onnx and samples/."""

import sys
from pathlib import Path

import numpy as np

import resnet
from model_cases import SAMPLES, normalized

folder = Path(sys.argv[1])
resnet.write_float("resnet18", folder / "model.onnx")
(folder / "samples").mkdir()
for index, photo in enumerate(normalized(sorted(SAMPLES.iterdir()))):
    np.save(folder / "samples" / f"{index}.npy", photo[None])
