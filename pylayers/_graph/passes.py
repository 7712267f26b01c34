"""What passes are made of. A pass is a function from a `Flow` to a new one, and takes linear time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .._kernels.arrays import address
from .._trees import leaves
from .._types import Array
from ..ops._operators import Operator
from .graph import Node, needed_nodes
from .value import Value

_COMPARED_BY_VALUE = 256  # bytes. A larger constant equals another only if it is the same memory.


class Flow(NamedTuple):
    """Nodes in the order that they run, and the values that are wanted of them.

    A pass changes neither nodes nor values, so `Value.node` goes on telling how the value was described. A node that
    replaces others takes over the output of the last.
    """

    nodes: list[Node]
    outputs: list[Value]

    def readers(self) -> Counter[Value]:
        """How often each value is read. An output counts as a reading."""
        return Counter([*self.outputs, *(value for node in self.nodes for value in node.operands())])


def remove_dead_nodes(flow: Flow) -> Flow:
    """Dynamic nodes stay: they may have other effects, and guards depend on them."""
    wanted, kept = set(flow.outputs), []
    for node in reversed(flow.nodes):
        if node.operator.is_dynamic or not wanted.isdisjoint(node.outputs):
            wanted.update(node.operands())
            kept.append(node)
    return Flow(kept[::-1], flow.outputs)


def identity_of(value: Value | None) -> Any:
    """Equal for two constants that are known to hold the same."""
    if value is None or (array := value.array) is None:
        return value
    contents = array.tobytes() if array.nbytes <= _COMPARED_BY_VALUE else (address(array), array.strides)
    return array.dtype, array.shape, contents


def merge_duplicates(flow: Flow) -> Flow:
    """Common subexpressions, such as a mask that each layer of a transformer prepares anew, are computed once."""
    exposed = {value for node in flow.nodes if node.operator.may_overwrite for value in node.operands()}
    earlier: dict[Any, Node] = {}
    twins: dict[Value | None, Value] = {}
    nodes = []
    for node in flow.nodes:
        node = Node(node.operator, [twins.get(value, value) for value in node.inputs], node.outputs, node.origins)
        is_unique = node.operator.is_dynamic or not exposed.isdisjoint(node.outputs)
        key = node if is_unique else (node.operator.key(), *map(identity_of, node.inputs))
        if (first := earlier.setdefault(key, node)) is node:
            nodes.append(node)
        else:
            twins.update(zip(node.outputs, first.outputs, strict=True))
    return Flow(nodes, [twins.get(value, value) for value in flow.outputs])


def rewrite(flow: Flow, rule: Callable[[Node], Iterable[Node] | None]) -> Flow:
    """Put the nodes that `rule` gives in the place of each node. None leaves it."""
    return Flow([new for node in flow.nodes for new in rule(node) or [node]], flow.outputs)


def constant_of(value: Value) -> Array | None:
    """Its elements, if it is a constant or comes from constants alone, as a weight that is kept in 8 bits does."""
    known: dict[Value | None, Any] = {None: None}
    for node in needed_nodes([value]):
        known.update({operand: operand.array for operand in node.operands() if operand.array is not None})
        if node.operator.is_dynamic or not node.operator.is_static() or not known.keys() >= set(node.inputs):
            return None
        known.update(zip(node.outputs, leaves(node.operator.compute(*map(known.get, node.inputs))), strict=True))
    return known.get(value, value.array)


def spelt_out(node: Node, describe: Callable[[], Any]) -> list[Node]:
    """The nodes that `describe` adds to the graph, to stand for `node`. It returns a new value for each output."""
    graph = node.output.graph
    start = len(graph.nodes)
    results: dict[Value | None, Value] = dict(zip(leaves(describe()), node.outputs, strict=True))
    parts, graph.nodes[start:] = graph.nodes[start:], []

    def renamed(values: Iterable[Any]) -> list[Any]:
        return [results.get(value, value) for value in values]

    return [Node(part.operator, renamed(part.inputs), renamed(part.outputs), node.origins) for part in parts]


class Fusion(NamedTuple):
    """One operator in the place of a node and of the `producer` of one of its inputs."""

    producer: Node
    operator: Operator
    inputs: Sequence[Value | None]


Producers = Callable[[Value | None], Node | None]


def fuse(flow: Flow, *patterns: Callable[[Node, Producers], Fusion | None]) -> Flow:
    """Offer each node to the patterns, with a function that finds the producer of a value which nothing else reads.

    A fused node is offered again as the producer for the next one, so that a whole run can become one node.
    """
    readers = flow.readers()
    producers: dict[Value | None, Node] = {}
    nodes: dict[Node, None] = {}  # an ordered set
    for node in flow.nodes:
        if node.operator.may_overwrite:
            producers.clear()
        if fusion := next(filter(None, (pattern(node, producers.get) for pattern in patterns)), None):
            # It runs at the later place, since it may read a value that was made in between.
            del nodes[fusion.producer]
            node = Node(fusion.operator, fusion.inputs, node.outputs, fusion.producer.origins + node.origins)
        nodes[node] = None
        if len(node.outputs) == 1 and readers[node.output] == 1:
            producers[node.output] = node
    return Flow(list(nodes), flow.outputs)
