"""Sources of batches. Any epoch's can be made again from any position, which is what resuming needs."""

import itertools
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, TypeAlias

import numpy as np

from .._kernels.arrays import shape_of
from .._trees import arrays_in
from .._types import Activity, Array
from ..nn._core.arguments import whole
from .team import Team

# An input, its target, and how many samples they hold. One rank's share of a batch may hold none.
Batch: TypeAlias = tuple[Activity, Activity, int]


class Source:
    """The batches of one rank."""

    #: The number of this rank's samples, and of steps in an epoch, where they are known.
    samples: int | None = None
    steps: int | None = None
    #: Whether an epoch lasts until no rank has a sample left.
    is_open_ended = False

    def __init__(self, team: Team, sharded: bool) -> None:
        self.team, self.sharded = team, sharded

    def connect(self) -> None:
        """Learn what depends on the other ranks' data. Every rank calls it."""

    def batches(self, epoch: int = 0, start: int = 0, seed: int | None = None) -> Iterator[Batch]:
        """An epoch from its batch number `start`, shuffled if there is a `seed`."""
        raise NotImplementedError

    def _share(self, count: int) -> slice:
        rank, ranks = (0, 1) if self.sharded else (self.team.rank, self.team.size)
        return slice(count * rank // ranks, count * (rank + 1) // ranks)


class Arrays(Source):
    """Arrays, or tables of them, with a sample in each row. Only one batch at a time is read or converted."""

    samples: int
    steps: int

    def __init__(self, x: Any, y: Any, batch_size: int, team: Team, sharded: bool, rows: Array | None = None) -> None:
        super().__init__(team, sharded)
        self.x, self.y, self.batch_size = as_data(x), as_data(y), whole("batch_size", batch_size, 1)
        self.rows = rows  # the samples to use, if not all
        self.samples = count_samples(self.x, self.y) if rows is None else len(rows)
        if not self.samples and not sharded:
            raise ValueError("expected at least one sample, got none")

    def hold_out(self, fraction: float, seed: int) -> "Arrays":
        """Move a random part of the samples into a source of their own."""
        count = round(fraction * self.samples)
        if not 0 < count < self.samples:
            raise ValueError(f"expected a validation fraction that splits {self.samples} samples, got {fraction}")
        order = np.random.default_rng(seed).permutation(self.samples)
        self.rows, self.samples = np.sort(order[count:]), self.samples - count
        return Arrays(self.x, self.y, self.batch_size, self.team, self.sharded, np.sort(order[:count]))

    def connect(self) -> None:
        everyone = sum(self.team.gather(self.samples)) if self.sharded else self.samples
        self.steps = math.ceil(everyone / self.batch_size)

    def batches(self, epoch: int = 0, start: int = 0, seed: int | None = None) -> Iterator[Batch]:
        order = np.arange(self.samples) if self.rows is None else self.rows
        if seed is not None:
            order = np.random.default_rng([seed, 1, epoch, self.team.rank if self.sharded else 0]).permutation(order)
        size = self.batch_size
        for step in range(start, self.steps):
            if self.sharded:  # shards of any length last the whole epoch
                chosen = order[self.samples * step // self.steps : self.samples * (step + 1) // self.steps]
            else:
                chosen = order[step * size : (step + 1) * size]
                if self.team.size > 1:
                    chosen = chosen[self._share(len(chosen))]
            yield take(self.x, chosen), take(self.y, chosen), len(chosen)


class Stream(Source):
    """An iterable of ``(input, target)``, or a function from the epoch's number to one."""

    def __init__(self, batches: Iterable[Any] | Callable[[int], Any], epochs: int, team: Team, sharded: bool) -> None:
        super().__init__(team, sharded)
        if not isinstance(batches, Iterable) and not callable(batches):
            raise TypeError(f"expected an iterable of (input, target), or a function, got {type(batches).__name__}")
        if isinstance(batches, Iterator) and epochs > 1:
            advice = "pass a list, or a function from the epoch's number to an iterator"
            raise TypeError(f"an iterator of batches is spent after one epoch, and {epochs} are asked for; {advice}")
        self.given, self.is_open_ended = batches, sharded
        self.steps = len(batches) if isinstance(batches, Sized) and not sharded else None

    def batches(self, epoch: int = 0, start: int = 0, seed: int | None = None) -> Iterator[Batch]:
        for pair in itertools.islice(
            self.given if isinstance(self.given, Iterable) else self.given(epoch), start, None
        ):
            if not isinstance(pair, (list, tuple)) or len(pair) != 2:
                raise TypeError(f"expected each batch to be a pair (input, target), got {type(pair).__name__}")
            x, y = map(as_data, pair)
            count = count_samples(x, y)
            share = self._share(count)
            yield take(x, share), take(y, share), len(range(count)[share])


def source_of(x: Any, y: Any, batches: Any, batch_size: int, epochs: int, team: Team, sharded: bool) -> Source:
    if (x is None) == (batches is None) or (x is None and y is not None):
        raise TypeError("expected either x and y, or batches")
    sharded = sharded and team.size > 1
    return Arrays(x, y, batch_size, team, sharded) if batches is None else Stream(batches, epochs, team, sharded)


def as_data(value: Any) -> Activity:
    """Read-only views, so that no layer works in place on the caller's data. A memory map stays on its disk."""
    if value is None:
        return None
    if isinstance(value, (list, tuple)) and type(shape_of(value)) is list:
        return [as_data(item) for item in value]
    array = np.asarray(value).view()
    if not array.ndim:
        raise TypeError(f"expected an array with a sample in each row, got {type(value).__name__} {value!r:.40}")
    array.flags.writeable = False
    return array


def count_samples(x: Activity, y: Activity = None) -> int:
    inputs, targets = ([len(array) for array in arrays_in(value)] for value in (x, y))
    if not inputs or len({*inputs, *targets}) > 1:
        found = f"{reprlib.repr(inputs)} in x" + (f" and {reprlib.repr(targets)} in y" if targets else "")
        if len(inputs) in targets:
            found += "; a list of arrays is a table, so np.stack a list of samples"
        raise ValueError(f"expected the same number of samples in every array, got {found}")
    return inputs[0]


def take(data: Activity, rows: Array | slice) -> Activity:
    if type(data) is list:
        return [take(item, rows) for item in data]
    if data is None:
        return None
    # `take` is quicker for short rows, but would first copy the whole of an array that has gaps.
    if type(rows) is np.ndarray and data.flags.c_contiguous and data.flags.aligned:
        return data.take(rows, 0)
    return data[rows]
