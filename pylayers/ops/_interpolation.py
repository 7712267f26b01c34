"""The tables for resizing one axis: where each output lies among the inputs, and what its neighbours weigh.

Names and meanings are those of ONNX's Resize. Neighbours beyond the ends repeat the edge.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from .._types import Array

COORDINATES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
REACH = {"nearest": 0, "linear": 1, "cubic": 2}  # how far from an output its neighbours still weigh something
_LARGEST_DENOMINATOR = 1000  # of a fraction that someone may have meant by a scale


def as_fraction(scale: float) -> Fraction:
    """0.7 is a little less in float32, but ten elements times it should still be seven."""
    simple = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


class Interpolation(NamedTuple):
    """To `length` outputs. Without a `scale` it is the ratio of the sizes. `roi` is for "tf_crop_and_resize"."""

    length: int
    mode: str = "nearest"
    coordinates: str = "half_pixel"
    scale: float | None = None
    roi: tuple[float, float] = (0.0, 1.0)
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    antialias: bool = False

    def ratio(self, size: int) -> Fraction:
        return Fraction(self.length, size) if self.scale is None else as_fraction(self.scale)

    def places(self, size: int) -> Array:
        """Of the outputs, as positions in the input. Each takes one division, so that ties are exact."""
        i, (up, down) = np.arange(self.length, dtype=np.float64), self.ratio(size).as_integer_ratio()
        match self.coordinates:
            case "align_corners":
                return i * (size - 1) / max(self.length - 1, 1)
            case "asymmetric":
                return i * down / up
            case "tf_half_pixel_for_nn":
                return (i + 0.5) * down / up
            case "half_pixel_symmetric":
                return ((2 * i + 1 - self.length) * down + (size - 1) * up) / (2 * up)
            case "pytorch_half_pixel" if self.length == 1:
                return i
            case "tf_crop_and_resize":
                start, end = self.roi
                if self.length == 1:
                    return i + (start + end) * (size - 1) / 2
                return start * (size - 1) + i * (end - start) * (size - 1) / (self.length - 1)
        return ((2 * i + 1) * down - up) / (2 * up)

    def outside(self, size: int) -> Array:
        """Whether each output lies beyond the input, and so gets the extrapolation value. Those are at the ends."""
        places = self.places(size)
        return ((places < 0) | (places > size - 1)) & (self.coordinates == "tf_crop_and_resize")

    def weights(self, distances: Array) -> Array:
        if self.mode == "linear":
            return np.maximum(1 - distances, 0)
        a = self.cubic_coefficient
        near = ((a + 2) * distances - (a + 3)) * distances**2 + 1
        far = a * (distances - 1) * (distances - 2) ** 2
        return np.where(distances < 1, near, np.where(distances < 2, far, 0))


def interpolated(size: int, how: Interpolation) -> tuple[Array, Array]:
    """A rule for `resample`."""
    inside = ~how.outside(size)[:, None]
    places = np.where(inside, how.places(size)[:, None], 0)
    if how.mode == "nearest":
        return ROUNDINGS[how.rounding](places).clip(0, size - 1).astype(np.intp), inside
    # To shrink without aliasing, the filter is stretched over all the inputs that fall to one output.
    stretch = max(float(1 / how.ratio(size)), 1) if how.antialias else 1
    reach = math.ceil(REACH[how.mode] * stretch)
    positions = np.floor(places).astype(np.intp) + np.arange(1 - reach, reach + 1)
    weights = how.weights(abs(positions - places) / stretch)
    if how.exclude_outside:
        weights *= (positions >= 0) & (positions < size)
    if how.antialias or how.exclude_outside:
        totals = weights.sum(1, keepdims=True)
        weights /= np.where(totals == 0, 1, totals)
    return positions.clip(0, size - 1), weights * inside
