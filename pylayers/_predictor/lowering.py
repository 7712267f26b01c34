"""Turns a run of operations into one compiled program: it picks layouts, prepares weights and plans the arena."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._kernels.arrays import empty
from .._runtime.dispatch import kernels
from .._types import Array
from ..ops import _convolution
from ..ops._compute import contiguous, copy
from .operations import Alias, Chain, Join, Operation, Pool, Separable, SoftMax, Value, Weighted

_CHAIN_BLOCK = 2048
_ALIGNMENT = 16  # elements
_FEW_ROWS = 3  # up to here, dot products with the rows of the weight are faster than packed panels

Weights = dict[Any, tuple[Array, Array | None]]  # prepared once, and shared by all plans


@dataclass(eq=False)
class Buffer:
    size: int
    first_step: int
    last_step: int = 0
    number: int = -1  # in the program's table


def _has_two_layouts(value: Value) -> bool:
    return len(value.shape) > 2 and value.shape[1] > 1 and math.prod(value.shape[2:]) > 1


def _fold(value: Value, axis: int, channels_last: bool) -> tuple[int, int, int]:
    """The sizes outside, along and inside `axis` in memory."""
    rank = len(value.shape)
    order = [0, *range(2, rank), 1] if channels_last and rank > 2 else list(range(rank))
    sizes, at = [value.shape[one] for one in order], order.index(axis)
    return math.prod(sizes[:at]), sizes[at], math.prod(sizes[at + 1 :])


class Segment:
    """Operations of one float type that run with no Python between them. `exported` values get arrays of their own."""

    def __init__(self, operations: list[Operation], exported: set[Value], weights: Weights) -> None:
        self._dtype = operations[0].target.dtype
        self._kernel, self._weights = kernels[self._dtype.itemsize].program, weights
        self._homes: dict[Value, dict[bool, Buffer]] = {}  # by whether it is channels-last; the first is its own layout
        self._steps: list[Callable[[], Any]] = []  # they are made once the buffers have numbers
        self._buffers: list[Buffer] = []
        self._inputs: list[tuple[Value, bool, Buffer]] = []
        self._outputs: list[tuple[Value, bool, Buffer]] = []
        self.lines: list[str] = []
        for operation in operations:
            self._lower(operation)
            if operation.target in exported:
                self._export(operation.target)
        outside = [buffer for _, _, buffer in self._inputs + self._outputs]
        inside = [buffer for buffer in self._buffers if buffer not in outside]
        for number, buffer in enumerate(outside + inside):
            buffer.number = number
        offsets, arena_size = _plan_arena(inside)
        self.arena_bytes = arena_size * self._dtype.itemsize
        sizes = np.array([buffer.size for buffer in outside], np.intp)
        self._program = self._kernel.Program([make() for make in self._steps], sizes, offsets, arena_size)
        del self._steps, self._homes

    def run(self, values: dict[Value, Array]) -> None:
        arrays = []
        for value, channels_last, _ in self._inputs:
            x = values[value]
            if not (x.transpose(0, *range(2, x.ndim), 1) if channels_last else x).flags.c_contiguous:
                x = copy(x, empty(x.shape, x.dtype, channels_last))
            arrays.append(x)
        for value, channels_last, _ in self._outputs:
            values[value] = y = empty(value.shape, self._dtype, channels_last)
            arrays.append(y)
        self._program.run(arrays)

    def _layout(self, value: Value) -> bool:
        """Whether the value is channels-last where it is made."""
        if value not in self._homes:
            channels_last = value.arrives_channels_last and _has_two_layouts(value)
            self._inputs.append((value, channels_last, self._write(value, channels_last)))
        return next(iter(self._homes[value]))

    def _write(self, value: Value, channels_last: bool) -> Buffer:
        buffer = Buffer(value.size, len(self._steps), len(self._steps))
        self._buffers.append(buffer)
        self._homes.setdefault(value, {})[channels_last and _has_two_layouts(value)] = buffer
        return buffer

    def _read(self, channels_last: bool, *values: Value) -> list[Buffer]:
        """The values' buffers in one layout, for the next step."""
        buffers = [self._arranged(value, channels_last and _has_two_layouts(value)) for value in values]
        for buffer in buffers:
            buffer.last_step = len(self._steps)
        return buffers

    def _arranged(self, value: Value, channels_last: bool) -> Buffer:
        self._layout(value)
        if channels_last not in self._homes[value]:
            (source,), target = self._read(not channels_last, value), self._write(value, channels_last)
            planes, pixels = value.shape[1], math.prod(value.shape[2:])
            sides = (planes, pixels) if channels_last else (pixels, planes)
            self._emit(
                f"to {'channels-last' if channels_last else 'C order'} -> {value.shape}",
                lambda: self._kernel.Transpose(source.number, target.number, value.shape[0], *sides),
            )
        return self._homes[value][channels_last]

    def _emit(self, line: str | None, make: Callable[[], Any]) -> None:
        self._steps.append(make)
        self.lines += [line] if line else []

    def _export(self, value: Value) -> None:
        channels_last = self._layout(value)
        buffer = self._homes[value][channels_last]
        if any(buffer is other for _, _, other in self._inputs + self._outputs):  # a reshaped one
            source, buffer = buffer, self._write(value, channels_last)
            self._emit(
                "copy", lambda: self._kernel.Place(0, value.size, source.number, buffer.number, 1, value.size, 1)
            )
        self._outputs.append((value, channels_last, buffer))

    def _lower(self, operation: Operation) -> None:
        kernel, x, y = self._kernel, operation.source, operation.target
        line = f"{' + '.join(operation.labels)} -> {y.shape}"
        if isinstance(operation, Alias):
            (buffer,) = self._read(operation.from_channels_last, x)
            self._homes[y] = {operation.to_channels_last and _has_two_layouts(y): buffer}
        elif isinstance(operation, Weighted):
            as_images = bool(operation.window)
            sources, target = self._read(as_images, *operation.inputs()), self._write(y, as_images)
            form, make = self._weighted(operation, target, *sources)
            self._emit(f"{line} [{form}]", make)
        elif isinstance(operation, Separable):
            (source, *addend), target = self._read(True, *operation.inputs()), self._write(y, True)
            _, first = self._weighted(operation.depthwise, target, source)
            _, second = self._weighted(operation.pointwise, target, source, *addend)
            self._emit(f"{line} [separable]", lambda: kernel.Separable(first(), second()))
        elif isinstance(operation, Chain):
            self._lower_chain(operation, line)
        elif isinstance(operation, Pool):
            (source,), target = self._read(True, x), self._write(y, True)
            settings = operation.method, x.shape[0], x.shape[1], operation.axes
            self._emit(line, lambda: kernel.Pool(source.number, target.number, *settings))
        elif isinstance(operation, SoftMax):
            layout = self._layout(x)
            (source,), target, sides = self._read(layout, x), self._write(y, layout), _fold(x, operation.axis, layout)
            self._emit(line, lambda: kernel.SoftMax(operation.logarithm, source.number, target.number, *sides))
        elif isinstance(operation, Join):
            self._lower_join(operation, line)

    def _lower_join(self, join: Join, line: str) -> None:
        layout, start, total = any(map(self._layout, join.source)), 0, join.target.shape[join.axis]
        sources, target = self._read(layout, *join.source), self._write(join.target, layout)

        def place(start: int, part: Value, source: Buffer) -> Callable[[], Any]:
            return lambda: self._kernel.Place(
                start, total, source.number, target.number, *_fold(part, join.axis, layout)
            )

        for part, source in zip(join.source, sources, strict=True):
            source.last_step = target.last_step = len(self._steps)
            self._emit(None if start else line, place(start, part, source))
            start += part.shape[join.axis]

    def _lower_chain(self, chain: Chain, line: str) -> None:
        y = chain.target
        layout = self._layout(chain.source) if chain.axis is None else chain.axis == 1
        period = 1 if chain.axis is None else y.shape[chain.axis]
        repeats = -(-_CHAIN_BLOCK // period)
        buffers = dict(zip(chain.inputs(), self._read(layout, *chain.inputs()), strict=True))
        target = self._write(y, layout)

        def operand_of(given: Value | Array | None) -> int | Array | None:
            if isinstance(given, Value):
                return buffers[given].number
            return None if given is None else np.tile(given.astype(self._dtype), repeats)

        def make() -> Any:
            links = [(link.name, link.settings, operand_of(link.operand)) for link in chain.links]
            return self._kernel.Chain(buffers[chain.source].number, target.number, y.size, period * repeats, links)

        self._emit(line, make)

    def _weighted(
        self, operation: Weighted, target: Buffer, source: Buffer, addend: Buffer | None = None
    ) -> tuple[str, Callable[[], Any]]:
        """The method's name, and what makes the step."""
        x, y, window, kernel = operation.source, operation.target, operation.window, self._kernel
        step: Callable[..., Any]
        if window:
            convolution, _ = _convolution.plan(y.dtype.itemsize, x.shape, y.shape[1], operation.groups, window)
            form, step, shapes = convolution.method, kernel.Convolve, [convolution]
            weight, bias = self._prepared(operation, form, lambda weight: _convolution.prepare(convolution, weight))
        else:
            rows = y.size // y.shape[-1]
            form, step = "packed" if rows > _FEW_ROWS else "dot products", kernel.Multiply
            weight, bias = self._prepared(operation, form, self._pack if form == "packed" else _align_rows)
            shapes = [rows, *operation.weight.shape, form == "packed"]  # type: ignore[list-item]
        activation = operation.activation and operation.activation[:2]

        def make() -> Any:
            return step(*shapes, source.number, target.number, weight, bias, addend and addend.number, activation)

        return form, make

    def _pack(self, weight: Array) -> Array:
        panels = empty((self._kernel.packed_weight_size(*weight.shape),), weight.dtype)
        self._kernel.pack_weight(weight, panels)
        return panels

    def _prepared(
        self, operation: Weighted, form: str, prepare: Callable[[Array], Array]
    ) -> tuple[Array, Array | None]:
        """The weight and the bias, with the affine layers after them folded in."""
        key = form, id(operation.module), *(id(affine.module) for affine in operation.folded)
        if key not in self._weights:
            weight, bias = operation.weight, operation.bias
            if operation.folded:
                scale, bias = np.ones(len(weight)), np.zeros(len(weight)) + (0 if bias is None else bias)
                for affine in operation.folded:
                    scale, bias = scale * affine.scale, bias * affine.scale + affine.shift
                weight = weight * scale.astype(self._dtype).reshape(-1, *[1] * (weight.ndim - 1))
            self._weights[key] = prepare(contiguous(weight)), None if bias is None else bias.astype(self._dtype)
        return self._weights[key]


def _align_rows(weight: Array) -> Array:
    """Each row starts a cache line: a vector that straddles two takes twice as long to load."""
    outputs, inputs = weight.shape
    padded = empty((outputs, -(-inputs // _ALIGNMENT) * _ALIGNMENT), weight.dtype)
    padded[:, :inputs] = weight
    return padded.ravel()


def _plan_arena(buffers: list[Buffer]) -> tuple[Array, int]:
    """Each buffer, in order of first use, takes the lowest gap among those that are still needed."""
    offsets, size = [], 0
    taken: list[tuple[int, int, int]] = []  # start, end, last step
    for buffer in buffers:
        taken = sorted(place for place in taken if place[2] >= buffer.first_step)
        offset, length = 0, -(-buffer.size // _ALIGNMENT) * _ALIGNMENT
        for start, end, _ in taken:
            if start - offset >= length:
                break
            offset = end
        taken.append((offset, offset + length, buffer.last_step))
        offsets.append(offset)
        size = max(size, offset + length)
    return np.array(offsets, np.intp), size
