"""Shows a model: as an indented listing, and in Graphviz's language."""

import itertools
from typing import Any, NamedTuple

from .hierarchy import Hierarchy, step_label, visiting


class Wiring(NamedTuple):
    """How a container connects its children. Values are numbered: first the inputs, then each child's output."""

    inputs: int
    sources: list[list[int]]  # for each child, the values that it takes
    outputs: list[int]
    names: dict[int, str]


def listing(model: Any, usual_repr: Any) -> str:
    """A line for each module. One whose class has another `__repr__` than the usual shows itself and its children."""
    lines: list[str] = []
    with visiting(model) as hierarchy:
        waiting: list[tuple[str, str, Any]] = [("", step_label("", model) if hierarchy.root is model else "", model)]
        while waiting:
            indent, label, module = waiting.pop()
            shows_itself = module is not model and type(module).__repr__ is not usual_repr
            text = repr(module) if shows_itself else module._label()
            lines.append(indent + label + text.replace("\n", "\n" + indent))
            for step, child in [] if shows_itself else reversed(hierarchy.children(module)):
                waiting.append((indent + "  ", step_label(step, child), child))
    return "\n".join(lines)


def to_dot(model: Any) -> str:
    drawing, wiring = _Drawing(Hierarchy(model)), model._wiring()
    count, names = (1, {}) if wiring is None else (wiring.inputs, wiring.names)
    inputs = [drawing.box(names.get(i, f"input {i}" if count > 1 else "input"), [], "oval") for i in range(count)]
    drawing.box("output", drawing.contents(model, inputs), "oval")
    return "\n  ".join(["digraph {", *drawing.boxes, *drawing.arrows]) + "\n}\n"


class _Drawing:
    """A Graphviz drawing in the making.

    Each method draws one module: it takes the boxes that feed the module, and returns those that its output comes from.
    """

    def __init__(self, hierarchy: Hierarchy) -> None:
        self.hierarchy = hierarchy
        self.boxes: list[str] = []
        self.arrows: list[str] = []  # kept apart, since an arrow inside a frame would pull both its ends in
        self.numbers = itertools.count()

    def box(self, label: str, sources: list[str], shape: str = "box") -> str:
        name = f"n{next(self.numbers)}"
        self.boxes.append(f"{name} [label={_quoted(label)}, shape={shape}]")
        self.arrows += [f"{source} -> {name}" for source in sources]
        return name

    def module(self, module: Any, sources: list[str], name: str | None = None) -> list[str]:
        label = module._label() if name is None else f"{name}: {module._label()}"
        if not self.hierarchy.children(module):
            return [self.box(label, sources)]
        self.boxes.append(f"subgraph cluster{next(self.numbers)} {{ label={_quoted(label)}")
        ends = self.contents(module, sources)
        self.boxes.append("}")
        return ends

    def contents(self, module: Any, sources: list[str]) -> list[str]:
        if (wiring := module._wiring()) is not None:
            return self.wired(module.modules, wiring, sources)
        ends = []
        for step, child in self.hierarchy.children(module):
            ends += self.module(child, sources, step if isinstance(step, str) else None)
        return [self.box(module._label(), ends or sources)]

    def wired(self, children: list[Any], wiring: Wiring, sources: list[str]) -> list[str]:
        values = [[source] for source in sources] if len(sources) == wiring.inputs else [sources] * wiring.inputs
        for child, taken in zip(children, wiring.sources, strict=True):
            feeding = [box for value in taken for box in values[value]]
            values.append(self.module(child, feeding, wiring.names.get(len(values))))
        return [box for value in wiring.outputs for box in values[value]]


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
