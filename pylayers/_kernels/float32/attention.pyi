from ..._types import Array

def row_length(keys: int) -> int: ...
def forward(
    q: Array,
    k: Array,
    v: Array,
    y: Array,
    bias: Array | None,
    scale: float,
    diagonal: int | None,
    keep_chance: float,
    random_key: int,
    stored: Array | None,
) -> None: ...
def backward(
    q: Array,
    k: Array,
    v: Array,
    dy: Array,
    dq: Array,
    dk: Array,
    dv: Array,
    dbias: Array | None,
    bias: Array | None,
    scale: float,
    diagonal: int | None,
    keep_chance: float,
    random_key: int,
    stored: Array | None,
) -> None: ...
