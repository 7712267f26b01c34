from collections.abc import Callable

from .._types import Array
from .tensors import Tensor

ARENA: int
FIRST_ARRAY: int
TYPES: tuple[str, ...]

class Step: ...

class Callback(Step):
    def __init__(self, function: Callable[..., None], tensors: list[Tensor | None]) -> None: ...

class Typed(Step):
    def __init__(
        self, function: str, operands: list[Tensor], target: Tensor, first: int = 0, count: int = 0
    ) -> None: ...

class Gather(Step):
    def __init__(self, x: Tensor, indices: Tensor, y: Tensor, outer: int, length: int, inner: int) -> None: ...

class GatherElements(Step):
    def __init__(self, starts: Tensor, indices: Tensor, y: Tensor, length: int, step: int) -> None: ...

class Accumulate(Step):
    def __init__(self, function: str, x: Tensor, y: Tensor, sides: tuple[int, int, int]) -> None: ...

class Rank(Step):
    def __init__(self, x: Tensor, y: Tensor, sides: tuple[int, int, int], largest: bool) -> None: ...

class Scatter(Step):
    def __init__(self, function: str | None, indices: Tensor, updates: Tensor, y: Tensor) -> None: ...

class Program:
    def __init__(self, steps: list[Step], constants: object, arena_bytes: int, arrays: int) -> None: ...
    def run(self, arrays: list[Array]) -> None: ...
    def time(self, arrays: list[Array]) -> Array: ...
