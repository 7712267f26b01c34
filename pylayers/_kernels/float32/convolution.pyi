from ..._types import Array, Shape

class Convolution:
    method: str
    input_size: int
    output_size: int
    weight_size: int
    prepared_size: int
    partial_sums: int
    def __init__(
        self,
        method: str,
        tile: int,
        batch: int,
        channels: int,
        filters: int,
        groups: int,
        size: Shape,
        out: Shape,
        kernel: Shape,
        stride: Shape,
        pad: Shape,
        dilation: Shape,
    ) -> None: ...
    def prepare(self, weight: Array, prepared: Array) -> None: ...
    def forward(self, x: Array, prepared: Array, bias: Array | None, y: Array) -> None: ...
    def backward(
        self, x: Array | None, weight: Array, dy: Array, dx: Array | None, weight_sums: Array | None
    ) -> None: ...

def add_weight_gradient(sums: Array, gradient: Array, scale: float) -> None: ...
