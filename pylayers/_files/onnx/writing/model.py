"""Puts the file together: the inputs and outputs with their names and shapes, the nodes and the weights."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, helper

from .... import __version__
from ...._checks import warn, whole
from ...._graph import Value
from ...._graph.passes import Flow, remove_dead_nodes
from ...._kernels.arrays import as_real
from ...._trees import leaves, map_leaves
from ...._types import Activity, Array
from ....nn import Module
from ....nn._core.layer import as_activity
from ....ops._sizes import is_static, key_of
from ..loop import Loop
from ..model import Model, imported_at
from ..modules import If, as_table
from .free_axes import Description, Place, describe
from .writer import IR_VERSION, OPSET, Writer

_MAX_BYTES = 2**31 - 2**20  # of a protocol buffer, less room for the graph


def to_onnx(original: Module, example_input: Activity, free_axes: Any) -> ModelProto:
    model = original.clone().float().evaluate()
    example, names, free = _inputs(first := imported_at(model, 0), example_input)
    places = list(free) if free_axes is None else _places(free_axes, leaves(example), names)
    description = describe(model, example, places, insist=free_axes is not None, lenient=first is not None)
    if first is not None:
        _warn_of_axes(description, places, names)
    _warn_of_branches(description)
    inputs = dict(zip(leaves(description.input), names, strict=True))
    writer, results = Writer(description.graph.symbols, inputs), leaves(description.output)
    for node in remove_dead_nodes(Flow(description.graph.nodes, results)).nodes:
        writer.write(node)
    last, taken = imported_at(model, -1), [*names, *writer.initializers]
    taken += [name for node in writer.nodes for name in node.output]
    output_names = _names("output", description.output, taken, last.output_names if last else None)
    outputs = list(zip(results, output_names, strict=True))
    writer.nodes += [helper.make_node("Identity", [writer.tensor(value).name], [name]) for value, name in outputs]
    if sum(array.nbytes for array in writer.initializers.values()) > _MAX_BYTES:
        raise ValueError("an ONNX file holds at most 2 GB of parameters")
    labels = _size_labels(description, names, free)
    declared = [[_declaration(value, name, labels) for value, name in side] for side in (inputs.items(), outputs)]
    graph = helper.make_graph(writer.nodes, type(model).__name__, declared[0], declared[1])
    producer = {"producer_name": "pylayers", "producer_version": __version__}
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, **producer)
    file.graph.initializer.extend(writer.stored_tensors())  # last, since each step above copies the graph
    return file


def _inputs(imported: Model | None, given: Activity) -> tuple[Activity, list[str], dict[Place, str | None]]:
    """The example in the file's types, the names of its arrays, and the axes that are free by default, with labels."""
    if imported is None:
        example = map_leaves(_typed, as_activity(given))
        return example, _names("input", example), dict.fromkeys(_batches(leaves(example)), "batch")
    example = map_leaves(lambda x: _typed(x) if x.dtype.kind == "f" else x, imported._accept(given))
    if isinstance(given, Mapping):  # a branch beside the imported model may select from it by name
        example = dict(zip(imported.input_names, as_table(example), strict=True))
    free: dict[Place, str | None] = {}
    for index, (array, sizes) in enumerate(zip(leaves(example), imported.input_shapes, strict=True)):
        for axis, size in enumerate([None] * array.ndim if sizes is None else sizes):
            if not isinstance(size, int) and array.shape[axis]:
                free[index, axis] = size
    return example, imported.input_names, free


def _warn_of_axes(description: Description, wanted: list[Place], names: list[str]) -> None:
    """Where the file serves fewer sizes than the one that the model came from."""

    def listed(places: Iterable[Place]) -> str:
        return ", ".join(f"axis {axis} of {names[index]!r}" for index, axis in places)

    if fixed := listed(place for place in wanted if place not in description.free):
        warn(f"export_onnx: the file fixes {fixed}, since the model computes something else at other sizes")
    if limited := listed(description.obstacles()):
        warn(f"export_onnx: the file does not follow the model at sizes far below the example's along {limited}")


def _warn_of_branches(description: Description) -> None:
    scopes = [cut.node.origins[0] for cut in description.graph.cuts if cut.node]
    if names := [scope.module.getName() for scope in scopes if isinstance(scope.module, (If, Loop))]:
        warn(f"export_onnx: of {names}, the file has only the branch that the example takes, or its number of rounds")


def _typed(array: Array) -> Array:
    if array.dtype.kind == "f":
        return np.require(as_real(array, np.dtype(np.float32)), requirements="A")
    return array if array.dtype == bool else array.astype(np.int64)


def _batches(arrays: list[Array]) -> list[Place]:
    """The first axis of the first input, and of the others that are as long."""
    batch = arrays[0].shape[:1] if arrays else ()
    return [(index, 0) for index, array in enumerate(arrays) if any(batch) and array.shape[:1] == batch]


def _places(free_axes: Any, arrays: list[Array], names: list[str]) -> list[Place]:
    """From one list of axes for all the inputs, or a list or dict of them with one for each."""
    if isinstance(free_axes, dict):
        if unknown := [name for name in free_axes if name not in names]:
            raise ValueError(f"free_axes: expected some of the inputs {names}, got {unknown[0]!r}")
        free_axes = [free_axes.get(name, []) for name in names]
    if not isinstance(free_axes, (list, tuple, range)):
        raise TypeError(f"free_axes: expected a list of axes, or a list of them for each input, got {free_axes!r:.60}")
    is_nested = len(free_axes) > 0 and all(isinstance(axes, (list, tuple, range)) for axes in free_axes)
    if is_nested and len(free_axes) != len(arrays):
        raise ValueError(f"free_axes: expected a list for each of {len(arrays)} inputs, got {len(free_axes)}")
    places = []
    for index, array in enumerate(arrays):
        axes: Any = free_axes[index] if is_nested else free_axes
        for given in axes:
            axis = whole("free_axes", given)
            if not -array.ndim <= axis < array.ndim or not array.shape[axis]:
                raise ValueError(f"free_axes: expected input {index} to have elements along axis {axis}: {array.shape}")
            places.append((index, axis % array.ndim))
    return places


def _names(stem: str, tree: Activity, taken: Sequence[str] = (), wanted: list[str] | None = None) -> list[str]:
    """The `wanted` ones or a dict's keys where they can serve, or else numbers."""
    count = len(leaves(tree))
    if isinstance(tree, dict) and not any(isinstance(item, (dict, list)) for item in tree.values()):
        wanted = [str(key) for key in tree]
    if wanted and len(set(wanted).difference(taken, [""])) == count:
        return wanted
    while any(name.startswith(stem) for name in taken):
        stem = f"_{stem}"
    return [stem] if count == 1 else [f"{stem}_{index}" for index in range(count)]


def _size_labels(description: Description, names: list[str], given: dict[Place, str | None]) -> dict[Any, str]:
    """Sizes that the model makes agree share a label."""
    labels: dict[Any, str] = {}
    for index, axis in description.free:
        label = given.get((index, axis)) or ("batch" if index == axis == 0 else f"{names[index]}_axis_{axis}")
        labels.setdefault(key_of(description.size_at((index, axis))), label)
    return labels


def _declaration(value: Value, name: str, labels: dict[Any, str]) -> Any:
    shape = [size if is_static(size) else labels.get(key_of(size)) for size in value.shape]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), shape)
