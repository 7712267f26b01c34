"""Train a LeNet on a folder of IDX files, such as Fashion-MNIST's (Debian: apt install dataset-fashion-mnist)."""

import argparse
import gzip
import math
from pathlib import Path

import numpy as np

import pylayers
from pylayers import nn, optim

SIDE = 28


def read_idx(path: Path, rank: int) -> np.ndarray:
    """The bytes of an IDX file, or of its gzipped twin: a header of big-endian sizes, then the values."""
    data = path.read_bytes() if path.exists() else gzip.decompress(Path(f"{path}.gz").read_bytes())
    start = 4 + 4 * rank
    shape = [int.from_bytes(data[at : at + 4]) for at in range(4, start, 4)]
    if data[:4] != bytes([0, 0, 8, rank]) or len(data) != start + math.prod(shape):
        raise ValueError(f"{path} is not a complete IDX file of bytes in {rank} dimensions")
    return np.frombuffer(data, np.uint8, offset=start).reshape(shape)


def read_part(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images = read_idx(folder / f"{part}-images-idx3-ubyte", 3)
    if images.shape[1:] != (SIDE, SIDE):
        raise ValueError(f"expected images of {SIDE}x{SIDE}, got {images.shape[1:]}")
    return images[:, None] / np.float32(255), read_idx(folder / f"{part}-labels-idx1-ubyte", 1)


def lenet(classes: int) -> nn.Sequential:
    model = nn.Sequential()
    model.add(nn.SpatialConvolution(1, 32, 5, 5)).add(nn.ReLU(inplace=True)).add(nn.SpatialMaxPooling(2, 2))
    model.add(nn.SpatialConvolution(32, 64, 5, 5)).add(nn.ReLU(inplace=True)).add(nn.SpatialMaxPooling(2, 2))
    model.add(nn.View(1024).setNumInputDims(3))
    return model.add(nn.Linear(1024, 200)).add(nn.ReLU(inplace=True)).add(nn.Linear(200, classes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--plot", type=Path, default=Path("fashion_mnist.png"), help="where to draw the curves")
    options = parser.parse_args()
    try:
        (x, labels), test = read_part(options.folder, "train"), read_part(options.folder, "t10k")
    except (OSError, EOFError, ValueError) as error:
        parser.error(str(error))

    pylayers.manual_seed(0)
    model = lenet(classes=int(labels.max()) + 1)
    print(model.summary((64, 1, SIDE, SIDE)))
    loss, adam = nn.CrossEntropyCriterion(zeroBased=True), optim.Adam(learningRate=1e-3)
    history = pylayers.fit(
        model, loss, x, labels, method=adam, epochs=options.epochs, batch_size=64, validation=test, progress=True
    )
    history.plot(options.plot)
    print(f"test accuracy: {history['val_accuracy'][-1]:.1%}; the curves are in {options.plot}")


if __name__ == "__main__":
    main()
