"""The convolutional LSTM: convolutions make the sums, and the compiled LSTM step treats each pixel as a sample."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ..._graph import Value
from ..._types import Array, Shape
from ...ops import _operators as op
from ...ops._compute import accumulate, rows, zeros
from ...ops._convolution import SAME, Window, convolution_gradients, convolve
from .._convolution.standard import large_filters
from .._core.arguments import flag, whole
from .._core.description import current_describer
from .._core.module import Module
from .._core.parameters import gradient_name
from .cells import GatedCell
from .protocol import Described, State, describe_unrolled

__all__ = ["ConvLSTMPeephole"]


_GATES = ("input", "forget", "candidate", "output")  # in the order of the compiled step


class ConvLSTMPeephole(GatedCell):
    """An LSTM for steps of ``(N, inputSize, height, width)``, with the state ``[h, c]`` of `outputSize` planes::

        a(gate, c) = conv(x, W) + b + conv(h, U) + p * c
        c' = innerActivation(a(forget, c)) * c + innerActivation(a(input, c)) * activation(a(candidate))
        h' = innerActivation(a(output, c')) * activation(c')

    `stride` and `padding` (-1 for "same") belong to the convolution of the input; that of the state keeps its size.
    The parameters come gate by gate, in the order forget, input, candidate, output: `forgetWeight`
    ``(outputSize, inputSize, kernelI, kernelI)``, `forgetBias`, `forgetRecurrentWeight`
    ``(outputSize, outputSize, kernelC, kernelC)``, `forgetPeephole` ``(outputSize,)``, and so on. The candidate has no
    peephole, nor has any gate without `withPeephole`. Each starts uniform within one over the root of its fan-in.
    """

    parameterNames = tuple(
        gate + part
        for gate in ("forget", "input", "candidate", "output")
        for part in ("Weight", "Bias", "RecurrentWeight", "Peephole")
        if gate + part != "candidatePeephole"
    )
    _gate_order = "ifgo"

    def __init__(
        self,
        inputSize: int,
        outputSize: int,
        kernelI: int,
        kernelC: int,
        stride: int = 1,
        padding: int = SAME,
        activation: Module | None = None,
        innerActivation: Module | None = None,
        withPeephole: bool = True,
    ) -> None:
        withPeephole = flag("withPeephole", withPeephole)
        self.inputSize, self.outputSize = whole("inputSize", inputSize, 1), whole("outputSize", outputSize, 1)
        self.kernelI, self.kernelC = whole("kernelI", kernelI, 1), whole("kernelC", kernelC, 1)
        self.stride, self.padding = whole("stride", stride, 1), whole("padding", padding, SAME)
        size = self.outputSize
        for gate in _GATES:
            self._add_parameter(f"{gate}Weight", (size, self.inputSize, self.kernelI, self.kernelI))
            self._add_parameter(f"{gate}Bias", (size,))
            self._add_parameter(f"{gate}RecurrentWeight", (size, size, self.kernelC, self.kernelC))
            if withPeephole and gate != "candidate":
                self._add_parameter(f"{gate}Peephole", (size,))
        self.reset()
        self._set_activations(activation, innerActivation)

    def reset(self, stdv: builtins.float | None = None) -> Self:
        self._draw_uniform(self.inputSize * self.kernelI**2, stdv, *self._names("Weight"), *self._names("Bias"))
        self._draw_uniform(self.outputSize * self.kernelC**2, stdv, *self._names("RecurrentWeight"))
        if self._names("Peephole"):
            self._draw_uniform(self.outputSize, stdv, *self._names("Peephole"))
        return super().reset(stdv)

    def _names(self, part: str) -> list[str]:
        return [gate + part for gate in _GATES if getattr(self, gate + part, None) is not None]

    def _weights_to_quantize(self) -> dict[str, int]:
        return large_filters(self, *self._names("Weight"), *self._names("RecurrentWeight"))

    def _joined(self, part: str) -> Array:
        return np.concatenate([getattr(self, name) for name in self._names(part)])

    def _peepholes(self) -> Array | None:
        return self._joined("Peephole").reshape(3, -1) if self._names("Peephole") else None

    def _windows(self) -> tuple[Window, Window]:
        """Those of the input and of the state."""
        stride, padding = whole("stride", self.stride, 1), whole("padding", self.padding, SAME)
        return (
            Window((self.kernelI,) * 2, (stride,) * 2, (padding,) * 2, (1, 1)),
            Window((self.kernelC,) * 2, (1, 1), (SAME, SAME), (1, 1)),
        )

    def stateShapes(self, inputShape: Shape) -> Sequence[Shape]:
        if len(inputShape) != 3 or inputShape[0] != self.inputSize:
            raise ValueError(f"expected steps of shape ({self.inputSize}, height, width), got {inputShape}")
        return [(self.outputSize, *self._windows()[0].outputs(inputShape[1:]))] * 2

    def step(self, input: Array, state: State) -> tuple[State, Any]:
        of_input, of_state = self._windows()
        weights = self._joined("Weight"), self._joined("RecurrentWeight")
        sums = convolve(input, weights[0], self._joined("Bias"), of_input)
        accumulate(sums, convolve(state[0], weights[1], None, of_state))
        pixels = [_pixels(array) for array in state]
        tape = self._tape(_pixels(sums)[None], pixels, None, peepholes=self._peepholes())
        return [_images(array, state[0].shape) for array in tape.forward()[1]], (tape, weights)

    def stepBackward(
        self, input: Array, state: State, memo: Any, gradState: State, scale: builtins.float
    ) -> tuple[Array, State]:
        (tape, weights), (of_input, of_state), shape = memo, self._windows(), state[0].shape
        dstate = [_pixels(array) for array in gradState]
        dsums, (_, dc) = self._rewind(tape, zeros((1, *dstate[0].shape), input.dtype), dstate, scale)
        dy = _images(dsums[0], shape)
        shapes = {"Weight": weights[0].shape, "RecurrentWeight": weights[1].shape, "Bias": dy.shape[1:2]}
        found = {part: zeros(size, dy.dtype) for part, size in shapes.items()} if scale else {}
        dx: Any = convolution_gradients(
            input, weights[0], dy, of_input, weight_gradient=found.get("Weight"), bias_gradient=found.get("Bias")
        )
        dh: Any = convolution_gradients(
            state[0], weights[1], dy, of_state, weight_gradient=found.get("RecurrentWeight")
        )
        for part, joined in found.items():
            for gradient, share in zip(self._gradients_of(part), np.split(joined, 4), strict=True):
                accumulate(gradient, share, scale)
        if scale and tape.peepholes is not None:
            tape.accumulate_peepholes(self._gradients_of("Peephole"), dsums, scale)
        return dx, [dh, _images(dc, shape)]

    def _describe_steps(
        self, x: Value, state: Described, mask: Value | None, reverse: bool, resets: bool
    ) -> tuple[Value, Described]:
        return describe_unrolled(self, x, state, mask, reverse, resets)

    def _describe_step(self, x: Value, state: Described) -> Described:
        (of_input, of_state), (h, c), notes = self._windows(), state, current_describer().notes
        if (id(self), "weights") not in notes:  # one copy for all the steps
            notes[id(self), "weights"] = [self._joined(part) for part in ("Weight", "Bias", "RecurrentWeight")]
        weight, bias, recurrent_weight = notes[id(self), "weights"]
        sums = op.Conv.over(x, of_input)(x, weight, bias) + op.Conv.over(h, of_state)(h, recurrent_weight, None)
        count = h.shape[0] * h.shape[2] * h.shape[3]
        sums, c = (images.transpose(0, 2, 3, 1).reshape(count, images.shape[1]) for images in (sums, c))
        return [_images(pixels, h.shape) for pixels in self._describe_lstm(sums, c, self._peepholes())]

    def _gradients_of(self, part: str) -> list[Array]:
        return [getattr(self, gradient_name(name)) for name in self._names(part)]


def _pixels(images: Array) -> Array:
    return rows(images.transpose(0, 2, 3, 1))


def _images(pixels: Any, like: Shape) -> Any:
    return pixels.reshape(like[0], *like[2:], pixels.shape[1]).transpose(0, 3, 1, 2)
