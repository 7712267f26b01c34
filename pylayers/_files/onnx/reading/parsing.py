"""From decoded messages to a network: names are resolved, nodes put in order, and local functions inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from .messages import MAX_NESTING, MAX_NODES, Message
from .network import Network, Node, Tensor, constant
from .tensors import TensorReader

# By AttributeProto's type: the field with the value, and its default. Writers may leave out a 0 or an empty list.
_ATTRIBUTE_FIELDS: dict[int, tuple[str, Any]] = {
    1: ("f", 0.0),
    2: ("i", 0),
    3: ("s", ""),
    4: ("t", None),
    6: ("floats", []),
    7: ("ints", []),
    8: ("strings", []),
}
_CONSTANT_TYPES = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


class Scope(NamedTuple):
    """What the nodes of a graph, or of one call of a function, can refer to."""

    tensors: ChainMap[str, Tensor]
    opset: int
    attributes: dict[str, Message]  # those of the call
    prefix: str = ""  # for the names inside a function
    depth: int = 0

    def find(self, name: str) -> Tensor:
        try:
            return self.tensors[name]
        except KeyError:
            raise ValueError(f"no node, input or initializer gives the tensor {name!r:.100}") from None

    def define(self, name: str, tensor: Tensor) -> None:
        if name in self.tensors.maps[0]:
            raise ValueError(f"the tensor {name!r:.100} is given twice")
        if name:
            self.tensors[name] = tensor

    def deeper(self, **changes: Any) -> Scope:
        if self.depth >= MAX_NESTING // 3:
            raise ValueError(f"a function calls itself, or functions and branches nest over {MAX_NESTING // 3} deep")
        return self._replace(depth=self.depth + 1, **changes)


def is_standard(message: Message) -> bool:
    """Whether a node or an opset is of ONNX's own domain."""
    return message.get("domain", "") in ("", "ai.onnx")


def opset_of(message: Message) -> int | None:
    """The version of ONNX's own operators that a model or a function uses."""
    own = [entry for entry in message.get("opset_import", ()) if is_standard(entry)]
    return own[0].get("version", 0) if own else None


def _function_key(message: Message, field: str) -> tuple[str, str]:
    name = message.get(field, "")
    return name if is_standard(message) else f"{message['domain']}.{name}", message.get("overload", "")


