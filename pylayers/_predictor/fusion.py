"""Merges each pointwise operation into the one that made its input, where nothing else reads that input."""

from collections import Counter

from .operations import Affine, Call, Chain, Link, Operation, Value, Weighted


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
    return list(fused)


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
