"""Times cases of the zoo from host to host: tensor8 against ONNX Runtime WebGPU, on the same file.

Prints `peer,case,batch,dtype,median_us` rows. Each side uploads every input, and reads the first output.
"""

import argparse
import json
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_webgpu as webgpu

from common import bench_times, median_us, wall_us
from ort_webgpu import session


def time_case(binary: Path, case: Path) -> None:
    model = case / json.loads((case / "case.json").read_text())["model"]
    # A captured graph would fix every size, which no user of these models can.
    peer = session(model, capture=False)
    files = {port.name: case / f"input_{index}.npy" for index, port in enumerate(peer.get_inputs())}
    feeds = {name: np.load(file) for name, file in files.items()}
    run = partial(peer.run, [peer.get_outputs()[0].name], feeds)
    theirs = median_us(partial(wall_us, run), seconds=1)

    command = [
        str(binary),
        "bench",
        str(model),
        "--input",
        *(f"{name}={file}" for name, file in files.items()),
    ]
    ours = bench_times(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)
    dtype = "int8" if "int8" in model.stem else "f32"
    for name, us in [("ort-webgpu", theirs), ("tensor8-native", ours["_end_to_end"])]:
        print(f"{name},{case.name}_end_to_end,1,{dtype},{us:.1f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tensor8 command")
    parser.add_argument("cases", type=Path, nargs="+", help="folders that xtask/zoo/make.py has written")
    args = parser.parse_args()
    ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
    print("peer,case,batch,dtype,median_us")
    for case in args.cases:
        time_case(args.binary, case)


if __name__ == "__main__":
    main()
