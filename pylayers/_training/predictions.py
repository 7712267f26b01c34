"""A batch's outputs and targets as a metric needs them: read as the criterion reads them, and without any padding."""

from typing import Any, NamedTuple

import numpy as np

from .. import nn
from .._kernels.arrays import as_real, shape_of
from .._types import Array
from ..nn._core.arguments import as_indices
from ..nn._core.criterion import paired
from ..nn._core.terms import Term
from ..nn._criteria.combined import CriterionList
from ..nn._criteria.scores import AlongClasses
from ..ops._compute import contiguous

# The criteria of yes-or-no targets, each with the output above which the answer is yes.
_THRESHOLDS: dict[type, float] = {
    nn.BCECriterion: 0.5,
    nn.DiceCoefficientCriterion: 0.5,
    nn.MultiLabelSoftMarginCriterion: 0,
    nn.BinaryFocalCriterion: 0,
    nn.MarginCriterion: 0,
    nn.SoftMarginCriterion: 0,
}
# Those whose target is a distribution over the classes. Its likeliest class counts as the label.
_OF_DISTRIBUTIONS = (nn.CategoricalCrossEntropy, nn.DistKLDivCriterion, nn.KullbackLeiblerDivergenceCriterion)


class Unreadable(ValueError):
    """The output and the target do not have the shapes that a metric needs."""


class Classes(NamedTuple):
    """One class is right in each row."""

    scores: Array  # (rows, classes)
    labels: Array  # (rows,), counted from 0, and -1 where ignored


class Answers(NamedTuple):
    """Each column is a question with the answer yes or no."""

    scores: Array  # (rows, questions)
    truths: Array  # booleans of that shape
    threshold: float | None


class Values(NamedTuple):
    """Each column is a quantity that is estimated."""

    estimates: Array  # (rows, quantities), in float64
    targets: Array


def threshold_of(criterion: nn.Criterion) -> float | None:
    """The output above which a criterion of yes-or-no targets means yes, or None for any other criterion."""
    return next((threshold for cls, threshold in _THRESHOLDS.items() if isinstance(criterion, cls)), None)


def has_labels(criterion: nn.Criterion) -> bool:
    """Whether it takes a class label for each set of scores. CTC's labels belong to no step in particular."""
    return hasattr(criterion, "zeroBased") and not isinstance(criterion, nn.CTCCriterion)


def has_classes(criterion: nn.Criterion) -> bool:
    return has_labels(criterion) or isinstance(criterion, _OF_DISTRIBUTIONS)


def classifies(criterion: nn.Criterion) -> bool:
    return has_classes(criterion) or threshold_of(criterion) is not None


def innermost(criterion: nn.Criterion) -> nn.Criterion:
    inner = getattr(criterion, "criterion", None)
    return innermost(inner) if isinstance(inner, nn.Criterion) else criterion


def _parts_of(criterion: nn.Criterion) -> list[nn.Criterion]:
    inner = innermost(criterion)
    if isinstance(inner, CriterionList) and inner.criterions:
        return [leaf for part in inner.criterions for leaf in _parts_of(part)]
    return [inner]


def main_part(criterion: nn.Criterion, for_classification: bool = True) -> nn.Criterion:
    """The criterion inside any wrappers. Of several it is the first that classifies, or the first that does not."""
    parts = _parts_of(criterion)
    return next((part for part in parts if classifies(part) == for_classification), parts[0])


class Reader:
    """Reads the terms of a criterion's `main_part`."""

    def __init__(self, criterion: nn.Criterion, for_classification: bool) -> None:
        self.criterion: Any = main_part(criterion, for_classification)
        self._is_one_of_several = len(_parts_of(criterion)) > 1
        self._has_classes = has_classes(self.criterion)
        self._for_classification = for_classification

    def read(self, terms: list[Term]) -> Classes | Answers | Values | None:
        """None if the batch is all padding."""
        if self._is_one_of_several:
            terms = [term for term in terms if any(part is self.criterion for part in _parts_of(term.criterion))]
        if not terms:
            return None
        output, target = terms[0].input, terms[0].target
        if type(output) is not np.ndarray or type(target) is not np.ndarray:
            raise Unreadable(f"expected arrays, got an output of {shape_of(output)} and a target of {shape_of(target)}")
        if len(terms) > 1:  # the steps of a sequence, which are quicker to count together
            terms = [term for term in terms if np.shape(term.input) == output.shape]
            join = np.stack if self._has_classes and output.ndim == 1 else np.concatenate
            output = join([np.atleast_1d(term.input) for term in terms])
            target = np.concatenate([np.ravel(term.target) for term in terms])
            target = target.reshape(output.shape) if target.size == output.size else target
        if not self._for_classification:
            estimates, targets = _columns(as_real(output, np.dtype(np.float64)), target)
            return Values(estimates, targets)
        if self._has_classes:
            return self._classes(output, target, is_wrapped=terms[0].criterion is not self.criterion)
        scores, targets = _columns(as_real(output), target)
        return Answers(scores, targets > 0.5, threshold_of(self.criterion))

    def _classes(self, output: Array, target: Array, is_wrapped: bool) -> Classes:
        criterion = self.criterion
        rows = self._as_rows(output, is_wrapped)
        if target.size == len(rows) and has_labels(criterion):
            if isinstance(criterion, nn.ClassSimplexCriterion):  # its input is a point, and the nearest corner wins
                rows = criterion.getPredictions(rows)
            ignored = getattr(criterion, "ignoreIndex", None)
            labels = as_indices(target, rows.shape[1], criterion.zeroBased, ignored=ignored).ravel()
        elif target.size == output.size and isinstance(criterion, (nn.ClassNLLCriterion, *_OF_DISTRIBUTIONS)):
            labels = self._as_rows(target.reshape(output.shape), is_wrapped).argmax(1)
        else:
            found = f"an output of {output.shape} and a target of {target.shape}"
            raise Unreadable(f"expected one label for each set of scores, got {found}")
        return Classes(contiguous(as_real(rows)), labels)

    def _as_rows(self, scores: Array, is_wrapped: bool) -> Array:
        """A row for each label. Unless the criterion says, classes follow the batch, or in a wrapper come last."""
        criterion = self.criterion
        if isinstance(criterion, AlongClasses) and not is_wrapped:
            axis = criterion._class_axis(scores.shape)
            scores = scores if axis == scores.ndim - 1 else np.moveaxis(scores, axis, -1)
        elif scores.ndim > 2 and not is_wrapped and has_labels(criterion):
            scores = np.moveaxis(scores, 1, -1)
        return scores if scores.ndim == 2 else scores.reshape(-1, scores.shape[-1])


def _columns(output: Array, target: Array) -> tuple[Array, Array]:
    """Both as matrices. Only a batch of vectors has several columns: all the elements of maps count as one."""
    if output.size != target.size:
        raise Unreadable(f"expected a target of the output's shape {output.shape}, got {target.shape}")
    shape = output.shape if output.ndim == 2 else (output.size, 1)
    return output.reshape(shape), paired(output, target).reshape(shape)
