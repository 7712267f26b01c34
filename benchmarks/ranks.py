"""A step of `fit` on VGG with two ranks of one thread each, beside one such rank."""

import argparse
import statistics
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import networks
import numpy as np
from harness import report
from training import batch

BATCHES = 32, 128


def work(seconds: float) -> None:
    """Print the median time of a step for each size of batch."""
    from mpi4py import MPI

    import pylayers
    from pylayers import nn, optim

    def timed(size: int) -> float:
        def on_step(progress: pylayers.Progress) -> bool:
            moments.append(time.perf_counter())
            return len(moments) > 5 and moments[-1] - moments[0] > seconds

        moments: list[float] = []
        pylayers.fit(
            networks.vgg(networks.Pylayers()),
            nn.CrossEntropyCriterion(zeroBased=True),
            *batch((1024, 3, 32, 32)),
            method=optim.SGD(1e-4, momentum=0.9, dampening=0),
            epochs=10**6,
            batch_size=size,
            callbacks=SimpleNamespace(on_step=on_step),
            comm=MPI.COMM_WORLD,
            progress=False,
        )
        return statistics.median(np.diff(moments))

    pylayers.set_num_threads(1)
    times = [timed(size) for size in BATCHES]
    if MPI.COMM_WORLD.rank == 0:
        print(*times)


def launch(ranks: int, seconds: float) -> list[float]:
    program = [sys.executable, "-m", "mpi4py", __file__, "--worker", "--seconds", str(seconds)]
    command = [Path(sys.executable).with_name("mpiexec"), "-n", str(ranks), *program]
    return list(map(float, subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.split()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each batch, number of ranks and round")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_known_args()[0]
    if options.worker:
        work(options.seconds)
    else:
        one, two = np.min([[launch(ranks, options.seconds) for ranks in (1, 2)] for _ in range(options.rounds)], 0)
        times = {f"VGG {size}x3x32x32": {"pylayers": two[i], "one rank": one[i]} for i, size in enumerate(BATCHES)}
        report("Two ranks", times, ["one rank"])
