"""`fit`: turns its arguments into a run."""

import inspect
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from .._checks import flag, warn, whole
from .._hints import checks_keywords
from .._runtime.random import new_key
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module
from ..optim import Adam, Optimizer
from ..optim._optimizer import in_range
from .averaging import MovingAverage
from .batches import is_sparse
from .checkpoint import read
from .distributed import process_group
from .history import VALIDATION, History
from .methods import Methods
from .metrics import Meter, Metrics
from .run import Callback, Run
from .sources import ArraySource, Batching, BatchSource, Transform, source_of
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
    method: Optimizer | Sequence[tuple[Module, Optimizer]] | None = None,
    decay_biases_and_norms: bool = True,
    epochs: int = 1,
    batch_size: int = 32,
    accumulate: int = 1,
    shuffle: bool = True,
    seed: int | None = None,
    batches: Any = None,
    sample_weight: Any = None,
    transform: Transform | Sequence[Transform] | None = None,
    ema: float | None = None,
    validation: Any = None,
    metrics: Metrics = None,
    epoch_metrics: Metrics = None,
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

    :param x, y: Arrays, memory maps, SciPy's sparse matrices, or lists or dicts of them, with a sample in each row.
    :param method: An optimiser; by default ``optim.Adam()``. Or a list of ``(module, optimiser)``, where each parameter
        goes to the first module that holds it.
    :param decay_biases_and_norms: If False, weight decay spares the biases and every other parameter that is a vector,
        such as the scale of a norm.
    :param epochs: The number of passes over the data, including those made before a checkpoint.
    :param batch_size: The samples in a batch, over all ranks. An epoch's last batch may be smaller.
    :param accumulate: The batches in a step. It gives the result of a batch so many times as large, apart from batch
        statistics and random layers, in the memory of one.
    :param seed: Fixes the order of the samples, and what `transform` and random layers draw. By default it follows
        :func:`manual_seed`.
    :param batches: Instead of `x` and `y`, an iterable of ``(input, target)`` or ``(input, target, weights)``, or a
        function from the epoch's number, from 0, to one. They are taken as they come.
    :param sample_weight: A number for each sample. In the loss, a sample of weight 2 counts as if it were in its batch
        twice. Metrics take no notice of weights.
    :param transform: A function ``transform(batch, rng)`` from a training batch ``(input, target)`` and a NumPy
        generator to a new pair, or a list of them to apply in turn. :mod:`pylayers.data` has some.
    :param ema: The decay, such as 0.999, of a moving average of the weights and running statistics over the steps.
        Validation scores that average, and the model ends with it.
    :param validation: Data to score after each epoch: a tuple ``(x, y)`` or ``(x, y, weights)``, a fraction of the
        samples to hold out at random, or anything that `batches` takes.
    :param metrics: What to report beside the loss: ``"accuracy"``, ``"top5"`` and the like, ``"auc"``, ``"f1"``,
        ``"precision"``, ``"recall"``, ``"mae"``, ``"mse"``, ``"rmse"``, ``"r2"``, and functions from
        ``(output, target)`` to a batch's mean; or a dict of such functions by name.
        By default the accuracy, if the criterion takes class labels.
    :param epoch_metrics: Functions, or a dict of them, that get ``(outputs, targets)`` for the whole epoch at once. One
        whose first parameter is ``y_true``, as in scikit-learn, gets the targets first.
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
            epochs = whole("epochs", epochs, 0)
            batching = Batching(
                group=group,
                sharded=sharded,
                batch_size=whole("batch_size", batch_size, 1),
                seed=seed,
                shuffle=flag("shuffle", shuffle),
                accumulate=whole("accumulate", accumulate, 1),
                transforms=_transforms(transform),
            )
            training = source_of(x, y, sample_weight, batches, batching, epochs)
            if sample_weight is not None and batch_size == accumulate == 1:
                warn("sample_weight weighs the samples of a step against each other, and batch_size is 1")
            held_out = _validation(validation, training, epochs)
            meter = Meter(criterion, metrics, epoch_metrics)
            names = meter.names + ([VALIDATION + name for name in meter.names] if held_out else [])
            after_step, after_epoch = _sort_callbacks(callbacks)
            if schedule is not None and not _is_function_of(schedule, 1):
                raise TypeError(f"expected schedule to be a function of the step, got {schedule!r:.60}")
            if schedule_unit not in ("step", "epoch"):
                raise ValueError(f"expected schedule_unit to be 'step' or 'epoch', got {schedule_unit!r}")
            if checkpoint_every is not None and path is None:
                raise ValueError("checkpoint_every needs a checkpoint")
            monitor = monitor or (VALIDATION + "loss" if held_out else "loss")
            stopping = EarlyStopping(monitor, monitor_mode, names, patience, min_delta)
            decay = None if ema is None else in_range("ema", ema, 0, 1)
            decays_all = flag("decay_biases_and_norms", decay_biases_and_norms)
            methods = Methods(Adam() if method is None else method, model, decays_all)
            step = TrainingStep(model, criterion, methods, meter, group, clip_norm, clip_value)
            run = Run(
                step=step,
                group=group,
                training=training,
                validation=held_out,
                epochs=epochs,
                average=None if decay is None else MovingAverage(decay, step.weights, step.statistics),
                state=RunState(seed, layer_generator(seed, 0, group.rank)),
                figures=names,
                schedule=schedule,
                schedule_by_epoch=schedule_unit == "epoch",
                stopping=stopping,
                restore_best=patience is not None if restore_best is None else flag("restore_best", restore_best),
                after_step=after_step,
                after_epoch=after_epoch,
                path=path,
                checkpoint_every=None if checkpoint_every is None else whole("checkpoint_every", checkpoint_every, 1),
                shows_progress=group.rank == 0 and (_on_terminal() if progress is None else progress),
            )
        run.start(saved)
        return run.train()


