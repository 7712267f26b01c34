"""The public face: finding the plan for an input, and running its stages."""

from __future__ import annotations

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from .._checks import whole
from .._hints import foreign_methods
from .._names import public
from .._runtime.locks import ForkSafeLock, delaying_fork
from .._trees import leaves, map_leaves
from .._types import Activity
from ..nn import Module
from ..nn._core.errors import REFUSALS
from ..nn._core.layer import as_activity
from ..nn._core.ownership import forward_lent
from ..ops._operators.dynamic import form_of, is_tensor, sizes_of
from .compiler import ThreadCopies, compile_model
from .explanation import TimedStep, explanation, timed_steps
from .snapshot import copy_for_inference
from .stages import CompiledGraph, Plan, Values, read
from .weights import Weights

_USUAL_MAX_PLANS = 32
_MISMATCH = object()  # in place of an output: a guard failed after a dynamic node


class _Entry:
    """The plans for inputs of one form, shape and strides: one for each graph that such inputs have needed."""

    def __init__(self) -> None:
        self.plans: dict[CompiledGraph, Plan] = {}  # each of its first stage
        self.latest: tuple[CompiledGraph, Plan] | None = None
        self.last_used = 0


@public("pylayers")
@foreign_methods("forward get_inputs get_outputs predict quantize run")
class Predictor:
    """A callable snapshot of a model for fast inference. It gives the model's result in evaluate mode.

    `model` is a module, which is left untouched and whose later changes are not seen, or the path of any file that
    :func:`load` opens, with `classes` as there. The first call compiles it. After that the sizes may change at every
    call: a new shape costs only a little arithmetic, and the plans for the `max_plans` latest shapes are kept. Any
    number of threads may call one predictor at once, and it pickles.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.BatchNormalization(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2))
    >>> predictor = pylayers.Predictor(model)
    >>> predictor(np.ones((5, 4), np.float32)).shape
    (5, 2)
    >>> print(predictor.explain())
    input (5, 4), arena 192 bytes
      1 Linear(4, 8) + BatchNormalization(8) + ReLU() -> (5, 8) [packed]
      2 Linear(8, 2) -> (5, 2) [packed]
    """

    def __init__(
        self,
        model: Module | str | os.PathLike[str],
        *,
        max_plans: int = _USUAL_MAX_PLANS,
        classes: Mapping[str, Callable[..., Any]] | Iterable[type] | None = None,
    ) -> None:
        max_plans = whole("max_plans", max_plans, 1)
        if isinstance(model, Module):
            self._start(copy_for_inference(model, share_parameters=False), max_plans)
        elif isinstance(model, (str, os.PathLike)):
            with delaying_fork():
                from .._files.loading import load

            if not isinstance(loaded := load(model, classes), Module):
                raise ValueError(
                    f"Predictor: {model} holds a {type(loaded).__name__}; load it, and pass the model in it"
                )
            self._start(loaded, max_plans)
        else:
            raise TypeError(f"Predictor: expected a module or a path, got {type(model).__name__}")

    @classmethod
    def _taking(cls, model: Module) -> Predictor:
        """Without a copy, for a model that the caller will not use again."""
        predictor = cls.__new__(cls)
        predictor._start(model, _USUAL_MAX_PLANS)
        return predictor

    def _start(self, model: Module, max_plans: int) -> None:
        """`model` is this predictor's alone."""
        self._model, self._max_plans = model.evaluate(), max_plans
        self._weights, self._copies = Weights(), ThreadCopies()
        # These two are replaced and never changed, so that calls can read them without the lock.
        self._graphs: list[CompiledGraph] = []
        self._plans: dict[Any, _Entry] = {}
        self._calls = itertools.count(1)
        self._lock = ForkSafeLock()  # for compiling and planning

    def __getstate__(self) -> dict[str, Any]:
        with self._lock, self._weights.model_in_use():
            return {"model": copy_for_inference(self._model, share_parameters=False), "max_plans": self._max_plans}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._start(copy_for_inference(state["model"], share_parameters=True), state["max_plans"])

    def __call__(self, input: Activity) -> Activity:
        if (entry := self._plans.get(_layout_of(input))) is None:
            input = _accept(input)
            entry = self._entry_for(input)
        entry.last_used = next(self._calls)
        results: list[Any] = []  # of the dynamic nodes, which run only once however many graphs are tried
        try:
            if entry.latest and (output := self._run(*entry.latest, input, results)) is not _MISMATCH:
                return output
            return self._run_with_another_graph(entry, input, results)
        except ValueError as error:
            if not hasattr(error, "_trail"):  # a step has refused an element, and the layer itself can say more
                with self._lock, self._weights.model_in_use():
                    forward_lent(copy_for_inference(self._model, share_parameters=True), input)
            raise

    @property
    def input_names(self) -> list[str] | None:
        """For a model from an ONNX file, the names of its inputs in the file's order. For any other, None."""
        return copy.copy(getattr(self._model, "input_names", None))

    @property
    def output_names(self) -> list[str] | None:
        """The same for the outputs, which a call returns in this order."""
        return copy.copy(getattr(self._model, "output_names", None))

    def explain(self, input: Activity = None) -> str:
        """The steps for an input like `input`, or without one for the latest call.

        If some sizes depend on the data, or on a layer that runs in Python, finding them takes a call with `input`.
        """
        if input is None:
            entry = max(self._plans.values(), key=lambda entry: entry.last_used, default=_Entry())
        else:
            entry, results = self._entry_for(x := _accept(input)), []  # type: ignore[var-annotated]
            entry.latest = entry.latest or next(self._candidates(entry, x, results))
            if entry.latest[0].dynamic_nodes:
                self._run_with_another_graph(entry, x, results)
        if entry.latest is None:
            return "No steps yet: they depend on the input's shape. Call the predictor, or pass an input here."
        return explanation(*entry.latest)

    def _time_steps(self, input: Activity, seconds: float) -> list[TimedStep]:
        """No other thread may call this predictor meanwhile."""
        self(input)
        latest = self._entry_for(_accept(input)).latest
        assert latest is not None
        return timed_steps(*latest, lambda: self(input), seconds)

    def _entry_for(self, x: Activity) -> _Entry:
        if (entry := self._plans.get(key := _layout_of(x))) is None:
            with self._lock:
                recent = sorted(self._plans.items(), key=lambda item: -item[1].last_used)[: self._max_plans - 1]
                entry = self._plans.get(key) or _Entry()
                self._plans = {**dict(recent), key: entry}
        return entry

    def _run_with_another_graph(self, entry: _Entry, x: Activity, results: list[Any]) -> Activity:
        for graph, plan in self._candidates(entry, x, results):
            if (output := self._run(graph, plan, x, results)) is not _MISMATCH:
                entry.latest = graph, plan
                return output
        raise AssertionError("a graph does not hold for the input that it was made for")

    def _candidates(self, entry: _Entry, x: Activity, results: list[Any]) -> Iterator[tuple[CompiledGraph, Plan]]:
        """The graphs whose guards `x` passes, each with the plan of its first stage. The last is compiled for `x`."""
        tried: set[CompiledGraph] = set()
        while True:
            with self._lock:
                for graph in self._graphs:
                    if graph not in tried and (bindings := graph.bind(0, form_of(x), sizes_of(x), None)):
                        is_new = False
                        break
                else:
                    graph, is_new = compile_model(self._model, x, results, self._weights, self._copies), True
                    bindings = graph.bind(0, form_of(x), sizes_of(x), None)
                    assert bindings is not None
                self._graphs = [graph, *(other for other in self._graphs if other is not graph)][: self._max_plans]
                values = dict(zip(graph.inputs, leaves(x), strict=True))
                plan = entry.plans.get(graph) or Plan(graph.stages[0], bindings, values, self._weights)
                entry.plans = {known: entry.plans[known] for known in self._graphs if known in entry.plans} | {
                    graph: plan
                }
            yield graph, plan
            if is_new:
                return
            tried.add(graph)

    def _run(self, graph: CompiledGraph, plan: Plan, x: Activity, results: list[Any]) -> Activity:
        values = {graph.inputs[0]: x} if type(x) is np.ndarray else dict(zip(graph.inputs, leaves(x), strict=True))
        plan.run(values)
        for stage in range(1, len(graph.stages)):
            if len(results) < stage:
                node = graph.dynamic_nodes[stage - 1]
                plan.next_operator = operator = plan.next_operator or node.operator.map(plan.bindings)
                results.append(operator.compute(*[read(values, value) for value in node.operands()]))
            if (following := self._next_plan(graph, stage, plan, results[stage - 1], values)) is None:
                return _MISMATCH
            for value in graph.expiring[stage - 1]:
                values.pop(value, None)
            plan = following
            plan.run(values)
        return graph.collect(values)

    def _next_plan(self, graph: CompiledGraph, stage: int, plan: Plan, result: Any, values: Values) -> Plan | None:
        """Add the result of the dynamic node before `stage` to `values`, and find that stage's plan."""
        node: Any = graph.dynamic_nodes[stage - 1]
        form, numbers = node.operator.form(result), node.operator.numbers(result)
        if form != graph.cuts[stage].form:
            return None
        if node.outputs:  # one that only reads has none
            values.update(zip(node.outputs, leaves(result), strict=True))
        key, successor = (numbers, _layout_of(result)), plan.successor
        if successor is None or successor[0] != key:
            with self._lock:
                bindings = graph.bind(stage, form, numbers, plan.bindings)
                following = Plan(graph.stages[stage], bindings, values, self._weights) if bindings else None
                plan.successor = successor = key, following
        return successor[1]


def _layout_of(x: Any) -> Any:
    """All that a plan depends on. An input that `_accept` would convert never has the layout of one that it gave."""
    if type(x) is np.ndarray:
        return x.shape, x.strides, x.dtype, x.flags.aligned
    if isinstance(x, dict):
        return dict, *x, *map(_layout_of, x.values())
    return (list, *map(_layout_of, x)) if isinstance(x, (list, tuple)) else None


def _accept(input: Activity) -> Activity:
    """An array or a table, in which every array is aligned and in this machine's byte order."""
    try:
        return map_leaves(lambda x: x if is_tensor(x) else x.astype(x.dtype.newbyteorder("=")), as_activity(input))
    except REFUSALS as error:
        raise type(error)(f"Predictor: {error}") from None
