"""Moves the nodes of a drawn model into a subgraph or a local function."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from cases import Array
from dice import Dice

Feeds = dict[str, Array]


def subgraph(nodes: Sequence[NodeProto], inputs: Sequence[str], outputs: Sequence[str]) -> GraphProto:
    """The types of its inputs and outputs are left to inference."""
    ports = [[*map(helper.make_empty_tensor_value_info, names)] for names in (inputs, outputs)]
    return helper.make_graph(nodes, "body", ports[0], ports[1])


def feed(model: ModelProto, feeds: Feeds, name: str, array: Array) -> str:
    feeds[name] = array
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    model.graph.input.append(helper.make_tensor_value_info(name, dtype, array.shape))
    return name


def nest(dice: Dice, model: ModelProto, feeds: Feeds) -> None:
    """The outputs of a `Loop` or a `Scan` get a first axis, with a row for each iteration."""
    graph, tag = model.graph, f"_{len(feeds)}_{len(model.functions)}"
    nodes, inner = deepcopy([*graph.node]), [port.name for port in graph.output]
    outer = [name + tag for name in inner]
    form = dice.pick(["If", "Loop", "Scan", "function"])
    if form == "If":
        # The branch that is not taken gives other shapes.
        flattening = [helper.make_node("Flatten", [name], [f"{name}_flat"], axis=0) for name in inner]
        taken, other = (
            subgraph(nodes, [], inner),
            subgraph(nodes + flattening, [], [f"{n}_flat" for n in inner]),
        )
        holds = bool(dice.number(0, 1))
        first, second = (taken, other) if holds else (other, taken)
        condition = feed(model, feeds, f"condition{tag}", np.array(holds))
        node = helper.make_node(form, [condition], outer, then_branch=first, else_branch=second)
    elif form == "Loop":
        goes_on = helper.make_node("Identity", [f"go{tag}"], [f"more{tag}"])
        body = subgraph([*nodes, goes_on], [f"index{tag}", f"go{tag}"], [f"more{tag}", *inner])
        for port, dtype in zip(body.input, (TensorProto.INT64, TensorProto.BOOL), strict=True):
            port.CopyFrom(helper.make_tensor_value_info(port.name, dtype, []))
        trips = feed(model, feeds, f"trips{tag}", np.array(dice.number(1, 3), "int64"))
        graph.initializer.append(numpy_helper.from_array(np.array(True), f"yes{tag}"))
        node = helper.make_node(form, [trips, f"yes{tag}"], outer, body=body)
    elif form == "Scan" and graph.input:
        # The body's input is the model's first one, whose elements move on by one place in each iteration.
        name = graph.input.pop(0).name
        rows = np.stack([np.roll(feeds[name], shift) for shift in range(dice.number(1, 3))])
        del feeds[name]
        scanned = feed(model, feeds, f"rows_of_{name}", rows)
        node = helper.make_node(
            form, [scanned], outer, body=subgraph(nodes, [name], inner), num_scan_inputs=1
        )
    else:
        operands = [value.name for value in (*graph.input, *graph.initializer)]
        if not model.functions:
            model.opset_import.append(helper.make_opsetid("local", 1))
        model.functions.append(helper.make_function("local", tag, operands, inner, nodes, model.opset_import))
        node = helper.make_node(tag, operands, outer, domain="local")
    del graph.node[:], graph.output[:]
    graph.node.append(node)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outer))
