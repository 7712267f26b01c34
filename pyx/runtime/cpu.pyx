"""Which instruction sets this processor and its operating system support."""

cdef extern from "cpu.h":
    bint HAS_V3, HAS_V4


def instruction_sets():
    """The fastest comes first."""
    if not HAS_V3:
        return ["baseline"]
    return (["x86-64-v4"] if HAS_V4 else []) + ["x86-64-v3", "baseline", "x86-64-v3-wide"]
