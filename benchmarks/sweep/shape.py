from typing import Any

HIDDEN = (256, 2048)
SEQUENCES = (32, 64, 256)


def made_dense(nn: Any, layer: Any) -> Any:
    """A view only puts the work off, so time it together with the copy."""
    return nn.Sequential(layer, nn.Contiguous())


CASES = {
    "Narrow": (HIDDEN, lambda nn: nn.Narrow(2, 513, 1024), lambda torch: lambda x: x.narrow(1, 512, 1024)),
    "Select": (SEQUENCES, lambda nn: nn.Select(2, -1), lambda torch: lambda x: x[:, -1]),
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
