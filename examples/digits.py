"""Train a small network on scikit-learn's 8x8 handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import pylayers
from pylayers import nn, optim

EPOCHS, BATCH = 40, 32


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    pixels = (pixels / 16).astype(np.float32)
    x, test_x, labels, test_labels = train_test_split(pixels, digits, stratify=digits, random_state=0)

    pylayers.manual_seed(0)
    model = nn.Sequential()
    model.add(nn.Linear(64, 128)).add(nn.ELU()).add(nn.Dropout(0.2))
    model.add(nn.Linear(128, 64)).add(nn.ELU())
    model.add(nn.Linear(64, 10))
    loss = nn.CrossEntropyCriterion(zeroBased=True)
    weights, gradients = model.getParameters()
    adam = optim.Adam(learningRate=2e-3)
    print(model)

    rng = np.random.default_rng(0)
    progress = trange(EPOCHS, unit="epoch")
    for _ in progress:
        losses = []
        for batch in np.array_split(rng.permutation(len(x)), len(x) // BATCH):
            inputs, targets = x[batch], labels[batch]
            model.zeroGradParameters()
            scores = model.forward(inputs)
            losses.append(loss.forward(scores, targets))
            model.backward(inputs, loss.backward(scores, targets), propagateBack=False)
            adam.step(weights, gradients)
        progress.set_postfix(loss=f"{np.mean(losses):.4f}", refresh=False)

    predictions = model.evaluate().forward(test_x).argmax(axis=1)
    print(f"held-out accuracy: {np.mean(predictions == test_labels):.1%} of {len(test_x)} images")
    pylayers.show_config()


if __name__ == "__main__":
    main()
