"""A loss as a sum of terms, each a total over the samples that is divided by numbers of its own.

This is how the losses of several batches, or of the ranks' shares of one, add up to what one ``forward`` over all their
samples would give. Take ``MultiCriterion().add(CrossEntropyCriterion([1, 9])).add(MSECriterion())``: its first term is
divided by the sum of the labels' weights, and its second by the number of samples. No single weight for each batch is
right for both, so totals and divisors are added up term by term, and divided at the end.

A plain criterion is one term, and gives its divisor in `getDivisor`. A `CriterionWrapper` has the terms of its parts.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

from ..._kernels.arrays import as_real
from ..._names import is_built_in
from ..._trees import map_leaves
from ..._types import Activity
from ...ops._compute import scaled
from .criterion import Criterion
from .errors import REFUSALS, name_layer

#: The path to a term: (number of parts or steps, position among them) for each wrapper on the way, joined up.
Place: TypeAlias = tuple[int, ...]
#: A factor on each term's gradient. None leaves the gradient as ``backward`` gives it.
Scales: TypeAlias = dict[Place, float] | None


@dataclass(slots=True)
class Term:
    """One term of one batch's loss, with the criterion that computed it and what that was given."""

    place: Place
    loss: float
    #: What the term's total was divided by: nothing for a sum, and several numbers for a mean of means.
    divisors: tuple[float, ...]
    criterion: Criterion
    input: Activity
    target: Activity


class CriterionWrapper(Criterion):
    """A criterion that is made of others."""

    def _criteria(self) -> list[Criterion]:
        """The criteria directly inside."""
        raise NotImplementedError

    def _terms(self, input: Activity, target: Activity, samples: int, place: Place) -> list[Term]:
        """A forward pass that keeps the terms apart. Their losses add up to the result of `updateOutput`."""
        raise NotImplementedError

    def _gradient(self, input: Activity, target: Activity, scales: Scales, place: Place) -> Activity:
        raise NotImplementedError

    def _needs_forward(self) -> bool:
        return any(map(needs_forward, self._criteria()))

    def updateGradInput(self, input: Activity, target: Activity) -> Activity:
        return self._gradient(input, target, None, ())


def needs_forward(criterion: Criterion) -> bool:
    """Whether backward may rely on the latest forward, as that of a user's criterion may."""
    return not is_built_in(type(criterion)) or (isinstance(criterion, CriterionWrapper) and criterion._needs_forward())


@functools.lru_cache
def splits_into_terms(cls: type) -> bool:
    """A user's subclass of a wrapper is one term if it redefines a pass, since splitting it would go around that."""
    own = {name for base in cls.__mro__ if not is_built_in(base) for name in vars(base)}
    passes = {"forward", "backward", "updateOutput", "updateGradInput", "getDivisor"}
    return issubclass(cls, CriterionWrapper) and not own & passes


def forward_terms(criterion: Any, input: Activity, target: Activity, samples: int, place: Place = ()) -> list[Term]:
    """Run the criterion forward on a batch of `samples`, and return its terms."""
    if not splits_into_terms(criterion.__class__):
        loss = criterion.forward(input, target)
        divisor = criterion.getDivisor(input, target, samples)
        if divisor is not None and not 0 <= divisor < math.inf:
            raise ValueError(f"{criterion._label()}: expected a finite divisor of at least 0, got {divisor}")
        return [Term(place, loss, () if divisor is None else (float(divisor),), criterion, input, target)]
    try:
        terms = criterion._terms(input, target, samples, place)
    except REFUSALS as error:
        name_layer(error, criterion)
        raise
    criterion.output = float(sum(term.loss for term in terms))
    return terms


def backward_terms(criterion: Any, input: Activity, target: Activity, scales: Scales, place: Place = ()) -> Activity:
    """Run the criterion backward, with each term's gradient multiplied by its scale."""
    if scales is None:
        return criterion.backward(input, target)
    if not splits_into_terms(criterion.__class__):
        return times(criterion.backward(input, target), scales[place])
    criterion.gradInput = criterion._gradient(input, target, scales, place)
    return criterion.gradInput


