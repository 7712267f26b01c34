"""Operators that read an image between its pixels, at places that are computed.

Along each axis, a place has a few *taps*: the pixels around it, each with a weight. Every combination of the axes' taps
is one gather of whole pixels, and the weighted sum of those is one chain in a Predictor.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

from ...ops import _operators as op
from ...ops._operators.operator import check_shape, float_type
from ...ops._sizes import Dimension, broadcast, maximum
from ..value import Value
from .constants import positions
from .indexing import flat_positions
from .table import MAX_ELEMENTS, Context, bounded, defines, one_of, with_rank

_CUBIC = -0.75  # the coefficient of Keys's filter that ONNX prescribes


class _Tap(NamedTuple):
    pixel: Value
    weight: Value


def _as_index(whole: Value) -> Value:
    """NaN becomes some index, and shows in the weight."""
    return whole.apply("hard_tanh", -MAX_ELEMENTS, MAX_ELEMENTS).astype(op.INT64)


def _nearest_taps(place: Value) -> list[_Tap]:
    nearest = place.apply("nearest_whole")
    return [_Tap(_as_index(nearest), nearest - nearest + 1)]


def _linear_taps(place: Value) -> list[_Tap]:
    below = place.apply("floor_of")
    index, fraction = _as_index(below), place - below
    return [_Tap(index, 1 - fraction), _Tap(index + 1, fraction)]


def _cubic_taps(place: Value) -> list[_Tap]:
    (low, to_high), (high, to_low) = _linear_taps(place)
    near = [((_CUBIC + 2) * t - (_CUBIC + 3)) * t * t + 1 for t in (to_low, to_high)]
    far = [to_low * to_high * t * _CUBIC for t in (to_high, to_low)]
    return [_Tap(low - 1, far[0]), _Tap(low, near[0]), _Tap(high, near[1]), _Tap(high + 1, far[1])]


_TAPS = {"nearest": _nearest_taps, "linear": _linear_taps, "cubic": _cubic_taps}


def _weighted_pixels(x: Value, samples: Value, taps: Sequence[Sequence[_Tap]]) -> Iterator[Value]:
    """For each combination of taps. The indices broadcast together, and the channels come after their axes."""
    shape = x.shape[0], *x.shape[2:]
    pixels = x.moveaxis(1, -1).reshape(math.prod(shape), x.shape[1])
    bounded([*broadcast(*(along[0].pixel.shape for along in taps)), x.shape[1]])
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        yield pixels.take(flat_positions([samples, *indices], shape)) * reduce(operator.mul, weights).unsqueeze(-1)


def _clamped(index: Value, size: Dimension) -> Value:
    return index.maximum(0).minimum(size - 1)


def _reflected(index: Value, size: Dimension, align_corners: int) -> Value:
    """At the centres of the outer pixels if the corners are aligned, and otherwise at their edges."""
    mirror = 2 * size - (2 if align_corners else 1)
    index = op.Binary("modulo")(index, maximum(mirror, 1) if align_corners else mirror + 1)
    return index.minimum(mirror - index)


@defines("GridSample")
def _grid_sample(
    context: Context,
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    """Over one to three axes."""
    rank = with_rank("the input", x, 3, 5).ndim - 2
    check_shape("a grid", grid, (x.shape[0], *with_rank("the grid", grid, x.ndim).shape[1:-1], rank))
    taps_at, taps = one_of("mode", mode.removeprefix("bi"), _TAPS), []
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    for axis, size in enumerate(x.shape[2:]):
        coordinate = grid[..., rank - 1 - axis].astype(float_type(x)) + 1
        found = taps_at((coordinate * (size - 1) if align_corners else coordinate * size - 1) * 0.5)
        if padding_mode == "reflection":
            taps.append([_Tap(_reflected(index, size, align_corners), weight) for index, weight in found])
        elif padding_mode == "border":
            taps.append([_Tap(_clamped(index, size), weight) for index, weight in found])
        else:  # whatever is outside reads a frame of zeros
            taps.append([_Tap(_clamped(index + 1, size + 2), weight) for index, weight in found])
    frame = [0, 0, *[int(padding_mode == "zeros")] * rank]
    terms = _weighted_pixels(x.pad(frame, frame), positions(x.graph, x.shape[0], rank), taps)
    return reduce(operator.add, terms).moveaxis(-1, 1)


@defines("AffineGrid")
def _affine_grid(context: Context, theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    if len(shape := context.integers(size)) not in (4, 5):
        raise ValueError(f"expected the size of a batch of images or volumes, got {shape}")
    samples, _, *sizes = shape
    rank = len(sizes)
    bounded([samples, *sizes, rank])
    check_shape("theta", theta, (samples, rank, rank + 1))
    terms = theta.reshape(samples, *[1] * rank, rank, rank + 1)
    y = terms[..., rank]
    for axis, count in enumerate(sizes):
        centred = (positions(theta.graph, count, rank - axis) * 2 - (count - 1)).astype(float_type(theta))
        y = y + terms[..., rank - 1 - axis] * (centred / (maximum(count - 1, 1) if align_corners else count))
    return y


def _places_in_bins(context: Context, start: Value, length: Value, bins: int, ratio: int) -> list[Value]:
    """The places of (regions, bins, samples), and the share of each in its bin's mean.

    With no `ratio`, a bin has a sample for each pixel. All get as many as the longest, and the spare ones no share.
    """
    width = length / bins
    counts: Any = ratio
    if ratio <= 0:
        counts = width.apply("ceiling_of")
        ratio = context.integer(counts.reduce("max").maximum(1).astype(op.INT64))
    bounded([start.shape[0], bins, ratio])
    steps = positions(start.graph, ratio).astype(start.dtype)
    share = (steps < counts).astype(start.dtype) / (counts.maximum(1) if isinstance(counts, Value) else counts)
    return [start + (positions(start.graph, bins, 1).astype(start.dtype) + (steps + 0.5) * share) * width, share]


@defines("RoiAlign")
def _roi_align(
    context: Context,
    x: Value,
    regions: Value,
    samples: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1,
) -> Value:
    float_type(with_rank("the input", x, 4), regions)
    check_shape("regions", regions, (with_rank("the batch indices", samples, 1).size, 4))
    one_of("mode", mode, ("avg", "max"))
    transformation = coordinate_transformation_mode or ("half_pixel" if context.opset >= 16 else "output_half_pixel")
    offset = one_of("coordinate_transformation_mode", transformation, {"half_pixel": 0.5, "output_half_pixel": 0})
    corners, taps, counted = (regions * spatial_scale - offset).unsqueeze(1, 2), [], []
    for column, bins, size, other_axes in (1, output_height, x.shape[2], (3, 4)), (0, output_width, x.shape[3], (1, 2)):
        start, length = corners[..., column], corners[..., column + 2] - corners[..., column]
        place, share = _places_in_bins(context, start, length if offset else length.maximum(1), bins, sampling_ratio)
        place, share = (part.expand(place.shape).unsqueeze(*other_axes) for part in (place, share))
        factor = ((place < -1) | (place > size)).where(0, share if mode == "avg" else x.graph.as_value(1, x.dtype))
        found = _linear_taps(_clamped(place, size))
        taps.append([_Tap(_clamped(index, size), weight * factor) for index, weight in found])
        counted.append(share > 0)
    terms = _weighted_pixels(x, op.Indices(0, x.shape[0])(samples).unsqueeze(1, 2, 3, 4), taps)
    if mode == "avg":
        return reduce(operator.add, terms).sum((2, 4)).moveaxis(-1, 1)
    y = (counted[0] & counted[1]).unsqueeze(-1).where(reduce(Value.maximum, terms), -math.inf).reduce("max", (2, 4))
    return y.equal(-math.inf).where(0, y).moveaxis(-1, 1)
