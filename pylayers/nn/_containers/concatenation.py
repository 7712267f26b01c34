"""Containers that join their children's outputs into one array."""

from __future__ import annotations

import builtins
import functools

from ..._graph import Value, concat
from ..._kernels.arrays import as_real, conform, empty_like
from ..._types import Activity, Array, Shape
from ...ops._product import as_table
from ...ops._sizes import maximum
from .._core.arguments import check_dimension, resolve_axis
from .._core.description import as_value, as_values, describe
from .._core.ownership import GRAD_INPUT, OUTPUT, RELAYED
from .._core.rearranging import AlongDimension, Window, along, assemble, join
from .container import Container
from .fan_out import run_all, run_all_backward

__all__ = ["Concat", "DepthConcat", "Parallel"]


class Joining(Container):
    _donates = OUTPUT | RELAYED
    _centred = False

    def _axis_in(self, shape: Shape) -> int:
        raise NotImplementedError

    def _join(self, outputs: list[Activity]) -> Array:
        self._input_shape = None  # the children have run, so a refusal here voids the earlier forward
        if not outputs:
            raise ValueError("expected at least one module")
        arrays = as_table(outputs)
        y, self._saved = join(arrays, self._axis_in(arrays[0].shape), centred=self._centred)
        return y

    def _describe_join(self, outputs: list[Activity]) -> Value:
        parts = as_values(outputs)
        axis = self._axis_in(parts[0].shape)
        return concat(_centred(parts, axis) if self._centred else parts, axis)

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Array:
        return super()._accept_gradient(conform(gradOutput, self._result), x)


def _centred(parts: list[Value], axis: int) -> list[Value]:
    """Pad each part with zeros, evenly on both sides, to the largest size along every axis but the joined one."""
    largest = [functools.reduce(maximum, sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    padded = []
    for part in parts:
        margins = [full - size for full, size in zip(largest, part.shape, strict=True)]
        margins[axis] = 0
        padded.append(part.pad([margin // 2 for margin in margins], [margin - margin // 2 for margin in margins]))
    return padded


class Concat(AlongDimension, Joining):
    """Gives the same input to each module, and joins their outputs along a dimension.

    >>> branches = nn.Concat(2).add(nn.Linear(4, 3)).add(nn.Tanh())
    >>> branches.forward(np.ones((5, 4))).shape
    (5, 7)
    """

    def __init__(self, dimension: int | None = None, *, axis: int | None = None) -> None:
        super().__init__()
        self._set_dimension(dimension, axis)

    def _repr_arguments(self) -> str:
        return str(self.dimension) if self.axis is None else f"axis={self.axis}"

    def _forward(self, x: Activity) -> Array:
        return self._join(run_all(self, x))

    def _describe(self, x: Activity) -> Value:
        return self._describe_join([describe(child, x, position) for position, child in enumerate(self.modules)])

    def _gradients(self, x: Activity, dy: Array, scale: builtins.float | None, propagate: bool) -> Activity:
        gradients = [dy[self._saved[position]] for position in range(len(self.modules))]
        return run_all_backward(self, x, gradients, scale, propagate)


class DepthConcat(Concat):
    """A :class:`Concat` whose outputs may differ in every dimension: the smaller ones are centred among zeros.

    An odd margin has its larger part at the end.
    """

    _centred = True


class Parallel(Joining):
    """Gives the i-th slice along `inputDimension` to the i-th module, and joins the outputs along `outputDimension`.

    `inputAxis` and `outputAxis` name the same dimensions, but count as NumPy does.

    >>> columns = nn.Parallel(2, 1).add(nn.Linear(10, 3)).add(nn.Linear(10, 2))
    >>> columns.forward(np.ones((10, 2))).shape
    (5,)
    """

    _donates = OUTPUT | GRAD_INPUT

    def __init__(
        self,
        inputDimension: int | None = None,
        outputDimension: int | None = None,
        *,
        inputAxis: int | None = None,
        outputAxis: int | None = None,
    ) -> None:
        super().__init__()
        self.inputDimension, self.inputAxis = check_dimension(inputDimension, inputAxis)
        self.outputDimension, self.outputAxis = check_dimension(outputDimension, outputAxis)

    def _accept(self, input: Activity) -> Array:
        return as_real(input)

    def _axis_in(self, shape: Shape) -> int:
        return resolve_axis(shape, self.outputDimension, self.outputAxis)

    def _slices(self, x: Array | Value) -> list[Window]:
        axis = resolve_axis(x.shape, self.inputDimension, self.inputAxis)
        if x.shape[axis] != len(self.modules):
            raise ValueError(f"expected a size of {len(self.modules)} in dimension {axis + 1}, got shape {x.shape}")
        return [along(axis, position) for position in range(len(self.modules))]

    def _forward(self, x: Array) -> Array:
        return self._join([self._run(position, x[window]) for position, window in enumerate(self._slices(x))])

    def _describe(self, x: Activity) -> Value:
        x = as_value(x).real()
        return self._describe_join([describe(self[i], x[window], i) for i, window in enumerate(self._slices(x))])

    def _gradients(self, x: Array, dy: Array, scale: builtins.float | None, propagate: bool) -> Array | None:
        windows = self._slices(x)
        pieces = [self._run_backward(i, x[at], dy[self._saved[i]], scale, propagate) for i, at in enumerate(windows)]
        return assemble(empty_like(x), windows, pieces) if propagate else None
