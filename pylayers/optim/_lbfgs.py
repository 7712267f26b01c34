"""Limited-memory BFGS."""

from typing import Any

from .._kernels.arrays import as_real
from .._types import Array
from ..ops._compute import accumulate, copy, elementwise, elementwise_sum, scaled
from ._line_search import Trial, wolfe
from ._optimizer import Objective, Optimizer, in_range

__all__ = ["LBFGS"]


class LBFGS(Optimizer):
    """A quasi-Newton method for objectives without noise, as in Torch7. It remembers `nCorrection` pairs of vectors.

    :meth:`optimize` takes up to `maxIter` steps, and starts no new one after `maxEval` evaluations (by default
    ``1.25 * maxIter``). It also stops when the gradient's absolute sum is within `tolFun`, or when the step, the slope
    or the change of the loss is within `tolX`. Steps have the length `learningRate`, unless ``lineSearch="lswolfe"``,
    whose `lineSearchOptions` are ``c1=1e-4, c2=0.9, tolX=1e-9, maxIter=20``.

    :meth:`step` takes one step of fixed length, and so cannot be used with a line search.

    >>> x, losses = optim.LBFGS(lineSearch="lswolfe").optimize(lambda x: (x @ x - x[0], 2 * x - [1, 0]), np.ones(2))
    >>> x.round(6) + 0
    array([0.5, 0. ])
    """

    def __init__(
        self,
        maxIter: int = 20,
        maxEval: float | None = None,
        tolFun: float = 1e-5,
        tolX: float = 1e-9,
        nCorrection: int = 100,
        learningRate: float = 1,
        lineSearch: str | None = None,
        lineSearchOptions: dict[str, Any] | None = None,
    ) -> None:
        self.maxIter = int(in_range("maxIter", maxIter, 1))
        self.maxEval = 1.25 * maxIter if maxEval is None else in_range("maxEval", maxEval, 1)
        self.tolFun, self.tolX = in_range("tolFun", tolFun), in_range("tolX", tolX)
        self.nCorrection = int(in_range("nCorrection", nCorrection, 1))
        self.learningRate = in_range("learningRate", learningRate)
        self.lineSearch, self.lineSearchOptions = lineSearch, dict(lineSearchOptions or {})
        if lineSearch not in (None, "lswolfe"):
            raise ValueError(f"expected lineSearch to be None or 'lswolfe', got {lineSearch!r}")
        if not self.lineSearchOptions.keys() <= {"c1", "c2", "tolX", "maxIter"}:
            raise ValueError(f"expected lineSearchOptions among c1, c2, tolX and maxIter, got {lineSearchOptions}")

    def optimize(self, feval: Objective, x: Array) -> tuple[Array, list[float]]:
        """Minimise with ``loss, gradient = feval(x)``. Return `x`, and the loss at the start and after each step."""
        self._check_parameters(x)
        evaluations = 0

        def evaluate() -> tuple[float, Array]:
            nonlocal evaluations
            evaluations += 1
            loss, gradient = feval(x)
            return float(loss), copy(self._check_gradient(x, gradient)).reshape(-1)

        def probe(t: float) -> Trial:
            move(t)
            loss, gradient = evaluate()
            return Trial(t, loss, _dot(gradient, direction), gradient)

        def move(t: float) -> None:
            x[...] = elementwise("add_scaled", origin, direction, settings=(t,)).reshape(x.shape)

        loss, gradient = evaluate()
        losses = [loss]
        for iteration in range(1, self.maxIter + 1):
            if elementwise_sum("gradient_size", gradient) <= self.tolFun:
                break
            origin, (direction, t) = copy(as_real(x)).reshape(-1), self._plan(gradient)
            start = Trial(0, loss, _dot(gradient, direction), gradient)
            if start.slope > -self.tolX or t == 0:
                break
            if self.lineSearch:
                t, loss, _, gradient = wolfe(probe, start, t, **self.lineSearchOptions)
            move(t)
            self.state["step"] = scaled(direction, t)
            self.evalCounter += 1
            if not self.lineSearch:
                if iteration == self.maxIter:
                    break
                loss, gradient = evaluate()
            losses.append(loss)
            change = min(elementwise_sum("gradient_size", self.state["step"]), abs(loss - start.loss))
            if evaluations >= self.maxEval or change < self.tolX:
                break
        return x, losses

    def _update(self, x: Array, gradient: Array) -> None:
        if self.lineSearch:
            raise TypeError("LBFGS: a line search needs the objective; call optimize(feval, x) instead of step")
        direction, t = self._plan(gradient)
        self.state["step"] = scaled(direction, t)
        accumulate(x, self.state["step"])

    def _plan(self, gradient: Array) -> tuple[Array, float]:
        """Learn from the latest step, and return the direction and the length of the next."""
        previous, state = self._vector("gradient", gradient), self.state
        pairs = state["pairs"] = [[as_real(a, gradient.dtype) for a in pair] for pair in state.get("pairs", [])]
        if "step" in state:
            step, change = self._vector("step", gradient), elementwise("add_scaled", gradient, previous, settings=(-1,))
            if _dot(step, change) > 1e-10:
                pairs[:] = [*pairs, [step, change]][-self.nCorrection :]
            del state["step"]
        copy(gradient, previous)
        t = self.rateFactor * self.learningRate
        return _direction(gradient, pairs), t if self.evalCounter else t / max(
            1, elementwise_sum("gradient_size", gradient)
        )


def _direction(gradient: Array, pairs: list[list[Array]]) -> Array:
    """Minus the gradient times the inverse Hessian that the pairs of a step and its change in gradient imply."""
    direction, terms = scaled(gradient, -1), []
    for step, change in reversed(pairs):
        curvature = _dot(step, change)
        share = _dot(step, direction) / curvature
        accumulate(direction, change, -share)
        terms.append((step, change, curvature, share))
    for _, change, curvature, _ in terms[:1]:
        scaled(direction, curvature / _dot(change, change), direction)
    for step, change, curvature, share in reversed(terms):
        accumulate(direction, step, share - _dot(change, direction) / curvature)
    return direction


def _dot(a: Array, b: Array) -> float:
    return elementwise_sum("multiply", a, b)
