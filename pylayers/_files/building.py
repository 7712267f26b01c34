"""Makes modules from what a file says, within limits that the file's size sets."""

import errno
import functools
import math
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from .._names import is_built_in
from .._runtime.locks import import_before_fork
from .._runtime.random import private_stream
from .._types import Array, Shape
from ..nn import Module
from ..nn._core.hierarchy import redirect
from ..nn._core.layer import restoring, untouched_zeros
from ..nn._core.parameters import gradient_name, identity, memory_of, view_like
from ..ops._quantized import QuantizedArray

T = TypeVar("T")

MAX_DEPTH = 100  # of modules within modules, and of lists and dicts in our own format
MAX_MODULES = 100_000  # in one model, counting a module at each of its places
_SPARE_ELEMENTS = 1 << 18  # allowed whatever the file's size, for the arrays that constructors make and files omit
_USERS_FACTOR = 16  # a user's constructor may make many layers, and only then tie their weights
_SMALLEST_CHARGE = 16  # so that many empty arrays count too


class _Construction:
    """One call of a constructor: the elements that it may still allocate, and the layers that draw no weights."""

    def __init__(self, made: Any, allowance: int, discards_children: bool) -> None:
        self.made, self.allowance, self.discards_children = made, allowance, discards_children
        self._without_reset: list[Module] = []

    def approve(self, shape: Shape, owner: Module | None) -> None:
        charge = max(math.prod(shape), _SMALLEST_CHARGE)
        # A child that the file replaces may have had any size, as before pruning: its arrays are never touched. A
        # user's constructor may also keep layers that are not children, so those that fit are made as usual.
        is_child = self.discards_children and owner is not None and owner is not self.made
        if is_child and (is_built_in(type(self.made)) or charge > self.allowance // 2):
            self.skip_reset(owner)
            charge = _SMALLEST_CHARGE
        self.allowance -= charge
        if self.allowance < 0:
            raise ValueError(f"a layer asks for arrays, such as one of shape {shape}, far larger than the file")

    def skip_reset(self, module: Any) -> None:
        if isinstance(module, Module) and is_built_in(type(module)):
            vars(module)["reset"] = lambda stdv=None: module
            self._without_reset.append(module)

    def finish(self) -> None:
        for module in self._without_reset:
            vars(module).pop("reset", None)


class Builder:
    """Constructs modules without drawing their weights, and gives them the arrays of one file.

    The tables that are keyed by an id or an address also hold its object, so that no other can come to have that key.
    """

    def __init__(self, file_size: int) -> None:
        # An element takes at least two bytes in a file. A constructor makes a gradient too, and may make copies.
        self.max_elements = 2 * file_size + _SPARE_ELEMENTS
        self._steps_left = file_size + 2 * MAX_MODULES
        self._gradients: dict[tuple[Any, ...], tuple[Array, Array]] = {}  # a parameter, and its gradient's memory
        self._admitted: dict[tuple[Any, ...], tuple[Array, Array]] = {}  # the file's view, and its dense elements
        self._elements = 0
        self._typed: dict[int, Module] = {}  # the layers whose type is settled
        self._extents: dict[int, tuple[Module, int, int]] = {}  # a module, its count of modules, and its depth
        # What constructors draw from, so that `manual_seed`'s sequence does not advance.
        self._stream = functools.cache(lambda: import_before_fork("numpy.random").default_rng(0))

    def construct(self, cls: type[T], *args: Any, **kwargs: Any) -> T:
        """``cls(*args, **kwargs)``, in which built-in layers start as untouched zeros."""
        return self.call_constructor(cls, args, kwargs, discards_children=False)

    def call_constructor(self, cls: type[T], args: Sequence[Any], kwargs: dict[str, Any], discards_children: bool) -> T:
        """`construct`. With `discards_children`, the caller will replace the children by `set_children`."""
        self.spend(*(value for value in (*args, *kwargs.values()) if isinstance(value, np.ndarray)))  # may be copied
        made = cls.__new__(cls, *args, **kwargs)
        allowance = self.max_elements * (1 if is_built_in(cls) else _USERS_FACTOR)
        construction = _Construction(made, allowance, discards_children)
        construction.skip_reset(made)
        token = restoring.set(construction.approve)
        try:
            with private_stream(self._stream):
                cls.__init__(made, *args, **kwargs)
        except OSError as error:
            if error.errno != errno.ENOMEM:
                raise
            raise ValueError("a layer asks for arrays far larger than the file and than memory") from None
        finally:
            restoring.reset(token)
            construction.finish()
        return made

    def give(self, module: Module, name: str, array: Array | None) -> None:
        """Make `array` itself a parameter or buffer. Parameters that cover the same memory share one gradient."""
        if isinstance(array, (np.ndarray, QuantizedArray)) and name in (getattr(module, "_shapes", None) or ()):
            if id(module) not in self._typed:  # a built-in layer takes the type of its first array
                self._typed[id(module)], module._dtype = module, np.dtype("f8" if array.dtype == "f8" else "f4")
            if array.dtype != module._dtype:
                self.spend(array)
                array = array.astype(module._dtype)
        setattr(module, name, array)
        if name not in module.parameterNames:
            return
        gradient = None
        if array is not None and not isinstance(array, QuantizedArray):
            if identity(array) not in self._gradients:
                self._gradients[identity(array)] = array, untouched_zeros(array.size, array.dtype)
            gradient = view_like(self._gradients[identity(array)][1], array)
        setattr(module, gradient_name(name), gradient)

    def admit(self, array: Array) -> Array:
        """`array` as a dense one of a type that layers can hold.

        Its size counts against the file's limit, since any number of large views can refer to one small storage.
        """
        key = identity(array)
        if key not in self._admitted:
            self.spend(array)
            dtype = np.float32 if array.dtype == np.float16 else array.dtype
            self._admitted[key] = array, memory_of(array).astype(dtype, copy=False)
        return view_like(self._admitted[key][1], array)

    def spend(self, *arrays: Array) -> None:
        """Count these among the arrays that the file's models hold."""
        for array in arrays:
            self._elements += array.size
            if self._elements > self.max_elements:
                raise ValueError(f"its arrays, such as one of shape {array.shape}, are far larger than the file")

    def count(self, steps: int) -> None:
        """Note work on a part of the file. A file can refer to one part any number of times, so there is a limit."""
        self._steps_left -= max(steps, 0)
        if self._steps_left < 0:
            raise ValueError("it repeats its parts, or claims sizes, far beyond its own size")

    @staticmethod
    def set_children(parent: Any, children: list[Any]) -> None:
        """Replace the children, also in the private attributes in which the constructor keeps them."""
        if not all(isinstance(child, Module) for child in children):
            raise ValueError(f"a {type(parent).__name__} holds something that is not a module")
        if list(map(id, parent.modules)) != list(map(id, children)):
            twins = {id(old): new for old, new in zip(parent.modules, children, strict=False)}
            private = {name: twins[id(x)] for name, x in vars(parent).items() if name[0] == "_" and id(x) in twins}
            parent._set_modules(children)
            vars(parent).update(private)
            if not is_built_in(type(parent)):
                redirect(parent, twins)

    def check_extent(self, module: Module) -> int:
        """Count the modules. Refuse a tree that is too deep, or repeats its branches until a walk takes for ever."""
        return self._extent(module)[0]

    def _extent(self, module: Module) -> tuple[int, int]:
        if id(module) not in self._extents:
            children = [self._extent(child) for child in module.modules]
            count, depth = 1 + sum(n for n, _ in children), 1 + max((d for _, d in children), default=0)
            if count > MAX_MODULES or depth > MAX_DEPTH:
                raise ValueError(f"a model has more than {MAX_MODULES} modules, or more than {MAX_DEPTH} levels")
            self._extents[id(module)] = module, count, depth
        return self._extents[id(module)][1:]


def strided_view(storage: Array, shape: list[int], steps: list[int], offset: int) -> Array:
    """A tensor as Torch7 and BigDL describe it: `steps` are in elements, and `offset` counts from 1."""
    if 0 in shape:
        return np.empty(shape, storage.dtype)
    last = offset + sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
    if min([*shape, *steps, offset - 1]) < 0 or last > len(storage):
        raise ValueError(
            f"a tensor with sizes {shape}, strides {steps} and offset {offset} reaches outside its storage"
        )
    strides = [min(step, len(storage)) * storage.itemsize for step in steps]  # an axis of size 1 may claim any step
    return np.ndarray(shape, storage.dtype, storage, (offset - 1) * storage.itemsize, strides)
