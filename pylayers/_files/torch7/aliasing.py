"""Finds in-place layers that, in Torch7, overwrote an array which something else read afterwards.

Here ``inplace`` never changes a result, so such a model gives other results than it did. To find them, the model is
run on symbols instead of arrays: an in-place layer marks the symbol of its input, and reading a marked symbol reports
that layer. In ``ConcatTable(ReLU(inplace=True), Linear(...))``, the Linear reads what the ReLU has marked.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ... import nn

# Their output in Torch7 is their input, or a view of it.
_VIEWS = {"Collapse", "Contiguous", "GradientReversal", "L1Penalty", "Reshape", "Squeeze", "Unsqueeze", "View"}
_FAN_OUTS = {"Concat", "ConcatTable", "DepthConcat"}


@dataclass(eq=False)
class _Symbol:
    """An array, or a table of unknown length. It stops being valid when a layer overwrites it."""

    overwriter: str | None = None
    items: dict[int | str, _Symbol] = field(default_factory=dict)


def harmful_overwrites(model: nn.Module) -> list[str]:
    """The positions and names of such layers."""
    if not any(map(_overwrites, model.listModules())):
        return []
    found: dict[str, None] = {}
    _read(_run(model, _Symbol(), "", found), found)
    return list(found)


def _overwrites(module: nn.Module) -> bool:
    changes_nothing = isinstance(module, nn.Dropout) and module.v2 and not module.train
    overwrites_a_copy = isinstance(module, nn.CReLU)
    return bool(getattr(module, "inplace", False)) and not changes_nothing and not overwrites_a_copy


def _item(value: Any, index: int | str) -> Any:
    if isinstance(value, _Symbol):
        return value.items.setdefault(index, _Symbol())
    return value[index] if isinstance(index, int) and -len(value) <= index < len(value) else _Symbol()


def _read(value: Any, found: dict[str, None]) -> None:
    """Add to `found`, an ordered set, the layers that have overwritten any part of `value`."""
    waiting, seen = [value], set()
    while waiting:
        value = waiting.pop()
        if id(value) not in seen:
            seen.add(id(value))
            waiting += value if isinstance(value, list) else value.items.values()
            if isinstance(value, _Symbol) and value.overwriter:
                found[value.overwriter] = None


def _run(module: Any, x: Any, place: str, found: dict[str, None]) -> Any:
    """The symbol, or list of symbols, that `module` gives for `x`. `place` is its position, for the message."""

    def child(position: int, value: Any) -> Any:
        return _run(module.modules[position], value, f"{place}{name}[{position}] > ", found)

    name, positions = type(module).__name__, range(len(module.modules))
    if name in ("Sequential", "Sequencer"):  # a Sequencer treats every step alike
        for position in positions:
            x = child(position, x)
        return x
    if name == "Graph":
        values = [x] if module.nInputs == 1 else [_item(x, i) for i in range(module.nInputs)]
        for position, sources in enumerate(module.sources):
            values.append(child(position, values[sources[0]] if len(sources) == 1 else [values[i] for i in sources]))
        return values[module.outputs[0]] if len(module.outputs) == 1 else [values[i] for i in module.outputs]
    if name in _FAN_OUTS or name == "ParallelTable":
        x = [child(position, x if name in _FAN_OUTS else _item(x, position)) for position in positions]
        if name.endswith("Table"):
            return x
    elif name == "SelectTable":
        counts_from_one = isinstance(module.index, int) and module.index > 0
        return _item(x, module.index - 1 if counts_from_one else module.index)
    elif name == "Identity" or name in _VIEWS:
        return x
    _read(x, found)
    if _overwrites(module):
        target = _item(x, 0) if name == "CAddTable" else x
        if isinstance(target, _Symbol):
            target.overwriter = place + module._label()
    return _Symbol()
