"""The table of ONNX's operators, and the checks that all of them share.

An operator is a function of a `Context` and the graph's values. Its signature is its schema::

    @defines("Flatten")
    def _flatten(context: Context, x: Value, *, axis: int = 1) -> Value: ...

Positional parameters are the inputs, and keyword-only ones the attributes, under ONNX's names and checked against their
annotations. What was an attribute in early opsets and became an input is annotated `Integers` or `Number`, and may
arrive either way. On a `Tape` the function runs and can be differentiated; on any other graph it describes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from inspect import CO_VARARGS
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..._types import Array
from ...ops import _operators as op
from ...ops._sizes import Dimensions, broadcast, maximum
from ..graph import Graph
from ..value import Value

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Strings: TypeAlias = Sequence[str]
Integers: TypeAlias = Value | Ints | None
Number: TypeAlias = Value | float | None

F = TypeVar("F", bound=Callable[..., Any])

#: The function for each operator of ONNX's default domain.
OPERATORS: dict[str, Callable[..., Any]] = {}

# By TensorProto's codes. The halves, 10 and 16, are computed as float32.
_DTYPES = {
    code: np.dtype(name)
    for code, name in {
        1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
        10: "float32", 11: "float64", 12: "uint32", 13: "uint64", 16: "float32",
    }.items()
}  # fmt: skip

_MAX_INTEGERS = 1 << 16  # in an input that is read as sizes: the longest are the parts of a Split
#: Of a tensor whose shape comes from numbers in the file, where a few bytes could otherwise ask for all the memory.
MAX_ELEMENTS = 1 << 30


def dtype_of(code: int, widen: bool = False) -> np.dtype[Any]:
    """The type that ONNX's element type `code` is computed in. With `widen`, every float is float64."""
    if code not in _DTYPES:
        raise ValueError(f"ONNX's element type {code} is not supported: only floats, integers and booleans are")
    return op.FLOAT64 if widen and _DTYPES[code].kind == "f" else _DTYPES[code]


class Context(NamedTuple):
    """What an operator may need to know besides its inputs and attributes."""

    graph: Graph
    opset: int
    output_count: int
    widen: bool

    def dtype(self, code: int = 1) -> np.dtype[Any]:
        return dtype_of(code, self.widen)

    def constant(self, array: Array) -> Value:
        """A tensor that was given as an attribute."""
        if array.dtype.kind not in "fiub":
            raise ValueError(f"expected a tensor of floats, integers or booleans, got {array.dtype}")
        if array.dtype.kind == "f" and array.dtype != op.FLOAT64:
            array = array.astype(self.dtype(), copy=False)
        return self.graph.constant(array)

    def integers(self, given: Integers, default: Any = None) -> Dimensions:
        """The elements of an input or an attribute, as sizes that may be symbols."""
        if given is None:
            if default is None:
                raise ValueError("an input or an attribute that gives sizes or axes is missing")
            return tuple(default)
        if not isinstance(given, Value):
            return tuple(given)
        if given.size > _MAX_INTEGERS:
            raise ValueError(f"expected a short list of integers, got a tensor of shape {given.shape}")
        return self.graph.read_integers(given)

    def fixed_integers(self, given: Integers, default: Any = None) -> tuple[int, ...]:
        """For axes and the like, which cannot be symbols: the graph then holds for these numbers alone."""
        return tuple(map(int, self.integers(given, default)))

    def integer(self, given: Value | int) -> Any:
        """The one element of an input, as a size."""
        return self.integers(single(given))[0] if isinstance(given, Value) else given

    def number(self, given: Number, default: float = 0) -> Any:
        """The one element of an input or an attribute. The graph then holds for this number alone."""
        if isinstance(given, Value):
            return self.graph.read_constant(single(given)).item()
        return default if given is None else given

    def known(self, given: Number, default: float | None = None) -> Any:
        """The one element of an attribute or a constant. If it may vary, or needs a gradient, this is None."""
        if not isinstance(given, Value):
            return default if given is None else given
        return self.number(given) if given.size == 1 and self.graph.is_constant(given) else None


def bounded(shape: Sequence[Any]) -> Dimensions:
    """`shape`, if a tensor may be made of it."""
    # Asking whether a size is 0 would fix it at that, if the example's is.
    if any(size < 0 for size in shape) or math.prod(maximum(size, 1) for size in shape) > MAX_ELEMENTS:
        raise ValueError(f"expected sizes from 0 that come to at most {MAX_ELEMENTS} elements, got {tuple(shape)}")
    return tuple(shape)


def apply_bounded(operator: op.Operator, *inputs: Value | None) -> Any:
    """For an operator whose attributes decide how large its result is."""
    types = operator.infer(*inputs)
    bounded((types[0] if isinstance(types, list) else types).shape)
    return operator(*inputs)


def with_rank(name: str, x: Value, least: int, most: float | None = None) -> Value:
    """`x`, if it has exactly `least` axes or, given `most`, up to that many."""
    if not least <= len(x.shape) <= (most or least):
        wanted = least if most is None else f"at least {least}" if most == math.inf else f"{least} to {most}"
        raise ValueError(f"expected {name} to have {wanted} axes, got shape {x.shape}")
    return x


