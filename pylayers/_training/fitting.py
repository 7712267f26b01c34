"""`fit`: turns its arguments into a run."""

import numbers
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .._checks import flag, whole
from .._hints import checks_keywords
from .._runtime.random import new_key
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module
from ..optim import Adam, Optimizer
from .checkpoint import read
from .data import ArraySource, BatchSource, source_of
from .distributed import process_group
from .history import VALIDATION, History
from .metrics import Meter, Metrics
from .run import Callback, Run
from .state import RunState, layer_generator
from .step import TrainingStep
from .stopping import EarlyStopping


@checks_keywords
def fit(
    model: Module,
    criterion: Criterion,
    x: Any = None,
    y: Any = None,
    *,
    method: Optimizer | None = None,
    epochs: int = 1,
    batch_size: int = 32,
    shuffle: bool = True,
    seed: int | None = None,
    batches: Any = None,
    validation: Any = None,
    metrics: Metrics = None,
    schedule: Callable[[int], float] | None = None,
    schedule_unit: Literal["step", "epoch"] = "step",
    clip_norm: float | None = None,
    clip_value: float | tuple[float, float] | None = None,
    patience: int | None = None,
    monitor: str | None = None,
    monitor_mode: Literal["min", "max"] | None = None,
    min_delta: float = 0,
    restore_best: bool | None = None,
    callbacks: Any = (),
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: int | None = None,
    comm: Any = None,
    sharded: bool = False,
    progress: bool | None = None,
) -> History:
    """Train `model` in place, and return its :class:`History`. Each module is left in the mode that it had.

    :param x, y: Arrays, memory maps or tables of them, with a sample in each row.
    :param method: An optimiser; by default ``optim.Adam()``.
    :param epochs: The number of passes over the data, counting those that a checkpoint has behind it.
    :param batch_size: The samples in a step, over all ranks. An epoch's last batch may be smaller.
    :param seed: Fixes the order of the samples and what random layers draw. By default it follows :func:`manual_seed`.
    :param batches: Instead of `x` and `y`, an iterable of ``(input, target)``, or a function from the epoch's number,
        from 0, to one. They are taken as they come.
    :param validation: Data to score after each epoch: a tuple ``(x, y)``, a fraction of the samples to hold out at
        random, or anything that `batches` takes.
    :param metrics: What to report beside the loss: ``"accuracy"``, ``"top5"`` and the like, and functions from
        ``(output, target)`` to a batch's mean; or a dict of such functions by name. By default the accuracy, if the
        criterion takes class labels.
    :param schedule: A function from the number of steps taken, or with ``schedule_unit="epoch"`` of epochs, to a factor
        on the learning rate.
    :param clip_norm: A limit on the gradient's Euclidean norm.
    :param clip_value: A limit, or ``(low, high)``, on each of its elements. It is applied first.
    :param patience: Stop after this many epochs in a row without an improvement of `monitor` by more than `min_delta`.
    :param monitor: A name in the history; by default ``"val_loss"``, or without validation ``"loss"``.
    :param monitor_mode: Whether `monitor` is best at its ``"min"`` or its ``"max"``. By default its name tells: a loss
        or an error such as ``mae`` should fall, and a score such as ``accuracy`` or ``auc`` should rise. Any other name
        is taken to rise, with a warning.
    :param restore_best: End with the weights of the best epoch. By default this is done if there is a `patience`.
    :param callbacks: Functions to call after each epoch, or objects with ``on_epoch`` or ``on_step`` methods. Each gets
        a :class:`Progress`, and may return True to stop the run.
    :param checkpoint: A file that is written after each epoch, and after every `checkpoint_every` steps. If it exists,
        the run goes on from it, and ends with the same bits as if it had never stopped.
    :param comm: A communicator of mpi4py, whose ranks split each batch. With `sharded`, each brings its own data.
    :param progress: Whether to show a progress bar; by default, if standard error is a terminal.
    :raises FloatingPointError: If a loss or a gradient is not finite. The step is not taken. Also if an update or a
        running statistic has overflowed by the end of an epoch.
    """
    group = process_group(comm)
    with group.collective_section():
        with group.sharing_errors():
            path = None if checkpoint is None else Path(checkpoint)
            saved = read(path) if path and group.rank == 0 else None
            chosen = whole("seed", seed, 0) if seed is not None else saved["seed"] if saved else new_key()
        seed, saved = group.broadcast((chosen, saved))
        with group.sharing_errors():
            epochs, batch_size = whole("epochs", epochs, 0), whole("batch_size", batch_size, 1)
            training = source_of(x, y, batches, batch_size, epochs, group, sharded)
            held_out = _validation(validation, training, batch_size, epochs, seed)
            meter = Meter(criterion, metrics)
            names = meter.names + ([VALIDATION + name for name in meter.names] if held_out else [])
            after_step, after_epoch = _sort_callbacks(callbacks)
            if schedule is not None and (not callable(schedule) or isinstance(schedule, type)):
                raise TypeError(f"expected schedule to be a function of the step, got {schedule!r:.60}")
            if schedule_unit not in ("step", "epoch"):
                raise ValueError(f"expected schedule_unit to be 'step' or 'epoch', got {schedule_unit!r}")
            if checkpoint_every is not None and path is None:
                raise ValueError("checkpoint_every needs a checkpoint")
            monitor = monitor or (VALIDATION + "loss" if held_out else "loss")
            run = Run(
                group=group,
                training=training,
                validation=held_out,
                epochs=epochs,
                batch_size=batch_size,
                shuffle=flag("shuffle", shuffle),
                state=RunState(seed, layer_generator(seed, 0, group.rank)),
                figures=names,
                schedule=schedule,
                schedule_by_epoch=schedule_unit == "epoch",
                stopping=EarlyStopping(monitor, monitor_mode, names, patience, min_delta),
                restore_best=patience is not None if restore_best is None else flag("restore_best", restore_best),
                after_step=after_step,
                after_epoch=after_epoch,
                path=path,
                checkpoint_every=None if checkpoint_every is None else whole("checkpoint_every", checkpoint_every, 1),
                shows_progress=group.rank == 0 and (_on_terminal() if progress is None else progress),
                step=TrainingStep(model, criterion, method or Adam(), meter, group, clip_norm, clip_value),
            )
        run.start(saved)
        return run.train()


