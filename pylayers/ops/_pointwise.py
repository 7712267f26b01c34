"""Makes a pointwise operator, its gradient and their schemas out of one row of a table."""

import inspect
from collections.abc import Callable
from typing import Any

from .._checks import number
from .._kernels.arrays import as_real
from .._runtime.dispatch import kernels
from .._types import Array, Shape
from ._schema import Schema, check_out, register

Operator = Callable[..., Array]


def _common_shape(shape: Shape, gradient_shape: Shape | None = None, **arguments: float) -> Shape:
    if gradient_shape is not None and tuple(gradient_shape) != tuple(shape):
        raise ValueError(f"expected dy of shape {shape}, got {gradient_shape}")
    return tuple(shape)


def _function(entry: Schema) -> Operator:
    """The operator as a Python function with the signature that its schema describes."""
    name, count, defaults, check = entry.name, len(entry.inputs), tuple(entry.arguments.values()), entry.check_arguments
    Parameter = inspect.Parameter
    signature = inspect.Signature(
        [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in entry.inputs]
        + [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, default=value) for name, value in entry.arguments.items()]
        + [Parameter("out", Parameter.KEYWORD_ONLY, default=None)]
    )

    def operator(*args: Any, out: Array | None = None, **named: Any) -> Array:
        if named or not count <= len(args) <= count + len(defaults):
            bound = signature.bind(*args, **named)
            bound.apply_defaults()
            args = bound.args
        settings = args[count:] + defaults[len(args) - count :]
        if len(args) > count:
            settings = tuple(map(number, entry.arguments, settings))
            if check:
                check(*settings)
        x = as_real(args[0])
        operands = (x,) if count == 1 else (x, as_real(args[1], x.dtype))
        if operands[-1].shape != x.shape:
            raise ValueError(f"{name}: expected dy of shape {x.shape}, got {operands[-1].shape}")
        if out is not None:
            check_out(entry, out, operands, x.shape, x.dtype)
        return kernels[x.itemsize].elementwise.apply(name, operands, settings, out)

    operator.__name__ = operator.__qualname__ = name
    operator.__module__, operator.__doc__ = "pylayers.ops", entry.doc
    operator.__signature__ = signature  # type: ignore[attr-defined]
    return operator


def pointwise(
    name: str,
    formula: str,
    needs: str,
    *,
    check: Callable[..., None] | None = None,
    output_suffices: Callable[..., bool] | None = None,
    **arguments: float,
) -> tuple[Operator, Operator]:
    """Register an operator and its gradient, which `needs` the "input" or the "output"."""
    read = "x" if needs == "input" else "y"
    shared: dict[str, Any] = {"infer_shape": _common_shape, "arguments": arguments, "check_arguments": check}
    forward = Schema(
        name,
        ("x",),
        ("y",),
        f"``y = {formula}``, element by element.",
        inplace=(("x", "y"),),
        gradient=f"{name}_gradient",
        gradient_needs=needs,
        output_suffices=output_suffices,
        **shared,
    )
    doc = f"The gradient of :func:`{name}`, from its {needs} `{read}` and the gradient `dy` of its output."
    backward = Schema(f"{name}_gradient", (read, "dy"), ("dx",), doc, inplace=((read, "dx"), ("dy", "dx")), **shared)
    return _function(register(forward)), _function(register(backward))


def require(holds: Callable[..., bool], expected: str) -> Callable[..., None]:
    def check(*values: float) -> None:
        if not holds(*values):
            raise ValueError(f"expected {expected}, got {' and '.join(map(str, values))}")

    return check
