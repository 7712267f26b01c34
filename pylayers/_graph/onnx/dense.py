"""Matrix products, and sums of products in Einstein's notation."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ...ops import _operators as op
from ...ops._sizes import broadcast, same
from ..value import Value
from .table import Context, bounded, defines, fitting, with_rank

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def matmul(a: Value, b: Value) -> Value:
    """As in NumPy. The product's kernel is for floats alone."""
    if a.dtype.kind == "f" or 0 in (a.ndim, b.ndim):
        return with_rank("a factor", a, 1, math.inf) @ with_rank("a factor", b, 1, math.inf)
    if a.ndim == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-1 if b.ndim == 1 else -2)
    if b.ndim == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape}")
    a, b = a.unsqueeze(-1), b.unsqueeze(-3)
    bounded(broadcast(a.shape, b.shape))
    return (a * b).sum(-2)


@defines("MatMul")
def _matmul(context: Context, a: Value, b: Value) -> Value:
    return matmul(a, b)


def _times(x: Value, factor: float) -> Value:
    if x.dtype.kind != "f" and factor % 1:
        raise ValueError(f"expected a whole alpha and beta for integers, got {factor}")
    return x if factor == 1 else x * factor


@defines("Gemm")
def _gemm(
    context: Context,
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    a = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a
    weight = with_rank("B", b, 2) if transB else with_rank("B", b, 2).transpose(1, 0)
    c = None if beta == 0 or c is None else _times(c, beta)
    if a.dtype.kind != "f":
        y = matmul(a, weight.transpose(1, 0))
    elif alpha == 1 and c is not None and c.ndim == 1 and c.shape == weight.shape[:1]:
        return op.Gemm()(a, weight, c)
    else:
        y = op.Gemm()(a, weight, None)
    return _times(y, alpha) if c is None else _times(y, alpha) + fitting("C", c, y.shape)


class _Term(NamedTuple):
    """A tensor with a label for each axis. Those under an ellipsis have numbers, which count from its end."""

    value: Value
    labels: list[str]

    def arranged(self, *groups: Sequence[str]) -> Value:
        """With one axis for each group of labels."""
        sizes = self.sizes()
        y = self.value.transpose([self.labels.index(label) for group in groups for label in group])
        return y.reshape([math.prod(sizes[label] for label in group) for group in groups])

    def sizes(self) -> dict[str, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def summed_to(self, kept: Sequence[str]) -> _Term:
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return _Term(self.value.sum(axes), [label for label in self.labels if label in kept])


def _labels(term: str, rank: int) -> list[str]:
    before, ellipsis, after = term.partition("...")
    unnamed = rank - len(before + after)
    if not _TERM.fullmatch(term) or unnamed < 0 or (unnamed and not ellipsis):
        raise ValueError(f"the term {term!r:.60} does not fit a tensor of {rank} axes")
    return [*before, *map(str, range(-unnamed, 0)), *after]


def _without_repeats(term: _Term) -> _Term:
    """A label that is there twice takes the diagonal."""
    for label, count in Counter(term.labels).items():
        for _ in range(count - 1):
            pair = [axis for axis, other in enumerate(term.labels) if other == label][:2]
            others = [axis for axis in range(len(term.labels)) if axis not in pair]
            y = term.value.transpose(others + pair)
            if (size := y.shape[-1]) != y.shape[-2]:
                raise ValueError(f"expected equal sizes for the label {label}, got shape {term.value.shape}")
            diagonal = y.reshape(*y.shape[:-2], size * size).narrow(-1, 0, size, int(size) + 1)
            term = _Term(diagonal, [*(term.labels[axis] for axis in others), label])
    return term


def _contracted(a: _Term, b: _Term, kept: list[str]) -> _Term:
    a, b = a.summed_to(kept + b.labels), b.summed_to(kept + a.labels)
    shared = [label for label in a.labels if label in b.labels]
    sizes = a.sizes() | b.sizes()
    sizes |= {label: broadcast([a.sizes()[label]], [sizes[label]])[0] for label in shared}
    a, b = (_Term(term.value.expand([sizes[label] for label in term.labels]), term.labels) for term in (a, b))
    batch, inner = [label for label in shared if label in kept], [label for label in shared if label not in kept]
    rows, columns = ([label for label in term.labels if label not in shared] for term in (a, b))
    shape = bounded([sizes[label] for label in batch + rows + columns])
    leading = [[label] for label in batch]
    left, right = a.arranged(*leading, rows, inner), b.arranged(*leading, inner, columns)
    y = left * right if same(left.shape[-1], 1) else matmul(left, right)
    return _Term(y.reshape(shape), batch + rows + columns)


@defines("Einsum")
def _einsum(context: Context, first: Value, *others: Value, equation: str) -> Value:
    """Operands are multiplied from left to right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(written := left.split(",")) != 1 + len(others):
        raise ValueError(f"the equation {equation!r:.60} does not have {1 + len(others)} operands")
    terms = [_Term(x, _labels(term, x.ndim)) for x, term in zip((first, *others), written, strict=True)]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    unnamed = sum(not label.isalpha() for label in counts) if "..." in right else 0
    wanted = _labels(right, len(right.replace("...", "")) + unnamed)
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise ValueError(f"expected a result with distinct labels of the operands, got {equation!r:.60}")
    counts.subtract(terms[0].labels)
    result = _without_repeats(terms[0])
    for term in terms[1:]:
        counts.subtract(term.labels)
        result = _contracted(result, _without_repeats(term), wanted + list(+counts))
    return result.summed_to(wanted).arranged(*([label] for label in wanted))
