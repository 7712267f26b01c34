"""Writes our own format, which docs/file-format.rst specifies."""

import dataclasses
import enum
import json
import math
import os
import re
import warnings
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._arguments import Arguments, Recorded, arguments_to_save
from .._kernels.arrays import is_dense
from .._names import is_built_in
from .._runtime.locks import delaying_fork
from .._types import Array
from ..nn import Criterion, Identity, Module, MultiRNNCell
from ..nn._core.hierarchy import Hierarchy
from ..nn._core.parameters import identity
from ..ops._quantized import QuantizedArray
from .atomic import replacing
from .building import MAX_DEPTH
from .names import built_in_name
from .placeholder import Placeholder
from .reader import METADATA_KEY, STRUCTURE
from .rehearsal import rehearse
from .tensors import MAX_HEADER_BYTES, TensorFile

_MAX_INLINE_BYTES = 1 << 20  # longer bytes and strings become tensors, since the header's size is limited
_MAX_DECIMAL_BITS = 14_000  # Python refuses to convert an integer of more than 4,300 decimal digits
_SURROGATE_PAIR = re.compile("[\ud800-\udbff][\udc00-\udfff]")  # two characters that JSON would read as one
# The types that lose nothing in a file. A memory map is only an array that lives elsewhere.
_EXACT_TYPES = {type(None), bool, int, float, str, bytes, list, tuple, dict, OrderedDict, np.ndarray, np.memmap}


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a safetensors file, from which :func:`load` brings it back bit for bit.

    `model` may also be a criterion, an optimiser, a schedule, an array, a number or a string, or lists, tuples and
    dicts of those: ``{"model": model, "optimizer": adam, "epoch": 3}`` is a checkpoint. Gradients and the results of
    the latest passes are left out. What would not load is refused with a TypeError or a ValueError. Then, and if saving
    fails or is interrupted, an earlier file at `path` stays whole.
    """
    if isinstance(model, (str, os.PathLike)) and not isinstance(path, (str, os.PathLike)):
        raise TypeError("expected the model first, and then the path")
    writer = _Writer()
    root = writer.value(model, "", 0)
    document = {"version": writer.version, "root": root, "objects": writer.objects}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"cannot save over {MAX_HEADER_BYTES:,} bytes of lists, dicts and settings; use arrays")
    rehearse(text, writer.tensors, writer.users_classes)
    if os.fsdecode(path).lower().endswith(".onnx"):
        warnings.warn("save writes pylayers' own format, whatever the name; export_onnx writes ONNX", stacklevel=2)
    for message in writer.warnings.values():
        warnings.warn(message, stacklevel=2)
    with replacing(path) as draft:
        _write(writer.tensors, text, draft, path)


def _write(tensors: dict[str, Array], text: str, draft: Path, path: str | os.PathLike[str]) -> None:
    with delaying_fork():
        from safetensors import SafetensorError
        from safetensors.numpy import save_file

    tensors = tensors or {"empty": np.empty(0, np.uint8)}  # early releases write a malformed header if there are none
    try:
        save_file(tensors, draft, {METADATA_KEY: text})
    except SafetensorError as error:
        raise OSError(f"{path}: {error}") from None
    try:
        with draft.open("rb") as file:
            TensorFile(file)  # some releases of the library write a header that is too long
    except ValueError as error:
        raise ValueError(f"cannot save this, since it would not load: {error}") from None


class _Writer:
    """Turns values into JSON, and collects the objects and tensors that it refers to.

    `place` is the dotted path from the root, which names tensors and appears in errors.
    """

    def __init__(self) -> None:
        self.version = 1  # the oldest format that can hold all the values so far
        self.objects: list[dict[str, Any]] = []
        self.tensors: dict[str, Array] = {}
        self.users_classes: dict[str, type] = {}
        self.warnings: dict[type, str] = {}
        self._indices: dict[int, int] = {}
        self._names: dict[tuple[Any, ...], str] = {}
        self._places: dict[int, tuple[str, Hierarchy]] = {}  # of each module in a model that has been met
        self._alive: list[Any] = []  # so that no id or address is used twice
        self._open_objects = 0  # how many objects the present value is inside

    def value(self, value: Any, place: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"cannot save {place:.60}...: it holds itself, or has more than {MAX_DEPTH} levels")
        cls: type = type(value)
        if isinstance(value, Recorded) or built_in_name(cls):
            return {"object": self._object(value, place, depth)}
        if isinstance(value, QuantizedArray):
            codes, scale = self._array(value.codes, place), self._array(value.scale, place + "Scale")
            return self._since_version_2({"codes": codes, "scale": scale})
        if isinstance(value, np.generic) and value.dtype.kind in "fiubSU":
            value = value.item()
        entry = self._plain(value, place, depth)
        if cls in _EXACT_TYPES or isinstance(value, (np.dtype, type)):
            return entry
        return self._of_subclass(value, entry, place)

    def _plain(self, value: Any, place: str, depth: int) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": float.__repr__(value)}
        if isinstance(value, int) and value.bit_length() > _MAX_DECIMAL_BITS:
            return self._since_version_2({"int": hex(value)})
        if isinstance(value, str) and (len(value) > _MAX_INLINE_BYTES or _SURROGATE_PAIR.search(value)):
            return self._since_version_2({"text": self._bytes(value.encode(errors="surrogatepass"), place)})
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if isinstance(value, (list, tuple)):
            items = [self.value(item, _join(place, i), depth + 1) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            pairs = [[self.value(x, _join(place, pair[0]), depth + 1) for x in pair] for pair in value.items()]
            return {"dict": pairs, "ordered": True} if isinstance(value, OrderedDict) else {"dict": pairs}
        if isinstance(value, bytes):
            return self._bytes(value, place)
        if value is np.float32 or value is np.float64:
            value = np.dtype(value)
        if isinstance(value, np.dtype) and value.kind in "fiubcO" and value.isnative:
            return {"dtype": value.name}
        advice = "; an attribute whose name starts with _ is left out" if self._open_objects else ""
        raise TypeError(f"cannot save {place or 'this'}, which is a {type(value).__name__}{advice}")

    def _since_version_2(self, entry: dict[str, Any]) -> dict[str, Any]:
        self.version = 2
        return entry

    def _bytes(self, value: bytes, place: str) -> dict[str, Any]:
        if len(value) <= _MAX_INLINE_BYTES:
            return {"bytes": value.hex()}
        return self._since_version_2({"bytes": self._array(np.frombuffer(value, np.uint8), place)})

    def _of_subclass(self, value: Any, entry: Any, place: str) -> Any:
        """A subclass of a plain type comes back as an equal plain value. Warn where that may not be enough."""
        cls = type(value)
        lost = f"{place or 'this'} is a {cls.__name__}, and will load as a plain value"
        if isinstance(value, enum.Enum) or (isinstance(value, tuple) and hasattr(value, "_fields")):
            if self._open_objects:  # whose code may ask for a field, or compare members with `is`
                self.warnings.setdefault(cls, f"{lost} unless load is given {cls.__name__} in `classes`")
                return self._since_version_2({"instance": cls.__name__, "of": entry})
        elif not is_built_in(cls) and (self._open_objects or _public(getattr(value, "__dict__", {}))):
            self.warnings.setdefault(cls, f"{lost}, without the methods and attributes of its class")
        return entry

    def _array(self, array: Array, place: str) -> dict[str, Any]:
        """Add a tensor, and return its JSON. Its elements stay in memory order, as they are in `getParameters`."""
        if array.dtype.kind not in "fiub" or array.itemsize > 8:
            raise TypeError(f"cannot save {place or 'this'}, which is an array of {array.dtype}")
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise TypeError(f"cannot save {place or 'this'}, which is a masked array; save its data and its mask")
        array = np.asarray(array)
        axes = list(range(array.ndim))
        if is_dense(array) and not array.flags.c_contiguous:
            axes.sort(key=lambda axis: -array.strides[axis])
        stored = np.asarray(array.transpose(axes), order="C")
        key = (*identity(array), array.dtype)
        if key not in self._names:
            self._names[key] = name = self._unused(place)
            self.tensors[name] = stored
            self._alive.append(array)
        entry: dict[str, Any] = {"array": self._names[key]}
        if stored.shape != self.tensors[self._names[key]].shape:
            entry["reshape"] = stored.shape
        if axes != sorted(axes):
            entry["transpose"] = np.argsort(axes).tolist()
        return entry

    def _unused(self, place: str) -> str:
        """A name for a new tensor. Keys may hold dots and # themselves, so two places can read the same."""
        name = place.encode(errors="replace").decode() or "array"
        while name in self.tensors or name == "__metadata__":
            name += f"#{len(self.tensors)}"
        return name

    def _class_name(self, cls: type, place: str) -> str:
        """``nn.Linear`` for one of ours, and the bare name for a user's."""
        if name := built_in_name(cls):
            return name
        if is_built_in(cls):
            raise TypeError(f"cannot save {place or 'this'}: {cls.__name__} is not a public class")
        first = self.users_classes.setdefault(cls.__name__, cls)
        if first is not cls:
            clash = f"two different classes are called {cls.__name__}, and a file knows a class only by its name"
            if (first.__module__, first.__qualname__) != (cls.__module__, cls.__qualname__):
                raise TypeError(f"cannot save {place or 'this'}: {clash}")
            self.warnings.setdefault(first, clash)  # one definition that ran twice, as in a notebook
        return cls.__name__

    def _place_of(self, module: Module, place: str) -> tuple[str, Hierarchy]:
        """Where `module` stands in its model, even if it is first met through a reference."""
        if id(module) not in self._places:
            hierarchy = Hierarchy(module)
            for inner in hierarchy.places(module):
                path = _join(place, inner.path[:-1]) if inner.depth else place
                self._places.setdefault(id(inner.module), (path, hierarchy))
        return self._places[id(module)]

    def _object(self, item: Any, place: str, depth: int) -> int:
        if isinstance(item, Placeholder):
            item.refuse()
        if id(item) in self._indices:
            return self._indices[id(item)]
        if depth > MAX_DEPTH:
            raise ValueError(f"cannot save {place:.60}...: it has more than {MAX_DEPTH} levels")
        if isinstance(item, Module):
            place, hierarchy = self._place_of(item, place)
        record: dict[str, Any] = {"class": self._class_name(type(item), place)}
        self._open_objects += 1
        self._indices[id(item)] = index = len(self.objects)
        self.objects.append(record)
        self._alive.append(item)

        def named(values: Mapping[str, Any], prefix: str = place) -> dict[str, Any]:
            return {name: self.value(value, _join(prefix, name), depth + 1) for name, value in values.items()}

        # Arrays and children come before the arguments, so that tensors get the names they have in `state_dict`.
        if isinstance(item, Module):
            item._named_parameters()
            arrays = {name: getattr(item, name) for name in (*item.parameterNames, *item.bufferNames)}
            record["arrays"] = named({name: array for name, array in arrays.items() if name in vars(item)})
            record["modules"] = [self._object(x, _join(place, i), depth + 1) for i, x in enumerate(item.modules)]
            record["frozen"], record["name"], record["alias"] = item._frozen, item._given_name, item._alias
            record["quantized"] = item._is_quantized
            record["private"] = named(_private_children(item, hierarchy))
        record["attributes"] = named(public_attributes(item))
        args, kwargs = arguments_to_save(item) if isinstance(item, Recorded) else ((), _fields_of(item))
        if isinstance(item, Module) and is_built_in(type(item)):
            args, kwargs = _without_former_children(item, args, kwargs)
        record["args"] = self.value(list(args), _join(place, "args"), depth)
        record["kwargs"] = named(kwargs, _join(place, "args"))
        self._open_objects -= 1
        for key in [key for key, value in record.items() if not value]:
            del record[key]
        return index


