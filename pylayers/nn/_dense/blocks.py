"""Small networks that serve as one layer."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Self

from ..._graph import Value
from ..._kernels.arrays import as_real, conform
from ..._types import Activity, Array
from ...ops._compute import elementwise
from .._containers.container import Parent
from .._containers.sequential import Sequential
from .._core.arguments import flag, number, whole
from .._core.description import as_value, describe
from .._core.module import Module
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._reductions.reductions import Max, Normalize
from .._shape.reshaping import View
from .linear import Linear
from .scaling import CMul

__all__ = ["Highway", "Maxout", "NormalizeScale"]


class Highway(Parent):
    r""":math:`y = t \odot f(W_h x + b_h) + (1 - t) \odot x` with the gate :math:`t = \sigma(W_t x + b_t)`.

    The input is ``(..., size)``. `modules` holds the gate's :class:`Linear`, the other one, and the `activation` f
    if there is one.
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, size: int, withBias: bool = True, activation: Module | None = None) -> None:
        if activation is not None and not isinstance(activation, Module):
            raise TypeError(f"expected activation to be a module or None, got {activation!r:.60}")
        withBias = flag("withBias", withBias)
        self.modules = [Linear(size, size, withBias), Linear(size, size, withBias)]
        self.modules += [] if activation is None else [activation]

    def _accept(self, input: Activity) -> Array:
        return as_real(input, self.modules[0]._dtype)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Array:
        return conform(super()._accept_gradient(gradOutput, x), self._result)

    def _forward(self, x: Array) -> Array:
        gate, hidden = elementwise("sigmoid", self._run(0, x)), self._run(1, x)
        transformed = as_real(self._run(2, hidden), x.dtype) if len(self.modules) > 2 else hidden
        if transformed.shape != x.shape:
            raise ValueError(f"expected the activation to keep the shape {x.shape}, got {transformed.shape}")
        self._saved = gate, hidden, transformed
        return elementwise("highway", gate, transformed, x)

    def _describe(self, x: Activity) -> Value:
        x = as_value(x).real(self.modules[0]._dtype)
        gate, transformed = describe(self.modules[0], x, 0).apply("sigmoid"), describe(self.modules[1], x, 1)
        if len(self.modules) > 2:
            transformed = as_value(describe(self.modules[2], transformed, 2)).real(x.dtype)
        if transformed.shape != x.shape:
            raise ValueError(f"expected the activation to keep the shape {x.shape}, got {transformed.shape}")
        return gate * transformed + (1 - gate) * x

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        gate, hidden, transformed = self._saved
        d_gate = elementwise("sigmoid_gradient", gate, elementwise("gap_times", transformed, x, dy))
        d_hidden = elementwise("multiply", gate, dy)
        if len(self.modules) > 2:
            d_hidden = self._run_backward(2, hidden, self._own(d_hidden), scale, True, donate=True)
        dx = self._run_backward(0, x, d_gate, scale, propagate)
        through_hidden = self._run_backward(1, x, d_hidden, scale, propagate)
        if not propagate:
            return None
        return elementwise("highway_carry_gradient", elementwise("add", dx, through_hidden), gate, dy)


class Maxout(Sequential):
    """The largest of `maxoutNumber` linear maps, from ``([N,] inputSize)`` to ``([N,] outputSize)``.

    The module `preprocess`, if given, is applied to all of them first, as ``([N,] maxoutNumber, outputSize)``.
    """

    def __init__(self, inputSize: int, outputSize: int, maxoutNumber: int, preprocess: Module | None = None) -> None:
        pieces, outputs = whole("maxoutNumber", maxoutNumber, 1), whole("outputSize", outputSize, 1)
        super().__init__()
        self.add(Linear(inputSize, pieces * outputs)).add(View(pieces, outputs).setNumInputDims(1))
        if preprocess is not None:
            self.add(preprocess)
        self.add(Max(1, 2))


class NormalizeScale(Sequential):
    """:class:`Normalize` over the channels of ``(N, C, ...)``, then a :class:`CMul` of `size` that starts at `scale`.

    >>> layer = nn.NormalizeScale(2, scale=20, size=[1, 4, 1, 1])
    >>> layer.forward(np.ones((1, 4, 1, 1))).ravel()
    array([10., 10., 10., 10.], dtype=float32)
    """

    def __init__(
        self, p: builtins.float, eps: builtins.float = 1e-10, scale: builtins.float = 1, size: int | Sequence[int] = 1
    ) -> None:
        super().__init__()
        self.scale = number("scale", scale)
        self.add(Normalize(p, eps, axis=1)).add(CMul(size)).reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        for weight in self.parameters()[0]:
            weight.fill(self.scale)
        return self
