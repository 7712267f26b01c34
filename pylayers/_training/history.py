"""What a run reports: while it goes on, and afterwards."""

import csv
import itertools
import os
from dataclasses import dataclass
from typing import Any

from .._hints import foreign_methods
from .._names import public
from ..nn._core.module import Module

VALIDATION = "val_"


@public("pylayers")
@foreign_methods("history")
class History(dict[str, list[float]]):
    """A list of values, one for each epoch, under each name: ``"loss"``, ``"accuracy"``, ``"val_loss"`` and so on.

    The training figures are means over the epoch's batches, while the weights were changing.
    """

    #: The number of steps taken.
    steps = 0
    #: The position in the lists of the best value of `monitor`.
    best_epoch: int | None = None
    #: Whether `patience` or a callback ended the run.
    stopped_early = False

    @property
    def epochs(self) -> int:
        """The number of epochs completed."""
        return len(self.get("loss", ()))

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write a header, and a row for each epoch. The first column is ``epoch``, which counts from 1."""
        with open(path, "w", newline="", encoding="utf-8") as file:
            rows = itertools.zip_longest(range(1, self.epochs + 1), *self.values())
            csv.writer(file).writerows([["epoch", *self], *rows])

    def plot(self, path: str | os.PathLike[str] | None = None) -> Any:
        """Draw the curves and return the Matplotlib figure, which is saved if there is a `path`."""
        from matplotlib import pyplot
        from matplotlib.ticker import MaxNLocator

        names = [name for name in self if not name.startswith(VALIDATION)] or ["loss"]
        figure, panels = pyplot.subplots(1, len(names), figsize=(4.5 * len(names), 3.5), squeeze=False, layout="tight")
        for name, panel in zip(names, panels[0], strict=True):
            for label, key in ("training", name), ("validation", VALIDATION + name):
                if key in self:
                    panel.plot(range(1, len(self[key]) + 1), self[key], marker=".", label=label)
                    panel.legend()
            panel.set(xlabel="epoch", ylabel=name)
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        if path is not None:
            figure.savefig(path)
            pyplot.close(figure)
        return figure


@public("pylayers")
@dataclass(frozen=True)
class Progress:
    """What a callback of :func:`fit` is given."""

    model: Module
    #: The optimiser, or the list of ``(module, optimiser)`` if :func:`fit` was given one.
    method: Any
    history: History
    #: The number of epochs completed.
    epoch: int
    #: The number of steps taken, over all epochs.
    step: int
    #: The loss of the latest batch, or after an epoch its mean.
    loss: float
