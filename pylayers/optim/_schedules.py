"""Schedules: functions from the number of steps taken to a factor on the learning rate."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .._hints import checks_constructor_keywords
from ._optimizer import in_range

__all__ = [
    "CosineDecay",
    "ExponentialDecay",
    "LinearWarmup",
    "OneCycle",
    "PolynomialDecay",
    "ReduceOnPlateau",
    "StepDecay",
]


@checks_constructor_keywords
@dataclass
class ExponentialDecay:
    """``factor ** (step / every)``"""

    every: float
    factor: float = 0.1

    def __post_init__(self) -> None:
        in_range("every", self.every, 1)
        in_range("factor", self.factor)

    def __call__(self, step: int) -> float:
        return self.factor ** (step / self.every)


class StepDecay(ExponentialDecay):
    """``factor ** (step // every)``"""

    def __call__(self, step: int) -> float:
        return self.factor ** (step // self.every)


@checks_constructor_keywords
@dataclass
class PolynomialDecay:
    """From 1 to `final` as ``(1 - step / steps) ** power`` goes from 1 to 0, and `final` from then on."""

    steps: int
    power: float = 1
    final: float = 0

    def __post_init__(self) -> None:
        in_range("steps", self.steps, 1)
        in_range("power", self.power)
        in_range("final", self.final)

    def __call__(self, step: int) -> float:
        return self.final + (1 - self.final) * max(1 - step / self.steps, 0) ** self.power


@checks_constructor_keywords
@dataclass
class CosineDecay:
    """From 1 to `final` in `steps` steps along half a wave of the cosine, and `final` from then on."""

    steps: int
    final: float = 0

    def __post_init__(self) -> None:
        in_range("steps", self.steps, 1)
        in_range("final", self.final)

    def __call__(self, step: int) -> float:
        return _along_cosine(1, self.final, min(step / self.steps, 1))


@checks_constructor_keywords
@dataclass
class OneCycle:
    """From `initial` up to 1 over the fraction `warmup` of `steps` steps, then down to `final`, each along a cosine.

    The optimiser's learning rate is the peak. Without `steps`, :func:`pylayers.fit` takes the length of its run. It is
    PyTorch's ``OneCycleLR`` with ``cycle_momentum=False``.

    >>> [round(optim.OneCycle(6, warmup=0.5)(step), 2) for step in range(6)]
    [0.04, 0.52, 1.0, 0.75, 0.25, 0.0]
    """

    steps: int | None = None
    warmup: float = 0.3
    initial: float = 0.04
    final: float = 4e-6

    def __post_init__(self) -> None:
        if self.steps is not None:
            in_range("steps", self.steps, 1)
        in_range("warmup", self.warmup, 0, 1)
        in_range("initial", self.initial)
        in_range("final", self.final)

    def __call__(self, step: int) -> float:
        if self.steps is None:
            raise ValueError("OneCycle needs steps, unless it is the schedule of a call of fit whose length is known")
        peak, last = max(self.warmup * self.steps - 1, 0), self.steps - 1
        if step < peak:
            return _along_cosine(self.initial, 1, step / peak)
        return _along_cosine(1, self.final, min((step - peak) / (last - peak or 1), 1))


def _along_cosine(start: float, end: float, fraction: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * fraction)) / 2


@checks_constructor_keywords
@dataclass
class LinearWarmup:
    """Rises evenly to 1 over the first `steps` steps. The schedule `then` takes over, counting from 0.

    >>> schedule = optim.LinearWarmup(2, then=optim.PolynomialDecay(4))
    >>> [schedule(step) for step in range(6)]
    [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]
    """

    steps: int
    then: Callable[[int], float] | None = None

    def __post_init__(self) -> None:
        in_range("steps", self.steps)
        if self.then is not None and not callable(self.then):
            raise TypeError(f"expected then to be a schedule, got {self.then!r:.60}")

    def __call__(self, step: int) -> float:
        if step < self.steps:
            return (step + 1) / self.steps
        return 1.0 if self.then is None else self.then(step - self.steps)


@checks_constructor_keywords
@dataclass
class ReduceOnPlateau:
    """Multiplies by `factor`, down to `minimum`, when more than `patience` losses in a row fail to beat the best.

    To beat it, a loss must be lower by the fraction `threshold`. After a reduction, `cooldown` losses are not counted.
    """

    factor: float = 0.1
    patience: int = 10
    threshold: float = 1e-4
    cooldown: int = 0
    minimum: float = 0
    state: dict[str, Any] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        in_range("factor", self.factor, 0, 1)
        for name in "patience", "threshold", "cooldown", "minimum":
            in_range(name, getattr(self, name))
        self.state = {"value": 1.0, "best": None, "failures": 0, "resting": 0}

    def observe(self, loss: float) -> None:
        """Take note of a loss. :func:`pylayers.fit` does so after each epoch."""
        state, best = self.state, self.state["best"]
        state["failures"] += 1
        if loss < (math.inf if best is None else best - self.threshold * abs(best)):
            state.update(best=float(loss), failures=0)
        if state["resting"]:
            state.update(resting=state["resting"] - 1, failures=0)
        if state["failures"] > self.patience:
            state.update(value=max(state["value"] * self.factor, self.minimum), failures=0, resting=self.cooldown)

    def __call__(self, step: int) -> float:
        return self.state["value"]


def plateau_in(schedule: object) -> ReduceOnPlateau | None:
    """The part of a schedule that wants to see losses, and has a state to save."""
    while isinstance(schedule, LinearWarmup):
        schedule = schedule.then
    return schedule if isinstance(schedule, ReduceOnPlateau) else None
