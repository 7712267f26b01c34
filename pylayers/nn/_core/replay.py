"""Lets one module run forwards several times, and then backwards for each of those passes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from .module import Module

Snapshot = list[tuple[Module, dict[str, Any]]]


def snapshot(model: Module) -> Snapshot:
    """The attributes as the latest forward left them, apart from parameters and running statistics, which carry on."""
    return [
        (module, {name: value for name, value in vars(module).items() if name not in module._tracked_names})
        for module in model.listModules()
    ]


def differences(earlier: Snapshot, last: Snapshot) -> Snapshot:
    """The attributes of `earlier` that later passes replaced, which are all that it takes to go back to it."""
    return [
        (module, {name: value for name, value in values.items() if value is not later.get(name)})
        for (module, values), (_, later) in zip(earlier, last, strict=True)
    ]


@contextmanager
def restored(earlier: Snapshot) -> Iterator[None]:
    current = [(module, {name: vars(module).get(name) for name in values}) for module, values in earlier]
    for module, values in earlier:
        vars(module).update(values)
    try:
        yield
    finally:
        for module, values in current:
            vars(module).update(values)
