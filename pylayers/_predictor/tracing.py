"""Runs a model layer by layer on one input, and writes down the operation that each layer comes to."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import nn
from .._names import is_built_in
from .._trees import leaves, map_leaves
from .._types import Activity, Array, Shape
from ..nn._activations.pointwise import Pointwise
from ..nn._convolution.standard import Convolving, OverFrames
from ..nn._core.ownership import forward_lent
from ..nn._pooling.windows import Pooling
from ..nn._shape.reshaping import Reshaping
from .operations import Affine, Alias, Call, Chain, Join, Link, Operation, Pool, SoftMax, Value, Weighted, signature

_PASS_ON = (nn.Identity, nn.ZeroGrad, nn.SelectTable, nn.NarrowTable, nn.FlattenTable)
_SCALINGS = (nn.Mul, nn.CMul, nn.Add, nn.CAdd, nn.Scale, nn.MulConstant, nn.AddConstant, nn.Negative)
_NOISES = (nn.Dropout, nn.GaussianDropout, nn.WhiteNoise)
_AFFINE = (nn.BatchNormalization, *_SCALINGS, *_NOISES)
_COMBINATIONS: dict[type, str] = {nn.CAddTable: "add", nn.CMulTable: "multiply"}
_PROBE = 2.0**200  # so large that a shift takes no digits from the scale, and exact to divide by


class Untraceable(Exception):
    """Something other than arrays and tables passes between the layers."""


def _is_known(module: nn.Module) -> bool:
    replaced = "forward" in vars(module) or "updateOutput" in vars(module)
    return is_built_in(type(module)) and not replaced


class Tracer:
    def __init__(self, model: nn.Module, x: Activity) -> None:
        self.operations: list[Operation] = []
        self._arrays: dict[Value, Array] = {}
        # A module that another refers to, as unpooling does to its pooling, must really run.
        self._watched = {
            id(other)
            for module in model.listModules()
            for other in vars(module).values()
            if isinstance(other, nn.Module) and not any(other is child for child in module.modules)
        }
        self.input = self._values(x)
        self.output = self._trace(model, self.input)

    def _values(self, arrays: Activity) -> Any:
        def value_of(array: Array) -> Value:
            value = Value(array.shape, array.dtype, array.ndim > 2 and np.moveaxis(array, 1, -1).flags.c_contiguous)
            self._arrays[value] = array
            return value

        if signature(arrays) is None:
            raise Untraceable
        return map_leaves(value_of, arrays)

    def _add(self, operation: Operation) -> Any:
        self.operations.append(operation)
        return operation.target

    def _trace(self, module: nn.Module, x: Any) -> Any:
        kind, known = type(module), _is_known(module) and id(module) not in self._watched
        if known and kind is nn.Sequential:
            for child in module.modules:
                x = self._trace(child, x)
            return x
        if known and kind is nn.ConcatTable:
            return [self._trace(child, x) for child in module.modules]
        if known and kind is nn.ParallelTable and isinstance(x, list) and len(x) == len(module.modules):
            return [self._trace(child, item) for child, item in zip(module.modules, x, strict=True)]
        if known and isinstance(module, nn.Concat) and kind is nn.Concat and module.modules:
            join = nn.JoinTable(axis=module.axis) if module.axis is not None else nn.JoinTable(module.dimension)
            return self._trace(join, [self._trace(child, x) for child in module.modules])
        given = map_leaves(self._arrays.__getitem__, x)
        if known and isinstance(module, nn.Graph):
            forward_lent(module, given)  # it checks its wiring and its tables
            return self._trace_graph(module, x)

        result = forward_lent(module, given if known else map_leaves(np.copy, given))
        if known and kind in _PASS_ON:
            passed = {id(self._arrays[value]): value for value in leaves(x)}
            if all(id(array) in passed for array in leaves(result)):
                return map_leaves(lambda array: passed[id(array)], result)
        # A view of its own, so that `passed` above tells values apart.
        y = self._values(map_leaves(lambda array: array.view() if isinstance(array, np.ndarray) else array, result))
        is_real = isinstance(y, Value) and all(v.size and v.shape and v.dtype.kind == "f" for v in leaves([x, y]))
        compiled = self._compile(module, x, y) if known and is_real else None
        return self._add(Call([module._label()], x, y, module)) if compiled is None else compiled

    def _trace_graph(self, graph: nn.Graph, x: Any) -> Any:
        values = [x] if graph.nInputs == 1 else list(x)

        def gather(chosen: list[int]) -> Any:
            return values[chosen[0]] if len(chosen) == 1 else [values[value] for value in chosen]

        for module, sources in zip(graph.modules, graph.sources, strict=True):
            values.append(self._trace(module, gather(sources)))
        return gather(graph.outputs)

    def _compile(self, module: Any, x: Any, y: Value) -> Value | None:
        """Add the operations for a layer and return their result, or return None if it has to be called."""
        labels = [module._label()]
        if isinstance(x, list):
            return self._compile_table(module, labels, x, y)
        if isinstance(module, _AFFINE) and not getattr(module, "stochastic_inference", False):
            return self._compile_affine(module, labels, x, y)
        if type(module) is nn.Linear:
            return self._add(Weighted(labels, self._converted(x, y), y, module, module.weight, module.bias))
        if isinstance(module, Convolving) and type(module)._forward is Convolving._forward:
            window, groups = module._saved
            settings = module, *module._engine_parameters(window), window, groups
            frames = isinstance(module, OverFrames) and not module.featFirst
            return self._on_images(
                self._converted(x, y), y, len(window.kernel), frames, lambda a, b: Weighted(labels, a, b, *settings)
            )
        if x.dtype != y.dtype:
            return None
        if isinstance(module, Pooling) and type(module)._forward_planes is Pooling._forward_planes:
            method, axes, _ = module._saved
            return self._on_images(x, y, len(axes), len(axes) == 1, lambda a, b: Pool(labels, a, b, method, axes))
        if isinstance(module, Pointwise) and type(module)._forward is Pointwise._forward:
            return self._add(Chain(labels, x, y, [Link(module._schema.name, module._settings())]))
        if type(module) in (nn.SoftMax, nn.LogSoftMax):
            return self._add(SoftMax(labels, x, y, module._axis_of(self._arrays[x]), module._logarithm))
        return self._add(Alias(labels, x, y)) if isinstance(module, Reshaping) else None

    def _compile_table(self, module: Any, labels: list[str], x: list[Any], y: Value) -> Value | None:
        if not all(isinstance(item, Value) and item.dtype == y.dtype and len(item.shape) == len(y.shape) for item in x):
            return None
        if type(module) is nn.JoinTable:
            return self._add(Join(labels, x, y, module._axis_in(y.shape)))
        if type(module) in _COMBINATIONS and len(x) > 1 and all(item.shape == y.shape for item in x):
            return self._add(Chain(labels, x[0], y, [Link(_COMBINATIONS[type(module)], (), item) for item in x[1:]]))
        return None

    def _compile_affine(self, module: nn.Module, labels: list[str], x: Value, y: Value) -> Value | None:
        """Its scale and shift are read off its results for zeros and for a constant."""
        if x.shape != y.shape:
            return None
        shape, twin = x.shape, module.clone().double()
        if isinstance(module, nn.BatchNormalization):
            shape = tuple(size if axis == 1 else 1 for axis, size in enumerate(shape))
        shift = twin.forward(np.zeros(shape))
        scale = (twin.forward(np.full(shape, _PROBE)) - shift) / _PROBE
        varying = [axis for axis in range(len(shape)) if np.ptp(scale, axis).any() or np.ptp(shift, axis).any()]
        if varying not in ([], [1], [len(shape) - 1]) or not np.isfinite(scale).all():
            return None
        line = tuple(slice(None) if axis in varying else 0 for axis in range(len(shape)))
        if not varying and scale[line] == 1 and shift[line] == 0 and x.dtype == y.dtype:
            return x
        scale, shift, axis = np.array(scale[line]), np.array(shift[line]), varying[0] if varying else None
        return self._add(Affine(labels, self._converted(x, y), y, module, scale, shift, axis))

    def _converted(self, x: Value, like: Value) -> Value:
        if x.dtype == like.dtype:
            return x
        return self._add(Call([f"to {like.dtype}"], x, Value(x.shape, like.dtype, x.arrives_channels_last), None))

    def _on_images(self, x: Value, y: Value, rank: int, frames: bool, make: Callable[[Value, Value], Operation]) -> Any:
        """An operation on (N, C, ...), for an input that may lack the N or, as `frames`, be (N, T, C)."""

        def images(shape: Shape) -> Value:
            shape = shape if len(shape) == rank + 2 else (1, *shape)
            return Value((shape[0], shape[2], shape[1]) if frames else shape, y.dtype)

        if len(x.shape) == rank + 2 and not frames:
            return self._add(make(x, y))
        source = self._add(Alias([], x, images(x.shape), to_channels_last=frames))
        return self._add(Alias([], self._add(make(source, images(y.shape))), y, from_channels_last=frames))
