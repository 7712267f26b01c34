"""Reads our own format, which docs/files.rst specifies."""

import inspect
import json
from pathlib import Path
from typing import Any

import numpy as np

from .._types import Array
from ..nn import Module
from .building import MAX_DEPTH, Builder
from .names import built_in_classes
from .writer import FORMAT_VERSION, METADATA_KEY

_STRUCTURE = ("modules", "parameterNames", "bufferNames")


def read_safetensors(path: Path, classes: dict[str, Any]) -> Any:
    """What `save` wrote or, from another program's file, its arrays by name."""
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            text = (file.metadata() or {}).get(METADATA_KEY)
            document = None if text is None else _parse(text)
            tensors = {name: file.get_tensor(name) for name in list(file.keys())}
    except SafetensorError as error:
        raise ValueError(f"this safetensors file is truncated or corrupt ({error})") from None
    if document is None:
        return tensors
    return _Reader(document["objects"], tensors, classes, Builder(path.stat().st_size)).read(document["root"])


def _parse(text: str) -> dict[str, Any]:
    document: dict[str, Any] = json.loads(text)
    if document["version"] > FORMAT_VERSION:
        found = f"format version {document['version']}"
        raise ValueError(f"it has {found}, and this pylayers reads up to version {FORMAT_VERSION}; upgrade pylayers")
    return document


class _Reader:
    """Constructs every object first and restores them afterwards, so that no constructor undoes what was restored."""

    def __init__(
        self, records: list[Any], tensors: dict[str, Array], classes: dict[str, Any], builder: Builder
    ) -> None:
        self.records, self.tensors, self.builder = records, tensors, builder
        self.classes = built_in_classes() | classes
        self.objects: dict[int, Any] = {}

    def read(self, root: Any) -> Any:
        if unknown := sorted({record["class"] for record in self.records} - self.classes.keys()):
            advice = "pass your own to load in `classes`; those of nn and optim need a newer pylayers"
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
            case {"tuple": list(items)}:
                return tuple(self._value(items, depth))
            case {"dict": list(pairs)}:
                return dict(self._value(pair, depth) for pair in pairs)
            case {"float": "nan" | "inf" | "-inf" as text}:
                return float(text)
            case {"bytes": str(digits)}:
                return bytes.fromhex(digits)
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
        make = self.classes[record["class"]]
        try:
            item = self.builder.construct(make, *args, **kwargs) if inspect.isclass(make) else make(*args, **kwargs)
        except (ValueError, TypeError) as error:
            raise ValueError(f"cannot make a {record['class']}: {error}") from error
        if isinstance(item, Module):
            self.builder.set_children(item, children)
            self.builder.check_extent(item)
        self.objects[index] = item
        return item

    def _restore(self, item: Any, record: dict[str, Any]) -> None:
        for name, value in record.get("attributes", {}).items():
            if name.startswith("_") or name in _STRUCTURE or inspect.isroutine(getattr(type(item), name, None)):
                raise ValueError(f"{name!r} is not a setting of {record['class']}")
            setattr(item, name, self._value(value, 0))
        if not isinstance(item, Module):
            return
        for name, value in record.get("arrays", {}).items():
            if name not in (*item.parameterNames, *item.bufferNames):
                raise ValueError(f"{record['class']} has no parameter or buffer called {name!r}")
            self.builder.give(item, name, self._value(value, 0))
        item._frozen = bool(record.get("frozen"))
        item._named_parameters()  # checks their shapes
