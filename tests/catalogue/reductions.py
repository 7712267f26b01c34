import numpy as np
from support import Case

from pylayers import nn


def normalized(m, x):
    return x / np.linalg.norm(x, m.p, m.axis or -1, keepdims=True)


def mask_for(batch, steps):
    """The first step of the first sample is real, and nothing in the second is."""

    def draw(rng):
        mask = rng.random((batch, steps)) < 0.6
        mask[:1, 0], mask[1:2] = True, False
        return mask

    return draw


def over_real_steps(layer, reduce, **options):
    def reference(m, input):
        x, mask = input if isinstance(input, list) else (input, input.any(2))
        return np.array(
            [reduce(steps[real]) if real.any() else 0 * steps[0] for steps, real in zip(x, mask, strict=True)]
        )

    large, empty = [(30, 70, 41), mask_for(30, 70)], [(0, 4, 5), mask_for(0, 4)]
    refuses = (3, 4), (3, 0, 5), [(3, 4, 5), mask_for(4, 3)], [(3, 4, 5), (3, 4)], [(3, 4, 5)] * 3
    return [
        Case(layer, [(4, 5, 3), mask_for(4, 5)], reference, large=large, empty=empty, refuses=refuses, **options),
        Case(
            layer,
            lambda rng: rng.standard_normal((4, 5, 3)) * mask_for(4, 5)(rng)[..., None],
            reference,
            differentiable=False,
            **options,
        ),
    ]


CASES = [
    *over_real_steps(nn.MaskedMean, lambda steps: steps.mean(0)),
    *over_real_steps(nn.MaskedMax, lambda steps: steps.max(0)),
    *over_real_steps(nn.MaskedLast, lambda steps: steps[-1], passes_nan=False),
    Case(nn.Sum, (3, 4, 5), lambda m, x: x.sum(0), large=(3001, 67), refuses=((),)),
    Case(lambda: nn.Sum(1, 2, True), (3, 4, 5), lambda m, x: x.mean(1), large=(3, 900, 77), empty=(0, 4, 5)),
    Case(lambda: nn.Sum(axis=-1, squeeze=False), (3, 45), lambda m, x: x.sum(-1, keepdims=True), large=(2, 100003)),
    Case(lambda: nn.Mean(-1, 2), (3, 4, 5), lambda m, x: x.mean(-1), large=(301, 257), empty=(0, 4, 5)),
    Case(lambda: nn.Max(1, 2), (3, 4, 5), lambda m, x: x.max(1), large=(3, 90, 777), empty=(0, 4, 5), refuses=((0,),)),
    Case(nn.Max, (150,), lambda m, x: x.max(keepdims=True), large=(70001,)),
    Case(lambda: nn.Min(axis=-1), (2, 3, 77), lambda m, x: x.min(-1), large=(301, 257)),
    Case(lambda: nn.Normalize(2), (3, 37), normalized, large=(301, 257), empty=(0, 4), refuses=((2, 3, 4),)),
    Case(lambda: nn.Normalize(1, 0), (7,), normalized),
    Case(lambda: nn.Normalize(1.5, 0, axis=1), (2, 3, 4, 5), normalized),
    Case(lambda: nn.Normalize(np.inf, 0), (3, 7), normalized, large=(301, 257)),
]
