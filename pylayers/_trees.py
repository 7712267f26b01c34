"""Walks over nested tables. A list or tuple is a branch, and anything else is a leaf."""

from collections.abc import Callable
from typing import Any


def leaves(tree: Any) -> list[Any]:
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, (list, tuple)) else [tree]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return [map_leaves(function, item) for item in tree] if isinstance(tree, (list, tuple)) else function(tree)
