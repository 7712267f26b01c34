"""Batch normalisation inside a recurrent layer."""

import dataclasses
from typing import Any

import numpy as np

from ..._types import Array
from ...ops._compute import contiguous, rows, zeros
from ...ops._rows import gather, scatter_add
from .._core.description import has_description
from .._normalization.batch import BatchNormalization

__all__ = ["BatchNormParams"]


@dataclasses.dataclass(eq=False)
class BatchNormParams:
    """The settings of the :class:`BatchNormalization` in a :class:`Recurrent` or a :class:`BiRecurrent`.

    `initWeight` and `initBias`, with a value for each row of the cell's `weight`, replace the usual initial values.
    """

    eps: float = 1e-5
    momentum: float = 0.1
    initWeight: Any = None
    initBias: Any = None
    affine: bool = dataclasses.field(default=True, kw_only=True)


def normalization_for(weight: Array, settings: BatchNormParams) -> BatchNormalization:
    """The layer for the product of the input and a cell's `weight`."""
    layer = BatchNormalization(len(weight), settings.eps, settings.momentum, settings.affine).type(weight.dtype)
    given = {"weight": settings.initWeight, "bias": settings.initBias}
    return layer.load_state_dict({name: value for name, value in given.items() if value is not None}, strict=False)


def folded_into(cell: Any, layer: Any) -> Any:
    """For a description: a twin of the cell whose `weight` and `bias` do what the layer does after them."""
    if type(layer) is not BatchNormalization or not has_description(layer):
        raise ValueError(f"{layer._label()} has no ONNX form inside a recurrent layer")
    cell.parameters(), layer.parameters()  # converts whatever was assigned
    factors = (1 if layer.weight is None else layer.weight) / np.sqrt(layer.running_var + layer.eps)
    shifts = ((0 if cell.bias is None else cell.bias) - layer.running_mean) * factors
    twin = object.__new__(type(cell))
    vars(twin).update(
        vars(cell),
        weight=(cell.weight * factors[:, None]).astype(cell.weight.dtype),
        bias=(shifts if layer.bias is None else shifts + layer.bias).astype(cell.weight.dtype),
    )
    return twin


class RealSteps:
    """Moves between (steps, batch, features) and the rows of those steps that are not padding."""

    def __init__(self, mask: Array | None) -> None:
        self.places = None if mask is None else np.flatnonzero(mask)

    def take(self, x: Array) -> Array:
        return rows(x) if self.places is None else gather(rows(x), self.places)

    def put(self, taken: Array, like: Array) -> Array:
        if self.places is None:
            return contiguous(taken).reshape(like.shape)
        out = zeros(like.shape, like.dtype)
        scatter_add(rows(out), self.places, taken)
        return out