def _is_function_of(function: Any, arguments: int) -> bool:
    """Whether it can be called with so many arguments, as far as its signature tells. A class does not count."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*range(arguments))
    except TypeError:
        return False
    except ValueError:  # a compiled function may have no signature
        pass
    return not isinstance(function, type)


def _transforms(given: Any) -> list[Transform]:
    transforms = [] if given is None else list(given) if isinstance(given, (list, tuple)) else [given]
    for transform in transforms:
        if not _is_function_of(transform, 2) or isinstance(transform, Module):
            raise TypeError(f"expected transform to be a function of (batch, rng), got {transform!r:.60}")
    return transforms


def _validation(given: Any, training: BatchSource, epochs: int) -> BatchSource | None:
    if given is None:
        return None
    if isinstance(given, numbers.Real):
        if not isinstance(training, ArraySource):
            raise TypeError("a fraction can be held out of x and y, but not out of batches")
        return training.hold_out(float(given))
    if isinstance(given, np.ndarray):
        raise TypeError("expected validation to be (x, y), got one array")
    batching = training.batching.for_scoring()
    first = given[0] if isinstance(given, list) and given else None
    if not (isinstance(given, tuple) or hasattr(first, "__array__") or is_sparse(first)):
        return source_of(None, None, None, given, batching, epochs)
    if len(given) not in (2, 3):
        raise TypeError(f"expected validation to be (x, y) or (x, y, weights), got {len(given)} items")
    x, y, weights = (*given, None)[:3]
    return source_of(x, y, weights, None, batching)


def _sort_callbacks(callbacks: Any) -> tuple[list[Callback], list[Callback]]:
    """What to call after each step, and after each epoch."""
    after_step, after_epoch = [], []
    for callback in callbacks if isinstance(callbacks, Iterable) else [] if callbacks is None else [callbacks]:
        on_step, on_epoch = getattr(callback, "on_step", None), getattr(callback, "on_epoch", None)
        if not (on_step or on_epoch or callable(callback)):
            raise TypeError(f"expected a function, or an object with on_epoch or on_step, got {callback!r:.60}")
        if not (on_step or on_epoch or _is_function_of(callback, 1) or isinstance(callback, type)):
            raise TypeError(f"expected a callback to take one argument, a Progress, got {callback!r:.60}")
        if on_step:
            after_step.append(on_step)
        if on_epoch or not on_step:
            after_epoch.append(on_epoch or callback)
    return after_step, after_epoch


def _on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
