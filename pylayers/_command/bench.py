"""time a model's Predictor, and each of its steps"""

import argparse
import math
import time

from .._predictor.explanation import TimedStep
from .._predictor.predictor import Predictor
from .._runtime.threads import get_num_threads, set_num_threads
from .._trees import leaves
from . import inputs, source
from .text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser, "MODEL")
    inputs.add_arguments(parser, "by default of the shapes that the file declares")
    parser.add_argument("--threads", type=int, help="by default, one for each core")
    parser.add_argument("--seconds", type=seconds, default=2.0, help="how long to keep calling it (default: 2)")
    parser.add_argument("--all", action="store_true", help="list every step in order, in place of the slowest kinds")


def seconds(text: str) -> float:
    if not 0 <= (value := float(text)) < math.inf:
        raise ValueError(text)
    return value


def main(options: argparse.Namespace) -> None:
    if options.threads is not None:
        set_num_threads(options.threads)
    start = time.perf_counter()
    model = source.chosen_model(options)
    loading = time.perf_counter() - start
    example = inputs.example_for(model, options.inputs)
    start = time.perf_counter()
    (predictor := Predictor._taking(model))(example)
    first_call = time.perf_counter() - start
    steps = predictor._time_steps(example, options.seconds)
    total = sum(step.seconds for step in steps)
    print(f"input {', '.join(f'{x.dtype} {x.shape}' for x in leaves(example))}; threads: {get_num_threads()}")
    print(f"{loading * 1e3:.1f} ms to load, {first_call * 1e3:.1f} ms to compile, then {total * 1e3:.3f} ms a call")
    print(f"{'ms':>9} {'share':>6} {'GFLOP/s':>8} {'count':>6}  step")
    for step, count in [(step, 1) for step in steps] if options.all else _grouped(steps):
        speed = f"{step.flops / step.seconds / 1e9:.1f}" if step.flops and step.seconds else ""
        print(f"{step.seconds * 1e3:9.3f} {step.seconds / total:6.1%} {speed:>8} {count:6}  {printable(step.text)}")


def _grouped(steps: list[TimedStep]) -> list[tuple[TimedStep, int]]:
    """Equal steps, such as those of a transformer's blocks, added up and counted. The slowest come first."""
    groups: dict[str, list[TimedStep]] = {}
    for step in steps:
        groups.setdefault(step.text, []).append(step)
    sums = [
        (TimedStep(text, sum(step.seconds for step in group), sum(step.flops for step in group)), len(group))
        for text, group in groups.items()
    ]
    return sorted(sums, key=lambda item: -item[0].seconds)
