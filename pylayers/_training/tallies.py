"""What each metric keeps of the batches, so that its value is that of all their samples at once."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._kernels.arrays import shape_of
from .._runtime.dispatch import kernels
from .._trees import map_leaves
from .._types import Activity, Array
from ..ops._compute import softmax
from .batches import with_batch_dimension
from .losses import BatchLoss
from .predictions import Answers, Classes, Values


class Tally:
    """A metric. Its summary of some samples is a list of plain values, which can be saved or sent to another rank."""

    def summarize(self, batch: Any) -> list[Any]:
        raise NotImplementedError

    def merge(self, total: list[Any], other: list[Any]) -> list[Any]:
        """The summary of the samples of both. It may reuse the list `total`, but changes no array."""
        return [one + another for one, another in zip(total, other, strict=True)]

    def compact(self, summary: list[Any]) -> list[Any]:
        """An equal summary that is quicker to save."""
        return summary

    def value(self, summary: list[Any]) -> float:
        total, count = summary
        return float(total / count) if count else math.nan


def takes_targets_first(function: Callable[..., Any]) -> bool:
    """Whether it follows scikit-learn and Keras, whose metrics begin with `y_true`."""
    try:
        return next(iter(inspect.signature(function).parameters), None) == "y_true"
    except ValueError:  # a compiled function may have no signature
        return False


def _as_figure(name: str, result: Any) -> float:
    try:
        return float(result)
    except (TypeError, ValueError):
        found = f"an array of shape {result.shape}" if isinstance(result, np.ndarray) else f"{result!r:.60}"
        raise TypeError(f"expected the metric {name} to return one number, got {found}") from None


class BatchMean(Tally):
    """A user's function that gives the mean over a batch."""

    def __init__(self, name: str, function: Callable[[Activity, Activity], float]) -> None:
        self.name, self.function = name, function

    def summarize(self, batch: BatchLoss) -> list[Any]:
        samples = batch.batch.samples
        return [_as_figure(self.name, self.function(batch.output, batch.batch.y)) * samples, samples]


class Accuracy(Tally):
    def __init__(self, k: int = 1) -> None:
        self.k = k

    def summarize(self, batch: Classes | Answers) -> list[Any]:
        scores = batch.scores
        if isinstance(batch, Classes):
            return list(kernels[scores.itemsize].class_losses.count_hits(scores, batch.labels, self.k))
        threshold: Any = batch.threshold
        return [int(np.count_nonzero(np.where(batch.truths, scores > threshold, scores <= threshold))), scores.size]


class F1(Tally):
    """The summary has three counts for each class or question: the right yeses, those given, and the true ones."""

    def summarize(self, batch: Classes | Answers) -> list[Any]:
        if isinstance(batch, Answers):
            given = batch.scores > batch.threshold
            return [(given & batch.truths).sum(0), given.sum(0), batch.truths.sum(0)]
        counted, classes = batch.labels >= 0, batch.scores.shape[1]
        given, labels = batch.scores.argmax(1)[counted], batch.labels[counted]
        counts = [np.bincount(items, minlength=classes) for items in (labels[given == labels], given, labels)]
        return [count[1:] for count in counts] if classes == 2 else counts

    def value(self, summary: list[Any]) -> float:
        right, given, true = summary
        occurs, divisors = given + true > 0, self._divisors(given, true)
        return float(np.mean((right / np.where(divisors > 0, divisors, 1))[occurs])) if occurs.any() else 0.0

    def _divisors(self, given: Array, true: Array) -> Array:
        return (given + true) / 2


class Precision(F1):
    def _divisors(self, given: Array, true: Array) -> Array:
        return given


class Recall(F1):
    def _divisors(self, given: Array, true: Array) -> Array:
        return true


class MeanAbsoluteError(Tally):
    def summarize(self, batch: Values) -> list[Any]:
        return [float(abs(batch.estimates - batch.targets).sum()), batch.targets.size]


class MeanSquaredError(Tally):
    def summarize(self, batch: Values) -> list[Any]:
        return [float(np.square(batch.estimates - batch.targets).sum()), batch.targets.size]


class RootMeanSquaredError(MeanSquaredError):
    def value(self, summary: list[Any]) -> float:
        return math.sqrt(super().value(summary))


