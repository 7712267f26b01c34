"""A file's graph while it is read: ONNX's own nodes, joined by objects in place of names.

It is not the operator graph of `pylayers._graph`, which is made for an example input. Here there is none, so a
tensor's type and shape may be unknown, and whatever is concluded must hold for every input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...._types import Array

MAX_RANK = 64  # NumPy's limit, and so the most `elements` that are followed


class Tensor:
    """An input, a constant, or a result of a node."""

    node: Node | None = None
    array: Array | None = None
    #: Whether it is a constant that the file stores, or a view of one, and not the result of arithmetic.
    is_stored = False
    dtype: np.dtype[Any] | None = None
    #: Each size is an int, or else an object that stands for it: see `shapes.py`.
    shape: tuple[Any, ...] | None = None
    #: The elements of a scalar or a short vector of integers, as such sizes.
    elements: tuple[Any, ...] | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> int:
        """How many elements it holds: none, unless it is a constant."""
        return 0 if self.array is None else self.array.size

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and self.dtype.kind == "f"


def constant(name: str, array: Array, is_stored: bool = False) -> Tensor:
    tensor = Tensor(name)
    tensor.array, tensor.dtype, tensor.shape, tensor.is_stored = array, array.dtype, array.shape, is_stored
    if array.dtype.kind in "ib" and array.ndim <= 1 and array.size <= MAX_RANK:
        tensor.elements = tuple(array.reshape(-1).tolist())
    return tensor


class Node:
    """An input that is left out is None. An operator of another domain has that before its name, with a dot."""

    #: The two branches of an If, or the body of a Loop.
    branches: Sequence[Network] = ()
    #: What the body of a Loop is passed in each round.
    body_inputs: Sequence[Tensor] = ()
    #: The layer that stands for the node, once one is chosen. It is passed all the inputs.
    module: Any = None

    def __init__(
        self,
        op_type: str,
        opset: int,
        inputs: Sequence[Tensor | None],
        outputs: Sequence[Tensor],
        attributes: dict[str, Any],
        name: str = "",
    ) -> None:
        self.op_type, self.opset, self.attributes, self.name = op_type, opset, attributes, name
        self.inputs, self.outputs = list(inputs), list(outputs)
        for tensor in outputs:
            tensor.node = self

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    def input(self, position: int) -> Tensor | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def operands(self) -> list[Tensor]:
        """The inputs that are present."""
        return [tensor for tensor in self.inputs if tensor is not None]

    def tensors_read(self) -> list[Tensor]:
        """Its operands, and the results of its branches."""
        return [*self.operands(), *(tensor for branch in self.branches for tensor in branch.outputs)]

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """What was an attribute in early opsets and is now an input, as Python numbers. None if it is not constant."""
        if (tensor := self.input(position)) is None:
            return self.attributes.get(name, default)
        return None if tensor.array is None else tensor.array.tolist()


class Network(NamedTuple):
    """Nodes, each after those that it reads. A branch also reads the tensors of the networks around it."""

    nodes: list[Node]
    outputs: list[Tensor]

    def all_nodes(self) -> Iterator[Node]:
        """With those of its branches, which come before their If."""
        for node in self.nodes:
            for branch in node.branches:
                yield from branch.all_nodes()
            yield node

    def outer_tensors(self) -> list[Tensor]:
        """What a branch reads of the networks around it, apart from constants."""
        nodes = list(self.all_nodes())
        own = {tensor for node in nodes for tensor in (*node.outputs, *node.body_inputs)}
        read = [*self.outputs, *(tensor for node in nodes for tensor in node.tensors_read())]
        return [tensor for tensor in read if tensor.array is None and tensor not in own]


def without_dead_nodes(network: Network, needed: set[Tensor] | None = None) -> Network:
    needed = set() if needed is None else needed
    needed.update(network.outputs)
    kept = []
    for node in reversed(network.nodes):
        if not needed.isdisjoint(node.outputs):
            node.branches = [without_dead_nodes(branch, needed) for branch in node.branches]
            needed.update(node.operands())
            kept.append(node)
    return Network(kept[::-1], network.outputs)
