"""The one source of random numbers, for initial weights and for random layers."""

from __future__ import annotations

import numpy as np

_generator: np.random.Generator | None = None  # made on demand, since numpy.random is slow to import


def manual_seed(seed: int) -> None:
    """Make initial weights and random layers repeatable. NumPy's own global generator is left alone."""
    global _generator
    _generator = np.random.default_rng(seed)


def generator() -> np.random.Generator:
    global _generator
    if _generator is None:
        _generator = np.random.default_rng()
    return _generator


def new_key() -> int:
    """64 bits from which a kernel derives a whole random array."""
    return int(generator().bit_generator.random_raw())
