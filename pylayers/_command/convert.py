"""write a file in pylayers' format or as ONNX, with its weights as they are or in 8 bits"""

import argparse
from pathlib import Path

from .._files.onnx.export import export_onnx
from .._files.writer import save
from . import inputs, source
from .rounding_errors import print_rounding_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser, "IN")
    parser.add_argument("output", metavar="OUT", type=Path, help="a .safetensors or .onnx file")
    inputs.add_arguments(parser, "for ONNX and for the report of --int8")
    parser.add_argument("--int8", action="store_true", help="quantise; with --input, report how the output changes")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="NAME", help="a layer that --int8 leaves alone; repeatable"
    )


def main(options: argparse.Namespace) -> None:
    suffix = options.output.suffix.lower()
    if suffix not in (".safetensors", ".onnx"):
        raise ValueError(f"expected OUT to end in .safetensors or .onnx, got {options.output}")
    if options.exclude and not options.int8:
        raise ValueError("--exclude has no meaning without --int8")
    model = source.chosen_model(options) if options.int8 or suffix == ".onnx" else source.chosen(options)
    written = model.quantize(exclude=options.exclude) if options.int8 else model
    if options.int8 and inputs.are_files(options.inputs):  # a shape's made-up numbers would say nothing of real ones
        print_rounding_errors(model, written, inputs.read_inputs(options.inputs))
    if suffix == ".safetensors":
        save(written, options.output)
    else:
        export_onnx(written, options.output, inputs.example_for(model, options.inputs))
