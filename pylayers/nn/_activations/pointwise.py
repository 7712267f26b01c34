"""The base of the layers that apply one function to each element, keeping the shape, type and memory order."""

from __future__ import annotations

import builtins
from typing import Any, ClassVar

from ... import ops
from ..._graph import Value
from ..._kernels.arrays import as_real
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array
from .._core.arguments import flag, number
from .._core.description import as_value
from .._core.fusion import TAKES_DEFERRED, Deferred
from .._core.layer import Layer
from .._core.ownership import GRAD_INPUT, OUTPUT


class Pointwise(Layer):
    """The layer for an operator of `pylayers.ops`, whose schema decides when it can run in place."""

    _refuses_by_shape = True
    _donates = GRAD_INPUT
    _fusion = TAKES_DEFERRED
    _schema: ClassVar[ops.Schema]
    _setting_names: ClassVar[tuple[str, ...]] = ()  # the attributes that hold the operator's arguments

    def __init_subclass__(cls, operator: str = "", settings: tuple[str, ...] = ()) -> None:
        super().__init_subclass__()
        if operator:
            cls._schema, cls._setting_names = ops.schema(operator), settings

    def _configure(self, *values: Any, inplace: bool = False) -> None:
        for name, argument, value in zip(self._setting_names, self._schema.arguments, values, strict=True):
            setattr(self, name, number(argument, value))
        self.inplace = flag("inplace", inplace)
        self._settings()

    def _settings(self) -> tuple[builtins.float, ...]:
        settings: tuple[builtins.float, ...] = ()
        for name in self._setting_names:
            settings += (getattr(self, name),)
        if check := self._schema.check_arguments:
            check(*settings)
        return settings

    def _accept(self, input: Activity) -> Array | Deferred:
        return input if type(input) is Deferred else as_real(input)

    def _accept_values(self, input: Activity) -> Value:
        return as_value(input).real(None)

    def _forward(self, x: Any) -> Array:
        schema, settings = self._schema, self._settings() if self._setting_names else ()
        if type(x) is Deferred:
            in_place, y = False, x.activate(schema, settings)
        else:
            in_place = self.inplace and self._may_overwrite(x) and not schema.keeps_input(*settings)
            y = kernels[x.itemsize].elementwise.apply(schema.name, (x,), settings, x if in_place else None)
        from_output = in_place or schema.gradient_needs == "output"
        self._saved = settings, from_output
        if self._is_built_in:
            self._donates = GRAD_INPUT if from_output else OUTPUT | GRAD_INPUT
        return y

    def _describe(self, x: Value) -> Value:
        return x.apply(self._schema.name, *self._settings())

    def _gradients(self, x: Any, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        if not propagate:
            return None
        settings, from_output = self._saved
        out = dy if self._may_overwrite_gradient(dy) else None
        if type(x) is Deferred:
            return x.activation_gradient(self._schema, settings, dy, out is not None)
        name: Any = self._schema.gradient
        return kernels[dy.itemsize].elementwise.apply(name, (self._result if from_output else x, dy), settings, out)
