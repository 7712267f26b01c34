"""Train a small network on scikit-learn's 8x8 handwritten digits."""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pylayers
from pylayers import nn, optim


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
    print(model)

    pylayers.fit(model, loss, x, labels, method=optim.Adam(learningRate=2e-3), epochs=40, batch_size=32)
    accuracy = pylayers.score(model, loss, test_x, test_labels)["accuracy"]
    print(f"held-out accuracy: {accuracy:.1%} of {len(test_x)} images")
    pylayers.show_config()


if __name__ == "__main__":
    main()
