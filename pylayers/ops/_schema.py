"""What is known of each operator without running it."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .._kernels.arrays import get_default_dtype, may_overlap, same_elements
from .._types import Array, Shape


class Schema(NamedTuple):
    """The description of an operator, as returned by :func:`schema`."""

    #: The operator's name in :mod:`pylayers.ops`.
    name: str
    #: The names of its array arguments.
    inputs: tuple[str, ...]
    #: The names of its results.
    outputs: tuple[str, ...]
    #: What it computes.
    doc: str
    #: ``infer_shape(*input_shapes, **arguments)`` is the result's shape, or raises the operator's ValueError.
    infer_shape: Callable[..., Any]
    #: Its other arguments, with their defaults.
    arguments: Mapping[str, Any] = MappingProxyType({})
    #: The (input, output) pairs that may be the very same memory. No other overlap is allowed.
    inplace: tuple[tuple[str, str], ...] = ()
    #: The name of its gradient operator, if it has one.
    gradient: str | None = None
    #: What that operator reads besides the output's gradient: ``"input"``, ``"output"`` or ``"shape"``.
    gradient_needs: str | None = None
    #: Given the arguments, whether the gradient operator gives the same result from the output as from the input.
    output_suffices: Callable[..., bool] | None = None
    #: Given the arguments, raises ValueError for those that the operator refuses.
    check_arguments: Callable[..., None] | None = None

    def infer_type(self, *dtypes: Any) -> np.dtype[Any]:
        """The result's type, for inputs of these types. A `dy` has no say: it is converted."""
        return result_type(map(np.dtype, dtypes[:-1] if "dy" in self.inputs and len(dtypes) > 1 else dtypes))

    def keeps_input(self, *arguments: float) -> bool:
        """Whether the gradient would be lost if the output overwrote the input."""
        return self.gradient_needs == "input" and not (self.output_suffices and self.output_suffices(*arguments))


def result_type(dtypes: Any) -> np.dtype[Any]:
    """The widest float type among `dtypes`, or the default type if none is float32 or wider."""
    sizes = []
    for dtype in dtypes:
        if dtype.kind not in "fiub":
            raise TypeError(f"expected an array of real numbers, got an array of {dtype}")
        if dtype.kind == "f" and dtype.itemsize >= 4:
            sizes.append(min(dtype.itemsize, 8))
    return np.dtype(f"f{max(sizes)}") if sizes else get_default_dtype()


_registry: dict[str, Schema] = {}


def register(entry: Schema) -> Schema:
    _registry[entry.name] = entry
    return entry


def schema(name: str) -> Schema:
    """The :class:`Schema` of the operator `name`."""
    if name not in _registry:
        raise ValueError(f"there is no operator {name!r}; there are {', '.join(sorted(_registry))}")
    return _registry[name]


def schemas() -> list[Schema]:
    """The schemas of all operators."""
    return list(_registry.values())


def check_out(entry: Schema, out: Array, inputs: Sequence[Array], shape: Shape, dtype: np.dtype[Any]) -> None:
    """Refuse an `out=` that cannot take the result, or that overlaps an input in a way the schema does not allow."""
    if not isinstance(out, np.ndarray) or out.dtype != dtype:
        found = f"an array of {out.dtype}" if isinstance(out, np.ndarray) else type(out).__name__
        raise TypeError(f"{entry.name}: expected out to be an array of {dtype}, got {found}")
    if out.shape != shape:
        raise ValueError(f"{entry.name}: expected out of shape {shape}, got {out.shape}")
    if not out.flags.behaved:
        raise ValueError(f"{entry.name}: out is {'misaligned' if out.flags.writeable else 'read-only'}")
    for position, array in enumerate(inputs):
        if may_overlap(array, out):
            name = entry.inputs[min(position, len(entry.inputs) - 1)]
            allowed = (name, entry.outputs[0]) in entry.inplace
            if not (allowed and same_elements(array, out)) and _share_memory(array, out):
                rule = "it may be the same array, but not a shifted view" if allowed else "they may not share memory"
                raise ValueError(f"{entry.name}: out overlaps {name}; {rule}")


def _share_memory(a: Array, b: Array) -> bool:
    return np.may_share_memory(a, b, max_work=100_000)  # type: ignore[arg-type]
