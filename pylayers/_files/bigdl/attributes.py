"""The values, tensors and modules in the messages of a BigDL file, each converted when a recipe asks for it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from ..._types import Array
from ...nn import Module
from ..building import Builder, strided_view
from ..placeholder import Placeholder
from ..saved import Saved

_BUFFERS = {"running_mean": "runningMean", "running_var": "runningVar"}
# Before release 0.6 a module had the fields `weight` and `bias`, and these kept their parameters in attributes.
_PARAMETERS_IN_ATTRIBUTES = {
    "SReLU": ("tLeft", "aLeft", "tRight", "aRight"),
    "SpatialSeparableConvolution": ("depthWeight", "pointWeight", "bias"),
}


class Unsupported(Exception):
    """An option of a known class that we have no counterpart of. The module becomes a placeholder."""


def unsupported_if(is_used: Any, feature: str) -> None:
    if is_used:
        raise Unsupported(feature)


class File(ABC):
    """The storages of one file. `separate` has those of its weight file, if one was given."""

    def __init__(self, root: Any, separate: dict[int, Array] | None, builder: Builder) -> None:
        self.builder, self._has_weight_file = builder, separate is not None
        self._storages: dict[int, Array | None] = dict(separate or {})
        for entry in root.attr:
            if entry.key == "global_storage":
                for stored in entry.value.entries.attr:
                    self._note(stored.value.tensor.storage)

    @abstractmethod
    def module(self, message: Any) -> Module:
        """Convert a module's message."""

    def _note(self, storage: Any) -> None:
        """Keep the elements of a storage, which the file has only where it first mentions it."""
        if storage.id in self._storages:
            return
        for elements, dtype in (storage.floats, "<f4"), (storage.doubles, "<f8"):
            if elements:
                self._storages[storage.id] = np.frombuffer(elements, dtype).copy()
        for elements, dtype in (storage.ints, "i4"), (storage.longs, "i8"), (storage.bools, "?"):
            if elements:
                self._storages[storage.id] = np.array(elements, dtype)
        if storage.strings or storage.blobs:  # text or quantised weights, which only layers that we lack have
            self._storages[storage.id] = None

    def tensor(self, tensor: Any) -> Array | None:
        if not tensor.size and not tensor.isScalar:
            return None
        self._note(tensor.storage)
        if tensor.storage.id not in self._storages:
            raise MissingWeights(
                "the weight file lacks this model's weights: the two were not saved together"
                if self._has_weight_file
                else "its weights are not in it: if it was saved with a separate weightPath, pass that file too, as in "
                "load(path, weights=...); otherwise it is truncated"
            )
        storage = self._storages[tensor.storage.id]
        if storage is None:
            return None
        return self.builder.admit(strided_view(storage, list(tensor.size), list(tensor.stride), tensor.offset))

    def value(self, message: Any) -> Any:
        """An attribute's value or list of values; None for what the schema leaves out, such as regularisers."""
        for field, content in message.ListFields():  # at most one is set
            convert = {
                "tensor": self.tensor,
                "module": self.module,
                "array": self.value,
                "entries": lambda entries: {entry.key: self.value(entry.value) for entry in entries.attr},
                "format": lambda number: "NHWC" if number else "NCHW",
            }.get(field.name, lambda plain: plain)
            return list(map(convert, content)) if message.DESCRIPTOR.name == "Array" else convert(content)
        return None


class MissingWeights(Exception):
    """A fault of the whole file, and not of the layer that happens to meet it first."""


def class_name(message: Any) -> str:
    """The bare name, but with its package for those of nn.keras, nn.ops and the like, which mean something else."""
    package, _, name = str(message.moduleType).rpartition(".")
    return name if package.endswith(".nn") else f"{package.rpartition('.')[2]}.{name}"


def node_name(message: Any) -> str:
    """What a graph calls this module."""
    return str(message.name or message.moduleType.rpartition(".")[2] + message.namePostfix)


class Attributes(Saved):
    """A module's message. Its attributes are mostly the arguments of its constructor."""

    def __init__(self, message: Any, file: File) -> None:
        self.message, self.file, self.builder = message, file, file.builder
        self.name = class_name(message)
        #: BigDL 2 moved the layers into the package dllib.
        self.is_from_bigdl_2 = ".dllib." in message.moduleType
        self._messages = {entry.key: entry.value for entry in message.attr}
        self._values: dict[str, Any] = {}  # those converted so far

    def get(self, name: str, default: Any = None) -> Any:
        if name not in self._values:
            self._values[name] = self._convert(name)
        return default if self._values[name] is None else self._values[name]

    def _convert(self, name: str) -> Any:
        if name == "modules":
            return [self.file.module(child) for child in self.message.subModules]
        if name == "parameters":
            return [array for array in self._parameters() if array is not None]
        return self.file.value(self._messages[name]) if name in self._messages else None

    def _parameters(self) -> list[Array | None]:
        message = self.message
        if message.parameters:
            return list(map(self.file.tensor, message.parameters))
        if self.name in _PARAMETERS_IN_ATTRIBUTES:
            return list(map(self.get, _PARAMETERS_IN_ATTRIBUTES[self.name]))
        if self.name == "Scale" and self.has_module("cmul"):
            return [*self.inner("cmul")["parameters"], *self.inner("cadd")["parameters"]]
        return [self.file.tensor(message.weight), self.file.tensor(message.bias)]

    def has_module(self, name: str) -> bool:
        return name in self._messages and bool(self._messages[name].module.moduleType)

    def inner(self, name: str, *positions: int) -> Attributes:
        """The module in an attribute, or one of its descendants, not yet converted."""
        if not self.has_module(name):
            raise ValueError(f"it lacks the field {name}")
        message = self._messages[name].module
        for position in positions:
            message = message.subModules[position]
        return Attributes(message, self.file)

    def inner_list(self, name: str) -> list[Attributes]:
        return [Attributes(message, self.file) for message in self._messages[name].array.module]

    def children(self) -> list[Attributes]:
        return [Attributes(message, self.file) for message in self.message.subModules]

    def everything(self) -> dict[str, Any]:
        return {name: self.get(name) for name in [*self._messages, "modules", "parameters"] if name != "global_storage"}

    def placeholder(self, name: str) -> Placeholder:
        placeholder = Placeholder(name, self["modules"])
        placeholder.fields = self.everything()
        return placeholder

    def fill(self, made: Module) -> None:
        """Give `made` the saved arrays. BigDL lists those of a module and of all inside it in the order that we do."""
        self.give_parameters(made.listModules(), self["parameters"])
        for name in made.bufferNames:
            self.give(made, name, self[_BUFFERS[name]])

    def give_parameters(self, modules: list[Module], arrays: list[Array]) -> None:
        slots = [(x, name) for x in modules for name in x.parameterNames if getattr(x, name) is not None]
        if len(arrays) != len(slots):
            raise ValueError(f"expected {len(slots)} parameters, got {len(arrays)}")
        for (module, name), array in zip(slots, arrays, strict=True):
            self.give(module, name, array)
