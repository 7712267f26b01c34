"""Puts a traced model together as an ONNX model."""

from typing import Any

import numpy as np
from onnx import ModelProto, helper

from ... import __version__
from ..._kernels.arrays import as_real
from ..._trees import map_leaves
from ..._types import Activity, Array
from ...nn import Module
from ...nn._core.layer import as_activity
from . import arithmetic, images, picking, sequences, structure  # noqa: F401  (they register their forms)
from .tracing import Trace, Value, leaves

OPSET, IR_VERSION = 17, 8


def to_onnx(original: Module, example_input: Activity) -> ModelProto:
    model, trace_input = original.clone().float().evaluate(), map_leaves(_typed, as_activity(example_input))
    model.forward(map_leaves(np.copy, trace_input))  # so that a bad example fails here, with the usual message
    trace, batches = Trace(model), _two_batches(model, trace_input)
    names = iter(_names("input", trace_input))
    inputs = map_leaves(lambda *examples: Value(trace, next(names), examples), *batches)
    results = leaves(trace.run(model, inputs))
    outputs = [
        Value(trace, name, value.examples) for name, value in zip(_names("output", results), results, strict=True)
    ]
    trace.nodes += [helper.make_node("Identity", [a.name], [b.name]) for a, b in zip(results, outputs, strict=True)]
    batch = [len(leaves(given)[0]) for given in batches] if len(batches) > 1 else []
    described = [[_describe(value, batch) for value in values] for values in (leaves(inputs), outputs)]
    graph = helper.make_graph(trace.nodes, type(model).__name__, described[0], described[1], trace.initializers)
    producer = {"producer_name": "pylayers", "producer_version": __version__}
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, **producer)


def _typed(array: Array) -> Array:
    if isinstance(array, dict):
        raise ValueError("a dict has no ONNX form; let the model take a list")
    if array.dtype.kind == "f":
        return as_real(array, np.dtype(np.float32))
    return array if array.dtype == bool else array.astype(np.int64)


def _two_batches(model: Module, example: Activity) -> list[Activity]:
    """The example at two batch sizes or, if the model shows that its first dimension is no batch, as it is."""
    first = leaves(example)[0]
    if not first.ndim or not len(first):
        return [example]

    def resized(size: int) -> Activity:
        return map_leaves(lambda x: x[np.arange(size) % len(x)] if x.shape[:1] == first.shape[:1] else x, example)

    # A batch of one is avoided, since some layers drop that dimension.
    batches = [resized(size) for size in (max(len(first), 2), max(len(first), 2) + 1)]
    try:
        counts = {len(leaves(model.forward(map_leaves(np.copy, batch)))) for batch in batches}
    except ValueError:
        return [example]
    return batches if len(counts) == 1 else [example]


def _names(stem: str, values: Any) -> list[str]:
    count = len(leaves(values))
    return [stem] if count == 1 else [f"{stem}_{i}" for i in range(count)]


def _describe(value: Value, batch: list[int]) -> Any:
    is_batch = [[example.shape[axis] for example in value.examples] == batch for axis in range(value.ndim)]
    shape = ["batch" if is_batch[axis] else size for axis, size in enumerate(value.shape)]
    dtype = np.dtype(np.float32) if value.example.dtype.kind == "f" else value.example.dtype
    return helper.make_tensor_value_info(value.name, helper.np_dtype_to_tensor_dtype(dtype), shape)
