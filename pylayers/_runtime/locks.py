"""Locks that are safe across a fork.

A forked child has only the thread that forked. A lock that another thread held then would stay held for ever.
"""

import importlib
import os
import threading
import weakref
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
_importing = threading.RLock()


def import_before_fork(name: str) -> ModuleType:
    """Import a module, and make a fork wait for that: the child would hang on Python's lock for a half-loaded one."""
    with _importing:
        return importlib.import_module(name)


def _reset_in_child() -> None:
    _importing.release()
    for lock in list(_locks):
        lock._free_if_orphaned()


os.register_at_fork(before=_importing.acquire, after_in_parent=_importing.release, after_in_child=_reset_in_child)
