"""The parts of a transformer around attention."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple

from ..._graph import Value
from ..._kernels.arrays import as_real, conform, empty_like, shape_of
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._attention import sinusoids
from ...ops._compute import copy, elementwise
from .._activations.rectifiers import ReLU
from .._containers.container import Parent
from .._containers.sequential import Sequential
from .._core.arguments import flag, number, whole
from .._core.description import describe
from .._core.layer import Layer, as_activity, expect_rank
from .._core.masks import as_mask, describe_mask
from .._core.module import Module
from .._core.ownership import GRAD_INPUT, OUTPUT
from .._dense.linear import Linear
from .._dropout.dropout import Dropout
from .._normalization.features import LayerNormalization
from .attention import (
    Attention,
    chance_to_drop,
    chance_to_keep,
    check_sequence,
    shown,
    values_of,
)

__all__ = ["FeedForwardNetwork", "PositionalEncoding", "TransformerEncoderLayer"]


class FeedForwardNetwork(Sequential):
    """``W2 dropout(activation(W1 x + b1)) + b2``, from ``(..., hiddenSize)`` through `filterSize` units and back.

    `reluDropout` is the chance to **keep** a unit. The `activation` is by default :class:`ReLU`.
    """

    def __init__(
        self, hiddenSize: int, filterSize: int, reluDropout: builtins.float = 1, *, activation: Module | None = None
    ) -> None:
        super().__init__()
        chance = chance_to_keep("reluDropout", reluDropout)
        self.add(Linear(hiddenSize, filterSize)).add(ReLU(inplace=True) if activation is None else activation)
        if chance < 1:
            self.add(Dropout(1 - chance, inplace=True))
        self.add(Linear(filterSize, hiddenSize))


class _Half(NamedTuple):
    """Where the parts of one residual block are in `modules`."""

    branch: int
    dropout: int
    norm: int


_ATTENTION, _FEED_FORWARD = _Half(0, 1, 2), _Half(3, 4, 5)


class TransformerEncoderLayer(Parent):
    """Self-attention and then a :class:`FeedForwardNetwork`, for ``(N, T, hiddenSize)``.

    Each of the two makes ``norm(x + dropout(f(x)))``, or with `normFirst` ``x + dropout(f(norm(x)))``. `dropout` is the
    chance to **drop**: there, among the attention weights, and inside the feed-forward network. `eps` is added to the
    variance. `modules` holds the attention, its dropout and its norm, and then the same for the other half.

    For padded batches, the input is ``[x, mask]``, with a mask of ``(N, T)`` that is true, or 1, at the real steps. The
    output is then ``[y, mask]``, ready for the next layer.

    >>> encoder = nn.Sequential(nn.PositionalEncoding(), nn.TransformerEncoderLayer(16, 4, 64))
    >>> encoder.forward(np.ones((2, 5, 16))).shape
    (2, 5, 16)
    """

    def __init__(
        self,
        hiddenSize: int,
        numHeads: int,
        filterSize: int,
        dropout: builtins.float = 0.1,
        *,
        activation: Module | None = None,
        normFirst: bool = False,
        causal: bool = False,
        eps: builtins.float = 1e-5,
    ) -> None:
        chance_to_drop(dropout)
        self.hiddenSize, self.normFirst = whole("hiddenSize", hiddenSize, 1), flag("normFirst", normFirst)
        self.modules = []
        for branch in (
            Attention(hiddenSize, numHeads, 1 - dropout, causal=causal, withBias=True),
            FeedForwardNetwork(hiddenSize, filterSize, 1 - dropout, activation=activation),
        ):
            norm = LayerNormalization(hiddenSize, eps=number("eps", eps) * hiddenSize)
            self.modules += [branch, Dropout(dropout, inplace=True), norm]

    def _repr_arguments(self) -> str:
        """Read from the parts, since those can be changed or replaced."""
        attention, dropout = self.modules[_ATTENTION.branch], self.modules[_ATTENTION.dropout]
        widening = next(iter(self.modules[_FEED_FORWARD.branch].findModules(Linear)), None)
        sizes = [self.hiddenSize, getattr(attention, "numHeads", "?"), len(widening.weight) if widening else "?"]
        return shown(
            sizes,
            dropout=(getattr(dropout, "p", 0), None),
            normFirst=(self.normFirst, False),
            causal=(getattr(attention, "causal", False), False),
        )

    def _accept(self, input: Activity) -> Activity:
        input = as_activity(input)
        x = input[0] if isinstance(input, list) and len(input) == 2 else input
        check_sequence(x, self.hiddenSize)
        if x is not input:
            if shape_of(input[1]) != x.shape[:2]:
                raise ValueError(f"expected a mask of shape {x.shape[:2]}, got shape {shape_of(input[1])}")
            return [x, as_mask(input[1])]
        return input

    def _half(self, half: _Half, x: Array, mask: Array | None) -> tuple[Array, Any]:
        inner = self._run(half.norm, x) if self.normFirst else x
        given = inner if mask is None else [inner, inner, mask[:, None, None, :]]
        branch = self._run(half.branch, given)
        dropped = self._run(half.dropout, branch, donate=True)
        total = elementwise("add", dropped, as_real(x, dropped.dtype), out=self._reuse(dropped))
        return total if self.normFirst else self._run(half.norm, total), (x, given, branch, total)

    def _half_backward(self, half: _Half, saved: Any, dy: Array, scale: builtins.float | None, propagate: bool) -> Any:
        x, given, branch, total = saved
        dtotal = dy if self.normFirst else self._run_backward(half.norm, total, dy, scale, True)
        dropout = self.modules[half.dropout]
        is_idle = type(dropout) is Dropout and dropout.p == 0 and not dropout.keepGradInput  # it would only copy
        d = dtotal if is_idle else self._run_backward(half.dropout, branch, dtotal, scale, True)
        d = self._run_backward(half.branch, given, d, scale, propagate or self.normFirst)
        if isinstance(d, list):
            d = elementwise("add", d[0], d[1])
        if self.normFirst:
            d = self._run_backward(half.norm, x, d, scale, propagate)
        return elementwise("add", d, dtotal, out=self._reuse(d)) if propagate else None

    def _forward(self, input: Activity) -> Activity:
        x, mask = input if isinstance(input, list) else (input, None)
        x, first = self._half(_ATTENTION, x, mask)
        y, second = self._half(_FEED_FORWARD, x, None)
        self._saved = first, second
        return y if mask is None else [y, mask.copy()]

    def _describe(self, input: Activity) -> Activity:
        given = values_of(input, (2,))
        x, mask = given if isinstance(given, list) else (given, None)
        check_sequence(x, self.hiddenSize)
        if mask is None:
            return self._describe_half(_FEED_FORWARD, self._describe_half(_ATTENTION, x, None), None)
        if mask.ndim != 2 or mask.shape != x.shape[:2]:
            raise ValueError(f"expected a mask of shape {x.shape[:2]}, got shape {mask.shape}")
        mask = describe_mask(mask)
        return [self._describe_half(_FEED_FORWARD, self._describe_half(_ATTENTION, x, mask), None), mask]

    def _describe_half(self, half: _Half, x: Value, mask: Value | None) -> Value:
        def run(position: int, given: Activity) -> Activity:
            return describe(self.modules[position], given, position)

        inner = run(half.norm, x) if self.normFirst else x
        dropped = run(half.dropout, run(half.branch, inner if mask is None else [inner, inner, mask.unsqueeze(1, 2)]))
        total = dropped + x.real(dropped.dtype)
        return total if self.normFirst else run(half.norm, total)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if not isinstance(x, list):
            return super()._accept_gradient(conform(gradOutput, self._result), x)
        if not isinstance(gradOutput, (list, tuple)) or len(gradOutput) != 2:
            raise ValueError(f"expected gradOutput of shapes {shape_of(self._result)}, got {shape_of(gradOutput)}")
        return super()._accept_gradient(conform(gradOutput[0], self._result[0]), x)

    def _gradients(self, input: Activity, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        dy = self._half_backward(_FEED_FORWARD, self._saved[1], dy, scale, True)
        dx = self._half_backward(_ATTENTION, self._saved[0], dy, scale, propagate)
        return [dx, None] if propagate and isinstance(input, list) else dx


class PositionalEncoding(Layer):
    r"""Adds sinusoids to ``([N,] T, H)``: at step :math:`t`, counted from 0, :math:`\sin(t / \text{base}^{2i/H})` to
    feature :math:`2i`, and the cosine to feature :math:`2i + 1`.
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(self, base: builtins.float = 10000) -> None:
        if not number("base", base) > 0:
            raise ValueError(f"expected a base above 0, got {base}")
        self.base = float(base)

    def _forward(self, x: Array) -> Array:
        expect_rank(x, 2, 3, form="([N,] T, H)")
        return elementwise("add", x, sinusoids(x.shape[-2], x.shape[-1], self.base, x.dtype), out=empty_like(x))

    def _describe(self, x: Value) -> Value:
        expect_rank(x, 2, 3, form="([N,] T, H)")
        return x + x.graph.add(op.Sinusoids(x.shape[-2], int(x.shape[-1]), self.base, x.dtype))

    def _backward(self, x: Array, dy: Array) -> Array:
        return dy if self._may_overwrite_gradient(dy) else copy(dy)
