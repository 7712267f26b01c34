"""Reads our own format, which docs/file-format.rst specifies."""

import inspect
import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from .._names import is_built_in
from .._types import Array
from ..nn import Module
from ..nn._core.hierarchy import held_layers, redirect
from ..ops._quantized import QuantizedArray
from .building import MAX_DEPTH, Builder
from .names import built_in_class
from .tensors import TensorFile

FORMAT_VERSION = 2
METADATA_KEY = "pylayers"
#: Public attributes that are not settings: the constructor or another part of the record gives them.
STRUCTURE = ("modules", "parameterNames", "bufferNames")


def read_safetensors(path: Path, classes: dict[str, Any]) -> Any:
    """What `save` wrote or, from another program's file, its arrays by name."""
    with path.open("rb") as stream:
        file = TensorFile(stream)
        if METADATA_KEY not in file.metadata:
            return file.read()
        document = _parse(file.metadata[METADATA_KEY])
        tensors = file.read()
    return Reader(document["objects"], tensors, classes, Builder(file.size)).read(document["root"])


def _parse(text: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(text)
    if document["version"] > FORMAT_VERSION:
        found = f"format version {document['version']}"
        raise ValueError(f"it has {found}, and this pylayers reads up to version {FORMAT_VERSION}; upgrade pylayers")
    return document


class Reader:
    """Constructs every object first and restores them afterwards, so that no constructor undoes what was restored."""

    def __init__(
        self, records: list[Any], tensors: dict[str, Array], classes: dict[str, Any], builder: Builder
    ) -> None:
        self.records, self.tensors, self.given_classes, self.builder = records, tensors, classes, builder
        names = {record["class"] for record in records}
        self.classes: dict[str, Any] = {
            name: classes[name] if name in classes else built_in_class(name) for name in names
        }
        self.objects: dict[int, Any] = {}
        self._from_file: set[int] = set()  # their ids

    def read(self, root: Any) -> Any:
        if unknown := sorted(name for name, cls in self.classes.items() if cls is None):
            advice = "if they are yours, list them in load's `classes`; if not, the file may need a newer pylayers"
            raise ValueError(f"unknown classes {', '.join(unknown)}: {advice}")
        for index in range(len(self.records)):
            self._object(index, 0)
        for index, item in self.objects.items():
            self._restore(item, self.records[index])
        return self._value(root, 0)

    def _value(self, value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH + 1:
            raise ValueError(f"it has more than {MAX_DEPTH} levels, or an object that holds itself")
        match value:
            case list():
                return [self._value(item, depth + 1) for item in value]
            case {"object": int(index)}:
                return self._object(index, depth)
            case {"array": str(name)}:
                array = self.tensors[name].reshape(value["reshape"]) if "reshape" in value else self.tensors[name]
                return array.transpose(value["transpose"]) if "transpose" in value else array
            case {"codes": codes, "scale": scale}:
                return QuantizedArray(self._value(codes, depth + 1), self._value(scale, depth + 1))
            case {"tuple": list(items)}:
                return tuple(self._value(items, depth))
            case {"dict": list(pairs)}:
                kind = OrderedDict if value.get("ordered") else dict
                return kind(self._value(pair, depth) for pair in pairs)
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"bytes": str(digits)}:
                return bytes.fromhex(digits)
            case {"bytes": {"array": str(name)}}:
                self.builder.spend(self.tensors[name])
                return self.tensors[name].tobytes()
            case {"text": encoded}:
                return self._value(encoded, depth).decode(errors="surrogatepass")
            case {"int": str(digits)}:
                return int(digits, 16)
            case {"instance": str(name), "of": plain}:
                return _as_instance(self.given_classes.get(name), self._value(plain, depth))
            case {"dtype": str(name)} if name.isalnum():
                return np.dtype(name)
            case dict():
                raise ValueError(f"unknown kind of value {value!r:.60}")
        return value

    def _object(self, index: int, depth: int) -> Any:
        if index in self.objects:
            return self.objects[index]
        record = self.records[range(len(self.records)).index(index)]
        args = self._value(record.get("args", []), depth)
        kwargs = {name: self._value(value, depth + 1) for name, value in record.get("kwargs", {}).items()}
        children = self._value([{"object": child} for child in record.get("modules", [])], depth)
        try:
            item = self._construct(record, args, kwargs)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot make a {record['class']}: {error}") from error
        if isinstance(item, Module):
            self.builder.set_children(item, children)
            self.builder.check_extent(item)
        self.objects[index] = item
        self._from_file.add(id(item))
        return item

    def _construct(self, record: dict[str, Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        make: Any = self.classes[record["class"]]
        if not inspect.isclass(make):
            return make(*args, **kwargs)
        if is_built_in(make) and issubclass(make, Module):
            for value in (*record.get("args", []), *record.get("kwargs", {}).values()):
                if isinstance(value, dict) and "object" in value:
                    self._restore_early(self.objects[value["object"]], self.records[value["object"]])
        return self.builder.call_constructor(make, args, kwargs, discards_children=issubclass(make, Module))

    def _restore_early(self, item: Any, record: dict[str, Any]) -> None:
        """Restore what a wrapper's constructor checks in its argument, as in ``WeightNorm(Linear(2, 3).noBias())``."""
        settings = {name: x for name, x in record.get("attributes", {}).items() if isinstance(x, (int, float, str))}
        removed = {name: None for name, array in record.get("arrays", {}).items() if array is None}
        self.builder.count(len(settings) + len(removed))
        self._restore(item, record | {"attributes": settings, "arrays": removed})

    def _restore(self, item: Any, record: dict[str, Any]) -> None:
        is_users_module = isinstance(item, Module) and not is_built_in(type(item))
        constructed = held_layers(item) if is_users_module else []
        for name, value in record.get("attributes", {}).items():
            hides_method = is_built_in(type(item)) and inspect.isroutine(getattr(type(item), name, None))
            if name.startswith("_") or name in STRUCTURE or hides_method:
                raise ValueError(f"{name!r} is not a setting of {record['class']}")
            setattr(item, name, self._value(value, 0))
        if not isinstance(item, Module):
            return
        if is_users_module:
            self._restore_held_layers(item, record, constructed)
        if "name" in record:
            Module.setName(item, record["name"])
        if "alias" in record:
            item._alias = str(record["alias"])
        for name, value in record.get("arrays", {}).items():
            if name not in (*item.parameterNames, *item.bufferNames):
                raise ValueError(f"{record['class']} has no parameter or buffer called {name!r}")
            self.builder.give(item, name, self._value(value, 0))
        item._frozen = bool(record.get("frozen"))
        if record.get("quantized"):
            item._is_quantized = True
        item._named_parameters()  # checks their shapes

    def _restore_held_layers(self, item: Module, record: dict[str, Any], constructed: list[tuple[str, Any]]) -> None:
        """Restore a user's private attributes that hold layers.

        One that still refers to a layer which the constructor made is pointed at the loaded layer in its place.
        """
        for name, value in record.get("private", {}).items():
            if not name.startswith("_") or hasattr(Module, name):
                raise ValueError(f"{name!r} is not an attribute that can hold layers of {record['class']}")
            setattr(item, name, self._value(value, 0))
        restored, from_file = dict(held_layers(item)), self._from_file
        twins = {id(old): restored[path] for path, old in constructed if id(restored.get(path)) in from_file}
        redirect(item, {key: new for key, new in twins.items() if key not in from_file})


def _as_instance(cls: Any, plain: Any) -> Any:
    """A named tuple or a member of an enumeration. Without its class, it stays the plain value that it equals."""
    if cls is None:
        return plain
    return cls(*plain) if isinstance(plain, tuple) else cls(plain)
