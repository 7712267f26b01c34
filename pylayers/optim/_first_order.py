"""Optimisers that take one fused pass over the parameters for each gradient."""

import math
from typing import Any

from .._types import Array
from ._optimizer import Optimizer, in_range

__all__ = ["SGD", "Adam"]


class SGD(Optimizer):
    """Stochastic gradient descent, as in Torch7::

        g = gradient + weightDecay * x
        v = momentum * v + (1 - dampening) * g          # v = g at the first step
        x -= learningRate / (1 + steps * learningRateDecay) * (g + momentum * v if nesterov else v)

    **`dampening` defaults to the momentum**; pass ``dampening=0`` for PyTorch's behaviour. With `nesterov` it must be
    0, and defaults to that. `learningRates` scales each parameter's step, and `weightDecays` gives each its own decay
    where `weightDecay` is 0.
    """

    def __init__(
        self,
        learningRate: float = 1e-3,
        learningRateDecay: float = 0,
        weightDecay: float = 0,
        momentum: float = 0,
        dampening: float | None = None,
        nesterov: bool = False,
        learningRates: Any = None,
        weightDecays: Any = None,
    ) -> None:
        self.learningRate = in_range("learningRate", learningRate)
        self.learningRateDecay = in_range("learningRateDecay", learningRateDecay)
        self.weightDecay, self.momentum = in_range("weightDecay", weightDecay), in_range("momentum", momentum)
        self.dampening = None if dampening is None else in_range("dampening", dampening)
        self.nesterov, self.learningRates, self.weightDecays = bool(nesterov), learningRates, weightDecays
        if nesterov and (not momentum or dampening):
            raise ValueError(f"nesterov needs a momentum and no dampening, got {momentum} and {dampening}")

    def _update(self, x: Array, gradient: Array) -> None:
        rate = self.learningRate / (1 + self.evalCounter * self.learningRateDecay)
        rates = self._per_parameter("learningRates", x)
        decays = None if self.weightDecay else self._per_parameter("weightDecays", x)
        vectors = [] if rates is None else [rates]
        if not self.momentum:
            self._apply("descend", x, gradient, vectors, (rate,), self.weightDecay, decays)
            return
        dampening = self.momentum if self.dampening is None else self.dampening
        taken = 1 - dampening if "velocity" in self.state and not self.nesterov else 1
        settings = rate, self.momentum, taken, self.nesterov
        self._apply(
            "momentum", x, gradient, [self._vector("velocity", x), *vectors], settings, self.weightDecay, decays
        )


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2014), as in Torch7. At step ``t``, from 1::

    g = gradient + weightDecay * x
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g**2
    rate = learningRate / (1 + (t - 1) * learningRateDecay)
    x -= rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)
    """

    def __init__(
        self,
        learningRate: float = 1e-3,
        learningRateDecay: float = 0,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weightDecay: float = 0,
    ) -> None:
        self.learningRate = in_range("learningRate", learningRate)
        self.learningRateDecay = in_range("learningRateDecay", learningRateDecay)
        self.beta1, self.beta2 = in_range("beta1", beta1, 0, 1), in_range("beta2", beta2, 0, 1)
        self.epsilon, self.weightDecay = in_range("epsilon", epsilon), in_range("weightDecay", weightDecay)

    def _update(self, x: Array, gradient: Array) -> None:
        t = self.evalCounter + 1
        rate = self.learningRate / (1 + self.evalCounter * self.learningRateDecay)
        rate *= math.sqrt(1 - self.beta2**t) / (1 - self.beta1**t)
        vectors = [self._vector("mean", x), self._vector("square", x)]
        self._apply(
            "adam", x, gradient, vectors, (rate, 1 - self.beta1, 1 - self.beta2, self.epsilon), self.weightDecay
        )
