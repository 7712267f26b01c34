"""The number of threads, and how OpenMP is set up: idle workers spin briefly, and none lives across a fork."""

import ctypes
import importlib
import math
import operator
import os
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING

MAX_THREADS = 1024
# By default an idle worker spins for milliseconds, and starves whatever else wants its core.
# This is just long enough that it stays awake between the kernels of a training step.
_SHORT_WAIT = {"GOMP_SPINCOUNT": "10000", "KMP_BLOCKTIME": "0"}
# Importing scikit-learn turns this off, and LLVM's OpenMP then hangs in a forked child.
_FORK_SAFETY = {"KMP_INIT_AT_FORK": "TRUE"}
_OMP_PAUSE_SOFT = 1  # from omp.h


def _load_openmp() -> object:
    """OpenMP reads the environment once, as it loads, so ours is there for that moment alone."""
    users_choice = any(name in os.environ for name in ("OMP_WAIT_POLICY", *_SHORT_WAIT))
    ours = _FORK_SAFETY | ({} if users_choice else _SHORT_WAIT)
    theirs = {name: os.environ[name] for name in ours if name in os.environ}
    os.environ.update(ours)
    try:
        return importlib.import_module("pylayers._kernels.threads")
    finally:
        for name in ours:
            del os.environ[name]
        os.environ.update(theirs)


if TYPE_CHECKING:
    from .._kernels import threads as _team
else:
    _team = _load_openmp()


def _words(*path: str) -> list[str]:
    try:
        with open(os.path.join(*path)) as file:
            return file.read().split()
    except OSError:
        return []


def _cgroup_folders(root: str, membership: str) -> Iterator[str]:
    """The folders of this process's CPU cgroup and of its ancestors, any of which may hold a limit."""
    for line in [*_words(membership), "0::/", "0:cpu:/"]:
        _, controllers, path = [*line.split(":", 2), "", ""][:3]
        if controllers and "cpu" not in controllers.split(","):
            continue
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts) + 1):
            yield os.path.join(root, "cpu" if controllers else "", *parts[:depth])


def cgroup_cores(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """How many cores the cgroup quota pays for, in either version of cgroups."""
    cores = MAX_THREADS
    for folder in set(_cgroup_folders(root, membership)):
        limit = _words(folder, "cpu.max") or _words(folder, "cpu.cfs_quota_us") + _words(folder, "cpu.cfs_period_us")
        if len(limit) == 2 and all(word.isdigit() and int(word) for word in limit):
            cores = min(cores, math.ceil(int(limit[0]) / int(limit[1])))
    return cores


def usable_cores() -> int:
    """How many cores the process may run on, even where OpenMP has pinned the calling thread to one."""
    return _team.count_usable_cores()


def get_num_threads() -> int:
    """The most threads that a layer called from this thread will use."""
    return _team.get_count()


def set_num_threads(count: int | None) -> None:
    """Use `count` threads, in the whole process. Results do not depend on it.

    ``None`` restores the default: ``OMP_NUM_THREADS`` if it is set, or else as many threads as the CPU affinity and
    the cgroup quota allow.
    """
    if count is not None and not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"expected between 1 and {MAX_THREADS} threads, got {count}")
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    _team.set_count(count or 0, min(int(outermost), MAX_THREADS) if outermost.isdecimal() else 0)


def _stop_workers() -> None:
    """A forked child would wait for ever for the workers that its parent had.

    A wheel brings its own OpenMP. But PyTorch makes its copy visible to the whole process, and the kernels that are
    first used after that run on PyTorch's, so its workers must stop too.
    """
    _team.prepare_for_fork()
    process = ctypes.CDLL(None)
    if hasattr(process, "omp_pause_resource_all") and not hasattr(process, "__kmpc_fork_call"):  # LLVM's needs no help
        process.omp_pause_resource_all(_OMP_PAUSE_SOFT)


has_openmp = _team.has_openmp
if not has_openmp:
    warnings.warn("pylayers was built without OpenMP and runs on one thread", RuntimeWarning, stacklevel=2)
_team.set_quota(cgroup_cores())
set_num_threads(None)
os.register_at_fork(before=_stop_workers)
