"""Locks that are safe across a fork.

A forked child has only the thread that forked. A lock that another thread held then would stay held for ever.
"""

import importlib
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class ForkSafeLock:
    """A re-entrant lock, for a `with` block, that a forked child finds free unless the forking thread held it.

    The fork does not wait, so the child may see the holder's work half done: publish results in one last assignment.
    A copy or a pickle is a new, free lock.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def _free_if_orphaned(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()


_locks: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
_importers: list[int] = []  # the threads that are inside `delaying_fork`
_importers_changed = threading.Condition()


@contextmanager
def delaying_fork() -> Iterator[None]:
    """A fork waits for this block. Put imports on demand in one: a child would hang on a half-loaded module's lock.

    Several threads may be inside at once. If they took turns, that could deadlock with Python's locks on the modules.
    """
    with _importers_changed:
        _importers.append(threading.get_ident())
    try:
        yield
    finally:
        with _importers_changed:
            _importers.remove(threading.get_ident())
            _importers_changed.notify_all()


def import_before_fork(name: str, package: str | None = None) -> ModuleType:
    with delaying_fork():
        return importlib.import_module(name, package)


def _wait_for_imports() -> None:
    _importers_changed.acquire()
    _importers_changed.wait_for(lambda: set(_importers) <= {threading.get_ident()})


def _reset_in_child() -> None:
    _importers_changed.release()
    for lock in list(_locks):
        lock._free_if_orphaned()


os.register_at_fork(
    before=_wait_for_imports, after_in_parent=_importers_changed.release, after_in_child=_reset_in_child
)
