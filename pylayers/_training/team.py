"""The processes that train together: one alone, or the ranks of an MPI communicator."""

import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from .._kernels.arrays import empty
from .._runtime.threads import cgroup_cores, get_num_threads, set_num_threads
from .._types import Array
from ..ops._compute import scaled

T = TypeVar("T")


class Team:
    """A single process. Every member of a team must call the same methods in the same order."""

    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Each member's value."""
        return [value]

    def leaders(self, value: T) -> T:
        """The first member's value."""
        return value

    @contextmanager
    def working(self) -> Iterator[None]:
        """The block in which members depend on one another."""
        yield

    @contextmanager
    def preparing(self) -> Iterator[None]:
        """A block without communication. If it raises in one member, it raises in all."""
        yield


class Ranks(Team):
    def __init__(self, comm: Any) -> None:
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self._message: Array | None = None

    def gather(self, value: T) -> list[T]:
        return self.comm.allgather(value)

    def leaders(self, value: T) -> T:
        return self.comm.bcast(value)

    def combine(self, gradients: Array, loss: float, weight: float | None, samples: int) -> tuple[float, int]:
        """Turn the gradient of a share into that of the whole batch, and return that batch's loss and size.

        `weight` is what the criterion divided by, or None if it sums.
        """
        from mpi4py import MPI

        if self._message is None:
            self._message = empty((gradients.size + 3,), gradients.dtype)
        message, factor = self._message, 1 if weight is None else weight
        scaled(gradients, factor, message[:-3])
        message[-3:] = loss * factor, weight or 0, samples
        self.comm.Allreduce(MPI.IN_PLACE, message)
        total, divisor, count = message[-3:].tolist()
        scaled(message[:-3], 1 / (divisor or 1), gradients)
        return total / (divisor or 1), round(count)

    @contextmanager
    def working(self) -> Iterator[None]:
        threads = get_num_threads()
        try:
            set_num_threads(min(threads, self._fair_threads()))
            yield
        except BaseException as error:
            if not getattr(error, "_is_everywhere", False):
                self._abort()
            raise
        finally:
            set_num_threads(None)
            if get_num_threads() != threads:
                set_num_threads(threads)

    @contextmanager
    def preparing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.gather(f"{type(error).__name__}: {error}")
            everywhere(error)
            raise
        for rank, message in enumerate(self.gather(None)):
            if message is not None:
                raise everywhere(RuntimeError(f"rank {rank} failed with {message}"))

    def _fair_threads(self) -> int:
        """This rank's part of the cores that it may run on, given the ranks on its host that may use them too."""
        from mpi4py import MPI

        cores = os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))
        host = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        neighbours = host.allgather(cores)
        host.Free()
        rivals = sum(bool(cores & theirs) for theirs in neighbours)
        return max(1, min(len(cores) // rivals, cgroup_cores() // len(neighbours)))

    def _abort(self) -> None:
        """The others would wait for this rank for ever."""
        print(f"rank {self.rank} failed, which ends the job:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(0.2)  # the launcher drops output that it has not yet passed on
        self.comm.Abort(1)
        os._exit(1)  # MPICH returns, and leaves the killing to its launcher


def team_of(comm: Any) -> Team:
    if comm is not None and not hasattr(comm, "Allreduce"):
        raise TypeError(f"expected comm to be a communicator of mpi4py, got {type(comm).__name__}")
    return Team() if comm is None or comm.Get_size() == 1 else Ranks(comm)


def everywhere(error: Exception) -> Exception:
    """Mark an error that every member raises at the same point, so that it leaves nobody waiting."""
    error._is_everywhere = True  # type: ignore[attr-defined]
    return error
