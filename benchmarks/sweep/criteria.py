from collections.abc import Callable
from typing import Any

import numpy as np

SCORES, PAIRS = (256, 1000), (1024, 256)


def chances(rng: np.random.Generator) -> np.ndarray:
    return rng.uniform(0.01, 0.99, SCORES)


def signs(shape: int | tuple[int, ...]) -> Callable:
    return lambda rng: rng.choice([-1.0, 1.0], shape)


def labels(classes: int, shape: int | tuple[int, ...]) -> Callable:
    return lambda rng: rng.integers(0, classes, shape)


def five_labels(rng: np.random.Generator) -> np.ndarray:
    return np.where(np.arange(SCORES[1]) < 5, rng.integers(0, SCORES[1], SCORES), -1)


CLASSES, PIXELS = [SCORES, labels(1000, 256)], [(8, 21, 64, 64), labels(21, (8, 64, 64))]

CASES = {
    name: (inputs, lambda nn, name=name: getattr(nn, name)(), lambda torch, peer=peer: getattr(torch.nn, peer)())
    for name, peer, inputs in [
        ("AbsCriterion", "L1Loss", [SCORES, SCORES]),
        ("BCECriterion", "BCELoss", [chances, chances]),
        ("BCEWithLogitsCriterion", "BCEWithLogitsLoss", [SCORES, chances]),
        ("CosineEmbeddingCriterion", "CosineEmbeddingLoss", [PAIRS, PAIRS, signs(1024)]),
        ("HingeEmbeddingCriterion", "HingeEmbeddingLoss", [(4096,), signs(4096)]),
        ("HuberCriterion", "HuberLoss", [SCORES, SCORES]),
        ("MarginRankingCriterion", "MarginRankingLoss", [(4096,), (4096,), signs(4096)]),
        ("MSECriterion", "MSELoss", [SCORES, SCORES]),
        ("MultiLabelSoftMarginCriterion", "BCEWithLogitsLoss", [SCORES, chances]),
        ("SmoothL1Criterion", "SmoothL1Loss", [SCORES, SCORES]),
        ("SoftMarginCriterion", "SoftMarginLoss", [SCORES, signs(SCORES)]),
    ]
}
CASES |= {
    name: (
        inputs,
        lambda nn, name=name: getattr(nn, name)(zeroBased=True),
        lambda torch, peer=peer: getattr(torch.nn, peer)(),
    )
    for name, peer, inputs in [
        ("ClassNLLCriterion", "NLLLoss", CLASSES),
        ("CrossEntropyCriterion", "CrossEntropyLoss", CLASSES),
        ("MultiLabelMarginCriterion", "MultiLabelMarginLoss", [SCORES, five_labels]),
        ("MultiMarginCriterion", "MultiMarginLoss", CLASSES),
        ("SoftmaxWithCriterion", "CrossEntropyLoss", PIXELS),
    ]
}
CASES["SpatialClassNLLCriterion"] = (
    PIXELS,
    lambda nn: nn.SpatialClassNLLCriterion(zeroBased=True),
    lambda torch: lambda x, target: torch.nn.functional.nll_loss(x.contiguous(), target),  # it takes no other order
)
CASES["DistKLDivCriterion"] = (
    [SCORES, chances],
    lambda nn: nn.DistKLDivCriterion(sizeAverage=False),
    lambda torch: torch.nn.KLDivLoss(reduction="sum"),
)
CASES["PoissonCriterion"] = (
    [chances, chances],
    lambda nn: nn.PoissonCriterion(),
    lambda torch: torch.nn.PoissonNLLLoss(log_input=False),
)
CASES["GaussianCriterion"] = (
    [chances, chances, SCORES],
    lambda nn: nn.GaussianCriterion(),
    lambda torch: (
        lambda mean, variance, target: torch.nn.functional.gaussian_nll_loss(mean, target, variance, reduction="sum")
    ),
)
CASES["CrossEntropyCriterion smoothed"] = (
    CLASSES,
    lambda nn: nn.CrossEntropyCriterion(zeroBased=True, labelSmoothing=0.1),
    lambda torch: torch.nn.CrossEntropyLoss(label_smoothing=0.1),
)
CASES["CrossEntropyCriterion of probabilities"] = (
    [SCORES, chances],
    lambda nn: nn.CrossEntropyCriterion(),
    lambda torch: torch.nn.CrossEntropyLoss(),
)


def torch_ctc(torch: Any) -> Callable:
    def loss(x: Any, target: Any) -> Any:
        lengths = [x.shape[1]] * len(x), [target.shape[1]] * len(x)
        return torch.nn.functional.ctc_loss(x.log_softmax(2).transpose(0, 1), target, *lengths)

    return loss


CASES["CTCCriterion"] = (
    [(32, 200, 40), lambda rng: rng.integers(1, 40, (32, 50))],
    lambda nn: nn.CTCCriterion(zeroBased=True),
    torch_ctc,
)
