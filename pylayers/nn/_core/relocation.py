"""The operations that put a model's parameters in other memory: flattening, sharing and casting.

Each keeps shared parameters shared. Two arrays are one parameter when they have the same `identity`.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..._checks import warn
from ..._kernels.arrays import address, as_real, get_default_dtype, is_dense
from ..._types import Array
from ...ops._compute import zeros
from .parameters import (
    Flat,
    ParameterHolder,
    arrays_of,
    gradient_name,
    holders_of,
    identity,
    memory_of,
    parameter_sources,
    register,
    retire,
    view_like,
)


def _trainable(modules: list[ParameterHolder]) -> list[Array]:
    """Each weight followed by its gradient."""
    return [a for module in modules if not module._frozen for pair in module._own_parameters() for a in pair]


def _warn_of_partial_sharing(root: ParameterHolder, weights: list[Array]) -> None:
    spans = {(address(weight), weight.nbytes): weight.shape for weight in weights if weight.size and is_dense(weight)}
    for (start, size), following in pairwise(sorted(spans)):
        if following[0] < start + size:
            found = f"parameters of shapes {spans[start, size]} and {spans[following]} share part of their memory"
            warn(f"{root._label()}: {found}, and now get their own; only a whole array or its transpose can be tied")
            return


def _warn_of_unlisted_parameters(module: ParameterHolder) -> None:
    if module._is_built_in or module._overrides_parameters or module._frozen:
        return
    arrays = {name: array for name, array in arrays_of(module) if name not in module._tracked_names}
    for name, array in arrays.items():
        gradient = None if name in ("input", "output") else arrays.get(gradient_name(name))
        if gradient is not None and gradient.shape == array.shape:
            warn(f"{module._label()}: {name} has a gradient but will not train, since parameterNames lacks it")


def flatten(root: ParameterHolder) -> tuple[Array, Array]:
    sources = parameter_sources(root)
    arrays, flat = _trainable(sources), root._flat
    if flat and flat.weights.flags.writeable and list(map(id, flat.views)) == list(map(id, arrays)):
        return flat.weights, flat.gradients

    dtypes = {weight.dtype for weight in arrays[::2]}
    if len(dtypes) > 1:
        found = " and ".join(sorted(map(str, dtypes)))
        raise TypeError(f"expected parameters of one type, got {found}; call float() or double() on the model")
    for module in sources:
        _warn_of_unlisted_parameters(module)
    _warn_of_partial_sharing(root, arrays[::2])
    starts, size = {}, 0
    for weight in arrays[::2]:
        if identity(weight) not in starts:
            starts[identity(weight)] = size
            size += weight.size
    dtype = dtypes.pop() if dtypes else get_default_dtype()
    weights, gradients = zeros((size,), dtype), zeros((size,), dtype)

    moved: dict[tuple[Any, ...], Array] = {}
    new_gradients = {}
    for weight, gradient in zip(arrays[::2], arrays[1::2], strict=True):
        place = slice(starts[identity(weight)], starts[identity(weight)] + weight.size)
        weights[place] = memory_of(weight)
        moved[identity(weight)] = weights[place]
        new_gradients[id(gradient)] = view = view_like(gradients[place], weight)
        if identity(gradient) not in moved:
            view += gradient
            moved[identity(gradient)] = gradients[place]

    # Layers outside this model that share its parameters move along with it.
    modules = root.listModules()
    everyone = {id(module): module for module in (*modules, *holders_of(moved))}.values()
    for module in everyone:
        for name, array in arrays_of(module):
            if identity(array) in moved:
                retire([module])
                vars(module)[name] = view = new_gradients.get(id(array), view_like(moved[identity(array)], array))
                register(module, name, view)
    root._flat = flat = Flat(root, weights, gradients, _trainable(sources))
    for module in modules:
        may_gain_children = isinstance(module.modules, list) or not module._is_built_in
        if may_gain_children or module._own_parameters():
            module._flat = flat
    return flat.weights, flat.gradients


def share(model: ParameterHolder, other: ParameterHolder, names: tuple[str, ...]) -> None:
    if not hasattr(other, "listModules"):
        raise TypeError(f"{model._label()}: expected a module to share with, got {other!r:.60}")
    ours, theirs = model.listModules(), other.listModules()
    if len(ours) != len(theirs):
        raise ValueError(f"cannot share between models of {len(ours)} and {len(theirs)} modules")
    for name in names:
        if not any(hasattr(module, name) for module in theirs):
            raise ValueError(f"{other._label()} has no {name!r} to share")
    links = [
        (module, source, name, value)
        for module, source in zip(ours, theirs, strict=True)
        for name, value in source._to_share(names)
    ]
    for module, _, name, value in links:
        own = getattr(module, name, None)
        if not isinstance(own, np.ndarray) or (own.shape, own.dtype) != (value.shape, value.dtype):
            found = f"{own.dtype} {own.shape}" if isinstance(own, np.ndarray) else "none"
            raise ValueError(f"{module._label()}: cannot share a {name} of {value.dtype} {value.shape}; it has {found}")
    for module, source, name, value in links:
        setattr(module, name, value)
        register(module, name, value)  # it may be an attribute that is not tracked
        register(source, name, value)


def cast(modules: Sequence[ParameterHolder], dtype: np.dtype[Any]) -> None:
    kept = {id(inner) for module in modules if module._keeps_type for inner in module.listModules()}
    modules = [module for module in modules if id(module) not in kept]
    # Convert everything first, so that running out of memory changes nothing.
    converted: dict[tuple[Any, ...], Array] = {}
    changes: list[tuple[ParameterHolder, str, Any]] = []
    for module in modules:
        module._own_parameters()
        for name in module._tracked_names:
            array = getattr(module, name)
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.dtype != dtype:
                if identity(array) not in converted:
                    converted[identity(array)] = as_real(memory_of(array), dtype)
                changes.append((module, name, view_like(converted[identity(array)], array)))
        changes += [(module, name, x.astype(dtype)) for name, x in module._quantized_parameters().items()]
    for module, name, array in changes:
        setattr(module, name, array)
    for module in modules:
        module._take_type(dtype)
        if module._dtype is not None and module._dtype != dtype:
            module._dtype = dtype
            module._forget()
