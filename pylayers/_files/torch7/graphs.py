"""Turns nngraph's linked nodes into the wiring of a `Graph`."""

from typing import Any

from ... import nn
from .fields import Fields
from .parser import Table

# A node's output, as the number of one of the Graph's values. A node without a module only gathers its sources into a
# table, so its output is the list of their numbers.
Output = int | list[int]


def graph(fields: Fields) -> nn.Graph:
    result, modules = fields.make(nn.Graph), []
    start = fields.raw["innode"].table.entries
    count = fields.get("nInputs") or len(start["children"].entries)
    fields.builder.count(count)

    def apply(module: Any, given: Output) -> int:
        modules.append(module)
        result.sources.append(given if isinstance(given, list) else [given])
        return count + len(modules) - 1

    def as_one_value(given: Output) -> int:
        return apply(nn.Identity(), given) if isinstance(given, list) else given

    # A node's `data` is its identity, and `mapindex` lists the data of its sources.
    outputs: dict[Table, Output] = {start["data"]: list(range(count)) if count > 1 else 0}
    for node in fields.raw["forwardnodes"].sequence():
        data = node.table.entries["data"]
        if data in outputs:
            continue
        entries = data.entries
        fields.builder.count(len(entries["mapindex"].entries))
        sources = [outputs[source] for source in entries["mapindex"].sequence()] or [0]
        given = sources[0] if len(sources) == 1 else list(map(as_one_value, sources))
        if index := entries.get("selectindex"):
            given = given[index - 1] if isinstance(given, list) else apply(nn.SelectTable(index), given)
        elif entries.get("module"):
            given = apply(fields.convert(entries["module"]), given)
            if name := entries.get("annotations", Table()).entries.get("name"):
                result.names[str(name)] = given
        outputs[data] = given
    last = outputs[fields.raw["outnode"].table.entries["data"]]
    result.nInputs, result.outputs = count, last if isinstance(last, list) else [last]
    return fields.holding(result, modules)
