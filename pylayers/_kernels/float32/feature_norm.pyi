from ..._types import Array

def rows_forward(
    input: Array, output: Array, statistics: Array, weight: Array, bias: Array, eps: float, centred: bool
) -> None: ...
def rows_backward(
    x: Array, dy: Array, dx: Array, statistics: Array, weight: Array, partial: Array, centred: bool
) -> None: ...
def groups(
    input: Array,
    gradient: Array | None,
    result: Array,
    statistics: Array,
    weight: Array,
    bias: Array,
    partial: Array | None,
    eps: float,
    planar: bool,
) -> None: ...
