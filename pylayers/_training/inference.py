"""Running a model over data without training it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .._checks import whole
from .._hints import checks_keywords
from .._kernels.arrays import shape_of
from .._predictor.predictor import Predictor
from .._trees import arrays_in, map_leaves
from .._types import Activity
from ..nn._core.criterion import Criterion
from ..nn._core.module import Module
from .batches import as_data, count_samples, take, with_batch_dimension
from .distributed import process_group
from .losses import batch_loss
from .metrics import Meter, Metrics
from .sources import Batching, BatchSource, source_of


@checks_keywords
def predict(model: Module | Predictor, x: Any, *, batch_size: int = 256) -> Activity:
    """The model's output for each sample of `x`, computed a batch at a time in evaluate mode.

    `x` is an array, a memory map, a sparse matrix or a table of them. `model` is a module, which is left in the mode
    that it had, or a :class:`Predictor`.
    """
    data, size = as_data(x), whole("batch_size", batch_size, 1)
    samples, result = count_samples(data), None
    with _evaluating(model) as forward:
        for start in range(0, max(samples, 1), size):
            rows = slice(start, min(start + size, samples))
            output = forward(take(data, rows))
            if rows.stop - start == 1:
                output = with_batch_dimension(output, result)
            result = _allocate_like(output, samples) if result is None else result
            places = arrays_in(take(result, rows))
            if shape_of(places) != shape_of(arrays_in(output)):
                raise ValueError(f"expected an output for each of {rows.stop - start} samples, got {shape_of(output)}")
            for place, part in zip(places, arrays_in(output), strict=True):
                place[...] = part
    return result


@checks_keywords
def score(
    model: Module | Predictor,
    criterion: Criterion,
    x: Any = None,
    y: Any = None,
    *,
    batch_size: int = 256,
    batches: Any = None,
    sample_weight: Any = None,
    metrics: Metrics = None,
    epoch_metrics: Metrics = None,
    comm: Any = None,
    sharded: bool = False,
) -> dict[str, float]:
    """The mean ``"loss"`` over the data, and the `metrics`, in evaluate mode. The arguments are those of :func:`fit`.

    `model` may also be a :class:`Predictor`.

    >>> scores = np.array([[0.0, 1.0, 2.0], [2.0, 1.0, 0.0]])
    >>> pylayers.score(nn.Identity(), nn.ClassNLLCriterion(), scores, [3, 2], metrics=["accuracy", "top2"])
    {'loss': -1.5, 'accuracy': 0.5, 'top2': 1.0}
    """
    group = process_group(comm)
    with group.collective_section():
        with group.sharing_errors():
            source = source_of(x, y, sample_weight, batches, Batching(group, sharded, batch_size))
            meter = Meter(criterion, metrics, epoch_metrics)
        source.count_steps()
        return measure(model, criterion, source, meter)


def measure(
    model: Module | Predictor, criterion: Criterion, source: BatchSource, meter: Meter, epoch: int = 0
) -> dict[str, float]:
    meter.reset()
    with _evaluating(model) as forward:
        for (batch,) in source.batches(epoch):
            if batch.samples:
                meter.add(batch_loss(criterion, forward(batch.x), batch))
    figures = meter.means(source.group)
    if not figures:
        raise ValueError("expected at least one sample to score, got none")
    return figures


@contextmanager
def _evaluating(model: Module | Predictor) -> Iterator[Callable[[Activity], Activity]]:
    if isinstance(model, Predictor):
        yield model
    else:
        with in_mode(model, train=False):
            yield model.forward


@contextmanager
def in_mode(model: Module, train: bool) -> Iterator[None]:
    """Afterwards each module is back in its own mode."""
    if not isinstance(model, Module):
        raise TypeError(f"expected a model, got {model!r:.60}")
    modes = [(module, module.train) for module in model.listModules()]
    model.training() if train else model.evaluate()
    try:
        yield
    finally:
        for module, was_training in modes:
            if module.train != was_training:
                module.training() if was_training else module.evaluate()


def _allocate_like(output: Activity, samples: int) -> Activity:
    return map_leaves(lambda array: np.empty((samples, *array.shape[1:]), array.dtype), output)
