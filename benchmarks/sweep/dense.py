from collections.abc import Callable
from typing import Any

import numpy as np

HIDDEN = (256, 2048)
IMAGES = (32, 64, 28, 28)


def words(rng: np.random.Generator) -> np.ndarray:
    """From 0, with frequencies that fall off as in text."""
    return np.minimum(rng.zipf(1.1, (64, 128)) - 1, rng.integers(0, 20000, (64, 128)))


def with_parameters(function: Callable, *shapes: tuple[int, ...]) -> Callable:
    """A PyTorch module that computes function(torch, x, *parameters)."""

    def make(torch: Any) -> Any:
        class Layer(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.weights = torch.nn.ParameterList(torch.randn(shape) for shape in shapes)

            def forward(self, x: Any) -> Any:
                return function(torch, x, *self.weights)

        return Layer()

    return make


def cosines(torch: Any, x: Any, weight: Any) -> Any:
    return torch.nn.functional.normalize(x) @ torch.nn.functional.normalize(weight).T


CASES = {
    "LookupTable": (
        words,
        lambda nn: nn.LookupTable(20000, 256, zeroBased=True),
        lambda torch: torch.nn.Embedding(20000, 256),
    ),
    "LookupTable, small": (
        lambda rng: rng.integers(0, 100, (64, 128)),
        lambda nn: nn.LookupTable(100, 64, zeroBased=True),
        lambda torch: torch.nn.Embedding(100, 64),
    ),
    "Linear": ((256, 1024), lambda nn: nn.Linear(1024, 512), lambda torch: torch.nn.Linear(1024, 512)),
    "LinearWeightNorm": (
        (128, 1024),
        lambda nn: nn.LinearWeightNorm(1024, 512),
        lambda torch: torch.nn.utils.parametrizations.weight_norm(torch.nn.Linear(1024, 512)),
    ),
    "Bilinear": ([(128, 64)] * 2, lambda nn: nn.Bilinear(64, 64, 32), lambda torch: torch.nn.Bilinear(64, 64, 32)),
    "MM": ([(256, 512), (512, 384)], lambda nn: nn.MM(), lambda torch: torch.mm),
    "MM, batch": ([(32, 128, 64)] * 2, lambda nn: nn.MM(False, True), lambda torch: lambda a, b: torch.bmm(a, b.mT)),
    "MV": ([(1024, 1024), (1024,)], lambda nn: nn.MV(), lambda torch: torch.mv),
    "MV, batch": (
        [(64, 100, 256), (64, 256)],
        lambda nn: nn.MV(),
        lambda torch: lambda a, b: torch.bmm(a, b[:, :, None]),
    ),
    "DotProduct": ([(1024, 256)] * 2, lambda nn: nn.DotProduct(), lambda torch: torch.linalg.vecdot),
    "CosineDistance": ([(1024, 256)] * 2, lambda nn: nn.CosineDistance(), lambda torch: torch.nn.CosineSimilarity()),
    "PairwiseDistance": (
        [(1024, 256)] * 2,
        lambda nn: nn.PairwiseDistance(),
        lambda torch: torch.nn.PairwiseDistance(),
    ),
    "Cosine": ((256, 512), lambda nn: nn.Cosine(512, 256), with_parameters(cosines, (256, 512))),
    "Euclidean": (
        (256, 256),
        lambda nn: nn.Euclidean(256, 128),
        with_parameters(lambda torch, x, w: torch.cdist(x, w), (128, 256)),
    ),
    "Add": (HIDDEN, lambda nn: nn.Add(2048), with_parameters(lambda _, x, b: x + b, (2048,))),
    "Mul": (HIDDEN, lambda nn: nn.Mul(), with_parameters(lambda _, x, w: x * w, (1,))),
    "CAdd": (IMAGES, lambda nn: nn.CAdd(64, 1, 1), with_parameters(lambda _, x, b: x + b, (64, 1, 1))),
    "CMul": (HIDDEN, lambda nn: nn.CMul(2048), with_parameters(lambda _, x, w: x * w, (2048,))),
    "Scale": (
        IMAGES,
        lambda nn: nn.Scale([64, 1, 1]),
        with_parameters(lambda torch, x, w, b: torch.addcmul(b, x, w), (64, 1, 1), (64, 1, 1)),
    ),
}
