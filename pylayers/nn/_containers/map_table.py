"""The container that applies one module to every item of a table."""

from __future__ import annotations

import builtins
from typing import Self

from ..._kernels.arrays import shape_of
from ..._types import Activity
from .._core.arguments import flag, whole
from .._core.description import describe
from .._core.module import Module
from .._core.rearranging import expect_table
from .._core.replay import differences, restored, snapshot
from .container import Container

__all__ = ["MapTable"]


class MapTable(Container):
    """Applies the module `m` to each item of a table of any length.

    With `share`, all items go through that one module, and the attributes that each forward assigns are put back for
    its backward. Without, each further item gets a clone with parameters of its own; make those with :meth:`resize`
    before calling :meth:`~Module.getParameters`.

    >>> [y.shape for y in nn.MapTable(nn.Linear(4, 2)).forward([np.ones(4), np.ones((3, 4))])]
    [(2,), (3, 2)]
    """

    def __init__(self, m: Module | None = None, share: bool = True) -> None:
        super().__init__()
        self.shared = flag("share", share)
        self._arguments = (), {"share": share}
        if m is not None:
            self.add(m)

    def insert(self, module: Module, index: int | None = None) -> Self:
        if self.modules and self.shared:
            raise ValueError("MapTable: expected a single module, got a second")
        return super().insert(module, index)

    def resize(self, n: int) -> Self:
        """Without `share`, make or drop clones so that there are `n` modules."""
        if not self.modules:
            raise ValueError("expected a module to apply; add one")
        if whole("n", n, 1) != len(self.modules) and not self.shared:
            self._set_modules(self.modules[: int(n)] + [self[0].clone() for _ in range(len(self.modules), int(n))])
        return self

    def _forward(self, x: Activity) -> list[Activity]:
        expect_table(x)
        self.resize(max(len(x), len(self.modules), 1))
        outputs, states = [], []
        for position, item in enumerate(x):
            outputs.append(self._run(0 if self.shared else position, item))
            states.append(snapshot(self[0]) if self.shared else [])
        self._saved = [differences(state, states[-1]) for state in states]
        return outputs

    def _describe(self, x: Activity) -> list[Activity]:
        expect_table(x)
        if not self.modules:
            raise ValueError("expected a module to apply; add one")
        # An item beyond the last module would get a clone of the first, which computes the same.
        positions = [i if i < len(self.modules) and not self.shared else 0 for i in range(len(x))]
        return [describe(self.modules[position], item, position) for position, item in zip(positions, x, strict=True)]

    def _gradients(self, x: Activity, dy: Activity, scale: builtins.float | None, propagate: bool) -> Activity:
        if not isinstance(dy, (list, tuple)) or len(dy) != len(x):
            raise ValueError(f"expected gradOutput of shapes {shape_of(self._result)}, got {shape_of(dy)}")
        gradients = []
        for position, state in enumerate(self._saved):
            with restored(state):
                child = 0 if self.shared else position
                gradients.append(self._run_backward(child, x[position], dy[position], scale, propagate))
        return gradients if propagate else None
