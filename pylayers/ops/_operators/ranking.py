"""Operators that choose positions by the elements there. They give indices, and so have no gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._kernels import program
from ..._runtime.dispatch import kernels
from ..._types import Array
from .._sizes import Dimension
from .dynamic import Dynamic
from .operator import INT64, Operator, Type, check_axis, common_type, with_size
from .stepping import as_numbers, run_step, sides_around


class TopK(Operator):
    """The positions of the `count` largest or smallest entries along `axis`, in order.

    NaN comes first either way, and of equal entries the earlier one. `GatherElements` finds the entries themselves.
    """

    axis: int
    count: Dimension
    largest: bool = True

    def infer(self, x: Any) -> Type:
        check_axis(self.axis, x)
        if not np.can_cast(common_type(x), np.int64) and x.dtype.kind != "f":
            raise TypeError(f"cannot rank {x.dtype}")
        if not 0 <= self.count <= x.shape[self.axis]:
            raise ValueError(f"expected at least {self.count} elements along axis {self.axis}, got shape {x.shape}")
        return Type(with_size(x.shape, self.axis, self.count), INT64)

    def compute(self, x: Array) -> Array:
        y = np.empty(with_size(x.shape, self.axis, self.count), INT64)
        if y.size:
            run_step(program.Rank, as_numbers(x), y, sides_around(x.shape, self.axis), self.largest)
        return y

    def flops(self, y: Any, x: Any) -> Dimension:
        return math.prod(x.shape)


class NonZero(Dynamic):
    """``np.nonzero`` as one matrix, for an input with at least one axis."""

    def compute(self, x: Array) -> Array:
        return np.array(x.nonzero(), INT64)


class NonMaxSuppression(Dynamic):
    """A row of sample, class and box for each box that is kept.

    The boxes are (samples, boxes, 4), with their lower corners first, and the scores (samples, classes, boxes). The
    other inputs are single numbers.
    """

    def compute(self, boxes: Array, scores: Array, limit: Array, overlap: Array, least_score: Array) -> Array:
        found, kept = [np.empty((0, 3), INT64)], np.empty(min(max(limit.item(), 0), boxes.shape[1]), np.intp)
        is_candidate = scores > least_score
        for sample, kind in np.argwhere(is_candidate.any(2)):
            candidates = np.flatnonzero(is_candidate[sample, kind])
            ranked = candidates[TopK(0, len(candidates)).compute(scores[sample, kind, candidates])]
            corners = np.ascontiguousarray(boxes[sample, ranked])
            count = kernels[boxes.itemsize].selection.suppress(corners, overlap.item(), kept)
            found.append(np.stack(np.broadcast_arrays(sample, kind, ranked[kept[:count]]), 1))
        return np.concatenate(found)
