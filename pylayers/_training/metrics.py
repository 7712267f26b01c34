"""The loss and the metrics of an epoch, gathered from its batches and its ranks."""

import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from .._checks import warn
from .._types import Activity
from ..nn._core.criterion import Criterion
from ..nn._core.terms import LossSums
from . import tallies
from .distributed import ProcessGroup
from .losses import BatchLoss
from .predictions import Reader, Unreadable, classifies, has_classes, has_labels, innermost
from .tallies import Tally

Metric: TypeAlias = Callable[[Activity, Activity], float]
Metrics: TypeAlias = str | Metric | Iterable[str | Metric] | Mapping[str, Metric] | None

_OF_CLASSIFICATION = {
    "accuracy": tallies.Accuracy,
    "auc": tallies.AreaUnderCurve,
    "f1": tallies.F1,
    "precision": tallies.Precision,
    "recall": tallies.Recall,
}
_OF_REGRESSION = {
    "mae": tallies.MeanAbsoluteError,
    "mse": tallies.MeanSquaredError,
    "rmse": tallies.RootMeanSquaredError,
    "r2": tallies.R2,
}


class Meter:
    """Adds up the loss, the built-in metrics and the caller's own."""

    def __init__(self, criterion: Criterion, metrics: Metrics, epoch_metrics: Metrics = None) -> None:
        if not isinstance(criterion, Criterion):
            expected = "a criterion, such as nn.MSECriterion() or an instance of your own subclass of nn.Criterion"
            raise TypeError(f"expected {expected}, got {criterion!r:.60}")
        self._is_default = metrics is None  # accuracy is then reported if the outputs and targets allow it
        if metrics is None:
            metrics = ["accuracy"] if has_labels(innermost(criterion)) else []
        built_in, functions = _parse(metrics)
        built_in_too, epoch_functions = _parse(() if epoch_metrics is None else epoch_metrics)
        self._tallies: dict[str, Tally] = {}
        self._readers: dict[Reader, list[str]] = {}  # with the metrics that each one feeds
        classification, regression = Reader(criterion, True), Reader(criterion, False)
        for name in dict.fromkeys(built_in + built_in_too):
            self._tallies[name] = _built_in(name, classification.criterion)
            self._readers.setdefault(regression if name in _OF_REGRESSION else classification, []).append(name)
        self._functions = [name for name, _ in functions + epoch_functions]
        for tally, named in (tallies.BatchMean, functions), (tallies.WholeEpoch, epoch_functions):
            for name, function in named:
                if name in self.names:
                    raise ValueError(f"expected metrics with different names, got {name!r} twice; name them in a dict")
                self._tallies[name] = tally(name, function)
        for name, function in functions:
            if tallies.takes_targets_first(function):
                advice = "in epoch_metrics it would get the whole epoch, with the targets first"
                warn(f"the metric {name} takes y_true first, but gets each batch's (output, target); {advice}")
        self.reset()

    @property
    def names(self) -> list[str]:
        return ["loss", *self._tallies]

    def reset(self, states: Iterable[dict[str, Any]] = ()) -> None:
        """Start again from nothing, or from the sum of some results of `state`."""
        self._loss = LossSums(state["loss"] for state in states if "loss" in state)
        self._summaries: dict[str, list[Any] | None] = {}  # None if all the samples so far were padding
        for state in states:
            for name, summary in state["sums"].items():
                self._count(name, summary and list(summary))

    def state(self) -> dict[str, Any]:
        """Plain values, for a checkpoint or another rank."""
        for name, summary in self._summaries.items():
            self._summaries[name] = summary and self._tally(name).compact(summary)
        return {"loss": self._loss.state(), "sums": self._summaries}

    def add(self, loss: BatchLoss) -> None:
        loss.add_to(self._loss)
        for reader, names in self._readers.items():
            try:
                batch = reader.read(loss.terms)
            except Unreadable as error:
                if self._is_default and names == ["accuracy"]:
                    continue
                raise ValueError(f"to find {' and '.join(names)}, {error}") from None
            for name in names:
                self._count(name, None if batch is None else self._tallies[name].summarize(batch))
        for name in self._functions:
            self._count(name, self._tallies[name].summarize(loss))

    def means(self, group: ProcessGroup) -> dict[str, float]:
        """The figures over all ranks, or none if there was no sample. Every rank calls it, and must `reset` after it.

        If every label was ignored the loss is 0, as the criterion has it, and an accuracy is NaN.
        """
        if group.size > 1:
            self.reset(group.allgather_large(self.state()))
        loss, summaries = self._loss, self._summaries
        if not loss.samples and not summaries:
            return {}
        found = {"loss": loss.mean() if loss.samples else 0.0}
        if earlier := summaries.get("loss"):  # the part of the epoch that came before a checkpoint of the first release
            total, weight = earlier
            found["loss"] = (total + found["loss"] * loss.weight()) / (weight + loss.weight() or 1)
        for name, tally in self._tallies.items():
            if name in summaries:
                found[name] = tally.value(summary) if (summary := summaries[name]) else math.nan
        return found

    def _tally(self, name: str) -> Tally:
        return self._tallies.get(name) or Tally()

    def _count(self, name: str, summary: list[Any] | None) -> None:
        total = self._summaries.get(name)
        self._summaries[name] = self._tally(name).merge(total, summary) if total and summary else total or summary


def _parse(metrics: Any) -> tuple[list[str], list[tuple[str, Metric]]]:
    """The names of the built-in metrics, and the functions with their names."""
    if isinstance(metrics, Mapping):
        if not all(map(callable, metrics.values())):
            raise ValueError(f"expected a dict of metrics to hold functions, got {metrics}")
        return [], list(metrics.items())
    given = [metrics] if isinstance(metrics, str) or callable(metrics) else list(metrics)
    functions = [(getattr(metric, "__name__", type(metric).__name__), metric) for metric in given if callable(metric)]
    return [str(metric) for metric in given if not callable(metric)], functions


def _built_in(name: str, criterion: Criterion) -> Tally:
    if name in _OF_REGRESSION:
        return _OF_REGRESSION[name]()
    top = re.fullmatch(r"top([1-9]\d*)", name)
    if not top and name not in _OF_CLASSIFICATION:
        known = ", ".join(map(repr, [*_OF_CLASSIFICATION, "top5", *_OF_REGRESSION]))
        raise ValueError(f"expected a metric such as {known} or a function, got {name!r}")
    # The area under the curve only ranks the outputs, so it need not know what they mean.
    if not (has_classes(criterion) if top else classifies(criterion) or name == "auc"):
        needed = "class labels" if top else "class labels, or of yes-or-no targets"
        advice = "pass a function of (output, target) as the metric"
        raise ValueError(f"{name} needs a criterion of {needed}, got {criterion}; {advice}")
    return tallies.Accuracy(min(int(top[1]), sys.maxsize)) if top else _OF_CLASSIFICATION[name]()
