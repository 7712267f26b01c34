"""Containers that wrap one module."""

from __future__ import annotations

import builtins
import math
from typing import Any, Self

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import as_real, conform, get_default_dtype, shape_of
from ..._trees import leaves, map_leaves
from ..._types import Activity, Array, Shape
from ...ops._compute import reshaped
from .._core.arguments import flag, whole
from .._core.description import as_value, describe
from .._core.layer import as_activity
from .._core.module import Module
from .._core.ownership import RELAYED
from .._shape.conversion import type_name
from .container import Container

__all__ = ["Bottle", "Decorator", "DontCast"]


class Decorator(Container):
    """Behaves as the module that it wraps. It is the base for classes that add something to any module."""

    _donates = RELAYED

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.add(module)

    def insert(self, module: Module, index: int | None = None) -> Self:
        if self.modules:
            raise ValueError(f"{type(self).__name__}: expected a single module, got a second")
        return super().insert(module, index)

    def _run(self, position: int, x: Activity, donate: bool = False) -> Activity:
        if len(self.modules) != 1:
            raise ValueError(f"expected a single module, got {len(self.modules)}")
        return super()._run(position, x, donate)

    def _forward(self, x: Activity) -> Activity:
        return self._run(0, x, donate=True)

    def _describe(self, x: Activity) -> Activity:
        (module,) = self.modules
        return describe(module, x, 0)

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        return self._run_backward(0, x, dy, scale, propagate, donate=True)


class Bottle(Decorator):
    """Lets a module that takes `nInputDims` dimensions, the first a batch, take more: the extra ones join the batch.

    The module returns `nOutputDim` dimensions, by default as many as it takes.

    >>> nn.Bottle(nn.SoftMax()).forward(np.ones((4, 5, 3, 10))).shape
    (4, 5, 3, 10)
    """

    def __init__(self, module: Module, nInputDims: int = 2, nOutputDim: int | None = None) -> None:
        super().__init__(module)
        self.nInputDims = whole("nInputDims", nInputDims, 1)
        self.nOutputDim = self.nInputDims if nOutputDim is None else whole("nOutputDim", nOutputDim, 1)

    def _accept(self, input: Activity) -> Array:
        return input if type(input) is np.ndarray and input.dtype.kind in "iu" else as_real(input)

    def _accept_gradient(self, gradOutput: Activity, x: Array) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _batch_shape(self, x: Array | Value) -> Shape:
        return x.shape[: max(x.ndim - self.nInputDims + 1, 0)]

    def _forward(self, x: Array) -> Activity:
        leading = self._batch_shape(x)
        if len(leading) < 2:
            self._saved = None
            return super()._forward(x)
        merged = _reshaped(x, (math.prod(leading), *x.shape[len(leading) :]))
        y = super()._forward(self._derived(merged, x))
        if not isinstance(y, np.ndarray) or y.ndim != self.nOutputDim or len(y) != len(merged):
            self._input_shape = None
            wanted = f"{self.nOutputDim} dimensions and a batch of {len(merged)}"
            raise ValueError(f"expected the module to return {wanted}, got shape {shape_of(y)}")
        self._saved = merged, y.shape
        return self._derived(y.reshape(leading + y.shape[1:]), y)

    def _describe(self, x: Activity) -> Activity:
        x = x if as_value(x).dtype.kind in "iu" else x.real()
        leading = self._batch_shape(x)
        if len(leading) < 2:
            return super()._describe(x)
        y = as_value(super()._describe(x.reshape(math.prod(leading), *x.shape[len(leading) :])))
        if y.ndim != self.nOutputDim or y.shape[0] != math.prod(leading):
            raise ValueError(f"expected the module to keep the batch and return {self.nOutputDim} dimensions")
        return y.reshape(leading + y.shape[1:])

    def _gradients(self, x: Array, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        if self._saved is None:
            return super()._gradients(x, dy, scale, propagate)
        merged, shape = self._saved
        dx = super()._gradients(merged, self._derived(reshaped(dy, shape), dy), scale, propagate)
        return None if dx is None else self._derived(dx.reshape(x.shape), dx)


def _reshaped(x: Array, shape: tuple[int, ...]) -> Array:
    return reshaped(x, shape) if x.dtype.kind == "f" else x.reshape(shape)


class DontCast(Decorator):
    """Keeps a module's type when :meth:`~Module.float` or :meth:`~Module.double` is called on the model.

    `castin` converts the input to `moduleType`, by default that of the module's parameters, and the gradient back.
    `castout`, by default the same as `castin`, converts the output to the type of the input.
    """

    _keeps_type = True

    def __init__(
        self, module: Module, castin: bool = False, castout: bool | None = None, moduleType: Any = None
    ) -> None:
        super().__init__(module)
        self.castin = flag("castin", castin)
        self.castout = self.castin if castout is None else flag("castout", castout)
        self.moduleType = type_name(moduleType) or _type_of(module.parameters()[0]).name

    def _accept(self, input: Activity) -> Activity:
        return as_activity(input)

    def _forward(self, x: Activity) -> Activity:
        inner = _converted(x, np.dtype(self.moduleType)) if self.castin else x
        y = super()._forward(self._derived(inner, x))
        self._saved = inner, y
        return self._derived(_converted(y, _type_of(x)), y) if self.castout else y

    def _describe(self, x: Activity) -> Activity:
        def converted(table: Activity, dtype: Any) -> Activity:
            return map_leaves(lambda leaf: leaf.astype(dtype) if as_value(leaf).dtype.kind == "f" else leaf, table)

        given = next((leaf.dtype for leaf in leaves(x) if as_value(leaf).dtype.kind == "f"), get_default_dtype())
        y = super()._describe(converted(x, self.moduleType) if self.castin else x)
        return converted(y, given) if self.castout else y

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        inner, y = self._saved
        dx = super()._gradients(inner, self._derived(conform(dy, y), dy), scale, propagate)
        return self._derived(_converted(dx, _type_of(x)), dx) if self.castin else dx


def float_arrays(value: Activity) -> list[Array]:
    return [as_real(leaf) for leaf in leaves(value) if leaf is not None and np.asarray(leaf).dtype.kind == "f"]


def _type_of(value: Activity) -> np.dtype[Any]:
    return next((array.dtype for array in float_arrays(value)), get_default_dtype())


def _converted(value: Activity, dtype: np.dtype[Any]) -> Activity:
    return map_leaves(lambda leaf: as_real(leaf, dtype) if float_arrays(leaf) else leaf, value)
