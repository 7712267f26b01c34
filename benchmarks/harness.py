"""Times the same work in several libraries, each in a process of its own, and prints the ratios.

A suite names its cases and, for each library, a function from a case's name to a callable that does the work once
(or to None, where that library has no such case). Libraries are imported inside those functions.
"""

import argparse
import compileall
import importlib.util
import json
import math
import os
import re
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import lru_cache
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

    timed(1)
    if (once := timed(1)) > 2 * budget:
        return once
    calls = math.ceil(budget / 10 / once)
    calls = math.ceil(budget / 10 / timed(calls))
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(timed(calls))
    return statistics.median(samples)


def peak_bytes() -> int:
    """The most memory that this process has held. Unlike getrusage's, this figure leaves out the parent's."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def compile_bytecode() -> None:
    """As pip does when it installs a package. A checkout may have none, and would pay for compiling at each start."""
    package = importlib.util.find_spec("pylayers")
    compileall.compile_dir(Path(package.origin).parent, quiet=1)


def start(*arguments: str) -> subprocess.Popen[str]:
    """Run this script again, in a process group of its own, with its input and output in pipes."""
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], str(THREADS))
    command, pipe = [sys.executable, sys.argv[0], *arguments], subprocess.PIPE
    return subprocess.Popen(command, env=os.environ | threads, stdin=pipe, stdout=pipe, text=True, process_group=0)


def in_own_process(*arguments: str) -> dict[str, float]:
    """What this script prints last, as JSON, when it is run with `arguments`."""
    process = start(*arguments)
    output, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{process.args} failed")
    return json.loads(output.splitlines()[-1])


def serve(library: Callable[[str], Work | None], budget: float) -> None:
    """Answer each case's name with its time."""
    work_for = lru_cache(1)(library)
    for line in sys.stdin:
        work = work_for(line.strip())
        print(json.dumps(work and seconds_per_call(work, budget)), flush=True)


def ask(worker: subprocess.Popen[str], case: str) -> float | None:
    """Between its turns a worker is suspended, with any children, since idle threads may spin."""
    os.killpg(worker.pid, signal.SIGCONT)
    print(case, file=worker.stdin, flush=True)
    answer = worker.stdout.readline() or sys.exit(f"{worker.args} failed on {case}")
    os.killpg(worker.pid, signal.SIGSTOP)
    return json.loads(answer)


def measure(cases: Iterable[str], libraries: Libraries, rounds: int = 20, seconds: float = 0.06) -> Times:
    """Each library's best time. They take short turns at each case, so that a busy moment hits all alike."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases that match")
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--seconds", type=float, default=seconds, help="for each case, library and round")
    parser.add_argument("--only", default="", help="run only the libraries that match")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        serve(libraries[options.worker], options.seconds)
        sys.exit()
    times: Times = {case: {} for case in cases if re.search(options.pattern, case)}
    with ExitStack() as afterwards:
        workers = {name: start(*sys.argv[1:], "--worker", name) for name in libraries if re.search(options.only, name)}
        for worker in workers.values():
            afterwards.enter_context(worker)
            afterwards.callback(os.killpg, worker.pid, signal.SIGKILL)
        # Two sweeps, since a busy spell can outlast all the turns at one case.
        for turns in options.rounds - options.rounds // 2, options.rounds // 2:
            for case, row in times.items():
                for name in [*workers] * turns:
                    if time_taken := ask(workers[name], case):
                        row[name] = min(time_taken, row.get(name, math.inf))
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
