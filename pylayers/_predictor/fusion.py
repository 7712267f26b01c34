"""Merges operations into those that made their inputs, where nothing else reads those inputs."""

from collections import Counter
from typing import Any

from .operations import Affine, Call, Chain, Link, Operation, Separable, Value, Weighted

_SMALL_WEIGHT = 1 << 16  # elements: more would not stay in the cache between rows


def fuse(operations: list[Operation], outputs: list[Value]) -> list[Operation]:
    operations = _needed(operations, outputs)
    readers = Counter([*outputs, *(value for operation in operations for value in operation.inputs())])
    makers: dict[Value, Operation] = {}  # of the values that have one reader
    fused: dict[Operation, None] = {}  # an ordered set
    for operation in operations:
        if isinstance(operation, (Affine, Chain)):
            maker = _merge(operation, makers)
            if maker is None:
                operation = _as_chain(operation)
            else:
                # It moves down to here, since it may now read a value that was made after it.
                del fused[maker]
                maker.labels, maker.target = maker.labels + operation.labels, operation.target
                operation = maker
        fused[operation] = None
        if isinstance(operation.target, Value) and readers[operation.target] == 1:
            makers[operation.target] = operation
    pairs = {second: first for second in fused if (first := _depthwise_before(second, makers))}
    absorbed = set(pairs.values())
    return [_paired(pairs[one], one) if one in pairs else one for one in fused if one not in absorbed]


def _depthwise_before(second: Operation, makers: dict[Value, Operation]) -> Weighted | None:
    """The depthwise convolution that can run in one step with this operation, if that is a small 1x1 convolution."""
    if not isinstance(second, Weighted) or not second.window or second.groups > 1 or second.weight.size > _SMALL_WEIGHT:
        return None
    first, window = makers.get(second.source), second.window
    if {*window.kernel, *window.stride} != {1} or second.source.shape[2:] != second.target.shape[2:]:
        return None
    if not isinstance(first, Weighted) or not first.window or first.addend is not None:
        return None
    return first if first.groups == first.source.shape[1] == first.target.shape[1] > 1 else None


def _paired(first: Weighted, second: Any) -> Separable:
    return Separable(first.labels + second.labels, first.source, second.target, first, second)


def _needed(operations: list[Operation], outputs: list[Value]) -> list[Operation]:
    """Without the compiled operations whose result goes nowhere. A called module may have other effects."""
    wanted, kept = set(outputs), []
    for operation in reversed(operations):
        if isinstance(operation, Call) or operation.target in wanted:
            wanted.update(operation.inputs())
            kept.append(operation)
    return kept[::-1]


def _merge(operation: Affine | Chain, makers: dict[Value, Operation]) -> Operation | None:
    """Return the operation that took this one in, if any did."""
    maker = makers.get(operation.source)
    if isinstance(operation, Affine):
        if isinstance(maker, Weighted) and _is_bare(maker) and operation.axis in (None, maker.axis):
            maker.folded.append(operation)
            return maker
    elif len(operation.links) == 1:
        (link,) = operation.links
        if isinstance(maker, Weighted) and link.operand is None and maker.activation is None:
            maker.activation = link
            return maker
        if link.name == "add" and isinstance(link.operand, Value):
            for one, other in (operation.source, link.operand), (link.operand, operation.source):
                if isinstance(weighted := makers.get(one), Weighted) and _is_bare(weighted):
                    weighted.addend = other
                    return weighted
    chain = _as_chain(operation)
    if isinstance(maker, Chain) and (None in (maker.axis, chain.axis) or maker.axis == chain.axis):
        maker.links, maker.axis = maker.links + chain.links, chain.axis if maker.axis is None else maker.axis
        return maker
    return None


def _is_bare(weighted: Weighted) -> bool:
    return weighted.addend is None and weighted.activation is None


def _as_chain(operation: Affine | Chain) -> Chain:
    if isinstance(operation, Chain):
        return operation
    if operation.axis is None:
        links = [Link("scale", (float(operation.scale),)), Link("shift", (float(operation.shift),))]
    else:
        links = [Link("multiply", (), operation.scale), Link("add", (), operation.shift)]
    return Chain(operation.labels, operation.source, operation.target, links, operation.axis)
