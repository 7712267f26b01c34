from typing import Any

from ..._types import Array

# `tape` is a Tape of ops/_recurrence.py, which is built on this module.
def forward(tape: Any) -> None: ...
def backward(tape: Any, dy: Array, dsums: Array, dhidden: Array, dmemory: Array | None, dfed: Array) -> None: ...
