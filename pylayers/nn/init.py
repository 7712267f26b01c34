"""Other initial weights than Torch7's, which :meth:`~pylayers.nn.Module.reset` draws.

Each function writes in place, follows :func:`pylayers.manual_seed` and returns its `target`. That is an array of shape
``(outputs, inputs, *kernel)``, or a model. In a model, each linear layer and convolution that is not frozen gets new
weights and a bias of zero; other layers, and those with local filters or a connection map, stay as they are.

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
from ._module import Module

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
        q *= np.copysign(gain, np.diag(r))  # or the factorisation's own choice of signs would show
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
    layers = [module for module in target.listModules() if _mixes_inputs(module) and not module._frozen]
    if not layers:
        raise ValueError(f"{target._label()} has no linear layer or convolution to initialise; pass an array instead")
    for layer in layers:
        layer.weight[...] = draw(layer.weight.shape, *_fans(_standard_shape(layer)))
        if layer.bias is not None:
            layer.bias[...] = 0
    return target


def _kind(module: Module) -> str:
    return " ".join(cls.__name__ for cls in type(module).__mro__ if cls.__module__.startswith("pylayers."))


def _mixes_inputs(module: Module) -> bool:
    kind = _kind(module)
    if ("Linear" not in kind and "Convolution" not in kind) or "Local" in kind or "Map" in kind:
        return False
    return bool(module._named_parameters()) and np.ndim(module.weight) > 1


def _standard_shape(layer: Module) -> Shape:
    """The shape that the weight would have as ``(outputs, inputs, *kernel)``."""
    kind, (first, second, *kernel) = _kind(layer), layer.weight.shape
    if "DepthWise" in kind:
        return first, 1, second // vars(layer)["nInputPlane"]
    return (second, first, *kernel) if "FullConvolution" in kind or "IndexLinear" in kind else (first, second, *kernel)


def _fans(shape: Shape) -> tuple[int, int]:
    """How many inputs an output sees, and how many outputs an input reaches."""
    kernel = math.prod(shape[2:])
    return shape[1] * kernel, shape[0] * kernel
