"""A container whose modules are wired as any graph without cycles."""

from __future__ import annotations

import builtins
import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

from ..._kernels.arrays import conform, shape_of
from ..._types import Activity
from .._core.description import describe
from .._core.drawing import Wiring
from .._core.fusion import DEFERS, run_deferring, takes_deferred
from .._core.module import Module
from .._core.node import Node, as_nodes, in_order
from .._core.ownership import RELAYED, GradientSum
from .._tables.regrouping import SelectTable
from .container import Container
from .fan_out import FanIn, FanOut

__all__ = ["Graph", "gModule"]

Node._selector = SelectTable


class Graph(Container):
    """The network between two nodes, or lists of nodes. It is also named ``gModule``.

    With several inputs it takes a table, and with several outputs it returns one. A module that is applied to several
    nodes gets their table. Gradients add up where a node is used more than once.

    >>> x = nn.Input()
    >>> hidden = nn.Tanh()(nn.Linear(4, 4)(x))
    >>> residual = nn.Graph(x, nn.CAddTable()(x, hidden))
    >>> residual.forward(np.ones((5, 4))).shape
    (5, 4)
    >>> residual.sources, residual.outputs
    ([[0], [1], [0, 2]], [3])

    The graph keeps no nodes, only `modules` in the order they run, and wiring that refers to *values* by number: first
    the `nInputs` inputs, then the output of each module.
    """

    #: The number of inputs.
    nInputs: int
    #: For each module, the values that it takes: one as it is, and several as a table.
    sources: list[list[int]]
    #: The values that the graph returns, in the same way.
    outputs: list[int]
    #: A pair ``[value, length]`` for each table that :meth:`Node.split` took apart.
    splits: list[list[int]]
    #: The value of each node that has a name.
    names: dict[str, int]

    _donates = RELAYED
    _checked: Any = None  # a copy of the wiring that `_uses` counts
    _uses: Counter[int]
    _only_readers: dict[int, int] | None = None  # by positions: the module that alone reads another's output

    def __init__(self, inputs: Node | Sequence[Node] = (), outputs: Node | Sequence[Node] = ()) -> None:
        self._arguments = (), {}  # a saved graph is an empty one, with its wiring and modules filled in
        starts, ends = as_nodes(inputs, "the inputs of a Graph"), as_nodes(outputs, "the outputs of a Graph")
        order = in_order(starts, ends)
        applied = [(node, node.module) for node in order if node.module is not None]
        given = {node: value for value, node in enumerate(starts)}
        values = given | {node: value for value, (node, _) in enumerate(applied, len(starts))}
        self.modules, self.nInputs = [module for _, module in applied], len(starts)
        self.sources = [[values[source] for source in node._sources] or [given[node]] for node, _ in applied]
        self.outputs = [values[node] for node in ends]
        self.splits = [[values[node], node._parts] for node in order if node._parts]
        self.names = {node.name: values[node] for node in order if node.name is not None}

    def node(self, name: str) -> Module:
        """The module of the node that was given this name."""
        if self.names.get(name, -1) < self.nInputs:
            known = [name for name, value in self.names.items() if value >= self.nInputs]
            raise ValueError(f"Graph: expected the name of a module, one of {known}, got {name!r}")
        return self.modules[self.names[name] - self.nInputs]

    def _node_names(self) -> dict[int | str, str]:
        return {value - self.nInputs: name for name, value in self.names.items()}

    def _node_position(self, name: str) -> int | None:
        return self.names[name] - self.nInputs if name in self.names else None

    def _wiring(self) -> Wiring:
        return Wiring(self.nInputs, self.sources, self.outputs, {value: name for name, value in self.names.items()})

    def _refuse_resizing(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Graph: its modules can be replaced, but not added or removed; make a new one from nodes")

    insert = __delitem__ = _refuse_resizing

    def _check_wiring(self) -> None:
        """Check the wiring, which is public and may have come from a file, and count the uses of each value."""
        wiring = self.nInputs, self.sources, self.outputs, self.splits, len(self.modules)
        if wiring == self._checked and self._only_readers is not None:
            return
        if len(self.sources) != len(self.modules):
            raise ValueError(f"it is wired for {len(self.sources)} modules, but has {len(self.modules)}")
        for known, values in enumerate([*self.sources, self.outputs], self.nInputs):
            if not values or not all(0 <= value < known for value in values):
                raise ValueError(f"expected wiring to one or more of the first {known} values, got {values}")
        self._uses = Counter(value for values in (*self.sources, self.outputs) for value in values)
        split = {value for value, _ in self.splits}
        self._only_readers = {
            value - self.nInputs: position
            for position, values in enumerate(self.sources)
            for value in values
            if self._uses[value] == 1 and value not in split
        }
        self._checked = copy.deepcopy(wiring)

    def _forward(self, x: Activity) -> Activity:
        self._check_wiring()
        values = [x] if self.nInputs == 1 else list(_table(x, self.nInputs, "a table"))
        shared: dict[int, FanOut] = {}
        self._input_shape = None  # until every child has run
        for position, sources in enumerate(self.sources):
            value = sources[0]
            run = run_deferring if self._may_be_deferred(position) else Graph._run
            if len(sources) > 1:
                values.append(run(self, position, [values[source] for source in sources]))
            elif self._uses[value] == 1:
                values.append(run(self, position, values[value], value >= self.nInputs))
            elif not isinstance(values[value], (list, tuple)):
                values.append(run(self, position, values[value]))
            else:
                if value not in shared:
                    shared[value] = FanOut(self, values[value])
                values.append(shared[value].run(position))
        for value, length in self.splits:
            _table(values[value], length, f"split({length}) to get a table")
        self._saved = values[self.nInputs :]
        return _gather(values, self.outputs)

    def _may_be_deferred(self, position: int) -> bool:
        if not self.modules[position]._fusion & DEFERS or position not in (readers := self._only_readers or {}):
            return False
        return takes_deferred(self.modules[readers[position]])

    def _describe(self, x: Activity) -> Activity:
        self._check_wiring()
        values = [x] if self.nInputs == 1 else list(_table(x, self.nInputs, "a table"))
        for position, sources in enumerate(self.sources):
            values.append(describe(self.modules[position], _gather(values, sources), position))
        for value, length in self.splits:
            _table(values[value], length, f"split({length}) to get a table")
        return _gather(values, self.outputs)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return super()._accept_gradient(conform(gradOutput, self._result), x)

    def _wanted(self, propagate: bool) -> list[bool]:
        """For each value, whether anything depends on its gradient."""
        wanted = [propagate] * self.nInputs
        for module, sources in zip(self.modules, self.sources, strict=True):
            wanted.append(any(wanted[source] for source in sources) or module._needs_backward())
        return wanted

    def _note_no_gradient(self, position: int, dy: Activity) -> None:
        """Told of each module that the backward pass from `dy` does not reach."""

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        count, wanted = self.nInputs, self._wanted(propagate)
        values = [*([x] if count == 1 else x), *self._saved]
        totals = [FanIn(self, value) if isinstance(value, (list, tuple)) else GradientSum(self) for value in values]
        _scatter(totals, self.outputs, dy)
        for position in reversed(range(len(self.modules))):
            gradient, sources = totals.pop().result(), self.sources[position]
            if gradient is None and scale is not None:
                self._note_no_gradient(position, dy)
            if gradient is None or not wanted[count + position]:
                continue
            onward = any(wanted[source] for source in sources)
            if len(sources) == 1 and type(total := totals[sources[0]]) is FanIn:
                total.run(position, gradient, scale, onward, donate=True)
            else:
                given = _gather(values, sources)
                _scatter(totals, sources, self._run_backward(position, given, gradient, scale, onward, donate=True))
        return _gather([total.result() for total in totals], range(count)) if propagate else None


gModule = Graph


def _table(value: Activity, length: int, what: str) -> Sequence[Activity]:
    if not isinstance(value, (list, tuple)) or len(value) != length:
        found = f"one of {len(value)}" if isinstance(value, (list, tuple)) else f"an array of shape {shape_of(value)}"
        raise ValueError(f"expected {what} of {length} items, got {found}")
    return value


def _gather(values: list[Activity], chosen: Sequence[int]) -> Activity:
    return values[chosen[0]] if len(chosen) == 1 else [values[value] for value in chosen]


def _scatter(totals: list[GradientSum], chosen: list[int], gradient: Activity) -> None:
    """The gradient of `_gather`."""
    if len(chosen) == 1:
        totals[chosen[0]].add(gradient)
    elif gradient is not None:
        for value, item in zip(chosen, gradient, strict=True):
            totals[value].add(item)
