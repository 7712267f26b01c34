"""Forward plus backward of each layer that PyTorch also has, in float32.

Each file in sweep/ has ``CASES = {name: (input, make_pylayers(nn), make_torch(torch))}``. An input is a shape (normal
values), a function of a NumPy generator, or a list of those (a table). A maker returns a module, a criterion (whose
target is the last input) or, for PyTorch, any callable, which gets a table as separate arguments. Both libraries
compute the gradients of the parameters and of all float inputs but the target. Images and volumes are timed in both
memory orders, and each library's better time counts.
"""

import runpy
from pathlib import Path
from typing import Any

import numpy as np
from harness import Times, Work, measure, report

CASES = {
    name: case
    for path in sorted(Path(__file__).with_name("sweep").glob("*.py"))
    for name, case in runpy.run_path(str(path))["CASES"].items()
}
CHANNELS_LAST = " (channels last)"


def draw(description: Any, rng: np.random.Generator, channels_last: bool) -> np.ndarray:
    array = np.asarray(description(rng)) if callable(description) else rng.standard_normal(description, np.float32)
    if array.dtype.kind == "f":
        array = array.astype(np.float32, copy=False)
    if channels_last and array.ndim in (4, 5):
        return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1)
    return array


def inputs_of(run: str) -> list[np.ndarray] | None:
    """None where the memory order asked for makes no difference."""
    description, rng = CASES[run.removesuffix(CHANNELS_LAST)][0], np.random.default_rng(0)
    table = description if isinstance(description, list) else [description]
    inputs = [draw(item, rng, run.endswith(CHANNELS_LAST)) for item in table]
    return None if run.endswith(CHANNELS_LAST) and all(x.flags.c_contiguous for x in inputs) else inputs


def pylayers_work(run: str) -> Work | None:
    from pylayers import nn

    if (inputs := inputs_of(run)) is None:
        return None
    description, make, _ = CASES[run.removesuffix(CHANNELS_LAST)]
    layer = make(nn)
    if isinstance(layer, nn.Criterion):
        *scores, target = inputs if len(inputs) > 1 else [*inputs, None]
        given = scores if len(scores) > 1 else scores[0]
        return lambda: (layer.forward(given, target), layer.backward(given, target))
    x = inputs if isinstance(description, list) else inputs[0]
    y = layer.forward(x)
    dy = [np.ones_like(item) for item in y] if isinstance(y, list) else np.ones_like(y)
    return lambda: (layer.forward(x), layer.backward(x, dy))


def torch_work(run: str) -> Work | None:
    import torch

    if (arrays := inputs_of(run)) is None:
        return None
    layer, inputs = CASES[run.removesuffix(CHANNELS_LAST)][2](torch), [torch.from_numpy(x).clone() for x in arrays]
    parameters = list(layer.parameters()) if isinstance(layer, torch.nn.Module) else []
    if parameters and run.endswith(CHANNELS_LAST):
        layout = torch.channels_last if max(x.ndim for x in inputs) == 4 else torch.channels_last_3d
        for weight in (weight for weight in parameters if weight.ndim == max(x.ndim for x in inputs)):
            weight.data = weight.data.contiguous(memory_format=layout)

    def outputs() -> list[Any]:
        y = layer(*inputs)
        return list(y) if isinstance(y, (list, tuple)) else [y]

    has_target = len(inputs) > 1 and outputs()[0].ndim == 0  # only a criterion returns a single number
    sources = [x.requires_grad_() for x in inputs[: len(inputs) - has_target] if x.is_floating_point()] + parameters
    dy = [torch.ones_like(y) for y in outputs()]

    def work() -> list[Any]:
        gradients = torch.autograd.grad(outputs(), sources, dy, allow_unused=True)
        # A sum hands dy itself back. Both backward() and pylayers would give each input a gradient of its own.
        return [gradient.clone() if gradient is dy[0] else gradient for gradient in gradients]

    return work


def best_order(times: Times) -> Times:
    best: Times = {}
    for run, row in times.items():
        for library, seconds in row.items():
            found = best.setdefault(run.removesuffix(CHANNELS_LAST), {})
            found[library] = min(seconds, found.get(library, seconds))
    return best


if __name__ == "__main__":
    runs = [name + order for name in CASES for order in ("", CHANNELS_LAST)]
    times = measure(runs, {"pylayers": pylayers_work, "PyTorch": torch_work}, rounds=10, seconds=0.04)
    report("Layers", best_order(times), ["PyTorch"])
