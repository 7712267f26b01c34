import numpy as np

HIDDEN = (256, 2048)
SEQUENCES = (32, 64, 256)
PADDED = [SEQUENCES, lambda rng: np.arange(SEQUENCES[1]) < rng.integers(1, SEQUENCES[1], (SEQUENCES[0], 1))]

CASES = {
    "MaskedMean": (
        PADDED,
        lambda nn: nn.MaskedMean(),
        lambda torch: lambda x, mask: (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True),
    ),
    "MaskedMax": (
        PADDED,
        lambda nn: nn.MaskedMax(),
        lambda torch: lambda x, mask: x.masked_fill(~mask[..., None], -torch.inf).max(1).values,
    ),
    "MaskedLast": (
        PADDED,
        lambda nn: nn.MaskedLast(),
        lambda torch: lambda x, mask: x[torch.arange(len(x)), mask.sum(1) - 1],
    ),
    "Sum": (SEQUENCES, lambda nn: nn.Sum(2), lambda torch: lambda x: x.sum(1)),
    "Mean": (SEQUENCES, lambda nn: nn.Mean(2), lambda torch: lambda x: x.mean(1)),
    "Max": (SEQUENCES, lambda nn: nn.Max(2), lambda torch: lambda x: x.max(1).values),
    "Min": (HIDDEN, lambda nn: nn.Min(2), lambda torch: lambda x: x.min(1).values),
    "Normalize": (HIDDEN, lambda nn: nn.Normalize(2), lambda torch: torch.nn.functional.normalize),
}
