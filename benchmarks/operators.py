"""Forward plus backward of the five core operators, beside PyTorch's bare kernels, NumPy and a plain copy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import THREADS, Work, measure, report

# How many arrays of the input's size both passes read and write together.
TRAFFIC = {"HardSigmoid": 5, "Abs": 5, "ELU": 5, "Sum(1)": 2, "Sum(2)": 2, "CMulTable": 11}
CASES = {f"{name} {side}x{side}": (name, side) for side in (32, 512, 4096) for name in TRAFFIC}


def arrays(case: str) -> tuple[str, list[np.ndarray], np.ndarray]:
    name, side = CASES[case]
    rng = np.random.default_rng(0)
    inputs = [rng.random((side, side), np.float32) * 6 - 3 for _ in range(3 if name == "CMulTable" else 1)]
    return name, inputs, rng.random(side if name.startswith("Sum") else (side, side), np.float32)


def with_pylayers(case: str) -> Work:
    from pylayers import nn

    name, inputs, dy = arrays(case)
    layer = nn.Sum(int(name[4])) if name.startswith("Sum") else getattr(nn, name)()
    x = inputs if name == "CMulTable" else inputs[0]
    return lambda: (layer.forward(x), layer.backward(x, dy))


def with_torch(case: str) -> Work:
    import torch

    name, inputs, dy = arrays(case)
    (x, *others), dy, aten, functional = (
        map(torch.from_numpy, inputs),
        torch.from_numpy(dy),
        torch.ops.aten,
        torch._C._nn,
    )
    hard_sigmoid_backward, elu_backward = aten.hardsigmoid_backward.default, aten.elu_backward.default

    def product() -> object:
        b, c = others
        first_two, scaled = x * b, dy * c
        return first_two * c, scaled * b, scaled * x, dy * first_two

    return {
        "HardSigmoid": lambda: (functional.hardsigmoid(x), hard_sigmoid_backward(dy, x)),
        "Abs": lambda: (x.abs(), x.sgn().mul_(dy)),
        "ELU": lambda: elu_backward(dy, 1, 1, 1, True, functional.elu(x)),
        "Sum(1)": lambda: (x.sum(0), dy.expand_as(x).contiguous()),
        "Sum(2)": lambda: (x.sum(1), dy.unsqueeze(1).expand_as(x).contiguous()),
        "CMulTable": product,
    }[name]


def with_numpy(case: str) -> Work:
    name, (x, *others), dy = arrays(case)
    y, dx, db, dc = (np.empty_like(x) for _ in range(4))
    mask, sums = np.empty(x.shape, bool), np.empty_like(dy)

    def hard_sigmoid() -> None:
        np.add(np.multiply(x, 0.2, out=y), 0.5, out=y).clip(0, 1, out=y)
        np.less_equal(np.abs(x, out=dx), 2.5, out=mask)
        np.multiply(np.multiply(dy, 0.2, out=dx), mask, out=dx)

    def elu() -> None:
        np.maximum(np.expm1(np.minimum(x, 0, out=y), out=y), x, out=y)
        np.multiply(np.add(np.minimum(y, 0, out=dx), 1, out=dx), dy, out=dx)

    def product() -> None:
        b, c = others
        np.multiply(np.multiply(x, b, out=dc), c, out=y)
        np.multiply(dc, dy, out=dc)
        np.multiply(np.multiply(dy, c, out=db), b, out=dx)
        np.multiply(db, x, out=db)

    return {
        "HardSigmoid": hard_sigmoid,
        "Abs": lambda: (np.abs(x, out=y), np.multiply(np.sign(x, out=dx), dy, out=dx)),
        "ELU": elu,
        "Sum(1)": lambda: (np.add.reduce(x, 0, out=sums), np.copyto(dx, dy)),
        "Sum(2)": lambda: (np.add.reduce(x, 1, out=sums), np.copyto(dx, dy[:, None])),
        "CMulTable": product,
    }[name]


def with_copy(case: str) -> Work | None:
    """Two threads that read and write as many bytes as the operator must."""
    name, side = CASES[case]
    if side < 4096:
        return None
    source, target = np.ones((2, THREADS, side * side * TRAFFIC[name] // 2 // THREADS), np.float32)
    pool = ThreadPoolExecutor(THREADS)
    return lambda: list(pool.map(np.copyto, target, source))


if __name__ == "__main__":
    times = measure(CASES, {"pylayers": with_pylayers, "PyTorch": with_torch, "NumPy": with_numpy, "copy": with_copy})
    report("Core operators", times, ["PyTorch", "NumPy"])
    report("Small operators against PyTorch", {k: v for k, v in times.items() if "32x32" in k}, ["PyTorch"])
    report("Large operators against a copy", {k: v for k, v in times.items() if "copy" in v}, ["copy"])
