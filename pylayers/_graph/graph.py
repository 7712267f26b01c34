"""The graph and its builder.

A graph is a list of nodes in the order that they run, each applying one operator. It is built for the *form* of one
example input (its structure, ranks and types) and holds for all sizes that pass its guards: see `ops/_sizes.py`.
Building never touches the example's elements, except at a dynamic operator, which has to run to show its result's form.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._trees import leaves, map_keeping_types
from .._types import Array
from ..ops import _operators as op
from ..ops._operators.dynamic import form_of, is_tensor
from ..ops._operators.operator import with_size
from ..ops._quantized import QuantizedArray
from ..ops._sizes import Bindings, Dimensions, Size, Symbols, is_static, simplified
from .value import OBJECT, Value

_MAX_SIZES = 64  # elements of a tensor that is followed symbolically: NumPy's shapes are no longer
_SMALL_CONSTANT = 1 << 16  # elements. A larger one is folded only if it is no larger than what it is made from.
# These get a quantised weight as codes and a scale. Any other operator gets the floats that it stands for.
_READERS_OF_CODES = op.Gemm, op.MatMul, op.Conv, op.Recurrent


class Node:
    """`origins` are the layers that it stands for: one, until a pass fuses it with others."""

    def __init__(
        self, operator: op.Operator, inputs: Sequence[Value | None], outputs: Sequence[Value], origins: tuple[Any, ...]
    ) -> None:
        self.operator, self.inputs, self.outputs, self.origins = operator, tuple(inputs), tuple(outputs), origins

    @property
    def output(self) -> Value:
        return self.outputs[0]

    def operands(self) -> list[Value]:
        """The inputs that are present."""
        return [value for value in self.inputs if value is not None]


class Cut(NamedTuple):
    """Where sizes become known: at the inputs, or at a dynamic `node`."""

    node: Node | None
    form: Any  # that the inputs or the result must have
    first_atom: int  # their numbers are the symbols from this one on


class Element(NamedTuple):
    """What a symbol stands for: a size of `value`, or with `is_size` false one of its elements."""

    value: Value
    position: int
    is_size: bool = True


Evaluator = Callable[["Graph", list[Value]], list[Any]]


class Graph:
    """`evaluate` finds what some values are for the example, and `results` are those of dynamic nodes that have run."""

    def __init__(self, evaluate: Evaluator | None = None, results: list[Any] | None = None) -> None:
        self.symbols = Symbols()
        self.nodes: list[Node] = []
        self.cuts: list[Cut] = []
        self.examples: dict[Value, Any] = {}  # of the inputs, and of what has been evaluated
        self.results = [] if results is None else results
        self._evaluate = evaluate or evaluate_eagerly
        self._of_sizes: set[Value | None] = {None}  # the small tensors that are computed from sizes alone

    def inputs(self, example: Any, free_axes: Iterable[Container[int]] = ()) -> Any:
        """Values for a tensor or a table. Each size is a new symbol or, given each leaf's `free_axes`, only those."""
        self._cut(None, form_of(example))
        axes = iter(free_axes)
        return map_keeping_types(lambda leaf: self._value_like(leaf, next(axes, None)), example)

    def drop_examples(self) -> None:
        """Once the graph is complete: its values refer to it, and would keep these arrays alive."""
        self.examples, self.results, self._evaluate = {}, [], evaluate_eagerly

    def _cut(self, node: Node | None, form: Any) -> None:
        self.cuts.append(Cut(node, form, len(self.symbols.atoms)))

    def _value_like(self, example: Any, free_axes: Container[int] | None = None) -> Value:
        value = Value(self, (), example.dtype if is_tensor(example) else OBJECT)
        if is_tensor(example):
            value._shape = tuple(
                self.symbols.new(size, Element(value, axis)) if free_axes is None or axis in free_axes else size
                for axis, size in enumerate(example.shape)
            )
        self.examples[value] = example
        return value

    def constant(self, array: Array) -> Value:
        """`array` is not copied. Pass parameters, or views of them, as they are: a Predictor then keeps one copy."""
        value = Value(self, array.shape, array.dtype)
        value.array = np.asarray(array) if isinstance(array, QuantizedArray) else array
        return value

    def is_constant(self, value: Value) -> bool:
        """Whether its elements may be built into an operator's attributes."""
        return value.array is not None

    def sizes(self, elements: Any, dtype: np.dtype[Any] = op.INT64) -> Value:
        """An integer tensor of sizes, which may be symbols."""
        array = np.asarray(elements, object)
        return self.add(op.Sizes(tuple(array.flat), array.shape, dtype))

    def arange(self, count: Any) -> Value:
        return self.add(op.Range(count))

    def as_value(self, given: Any, dtype: np.dtype[Any]) -> Value:
        """A number takes `dtype`. So does an array of floats, if `dtype` is a float type."""
        if isinstance(given, Value):
            return given
        if isinstance(given, Size):
            return self.sizes(given).astype(dtype)
        if isinstance(given, np.ndarray) and not given.dtype.kind == dtype.kind == "f":
            return self.constant(given)
        with np.errstate(over="ignore"):
            return self.constant(np.asarray(given, dtype))

    def add(self, operator: op.Operator, *inputs: Any) -> Any:
        """Apply an operator. Its result is a constant if it can be computed now at little cost."""
        if isinstance(operator, op.Gather) and isinstance(inputs[0], QuantizedArray):
            return self._gather_quantized(operator, *inputs)
        if isinstance(operator, _READERS_OF_CODES):
            inputs = tuple(
                self.add(op.Dequantize(), x.codes, x.scale) if isinstance(x, QuantizedArray) else x for x in inputs
            )
        values, operator = self._as_values(inputs), operator.map(simplified)
        if isinstance(operator, op.Dynamic):
            return self._add_dynamic(operator, values)
        if any(value is not None and value.dtype == OBJECT for value in values):
            raise TypeError("expected an array of real numbers")
        types = operator.infer(*values)
        if isinstance(types, op.Type) and (folded := self._folded(operator, values, types)) is not None:
            return folded
        outputs = [Value(self, *result) for result in (types if isinstance(types, list) else [types])]
        self._append(operator, values, outputs)
        if isinstance(operator, op.Sizes):
            outputs[0].sizes = np.array(operator.values, object).reshape(operator.shape)
            self._of_sizes.add(outputs[0])
        elif operator.is_static() and len(outputs) == 1 and self._is_of_sizes(values, outputs[0]):
            self._of_sizes.add(outputs[0])
            if outputs[0].dtype.kind == "i" and outputs[0].dtype.itemsize >= 4 and isinstance(types, op.Type):
                return self.add(op.Sizes(self._formulas(outputs[0]), *types))
        return outputs if isinstance(types, list) else outputs[0]

    def _is_of_sizes(self, inputs: list[Any], result: Value) -> bool:
        if not all(value in self._of_sizes or value.array is not None for value in inputs):
            return False
        tensors = [result, *(value for value in inputs if value is not None)]
        return all(is_static(value.shape) and value.size <= _MAX_SIZES for value in tensors)

    def _formulas(self, result: Value) -> Dimensions:
        """Integers that are no polynomials of sizes, such as ``floor(0.7 * height)``, become symbols all the same.

        Their nodes are run once for each set of sizes, while planning, and so they round just as they would in a step.
        """
        elements = _evaluator(result)

        def element(position: int, bindings: Bindings) -> int:
            return int(elements(bindings).flat[position])

        return tuple(
            self.symbols.new(example, Element(result, position, is_size=False), functools.partial(element, position))
            for position, example in enumerate(elements(self.symbols.examples).flat)
        )

    def _gather_quantized(self, gather: op.Gather, table: QuantizedArray, indices: Any) -> Any:
        """Only the chosen elements become floats."""
        scale = np.broadcast_to(table.scale, with_size(table.scale.shape, gather.axis, table.shape[gather.axis]))
        return self.add(gather, table.codes, indices).astype(table.dtype) * self.add(gather, scale, indices)

    def _as_values(self, inputs: Sequence[Any]) -> list[Any]:
        dtypes = [value.dtype for value in inputs if isinstance(value, (Value, np.ndarray, QuantizedArray))]
        # Floats come first and booleans last, since indices and conditions have a type of their own.
        dtype = min(dtypes, key=lambda dtype: (dtype.kind != "f", dtype.kind == "b"), default=op.INT64)
        dtype = next((value.dtype for value in inputs if isinstance(value, Value) and value.dtype.kind == "f"), dtype)
        return [None if value is None else self.as_value(value, dtype) for value in inputs]

    def _append(self, operator: op.Operator, inputs: Sequence[Value | None], outputs: list[Value]) -> Node:
        self.nodes.append(node := Node(operator, inputs, outputs, (self.symbols.origin,)))
        for value in outputs:
            value.node = node
        return node

    def _folded(self, operator: op.Operator, inputs: list[Any], result: op.Type) -> Value | None:
        present = [value for value in inputs if value is not None]
        if not operator.is_static() or any(v.array is None and v.sizes is None for v in present):
            return None
        size = math.prod(result.shape)
        if all(value.array is not None for value in present):
            if not operator.may_fold(*inputs):
                return None
            if not operator.is_view and size > max(_SMALL_CONSTANT, sum(_stored(value.array) for value in present)):
                return None
            return self.constant(operator.compute(*(None if value is None else value.array for value in inputs)))
        if not operator.folds_sizes or max(size, *(value.size for value in present)) > _MAX_SIZES:
            return None
        if any(value.dtype.kind == "f" for value in present):
            return None
        elements = operator.compute(*map(_as_objects, present))
        return self.constant(elements) if elements.dtype == op.BOOL else self.sizes(elements, result.dtype)

    def _result_of(self, operator: op.Dynamic, operands: list[Any]) -> Any:
        return operator.compute(*operands)

    def _run_dynamic(self, operator: op.Dynamic, inputs: list[Value]) -> tuple[Node, Any]:
        if len(self.results) < len(self.cuts):
            self.results.append(self._result_of(operator.map(self.symbols.examples), self._evaluate(self, inputs)))
        result = self.results[len(self.cuts) - 1]
        node = self._append(operator, inputs, [])
        self._cut(node, operator.form(result))
        return node, result

    def _add_dynamic(self, operator: op.Dynamic, inputs: list[Value]) -> Any:
        node, result = self._run_dynamic(operator, inputs)
        outputs = map_keeping_types(self._value_like, result)
        node.outputs = tuple(leaves(outputs))
        for value in node.outputs:
            value.node = node
        return outputs

    def read_integers(self, value: Value) -> Dimensions:
        """The elements of a small tensor, as sizes. If they depend on the data, the program is cut here."""
        if value.dtype.kind not in "iub":
            raise TypeError(f"expected integers, got {value.dtype}")
        if value.array is not None or value.sizes is not None:
            return simplified(tuple(_as_objects(value).astype(object).flat))
        if value in self._of_sizes:
            return self._formulas(value)
        elements = self._run_dynamic(op.ReadIntegers(), [value])[1]
        return tuple(self.symbols.new(n, Element(value, i, is_size=False)) for i, n in enumerate(elements.flat))

    def read_constant(self, value: Value) -> Array:
        """The elements of a small tensor. Unless they are constant, the graph holds for these ones alone."""
        if value not in self._of_sizes:
            return self._run_dynamic(op.ReadConstant(), [value])[1] if value.array is None else value.array
        elements = _evaluator(value)
        example = elements(self.symbols.examples)
        bool(self.symbols.new(1, formula=lambda sizes: int(np.array_equal(elements(sizes), example, True))))  # a guard
        return example


