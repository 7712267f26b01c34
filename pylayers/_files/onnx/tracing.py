"""Builds an ONNX graph by running a model on examples.

The examples differ in their batch size, which shows the sizes that depend on it. All other sizes become constants.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ..._trees import leaves, map_leaves
from ..._types import Array, Shape
from ...nn import Module
from ...nn._core.errors import REFUSALS, name_layer, name_position

# From a trace, a module, its input and its expected output (of which only the shape is known) to its output.
Form = Callable[["Trace", Any, Any, Any], Any]
F = TypeVar("F", bound=Form)

_FORMS: dict[type, Form] = {}
_PASSES = {"forward", "updateOutput", "_forward", "_forward_planes", "step"}
_END = np.iinfo(np.int64).max


def form(*classes: type) -> Callable[[F], F]:
    """Register the form of some classes, and of those subclasses that compute the same."""

    def register(function: F) -> F:
        _FORMS.update(dict.fromkeys(classes, function))
        return function

    return register


def nearest(table: dict[type, Any], module: Module) -> Any:
    for cls in type(module).__mro__:
        if cls in table:
            return table[cls]
        if _PASSES & vars(cls).keys():
            break
    raise ValueError("this layer has no ONNX form")


def _operator(name: str, reflected: bool = False) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.trace.op(name, *((other, self) if reflected else (self, other)))


@dataclass(eq=False)
class Value:
    """A tensor of the graph. Those that pass between modules have examples, and so a shape."""

    trace: Trace
    name: str
    examples: Sequence[Array] = ()

    __array_ufunc__ = None  # so that array * value comes here
    __add__, __radd__, __sub__, __rsub__ = _operator("Add"), _operator("Add"), _operator("Sub"), _operator("Sub", True)
    __mul__, __rmul__, __truediv__, __pow__ = _operator("Mul"), _operator("Mul"), _operator("Div"), _operator("Pow")
    __matmul__, __gt__, __lt__ = _operator("MatMul"), _operator("Greater"), _operator("Less")

    @property
    def example(self) -> Array:
        return self.examples[0]

    @property
    def ndim(self) -> int:
        return self.example.ndim

    @property
    def shape(self) -> tuple[int | None, ...]:
        """With None for a size that depends on the batch."""
        columns = zip(*(example.shape for example in self.examples), strict=True)
        return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in columns)

    def fixed(self, *axes: int) -> Shape:
        """The sizes of axes that a form needs to know."""
        if any(self.shape[axis] is None for axis in axes):
            raise ValueError("it has no ONNX form along a dimension that depends on the batch size")
        return tuple(self.example.shape[axis] for axis in axes)

    def like(self, other: Value) -> Value:
        """This tensor, which is known to have the shape and type of `other`."""
        return Value(self.trace, self.name, other.examples)

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.trace.op(kind, self, *others, **attributes)

    def real(self) -> Value:
        if self.example.dtype.kind == "f":
            return self
        name = self.op("Cast", to=TensorProto.FLOAT).name
        return Value(self.trace, name, [example.astype(np.float32) for example in self.examples])

    def reshape_as(self, other: Value) -> Value:
        if other.shape.count(None) > 1:
            raise ValueError("it has no ONNX form where two dimensions depend on the batch size")
        if self.examples and self.shape == other.shape:
            return self.like(other)
        return self.op("Reshape", [-1 if size is None else size for size in other.shape]).like(other)

    def reshape(self, shape_for: Callable[[Shape], Shape]) -> Value:
        return self.reshape_as(Value(self.trace, "", [x.reshape(shape_for(x.shape)) for x in self.examples]))

    def transpose(self, *order: int) -> Value:
        return Value(self.trace, self.op("Transpose", perm=order).name, [x.transpose(order) for x in self.examples])

    def slice(self, axis: int, start: int, stop: int = _END) -> Value:
        examples = [x[(slice(None),) * axis + (slice(start, stop),)] for x in self.examples]
        return Value(self.trace, self.op("Slice", [start], [stop], [axis]).name, examples)

    def reverse(self, axis: int) -> Value:
        return self.op("Slice", [-1], [-_END], [axis], [-1]).like(self)

    def sum(self, axis: int, keep: bool = True) -> Value:
        return self.op("ReduceSum", [axis], keepdims=int(keep))

    def where(self, chosen: Any, otherwise: Any) -> Value:
        return self.op("Where", chosen, otherwise)


class Trace:
    def __init__(self, model: Module) -> None:
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        self._constants: dict[tuple[Any, ...], str] = {}
        # For each max pooling that an unpooling refers to: its input, and the positions of the maxima.
        self.winners: dict[int, Any] = {id(getattr(module, "pooling", None)): None for module in model.listModules()}

    def constant(self, value: Any) -> str:
        """A list becomes int64, and a number float32. An array of floats becomes float32; others keep their type."""
        keeps_type = isinstance(value, np.ndarray) and value.dtype.kind != "f"
        array = np.asarray(value, np.int64 if isinstance(value, list) else None if keeps_type else np.float32)
        tensor = numpy_helper.from_array(array, f"constant_{len(self.initializers)}")
        key = array.shape, array.dtype, tensor.raw_data  # so that shared weights are stored once
        if key not in self._constants:
            self._constants[key] = tensor.name
            self.initializers.append(tensor)
        return self._constants[key]

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Value]:
        """Add a node with `count` outputs. None leaves an optional input out."""
        names = ["" if x is None else x.name if isinstance(x, Value) else self.constant(x) for x in inputs]
        while not names[-1]:
            names.pop()
        outputs = [f"{kind}_{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, f"{kind}_{len(self.nodes)}", **attributes))
        return [Value(self, name) for name in outputs]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def run(self, module: Module, x: Any) -> Any:
        """Add the nodes of `module`, for a value or a table of values."""
        try:
            function = nearest(_FORMS, module)
            outputs = [self._output(module, x, i) for i in range(len(leaves(x)[0].examples))]
            if len({(len(leaves(y)), *(leaf.ndim for leaf in leaves(y))) for y in outputs}) > 1:
                raise ValueError("it has no ONNX form, since the batch size changes the structure of its output")
            expected = map_leaves(lambda *examples: Value(self, "", examples), *outputs)
            return map_leaves(Value.like, function(self, module, x, expected), expected)
        except REFUSALS as error:
            name_layer(error, module)
            raise

    def _output(self, module: Module, x: Any, i: int) -> Any:
        """For example `i`, which an unpooling's pooling layer has to have seen last."""
        for pooling in (getattr(inner, "pooling", None) for inner in module.listModules()):
            if pooling is not None and self.winners[id(pooling)] and len(leaves(x)[0].examples) > 1:
                pooling.forward(self.winners[id(pooling)][0].examples[i])
        return module.forward(map_leaves(lambda value: value.examples[i].copy(), x))

    def child(self, parent: Module, position: int, x: Any) -> Any:
        try:
            return self.run(parent.modules[position], x)
        except REFUSALS as error:
            name_position(error, parent, position, parent.modules[position])
            raise
