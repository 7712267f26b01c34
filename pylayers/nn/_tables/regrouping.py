"""Layers that pick from tables and regroup them. The arrays themselves are passed on, with their types."""

from typing import Any

from ..._trees import leaves, map_leaves
from ..._types import Activity
from .._core.arguments import flag, whole
from .._core.description import as_value
from .._core.layer import as_activity
from .._core.ownership import GradientSum
from .._core.rearranging import Rearranging, check_index, expect_table, position_of, zeros_like

__all__ = ["FlattenTable", "NarrowTable", "SelectTable", "ZipTable", "ZipTableOneToMany"]


class Regrouping(Rearranging):
    """A subclass defines `_regroup`, which never looks inside an array and so serves as its description too."""

    def _regroup(self, x: list[Activity]) -> list[Activity]:
        raise NotImplementedError

    def _accept(self, input: Activity) -> list[Activity]:
        expect_table(input)
        return [as_activity(item) for item in input]

    def _forward(self, x: Activity) -> Activity:
        return self._regroup(x)

    def _describe(self, x: Activity) -> Activity:
        expect_table(x)
        return self._regroup(map_leaves(as_value, x))


class SelectTable(Regrouping):
    """Item `index` of a table; a negative one counts from the end. The other items get gradients of zero.

    Of a dict, it is the item whose key is `index`, which may then be a string.

    >>> nn.SelectTable("mask").forward({"image": np.ones((2, 2)), "mask": np.zeros(2)})
    array([0., 0.])
    """

    def __init__(self, index: int | str, *, zeroBased: bool = False) -> None:
        self.index = index if isinstance(index, str) else check_index("index", index, zeroBased)
        self.zeroBased = flag("zeroBased", zeroBased)

    def _accept(self, input: Activity) -> Activity:
        if not isinstance(input, dict) and not isinstance(self.index, str):
            return super()._accept(input)
        if not isinstance(input, dict) or self.index not in input:
            found = f"the keys {list(input)}" if isinstance(input, dict) else type(input).__name__
            raise ValueError(f"expected a dict with the key {self.index!r}, got {found}")
        return as_activity(input)

    def _has_item(self, length: int) -> bool:
        """Whether a list of this length has the item to select."""
        if isinstance(self.index, str):
            return False
        return -length <= self.index < 0 or 0 <= self.index - (not self.zeroBased) < length

    def _key_in(self, x: Activity) -> Any:
        key: Any = self.index
        return key if isinstance(x, dict) else position_of(key, len(x), self.zeroBased, "items")

    def _forward(self, x: Activity) -> Activity:
        self._saved = self._key_in(x)
        return x[self._saved]

    def _describe(self, x: Activity) -> Activity:
        if not isinstance(x, dict):
            expect_table(x)
        return map_leaves(as_value, x[self._key_in(x)])

    def _backward(self, x: Activity, dy: Activity) -> Activity:
        if isinstance(x, dict):
            return {key: dy if key == self._saved else zeros_like(item) for key, item in x.items()}
        return [dy if position == self._saved else zeros_like(item) for position, item in enumerate(x)]


class NarrowTable(Regrouping):
    """The table of `length` items from `offset` on. The other items get gradients of zero.

    A negative `offset` counts from the end, and a negative `length` names the last item to keep, with -1 for the end.
    """

    def __init__(self, offset: int, length: int = 1, *, zeroBased: bool = False) -> None:
        self.offset, self.length = check_index("offset", offset, zeroBased), whole("length", length)
        self.zeroBased = flag("zeroBased", zeroBased)

    def _range_in(self, x: list[Activity]) -> tuple[int, int]:
        start = position_of(self.offset, len(x), self.zeroBased, "items")
        end = start + self.length if self.length >= 0 else len(x) + self.length + 1
        if not start <= end <= len(x):
            raise ValueError(f"expected enough items for offset {self.offset} and length {self.length}, got {len(x)}")
        return start, end

    def _regroup(self, x: list[Activity]) -> list[Activity]:
        start, end = self._range_in(x)
        return x[start:end]

    def _backward(self, x: list[Activity], dy: list[Activity]) -> list[Activity]:
        start, end = self._range_in(x)
        return [*zeros_like(x[:start]), *dy, *zeros_like(x[end:])]


class FlattenTable(Regrouping):
    """The arrays of a nested table as a flat one, depth first."""

    def _regroup(self, x: list[Activity]) -> list[Activity]:
        return leaves(x, is_leaf=_is_dict)

    def _backward(self, x: list[Activity], dy: list[Activity]) -> list[Activity]:
        gradients = iter(dy)
        return map_leaves(lambda _: next(gradients), x, is_leaf=_is_dict)


def _is_dict(item: Activity) -> bool:
    return isinstance(item, dict)


class ZipTable(Regrouping):
    """From ``[[a1, a2], [b1, b2], [c1, c2]]`` to ``[[a1, b1, c1], [a2, b2, c2]]``."""

    def _regroup(self, x: list[Activity]) -> list[Activity]:
        for row in x:
            expect_table(row, len(x[0]) if isinstance(x[0], list) else None)
        return [list(column) for column in zip(*x, strict=True)]

    def _backward(self, x: list[Activity], dy: list[Activity]) -> list[Activity]:
        return [[None if column is None else column[i] for column in dy] for i in range(len(x))]


class ZipTableOneToMany(Regrouping):
    """From ``[v, [a, b, c]]`` to ``[[v, a], [v, b], [v, c]]``."""

    def _regroup(self, x: list[Activity]) -> list[Activity]:
        expect_table(x, 2)
        expect_table(x[1])
        return [[x[0], item] for item in x[1]]

    def _backward(self, x: list[Activity], dy: list[Activity]) -> list[Activity]:
        pairs, total = [pair or (None, None) for pair in dy], GradientSum()
        for of_common, _ in pairs:
            total.add(of_common)
        return [zeros_like(x[0]) if total.value is None else total.value, [of_item for _, of_item in pairs]]
