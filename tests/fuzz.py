"""Loads mutated copies of the recorded model files, under a limit on memory. Each must load or raise a ValueError.

For a longer run than the tests': python tests/fuzz.py ROUNDS SEED
"""

import random
import re
import resource
import signal
import struct
import sys
import tempfile
import warnings
from pathlib import Path

from model_files import DATA_FILES, MODEL_FILES

import pylayers

EXTREMES = [0, 1, -1, 2, 3, 4, 7, 255, 10**4, 10**6, 10**9, 2**31 - 1, -(2**31)]
FIELDS = re.compile(rb"(?<=[A-Za-z]\x01\0\0\0)|(?<=Tensor)|(?<=Storage)|(?<=\n)(?=-?\d+\n)")  # where a number starts


def mutated(content, places, rng):
    data = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        place, value = (
            rng.choice(places) if places and rng.random() < 0.7 else rng.randrange(len(data)),
            rng.choice(EXTREMES),
        )
        if content[1:2] == b"\n" and rng.random() < 0.8:
            data[place : max(data.find(b"\n", place), place)] = b"%d" % value
        elif rng.random() < 0.2:
            data[place : place + rng.randint(0, 1)] = rng.randbytes(1)
        else:
            number = rng.choice([struct.pack("<d", value), struct.pack("<i", value), struct.pack("<q", value**2)])
            place += rng.choice([0, 0, 4, 12])
            data[place : place + len(number)] = number
    return data


def main(rounds, seed=0):
    rng, paths = random.Random(seed), [path for path in DATA_FILES + MODEL_FILES if path.stat().st_size < 70_000]
    samples = [
        (content, [match.start() for match in FIELDS.finditer(content)]) for content in map(Path.read_bytes, paths)
    ]
    pylayers.load(paths[0])
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", UserWarning)
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(rounds):
            Path(folder, "file").write_bytes(mutated(*rng.choice(samples), rng))
            signal.setitimer(signal.ITIMER_VIRTUAL, 5)  # a hang ends the process
            try:
                pylayers.load(Path(folder, "file"))
            except ValueError as error:
                assert "MemoryError" not in str(error), error
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    print("no failures")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
