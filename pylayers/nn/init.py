"""Other initial weights than Torch7's, which :meth:`~pylayers.nn.Module.reset` draws.

Each function writes in place, follows :func:`pylayers.manual_seed` and returns its `target`. That is an array of shape
``(outputs, inputs, *kernel)``, or a model. In a model, each linear layer and convolution that is not frozen gets new
weights and a bias of zero; other layers, and those with local filters, a connection map or a normalised weight, stay
as they are.

>>> model = nn.init.he_normal(nn.Sequential(nn.Linear(200, 100), nn.ReLU(), nn.Linear(100, 10)))
>>> round(float(model[0].weight.std()), 2)
0.1
"""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from .._runtime.random import generator
from .._types import Array, Shape
from ._convolution.connection_maps import Mapped
from ._convolution.locally_connected import Local
from ._convolution.separable import SpatialSeparableConvolution
from ._convolution.standard import Convolving, SpatialDepthWiseConvolution
from ._convolution.transposed import Transposed
from ._core.module import Module
from ._dense.linear import Linear
from ._dense.lookup import PartialLinear
from ._dense.sparse import IndexLinear, SparseLinear

__all__ = ["he_normal", "he_uniform", "orthogonal", "xavier_normal", "xavier_uniform"]

_Target = TypeVar("_Target", Module, Array)


def xavier_uniform(target: _Target, gain: float = 1) -> _Target:
    """Uniform, with the variance ``gain**2 * 2 / (fan_in + fan_out)`` (Glorot and Bengio, 2010)."""
    return _fill(target, lambda shape, fan_in, fan_out: gain * _uniform(shape, 2 / (fan_in + fan_out)))


def xavier_normal(target: _Target, gain: float = 1) -> _Target:
    """Normal, with the variance of :func:`xavier_uniform`."""
    return _fill(target, lambda shape, fan_in, fan_out: gain * _normal(shape, 2 / (fan_in + fan_out)))


def he_uniform(target: _Target, slope: float = 0) -> _Target:
    """Uniform, with the variance ``2 / ((1 + slope**2) * fan_in)``, for rectifiers of that negative slope."""
    return _fill(target, lambda shape, fan_in, _: _uniform(shape, 2 / (1 + slope**2) / fan_in))


def he_normal(target: _Target, slope: float = 0) -> _Target:
    """Normal, with the variance of :func:`he_uniform` (He and others, 2015)."""
    return _fill(target, lambda shape, fan_in, _: _normal(shape, 2 / (1 + slope**2) / fan_in))


def orthogonal(target: _Target, gain: float = 1) -> _Target:
    """`gain` times a random matrix ``(shape[0], the rest)`` with orthonormal rows or, if those are fewer, columns."""

    def draw(shape: Shape, *fans: float) -> Array:
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = np.linalg.qr(_normal((max(rows, columns), min(rows, columns)), 1))
        q *= np.copysign(gain, np.diag(r))  # QR's own choice of signs would bias the distribution
        return (q if rows >= columns else q.T).reshape(shape)

    return _fill(target, draw)


def _uniform(shape: Shape, variance: float) -> Array:
    return generator().uniform(-math.sqrt(3 * variance), math.sqrt(3 * variance), shape)


def _normal(shape: Shape, variance: float) -> Array:
    return generator().normal(0, math.sqrt(variance), shape)


def _fill(target: _Target, draw: Callable[[Shape, float, float], Array]) -> _Target:
    if not isinstance(target, Module):
        if not isinstance(target, np.ndarray) or target.dtype.kind != "f" or target.ndim < 2:
            found = f"{target.dtype} {target.shape}" if isinstance(target, np.ndarray) else type(target).__name__
            raise TypeError(f"expected a module, or a float array with two or more dimensions, got {found}")
        if target.size:
            target[...] = draw(target.shape, *_fans(target.shape))
        return target
    layers = [module for module in target.listModules() if not module._frozen and _weights_of(module)]
    if not layers:
        raise ValueError(f"{target._label()} has no linear layer or convolution to initialise; pass an array instead")
    for layer in layers:
        for weight, shape in _weights_of(layer):
            weight[...] = draw(weight.shape, *_fans(shape))
        if layer.bias is not None:
            layer.bias[...] = 0
    return target


def _weights_of(layer: Module) -> list[tuple[Array, Shape]]:
    """The weights to draw, each with the shape that it would have as ``(outputs, inputs, *kernel)``."""
    layer._named_parameters()  # which checks and converts newly assigned parameters
    if isinstance(layer, (Linear, PartialLinear, SparseLinear)):
        return [(layer.weight, layer.weight.shape)]
    if isinstance(layer, IndexLinear):
        return [(layer.weight, layer.weight.shape[::-1])]
    if not isinstance(layer, Convolving) or isinstance(layer, (Local, Mapped)):
        return []
    weight, taps = layer.weight, math.prod(layer._window().kernel)
    if isinstance(layer, SpatialSeparableConvolution):
        return [(layer.depthWeight, (len(layer.depthWeight), 1, taps)), (layer.pointWeight, layer.pointWeight.shape)]
    if isinstance(layer, Transposed):
        return [(weight, (weight.shape[1], len(weight), taps))]
    inputs = 1 if isinstance(layer, SpatialDepthWiseConvolution) else weight[0].size // taps
    return [(weight, (len(weight), inputs, taps))]


def _fans(shape: Shape) -> tuple[int, int]:
    """How many inputs an output sees, and how many outputs an input reaches."""
    kernel = math.prod(shape[2:])
    return shape[1] * kernel, shape[0] * kernel
