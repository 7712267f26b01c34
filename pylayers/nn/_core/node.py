"""The nodes from which a graph is written, and their reduction to plain wiring."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from .arguments import whole

__all__ = ["Input", "Node"]


class Node:
    """A module applied to other nodes. Get one from :func:`Input`, or by calling a module on nodes."""

    _selector: ClassVar[type]  # SelectTable. It is built on this file, so graph.py fills it in.

    def __init__(self, module: Any, sources: Sequence[Any] = ()) -> None:
        if len(sources) == 1 and isinstance(sources[0], (list, tuple)):
            sources = sources[0]
        self.module = module
        self.name: str | None = None
        self._sources: list[Node] = []
        self._consumers: list[Node] = []
        self._parts: int | None = None
        for source in as_nodes(sources, f"the inputs of {self!r}"):
            self.add(source)

    def add(self, source: Node) -> Self:
        """Give the module one more input."""
        if self.module is None:
            raise ValueError(f"{self!r} takes no inputs")
        self._sources += as_nodes([source], f"the inputs of {self!r}")
        source._consumers.append(self)
        return self

    def split(self, n: int) -> tuple[Node, ...]:
        """A node for each item of this node's table, which must have `n`."""
        self._parts = whole("n", n, 1)
        return tuple(Node(self._selector(index + 1), [self]) for index in range(self._parts))

    def annotate(self, name: str) -> Self:
        """Name the node, for messages, drawings and :meth:`Graph.node`."""
        self.name = str(name)
        return self

    def __sub__(self, module: Any) -> Node:
        return module.inputs(self)

    def __repr__(self) -> str:
        label = "Input()" if self.module is None else self.module._label()
        return label if self.name is None else f"{label} {self.name!r}"


def Input(name: str | None = None) -> Node:
    """A node that stands for one of a :class:`Graph`'s inputs."""
    return Node(None) if name is None else Node(None).annotate(name)


def holds_nodes(value: Any) -> bool:
    return isinstance(value, Node) or (isinstance(value, (list, tuple)) and bool(value) and isinstance(value[0], Node))


def as_nodes(value: Any, what: str) -> list[Node]:
    nodes = list(value) if isinstance(value, (list, tuple)) else [value]
    for position, node in enumerate(nodes):
        if not isinstance(node, Node):
            hint = "; call a module to make a node of it" if hasattr(node, "inputs") else ""
            raise TypeError(f"expected {what} to be nodes, got {type(node).__name__} at position {position}{hint}")
    return nodes


def in_order(inputs: list[Node], outputs: list[Node]) -> list[Node]:
    """The nodes that the outputs need, each after its sources. Cycles and loose ends are refused."""
    done: dict[Node, None] = {}
    for output in outputs:
        path = {output: iter(output._sources)}
        while path:
            node = next(reversed(path))
            source = next(path[node], None)
            if source is None:
                done[path.popitem()[0]] = None
            elif source in path:
                cycle = [source, *reversed(list(path)[list(path).index(source) :])]
                raise ValueError(f"Graph: there is a cycle, {' -> '.join(map(repr, cycle))}")
            elif source not in done:
                path[source] = iter(source._sources)
    _refuse_loose_ends(inputs, done)
    return list(done)


def _refuse_loose_ends(inputs: list[Node], needed: dict[Node, None]) -> None:
    declared: set[Node] = set()
    for position, node in enumerate(inputs):
        if node in declared:
            raise ValueError(f"Graph: inputs[{position}], {node!r}, is given twice")
        if node._sources:
            raise ValueError(f"Graph: inputs[{position}], {node!r}, has inputs of its own")
        declared.add(node)
    for node in needed:
        if not node._sources and node not in declared:
            raise ValueError(f"Graph: the outputs depend on {node!r}, which is not among the inputs")
    for position, node in enumerate(inputs):
        if node not in needed:
            raise ValueError(f"Graph: inputs[{position}], {node!r}, leads to no output")
    for node in needed:
        for consumer in node._consumers:
            if consumer not in needed:
                raise ValueError(f"Graph: {consumer!r}, which follows {node!r}, leads to no output")
