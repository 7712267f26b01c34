"""What an operator of the graph is."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, Self, dataclass_transform

import numpy as np

from ..._types import Array
from .._sizes import Dimension, Dimensions, is_static, key_of

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
INT64, BOOL = np.dtype(np.int64), np.dtype(bool)

Gradients = Sequence[Array | None]


class Type(NamedTuple):
    """The shape and element type of a tensor. The graph's values, and arrays, have these two attributes too."""

    shape: Dimensions
    dtype: np.dtype[Any]


@dataclass_transform(eq_default=False)
class Operator:
    """A function of tensors, with its schema: `infer`, `compute`, `gradient` and `flops`.

    A subclass declares its attributes as a dataclass would, and sizes among them may be symbols. Calling an operator on
    the values of a graph adds it to that graph: ``Softmax(axis=1)(x)``. Names and meanings are ONNX's, except that
    axes count from 0, and whatever sets a shape is an attribute and not an input. An optional input may be None.
    """

    #: Whether the result is another view of the first input's memory.
    is_view: ClassVar[bool] = False
    #: Whether `compute` also works on object arrays of symbolic sizes, so that arithmetic on shapes folds away.
    folds_sizes: ClassVar[bool] = False
    #: Whether the operator must really run before the graph can go on: its results' sizes depend on the data, or it is
    #: random. It then needs no `infer`.
    is_dynamic: ClassVar[bool] = False
    #: Whether it runs a user's code, which may overwrite its inputs or the results of its earlier calls. No pass may
    #: then delay a node from before it until after it.
    may_overwrite: ClassVar[bool] = False

    _fields: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        # Not `dataclasses`: it compiles code for each class, which would double the time to import the layers.
        declared = [name for name, kind in cls.__annotations__.items() if "ClassVar" not in str(kind)]
        cls._fields = cls.__match_args__ = (*cls._fields, *declared)  # type: ignore[attr-defined, misc]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = dict(zip(self._fields[: len(args)], args, strict=True), **kwargs)
        for name in self._fields:
            setattr(self, name, given.pop(name) if name in given else getattr(type(self), name))
        if given:
            raise TypeError(f"{type(self).__name__} has no attribute {next(iter(given))}")

    def __call__(self, *inputs: Any) -> Any:
        """Its result, or a list of them if `infer` gives one. Arrays and numbers among the inputs become constants."""
        return next(value.graph for value in inputs if hasattr(value, "graph")).add(self, *inputs)

    def infer(self, *inputs: Any) -> Type | list[Type]:
        """The results' types. Inputs that `compute` could not take raise ValueError or TypeError."""
        raise NotImplementedError

    def compute(self, *inputs: Any) -> Any:
        """The kernel, for arrays of any strides that `infer` has accepted. It leaves them as they are."""
        raise NotImplementedError

    def gradient(self, dy: Any, y: Any, *inputs: Any) -> Gradients:
        """For each input, its gradient or None. With several results, `y` and `dy` are lists; a `dy` may be None."""
        return [None] * len(inputs)

    def flops(self, y: Any, *inputs: Any) -> Dimension:
        """The arithmetic, from the types of the result and the inputs. A multiply-add counts 2."""
        return sum(math.prod(result.shape) for result in (y if isinstance(y, list) else [y]))

    def may_fold(self, *inputs: Any) -> bool:
        """Whether, for inputs that are constants, the result may take its place."""
        return True

    def map(self, function: Callable[[Any], Any]) -> Self:
        """A copy with `function` applied to each attribute, also to those of operators that it is made of."""
        twin = object.__new__(type(self))
        twin.__dict__ = {
            name: value.map(function) if isinstance(value, Operator) else function(value)
            for name, value in vars(self).items()
        }
        return twin

    def is_static(self) -> bool:
        """Whether no attribute holds a symbol."""
        return all(
            value.is_static() if isinstance(value, Operator) else is_static(value) for value in vars(self).values()
        )

    def key(self) -> Any:
        """Equal for operators that compute the same."""
        return type(self), key_of(tuple(vars(self).values()))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"


class Movement(Operator):
    """An operator that moves elements, and does no arithmetic."""

    def flops(self, y: Any, *inputs: Any) -> Dimension:
        return 0


def common_type(*inputs: Any) -> np.dtype[Any]:
    first, *others = [value.dtype for value in inputs if value is not None]
    if first.kind not in "fiub" or any(other != first for other in others):
        raise TypeError(f"expected numbers of one type, got {' and '.join(map(str, dict.fromkeys([first, *others])))}")
    return first


def float_type(*inputs: Any) -> np.dtype[Any]:
    if (dtype := common_type(*inputs)) not in (FLOAT32, FLOAT64):
        raise TypeError(f"expected float32 or float64, got {dtype}")
    return dtype


def check_axis(axis: int, x: Any) -> None:
    if not 0 <= axis < len(x.shape):
        raise ValueError(f"expected an input with an axis {axis}, got shape {x.shape}")


def check_shape(name: str, value: Any, shape: Dimensions) -> None:
    """An optional input may be None."""
    if value is not None and (len(value.shape) != len(shape) or value.shape != shape):
        raise ValueError(f"expected {name} of shape {shape}, got {value.shape}")


def with_size(shape: Dimensions, axis: int, size: Dimension) -> Dimensions:
    return *shape[:axis], size, *shape[axis + 1 :]
