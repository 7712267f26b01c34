"""The examples that read files, on small ones made here."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np

FASHION_MNIST = Path(__file__).parents[2] / "examples" / "fashion_mnist.py"


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype(np.uint8).tobytes()


def run_fashion_mnist(folder):
    command = [sys.executable, FASHION_MNIST, folder, "--epochs", "3", "--plot", folder / "curves.png"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_fashion_mnist_learns_from_plain_and_gzipped_files(tmp_path, rng):
    labels = rng.integers(0, 2, 256)
    images = rng.integers(0, 50, (256, 28, 28))
    images[labels == 0, :14] += 200
    images[labels == 1, 14:] += 200
    for name, array in ("images-idx3", images), ("labels-idx1", labels):
        (tmp_path / f"train-{name}-ubyte").write_bytes(idx(array[:192]))
        (tmp_path / f"t10k-{name}-ubyte.gz").write_bytes(gzip.compress(idx(array[192:])))
    done = run_fashion_mnist(tmp_path)
    assert "test accuracy: 100.0%" in done.stdout, done.stderr
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_fashion_mnist_names_a_truncated_file(tmp_path):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(idx(np.zeros((2, 28, 28)))[:-1])
    done = run_fashion_mnist(tmp_path)
    assert done.returncode == 2 and "train-images-idx3-ubyte is not a complete IDX file" in done.stderr
