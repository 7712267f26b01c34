"""Tables about a model: its sizes, and where its time goes. Both come from running a copy."""

import numbers
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ._checks import whole
from ._kernels.arrays import get_default_dtype, shape_of
from ._runtime.random import private_stream
from ._trees import map_arrays
from ._types import Activity
from .nn._core.layer import Layer, usual_flops
from .nn._core.module import Module
from .nn._core.parameters import identity
from .nn._core.updates import trainable


class Table(str):
    """Text that shows as it is, and keeps its figures: a dict for each module in `rows`, and their `totals`."""

    rows: list[dict[str, Any]]
    totals: dict[str, Any]

    def __repr__(self) -> str:
        return str(self)


def _table(text: str, rows: list[dict[str, Any]], totals: dict[str, Any]) -> Table:
    table = Table(text)
    table.rows, table.totals = rows, totals
    return table


def summarize(model: Module, input_shape: Any) -> Table:
    twin = model.clone().evaluate()
    rows = _sizes(twin, _example(input_shape))
    totals = {
        "parameters": sum({identity(weight): weight.size for weight in twin.parameters()[0]}.values()),
        "trainable": sum(weight.size for weight, _ in trainable(twin)),
        "flops": sum(row["flops"] for row in rows),
    }
    lines = [("Layer", "Output", "Parameters", "FLOPs")]
    for row in rows:
        shape = "" if row["output"] is None else str(row["output"])
        lines.append((row["layer"], _cut(shape), _count(row["parameters"]), _count(row["flops"])))
    lines.append(("Total", "", f"{totals['parameters']:,}", f"{totals['flops']:,}"))
    if totals["trainable"] != totals["parameters"]:
        lines.append(("Trainable", "", f"{totals['trainable']:,}", ""))
    return _table(_aligned(lines, 2), rows, totals)


def profile(model: Module, x: Activity, *, repeats: int = 5, backward: bool = True) -> Table:
    """A table of each layer's time in the forward and the backward pass: the median of `repeats` runs.

    A container's row holds only what it spends outside its children. As in training, the gradient of `x` itself is not
    computed. A copy of the model is run, in the mode that the model is in.
    """
    twin = model.clone()
    rows, modules = _sizes(twin, x), twin.listModules()
    watch, runs = _Stopwatch(), []
    for module in modules:
        watch.attach(module)
    with private_stream(np.random.default_rng(0)):
        for _ in range(1 + whole("repeats", repeats, 1)):
            watch.seconds = defaultdict(float)
            y = twin.forward(map_arrays(np.copy, x))
            if backward:
                twin.backward(x, map_arrays(np.ones_like, y), propagateBack=False)
            runs.append(watch.seconds)
    for row, module in zip(rows, modules, strict=True):
        for name in "forward", "backward":
            row[name] = statistics.median(run[id(module), name] for run in runs[1:])
    totals = {name: sum(row[name] for row in rows) for name in ("forward", "backward", "flops")}
    lines = [("Layer", "Forward ms", "Backward ms", "Share", "Forward GFLOP/s")]
    for row in [*rows, totals | {"layer": "Total"}]:
        share = (row["forward"] + row["backward"]) / (totals["forward"] + totals["backward"])
        speed = f"{row['flops'] / row['forward'] / 1e9:.1f}" if row["flops"] and row["forward"] else ""
        times = f"{row['forward'] * 1e3:.3f}", f"{row['backward'] * 1e3:.3f}"
        lines.append((row["layer"], *times, f"{share:.1%}", speed))
    return _table(_aligned(lines, 1), rows, totals)


class _Stopwatch:
    """Charges each moment to the innermost module that is running."""

    def __init__(self) -> None:
        self.seconds: dict[tuple[int, str], float] = defaultdict(float)
        self._inner = 0.0  # the time of the calls that have returned to the present one

    def attach(self, module: Module) -> None:
        for name in "forward", "backward":
            setattr(module, name, self._timed(getattr(module, name), (id(module), name)))

    def _timed(self, method: Callable[..., Activity], key: tuple[int, str]) -> Callable[..., Activity]:
        def run(*args: Any, **kwargs: Any) -> Activity:
            outer, self._inner, start = self._inner, 0.0, time.perf_counter()
            result = method(*args, **kwargs)
            elapsed = time.perf_counter() - start
            self.seconds[key] += elapsed - self._inner
            self._inner = outer + elapsed
            return result

        return run


def _sizes(model: Module, x: Activity) -> list[dict[str, Any]]:
    """A row for each module, from one forward pass."""

    def observe(module: Module, label: str) -> dict[str, Any]:
        count = sum(weight.size for weight, _ in module._own_parameters())
        row: dict[str, Any] = {"layer": label, "output": None, "parameters": count, "flops": 0}
        forward = module.forward

        def run(input: Activity) -> Activity:
            y = forward(input)
            row["output"] = shape_of(y)
            if isinstance(module, Layer):
                row["flops"] += module._flops(module._accept(input), y)
            else:
                row["flops"] += usual_flops(module, input, y)
            return y

        vars(module)["forward"] = run
        return row

    rows = [observe(module, label) for module, label in _outline(model)]
    with private_stream(np.random.default_rng(0)):
        model.forward(map_arrays(np.copy, x))  # a layer may work in place
    for module in model.listModules():
        vars(module).pop("forward", None)
    return rows


def _outline(module: Module, indent: str = "", position: str = "") -> Iterator[tuple[Module, str]]:
    yield module, indent + position + _cut(module._label())
    for index, child in enumerate(module.modules):
        yield from _outline(child, indent + "  ", f"[{index}] ")


def _example(shape: Any) -> Activity:
    """Ones, since they are valid as indices too."""
    if isinstance(shape, np.ndarray):
        return shape
    if not isinstance(shape, (list, tuple)):
        raise TypeError(f"expected a shape, a table of shapes or an input, got {shape!r}")
    if all(isinstance(size, numbers.Integral) for size in shape):
        return np.ones(shape, get_default_dtype())
    return [_example(item) for item in shape]


def _count(number: int) -> str:
    return f"{number:,}" if number else ""


def _cut(text: str, width: int = 56) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def _aligned(lines: Sequence[Sequence[str]], left: int) -> str:
    """The first `left` columns are text, and the others numbers."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    template = "  ".join(f"{{:{'<' if index < left else '>'}{width}}}" for index, width in enumerate(widths))
    return "\n".join(template.format(*line).rstrip() for line in lines)
