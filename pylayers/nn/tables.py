"""Connection tables for :class:`SpatialConvolutionMap`: rows of (input plane, output plane), counted from 1."""

import numpy as np

from .._runtime.random import generator
from .._types import Array
from ._core.arguments import whole

__all__ = ["full", "oneToOne", "random"]


def _table(sources: Array) -> Array:
    """From the input planes, counted from 0, that each output plane reads."""
    return np.stack([sources.ravel(), np.arange(sources.size) // sources.shape[1]], 1) + 1


def full(nin: int, nout: int) -> Array:
    """Every input plane to every output plane."""
    return _table(np.tile(np.arange(whole("nin", nin, 1)), (whole("nout", nout, 1), 1)))


def oneToOne(n: int) -> Array:
    """Each plane to the plane of the same number."""
    return _table(np.arange(whole("n", n, 1))[:, None])


def random(nin: int, nout: int, nto: int) -> Array:
    """`nto` different input planes to each output plane, dealt from shuffled decks so that all are used evenly."""
    nin, nout, nto = whole("nin", nin, 1), whole("nout", nout, 1), whole("nto", nto, 1)
    if nto > nin:
        raise ValueError(f"expected nto of at most the {nin} input planes, got {nto}")
    hands = nin // nto
    decks = [generator().permutation(nin)[: hands * nto] for _ in range(-(-nout // hands))]
    return _table(np.concatenate(decks).reshape(-1, nto)[:nout])
