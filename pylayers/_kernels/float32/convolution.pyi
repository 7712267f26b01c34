from ..._types import Array, Shape

class Convolution:
    method: str
    form: str
    can_restore: bool
    input_size: int
    output_size: int
    weight_size: int
    prepared_size: int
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
        transposed: bool,
    ) -> None: ...
    def prepare(self, weight: Array, prepared: Array) -> None: ...
    def restore(self, prepared: Array, weight: Array) -> None: ...
    def forward(self, x: Array, weight: Array, bias: Array | None, y: Array) -> None: ...
    def backward(
        self, x: Array | None, weight: Array, dy: Array, dx: Array | None, weight_gradient: Array | None, scale: float
    ) -> None: ...
