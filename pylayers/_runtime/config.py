"""Settings and reports for the whole process."""

from typing import Any

import numpy as np

from .._kernels import arrays, memory
from . import dispatch, threads


def get_default_dtype() -> np.dtype[Any]:
    """The type of new parameters, and the type that integer input becomes."""
    return arrays.get_default_dtype()


def set_default_dtype(dtype: Any) -> None:
    """Make new parameters float32, as they are to begin with, or float64."""
    if dtype is None or np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"expected float32 or float64, got {dtype!r}")
    arrays.set_default_dtype(np.dtype(dtype))


def memory_usage() -> dict[str, int]:
    """The bytes of the memory pool: ``"used"`` by live arrays, and ``"cached"`` for the next ones."""
    used, cached = memory.usage()
    return {"used": used, "cached": cached}


def release_memory() -> None:
    """Give the pool's cached memory back to the operating system."""
    memory.release_idle()


def show_config() -> None:
    """Print the instruction set, the threads and the default type in use."""
    print(f"instruction set: {dispatch.instruction_set} (available: {', '.join(dispatch.available)})")
    print(f"threads: {threads.get_num_threads()}" + ("" if threads.has_openmp else " (built without OpenMP)"))
    print(f"default dtype: {get_default_dtype()}")
