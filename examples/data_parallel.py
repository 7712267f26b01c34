"""Train on several processes: mpiexec -n 2 python -m mpi4py examples/data_parallel.py [CHECKPOINT]"""

import sys

import numpy as np
from mpi4py import MPI
from sklearn.datasets import load_digits

import pylayers
from pylayers import nn


def main() -> None:
    pixels, digits = load_digits(return_X_y=True)
    pylayers.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ELU(), nn.Linear(128, 10))
    history = pylayers.fit(
        model,
        nn.CrossEntropyCriterion(zeroBased=True),
        (pixels / 16).astype(np.float32),
        digits,
        epochs=30,
        batch_size=64,
        validation=0.2,
        checkpoint=sys.argv[1] if len(sys.argv) > 1 else None,
        comm=MPI.COMM_WORLD,
    )
    if MPI.COMM_WORLD.rank == 0:
        print(f"held-out accuracy: {history['val_accuracy'][-1]:.1%}")


if __name__ == "__main__":
    main()
