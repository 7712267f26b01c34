"""What a traced model consists of. Each value is written once, by one operation."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .._trees import leaves
from .._types import Array, Shape
from ..nn import Module
from ..ops._convolution import Window


@dataclass(eq=False)
class Value:
    shape: Shape
    dtype: np.dtype[Any]
    arrives_channels_last: bool = False  # if it comes from outside the compiled steps

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def signature(tree: Any) -> Any:
    """The structure, shapes and types of values or arrays, or None for anything else."""
    if isinstance(tree, (np.ndarray, Value)):
        return tree.shape, tree.dtype
    if not isinstance(tree, (list, tuple)):
        return None
    items = tuple(map(signature, tree))
    return None if any(item is None for item in items) else ("table", *items)


@dataclass(eq=False)
class Operation:
    labels: list[str]  # of the layers that it stands for
    source: Any
    target: Any

    def inputs(self) -> list[Value]:
        return leaves(self.source)


@dataclass(eq=False)
class Call(Operation):
    """Python code: a module that is not compiled, or without one, a conversion to the target's type."""

    module: Module | None


class Link(NamedTuple):
    """A scalar function and its second operand, if any: a value, or a constant along the chain's axis."""

    name: str
    settings: tuple[float, ...] = ()
    operand: Value | Array | None = None


@dataclass(eq=False)
class Chain(Operation):
    links: list[Link]
    axis: int | None = None

    def inputs(self) -> list[Value]:
        return [self.source, *(link.operand for link in self.links if isinstance(link.operand, Value))]


@dataclass(eq=False)
class Affine(Operation):
    """scale * x + shift, where both are float64 vectors along `axis`, or without one are 0-d."""

    module: Module
    scale: Array
    shift: Array
    axis: int | None


@dataclass(eq=False)
class Weighted(Operation):
    """A matrix product over the last axis or, with a `window`, a convolution."""

    module: Module
    weight: Array
    bias: Array | None
    window: Window | None = None
    groups: int = 1
    folded: list[Affine] = field(default_factory=list)
    addend: Value | None = None
    activation: Link | None = None

    @property
    def axis(self) -> int:
        return 1 if self.window else len(self.target.shape) - 1

    def inputs(self) -> list[Value]:
        return [self.source] if self.addend is None else [self.source, self.addend]


@dataclass(eq=False)
class Separable(Operation):
    """A depthwise convolution, and the 1x1 one that alone reads its result."""

    depthwise: Weighted
    pointwise: Weighted

    def inputs(self) -> list[Value]:
        return [self.source, *self.pointwise.inputs()[1:]]


@dataclass(eq=False)
class Pool(Operation):
    method: int
    axes: tuple[Any, ...]


@dataclass(eq=False)
class SoftMax(Operation):
    axis: int
    logarithm: bool


@dataclass(eq=False)
class Join(Operation):
    axis: int


@dataclass(eq=False)
class Alias(Operation):
    """The same memory in another shape, provided that the source is in the layout given."""

    from_channels_last: bool = False
    to_channels_last: bool = False
