"""The ``pylayers`` command. A subcommand is a module with `add_arguments` and `main`. Its docstring is its help."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from .. import __version__
from . import bench, convert, inspect, run
from .text import printable


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
            options.action(options)
    except BrokenPipeError:  # as after `| head`
        sys.stdout = None
    except (OSError, ValueError, TypeError, ImportError, MemoryError) as error:
        _complain(
            "error", f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        )
        return 1
    return 0


def _complain(kind: str, message: object) -> None:
    print(f"pylayers: {kind}: {printable(message)}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain("error", f"{message}; see {self.prog} --help")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    description = "Inspect, convert, run and time pylayers, ONNX, Torch7 and BigDL models."
    parser = _Parser(prog="pylayers", description=description)
    parser.add_argument("--version", action="version", version=f"pylayers {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in inspect, convert, run, bench:
        added = commands.add_parser(
            command.__name__.rpartition(".")[2], help=command.__doc__, description=command.__doc__
        )
        command.add_arguments(added)
        added.set_defaults(action=command.main)
    return parser
