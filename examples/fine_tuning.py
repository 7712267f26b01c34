"""Load a network that knows the digits 0 to 4, freeze it, and teach it 5 to 9 with a new head."""

import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pylayers
from pylayers import nn, optim

LOSS = nn.CrossEntropyCriterion(zeroBased=True)


def pretrain(x: np.ndarray, labels: np.ndarray, path: Path) -> None:
    """Stands in for a model from elsewhere: `pylayers.load` opens Torch7's and BigDL's files too."""
    model = nn.Sequential(nn.Linear(64, 128), nn.BatchNormalization(128), nn.ReLU(), nn.Linear(128, 5))
    pylayers.fit(model, LOSS, x, labels, epochs=10)
    pylayers.save(model, path)


def fine_tune(x: np.ndarray, labels: np.ndarray, path: Path) -> None:
    x, test_x, labels, test_labels = train_test_split(x, labels, stratify=labels, random_state=0)
    model = pylayers.load(path).freeze()  # batch normalisation keeps its statistics, too
    model[-1] = nn.Linear(128, 5)
    print(model.summary((1, 64)))

    pylayers.fit(model, LOSS, x, labels, method=optim.Adam(1e-2), epochs=50, validation=0.1, patience=5)
    print(f"new head alone: {pylayers.score(model, LOSS, test_x, test_labels)['accuracy']:.1%}")

    # Once the head has settled, the rest can follow in small steps. Other parameters need another optimiser.
    schedule = optim.CosineDecay(10)
    pylayers.fit(model.unFreeze(), LOSS, x, labels, epochs=10, schedule=schedule, schedule_unit="epoch")
    print(f"whole network: {pylayers.score(model, LOSS, test_x, test_labels)['accuracy']:.1%}")


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    pixels, known = (pixels / 16).astype(np.float32), digits < 5
    pylayers.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "digits.safetensors")
        pretrain(pixels[known], digits[known], path)
        fine_tune(pixels[~known], digits[~known] - 5, path)


if __name__ == "__main__":
    main()
