"""Everything that the rest of a run depends on, as plain values that `pylayers.save` can write."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._checks import warn
from .._runtime.locks import delaying_fork
from .._types import Array
from ..nn._core.module import Module
from ..nn._core.state import named_arrays
from ..optim import ReduceOnPlateau
from .averaging import MovingAverage
from .description import options_of
from .state import RunState, layer_generator
from .step import TrainingStep

_VERSION = 1


def arrays_of(model: Module) -> list[Array]:
    """Parameters and buffers, including those that a module reveals only through its own `parameters`."""
    arrays = [*(array for _, array in named_arrays(model)), *model.parameters()[0]]
    return list({id(array): array for array in arrays}.values())


def assign(arrays: list[Array], values: list[Array]) -> None:
    for array, value in zip(arrays, values, strict=True):
        array[...] = value


def read(path: Path) -> dict[str, Any] | None:
    with delaying_fork():
        from .._files.loading import load

    if path.is_dir() or not path.parent.is_dir():  # found out now, and not after the first epoch
        raise ValueError(f"expected checkpoint to name a file in a folder that exists, got {str(path)!r}")
    if not path.exists():
        return None
    saved = load(path)
    if not isinstance(saved, dict) or not isinstance(saved.get("checkpoint"), int) or saved["checkpoint"] != _VERSION:
        raise ValueError(f"{path} exists, and is not a checkpoint that this version of fit wrote")
    return saved


def method_name(position: int) -> str:
    """What the options call each of a run's optimisers."""
    return f"method[{position}]" if position else "method"


def _methods_in(saved: dict[str, Any]) -> list[dict[str, Any]]:
    return [saved["method"], *saved.get("other_methods", [])]


@dataclass
class Checkpoint:
    """The file of one run. Files of the first release lack some entries, and what a file lacks is not compared."""

    path: Path
    step: TrainingStep
    state: RunState
    plateau: ReduceOnPlateau | None
    average: MovingAverage | None
    #: What a run must have in common with the file to resume it.
    settings: dict[str, Any]
    #: What it may change, with a warning.
    options: dict[str, str]

    def write(self) -> None:
        """Every rank calls it, and the first one writes."""
        with delaying_fork():
            from .._files.writer import public_attributes, save

        step, state, average = self.step, self.state, self.average
        first, *others = map(public_attributes, step.methods.optimizers)
        own = {
            "random": state.generator.bit_generator.state,
            "statistics": step.statistics.arrays(),
            "passes": step.statistics.passes,
            "seen": state.samples_done,
            "averaged_statistics": average and average.arrays[1:],
        }
        ranks = step.group.allgather_large(own | step.meter.state())
        if step.group.rank == 0:
            contents = {
                "checkpoint": _VERSION,
                "model": dict(named_arrays(step.model)),
                "arrays": arrays_of(step.model),  # mostly the same ones, which are stored once
                "method": first,
                "other_methods": others,
                "average": average and {"steps": average.steps, "weights": average.arrays[:1]},
                "plateau": self.plateau and self.plateau.state,
                "settings": self.settings,
                "options": self.options,
                "seed": state.seed,
                "position": state.batches_done,
                "history": dict(state.history),
                "steps": state.history.steps,
                "best_epoch": state.history.best_epoch,
                "best": state.best_arrays,
                "ranks": ranks,
            }
            save(contents, self.path)

    def check(self, saved: dict[str, Any]) -> None:
        """Refuse the file of some other run, and warn of options that have changed."""
        theirs = saved["settings"] | {"seed": saved["seed"]}
        for name, value in (self.settings | {"seed": self.state.seed}).items():
            if name in theirs and theirs[name] != value:
                self._refuse(name, theirs[name], value)
        # The names hold the layers' positions, and are all that the first release recorded of the structure.
        names = [name for name, _ in named_arrays(self.step.model)]
        if "modules" not in theirs and not saved["model"].keys() <= set(names):
            self._refuse("parameters", list(saved["model"]), names)
        self._warn_of_changes(saved)

    def _refuse(self, name: str, theirs: Any, ours: Any) -> None:
        if name == "modules":  # the difference may be far down a long list
            pairs = enumerate(itertools.zip_longest(theirs, ours))
            start = next(position for position, (one, other) in pairs if one != other)
            name, theirs, ours = f"modules (from number {start} on)", theirs[start:], ours[start:]
        found = f"{name} {theirs!s:.200}, and this run has {ours!s:.200}"
        raise ValueError(f"the checkpoint {self.path} was made with {found}; delete it to start afresh")

    def _warn_of_changes(self, saved: dict[str, Any]) -> None:
        earlier = saved.get("options", {})
        in_file: dict[str, str] = {}  # the optimiser's options as they are now, which a callback may have changed
        for position, attributes in enumerate(_methods_in(saved)):
            for name, value in attributes.items():
                if name != "state":
                    in_file |= options_of(f"{method_name(position)}.{name}", value)
        changes = [
            f"{name} {earlier[name]}, and this run has {value}"
            + (f", but goes on with the file's {in_file[name]}" if name in in_file else "")
            for name, value in self.options.items()
            if earlier.get(name, value) != value and in_file.get(name) != value
        ]
        if changes:
            warn(f"the checkpoint {self.path} was made with {'; '.join(changes):.1000}; delete it to start afresh")

    def restore(self, saved: dict[str, Any]) -> None:
        step, state, history, ranks = self.step, self.state, self.state.history, saved["ranks"]
        assign(arrays_of(step.model), saved["arrays"])
        for method, attributes in zip(step.methods.optimizers, _methods_in(saved), strict=True):
            vars(method).update(attributes)
        if self.average and saved.get("average"):
            statistics = ranks[step.group.rank if len(ranks) == step.group.size else 0]["averaged_statistics"]
            self.average.steps = saved["average"]["steps"]
            self.average.arrays = [array.copy() for array in (*saved["average"]["weights"], *statistics)]
        if self.plateau:
            self.plateau.state = saved["plateau"] or self.plateau.state
        history.update(saved["history"])
        history.steps, history.best_epoch = saved["steps"], saved["best_epoch"]
        state.batches_done, state.best_arrays = saved["position"], saved["best"]
        step.statistics.passes = ranks[0].get("passes", state.batches_done)
        if len(ranks) == step.group.size:
            own = ranks[step.group.rank]
            state.generator.bit_generator.state, state.samples_done = own["random"], own["seen"]
            assign(step.statistics.arrays(), own["statistics"])
            step.meter.reset([own])
        else:
            state.generator = layer_generator(state.seed, history.steps, step.group.rank)
            if step.group.rank == 0:
                state.samples_done = sum(part["seen"] for part in ranks)
                step.meter.reset(ranks)
        if "monitor_mode" not in saved["settings"]:
            self._correct_best_epoch()

    def _correct_best_epoch(self) -> None:
        """The first release took every figure to rise unless its name ended in "loss", so its best may be the worst."""
        state, monitor = self.state, self.settings["monitor"]
        if state.history.epochs and (self.settings["monitor_mode"] == "min") != monitor.endswith("loss"):
            warn(
                f"the checkpoint {self.path} ranked {monitor!r} the wrong way; its latest epoch now counts as the best"
            )
            state.history.best_epoch = state.history.epochs - 1
            state.best_arrays = state.best_arrays and [array.copy() for array in arrays_of(self.step.model)]
            if self.plateau:
                self.plateau.state.update(best=None, failures=0)
