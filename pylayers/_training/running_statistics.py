"""The buffers that a forward pass changes, such as batch normalisation's running mean and variance."""

import math
from collections import Counter

import numpy as np

from .._types import Array
from ..nn._core.module import Module
from .distributed import ProcessGroup


class RunningStatistics:
    def __init__(self, model: Module) -> None:
        self._buffers = [(m, name) for m in model.listModules() for name in m.bufferNames if not m._frozen]
        #: The forward passes since the ranks last had the same statistics.
        self.passes = 0

    def arrays(self) -> list[Array]:
        arrays = (getattr(module, name) for module, name in self._buffers)
        return [array for array in arrays if isinstance(array, np.ndarray)]

    def snapshot(self) -> list[tuple[Array, Array]]:
        """Each array, with a copy of it."""
        return [(array, array.copy()) for array in self.arrays()] if self._buffers else []

    def normalizations(self) -> list[tuple[Array, Array, float]]:
        """The running mean, the running variance and the momentum of each layer that has them."""
        found = []
        for module, name in self._buffers:
            if name == "running_var" and "running_mean" in module.bufferNames:
                mean, variance = (getattr(module, name) for name in ("running_mean", "running_var"))
                if all(isinstance(array, np.ndarray) and array.dtype.kind == "f" for array in (mean, variance)):
                    found.append((mean, variance, getattr(module, "momentum", None) or 1))
        return found

    def synchronize(self, group: ProcessGroup, samples: int, shares_are_alike: bool) -> None:
        """Give every rank the statistics of all the ranks' samples, of which this one has seen `samples`."""
        passes, self.passes = self.passes, 0
        self.pool(group, samples, shares_are_alike, passes)

    def pool(self, group: ProcessGroup, samples: int, shares_are_alike: bool, passes: float = math.inf) -> None:
        """Combine the ranks' statistics, which were last equal so many forward `passes` ago.

        That is the ranks' mean, except for a variance: by the law of total variance it also takes in how far the ranks'
        means are apart. If the shares are random draws from the same data, that distance is only noise and is left out.
        """
        arrays = {id(array): array for array in self.arrays() if array.dtype.kind == "f"}
        if group.size == 1 or not arrays:
            return
        counts, values = zip(*group.allgather((samples, [array.copy() for array in arrays.values()])), strict=True)
        weights = [count / sum(counts) for count in counts]
        on_ranks = dict(zip(arrays, zip(*values, strict=True), strict=True))
        for key, array in arrays.items():
            array[...] = sum(weight * value for weight, value in zip(weights, on_ranks[key], strict=True))
        if shares_are_alike:
            return
        layers = self.normalizations()
        uses = Counter(id(variance) for _, variance, _ in layers)  # layers may share their statistics
        for mean, variance, momentum in {id(layer[1]): layer for layer in layers}.values():
            spread = sum(weight * (own - mean) ** 2 for weight, own in zip(weights, on_ranks[id(mean)], strict=True))
            # The running means began equal, and have gone only this fraction of the way to their shares' means. So
            # their spread is the true one times its square, while the variance should gain it times the fraction.
            fraction = 1 - (1 - momentum) ** (passes * uses[id(variance)])
            if fraction > 0:
                variance += spread / fraction
