"""The steps of a compiled graph as text: for `Predictor.explain`, and with their times for ``pylayers bench``."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._graph import Node
from .._trees import map_leaves
from ..ops._operators import Type
from .stages import CompiledGraph, Plan

_MAX_LISTED = 8  # layers in one step's label
_MIN_RUNS = 3


class TimedStep(NamedTuple):
    text: str
    seconds: float
    flops: int


def _label(node: Node | None) -> str:
    """The layers that the node stands for. Without a node, the step is one that the planner put in."""
    if node is None:
        return "copy"
    labels = [module._label() for module in {id(scope.module): scope.module for scope in node.origins}.values()]
    return " + ".join(labels if len(labels) <= _MAX_LISTED else [*labels[: _MAX_LISTED - 1], "..."])


def _stages(graph: CompiledGraph, plan: Plan | None) -> Iterator[tuple[Node | None, Plan]]:
    """The plans of the latest run, each with the dynamic node before it."""
    for node in [None, *graph.dynamic_nodes]:
        if plan is not None:
            yield node, plan
            plan = plan.successor and plan.successor[1]


def _lines(plan: Plan) -> list[str]:
    return [f"{_label(node)} -> {shape}" + (f" [{remark}]" if remark else "") for node, shape, remark, _ in plan.notes]


def explanation(graph: CompiledGraph, first: Plan) -> str:
    lines, stages = [], list(_stages(graph, first))
    for node, plan in stages:
        if node is not None:
            shapes = [plan.bindings(value.shape) for value in node.outputs]
            lines.append(f"{_label(node)} -> {shapes[0] if len(shapes) == 1 else shapes or 'sizes'} [Python]")
        lines += _lines(plan)
    shapes = map_leaves(lambda value: first.bindings(value.shape), graph.input)
    heading = f"input {shapes}, arena {max(plan.arena_bytes for _, plan in stages):,} bytes"
    return "\n".join([heading, *(f"{number:3} {line}" for number, line in enumerate(lines, 1))])


def _flops(node: Node | None, plan: Plan) -> int:
    if node is None:
        return 0
    inputs, outputs = (
        [None if value is None else Type(plan.bindings(value.shape), value.dtype) for value in values]
        for values in (node.inputs, node.outputs)
    )
    return node.operator.map(plan.bindings).flops(outputs if len(outputs) > 1 else outputs[0], *inputs)


def timed_steps(graph: CompiledGraph, first: Plan, call: Callable[[], object], seconds: float) -> list[TimedStep]:
    """Each step's median time, when `call` runs these plans again and again. The rest of a call is the last entry."""
    plans = [plan for _, plan in _stages(graph, first)]
    calls: list[float] = []
    deadline = time.perf_counter() + seconds
    for plan in plans:
        plan.timings = []
    try:
        while len(calls) < _MIN_RUNS or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            calls.append(time.perf_counter() - start)
        steps: list[TimedStep] = []
        for plan in plans:
            if plan.notes and plan.timings:  # where sizes are random, a later stage's plan is not used again
                medians = np.add.reduceat(np.median(plan.timings, axis=0), [note.first_step for note in plan.notes])
                steps += map(TimedStep, _lines(plan), medians, [_flops(note.node, plan) for note in plan.notes])
    finally:
        for plan in plans:
            plan.timings = None
    rest = statistics.median(calls) - sum(step.seconds for step in steps)
    return [*steps, TimedStep("Python, outside the steps", max(rest, 0), 0)]
