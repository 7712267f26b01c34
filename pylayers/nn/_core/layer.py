"""The base of the built-in modules, where every guarantee about arrays and errors is kept once."""

from __future__ import annotations

import builtins
import contextlib
import math
import mmap
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..._kernels.arrays import as_real, conform, get_default_dtype, has_shape, shape_of
from ..._runtime.random import generator
from ..._trees import map_leaves
from ..._types import Activity, Array, Shape
from ...ops._quantized import QuantizedArray
from .description import as_value
from .errors import REFUSALS, name_layer
from .hierarchy import held_layers
from .module import Module
from .ownership import CALLED_DIRECTLY, DONATED, Borrower, is_writable, without_aliases
from .parameters import gradient_name

_SMALLEST_MAPPED = 128 << 10  # bytes, as in the memory pool: a smaller array does not repay a system call
_DRAWN_AT_ONCE = 1 << 13  # initial weights. They are drawn in float64, and malloc would keep a large temporary.

# Set while layers are rebuilt from a file, which has their values. It is told the shape of each array and the layer
# that wants it, and may refuse.
restoring: ContextVar[Callable[[Shape, Module | None], None] | None] = ContextVar("restoring", default=None)
# What containers have answered to `_needs_backward` in the present backward pass, by their ids. Each level of a model
# asks about the next, so without this the work would be quadratic in the depth.
_needing_backward: ContextVar[dict[int, bool]] = ContextVar("needing_backward")


def declare(shape: Shape, owner: Module | None = None) -> bool:
    """Constructors call this before making an array, so that a file cannot ask for a vast one. True if restoring."""
    if approve := restoring.get():
        approve(shape, owner)
    return approve is not None


def untouched_zeros(size: int, dtype: np.dtype[Any], huge_pages: bool = False) -> Array:
    """Zeros that take no time and no memory until they are used. `np.zeros` clears any block that it reuses."""
    if size * dtype.itemsize < mmap.PAGESIZE:
        return np.zeros(size, dtype)
    try:
        memory = mmap.mmap(-1, size * dtype.itemsize, access=mmap.ACCESS_COPY)
    except (OSError, OverflowError):
        raise MemoryError(f"cannot allocate {size * dtype.itemsize / 2**20:,.0f} MiB") from None
    if huge_pages and sys.platform == "linux":
        with contextlib.suppress(OSError):  # from a kernel without them
            memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, dtype)


def parameter_zeros(size: int, dtype: np.dtype[Any]) -> Array:
    """Zeros whose memory goes back to the system when `getParameters` moves them. malloc would keep most of it."""
    if size * dtype.itemsize < _SMALLEST_MAPPED:
        return np.zeros(size, dtype)
    return untouched_zeros(size, dtype, huge_pages=True)


