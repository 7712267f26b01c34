"""How a module holds its parameters: what counts as one, who else holds it, and how it is pickled.

Two arrays are the same parameter when they cover the same memory, even if one is the other's transpose.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from ..._kernels.arrays import address, get_default_dtype, is_dense
from ..._types import Array
from ...ops._quantized import QuantizedArray
from .errors import REFUSALS, name_layer
from .hierarchy import TRANSIENT, Hierarchy, Member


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


class ParameterHolder(Member):
    """The part of `Module` that keeps track of its own parameters and buffers."""

    parameterNames: ClassVar[Sequence[str]]
    bufferNames: ClassVar[Sequence[str]]
    parameters: Callable[..., tuple[list[Array], list[Array]]]

    _gradient_names: ClassVar[tuple[tuple[str, str], ...]] = ()  # such as ("weight", "gradWeight")
    _tracked_names: ClassVar[tuple[str, ...]] = ()  # of the parameters, gradients and buffers
    _overrides_parameters: ClassVar[bool] = False
    _dtype: np.dtype[Any] | None = None  # of the parameters, in a built-in layer that has some
    _unchecked = False  # a parameter or buffer was replaced since the last pass
    _frozen = False
    _is_quantized = False  # it came from `quantize`, or is a part of such a model with weights of 8 bits inside it
    _keeps_type = False  # float() and double() leave this module and those inside it alone
    _flat: Flat | None = None
    _sharers: dict[str, Sharers] | None = None  # for each array, the modules that hold it too

    @classmethod
    def _track_parameters(cls) -> None:
        cls._gradient_names = tuple((name, gradient_name(name)) for name in cls.parameterNames)
        flattened = [name for pair in cls._gradient_names for name in pair]
        cls._tracked_names = (*flattened, *cls.bufferNames)
        for name in cls._tracked_names:
            if getattr(cls, name, None) is None:
                setattr(cls, name, Tracked(name, name in flattened))

    def _check_parameters(self) -> None:
        for name, its_gradient in self._gradient_names:
            value = getattr(self, name)
            if value is None or isinstance(value, QuantizedArray):
                continue
            if not isinstance(value, np.ndarray) or value.dtype not in (np.float32, np.float64):
                found = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else type(value).__name__
                raise TypeError(f"expected {name} to be an array of float32 or float64, got {found}")
            if getattr(self, its_gradient) is None:
                setattr(self, its_gradient, np.zeros_like(value))
            if np.shape(getattr(self, its_gradient)) != value.shape:
                found = str(np.shape(getattr(self, its_gradient)))
                raise ValueError(f"expected {its_gradient} of shape {value.shape}, got {found}")
        self._unchecked = False

    def _own_parameters(self) -> list[tuple[Array, Array]]:
        """The (parameter, gradient) pairs of this module alone."""
        if self._overrides_parameters and not self.modules:
            return list(zip(*self.parameters(), strict=True))
        return self._named_parameters()

    def _named_parameters(self) -> list[tuple[Array, Array]]:
        if self._unchecked:
            try:
                self._check_parameters()
            except REFUSALS as error:
                name_layer(error, self)
                raise
        state = self.__dict__
        return [
            (state[name], state[other])
            for name, other in self._gradient_names
            if isinstance(state.get(name), np.ndarray)
        ]

    def _weights_to_quantize(self) -> dict[str, int]:
        """What `quantize` puts in 8 bits: parameters, each with how many of its first axes the scale varies along."""
        return {}

    def _quantized_parameters(self) -> dict[str, QuantizedArray]:
        """`_named_parameters` leaves these out, since they have no gradient."""
        state = self.__dict__
        return {name: state[name] for name in self.parameterNames if isinstance(state.get(name), QuantizedArray)}

    def _refuse_backward(self) -> NoReturn:
        raise ValueError("a quantised model is for inference and has no backward pass; train the one it came from")

    def _take_type(self, dtype: np.dtype[Any]) -> None:
        """Told of a cast, for a module whose floats are not all in its parameters and buffers."""

    def _to_share(self, names: Sequence[str]) -> list[tuple[str, Array]]:
        self._named_parameters()
        wanted = [*names, *(its_gradient for name, its_gradient in self._gradient_names if name in names)]
        return [(name, getattr(self, name)) for name in wanted if isinstance(getattr(self, name, None), np.ndarray)]

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in TRANSIENT and k not in ("_flat", "_sharers")}
        for name in self._tracked_names:
            if isinstance(state.get(name), np.ndarray):
                state[name] = Pickled(state[name])
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        vars(self).pop("_partners", None)  # from the first release
        register_arrays(self)

    def __copy__(self) -> Self:
        twin = type(self).__new__(type(self))
        vars(twin).update(vars(self))
        register_arrays(twin)
        return twin


class Tracked:
    """The attribute that holds a parameter, a gradient or a buffer. It notices when the array is replaced."""

    def __init__(self, name: str, is_flattened: bool) -> None:
        self.name, self.is_flattened = name, is_flattened

    def __get__(self, module: ParameterHolder | None, owner: type | None = None) -> Any:
        return self if module is None else module.__dict__.get(self.name)

    def __set__(self, module: ParameterHolder, value: Any) -> None:
        if value is not module.__dict__.get(self.name):
            module.__dict__[self.name] = value
            module._unchecked = True
            if self.is_flattened:
                retire([module])
                register(module, self.name, value)


class Flat:
    """The two arrays that `getParameters` returned, and the arrays that were made views of them."""

    def __init__(self, root: ParameterHolder, weights: Array, gradients: Array, views: list[Array]) -> None:
        self.root = weakref.ref(root)  # the module that was asked for them
        # Views of their own, so that making them read-only leaves the layers' views alone.
        self.weights, self.gradients, self.views = weights[:], gradients[:], views

    def retire(self) -> None:
        self.weights.flags.writeable = self.gradients.flags.writeable = False
        self.views = []


def retire(modules: Iterable[ParameterHolder]) -> None:
    """Make the flat arrays that these modules are part of read-only, so that a stale training loop fails."""
    for module in modules:
        if module._flat is not None:
            module._flat.retire()
            module._flat = None


class Sharers(dict[int, "weakref.ref[ParameterHolder]"]):
    """The modules that were given one array, by their ids. They may have been given another since."""


# When `flatten` moves an array, this finds the layers outside the model that must move along. The modules keep their
# own entries alive.
_sharers: weakref.WeakValueDictionary[tuple[Any, ...], Sharers] = weakref.WeakValueDictionary()


def register(module: ParameterHolder, name: str, array: Any) -> None:
    if isinstance(array, np.ndarray):
        if module._sharers is None:
            module._sharers = {}
        module._sharers[name] = sharers = _sharers.setdefault(identity(array), Sharers())
        sharers[id(module)] = weakref.ref(module)


def register_arrays(module: ParameterHolder) -> None:
    """For a copy of a module, whose arrays did not arrive by assignment."""
    vars(module).pop("_sharers", None)
    for name, array in arrays_of(module):
        register(module, name, array)


def holders_of(keys: Iterable[tuple[Any, ...]]) -> list[ParameterHolder]:
    """The modules, in any model, that were given an array with one of these identities."""
    references = [reference for key in keys for reference in list(_sharers.get(key, Sharers()).values())]
    return [module for reference in references if (module := reference()) is not None]


def parameter_sources(root: ParameterHolder, for_override: bool = False) -> list[ParameterHolder]:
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


def arrays_of(module: ParameterHolder) -> list[tuple[str, Array]]:
    names = module._tracked_names
    return [(k, v) for k, v in vars(module).items() if isinstance(v, np.ndarray) and (k in names or k[0] != "_")]


def as_dtype(name: Any) -> np.dtype[Any]:
    with contextlib.suppress(TypeError, ValueError):
        dtype = np.dtype({"torch.FloatTensor": "float32", "torch.DoubleTensor": "float64"}.get(name, name))
        if name is not None and dtype in (np.float32, np.float64):
            return dtype
    raise TypeError(f"expected float32, float64, 'torch.FloatTensor' or 'torch.DoubleTensor', got {name!r}")


def dtype_of(model: ParameterHolder) -> np.dtype[Any]:
    weights: list[Any] = model.parameters()[0]
    weights = weights or [x for module in model.listModules() for x in module._quantized_parameters().values()]
    return weights[0].dtype if weights else get_default_dtype()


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
