from ..._types import Array

def update(
    rule: str,
    x: Array,
    gradient: Array,
    vectors: list[Array],
    settings: tuple[float, ...],
    decay: float,
    decays: Array | None,
) -> None: ...
def all_finite(x: Array) -> bool: ...
