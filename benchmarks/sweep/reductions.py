HIDDEN = (256, 2048)
SEQUENCES = (32, 64, 256)

CASES = {
    "Sum": (SEQUENCES, lambda nn: nn.Sum(2), lambda torch: lambda x: x.sum(1)),
    "Mean": (SEQUENCES, lambda nn: nn.Mean(2), lambda torch: lambda x: x.mean(1)),
    "Max": (SEQUENCES, lambda nn: nn.Max(2), lambda torch: lambda x: x.max(1).values),
    "Min": (HIDDEN, lambda nn: nn.Min(2), lambda torch: lambda x: x.min(1).values),
    "Normalize": (HIDDEN, lambda nn: nn.Normalize(2), lambda torch: torch.nn.functional.normalize),
}
