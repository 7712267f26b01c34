"""Removes what a file computes in vain, which is half the nodes of a transformer.

One pass in the nodes' order infers shapes, folds constants, follows arithmetic on sizes, and keeps one of each set of
nodes that compute the same. Arithmetic on weights is left in place, so that they can be trained.
"""

from __future__ import annotations

import math
import operator
from collections import ChainMap
from typing import Any

import numpy as np

from ...._graph.onnx import OPERATORS, apply
from ...._graph.tape import Tape
from ...._kernels.arrays import is_dense
from ...._types import Array
from ....ops import _operators as op
from .network import MAX_RANK, Network, Node, Tensor, constant, without_dead_nodes
from .shapes import infer, is_known, sizes_read

# A weight that has been through these is still a weight.
_REARRANGING = {"Concat", "Flatten", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
# These change nothing if the result has the input's type and shape.
_RESHAPING = {"Cast", "CastLike", "Expand", "Flatten", "Reshape", "Slice"}
_ARITHMETIC = {"Add": operator.add, "Mul": operator.mul, "Div": operator.floordiv}

_FREE_BYTES = 1 << 20  # a folded constant may have this many, whatever it is made from
_MAX_GROWTH = 8  # of one over its operands: from bytes to doubles
_MAX_WORK = 16  # for all folding: bytes written and operations, for each byte of the file and each free one


class _Folder(Tape):
    """Runs operators on constants, and refuses those that are random, or whose results would be too large."""

    def __init__(self, file_size: int) -> None:
        super().__init__()
        self._work_left = _MAX_WORK * (file_size + _FREE_BYTES)

    def add(self, operator: op.Operator, *inputs: Any) -> Any:
        if operator.is_dynamic:
            raise ValueError("it has to run")
        values = self._as_values(inputs)
        types = operator.infer(*values)
        if not operator.may_fold(*values):
            raise ValueError("it is smaller as it is")
        results = types if isinstance(types, list) else [types]
        written = sum(math.prod(result.shape) * result.dtype.itemsize for result in results)
        read = sum(value.array.nbytes for value in values if value is not None)
        work = written + read + operator.flops(types, *values)
        if written > max(_FREE_BYTES, _MAX_GROWTH * read) or work > self._work_left:
            raise ValueError("it is too large")
        self._work_left -= work
        return super().add(operator, *values)

    def run(self, node: Node, arrays: list[Array | None]) -> list[Array] | None:
        inputs = [None if array is None else self.constant(array) for array in arrays]
        try:
            results = apply(self, node.op_type, node.opset, inputs, node.attributes, len(node.outputs))
        except ValueError:
            return None  # a node that is at fault says so when it runs, which one in a branch may never do
        return [np.asarray(value.array) for value in results]


class Simplifier:
    def __init__(self, file_size: int) -> None:
        self._folder = _Folder(file_size)
        self._twins: dict[Tensor | None, Tensor] = {}  # what takes the place of a tensor
        self._derived_sizes: dict[Any, object] = {}

    def simplified(self, network: Network) -> Network:
        """The nodes are changed in place."""
        return without_dead_nodes(self._network(network, ChainMap()))

    def _network(self, network: Network, earlier: ChainMap[Any, list[Tensor]]) -> Network:
        kept, waiting = [], network.nodes[::-1]
        while waiting:
            node = waiting.pop()
            node.inputs = [self._twins.get(tensor, tensor) for tensor in node.inputs]
            if node.op_type == "If" and (condition := node.operands()[0].array) is not None and condition.size == 1:
                branch = node.branches[0 if condition.item() else 1]
                pairs = zip(branch.outputs, node.outputs, strict=True)
                waiting += [Node("Identity", node.opset, [x], [y], {}) for x, y in pairs] + branch.nodes[::-1]
            elif node.branches:
                node.branches = [self._network(branch, earlier.new_child()) for branch in node.branches]
                infer(node)
                kept.append(node)
            elif node.op_type not in OPERATORS or not node.operands() or not node.outputs:
                kept.append(node)
            elif twins := self._equivalent(node, earlier):
                self._twins.update(zip(node.outputs, twins, strict=True))
            else:
                kept.append(node)
        return Network(kept, [self._twins.get(tensor, tensor) for tensor in network.outputs])

    def _equivalent(self, node: Node, earlier: ChainMap[Any, list[Tensor]]) -> list[Tensor] | None:
        """Tensors that hold the node's results already, if there are any."""
        infer(node)
        if _changes_nothing(node):
            return node.operands()[:1]
        if "Random" in node.op_type or node.op_type == "Dropout":
            return None
        if (elements := self._elements(node)) is not None:
            node.output.elements = elements
            key: Any = node.output.dtype, node.output.shape, elements
        else:
            _keep_leading_axes(node)
            attributes = [(name, _hashable(value)) for name, value in node.attributes.items()]
            key = node.op_type, node.opset, len(node.outputs), *attributes, *map(_identity, node.inputs)
        if key not in earlier:
            earlier[key] = self._folded(node) or node.outputs
        return None if earlier[key] is node.outputs else earlier[key]

    def _folded(self, node: Node) -> list[Tensor] | None:
        output, operands = node.output, node.operands()
        if output.elements is not None and all(map(is_known, output.elements)):
            return [constant(output.name, np.array(output.elements).astype(output.dtype).reshape(output.shape))]
        if any(tensor.array is None or tensor.dtype == object for tensor in operands):
            return None
        is_stored = node.op_type in _REARRANGING and operands[0].is_stored
        has_weight = any(x.is_stored and x.is_float and x.size > 1 for x in operands)
        if has_weight and not is_stored and node.op_type != "DequantizeLinear":  # whose floats are only scales
            return None
        if (arrays := self._folder.run(node, [tensor.array if tensor else None for tensor in node.inputs])) is None:
            return None
        # Parameters may cover the same memory, but not overlap in part.
        whole = operands[0].size
        arrays = [array if array.size == whole and is_dense(array) else array.copy() for array in arrays]
        return [constant(tensor.name, array, is_stored) for tensor, array in zip(node.outputs, arrays, strict=True)]

    def _elements(self, node: Node) -> tuple[Any, ...] | None:
        """Those of a result that is made of sizes."""
        kind, operands, output = node.op_type, node.operands(), node.output
        if output.dtype is None or output.rank not in (0, 1) or len(node.outputs) > 1:
            return None
        if kind == "Shape":
            return sizes_read(node, operands[0].shape or ())
        given: list[Any] = [tensor.elements for tensor in operands]
        if None in given or all(tensor.array is not None for tensor in operands):
            return None
        if kind == "Cast":
            return given[0] if output.dtype in (np.int32, np.int64) else None
        if kind in _REARRANGING or kind in ("Gather", "Where"):
            return self._moved(node)
        if (kind == "Equal" or kind in _ARITHMETIC) and len(given) == 2 and len(given[0]) == len(given[1]):
            elements = tuple(self._combined(kind, a, b) for a, b in zip(*given, strict=True))
            return None if None in elements else elements
        return None

    def _moved(self, node: Node) -> tuple[Any, ...] | None:
        """The operator itself moves the positions of the elements."""
        data = {"Concat": range(len(node.inputs)), "Where": (1, 2)}.get(node.op_type, (0,))
        elements: list[Any] = []
        arrays: list[Array | None] = []
        for position, tensor in enumerate(node.inputs):
            if tensor is not None and position in data:
                start = len(elements)
                elements += tensor.elements or ()
                arrays.append(np.arange(start, len(elements)).reshape(tensor.shape or ()))
            elif tensor is not None and tensor.array is None:
                return None
            else:
                arrays.append(tensor.array if tensor else None)
        if not (results := self._folder.run(node, arrays)) or results[0].size > MAX_RANK:
            return None
        node.output.shape = results[0].shape
        return tuple(elements[position] for position in results[0].flat)

    def _combined(self, kind: str, a: Any, b: Any) -> Any:
        """A size that is not known is never negative, so neither may a number be that it is combined with."""
        is_negative = any(is_known(size) and size < 0 for size in (a, b))
        if kind == "Equal":
            return True if a == b else False if is_negative or (is_known(a) and is_known(b)) else None
        if is_negative or (kind == "Div" and b == 0):
            return None
        if is_known(a) and is_known(b):
            return result if (result := _ARITHMETIC[kind](a, b)) < 2**31 else None
        return a if b == int(kind != "Add") else self._derived_sizes.setdefault((kind, a, b), object())


def _changes_nothing(node: Node) -> bool:
    x, y = node.input(0), node.output
    if x is None or len(node.outputs) > 1:
        return False
    if node.op_type == "Transpose":
        return x.rank is not None and node.attributes.get("perm") == list(range(x.rank))
    if node.op_type in _RESHAPING and x.dtype is not None and y.dtype is not None and x.dtype == y.dtype:
        return node.op_type.startswith("Cast") or (x.shape is not None and x.shape == y.shape)
    return node.op_type == "Identity" and len(node.inputs) == 1


def _keep_leading_axes(node: Node) -> None:
    """Write a Reshape's sizes as a constant where possible, with 0 for each axis that it keeps."""
    if node.op_type != "Reshape" or len(node.operands()) != 2:
        return
    x, target = node.operands()
    if x.shape is None or target.array is not None or target.elements is None or 0 in target.elements:
        return
    sizes = [0 if x.shape[axis : axis + 1] == (size,) else size for axis, size in enumerate(target.elements)]
    if all(map(is_known, sizes)):
        node.inputs[1], node.attributes = constant(target.name, np.array(sizes, np.int64)), {}


def _identity(tensor: Tensor | None) -> Any:
    """Equal for constants that hold the same, unless they are weights, which training may make differ."""
    if tensor is None or (array := tensor.array) is None or array.size > (1 if tensor.is_float else MAX_RANK):
        return tensor
    return _hashable(array)


def _hashable(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes() if value.size <= MAX_RANK else id(value)
    return tuple(value) if isinstance(value, list) else value
