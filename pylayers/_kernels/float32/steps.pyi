from collections.abc import Sequence
from typing import Any, Self, TypeAlias

from ..._types import Array
from ..program import Step
from ..tensors import Tensor
from .convolution import Convolution
from .resampling import Map

_Sides: TypeAlias = tuple[int, int, int]

MAX_REGISTERS: int
MAX_BATCH_RANK: int

class Chain(Step):
    def __init__(self, inputs: list[Tensor], links: Sequence[Any], target: Tensor) -> None: ...

class Multiply(Step):
    def __init__(self, x: Tensor, y: Tensor, weight: Tensor, *epilogue: Any) -> None: ...

class MultiplyIntegers(Step):
    def __init__(self, x: Tensor, y: Tensor, inputs: int, weight: Tensor, scales: Tensor, *epilogue: Any) -> None: ...
    def share_grid(self, grid: tuple[float, int] | None, zero_points: Tensor | None) -> None: ...

def quantized_row_size(size: int) -> int: ...

class MultiplyBatches(Step):
    def __init__(self, a: Tensor, b: Tensor, y: Tensor, bias: Tensor | None = None) -> None: ...

class Convolve(Step):
    method: str
    def __init__(self, convolution: Convolution, weight: Tensor, is_prepared: bool, *epilogue: Any) -> None: ...
    def between(self, x: Tensor, y: Tensor) -> Self: ...

class Separable(Step):
    def __init__(
        self, expanding: Convolve | None, depthwise: Convolve, mixing: Convolve, x: Tensor, y: Tensor
    ) -> None: ...

class Softmax(Step):
    def __init__(self, x: Tensor, y: Tensor, sides: _Sides, logarithm: bool) -> None: ...

class Sum(Step):
    def __init__(self, x: Tensor, y: Tensor, sides: _Sides, factor: float) -> None: ...

class Extreme(Step):
    def __init__(self, x: Tensor, y: Tensor, sides: _Sides, sign: float) -> None: ...

class NormalizeRows(Step):
    def __init__(
        self, x: Tensor, y: Tensor, weight: Tensor, bias: Tensor | None, eps: float, centred: bool
    ) -> None: ...

class NormalizeGroups(Step):
    def __init__(
        self, x: Tensor, y: Tensor, sides: _Sides, weight: Tensor, bias: Tensor, eps: float, groups: int, planar: bool
    ) -> None: ...

class Attend(Step):
    def __init__(
        self, q: Tensor, k: Tensor, v: Tensor, y: Tensor, bias: Tensor | None, scale: float, diagonal: int | None
    ) -> None: ...

class Recur(Step):
    def __init__(
        self,
        form: Any,
        sums: Tensor,
        y: Tensor,
        mask: Tensor | None,
        state: list[Tensor],
        weights: list[Tensor],
        candidate_bias: Tensor | None,
        peepholes: Tensor | None,
    ) -> None: ...

class Transpose(Step):
    def __init__(self, x: Tensor, y: Tensor, sides: _Sides) -> None: ...

class Pool(Step):
    def __init__(self, x: Tensor, y: Tensor, method: int, axes: Sequence[Sequence[int]]) -> None: ...

class Resample(Step):
    def __init__(self, x: Tensor, y: Tensor, inner: int, *maps: Map) -> None: ...

def packed_weight_size(outputs: int, inputs: int) -> int: ...
def pack_weight(weight: Array, panels: Array) -> None: ...
def unpack_weight(panels: Array, weight: Array) -> None: ...
