"""show the layers, the shapes of the parameters, and unknown classes"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import nn
from .._files.placeholder import Placeholder
from ..nn._core.summary import count_parameters
from . import inputs, source
from .text import printable, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser, "FILE")
    inputs.add_arguments(parser, "to show each layer's output")


def main(options: argparse.Namespace) -> None:
    root, unknown = source.chosen(options), set()
    for place, value in source.walk(root):
        label = f"{place}: " if place else ""
        if not isinstance(value, nn.Module):
            print(printable(label + _brief(value)))
            continue
        print(*map(printable, _tree(value, label, 0)), sep="\n")
        print(f"{count_parameters(value):,} parameters, in {'training' if value.train else 'evaluate'} mode")
        unknown |= {module.className for module in value.findModules(Placeholder)}  # type: ignore[attr-defined]
    if unknown:
        print(printable(f"unknown classes: {', '.join(sorted(unknown))}"))
    if options.inputs:
        model = source.model_in(root, options).evaluate()
        show(model.summary(inputs.example_for(model, options.inputs)))


def _brief(value: Any) -> str:
    return f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.100}"


def _tree(module: nn.Module, prefix: str, depth: int) -> Iterator[str]:
    names = [name for name in (*module.parameterNames, *module.bufferNames) if getattr(module, name) is not None]
    arrays = ", ".join(f"{name} {_brief(getattr(module, name))}" for name in names)
    yield f"{'  ' * depth}{prefix}{module._label()}  {arrays}".rstrip()
    for position, child in enumerate(module.modules):
        yield from _tree(child, f"[{position}] ", depth + 1)
