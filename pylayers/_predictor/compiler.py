"""From a model to a compiled graph, without running anything but what a dynamic node has to see."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np

from .._graph import Graph, Value
from .._graph.graph import needed_nodes
from .._graph.passes import Flow
from .._trees import map_keeping_types
from .._types import Activity, Array
from ..nn import Module
from ..nn._core.description import Call, Describer, watched_modules
from ..ops._operators.dynamic import Dynamic, is_tensor
from .snapshot import copy_for_inference, parameters_of
from .stages import CompiledGraph, Plan, Stage, optimize, read
from .weights import Weights


class ThreadCopies(threading.local):
    """Each thread's own copies of the modules that run in Python. They share their parameters with the model."""

    def __init__(self) -> None:
        self._memo: dict[Any, Any] = {}  # one for all, which keeps the references between them
        self._complete: set[int] = set()

    def get(self, module: Module) -> Module:
        if id(module) not in self._complete:
            try:
                copy_for_inference(module, share_parameters=True, memo=self._memo)
            except BaseException:  # the memo may hold copies that are half made
                self._memo, self._complete = {}, set()
                raise
            self._complete.add(id(module))
        return self._memo[id(module)]

    def arrays_read(self, modules: list[Module]) -> list[Array]:
        """The model's arrays that any thread's copies of these modules share, or are made from.

        A layer may reach another's weight in any way, such as through a bound method, so only copying it tells which.
        """
        for module in modules:
            self.get(module)
        originals = self._memo.get(id(self._memo), []) if modules else []  # where `deepcopy` keeps what it has copied
        shared = [array for module in modules for array in parameters_of(module)]
        return shared + [value for value in originals if isinstance(value, np.ndarray)]


class _PredictorDescriber(Describer):
    max_unrolled_steps = 32  # each length needs a graph of its own, whose making takes time in proportion

    def __init__(self, graph: Graph, model: Module, copies: ThreadCopies) -> None:
        super().__init__(graph)
        # Not a method of this object, which every compiled graph would then keep, with all its examples.
        self.instance = copies.get  # type: ignore[method-assign]
        self._watched = watched_modules(model)

    def sees_through(self, module: Module) -> bool:
        if getattr(module, "_stays_in_python", False):
            return False
        return id(module) not in self._watched and super().sees_through(module)


class _IsolatingGraph(Graph):
    """The first call runs its dynamic nodes before its steps, so they must overwrite nothing that the steps read."""

    def _result_of(self, operator: Dynamic, operands: list[Any]) -> Any:
        if not operator.may_overwrite:
            return operator.compute(*operands)
        return map_keeping_types(_copied, operator.compute(*map(_copied, operands)))


def _copied(value: Any) -> Any:
    return value.copy("K") if is_tensor(value) else value


class _Evaluator:
    """Computes the inputs of dynamic nodes with the compiled steps, so that the first call rounds as later ones do."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._computed: set[Value] = set()

    def __call__(self, graph: Graph, wanted: list[Value]) -> list[Any]:
        nodes = needed_nodes(wanted, graph.examples)
        made = [value for node in nodes for value in node.outputs]
        # What is computed for the second time is kept, so that nothing is computed a third.
        kept = [value for value in made if value in self._computed or value in wanted]
        self._computed.update(made)
        if nodes:
            flow = optimize(Flow(nodes, kept), self._weights)
            stage = Stage(flow.nodes, set(flow.outputs))
            Plan(stage, graph.symbols.examples, graph.examples, self._weights).run(graph.examples)
            graph.examples.update(zip(kept, [graph.examples[value] for value in flow.outputs], strict=True))
        return [read(graph.examples, value) for value in wanted]


def compile_model(
    model: Module, x: Activity, results: list[Any], weights: Weights, copies: ThreadCopies
) -> CompiledGraph:
    """`results` are those of the dynamic nodes that have already run for `x`. The others are run and added to it."""
    graph = _IsolatingGraph(_Evaluator(weights), results)
    with weights.model_in_use():
        inputs = graph.inputs(x)
        output = _PredictorDescriber(graph, model, copies).describe_model(model, inputs)
        compiled = CompiledGraph(graph, inputs, output, weights)
        called = [node.operator.scope.module for node in compiled.dynamic_nodes if isinstance(node.operator, Call)]
        weights.reserve(compiled, [*compiled.constants, *copies.arrays_read(called)])
    graph.drop_examples()
    return compiled
