"""The epochs of one call of `fit`."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .._checks import warn
from .._runtime.random import private_stream
from ..optim._optimizer import in_range
from ..optim._schedules import OneCycle, plateau_in
from .averaging import MovingAverage
from .batches import Batch
from .checkpoint import Checkpoint, arrays_of, assign, method_name
from .description import layer_options, options_of, structure_of
from .distributed import ProcessGroup, collective
from .history import VALIDATION, History, Progress
from .inference import in_mode, measure
from .progress_bar import ProgressBar
from .sources import ArraySource, BatchSource
from .state import RunState
from .step import TrainingStep
from .stopping import EarlyStopping

Callback = Callable[[Progress], object]


@dataclass
class Run:
    """The training loop, with the arguments that `fit` has checked. Call `start`, then `train`."""

    step: TrainingStep
    state: RunState
    group: ProcessGroup
    training: BatchSource
    validation: BatchSource | None
    epochs: int
    average: MovingAverage | None
    figures: list[str]  # the names in the history
    schedule: Callable[[int], float] | None
    schedule_by_epoch: bool
    stopping: EarlyStopping
    restore_best: bool
    after_step: list[Callback]
    after_epoch: list[Callback]
    path: Path | None
    checkpoint_every: int | None
    shows_progress: bool

    checkpoint: Checkpoint | None = None
    bar: ProgressBar | None = None

    def start(self, saved: dict[str, Any] | None) -> None:
        """Bring every rank to the checkpoint's state, or else to the first rank's."""
        group = self.group
        for source in filter(None, [self.training, self.validation]):
            source.count_steps()
        if isinstance(self.schedule, OneCycle):
            with group.sharing_errors():
                self.schedule = self._fitted_to_run(self.schedule)
        if group.size > 1:
            self._check_that_ranks_agree()
        if any(group.allgather(bool(self.after_step))):  # then every rank must ask, after each step, whether to stop
            self.after_step = self.after_step or [lambda progress: None]
        if self.path is not None:
            parts = self.step, self.state, plateau_in(self.schedule), self.average
            self.checkpoint = Checkpoint(self.path, *parts, self._settings(), self._options())
        if saved is not None and self.checkpoint is not None:
            with group.sharing_errors():
                self.checkpoint.check(saved)
                self.checkpoint.restore(saved)
                done = self.state.history.epochs
                if done >= self.epochs or self.stopping.should_stop(self.state.history):
                    advice = f"raise {'epochs' if done >= self.epochs else 'patience'}, or delete it to start afresh"
                    warn(f"the checkpoint {self.path} is of a run that finished after epoch {done}; {advice}")
        elif group.size > 1:
            arrays = arrays_of(self.step.model)
            assign(arrays, group.broadcast(arrays))
        self.step.note_infinities()

    def _fitted_to_run(self, cycle: OneCycle) -> OneCycle:
        unit, in_epoch = ("epochs", 1) if self.schedule_by_epoch else ("steps", self.training.steps)
        length = None if in_epoch is None else max(self.epochs * in_epoch, 1)
        if cycle.steps is None:
            if length is None:
                raise ValueError("the number of batches is not known in advance, so OneCycle needs steps")
            return replace(cycle, steps=length)
        if length is not None and length > cycle.steps:
            warn(f"OneCycle ends after {cycle.steps} of the run's {length} {unit}; without steps it would fit the run")
        return cycle

    def _settings(self) -> dict[str, Any]:
        """What the ranks, and a checkpoint and the run that resumes it, must have in common."""
        training, weights, groups = self.training, self.step.weights, self.step.methods.groups
        return {
            "trainable parameters": f"{weights.size} of {weights.dtype}",
            "array shapes": [array.shape for array in arrays_of(self.step.model)],
            "modules": structure_of(self.step.model),
            "method": " and ".join(type(group.method).__name__ for group in groups),
            "parameters of each method": [[[span.start, span.stop] for span in group.spans] for group in groups],
            "batch_size": training.batching.batch_size,
            "accumulate": training.batching.accumulate,
            "shuffle": training.batching.shuffle,
            "ema": self.average is not None,
            "shards": self.group.size if training.sharded else None,
            "samples": None if training.sharded else training.samples,
            "steps in an epoch": training.steps,
            "figures": self.figures,
            "monitor": self.stopping.monitor,
            "monitor_mode": self.stopping.mode,
            "restore_best": bool(self.restore_best),
        }

    def _options(self) -> dict[str, str]:
        """What else shapes the result. Every rank calls it."""
        step, found = self.step, {}
        for name, source in ("training", self.training), ("validation", self.validation):
            if source is not None and (checksum := source.checksum()) is not None:
                found[f"{name} data"] = f"of checksum {checksum}"
        given = {
            "criterion": step.criterion,
            **{method_name(position): method for position, method in enumerate(step.methods.optimizers)},
            "decay_biases_and_norms": step.methods.decay_biases_and_norms,
            "ema": self.average and self.average.decay,
            "number of transforms": len(self.training.batching.transforms),
            "transform": self.training.batching.transforms,
            "schedule": self.schedule,
            "schedule_unit": "epoch" if self.schedule_by_epoch else "step",
            "clip_norm": step.clip_norm,
            "clip_value": str(step.clip_bounds or None),
        }
        for name, value in given.items():
            found |= options_of(name, value)
        return found | layer_options(step.model)

    def _check_that_ranks_agree(self) -> None:
        plan = {"epochs": self.epochs, "checkpoint_every": self.checkpoint_every, "validation": bool(self.validation)}
        plan |= self._settings() | {"checkpoint": self.path is not None, "patience": self.stopping.patience}
        modules = plan.pop("modules")  # a rank may add a layer that only looks on, such as one that prints
        plans = self.group.allgather(plan)
        if differing := [name for name in plan if any(other[name] != plans[0][name] for other in plans)]:
            found = [other[differing[0]] for other in plans]
            advice = "; pass sharded=True if each has its own data" if differing[0] == "samples" else ""
            raise collective(ValueError(f"expected the same {differing[0]} on every rank, got {found}{advice}"))
        first, *others = self.group.allgather({"modules": modules} | self._options())
        with self.group.sharing_errors():
            if differing := [name for name in first if any(other.get(name) != first[name] for other in others)]:
                advice = "; pass sharded=True if each has its own" if differing[0].endswith(" data") else ""
                warn(f"the ranks differ in their {differing[0]}{advice}")

    def train(self) -> History:
        state, history, step = self.state, self.state.history, self.step
        with in_mode(step.model, train=True), private_stream(state.generator), ExitStack() as afterwards:
            afterwards.enter_context(step.methods.sparing())
            if self.shows_progress:
                self.bar = ProgressBar(self.epochs, self.training.steps, history.epochs, history.steps)
                afterwards.callback(self.bar.close)
            if self.schedule is not None:
                afterwards.callback(step.methods.set_rate_factor, 1.0)
            while history.epochs < self.epochs and not history.stopped_early:
                history.stopped_early = self.stopping.should_stop(history) or self._take_steps() or self._end_epoch()
        if self.restore_best and state.best_arrays is not None:
            assign(arrays_of(step.model), state.best_arrays)
        elif self.average:
            self.average.swap()
        return history

    def _take_steps(self) -> bool:
        """Take the rest of this epoch's steps. Return whether a callback asks to stop."""
        step, state, history, source = self.step, self.state, self.state.history, self.training
        epoch = history.epochs
        steps: Iterable[list[Batch]] = source.batches(epoch, state.batches_done)
        if source.is_open_ended:
            steps = itertools.chain(steps, itertools.repeat([Batch(None, None, 0)] * source.batching.accumulate))
        for batches in steps:
            if self.schedule is not None:
                factor = float(self.schedule(epoch if self.schedule_by_epoch else history.steps))
                step.methods.set_rate_factor(in_range("a factor from the schedule", factor))
            loss = step.take(batches, history.steps, epoch)
            if loss is None and source.is_open_ended:
                break
            state.batches_done += 1
            if loss is None:
                continue
            for batch in batches:
                state.samples_done += batch.samples
            history.steps += 1
            if self.average:
                self.average.update()
            if self.bar:
                self.bar.step(epoch, loss)
            stop = bool(self.after_step) and self._call(self.after_step, loss)
            if self.checkpoint and (stop or (self.checkpoint_every and history.steps % self.checkpoint_every == 0)):
                step.check_for_overflow(history.steps)
                self.checkpoint.write()
            if stop:
                self._settle_model()
                return True
        return False

    def _settle_model(self) -> None:
        """Before the model is scored or handed back: make it the same on every rank, and check the latest update."""
        source, statistics, samples = self.training, self.step.statistics, self.state.samples_done
        shares_are_alike = source.batching.shuffle and isinstance(source, ArraySource) and not source.sharded
        if self.average and self.group.size > 1:
            with self.average.in_model():
                statistics.pool(self.group, samples, shares_are_alike)
        statistics.synchronize(self.group, samples, shares_are_alike)
        self.step.check_for_overflow(self.state.history.steps)

    def _result_in_model(self) -> AbstractContextManager[None]:
        """Inside this block the model has the weights that it would be left with if the run ended here."""
        return self.average.in_model() if self.average else nullcontext()

    def _end_epoch(self) -> bool:
        """Score and record the epoch. Return whether a callback asks to stop."""
        step, state, history = self.step, self.state, self.state.history
        figures = step.meter.means(self.group)
        if not figures:
            raise collective(ValueError(f"expected at least one sample in epoch {history.epochs + 1}, got none"))
        self._settle_model()
        if self.validation is not None:
            with self._result_in_model():
                found = measure(step.model, step.criterion, self.validation, step.meter, history.epochs)
            figures |= {VALIDATION + name: value for name, value in found.items()}
        step.meter.reset()
        state.batches_done = state.samples_done = 0
        for name, value in figures.items():
            history.setdefault(name, []).append(value)
        if self.stopping.improves(history):
            history.best_epoch = history.epochs - 1
            if self.restore_best:
                with self._result_in_model():
                    state.best_arrays = [array.copy() for array in arrays_of(step.model)]
        if plateau := plateau_in(self.schedule):
            plateau.observe(self.stopping.as_loss(history))
        if self.bar:
            self.bar.epoch(history.epochs - 1, figures)
        stop = self._call(self.after_epoch, figures["loss"])
        if self.checkpoint:
            step.check_for_overflow(history.steps)  # a callback may have changed the weights
            self.checkpoint.write()
        return stop

    def _call(self, callbacks: list[Callback], loss: float) -> bool:
        """Return whether any rank's callback asks to stop. Only True does: a lambda may return anything."""
        history, model = self.state.history, self.step.model
        progress = Progress(model, self.step.methods.given, history, history.epochs, history.steps, loss)
        answers = [callback(progress) for callback in callbacks]
        if not self.step.weights.flags.writeable:
            advice = "to freeze, unfreeze or replace layers, end this run and call fit again"
            raise ValueError(f"a callback has moved the model's parameters; {advice}")
        if not model.train:  # a callback has called `evaluate` to look at the model
            model.training()
        return any(self.group.allgather(any(answer is True or answer is np.True_ for answer in answers)))
