"""write a file in pylayers' format or as ONNX"""

import argparse
from pathlib import Path

from .._files.onnx.export import export_onnx
from .._files.writer import save
from . import inputs, source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser, "IN")
    parser.add_argument("output", metavar="OUT", type=Path, help="a .safetensors or .onnx file")
    inputs.add_arguments(parser, "for ONNX")


def main(options: argparse.Namespace) -> None:
    suffix = options.output.suffix.lower()
    if suffix not in (".safetensors", ".onnx"):
        raise ValueError(f"expected OUT to end in .safetensors or .onnx, got {options.output}")
    if suffix == ".safetensors":
        save(source.chosen(options), options.output)
    else:
        model = source.chosen_model(options)
        export_onnx(model, options.output, inputs.example_for(model, options.inputs))
