"""Reads an ONNX file, in steps that each have a file:

1. `messages` decodes it, and `tensors` reads its arrays.
2. `parsing` joins its nodes into a `network`.
3. `simplification` folds constants and sizes, with what `shapes` can tell.
4. `recognition` chooses layers for the nodes, and for the patterns of nodes, that mean the same as one.
5. `wiring` makes the graph, with a general module for each node that is left. `weights` says what is a parameter.
"""

from __future__ import annotations

import io
import mmap
from collections import ChainMap
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..model import Model, Sizes
from .messages import Message, decode
from .network import Network, Tensor, without_dead_nodes
from .parsing import Parser, Scope, is_standard, opset_of
from .recognition import Recognizer
from .simplification import Simplifier
from .tensors import BFLOAT16, ELEMENT_TYPES, TensorReader
from .weights import Weights
from .wiring import Wiring

_OLDEST_OPSET = 7  # before it, operators did not broadcast as NumPy does


def read_onnx(path: Path, output_names: list[str] | None) -> Model:
    with ExitStack() as cleanup:
        file: IO[bytes] = cleanup.enter_context(path.open("rb"))
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            message = decode(data)
        if "graph" not in message or _lacks_opset(message):
            raise ValueError("this ONNX file is truncated: it lacks its graph or the version of its operators")
        if (opset := opset_of(message) if "opset_import" in message else 1) is not None and opset < _OLDEST_OPSET:
            converted = _upgraded(path, opset)
            file, message = io.BytesIO(converted), decode(converted)
        graph, reader = message["graph"], TensorReader(path, file, cleanup)
        stored = {tensor.get("name", "") for tensor in graph.get("initializer", ())}  # older files list them as inputs
        declared = [value for value in graph.get("input", ()) if value.get("name", "") not in stored]
        inputs = {_input_tensor(value): value for value in declared}
        scope = Scope(ChainMap(), opset_of(message) or _OLDEST_OPSET, {})
        for tensor in inputs:
            scope.define(tensor.name, tensor)
        parsed = Parser(message, reader).network(graph, scope)
    outputs = {value.get("name", ""): value for value in graph.get("output", ())}
    names = output_names or [value.get("name", "") for value in graph.get("output", ())]
    if not names:
        raise ValueError("its graph has no outputs")
    nodes = list(parsed.all_nodes())
    network = without_dead_nodes(Network(parsed.nodes, [_named(name, scope.tensors) for name in names]))
    model = Model()
    if output_names is not None:
        read = set(network.outer_tensors())
        model.unused_inputs = [tensor.name for tensor in inputs if tensor not in read]
        inputs = {tensor: value for tensor, value in inputs.items() if tensor in read}
    model.input_names, model.output_names = [tensor.name for tensor in inputs], names
    model.input_shapes, model.input_types = list(map(_sizes, inputs.values())), list(map(_type, inputs.values()))
    model.output_types = [_type(outputs.get(name, {})) for name in names]
    network = Simplifier(reader.size).simplified(network)
    weights = Weights(network, reader.size)
    network = Recognizer(network, weights).with_layers(network)
    Wiring(model, list(inputs), weights).fill(network)
    model.names.update(zip(names, model.outputs, strict=True))
    for node in (*nodes, *network.all_nodes()):
        vars(node).clear()  # nodes and tensors refer to each other, and would keep the weights until a collection
    return model.evaluate()


def _lacks_opset(model: Message) -> bool:
    """The versions come after the graph, one for each domain, so a file that is cut short may still have some."""
    if "opset_import" not in model:
        return bool(model.get("ir_version", 0) >= 3)  # the first that has them
    return opset_of(model) is None and any(map(is_standard, model["graph"].get("node", ())))


def _upgraded(path: Path, opset: int) -> bytes:
    problem = f"it has opset {opset}, and those before {_OLDEST_OPSET} need converting"
    try:
        import onnx.version_converter
    except ImportError:
        raise ValueError(f"{problem}, by the onnx package, which is not installed") from None
    try:
        model = onnx.load_model_from_string(path.read_bytes())
        onnx.checker.check_model(model)  # the converter trusts what it is given
        return bytes(onnx.version_converter.convert_version(model, _OLDEST_OPSET).SerializeToString())
    except Exception as error:  # its errors have no common base
        raise ValueError(f"{problem}, which the onnx package failed to do: {error}") from error


def _named(name: str, tensors: Mapping[str, Tensor]) -> Tensor:
    if name not in tensors:
        import difflib

        computed = [key for key, tensor in tensors.items() if tensor.array is None]
        similar = ", ".join(map(repr, difflib.get_close_matches(name, computed[-10_000:], 5, cutoff=0)))
        raise ValueError(f"it has no tensor named {name!r}; the nearest names are {similar}")
    return tensors[name]


def _type(value: Message) -> np.dtype[Any] | None:
    code = value.get("type", {}).get("tensor_type", {}).get("elem_type")
    return np.dtype(np.float32) if code == BFLOAT16 else ELEMENT_TYPES.get(code)


def _sizes(value: Message) -> Sizes | None:
    """Some exporters write -1 or 0 for a free size."""
    if (shape := value.get("type", {}).get("tensor_type", {}).get("shape")) is None:
        return None
    sizes = shape.get("dim", ())
    return [size["dim_value"] if size.get("dim_value", 0) > 0 else size.get("dim_param") or None for size in sizes]


def _input_tensor(value: Message) -> Tensor:
    """Free sizes of one name should be equal, but files reuse names such as "?", so nothing relies on that."""
    tensor, dtype, sizes = Tensor(value.get("name", "")), _type(value), _sizes(value)
    if dtype is not None:
        tensor.dtype = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    if sizes is not None:
        tensor.shape = tuple(size if isinstance(size, int) else object() for size in sizes)
    return tensor
