"""Stands for an object whose class pylayers does not have."""

from collections.abc import Iterable
from typing import Any, NoReturn

from .._names import public
from .._types import Activity
from ..nn import Module


@public("pylayers")
class Placeholder(Module):
    """What :func:`load` makes of an unknown Torch7 class. It can be inspected and replaced, but not run or saved."""

    #: The name of the class in the file, such as ``"nn.Scale"``.
    className: str
    #: What was saved, by name.
    fields: dict[Any, Any]

    def __init__(self, className: str, modules: Iterable[Module] = ()) -> None:
        self.className, self.fields, self.modules = className, {}, list(modules)
        self._unknown = [className]  # in the whole model

    def refuse(self) -> NoReturn:
        advice = f"pass load a function for each, as in classes={{{self.className!r}: lambda fields: ...}}"
        raise ValueError(f"the model has classes that pylayers lacks: {', '.join(self._unknown)}; {advice}")

    def updateOutput(self, input: Activity) -> Activity:
        self.refuse()

    def _repr_arguments(self) -> str:
        return self.className


def unknown_classes(model: Module) -> list[str]:
    return sorted({module.className for module in model.listModules() if isinstance(module, Placeholder)})


def introduce_placeholders(model: Module) -> None:
    """Let each one name all the others when it is run."""
    unknown = unknown_classes(model)
    for module in model.listModules():
        if isinstance(module, Placeholder):
            module._unknown = unknown
