"""One step of training, which either succeeds or leaves the model as it was."""

import math
from typing import Any

import numpy as np

from .._runtime.dispatch import kernels
from .._types import Activity, Array
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module
from ..ops._compute import clear, copy
from ..optim import Optimizer, clip_by_norm, clip_by_value
from .diagnosis import blame
from .metrics import Tally
from .team import Ranks, Team, everywhere


class Learner:
    def __init__(
        self,
        model: Module,
        criterion: Criterion,
        method: Optimizer,
        tally: Tally,
        team: Team,
        clip_norm: float | None,
        clip_value: float | tuple[float, float] | None,
    ) -> None:
        if not isinstance(model, Module):
            raise TypeError(f"expected a model, got {model!r:.60}")
        if not isinstance(method, Optimizer):
            raise TypeError(f"expected method to be an optimiser, such as optim.Adam(), got {method!r:.60}")
        self.model, self.criterion, self.method, self.tally, self.team = model, criterion, method, tally, team
        self.clip_norm, self.bounds = clip_norm, () if clip_value is None else tuple(np.ravel(clip_value).tolist())
        self._clip(np.zeros(1))  # refuses bad limits
        self.weights, self.gradients = model.getParameters()
        if not self.weights.size:
            raise ValueError(f"{model._label()} has no parameters to train, or all are frozen")
        self._statistics = [(m, name) for m in model.listModules() for name in m.bufferNames if not m._frozen]
        # L-BFGS and its like choose for themselves where, and how often, to evaluate.
        self._drives = type(method).optimize is not Optimizer.optimize

    def statistics(self) -> list[Array]:
        """The arrays, such as running means, that a forward pass may change."""
        arrays = (getattr(module, name) for module, name in self._statistics)
        return [array for array in arrays if isinstance(array, np.ndarray)]

    def learn(self, x: Activity, y: Activity, samples: int, step: int, epoch: int) -> float | None:
        """Return the batch's loss, or None if no rank had a sample and so no step was taken."""
        before = [(array, array.copy()) for array in self.statistics()] if self._statistics else []
        try:
            if self._drives:
                before.append((self.weights, copy(self.weights)))
                return self._let_method_drive(x, y, samples)
            loss = self._evaluate(x, y, samples)
            self.method.step(self.weights, self.gradients)
            return loss
        except (_NoSamples, _NotFinite) as reason:
            for array, values in before:
                array[...] = values
            if isinstance(reason, _NoSamples):
                return None
            cause = self._explain(x, y, samples)
            raise everywhere(
                FloatingPointError(f"{reason} at step {step + 1}, in epoch {epoch + 1}: {cause}")
            ) from None

    def _evaluate(self, x: Activity, y: Activity, samples: int, record: bool = True) -> float:
        """Leave the whole batch's clipped gradient in `gradients`, and return its loss."""
        gradients, loss = self.gradients, 0.0
        clear(gradients)
        if samples:
            output = self.model.forward(x)
            loss = self.criterion.forward(output, y)
            if record:
                self.tally.add(output, y, samples, loss)
            self.model.backward(x, self.criterion.backward(output, y), propagateBack=False)
        if isinstance(self.team, Ranks):
            weight = self.tally.weight_of(y, samples) if samples else None
            loss, samples = self.team.combine(gradients, loss, weight, samples)
        if not samples:
            raise _NoSamples
        if not math.isfinite(loss):
            raise _NotFinite(f"the loss is {'NaN' if math.isnan(loss) else loss}")
        self._clip(gradients)
        if not kernels[gradients.itemsize].optimizers.all_finite(gradients):
            raise _NotFinite("the gradient holds NaN or an infinity")
        return loss

    def _clip(self, gradients: Array) -> None:
        if self.bounds:
            clip_by_value(gradients, *self.bounds)
        if self.clip_norm is not None:
            clip_by_norm(gradients, self.clip_norm)

    def _let_method_drive(self, x: Activity, y: Activity, samples: int) -> float:
        losses: list[float] = []

        def objective(weights: Array) -> tuple[float, Any]:
            losses.append(self._evaluate(x, y, samples, record=not losses))
            return losses[-1], self.gradients

        self.method.optimize(objective, self.weights)
        return losses[0]

    def _explain(self, x: Activity, y: Activity, samples: int) -> str:
        causes = self.team.gather(blame(self.model, self.criterion, x, y) if samples else None)
        self.gradients.fill(0)
        for rank, cause in enumerate(causes):
            if cause is not None:
                return cause if self.team.size == 1 else f"on rank {rank}, {cause}"
        return "a sum overflowed"

    def agree_on_statistics(self, samples: int) -> None:
        """Each rank has seen other samples, so running statistics become the mean over the ranks."""
        arrays = [array for array in self.statistics() if array.dtype.kind == "f"]
        if self.team.size > 1 and arrays:
            parts = self.team.gather((samples, arrays))
            total = sum(count for count, _ in parts)
            for index, array in enumerate(arrays):
                array[...] = sum(count / total * theirs[index] for count, theirs in parts)


class _NoSamples(Exception):
    pass


class _NotFinite(Exception):
    pass
