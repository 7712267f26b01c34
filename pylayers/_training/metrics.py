"""Running means of the loss and of other figures over many batches."""

import copy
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
from ..nn._core.terms import LossSums, Term
from ..nn._criteria.classification import ClassSimplexCriterion
from ..ops._compute import contiguous
from .distributed import ProcessGroup

Metric: TypeAlias = Callable[[Activity, Activity], float]
Metrics: TypeAlias = str | Metric | Iterable[str | Metric] | Mapping[str, Metric] | None


class Meter:
    """Adds up the loss, the accuracies and the caller's own metrics."""

    def __init__(self, criterion: Criterion, metrics: Metrics) -> None:
        if not isinstance(criterion, Criterion):
            raise TypeError(f"expected a criterion, got {criterion!r:.60}")
        self._inner: Any = _innermost(criterion)
        self._has_labels = hasattr(self._inner, "zeroBased")
        self._is_default = metrics is None  # accuracy is then reported if the outputs and targets allow it
        self._top_k, self._functions = _parse(["accuracy"] * self._has_labels if metrics is None else metrics)
        if self._top_k and not self._has_labels:
            advice = "pass a function of (output, target) as the metric"
            raise ValueError(f"{next(iter(self._top_k))} needs a criterion of class labels, got {criterion}; {advice}")
        self.reset()

    @property
    def names(self) -> list[str]:
        return ["loss", *self._top_k, *self._functions]

    def reset(self, states: Iterable[dict[str, Any]] = ()) -> None:
        """Start again from nothing, or from the sum of some results of `state`."""
        self._loss = LossSums(state["loss"] for state in states if "loss" in state)
        self._sums: dict[str, list[float]] = {}  # each metric's total and weight
        for state in states:
            for name, (total, weight) in state["sums"].items():
                self._count(name, total, weight)

    def state(self) -> dict[str, Any]:
        """Plain values, for a checkpoint or another rank."""
        return {"loss": self._loss.state(), "sums": self._sums}

    def add(self, output: Activity, target: Activity, samples: int, terms: list[Term]) -> None:
        """Count a batch, given the terms of its loss."""
        self._loss.add(terms, samples)
        if self._top_k:
            self._add_hits(terms)
        for name, function in self._functions.items():
            self._count(name, float(function(output, target)) * samples, samples)

    def means(self, group: ProcessGroup) -> dict[str, float]:
        """The figures over all ranks, or none if there was no sample. Every rank calls it.

        If every label was ignored the loss is 0, as the criterion has it, and an accuracy is NaN.
        """
        whole = copy.copy(self)
        if group.size > 1:
            whole.reset(group.allgather(self.state()))
        loss, sums = whole._loss, whole._sums
        if not loss.samples and not sums:
            return {}
        found = {"loss": loss.mean() if loss.samples else 0.0}
        if "loss" in sums:  # the part of the epoch that came before a checkpoint of the first release
            total, weight = sums["loss"]
            found["loss"] = (total + found["loss"] * loss.weight()) / (weight + loss.weight() or 1)
        for name in self.names[1:]:
            if name in sums:
                total, weight = sums[name]
                found[name] = float(total / weight) if weight else math.nan
        return found

    def _count(self, name: str, total: float, weight: float) -> None:
        if name in self._sums:
            sums = self._sums[name]
            sums[0] += total
            sums[1] += weight
        else:
            self._sums[name] = [float(total), float(weight)]

    def _add_hits(self, terms: list[Term]) -> None:
        """Count the scores and labels as the criterion got them: without padding, and after any wrapper's modules."""
        if not terms:
            for name in self._top_k:
                self._count(name, 0, 0)
            return
        scores, target = terms[0].input, terms[0].target
        if len(terms) > 1:  # the steps of a sequence, which are quicker to count together
            scores = np.concatenate([np.atleast_2d(term.input) for term in terms])
            target = np.concatenate([np.ravel(term.target) for term in terms])
        has_arrays = type(scores) is np.ndarray and type(target) is np.ndarray
        rows = None if not has_arrays else scores if scores.ndim == 2 else self._as_rows(scores, terms[0].criterion)
        if rows is None or target.size != len(rows):
            if self._is_default:
                return
            found = f"an output of {shape_of(scores)} and a target of {shape_of(target)}"
            raise ValueError(f"expected one label for each set of scores to find the accuracy, got {found}")
        inner = self._inner
        if isinstance(inner, ClassSimplexCriterion):  # its input is a point, and the nearest corner is the class
            rows = inner.getPredictions(rows)
        rows = contiguous(as_real(rows))
        labels = as_indices(target, rows.shape[1], inner.zeroBased, ignored=getattr(inner, "ignoreIndex", None)).ravel()
        for name, k in self._top_k.items():
            hits, counted = kernels[rows.itemsize].class_losses.count_hits(rows, labels, k)
            self._count(name, hits, counted)

    def _as_rows(self, scores: Array, criterion: Criterion) -> Array:
        """A row of scores for each label. Classes follow the batch, but come last in the input of a wrapper."""
        if scores.ndim > 2 and criterion is self._inner:
            scores = np.moveaxis(scores, 1, -1)
        return scores.reshape(-1, scores.shape[-1])


def _parse(metrics: Any) -> tuple[dict[str, int], dict[str, Metric]]:
    """The `k` of each accuracy, and the functions, by name."""
    is_single = isinstance(metrics, str) or callable(metrics)
    top_k, functions = {}, dict(metrics) if isinstance(metrics, Mapping) else {}
    for metric in [] if isinstance(metrics, Mapping) else [metrics] if is_single else metrics:
        if callable(metric):
            name = getattr(metric, "__name__", type(metric).__name__)
            if name in functions:
                raise ValueError(f"expected metrics with different names, got {name!r} twice; name them in a dict")
            functions[name] = metric
        elif match := re.fullmatch(r"accuracy|top([1-9]\d*)", str(metric)):
            top_k[metric] = min(int(match[1] or 1), sys.maxsize)
        else:
            raise ValueError(f"expected a metric such as 'accuracy', 'top5' or a function, got {metric!r}")
    if "loss" in functions or not all(map(callable, functions.values())):
        raise ValueError(f"expected metrics to be functions with other names than 'loss', got {functions}")
    return top_k, functions


def _innermost(criterion: Criterion) -> Criterion:
    inner = getattr(criterion, "criterion", None)
    return _innermost(inner) if isinstance(inner, Criterion) else criterion
