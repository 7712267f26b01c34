"""A compiled graph, and its plans.

A graph is compiled once for all the inputs that pass its guards: `optimize` decides the fusions, and the nodes are cut
into *stages* at the dynamic ones. A *plan* is a stage for one set of sizes and strides. Making one takes only
arithmetic on sizes.
"""

from __future__ import annotations

import bisect
import copy
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from .._graph import Graph, Node, Value
from .._graph.composite import expand_composites
from .._graph.passes import Flow, merge_duplicates, remove_dead_nodes
from .._kernels import program, tensors
from .._kernels.arrays import empty
from .._trees import leaves, map_leaves
from .._types import Array
from ..ops import _operators as op
from ..ops._sizes import Bindings, Guard, key_of
from . import lowering, products  # noqa: F401  (the lowerings register themselves)
from .integers import chain_integer_products, find_integer_products
from .lowering.recurrent import split_recurrent_layers
from .one_hot import look_up_one_hot_products
from .planner import Planner
from .weights import Weights

Values = dict[Value, Any]


def optimize(flow: Flow, weights: Weights) -> Flow:
    flow = look_up_one_hot_products(merge_duplicates(remove_dead_nodes(flow)))
    flow = expand_composites(find_integer_products(split_recurrent_layers(flow, weights)))
    flow = products.merge_sibling_products(products.fuse_epilogues(products.find_products(flow)))
    flow = chain_integer_products(products.share_weights(flow, weights))
    return products.fuse_separable_convolutions(flow)


class Form(NamedTuple):
    """What a node has that may depend on symbols."""

    operator: op.Operator | None  # unless it is static
    types: list[op.Type]  # of the results

    def bound(self, bindings: Bindings) -> Form:
        types = [op.Type(bindings(shape), dtype) for shape, dtype in self.types]
        return Form(self.operator and self.operator.map(bindings), types)


class Scheduled(NamedTuple):
    node: Node
    form: int  # its place among the stage's forms
    escaping: list[bool]  # for each result, whether it goes to the caller
    expiring: set[Value]  # the values that nothing reads after it


class Stage:
    """Nodes that run as one program. Those of their results that are `wanted` afterwards become arrays."""

    def __init__(self, nodes: list[Node], wanted: set[Value]) -> None:
        made = {value: node for node in nodes for value in node.outputs}
        last_reader = {value: node for node in nodes for value in node.operands()}
        self.inputs = [value for value in last_reader if value not in made and value.array is None]
        self.outputs = [value for value in made if value in wanted]
        self.constants = {value: tensors.like(value.array) for value in last_reader if value.array is not None}
        escaping = set(self.outputs)
        for node in reversed(nodes):  # a reshaped result can be computed in the caller's array
            if isinstance(node.operator, (op.Reshape, op.Transpose)) and node.output in escaping:
                escaping.update(node.operands())
        # A network repeats a few shapes, and a few views of them. A plan puts its sizes into each only once.
        self.forms: list[Form] = []
        numbers: dict[Any, int] = {}
        self.schedule: list[Scheduled] = []
        for node in nodes:
            types = [op.Type(value.shape, value.dtype) for value in node.outputs]
            symbolic = None if node.operator.is_static() else node.operator
            key = symbolic and (symbolic.key() if symbolic.is_view else node), key_of(tuple(map(tuple, types)))
            if (form := numbers.setdefault(key, len(numbers))) == len(self.forms):
                self.forms.append(Form(symbolic, types))
            expiring = {v for v in (*node.operands(), *node.outputs) if last_reader.get(v, node) is node} - wanted
            self.schedule.append(Scheduled(node, form, [value in escaping for value in node.outputs], expiring))


