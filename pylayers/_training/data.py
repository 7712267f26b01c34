"""Sources of batches. Any epoch's can be made again from any position, which is what resuming needs."""

import itertools
import math
import reprlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, TypeAlias

import numpy as np

from .._checks import warn, whole
from .._kernels.arrays import shape_of
from .._trees import arrays_in
from .._types import Activity, Array
from .distributed import ProcessGroup

# An input, its target, and how many samples they hold. One rank's share of a batch may hold none.
Batch: TypeAlias = tuple[Activity, Activity, int]

# A checksum reads about this much of each array, or so many batches of a list, so that large data stays on its disk.
_CHECKSUM_BYTES = 4 << 20
_CHECKSUM_BATCHES = 8


class BatchSource:
    """The batches of one rank."""

    #: The number of this rank's samples, and of steps in an epoch, where they are known.
    samples: int | None = None
    steps: int | None = None
    #: Whether an epoch lasts until no rank has a sample left.
    is_open_ended = False

    def __init__(self, group: ProcessGroup, sharded: bool) -> None:
        self.group, self.sharded = group, sharded

    def count_steps(self) -> None:
        """Find `steps`, which may depend on the other ranks' data. Every rank calls it."""

    def batches(self, epoch: int = 0, start: int = 0, seed: int | None = None) -> Iterator[Batch]:
        """An epoch from its batch number `start`, shuffled if there is a `seed`."""
        raise NotImplementedError

    def checksum(self) -> str | None:
        """A text that tells this data from other data, if it can be read without using it up. Every rank calls it."""
        arrays = self._arrays_to_check()
        own = f"{_checksum(arrays):08x}" if arrays else ""
        return ("+".join(self.group.allgather(own)) if self.sharded else own) or None

    def _arrays_to_check(self) -> list[Array]:
        raise NotImplementedError

    def _share(self, count: int) -> slice:
        """This rank's rows in a batch of `count`."""
        rank, ranks = (0, 1) if self.sharded else (self.group.rank, self.group.size)
        return slice(count * rank // ranks, count * (rank + 1) // ranks)


class ArraySource(BatchSource):
    """Arrays, or tables of them, with a sample in each row. Only one batch at a time is read or converted."""

    samples: int
    steps: int

    def __init__(
        self, x: Any, y: Any, batch_size: int, group: ProcessGroup, sharded: bool, rows: Array | None = None
    ) -> None:
        super().__init__(group, sharded)
        self.x, self.y, self.batch_size = as_data(x), as_data(y), whole("batch_size", batch_size, 1)
        self.rows = rows  # the samples to use, if not all
        self.samples = count_samples(self.x, self.y) if rows is None else len(rows)
        if not self.samples and not sharded:
            raise ValueError("expected at least one sample, got none")

    def hold_out(self, fraction: float, seed: int) -> "ArraySource":
        """Move a random part of the samples into a source of their own."""
        count = round(fraction * self.samples)
        if not 0 < count < self.samples:
            raise ValueError(f"expected a validation fraction that splits {self.samples} samples, got {fraction}")
        order = np.random.default_rng(seed).permutation(self.samples)
        self.rows, self.samples = np.sort(order[count:]), self.samples - count
        return ArraySource(self.x, self.y, self.batch_size, self.group, self.sharded, np.sort(order[:count]))

    def _arrays_to_check(self) -> list[Array]:
        return arrays_in([self.x, self.y])

    def count_steps(self) -> None:
        on_all_ranks = sum(self.group.allgather(self.samples)) if self.sharded else self.samples
        self.steps = math.ceil(on_all_ranks / self.batch_size)

    def batches(self, epoch: int = 0, start: int = 0, seed: int | None = None) -> Iterator[Batch]:
        order = np.arange(self.samples) if self.rows is None else self.rows
        if seed is not None:
            order = np.random.default_rng([seed, 1, epoch, self.group.rank if self.sharded else 0]).permutation(order)
        size = self.batch_size
        for step in range(start, self.steps):
            if self.sharded:  # shards of any length last the whole epoch
                chosen = order[self.samples * step // self.steps : self.samples * (step + 1) // self.steps]
            else:
                chosen = order[step * size : (step + 1) * size]
                if self.group.size > 1:
                    chosen = chosen[self._share(len(chosen))]
            yield take(self.x, chosen), take(self.y, chosen), len(chosen)


class IterableSource(BatchSource):
    """An iterable of ``(input, target)``, or a function from the epoch's number to one."""

    def __init__(
        self, batches: Iterable[Any] | Callable[[int], Any], epochs: int, group: ProcessGroup, sharded: bool
    ) -> None:
        super().__init__(group, sharded)
        if not isinstance(batches, Iterable) and not callable(batches):
            raise TypeError(f"expected an iterable of (input, target), or a function, got {type(batches).__name__}")
        if isinstance(batches, Iterator) and epochs > 1:
            advice = "pass a list, or a function from the epoch's number to an iterator"
            raise TypeError(f"an iterator of batches is spent after one epoch, and {epochs} are asked for; {advice}")
        self.given, self.is_open_ended = batches, sharded
        self.steps = len(batches) if isinstance(batches, Sized) and not sharded else None

    def _arrays_to_check(self) -> list[Array]:
        return arrays_in(self.given[:_CHECKSUM_BATCHES]) if isinstance(self.given, (list, tuple)) else []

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


def source_of(
    x: Any, y: Any, batches: Any, batch_size: int, epochs: int, group: ProcessGroup, sharded: bool
) -> BatchSource:
    if (x is None) == (batches is None) or (x is None and y is not None):
        raise TypeError("expected either x and y, or batches")
    sharded = sharded and group.size > 1
    return (
        ArraySource(x, y, batch_size, group, sharded)
        if batches is None
        else IterableSource(batches, epochs, group, sharded)
    )


def as_data(value: Any) -> Activity:
    """Read-only views, so that no layer works in place on the caller's data. A memory map stays on its disk."""
    if value is None:
        return None
    if isinstance(value, (list, tuple)) and type(shape_of(value)) is list:
        return [as_data(item) for item in value]
    array = np.asarray(value).view()
    if array.dtype == object and _is_numeric_frame(value):
        array = value.to_numpy(np.float64, na_value=np.nan).view()
    elif type(value) is not np.ndarray and np.ma.is_masked(value):
        warn("the mask of a masked array is ignored, and the values under it are used; fill or drop them")
    if not array.ndim:
        raise TypeError(f"expected an array with a sample in each row, got {type(value).__name__} {value!r:.40}")
    array.flags.writeable = False
    return array


def _is_numeric_frame(value: Any) -> bool:
    """Whether it is a DataFrame or Series of numbers and booleans. NumPy makes objects of a mixed or nullable one."""
    if not hasattr(value, "to_numpy") or not hasattr(value, "dtypes"):
        return False
    dtypes = list(value.dtypes) if np.ndim(value) == 2 else [value.dtypes]
    dtypes = [dtype.categories.dtype if hasattr(dtype, "categories") else dtype for dtype in dtypes]
    return all(getattr(dtype, "kind", "O") in "biuf" for dtype in dtypes)


def _checksum(arrays: list[Array]) -> int:
    """Of the arrays' shapes, and of rows that are spread evenly over each."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(str(array.shape).encode(), checksum)
        if array.ndim and not array.dtype.hasobject:
            checksum = zlib.crc32(array[:: 1 + array.nbytes // _CHECKSUM_BYTES].tobytes(), checksum)
    return checksum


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
