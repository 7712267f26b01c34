"""Attention, and the other parts of a transformer."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from .._kernels.arrays import as_real, conform, empty, empty_like, shape_of
from .._runtime.dispatch import kernels
from .._runtime.random import new_key
from .._types import Activity, Array, Shape
from ..ops._compute import contiguous, copy, each, fill, sum_to, zeros
from ._activations import ReLU
from ._arguments import number, whole
from ._containers import GradientSum, Parent, Sequential
from ._dropout import Dropout
from ._feature_norms import LayerNormalization
from ._layer import Layer, as_activity
from ._linear import Linear
from ._module import Module

__all__ = ["Attention", "FeedForwardNetwork", "PositionalEncoding", "TransformerEncoderLayer"]

_FEW_KEYS = 256  # up to this many, storing the weights for the backward pass is worth their memory
_BIAS_COPIES = 4  # partial sums of the gradient of a bias that the batch shares, so that threads can divide the work


def _chance_to_keep(name: str, value: Any) -> float:
    if not 0 < number(name, value) <= 1:
        raise ValueError(f"expected {name}, the chance to keep a unit, above 0 and at most 1, got {value}")
    return float(value)


def _check_sequence(x: Any, size: int) -> None:
    if not isinstance(x, np.ndarray) or x.ndim != 3 or x.shape[2] != size:
        raise ValueError(f"expected a sequence of shape (N, T, {size}), got {shape_of(x)}")


class Attention(Parent):
    """Multi-head attention, ``Wo join(dropout(softmax(q k' / sqrt(d) + bias)) v)``, with the softmax over the keys.

    The input is ``[x, y]`` or ``[x, y, bias]``, or just ``x`` for ``[x, x]``. The queries ``Wq x`` come from ``x`` of
    ``(N, Tq, hiddenSize)``, and the keys ``Wk y`` and values ``Wv y`` from ``y`` of ``(N, Tk, hiddenSize)``. Each is
    cut into `numHeads` heads of ``d`` consecutive features. `modules` holds the four :class:`Linear` layers in that
    order, which have biases if `withBias`. `attentionDropout` is the chance to **keep** a weight.

    ``bias`` broadcasts to ``(N, numHeads, Tq, Tk)``. A boolean one is a mask, true where a query may see a key, and has
    no gradient; for padding, pass ``is_real[:, None, None, :]``. With `causal`, the last query sees all the keys, and
    each earlier one a key fewer. A query that sees no key gives no weight to any.
    """

    _output_is_spare = True

    def __init__(
        self,
        hiddenSize: int,
        numHeads: int,
        attentionDropout: builtins.float = 1,
        *,
        causal: bool = False,
        withBias: bool = False,
    ) -> None:
        self.hiddenSize, self.numHeads = whole("hiddenSize", hiddenSize, 1), whole("numHeads", numHeads, 1)
        if self.hiddenSize % self.numHeads:
            raise ValueError(f"expected hiddenSize to be a multiple of numHeads, got {hiddenSize} and {numHeads}")
        self.attentionDropout, self.causal = _chance_to_keep("attentionDropout", attentionDropout), bool(causal)
        self.modules = [Linear(hiddenSize, hiddenSize, withBias) for _ in range(4)]

    def _accept(self, input: Activity) -> Activity:
        input = as_activity(input)
        if isinstance(input, list) and (len(input) not in (2, 3) or isinstance(input[-1], list)):
            raise ValueError(f"expected x, [x, y] or [x, y, bias], got shapes {shape_of(input)}")
        return input

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _scores_shape(self, x: Array, y: Array, bias: Array | None) -> Shape:
        _check_sequence(x, self.hiddenSize)
        _check_sequence(y, self.hiddenSize)
        if len(x) != len(y):
            raise ValueError(f"expected x and y of one batch size, got shapes {x.shape} and {y.shape}")
        shape = (len(x), self.numHeads, x.shape[1], y.shape[1])
        if bias is not None:
            if bias.ndim > 4 or any(n not in (1, m) for n, m in zip(bias.shape[::-1], shape[::-1], strict=False)):
                raise ValueError(f"expected a bias that broadcasts to {shape}, got {bias.shape}")
            if bias.dtype.kind in "iu":
                raise TypeError(f"expected a bias of floats or a mask of booleans, got an array of {bias.dtype}")
        return shape

    def _forward(self, input: Activity) -> Array:
        x, y, bias = _operands(input)
        shape = self._scores_shape(x, y, bias)
        chance = _chance_to_keep("attentionDropout", self.attentionDropout) if self.train else 1
        q, k, v = (contiguous(self._run(position, source)) for position, source in enumerate((x, y, y)))
        scores_bias = None if bias is None else _additive(bias, shape, q.dtype)
        kernel, stored = kernels[q.itemsize].attention, None
        if self.train and chance == 1 and shape[3] <= _FEW_KEYS:
            stored = empty((math.prod(shape[:3]), kernel.row_length(shape[3])), q.dtype)
        settings = scores_bias, self.numHeads, self.causal, chance, new_key() if chance < 1 else 0, stored
        joined = empty_like(q)
        if 0 in shape:
            fill(joined, 0)
        else:
            kernel.forward(q, k, v, joined, *settings)
        self._saved = (q, k, v), joined, settings
        return self._run(3, joined)

    def _gradients(self, input: Activity, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        (x, y, bias), ((q, k, v), joined, settings) = _operands(input), self._saved
        djoined = contiguous(self._run_backward(3, joined, dy, scale, True))
        dq, dk, dv = empty_like(q), empty_like(k), empty_like(v)
        dbias = None
        if propagate and bias is not None and bias.dtype.kind == "f":
            dbias = zeros(_partial_sums_shape(bias.shape, settings[0].shape), q.dtype)
        if q.size and k.size:
            kernels[q.itemsize].attention.backward(q, k, v, djoined, dq, dk, dv, dbias, *settings)
        else:
            dq, dk, dv = fill(dq, 0), fill(dk, 0), fill(dv, 0)
        dx = GradientSum()
        dsource = GradientSum() if isinstance(input, list) else dx
        for position, (total, source, d) in enumerate([(dx, x, dq), (dsource, y, dk), (dsource, y, dv)]):
            total.add(self._run_backward(position, source, d, scale, propagate), self.modules[position])
        self._gradient_is_spare = dx.is_spare and self._is_built_in and not isinstance(input, list)
        if not propagate or not isinstance(input, list):
            return dx.value
        return [dx.value, dsource.value, None if dbias is None else sum_to(dbias, input[2].shape)][: len(input)]


def _operands(input: Activity) -> tuple[Array, Array, Array | None]:
    if not isinstance(input, list):
        return input, input, None
    return input[0], input[1], input[2] if len(input) == 3 else None


def _additive(bias: Array, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """What to add to the scores, as a view of their `shape` in which the keys are contiguous."""
    values = as_real(bias, dtype)
    out = empty((*bias.shape[:-1], shape[3]), dtype)
    return np.broadcast_to(each("mask_as_bias", values, out=out) if bias.dtype == bool else copy(values, out), shape)


def _partial_sums_shape(bias: Shape, scores: Shape) -> Shape:
    """One sum for each sample and head, unless that would multiply the memory of a bias that covers the queries."""
    samples, heads, queries, _ = (1,) * (4 - len(bias)) + bias
    if queries == 1:
        return *scores[:2], 1, scores[3]
    samples = min(scores[0], _BIAS_COPIES) if samples == 1 else samples
    return samples, scores[1] if samples < _BIAS_COPIES else heads, queries, scores[3]


class FeedForwardNetwork(Sequential):
    """``W2 dropout(activation(W1 x + b1)) + b2``, from ``(..., hiddenSize)`` through `filterSize` units and back.

    `reluDropout` is the chance to **keep** a unit. The `activation` is by default :class:`ReLU`.
    """

    def __init__(
        self, hiddenSize: int, filterSize: int, reluDropout: builtins.float = 1, *, activation: Module | None = None
    ) -> None:
        super().__init__()
        chance = _chance_to_keep("reluDropout", reluDropout)
        self.add(Linear(hiddenSize, filterSize)).add(ReLU(inplace=True) if activation is None else activation)
        if chance < 1:
            self.add(Dropout(1 - chance, inplace=True))
        self.add(Linear(filterSize, hiddenSize))


class TransformerEncoderLayer(Parent):
    """Self-attention and then a :class:`FeedForwardNetwork`, for ``(N, T, hiddenSize)``.

    Each of the two makes ``norm(x + dropout(f(x)))``, or with `normFirst` ``x + dropout(f(norm(x)))``. `dropout` is the
    chance to **drop**: there, among the attention weights, and inside the feed-forward network. `eps` is added to the
    variance. `modules` holds the attention, its dropout and its norm, and then the same for the other half.

    For padded batches, the input is ``[x, mask]``, with a boolean ``(N, T)`` that is true at the real steps. The output
    is then ``[y, mask]``, ready for the next layer.

    >>> encoder = nn.Sequential(nn.PositionalEncoding(), nn.TransformerEncoderLayer(16, 4, 64))
    >>> encoder.forward(np.ones((2, 5, 16))).shape
    (2, 5, 16)
    """

    _ATTENTION, _FEED_FORWARD = 0, 3  # where each half starts among the modules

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
        if not 0 <= number("dropout", dropout) < 1:
            raise ValueError(f"expected dropout of at least 0 and below 1, got {dropout}")
        self.hiddenSize, self.normFirst = whole("hiddenSize", hiddenSize, 1), bool(normFirst)
        self.modules = []
        for branch in (
            Attention(hiddenSize, numHeads, 1 - dropout, causal=causal, withBias=True),
            FeedForwardNetwork(hiddenSize, filterSize, 1 - dropout, activation=activation),
        ):
            norm = LayerNormalization(hiddenSize, eps=number("eps", eps) * hiddenSize)
            self.modules += [branch, Dropout(dropout, inplace=True), norm]

    def _accept(self, input: Activity) -> Activity:
        input = as_activity(input)
        x = input[0] if isinstance(input, list) and len(input) == 2 else input
        _check_sequence(x, self.hiddenSize)
        if x is not input and (shape_of(input[1]) != x.shape[:2] or input[1].dtype != bool):
            raise ValueError(f"expected a boolean mask of shape {x.shape[:2]}, got shape {shape_of(input[1])}")
        return input

    def _half(self, start: int, x: Array, mask: Array | None) -> tuple[Array, Any]:
        inner = self._run(start + 2, x) if self.normFirst else x
        given = inner if mask is None else [inner, inner, mask[:, None, None, :]]
        branch = self._run(start, given)
        dropped = self._run(start + 1, branch, self.modules[start]._output_is_spare)
        out = dropped if self.modules[start + 1]._output_is_spare else None
        total = each("add", dropped, as_real(x, dropped.dtype), out=out)
        return total if self.normFirst else self._run(start + 2, total), (x, given, branch, total)

    def _half_backward(self, start: int, saved: Any, dy: Array, scale: builtins.float | None, propagate: bool) -> Any:
        x, given, branch, total = saved
        dtotal = dy if self.normFirst else self._run_backward(start + 2, total, dy, scale, True)
        dropout = self.modules[start + 1]
        is_idle = type(dropout) is Dropout and dropout.p == 0 and not dropout.keepGradInput  # it would only copy
        d = dtotal if is_idle else self._run_backward(start + 1, branch, dtotal, scale, True)
        d = self._run_backward(start, given, d, scale, propagate or self.normFirst)
        if isinstance(d, list):
            d = each("add", d[0], d[1])
        if self.normFirst:
            d = self._run_backward(start + 2, x, d, scale, propagate)
        if not propagate:
            return None
        source = self.modules[start + 2 * self.normFirst]
        return each("add", d, dtotal, out=d if source._gradient_is_spare and not source.keepGradInput else None)

    def _forward(self, input: Activity) -> Activity:
        x, mask = input if isinstance(input, list) else (input, None)
        x, first = self._half(self._ATTENTION, x, mask)
        y, second = self._half(self._FEED_FORWARD, x, None)
        self._saved = first, second
        return y if mask is None else [y, mask.copy()]

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        if not isinstance(x, list):
            return super()._accept_gradient(conform(gradOutput, self._result), x)
        if not isinstance(gradOutput, (list, tuple)) or len(gradOutput) != 2:
            raise ValueError(f"expected gradOutput of shapes {shape_of(self._result)}, got {shape_of(gradOutput)}")
        return super()._accept_gradient(conform(gradOutput[0], self._result[0]), x)

    def _gradients(self, input: Activity, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        dy = self._half_backward(self._FEED_FORWARD, self._saved[1], dy, scale, True)
        dx = self._half_backward(self._ATTENTION, self._saved[0], dy, scale, propagate)
        return [dx, None] if propagate and isinstance(input, list) else dx


class PositionalEncoding(Layer):
    r"""Adds sinusoids to ``([N,] T, H)``: at step :math:`t`, counted from 0, :math:`\sin(t / \text{base}^{2i/H})` to
    feature :math:`2i`, and the cosine to feature :math:`2i + 1`.
    """

    _output_is_spare = _gradient_is_spare = True
    _table: tuple[Any, Array] | None = None  # with what it was made for

    def __init__(self, base: builtins.float = 10000) -> None:
        if not number("base", base) > 0:
            raise ValueError(f"expected a base above 0, got {base}")
        self.base = float(base)

    def _sinusoids(self, steps: int, size: int, dtype: np.dtype[Any]) -> Array:
        if self._table is None or self._table[0] != (size, dtype, self.base) or len(self._table[1]) < steps:
            features = np.arange(size)
            angles = np.arange(steps)[:, None] / self.base ** (features // 2 * 2 / size)
            self._table = (size, dtype, self.base), np.where(features % 2, np.cos(angles), np.sin(angles)).astype(dtype)
        return self._table[1][:steps]

    def _forward(self, x: Array) -> Array:
        if x.ndim not in (2, 3):
            raise ValueError(f"expected an input of shape ([N,] T, H), got {x.shape}")
        return each("add", x, self._sinusoids(x.shape[-2], x.shape[-1], x.dtype), out=empty_like(x))

    def _backward(self, x: Array, dy: Array) -> Array:
        return dy if self._may_overwrite_gradient(dy) else copy(dy)
