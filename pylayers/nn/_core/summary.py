"""A model's table of sizes and FLOPs, read off its operator graph. Only layers without a description are run."""

from __future__ import annotations

import numbers
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..._graph import Graph, Node
from ..._graph.passes import Flow, remove_dead_nodes
from ..._kernels.arrays import as_real, get_default_dtype, shape_of
from ..._runtime.random import private_stream
from ..._trees import arrays_in, leaves, map_leaves
from ..._types import Activity
from ...ops._sizes import example_of
from .description import Describer, Scope
from .parameters import identity
from .updates import trainable


class Table(str):
    """Text that shows as it is, and keeps its figures: a dict for each module in `rows`, and their `totals`."""

    rows: list[dict[str, Any]]
    totals: dict[str, Any]

    def __repr__(self) -> str:
        return str(self)


def make_table(lines: Sequence[Sequence[str]], left: int, rows: list[dict[str, Any]], totals: dict[str, Any]) -> Table:
    """The first `left` columns of the `lines` are text, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    template = "  ".join(f"{{:{'<' if index < left else '>'}{width}}}" for index, width in enumerate(widths))
    table = Table("\n".join(template.format(*line).rstrip() for line in lines))
    table.rows, table.totals = rows, totals
    return table


def summarize(model: Any, input_shape: Any) -> Table:
    rows = size_rows(model, example_for(input_shape))
    totals = {
        "parameters": sum({identity(weight): weight.size for weight in model.parameters()[0]}.values()),
        "trainable": sum(weight.size for weight, _ in trainable(model)),
        "flops": sum(row["flops"] for row in rows),
    }
    lines = [("Layer", "Output", "Parameters", "FLOPs")]
    for row in rows:
        shape = "" if row["output"] is None else str(row["output"])
        lines.append((row["layer"], shortened(shape), _count(row["parameters"]), _count(row["flops"])))
    lines.append(("Total", "", f"{totals['parameters']:,}", f"{totals['flops']:,}"))
    if totals["trainable"] != totals["parameters"]:
        lines.append(("Trainable", "", f"{totals['trainable']:,}", ""))
    return make_table(lines, 2, rows, totals)


def size_rows(model: Any, x: Activity) -> list[dict[str, Any]]:
    """A row for each module, in the order of `listModules`. One that is placed twice has its FLOPs in the first."""
    twin = model.clone().evaluate()
    tally = _Tally(twin)
    with private_stream(np.random.default_rng(0)):
        tally.add(twin, x)
    return [
        {
            "layer": label,
            "output": tally.outputs.get(id(module)),
            "parameters": sum(weight.size for weight, _ in module._own_parameters()),
            "flops": tally.flops.pop(id(module), 0),
        }
        for module, label in _outline(twin)
    ]


class _Tally:
    """Each module's output shape and FLOPs, by its id."""

    def __init__(self, model: Any) -> None:
        self.outputs: dict[int, Any] = {}
        self.flops: Counter[int] = Counter()
        self._listed = {id(module) for module in model.listModules()}

    def add(self, module: Any, x: Activity) -> None:
        """Count one call of `module`."""
        graph, x = Graph(), map_leaves(_as_tensor, x, is_leaf=lambda branch: type(shape_of(branch)) is tuple)
        y = _CountingDescriber(graph, self).describe_model(module, graph.inputs(x, [()] * len(leaves(x))))
        for node in remove_dead_nodes(Flow(graph.nodes, leaves(y))).nodes:
            if not node.operator.is_dynamic:
                self._count(node)

    def _count(self, node: Node) -> None:
        scope = node.origins[0]
        while id(scope.module) not in self._listed:  # a helper that a description made for itself
            scope = scope.parent
        results = node.output if len(node.outputs) == 1 else list(node.outputs)
        self.flops[id(scope.module)] += example_of(node.operator.flops(results, *node.inputs))


class _CountingDescriber(Describer):
    def __init__(self, graph: Graph, tally: _Tally) -> None:
        super().__init__(graph)
        self._tally = tally

    def describe(self, module: Any, x: Activity, position: int | None) -> Activity:
        y = super().describe(module, x, position)
        self._tally.outputs[id(module)] = map_leaves(lambda value: self.graph.symbols.examples(value.shape), y)
        return y

    def opaque(self, scope: Scope, x: Activity, reason: Exception | None) -> Activity:
        """It is run, and the children that it calls are counted as it does so."""
        children = scope.module.modules
        for child in children:
            self._watch(child)
        try:
            y = super().opaque(scope, x, reason)
        finally:
            for child in children:
                vars(child).pop("forward", None)
        if not children:  # one for each element of the output, unless that is a view
            given, made = (arrays_in([self.graph.examples.get(value) for value in leaves(side)]) for side in (x, y))
            fresh = [out for out in made if not any(np.may_share_memory(out, array) for array in given)]
            self._tally.flops[id(scope.module)] += sum(out.size for out in fresh)
        return y

    def _watch(self, child: Any) -> None:
        def counted(input: Activity) -> Activity:
            del vars(child)["forward"]
            self._tally.add(child, input)
            output = child.forward(input)
            vars(child)["forward"] = counted
            return output

        vars(child)["forward"] = counted


def _outline(module: Any, indent: str = "", position: str = "") -> Iterator[tuple[Any, str]]:
    yield module, indent + position + shortened(module._label())
    for index, child in enumerate(module.modules):
        yield from _outline(child, indent + "  ", f"[{index}] ")


def _as_tensor(value: Any) -> Any:
    """A copy, since a layer may work in place."""
    array = np.array(value)
    return as_real(array) if array.dtype.kind == "f" else array.astype(array.dtype.newbyteorder("="))


def example_for(shape: Any) -> Activity:
    """Ones, since they are valid as indices too."""
    if isinstance(shape, np.ndarray):
        return shape
    if isinstance(shape, dict):
        return {key: example_for(item) for key, item in shape.items()}
    if not isinstance(shape, (list, tuple)):
        raise TypeError(f"expected a shape, a table of shapes or an input, got {shape!r}")
    if all(isinstance(size, numbers.Integral) for size in shape):
        return np.ones(shape, get_default_dtype())
    return [example_for(item) for item in shape]


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def shortened(text: str, width: int = 56) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
