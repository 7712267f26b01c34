"""The loss of one batch, in a form that adds up with those of other batches and ranks.

A sample of weight 2 counts as if it were in the batch twice: in each term's total, and in its divisors. That works for
any criterion by running it once for each distinct weight, on the samples that have it. The commonest criteria have a
quicker way, which takes the loss of each sample.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import nn
from .._kernels.arrays import as_real, shape_of
from .._names import is_built_in
from .._trees import arrays_in, map_leaves
from .._types import Activity, Array
from ..nn._core.arguments import as_indices
from ..nn._core.terms import (
    LossSums,
    Place,
    Term,
    backward_terms,
    forward_terms,
    needs_forward,
    splits_into_terms,
    times,
)
from ..nn._criteria.combined import CriterionList
from ..nn._criteria.pointwise import PointwiseCriterion
from ..ops._compute import elementwise, elementwise_sum, softmax, zeros
from .batches import Batch, take


def has_one_divisor(criterion: Any) -> bool:
    """Whether the loss is one total over at most one divisor, which can then be applied after the backward pass."""
    if not splits_into_terms(criterion.__class__):
        return True
    if isinstance(criterion, (CriterionList, nn.TimeDistributedCriterion)):
        return False
    # A wrapper may divide a sum by a number of its own.
    return all(has_one_divisor(inner) and getattr(inner, "sizeAverage", True) for inner in criterion._criteria())


class BatchLoss:
    """The criterion's forward pass on the model's `output` for a batch."""

    def __init__(self, criterion: nn.Criterion, output: Activity, batch: Batch) -> None:
        self.criterion, self.output, self.batch = criterion, output, batch
        #: Those of the whole batch, without its weights.
        self.terms = forward_terms(criterion, output, batch.y, batch.samples)

    def add_to(self, sums: LossSums) -> None:
        sums.add(self.terms, self.batch.samples)

    def gradient(self, whole: LossSums | None) -> Activity:
        """This batch's part in the gradient of the loss `whole`, or for None the gradient of its undivided totals."""
        return backward_terms(self.criterion, self.output, self.batch.y, _scales(self.terms, whole))


class _Subset(NamedTuple):
    """Samples that go through the criterion together. They have one weight, or else one each."""

    rows: Array
    output: Activity
    target: Activity
    terms: list[Term]
    weight: Any


class WeightedLoss(BatchLoss):
    def __init__(self, criterion: nn.Criterion, output: Activity, batch: Batch) -> None:
        super().__init__(criterion, output, batch)
        weights: Any = batch.weights
        counted = np.flatnonzero(weights)
        if (weights == weights[0]).all():
            self._subsets = [self._subset(counted, float(weights[0]))] if len(counted) else []
        elif any(array.shape[:1] != (batch.samples,) for array in arrays_in(output)):
            raise ValueError(
                f"sample_weight needs an output for each of {batch.samples} samples, got {shape_of(output)}"
            )
        elif _has_losses_of_samples(criterion, output, batch.y):
            self._subsets = [self._subset(counted, weights[counted])]
        else:
            distinct = np.unique(weights[counted]).tolist()
            self._subsets = [self._subset(np.flatnonzero(weights == weight), weight) for weight in distinct]

    def _subset(self, rows: Array, weight: Any) -> _Subset:
        if len(rows) == self.batch.samples:
            return _Subset(rows, self.output, self.batch.y, self.terms, weight)
        output, target = take(map_leaves(np.asarray, self.output), rows), take(self.batch.y, rows)
        return _Subset(rows, output, target, forward_terms(self.criterion, output, target, len(rows)), weight)

    def add_to(self, sums: LossSums) -> None:
        for subset in self._subsets:
            if isinstance(subset.weight, float):
                sums.add(subset.terms, len(subset.rows), subset.weight)
            else:
                sums.add([_with_weights(subset.terms[0], subset.weight)], float(subset.weight.sum()))

    def gradient(self, whole: LossSums | None) -> Activity:
        if len(self._subsets) == 1 and len(self._subsets[0].rows) == self.batch.samples:
            return self._gradient_of(self._subsets[0], whole)
        gradient = map_leaves(lambda array: zeros(array.shape, as_real(array).dtype), self.output)
        for subset in self._subsets:
            if needs_forward(self.criterion):
                self.criterion.forward(subset.output, subset.target)

            def fill(place: Array, part: Array | None, rows: Array = subset.rows) -> None:
                place[rows] = 0 if part is None else part

            map_leaves(fill, gradient, self._gradient_of(subset, whole))
        return gradient

    def _gradient_of(self, subset: _Subset, whole: LossSums | None) -> Activity:
        scales = _scales(subset.terms, whole)
        if isinstance(subset.weight, float):
            scales = {place: scale * subset.weight for place, scale in scales.items()}
            return backward_terms(self.criterion, subset.output, subset.target, scales)
        gradient = self.criterion.backward(subset.output, subset.target)
        return elementwise("multiply", gradient, _for_rows_of(gradient, subset.weight * scales[()]))