def fitting(name: str, given: Value, shape: Dimensions) -> Value:
    """`given`, if it broadcasts to `shape` without enlarging that."""
    if given.ndim > len(shape) or broadcast(given.shape, shape) != shape:
        raise ValueError(f"expected {name} to broadcast to {shape}, got shape {given.shape}")
    return given


def single(x: Value) -> Value:
    """A tensor of one element, without its axes."""
    if x.size != 1:
        raise ValueError(f"expected a single number, got a tensor of shape {x.shape}")
    return x.reshape(())


def one_of(name: str, given: Any, choices: Mapping[Any, Any] | Sequence[Any]) -> Any:
    """An attribute that must be among `choices`, or what a mapping has for it."""
    if given not in choices:
        raise ValueError(f"expected {name} to be one of {', '.join(map(repr, choices))}, got {given!r}")
    return choices[given] if isinstance(choices, Mapping) else given


def defines(name: str) -> Callable[[F], F]:
    """The first paragraph of the function's docstring is the operator's note in the manual."""

    def register(function: F) -> F:
        OPERATORS[name] = function
        return function

    return register


def _is_list_of(*types: type) -> Callable[[Any], bool]:
    return lambda given: type(given) in (list, tuple) and all(type(item) in types for item in given)


# For each annotation: what an attribute must be, and the test of that.
_KINDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "int": ("an integer", lambda given: type(given) in (int, bool)),
    "float": ("a number", lambda given: type(given) in (float, int)),
    "str": ("a string", lambda given: type(given) is str),
    "Array": ("a tensor", lambda given: isinstance(given, np.ndarray)),
    "Ints": ("a list of integers", _is_list_of(int)),
    "Floats": ("a list of numbers", _is_list_of(float, int)),
    "Strings": ("a list of strings", _is_list_of(str)),
}
_KINDS |= {"Integers": _KINDS["Ints"], "Number": _KINDS["float"]}


class _Schema(NamedTuple):
    inputs: tuple[str, ...]
    required_inputs: int
    is_variadic: bool
    attributes: dict[str, tuple[str, Callable[[Any], bool]]]
    required_attributes: frozenset[str]


@cache
def _schema_of(function: Any) -> _Schema:
    code = function.__code__
    inputs = code.co_varnames[1 : code.co_argcount]
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    # An annotation such as "Value | int | None" counts by the part that an attribute can be.
    parts = ((name, part) for name in inputs + keywords for part in function.__annotations__[name].split(" | "))
    return _Schema(
        inputs,
        len(inputs) - len(function.__defaults__ or ()),
        bool(code.co_flags & CO_VARARGS),
        {name: _KINDS[part] for name, part in parts if part in _KINDS},
        frozenset(keywords).difference(function.__kwdefaults__ or ()),
    )


def _check_node(schema: _Schema, inputs: list[Value | None], attributes: Mapping[str, Any]) -> None:
    required = max(len(inputs), schema.required_inputs) if schema.is_variadic else schema.required_inputs
    if len(inputs) > len(schema.inputs) and not schema.is_variadic:
        raise ValueError(f"expected at most {len(schema.inputs)} inputs, got {len(inputs)}")
    if len(inputs) < required or None in inputs[:required]:
        raise ValueError(f"input {[*inputs, None].index(None)} is missing")
    for name, given in attributes.items():
        if name not in schema.attributes:
            raise ValueError(f"unknown attribute {name!r}")
        if not schema.attributes[name][1](given):
            raise ValueError(f"expected the attribute {name} to be {schema.attributes[name][0]}, got {given!r:.60}")
        if name in schema.inputs[: len(inputs)]:
            raise ValueError(f"{name} is given both as an input and as an attribute")
    if missing := schema.required_attributes.difference(attributes):
        raise ValueError(f"the attribute {min(missing)} is missing")


def apply(
    graph: Graph,
    op_type: str,
    opset: int,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, Any],
    output_count: int,
    widen: bool = False,
) -> list[Value]:
    """Add one ONNX node to `graph`, and return its first `output_count` results.

    Attributes are ints, floats, `str` (not bytes), lists or tuples of those, and arrays. With `widen`, each float32
    that the operator itself would make is float64. Whatever is wrong with the node raises a ValueError.
    """
    if (function := OPERATORS.get(op_type)) is None:
        raise ValueError(f"the ONNX operator {op_type} is not supported")
    given = list(inputs)
    while given and given[-1] is None:
        given.pop()
    try:
        _check_node(_schema_of(function), given, attributes)
        results = function(Context(graph, opset, output_count, widen), *given, **attributes)
    except (ValueError, TypeError, ArithmeticError) as error:
        raise ValueError(f"{op_type}: {error}") from error
    results = [results] if type(results) is Value else list(results)
    if len(results) < output_count:
        raise ValueError(f"{op_type}: expected at most {len(results)} outputs, got {output_count}")
    return results[:output_count]
