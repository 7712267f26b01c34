"""Linear, and the commonest criteria."""

SCORES = (256, 1000)
LABELLED = [SCORES, lambda rng: rng.integers(0, 1000, 256)]

CASES = {
    "Linear": ((256, 1024), lambda nn: nn.Linear(1024, 1024), lambda torch: torch.nn.Linear(1024, 1024)),
    "MSECriterion": ([SCORES] * 2, lambda nn: nn.MSECriterion(), lambda torch: torch.nn.MSELoss()),
    "BCECriterion": (
        [lambda rng: rng.uniform(0.01, 0.99, SCORES)] * 2,
        lambda nn: nn.BCECriterion(),
        lambda torch: torch.nn.BCELoss(),
    ),
    "ClassNLLCriterion": (LABELLED, lambda nn: nn.ClassNLLCriterion(zeroBased=True), lambda torch: torch.nn.NLLLoss()),
    "CrossEntropyCriterion": (
        LABELLED,
        lambda nn: nn.CrossEntropyCriterion(zeroBased=True),
        lambda torch: torch.nn.CrossEntropyLoss(),
    ),
}
