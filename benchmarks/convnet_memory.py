"""Peak memory of convolutional training above that of the imports, and how it and time grow with the input."""

import json
import sys

import convnets
from harness import in_own_process, peak_bytes, seconds_per_call

LIBRARIES = {"pylayers": convnets.with_pylayers, **convnets.PEERS}
GROWN = {"batch x4": (4, 1), "image area x4": (1, 2)}


def measure_here(library: str, case: str, batches: int, sides: int) -> dict[str, float]:
    __import__("pylayers.nn" if library == "pylayers" else "torch._dynamo")  # PyTorch's optimisers import the latter
    network, (batch, planes, height, width) = convnets.CASES[case]
    convnets.CASES[case] = network, (batch * batches, planes, height * sides, width * sides)
    imports = peak_bytes()
    seconds = seconds_per_call(LIBRARIES[library](case), 0.2)
    return {"bytes": peak_bytes() - imports, "seconds": seconds}


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1] in LIBRARIES:
        print(json.dumps(measure_here(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:]))))
        sys.exit()
    print(f"\n{'Peak memory':26} {'pylayers':>11} {'PyTorch':>11}   ratio")
    for case in convnets.USUAL | convnets.FULL_SIZE:
        ours = in_own_process("pylayers", case, "1", "1")
        theirs = min(in_own_process(peer, case, "1", "1")["bytes"] for peer in convnets.PEERS)
        print(f"{case:26} {ours['bytes'] / 1e6:8.0f} MB {theirs / 1e6:8.0f} MB {ours['bytes'] / theirs:6.2f}x")
        for name, factors in GROWN.items() if case.startswith(("VGG", "ResNet-20")) else ():
            grown = in_own_process("pylayers", case, *map(str, factors))
            time, memory = (grown[key] / ours[key] for key in ("seconds", "bytes"))
            print(f"  {name}: time x{time:.1f}, memory x{memory:.1f}")
