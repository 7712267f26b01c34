"""An exponential moving average of the weights, and of the running statistics that go with them."""

from collections.abc import Iterator
from contextlib import contextmanager

from .._types import Array
from ..ops._compute import accumulate, copy, scaled
from .running_statistics import RunningStatistics


class MovingAverage:
    """The mean of the values after each step so far, in which the one from `k` steps ago counts ``decay ** k``.

    The initial weights do not count. They would outweigh all the others in a run of under ``1 / (1 - decay)`` steps.
    """

    def __init__(self, decay: float, weights: Array, statistics: RunningStatistics) -> None:
        self.decay, self._weights, self._statistics = decay, weights, statistics
        self.steps = 0
        #: The average of the flat weights, then those of the statistics. It is empty before the first step.
        self.arrays: list[Array] = []

    def _sources(self) -> list[Array]:
        found = [array for mean, variance, _ in self._statistics.normalizations() for array in (mean, variance)]
        return [self._weights, *{id(array): array for array in found}.values()]

    def update(self) -> None:
        self.steps += 1
        if self.steps == 1 or not self.decay:
            self.arrays = [copy(array) for array in self._sources()]
            return
        # Rounded here, so that the two factors add up to exactly 1. Any excess would compound over the steps.
        kept = float(self._weights.dtype.type(1 - (1 - self.decay) / (1 - self.decay**self.steps)))
        for average, array in zip(self.arrays, self._sources(), strict=True):
            accumulate(scaled(average, kept, average), array, 1 - kept)

    def swap(self) -> None:
        """Exchange the model's values with their averages."""
        for average, array in zip(self.arrays, self._sources(), strict=bool(self.arrays)):
            own = copy(array)
            copy(average, array)
            copy(own, average)

    @contextmanager
    def in_model(self) -> Iterator[None]:
        self.swap()
        try:
            yield
        finally:
            self.swap()
