"""Writes our own format, which docs/files.rst specifies."""

import dataclasses
import json
import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._kernels.arrays import is_dense
from .._types import Array
from ..nn import Criterion, Module
from ..nn._core.parameters import identity
from .atomic import replacing
from .building import MAX_DEPTH
from .names import SAVABLE, built_in_classes, name_of
from .placeholder import Placeholder

FORMAT_VERSION = 1
METADATA_KEY = "pylayers"


def save(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a model to a safetensors file, from which :func:`load` brings it back bit for bit.

    `model` may also be a criterion, an optimiser, a schedule, an array, a number or a string, or lists, tuples and
    dicts of those: ``{"model": model, "optimizer": adam, "epoch": 3}`` is a checkpoint. Gradients and the results of
    the latest passes are left out. If saving fails or is interrupted, an earlier file at `path` stays whole.
    """
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if isinstance(model, (str, os.PathLike)) and not isinstance(path, (str, os.PathLike)):
        raise TypeError("expected the model first, and then the path")
    writer = _Writer()
    document = {"version": FORMAT_VERSION, "root": writer.value(model, "", 0), "objects": writer.objects}
    metadata = {METADATA_KEY: json.dumps(document, allow_nan=False, separators=(",", ":"))}
    with replacing(path) as draft:
        try:
            save_file(writer.tensors, draft, metadata)
        except SafetensorError as error:
            raise OSError(f"{path}: {error}") from None


class _Writer:
    """Turns values into JSON, and collects the objects and tensors that it refers to.

    `place` is the dotted path from the root, which names tensors and appears in errors.
    """

    def __init__(self) -> None:
        self.objects: list[dict[str, Any]] = []
        self.tensors: dict[str, Array] = {}
        self._indices: dict[int, int] = {}
        self._names: dict[tuple[Any, ...], str] = {}
        self._alive: list[Any] = []  # so that no id or address is used twice

    def value(self, value: Any, place: str, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"cannot save {place:.60}...: it holds itself, or has more than {MAX_DEPTH} levels")
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not math.isfinite(value):
            return {"float": str(value)}
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        if isinstance(value, np.ndarray):
            return self._array(value, place)
        if isinstance(value, SAVABLE) or type(value) in built_in_classes().values():
            return {"object": self._object(value, place, depth)}
        if isinstance(value, (list, tuple)):
            items = [self.value(item, _join(place, i), depth + 1) for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"tuple": items}
        if isinstance(value, Mapping):
            return {"dict": [[self.value(x, _join(place, pair[0]), depth + 1) for x in pair] for pair in value.items()]}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, np.dtype) or value in (np.float32, np.float64):
            return {"dtype": np.dtype(value).name}
        advice = "; an attribute whose name starts with _ is left out" if self.objects else ""
        raise TypeError(f"cannot save {place or 'this'}, which is a {type(value).__name__}{advice}")

    def _array(self, array: Array, place: str) -> dict[str, Any]:
        """Elements are stored in the order they have in memory, which is their order in `getParameters`."""
        if array.dtype.kind not in "fiub" or array.itemsize > 8:
            raise TypeError(f"cannot save {place or 'this'}, which is an array of {array.dtype}")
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
        name = place.encode(errors="replace").decode() or "array"
        return f"{name}#{len(self.tensors)}" if name in self.tensors or name == "__metadata__" else name

    def _object(self, item: Any, place: str, depth: int) -> int:
        if isinstance(item, Placeholder):
            item.refuse()
        if id(item) in self._indices:
            return self._indices[id(item)]
        try:
            record: dict[str, Any] = {"class": name_of(type(item))}
        except TypeError as error:
            raise TypeError(f"cannot save {place or 'this'}: {error}") from None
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
            record["frozen"] = item._frozen
        record["attributes"] = named(public_attributes(item))
        args, kwargs = item._arguments if isinstance(item, SAVABLE) else ((), _fields_of(item))
        record["args"] = self.value(list(args), _join(place, "args"), depth)
        record["kwargs"] = named(kwargs, _join(place, "args"))
        for key in [key for key, value in record.items() if not value]:
            del record[key]
        return index


def public_attributes(item: Any) -> dict[str, Any]:
    """The settings and state of an object, without its parameters, children and latest results."""
    left_out: tuple[str, ...] = ("output", "gradInput") if isinstance(item, (Module, Criterion)) else ()
    if isinstance(item, Module):
        left_out += ("modules", *item._tracked_names)
    return {name: value for name, value in vars(item).items() if not name.startswith("_") and name not in left_out}


def _fields_of(schedule: Any) -> dict[str, Any]:
    return {field.name: getattr(schedule, field.name) for field in dataclasses.fields(schedule) if field.init}


def _join(place: str, step: object) -> str:
    return f"{place}.{step}" if place else str(step)
