"""The ``pylayers`` command."""

import argparse
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from . import __version__, nn
from ._files.atomic import replacing
from ._files.loading import load
from ._files.onnx.export import export_onnx
from ._files.placeholder import Placeholder
from ._files.writer import save
from .nn._core.parameters import identity

_MAX_LISTED = 20  # entries of one table, besides those that are models or tables
_MAX_PLACE = 200  # characters of a dotted place; deep tables would otherwise cost their depth squared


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
    print(f"pylayers: {kind}: {_printable(message)}", file=sys.stderr)


def _printable(text: object) -> str:
    """One line, without the control characters that a file may hold."""
    return "".join(character if character.isprintable() else " " for character in str(text))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain("error", f"{message}; see {self.prog} --help")
        sys.exit(2)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pylayers", description="Inspect, convert and run pylayers, Torch7 and BigDL models.")
    parser.add_argument("--version", action="version", version=f"pylayers {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(action: Any, source: str) -> argparse.ArgumentParser:
        added = commands.add_parser(action.__name__.lstrip("_"), help=action.__doc__, description=action.__doc__)
        added.add_argument("file", metavar=source)
        added.add_argument("-k", "--key", help="the place of the model in a checkpoint, as inspect shows it")
        added.add_argument("--weights", metavar="FILE", help="the separate weight file of a BigDL model")
        added.set_defaults(action=action)
        return added

    inspect, convert, run = command(_inspect, "FILE"), command(_convert, "IN"), command(_run, "MODEL")
    convert.add_argument("output", metavar="OUT", type=Path, help="a .safetensors or .onnx file")
    for taker, purpose in (inspect, "to show each layer's output"), (convert, "for ONNX"):
        example = taker.add_mutually_exclusive_group()
        example.add_argument(
            "--input",
            dest="inputs",
            action="append",
            metavar="X.npy",
            help=f"an example, {purpose}; repeat it for a table",
        )
        example.add_argument(
            "--shape",
            dest="inputs",
            action="append",
            type=shape,
            metavar="SIZES",
            help="or its shape, as in 1,3,224,224",
        )
    run.add_argument("inputs", nargs="+", metavar="INPUT.npy", help="several files make a table")
    run.add_argument("-o", "--output", required=True, type=Path, metavar="OUTPUT.npy", help=".npz for a table")
    return parser


def shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.replace("x", ",").split(",")))


def _inspect(options: argparse.Namespace) -> None:
    """show the layers, the shapes of the parameters, and unknown classes"""
    root, unknown = _chosen(options), set()
    for place, value in _walk(root):
        label = f"{place}: " if place else ""
        if not isinstance(value, nn.Module):
            print(_printable(label + _brief(value)))
            continue
        print(*map(_printable, _tree(value, label, 0)), sep="\n")
        count = sum({identity(weight): weight.size for weight in value.parameters()[0]}.values())
        print(f"{count:,} parameters, in {'training' if value.train else 'evaluate'} mode")
        unknown |= {module.className for module in value.findModules(Placeholder)}  # type: ignore[attr-defined]
    if unknown:
        print(_printable(f"unknown classes: {', '.join(sorted(unknown))}"))
    if options.inputs:
        print(_model_in(root, options).evaluate().summary(_example(options.inputs)))


def _convert(options: argparse.Namespace) -> None:
    """write a file in pylayers' format or as ONNX"""
    suffix = options.output.suffix.lower()
    if suffix not in (".safetensors", ".onnx"):
        raise ValueError(f"expected OUT to end in .safetensors or .onnx, got {options.output}")
    if suffix == ".safetensors":
        save(_chosen(options), options.output)
        return
    model = _model_in(_chosen(options), options)
    first = next(
        module for module in model.listModules() if not isinstance(module, nn.Sequential) or not module.modules
    )
    if not options.inputs and not isinstance(first, nn.Linear):
        raise ValueError("ONNX needs the input's shape: pass --shape, as in --shape 1,3,224,224, or --input X.npy")
    export_onnx(model, options.output, _example(options.inputs or [(1, first.weight.shape[1])]))


def _run(options: argparse.Namespace) -> None:
    """run a model in evaluate mode"""
    output = _model_in(_chosen(options), options).evaluate().forward(_example(options.inputs))
    is_archive = options.output.suffix.lower() == ".npz"
    arrays = nn.FlattenTable().forward([output])
    if len(arrays) != 1 and not is_archive:
        raise ValueError(f"the model returns {len(arrays)} arrays; give -o a name that ends in .npz")
    with replacing(options.output) as draft, draft.open("wb") as file:
        if is_archive:
            np.savez(file, *arrays)
        else:
            np.save(file, np.asarray(arrays[0], order="C"))


def _example(inputs: list[Any]) -> Any:
    def array(given: Any) -> Any:
        if isinstance(given, tuple):
            return np.ones(given, np.float32)
        with open(given, "rb") as file:
            try:
                return np.lib.format.read_array(file)
            except ValueError as error:
                raise ValueError(f"{given}: expected a .npy file of numbers ({error})") from None

    return array(inputs[0]) if len(inputs) == 1 else list(map(array, inputs))


def _items(value: Any) -> list[tuple[Any, Any]]:
    """The keys and values of a table; none for anything else."""
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, (list, tuple)) else []


def _walk(root: Any) -> Iterator[tuple[str, Any]]:
    """What the tables hold, with its dotted place. Of many plain values in one table, only the first few."""
    waiting, seen = [("", root)], set()
    while waiting:
        place, value = waiting.pop()
        if not (items := _items(value)):
            yield place, value
        elif id(value) not in seen:
            seen.add(id(value))
            kept = [
                item for i, item in enumerate(items) if i < _MAX_LISTED or isinstance(item[1], (nn.Module, dict, list))
            ]
            if len(kept) < len(items):
                kept.append(("*", f"and {len(items) - len(kept)} more"))
            waiting += [(f"{place[-_MAX_PLACE:]}.{key}" if place else str(key), item) for key, item in reversed(kept)]


def _chosen(options: argparse.Namespace) -> Any:
    """The part of the file that ``--key`` names, or all of it."""
    value, rest = load(options.file, weights=options.weights), options.key
    while rest:
        items = {str(key): item for key, item in _items(value)}
        key = max((key for key in items if f"{rest}.".startswith(f"{key}.")), key=len, default=None)  # it may hold dots
        if key is None:
            raise ValueError(f"{options.file}: there is no {rest!r} among the keys {list(items)[:_MAX_LISTED]}")
        value, rest = items[key], rest[len(key) + 1 :]
    return value


def _model_in(root: Any, options: argparse.Namespace) -> nn.Module:
    models = {id(value): (place, value) for place, value in _walk(root) if isinstance(value, nn.Module)}
    if len(models) != 1:
        places = ", ".join(".".join(filter(None, [options.key, place])) for place, _ in models.values())
        raise ValueError(
            f"{options.file}: " + (f"choose a model with --key: {places}" if models else "it holds no model")
        )
    return next(iter(models.values()))[1]


def _brief(value: Any) -> str:
    return f"{value.dtype} {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.100}"


def _tree(module: nn.Module, prefix: str, depth: int) -> Iterator[str]:
    names = [name for name in (*module.parameterNames, *module.bufferNames) if getattr(module, name) is not None]
    arrays = ", ".join(f"{name} {_brief(getattr(module, name))}" for name in names)
    yield f"{'  ' * depth}{prefix}{module._label()}  {arrays}".rstrip()
    for position, child in enumerate(module.modules):
        yield from _tree(child, f"[{position}] ", depth + 1)
