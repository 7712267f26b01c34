"""Walks over nested tables. A list, tuple or dict is a branch, and anything else is a leaf.

`is_leaf` stops the walk at a branch that stands for one value, such as a list of numbers that means an array.
"""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from ._types import Array

_BRANCHES = (list, tuple, dict)


def leaves(tree: Any, *, is_leaf: Callable[[Any], bool] | None = None) -> list[Any]:
    """The leaves, depth first."""
    if not isinstance(tree, _BRANCHES) or (is_leaf is not None and is_leaf(tree)):
        return [tree]
    items = tree.values() if isinstance(tree, dict) else tree
    found = []
    for item in items:
        found += leaves(item, is_leaf=is_leaf) if isinstance(item, _BRANCHES) else [item]
    return found


def arrays_in(tree: Any) -> list[Array]:
    """The leaves that are arrays."""
    return [leaf for leaf in leaves(tree) if isinstance(leaf, np.ndarray)]


def map_leaves(
    function: Callable[..., Any], tree: Any, *others: Any, is_leaf: Callable[[Any], bool] | None = None
) -> Any:
    """A tree like `tree`, with lists for its tuples, of `function(leaf, *what the others have in that place)`.

    None in one of the `others` stands for None at every leaf below it, as it does in a gradient.
    """
    if not isinstance(tree, _BRANCHES) or (is_leaf is not None and is_leaf(tree)):
        return function(tree, *others)
    if isinstance(tree, dict):
        return {
            key: map_leaves(
                function, item, *(None if other is None else other[key] for other in others), is_leaf=is_leaf
            )
            for key, item in tree.items()
        }
    rows = zip(tree, *([None] * len(tree) if other is None else other for other in others), strict=True)
    return [map_leaves(function, *row, is_leaf=is_leaf) for row in rows]


def map_arrays(function: Callable[[Array], Any], tree: Any) -> Any:
    """`map_leaves` that keeps every leaf which is not an array as it is."""
    return map_leaves(lambda leaf: function(leaf) if isinstance(leaf, np.ndarray) else leaf, tree)


def map_keeping_types(function: Callable[[Any], Any], tree: Any) -> Any:
    """`map_leaves` for what passes between users' layers, which may count on a named tuple or a dict's subclass."""
    if not isinstance(tree, _BRANCHES):
        return function(tree)
    if isinstance(tree, tuple):
        return getattr(tree, "_make", type(tree))([map_keeping_types(function, item) for item in tree])
    twin: Any = copy.copy(tree)
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
        twin[key] = map_keeping_types(function, item)
    return twin
