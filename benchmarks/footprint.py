"""The time that an import takes, the size on disk, and the growth of memory over 10,000 training steps."""

import subprocess
import sys
from pathlib import Path

from harness import compile_bytecode, peak_bytes
from training import pylayers_step

import pylayers
from pylayers import nn

TIMED_IMPORT = "import numpy, time; start = time.perf_counter(); import pylayers.nn; print(time.perf_counter() - start)"
STEPS = 10_000


def import_seconds() -> float:
    return min(float(subprocess.check_output([sys.executable, "-c", TIMED_IMPORT])) for _ in range(7))


def installed_bytes() -> int:
    return sum(path.stat().st_size for path in Path(pylayers.__file__).parent.rglob("*") if path.is_file())


def growth_in_bytes() -> int:
    layers = nn.Linear(256, 256), nn.ELU(), nn.Dropout(), nn.Linear(256, 10)
    step, peaks = pylayers_step(nn.Sequential(*layers), (64, 256)), []
    for count in 100, STEPS:
        for _ in range(count):
            step()
        peaks.append(peak_bytes())
    return peaks[1] - peaks[0]


if __name__ == "__main__":
    compile_bytecode()
    print(f"\nimport pylayers.nn, after NumPy: {import_seconds() * 1e3:.1f} ms")
    print(f"on disk, with every instruction set that was built: {installed_bytes() / 1e6:.1f} MB")
    print(f"growth of peak memory over {STEPS:,} steps: {growth_in_bytes() / 1e3:,.0f} kB")
