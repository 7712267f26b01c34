"""The base of layers that work on the planes of sequences, images or volumes, with or without a batch."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._graph import Value
from ..._types import Array
from ...ops._window import SAME, Pad
from .arguments import whole, whole_numbers
from .layer import Layer
from .ownership import GRAD_INPUT, OUTPUT

_AXES = {1: "frames", 2: "height, width", 3: "time, height, width"}


class PlanarLayer(Layer):
    """A subclass defines `_forward_planes` and `_backward_planes`, which always see (batch, planes, ...).

    So does its description, `_describe_planes`.
    """

    _refuses_by_shape = True
    _rank: ClassVar[int] = 2  # the number of axes in a plane
    _donates = OUTPUT | GRAD_INPUT

    def _forward_planes(self, x: Array) -> Array:
        raise NotImplementedError

    def _backward_planes(self, x: Array, dy: Array) -> Array:
        raise NotImplementedError

    def _describe_planes(self, x: Value) -> Value:
        raise NotImplementedError

    def _has_planes_last(self) -> bool:
        return self._rank == 1

    def _as_planes(self, x: Any) -> Any:
        batch = x if x.ndim == self._rank + 2 else x[None]
        return batch.transpose(0, -1, *range(1, batch.ndim - 1)) if self._has_planes_last() else batch

    def _as_given(self, planes: Any, given: Any) -> Any:
        batch = planes.transpose(0, *range(2, planes.ndim), 1) if self._has_planes_last() else planes
        return batch if given.ndim == batch.ndim else batch[0]

    def _make_room(self, x: Array) -> None:
        """Drop the previous output, so that the new one can reuse its memory while that is still in the cache.

        Only for the input shape of the previous forward, which cannot be refused: a refusal must leave the layer as it
        was.
        """
        if x.shape == self._input_shape:
            self.output = self._result = self._saved = self._input_shape = None

    def _check_rank(self, x: Any) -> None:
        if not 1 <= x.ndim - self._rank <= 2:
            form = f"{_AXES[self._rank]}, features" if self._has_planes_last() else f"planes, {_AXES[self._rank]}"
            raise ValueError(f"expected an input of shape ([batch,] {form}), got {x.shape}")

    def _forward(self, x: Array) -> Array:
        self._check_rank(x)
        self._make_room(x)
        return self._as_given(self._forward_planes(self._as_planes(x)), x)

    def _describe(self, x: Value) -> Value:
        self._check_rank(x)
        return self._as_given(self._describe_planes(self._as_planes(x)), x)

    def _backward(self, x: Array, dy: Array) -> Array:
        self.gradInput = None
        return self._as_given(self._backward_planes(self._as_planes(x), self._as_planes(dy)), x)

    def _per_axis(self, prefix: str, default: Any = None) -> tuple[Any, ...]:
        """Settings such as kT, kH and kW, in the order of the axes."""
        return tuple([getattr(self, prefix + letter, default) for letter in "THW"[3 - self._rank :]])


def as_pad(name: str, value: Any) -> Pad:
    """The padding of one axis: an amount for both ends, -1 for "same", or a pair of the amounts before and after."""
    if isinstance(value, (tuple, list)):
        before, after = whole_numbers(name, value, 2, 0)
        return before, after
    return whole(name, value, SAME)


def by(sizes: Any) -> str:
    """Sizes for a message: 3x4."""
    return "x".join(map(str, sizes))
