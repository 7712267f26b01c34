"""Which instruction sets this processor and its operating system support."""

cdef extern from *:
    """
    #ifdef __x86_64__
    #define HAS(feature) __builtin_cpu_supports(feature)
    #else
    #define HAS(feature) 0
    #endif
    #define HAS_V3 (HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))
    #define HAS_V4 (HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512cd"))
    """
    bint HAS_V3, HAS_V4


def instruction_sets():
    """The fastest comes first."""
    if not HAS_V3:
        return ["baseline"]
    return (["x86-64-v4"] if HAS_V4 else []) + ["x86-64-v3", "baseline", "x86-64-v3-wide"]
