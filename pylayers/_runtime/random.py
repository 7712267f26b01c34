"""The one source of random numbers, for initial weights and for random layers."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from .locks import import_before_fork

_generator: np.random.Generator | None = None  # made on demand, since numpy.random is slow to import
_private: ContextVar[np.random.Generator | Callable[[], np.random.Generator] | None] = ContextVar(
    "private_stream", default=None
)


def manual_seed(seed: int) -> None:
    """Make initial weights and random layers repeatable. NumPy's own global generator is left alone."""
    global _generator
    _generator = import_before_fork("numpy.random").default_rng(seed)


def generator() -> np.random.Generator:
    global _generator
    if (stream := _private.get()) is not None:
        return stream() if callable(stream) else stream
    if _generator is None:
        _generator = import_before_fork("numpy.random").default_rng()
    return _generator


def new_key() -> int:
    """64 bits from which a kernel derives a whole random array."""
    return int(generator().bit_generator.random_raw())


@contextmanager
def private_stream(stream: np.random.Generator | Callable[[], np.random.Generator]) -> Iterator[None]:
    """Inside the block this thread draws from `stream`, and the process's own stays where it is.

    A block that seldom draws passes a function that returns the stream, and so need not import numpy.random.
    """
    token = _private.set(stream)
    try:
        yield
    finally:
        _private.reset(token)


def _renew_lock() -> None:
    """A generator is locked while a thread draws from it, and a forked child does not have that thread.

    The child cannot go on with a copy, since from NumPy 2.5 on copying takes the lock too. So it resets the lock, as
    the standard library does its own.
    """
    if _generator is not None:
        _generator.bit_generator.lock._at_fork_reinit()  # type: ignore[attr-defined]


os.register_at_fork(after_in_child=_renew_lock)
