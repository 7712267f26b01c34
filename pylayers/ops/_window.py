"""How a kernel moves over an image: the geometry that convolution and pooling share. Sizes may be symbols."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from .._types import Shape
from ._sizes import Dimension, Dimensions, maximum

SAME = -1  # as a pad: as much as makes the output ceil(size / stride) long, with an odd cell at the end

# The padding of one axis: an amount for both ends, SAME, or the amounts before and after.
Pad: TypeAlias = int | tuple[Dimension, Dimension]


def same_padding(size: Dimension, span: int, stride: int) -> tuple[Dimension, Dimension]:
    """What gives ceil(size / stride) outputs, before and after. An odd element goes at the end."""
    total = maximum(0, (size - 1) // stride * stride + span - size)
    return total // 2, total - total // 2


class Window(NamedTuple):
    """One entry for each spatial axis, outermost first."""

    kernel: Shape
    stride: Shape
    pad: tuple[Pad, ...]
    dilation: Shape

    def spans(self) -> Shape:
        """How many elements lie from the first tap to the last."""
        return tuple([(kernel - 1) * dilation + 1 for kernel, dilation in zip(self.kernel, self.dilation, strict=True)])

    def padding(self, sizes: Dimensions) -> tuple[Dimensions, Dimensions]:
        """The amounts before each axis, and those after it."""
        pairs = [
            pad if isinstance(pad, tuple) else same_padding(size, span, stride) if pad == SAME else (pad, pad)
            for size, span, stride, pad in zip(sizes, self.spans(), self.stride, self.pad, strict=True)
        ]
        before, after = zip(*pairs, strict=True)
        return before, after

    def outputs(self, sizes: Dimensions) -> Dimensions:
        """The number of places where the kernel fits, along each axis."""
        sides = zip(sizes, *self.padding(sizes), self.spans(), self.stride, strict=True)
        counts = tuple([(size + before + after - span) // stride + 1 for size, before, after, span, stride in sides])
        if any(count < 1 for count in (*sizes, *counts)):
            raise ValueError(
                f"an input of size {sizes} with padding {self.pad} is too small for a kernel of {self.spans()}"
            )
        return counts

    def transposed_outputs(self, sizes: Dimensions) -> Dimensions:
        """The smallest sizes whose `outputs` are `sizes`. The padding is cut off, so a negative amount adds."""
        sides = zip(sizes, *self.padding(sizes), self.spans(), self.stride, strict=True)
        counts = tuple([(size - 1) * stride + span - before - after for size, before, after, span, stride in sides])
        if any(count < 1 for count in (*sizes, *counts)):
            raise ValueError(f"an input of size {sizes} with padding {self.pad} would give an output of size {counts}")
        return counts
