"""Turns the messages of a BigDL file into modules."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..._types import Array
from ...nn import Module
from ..building import Builder, strided_view
from ..placeholder import Placeholder, introduce_placeholders
from ..saved import Saved
from .recipes import RECIPES, Unsupported
from .schema import parse

_BUFFERS = {"running_mean": "runningMean", "running_var": "runningVar"}


def read_bigdl(path: Path, classes: dict[str, Any], weights: Path | None) -> Module:
    content = path.read_bytes()
    root = parse(content)
    if not root.moduleType:  # it comes after the children, so a file that is cut off between two has none
        raise ValueError("this BigDL file is truncated")
    file = _File(root, classes, Builder(len(content)))
    model = file.module(root)
    introduce_placeholders(model)
    return model


class _File:
    def __init__(self, root: Any, classes: dict[str, Any], builder: Builder) -> None:
        self.classes, self.builder = classes, builder
        self.storages: dict[int, Array] = {}
        for entry in root.attr:
            if entry.key == "global_storage":
                for stored in entry.value.entries.attr:
                    self._note(stored.value.tensor.storage)

    def _note(self, storage: Any) -> None:
        """Only the first mention of a storage has its elements."""
        if storage.id not in self.storages:
            for elements, dtype in (storage.floats, "<f4"), (storage.doubles, "<f8"):
                if elements:
                    self.storages[storage.id] = np.frombuffer(elements, dtype).copy()

    def tensor(self, tensor: Any) -> Array | None:
        if not tensor.size and not tensor.isScalar:
            return None
        self._note(tensor.storage)
        if tensor.storage.id not in self.storages:
            raise ValueError("its weights are missing: the file is truncated, or was saved with a separate weightPath")
        storage = self.storages[tensor.storage.id]
        return self.builder.admit(strided_view(storage, list(tensor.size), list(tensor.stride), tensor.offset))

    def value(self, message: Any) -> Any:
        """An attribute's value or list of values; None for what the schema leaves out, such as regularisers."""
        for field, content in message.ListFields():
            convert = {
                "tensor": self.tensor,
                "module": self.module,
                "array": self.value,
                "entries": lambda entries: {entry.key: self.value(entry.value) for entry in entries.attr},
                "format": lambda number: "NHWC" if number else "NCHW",
            }.get(field.name, lambda plain: plain)
            return list(map(convert, content)) if message.DESCRIPTOR.name == "Array" else convert(content)
        return None

    def module(self, message: Any) -> Module:
        saved = Attributes(message, self)
        try:
            if saved.name in self.classes:
                module = saved.hand_to(self.classes[saved.name], saved.everything())
            else:
                module = saved.follow(RECIPES[saved.name]) if saved.is_known else saved.placeholder(saved.name)
        except Unsupported as feature:
            module = saved.placeholder(f"{saved.name} with {feature}")
        self.builder.count(self.builder.check_extent(module))
        if message.train:
            module.train = True
        else:
            module.evaluate()
        return module


class Attributes(Saved):
    """A module's message. Its attributes are mostly the arguments of its constructor."""

    def __init__(self, message: Any, file: _File) -> None:
        self.message, self.file, self.builder = message, file, file.builder
        package, _, self.name = message.moduleType.rpartition(".")
        if not package.endswith(".nn"):  # such as nn.keras and nn.ops, whose namesakes mean something else
            self.name = f"{package.rpartition('.')[2]}.{self.name}"
        self.is_known = self.name in RECIPES
        self._messages = {entry.key: entry.value for entry in message.attr}
        self.values: dict[str, Any] = {}  # those converted so far

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self.values:
            self.values[name] = self._convert(name)
        return default if self.values[name] is None else self.values[name]

    def _convert(self, name: str) -> Any:
        message = self.message
        if name == "modules":
            return [self.file.module(child) for child in message.subModules]
        if name == "parameters":  # early releases had a field for each
            arrays = map(self.file.tensor, message.parameters or (message.weight, message.bias))
            return [array for array in arrays if array is not None]
        return self.file.value(self._messages[name]) if name in self._messages else None

    def inner(self, name: str, *positions: int) -> Attributes:
        """The module in an attribute, or one of its descendants, not yet converted."""
        message = self._messages[name].module
        for position in positions:
            message = message.subModules[position]
        return Attributes(message, self.file)

    def inner_list(self, name: str) -> list[Attributes]:
        return [Attributes(message, self.file) for message in self._messages[name].array.module]

    def everything(self) -> dict[str, Any]:
        return {name: self.get(name) for name in [*self._messages, "modules", "parameters"] if name != "global_storage"}

    def placeholder(self, name: str) -> Placeholder:
        placeholder = Placeholder(name, self["modules"])
        placeholder.fields = self.everything()
        return placeholder

    def fill(self, made: Module) -> None:
        """BigDL lists the parameters of a module and of all those inside it, in the order that we do."""
        slots = [(x, name) for x in made.listModules() for name in x.parameterNames if getattr(x, name) is not None]
        if len(self["parameters"]) != len(slots):
            raise ValueError(f"expected {len(slots)} parameters, got {len(self['parameters'])}")
        for (module, name), array in zip(slots, self["parameters"], strict=True):
            self.give(module, name, array)
        for name in made.bufferNames:
            self.give(made, name, self[_BUFFERS[name]])
