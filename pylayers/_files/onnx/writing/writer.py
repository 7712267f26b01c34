"""Turns the graph's nodes into ONNX's. An operator's *form* is the function that does so for it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from onnx import helper, numpy_helper

from ...._graph import Node, Value
from ...._graph.graph import needed_nodes
from ...._graph.passes import identity_of
from ...._kernels.arrays import address
from ...._trees import leaves
from ...._types import Array
from ....nn._core.errors import REFUSALS
from ....ops import _operators as op
from ....ops._sizes import Dimension, Symbols, Terms, is_static, simplified, terms_of

OPSET, IR_VERSION = 17, 8

# From a writer, an operator and its inputs to its result, or a list of them.
Form = Callable[..., Any]
F = TypeVar("F", bound=Form)

FORMS: dict[type, Form] = {}


def writes(*operators: type) -> Callable[[F], F]:
    """Register the form of these operators."""

    def register(function: F) -> F:
        FORMS.update(dict.fromkeys(operators, function))
        return function

    return register


def _infix(kind: str) -> tuple[Callable[[Tensor, Any], Tensor], Callable[[Tensor, Any], Tensor]]:
    return lambda a, b: a.writer.op(kind, a, b), lambda a, b: a.writer.op(kind, b, a)


class Tensor:
    """A tensor of the file. Those that a form is given have the graph's `value`, and so a shape and a type."""

    __array_ufunc__ = None  # so that `array * tensor` comes here
    __add__, __radd__ = _infix("Add")
    __sub__, __rsub__ = _infix("Sub")
    __mul__, __rmul__ = _infix("Mul")
    __truediv__, __rtruediv__ = _infix("Div")
    __matmul__, __rmatmul__ = _infix("MatMul")

    def __init__(self, writer: Writer, name: str | None, value: Any = None) -> None:
        self.writer, self._name, self.value = writer, name, value

    @property
    def name(self) -> str:
        """A constant is stored only once a node reads it, since a form may store it transposed instead."""
        return self._name or self.writer.constant(self.value.array).name

    shape = property(lambda self: self.value.shape)
    ndim = property(lambda self: self.value.ndim)
    dtype = property(lambda self: self.value.dtype)
    array = property(lambda self: self.value.array, doc="The elements of a constant, or else None.")

    def op(self, kind: str, *others: Any, **attributes: Any) -> Tensor:
        return self.writer.op(kind, self, *others, **attributes)

    def cast(self, dtype: Any) -> Tensor:
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def transpose(self, *order: int) -> Tensor:
        if self.value is not None and self.array is not None:
            return self.writer.constant(self.array.transpose(order))
        return self.op("Transpose", perm=order)

    def reshape(self, shape: Iterable[Dimension]) -> Tensor:
        return self.op("Reshape", list(shape), allowzero=1)


