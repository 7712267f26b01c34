"""Layers that pick from tables and regroup them. The arrays themselves are passed on, with their types."""

from .._types import Activity
from ._layer import as_activity
from ._rearranging import Rearranging, check_index, expect_table, position_of, zeros_like

__all__ = ["SelectTable"]


class Regrouping(Rearranging):
    def _accept(self, input: Activity) -> list[Activity]:
        expect_table(input)
        return [as_activity(item) for item in input]


class SelectTable(Regrouping):
    """Item `index` of a table; a negative one counts from the end. The other items get gradients of zero."""

    def __init__(self, index: int, *, zeroBased: bool = False) -> None:
        self.index, self.zeroBased = check_index("index", index, zeroBased), bool(zeroBased)

    def _forward(self, x: list[Activity]) -> Activity:
        self._saved = position_of(self.index, len(x), self.zeroBased, "items")
        return x[self._saved]

    def _backward(self, x: list[Activity], dy: Activity) -> list[Activity]:
        return [dy if position == self._saved else zeros_like(item) for position, item in enumerate(x)]
