"""The passes that make one pass over memory of any connected run of pointwise operators on floats."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .._graph import Node, Value
from .._graph.passes import Flow, remove_dead_nodes, rewrite
from .._types import Array
from ..ops import _operators as op
from ..ops._compute import power_function
from ..ops._operators.pointwise import BINARY_FUNCTIONS
from ..ops._sizes import same

# With up to two new inputs and a result for each link, a chain then fits the kernel's 32 registers.
_MAX_LINKS = 10
_COMPARISONS = {"equal": "is_equal", "not_equal": "is_unequal", "less": "is_less", "less_equal": "is_at_most"}


class Link(op.Operator):
    """A function of pyx/pointwise/scalar/ on up to three inputs."""

    function: str
    settings: tuple[float, ...] = ()


class Chain(op.Operator):
    """Links in the kernel's terms: a function, its settings, its operands' registers and its result's register."""

    links: tuple[tuple[str, tuple[float, ...], tuple[int, ...], int], ...]


def batch_norm_terms(node: Node) -> tuple[Array, Array, Array] | None:
    """In float64: the mean, scale and bias of ``(x - mean) * scale + bias``, if they are constants."""
    if not isinstance(node.operator, op.BatchNormalization) or any(v.array is None for v in node.operands()[1:]):
        return None
    weight, bias = (None if v is None else np.array(v.array, np.float64) for v in node.inputs[1:3])
    mean, variance = (np.array(v.array, np.float64) for v in node.operands()[-2:])
    with np.errstate(all="ignore"):
        scale = (1 if weight is None else weight) / np.sqrt(variance + node.operator.eps)
    return mean, scale, np.zeros_like(mean) if bias is None else bias


def _with_number(function: str, number: float, is_second: bool) -> Link | None:
    """The function of one input that a binary one comes to when the other is a single constant."""
    if function in ("add", "multiply"):
        return Link("shift" if function == "add" else "scale", (number,))
    if function == "subtract" and is_second:
        return Link("shift", (-number,))
    if function == "divide" and is_second:
        return Link("divide_by", (number,))
    if function == "power" and is_second and math.isfinite(number):
        return Link("sqrt") if number == 0.5 else Link(*power_function(number))
    return None


def _as_links(node: Node) -> list[Node] | None:
    if not node.outputs or node.output.dtype.kind != "f":
        return None
    y, inputs = node.output, node.operands()

    def link(operator: op.Operator, *operands: Value, result: Value = y) -> Node:
        return Node(operator, operands, [result], node.origins)

    match node.operator:
        case op.Unary(function, settings):
            return [link(Link(function, settings), *inputs)]
        case op.Binary(function):
            for constant, x in inputs, inputs[::-1]:
                if constant.array is None or constant.size != 1 or constant.ndim > x.ndim:
                    continue
                if simpler := _with_number(function, constant.array.item(), constant is inputs[1]):
                    return [link(simpler, x)]
            return [link(Link(BINARY_FUNCTIONS[function][0]), *inputs)]
        case op.BatchNormalization() if terms := batch_norm_terms(node):
            # The mean goes first. In one multiply-add, a large mean would take the result's digits with it.
            mean, *affine = (y.graph.constant(np.array(v, y.dtype).reshape(-1, *[1] * (y.ndim - 2))) for v in terms)
            centred = Value(y.graph, y.shape, y.dtype)
            return [link(Link("subtract"), inputs[0], mean, result=centred), link(Link("affine_map"), centred, *affine)]
    return None


def _with_float_masks(flow: Flow) -> Flow:
    """A chain holds only floats, so its conditions are *masks* of 1 and 0: ``Where(IsNaN(x), 0, x)`` is then one chain.

    Each boolean that comes of comparing floats gets a mask beside it. Whichever of the two nothing reads is removed.
    """
    masks: dict[Value, Value] = {}

    def rule(node: Node) -> list[Node] | None:
        def masked(condition: Value, dtype: np.dtype[Any], operator: op.Operator, *operands: Value) -> Node:
            masks[condition] = Value(condition.graph, condition.shape, dtype)
            return Node(operator, operands, [masks[condition]], node.origins)

        inputs = node.operands()
        given = [masks[x] for x in inputs if x in masks]
        match node.operator:
            case op.Compare(relation) if inputs[0].dtype.kind == "f":
                return [node, masked(node.output, inputs[0].dtype, Link(_COMPARISONS[relation]), *inputs)]
            case op.Compare("equal") if (
                given and (other := inputs[1].array) is not None and np.array_equal(other, False)
            ):
                return [node, masked(node.output, given[0].dtype, Link("differs", (1.0,)), *given)]
            case op.Binary(function) if len(given) == 2 and given[0].dtype == given[1].dtype:
                return [node, masked(node.output, given[0].dtype, Link(BINARY_FUNCTIONS[function][0]), *given)]
            case op.Cast(dtype) if given and given[0].dtype == dtype:
                return [Node(Link("copy"), given, node.outputs, node.origins)]
            case op.Where() if (dtype := node.output.dtype).kind == "f":
                has_mask = given and given[0].dtype == dtype
                cast = [] if has_mask else [masked(inputs[0], dtype, op.Cast(dtype), inputs[0])]
                operands = masks[inputs[0]], *inputs[1:]
                return [*cast, Node(Link("if_present_else"), operands, node.outputs, node.origins)]
        return None

    return remove_dead_nodes(rewrite(flow, rule))


def chain_pointwise(flow: Flow) -> Flow:
    """From the end backwards, a link joins the chain that all its readers are in, if its shape is that chain's."""
    flow = rewrite(_with_float_masks(flow), _as_links)
    readers: dict[Value, set[Node | None]] = {value: {None} for value in flow.outputs}  # each as its chain's last link
    chains: dict[Node, list[Node]] = {}
    open_chains: set[Node | None] = set()  # to which a link can be delayed
    kept = []
    for node in reversed(flow.nodes):
        last = node
        if node.operator.may_overwrite:
            open_chains.clear()
        if isinstance(node.operator, Link):
            reader, *others = readers[node.output]
            if not others and reader and reader in open_chains and len(chains[reader]) < _MAX_LINKS:
                last = reader if same(reader.output.shape, node.output.shape) else node
            chains.setdefault(last, []).append(node)
            open_chains.add(last)
        if last is node:
            kept.append(node)
        for value in node.operands():
            readers.setdefault(value, set()).add(last)
    return Flow([_as_chain(chains[node][::-1]) if node in chains else node for node in reversed(kept)], flow.outputs)


def _as_chain(nodes: list[Node]) -> Node:
    """A result's register is used again after its last reader, so that few blocks compete for the cache."""
    results = {node.output for node in nodes}
    last_reader = {value: node for node in nodes for value in node.operands()}
    inputs = [value for value in last_reader if value not in results]
    registers, count = {value: number for number, value in enumerate(inputs)}, len(inputs)
    free: list[int] = []
    links: list[Any] = []
    for node in nodes:
        operands = tuple(registers[value] for value in node.operands())
        free += {registers[value] for value in node.operands() if value in results and last_reader[value] is node}
        if not free:
            free, count = [count], count + 1
        registers[node.output] = free.pop()
        links.append((*vars(node.operator).values(), operands, registers[node.output]))
    return Node(Chain(tuple(links)), inputs, nodes[-1].outputs, tuple(o for node in nodes for o in node.origins))
