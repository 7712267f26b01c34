"""Fourier transforms, which are products with a table of sines and cosines, and their windows."""

from __future__ import annotations

import math
import operator
from functools import reduce
from typing import Any

import numpy as np

from ...ops import _operators as op
from ...ops._operators.operator import float_type
from ..value import Value
from .convolution import window_of
from .table import Context, apply_bounded, bounded, defines, one_of, single, with_rank

_LONGEST_FRAME = 1 << 13  # its table of sines and cosines then has up to 2**28 elements


def _fourier_basis(length: int, bins: int, parts: int, dtype: np.dtype[Any]) -> Any:
    """Filters of (bins, 2, parts, length), from the real and imaginary parts of a frame to those of its spectrum."""
    angles = 2 * math.pi / length * np.arange(length)
    cosines, sines = np.cos(angles), np.sin(angles)
    turns = np.array([[cosines, sines], [-sines, cosines]], dtype)[:, :parts]
    return np.moveaxis(turns[:, :, np.outer(np.arange(bins), np.arange(length)) % length], 2, 0)


@defines("STFT")
def _stft(
    context: Context,
    signal: Value,
    frame_step: Value,
    window: Value | None = None,
    frame_length: Value | None = None,
    *,
    onesided: int = 1,
) -> Value:
    """Computed as a convolution, for frames of up to 8,192 samples."""
    x = (signal.unsqueeze(2) if signal.ndim == 2 else with_rank("the signal", signal, 3)).transpose(0, 2, 1)
    length = int(
        context.integer(frame_length) if frame_length is not None else x.shape[2] if window is None else window.size
    )
    if not 0 < length <= _LONGEST_FRAME or (window is not None and window.shape != (length,)):
        raise ValueError(f"expected frames of 1 to {_LONGEST_FRAME} samples, as long as the window, got {length}")
    parts, bins = one_of("the last size", int(x.shape[1]), (1, 2)), length // 2 + 1 if onesided else length
    moving = window_of(x, [length], "VALID", None, None, [int(context.integer(single(frame_step)))])
    weight = context.graph.constant(_fourier_basis(length, bins, parts, x.dtype).reshape(2 * bins, parts, length))
    y = apply_bounded(op.Conv.over(x, moving), x, weight if window is None else weight * window, None)
    return y.transpose(0, 2, 1).reshape(x.shape[0], y.shape[2], bins, 2)


@defines("DFT")
def _dft(
    context: Context,
    signal: Value,
    dft_length: Value | None = None,
    axis: Value | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Value:
    """Computed as a matrix product, for up to 8,192 samples."""
    with_rank("the signal", signal, 2, math.inf)
    along = signal.axis(int(context.integer((1 if context.opset < 20 else -2) if axis is None else axis)))
    parts, given = one_of("the last size", int(signal.shape[-1]), (1, 2)), int(signal.shape[along])
    is_half = bool(inverse and onesided)  # of a real signal's spectrum
    length = (2 * given - 2 if is_half else given) if dft_length is None else int(context.integer(dft_length))
    if not 0 < length <= _LONGEST_FRAME or along == signal.ndim - 1:
        raise ValueError(f"expected 1 to {_LONGEST_FRAME} samples along an axis before the last, got {length}")
    used, bins = min(given, length // 2 + 1 if is_half else length), length // 2 + 1 if onesided else length
    if inverse:  # the transposed table
        basis = _fourier_basis(length, used, 2, float_type(signal))[:, :parts, : 1 if is_half else 2] / length
        basis[1 : (length + 1) // 2] *= 2 if is_half else 1  # for the bins that are left out
        basis = basis.transpose(3, 2, 0, 1)
    else:
        basis = _fourier_basis(length, bins, parts, float_type(signal))[..., :used].transpose(0, 1, 3, 2)
    x = signal.narrow(along, 0, used).moveaxis(along, -2)
    weight = basis.reshape(math.prod(basis.shape[:2]), used * parts)
    y = apply_bounded(op.Gemm(), x.reshape(*x.shape[:-2], used * parts), context.graph.constant(weight), None)
    return y.reshape(*x.shape[:-2], *basis.shape[:2]).moveaxis(-2, along)


def _cosine_sum(context: Context, size: Value, code: int, periodic: int, *amplitudes: float) -> Value:
    count = context.integer(size)
    turns = context.graph.arange(*bounded([count])).astype(op.FLOAT64) / (count if periodic else count - 1)
    waves = ((turns * (2 * math.pi * k)).apply("cosine") * amplitude for k, amplitude in enumerate(amplitudes))
    return reduce(operator.add, waves).astype(context.dtype(code))


@defines("HannWindow")
def _hann(context: Context, size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_sum(context, size, output_datatype, periodic, 0.5, -0.5)


@defines("BlackmanWindow")
def _blackman(context: Context, size: Value, *, output_datatype: int = 1, periodic: int = 1) -> Value:
    return _cosine_sum(context, size, output_datatype, periodic, 0.42, -0.5, 0.08)


@defines("HammingWindow")
def _hamming(
    context: Context,
    size: Value,
    *,
    alpha: float = 0.54,
    beta: float = 0.46,
    output_datatype: int = 1,
    periodic: int = 1,
) -> Value:
    if context.opset < 29:
        alpha, beta = 25 / 46, 21 / 46
    return _cosine_sum(context, size, output_datatype, periodic, alpha, -beta)
