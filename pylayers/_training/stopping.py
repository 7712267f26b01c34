"""Early stopping."""

import math
from typing import Any

from .._checks import number, whole
from .history import History


class Patience:
    """Watches one figure of the history. A loss should fall, and anything else should rise."""

    def __init__(self, monitor: str, known: list[str], patience: int | None, min_delta: float) -> None:
        if monitor not in known:
            raise ValueError(f"expected monitor to be one of {known}, got {monitor!r}")
        self.monitor, self.min_delta = monitor, number("min_delta", min_delta)
        self.patience = None if patience is None else whole("patience", patience, 1)
        self._sign = 1 if monitor.endswith("loss") else -1

    def latest(self, history: History) -> float:
        return self._sign * self._values(history)[-1]

    def improves(self, history: History) -> bool:
        """Whether the latest epoch is the best so far."""
        best = math.inf if history.best_epoch is None else self._sign * self._values(history)[history.best_epoch]
        return self.latest(history) < best - self.min_delta

    def has_run_out(self, history: History) -> bool:
        best = -1 if history.best_epoch is None else history.best_epoch
        return self.patience is not None and history.epochs - 1 - best >= self.patience

    def _values(self, history: History) -> Any:
        if self.monitor not in history:
            raise ValueError(f"expected monitor to be one of {list(history)}, got {self.monitor!r}")
        return history[self.monitor]
