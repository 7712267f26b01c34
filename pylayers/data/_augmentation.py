"""Transforms for `fit`: functions from a batch ``(input, target)`` and a random generator to a new batch."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from .._checks import flag, number, positive, whole
from .._hints import checks_constructor_keywords
from .._kernels.arrays import as_real, shape_of
from .._types import Activity, Array
from ..nn._core.arguments import as_indices, between
from ..ops._compute import accumulate, scaled
from ._sequences import type_holding

__all__ = ["Mixup", "RandomCrop", "RandomFlip"]

_COLOURS = (1, 3, 4)  # the channels of grey, RGB and RGBA


def _images_and_target(transform: object, batch: tuple[Activity, Activity]) -> tuple[Array, Activity, bool]:
    """The last result says whether the target is a map of the images' size, which must move with them."""
    images, target = batch
    if not isinstance(images, np.ndarray) or images.ndim not in (3, 4):
        raise ValueError(f"{type(transform).__name__}: expected images (N, [C,] H, W), got shape {shape_of(images)}")
    if images.ndim == 4 and images.shape[3] in _COLOURS and min(images.shape[1:3]) > max(_COLOURS):
        advice = "the channels seem to come last, so pass images.transpose(0, 3, 1, 2)"
        raise ValueError(f"{type(transform).__name__}: expected images (N, C, H, W), got {images.shape}; {advice}")
    return images, target, isinstance(target, np.ndarray) and target.ndim > 2 and target.shape[-2:] == images.shape[-2:]


def height_and_width(size: Any) -> tuple[int, int]:
    sides = size if isinstance(size, (list, tuple)) else (size, size)
    if len(sides) != 2:
        raise ValueError(f"expected size to be a number or (height, width), got {size!r:.60}")
    return whole("size", sides[0], 1), whole("size", sides[1], 1)


@checks_constructor_keywords
@dataclass
class RandomCrop:
    """Surrounds each image ``(N, [C,] H, W)`` with `padding` pixels of `value`, and cuts out a random window.

    The window has the images' own size, unless `size` gives a side or ``(height, width)``. A target that is a map of
    the images' size, as in segmentation, is cut alike; it is padded by repeating its edge.
    """

    size: int | tuple[int, int] | None = None
    padding: int = 0
    _: KW_ONLY
    value: float = 0

    def __post_init__(self) -> None:
        self.padding = whole("padding", self.padding, 0)
        self.value = number("value", self.value)
        if self.size is not None:
            height_and_width(self.size)
        elif not self.padding:
            raise ValueError("RandomCrop needs a padding or a size; without either it would change nothing")

    def __call__(self, batch: tuple[Activity, Activity], rng: np.random.Generator) -> tuple[Activity, Activity]:
        images, target, is_map = _images_and_target(self, batch)
        window = images.shape[-2:] if self.size is None else height_and_width(self.size)
        spare = np.add(images.shape[-2:], 2 * self.padding) - window
        if spare.min() < 0:
            raise ValueError(f"RandomCrop: a window of {window} does not fit in images of {images.shape}, even padded")
        tops, lefts = rng.integers(0, spare + 1, (len(images), 2)).T

        def cut(array: Array, **how: Any) -> Array:
            padded = np.pad(array, [(0, 0)] * (array.ndim - 2) + [(self.padding, self.padding)] * 2, **how)
            windows = np.lib.stride_tricks.sliding_window_view(padded, window, (-2, -1))
            return windows[np.arange(len(array)), ..., tops, lefts, :, :]

        images = images.astype(type_holding(self.value, images.dtype), copy=False)
        return cut(images, constant_values=self.value), cut(target, mode="edge") if is_map else target


@checks_constructor_keywords
@dataclass
class RandomFlip:
    """Mirrors each image ``(N, [C,] H, W)`` from left to right with the chance `p`, or with `vertical` upside down.

    A target that is a map of the images' size is mirrored alike.
    """

    p: float = 0.5
    _: KW_ONLY
    vertical: bool = False

    def __post_init__(self) -> None:
        self.p, self.vertical = between("p", self.p, 0, 1), flag("vertical", self.vertical)

    def __call__(self, batch: tuple[Activity, Activity], rng: np.random.Generator) -> tuple[Activity, Activity]:
        images, target, is_map = _images_and_target(self, batch)
        chosen = rng.random(len(images)) < self.p

        def mirror(array: Array) -> Array:
            result = array.copy("K")
            result[chosen] = np.flip(array[chosen], -2 if self.vertical else -1)
            return result

        return mirror(images), mirror(target) if is_map else target


@checks_constructor_keywords
@dataclass
class Mixup:
    """Blends each sample, and its target, with another of its batch (Zhang and others, 2018).

    A sample keeps the larger share, which is drawn for each batch from the beta distribution with both parameters
    `alpha`. With a number of `classes`, labels ``(N, ...)`` become probabilities ``(N, classes, ...)``, which
    :class:`~pylayers.nn.CrossEntropyCriterion` takes. Without it, the target holds floats that are blended as they are.
    """

    classes: int | None = None
    alpha: float = 0.2
    _: KW_ONLY
    zeroBased: bool = False

    def __post_init__(self) -> None:
        self.classes = None if self.classes is None else whole("classes", self.classes, 2)
        self.alpha, self.zeroBased = positive("alpha", self.alpha), flag("zeroBased", self.zeroBased)

    def __call__(self, batch: tuple[Activity, Activity], rng: np.random.Generator) -> tuple[Activity, Activity]:
        if not all(isinstance(part, np.ndarray) and part.ndim for part in batch):
            raise ValueError(f"Mixup: expected an array of inputs and one of targets, got shapes {shape_of(batch)}")
        x, target = as_real(batch[0]), batch[1]
        if self.classes is not None:
            target = self._one_hot(target, self.classes, x.dtype)
        elif target.dtype.kind in "iu" and (target.ndim == 1 or (target > 1).any()):
            raise ValueError("Mixup: class labels need the number of classes, and other targets must be floats")
        share, partners = rng.beta(self.alpha, self.alpha), rng.permutation(len(x))
        share = max(share, 1 - share)
        x, target = (accumulate(scaled(array, share), array[partners], 1 - share) for array in (x, as_real(target)))
        return x, target

    def _one_hot(self, labels: Array, classes: int, dtype: np.dtype[Any]) -> Array:
        labels = labels[:, 0] if labels.shape[1:2] == (1,) else labels
        indices = as_indices(labels, classes, self.zeroBased).reshape(labels.shape)
        return np.moveaxis(indices[..., None] == np.arange(classes), -1, 1).astype(dtype, order="C")
