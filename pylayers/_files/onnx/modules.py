"""The modules for what an ONNX file has and `pylayers.nn` has no layer for."""

from __future__ import annotations

import builtins
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from ..._checks import whole
from ..._graph import Graph, Value
from ..._graph.onnx import apply
from ..._graph.tape import Tape
from ..._kernels.arrays import as_real
from ..._names import public
from ..._types import Activity, Array
from ...nn import Module
from ...nn._containers.container import Parent
from ...nn._core.arguments import sizes
from ...nn._core.description import current_describer, describe
from ...nn._core.layer import Layer
from ...ops._compute import accumulate
from ...ops._operators.dynamic import is_tensor
from ...ops._quantized import FEWEST_WEIGHTS

_SHOWN_ELEMENTS = 8  # of a constant, in `repr`
_LONG_ROW = 32  # elements, beside which a scale takes little room


def _read_only(array: Array) -> Array:
    """So that no layer works in place on a module's own array, and a `Model` knows to return a copy."""
    view = array.view()
    view.flags.writeable = False
    return view


def _as_tensor(value: Any) -> Array:
    if is_tensor(value):
        return value
    array = np.asarray(value)
    return array.astype(array.dtype.newbyteorder("=")) if array.dtype.kind in "iub" else as_real(array)


def as_table(x: Activity) -> list[Any]:
    return list(x) if isinstance(x, (list, tuple)) else [x]


def one_or_table(items: list[Any]) -> Activity:
    return items[0] if len(items) == 1 else items


@public("pylayers.onnx")
class Operator(Layer):
    """One of :ref:`ONNX's operators <onnx-operators>`, as version `opset` of the standard defines it.

    It takes its inputs as a table, or one as it is, and gives its `nOutputs` results likewise. `constants` maps the
    positions of the inputs that are fixed to arrays, and of those that are left out to None. The others are passed.

    >>> swap = pylayers.onnx.Operator("Transpose", 13, {"perm": [1, 0]})
    >>> swap.forward(np.ones((2, 3))).shape
    (3, 2)
    >>> pylayers.onnx.Operator("Sub", 13, constants={0: np.array(10)}).forward(np.array([1, 2]))
    array([9, 8])
    """

    #: The type of all its floats after :meth:`float` or :meth:`double`. Until then it is None, and they keep theirs.
    precision: np.dtype[Any] | None = None
    #: False if all its inputs are among the `constants`. It then ignores what it is passed.
    takesInput = True

    def __init__(
        self,
        opType: str,
        opset: int,
        attributes: Mapping[str, Any] | None = None,
        constants: Mapping[int, Array | None] | None = None,
        nOutputs: int = 1,
    ) -> None:
        self.opType, self.opset, self.nOutputs = str(opType), whole("opset", opset, 1), whole("nOutputs", nOutputs, 1)
        self.attributes = dict(attributes or {})
        self.constants = {
            whole("a position", position, 0): None if array is None else _as_tensor(array)
            for position, array in (constants or {}).items()
        }
        self._arguments = (self.opType, self.opset), {}  # the rest is saved once, as attributes

    def _take_type(self, dtype: np.dtype[Any]) -> None:
        if self.precision is None or self.precision != dtype:
            self.precision = dtype
            self._forget()

    def _accept(self, input: Activity) -> Activity:
        if not self.takesInput:
            return []
        return [_as_tensor(item) for item in input] if isinstance(input, (list, tuple)) else _as_tensor(input)

    def _apply(self, graph: Graph, given: list[Value]) -> list[Value]:
        inputs: list[Any] = list(given)
        for position, array in sorted(self.constants.items()):
            inputs.insert(position, None if array is None else graph.constant(_read_only(array)))
        if (precision := self.precision) is None:
            return apply(graph, self.opType, self.opset, inputs, self.attributes, self.nOutputs)

        def converted(values: list[Any]) -> list[Any]:
            return [x.astype(precision) if x is not None and x.dtype.kind == "f" else x for x in values]

        widen = precision == np.float64
        return converted(
            apply(graph, self.opType, self.opset, converted(inputs), self.attributes, self.nOutputs, widen)
        )

    def _forward(self, x: Activity) -> Activity:
        tape = Tape()
        given = [tape.variable(array) for array in as_table(x)]
        results = self._apply(tape, given)
        self._saved = tape, given, results
        return one_or_table([value.array for value in results])

    def _describe(self, x: Activity) -> Activity:
        return one_or_table(self._apply(current_describer().graph, as_table(x) if self.takesInput else []))

    def _backward(self, x: Activity, dy: Activity) -> Activity:
        """An input that has no gradient, such as a shape, gets None."""
        tape, given, results = self._saved
        gradients = tape.backward(zip(results, as_table(dy), strict=True))
        dx = [gradients.get(value) for value in given]
        return (dx or None) if isinstance(x, list) else dx[0]

    def _repr_arguments(self) -> str:
        constants = [_brief(array) for _, array in sorted(self.constants.items()) if array is not None]
        return ", ".join([self.opType, *constants, *(f"{name}={_brief(x)}" for name, x in self.attributes.items())])


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _SHOWN_ELEMENTS:
            return f"<array {value.shape}>"
        return _brief(value.ravel().tolist() if value.ndim else value.item())
    if isinstance(value, (list, tuple)):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