class Parser:
    def __init__(self, model: Message, tensors: TensorReader) -> None:
        self._tensors, self._nodes_left = tensors, MAX_NODES
        self._functions = {_function_key(function, "name"): function for function in model.get("functions", ())}

    def network(self, graph: Message, scope: Scope) -> Network:
        """`scope` has the graph's inputs, and gains its other tensors."""
        if graph.get("sparse_initializer"):
            raise ValueError("it has sparse initializers, which are not supported")
        for tensor in graph.get("initializer", ()):
            name = tensor.get("name", "")
            scope.define(name, constant(scope.prefix + name, self._tensors.read(tensor), is_stored=True))
        nodes: list[Node] = []
        self._add_nodes(graph, scope, nodes)
        return Network(nodes, [scope.find(output.get("name", "")) for output in graph.get("output", ())])

    def _add_nodes(self, body: Message, scope: Scope, nodes: list[Node]) -> None:
        if "order" not in body:  # a function may be called many times
            body["order"] = _in_order(body.get("node", []))
        for message in body["order"]:
            self._nodes_left -= 1
            if self._nodes_left < 0:
                raise ValueError(f"it has more than {MAX_NODES:,} nodes, which is the limit")
            names = message.get("output", [])
            for name, tensor in zip(names, self._add_node(message, names, scope, nodes), strict=False):
                scope.define(name, tensor)

    def _add_node(self, message: Message, names: list[str], scope: Scope, nodes: list[Node]) -> list[Tensor]:
        key = _function_key(message, "op_type")
        op_type, name = key[0], scope.prefix + (message.get("name") or next(iter(names), ""))
        inputs = [scope.find(source) if source else None for source in message.get("input", ())]
        given = dict(_given_attributes(message, scope))
        if key in self._functions:
            outputs = self._call(self._functions[key], name, inputs, given, scope, nodes)
            for tensor, outer_name in zip(outputs, names, strict=False):
                if tensor not in inputs and outer_name:
                    tensor.name = scope.prefix + outer_name
            return outputs
        attributes = {key: value for key, field in given.items() if (value := self._value(field)) is not None}
        if op_type == "Constant" and names and len(attributes) == 1:
            ((kind, value),) = attributes.items()
            return [constant(scope.prefix + names[0], np.asarray(value, _CONSTANT_TYPES.get(kind)), is_stored=True)]
        count = max((position + 1 for position, output in enumerate(names) if output), default=0)
        if op_type == "Loop":
            count = len(names)
        outputs = [Tensor(output and scope.prefix + output) for output in names[:count]]
        nodes.append(node := Node(op_type, scope.opset, inputs, outputs, attributes, name))
        if op_type == "If":
            graphs = [given.get(side, {}).get("g", {}) for side in ("then_branch", "else_branch")]
            node.branches = [self.network(graph, scope.deeper(tensors=scope.tensors.new_child())) for graph in graphs]
            if len(node.operands()) != 1 or any(len(branch.outputs) != len(names) for branch in node.branches):
                raise ValueError(f"expected the If {name!r} to have a condition, and branches of {len(names)} outputs")
            node.branches = [branch._replace(outputs=branch.outputs[:count]) for branch in node.branches]
        elif op_type == "Loop":
            self._add_body(node, given.get("body", {}).get("g", {}), scope.deeper(tensors=scope.tensors.new_child()))
        return outputs

    def _add_body(self, loop: Node, graph: Message, scope: Scope) -> None:
        for position, default in enumerate([np.array(np.iinfo(np.int64).max), np.array(True)]):
            loop.inputs[position : position + 1] = [loop.input(position) or constant("", default)]
        names = [value.get("name", "") for value in graph.get("input", ())]
        loop.body_inputs = [Tensor(scope.prefix + name) for name in names]
        for name, tensor in zip(names, loop.body_inputs, strict=True):
            scope.define(name, tensor)
        loop.branches = [body := self.network(graph, scope)]
        if None in loop.inputs or not len(loop.inputs) == len(names) <= len(loop.outputs) + 2 == len(body.outputs) + 1:
            raise ValueError(f"the body of the Loop {loop.name!r} does not fit its inputs and outputs")

    def _call(
        self,
        function: Message,
        name: str,
        inputs: list[Any],
        given: dict[str, Message],
        outer: Scope,
        nodes: list[Node],
    ) -> list[Tensor]:
        defaults = {attribute.get("name", ""): attribute for attribute in function.get("attribute_proto", ())}
        formal = function.get("input", [])
        scope = outer.deeper(
            tensors=ChainMap(dict(zip(formal, inputs + [None] * len(formal), strict=False))),
            opset=opset_of(function) or outer.opset,
            attributes=defaults | given,
            prefix=f"{name}/",
        )
        self._add_nodes(function, scope, nodes)
        return [scope.find(output) for output in function.get("output", ())]

    def _value(self, attribute: Message) -> Any:
        """None for a graph, and for the kinds that no operator of ours takes."""
        present = [pair for pair in _ATTRIBUTE_FIELDS.values() if pair[0] in attribute]  # early files give no type
        field, default = present[0] if present else _ATTRIBUTE_FIELDS.get(attribute.get("type", 0), ("", None))
        value = attribute.get(field, default)
        return self._tensors.read(value) if isinstance(value, dict) else value


def _given_attributes(node: Message, scope: Scope) -> Iterator[tuple[str, Message]]:
    """Inside a function, an attribute may refer to one of the call's. If the call has none, it is left out."""
    for attribute in node.get("attribute", ()):
        if not (reference := attribute.get("ref_attr_name")):
            yield attribute.get("name", ""), attribute
        elif reference in scope.attributes:
            yield attribute.get("name", ""), scope.attributes[reference]


def _names_read(node: Message) -> Iterator[str]:
    """Its inputs, and what its graphs take from outside themselves."""
    yield from node.get("input", ())
    for graph in (attribute["g"] for attribute in node.get("attribute", ()) if "g" in attribute):
        nodes = graph.get("node", ())
        own = {name for inner in nodes for name in inner.get("output", ())}
        own.update(value.get("name") for value in (*graph.get("input", ()), *graph.get("initializer", ())))
        yield from (name for inner in nodes for name in _names_read(inner) if name not in own)
        yield from (value["name"] for value in graph.get("output", ()) if value.get("name", "") not in own)


def _in_order(nodes: list[Message]) -> list[Message]:
    """Each after those that it reads. ONNX demands that order, but tools that edit graphs do not all keep it."""
    producers = {name: index for index, node in enumerate(nodes) for name in node.get("output", ()) if name}
    done: dict[int, Message] = {}
    for index, node in enumerate(nodes):
        path = {} if index in done else {index: _names_read(node)}
        while path:
            current = next(reversed(path))
            if (name := next(path[current], None)) is None:
                done[path.popitem()[0]] = nodes[current]
            elif (source := producers.get(name)) in path:
                raise ValueError(f"its nodes form a cycle, through the tensor {name!r:.100}")
            elif source is not None and source not in done:
                path[source] = _names_read(nodes[source])
    return list(done.values())
