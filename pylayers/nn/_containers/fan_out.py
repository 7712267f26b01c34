"""One value that several children of a container read, and the sum of their gradients.

A `SelectTable` checks its whole table, and its gradient has zeros for all the other items. For the n of them that take
a table of n apart, as after `Node.split`, that is n * n steps. So the container checks the table once for all, and adds
each gradient to that of its item alone.
"""

from __future__ import annotations

from typing import TypeGuard

from ..._kernels.arrays import conform, shape_of
from ..._types import Activity
from .._core.fusion import is_unwrapped
from .._core.layer import as_activity
from .._core.module import Module
from .._core.ownership import GradientSum, Owner
from .._core.rearranging import zeros_like
from .._tables.regrouping import SelectTable


def _only_selects(child: Module) -> TypeGuard[SelectTable]:
    """Whether `child` is a plain SelectTable, whose passes the container may do in its place.

    It may not if the child's gradInput is wanted, or if a wrapper, such as a profiler's, expects to see its passes.
    """
    return type(child) is SelectTable and not child.keepGradInput and is_unwrapped(child)


class FanOut:
    """Runs children of `parent` forwards on the table `value`."""

    def __init__(self, parent: Owner, value: Activity) -> None:
        self.parent, self.value = parent, value
        self._table: list[Activity] | None = None  # as the first SelectTable converted it

    def run(self, position: int) -> Activity:
        child = self.parent.modules[position]
        if not _only_selects(child):
            return self.parent._run(position, self.value)
        if self._table is None or not child._has_item(len(self._table)):
            item = self.parent._run(position, self.value)  # which also refuses a bad table or index
            self._table, self._shape = child._accept(self.value), child._input_shape
            return item
        child.output = child._result = child._forward(self._table)
        child._input_shape = self._shape
        return child.output


class FanIn(GradientSum):
    """The gradient of the table `input`, which children of `parent` read."""

    def __init__(self, parent: Owner, input: Activity) -> None:
        super().__init__(parent)
        self.parent, self.input = parent, input
        self._of_items: dict[int, GradientSum] = {}

    def run(self, position: int, dy: Activity, scale: float | None, propagate: bool, donate: bool = False) -> None:
        child = self.parent.modules[position]
        if _only_selects(child) and dy is not None and shape_of(dy) == shape_of(child._result):
            if propagate:
                self._of_items.setdefault(child._saved, GradientSum()).add(conform(dy, child._result))
        else:
            self.add(self.parent._run_backward(position, self.input, dy, scale, propagate, donate))

    def result(self) -> Activity:
        if self._of_items:
            sums, self._of_items = self._of_items, {}
            self.add([sums[i].value if i in sums else zeros_like(as_activity(x)) for i, x in enumerate(self.input)])
        return super().result()


def run_all(parent: Owner, x: Activity) -> list[Activity]:
    """The output of each child for the same input."""
    run = FanOut(parent, x).run if isinstance(x, (list, tuple)) else None
    return [run(position) if run else parent._run(position, x) for position in range(len(parent.modules))]


def run_all_backward(
    parent: Owner, x: Activity, gradients: list[Activity], scale: float | None, propagate: bool
) -> Activity:
    """The gradient of `run_all`."""
    total = FanIn(parent, x) if isinstance(x, (list, tuple)) else GradientSum(parent)
    for position, dy in enumerate(gradients):
        if type(total) is FanIn:
            total.run(position, dy, scale, propagate)
        else:
            total.add(parent._run_backward(position, x, dy, scale, propagate))
    return total.result()
