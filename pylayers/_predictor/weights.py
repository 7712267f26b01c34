"""Packed weights: made once, shared by all shapes and threads, and the only copy in memory.

A product reads its weight in a packed form, so the model's own array would be a second copy. Its pages are therefore
given back to the operating system once it is packed, unless something else reads them. Packing loses nothing, so on the
rare occasions when the model itself is needed again (to describe it for another form of input, to word an error, or to
pickle it) the weights are unpacked into those pages first.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from .._kernels.arrays import address, empty, is_dense
from .._kernels.memory import discard
from .._types import Array
from ..ops._compute import copy, elementwise

# A folded scale beyond these bounds could underflow or overflow, and dividing by it would not bring the weight back.
_REVERSIBLE_SCALES = 1e-12, 1e12


class Packing(NamedTuple):
    """One form of a weight. `pack` fills `size` elements from a C-order weight; `unpack` undoes it, or is None."""

    name: str
    size: int
    pack: Callable[[Array, Array], None]
    unpack: Callable[[Array, Array], None] | None
    takes_transposed: bool = False  # `pack` also reads a matrix in Fortran order, which saves transposing it first


def _copy(source: Array, target: Array) -> None:
    if source.dtype.kind == "f":
        copy(source, target)
    else:
        target[...] = source


class Weight:
    """The rows of `parts` one after another, each times its `scale`. The parts are views of a model's parameters."""

    def __init__(self, parts: Sequence[Array], scale: Array | None) -> None:
        self.parts, self.scale = parts, scale
        self.shape, self.dtype = (sum(map(len, parts)), *parts[0].shape[1:]), parts[0].dtype
        self.forms: weakref.WeakValueDictionary[str, Array] = weakref.WeakValueDictionary()  # that plans are using
        self.lossless: tuple[Packing, Array] | None = None
        self.is_sole_reader = False  # of its parts' memory

    def _rows(self, whole: Array) -> Iterator[tuple[Array, Array, Array | None]]:
        """Each part, with its rows of `whole` and of the scale."""
        start = 0
        for part in self.parts:
            rows, start = slice(start, start + len(part)), start + len(part)
            yield (
                part,
                whole[rows],
                None if self.scale is None else self.scale[rows].reshape(-1, *[1] * (part.ndim - 1)),
            )

    def assemble(self, may_transpose: bool) -> Array:
        first = self.parts[0]
        is_transposed = may_transpose and first.flags.f_contiguous and not first.flags.c_contiguous
        if self.scale is None and len(self.parts) == 1 and (is_transposed or first.flags.c_contiguous):
            return first
        whole = empty(self.shape[::-1], self.dtype).T if is_transposed else empty(self.shape, self.dtype)
        for part, rows, scale in self._rows(whole):
            if scale is None:
                _copy(part, rows)
            else:
                elementwise("multiply", part, scale, out=rows)
        return whole

    def restore(self) -> None:
        """With a scale, an element may come back one unit off in the last place, but packs to the same again."""
        assert self.lossless is not None and self.lossless[0].unpack is not None
        whole = empty(self.shape, self.dtype)
        self.lossless[0].unpack(self.lossless[1], whole)
        for part, rows, scale in self._rows(whole):
            _copy(rows if scale is None else elementwise("quotient", rows, scale, out=rows), part)

    def can_discard(self) -> bool:
        low, high = _REVERSIBLE_SCALES
        reversible = self.scale is None or bool(((low < abs(self.scale)) & (abs(self.scale) < high)).all())
        whole_blocks = all(part.flags.writeable and is_dense(part) for part in self.parts)
        return self.lossless is not None and self.is_sole_reader and reversible and whole_blocks


class Weights:
    """The weights of one Predictor. Its lock must be held. No interrupt can lose a weight."""

    def __init__(self) -> None:
        self._weights: weakref.WeakValueDictionary[Any, Weight] = weakref.WeakValueDictionary()
        self._readers: weakref.WeakKeyDictionary[Any, list[Array]] = weakref.WeakKeyDictionary()
        self._discarded: set[Weight] = set()
        self._users_of_model: list[object] = []

    def get(self, parts: Sequence[Array], scale: Array | None) -> Weight:
        """The same object for the same memory and scale."""
        places = [(address(part), part.shape, part.strides, part.dtype) for part in parts]
        return self._weights.setdefault((*places, None if scale is None else scale.tobytes()), Weight(parts, scale))

    def reserve(self, reader: object, arrays: list[Array]) -> None:
        """Keep these arrays as they are for as long as `reader` lives. Call it inside `model_in_use`."""
        self._readers[reader] = arrays

    def packed(self, weight: Weight, packing: Packing) -> Array:
        if (packed := weight.forms.get(packing.name)) is None:
            self._restore([weight] if weight in self._discarded else [])
            packed = empty((packing.size,), weight.dtype)
            packing.pack(weight.assemble(packing.takes_transposed), packed)
            weight.forms[packing.name] = packed
            if packing.unpack and not weight.lossless:
                weight.lossless = packing, packed
            self._discard([weight])
        return packed

    @contextmanager
    def model_in_use(self) -> Iterator[None]:
        """Inside the block, the model's own parameters hold their values."""
        outer = self._users_of_model
        try:
            self._users_of_model = [*outer, object()]
            self._restore(list(self._discarded))
            yield
        finally:
            self._users_of_model = outer
            weights = list(self._weights.values())
            self._find_sole_readers(weights)
            self._discard(weights)

    def _restore(self, weights: list[Weight]) -> None:
        for weight in weights:
            weight.restore()
            self._discarded.remove(weight)

    def _discard(self, weights: list[Weight]) -> None:
        for weight in weights:
            if not self._users_of_model and weight not in self._discarded and weight.can_discard():
                self._discarded.add(weight)
                for part in weight.parts:
                    discard(part)

    def _find_sole_readers(self, weights: list[Weight]) -> None:
        claims: list[tuple[int, int, Weight | None]]
        claims = [(*_bounds(part), weight) for weight in weights for part in weight.parts]
        claims += [(*_bounds(array), None) for arrays in self._readers.values() for array in arrays]
        shared: set[Weight | None] = set()
        reach, furthest = 0, None
        for start, end, weight in sorted(claims, key=lambda claim: claim[:2]):
            if start < reach:
                shared.update((weight, furthest))
            if end > reach:
                reach, furthest = end, weight
        for weight in weights:
            weight.is_sole_reader = weight not in shared


def _bounds(array: Array) -> tuple[int, int]:
    """The addresses of its first byte, and of the one after its last."""
    spans = np.multiply(np.subtract(array.shape, 1), array.strides) if array.size else np.zeros(0)
    start = address(array)
    return start + int(spans[spans < 0].sum()), start + int(spans[spans > 0].sum()) + array.itemsize
