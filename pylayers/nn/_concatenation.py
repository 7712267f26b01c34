"""Containers that join their children's outputs into one array."""

from __future__ import annotations

import builtins

from .._types import Activity, Array
from ..ops._product import as_table
from ._containers import Container, GradientSum
from ._layer import conform
from ._rearranging import AlongDimension, join

__all__ = ["Concat", "DepthConcat"]


class Joining(AlongDimension, Container):
    _output_is_spare = True
    _centred = False

    def _join(self, outputs: list[Activity]) -> Array:
        self._input_shape = None  # the children have moved on, whatever happens now
        if not outputs:
            raise ValueError("expected at least one module")
        arrays = as_table(outputs)
        y, self._saved = join(arrays, self._axis_in(arrays[0].shape), centred=self._centred)
        return y

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Array:
        return super()._accept_gradient(conform(gradOutput, self._result), x)


class Concat(Joining):
    """Gives the same input to each module, and joins their outputs along a dimension.

    >>> branches = nn.Concat(2).add(nn.Linear(4, 3)).add(nn.Tanh())
    >>> branches.forward(np.ones((5, 4))).shape
    (5, 7)
    """

    def __init__(self, dimension: int | None = None, *, axis: int | None = None) -> None:
        super().__init__()
        self._set_dimension(dimension, axis)

    def _describe(self) -> str:
        return str(self.dimension) if self.axis is None else f"axis={self.axis}"

    def _forward(self, x: Activity) -> Array:
        return self._join([self._run(position, x) for position in range(len(self.modules))])

    def _gradients(self, x: Activity, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        total = GradientSum()
        for position, child in enumerate(self.modules):
            total.add(self._run_backward(position, x, dy[self._saved[position]], scale, propagate), child)
        self._gradient_is_spare = total.is_spare and self._is_built_in()
        return total.value


class DepthConcat(Concat):
    """A :class:`Concat` whose outputs may differ in every dimension: the smaller ones are centred among zeros.

    An odd margin has its larger part at the end.
    """

    _centred = True
