"""The epochs of one call of `fit`."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from .._runtime.random import private_stream
from .._types import Array
from ..optim._optimizer import in_range
from ..optim._schedules import plateau_in
from . import checkpoint
from .data import Batch, Source
from .display import Display
from .history import VALIDATION, History, Progress
from .inference import in_mode, measure
from .learner import Learner
from .metrics import means
from .stopping import Patience
from .team import Team, everywhere

Callback = Callable[[Progress], object]


@dataclass
class Run:
    """The settings, which `fit` has checked, and then what changes as the run goes on."""

    learner: Learner
    team: Team
    training: Source
    validation: Source | None
    epochs: int
    batch_size: int
    shuffle: bool
    seed: int
    figures: list[str]  # the names in the history
    schedule: Callable[[int], float] | None
    schedule_by_epoch: bool
    patience: Patience
    restore_best: bool
    after_step: list[Callback]
    after_epoch: list[Callback]
    path: Path | None
    checkpoint_every: int | None
    shows_progress: bool

    history: History = field(default_factory=History)
    position: int = 0  # the steps taken in this epoch
    seen: int = 0  # this rank's samples in this epoch
    best: list[Array] | None = None
    stream: np.random.Generator = field(init=False)  # for the random layers
    display: Display | None = None

    def __post_init__(self) -> None:
        self.stream = np.random.default_rng([self.seed, 2, 0, self.team.rank])

    def settings(self) -> dict[str, Any]:
        """What the ranks, and a checkpoint and the run that resumes it, must have in common."""
        training, weights = self.training, self.learner.weights
        return {
            "trainable parameters": f"{weights.size} of {weights.dtype}",
            "array shapes": [array.shape for array in checkpoint.arrays_of(self.learner.model)],
            "method": type(self.learner.method).__name__,
            "batch_size": self.batch_size,
            "shuffle": self.shuffle,
            "shards": self.team.size if training.sharded else None,
            "samples": None if training.sharded else training.samples,
            "steps in an epoch": training.steps,
            "figures": self.figures,
            "monitor": self.patience.monitor,
            "restore_best": bool(self.restore_best),
        }

    def start(self, saved: dict[str, Any] | None) -> None:
        """Bring every rank to the checkpoint's state, or else to the first rank's."""
        team, learner = self.team, self.learner
        for source in filter(None, [self.training, self.validation]):
            source.connect()
        plan = {"epochs": self.epochs, "checkpoint_every": self.checkpoint_every, "validation": bool(self.validation)}
        plan |= self.settings() | {"checkpoint": self.path is not None, "patience": self.patience.patience}
        plans = team.gather(plan)
        if differing := [name for name in plan if any(other[name] != plans[0][name] for other in plans)]:
            found = [other[differing[0]] for other in plans]
            advice = "; pass sharded=True if each has its own data" if differing[0] == "samples" else ""
            raise everywhere(ValueError(f"expected the same {differing[0]} on every rank, got {found}{advice}"))
        if any(team.gather(bool(self.after_step))):  # then every rank must ask, after each step, whether to stop
            self.after_step = self.after_step or [lambda progress: None]
        if saved is not None and self.path is not None:
            with team.preparing():
                checkpoint.check(self, saved, self.path)
            checkpoint.restore(self, saved)
        elif team.size > 1:
            arrays = checkpoint.arrays_of(learner.model)
            checkpoint.assign(arrays, team.leaders(arrays))

    def finish(self) -> History:
        history, learner = self.history, self.learner
        with in_mode(learner.model, train=True), private_stream(self.stream), ExitStack() as afterwards:
            if self.shows_progress:
                self.display = Display(self.epochs, self.training.steps, history.epochs, history.steps)
                afterwards.callback(self.display.close)
            if self.schedule is not None:
                afterwards.callback(setattr, learner.method, "rateFactor", 1.0)
            while history.epochs < self.epochs and not history.stopped_early:
                history.stopped_early = self.patience.has_run_out(history) or self._train() or self._conclude()
        if self.restore_best and self.best is not None:
            checkpoint.assign(checkpoint.arrays_of(learner.model), self.best)
        return history

    def _train(self) -> bool:
        """Take the rest of this epoch's steps. Return whether a callback asks to stop."""
        learner, history, epoch, source = self.learner, self.history, self.history.epochs, self.training
        batches: Iterable[Batch] = source.batches(epoch, self.position, self.seed if self.shuffle else None)
        if source.is_open_ended:
            batches = itertools.chain(batches, itertools.repeat((None, None, 0)))
        for x, y, samples in batches:
            if self.schedule is not None:
                factor = float(self.schedule(epoch if self.schedule_by_epoch else history.steps))
                learner.method.rateFactor = in_range("a factor from the schedule", factor)
            loss = learner.learn(x, y, samples, history.steps, epoch)
            if loss is None and source.is_open_ended:
                break
            self.position += 1
            if loss is None:
                continue
            self.seen += samples
            history.steps += 1
            if self.display:
                self.display.step(epoch, loss)
            stop = bool(self.after_step) and self._call(self.after_step, loss)
            if self.path and (stop or (self.checkpoint_every and history.steps % self.checkpoint_every == 0)):
                checkpoint.write(self, self.path)
            if stop:
                learner.agree_on_statistics(self.seen)
                return True
        return False

    def _conclude(self) -> bool:
        """Score and record the epoch. Return whether a callback asks to stop."""
        learner, history = self.learner, self.history
        figures = means(self.team.gather(learner.tally.sums()))
        if not figures:
            raise everywhere(ValueError(f"expected at least one sample in epoch {history.epochs + 1}, got none"))
        learner.agree_on_statistics(self.seen)
        if self.validation is not None:
            found = measure(learner.model, learner.criterion, self.validation, learner.tally, history.epochs)
            figures |= {VALIDATION + name: value for name, value in found.items()}
        learner.tally.restart()
        self.position = self.seen = 0
        for name, value in figures.items():
            history.setdefault(name, []).append(value)
        if self.patience.improves(history):
            history.best_epoch = history.epochs - 1
            if self.restore_best:
                self.best = [array.copy() for array in checkpoint.arrays_of(learner.model)]
        if plateau := plateau_in(self.schedule):
            plateau.observe(self.patience.latest(history))
        if self.display:
            self.display.epoch(history.epochs - 1, figures)
        stop = self._call(self.after_epoch, figures["loss"])
        if self.path:
            checkpoint.write(self, self.path)
        return stop

    def _call(self, callbacks: list[Callback], loss: float) -> bool:
        """Only True itself is a request to stop, since a lambda returns whatever its last call did."""
        history = self.history
        progress = Progress(self.learner.model, self.learner.method, history, history.epochs, history.steps, loss)
        answers = [callback(progress) for callback in callbacks]
        if not self.learner.weights.flags.writeable:
            advice = "to freeze, unfreeze or replace layers, end this run and call fit again"
            raise ValueError(f"a callback has moved the model's parameters; {advice}")
        if not self.learner.model.train:  # a callback has called `evaluate` to look at the model
            self.learner.model.training()
        return any(self.team.gather(any(answer is True or answer is np.True_ for answer in answers)))
