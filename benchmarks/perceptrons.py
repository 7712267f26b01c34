"""One training step of perceptrons with ELU, beside PyTorch with fused SGD."""

from itertools import pairwise

from harness import Work, measure, report
from training import pylayers_step, torch_step

SIZES = [((784, 256, 256, 10), 64), ((64, 32, 10), 16), ((1024, 1024, 1024, 10), 256)]
AWKWARD = [((500, 300, 100, 10), 50), ((1000, 900, 1100, 10), 200)]
CASES = {f"{'-'.join(map(str, widths))}, batch {batch}": (widths, batch) for widths, batch in SIZES + AWKWARD}


def layers(nn: object, widths: tuple[int, ...]) -> object:
    return nn.Sequential(
        *[layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ELU(inplace=True))][:-1]
    )


def with_pylayers(case: str) -> Work:
    from pylayers import nn

    widths, batch = CASES[case]
    return pylayers_step(layers(nn, widths), (batch, widths[0]))


def with_torch(case: str) -> Work:
    from torch import nn

    widths, batch = CASES[case]
    return torch_step(layers(nn, widths), (batch, widths[0]))


if __name__ == "__main__":
    times = measure(CASES, {"pylayers": with_pylayers, "PyTorch": with_torch})
    report("Perceptron training", {k: v for k, v in times.items() if CASES[k] in SIZES}, ["PyTorch"])
    report("Perceptron training, awkward sizes", {k: v for k, v in times.items() if CASES[k] in AWKWARD}, ["PyTorch"])
