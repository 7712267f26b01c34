"""Sources of batches. Any epoch's can be made again from any position, which is what resuming needs."""

import itertools
import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from .._checks import whole
from .._trees import leaves, map_arrays
from .._types import Activity, Array
from .batches import Batch, as_batch, is_sparse
from .distributed import ProcessGroup

Transform: TypeAlias = Callable[[tuple[Activity, Activity], np.random.Generator], tuple[Activity, Activity]]

# A checksum reads about this much of each array, or so many batches of a list, so that large data stays on its disk.
_CHECKSUM_BYTES = 4 << 20
_CHECKSUM_BATCHES = 8


@dataclass(frozen=True)
class Batching:
    """How data becomes the batches of each step."""

    group: ProcessGroup
    sharded: bool
    batch_size: int
    seed: int = 0
    shuffle: bool = False
    accumulate: int = 1
    transforms: Sequence[Transform] = ()

    def for_scoring(self) -> "Batching":
        return replace(self, shuffle=False, accumulate=1, transforms=())


class BatchSource:
    """The batches of one rank."""

    #: The number of this rank's samples, and of steps in an epoch, where they are known.
    samples: int | None = None
    steps: int | None = None
    #: Whether an epoch lasts until no rank has a sample left.
    is_open_ended = False

    def __init__(self, batching: Batching) -> None:
        self.batching, self.group = batching, batching.group
        self.sharded = batching.sharded and self.group.size > 1
        self._shard = self.group.rank if self.sharded else 0

    def count_steps(self) -> None:
        """Find `steps`, which may depend on the other ranks' data. Every rank calls it."""

    def batches(self, epoch: int = 0, start: int = 0) -> Iterator[list[Batch]]:
        """An epoch from its step number `start`. Each step has the batches whose gradients it adds up."""
        raise NotImplementedError

    def checksum(self) -> str | None:
        """A text that tells this data from other data, if it can be read without using it up. Every rank calls it."""
        parts = [leaf.data if is_sparse(leaf) else leaf for leaf in leaves(self._data_to_check())]
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        own = f"{_checksum(arrays):08x}" if arrays else ""
        return ("+".join(self.group.allgather(own)) if self.sharded else own) or None

    def _data_to_check(self) -> Any:
        raise NotImplementedError

    def _shares(self, count: int, parts: int = 1) -> list[slice]:
        """This rank's rows in each of `parts` even parts of a batch of `count`."""
        rank, ranks = (0, 1) if self.sharded else (self.group.rank, self.group.size)
        pieces = parts * ranks
        return [slice(count * i // pieces, count * (i + 1) // pieces) for i in range(rank, pieces, ranks)]

    def _transformed(self, batch: Batch, epoch: int, position: int) -> Batch:
        """The generator depends on the batch's place alone, so ranks and resumed runs draw the same numbers."""
        if not self.batching.transforms or not batch.samples:
            return batch
        # The 3 keeps it apart from the generators that shuffle, and from those of the layers.
        rng = np.random.default_rng([self.batching.seed, 3, epoch, position, self._shard])
        pair = tuple(map_arrays(lambda array: np.require(array, requirements="W"), [batch.x, batch.y]))
        for transform in self.batching.transforms:
            pair = transform(pair, rng)
            if not isinstance(pair, (list, tuple)) or len(pair) != 2:
                raise TypeError(f"expected transform to return a pair (input, target), got {type(pair).__name__}")
            if pair[1] is rng:
                raise TypeError("expected transform to take (batch, rng), where batch is the pair (input, target)")
        return as_batch(pair[0], pair[1], batch.weights)


class ArraySource(BatchSource):
    """Arrays, or tables of them, with a sample in each row. Only one step's rows at a time are read or converted."""

    samples: int
    steps: int

    def __init__(self, data: Batch, batching: Batching, rows: Array | None = None) -> None:
        super().__init__(batching)
        self.data, self.rows = data, rows  # the samples to use, if not all
        self.samples = data.samples if rows is None else len(rows)
        self._step_size = whole("batch_size", batching.batch_size, 1) * batching.accumulate
        if not self.samples and not self.sharded:
            raise ValueError("expected at least one sample, got none")
        if data.weights is not None and not self.sharded and not data.weights.any():
            raise ValueError("expected at least one sample_weight above 0")

    def hold_out(self, fraction: float) -> "ArraySource":
        """Move a random part of the samples into a source of their own."""
        count = round(fraction * self.samples)
        if not 0 < count < self.samples:
            raise ValueError(f"expected a validation fraction that splits {self.samples} samples, got {fraction}")
        order = np.random.default_rng(self.batching.seed).permutation(self.samples)
        self.rows, self.samples = np.sort(order[count:]), self.samples - count
        return ArraySource(self.data, self.batching.for_scoring(), np.sort(order[:count]))

    def _data_to_check(self) -> Any:
        return self.data

    def count_steps(self) -> None:
        on_all_ranks = sum(self.group.allgather(self.samples)) if self.sharded else self.samples
        self.steps = math.ceil(on_all_ranks / self._step_size)

    def batches(self, epoch: int = 0, start: int = 0) -> Iterator[list[Batch]]:
        batching, size = self.batching, self._step_size
        order = np.arange(self.samples) if self.rows is None else self.rows
        if batching.shuffle:
            order = np.random.default_rng([batching.seed, 1, epoch, self._shard]).permutation(order)
        for step in range(start, self.steps):
            if self.sharded:  # shards of any length last the whole epoch
                chosen = order[self.samples * step // self.steps : self.samples * (step + 1) // self.steps]
                parts = batching.accumulate
            else:
                chosen = order[step * size : (step + 1) * size]
                parts = math.ceil(len(chosen) / batching.batch_size)
            if batching.transforms:  # they may mix samples, so they get the step's batch before it is divided
                batch = self._transformed(self.data.part(chosen), epoch, step)
                yield [batch.part(share) for share in self._shares(batch.samples, parts)]
            elif parts == self.group.size == 1:
                yield [self.data.part(chosen)]
            else:
                yield [self.data.part(chosen[share]) for share in self._shares(len(chosen), parts)]


class IterableSource(BatchSource):
    """An iterable of ``(input, target)`` or ``(input, target, weights)``, or a function from the epoch to one."""

    def __init__(self, batches: Iterable[Any] | Callable[[int], Any], batching: Batching, epochs: int) -> None:
        super().__init__(batching)
        if not isinstance(batches, Iterable) and not callable(batches):
            raise TypeError(f"expected an iterable of (input, target), or a function, got {type(batches).__name__}")
        if isinstance(batches, Iterator) and epochs > 1:
            advice = "pass a list, or a function from the epoch's number to an iterator"
            raise TypeError(f"an iterator of batches is spent after one epoch, and {epochs} are asked for; {advice}")
        self.given, self.is_open_ended = batches, self.sharded
        if isinstance(batches, Sized) and not self.sharded:
            self.steps = math.ceil(len(batches) / batching.accumulate)

    def _data_to_check(self) -> Any:
        return self.given[:_CHECKSUM_BATCHES] if isinstance(self.given, (list, tuple)) else []

    def batches(self, epoch: int = 0, start: int = 0) -> Iterator[list[Batch]]:
        count = self.batching.accumulate
        given = enumerate(self.given if isinstance(self.given, Iterable) else self.given(epoch))
        rest = (self._read(item, epoch, position) for position, item in itertools.islice(given, start * count, None))
        # A step's batches are held together, and the iterable may fill the same arrays again for the next one.
        rest = rest if count == 1 else (Batch(*map_arrays(np.copy, batch)) for batch in rest)
        while parts := list(itertools.islice(rest, count)):
            # Every shard must count the same number of forward passes.
            yield parts + [Batch(None, None, 0)] * (count - len(parts)) if self.sharded else parts

    def _read(self, item: Any, epoch: int, position: int) -> Batch:
        if not isinstance(item, (list, tuple)) or len(item) not in (2, 3):
            raise TypeError(f"expected each batch to be a pair (input, target), got {type(item).__name__}")
        batch = as_batch(*item)
        if self.batching.transforms:
            batch = self._transformed(batch.part(slice(None)), epoch, position)
        return batch.part(*self._shares(batch.samples))


def source_of(x: Any, y: Any, weights: Any, batches: Any, batching: Batching, epochs: int = 1) -> BatchSource:
    if (x is None) == (batches is None) or (x is None and y is not None):
        raise TypeError("expected either x and y, or batches")
    if batches is None:
        return ArraySource(as_batch(x, y, weights), batching)
    if weights is not None:
        raise TypeError("sample_weight goes with x and y; let each of the batches be (input, target, weights)")
    return IterableSource(batches, batching, epochs)


def _checksum(arrays: list[Array]) -> int:
    """Of the arrays' shapes, and of rows that are spread evenly over each."""
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(str(array.shape).encode(), checksum)
        if array.ndim and not array.dtype.hasobject:
            checksum = zlib.crc32(array[:: 1 + array.nbytes // _CHECKSUM_BYTES].tobytes(), checksum)
    return checksum
