"""The progress bar."""

import sys
import time

from .._runtime.locks import delaying_fork

_SECONDS_BETWEEN_LINES = 1.0  # the figures of epochs that come faster are skipped


class ProgressBar:
    """One bar for the whole run, with a line of figures above it from time to time."""

    def __init__(self, epochs: int, steps_per_epoch: int | None, epoch: int, step: int) -> None:
        with delaying_fork():
            from tqdm import tqdm

        self._epochs, self._figures, self._written = epochs, "", time.monotonic()
        total = None if steps_per_epoch is None else epochs * steps_per_epoch
        self._bar = tqdm(desc=self._title(epoch), total=total, initial=step, unit="step")

    def _title(self, epoch: int) -> str:
        return f"epoch {min(epoch + 1, self._epochs)}/{self._epochs}"

    def step(self, epoch: int, loss: float) -> None:
        self._bar.set_description_str(self._title(epoch), refresh=False)
        self._bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
        self._bar.update()

    def epoch(self, epoch: int, figures: dict[str, float]) -> None:
        self._figures = f"{self._title(epoch)}: " + ", ".join(f"{name} {value:.4g}" for name, value in figures.items())
        if time.monotonic() - self._written > _SECONDS_BETWEEN_LINES:
            self._write()

    def close(self) -> None:
        self._write()
        self._bar.close()

    def _write(self) -> None:
        if self._figures:
            self._bar.write(self._figures, file=sys.stderr)
        self._figures, self._written = "", time.monotonic()
