from ..._types import Array

def forward(
    input: Array,
    output: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array,
    running_var: Array,
    statistics: Array,
    eps: float,
    momentum: float,
    measure: bool,
) -> None: ...
def backward(
    input: Array,
    gradient: Array,
    result: Array | None,
    weight: Array | None,
    grad_weight: Array | None,
    grad_bias: Array | None,
    statistics: Array,
    scale: float,
    measured: bool,
) -> None: ...
