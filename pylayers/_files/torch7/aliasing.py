"""Finds in-place layers that, in Torch7, overwrote an array which something else read afterwards.

Here ``inplace`` never changes a result, so such a model computes something else than it did. The model is run on
symbols instead of arrays.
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
    is_idle = isinstance(module, nn.Dropout) and module.v2 and not module.train
    return bool(getattr(module, "inplace", False)) and not is_idle and type(module).__name__ != "CReLU"


def _item(value: Any, index: int | str) -> Any:
    if isinstance(value, _Symbol):
        return value.items.setdefault(index, _Symbol())
    return value[index] if isinstance(index, int) and -len(value) <= index < len(value) else _Symbol()


def _read(value: Any, found: dict[str, None]) -> None:
    waiting, seen = [value], set()
    while waiting:
        value = waiting.pop()
        if id(value) not in seen:
            seen.add(id(value))
            waiting += value if isinstance(value, list) else value.items.values()
            if isinstance(value, _Symbol) and value.overwriter:
                found[value.overwriter] = None


def _run(module: Any, x: Any, place: str, found: dict[str, None]) -> Any:
    def child(position: int, value: Any) -> Any:
        return _run(module.modules[position], value, f"{place}{name}[{position}] > ", found)

    name, positions = type(module).__name__, range(len(module.modules))
    if name == "Sequential":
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
        return _item(x, module.index if isinstance(module.index, str) else module.index - (module.index > 0))
    elif name == "Identity" or name in _VIEWS:
        return x
    _read(x, found)
    if _overwrites(module):
        target = _item(x, 0) if name == "CAddTable" else x
        if isinstance(target, _Symbol):
            target.overwriter = place + module._label()
    return _Symbol()
