"""What every layer runs on: the choice of kernels, threads, memory and random numbers."""

from . import threads  # noqa: F401  # it must be the first to load OpenMP
