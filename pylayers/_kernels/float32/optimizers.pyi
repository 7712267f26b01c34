from ..._types import Array

def update(
    rule: str,
    weights: Array,
    slope: Array,
    vectors: list[Array],
    settings: tuple[float, ...],
    decay: float,
    decays: Array | None,
) -> None: ...
def all_finite(values: Array) -> bool: ...
