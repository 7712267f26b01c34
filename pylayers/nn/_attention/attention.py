"""Multi-head attention."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, conform, empty, shape_of
from ..._types import Activity, Array, Shape
from ...ops._attention import attend, attention_gradients, join_heads, split_heads
from ...ops._compute import copy, elementwise
from .._containers.container import Parent
from .._core.arguments import flag, number, whole
from .._core.layer import as_activity
from .._core.ownership import RELAYED, GradientSum
from .._dense.linear import Linear

__all__ = ["Attention"]


def chance_to_keep(name: str, value: Any) -> float:
    if not 0 < number(name, value) <= 1:
        raise ValueError(f"expected {name}, the chance to keep a unit, above 0 and at most 1, got {value}")
    return float(value)


def check_sequence(x: Any, size: int) -> None:
    if not isinstance(x, np.ndarray) or x.ndim != 3 or x.shape[2] != size:
        raise ValueError(f"expected a sequence of shape (N, T, {size}), got {shape_of(x)}")


def as_mask(mask: Array) -> Array:
    """Booleans, from those or from the integers 0 and 1, which is how tokenizers give a mask."""
    if mask.dtype.kind not in "biu":
        raise ValueError(f"expected a mask of booleans or of the integers 0 and 1, got an array of {mask.dtype}")
    if mask.dtype.kind != "b" and (others := mask[(mask < 0) | (mask > 1)]).size:
        raise TypeError(
            f"expected an array of {mask.dtype} to be a mask of 0 and 1, got {others[0]}; a bias has floats"
        )
    return mask.astype(bool, copy=False)


class Attention(Parent):
    """Multi-head attention, ``Wo join(dropout(softmax(q k' / sqrt(d) + bias)) v)``, with the softmax over the keys.

    The input is ``[x, y]`` or ``[x, y, bias]``, or just ``x`` for ``[x, x]``. The queries ``Wq x`` come from ``x`` of
    ``(N, Tq, hiddenSize)``, and the keys ``Wk y`` and values ``Wv y`` from ``y`` of ``(N, Tk, hiddenSize)``. Each is
    cut into `numHeads` heads of ``d`` consecutive features. `modules` holds the four :class:`Linear` layers in that
    order, which have biases if `withBias`. `attentionDropout` is the chance to **keep** a weight.

    ``bias`` broadcasts to ``(N, numHeads, Tq, Tk)``. One of booleans, or of the integers 0 and 1, is a mask, true where
    a query may see a key, and has no gradient; for padding, pass ``is_real[:, None, None, :]``. With `causal`, the last
    query sees all the keys, and each earlier one a key fewer. A query that sees no key gives no weight to any.
    """

    _donates = RELAYED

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
        self.attentionDropout, self.causal = (
            chance_to_keep("attentionDropout", attentionDropout),
            flag("causal", causal),
        )
        withBias = flag("withBias", withBias)
        self.modules = [Linear(hiddenSize, hiddenSize, withBias) for _ in range(4)]

    def _accept(self, input: Activity) -> Activity:
        input = as_activity(input)
        if isinstance(input, list) and (len(input) not in (2, 3) or isinstance(input[-1], list)):
            raise ValueError(f"expected x, [x, y] or [x, y, bias], got shapes {shape_of(input)}")
        return input

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _scores_shape(self, x: Array, y: Array, bias: Array | None) -> Shape:
        check_sequence(x, self.hiddenSize)
        check_sequence(y, self.hiddenSize)
        if len(x) != len(y):
            raise ValueError(f"expected x and y of one batch size, got shapes {x.shape} and {y.shape}")
        shape = (len(x), self.numHeads, x.shape[1], y.shape[1])
        given = () if bias is None else bias.shape
        if len(given) > 4 or any(n not in (1, m) for n, m in zip(given[::-1], shape[::-1], strict=False)):
            raise ValueError(f"expected a bias that broadcasts to {shape}, got {given}")
        return shape

    def _forward(self, input: Activity) -> Array:
        x, y, bias = _operands(input)
        if bias is not None and bias.dtype.kind in "iu":
            bias = as_mask(bias)
        shape = self._scores_shape(x, y, bias)
        chance = chance_to_keep("attentionDropout", self.attentionDropout) if self.train else 1
        q, k, v = (split_heads(self._run(position, source), self.numHeads) for position, source in enumerate((x, y, y)))
        additive = None if bias is None else _additive(bias, shape[3], q.dtype)
        diagonal = shape[3] - shape[2] if self.causal else None
        heads, attended = attend(q, k, v, additive, diagonal=diagonal, keep_chance=chance, training=self.train)
        joined = join_heads(heads)
        self._saved = joined, attended
        return self._run(3, joined)

    def _gradients(self, input: Activity, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        (x, y, bias), (joined, attended) = _operands(input), self._saved
        dheads = split_heads(self._run_backward(3, joined, dy, scale, True), attended.q.shape[1])
        bias_shape = bias.shape if propagate and bias is not None and bias.dtype.kind == "f" else None
        dq, dk, dv, dbias = attention_gradients(attended, dheads, bias_shape)
        dx = GradientSum(self)
        dsource = GradientSum(self) if isinstance(input, list) else dx
        for position, (total, source, d) in enumerate([(dx, x, dq), (dsource, y, dk), (dsource, y, dv)]):
            total.add(self._run_backward(position, source, join_heads(d), scale, propagate))
        if not propagate or not isinstance(input, list):
            return dx.result()
        return [dx.value, dsource.value, dbias][: len(input)]


def _operands(input: Activity) -> tuple[Array, Array, Array | None]:
    if not isinstance(input, list):
        return input, input, None
    return input[0], input[1], input[2] if len(input) == 3 else None


def _additive(bias: Array, keys: int, dtype: np.dtype[Any]) -> Array:
    """What to add to the scores, with contiguous keys."""
    values = as_real(bias, dtype)
    out = empty((*bias.shape[:-1], keys), dtype)
    return elementwise("mask_as_bias", values, out=out) if bias.dtype == bool else copy(values, out)
