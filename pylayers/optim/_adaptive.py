"""Optimisers that find a step size for each parameter. Each step is one fused pass over them."""

import math

import numpy as np

from .._types import Array
from ._optimizer import Objective, Optimizer, in_range

__all__ = ["Adadelta", "Adagrad", "Adam", "AdamW", "Adamax", "RMSprop", "Rprop"]

_TINY = float(np.finfo(np.float32).tiny)  # anything smaller would count as 0


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2014), as in Torch7. At step ``t``, from 1::

        g = gradient + weightDecay * x
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g**2
        rate = learningRate / (1 + (t - 1) * learningRateDecay)
        x -= rate * sqrt(1 - beta2**t) / (1 - beta1**t) * m / (sqrt(v) + epsilon)

    PyTorch adds `epsilon` after correcting ``v``, which makes it count for less in the first steps.
    """

    _is_decoupled = False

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
        rate, correction = self._decayed(self.learningRate, self.learningRateDecay), math.sqrt(1 - self.beta2**t)
        if self._is_decoupled:
            epsilon, shrinkage, decay = self.epsilon * correction, rate * self.weightDecay, 0.0
        else:
            epsilon, shrinkage, decay = self.epsilon, 0, self.weightDecay
        settings = rate * correction / (1 - self.beta1**t), 1 - self.beta1, 1 - self.beta2, epsilon
        vectors, spared_settings = [self._vector("mean", x), self._vector("square", x)], (*settings, 0)
        self._apply("adam", x, gradient, vectors, (*settings, shrinkage), decay, None, spared_settings)


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019), as in PyTorch::

        x -= rate * (weightDecay * x + m / (1 - beta1**t) / (sqrt(v / (1 - beta2**t)) + epsilon))

    ``rate``, ``m`` and ``v`` are those of :class:`Adam`, from the gradient alone.
    """

    _is_decoupled = True

    def __init__(
        self,
        learningRate: float = 1e-3,
        learningRateDecay: float = 0,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        weightDecay: float = 0.01,
    ) -> None:
        super().__init__(learningRate, learningRateDecay, beta1, beta2, epsilon, weightDecay)


class Adamax(Optimizer):
    """Adam with the largest recent gradient for a scale::

        g = gradient + weightDecay * x
        m = beta1 * m + (1 - beta1) * g
        u = max(beta2 * u, abs(g) + epsilon)
        x -= learningRate / (1 - beta1**t) * m / u

    Steps count from ``t = 1``.
    """

    def __init__(
        self,
        learningRate: float = 2e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-38,
        weightDecay: float = 0,
    ) -> None:
        self.learningRate = in_range("learningRate", learningRate)
        self.beta1, self.beta2 = in_range("beta1", beta1, 0, 1), in_range("beta2", beta2, 0, 1)
        self.epsilon, self.weightDecay = in_range("epsilon", epsilon), in_range("weightDecay", weightDecay)

    def _update(self, x: Array, gradient: Array) -> None:
        rate = self.rateFactor * self.learningRate / (1 - self.beta1 ** (self.evalCounter + 1))
        settings = rate, 1 - self.beta1, self.beta2, max(self.epsilon, _TINY)
        vectors = [self._vector("mean", x), self._vector("peak", x)]
        self._apply("adamax", x, gradient, vectors, settings, self.weightDecay)


class Adagrad(Optimizer):
    """Adagrad (Duchi and others, 2011)::

        g = gradient + weightDecay * x
        v += g**2
        x -= learningRate / (1 + steps * learningRateDecay) * g / (sqrt(v) + 1e-10)

    Parameters that seldom get a gradient keep a large step.
    """

    def __init__(self, learningRate: float = 1e-3, learningRateDecay: float = 0, weightDecay: float = 0) -> None:
        self.learningRate = in_range("learningRate", learningRate)
        self.learningRateDecay = in_range("learningRateDecay", learningRateDecay)
        self.weightDecay = in_range("weightDecay", weightDecay)

    def _update(self, x: Array, gradient: Array) -> None:
        settings = self._decayed(self.learningRate, self.learningRateDecay), 1, 1, 1e-10
        self._apply("rmsprop", x, gradient, [self._vector("square", x)], settings, self.weightDecay)