def weighted(terms: list[Term], weight: float) -> list[Term]:
    for term in terms:
        term.loss *= weight
    return terms


def times(gradient: Activity, factor: float) -> Activity:
    if factor == 1:
        return gradient
    return map_leaves(lambda array: None if array is None else scaled(as_real(array), factor), gradient)


class LossSums:
    """The terms of any number of batches, added up."""

    def __init__(self, states: Iterable[dict[str, Any]] = ()) -> None:
        """Start from the sum of some results of `state`."""
        self.samples: float = 0
        self._sums: dict[Place, list[float]] = {}  # a term's total, then each of its divisors
        # How many samples came to a wrapper when it had so many parts. The keys are places that end in that number.
        self._reached: defaultdict[Place, float] = defaultdict(int)
        for state in states:
            self.samples += state["samples"]
            for wrapper, samples in state["reached"]:
                self._reached[wrapper] += samples
            for place, (total, *divisors) in state["sums"]:
                self._add_term(place, total, divisors)

    def state(self) -> dict[str, Any]:
        """Plain values, for a checkpoint or another rank."""
        return {"samples": self.samples, "sums": list(self._sums.items()), "reached": list(self._reached.items())}

    def add(self, terms: list[Term], samples: float, weight: float = 1) -> None:
        """Add a batch, as if it came `weight` times."""
        self.samples += weight * samples
        for term in terms:
            divisors = term.divisors if weight == 1 else [weight * divisor for divisor in term.divisors]
            self._add_term(term.place, weight * term.loss * math.prod(term.divisors), divisors)
        if terms and terms[0].place:
            for wrapper in {term.place[:end] for term in terms for end in range(1, len(term.place), 2)}:
                self._reached[wrapper] += weight * samples

    def _add_term(self, place: Place, total: float, divisors: Any) -> None:
        sums = self._sums.get(place)
        if sums is None:
            self._sums[place] = [total, *divisors]
        elif len(sums) == 2 and len(divisors) == 1:  # the usual case, which `fit` meets at every step
            sums[0] += total
            sums[1] += divisors[0]
        else:
            sums[:] = map(sum, itertools.zip_longest(sums, (total, *divisors), fillvalue=0))

    def total(self) -> float:
        """What one forward pass over all the samples would give."""
        return float(sum(self._sums[place][0] / divisor for place, divisor in self._divisors().items()))

    def mean(self) -> float:
        """The total, or if the loss is a plain sum, that for each sample."""
        is_sum = all(len(sums) == 1 for sums in self._sums.values())
        return self.total() / self.samples if is_sum else self.total()

    def single_term(self) -> tuple[float, float]:
        """The total and the divisor of a loss that has one term. A plain sum has the divisor 0."""
        total, *divisors = self._sums.get((), [0])
        return total, divisors[0] if divisors else 0

    def weight(self) -> float:
        """The weight of `mean` in an average with the means of other samples."""
        return self._sums[()][1] if len(self._sums.get((), ())) == 2 else self.samples

    def scales(self, terms: list[Term]) -> dict[Place, float]:
        """For one of the batches that were added: the factors that make its terms its part of the total."""
        divisors = self._divisors()
        return {term.place: math.prod(term.divisors) / divisors[term.place] for term in terms}

    def _divisors(self) -> dict[Place, float]:
        """What divides each total. It is infinite for a term in which no label counted, whose loss is 0.

        Sequences of different lengths could never be one batch. Each length's mean counts for its part of the samples.
        """
        at_any_length: defaultdict[Place, float] = defaultdict(int)
        for wrapper, samples in self._reached.items():
            at_any_length[wrapper[:-1]] += samples
        found = {}
        for place, (_, *divisors) in self._sums.items():
            ends = range(1, len(place), 2) if divisors else ()
            part = math.prod(self._reached[place[:end]] / at_any_length[place[: end - 1]] for end in ends)
            found[place] = math.prod(divisors) / part or math.inf
        return found
