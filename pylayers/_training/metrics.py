"""Running means of the loss and of other figures over many batches."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .._kernels.arrays import as_real, shape_of
from .._runtime.dispatch import kernels
from .._types import Activity, Array
from ..nn._core.arguments import as_indices
from ..nn._core.criterion import Criterion
from ..ops._compute import contiguous

Metric: TypeAlias = Callable[[Activity, Activity], float]
Metrics: TypeAlias = str | Metric | Iterable[str | Metric] | Mapping[str, Metric] | None
Sums: TypeAlias = dict[str, list[float]]  # name -> [total, weight]


class Tally:
    """Adds up the loss, the accuracies and the caller's own metrics."""

    def __init__(self, criterion: Criterion, metrics: Metrics) -> None:
        if not isinstance(criterion, Criterion):
            raise TypeError(f"expected a criterion, got {criterion!r:.60}")
        self._criterion: Any = criterion
        self._inner: Any = _innermost(criterion)
        self._averages = _averages(criterion)
        self._has_labels = hasattr(self._inner, "zeroBased")
        self._is_guess = metrics is None  # accuracy is then reported if the outputs and targets allow it
        self._ranks, self._functions = _parse(["accuracy"] * self._has_labels if metrics is None else metrics)
        if self._ranks and not self._has_labels:
            advice = "pass a function of (output, target) as the metric"
            raise ValueError(f"{next(iter(self._ranks))} needs a criterion of class labels, got {criterion}; {advice}")
        self._weighs_labels = self._averages and self._has_labels and hasattr(criterion, "ignoreIndex")
        self.restart()

    @property
    def names(self) -> list[str]:
        return ["loss", *self._ranks, *self._functions]

    def restart(self, sums: Sums | None = None) -> None:
        self._sums = sums or {}

    def weight_of(self, target: Activity, samples: int) -> float | None:
        """What a batch's loss counts for beside others: the criterion's divisor, up to a constant. None if it sums."""
        if not self._weighs_labels:
            return samples if self._averages else None
        criterion, counted = self._criterion, target != self._criterion.ignoreIndex
        if getattr(criterion, "weights", None) is None:
            return int(np.count_nonzero(counted))
        indices = target[counted].astype(np.intp) - (not criterion.zeroBased)
        return float(np.asarray(criterion.weights, np.float64)[indices].sum())

    def add(self, output: Activity, target: Activity, samples: int, loss: float) -> None:
        weight: float | None = self._add_hits(output, target) if self._ranks else None
        if weight is None or not self._weighs_labels or getattr(self._criterion, "weights", None) is not None:
            weight = self.weight_of(target, samples)
        self._count("loss", *((loss, samples) if weight is None else (loss * weight, weight)))
        for name, function in self._functions.items():
            self._count(name, float(function(output, target)) * samples, samples)

    def sums(self) -> Sums:
        return {name: self._sums[name] for name in self.names if name in self._sums}

    def _count(self, name: str, total: float, weight: float) -> None:
        sums = self._sums.setdefault(name, [0.0, 0.0])
        sums[0] += total
        sums[1] += weight

    def _add_hits(self, output: Activity, target: Activity) -> int | None:
        """Return how many labels counted, or None if there is not one for each set of scores."""
        if type(output) is not np.ndarray or type(target) is not np.ndarray:
            scores = None
        else:
            scores = output if output.ndim == 2 else self._as_rows(output)
        if scores is None or target.size != len(scores):
            if self._is_guess:
                return None
            found = f"an output of {shape_of(output)} and a target of {shape_of(target)}"
            raise ValueError(f"expected one label for each set of scores to find the accuracy, got {found}")
        scores, ignored = contiguous(as_real(scores)), getattr(self._inner, "ignoreIndex", None)
        labels = as_indices(target, scores.shape[1], self._inner.zeroBased, ignored=ignored).ravel()
        for name, k in self._ranks.items():
            hits, counted = kernels[scores.itemsize].class_losses.count_hits(scores, labels, k)
            self._count(name, hits, counted)
        return counted

    def _as_rows(self, output: Array) -> Array:
        """A row of scores for each label. Classes follow the batch, but come last for a wrapped criterion."""
        if output.ndim > 2 and self._inner is self._criterion:
            output = np.moveaxis(output, 1, -1)
        return output.reshape(-1, output.shape[-1])


def merged(parts: list[Sums]) -> Sums:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: [sum(part[name][i] for part in parts if name in part) for i in (0, 1)] for name in names}


def means(parts: list[Sums]) -> dict[str, float]:
    """If every label was ignored the loss is 0, as the criterion has it, and an accuracy is NaN."""
    return {
        name: float(total / weight) if weight else 0.0 if name == "loss" else math.nan
        for name, (total, weight) in merged(parts).items()
    }


def _parse(metrics: Any) -> tuple[dict[str, int], dict[str, Metric]]:
    """The `k` of each accuracy, and the functions, by name."""
    is_single = isinstance(metrics, str) or callable(metrics)
    ranks, functions = {}, dict(metrics) if isinstance(metrics, Mapping) else {}
    for metric in [] if isinstance(metrics, Mapping) else [metrics] if is_single else metrics:
        if callable(metric):
            name = getattr(metric, "__name__", type(metric).__name__)
            if name in functions:
                raise ValueError(f"expected metrics with different names, got {name!r} twice; name them in a dict")
            functions[name] = metric
        elif match := re.fullmatch(r"accuracy|top([1-9]\d*)", str(metric)):
            ranks[metric] = min(int(match[1] or 1), sys.maxsize)
        else:
            raise ValueError(f"expected a metric such as 'accuracy', 'top5' or a function, got {metric!r}")
    if "loss" in functions or not all(map(callable, functions.values())):
        raise ValueError(f"expected metrics to be functions with other names than 'loss', got {functions}")
    return ranks, functions


def _innermost(criterion: Criterion) -> Criterion:
    inner = getattr(criterion, "criterion", None)
    return _innermost(inner) if isinstance(inner, Criterion) else criterion


def _averages(criterion: Criterion) -> bool:
    """Whether the loss is a mean over the batch, rather than a sum."""
    criterion = _innermost(criterion)
    parts = getattr(criterion, "criterions", None)
    return any(map(_averages, parts)) if parts else bool(getattr(criterion, "sizeAverage", True))
