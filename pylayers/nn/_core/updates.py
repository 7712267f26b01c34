"""The changes that a module makes to its own parameters and gradients, without an optimiser."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._checks import number
from ..._types import Array
from ...ops._compute import accumulate, clear, copy, elementwise, fill, sum_to
from .parameters import ParameterHolder, identity, parameter_sources


def trainable(model: ParameterHolder) -> list[tuple[Array, Array]]:
    """The (parameter, gradient) pairs that are not frozen, shared ones once."""
    pairs = [pair for module in parameter_sources(model) if not module._frozen for pair in module._own_parameters()]
    return list({identity(gradient): (weight, gradient) for weight, gradient in pairs}.values())


def clear_gradients(model: ParameterHolder) -> None:
    """Set the gradients to zero: in one pass where `getParameters` has made them views of one array."""
    flat = model._flat
    is_flat = flat is not None and flat.root() is model and flat.gradients.flags.writeable
    if flat is not None and is_flat:
        clear(flat.gradients)
    for module in parameter_sources(model):
        if not (is_flat and module._flat is flat and module._is_built_in and not module._frozen):
            for _, gradient in module._own_parameters():
                clear(gradient)


def descend(model: ParameterHolder, rate: float) -> None:
    rate = number("learningRate", rate)
    decaying: list[Any] = [x for x in parameter_sources(model) if hasattr(x, "_shrink_used_rows") and not x._frozen]
    for layer in {identity(module.weight): module for module in decaying}.values():
        layer._shrink_used_rows()
    for weight, gradient in trainable(model):
        accumulate(weight, gradient, -rate)


@contextmanager
def descending(model: ParameterHolder, rate: float) -> Iterator[None]:
    """What the block adds to the gradients is taken off the parameters instead."""
    gradients = [gradient for _, gradient in trainable(model)]
    earlier = [copy(gradient) for gradient in gradients]
    for gradient in gradients:
        fill(gradient, 0)
    try:
        yield
        descend(model, rate)
    finally:
        for gradient, kept in zip(gradients, earlier, strict=True):
            copy(kept, gradient)


def clip_gradients(model: ParameterHolder, limit: float) -> float:
    from ...optim import clip_by_norm

    return clip_by_norm([gradient for _, gradient in trainable(model)], limit)


def limit_norms(model: ParameterHolder, of_rows: float | None, of_columns: float | None) -> None:
    limits = [(axis, limit) for axis, limit in [(0, of_rows), (-1, of_columns)] if limit is not None]
    if not all(limit > 0 for _, limit in limits):
        raise ValueError(f"expected norms above 0, or None, got {of_rows} and {of_columns}")
    for weight, _ in trainable(model):
        for axis, limit in limits if weight.ndim > 1 else []:
            slices = weight.swapaxes(0, axis)
            squares = sum_to(elementwise("multiply", slices, slices), (len(slices),) + (1,) * (weight.ndim - 1))
            elementwise(
                "multiply", slices, (limit / np.maximum(np.sqrt(squares), limit)).astype(weight.dtype), out=slices
            )