class Source(Layer):
    """A module that gives an array of its own."""

    def _accept(self, input: Activity) -> Activity:
        return []

    def _backward(self, x: Activity, dy: Array) -> Activity:
        return None


@public("pylayers.onnx")
class Parameter(Source):
    """Gives its `weight`, of the shape `size`, for an :class:`Operator` to read. It ignores its input."""

    parameterNames = ("weight",)

    def __init__(self, *size: int | Sequence[int]) -> None:
        self._add_parameter("weight", sizes("size", size))
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.weight.size, stdv)
        return self

    def _weights_to_quantize(self) -> dict[str, int]:
        """Large matrices, such as a recurrent operator's weights or an embedding of positions, row by row."""
        *rows, length = self.weight.shape or (1,)
        return {"weight": len(rows)} if rows and length >= _LONG_ROW and self.weight.size >= FEWEST_WEIGHTS else {}

    def _forward(self, x: Activity) -> Array:
        return _read_only(np.asarray(self.weight))

    def _describe(self, x: Activity) -> Value:
        return current_describer().graph.constant(self.weight)

    def _accumulate(self, x: Activity, dy: Array, scale: builtins.float) -> None:
        accumulate(self.gradWeight, dy, scale)


@public("pylayers.onnx")
class Constant(Source):
    """Gives `value`, an array that is not trained, such as a mask or quantised weights. It ignores its input."""

    bufferNames = ("value",)
    value: Array

    def __init__(self, value: Any = 0.0) -> None:
        self.value = _as_tensor(value)
        self._arguments = (), {}  # it is saved once, as a buffer

    def _forward(self, x: Activity) -> Array:
        return _read_only(_as_tensor(self.value))

    def _describe(self, x: Activity) -> Value:
        return current_describer().graph.constant(_as_tensor(self.value))

    def _repr_arguments(self) -> str:
        return f"{self.value.dtype} {self.value.shape}"


@public("pylayers.onnx")
class If(Parent):
    """Runs one of two modules. Its input is a table: a single boolean, and then what the chosen module takes."""

    def __init__(self, thenBranch: Module, elseBranch: Module) -> None:
        self.modules = [thenBranch, elseBranch]

    def _forward(self, x: Activity) -> Activity:
        condition, *operands = as_table(x)
        if np.size(condition) != 1:
            raise ValueError(f"expected one boolean as the condition, got shape {np.shape(condition)}")
        self._saved = position = 0 if condition else 1
        return self._run(position, one_or_table(operands))

    def _describe(self, x: Activity) -> Activity:
        condition, *operands = as_table(x)
        position = 0 if condition.graph.read_integers(condition.reshape(1))[0] else 1
        return describe(self.modules[position], one_or_table(operands), position)

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        operands = as_table(x)[1:]
        dx = self._run_backward(self._saved, one_or_table(operands), dy, scale, propagate)
        if not (propagate and operands):
            return None
        return [None, dx] if len(operands) == 1 else [None, *dx]
