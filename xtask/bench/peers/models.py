"""Times whole models: tensor8 against ONNX Runtime WebGPU and PyTorch.

Appends `peer,case,batch,dtype,median_us` rows to OUTPUT/models.csv, and tensor8's profiles to
OUTPUT/profiles.txt. docs/performance.md says what each row measures.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch

from common import bench_times, median_us, wall_us
from networks import NETWORKS, build, export, input_file, model_file

RUNS = [
    ("tensor8-native", "int8"),
    ("ort-webgpu", "f16"),
    ("torch-cuda", "f16"),
    ("tensor8-wgsl", "int8"),
    ("tensor8-native", "f16"),
]

Times = dict[str, float]


def tensor8_us(binary: Path, path: str, file: Path, profiles: Path) -> Times:
    command, env = [str(binary), "bench", str(file), "--profile"], os.environ | {"TENSOR8_PATH": path}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    if done.returncode:
        raise RuntimeError(done.stderr.strip())
    with profiles.open("a") as log:
        log.write(f"=== {file.stem} {path}\n{done.stdout}")
    return bench_times(done.stdout)


def ort_us(file: Path, x: Path) -> Times:
    """A captured graph. Its device time is the rate of many replays, with whatever the host cannot hide."""
    # Imported here, so that the other peers run without the WebGPU plug-in.
    import onnxruntime as ort
    import onnxruntime_ep_webgpu as webgpu

    from ort_webgpu import Bound, session

    if all(device.ep_name != webgpu.get_ep_name() for device in ort.get_ep_devices()):
        ort.register_execution_provider_library("webgpu", webgpu.get_library_path())
    bound = Bound(session(file), {"x": np.load(x)})
    return {"": bound.slope_us(), "_end_to_end": median_us(lambda: wall_us(bound.end_to_end))}


def torch_us(name: str, batch: int) -> Times:
    """f16, channels-last, as a replayed CUDA graph."""
    torch.backends.cudnn.benchmark = True
    net, on_host = build(name, batch)
    net, x = net.cuda().half().to(memory_format=torch.channels_last), on_host.cuda()
    if x.is_floating_point():
        x = x.half().contiguous(memory_format=torch.channels_last)
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        for _ in range(3):
            net(x)
        with torch.cuda.graph(graph):
            y = net(x)

    def device_us() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end) * 1e3)

    def host_to_host_us() -> float:
        start = time.perf_counter()
        x.copy_(on_host.cuda())
        graph.replay()
        y.float().cpu()
        return (time.perf_counter() - start) * 1e6

    # The first samples warm the GPU up.
    on_device, whole = [device_us() for _ in range(100)], [host_to_host_us() for _ in range(15)]
    return {"": float(np.median(on_device[50:])), "_end_to_end": float(np.median(whole[5:]))}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the tensor8 command")
    parser.add_argument("output", type=Path, help="a folder for the results")
    parser.add_argument("names", nargs="*", help=f"models to time, of {', '.join(NETWORKS)}")
    parser.add_argument("--only", default="", help="a regular expression that picks `peer,dtype` pairs")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--files", type=Path, help="a folder that keeps the ONNX files [OUTPUT/onnx]")
    args = parser.parse_args()
    if unknown := set(args.names) - set(NETWORKS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    runs = [run for run in RUNS if re.search(args.only, ",".join(run))]
    if not runs:
        parser.error(f"--only {args.only} matches none of {RUNS}")
    cases = [(name, batch) for name in args.names or NETWORKS for batch in args.batches]
    folder = args.files or args.output / "onnx"
    for path in (args.output, folder):
        path.mkdir(parents=True, exist_ok=True)

    dtypes = {dtype for peer, dtype in runs if peer != "torch-cuda"}
    missing = [case for case in cases if not all(model_file(folder, *case, one).exists() for one in dtypes)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for job in [pool.submit(export, folder, name, batch, dtypes) for name, batch in missing]:
            job.result()

    failures = 0
    for peer, dtype in runs:
        # Each peer's process has ended, and left the GPU, before the next begins.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            for name, batch in cases:
                file = model_file(folder, name, batch, dtype)
                try:
                    if peer.startswith("tensor8-"):
                        shaders = peer.removeprefix("tensor8-")
                        times = tensor8_us(args.binary, shaders, file, args.output / "profiles.txt")
                    elif peer == "ort-webgpu":
                        times = pool.submit(ort_us, file, input_file(folder, name, batch)).result()
                    else:
                        times = pool.submit(torch_us, name, batch).result()
                except Exception as error:
                    print(f"{peer} failed on {file.name}: {str(error)[-300:]}", file=sys.stderr)
                    failures += 1
                    continue
                rows = "".join(
                    f"{peer},{name}{kind},{batch},{dtype},{us:.1f}\n" for kind, us in times.items()
                )
                print(rows, end="", flush=True)
                with (args.output / "models.csv").open("a") as table:
                    table.write(rows if table.tell() else "peer,case,batch,dtype,median_us\n" + rows)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
