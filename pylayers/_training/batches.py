"""A user's data as arrays with a sample in each row, and batches of those rows."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._checks import warn
from .._kernels.arrays import shape_of
from .._trees import arrays_in, leaves, map_leaves
from .._types import Activity, Array


class Batch(NamedTuple):
    """One rank's share of a batch may hold no samples."""

    x: Activity
    y: Activity
    samples: int
    weights: Array | None = None

    def part(self, rows: Array | slice) -> "Batch":
        count = len(range(self.samples)[rows]) if isinstance(rows, slice) else len(rows)
        weights = None if self.weights is None else self.weights[rows]
        return Batch(take(self.x, rows), take(self.y, rows), count, weights)


def as_batch(x: Any, y: Any, weights: Any = None) -> Batch:
    x, y = as_data(x), as_data(y)
    samples = count_samples(x, y)
    return Batch(x, y, samples, None if weights is None else _as_weights(weights, samples))


def _as_weights(given: Any, samples: int) -> Array:
    weights = np.asarray(given)
    if weights.dtype.kind not in "biuf":
        advice = "" if weights.ndim else "; to weigh classes, give the criterion its `weights`"
        raise TypeError(f"expected sample_weight to hold real numbers, got {weights.dtype}{advice}")
    if weights.shape not in ((samples,), (samples, 1)):
        raise ValueError(f"expected a sample_weight for each of {samples} samples, got shape {weights.shape}")
    weights = weights.astype(np.float64).reshape(samples)
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"expected each sample_weight to be finite and at least 0, got {weights[~valid][0]}")
    return weights


def is_sparse(value: Any) -> bool:
    """Whether it is one of SciPy's sparse matrices, without importing SciPy."""
    return hasattr(value, "tocsr")


def as_data(value: Any) -> Activity:
    """Read-only views, so that no layer works in place on the caller's data. A memory map stays on its disk."""
    if value is None:
        return None
    if is_sparse(value):
        return value.tocsr()
    if isinstance(value, (list, tuple)) and _is_table(value):
        return [as_data(item) for item in value]
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    array = np.asarray(value).view()
    if array.dtype == object and _is_numeric_frame(value):
        array = value.to_numpy(np.float64, na_value=np.nan).view()
    elif type(value) is not np.ndarray and np.ma.is_masked(value):
        warn("the mask of a masked array is ignored, and the values under it are used; fill or drop them")
    if not array.ndim:
        found = f"{type(value).__name__} {value!r:.40}"
        if callable(value) or (isinstance(value, Iterable) and not isinstance(value, (str, np.ndarray))):
            found += "; fit and score take a source of (input, target) pairs as batches="
        raise TypeError(f"expected an array with a sample in each row, got {found}")
    array.flags.writeable = False
    return array


def _is_table(items: Any) -> bool:
    return any(map(is_sparse, items[:1])) or type(shape_of(items)) is list


def _is_numeric_frame(value: Any) -> bool:
    """Whether it is a DataFrame or Series of numbers and booleans. NumPy makes objects of a mixed or nullable one."""
    if not hasattr(value, "to_numpy") or not hasattr(value, "dtypes"):
        return False
    dtypes = list(value.dtypes) if np.ndim(value) == 2 else [value.dtypes]
    dtypes = [dtype.categories.dtype if hasattr(dtype, "categories") else dtype for dtype in dtypes]
    return all(getattr(dtype, "kind", "O") in "biuf" for dtype in dtypes)


def count_samples(x: Activity, y: Activity = None) -> int:
    inputs, targets = ([leaf.shape[0] for leaf in leaves(value) if leaf is not None] for value in (x, y))
    if not inputs or len({*inputs, *targets}) > 1:
        found = f"{reprlib.repr(inputs)} in x" + (f" and {reprlib.repr(targets)} in y" if targets else "")
        if len(inputs) in targets:
            found += "; a list of arrays is a table, so np.stack a list of samples"
        raise ValueError(f"expected the same number of samples in every array, got {found}")
    return inputs[0]


def take(data: Activity, rows: Array | slice) -> Activity:
    """Those rows of an array or a table. The rows of a sparse matrix come out dense."""
    if type(data) is list:
        return [take(item, rows) for item in data]
    if type(data) is dict:
        return {key: take(item, rows) for key, item in data.items()}
    if type(data) is not np.ndarray:
        return None if data is None else data[rows].toarray() if is_sparse(data) else data[rows]
    # `take` is quicker for short rows, but would first copy the whole of an array that has gaps.
    if type(rows) is np.ndarray and data.flags.c_contiguous and data.flags.aligned:
        return data.take(rows, 0)
    return data[rows]


def with_batch_dimension(output: Activity, earlier: Activity) -> Activity:
    """Layers such as View and Sum take a batch of one for a lone sample, and drop its dimension."""
    results = iter(arrays_in(earlier))

    def restore(array: Array) -> Array:
        like = next(results, None)
        is_dropped = array.shape[:1] != (1,) if like is None else array.shape == like.shape[1:]
        return array[None] if is_dropped else array

    return map_leaves(restore, output)