def _stored(array: Array) -> int:
    """The elements that a broadcast array really has."""
    return math.prod(size for size, stride in zip(array.shape, array.strides, strict=True) if stride)


def _as_objects(value: Value) -> Any:
    if value.array is None:
        return value.sizes
    return value.array if value.dtype == op.BOOL else value.array.astype(object)


def needed_nodes(wanted: Iterable[Value], known: Any = ()) -> list[Node]:
    """The nodes that lead from the `known` values to the `wanted` ones, each after those that it reads."""
    found: dict[Node, None] = {}
    waiting = [(value, False) for value in reversed(list(wanted))]
    while waiting:
        value, is_ready = waiting.pop()
        if is_ready:
            found[value.node] = None
        elif value.node is not None and value not in known and value.node not in found:
            waiting += [(value, True), *((operand, False) for operand in reversed(value.node.operands()))]
    return list(found)


def _run_eagerly(nodes: list[Node], bindings: Bindings, known: dict[Value, Any], wanted: list[Value]) -> list[Any]:
    def elements(value: Value | None) -> Any:
        return None if value is None else known[value] if value.array is None else value.array

    for node in nodes:
        results = node.operator.map(bindings).compute(*map(elements, node.inputs))
        known.update(zip(node.outputs, leaves(results), strict=True))
    return list(map(elements, wanted))


def _evaluator(value: Value) -> Callable[[Bindings], Array]:
    """For a value that is computed from sizes alone."""
    nodes = needed_nodes([value])
    return functools.lru_cache(maxsize=1)(lambda bindings: _run_eagerly(nodes, bindings, {}, [value])[0])


def evaluate_eagerly(graph: Graph, wanted: list[Value]) -> list[Any]:
    """Run the operators' own kernels on the example, one after another."""
    return _run_eagerly(needed_nodes(wanted, graph.examples), graph.symbols.examples, graph.examples, wanted)
