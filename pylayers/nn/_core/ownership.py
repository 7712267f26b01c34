"""Buffer ownership: which arrays a module may overwrite.

Working in place saves a pass over fresh memory, but is right only if nothing reads the old values later. So an array is
either *lent* to a module, which may only read it, or *donated*, after which the module owns it and may overwrite it.

An array is donated to a child when two facts hold, each stated by the code that knows it:

1. The module that made it gave it up. A class says so with `_donates`. `OUTPUT` means that the output is a new array
   whose values its backward pass does not read, and `GRAD_INPUT` that the gradInput is a new array. An argument that
   was donated and then overwritten counts as new. The default is `NOTHING`, which is always safe, and a user's subclass
   always gets it.
2. The parent will not read it again, which it says by passing `donate=True` to `_run` or `_run_backward`.

In `Sequential(Linear, ReLU(inplace=True))`, Linear gives up its output and Sequential has no further use for it, so
ReLU overwrites it. After a Sigmoid, whose backward pass reads its output, the same ReLU makes a new array.

A parent owns one array at a time: the argument that was donated to it, or else what its latest child gave up. That is
recognised by identity, so anything else, such as a view or a table, is lent even with `donate=True`. A parent that
declares `RELAYED` gives up its result whenever that is the array which it owns.

An input is overwritten only by a layer with the `inplace` hint, since it is another layer's visible `output`. A donated
gradient is reused without the hint, since containers drop a `gradInput` once it has been used. A module that the user
calls directly has no parent to ask, and follows its hint alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from ..._kernels.arrays import as_real, is_dense
from ..._trees import map_arrays, map_leaves
from ..._types import Activity, Array
from ...ops._compute import elementwise
from .errors import REFUSALS, name_position
from .parameters import identity

# The bits of `_donates`. They are plain integers because every call tests them, and an enum is much slower.
NOTHING, OUTPUT, GRAD_INPUT, RELAYED = 0, 1, 2, 4
# The values of `_argument_access`: how a module holds the input, or the gradOutput, of the pass that it is running.
CALLED_DIRECTLY, LENT, DONATED = 0, 1, 2


def is_writable(array: Array) -> bool:
    # An array that is not dense may be broadcast, with many elements in one place.
    return array.flags.writeable and is_dense(array)


class Borrower:
    """The questions that a layer asks before it works in place."""

    inplace = False
    _argument_access: int

    def _may_overwrite(self, x: Array) -> bool:
        return self.inplace and self._argument_access != LENT and is_writable(x)

    def _may_overwrite_gradient(self, dy: Array) -> bool:
        access = self._argument_access
        return (access == DONATED or (access == CALLED_DIRECTLY and self.inplace)) and is_writable(dy)


class Owner:
    """How a parent runs its children. `Layer` sets `_owned_buffer` at the start of each pass."""

    modules: Sequence[Any]
    _input_shape: Any
    _owned_buffer: Array | None

    def _run(self, position: int, x: Activity, donate: bool = False) -> Activity:
        """Run a child forwards. `donate` says that this module will not read the values of `x` again."""
        child = self.modules[position]
        child._argument_access = DONATED if donate and x is self._owned_buffer else LENT
        self._owned_buffer = None
        try:
            y = child.forward(x)
            donated = child._donates & OUTPUT
            if child._runs_children:
                donated = _take_back(child, y) or donated
            if donated and type(y) is ndarray:
                self._owned_buffer = y
            return y
        except BaseException as error:
            self._input_shape = None  # some children have run, so backward can no longer use the earlier forward
            if isinstance(error, REFUSALS):
                name_position(error, self, position, child)
            raise
        finally:
            child._argument_access = CALLED_DIRECTLY

    def _run_backward(
        self, position: int, x: Activity, dy: Activity, scale: float | None, propagate: bool, donate: bool = False
    ) -> Activity:
        """Run a child backwards and drop its gradInput. `scale` and `propagate` are as in `Layer._gradients`.

        `donate` says that this module will not read `dy` again.
        """
        child = self.modules[position]
        # A user's passes may read the gradOutput again after the built-in ones.
        child._argument_access = DONATED if donate and dy is self._owned_buffer and child._is_built_in else LENT
        self._owned_buffer = None
        try:
            if scale is not None:
                dx = child.backward(x, dy, scale, propagateBack=propagate or child.keepGradInput)
            else:
                dx = child.updateGradInput(x, dy) if propagate else None
            donated = child._donates & GRAD_INPUT
            if child._runs_children:
                donated = _take_back(child, dx) or donated
            if child.keepGradInput:
                child.gradInput = dx
            else:
                child.gradInput = None
                if donated and type(dx) is ndarray:
                    self._owned_buffer = dx
            return dx if propagate else None
        except REFUSALS as error:
            name_position(error, self, position, child)
            raise
        finally:
            child._argument_access = CALLED_DIRECTLY

    def _own(self, array: Array) -> Array:
        """Take ownership of an array that this module has just computed."""
        self._owned_buffer = array
        return array

    def _reuse(self, array: Array) -> Array | None:
        """`array` as the `out` of an operation if this module owns it, and otherwise None."""
        if array is not self._owned_buffer:
            return None
        self._owned_buffer = None
        return array

    def _derived(self, array: Activity, source: Activity) -> Activity:
        """Go on with `array`, a view or a converted copy of `source`. It is owned if `source` was."""
        if source is self._owned_buffer:
            self._owned_buffer = array
        return array


def _take_back(parent: Any, result: Activity) -> int:
    """End the ownership of a parent whose pass is over. Nonzero if it gives up `result` that way."""
    owned, parent._owned_buffer = parent._owned_buffer, None
    return parent._donates & RELAYED if result is owned else NOTHING


def forward_lent(module: Any, x: Activity) -> Activity:
    """Run a module forwards on an input that must stay as it is, whatever its `inplace` says."""
    module._argument_access = LENT
    try:
        return module.forward(x)
    finally:
        module._argument_access = CALLED_DIRECTLY


def without_aliases(gradients: Activity) -> Activity:
    """A table in which no array occurs twice, for the user, who may write to each.

    Inside a model, a layer such as CAddTable hands one donated gradient on to all its inputs.
    """
    seen = set()

    def distinct(array: Array) -> Array:
        if identity(array) in seen:
            return array.copy("K")
        seen.add(identity(array))
        return array

    return map_arrays(distinct, gradients)


class GradientSum:
    """Adds up the gradients of a value that several modules read. None counts as zero.

    It adds in place where `owner` owns a term, so give it each gradient before the next child runs.
    """

    value: Activity = None
    _is_owned = False

    def __init__(self, owner: Owner | None = None) -> None:
        self._owner = owner

    def add(self, gradient: Activity) -> None:
        if gradient is None:
            return
        is_owned = self._owner is not None and self._owner._reuse(gradient) is not None
        if self.value is None:
            self.value, self._is_owned = gradient, is_owned
        elif isinstance(gradient, (list, tuple, dict)):
            self.value = map_leaves(_add, self.value, gradient)
        else:
            out = self.value if self._is_owned else gradient if is_owned else None
            self.value, self._is_owned = _add(self.value, gradient, out), True

    def result(self) -> Activity:
        """The sum, which goes back to the owner."""
        return self._owner._own(self.value) if self._owner is not None and self._is_owned else self.value


def _add(a: Activity, b: Activity, out: Array | None = None) -> Activity:
    if a is None or b is None:
        return b if a is None else a
    a = as_real(a)
    return elementwise("add", a, as_real(b, a.dtype), out=out if out is not None and out.dtype == a.dtype else None)
