"""Small, repeatable inputs."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from checks import Array
from store import Feeds

PHOTOS = Path(__file__).parents[2] / "examples" / "classify" / "samples"


def noise(*shape: int, deviation: float = 1, seed: int = 0) -> Array:
    return np.random.default_rng(seed).normal(0, deviation, shape).astype(np.float32)


def planes(image: Image.Image) -> Array:
    """[1, 3, height, width], from 0 to 1."""
    pixels = np.asarray(image.convert("RGB"), dtype=np.float32) / np.float32(255)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


def photos(height: int, width: int) -> Array:
    """[4, 3, height, width], from 0 to 1."""
    return np.concatenate([planes(Image.open(f).resize((width, height))) for f in sorted(PHOTOS.iterdir())])


def writing(height: int, width: int) -> Array:
    """A line of black text on white, from -1 to 1."""
    image = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(image).text((width / 2, height / 2), "Tensor 8", "black", anchor="mm", font_size=32)
    return np.asarray(2 * planes(image) - 1)


def voice(samples: int, rate: int = 16000) -> Array:
    """An "ah" that rises in pitch: harmonics under three formants, over faint noise."""
    time = np.arange(samples) / rate
    harmonics = 120 * np.arange(1, 30)[:, None]
    gains = sum(1 / (1 + ((harmonics - formant) / 90) ** 2) for formant in (730, 1090, 2440))
    sound = np.sum(gains * np.sin(2 * np.pi * harmonics * (time + time**2 / 4)), axis=0)
    return np.asarray(sound / 20 + noise(samples, deviation=0.003), dtype=np.float32)


def sentences(batch: int, length: int, words: range) -> Feeds:
    """Random words. Each sentence has three more places of padding than the one before."""
    ids = np.random.default_rng(0).integers(words.start, words.stop, (batch, length))
    mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)
    second_half = mask * (np.arange(length) >= length // 2)
    return {"input_ids": ids * mask, "attention_mask": mask, "token_type_ids": second_half}