class Plan:
    """A stage's program for the sizes in `bindings`, and for inputs with the strides that they have in `values`."""

    def __init__(self, stage: Stage, bindings: Bindings, values: Values, weights: Weights) -> None:
        self.bindings, self._inputs = bindings, stage.inputs
        planner = Planner(weights, len(stage.inputs))
        placed: dict[Value | None, Any] = {None: None, **stage.constants}  # type: ignore[dict-item]
        for number, value in enumerate(stage.inputs, program.FIRST_ARRAY):
            placed[value] = tensors.like(values[value], number)
        forms = [form.bound(bindings) for form in stage.forms]
        for node, form, escaping, expiring in stage.schedule:
            operator, types = forms[form]
            results = planner.lower(node, operator or node.operator, types, escaping, [placed[v] for v in node.inputs])
            placed.update(zip(node.outputs, results, strict=True))
            for value in expiring:
                del placed[value]
        self._outputs: list[tuple[Value, int, Any]] = []
        taken: set[int] = set()
        for value in stage.outputs:
            index, tensor = planner.own_array(placed[value], taken)
            view = tensor.shape, [stride * value.dtype.itemsize for stride in tensor.strides]
            is_whole = tensor.is_dense() and tensor.shape == planner.arrays[index].shape
            self._outputs.append((value, len(stage.inputs) + index, None if is_whole else view))
        self._program, self._arrays = planner.finish(stage.constants), planner.arrays
        self.notes, self.arena_bytes = planner.notes, planner.arena_bytes
        #: The operator of the dynamic node after it, with these sizes, once that has run.
        self.next_operator: op.Operator | None = None
        #: What came of the dynamic node after it the last time, and the next stage's plan for that, if the guards held.
        self.successor: tuple[Any, Plan | None] | None = None
        #: While it is a list, each run adds the seconds that its steps took.
        self.timings: list[Array] | None = None

    def run(self, values: Values) -> None:
        arrays = [values[value] for value in self._inputs]
        for shape, dtype in self._arrays:
            arrays.append(empty(shape, dtype))
        if self.timings is None:
            self._program.run(arrays)
        else:
            self.timings.append(self._program.time(arrays))
        for value, index, view in self._outputs:
            values[value] = (
                arrays[index] if view is None else np.ndarray(view[0], value.dtype, arrays[index], 0, view[1])
            )


class CompiledGraph:
    """`input` and `output` are values or tables of them. Stage `i` follows the graph's cut `i`."""

    def __init__(self, graph: Graph, input: Any, output: Any, weights: Weights) -> None:
        flow = optimize(Flow(graph.nodes, leaves(output)), weights)
        self.symbols, self.cuts, self.input, self.inputs = graph.symbols, graph.cuts, input, leaves(input)
        outputs = iter(flow.outputs)
        self._output = map_leaves(lambda _: next(outputs), output)
        self.dynamic_nodes = [node for node in flow.nodes if node.operator.is_dynamic]
        runs: list[list[Node]] = [[]]
        for node in flow.nodes:
            if node.operator.is_dynamic:
                runs.append([])
            else:
                runs[-1].append(node)
        wanted = set(flow.outputs)
        self.stages: list[Stage] = []
        #: For each stage, the values that nothing reads once it and the dynamic node after it have run.
        self.expiring: list[list[Value]] = []
        for nodes, after in zip(runs[::-1], [None, *self.dynamic_nodes[::-1]], strict=True):
            expiring = _add_new(wanted, after.operands() if after else [])
            self.stages.append(stage := Stage(nodes, wanted))
            self.expiring.append(expiring + _add_new(wanted, stage.inputs))
        self.stages.reverse()
        self.expiring.reverse()
        self.constants: list[Array] = [value.array for value in flow.readers() if value.array is not None]
        # A guard is checked as soon as its atoms are known, since earlier stages may rely on what it says of them.
        starts = [cut.first_atom for cut in self.cuts]
        self._atoms = list(map(range, starts, [*starts[1:], len(self.symbols.atoms)]))
        self._guards: list[list[Guard]] = [[] for _ in self.cuts]
        for guard in self.symbols.guards:
            newest = max(atom for monomial, _ in guard.terms for atom in monomial)
            self._guards[bisect.bisect(starts, newest) - 1].append(guard)

    def bind(self, cut: int, form: Any, numbers: tuple[int, ...], earlier: Bindings | None) -> Bindings | None:
        """The sizes once a cut has given its `numbers`, or None if this graph does not hold for them."""
        if form != self.cuts[cut].form:
            return None
        bindings = Bindings(self.symbols, dict(zip(self._atoms[cut], numbers, strict=False)))
        if earlier is not None:
            bindings.atoms.update(earlier.atoms)
        bindings.derive(self._atoms[cut])
        return bindings if all(map(bindings.satisfy, self._guards[cut])) else None

    def collect(self, values: Values) -> Any:
        """The output. Where a pass has found two of its arrays to be equal, the caller still gets two."""
        if type(self._output) is Value:
            return read(values, self._output)
        seen: set[Value] = set()
        return map_leaves(
            lambda value: read(values, value) if _add_new(seen, [value]) else copy.copy(read(values, value)),
            self._output,
        )


def read(values: Values, value: Value) -> Any:
    """For code outside the programs, which may write to what it gets, and so gets a copy of a constant."""
    return values[value] if value.array is None else value.array.copy()


def _add_new(known: set[Value], values: Iterable[Value]) -> list[Value]:
    new = [value for value in dict.fromkeys(values) if value not in known]
    known.update(new)
    return new
