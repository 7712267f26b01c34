"""Linear layers whose input lists only its non-zero features."""

from __future__ import annotations

import builtins
from typing import Any, NamedTuple, Self

import numpy as np

from ..._graph import Value, stack
from ..._kernels.arrays import as_real, empty, shape_of
from ..._runtime.dispatch import kernels
from ..._types import Activity, Array
from ...ops import _operators as op
from ...ops._compute import accumulate, accumulate_rows, copy, matmul, rows
from ...ops._rows import gather, row_dots, scatter_add
from .._core.arguments import as_indices, flag, number, whole
from .._core.description import as_value
from .._core.layer import Layer
from .._core.ownership import OUTPUT
from .._shape.indexing import indices_from_zero

__all__ = ["IndexLinear", "SparseLinear"]


_FLOAT64 = np.dtype(np.float64)


class Entries(NamedTuple):
    """A sparse matrix with `batch` rows: the row, the column and the value of each entry."""

    batch: int
    samples: Array
    keys: Array
    values: Array

    def times(self, table: Array, bias: Array | None) -> Array:
        y = empty((self.batch, table.shape[1]), table.dtype)
        copy(np.zeros((), table.dtype) if bias is None else bias, y)
        scatter_add(y, self.samples, table, picks=self.keys, factors=self.values)
        return y

    def add_gradients(self, d_table: Array, d_bias: Array | None, dy: Array, scale: float) -> None:
        scatter_add(d_table, self.keys, dy, scale, picks=self.samples, factors=self.values)
        if d_bias is not None:
            accumulate_rows(d_bias, dy, scale)


def _describe_product(table: Array, keys: Value, values: Value, bias: Array | None) -> Value:
    """What `Entries.times` computes, for keys and values of shape (..., n)."""
    y = (op.Gather(0)(table, keys) * values.unsqueeze(-1)).sum(-2)
    return y if bias is None else y + bias


def _samples_of(lengths: Any) -> Array:
    return np.repeat(np.arange(len(lengths)), np.asarray(lengths, np.intp))


def _is_table(value: Activity) -> bool:
    return type(shape_of(value)) is list


class SparseLinear(Layer):
    """A :class:`Linear` for sparse input. A sample is an array ``(n, 2)`` of indices and values.

    A batch is a table of samples, or an array ``(N, n, 2)``; entries of value 0 are skipped, so they can pad it.
    `weight` is ``(outputDimension, inputDimension)`` and starts as in :class:`Linear`; `bias` starts a million times
    smaller. Each backward also adds the attribute `weightDecay` times `weight` to `gradWeight`.

    The input's gradient is None. With `doGradInput` it lists all indices with their gradients: a table of
    ``(inputDimension, 2)`` for each sample, or one array if the batch was one.

    >>> nn.SparseLinear(10000, 2).forward(np.array([[1, 0.1], [10, 0.3], [9031, 0.2]])).shape
    (2,)
    """

    _donates = OUTPUT
    _stays_in_python = True  # the kernel adds the chosen weights up without copying them first

    def __init__(
        self, inputDimension: int, outputDimension: int, doGradInput: bool = False, *, zeroBased: bool = False
    ) -> None:
        inputs, outputs = whole("inputDimension", inputDimension, 1), whole("outputDimension", outputDimension, 1)
        self._add_parameter("weight", (outputs, inputs))
        self._add_parameter("bias", (outputs,))
        self.doGradInput, self.zeroBased, self.weightDecay = (
            flag("doGradInput", doGradInput),
            flag("zeroBased", zeroBased),
            0.0,
        )
        self.reset()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.weight.shape[1], stdv)
        if self.bias is not None:
            self.bias *= 1e-6
        return self

    def _accept(self, input: Activity) -> Activity:
        # Not the layer's type: float32 would round a large index.
        return [as_real(item, _FLOAT64) for item in input] if _is_table(input) else as_real(input, _FLOAT64)

    def _forward(self, x: Activity) -> Array:
        is_single = not isinstance(x, list) and x.ndim < 3
        batch = [x] if is_single else x
        if any(sample.ndim != 2 or sample.shape[1] != 2 for sample in batch):
            raise ValueError(f"expected samples of shape (n, 2), with indices and values, got {shape_of(x)}")
        pairs = np.concatenate(x) if isinstance(x, list) else x.reshape(-1, 2)
        kept = np.flatnonzero(pairs[:, 1])
        keys = as_indices(pairs[kept, 0], self.weight.shape[1], self.zeroBased, what="index")
        samples = _samples_of([len(sample) for sample in batch])[kept]
        self._saved = entries = Entries(len(batch), samples, keys, as_real(pairs[kept, 1], self._dtype))
        y = entries.times(self.weight.T, self.bias)
        return y[0] if is_single else y

    def _describe(self, x: Activity) -> Value:
        if isinstance(x, list):
            return stack([self._describe_pairs(sample, ranks=(2,)) for sample in x])
        return self._describe_pairs(x, ranks=(2, 3))

    def _describe_pairs(self, pairs: Activity, ranks: tuple[int, ...]) -> Value:
        if as_value(pairs).ndim not in ranks or pairs.shape[-1] != 2:
            raise ValueError(f"expected samples of shape (n, 2), with indices and values, got {pairs.shape}")
        if pairs.dtype.kind == "f" and self.weight.shape[1] > 2**24:
            raise ValueError("it has more inputs than float32 can number")
        keys, values = pairs[..., 0], pairs[..., 1]
        keys = values.equal(0).where(int(not self.zeroBased), keys)  # padding may have any index
        keys = indices_from_zero(keys, self.weight.shape[1], self.zeroBased)
        return _describe_product(self.weight.T, keys, values.real(self._dtype), self.bias)

    def _backward(self, x: Activity, dy: Array) -> Activity:
        if not self.doGradInput:
            return None
        dy, inputs = rows(dy), self.weight.shape[1]
        pairs = empty((len(dy), inputs, 2), dy.dtype)
        pairs[:, :, 0] = np.arange(inputs) + (not self.zeroBased)
        matmul(dy, self.weight, pairs[:, :, 1])
        return list(pairs) if isinstance(x, list) or x.ndim == 2 else pairs

    def _accumulate(self, x: Activity, dy: Array, scale: builtins.float) -> None:
        self._saved.add_gradients(self.gradWeight.T, None if self.bias is None else self.gradBias, rows(dy), scale)
        if self.weightDecay:
            accumulate(self.gradWeight, self.weight, self.weightDecay)


