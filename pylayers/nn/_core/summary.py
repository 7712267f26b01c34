"""A model's table of sizes and FLOPs, read off its operator graph. Only layers without a description are run."""

from __future__ import annotations

import contextlib
import itertools
import numbers
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..._graph import Graph, Node, Value
from ..._graph.passes import Flow, remove_dead_nodes
from ..._kernels.arrays import as_real, get_default_dtype, shape_of
from ..._runtime.random import private_stream
from ..._trees import arrays_in, leaves, map_keeping_types, map_leaves
from ..._types import Activity, Array
from ...ops._sizes import example_of
from .description import MISMATCHES, Describer, Scope, watched_modules
from .hierarchy import places, step_label
from .parameters import identity, parameter_sources
from .updates import trainable

_FORWARD_PASSES = "forward", "updateOutput"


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


def _codes(module: Any) -> list[Array]:
    return [weight.codes for weight in module._quantized_parameters().values()]


def _own_weights(module: Any) -> list[Array]:
    return [weight for weight, _ in module._own_parameters()] + _codes(module)


def count_parameters(model: Any) -> int:
    """Those in 8 bits too, and shared ones once."""
    weights = [*model.parameters()[0], *(codes for module in model.listModules() for codes in _codes(module))]
    return sum({identity(weight): weight.size for weight in weights}.values())


def summarize(model: Any, input_shape: Any) -> Table:
    rows = size_rows(model, example_for(input_shape))
    totals = {
        "parameters": count_parameters(model),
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
    tally, holders = _Tally(twin), {id(module) for module in parameter_sources(twin)}
    with private_stream(np.random.default_rng(0)), tally.hooks():
        tally.add(twin, map_leaves(_as_tensor, x, is_leaf=lambda branch: type(shape_of(branch)) is tuple))
    return [
        {
            "layer": "  " * depth + step_label(step, module) + shortened(module._label()),
            "output": tally.outputs.get(id(module)),
            "parameters": sum(weight.size for weight in _own_weights(module) if id(module) in holders),
            "flops": tally.flops.pop(id(module), 0),
        }
        for module, depth, step, _ in places(twin)
    ]


class _Tally:
    """Each module's output shape and FLOPs, by its id.

    A module without a description is run. The modules that it calls meanwhile report here, through `hooks`.
    """

    def __init__(self, model: Any) -> None:
        self.outputs: dict[int, Any] = {}
        self.flops: Counter[int] = Counter()
        self.calls = 0  # of `add`
        self._caller: Any = None  # the module whose own pass is running
        self.watched = watched_modules(model)
        self._modules = {id(module): module for module in model.listModules()}

    def add(self, module: Any, x: Activity) -> None:
        """Count one call of `module`."""
        self.calls += 1
        graph, x = Graph(), map_keeping_types(_as_tensor, x)
        describer = _CountingDescriber(graph, self)
        y = describer.describe_model(module, graph.inputs(x, [()] * len(leaves(x))))
        for node in remove_dead_nodes(Flow(graph.nodes, leaves(y) + describer.stand_ins)).nodes:
            if not node.operator.is_dynamic:
                self._count(node)

    def _count(self, node: Node) -> None:
        scope = node.origins[0]
        while id(scope.module) not in self._modules:  # a helper that a description made for itself
            scope = scope.parent
        results = node.output if len(node.outputs) == 1 else list(node.outputs)
        self.flops[id(scope.module)] += example_of(node.operator.flops(results, *node.inputs))

    @contextlib.contextmanager
    def running(self, module: Any) -> Iterator[None]:
        """The calls that `module` makes inside the block are counted. With None, none are."""
        outer, self._caller = self._caller, module
        try:
            yield
        finally:
            self._caller = outer

    @contextlib.contextmanager
    def hooks(self) -> Iterator[None]:
        for module in self._modules.values():
            vars(module).update({name: self._hook(module, getattr(module, name)) for name in _FORWARD_PASSES})
        try:
            yield
        finally:  # they are reference cycles, which would keep the copy's weights alive
            for module, name in itertools.product(self._modules.values(), _FORWARD_PASSES):
                del vars(module)[name]

    def _hook(self, module: Any, method: Callable[[Activity], Activity]) -> Callable[[Activity], Activity]:
        def counted(input: Activity) -> Activity:
            if self._caller is None or self._caller is module:
                return method(input)
            with self.running(None):
                self.add(module, input)
                return method(input)

        vars(counted)["_only_observes"] = True  # so that the module keeps its description
        return counted


class _CountingDescriber(Describer):
    def __init__(self, graph: Graph, tally: _Tally) -> None:
        super().__init__(graph)
        self._tally = tally
        #: Values that nothing reads, whose operators count for modules that were run.
        self.stand_ins: list[Value] = []

    def sees_through(self, module: Any) -> bool:
        return id(module) not in self._tally.watched and super().sees_through(module)

    def describe(self, module: Any, x: Activity, position: int | None) -> Activity:
        y = super().describe(module, x, position)
        self._tally.outputs[id(module)] = map_leaves(lambda value: self.graph.symbols.examples(value.shape), y)
        return y

    def opaque(self, scope: Scope, x: Activity, reason: Exception | None) -> Activity:
        module, calls = scope.module, self._tally.calls
        with self._tally.running(module):
            y = super().opaque(scope, x, reason)
        if self._tally.calls > calls:  # the work is that of the modules which it called
            return y
        if reason is None:
            with contextlib.suppress(*MISMATCHES, NotImplementedError):  # a subclass of Linear does a Linear's work
                self.stand_ins += leaves(module._describe(module._accept_values(x)))
                return y
        given, made = (arrays_in([self.graph.examples.get(value) for value in leaves(side)]) for side in (x, y))
        fresh = [out for out in made if not any(np.may_share_memory(out, array) for array in given)]
        self._tally.flops[id(module)] += sum(out.size for out in fresh)
        return y


def _as_tensor(value: Any) -> Any:
    """An example input as a new array, since a layer may overwrite it."""
    if not isinstance(value, (np.ndarray, list, tuple)) or (array := np.array(value)).dtype.kind not in "fiub":
        return value
    return as_real(array) if array.dtype.kind == "f" else array.astype(array.dtype.newbyteorder("="))


def example_for(shape: Any) -> Activity:
    """An input of this shape. It holds ones, which are valid as indices too."""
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
