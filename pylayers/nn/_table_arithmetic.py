"""Layers that combine the arrays of a table element by element.

The arrays broadcast as in NumPy, and each gradient is summed back to its input's shape.
"""

from .._types import Activity, Array
from ..ops._compute import copy, each, sum_to
from ..ops._product import as_table, multiply_table, result_like, table_gradients
from ._layer import Layer

__all__ = ["CAddTable", "CMulTable"]


class TableLayer(Layer):
    """A layer whose input is a table of arrays, converted to one type."""

    def _accept(self, input: Activity) -> list[Array]:
        return as_table(input)


class CAddTable(TableLayer):
    """The sum of a table of arrays. With `inplace` the result may take the first array's place."""

    _output_is_spare = True

    def __init__(self, inplace: bool = False) -> None:
        self.inplace = bool(inplace)

    def _forward(self, x: list[Array]) -> Array:
        out = result_like(x)
        # Beyond two arrays, a later one could be the first again.
        if len(x) == 2 and x[0].shape == out.shape and self._given_spare is None and self._may_overwrite(x[0]):
            out = x[0]
        if len(x) == 1:
            return copy(x[0], out)
        each("add", x[0], x[1], out=out)
        for item in x[2:]:
            each("add", out, item, out=out)
        return out

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        hand_on = self._may_overwrite_gradient(dy)
        gradients = [sum_to(dy, item.shape) for item in x]
        return [gradient if hand_on or gradient.size != dy.size else copy(gradient) for gradient in gradients]


class CMulTable(TableLayer):
    """The product of a table of any length, in which 0-d arrays and Python numbers are scalars.

    Each gradient is gradOutput times all the other inputs. There is no division, so zeros are exact.

    >>> product = nn.CMulTable()
    >>> table = [np.array([0.0, 2.0]), np.array([3.0, 0.0]), 10]
    >>> product.forward(table)
    array([0., 0.])
    >>> product.backward(table, np.ones(2))
    [array([30.,  0.]), array([ 0., 20.]), array(0.)]
    """

    _output_is_spare = True

    def _forward(self, x: list[Array]) -> Array:
        return multiply_table(x, result_like(x))

    def _backward(self, x: list[Array], dy: Array) -> list[Array]:
        return table_gradients(x, dy)
