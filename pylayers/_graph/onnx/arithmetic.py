"""Arithmetic and logic on each element."""

from __future__ import annotations

from ..value import Value
from .table import Context, defines


@defines("Add")
def _add(context: Context, a: Value, b: Value) -> Value:
    return a + b


@defines("Identity")
def _identity(context: Context, x: Value) -> Value:
    return x


@defines("Relu")
def _relu(context: Context, x: Value) -> Value:
    return x.apply("relu")


@defines("MatMul")
def _matmul(context: Context, a: Value, b: Value) -> Value:
    return a @ b
