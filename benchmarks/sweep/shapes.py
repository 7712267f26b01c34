"""Table arithmetic, reductions, and the layers that move elements."""

from typing import Any

HIDDEN, SEQUENCES, IMAGES = (256, 2048), (32, 64, 256), (32, 64, 16, 16)


def made_dense(nn: Any, layer: Any) -> Any:
    """A view only puts the work off, so time it together with the copy."""
    return nn.Sequential(layer, nn.Contiguous())


CASES = {
    "CAddTable": ([HIDDEN] * 2, lambda nn: nn.CAddTable(), lambda torch: torch.add),
    "CSubTable": ([HIDDEN] * 2, lambda nn: nn.CSubTable(), lambda torch: torch.sub),
    "CMulTable": ([HIDDEN] * 2, lambda nn: nn.CMulTable(), lambda torch: torch.mul),
    "CDivTable": ([HIDDEN] * 2, lambda nn: nn.CDivTable(), lambda torch: torch.div),
    "CMaxTable": ([HIDDEN] * 2, lambda nn: nn.CMaxTable(), lambda torch: torch.maximum),
    "CMinTable": ([HIDDEN] * 2, lambda nn: nn.CMinTable(), lambda torch: torch.minimum),
    "Sum": (SEQUENCES, lambda nn: nn.Sum(2), lambda torch: lambda x: x.sum(1)),
    "Mean": (SEQUENCES, lambda nn: nn.Mean(2), lambda torch: lambda x: x.mean(1)),
    "Max": (SEQUENCES, lambda nn: nn.Max(2), lambda torch: lambda x: x.max(1).values),
    "Min": (HIDDEN, lambda nn: nn.Min(2), lambda torch: lambda x: x.min(1).values),
    "Normalize": (HIDDEN, lambda nn: nn.Normalize(2), lambda torch: torch.nn.functional.normalize),
    "JoinTable": ([IMAGES] * 2, lambda nn: nn.JoinTable(2), lambda torch: lambda *x: torch.cat(x, 1)),
    "Pack": ([(64, 512)] * 16, lambda nn: nn.Pack(2), lambda torch: lambda *x: torch.stack(x, 1)),
    "SplitTable": (SEQUENCES, lambda nn: nn.SplitTable(2), lambda torch: lambda x: x.unbind(1)),
    "Narrow": (HIDDEN, lambda nn: nn.Narrow(2, 513, 1024), lambda torch: lambda x: x.narrow(1, 512, 1024)),
    "Select": (SEQUENCES, lambda nn: nn.Select(2, -1), lambda torch: lambda x: x[:, -1]),
    "Padding": (HIDDEN, lambda nn: nn.Padding(2, 16), lambda torch: torch.nn.ZeroPad1d((0, 16))),
    "Tile": (HIDDEN, lambda nn: nn.Tile(2), lambda torch: lambda x: x.tile(1, 2)),
    "Index": (
        [(2048, 256), lambda rng: rng.integers(0, 2048, 2048)],
        lambda nn: nn.Index(1, zeroBased=True),
        lambda torch: lambda x, i: x.index_select(0, i),
    ),
    "MaskedSelect": (
        [HIDDEN, lambda rng: rng.random(HIDDEN) < 0.5],
        lambda nn: nn.MaskedSelect(),
        lambda torch: torch.masked_select,
    ),
    "View": (HIDDEN, lambda nn: nn.View(-1), lambda torch: lambda x: x.view(-1)),
    "Unsqueeze": (HIDDEN, lambda nn: nn.Unsqueeze(2), lambda torch: lambda x: x.unsqueeze(1)),
    "Transpose": (
        SEQUENCES,
        lambda nn: made_dense(nn, nn.Transpose((2, 3))),
        lambda torch: lambda x: x.transpose(1, 2).contiguous(),
    ),
    "Reverse": (SEQUENCES, lambda nn: made_dense(nn, nn.Reverse(2)), lambda torch: lambda x: x.flip(1).contiguous()),
    "Replicate": (
        (64, 512),
        lambda nn: made_dense(nn, nn.Replicate(16, 2)),
        lambda torch: lambda x: x[:, None].expand(-1, 16, -1).contiguous(),
    ),
}
