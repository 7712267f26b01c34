"""`Classifier` beside scikit-learn's MLPClassifier: 100 hidden units, Adam, batches of 200, the same epochs.

Both compute in the type of the data.
"""

import gzip
import warnings
from pathlib import Path

import numpy as np
from harness import Work, measure, report

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
EPOCHS = {"digits": 20, "Fashion-MNIST": 2}
CASES = [f"{name} {dtype}" for name in EPOCHS for dtype in ("float32", "float64")]


def data(case: str) -> tuple[np.ndarray, np.ndarray, int]:
    from sklearn.datasets import load_digits

    name, dtype = case.split()
    if name == "digits":
        x, y = load_digits(return_X_y=True)
    else:
        x = np.frombuffer(gzip.decompress((FASHION / "train-images-idx3-ubyte.gz").read_bytes()), np.uint8, offset=16)
        y = np.frombuffer(gzip.decompress((FASHION / "train-labels-idx1-ubyte.gz").read_bytes()), np.uint8, offset=8)
    return np.divide(x.reshape(len(y), -1), x.max(), dtype=dtype), y, EPOCHS[name]


def with_pylayers(case: str) -> Work:
    from pylayers.sklearn import Classifier

    x, y, epochs = data(case)
    return lambda: Classifier(epochs=epochs, batch_size=200, random_state=0, dtype=x.dtype).fit(x, y)


def with_sklearn(case: str) -> Work:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    warnings.simplefilter("ignore", ConvergenceWarning)
    x, y, epochs = data(case)
    return lambda: MLPClassifier(max_iter=epochs, n_iter_no_change=epochs, alpha=0, random_state=0).fit(x, y)


if __name__ == "__main__":
    cases = [case for case in CASES if case.startswith("digits") or FASHION.exists()]
    times = measure(cases, {"pylayers": with_pylayers, "MLPClassifier": with_sklearn}, rounds=12)
    report("Estimators", times, ["MLPClassifier"])