def _validation(given: Any, training: BatchSource, batch_size: int, epochs: int, seed: int) -> BatchSource | None:
    if given is None:
        return None
    if isinstance(given, numbers.Real):
        if not isinstance(training, ArraySource):
            raise TypeError("a fraction can be held out of x and y, but not out of batches")
        return training.hold_out(float(given), seed)
    if isinstance(given, np.ndarray):
        raise TypeError("expected validation to be (x, y), got one array")
    is_pair = isinstance(given, tuple) or (isinstance(given, list) and given and hasattr(given[0], "__array__"))
    if is_pair and len(given) != 2:
        raise TypeError(f"expected validation to be (x, y), got {len(given)} items")
    x, y, batches = (*given, None) if is_pair else (None, None, given)
    return source_of(x, y, batches, batch_size, epochs, training.group, training.sharded)


def _sort_callbacks(callbacks: Any) -> tuple[list[Callback], list[Callback]]:
    """What to call after each step, and after each epoch."""
    after_step, after_epoch = [], []
    for callback in callbacks if isinstance(callbacks, Iterable) else [] if callbacks is None else [callbacks]:
        on_step, on_epoch = getattr(callback, "on_step", None), getattr(callback, "on_epoch", None)
        if not (on_step or on_epoch or callable(callback)):
            raise TypeError(f"expected a function, or an object with on_epoch or on_step, got {callback!r:.60}")
        if on_step:
            after_step.append(on_step)
        if on_epoch or not on_step:
            after_epoch.append(on_epoch or callback)
    return after_step, after_epoch


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
