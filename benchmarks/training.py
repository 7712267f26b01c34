"""One training step in each library: cross-entropy, and SGD with momentum."""

from typing import Any

import numpy as np
from harness import Work

CLASSES = 10


def batch(shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape, np.float32), rng.integers(0, CLASSES, shape[0])


def pylayers_step(model: Any, shape: tuple[int, ...]) -> Work:
    return pylayers_step_on(model, *batch(shape))


def pylayers_step_on(model: Any, x: Any, labels: np.ndarray) -> Work:
    from pylayers import nn, optim

    loss = nn.CrossEntropyCriterion(zeroBased=True)
    weights, gradients = model.getParameters()
    sgd = optim.SGD(learningRate=1e-4, momentum=0.9, dampening=0)

    def step() -> None:
        model.zeroGradParameters()
        scores = model.forward(x)
        loss.forward(scores, labels)
        model.backward(x, loss.backward(scores, labels), propagateBack=False)
        sgd.step(weights, gradients)

    return step


def torch_step(model: Any, shape: tuple[int, ...], channels_last: bool = False) -> Work:
    import torch

    x, labels = map(torch.from_numpy, batch(shape))
    if channels_last:
        model, x = model.to(memory_format=torch.channels_last), x.contiguous(memory_format=torch.channels_last)
    sgd = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9, fused=True)

    def step() -> None:
        sgd.zero_grad()
        torch.nn.functional.cross_entropy(model(x), labels).backward()
        sgd.step()

    return step