class IndexLinear(Layer):
    """A linear layer for sparse input given as keys and values, with a row of `weight` for each key.

    The input is ``[keys, values]``, two vectors for one sample or two tables or matrices for a batch; or
    ``[keys, values, sizes]``, where the vectors of a batch are joined and `sizes` gives their lengths. `keysOffset` is
    added to the keys. `weight` is ``(inputSize, outputSize)`` and `bias` is ``(outputSize,)``. They start at 0, or are
    the arrays given, which then decide the sizes.

    With `normalize`, each value is divided by the largest magnitude that its key has had in training, clipped to
    [-1, 1], and shifted by a learned number. `weight` then has four more columns in front: that magnitude, its inverse,
    a mark that the key has been seen, and the shift.

    The attribute `weightDecay` is the fraction by which :meth:`~Module.updateParameters` and its relatives shrink each
    row that has a gradient, before their step. Optimisers have a weight decay of their own, and ignore this one.

    The input's gradient is None. With `doGradInput` it is ``[keys, gradients]``, with all keys for each sample.

    >>> nn.IndexLinear(1000, 2).forward([np.array([1, 200, 7]), np.array([1.0, 0.1, 3.0]), np.array([2, 1])]).shape
    (2, 2)
    """

    _donates = OUTPUT
    _stays_in_python = True  # the kernel adds the chosen weights up without copying them first

    def __init__(
        self,
        inputSize: int,
        outputSize: int,
        doGradInput: bool = False,
        keysOffset: int = 0,
        weight: Any = None,
        bias: Any = None,
        normalize: bool = False,
        *,
        zeroBased: bool = False,
    ) -> None:
        if doGradInput and normalize:
            raise ValueError("expected either doGradInput or normalize, got both")
        self.doGradInput, self.zeroBased, self.weightDecay = (
            flag("doGradInput", doGradInput),
            flag("zeroBased", zeroBased),
            0.0,
        )
        self.keysOffset, self._leading = whole("keysOffset", keysOffset), 4 if flag("normalize", normalize) else 0
        if weight is not None:
            weight = as_real(weight)
            if weight.ndim != 2:
                raise ValueError(f"expected weight to be a matrix, got shape {weight.shape}")
            inputSize, outputSize, self._dtype = len(weight), weight.shape[1] - self._leading, weight.dtype
        self.inputSize, self.outputSize = whole("inputSize", inputSize, 1), whole("outputSize", outputSize, 1)
        self._add_parameter("weight", (self.inputSize, self._leading + self.outputSize))
        self._add_parameter("bias", (self.outputSize,))
        self.weight, self.bias = self.weight if weight is None else weight, self.bias if bias is None else bias
        self._check_parameters()

    def reset(self, stdv: builtins.float | None = None) -> Self:
        """Draw `weight` within 1 / sqrt(its column count) and `bias` a million times smaller; forget the magnitudes."""
        self._draw_uniform(self.weight.shape[1], stdv)
        self.weight[:, : self._leading] = 0
        if self.bias is not None:
            self.bias *= 1e-6
        return self

    def _shrink_used_rows(self) -> None:
        """Called before each step of plain descent."""
        if number("weightDecay", self.weightDecay):
            weight, gradient = (array[:, self._leading :] for array in self._named_parameters()[0])
            used = np.flatnonzero(gradient.any(1))
            scatter_add(weight, used, gather(weight, used), -self.weightDecay)

    def _accept(self, input: Activity) -> list[Activity]:
        if not isinstance(input, (list, tuple)) or len(input) not in (2, 3):
            raise ValueError(f"expected [keys, values] or [keys, values, sizes], got shapes {shape_of(input)}")
        is_batch = len(input) == 2 and (_is_table(input[0]) or np.ndim(input[0]) == 2)
        return [list(map(np.asarray, item)) if is_batch and np.iterable(item) else np.asarray(item) for item in input]

    def _entries(self, x: list[Activity]) -> Entries:
        keys, values = x[:2]
        vectors = keys if isinstance(keys, list) and len(x) == 2 else [keys]
        if shape_of(keys) != shape_of(values) or any(getattr(vector, "ndim", 0) != 1 for vector in vectors):
            raise ValueError(f"expected vectors of keys and values that agree in length, got shapes {shape_of(x)}")
        if isinstance(keys, list):
            keys, values = np.concatenate(keys or [[]]), np.concatenate(values or [[]])
        lengths: Any = [len(vector) for vector in vectors]
        if len(x) == 3:
            lengths = as_indices(np.ravel(x[2]), len(keys) + 1, True, what="size")
            if lengths.sum() != len(keys):
                raise ValueError(f"expected sizes that add up to {len(keys)}, got {lengths.sum()}")
        what = "key"
        if self.keysOffset:
            keys, what = as_real(keys, _FLOAT64) + self.keysOffset, "key plus keysOffset"
        keys = as_indices(keys, len(self.weight), self.zeroBased, what=what)
        return Entries(len(lengths), _samples_of(lengths), keys, copy(as_real(values, self._dtype)))

    def _forward(self, x: list[Activity]) -> Array:
        entries, weight = self._entries(x), self.weight
        if self._leading:
            learning = self.train and not self._frozen
            kernels[weight.itemsize].lookup.normalize_features(weight, entries.keys, entries.values, learning)
        self._saved = entries
        y = entries.times(weight[:, self._leading :], self.bias)
        return y if len(x) == 3 or isinstance(x[0], list) else y[0]

    def _describe(self, x: Activity) -> Value:
        if not isinstance(x, list) or len(x) != 2:
            raise ValueError("expected [keys, values]; in place of sizes, give matrices that are padded with zeros")
        if isinstance(x[0], list):
            return stack([self._describe_entries(*sample, ranks=(1,)) for sample in zip(*x, strict=True)])
        return self._describe_entries(*x, ranks=(1, 2))

    def _describe_entries(self, keys: Activity, values: Activity, *, ranks: tuple[int, ...]) -> Value:
        if as_value(keys).ndim not in ranks or keys.shape != as_value(values).shape:
            raise ValueError(f"expected keys and values that agree in length, got {keys.shape} and {values.shape}")
        keys = op.Indices((not self.zeroBased) - self.keysOffset, len(self.weight))(keys)
        values = values.real(self._dtype)
        if self._leading:
            largest, inverse, shift = (op.Gather(0)(self.weight[:, column], keys) for column in (0, 1, 3))
            values = (values.apply("abs") > largest).where(values.apply("sign_of"), values * inverse) + shift
        return _describe_product(self.weight[:, self._leading :], keys, values, self.bias)

    def _backward(self, x: list[Activity], dy: Array) -> Activity:
        if not self.doGradInput:
            return None
        gradients = matmul(rows(dy), self.weight[:, self._leading :].T)
        keys = np.tile(np.arange(len(self.weight)) + (not self.zeroBased), (len(gradients), 1))
        if len(x) == 3:
            return [keys, gradients]
        return [list(keys), list(gradients)] if isinstance(x[0], list) else [keys[0], gradients[0]]

    def _accumulate(self, x: list[Activity], dy: Array, scale: builtins.float) -> None:
        entries, dy, leading = self._saved, rows(dy), self._leading
        entries.add_gradients(self.gradWeight[:, leading:], None if self.bias is None else self.gradBias, dy, scale)
        if leading:
            d_values = row_dots(gather(self.weight[:, leading:], entries.keys), gather(dy, entries.samples))
            scatter_add(self.gradWeight[:, leading - 1 : leading], entries.keys, d_values, scale)
