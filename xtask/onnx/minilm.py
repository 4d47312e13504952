"""Puts MiniLM in a folder, with what ONNX Runtime makes of the word "hello"."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

FILES = [
    "onnx/model.onnx",
    "tokenizer.json",
    "config.json",
    "special_tokens_map.json",
    "tokenizer_config.json",
]

folder = Path(sys.argv[1])
folder.mkdir(parents=True)
for name in FILES:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", name), folder / Path(name).name)
ids = np.array([[101, 7592, 102]])
feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
values = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feeds)[0]
(folder / "expected.json").write_text(json.dumps(values[0, 0, :8].tolist()))
