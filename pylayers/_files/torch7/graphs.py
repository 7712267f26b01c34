"""Turns nngraph's linked nodes into the wiring of a `Graph`."""

from typing import Any

from ... import nn
from .fields import Fields
from .parser import Table

# What a node yields: the number of one of the graph's values, or a table of those that no module has seen yet.
Yield = int | list[int]


def graph(fields: Fields) -> nn.Graph:
    result, modules = fields.make(nn.Graph), []
    start = fields.raw["innode"].table.entries
    count = fields.get("nInputs") or len(start["children"].entries)
    fields.builder.count(count)

    def apply(module: Any, given: Yield) -> int:
        modules.append(module)
        result.sources.append(given if isinstance(given, list) else [given])
        return count + len(modules) - 1

    def single(given: Yield) -> int:
        return apply(nn.Identity(), given) if isinstance(given, list) else given

    # A node's `data` is its identity, and `mapindex` lists the data of its sources.
    yields: dict[Table, Yield] = {start["data"]: list(range(count)) if count > 1 else 0}
    for node in fields.raw["forwardnodes"].sequence():
        data = node.table.entries["data"]
        if data in yields:
            continue
        about = data.entries
        fields.builder.count(len(about["mapindex"].entries))
        sources = [yields[source] for source in about["mapindex"].sequence()] or [0]
        given = sources[0] if len(sources) == 1 else list(map(single, sources))
        if index := about.get("selectindex"):
            given = given[index - 1] if isinstance(given, list) else apply(nn.SelectTable(index), given)
        elif about.get("module"):
            given = apply(fields.convert(about["module"]), given)
            if name := about.get("annotations", Table()).entries.get("name"):
                result.names[str(name)] = given
        yields[data] = given
    last = yields[fields.raw["outnode"].table.entries["data"]]
    result.nInputs, result.outputs = count, last if isinstance(last, list) else [last]
    return fields.holding(result, modules)
