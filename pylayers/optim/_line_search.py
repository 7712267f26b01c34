"""A search along one direction for a step that meets the strong Wolfe conditions."""

import math
from collections.abc import Callable
from typing import NamedTuple

from .._types import Array


class Trial(NamedTuple):
    """The objective at a distance `t` along the direction."""

    t: float
    loss: float
    slope: float
    gradient: Array


def wolfe(
    probe: Callable[[float], Trial],
    start: Trial,
    t: float,
    c1: float = 1e-4,
    c2: float = 0.9,
    tolX: float = 1e-9,
    maxIter: int = 20,
) -> Trial:
    """Lengthen the step until a minimum is enclosed, then close in on it (Nocedal and Wright, section 3.5)."""

    def falls_enough(trial: Trial) -> bool:
        return trial.loss <= start.loss + c1 * trial.t * start.slope

    def is_flat(trial: Trial) -> bool:
        return abs(trial.slope) <= -c2 * start.slope

    previous, trial = start, probe(t)
    for used in range(maxIter):
        if not falls_enough(trial) or (used > 1 and trial.loss >= previous.loss):
            break
        if is_flat(trial):
            return trial
        if trial.slope >= 0:
            break
        previous, trial = trial, probe(_extrapolate(previous, trial))
    else:
        return _by_loss(start, trial)[0]

    low, high = _by_loss(previous, trial)
    was_near_end = False
    for _ in range(maxIter - used):
        left, right = sorted((low.t, high.t))
        t, margin = _minimum(low, high), 0.1 * (right - left)
        t = (left + right) / 2 if math.isnan(t) else min(max(t, left), right)
        inside = min(max(t, left + margin), right - margin)
        # A trial close to an end narrows the interval little, so two in a row are not allowed.
        if t in (left, right) or was_near_end:
            t = inside
        was_near_end = t != inside
        trial = probe(t)
        if not falls_enough(trial) or trial.loss >= low.loss:
            low, high = _by_loss(low, trial)
        elif is_flat(trial):
            return trial
        else:
            low, high = trial, low if trial.slope * (high.t - low.t) >= 0 else high
        if abs((high.t - low.t) * trial.slope) < tolX or high.t == low.t:
            break
    return low


def _by_loss(a: Trial, b: Trial) -> tuple[Trial, Trial]:
    return (b, a) if b.loss < a.loss else (a, b)


def _cubic(a: Trial, b: Trial) -> tuple[float, float]:
    """`p` and `q` of the curve ``a.loss + a.slope * s + p * s**2 + q * s**3``, at ``s = t - a.t``, that meets `b`."""
    width = b.t - a.t
    secant = (b.loss - a.loss) / width
    return (3 * secant - 2 * a.slope - b.slope) / width, (a.slope + b.slope - 2 * secant) / width / width


def _minimum(a: Trial, b: Trial) -> float:
    """Where that curve has its local minimum, or NaN."""
    p, q = _cubic(a, b)
    discriminant = p * p - 3 * q * a.slope
    if not 0 <= discriminant < math.inf:
        return math.nan
    root = math.sqrt(discriminant)
    return a.t + (-a.slope / (p + root) if p > 0 else (root - p) / (3 * q) if q else math.nan)


def _extrapolate(a: Trial, b: Trial) -> float:
    p, q = _cubic(a, b)
    nearest, farthest, minimum = b.t + 0.01 * (b.t - a.t), 10 * b.t, _minimum(a, b)
    choices = [nearest, farthest, minimum] if nearest <= minimum <= farthest else [nearest, farthest]
    return min(choices, key=lambda t: (t - a.t) * (a.slope + (t - a.t) * (p + (t - a.t) * q)))
