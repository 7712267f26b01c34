"""What two threads cost, against one, while something else wants the cores: NumPy's BLAS, or a busy process."""

import functools
import subprocess
import sys
import weakref

import numpy as np
from harness import THREADS, Work, measure, report
from training import pylayers_step

ALTERNATING = "400x400 NumPy matmul, then ELU of 262,144"
STEPS = {
    "beside a busy process: 784-256-256-10, batch 64": (64, 784, 256),
    "beside a busy process: 1024-1024-1024-10, batch 256": (256, 1024, 1024),
}


def beside_a_busy_process(step: Work) -> Work:
    """It spins for as long as `step` lives."""
    busy = subprocess.Popen([sys.executable, "-c", "while True: pass"], stdout=subprocess.DEVNULL)
    weakref.finalize(step, busy.kill)
    return step


def work(threads: int, case: str) -> Work:
    import pylayers
    from pylayers import nn

    pylayers.set_num_threads(threads)
    if case == ALTERNATING:
        rng, elu = np.random.default_rng(0), nn.ELU()
        a, x = rng.standard_normal((400, 400), np.float32), rng.standard_normal(262_144, np.float32)
        return lambda: (a @ a, elu.forward(x))
    batch, inputs, hidden = STEPS[case]
    layers = nn.Linear(inputs, hidden), nn.ELU(), nn.Linear(hidden, hidden), nn.ELU(), nn.Linear(hidden, 10)
    return beside_a_busy_process(pylayers_step(nn.Sequential(*layers), (batch, inputs)))


if __name__ == "__main__":
    libraries = {"pylayers": functools.partial(work, THREADS), "one thread": functools.partial(work, 1)}
    report("Sharing the cores", measure([ALTERNATING, *STEPS], libraries), ["one thread"])
