"""Times the same work in several libraries, each in a process of its own, and prints the ratios.

A suite names its cases and, for each library, a function from a case's name to a callable that does the work once
(or to None, where that library has no such case). Libraries are imported inside those functions.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

THREADS = 2
RESULTS = Path(__file__).parent.parent / "build" / "benchmarks"

Work = Callable[[], object]
Libraries = dict[str, Callable[[str], Work | None]]
Times = dict[str, dict[str, float]]  # case -> library -> seconds


def seconds_per_call(work: Work, budget: float) -> float:
    """The median over batches of calls, after a warm-up."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        return (time.perf_counter() - start) / calls

    timed(2)
    calls = math.ceil(budget / 10 / timed(2))
    calls = math.ceil(budget / 10 / timed(calls))
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(timed(calls))
    return statistics.median(samples)


def peak_bytes() -> int:
    """The most memory that this process has held. Unlike getrusage's, this figure leaves out the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def in_own_process(*arguments: str) -> dict[str, float]:
    """Run this script again; its last line of output is JSON."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], str(THREADS))
    command = [sys.executable, sys.argv[0], *arguments]
    done = subprocess.run(command, env=os.environ | threads, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure(cases: Iterable[str], libraries: Libraries) -> Times:
    """Each library's best time over several rounds, which alternate so that a busy moment hits all alike."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each case, library and round")
    parser.add_argument("--only", default="", help="run only the libraries that match")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    chosen = [case for case in cases if re.search(options.pattern, case)]
    if options.worker:
        works = ((case, libraries[options.worker](case)) for case in chosen)
        print(json.dumps({case: seconds_per_call(work, options.seconds) for case, work in works if work}))
        sys.exit()
    times: Times = {case: {} for case in chosen}
    for _ in range(options.rounds):
        for library in (name for name in libraries if re.search(options.only, name)):
            for case, seconds in in_own_process(*sys.argv[1:], "--worker", library).items():
                times[case][library] = min(seconds, times[case].get(library, math.inf))
    return times


def report(title: str, times: Times, peers: Iterable[str]) -> dict[str, float]:
    """Print and save the times, and how many times as fast pylayers is as the fastest of `peers`."""
    peers, libraries = list(peers), list(dict.fromkeys(name for row in times.values() for name in row))
    ratios = {
        case: min(row[peer] for peer in peers if peer in row) / row["pylayers"]
        for case, row in times.items()
        if "pylayers" in row and any(peer in row for peer in peers)
    }
    width = max(map(len, [title, *times]))
    print(f"\n{title:{width}}", *(f"{name + ' us':>22}" for name in libraries), "   ratio")
    for case, row in times.items():
        cells = [f"{row[name] * 1e6:22,.1f}" if name in row else " " * 22 for name in libraries]
        print(f"{case:{width}}", *cells, f"{ratios[case]:7.2f}x" if case in ratios else "")
    if ratios:
        print(f"geometric mean {statistics.geometric_mean(ratios.values()):.2f}x, lowest {min(ratios.values()):.2f}x")
        RESULTS.mkdir(parents=True, exist_ok=True)
        record = {"title": title, "peers": peers, "seconds": times, "ratios": ratios}
        (RESULTS / f"{re.sub(r'[^a-z0-9]+', '-', title.lower())}.json").write_text(json.dumps(record, indent=1))
    return ratios
