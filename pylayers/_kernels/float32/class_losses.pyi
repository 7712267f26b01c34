from ..._types import Array

def check_labels(labels: Array, first: int, classes: int, ignored: float) -> tuple[Array, int]: ...
def negative_log_likelihood(input: Array, labels: Array, weights: Array | None, divisor: float) -> float: ...
def likelihood_gradient(
    input: Array, labels: Array, weights: Array | None, divisor: float, through_softmax: bool
) -> Array: ...
def count_hits(scores: Array, labels: Array, k: int) -> tuple[int, int]: ...
def hinges(
    x: Array, labels: Array, weights: Array | None, margin: float, squared: bool, factor: float, dx: Array | None
) -> float: ...
def ctc(
    x: Array,
    lengths: Array,
    labels: Array,
    counts: Array,
    blank: int,
    factors: Array,
    zero_infinity: bool,
    backward: bool,
) -> float: ...
