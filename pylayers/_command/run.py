"""run a model in evaluate mode"""

import argparse
import zipfile
from pathlib import Path

import numpy as np

from .._files.atomic import replacing
from .._predictor.predictor import Predictor
from .._trees import leaves
from . import inputs, source


def add_arguments(parser: argparse.ArgumentParser) -> None:
    source.add_arguments(parser, "MODEL")
    parser.add_argument(
        "inputs", nargs="+", metavar="INPUT.npy", help="several files make a table; an .npz holds named inputs"
    )
    parser.add_argument("-o", "--output", required=True, type=Path, metavar="OUTPUT.npy", help=".npz for a table")


def main(options: argparse.Namespace) -> None:
    model = source.chosen_model(options)
    arrays = leaves(Predictor._taking(model)(inputs.read_inputs(options.inputs)))
    is_archive = options.output.suffix.lower() == ".npz"
    if len(arrays) != 1 and not is_archive:
        raise ValueError(f"the model returns {len(arrays)} arrays; give -o a name that ends in .npz")
    names = getattr(model, "output_names", None) or [f"arr_{i}" for i in range(len(arrays))]
    with replacing(options.output) as draft, draft.open("wb") as file:
        if not is_archive:
            np.save(file, np.asarray(arrays[0], order="C"))
            return
        with zipfile.ZipFile(file, "w") as archive:  # numpy.savez would take an output named "file" for its argument
            for name, array in dict(zip(names, arrays, strict=True)).items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
