"""Running means of the loss and of other figures over many batches."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from .._kernels.arrays import shape_of
from .._types import Activity, Array
from ..nn._arguments import as_indices
from ..nn._criterion import Criterion

Metric: TypeAlias = Callable[[Activity, Activity], float]
Metrics: TypeAlias = str | Metric | Iterable[str | Metric] | Mapping[str, Metric] | None
Sums: TypeAlias = dict[str, list[float]]  # name -> [total, weight]

_BACKLOG = 1 << 16  # batches wait until they hold this many scores, since small ones would pay mostly for the calls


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
        self._waiting: list[tuple[Any, Array, float]] = []  # the output, the labels and the loss of each batch
        self._backlog, self._sums = 0, sums or {}

    def weight_of(self, target: Activity, samples: int) -> float | None:
        """What a batch's loss counts for beside others: the criterion's divisor, up to a constant. None if it sums."""
        if self._weighs_labels:
            return float(self._weights_of(target).sum())
        return samples if self._averages else None

    def add(self, output: Activity, target: Activity, samples: int, loss: float) -> None:
        if self._weighs_labels or (self._ranks and self._fits(output, target)):
            self._waiting.append((output.copy() if self._ranks else None, target.copy(), loss))
            self._backlog += output.size if self._ranks else target.size
            if self._backlog > _BACKLOG:
                self._catch_up()
        if not self._weighs_labels:
            self._count("loss", loss * samples if self._averages else loss, samples)
        for name, function in self._functions.items():
            self._count(name, float(function(output, target)) * samples, samples)

    def sums(self) -> Sums:
        self._catch_up()
        return {name: self._sums[name] for name in self.names if name in self._sums}

    def _count(self, name: str, total: float, weight: float) -> None:
        sums = self._sums.setdefault(name, [0.0, 0.0])
        sums[0] += total
        sums[1] += weight

    def _weights_of(self, labels: Array) -> Array:
        criterion = self._criterion
        counted = labels != criterion.ignoreIndex
        if getattr(criterion, "weights", None) is None:
            return counted.astype(np.float64)
        indices = np.where(counted, labels.astype(np.intp) - (not criterion.zeroBased), 0)
        return np.asarray(criterion.weights, np.float64)[indices] * counted

    def _fits(self, output: Activity, target: Activity) -> bool:
        if type(output) is type(target) is np.ndarray and target.size == len(self._as_rows(output)):
            return True
        if not self._is_guess:
            found = f"an output of {shape_of(output)} and a target of {shape_of(target)}"
            raise ValueError(f"expected one label for each set of scores to find the accuracy, got {found}")
        return False

    def _as_rows(self, output: Array) -> Array:
        """A row of scores for each label. Classes follow the batch, but come last for a wrapped criterion."""
        if output.ndim > 2 and self._inner is self._criterion:
            output = np.moveaxis(output, 1, -1)
        return output if output.ndim == 2 else output.reshape(-1, output.shape[-1])

    def _catch_up(self) -> None:
        waiting, self._waiting, self._backlog = self._waiting, [], 0
        if not waiting:
            return
        outputs, targets, losses = zip(*waiting, strict=True)
        given = np.concatenate(targets, axis=None)
        if self._weighs_labels:
            weights = np.add.reduceat(self._weights_of(given), np.cumsum([0, *(part.size for part in targets[:-1])]))
            for loss, weight in zip(losses, weights.tolist(), strict=True):  # in order, however they were grouped
                self._count("loss", loss * weight, weight)
        if self._ranks:
            scores = np.concatenate([self._as_rows(output) for output in outputs])
            ignored = getattr(self._inner, "ignoreIndex", None)
            labels = as_indices(given, scores.shape[1], self._inner.zeroBased, ignored=ignored)
            for name, k in self._ranks.items():
                self._count(name, _hits(scores, labels, k), int(np.count_nonzero(labels >= 0)))


def merged(parts: list[Sums]) -> Sums:
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: [sum(part[name][i] for part in parts if name in part) for i in (0, 1)] for name in names}


def means(parts: list[Sums]) -> dict[str, float]:
    """If every label was ignored the loss is 0, as the criterion has it, and an accuracy is NaN."""
    return {
        name: float(total / weight) if weight else 0.0 if name == "loss" else math.nan
        for name, (total, weight) in merged(parts).items()
    }


def _hits(scores: Array, labels: Array, k: int) -> int:
    """How many labels are among the `k` highest scores of their row. The first of equal scores ranks highest."""
    own = scores[np.arange(len(labels)), labels]
    if k == 1:
        found = scores.argmax(1) == labels
    else:
        ahead = np.where(np.arange(scores.shape[1]) < labels[:, None], scores >= own[:, None], scores > own[:, None])
        found = np.count_nonzero(ahead, axis=1) < k
    return int(np.count_nonzero(found & (labels >= 0) & ~np.isnan(own)))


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
            ranks[metric] = int(match[1] or 1)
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
