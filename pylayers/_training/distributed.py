"""The processes that train together: one alone, or the ranks of an MPI communicator."""

import os
import pickle
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from .._kernels.arrays import empty
from .._runtime.threads import cgroup_cores, get_num_threads, set_num_threads, usable_cores
from .._types import Array
from ..ops._compute import copy, scaled

T = TypeVar("T")

# MPI counts a message's bytes in 31 bits, and each message is copied on its way, so a large value goes in pieces.
_BYTES_IN_A_MESSAGE = 64 << 20
# A launcher drops the output that it has not passed on by the time of an abort.
_SECONDS_TO_FLUSH = 0.2


class ProcessGroup:
    """A group of one process. The methods are collective: every rank must call the same ones in the same order."""

    rank, size = 0, 1

    def allgather(self, value: T) -> list[T]:
        """Each rank's value."""
        return [value]

    def broadcast(self, value: T, root: int = 0) -> T:
        """The value of the rank `root`, which may be of any size."""
        return value

    def allgather_large(self, value: T) -> list[T]:
        """As `allgather`, in more messages and for values of any size."""
        return [self.broadcast(value, root) for root in range(self.size)]

    def sum_in_place(self, array: Array) -> None:
        """Replace the array by its sum over the ranks."""

    def reduce_gradients(self, gradients: Array, total: float, divisor: float, samples: int) -> tuple[float, int]:
        """Turn the gradient of this rank's `total` into that of all ranks' loss. Return that loss, and their samples.

        The `divisor` is 0 for a loss that is a plain sum.
        """
        scaled(gradients, 1 / (divisor or 1), gradients)
        return total / (divisor or 1), samples

    @contextmanager
    def collective_section(self) -> Iterator[None]:
        """A block in which ranks wait for one another. An error that is not `collective` aborts the job."""
        yield

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        """A block without communication. If it raises on one rank, it raises on all."""
        yield


class MPIGroup(ProcessGroup):
    """The ranks of a communicator of mpi4py."""

    def __init__(self, comm: Any) -> None:
        self.comm, self.rank, self.size = comm, comm.Get_rank(), comm.Get_size()
        self._message: Array | None = None

    def allgather(self, value: T) -> list[T]:
        return self.comm.allgather(value)

    def broadcast(self, value: T, root: int = 0) -> T:
        data = pickle.dumps(value, pickle.HIGHEST_PROTOCOL) if self.rank == root else b""
        received = bytearray()
        for start in range(0, self.comm.bcast(len(data), root), _BYTES_IN_A_MESSAGE):
            piece = self.comm.bcast(data[start : start + _BYTES_IN_A_MESSAGE], root)
            if self.rank != root:
                received += piece
        return value if self.rank == root else pickle.loads(received)

    def sum_in_place(self, array: Array) -> None:
        from mpi4py import MPI

        self.comm.Allreduce(MPI.IN_PLACE, array)

    def reduce_gradients(self, gradients: Array, total: float, divisor: float, samples: int) -> tuple[float, int]:
        if self._message is None:
            self._message = empty((gradients.size + 3,), gradients.dtype)
        message = self._message
        copy(gradients, message[:-3])
        message[-3:] = total, divisor, samples
        self.sum_in_place(message)
        total, divisor, count = message[-3:].tolist()
        scaled(message[:-3], 1 / (divisor or 1), gradients)
        return total / (divisor or 1), round(count)

    @contextmanager
    def collective_section(self) -> Iterator[None]:
        threads = get_num_threads()
        try:
            set_num_threads(min(threads, self._share_of_cores()))
            yield
        except BaseException as error:
            if not getattr(error, "_is_collective", False):
                self._abort()
            raise
        finally:
            set_num_threads(None)
            if get_num_threads() != threads:
                set_num_threads(threads)

    @contextmanager
    def sharing_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.allgather(f"{type(error).__name__}: {error}")
            collective(error)
            raise
        for rank, message in enumerate(self.allgather(None)):
            if message is not None:
                raise collective(RuntimeError(f"rank {rank} failed with {message}"))

    def _share_of_cores(self) -> int:
        """This rank's part of the cores that it may run on, given the ranks on its host that may use them too."""
        from mpi4py import MPI

        cores = os.sched_getaffinity(0) if sys.platform == "linux" else set(range(os.cpu_count() or 1))
        host = self.comm.Split_type(MPI.COMM_TYPE_SHARED)
        neighbours = host.allgather(cores)
        host.Free()
        sharers = sum(bool(cores & theirs) for theirs in neighbours)
        # With OMP_PLACES or OMP_PROC_BIND, OpenMP has pinned this thread to a small part of the process's cores.
        return max(1, min(max(len(cores), usable_cores()) // sharers, cgroup_cores() // len(neighbours)))

    def _abort(self) -> None:
        """End the whole job, since the other ranks would wait for this one for ever."""
        print(f"rank {self.rank} failed, which ends the job:\n{traceback.format_exc()}", file=sys.stderr, flush=True)
        sys.stdout.flush()
        time.sleep(_SECONDS_TO_FLUSH)
        self.comm.Abort(1)
        os._exit(1)  # MPICH returns, and leaves the killing to its launcher


def process_group(comm: Any) -> ProcessGroup:
    if comm is not None and not hasattr(comm, "Allreduce"):
        raise TypeError(f"expected comm to be a communicator of mpi4py, got {type(comm).__name__}")
    return ProcessGroup() if comm is None or comm.Get_size() == 1 else MPIGroup(comm)


def collective(error: Exception) -> Exception:
    """Mark an error that every rank raises at the same point. None is left waiting, so it needs no abort."""
    error._is_collective = True  # type: ignore[attr-defined]
    return error
