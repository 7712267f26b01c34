"""Records the arguments of a constructor, with which `load` calls it again.

Lists, dicts and arrays are copied, since the caller may go on to change them: `size[0] = 32` after `CMul(size)`.
"""

import copy
from collections import Counter, OrderedDict, defaultdict
from typing import Any, Self

import numpy as np

from ._hints import check_keywords
from ._names import is_built_in

Arguments = tuple[tuple[Any, ...], dict[str, Any]]

# A larger array that a user's class is given holds weights, such as pretrained embeddings, and not settings. A copy
# would double its memory and its share of the file.
_MAX_COPIED_BYTES = 1 << 20
_MAX_COPIED_DEPTH = 100  # `save` refuses anything deeper
_MUTABLE = (list, tuple, dict, np.ndarray)  # a tuple, through what it holds


class Recorded:
    """The base of everything that is saved as its class, its constructor's arguments and its attributes."""

    _arguments: Arguments
    _callers_arguments: Arguments = ((), {})  # the very objects that a user's class was given, if any were copied

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if kwargs:
            check_keywords(cls.__name__, cls.__init__, kwargs)
        item = super().__new__(cls)
        item._arguments = args, kwargs
        if any(isinstance(value, _MUTABLE) for value in (*args, *kwargs.values())):
            item._arguments = _snapshot((args, kwargs), np.inf if is_built_in(cls) else _MAX_COPIED_BYTES, {}, 0)
            if not is_built_in(cls):
                item._callers_arguments = args, kwargs
        return item


def arguments_to_save(item: Recorded) -> Arguments:
    """The recorded arguments. One that a user's object keeps in a private attribute is taken as it is now.

    Such an object sees every later change of the argument, and only its constructor can give it back to it.
    """
    args, kwargs = item._arguments
    given_args, given_kwargs = item._callers_arguments
    kept = {id(value) for name, value in vars(item).items() if name.startswith("_")}
    by_position = {i: value for i, value in enumerate(given_args) if id(value) in kept}
    by_name = {name: value for name, value in given_kwargs.items() if id(value) in kept and name in kwargs}
    return tuple(by_position.get(i, value) for i, value in enumerate(args)), kwargs | by_name


def _snapshot(value: Any, max_bytes: float, copies: dict[int, Any], depth: int) -> Any:
    """Like a deep copy, but modules and all other objects stay themselves."""
    if not isinstance(value, _MUTABLE) or depth > _MAX_COPIED_DEPTH:
        return value
    if id(value) in copies:
        return copies[id(value)]
    copies[id(value)] = twin = value  # what a list that holds itself finds

    def inner(item: Any) -> Any:
        return _snapshot(item, max_bytes, copies, depth + 1)

    if isinstance(value, np.ndarray):
        twin = value.copy("K") if value.nbytes <= max_bytes else value
    elif type(value) in (list, tuple):
        twin = type(value)(map(inner, value))
    elif isinstance(value, tuple) and hasattr(value, "_make"):  # a named tuple
        twin = value._make(map(inner, value))
    elif isinstance(value, dict) and type(value) in (dict, OrderedDict, defaultdict, Counter):
        twin = copy.copy(value)
        for key, item in value.items():
            twin[key] = inner(item)
    elif isinstance(value, (list, dict)):  # nothing is known of how to copy another subclass
        twin = list(map(inner, value)) if isinstance(value, list) else {key: inner(x) for key, x in value.items()}
    copies[id(value)] = twin
    return twin
