"""Pointwise layers and the softmax."""

HIDDEN = (256, 2048)

CASES = {
    "GELU": (HIDDEN, lambda nn: nn.GELU(), lambda torch: torch.nn.GELU()),
    "GELU tanh": (HIDDEN, lambda nn: nn.GELU("tanh"), lambda torch: torch.nn.GELU("tanh")),
    "Log": (lambda rng: rng.uniform(0.1, 3, HIDDEN), lambda nn: nn.Log(), lambda torch: torch.log),
    "SiLU": (HIDDEN, lambda nn: nn.SiLU(), lambda torch: torch.nn.SiLU()),
}
