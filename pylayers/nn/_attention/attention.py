"""Multi-head attention."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from ..._graph import Value
from ..._kernels.arrays import conform, shape_of
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._attention import (
    attend,
    attention_gradients,
    check_mask,
    check_operands,
    join_heads,
    operands_of,
    split_heads,
)
from ...ops._product import as_table
from .._containers.container import Parent
from .._core.arguments import flag, number, whole
from .._core.description import as_value, as_values, describe
from .._core.layer import Layer, as_activity
from .._core.masks import as_mask, describe_mask
from .._core.ownership import OUTPUT, RELAYED, GradientSum
from .._dense.linear import Linear

__all__ = ["Attention", "ScaledDotProductAttention"]


def chance_to_keep(name: str, value: Any) -> float:
    if not 0 < number(name, value) <= 1:
        raise ValueError(f"expected {name}, the chance to keep a unit, above 0 and at most 1, got {value}")
    return float(value)


def chance_to_drop(value: Any) -> float:
    if not 0 <= number("dropout", value) < 1:
        raise ValueError(f"expected dropout of at least 0 and below 1, got {value}")
    return float(value)


def shown(sizes: list[Any], **options: tuple[Any, Any]) -> str:
    """A layer's settings for `repr`. Each option comes with its default, and is left out if it has that value."""
    changed = [f"{name}={value}" for name, (value, default) in options.items() if value != default]
    return ", ".join([*map(str, sizes), *changed])


