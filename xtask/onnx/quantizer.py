"""Holds the files of `tensor8 quantize` to ONNX's checker, to ONNX Runtime, and to its quantizer."""

import argparse
import logging
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

import resnet
from cases import Array
from model_cases import CALIBRATION_PHOTOS, SAMPLES, distance, normalized, reference, sentences

# How much further from f32 than ONNX Runtime's int8 ours may be.
SLACK = 1.2


def require(holds: bool, what: str) -> None:
    print(what, flush=True)
    if not holds:
        sys.exit("That is out of bounds.")


def quantize(binary: str, source: Path, output: Path, *options: str | Path) -> Path:
    subprocess.run([binary, "quantize", source, "--output", output, *options], check=True)
    onnx.checker.check_model(output, full_check=True)
    return output


def logits(model: Path, photos: Array) -> Array:
    return np.concatenate([reference(model, [part]) for part in np.array_split(photos, len(photos) // 4)])


def classifier(binary: str, out: Path, arch: str, methods: list[str], labelled: list[Path]) -> None:
    photos = normalized(labelled or sorted(SAMPLES.iterdir()))
    calibration = photos[:: max(len(photos) // CALIBRATION_PHOTOS, 1)][:CALIBRATION_PHOTOS]
    source, theirs, samples = out / f"{arch}.onnx", out / f"{arch}_theirs.onnx", out / arch
    resnet.write_float(arch, source)
    resnet.write_int8(source, theirs, "qdq", "s8", calibration)
    samples.mkdir()
    for index, photo in enumerate(calibration):
        np.save(samples / f"{index}.npy", photo[None])
    exact, peer = logits(source, photos), logits(theirs, photos)
    for method in methods:
        ours = out / f"{arch}_{method}.onnx"
        found = logits(quantize(binary, source, ours, "--calibration", samples, "--ranges", method), photos)
        errors = [distance(one, exact) for one in (found, peer)]
        # Other methods saturate on purpose, which is all loss on the photos that they calibrated on.
        slack = SLACK if method == "minmax" else 2 * SLACK
        require(errors[0] <= slack * errors[1], f"{ours.stem}: error {errors[0]:.4f}, theirs {errors[1]:.4f}")
        if labelled:
            same = [float(np.mean(one.argmax(1) == exact.argmax(1))) for one in (found, peer)]
            holds = method != "minmax" or same[0] >= same[1] - 0.01
            require(holds, f"{ours.stem}: top-1 agrees on {same[0]:.1%}, theirs on {same[1]:.1%}")


def encoder(binary: str, out: Path) -> None:
    """MiniLM is in opset 11, so this tests the upgrade too."""
    source, theirs = (
        Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{stem}.onnx"))
        for stem in ("model", "model_quantized")
    )
    inputs = sentences(3, 24)
    exact = reference(source, inputs)
    peer = distance(reference(theirs, inputs), exact)
    for option, most in (("--dynamic", SLACK * peer), ("--four-bit", 0.4)):
        error = distance(
            reference(quantize(binary, source, out / f"minilm{option}.onnx", option), inputs), exact
        )
        require(error <= most, f"minilm {option}: error {error:.4f}, their int8 {peer:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary")
    parser.add_argument("--full", action="store_true", help="add ResNet-50 and the other methods for ranges")
    parser.add_argument("--photos", type=Path, help="224x224 JPEGs to compare top-1 on")
    parser.add_argument("--keep", type=Path, help="an empty folder to leave the models in")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    labelled = sorted(args.photos.glob("*.jpg")) if args.photos else []
    with tempfile.TemporaryDirectory() as scratch:
        out = args.keep or Path(scratch)
        encoder(args.binary, out)
        classifier(args.binary, out, "resnet18", ["minmax"] + ["percentile", "mse"] * args.full, labelled)
        if args.full:
            classifier(args.binary, out, "resnet50", ["minmax"], labelled)


if __name__ == "__main__":
    main()
