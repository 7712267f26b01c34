"""The matrix product, as Linear's forward pass without a bias, beside the same product in OpenBLAS and PyTorch.

Predictor's time is shown too, though no ratio counts it: it has packed the weight beforehand.
"""

from typing import Any

import numpy as np
from harness import Work, measure, report

SQUARE = [(n, n, n) for n in (64, 100, 128, 255, 512, 1001, 2048)]
TALL = [(1999, 65, 777), (2016, 384, 1536), (2016, 1536, 384)]
FLAT = [(64, 2048, 300), (1, 1024, 1024), (8, 768, 3072), (32, 1536, 384)]
CASES = {f"{m}x{k}x{n} {t}": (m, k, n, t) for t in ("float32", "float64") for m, k, n in SQUARE + TALL + FLAT}


def operands(case: str) -> tuple[Any, Any, Any]:
    """The input, the weight, and memory for the result."""
    m, k, n, dtype = CASES[case]
    rng = np.random.default_rng(0)
    return rng.random((m, k), dtype), rng.random((n, k), dtype), np.empty((m, n), dtype)


def layer_and_input(case: str) -> tuple[Any, Any]:
    import pylayers

    x, weight, _ = operands(case)
    pylayers.set_default_dtype(x.dtype)
    return pylayers.nn.Linear(weight.shape[1], len(weight), bias=False), x


def with_pylayers(case: str) -> Work:
    layer, x = layer_and_input(case)
    return lambda: layer.forward(x)


def with_predictor(case: str) -> Work:
    import pylayers

    layer, x = layer_and_input(case)
    predictor = pylayers.Predictor(layer)
    return lambda: predictor(x)


def with_numpy(case: str) -> Work:
    x, weight, y = operands(case)
    return lambda: np.matmul(x, weight.T, out=y)


def with_torch(case: str) -> Work:
    import torch

    x, weight, y = (torch.tensor(array) for array in operands(case))
    transposed = weight.T
    return lambda: torch.mm(x, transposed, out=y)


if __name__ == "__main__":
    libraries = {"pylayers": with_pylayers, "Predictor": with_predictor, "OpenBLAS": with_numpy, "PyTorch": with_torch}
    report("Matrix product", measure(CASES, libraries), ["OpenBLAS", "PyTorch"])
