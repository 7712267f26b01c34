"""Convolutions that connect only some pairs of planes. They run as dense ones, with zeros for the other pairs."""

from __future__ import annotations

import builtins
from typing import Any, Self

import numpy as np

from ..._runtime.random import generator
from ..._types import Array
from ...ops._compute import accumulate, zeros
from ...ops._window import Window
from .. import tables
from .._core.arguments import as_indices, flag
from .standard import Convolving
from .transposed import Transposed

__all__ = ["SpatialConvolutionMap", "SpatialFullConvolutionMap", "tables"]


_MAX_PLANES = 2**16


class Mapped(Convolving):
    nInputPlane: int
    nOutputPlane: int

    def __init__(
        self, connectionMatrix: Any, kW: int, kH: int, dW: int = 1, dH: int = 1, *, zeroBased: bool = False
    ) -> None:
        table = as_indices(connectionMatrix, _MAX_PLANES, flag("zeroBased", zeroBased), what="plane")
        if table.ndim != 2 or table.shape[1] != 2 or not len(table):
            raise ValueError(f"expected a connection table of shape (connections, 2), got {table.shape}")
        self.connTable = table + 1
        inputs, outputs = self.connTable.max(0).tolist()
        self._set_window(nInputPlane=inputs, nOutputPlane=outputs, kW=kW, kH=kH, dW=dW, dH=dH)
        self._create((len(table), int(kH), int(kW)), (outputs,))

    def reset(self, stdv: builtins.float | None = None) -> Self:
        if stdv is not None:
            return super().reset(stdv)
        targets = self.connTable[:, 1] - 1
        bounds = (np.maximum(np.bincount(targets), 1) * self.weight[0].size) ** -0.5
        self.weight[...] = generator().uniform(-1, 1, self.weight.shape) * bounds[targets, None, None]
        if self.bias is not None:
            self.bias[...] = generator().uniform(-bounds, bounds)
        return self

    def _places(self) -> tuple[tuple[int, int], tuple[Array, Array]]:
        """The first two sizes of the dense weight, and each connection's indices along them."""
        inputs = as_indices(self.connTable[:, 0], self.nInputPlane, False, what="input plane")
        outputs = as_indices(self.connTable[:, 1], self.nOutputPlane, False, what="output plane")
        if isinstance(self, Transposed):
            return (self.nInputPlane, self.nOutputPlane), (inputs, outputs)
        return (self.nOutputPlane, self.nInputPlane), (outputs, inputs)

    def _filters(self, weight: Array, window: Window) -> Array:
        planes, places = self._places()
        filters = zeros((*planes, *window.kernel), weight.dtype)
        np.add.at(filters, places, weight)  # a pair may be listed twice
        return filters

    def _filter_gradient(self, filters: Array, window: Window) -> Array:
        return zeros(filters.shape, filters.dtype)

    def _keep_filter_gradient(self, gradient: Array, window: Window) -> None:
        accumulate(self.gradWeight, gradient[self._places()[1]])


class SpatialConvolutionMap(Mapped):
    """:class:`SpatialConvolution` between the pairs (input plane, output plane) in the rows of `connectionMatrix`.

    `weight` is ``(connections, kH, kW)``. :mod:`pylayers.nn.tables` makes the usual tables.
    """


class SpatialFullConvolutionMap(Mapped, Transposed):
    """:class:`SpatialFullConvolution` between the pairs of planes in `connectionMatrix`."""