class RMSprop(Optimizer):
    """Divides the gradient by the root of its recent mean square::

        g = gradient + weightDecay * x
        v = alpha * v + (1 - alpha) * g**2
        x -= learningRate * g / (sqrt(v) + epsilon)

    ``v`` starts at `initialMean`.
    """

    def __init__(
        self,
        learningRate: float = 1e-2,
        alpha: float = 0.99,
        epsilon: float = 1e-8,
        weightDecay: float = 0,
        initialMean: float = 0,
    ) -> None:
        self.learningRate, self.alpha = in_range("learningRate", learningRate), in_range("alpha", alpha, 0, 1)
        self.epsilon, self.weightDecay = in_range("epsilon", epsilon), in_range("weightDecay", weightDecay)
        self.initialMean = in_range("initialMean", initialMean)

    def _update(self, x: Array, gradient: Array) -> None:
        settings = self.rateFactor * self.learningRate, self.alpha, 1 - self.alpha, self.epsilon
        self._apply("rmsprop", x, gradient, [self._vector("square", x, self.initialMean)], settings, self.weightDecay)


class Adadelta(Optimizer):
    """Adadelta (Zeiler, 2012)::

        g = gradient + weightDecay * x
        v = rho * v + (1 - rho) * g**2
        delta = sqrt((u + eps) / (v + eps)) * g
        u = rho * u + (1 - rho) * delta**2
        x -= delta

    It has no learning rate.
    """

    def __init__(self, rho: float = 0.9, eps: float = 1e-6, weightDecay: float = 0) -> None:
        self.rho, self.eps = in_range("rho", rho, 0, 1), in_range("eps", eps)
        self.weightDecay = in_range("weightDecay", weightDecay)

    def _update(self, x: Array, gradient: Array) -> None:
        vectors = [self._vector("square", x), self._vector("square_delta", x)]
        self._apply("adadelta", x, gradient, vectors, (self.rateFactor, 1 - self.rho, self.eps), self.weightDecay)


class Rprop(Optimizer):
    """Resilient propagation (Riedmiller and Braun, 1993), for gradients over the whole data.

    Each parameter moves against its gradient's sign by a step of its own, which starts at `stepsize` and stays between
    `stepsizemin` and `stepsizemax`. The step grows by `etaplus` while the sign holds. When the sign turns, it shrinks
    by `etaminus` and the parameter rests once. :meth:`optimize` takes `niter` steps.
    """

    def __init__(
        self,
        stepsize: float = 0.1,
        etaplus: float = 1.2,
        etaminus: float = 0.5,
        stepsizemax: float = 50,
        stepsizemin: float = 1e-6,
        niter: int = 1,
    ) -> None:
        self.stepsize, self.niter = in_range("stepsize", stepsize), int(in_range("niter", niter, 1))
        self.etaplus, self.etaminus = in_range("etaplus", etaplus), in_range("etaminus", etaminus)
        self.stepsizemin = in_range("stepsizemin", stepsizemin)
        self.stepsizemax = in_range("stepsizemax", stepsizemax, stepsizemin)

    def optimize(self, feval: Objective, x: Array) -> tuple[Array, list[float]]:
        losses = []
        for _ in range(self.niter):
            losses += super().optimize(feval, x)[1]
        return x, losses

    def _update(self, x: Array, gradient: Array) -> None:
        settings = self.rateFactor, self.etaplus, self.etaminus, self.stepsizemin, self.stepsizemax
        self._apply("rprop", x, gradient, [self._vector("sign", x), self._vector("size", x, self.stepsize)], settings)
