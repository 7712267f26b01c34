"""The text of `Predictor.explain`."""

from .._graph import Node
from .._trees import map_leaves
from .stages import CompiledGraph, Plan


def _label(node: Node | None) -> str:
    """The layers that the node stands for. Without a node, the step is one that the planner put in."""
    if node is None:
        return "copy"
    return " + ".join(module._label() for module in {id(scope.module): scope.module for scope in node.origins}.values())


def explanation(graph: CompiledGraph, first: Plan) -> str:
    plans = [first]
    while (successor := plans[-1].successor) and successor[1]:
        plans.append(successor[1])
    lines = []
    for plan, node in zip(plans, [None, *graph.dynamic_nodes], strict=False):
        if node is not None:
            shapes = [plan.bindings(value.shape) for value in node.outputs]
            lines.append(f"{_label(node)} -> {shapes[0] if len(shapes) == 1 else shapes or 'sizes'} [Python]")
        lines += [
            f"{_label(made)} -> {shape}" + (f" [{remark}]" if remark else "") for made, shape, remark in plan.notes
        ]
    shapes = map_leaves(lambda value: first.bindings(value.shape), graph.input)
    heading = f"input {shapes}, arena {max(plan.arena_bytes for plan in plans):,} bytes"
    return "\n".join([heading, *(f"{number:3} {line}" for number, line in enumerate(lines, 1))])
