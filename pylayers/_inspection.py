"""Where a model's time goes, layer by layer."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from ._checks import whole
from ._runtime.random import private_stream
from ._trees import map_arrays
from ._types import Activity
from .nn._core.module import Module
from .nn._core.summary import Table, make_table, size_rows


def profile(model: Module, x: Activity, *, repeats: int = 5, backward: bool = True) -> Table:
    """A table of each layer's time in the forward and the backward pass: the median of `repeats` runs.

    A container's row holds only what it spends outside its children. As in training, the gradient of `x` itself is not
    computed. A copy of the model is run, in the mode that the model is in.
    """
    twin = model.clone()
    rows, modules = size_rows(model, x), twin.listModules()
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
    return make_table(lines, 1, rows, totals)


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
