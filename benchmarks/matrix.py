"""The matrix product, as Linear's forward pass without a bias, beside the same product in NumPy's OpenBLAS."""

import numpy as np
from harness import Work, measure, report

SHAPES = [(n, n, n) for n in (64, 100, 128, 255, 512, 1001, 2048)] + [(64, 2048, 300), (1999, 65, 777), (1, 1024, 1024)]
CASES = {f"{m}x{k}x{n} {dtype}": (m, k, n, dtype) for dtype in ("float32", "float64") for m, k, n in SHAPES}


def with_pylayers(case: str) -> Work:
    import pylayers

    m, k, n, dtype = CASES[case]
    pylayers.set_default_dtype(dtype)
    layer, x = pylayers.nn.Linear(k, n, bias=False), np.random.default_rng(0).random((m, k), dtype)
    return lambda: layer.forward(x)


def with_numpy(case: str) -> Work:
    m, k, n, dtype = CASES[case]
    rng = np.random.default_rng(0)
    x, weight, y = rng.random((m, k), dtype), rng.random((n, k), dtype), np.empty((m, n), dtype)
    return lambda: np.matmul(x, weight.T, out=y)


if __name__ == "__main__":
    report("Matrix product", measure(CASES, {"pylayers": with_pylayers, "OpenBLAS": with_numpy}), ["OpenBLAS"])
