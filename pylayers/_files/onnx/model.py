"""The graph that `load` makes of an ONNX file, with the inputs and outputs that the file declares."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..._checks import warn
from ..._graph import Value
from ..._graph.onnx import OPERATORS
from ..._names import public
from ..._types import Activity, Array
from ...nn import ConcatTable, Graph, Module, Sequential
from ...nn._core.layer import is_array_literal
from ...nn._core.updates import trainable
from ...ops import _operators as op
from ...ops._compute import zeros
from .modules import If, Operator, as_table, one_or_table

Sizes = list[int | str | None]


@public("pylayers.onnx")
class Model(Graph):
    """What :func:`~pylayers.load` makes of an ONNX file: a :class:`~pylayers.nn.Graph` whose inputs have names.

    It takes a dict by name, a list in the file's order, or one array, and converts them to the declared types. It gives
    one array, or a list in the file's order. The input's gradient has the form of the input, with zeros for integers.

    Its modules have the names of the file's nodes, and :attr:`~pylayers.nn.Graph.names` has those of its tensors.
    """

    #: In the file's order.
    input_names: list[str]
    #: In the file's order.
    output_names: list[str]
    #: For each input its sizes, where a free one is a name or None; or None if the file does not tell its rank.
    input_shapes: list[Sizes | None]
    #: For each input, its declared type, or None.
    input_types: list[np.dtype[Any] | None]
    #: For each output, its declared type, or None.
    output_types: list[np.dtype[Any] | None]
    #: The file's inputs that no output depends on, since the model was cut. A dict may still hold them.
    unused_inputs: list[str]
    #: The type of all floats after :meth:`float` or :meth:`double`. Until then it is None, and they are as declared.
    precision: np.dtype[Any] | None = None

    _has_met_dead_end = False  # a layer to train that no gradient reached, of which one warning is enough
    _is_complete = False  # it has been found to have no unknown operator

    def __init__(self) -> None:
        super().__init__()
        self.input_names, self.input_shapes, self.input_types, self.unused_inputs = [], [], [], []
        self.output_names, self.output_types = [], []

    def _take_type(self, dtype: np.dtype[Any]) -> None:
        self.precision = dtype

    def _in_order(self, input: Activity) -> list[Any]:
        names = self.input_names
        if isinstance(input, Mapping):
            missing = [name for name in names if name not in input]
            known = {*names, *self.unused_inputs}
            unknown = [name for name in input if name not in known]
            if missing or unknown:
                problem = f"{missing[0]!r} is missing" if missing else f"it has no input {unknown[0]!r}"
                raise ValueError(f"expected the inputs {names}, got {list(input)}; {problem}")
            return [input[name] for name in names]
        is_table = isinstance(input, (list, tuple)) and not (len(names) == 1 and _is_numbers(input))
        given = list(input) if is_table else [input]
        if len(given) != len(names):
            problem = f"; {names[len(given)]!r} is missing" if len(given) < len(names) else ""
            raise ValueError(f"expected the inputs {names}, as a dict or a list, but got {len(given)}{problem}")
        return given

    def _checked_input(self, position: int, given: Any) -> Any:
        """An array or a value, in the type that the modules take."""
        name, shape, dtype = self.input_names[position], self.input_shapes[position], self.input_types[position]
        if not isinstance(given, Value):
            try:
                given = np.asarray(given)
            except ValueError:
                raise ValueError(f"expected the input {name!r} to be an array, got items of unequal sizes") from None
        if given.dtype.kind not in "fiub":
            raise TypeError(f"expected the input {name!r} to hold real numbers, got {given.dtype}")
        if shape is not None and not _fits(given.shape, shape):
            raise ValueError(f"expected the input {name!r} of shape {declared_shape(shape)}, got {given.shape}")
        if dtype is None:
            return given
        if dtype.kind == "f":
            dtype = np.promote_types(dtype, np.float32) if self.precision is None else self.precision
        return given if given.dtype == dtype else _converted(name, given, dtype)

    def _unknown_operators(self) -> list[str]:
        found = {module.opType for module in self.listModules() if isinstance(module, Operator)}
        return sorted(found.difference(OPERATORS))

    def _refuse_unknown_operators(self) -> None:
        if unknown := self._unknown_operators():
            advice = "replace their modules, or load it with `outputs` that come before them"
            raise ValueError(f"it has ONNX operators that pylayers lacks: {', '.join(unknown)}; {advice}")
        self._is_complete = True

    def _accept(self, input: Activity) -> Activity:
        if not self._is_complete:
            self._refuse_unknown_operators()
        return one_or_table([self._checked_input(*item) for item in enumerate(self._in_order(input))])

    _accept_values = _accept

    def _declared(self, outputs: Activity) -> list[Any]:
        """Halves are computed as float32."""
        if self.precision is not None:
            return as_table(outputs)
        pairs = zip(as_table(outputs), self.output_types, strict=True)
        return [y.astype(dtype) if dtype == np.float16 else y for y, dtype in pairs]

    def _forward(self, x: Activity) -> Activity:
        outputs = self._declared(super()._forward(x))
        # What is read-only may be a module's own array, or a broadcast one.
        return one_or_table([y if y.flags.writeable else y.copy() for y in outputs])

    def _describe(self, x: Activity) -> Activity:
        return one_or_table(self._declared(super()._describe(x)))

    def _note_no_gradient(self, position: int, dy: Activity) -> None:
        module = self.modules[position]
        if self._has_met_dead_end or any(gradient is None for gradient in as_table(dy)) or not trainable(module):
            return
        self._has_met_dead_end = True
        if self.findModules(If):  # then it may only be that the branch which reads the module was not taken
            return
        warn(
            f"{self._label()}: {module._given_name or module._label()} will not train, since its output passes through "
            "integers, as in QuantizeLinear or ArgMax, which have no gradient; freeze it, or use the float model"
        )

    def _backpropagate(self, input: Activity, gradOutput: Activity, scale: Any, propagate: bool) -> Activity:
        dx = super()._backpropagate(input, gradOutput, scale, propagate)
        if not propagate:
            return None
        given = self._in_order(input)
        gradients = [
            zeros(np.shape(x), self.type()) if gradient is None else gradient
            for x, gradient in zip(given, [dx] if len(given) == 1 else dx or [], strict=False)
        ]
        if isinstance(input, Mapping):
            named = dict(zip(self.input_names, gradients, strict=True))
            return {
                name: named[name] if name in named else zeros(np.shape(x), self.type()) for name, x in input.items()
            }
        return gradients[0] if len(given) == 1 and given[0] is input else gradients

    def _repr_arguments(self) -> str:
        return f"{', '.join(self.input_names)} -> {', '.join(self.output_names)}"


def declared_shape(sizes: Sizes | None) -> str:
    return "(...)" if sizes is None else f"({', '.join('any' if size is None else str(size) for size in sizes)})"


def _is_numbers(items: Any) -> bool:
    return not any(isinstance(item, Value) for item in items) and is_array_literal(items)


def _fits(found: tuple[Any, ...], declared: Sizes) -> bool:
    if len(found) != len(declared):
        return False
    return all(size == wanted for size, wanted in zip(found, declared, strict=True) if isinstance(wanted, int))


def _converted(name: str, given: Array | Value, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "f" or np.can_cast(given.dtype, dtype):
        return given.astype(dtype)
    if isinstance(given, Value):
        return _narrowed(given, dtype)
    with np.errstate(invalid="ignore"):
        result = given.astype(dtype)
    if (changed := result != given).any():
        raise ValueError(f"expected the input {name!r} to hold numbers of {dtype}, got {given[changed][0]}")
    return result


def _narrowed(given: Value, dtype: np.dtype[Any]) -> Value:
    """`Indices` refuses what is not a whole number within a range. That of a wide type is cut to what floats hold."""
    low, high = (0, 1) if dtype.kind == "b" else (max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53))
    return (op.Indices(low, high - low + 1)(given) + low).astype(dtype)


def imported_at(model: Module, end: int) -> Model | None:
    """The model from an ONNX file whose inputs (`end` is 0) or outputs (-1) are those of `model`."""
    if type(model) is Sequential and model.modules:
        return imported_at(model.modules[end], end)
    if type(model) is ConcatTable and end == 0:
        # Every branch gets the same input. An input that one has lost by a cut may still be read by another.
        found = (imported_at(branch, end) for branch in model.modules)
        return next((imported for imported in found if imported is not None and not imported.unused_inputs), None)
    return model if isinstance(model, Model) else None
