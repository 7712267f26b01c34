"""Which modules are inside which.

A module's children are those in its `modules`. A module of a user's class also has the layers that it holds in
attributes, directly or in lists, tuples and dicts. But such a layer may stand elsewhere in the model, as the embedding
does in ``Sequential(embedding, body, TiedOutput(embedding))``, and then the attribute is only a reference to it.

So the children of a module depend on the model around it. `Hierarchy` gives each layer the first place that it finds:
first in the `modules` lists below the root, and then in attributes, those nearest to the root first. Nothing is cached
between calls, since an attribute or a list can change without notice.
"""

import copy
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar, NamedTuple

#: A position in `modules`, or the path of an attribute, such as "blocks.0".
Step = int | str

#: The attributes in which a module keeps the results of its latest passes, and what else it can work out again.
TRANSIENT = ("output", "gradInput", "_input_shape", "_given_shape", "_result", "_saved", "_owned_buffer", "_name_index")
_NOT_SEARCHED = {*TRANSIENT, "modules", "_arguments", "_callers_arguments", "_sharers"}
_COLLECTIONS = (list, tuple, dict)
# A collection with no layer among its first items is data, such as a vocabulary, and too long to search at every step.
_ITEMS_SEARCHED = 64


class Member:
    """The part of `Module` that concerns its place in a model. Files that `Module` imports know it by this name."""

    modules: Any
    listModules: Callable[..., list[Any]]
    _label: Callable[..., str]
    _is_built_in: ClassVar[bool] = False
    _given_name: str | None = None
    # A name for look-up alone. BigDL's files give these, so that their models keep positions as `state_dict` keys.
    _alias: str | None = None
    _was_placed = False  # in some container's `modules`: see `would_hold_itself`

    def _forget(self) -> None:
        for name in TRANSIENT:
            self.__dict__.pop(name, None)

    def _node_names(self) -> dict[Step, str]:
        """The names that a graph has for its nodes, by the positions of their modules."""
        return {}

    def _node_position(self, name: str) -> int | None:
        return None


class Place(NamedTuple):
    """Where a module stands. The root has depth 0, and an empty step and path."""

    module: Any
    depth: int
    step: Step
    path: str  # what `state_dict` puts before the names of its arrays, such as "encoder.0."


def listed_modules(root: Any) -> list[Any]:
    """`root` and all that is reached through `modules` alone, each container before its children."""
    found, waiting = [], [root]
    while waiting:
        found.append(module := waiting.pop())
        if module.modules:
            waiting += module.modules[::-1]
    return found


def all_modules(root: Any) -> list[Any]:
    """`root` and all that is inside it, each container before its children."""
    found, waiting = [], [root]
    while waiting:
        found.append(module := waiting.pop())
        if not module._is_built_in and held_layers(module):
            return Hierarchy(root).below(root)
        if module.modules:
            waiting += module.modules[::-1]
    return found


def held_layers(holder: Any) -> list[tuple[str, Any]]:
    """The layers in the attributes of a user's module, with their paths. Public attributes come first."""
    found: list[tuple[str, Any]] = []
    for name, value in vars(holder).items():
        if isinstance(value, (Member, *_COLLECTIONS)) and name not in _NOT_SEARCHED:
            found += _layers_in(value, name, set())
    return sorted(found, key=lambda pair: pair[0].startswith("_"))


def _layers_in(value: Any, path: str, seen: set[int]) -> list[tuple[str, Any]]:
    if isinstance(value, Member):
        return [(path, value)]
    if id(value) in seen:
        return []
    seen.add(id(value))
    found: list[tuple[str, Any]] = []
    for count, (key, item) in enumerate(value.items() if isinstance(value, dict) else enumerate(value)):
        if count == _ITEMS_SEARCHED and not found:
            break
        if isinstance(item, (Member, *_COLLECTIONS)):
            found += _layers_in(item, f"{path}.{key}", seen)
    return found


def redirect(holder: Any, twins: dict[int, Any]) -> None:
    """In the attributes of a user's module, put each twin in the place of the layer whose id is its key."""
    for name, value in list(vars(holder).items()):
        if name not in _NOT_SEARCHED:
            vars(holder)[name] = _redirected(value, twins, frozenset())


def _redirected(value: Any, twins: dict[int, Any], enclosing: frozenset[int]) -> Any:
    """`value` with each layer replaced by its twin. A collection is copied, since the user may still hold it."""
    if not isinstance(value, _COLLECTIONS):
        return twins.get(id(value), value)
    if id(value) in enclosing or not any(id(layer) in twins for _, layer in _layers_in(value, "", set())):
        return value
    enclosing |= {id(value)}
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(_redirected(item, twins, enclosing) for item in value)
    result: Any = copy.copy(value)
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        result[key] = _redirected(item, twins, enclosing)
    return result