def batch_loss(criterion: nn.Criterion, output: Activity, batch: Batch) -> BatchLoss:
    return (BatchLoss if batch.weights is None else WeightedLoss)(criterion, output, batch)


def _scales(terms: list[Term], whole: LossSums | None) -> dict[Place, float]:
    return {term.place: math.prod(term.divisors) for term in terms} if whole is None else whole.scales(terms)


def _for_rows_of(array: Array, weights: Array) -> Array:
    return weights.astype(array.dtype).reshape(-1, *[1] * (array.ndim - 1))


def _has_losses_of_samples(criterion: Any, output: Activity, target: Activity) -> bool:
    """Whether `_with_weights` knows this criterion's formula."""
    cls = type(criterion)
    if cls in (nn.ClassNLLCriterion, nn.CrossEntropyCriterion):
        has_labels = np.ndim(output) == 2 and np.size(target) == len(output) < np.size(output)
        if has_labels and cls is nn.CrossEntropyCriterion:
            return not criterion.labelSmoothing and criterion._class_axis(output.shape) == 1
        return has_labels
    return is_built_in(cls) and cls.updateOutput is PointwiseCriterion.updateOutput


def _with_weights(term: Term, weights: Array) -> Term:
    """The term as it would be if each sample came as often as its weight says."""
    criterion: Any = term.criterion
    if isinstance(criterion, PointwiseCriterion):
        x, *others = criterion._operands(term.input, term.target)
        losses = elementwise(criterion._loss, x, *others, settings=criterion._settings())
        if (of_elements := criterion._weights_for(x)) is not None:
            elementwise("multiply", losses, of_elements, out=losses)
        total = elementwise_sum("multiply", losses, _for_rows_of(losses, weights))
        total *= criterion._factor(x) * math.prod(term.divisors)
    else:
        x = as_real(term.input)
        labels = as_indices(term.target, x.shape[1], criterion.zeroBased, ignored=criterion.ignoreIndex).ravel()
        rows = np.flatnonzero(labels >= 0)
        weights = weights[rows] * (1 if criterion.weights is None else np.asarray(criterion.weights)[labels[rows]])
        chosen = (softmax(x, 1, True) if criterion._takes_scores else x)[rows, labels[rows]]
        total = -elementwise_sum("multiply", chosen, _for_rows_of(chosen, weights))
    if not term.divisors:
        return replace(term, loss=total)
    divisor = float(weights.sum())
    return replace(term, loss=total / (divisor or 1), divisors=(divisor,))


class WeightsInTarget(nn.Criterion):
    """The estimators' weighted loss. The target is ``[target, weights]``, whose mean over all the data is 1.

    A batch counts for the mean of its weights, so that the steps follow the gradient of the whole data's loss even if
    many batches lack the few heavy samples.
    """

    def __init__(self, inner: nn.Criterion) -> None:
        self.inner = inner

    def updateOutput(self, input: Activity, target: Activity) -> float:
        values, weights = target
        self._loss, self._sums = WeightedLoss(self.inner, input, Batch(None, values, len(weights), weights)), LossSums()
        self._loss.add_to(self._sums)
        self._factor = float(weights.mean())
        if not any(term.divisors for term in self._loss.terms):  # a sum has the weights' size in it already
            self._factor = 1
        return self._factor * self._sums.total()

    def updateGradInput(self, input: Activity, target: Activity) -> Activity:
        return times(self._loss.gradient(self._sums), self._factor)