class Writer:
    def __init__(self, symbols: Symbols, inputs: dict[Value, str]) -> None:
        self.nodes: list[Any] = []
        self.initializers: dict[str, Array] = {}
        #: The results of the node that is being written.
        self.results: tuple[Value, ...] = ()
        self._symbols = symbols
        self._names, self._input_names = dict(inputs), set(inputs.values())
        self._float_type = op.FLOAT32  # of that node
        self._constants: dict[Any, str] = {}
        self._sizes: dict[Terms, Tensor] = {}

    def tensor(self, value: Value) -> Tensor:
        return Tensor(self, self._names[value] if value.array is None else None, value)

    def write(self, node: Node) -> None:
        floats = (value.dtype for value in (*node.operands(), *node.outputs) if value.dtype.kind == "f")
        self.results, self._float_type = node.outputs, next(floats, op.FLOAT32)
        inputs = [None if value is None else self.tensor(value) for value in node.inputs]
        try:
            if (form := FORMS.get(type(node.operator))) is None:
                raise ValueError("this layer has no ONNX form")
            results = leaves(form(self, node.operator.map(simplified), *inputs))
        except REFUSALS as error:
            raise node.origins[0].locate(error) from None
        self._names.update(zip(node.outputs, [result.name for result in results], strict=True))

    def ops(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[Tensor]:
        """Add a node with `count` outputs.

        Among the inputs, None leaves an optional one out, a list is a vector of sizes, and a number is a float.
        """
        names = ["" if given is None else self._as_tensor(given).name for given in inputs]
        while names and not names[-1]:
            names.pop()
        label = f"{kind}_{len(self.nodes)}"
        outputs = [self._unused(f"{label}:{index}") for index in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, label, **attributes))
        return [Tensor(self, name) for name in outputs]

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Tensor:
        return self.ops(kind, 1, *inputs, **attributes)[0]

    def _unused(self, name: str) -> str:
        """The user names the inputs, and may pick any name."""
        return self._unused(f"{name}_") if name in self._input_names else name

    def _as_tensor(self, given: Any) -> Tensor:
        if isinstance(given, Tensor):
            return given
        if isinstance(given, list):
            return self.sizes(given)
        with np.errstate(over="ignore"):
            return self.constant(np.asarray(given, getattr(given, "dtype", self._float_type)))

    def constant(self, array: Array) -> Tensor:
        """Shared weights are stored once. Those that only happen to be equal are not, or they would load as tied."""
        value = Value(None, array.shape, array.dtype)
        value.array = array
        key = identity_of(value), address(array) if array.ndim and array.dtype.kind == "f" else None
        name = self._constants.setdefault(key, self._unused(f"constant:{len(self._constants)}"))
        self.initializers.setdefault(name, array)
        return Tensor(self, name)

    def stored_tensors(self) -> Iterable[Any]:
        return (numpy_helper.from_array(array, name) for name, array in self.initializers.items())

    def sizes(self, sizes: Iterable[Dimension]) -> Tensor:
        """A vector of int64. Where there are symbols, the file computes them from the shapes that they stand for."""
        sizes = simplified(tuple(sizes))
        if is_static(sizes):
            return self.constant(np.array(sizes, np.int64))
        parts = [self._polynomial(terms_of(size)) for size in sizes]
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=0)

    def scalar(self, size: Dimension) -> Tensor:
        """One size, with no axis."""
        return self.constant(np.array(size, np.int64)) if is_static(size) else self.sizes([size]).op("Squeeze")

    def _polynomial(self, terms: Terms) -> Tensor:
        if terms not in self._sizes:
            products = []
            for monomial, coefficient in terms:
                factors = [self._atom(number) for number in monomial]
                if coefficient != 1 or not factors:
                    factors.append(self.sizes([coefficient]))
                products.append(functools.reduce(operator.mul, factors))
            self._sizes[terms] = functools.reduce(operator.add, products)
        return self._sizes[terms]

    def _write_formula(self, value: Value) -> None:
        """The nodes that compute a symbol, which are otherwise dead. This interrupts the writing of another node."""
        interrupted = self.results, self._float_type
        for node in needed_nodes([value], self._names):
            self.write(node)
        self.results, self._float_type = interrupted

    def _atom(self, number: int) -> Tensor:
        alone: Terms = (((number,), 1),)
        if alone not in self._sizes:
            function, operands, source = self._symbols.atoms[number]
            if source is None:
                assert function is not None
                a, b = (self.sizes([self._symbols.polynomial(terms)]) for terms in operands)
                # Div rounds towards zero, so the remainder is taken off first.
                is_quotient = function is operator.floordiv
                atom = (a - a.op("Mod", b)) / b if is_quotient else a.op(function.__name__.title(), b)
            elif source.is_size:
                atom = self.tensor(source.value).op("Shape", start=source.position, end=source.position + 1)
            else:
                self._write_formula(source.value)
                atom = self.tensor(source.value).cast(np.int64).op("Reshape", [-1]).op("Gather", [source.position])
            self._sizes[alone] = atom
        return self._sizes[alone]


@writes(op.ReadIntegers)
def _read_integers(writer: Writer, operator: op.ReadIntegers, x: Tensor) -> list[Tensor]:
    """The symbols that it gives are read where they are used."""
    return []