def _private_children(parent: Module, hierarchy: Hierarchy) -> dict[str, Any]:
    """The private attributes that hold children. No other private attribute is saved."""
    names = [step.partition(".")[0] for step, _ in hierarchy.children(parent) if isinstance(step, str)]
    return {name: vars(parent)[name] for name in names if name.startswith("_")}


def _without_former_children(parent: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
    """A module that was given to the constructor and later replaced is left out, with its weights and its class."""
    if isinstance(parent, MultiRNNCell):
        return (list(parent.modules),), {}
    if not parent.modules or not any(isinstance(value, Module) for value in (*args, *kwargs.values())):
        return args, kwargs
    held = set(map(id, [*parent.listModules(), *vars(parent).values()]))

    def present(value: Any) -> Any:
        return Identity() if isinstance(value, Module) and id(value) not in held else value

    return tuple(map(present, args)), {name: present(value) for name, value in kwargs.items()}


def public_attributes(item: Any) -> dict[str, Any]:
    """The settings and state of an object, without its parameters, children and latest results."""
    left_out: tuple[str, ...] = ("output", "gradInput") if isinstance(item, (Module, Criterion)) else ()
    if isinstance(item, Module):
        left_out += (*STRUCTURE, *item._tracked_names)
    return {name: value for name, value in _public(vars(item)).items() if name not in left_out}


def _public(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if not name.startswith("_")}


def _fields_of(schedule: Any) -> dict[str, Any]:
    return {field.name: getattr(schedule, field.name) for field in dataclasses.fields(schedule) if field.init}


def _join(place: str, step: object) -> str:
    if isinstance(step, int) and step.bit_length() > _MAX_DECIMAL_BITS:
        step = hex(step)
    return f"{place}.{step}" if place else str(step)
