"""Gradient descent with one learning rate for all parameters. Each step is one fused pass over them."""

from typing import Any

from .._checks import flag
from .._kernels.arrays import as_real
from .._types import Array
from ..ops._compute import accumulate
from ._optimizer import Objective, Optimizer, in_range

__all__ = ["ASGD", "NAG", "SGD"]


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
        self.nesterov, self.learningRates, self.weightDecays = flag("nesterov", nesterov), learningRates, weightDecays
        if nesterov and (not momentum or dampening):
            raise ValueError(f"nesterov needs a momentum and no dampening, got {momentum} and {dampening}")

    def _update(self, x: Array, gradient: Array) -> None:
        rate = self._decayed(self.learningRate, self.learningRateDecay)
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


class NAG(Optimizer):
    """Nesterov's accelerated gradient (Sutskever and others, 2013). :meth:`optimize` is Torch7's::

        x += momentum * v                                   # look ahead
        g = gradient at x + weightDecay * x
        change = learningRate / (1 + steps * learningRateDecay) * learningRates * g
        v = momentum * v - change
        x -= change

    :meth:`step` is handed a gradient that was taken already, so it looks ahead at its end instead. Both visit the same
    points. `dampening` has no effect, as in Torch7.
    """

    _looks_ahead_last = True

    def __init__(
        self,
        learningRate: float = 1e-3,
        learningRateDecay: float = 0,
        weightDecay: float = 0,
        momentum: float = 0.9,
        dampening: float | None = None,
        learningRates: Any = None,
    ) -> None:
        self.learningRate = in_range("learningRate", learningRate)
        self.learningRateDecay = in_range("learningRateDecay", learningRateDecay)
        self.weightDecay, self.momentum = in_range("weightDecay", weightDecay), in_range("momentum", momentum)
        self.dampening, self.learningRates = dampening, learningRates
        if not momentum:
            raise ValueError("expected a momentum above 0, got 0")

    def optimize(self, feval: Objective, x: Array) -> tuple[Array, list[float]]:
        self._check_parameters(x)
        if "velocity" in self.state and not self.state["ahead"]:
            values = as_real(x)
            velocity = self._vector("velocity", values.reshape(-1)).reshape(x.shape)
            x[...] = accumulate(values, velocity, self.momentum)
            self.state["ahead"] = True
        self._looks_ahead_last = False
        try:
            return super().optimize(feval, x)
        finally:
            del self._looks_ahead_last

    def _update(self, x: Array, gradient: Array) -> None:
        rates = self._per_parameter("learningRates", x)
        vectors = [self._vector("velocity", x), *([] if rates is None else [rates])]
        rate, ahead = self._decayed(self.learningRate, self.learningRateDecay), self._looks_ahead_last
        self._apply("nag", x, gradient, vectors, (rate, self.momentum, ahead * self.momentum), self.weightDecay)
        self.state["ahead"] = ahead


class ASGD(Optimizer):
    """Averaged SGD (Polyak and Juditsky, 1992), as in Torch7. After ``t`` steps::

        x -= eta0 / (1 + lambda_ * eta0 * t)**alpha * (gradient + lambda_ * x)
        ax += (x - ax) / max(1, t - t0)

    The result is :attr:`ax`, the average of `x` since step `t0`.
    """

    def __init__(self, eta0: float = 1e-4, lambda_: float = 1e-4, alpha: float = 0.75, t0: float = 1e6) -> None:
        self.eta0, self.lambda_ = in_range("eta0", eta0), in_range("lambda_", lambda_)
        self.alpha, self.t0 = in_range("alpha", alpha), in_range("t0", t0)

    @property
    def ax(self) -> Array | None:
        """The averaged parameters, flat; None before the first step."""
        return self.state.get("ax")

    def _update(self, x: Array, gradient: Array) -> None:
        t = self.evalCounter
        rate = self.rateFactor * self.eta0 / (1 + self.lambda_ * self.eta0 * t) ** self.alpha
        self._apply("asgd", x, gradient, [self._vector("ax", x)], (rate, 1 / max(1, t - self.t0)), self.lambda_)
