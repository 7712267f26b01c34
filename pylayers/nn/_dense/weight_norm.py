"""Weight normalisation: each output's weights are learned as a direction `v` and a length `g`."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..._runtime.random import generator
from ..._types import Activity, Array
from ...ops._compute import accumulate, elementwise, fill, reshaped
from ...ops._rows import Directions, row_dots
from .._core.arguments import number, whole
from .._core.description import describe
from .._core.errors import REFUSALS, name_position
from .._core.layer import Layer
from .._core.module import Module
from .._core.relocation import cast
from .linear import Linear

__all__ = ["LinearWeightNorm", "WeightNorm"]


class WeightNorm(Layer):
    r"""Runs `module` with the weights :math:`g v / \sqrt{\lVert v \rVert^2 + 10^{-4}}` for each of its outputs.

    `outputDim` is the dimension of the module's weight that runs over the outputs. The parameters are `v`
    ``(outputs, the rest)``, `g` ``(outputs, 1)`` and the module's `bias`. `v` starts normal with variance 2 / the rest,
    `g` as its lengths, and `bias` at 0. Each forward writes the module's weight anew. Sharing ``"weight"`` shares `v`
    and `g`.

    >>> [array.shape for array in nn.WeightNorm(nn.Linear(5, 3)).parameters()[0]]
    [(3, 5), (3, 1), (3,)]
    """

    parameterNames = ("v", "g", "bias")

    v: Array
    g: Array
    gradV: Array
    gradG: Array

    def __init__(self, module: Module, outputDim: int = 1) -> None:
        if not isinstance(module, Module) or not isinstance(getattr(module, "weight", None), np.ndarray):
            raise TypeError(f"expected a module with a weight, got {module!r:.60}")
        weight, bias = module.weight, getattr(module, "bias", None)
        if len(module.parameters()[0]) != 1 + (bias is not None) or module.bufferNames:
            raise ValueError(f"expected a module with only a weight and a bias, got {module._label()}")
        self.outputDim = whole("outputDim", outputDim, 1)
        if self.outputDim > weight.ndim:
            raise ValueError(f"expected outputDim from 1 to {weight.ndim}, got {outputDim}")
        # It stays out of `modules`, since its weight is no parameter of the model.
        self._module, self._dtype, outputs = module, weight.dtype, weight.shape[self.outputDim - 1]
        self._add_parameter("v", (outputs, weight.size // outputs))
        self._add_parameter("g", (outputs, 1))
        if bias is not None:
            self._add_parameter("bias", bias.shape)
        self._frozen = module._frozen
        module.unFreeze()
        self.reset()

    @property
    def module(self) -> Module:
        """The wrapped module, with the weight and the bias that the parameters stand for now."""
        self.updateWeight()
        return self._module

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._named_parameters()
        self.v[...] = generator().normal(0, math.sqrt(2 / self.v.shape[1]) if stdv is None else stdv, self.v.shape)
        elementwise("sqrt", row_dots(self.v, self.v), out=self.g)
        if self.bias is not None:
            self.bias.fill(0)
        return self

    def resetInit(self) -> Self:
        """The same as :meth:`reset`."""
        return self.reset()

    def updateWeight(self) -> Self:
        """Write the weight and the bias of the wrapped module."""
        self._named_parameters()
        self._write_weight()
        return self

    def _directions(self) -> Directions:
        return Directions(self.v, added=1e-4)

    def _by_output(self, weight: Array) -> Array:
        return weight if self.outputDim == 1 else np.moveaxis(weight, self.outputDim - 1, 0)

    def _write_weight(self) -> Directions:
        module, directions = self._module, self._directions()
        if module.weight.dtype != self.v.dtype:
            cast([module], self.v.dtype)
        module.bias, module.gradBias, module.train = self.bias, self.gradBias, self.train
        weight = self._by_output(module.weight)
        lengths = self.g.reshape(-1, *[1] * (weight.ndim - 1))
        elementwise("multiply", directions.rows.reshape(weight.shape), lengths, out=weight)
        return directions

    def _accept(self, input: Activity) -> Activity:
        return input

    def _forward(self, x: Activity) -> Activity:
        directions = self._write_weight()
        try:
            y = self._module.forward(x)
        except REFUSALS as error:
            name_position(error, self, 0, self._module)
            raise
        self._saved = directions
        return y

    def _describe(self, x: Activity) -> Activity:
        return describe(self.module, x, 0)

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        module, directions = self._module, self._saved
        if scale is None:
            return module.updateGradInput(x, dy) if propagate else None
        module.gradBias = self.gradBias
        fill(module.gradWeight, 0)
        dx = module.backward(x, dy, scale, propagateBack=propagate)
        d_weight = reshaped(self._by_output(module.gradWeight), self.v.shape)
        accumulate(self.gradG, row_dots(d_weight, directions.rows))
        elementwise("affine_map", directions.gradient(d_weight), self.g, self.gradV, out=self.gradV)
        return dx

    def _to_share(self, names: Sequence[str]) -> list[tuple[str, Array]]:
        meant = {"weight": ("v", "g"), "gradWeight": ("gradV", "gradG")}
        return super()._to_share([own for name in names for own in meant.get(name, (name,))])

    def _forget(self) -> None:
        super()._forget()
        self._module.clearState()


class LinearWeightNorm(WeightNorm):
    r"""A :class:`Linear` with the weights :math:`g v / \max(\lVert v \rVert, \epsilon)` for each output.

    `v` ``(outputDimension, inputDimension)`` and `bias` start as the parameters of :class:`Linear` do, and `g`
    ``(outputDimension, 1)`` as the lengths of the rows of `v`.
    """

    def __init__(
        self, inputDimension: int, outputDimension: int, bias: bool = True, eps: builtins.float = 1e-16
    ) -> None:
        self.eps = number("eps", eps)
        super().__init__(Linear(inputDimension, outputDimension, bias))

    @classmethod
    def fromLinear(cls, linearModule: Linear) -> Self:
        """A layer that computes the same as `linearModule`."""
        weight, bias = linearModule.weight, linearModule.bias
        layer = cls(weight.shape[1], len(weight), bias is not None)
        cast([layer], weight.dtype)
        if bias is not None:
            layer.bias[...] = bias
        return layer.initFromWeight(weight)

    def toLinear(self) -> Module:
        """A new :class:`Linear` that computes the same as this layer."""
        return self.module.clone().zeroGradParameters()

    def initFromWeight(self, weight: Any = None) -> Self:
        """Split `weight`, by default the one in use, into `v` and `g`."""
        weight = self.module.weight if weight is None else weight
        if np.shape(weight) != self.v.shape:
            raise ValueError(f"expected a weight of shape {self.v.shape}, got {np.shape(weight)}")
        self.v[...] = weight
        elementwise("sqrt", row_dots(self.v, self.v), out=self.g)
        return self

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.v.shape[1], stdv, "v", "bias")
        return self.initFromWeight(self.v)

    def _directions(self) -> Directions:
        return Directions(self.v, least=self.eps)
