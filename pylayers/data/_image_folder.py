"""Batches from image files, which a thread decodes while the model works on the batch before."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._checks import flag, whole
from .._hints import checks_constructor_keywords
from .._runtime.locks import delaying_fork
from .._types import Array
from ._augmentation import height_and_width

__all__ = ["ImageFolder"]

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_MODES = {1: "L", 3: "RGB"}
_BATCHES_AHEAD = 2  # one would do if all steps took equally long


@checks_constructor_keywords
class ImageFolder:
    """The images under ``root/<class>/``, as `batches` or `validation` for :func:`pylayers.fit`.

    It needs Pillow, from the ``images`` extra. Each image is turned upright, scaled to cover `size`, which is a side or
    ``(height, width)``, and cut to its centre. Its values, from 0 to 1, become ``(value - mean) / std``.

    Calling the folder with an epoch's number gives its pairs of float32 images ``(N, channels, height, width)`` and
    labels. Their order depends on `seed` and the epoch alone, so a run can resume. ``len`` is the number of batches.

    :param channels: 3 for colour, or 1 for grey.
    :param mean, std: A number, or one for each channel.
    :param classes: The names of the subfolders, in the order of their labels; by default all of them, sorted. Give
        validation data the `classes` of the training data if it may lack some.
    :param workers: The threads that decode images ahead of the step.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        size: int | tuple[int, int],
        batch_size: int = 32,
        *,
        shuffle: bool = True,
        seed: int = 0,
        channels: int = 3,
        mean: Any = 0,
        std: Any = 1,
        classes: Sequence[str] | None = None,
        workers: int = 1,
        zeroBased: bool = False,
    ) -> None:
        self.size, self.batch_size = height_and_width(size), whole("batch_size", batch_size, 1)
        self.shuffle, self.seed = flag("shuffle", shuffle), whole("seed", seed, 0)
        self.channels, self.workers = whole("channels", channels), whole("workers", workers, 1)
        if self.channels not in _MODES:
            raise ValueError(f"expected channels to be 1 or 3, got {channels}")
        self.mean, self.std = self._for_channels("mean", mean), self._for_channels("std", std)
        if not (self.std > 0).all():
            raise ValueError(f"expected std above 0, got {std}")
        found = _images_by_class(Path(root))
        #: The name of each class, in the order of the labels.
        self.classes = list(found if classes is None else classes)
        if unknown := sorted(found.keys() - set(self.classes)):
            raise ValueError(f"{root} has subfolders that are not among the classes: {unknown!s:.200}")
        #: The path of each image.
        self.files = [file for files in found.values() for file in files]
        numbers = {name: label for label, name in enumerate(self.classes, 0 if flag("zeroBased", zeroBased) else 1)}
        #: The label of each of `files`, from 1, or with `zeroBased` from 0.
        self.labels = np.array([numbers[name] for name, files in found.items() for _ in files])

    def _for_channels(self, name: str, value: Any) -> Array:
        values = np.asarray(value, np.float32).reshape(-1, 1, 1)
        if len(values) not in (1, self.channels) or not np.isfinite(values).all():
            raise ValueError(
                f"expected {name} to be a number, or one for each of {self.channels} channels, got {value}"
            )
        return values

    def __len__(self) -> int:
        return math.ceil(len(self.files) / self.batch_size)

    def __call__(self, epoch: int = 0) -> Iterator[tuple[Array, Array]]:
        with delaying_fork():
            from concurrent.futures import Future, ThreadPoolExecutor

        order = np.arange(len(self.files))
        if self.shuffle:
            np.random.default_rng([self.seed, whole("epoch", epoch, 0)]).shuffle(order)
        pool = ThreadPoolExecutor(self.workers, "pylayers-images")
        ahead: deque[Future[tuple[Array, Array]]] = deque()
        try:
            for start in range(0, len(order), self.batch_size):
                ahead.append(pool.submit(self._batch, order[start : start + self.batch_size]))
                if len(ahead) > max(_BATCHES_AHEAD, self.workers):
                    yield ahead.popleft().result()
            while ahead:
                yield ahead.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # the collector may run this in one of the pool's threads

    def _batch(self, rows: Array) -> tuple[Array, Array]:
        images = np.empty((len(rows), self.channels, *self.size), np.float32)
        for image, row in zip(images, rows, strict=True):
            pixels = np.atleast_3d(self._decode(self.files[row])).transpose(2, 0, 1)
            image[...] = (pixels / np.float32(255) - self.mean) / self.std
        return images, self.labels[rows]

    def _decode(self, path: Path) -> Array:
        with delaying_fork():
            from PIL import Image, ImageOps

        try:
            with Image.open(path) as file:
                file.draft(None, (max(self.size),) * 2)  # a large JPEG can be decoded at a fraction of its size
                image: Any = ImageOps.exif_transpose(file)
                if image.mode.startswith("I"):  # 16 bits, which `convert` would clip at 255
                    image = Image.fromarray((np.asarray(image) // 257).clip(0, 255).astype(np.uint8))
                elif image.mode == "P":  # a palette with transparency converts only by way of RGBA
                    image = image.convert("RGBA")
                image = image.convert(_MODES[self.channels])
                return np.asarray(ImageOps.fit(image, self.size[::-1], Image.Resampling.BILINEAR))
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            raise ValueError(f"cannot read the image {path}: {error}") from error


def _images_by_class(root: Path) -> dict[str, list[Path]]:
    """Hidden files and folders are left out."""

    def is_image(path: Path) -> bool:
        is_hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
        return path.suffix.lower() in _SUFFIXES and not is_hidden and path.is_file()

    folders = sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith("."))
    found = {folder.name: sorted(filter(is_image, folder.rglob("*"))) for folder in folders}
    if not any(found.values()):
        raise ValueError(f"expected {root} to have a subfolder of images for each class, and found no image there")
    return found
