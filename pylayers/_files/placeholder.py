"""Stands for an object whose class pylayers does not have."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from .._names import public
from .._types import Activity
from ..nn import Module


@public("pylayers")
class Placeholder(Module):
    """What :func:`load` makes of an unknown class. It can be inspected and replaced, but not run or saved."""

    #: The name of the class in the file, such as ``"nn.Scale"``.
    className: str
    #: What was saved, by name.
    fields: dict[Any, Any]

    _peers: Sequence["Placeholder"] = ()  # all the placeholders of its model

    def __init__(self, className: str, modules: Iterable[Module] = ()) -> None:
        self.className, self.fields, self.modules = className, {}, list(modules)

    def refuse(self) -> NoReturn:
        unknown = ", ".join(_unknown_classes([self, *self._peers]))
        advice = f"pass load a function for each, as in classes={{{self.className!r}: lambda fields: ...}}"
        raise ValueError(f"the model has classes that pylayers lacks: {unknown}; {advice}")

    def updateOutput(self, input: Activity) -> Activity:
        self.refuse()

    def _repr_arguments(self) -> str:
        return self.className


def _unknown_classes(waiting: list[Any]) -> list[str]:
    """The classes of the placeholders among these values, and of those in their fields, which may be cyclic."""
    names, seen = set(), set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Placeholder):
            names.add(value.className)
            waiting.append(value.fields)
        if isinstance(value, Module):
            waiting += value.modules
        elif isinstance(value, dict):
            waiting += value.values()
        elif isinstance(value, list):
            waiting += value
    return sorted(names)


def introduce_placeholders(model: Module) -> None:
    """Tell each placeholder of the others, so that the first to run can name every class that is missing."""
    peers = [module for module in model.listModules() if isinstance(module, Placeholder)]
    for placeholder in peers:
        placeholder._peers = peers
