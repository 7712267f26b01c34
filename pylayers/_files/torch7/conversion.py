"""Turns the Lua values of a file into lists, dicts, arrays and modules."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...nn import Graph, Module
from ..building import MAX_DEPTH, Builder
from ..placeholder import Placeholder, introduce_placeholders
from .aliasing import harmful_overwrites
from .fields import Fields
from .parser import Instance, Key, Table, parse
from .recipes import recipe_for

# These test the field `train`, so without it they ran as in evaluation.
_READ_THEIR_MODE = ("Dropout", "BatchNormalization", "RReLU", "WhiteNoise")


def read_torch7(path: Path, classes: dict[str, Any]) -> Any:
    conversion = _Conversion(classes, Builder(path.stat().st_size))
    root = conversion.value(parse(path))
    for model in conversion.finish():
        introduce_placeholders(model)
        for layer in harmful_overwrites(model):
            cause = "overwrote in place an array that was read again; here it does not, so results may differ"
            warnings.warn(f"{path}: in Torch7, {layer} {cause}", stacklevel=3)
    return root


class _Conversion:
    def __init__(self, classes: dict[str, Callable[[dict[Any, Any]], Any]], builder: Builder) -> None:
        self.classes, self.builder = classes, builder
        self.done: dict[Table | Instance, Any] = {}
        self.under_way: list[Instance] = []
        self.unfilled: list[tuple[Placeholder, Table]] = []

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

    def value(self, value: Any) -> Any:
        """Tables are made empty and filled in later, since they may be cyclic or very deep."""
        waiting: list[Table] = []

        def shell(value: Any) -> Any:
            if isinstance(value, Instance):
                return None if value in self.under_way else self.object(value)
            if isinstance(value, Table) and value not in self.done:
                is_list = len(value.sequence()) == len(value.entries) and bool not in map(type, value.entries)
                self.done[value] = [] if is_list else {}
                waiting.append(value)
            return self.done[value] if isinstance(value, Table) else value

        def key(value: Any) -> Any:
            return Key(shell(value)) if isinstance(value, Table) else shell(value)

        result = shell(value)
        while waiting:
            table = waiting.pop()
            if isinstance(made := self.done[table], list):
                made += map(shell, table.sequence())
            else:
                made.update((key(name), shell(item)) for name, item in table.entries.items())
        return result

    def _fields(self, table: Table) -> dict[Any, Any]:
        fields = self.value(table)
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
        fields = Fields(instance, self.builder, self.object)
        if instance.name in self.classes:
            made = fields.hand_to(self.classes[instance.name], self._fields(instance.table))
        elif recipe := recipe_for(instance.name):
            made = fields.follow(recipe)
        else:
            children = fields.get("modules") if isinstance(fields.raw.get("modules"), Table) else []
            made = Placeholder(instance.name, [child for child in children if isinstance(child, Module)])
            self.unfilled.append((made, instance.table))
        if isinstance(made, Module):
            self.builder.check_extent(made)
            train = fields.raw.get("train", not instance.name.endswith(_READ_THEIR_MODE))
            if not train and "modules" not in fields.raw and not isinstance(made, Graph):
                made.evaluate()  # with any modules that it is made of
            made.train = bool(train)
        return made
