"""Loads what `save` is about to write, from memory, so that a file which would not load is never written.

The weights are not copied, and no constructor of a user's is run, since it may read files or draw random numbers.
"""

import json
from typing import Any

from .._names import is_built_in
from .._types import Array
from ..nn import Module
from .building import Builder
from .reader import Reader


def rehearse(text: str, tensors: dict[str, Array], users_classes: dict[str, type]) -> None:
    """Raise a ValueError if `load` would refuse this description with these tensors."""
    document = json.loads(text)
    builder = Builder(len(text) + sum(tensor.nbytes for tensor in tensors.values()))
    try:
        _Rehearsal(document["objects"], tensors, users_classes, builder).read(document["root"])
    except (ValueError, TypeError, AttributeError, LookupError, RecursionError) as error:
        raise ValueError(f"cannot save this, since it would not load: {error}") from error


class _StandIn(Module):
    """Takes the place of an object of a user's class, or of a built-in one whose constructor takes such an object."""


def _holds_stand_in(value: Any) -> bool:
    if isinstance(value, Module):
        return any(isinstance(module, _StandIn) for module in value.listModules())
    items = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else ()
    return any(map(_holds_stand_in, items))


class _Rehearsal(Reader):
    def _construct(self, record: dict[str, Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not is_built_in(self.classes[record["class"]]) or _holds_stand_in([args, kwargs]):
            return _StandIn()
        return super()._construct(record, args, kwargs)

    def _restore(self, item: Any, record: dict[str, Any]) -> None:
        if isinstance(item, _StandIn):
            self._value([*record.get("attributes", {}).values(), *record.get("private", {}).values()], -1)
        else:
            super()._restore(item, record)
