"""How modules describe themselves as operators: the one reading of a model that compiles, exports and counts it.

A layer's `_describe(x)` is its forward pass in evaluate mode, written on the graph's values in place of arrays::

    def _describe(self, x):
        expect_features(x, self.weight.shape[1])     # shapes read as usual, though sizes may be symbols
        return op.Gemm()(x, self.weight, self.bias)  # parameters go in as they are, or as views

A composite calls `describe` on its children. A module without a description becomes one `Call` operator. So does one
whose description raises an error: running it then gives its own message, or handles the case that it left out. A
description must therefore refuse whatever the forward pass refuses, but need not word it well. It changes nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from ..._graph import Graph, Value
from ..._names import is_built_in
from ..._trees import leaves, map_keeping_types
from ..._types import Activity
from ...ops import _operators as op
from ...ops._schema import result_type
from .errors import REFUSALS, name_layer, name_position
from .hierarchy import Hierarchy, Member
from .ownership import forward_lent

_PASSES = frozenset({"forward", "updateOutput", "_forward", "_forward_planes"})
_DESCRIPTIONS = frozenset({"_describe", "_describe_planes"})
# The errors that a description raises when its input is not of the kind that it was written for.
MISMATCHES = (*REFUSALS, ArithmeticError, AttributeError, LookupError)


class Scope(NamedTuple):
    """A module at its place in the model. It is the origin of the nodes that the module adds."""

    module: Any
    parent: Scope | None
    position: int | None  # among the parent's modules

    def locate(self, error: Exception) -> Exception:
        """Put the module, and its position in the containers, in front of the error's message."""
        name_layer(error, self.module)
        scope = self
        while scope.parent is not None:
            if scope.position is not None:
                name_position(error, scope.parent.module, scope.position, scope.module)
            scope = scope.parent
        return error


class Call(op.Dynamic):
    """Runs a module's own forward pass, on its inputs arranged as in `structure`. `instance` picks the copy to run."""

    may_overwrite = True

    scope: Any
    structure: Any
    instance: Callable[[Any], Any]

    def map(self, function: Callable[[Any], Any]) -> Call:
        return self  # it has no sizes

    def compute(self, *inputs: Any) -> Activity:
        given = iter(inputs)
        x = map_keeping_types(lambda _: next(given), self.structure)
        try:
            return forward_lent(self.instance(self.scope.module), x)
        except MISMATCHES as error:  # once it has a position, no parent takes it for a failed description
            raise self.scope.locate(error) from None


class Describer:
    """Adds the operators of a model, which is in evaluate mode, to a graph. Subclasses choose what else happens."""

    #: The longest loop through time that is written out step by step, where no operator stands for the whole of it.
    max_unrolled_steps: int | None = None

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        #: Values that one layer's description passes to another's, as a max pooling does to its unpooling.
        self.notes: dict[Any, Any] = {}

    def describe_model(self, model: Any, x: Activity) -> Activity:
        token = _describer.set(self)
        try:
            return self.describe(model, x, None)
        finally:
            _describer.reset(token)

    def describe(self, module: Any, x: Activity, position: int | None) -> Activity:
        symbols = self.graph.symbols
        symbols.origin = scope = Scope(module, symbols.origin, position)
        try:
            reason = None
            if self.sees_through(module):
                try:
                    module._named_parameters()  # which checks and converts newly assigned parameters
                    return module._describe(module._accept_values(x))
                except MISMATCHES as error:
                    if hasattr(error, "_trail"):  # a child has refused its input, in its own words
                        raise
                    reason = error
            return self.opaque(scope, x, reason)
        finally:
            symbols.origin = scope.parent

    def sees_through(self, module: Any) -> bool:
        return has_description(module)

    def opaque(self, scope: Scope, x: Activity, reason: Exception | None) -> Activity:
        """For a module with no description, or with one that failed for `reason`."""
        return self.graph.add(Call(scope, map_keeping_types(lambda _: None, x), self.instance), *leaves(x))

    def instance(self, module: Any) -> Any:
        return module


_describer: ContextVar[Describer] = ContextVar("describer")
current_describer = _describer.get


def describe(module: Any, x: Activity, position: int | None = None) -> Activity:
    """Inside a description: the output of another module, which may be the child at `position`."""
    return current_describer().describe(module, x, position)


def has_description(
    module: Any, passes: frozenset[str] = _PASSES, descriptions: frozenset[str] = _DESCRIPTIONS
) -> bool:
    """Whether no subclass, and no assignment, has replaced the pass that the inherited description is about."""
    if module.train or any(not hasattr(vars(module)[name], "_only_observes") for name in passes & vars(module).keys()):
        return False
    for cls in type(module).__mro__:
        if is_built_in(cls) and not descriptions.isdisjoint(vars(cls)):
            return True
        if not passes.isdisjoint(vars(cls)):
            break
    return False


def as_value(x: Activity) -> Value:
    """Refuse a table where one tensor is expected."""
    if not isinstance(x, Value) or x.dtype == object:
        raise TypeError("expected an array")
    return x


def as_values(table: Activity, length: int | None = None, dtype: Any = None) -> list[Value]:
    """A table of tensors in one float type: `dtype`, or the one that `as_table` would choose for arrays."""
    if not isinstance(table, (list, tuple)) or not table or length not in (None, len(table)):
        raise TypeError(f"expected a table of {length or 'one or more'} arrays")
    values = [as_value(item) for item in table]
    if dtype is None:
        dtype = result_type([value.dtype for value in values if value.ndim] or [value.dtype for value in values])
    return [value.astype(dtype) for value in values]


def mentioned_modules(module: Any) -> Iterator[Any]:
    """The modules that are among its attributes, children or not."""
    return (
        leaf
        for name, value in vars(module).items()
        if name not in ("_arguments", "_sharers")
        for leaf in leaves(value)
        if isinstance(leaf, Member)
    )


def watched_modules(model: Any) -> set[int]:
    """The ids of the modules that must really run, since another that is not their parent may read their state.

    Unpooling refers to its pooling in this way, and a user's layer may to an earlier layer whose `output` it wants.
    """
    hierarchy, watched = Hierarchy(model), set()
    for module in hierarchy.below(model):
        if module.modules and not module._is_built_in and has_description(module):
            continue  # a container's subclass that has no pass in which to read anything
        # One that is not in the hierarchy is held privately, as a WeightNorm holds its layer, and has no other reader.
        strangers = {id(other) for other in mentioned_modules(module) if other in hierarchy}
        strangers -= {id(child) for _, child in hierarchy.children(module)}
        if strangers:
            watched |= strangers - {id(inner) for inner in hierarchy.below(module)}
    return watched
