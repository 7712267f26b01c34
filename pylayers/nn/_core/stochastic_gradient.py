"""Torch7's simple trainer."""

from collections.abc import Callable, Sequence
from typing import Any

from ..._runtime.random import generator
from .criterion import Criterion
from .module import Module

__all__ = ["StochasticGradient"]


class StochasticGradient:
    """Plain gradient descent, one example at a time. :func:`pylayers.fit` is much faster, and does more.

    Set its attributes, then call :meth:`train`.
    """

    #: The rate of the first pass. Pass ``n``, from the second on, divides it by ``1 + n * learningRateDecay``.
    learningRate = 0.01
    learningRateDecay = 0.0
    #: The number of passes over the data; 0 sets no limit.
    maxIteration = 25
    #: Whether the examples come in a random order, which is the same in every pass.
    shuffleIndices = True
    #: Whether to print each pass's mean loss.
    verbose = True
    #: Called as ``hookExample(trainer, example)`` after each example.
    hookExample: Callable[..., object] | None = None
    #: Called as ``hookIteration(trainer, iteration, loss)`` after each pass.
    hookIteration: Callable[..., object] | None = None

    def __init__(self, module: Module, criterion: Criterion) -> None:
        self.module, self.criterion = module, criterion

    def train(self, dataset: Sequence[Any]) -> list[float]:
        """Train on a sequence of ``(input, target)``. Return the mean loss of each pass."""
        if not len(dataset):
            raise ValueError("StochasticGradient: expected at least one example")
        order = generator().permutation(len(dataset)).tolist() if self.shuffleIndices else range(len(dataset))
        losses: list[float] = []
        while not 0 < self.maxIteration <= len(losses):
            iteration = len(losses) + 1
            rate = self.learningRate / (1 + iteration * self.learningRateDecay if losses else 1)
            losses.append(sum(self._learn(dataset[index], rate) for index in order) / len(dataset))
            if self.hookIteration is not None:
                self.hookIteration(self, iteration, losses[-1])
            if self.verbose:
                print(f"pass {iteration}: mean loss {losses[-1]:.6g}")
        return losses

    def _learn(self, example: Any, rate: float) -> float:
        input, target = example
        output = self.module.forward(input)
        loss = self.criterion.forward(output, target)
        self.module.backwardUpdate(input, self.criterion.backward(output, target), rate)
        if self.hookExample is not None:
            self.hookExample(self, example)
        return loss
