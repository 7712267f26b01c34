"""A model's input: read from .npy and .npz files, or made up for given shapes."""

import argparse
import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import nn
from .._files.onnx.model import imported_at
from .._types import Activity, Array, Shape

# For the sizes that a file leaves free, when the user gives none: a usual picture, and a usual text.
_USUAL_SIDE, _USUAL_LENGTH = 224, 128


def add_arguments(parser: argparse.ArgumentParser, purpose: str) -> None:
    example = parser.add_mutually_exclusive_group()
    example.add_argument(
        "--input",
        dest="inputs",
        action="append",
        metavar="X.npy",
        help=f"an example, {purpose}; repeat it for a table, or give an .npz of named inputs",
    )
    example.add_argument(
        "--shape", dest="inputs", action="append", type=shape, metavar="SIZES", help="or its shape, as in 1,3,224,224"
    )


def shape(text: str) -> Shape:
    return tuple(map(int, text.replace("x", ",").split(","))) if text else ()


def are_files(given: Sequence[Any] | None) -> bool:
    """Whether the command line gave ``--input``, rather than ``--shape`` or nothing."""
    return any(isinstance(item, str) for item in given or ())


def example_for(model: nn.Module, given: Sequence[Any] | None) -> Activity:
    """`given` are the paths or the shapes from the command line. Without any, the model must know its shapes."""
    if given and are_files(given):
        return read_inputs(given)
    imported = imported_at(model, 0)
    shapes = list(given or _declared_shapes(model if imported is None else imported))
    types = [] if imported is None else imported.input_types
    if len(shapes) == 1 and len(types) > 1:  # as for a text's tokens and their mask
        shapes *= len(types)
    types = types if len(types) == len(shapes) else [None] * len(shapes)
    arrays = [
        np.ones(sizes, np.float32 if dtype is None else dtype) for sizes, dtype in zip(shapes, types, strict=True)
    ]
    if imported is not None and len(arrays) == len(imported.input_names) and _selects_by_name(model):
        return dict(zip(imported.input_names, arrays, strict=True))
    return arrays[0] if len(arrays) == 1 else arrays


def _selects_by_name(model: nn.Module) -> bool:
    return any(isinstance(module, nn.SelectTable) and isinstance(module.index, str) for module in model.listModules())


def _declared_shapes(model: nn.Module) -> list[Shape]:
    if (declared := getattr(model, "input_shapes", None)) is not None and None not in declared:
        return [
            tuple(size if isinstance(size, int) else _usual_size(axis, len(sizes)) for axis, size in enumerate(sizes))
            for sizes in declared
        ]
    first = next(
        module for module in model.listModules() if not isinstance(module, nn.Sequential) or not module.modules
    )
    if not isinstance(first, nn.Linear):
        raise ValueError("the input's shape is needed: pass --shape, as in --shape 1,3,224,224, or --input X.npy")
    return [(1, first.weight.shape[1])]


def _usual_size(axis: int, rank: int) -> int:
    return 1 if axis == 0 else _USUAL_SIDE if rank > 3 else _USUAL_LENGTH


def read_inputs(paths: Sequence[str]) -> Activity:
    read = [_read(path) for path in paths]
    if len(read) > 1:
        return read
    if isinstance(named := read[0], dict) and list(named) == [f"arr_{i}" for i in range(len(named))]:
        arrays = list(named.values())  # as numpy.savez names arrays that have no names
        return arrays[0] if len(arrays) == 1 else arrays
    return named


def _read(path: str) -> Array | dict[str, Array]:
    with open(path, "rb") as file:
        is_archive = file.peek(2).startswith(b"PK")
        try:
            if not is_archive:
                return np.lib.format.read_array(file)
            with np.load(file) as archive:
                return dict(archive)
        except (ValueError, EOFError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path}: expected a .npy file of numbers, or an .npz of them ({error})") from None