class R2(Tally):
    """The summary is the rows, and each column's mean, squared deviations from that mean, and squared errors."""

    def summarize(self, batch: Values) -> list[Any]:
        estimates, targets = batch
        mean = targets[0] + (targets - targets[0]).mean(0)  # exact for a constant, whose deviations must be 0
        return [len(targets), mean, np.square(targets - mean).sum(0), np.square(estimates - targets).sum(0)]

    def merge(self, total: list[Any], other: list[Any]) -> list[Any]:
        """Chan's pairwise update, since a plain sum of squares would cancel where the mean is large."""
        rows, gap = total[0] + other[0], other[1] - total[1]
        deviations = total[2] + other[2] + gap**2 * (total[0] * other[0] / rows)
        return [rows, total[1] + gap * (other[0] / rows), deviations, total[3] + other[3]]

    def value(self, summary: list[Any]) -> float:
        _, _, deviations, errors = summary
        is_constant = deviations == 0  # such a column scores 1 if it is matched exactly, and otherwise 0
        return float(np.mean(np.where(is_constant, errors == 0, 1 - errors / (deviations + is_constant))))


class Collection(Tally):
    """A metric that needs every sample. The summary is a list of pieces, each a table of arrays."""

    def merge(self, total: list[Any], other: list[Any]) -> list[Any]:
        total += other
        return total

    def compact(self, summary: list[Any]) -> list[Any]:
        return summary if len(summary) == 1 else [map_leaves(_concatenated, *summary)]


def _concatenated(*arrays: Any) -> Array | None:
    if arrays[0] is None:
        return None
    if len(shapes := {np.shape(array)[1:] for array in arrays}) > 1:
        raise ValueError(f"a metric over the whole epoch needs samples of one shape, got {sorted(shapes)!s:.100}")
    return np.concatenate(arrays)


class AreaUnderCurve(Collection):
    """The area under the ROC curve. With several classes or questions it is the mean of each against the rest."""

    def summarize(self, batch: Classes | Answers) -> list[Any]:
        if isinstance(batch, Answers):
            return [[batch.scores.copy(), batch.truths]]
        counted = batch.labels >= 0
        scores, labels = batch.scores[counted].astype(np.float64), batch.labels[counted, None]
        if scores.shape[1] == 2:
            return [[scores[:, 1:] - scores[:, :1], labels == 1]]
        return [[softmax(scores, 1, logarithm=True), labels == np.arange(scores.shape[1])]]

    def value(self, summary: list[Any]) -> float:
        [(scores, truths)] = self.compact(summary)
        columns = zip(scores.T, truths.T, strict=True)
        areas = [_area(score[truth], score[~truth]) for score, truth in columns if truth.any() and not truth.all()]
        return float(np.mean(areas)) if areas and not np.isnan(scores).any() else math.nan


def _area(positives: Array, negatives: Array) -> float:
    """The chance that a positive sample scores above a negative one. A tie counts half."""
    negatives, positives = np.sort(negatives), np.sort(positives)
    below, not_above = negatives.searchsorted(positives, "left"), negatives.searchsorted(positives, "right")
    return float((below + not_above).mean() / (2 * len(negatives)))


class WholeEpoch(Collection):
    """A user's function of all the outputs and targets."""

    def __init__(self, name: str, function: Callable[[Activity, Activity], float]) -> None:
        self.name, self.function, self._earlier = name, function, None

    def summarize(self, batch: BatchLoss) -> list[Any]:
        output, samples = batch.output, batch.batch.samples
        if samples == 1:
            output = with_batch_dimension(output, self._earlier)

        def kept(array: Array | None) -> Array | None:
            if array is not None and np.shape(array)[:1] != (samples,):
                raise ValueError(f"epoch_metrics need an output for each of {samples} samples, got {shape_of(output)}")
            return None if array is None else np.array(array)

        piece = map_leaves(kept, [output, batch.batch.y])
        self._earlier = piece[0]
        return [piece]

    def value(self, summary: list[Any]) -> float:
        [(outputs, targets)] = self.compact(summary)
        if not takes_targets_first(self.function):
            return _as_figure(self.name, self.function(outputs, targets))
        try:
            return _as_figure(self.name, self.function(targets, outputs))
        except ValueError as error:
            wrapped = f"lambda outputs, targets: {self.name}(targets, outputs.argmax(1))"
            found = f"the model's raw outputs, of shape {shape_of(outputs)}"
            error.add_note(f"{self.name} was given {found}. If it needs classes, pass a function such as {wrapped}")
            raise
