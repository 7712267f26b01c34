"""Loads large Torch7 files, against reading their bytes. Each measurement is a process of its own."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from model_files import lua, serialize

# Prints the seconds that the work takes, and the bytes that it adds to the peak of resident memory.
MEASURE = """
import pathlib, re, sys, time
from pylayers import load
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
work, path = {"load": load, "read": pathlib.Path.read_bytes}[sys.argv[1]], pathlib.Path(sys.argv[2])
before, start = peak(), time.perf_counter()
result = work(path)
print(time.perf_counter() - start, peak() - before)
"""


def measure(work: str, path: Path, rounds: int) -> tuple[float, float]:
    runs = [subprocess.check_output([sys.executable, "-c", MEASURE, work, path]).split() for _ in range(rounds)]
    return min((float(seconds), float(memory)) for seconds, memory in runs)


def perceptron(layers: int, width: int) -> object:
    weight = np.random.default_rng(0).standard_normal((width, width), np.float32)
    # Torch7 saves the gradients too. A new view is written as a new tensor.
    arrays = {"weight": weight, "gradWeight": np.zeros_like(weight), "bias": weight[0], "gradBias": weight[0] * 0}
    return lua("Sequential", *(lua("Linear", **{name: x[:] for name, x in arrays.items()}) for _ in range(layers)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_known_args()[0].rounds
    files = {"binary": (15, 2048), "ascii": (4, 512)}
    print(f"{'':8}{'MB':>8}{'read s':>9}{'load s':>9}{'ratio':>8}{'MB/s':>8}{'memory / size':>15}")
    with tempfile.TemporaryDirectory() as folder:
        for mode, sizes in files.items():
            path = Path(folder, f"{mode}.t7")
            size = path.write_bytes(serialize(perceptron(*sizes), mode))
            (reading, _), (loading, memory) = measure("read", path, rounds), measure("load", path, rounds)
            times = f"{reading:9.3f}{loading:9.3f}{loading / reading:8.2f}{size / loading / 1e6:8.0f}"
            print(f"{mode:8}{size / 1e6:8.0f}{times}{memory / size:15.2f}")


if __name__ == "__main__":
    main()
