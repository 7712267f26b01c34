"""Turns the Lua values of a file into lists, dicts, arrays and modules."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ...nn import Graph, Module
from ..building import MAX_DEPTH, Builder
from ..placeholder import Placeholder, introduce_placeholders
from .aliasing import harmful_overwrites
from .fields import Fields
from .parser import Instance, Key, Overrun, Table, parse
from .recipes import recipe_for

# These test `if self.train`, so one that was saved without that field ran in evaluate mode. The others test for false.
_EVALUATE_BY_DEFAULT = ("Dropout", "BatchNormalization", "RReLU")
# Methods that a script can replace on one module, so that it computes or trains differently from its class.
_METHODS = ("forward", "updateOutput", "accGradParameters")
# The fields of an unknown class that are surely not buffers, and so may not be dropped.
_PARAMETERS = ("weight", "bias", "running_mean", "running_var", "running_std")


def read_torch7(path: Path, classes: dict[str, Any]) -> Any:
    conversion = Conversion(classes, Builder(path.stat().st_size))
    first, further_count = parse(path)
    root = conversion.value(first)
    if further_count:
        conversion.warnings.append(f"it holds {1 + further_count} values; as in torch.load, only the first is loaded")
    for model in conversion.finish():
        introduce_placeholders(model)
        for layer in harmful_overwrites(model):
            cause = "overwrote in place an array that was read again; here it does not, so results may differ"
            conversion.warnings.append(f"in Torch7, {layer} {cause}")
    for message in dict.fromkeys(conversion.warnings):
        warnings.warn(f"{path}: {message}", stacklevel=3)
    return root


class Conversion:
    """The state of converting one file. Each table and object is converted once, so what was shared stays shared."""

    def __init__(self, classes: dict[str, Callable[[dict[Any, Any]], Any]], builder: Builder) -> None:
        self.classes, self.builder = classes, builder
        self.done: dict[Table | Instance, Any] = {}
        self.under_way: list[Instance] = []  # the objects whose recipes are running, outermost first
        self.unfilled: list[tuple[Placeholder, Table]] = []
        self.derived: dict[tuple[Any, ...], Any] = {}  # see `Fields.derive`
        self.warnings: list[str] = []

    def finish(self) -> list[Module]:
        """Fill in the placeholders, whose fields may refer to anything. Return the outermost modules."""
        while self.unfilled:
            placeholder, table = self.unfilled.pop()
            placeholder.fields = self._fields(table)
        modules = {id(made): made for made in self.done.values() if isinstance(made, Module)}
        inner = {id(child) for module in modules.values() for child in module.modules}
        models = [module for key, module in modules.items() if key not in inner]
        for model in models:
            self.builder.count(self.builder.check_extent(model))
        return models

    def value(self, value: Any, drop_overruns: bool = False) -> Any:
        """Convert any value. Tables are made empty and filled in later, since they may be cyclic or very deep."""
        waiting: list[Table] = []

        def start(value: Any) -> Any:
            if isinstance(value, Overrun):
                return np.empty(0, value.dtype) if drop_overruns else value.refuse()
            if isinstance(value, Instance):
                return None if value in self.under_way else self.object(value)
            if isinstance(value, Table) and value not in self.done:
                is_list = len(value.sequence()) == len(value.entries) and bool not in map(type, value.entries)
                self.done[value] = [] if is_list else {}
                waiting.append(value)
            return self.done[value] if isinstance(value, Table) else value

        def key(value: Any) -> Any:
            return Key(start(value)) if isinstance(value, Table) else start(value)

        result = start(value)
        while waiting:
            table = waiting.pop()
            if isinstance(made := self.done[table], list):
                made += map(start, table.sequence())
            else:
                made.update((key(name), start(item)) for name, item in table.entries.items())
        return result

    def _fields(self, table: Table) -> dict[Any, Any]:
        """The fields of a class that has no recipe. A buffer that overruns its storage becomes empty."""
        for name in _PARAMETERS:
            if isinstance(parameter := table.entries.get(name), Overrun):
                parameter.refuse()
        fields = self.value(table, drop_overruns=True)
        return fields if isinstance(fields, dict) else dict(enumerate(fields, 1))

    def object(self, instance: Instance) -> Any:
        if instance not in self.done:
            if instance in self.under_way or len(self.under_way) == MAX_DEPTH:
                raise ValueError(f"a {instance.name} holds itself, or lies more than {MAX_DEPTH} levels deep")
            self.builder.count(len(instance.table.entries))
            self.under_way.append(instance)
            self.done[instance] = self._make(instance)
            self.under_way.pop()
        return self.done[instance]

    def _make(self, instance: Instance) -> Any:
        fields = Fields(instance, self)
        if instance.name in self.classes:
            made = fields.hand_to(self.classes[instance.name], self._fields(instance.table))
        elif (recipe := recipe_for(instance.name)) and (made := fields.follow(recipe)) is not None:
            for method in _METHODS:
                if method in fields.raw:
                    fields.warn(f"a {instance.name} had a Lua function of its own for {method}, which is left out")
        else:
            children = fields.get("modules") if isinstance(fields.raw.get("modules"), Table) else []
            made = Placeholder(instance.name, [child for child in children if isinstance(child, Module)])
            self.unfilled.append((made, instance.table))
        if isinstance(made, Module):
            self.builder.check_extent(made)
            train = fields.raw.get("train", not instance.name.endswith(_EVALUATE_BY_DEFAULT))
            if not train and "modules" not in fields.raw and not isinstance(made, Graph):
                made.evaluate()  # with any modules that it is made of
            made.train = bool(train)
        return made
