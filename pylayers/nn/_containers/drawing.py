"""Draws a model in Graphviz's language."""

import itertools

from .._core.module import Module
from .graph import Graph
from .sequential import Sequential


def to_dot(model: Module) -> str:
    drawing = _Drawing()
    count = model.nInputs if isinstance(model, Graph) else 1
    names = _names(model) if isinstance(model, Graph) else {}
    inputs = [drawing.box(names.get(i, f"input {i}" if count > 1 else "input"), [], "oval") for i in range(count)]
    drawing.box("output", drawing.contents(model, inputs), "oval")
    return "\n  ".join(["digraph {", *drawing.boxes, *drawing.arrows]) + "\n}\n"


class _Drawing:
    """Its methods take the boxes that feed a module, and return those that its output comes from."""

    def __init__(self) -> None:
        self.boxes: list[str] = []
        self.arrows: list[str] = []  # kept apart, since an arrow inside a frame would pull both its ends in
        self.numbers = itertools.count()

    def box(self, label: str, sources: list[str], shape: str = "box") -> str:
        name = f"n{next(self.numbers)}"
        self.boxes.append(f"{name} [label={_quoted(label)}, shape={shape}]")
        self.arrows += [f"{source} -> {name}" for source in sources]
        return name

    def module(self, module: Module, sources: list[str], name: str | None = None) -> list[str]:
        label = module._label() if name is None else f"{name}: {module._label()}"
        if not module.modules:
            return [self.box(label, sources)]
        self.boxes.append(f"subgraph cluster{next(self.numbers)} {{ label={_quoted(label)}")
        ends = self.contents(module, sources)
        self.boxes.append("}")
        return ends

    def contents(self, module: Module, sources: list[str]) -> list[str]:
        if isinstance(module, Sequential):
            for child in module:
                sources = self.module(child, sources)
            return sources
        if isinstance(module, Graph):
            return self.graph(module, sources)
        ends = [end for child in module.modules for end in self.module(child, sources)]
        return [self.box(module._label(), ends or sources)]

    def graph(self, graph: Graph, sources: list[str]) -> list[str]:
        values = [[source] for source in sources] if len(sources) == graph.nInputs else [sources] * graph.nInputs
        names = _names(graph)
        for child, taken in zip(graph, graph.sources, strict=True):
            values.append(self.module(child, [box for value in taken for box in values[value]], names.get(len(values))))
        return [box for value in graph.outputs for box in values[value]]


def _names(graph: Graph) -> dict[int, str]:
    return {value: name for name, value in graph.names.items()}


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