class Layer(Module, Borrower):
    """A built-in module defines `_forward`, `_backward` and, if it has parameters, `_accumulate`.

    They get their input from `_accept`, and a `dy` with the shape and type of the output. Arrays may have any strides,
    and be read-only or empty. `_forward` refuses bad input before it changes anything. It keeps what the backward pass
    needs in `_saved`; the output is kept in `_result`. A layer whose two gradients share work defines `_gradients`.
    """

    _refuses_by_shape = False  # `_forward` never refuses an input for its values
    _stays_in_python = False  # a Predictor runs `_forward`, which has side effects or beats the description's operators
    _result: Activity = None
    _saved: Any = None
    _shapes: dict[str, Shape] | None = None  # of the parameters, gradients and buffers
    _is_overridden = False  # a subclass has public passes of its own
    _given_shape: Any = None  # of the input of those passes, which may hand the built-in ones something else

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        passes = "updateOutput", "updateGradInput", "accGradParameters"
        cls._is_overridden = any(getattr(cls, name) is not getattr(Layer, name) for name in passes)

    def _accept(self, input: Activity) -> Activity:
        """Convert the input. By default it is one array."""
        return as_real(input, self._dtype)

    def _accept_values(self, input: Activity) -> Activity:
        """What `_accept` is to `_forward`, for `_describe`. A layer with its own `_accept` gets its input as it is."""
        return as_value(input).real(self._dtype) if type(self)._accept is Layer._accept else input

    def _accept_gradient(self, gradOutput: Activity, x: Activity) -> Activity:
        return conform(gradOutput, self._result)

    def _forward(self, x: Any) -> Activity:
        raise NotImplementedError

    def _backward(self, x: Any, dy: Any) -> Activity:
        raise NotImplementedError

    def _accumulate(self, x: Any, dy: Any, scale: builtins.float) -> None:
        pass

    def _gradients(self, x: Any, dy: Any, scale: builtins.float | None, propagate: bool) -> Activity:
        """Return the input's gradient if `propagate`, and add to the parameters' unless `scale` is None."""
        dx = self._backward(x, dy) if propagate else None
        if scale is not None and self._dtype is not None:
            self._accumulate(x, dy, scale)
        return dx

    def updateOutput(self, input: Activity) -> Activity:
        try:
            if self._unchecked:
                self._check_parameters()
            x = self._accept(input)
            shape = self._input_shape
            if not has_shape(x, shape):
                shape = shape_of(x)
            elif self._refuses_by_shape:
                # Nothing more can be refused, so free the old output's memory: it may still be in the cache.
                self.output = self._result = self._input_shape = None
            if self._runs_children:
                self._owned_buffer = x if self._argument_access == DONATED and self._is_built_in else None
            self.output = self._result = y = self._forward(x)
            self._input_shape = shape
        except REFUSALS as error:
            name_layer(error, self)
            raise
        return y

    def forward(self, input: Activity) -> Activity:
        if self._is_overridden:
            return self._forward_overridden(input)
        return self.updateOutput(input)

    def _forward_overridden(self, input: Activity) -> Activity:
        self._result = self._input_shape = None
        try:
            if self._unchecked:
                self._check_parameters()
            self.output = output = self.updateOutput(input)
            self._given_shape = shape_of(input)
        except REFUSALS as error:
            name_layer(error, self)
            raise
        if self._input_shape is None:  # the built-in pass was not used
            self._result, self._input_shape = output, self._given_shape
        return output

    def _backpropagate(self, input: Activity, gradOutput: Activity, scale: Any, propagate: bool) -> Activity:
        try:
            if self._is_quantized:
                self._refuse_backward()
            if self._unchecked:
                self._check_parameters()
            x = self._accept(input)
            if not has_shape(x, self._input_shape):
                self._check_latest(shape_of(x), self._input_shape)
            if self._frozen and not self.modules:
                scale = None
            dy = self._accept_gradient(gradOutput, x)
            if propagate:
                self.gradInput = None  # so that the new one can reuse its memory
            if self._runs_children:
                return self._gradients_of_children(x, dy, scale, propagate)
            return self._gradients(x, dy, scale, propagate)
        except REFUSALS as error:
            name_layer(error, self)
            raise

    def _gradients_of_children(self, x: Any, dy: Any, scale: builtins.float | None, propagate: bool) -> Activity:
        self._owned_buffer = dy if self._argument_access == DONATED else None
        if self._argument_access != CALLED_DIRECTLY:
            return self._gradients(x, dy, scale, propagate)
        token = None if propagate else _needing_backward.set({})
        try:
            dx = self._gradients(x, dy, scale, propagate)
        finally:
            if token is not None:
                _needing_backward.reset(token)
        self._owned_buffer = None
        return without_aliases(dx) if type(dx) is list else dx

    def updateGradInput(self, input: Activity, gradOutput: Activity) -> Activity:
        self.gradInput = gradInput = self._backpropagate(input, gradOutput, None, True)
        return gradInput

    def accGradParameters(self, input: Activity, gradOutput: Activity, scale: builtins.float = 1) -> None:
        self._backpropagate(input, gradOutput, float(scale), False)

    def backward(
        self, input: Activity, gradOutput: Activity, scale: builtins.float = 1, *, propagateBack: bool = True
    ) -> Activity:
        if self._is_overridden:
            return self._backward_in_two_passes(input, gradOutput, scale, propagateBack, self._given_shape)
        self.gradInput = gradInput = self._backpropagate(input, gradOutput, float(scale), propagateBack)
        return gradInput

    def _needs_backward(self) -> bool:
        if self.keepGradInput or self._is_overridden or (self._dtype is not None and not self._frozen):
            return True
        if not self._is_built_in and held_layers(self):
            return True
        if not self.modules:
            return False
        known = _needing_backward.get({})
        if id(self) not in known:
            known[id(self)] = any(module._needs_backward() for module in self.modules)
        return known[id(self)]

    def _add_buffer(self, name: str, shape: Shape, value: builtins.float = 0) -> None:
        is_blank = declare(shape, self)
        self._dtype = get_default_dtype() if self._dtype is None else self._dtype
        self._shapes = {**(self._shapes or {}), name: shape}
        array = (untouched_zeros if is_blank else parameter_zeros)(math.prod(shape), self._dtype).reshape(shape)
        if value and not is_blank:
            array.fill(value)
        setattr(self, name, array)

    def _add_parameter(self, name: str, shape: Shape) -> None:
        """`name`, which is among `parameterNames`, and its gradient start as zeros."""
        self._add_buffer(name, shape)
        self._add_buffer(gradient_name(name), shape)

    def _remove_parameter(self, name: str) -> None:
        setattr(self, name, None)
        setattr(self, gradient_name(name), None)

    def _check_parameters(self) -> None:
        """Whatever was assigned becomes a dense array of the layer's type, or is refused. Only a bias may be None."""
        for name, shape in (self._shapes or {}).items():
            value = getattr(self, name)
            if value is None:
                if name == "bias" or name.startswith("grad"):
                    continue
                raise TypeError(f"expected {name} of shape {shape}, got None")
            if isinstance(value, QuantizedArray) and name in self.parameterNames and value.shape == shape:
                setattr(self, name, value if value.dtype == self._dtype else value.astype(self._dtype))
                continue
            array = as_real(value, self._dtype)
            if array.shape != shape:
                raise ValueError(f"expected {name} of shape {shape}, got {array.shape}")
            setattr(self, name, array if is_writable(array) else array.copy())
        for name, _ in self._gradient_names:
            if name not in (self._shapes or ()) and getattr(self, name) is not None and self._is_built_in:
                raise ValueError(f"this layer was made without a {name}")
        super()._check_parameters()

    def _draw_uniform(self, fan_in: builtins.float, stdv: builtins.float | None, *names: str) -> None:
        """Torch7's usual initial values: within 1 / sqrt(fan_in), or with the standard deviation `stdv`."""
        if restoring.get():
            return
        bound = 1 / math.sqrt(max(fan_in, 1)) if stdv is None else stdv * math.sqrt(3)
        self._named_parameters()
        for array in (getattr(self, name) for name in names or self.parameterNames):
            if array is not None and array.size:
                rows = array if array.ndim else array.reshape(1)
                step = max(1, _DRAWN_AT_ONCE * len(rows) // rows.size)
                for start in range(0, len(rows), step):
                    part = rows[start : start + step]
                    part[...] = generator().uniform(-bound, bound, part.shape)


def as_activity(value: Activity) -> Activity:
    """For layers that only pass things on: a table stays a table, and an array keeps its type, as indices must."""
    if type(value) is np.ndarray:
        return _as_array(value)
    return map_leaves(_as_array, value, is_leaf=is_array_literal)


def _as_array(value: Any) -> Array:
    return value if type(value) is np.ndarray and value.dtype.kind in "iub" else as_real(value)


def is_array_literal(value: Activity) -> bool:
    """Whether this is a list of numbers, or of such lists, which means an array rather than a table."""
    return isinstance(value, (list, tuple)) and len(value) > 0 and type(shape_of(value)) is not list


def expect_rank(x: Any, *ranks: int, form: str) -> None:
    if x.ndim not in ranks:
        raise ValueError(f"expected an input of shape {form}, got {x.shape}")
