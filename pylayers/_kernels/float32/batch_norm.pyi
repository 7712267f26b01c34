from ..._types import Array

def find_statistics(
    input: Array,
    axis: int,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array,
    running_var: Array,
    eps: float,
    momentum: float,
    measure: bool,
) -> Array: ...
def forward(
    input: Array,
    axis: int,
    statistics: Array,
    addend: Array | None = None,
    activation: str | None = None,
    settings: tuple[float, ...] = (),
) -> Array: ...
def activation_backward(
    input: Array,
    axis: int,
    statistics: Array,
    addend: Array | None,
    activation: str,
    settings: tuple[float, ...],
    activation_gradient: str,
    needs_output: bool,
    gradient: Array,
    result: Array,
) -> Array: ...
def backward(
    input: Array,
    axis: int,
    statistics: Array,
    gradient: Array,
    result: Array | None,
    weight: Array | None,
    grad_weight: Array | None,
    grad_bias: Array | None,
    scale: float,
    measured: bool,
    sums: Array | None = None,
) -> None: ...
