"""What changes as a run goes on, beside the model, the optimiser and the schedule."""

from dataclasses import dataclass, field

import numpy as np

from .._types import Array
from .history import History


def layer_generator(seed: int, steps: int, rank: int) -> np.random.Generator:
    """What random layers draw from. The 2 keeps it apart from the generators that shuffle the same seed's data."""
    return np.random.default_rng([seed, 2, steps, rank])


@dataclass
class RunState:
    seed: int
    generator: np.random.Generator
    history: History = field(default_factory=History)
    batches_done: int = 0  # in this epoch
    samples_done: int = 0  # in this epoch, by this rank
    best_arrays: list[Array] | None = None  # the parameters and buffers after the best epoch
