"""One training step of recurrent networks and of a transformer, against PyTorch, and how the cost grows with length."""

import json
import re
import sys
from typing import Any

from harness import Work, in_own_process, measure, peak_bytes, report
from training import CLASSES, pylayers_step, torch_step

# Each name gives a layer, its sizes, and batch x steps.
RECURRENT = ["LSTM 128 to 256, 32 x 50", "GRU 128 to 256, 32 x 50", "LSTM 16 to 64, 8 x 100"]
AWKWARD = ["LSTM 100 to 150, 25 x 50", "GRU 100 to 150, 25 x 50", "LSTM 16 to 50, 5 x 100"]
AWKWARD += ["LSTM 128 to 150, 5 x 50", "LSTM 16 to 50, 25 x 100", "GRU 16 to 50, 5 x 100"]
TRANSFORMER = ["Encoder 128, 4 heads, 512, 16 x 128", "Encoder 100, 4 heads, 300, 5 x 150"]
MINILM = "MiniLM's encoder 384, 12 heads, 1536, 16 x 64"  # six layers, with GELU and dropout
LONG = {f"{case}0": case for case in RECURRENT}  # ten times the steps


def parse(case: str) -> tuple[str, list[int], tuple[int, int, int]]:
    """The layer, its sizes and the input's shape."""
    *sizes, batch, steps = map(int, re.findall(r"\d+", case))
    return case.split()[0], sizes, (batch, steps, sizes[0])


def in_pylayers(case: str) -> Work:
    from pylayers import nn

    kind, sizes, shape = parse(case)
    if case == MINILM:
        layers, width = [nn.TransformerEncoderLayer(*sizes, 0.1, activation=nn.GELU()) for _ in range(6)], sizes[0]
    elif kind == "Encoder":
        layers, width = [nn.TransformerEncoderLayer(*sizes, dropout=0) for _ in range(2)], sizes[0]
    else:
        layers, width = [nn.Recurrent().add(getattr(nn, kind)(*sizes))], sizes[1]
    return pylayers_step(nn.Sequential(*layers, nn.Select(2, -1), nn.Linear(width, CLASSES)), shape)


def in_torch(case: str) -> Work | None:
    import torch
    from torch import nn

    class LastStep(nn.Module):
        def forward(self, y: Any) -> torch.Tensor:
            return (y[0] if isinstance(y, tuple) else y)[:, -1]

    if case in LONG:
        return None
    kind, sizes, shape = parse(case)
    if case == MINILM:
        layers, width = [nn.TransformerEncoderLayer(*sizes, 0.1, "gelu", batch_first=True) for _ in range(6)], sizes[0]
    elif kind == "Encoder":
        layers, width = [nn.TransformerEncoderLayer(*sizes, dropout=0, batch_first=True) for _ in range(2)], sizes[0]
    else:
        layers, width = [getattr(nn, kind)(*sizes, batch_first=True)], sizes[1]
    return torch_step(nn.Sequential(*layers, LastStep(), nn.Linear(width, CLASSES)), shape)


def print_peak_memory(case: str) -> None:
    """What two training steps add to the peak resident size."""
    step = in_pylayers(case)
    before = peak_bytes()
    step()
    step()
    print(json.dumps({case: peak_bytes() - before}))


def main() -> None:
    libraries = {"pylayers": in_pylayers, "PyTorch": in_torch}
    times = measure([*RECURRENT, *AWKWARD, *TRANSFORMER, MINILM, *LONG], libraries)
    for title, cases in {
        "Recurrent": RECURRENT,
        "Recurrent, awkward sizes": AWKWARD,
        "Transformer": TRANSFORMER,
        "MiniLM": [MINILM],
    }.items():
        if chosen := {case: times[case] for case in cases if case in times}:
            report(title, chosen, ["PyTorch"])
    for long, short in LONG.items():
        if times.get(long) and times.get(short):
            seconds = times[long]["pylayers"] / times[short]["pylayers"]
            memory = in_own_process("--memory", long)[long] / in_own_process("--memory", short)[short]
            print(f"{short}: ten times the steps take {seconds:.1f} times the time and {memory:.1f} times the memory")


if __name__ == "__main__":
    print_peak_memory(sys.argv[2]) if sys.argv[1:2] == ["--memory"] else main()