class Hierarchy:
    """The children of every module of one model, at one moment."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self._members = {id(module): module for module in listed_modules(root)}
        self._children: dict[int, list[tuple[Step, Any]]] = {}  # where they are not simply `modules`
        #: What `replace` has replaced so far, as (old, new).
        self.replaced: list[tuple[Any, Any]] = []
        holders = deque(module for module in self._members.values() if not module._is_built_in)
        while holders:
            holder = holders.popleft()
            for path, layer in held_layers(holder):
                if layer not in self and not any(inner is holder or inner is root for inner in listed_modules(layer)):
                    self._children.setdefault(id(holder), self.children(holder)).append((path, layer))
                    holders += (module for module in self._admit(layer) if not module._is_built_in)

    def _admit(self, layer: Any) -> list[Any]:
        """Make members of `layer` and of what it lists, apart from modules that have a place already."""
        self._members[id(layer)] = layer
        admitted = [layer]
        for parent in admitted:
            children = self._children[id(parent)] = []
            for position, child in enumerate(parent.modules):
                if child not in self:
                    self._members[id(child)] = child
                    children.append((position, child))
                    admitted.append(child)
        return admitted

    def __contains__(self, module: Any) -> bool:
        return id(module) in self._members

    def children(self, module: Any) -> list[tuple[Step, Any]]:
        return self._children[id(module)] if id(module) in self._children else list(enumerate(module.modules))

    def below(self, root: Any) -> list[Any]:
        """`root` and all that is inside it, each container before its children."""
        found, waiting = [], [root]
        while waiting:
            found.append(module := waiting.pop())
            waiting += [child for _, child in reversed(self.children(module))]
        return found

    def places(self, root: Any) -> Iterator[Place]:
        """The same modules as `below`, with their places."""
        waiting = [Place(root, 0, "", "")]
        while waiting:
            yield (place := waiting.pop())
            if children := self.children(place.module):
                keys = zip(children, _keys(children), strict=True)
                inner = [Place(child, place.depth + 1, step, f"{place.path}{key}.") for (step, child), key in keys]
                waiting += inner[::-1]


def _keys(children: list[tuple[Step, Any]]) -> list[Step]:
    """Each child's step in a path: its name if it has one that no sibling has, and otherwise its position."""
    wanted = [step if isinstance(step, str) else child._given_name or str(step) for step, child in children]
    counts = Counter(wanted)
    return [key if counts[key] == 1 else step for key, (step, _) in zip(wanted, children, strict=True)]


def places(root: Any) -> Iterator[Place]:
    return Hierarchy(root).places(root)


def step_label(step: Step, child: Any) -> str:
    """How a listing introduces a child: "[0] ", "[0] encoder: " or "fc: "."""
    name = f"{child._given_name}: " if child._given_name else ""
    return name if step == "" else f"[{step}] {name}" if isinstance(step, int) else f"{step}: {name}"


_being_visited: ContextVar[Hierarchy | None] = ContextVar("being_visited", default=None)


@contextmanager
def visiting(module: Any) -> Iterator[Hierarchy]:
    """The hierarchy for a method that calls itself on the children, such as `evaluate`, which users may override.

    The inner calls get the hierarchy of the outermost, so they too can tell children from references.
    """
    hierarchy = _being_visited.get()
    if hierarchy is not None and module in hierarchy:
        yield hierarchy
        return
    token = _being_visited.set(hierarchy := Hierarchy(module))
    try:
        yield hierarchy
    finally:
        _being_visited.reset(token)


def call_on_children(module: Any, method: str, *args: Any) -> None:
    if module.modules or not module._is_built_in:
        with visiting(module) as hierarchy:
            for _, child in hierarchy.children(module):
                getattr(child, method)(*args)


def replace_children(parent: Any, callback: Any, hierarchy: Hierarchy) -> None:
    """The part of `Module.replace` that concerns what is inside `parent`."""
    changes = [(step, child, child.replace(callback)) for step, child in hierarchy.children(parent)]
    changes = [(step, old, new) for step, old, new in changes if new is not old]
    if by_position := {step: new for step, _, new in changes if isinstance(step, int)}:
        parent._set_modules([by_position.get(position, old) for position, old in enumerate(parent.modules)])
    if in_attributes := [(old, new) for step, old, new in changes if isinstance(step, str)]:
        redirect(parent, {id(old): new for old, new in in_attributes})
        for module in itertools.chain(*in_attributes):
            parent._note_change(module)
    hierarchy.replaced += [(old, new) for _, old, new in changes]
    if parent is hierarchy.root:
        _redirect_references(hierarchy)


def _redirect_references(hierarchy: Hierarchy) -> None:
    """Point attributes that refer to a replaced layer at its replacement, unless that only wraps the layer."""
    twins = {id(old): new for old, new in hierarchy.replaced if not any(x is old for x in all_modules(new))}
    gone = {id(module) for old, _ in hierarchy.replaced for module in hierarchy.below(old)}
    for module in hierarchy._members.values() if twins else ():
        if id(module) in gone:
            continue
        if not module._is_built_in:
            redirect(module, twins)
        if any(id(child) in twins for child in module.modules):
            module._set_modules([twins.get(id(child), child) for child in module.modules])


def would_hold_itself(container: Any, child: Any) -> bool:
    """Whether `container` is listed somewhere in `child`, which is about to be placed in it.

    Searching every time would make it quadratic to wrap a model again and again. Only a container that was ever
    placed in another needs the search.
    """
    mark_placed(child)
    return container._was_placed and any(module is container for module in listed_modules(child))


def mark_placed(child: Any) -> None:
    """Mark the containers in `child`. Those inside a marked one are marked already."""
    waiting = [child]
    while waiting:
        module = waiting.pop()
        if not module._was_placed and (module.modules or isinstance(module.modules, list)):
            module._was_placed = True
            waiting += module.modules
