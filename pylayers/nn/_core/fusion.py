"""Fused training passes: batch normalisation, a residual addition and an activation in one sweep over memory.

No container looks for that pattern. A container only tells a child when the one module that will read its output can
take a `Deferred`: an array that is described but not yet computed. In a residual block it goes like this::

    SpatialBatchNormalization   finds its statistics, and returns Deferred(x)
    Sequential, ConcatTable     pass that on, alone or in a table
    CAddTable                   returns Deferred(x) + shortcut, still not computed
    ReLU                        computes relu(normalised x + shortcut) in one pass

Backwards, the activation's pass also finds the sums that the normalisation needs of its gradient. Every module still
runs both its passes and returns its true gradient, and the results have the bits that separate passes give. A deferred
`output` is computed if someone reads it.
"""

from __future__ import annotations

import weakref
from typing import Any

from ..._kernels.arrays import empty_like, same_layout
from ..._kernels.memory import is_pooled
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array
from ...ops import Schema
from ...ops._compute import laid_out_like
from .ownership import Owner

# The bits of a class's `_fusion`: it may return a Deferred while `_may_defer` is set; it takes one as input.
DEFERS, TAKES_DEFERRED = 1, 2
_PUBLIC_PASSES = ("forward", "backward", "updateOutput", "updateGradInput", "accGradParameters")
_PASSES = (*_PUBLIC_PASSES, "_accept", "_forward", "_backward", "_gradients")


def replaces_fused_pass(cls: Any) -> bool:
    """A subclass takes no part in fusion if it replaces a pass of the class that declared its part."""
    declaring = next(base for base in cls.__mro__ if "_fusion" in vars(base))
    return bool(cls._fusion) and any(getattr(cls, name) is not getattr(declaring, name) for name in _PASSES)


def is_unwrapped(module: Any) -> bool:
    """False if a pass was assigned to the instance. Such a wrapper, as a profiler's, expects to see real arrays."""
    return vars(module).keys().isdisjoint(_PUBLIC_PASSES)


def takes_deferred(module: Any) -> bool:
    return bool(module._fusion & TAKES_DEFERRED) and is_unwrapped(module)


def run_deferring(parent: Owner, position: int, x: Activity, donate: bool = False) -> Activity:
    """`Owner._run`, for a child whose output only a module that `takes_deferred` will read."""
    child = parent.modules[position]
    if not child._fusion & DEFERS:
        return parent._run(position, x, donate)
    child._may_defer = is_unwrapped(child)
    try:
        return parent._run(position, x, donate)
    finally:
        child._may_defer = False


def stays_unchanged(array: Array) -> bool:
    """Whether a Deferred may read it later. Layers' results come from the pool; a caller may refill its own array."""
    return is_pooled(array)


class Deferred:
    """The batch normalisation of the dense `input` along `axis`, plus `addend` if there is one."""

    _array: Array | None = None
    # The gradient that the activation gave, and its sums. The reference is weak, as the normalisation may be skipped.
    _summed: tuple[weakref.ref[Array], Array] | None = None

    def __init__(
        self, input: Array, axis: int, statistics: Array, addend: Any = None, term: Deferred | None = None
    ) -> None:
        self.input, self.axis, self.statistics, self.addend, self.shape = input, axis, statistics, addend, input.shape
        self._term = term  # what the normalisation itself returned, if this is a sum
        self._kernel = kernels[input.itemsize].batch_norm

    def _operands(self) -> tuple[Array, int, Array, Array | None]:
        """A deferred addend, as from a projecting shortcut, is computed for each pass: that saves keeping it."""
        addend = self.addend
        if type(addend) is Deferred:
            addend = self._kernel.forward(*addend._operands())
        return self.input, self.axis, self.statistics, addend

    def array(self) -> Array:
        if self._array is None:
            self._array = self._kernel.forward(*self._operands())
        return self._array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.array().astype(dtype or self.input.dtype, copy=bool(copy))

    def plus(self, other: Activity) -> Deferred | None:
        """The deferred sum, or None if `other` cannot be added in the same sweep."""
        if type(other) is Deferred and other.addend is not None:  # or a chain of sums would be computed over and over
            other = other.array()
        like = template_of(other)
        if self.addend is not None or type(like) is not type(self.input) or like.dtype != self.input.dtype:
            return None
        if not same_layout(like, self.input) or not stays_unchanged(like):
            return None
        return Deferred(self.input, self.axis, self.statistics, other, self)

    def activate(self, schema: Schema, settings: tuple[float, ...]) -> Array:
        """The result of a pointwise operator on this array."""
        return self._kernel.forward(*self._operands(), schema.name, settings)

    def activation_gradient(self, schema: Schema, settings: tuple[float, ...], dy: Array, in_place: bool) -> Array:
        """The gradient of `activate`. It may take the place of `dy` if `in_place`."""
        gradient = laid_out_like(dy, self.input)
        dx = gradient if in_place or gradient is not dy else empty_like(self.input)
        forward = *self._operands(), schema.name, settings
        needs_output = schema.gradient_needs == "output"
        sums = self._kernel.activation_backward(*forward, str(schema.gradient), needs_output, gradient, dx)
        (self._term or self)._summed = weakref.ref(dx), sums
        return dx

    def take_sums(self, dy: Array) -> Array | None:
        """The sums that `activation_gradient` found, if `dy` is the very array that it returned."""
        summed, self._summed = self._summed, None
        return summed[1] if summed is not None and summed[0]() is dy else None


def holds_deferred(value: Activity) -> bool:
    return type(value) is Deferred or (type(value) is list and any(map(holds_deferred, value)))


def computed(value: Activity) -> Activity:
    """An array or table with nothing deferred in it: `value` itself, if it has nothing."""
    if type(value) is Deferred:
        return value.array()
    return [computed(item) for item in value] if holds_deferred(value) else value


def template_of(result: Activity) -> Activity:
    """An array with the shape and type of `result`, at no cost."""
    return result.input if type(result) is Deferred else result


class DeferredOutput:
    """The attribute `output` of a class that `DEFERS`."""

    def __get__(self, module: Any, owner: type | None = None) -> Activity:
        if module is None:
            return None
        if holds_deferred(output := vars(module).get("output")):
            output = vars(module)["output"] = computed(output)
        return output

    def __set__(self, module: Any, value: Activity) -> None:
        module.__dict__["output"] = value

    def __delete__(self, module: Any) -> None:
        vars(module).pop("output", None)
