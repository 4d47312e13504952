"""Writes small models that only ONNX Runtime can judge: python runtime_cases.py OUT_DIR

They hold its own operators, and what ONNX's reference evaluator lacks or its node tests leave out.
"""

import sys
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from cases import Array, write_case

#: The outputs, the nodes in ONNX's text syntax, and the values. Those whose names begin with `x` are inputs.
Case = tuple[str, str, dict[str, Array]]
RANDOM = np.random.default_rng(0)


def floats(*shape: int) -> Array:
    return np.asarray(RANDOM.uniform(-1, 1, shape), "float32")


def codes(dtype: str, *shape: int) -> Array:
    return np.asarray(RANDOM.integers(-128, 128, shape)).astype(dtype)


def of(dtype: str, values: object) -> Array:
    return np.asarray(values, dtype)


def recurrent() -> Iterator[Case]:
    layers = [("RNN", 1, ""), ("RNN", 1, ", clip = 0.5")]
    layers += [
        ("GRU", 3, ""),
        ("GRU", 3, ", linear_before_reset = 1"),
        ("LSTM", 4, ""),
        ("LSTM", 4, ", clip = 0.5"),
    ]
    for (op, gates, extra), direction in product(layers, ["forward", "reverse", "bidirectional"]):
        sides = 1 + (direction == "bidirectional")
        values = {"x": floats(6, 4, 3), "w": floats(sides, 5 * gates, 3), "r": floats(sides, 5 * gates, 5)}
        values |= {"b": floats(sides, 10 * gates), "xn": of("int32", [6, 1, 0, 4]), "xh": floats(sides, 4, 5)}
        if op == "LSTM":
            values |= {"xc": floats(sides, 4, 5), "p": floats(sides, 15)}
        outputs = "y, h, c" if op == "LSTM" else "y, h"
        attributes = f'hidden_size = 5, direction = "{direction}"{extra}'
        yield outputs, f"{outputs} = {op}<{attributes}>({', '.join(values)})", values
    functions = (
        'activations = ["HardSigmoid", "LeakyRelu"], activation_alpha = [0.3, 0.1], activation_beta = [0.4]'
    )
    values = {"x": floats(3, 2, 3), "w": floats(1, 6, 3), "r": floats(1, 6, 2)}
    yield "y", f"y = GRU<hidden_size = 2, {functions}>(x, w, r)", values
    values = {"x": floats(3, 2, 3), "w": floats(1, 8, 3), "r": floats(1, 8, 2)}
    yield "y", "y = LSTM<hidden_size = 2, input_forget = 1>(x, w, r)", values
    for columns in [(), (8,)]:
        # With weights of all eight bits, ONNX Runtime's sums saturate on a CPU without VNNI.
        values = {"x": floats(3, 2, 3), "w": codes("int8", 2, 3, 8) // 2, "r": codes("int8", 2, 2, 8) // 2}
        values |= {"s": (floats(2, *columns) + 2) / 256, "z": np.zeros((2, *columns), "int8")}
        layer = 'com.microsoft.DynamicQuantizeLSTM<hidden_size = 2, direction = "bidirectional">'
        yield "y", f"y = {layer}(x, w, r, , , , , , s, z, s, z)", values


def control_flow() -> Iterator[Case]:
    body = """body = b (int64 i, bool go, float[3] v) => (bool more, float[3] next, float[3] row) {
        row = Gather(x, i); next = Add(v, row)
        top = ReduceMax<keepdims = 0>(next); more = Less(top, limit) }"""
    for trips, limit in [(5, 99), (5, 3), (0, 99)]:
        values = {"x": floats(5, 3) + 1, "xn": of("int64", trips), "v0": floats(3)}
        values |= {"limit": of("float32", limit), "yes": of("bool", True)}
        yield "y, rows", f"y, rows = Loop<{body}>(xn, yes, v0)", values
    growing = """body = b (int64 i, bool go, float[n] v) => (bool more, float[m] next) {
        more = Identity(go); odd = Mod(i, two); is_odd = Cast<to = 9>(odd)
        part = If<then_branch = t () => (float[2] a) { a = Neg(x) },
                  else_branch = e () => (float[2] c) { c = Exp(x) }>(is_odd)
        next = Concat<axis = 0>(v, part) }"""
    values = {"x": floats(2), "count": of("int64", 4), "two": of("int64", 2), "yes": of("bool", True)}
    yield "y", f"y = Loop<{growing}>(count, yes, x)", values
    scan = """num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [1, 0],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[3] s, float[3] p, float[3] q) => (float[3] next, float[3] row) {
            row = Mul(s, p); next = Add(row, q) }"""
    yield (
        "y, rows",
        f"y, rows = Scan<{scan}>(s0, x, xq)",
        {"s0": floats(3), "x": floats(3, 4), "xq": floats(4, 3)},
    )


def long_axes() -> Iterator[Case]:
    yield "y, at", "y, at = TopK(x, k)", {"x": codes("int32", 2, 5001), "k": of("int64", [700])}
    yield "y", "y = NonZero(x)", {"x": codes("int32", 70, 3, 41) // 100}
    yield "y", "y = CumSum(x, axis)", {"x": codes("int64", 5001, 2), "axis": of("int64", 0)}
    values = {"x": floats(256, 3), "xi": codes("int64", 3000, 1), "xu": floats(3000, 3)}
    yield "y", 'y = ScatterND<reduction = "max">(x, xi, xu)', values
    values = {"x": floats(2, 400), "step": of("int64", 30), "window": floats(64)}
    yield "y", "s = Unsqueeze(x, last); y = STFT(s, step, window)", values | {"last": of("int64", [2])}


def fused() -> Iterator[Case]:
    for a, b, batch in product([0, 1], repeat=3):
        flags = f"alpha = 0.5, transA = {a}, transB = {b}, transBatchA = {batch}, transBatchB = {1 - batch}"
        yield (
            "y",
            f"y = com.microsoft.FusedMatMul<{flags}>(x, xb)",
            {"x": floats(3, 3, 3, 3), "xb": floats(3, 3, 3, 3)},
        )
    for columns in [(), (5,)]:
        weights = {
            "w": codes("uint8", 8, 5),
            "s": (floats(*columns) + 2) / 256,
            "z": codes("uint8", *columns),
        }
        weights |= {"b": floats(5)}
        yield "y", "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)", weights | {"x": floats(2, 3, 8)}
        left = {"x": codes("uint8", 2, 3, 8), "xs": of("float32", 0.01), "xz": of("uint8", 9)}
        yield "y", "y = com.microsoft.MatMulIntegerToFloat(x, w, xs, s, xz, z, b)", weights | left
    rows = {"x": floats(2, 3, 8), "xs": floats(2, 3, 8), "g": floats(8), "b": floats(8), "c": floats(8)}
    yield "y, t", "y, , , t = com.microsoft.SkipLayerNormalization(x, xs, g, b, c)", rows
    yield "y, t", "y, , , t = com.microsoft.SkipSimplifiedLayerNormalization(x, xs, g, c)", rows
    yield "y", "y = SimplifiedLayerNormalization(x, g)", rows
    for call in ["Gelu(x)", "BiasGelu(x, b)", "FastGelu(x, b)", "QuickGelu(x)"]:
        yield "y", f"y = com.microsoft.{call}", rows
    quantized = {"x": codes("uint8", 2, 3, 4), "s": of("float32", 1 / 32), "z": of("uint8", 100)}
    quantized |= {"fine": of("float32", 1 / 256), "zero": of("uint8", 0), "xc": floats(3, 4) > 0}
    for call in [
        "QLinearSoftmax<opset = 13, axis = 1>(x, s, z, fine, zero)",
        "QLinearSoftmax<opset = 11, axis = 1>(x, s, z, fine, zero)",
        "QLinearLeakyRelu<alpha = 0.25>(x, s, z, s, z)",
        "QLinearWhere(xc, x, s, z, x, fine, zero, s, z)",
    ]:
        yield "y", f"y = com.microsoft.{call}", quantized


def regions() -> Iterator[Case]:
    boxes = of("float32", [[1, 2, 17, 9], [-5, 3, 6, 30], [4, 4, 4, 4], [9.5, 0.25, 11, 13]])
    values = {"x": floats(2, 3, 8, 9), "xr": boxes, "xb": of("int64", [1, 0, 0, 1])}
    for mode, ratio, origin in product(["avg", "max"], [0, 2], ["half_pixel", "output_half_pixel"]):
        options = f'mode = "{mode}", sampling_ratio = {ratio}, coordinate_transformation_mode = "{origin}"'
        sizes = "output_height = 2, output_width = 3, spatial_scale = 0.5"
        yield "y", f"y = RoiAlign<{options}, {sizes}>(x, xr, xb)", values
    listed = np.hstack([of("float32", [[1], [0], [0], [1]]), boxes])
    for scale in [0.5, 1.0]:
        layer = f"MaxRoiPool<pooled_shape = [2, 4], spatial_scale = {scale}>"
        yield "y", f"y = {layer}(x, xr)", {"x": values["x"], "xr": listed}


def encoder() -> Iterator[Case]:
    mask = of("int32", [[1, 1, 1], [1, 1, 0]])
    values = {"x": codes("int32", 2, 3) % 7, "xs": 1 - mask, "w": floats(7, 8), "p": floats(5, 8)}
    values |= {"s": floats(2, 8), "g": floats(8), "b": floats(8), "xm": mask}
    yield "y, n", "y, n = com.microsoft.EmbedLayerNormalization(x, xs, w, p, s, g, b, xm)", values
    for form in [of("int32", [3, 2]), mask, codes("int32", 2, 3, 3) % 2 | np.eye(3, dtype="int32")]:
        values = {"x": floats(2, 3, 8), "w": floats(8, 20), "b": floats(20), "xm": form}
        layer = "com.microsoft.Attention<num_heads = 2, qkv_hidden_sizes = [8, 8, 4]>"
        yield "y", f"y = {layer}(x, w, b, xm, , c)", values | {"c": floats(1, 2, 3, 3)}


def packed() -> Iterator[Case]:
    for bits, (rows, depth), zeros in product([2, 4, 8], [(1, 64), (11, 75)], ["", "packed", "floats"]):
        blocks = -(-depth // 32)
        values = {"x": floats(rows, depth), "w": codes("uint8", 7, blocks, 4 * bits), "b": floats(7)}
        values |= {"s": floats(7, blocks) / 2**bits, "packed": codes("uint8", 7, -(-blocks * bits // 8))}
        sizes = f"K = {depth}, N = 7, bits = {bits}, block_size = 32"
        if zeros != "floats" or bits == 4:
            yield (
                "y",
                f"y = com.microsoft.MatMulNBits<{sizes}>(x, w, s, {zeros}, , b)",
                values | {"floats": floats(7, blocks) + 8},
            )
    for kind, zeros in product([ml_dtypes.int4, ml_dtypes.uint4], ["", ", z"]):
        values = {
            "w": codes("uint8", 70, 5).astype(kind),
            "s": floats(3, 5) / 8,
            "z": codes("uint8", 3, 5).astype(kind),
        }
        weights = f"f = DequantizeLinear<axis = 0, block_size = 32>(w, s{zeros})"
        yield "y", f"{weights}; y = MatMul(x, f)", values | {"x": floats(2, 3, 70)}
        for along in (0, 1):
            axes = f"gather_axis = {along}, quantize_axis = 0"
            gather = f"com.microsoft.GatherBlockQuantized<{axes}, block_size = 32>"
            yield "y", f"y = {gather}(w, x, s{zeros})", values | {"x": of("int64", [[4, -1], [0, 2]])}
    for bits, zeros in product([4, 8], ["", ", z"]):
        values = {"w": codes("uint8", 9, 8 * bits), "s": floats(9, 4) / 64, "z": codes("uint8", 9, bits // 2)}
        gather = f"com.microsoft.GatherBlockQuantized<bits = {bits}, block_size = 16>"
        yield "y", f"y = {gather}(w, x, s{zeros})", values | {"x": of("int64", [[8, -2, 0]])}


def decoder() -> Iterator[Case]:
    tables = {"cos": floats(12, 8), "sin": floats(12, 8)}
    extras = [
        "",
        ", do_rotary = 1",
        ", do_rotary = 1, rotary_interleaved = 1, softcap = 0.5",
        ", local_window_size = 3",
    ]
    # The new tokens, the room in the past, and each sequence's whole length.
    for extra, (tokens, room, lengths) in product(
        extras, [(5, 0, [5, 5]), (1, 6, [7, 4]), (3, 4, [7]), (1, 9, [6])]
    ):
        batch, rotary = len(lengths), ", cos, sin" if "rotary" in extra else ""
        values = {
            "xq": floats(batch, tokens, 64),
            "xk": floats(batch, tokens, 32),
            "xv": floats(batch, tokens, 32),
        }
        is_filled = np.arange(room)[:, None] < np.reshape(lengths, (-1, 1, 1, 1)) - tokens
        values |= {name: floats(batch, 2, room, 16) * is_filled for name in ("xpk", "xpv")} | tables
        values |= {
            "xn": of("int32", lengths) - 1,
            "total": of("int32", max(lengths)),
            "xall": floats(batch, tokens, 128),
        }
        layer = f"com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{extra}>"
        operands = "xall, , " if tokens == 3 else "xq, xk, xv"
        yield "y, k, v", f"y, k, v = {layer}({operands}, xpk, xpv, xn, total{rotary})", values
    values = {
        "xq": floats(2, 3, 8),
        "xk": floats(2, 3, 8),
        "xv": floats(2, 3, 8),
        "b": floats(24),
        "c": floats(1, 2, 3, 5),
    }
    values |= {
        "xm": of("int32", [[1, 1, 0, 1, 1], [1, 0, 1, 1, 1]]),
        "xpk": floats(2, 2, 2, 4),
        "xpv": floats(2, 2, 2, 4),
    }
    for causal in (0, 1):
        layer = f"com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = {causal}>"
        yield "y, k, v", f"y, k, v = {layer}(xq, xk, xv, b, xm, c, xpk, xpv)", values
    layer, past = (
        "com.microsoft.Attention<num_heads = 2, unidirectional = 1>",
        {"w": floats(8, 24), "xp": floats(2, 2, 2, 2, 4)},
    )
    yield "y, p", f"y, p = {layer}(xq, w, b, xm, xp)", values | past
    for ids, interleaved in product([of("int64", [4]), of("int64", [[3, 0, 11], [1, 2, 5]])], [0, 1]):
        layer = f"com.microsoft.RotaryEmbedding<interleaved = {interleaved}>"
        yield "y", f"y = {layer}(x, xi, cos, sin)", {"x": floats(2, 3, 32), "xi": ids} | tables


def detection() -> Iterator[Case]:
    for centered, most in product([0, 1], [20, 2**63 - 1]):
        values = {"x": floats(2, 600, 4) + centered, "xs": floats(2, 3, 600), "most": of("int64", [most])}
        values |= {"xo": of("float32", [0.3]), "least": of("float32", [-0.9])}
        yield "y", f"y = NonMaxSuppression<center_point_box = {centered}>(x, xs, most, xo, least)", values
    values = {"x": floats(1, 4, 5, 5), "w": floats(4, 4, 1, 1), "b": floats(4), "xz": floats(1, 4, 5, 5)}
    for activation in [
        '"Relu"',
        '"Clip", activation_params = [-0.5, 0.25]',
        '"HardSigmoid", activation_params = [0.3, 0.4]',
    ]:
        yield "y", f"y = com.microsoft.FusedConv<activation = {activation}>(x, w, b, xz)", values
    layer = 'com.microsoft.FusedGemm<transB = 1, activation = "LeakyRelu", activation_alpha = 0.2>'
    yield "y", f"y = {layer}(x, w, b)", {"x": floats(3, 5), "w": floats(4, 5), "b": floats(4)}


def write(folder: Path, outputs: str, nodes: str, values: dict[str, Array]) -> None:
    text = f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> g () => () {{ {nodes} }}'
    model = onnx.parser.parse_model(text.replace(";", "\n"))
    feeds = {name: np.asarray(array) for name, array in values.items() if name.startswith("x")}
    for name, array in values.items():
        if name in feeds:
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            model.graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
        else:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs.split(", ")))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    # ONNX Runtime quantizes that layer's activations, and tensor8 does not. A code may round either way.
    atol = 1e-2 if "DynamicQuantizeLSTM" in nodes else 1 if expected[0].dtype == np.uint8 else 1e-4
    write_case(folder, "model.onnx", [*feeds.values()], expected, {"close": {"rtol": 0, "atol": atol}})
    onnx.save(model, folder / "model.onnx")


if __name__ == "__main__":
    onnxruntime.set_default_logger_severity(3)
    for family in (recurrent, control_flow, long_axes, fused, regions, encoder, packed, decoder, detection):
        for index, case in enumerate(family()):
            write(Path(sys.argv[1]) / f"test_runtime_{family.__name__}_{index}", *case)
