"""Where parameters live: sharing, flattening, casting and pickling.

Two arrays are the same parameter when they cover the same memory, even if one is the other's transpose.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._kernels.arrays import address, as_real, get_default_dtype, is_dense
from ..._types import Array
from ...ops._compute import zeros
from .hierarchy import Hierarchy

if TYPE_CHECKING:
    from .module import Module


def gradient_name(name: str) -> str:
    return f"grad{name[0].upper()}{name[1:]}"


def identity(array: Array) -> tuple[Any, ...]:
    if not array.size:
        return (id(array),)
    return (address(array), array.nbytes) if is_dense(array) else (address(array), array.shape, array.strides)


def memory_of(array: Array) -> Array:
    """The elements in the order they have in memory: a view of a dense array, and otherwise a copy in C order."""
    return array.ravel("K") if is_dense(array) else array.ravel()


def _steps(array: Array) -> tuple[int, ...] | None:
    return tuple(stride // array.itemsize for stride in array.strides) if is_dense(array) and array.size else None


def strided_view(memory: Array, shape: tuple[int, ...], steps: tuple[int, ...] | None) -> Array:
    if steps is None:
        return memory.reshape(shape)
    return np.ndarray(shape, memory.dtype, memory, strides=[step * memory.itemsize for step in steps])


def view_like(memory: Array, array: Array) -> Array:
    """The inverse of `memory_of`, on other memory."""
    return strided_view(memory, array.shape, _steps(array))


class Tracked:
    """The attribute that holds a parameter, a gradient or a buffer. It notices when the array is replaced."""

    def __init__(self, name: str, is_flattened: bool) -> None:
        self.name, self.is_flattened = name, is_flattened

    def __get__(self, module: Module | None, owner: type | None = None) -> Any:
        return self if module is None else module.__dict__.get(self.name)

    def __set__(self, module: Module, value: Any) -> None:
        if value is not module.__dict__.get(self.name):
            module.__dict__[self.name] = value
            module._unchecked = True
            if self.is_flattened:
                retire([module])
                _register(module, self.name, value)


class Flat:
    """The two arrays that `getParameters` returned, and the arrays that were made views of them."""

    def __init__(self, weights: Array, gradients: Array, views: list[Array]) -> None:
        # Views of their own, so that making them read-only leaves the layers' views alone.
        self.weights, self.gradients, self.views = weights[:], gradients[:], views

    def retire(self) -> None:
        self.weights.flags.writeable = self.gradients.flags.writeable = False
        self.views = []


def retire(modules: Iterable[Module]) -> None:
    """Make the flat arrays that these modules are part of read-only, so that a stale training loop fails."""
    for module in modules:
        if module._flat is not None:
            module._flat.retire()
            module._flat = None


class Sharers(dict[int, "weakref.ref[Module]"]):
    """The modules that were given one array, by their ids. They may have been given another since."""


# When `flatten` moves an array, this finds the layers outside the model that must move along. The modules keep their
# own entries alive.
_sharers: weakref.WeakValueDictionary[tuple[Any, ...], Sharers] = weakref.WeakValueDictionary()


def _register(module: Module, name: str, array: Any) -> None:
    if isinstance(array, np.ndarray):
        if module._sharers is None:
            module._sharers = {}
        module._sharers[name] = sharers = _sharers.setdefault(identity(array), Sharers())
        sharers[id(module)] = weakref.ref(module)


def register_arrays(module: Module) -> None:
    """For a copy of a module, whose arrays did not arrive by assignment."""
    vars(module).pop("_sharers", None)
    for name, array in _arrays_of(module):
        _register(module, name, array)


def _holders_of(keys: Iterable[tuple[Any, ...]]) -> list[Module]:
    references = [reference for key in keys for reference in list(_sharers.get(key, Sharers()).values())]
    return [module for reference in references if (module := reference()) is not None]


def parameter_sources(root: Module, for_override: bool = False) -> list[Module]:
    """The modules whose `_own_parameters` make up those of the model, `root` first.

    A class that overrides `parameters` has decided which of the layers in its attributes train, so they are left out.
    `for_override` says that the override of `root` is asking for its inherited list, to which it will add them.
    """
    modules = root.listModules()
    deciding = [module for module in modules if module._overrides_parameters and not module.modules]
    if not deciding and not for_override:
        return modules
    hierarchy = Hierarchy(root)
    parents = [root, *deciding] if for_override else deciding
    held = [child for parent in parents for step, child in hierarchy.children(parent) if isinstance(step, str)]
    left_out = {id(module) for child in held for module in hierarchy.below(child)}
    return [module for module in modules if id(module) not in left_out]


def _arrays_of(module: Module) -> list[tuple[str, Array]]:
    names = module._tracked_names
    return [(k, v) for k, v in vars(module).items() if isinstance(v, np.ndarray) and (k in names or k[0] != "_")]


def _trainable(modules: list[Module]) -> list[Array]:
    """Each weight followed by its gradient."""
    return [a for module in modules if not module._frozen for pair in module._own_parameters() for a in pair]


def flatten(root: Module) -> tuple[Array, Array]:
    sources = parameter_sources(root)
    arrays, flat = _trainable(sources), root._flat
    if flat and flat.weights.flags.writeable and list(map(id, flat.views)) == list(map(id, arrays)):
        return flat.weights, flat.gradients

    dtypes = {weight.dtype for weight in arrays[::2]}
    if len(dtypes) > 1:
        found = " and ".join(sorted(map(str, dtypes)))
        raise TypeError(f"expected parameters of one type, got {found}; call float() or double() on the model")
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
    everyone = {id(module): module for module in (*modules, *_holders_of(moved))}.values()
    for module in everyone:
        for name, array in _arrays_of(module):
            if identity(array) in moved:
                retire([module])
                vars(module)[name] = view = new_gradients.get(id(array), view_like(moved[identity(array)], array))
                _register(module, name, view)
    root._flat = flat = Flat(weights, gradients, _trainable(sources))
    for module in modules:
        may_gain_children = isinstance(module.modules, list) or not module._is_built_in
        if may_gain_children or module._own_parameters():
            module._flat = flat
    return flat.weights, flat.gradients


def share(model: Module, other: Module, names: tuple[str, ...]) -> None:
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
        _register(module, name, value)  # it may be an attribute that is not tracked
        _register(source, name, value)


def as_dtype(name: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError, ValueError):
        dtype = np.dtype({"torch.FloatTensor": "float32", "torch.DoubleTensor": "float64"}.get(name, name))
        if name is not None and dtype in (np.float32, np.float64):
            return dtype
    raise TypeError(f"expected float32, float64, 'torch.FloatTensor' or 'torch.DoubleTensor', got {name!r}")


def dtype_of(model: Module) -> np.dtype[Any]:
    weights = model.parameters()[0]
    return weights[0].dtype if weights else get_default_dtype()


def cast(modules: list[Module], dtype: np.dtype[Any]) -> None:
    kept = {id(inner) for module in modules if module._keeps_type for inner in module.listModules()}
    modules = [module for module in modules if id(module) not in kept]
    # Convert everything first, so that running out of memory changes nothing.
    converted: dict[tuple[Any, ...], Array] = {}
    changes = []
    for module in modules:
        module._own_parameters()
        for name in module._tracked_names:
            array = getattr(module, name)
            if isinstance(array, np.ndarray) and array.dtype.kind == "f" and array.dtype != dtype:
                if identity(array) not in converted:
                    converted[identity(array)] = as_real(memory_of(array), dtype)
                changes.append((module, name, view_like(converted[identity(array)], array)))
    for module, name, array in changes:
        setattr(module, name, array)
    for module in modules:
        if module._dtype is not None and module._dtype != dtype:
            module._dtype = dtype
            module._forget()


# While one pickle or deep copy is under way, its memo keeps these alive, so a shared parameter is stored once.
_being_pickled: weakref.WeakValueDictionary[tuple[Any, ...], Array] = weakref.WeakValueDictionary()


class Pickled:
    """Stands for a parameter in a module's pickled state, and turns back into an array when loaded."""

    def __init__(self, array: Array) -> None:
        self.memory = _being_pickled.setdefault((*identity(array), array.dtype), memory_of(array))
        self.shape, self.steps = array.shape, _steps(array)

    def __reduce__(self) -> tuple[Any, ...]:
        strides = self.steps and [step * self.memory.itemsize for step in self.steps]
        return np.ndarray, (self.shape, self.memory.dtype, self.memory, 0, strides)
