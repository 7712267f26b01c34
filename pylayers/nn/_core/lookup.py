"""Finds a module by its name, for ``container["name"]``.

A search takes time in proportion to the model, and a loop over the names of a large model would be quadratic. So one
search notes the way to every named module. The model may have been edited since, so a noted way is used only if it
still leads to a module of that name.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .hierarchy import Hierarchy, Step

_NAMES_SUGGESTED = 10


class Route(NamedTuple):
    """The steps from a container down to a module: those to its parent, and one more."""

    to_parent: Route | None
    step: Step


class Found(NamedTuple):
    parent: Any
    step: Step
    module: Any


class NameIndex:
    """The names inside one container. It holds no modules, so it keeps none alive."""

    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}

    def matches(self, container: Any, name: str) -> list[Found]:
        """The modules of this name that are least deep."""
        if name in self._routes and (found := _follow(container, self._routes[name], name)):
            return [found]
        by_name = _search(container)
        self._routes = {key: matches[0][0] for key, matches in by_name.items() if len(matches) == 1}
        return [found for _, found in by_name.get(name, ())]

    def find(self, container: Any, name: str) -> Found:
        matches, kind = self.matches(container, name), type(container).__name__
        if len(matches) > 1:
            advice = "index by position, or ask a container further in"
            raise KeyError(f"{kind}: {len(matches)} modules are named {name!r}; {advice}")
        if not matches:
            import difflib

            similar = difflib.get_close_matches(name, self._routes, _NAMES_SUGGESTED, cutoff=0)
            known = f"its names include {', '.join(map(repr, similar))}" if similar else "give names with setName"
            raise KeyError(f"{kind}: no module is named {name!r}; {known}")
        return matches[0]


def _search(container: Any) -> dict[str, list[tuple[Route, Found]]]:
    """For each name, its modules in the first level of the model that has any."""
    hierarchy = Hierarchy(container)
    matches: dict[str, list[tuple[Route, Found]]] = {}
    level: list[tuple[Route | None, Any]] = [(None, container)]
    while level:
        in_level: dict[str, list[tuple[Route, Found]]] = {}
        next_level: list[tuple[Route | None, Any]] = []
        for to_parent, parent in level:
            node_names = parent._node_names()
            for step, child in hierarchy.children(parent):
                route = Route(to_parent, step)
                next_level.append((route, child))
                for name in {child._given_name or child._alias, node_names.get(step)}:
                    if name is not None and name not in matches:
                        in_level.setdefault(name, []).append((route, Found(parent, step, child)))
        matches.update(in_level)
        level = next_level
    return matches


def _follow(container: Any, route: Route | None, name: str) -> Found | None:
    steps = []
    while route is not None:
        steps.append(route.step)
        route = route.to_parent
    parent = module = container
    for step in reversed(steps):
        if isinstance(step, str) or step >= len(module.modules):
            return None
        parent, module = module, module.modules[step]
    has_name = (module._given_name or module._alias) == name or parent._node_position(name) == steps[0]
    return Found(parent, steps[0], module) if has_name else None
