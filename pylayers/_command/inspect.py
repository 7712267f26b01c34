"""show the layers, the shapes of the parameters, the names of tensors, and what is unknown"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import nn
from .._files.onnx.model import Model, declared_shape
from .._files.placeholder import Placeholder
from ..nn._core.hierarchy import step_label
from ..nn._core.summary import count_parameters
from . import inputs, source
from .text import printable, show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser, "FILE")
    inputs.add_arguments(parser, "to show each layer's output")


def main(options: argparse.Namespace) -> None:
    root = source.chosen(options)
    unknown: dict[str, set[str]] = {"classes": set(), "operators": set()}
    for place, value in source.walk(root):
        label = f"{place}: " if place else ""
        if not isinstance(value, nn.Module):
            print(printable(label + _brief(value)))
            continue
        print(*map(printable, _tree(value, label, 0)), sep="\n")
        print(f"{count_parameters(value):,} parameters, in {'training' if value.train else 'evaluate'} mode")
        for module in value.listModules():
            if isinstance(module, Placeholder):
                unknown["classes"].add(module.className)
            elif isinstance(module, Model):
                print(*map(printable, _interface(module)), sep="\n")
                unknown["operators"].update(module._unknown_operators())
    for kind, names in unknown.items():
        if names:
            print(printable(f"unknown {kind}: {', '.join(sorted(names))}"))
    if options.inputs:
        model = source.model_in(root, options).evaluate()
        show(model.summary(inputs.example_for(model, options.inputs)))


def _brief(value: Any) -> str:
    return f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.100}"


def _interface(model: Model) -> Iterator[str]:
    for name, dtype, sizes in zip(model.input_names, model.input_types, model.input_shapes, strict=True):
        yield f"input {name}: {'any type' if dtype is None else dtype} {declared_shape(sizes)}"
    yield from (f"output {name}" for name in model.output_names)


def _tree(module: nn.Module, prefix: str, depth: int, result: str = "") -> Iterator[str]:
    """`result` names the module's output."""
    names = [name for name in (*module.parameterNames, *module.bufferNames) if getattr(module, name) is not None]
    arrays = ", ".join(f"{name} {_brief(getattr(module, name))}" for name in names)
    yield "  " * depth + "  ".join(filter(None, [prefix + module._label(), arrays, result and f"-> {result}"]))
    results = module._node_names() if isinstance(module, Model) else {}
    for position, child in enumerate(module.modules):
        yield from _tree(child, step_label(position, child), depth + 1, results.get(position, ""))
