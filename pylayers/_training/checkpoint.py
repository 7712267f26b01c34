"""Everything that the rest of a run depends on, as plain values that `pylayers.save` can write."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .._types import Array
from ..nn._core.module import Module
from ..nn._core.state import named_arrays
from ..optim._schedules import plateau_in
from .metrics import merged
from .team import everywhere

if TYPE_CHECKING:
    from .run import Run

_VERSION = 1


def arrays_of(model: Module) -> list[Array]:
    """Parameters and buffers, including those that a module reveals only through its own `parameters`."""
    arrays = [*(array for _, array in named_arrays(model)), *model.parameters()[0]]
    return list({id(array): array for array in arrays}.values())


def assign(arrays: list[Array], values: list[Array]) -> None:
    for array, value in zip(arrays, values, strict=True):
        array[...] = value


def write(run: Run, path: Path) -> None:
    """Every rank calls it, and the first one writes."""
    from .._files.writer import public_attributes, save

    learner, plateau = run.learner, plateau_in(run.schedule)
    if not np.isfinite(learner.weights).all():
        raise everywhere(FloatingPointError(f"the weights hold NaN or an infinity after step {run.history.steps}"))
    own = {"random": run.stream.bit_generator.state, "statistics": learner.statistics(), "sums": learner.tally.sums()}
    ranks = run.team.gather(own | {"seen": run.seen})
    if run.team.rank == 0:
        state = {
            "checkpoint": _VERSION,
            "model": dict(named_arrays(learner.model)),
            "arrays": arrays_of(learner.model),  # mostly the same ones, which are stored once
            "method": public_attributes(learner.method),
            "plateau": plateau and plateau.state,
            "settings": run.settings(),
            "seed": run.seed,
            "position": run.position,
            "history": dict(run.history),
            "steps": run.history.steps,
            "best_epoch": run.history.best_epoch,
            "best": run.best,
            "ranks": ranks,
        }
        save(state, path)


def read(path: Path) -> dict[str, Any] | None:
    from .._files.loading import load

    if path.is_dir() or not path.parent.is_dir():  # found out now, and not after the first epoch
        raise ValueError(f"expected checkpoint to name a file in a folder that exists, got {str(path)!r}")
    if not path.exists():
        return None
    state = load(path)
    if not isinstance(state, dict) or not isinstance(state.get("checkpoint"), int) or state["checkpoint"] != _VERSION:
        raise ValueError(f"{path} exists, and is not a checkpoint that this version of fit wrote")
    return state


def check(run: Run, state: dict[str, Any], path: Path) -> None:
    """Refuse a checkpoint of some other run."""
    saved = state["settings"] | {"seed": state["seed"]}
    for name, value in (run.settings() | {"seed": run.seed}).items():
        if saved.get(name) != value:
            found = f"{name} {saved.get(name)!s:.200}, and this run has {value!s:.200}"
            raise ValueError(f"the checkpoint {path} was made with {found}; delete it to start afresh")


def restore(run: Run, state: dict[str, Any]) -> None:
    learner, history, ranks = run.learner, run.history, state["ranks"]
    assign(arrays_of(learner.model), state["arrays"])
    vars(learner.method).update(state["method"])
    if plateau := plateau_in(run.schedule):
        plateau.state = state["plateau"] or plateau.state
    history.update(state["history"])
    history.steps, history.best_epoch = state["steps"], state["best_epoch"]
    run.position, run.best = state["position"], state["best"]
    if len(ranks) == run.team.size:
        own = ranks[run.team.rank]
        run.stream.bit_generator.state, run.seen = own["random"], own["seen"]
        assign(learner.statistics(), own["statistics"])
        learner.tally.restart(own["sums"])
    else:
        run.stream = np.random.default_rng([run.seed, 2, history.steps, run.team.rank])
        if run.team.rank == 0:
            run.seen = sum(part["seen"] for part in ranks)
            learner.tally.restart(merged([part["sums"] for part in ranks]))
