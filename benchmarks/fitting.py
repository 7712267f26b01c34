"""Epochs of `fit`, beside a hand-written loop that shuffles, trains and adds up the loss."""

import numpy as np
from harness import Work, measure, report
from training import batch

# The layers' sizes, the samples and the batch.
CASES = {
    "64-32-10, batch 32": ((64, 32, 10), 3200, 32),
    "784-256-10, batch 128": ((784, 256, 10), 3200, 128),
    "784-1024-1024-10, batch 256": ((784, 1024, 1024, 10), 1280, 256),
}
EPOCHS = 2


def prepare(case: str) -> tuple:
    from pylayers import nn, optim

    sizes, samples, size = CASES[case]
    model = nn.Sequential(nn.Linear(*sizes[:2]))
    for position in range(1, len(sizes) - 1):
        model.add(nn.ReLU(inplace=True)).add(nn.Linear(*sizes[position : position + 2]))
    return model, nn.CrossEntropyCriterion(zeroBased=True), optim.Adam(1e-5), *batch((samples, sizes[0])), size


def with_fit(case: str) -> Work:
    import pylayers

    model, loss, adam, x, labels, size = prepare(case)
    return lambda: pylayers.fit(model, loss, x, labels, method=adam, epochs=EPOCHS, batch_size=size, progress=False)


def by_hand(case: str) -> Work:
    model, loss, adam, x, labels, size = prepare(case)
    (weights, gradients), rng = model.getParameters(), np.random.default_rng(0)

    def train() -> float:
        total = 0.0
        for _ in range(EPOCHS):
            order = rng.permutation(len(x))
            for start in range(0, len(x), size):
                rows = order[start : start + size]
                inputs, targets = x[rows], labels[rows]
                model.zeroGradParameters()
                scores = model.forward(inputs)
                total += loss.forward(scores, targets)
                model.backward(inputs, loss.backward(scores, targets), propagateBack=False)
                adam.step(weights, gradients)
        return total

    return train


if __name__ == "__main__":
    # A difference of a few percent takes many rounds to show.
    report("fit", measure(CASES, {"pylayers": with_fit, "by hand": by_hand}, rounds=60), ["by hand"])