def check_sequence(x: Any, size: int) -> None:
    if not isinstance(x, (np.ndarray, Value)) or x.ndim != 3 or x.shape[2] != size:
        raise ValueError(f"expected a sequence of shape (N, T, {size}), got {shape_of(x)}")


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

    def _repr_arguments(self) -> str:
        settings = [self.hiddenSize, self.numHeads]
        return shown(settings, attentionDropout=(self.attentionDropout, 1), causal=(self.causal, False))

    def _accept(self, input: Activity) -> Activity:
        input = as_activity(input)
        if isinstance(input, list) and (len(input) not in (2, 3) or isinstance(input[-1], list)):
            raise ValueError(f"expected x, [x, y] or [x, y, bias], got shapes {shape_of(input)}")
        return input

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _check_sequences(self, x: Any, y: Any, bias: Any) -> None:
        check_sequence(x, self.hiddenSize)
        check_sequence(y, self.hiddenSize)
        if x.shape[0] != y.shape[0]:
            raise ValueError(f"expected x and y of one batch size, got shapes {x.shape} and {y.shape}")
        if bias is not None:
            check_mask(bias.shape, (x.shape[0], self.numHeads, x.shape[1], y.shape[1]))

    def _forward(self, input: Activity) -> Array:
        x, y, bias = _operands(input)
        if bias is not None and bias.dtype.kind in "iu":
            bias = as_mask(bias)
        self._check_sequences(x, y, bias)
        chance = chance_to_keep("attentionDropout", self.attentionDropout) if self.train else 1
        q = split_heads(self._run(0, x), self.numHeads)
        k = split_heads(self._run(1, y), self.numHeads)
        v = split_heads(self._run(2, y), self.numHeads)
        diagonal = y.shape[1] - x.shape[1] if self.causal else None
        operands = operands_of(q, k, v, bias, None, diagonal, chance, self.train)
        joined = join_heads(attend(operands))
        self._saved = joined, operands
        return self._run(3, joined)

    def _describe(self, input: Activity) -> Value:
        x, y, bias = _operands(values_of(input, (2, 3)))
        self._check_sequences(x, y, bias)
        chance_to_keep("attentionDropout", self.attentionDropout)
        q, k, v = (describe(self.modules[position], source, position) for position, source in enumerate((x, y, y)))
        q, k, v = (
            z.reshape(*z.shape[:2], self.numHeads, z.shape[2] // self.numHeads).swapaxes(1, 2) for z in (q, k, v)
        )
        diagonal = y.shape[1] - x.shape[1] if self.causal else None
        heads = op.Attention(None, diagonal)(q, k, v, _describe_bias(bias, q)).swapaxes(1, 2)
        return describe(self.modules[3], heads.reshape(*heads.shape[:2], math.prod(heads.shape[2:])), 3)

    def _gradients(self, input: Activity, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        (x, y, bias), (joined, operands) = _operands(input), self._saved
        dheads = split_heads(self._run_backward(3, joined, dy, scale, True), operands.q.shape[1])
        bias_shape = bias.shape if propagate and bias is not None and bias.dtype.kind == "f" else None
        dq, dk, dv, dbias = attention_gradients(operands, dheads, bias_shape)
        dx = GradientSum(self)
        dsource = GradientSum(self) if isinstance(input, list) else dx
        for position, (total, source, d) in enumerate([(dx, x, dq), (dsource, y, dk), (dsource, y, dv)]):
            total.add(self._run_backward(position, source, join_heads(d), scale, propagate))
        if not propagate or not isinstance(input, list):
            return dx.result()
        return [dx.value, dsource.value, dbias][: len(input)]


class ScaledDotProductAttention(Layer):
    """The core of attention, ``dropout(softmax(scale * q k' + bias)) v``, from ``[q, k, v]`` or ``[q, k, v, bias]``.

    ``q`` is ``(N, H, Tq, D)``, ``k`` is ``(N, G, Tk, D)``, ``v`` is ``(N, G, Tk, E)`` and the result is
    ``(N, H, Tq, E)``. Each of the ``G`` heads of keys and values serves ``H / G`` consecutive heads of queries. `scale`
    is by default ``1 / sqrt(D)``, and `dropout` is the chance to **drop** a weight. ``bias`` and `causal` are as in
    :class:`Attention`. With `alignStart` it is the first query that sees one key, as in PyTorch and ONNX; that makes a
    difference only where ``Tq`` and ``Tk`` differ.

    >>> q, k, v = np.ones((3, 2, 4, 5, 8))
    >>> nn.ScaledDotProductAttention(causal=True).forward([q, k, v]).shape
    (2, 4, 5, 8)
    """

    _donates = OUTPUT

    def __init__(
        self,
        scale: builtins.float | None = None,
        dropout: builtins.float = 0,
        *,
        causal: bool = False,
        alignStart: bool = False,
    ) -> None:
        self.scale, self.dropout = None if scale is None else number("scale", scale), chance_to_drop(dropout)
        self.causal, self.alignStart = flag("causal", causal), flag("alignStart", alignStart)

    def _accept(self, input: Activity) -> list[Array]:
        table = as_activity(input)
        if not isinstance(table, list) or len(table) not in (3, 4) or not all(type(x) is np.ndarray for x in table):
            raise ValueError(f"expected [q, k, v] or [q, k, v, bias], got shapes {shape_of(table)}")
        return [*as_table(table[:3]), *(as_mask(bias) if bias.dtype.kind in "iu" else bias for bias in table[3:])]

    def _diagonal(self, q: Any, k: Any) -> Any:
        if not self.causal:
            return None
        return 0 if self.alignStart else k.shape[2] - q.shape[2]

    def _forward(self, x: list[Array]) -> Array:
        q, k, v = x[:3]
        bias = x[3] if len(x) == 4 else None
        check_operands(q, k, v, bias)
        chance = 1 - chance_to_drop(self.dropout) if self.train else 1
        self._saved = operands_of(q, k, v, bias, self.scale, self._diagonal(q, k), chance, self.train)
        return attend(self._saved)

    def _describe(self, x: list[Value]) -> Value:
        table = values_of(x, (3, 4))
        (q, k, v), bias = as_values(table[:3]), table[3:]
        return op.Attention(self.scale, self._diagonal(q, k))(q, k, v, _describe_bias(bias[0], q) if bias else None)

    def _backward(self, x: list[Array], dy: Array) -> list[Array | None]:
        bias_shape = x[3].shape if len(x) == 4 and x[3].dtype.kind == "f" else None
        return list(attention_gradients(self._saved, dy, bias_shape)[: len(x)])


def values_of(input: Activity, counts: tuple[int, ...]) -> Any:
    """In a description: one tensor, or a list of so many."""
    if not isinstance(input, (list, tuple)):
        return as_value(input)
    if len(input) not in counts:
        raise ValueError(f"expected a table of {' or '.join(map(str, counts))} arrays")
    return [as_value(item) for item in input]


def _describe_bias(bias: Value | None, q: Value) -> Value | None:
    if bias is None:
        return None
    return bias.astype(q.dtype) if bias.dtype.kind == "f" else describe_mask(bias)


def _operands(input: Activity) -> tuple[Any, Any, Any]:
    if not isinstance(input, list):
        return input, input, None
    return input[0], input[1], input[2] if len(input) == 3 else None
