"""The public face: a cache of plans, and what each thread needs of its own."""

import copy
import itertools
import threading
from typing import Any

import numpy as np

from .._checks import whole
from .._kernels.arrays import as_real
from .._names import public
from .._trees import leaves, map_leaves
from .._types import Activity, Array
from ..nn import Module
from ..nn._core.errors import REFUSALS
from ..nn._core.layer import as_activity
from ..nn._core.ownership import forward_lent
from .fusion import fuse
from .lowering import Segment, Weights
from .operations import Call, Operation, Value, signature
from .tracing import Tracer, Untraceable


class Plan:
    """The steps for inputs of one structure, shape and type."""

    def __init__(self, model: Module, x: Activity, weights: Weights) -> None:
        trace = Tracer(model, x)
        self.input, self.output = trace.input, trace.output
        self.steps: list[Segment | Call] = []
        runs = [list(run) for _, run in itertools.groupby(fuse(trace.operations, leaves(self.output)), _compiled_type)]
        needed = set(leaves(self.output))
        for run in reversed(runs):
            calls: list[Segment | Call] = [operation for operation in run if isinstance(operation, Call)]
            self.steps[:0] = calls or [Segment(run, needed, weights)]
            needed.update(value for operation in run for value in operation.inputs())

    def describe(self) -> list[str]:
        lines = []
        for step in self.steps:
            if isinstance(step, Segment):
                lines += step.lines
            else:
                lines.append(f"{step.labels[0]} -> {map_leaves(lambda value: value.shape, step.target)} [Python]")
        arena = max((step.arena_bytes for step in self.steps if isinstance(step, Segment)), default=0)
        heading = f"input {map_leaves(lambda value: value.shape, self.input)}, arena {arena:,} bytes"
        return [heading, *(f"{number:3} {line}" for number, line in enumerate(lines, 1))]


def _compiled_type(operation: Operation) -> int:
    return 0 if isinstance(operation, Call) else operation.target.dtype.itemsize


@public("pylayers")
class Predictor:
    """A callable snapshot of `model` for fast inference. It gives the model's result in evaluate mode.

    The model is left untouched, and later changes to it are not seen. The first call with an input of a new shape
    makes a plan for that shape, and the `max_plans` most recently used are kept. Any number of threads may call one
    predictor at once, and it pickles.

    >>> model = nn.Sequential(nn.Linear(4, 8), nn.BatchNormalization(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 2))
    >>> predictor = pylayers.Predictor(model)
    >>> predictor(np.ones((5, 4), np.float32)).shape
    (5, 2)
    >>> print(predictor.explain())
    input (5, 4), arena 192 bytes
      1 Linear(4, 8) + BatchNormalization(8) + ReLU() -> (5, 8) [packed]
      2 Linear(8, 2) -> (5, 2) [packed]
    """

    def __init__(self, model: Module, *, max_plans: int = 32) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"Predictor: expected a module, got {type(model).__name__}")
        max_plans = whole("max_plans", max_plans, 1)
        self.__setstate__({"model": model.clone().evaluate(), "max_plans": max_plans})

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return {"model": self._model.clone(), "max_plans": self._max_plans}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._model: Module = state["model"]
        self._max_plans: int = state["max_plans"]
        self._plans: dict[Any, Plan | None] = {}  # None where the model cannot be traced
        self._last_used: dict[Any, int] = {}
        self._calls = itertools.count()
        self._weights: Weights = {}
        self._lock = threading.Lock()  # for the model, which tracing runs, and for changes to the cache
        self._local = threading.local()

    def __call__(self, input: Activity) -> Activity:
        x = _accept(input)
        plan = self._plan_for(x)
        if plan is None:
            return forward_lent(self._own(self._model), x)
        values = {plan.input: x} if type(x) is np.ndarray else dict(zip(leaves(plan.input), leaves(x), strict=True))
        for step in plan.steps:
            if isinstance(step, Segment):
                step.run(values)
            elif not self._call(step, values):
                return forward_lent(self._own(self._model), x)
        return values[plan.output] if type(plan.output) is Value else map_leaves(values.__getitem__, plan.output)

    def explain(self, input: Activity = None) -> str:
        """The steps for an input like `input`, or without one for the latest call."""
        if input is not None:
            plan = self._plan_for(_accept(input))
        else:
            with self._lock:
                if not self._plans:
                    return "No steps yet: they depend on the input's shape. Call the predictor, or pass an input here."
                plan = self._plans[max(self._plans, key=self._last_used.__getitem__)]
        return f"{self._model._label()} [Python]" if plan is None else "\n".join(plan.describe())

    def _plan_for(self, x: Activity) -> Plan | None:
        key = (x.shape, x.dtype) if type(x) is np.ndarray else signature(x)
        try:
            plan = self._plans[key]
        except KeyError:
            return self._add_plan(key, x)
        self._last_used[key] = next(self._calls)
        return plan

    def _add_plan(self, key: Any, x: Activity) -> Plan | None:
        with self._lock:
            if key not in self._plans:
                plan = self._make_plan(x)
                kept = sorted(self._plans, key=self._last_used.__getitem__, reverse=True)[: self._max_plans - 1]
                self._last_used = {other: self._last_used[other] for other in kept} | {key: next(self._calls)}
                self._plans = {other: self._plans[other] for other in kept} | {key: plan}
            return self._plans[key]

    def _make_plan(self, x: Activity) -> Plan | None:
        try:
            return Plan(self._model, x, self._weights)
        except Untraceable:
            return None
        except REFUSALS:
            forward_lent(self._model, x)  # the model's own message has the layer's position
            raise
        finally:
            for module in self._model.listModules():
                module._forget()

    def _own(self, module: Module) -> Module:
        """This thread's clone of a module. One memo for all keeps the references between them."""
        memo = vars(self._local).setdefault("memo", {})
        if id(module) not in memo:
            with self._lock:
                memo[id(module)] = copy.deepcopy(module, memo)
        return memo[id(module)]

    def _call(self, call: Call, values: dict[Value, Array]) -> bool:
        """Return False if the plain model must take over: the result is not as planned, or the input was refused."""
        given = map_leaves(values.__getitem__, call.source)
        try:
            result = (
                as_real(given, call.target.dtype)
                if call.module is None
                else forward_lent(self._own(call.module), given)
            )
        except REFUSALS:
            return False
        result = map_leaves(lambda y: _accept(y) if isinstance(y, np.ndarray) else y, result)
        if signature(result) != signature(call.target):
            return False
        values.update(zip(leaves(call.target), leaves(result), strict=True))
        return True


def _accept(input: Activity) -> Activity:
    try:
        return as_activity(input)
    except REFUSALS as error:
        raise type(error)(f"Predictor: {error}") from None
