"""Writes conformance cases of whole models, with ONNX Runtime's CPU as the reference."""

import argparse
import itertools
import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from PIL import Image

import resnet
from cases import Array, write_case

SAMPLES = Path(__file__).parents[2] / "examples" / "classify" / "samples"
MEAN = np.array([0.485, 0.456, 0.406], dtype=np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], dtype=np.float32)
CALIBRATION_PHOTOS = 32
# How much further from f32 than ONNX Runtime's int8 ours may be.
SLACK = 1.1


def reference(model: Path, inputs: list[Array]) -> Array:
    """The first output."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # Without this, a CPU that lacks VNNI saturates u8 x i8 sums. With it, QLinearConv refuses i8 activations.
    if "qop_s8" not in model.name:
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(model, options)
    feeds = dict(zip((port.name for port in session.get_inputs()), inputs, strict=True))
    return np.asarray(session.run([session.get_outputs()[0].name], feeds)[0])


def distance(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def pixels(photo: Path, side: int) -> Array:
    """[side, side, 3], from 0 to 1."""
    with Image.open(photo) as image:
        return np.asarray(image.convert("RGB").resize((side, side)), dtype=np.float32) / np.float32(255)


def normalized(photos: list[Path]) -> Array:
    return np.stack([((pixels(photo, 224) - MEAN) / DEVIATION).transpose(2, 0, 1) for photo in photos])


def published(out: Path, name: str, repository: str, stem: str, cases: dict[str, list[Array]]) -> None:
    """A model on the hub, as f32 and as its published int8 file."""
    f32, int8 = out / f"{name}_f32.onnx", out / f"{name}_int8.onnx"
    shutil.copyfile(hf_hub_download(repository, f"onnx/{stem}.onnx"), f32)
    shutil.copyfile(hf_hub_download(repository, f"onnx/{stem}_quantized.onnx"), int8)
    for case, inputs in cases.items():
        expected = reference(f32, inputs)
        write_case(
            out / f"{f32.stem}_{case}", f"../{f32.name}", inputs, [expected], {"least_cosine": 0.999998}
        )
        check = {"most_distance": SLACK * distance(reference(int8, inputs), expected)}
        write_case(out / f"{int8.stem}_{case}", f"../{int8.name}", inputs, [expected], check)


def sentences(batch: int, length: int) -> list[Array]:
    """Random words between BERT's marks, each sentence shorter than the one before."""
    ids = np.random.default_rng(0).integers(2000, 12000, (batch, length))
    ends = length - np.arange(batch) * length // (2 * batch)
    ids[:, 0], ids[np.arange(batch), ends - 1] = 101, 102
    mask = (np.arange(length) < ends[:, None]).astype(np.int64)
    return [ids * mask, mask, np.zeros_like(ids)]


def spectrogram() -> Array:
    """Whisper's 30 seconds: a few gliding tones over noise."""
    bands, frames = np.ogrid[:80, :3000]
    tones = sum(np.exp(-((bands - base - 6 * np.sin(frames / base / 3)) ** 2) / 8) for base in (12, 30, 55))
    return np.asarray(
        tones - 0.6 + 0.1 * np.random.default_rng(0).normal(size=(1, 80, 3000)), dtype=np.float32
    )


def resnets(out: Path, arch: str, forms: list[tuple[str, str]], labelled: list[Path]) -> None:
    samples = normalized(sorted(SAMPLES.iterdir()))
    step = max(len(labelled) // CALIBRATION_PHOTOS, 1)
    calibration = normalized(labelled[::step][:CALIBRATION_PHOTOS]) if labelled else samples
    source = out / f"{arch}_f32.onnx"
    resnet.write_float(arch, source)
    expected = reference(source, [samples[:2]])
    for form, activation in forms:
        model = out / f"{arch}_{form}_{activation}.onnx"
        resnet.write_int8(source, model, form, activation, calibration)
        check = {"most_distance": SLACK * distance(reference(model, [samples[:2]]), expected)}
        write_case(out / model.stem, f"../{model.name}", [samples[:2]], [expected], check, dispatches=62)
        if labelled:
            photos, labels = normalized(labelled), np.array([int(photo.stem) for photo in labelled])
            logits = np.concatenate([reference(model, [part]) for part in np.array_split(photos, 5)])
            top = float(np.mean(logits.argmax(1) == labels))
            band = {"top_one": {"least": top - 0.01 - 1e-9, "most": top + 0.01 + 1e-9}}
            write_case(out / f"{model.stem}_photos", f"../{model.name}", [photos], [labels], band)
    source.unlink()


def selfie(out: Path, folder: Path) -> None:
    inputs = [pixels(SAMPLES / "astronaut.png", 256).transpose(2, 0, 1)[None]]
    checks: dict[str, dict[str, Any]] = {
        "selfie_f32": {"close": {"rtol": 0, "atol": 1e-4}},
        "selfie_qdq": {"least_iou": 0.98},
    }
    for name, check in checks.items():
        model = Path(shutil.copyfile(folder / f"{name}.onnx", out / f"{name}.onnx"))
        write_case(out / name, f"../{model.name}", inputs, [reference(model, inputs)], check)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--full", action="store_true", help="add Whisper, ResNet-50 and every quantized form")
    parser.add_argument(
        "--photos", type=Path, help="224x224 JPEGs named by ImageNet class, to compare top-1 on"
    )
    parser.add_argument("--selfie", type=Path, help="a folder with selfie_f32.onnx and selfie_qdq.onnx")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    args.out.mkdir(parents=True, exist_ok=True)

    shapes = [(1, 7), (3, 24)] + [(8, 128)] * args.full
    published(
        args.out,
        "minilm",
        "Xenova/all-MiniLM-L6-v2",
        "model",
        {f"{b}x{n}": sentences(b, n) for b, n in shapes},
    )
    labelled = sorted(args.photos.glob("*.jpg")) if args.photos else []
    every_form = list(itertools.product(resnet.FORMATS, resnet.ACTIVATIONS))
    resnets(args.out, "resnet18", every_form if args.full else [("qdq", "s8"), ("qop", "u8")], labelled)
    if args.full:
        resnets(args.out, "resnet50", every_form, labelled)
        published(args.out, "whisper", "Xenova/whisper-tiny", "encoder_model", {"30s": [spectrogram()]})
    if args.selfie:
        selfie(args.out, args.selfie)


if __name__ == "__main__":
    main()
