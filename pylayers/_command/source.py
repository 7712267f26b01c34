"""The file that a subcommand reads, and finding the model in it."""

import argparse
from collections.abc import Iterator
from typing import Any

from .. import nn
from .._files.loading import load

_MAX_LISTED = 20  # entries of one table, besides those that are models or tables
_MAX_PLACE = 200  # characters of a dotted place; deep tables would otherwise cost their depth squared


def add_arguments(parser: argparse.ArgumentParser, metavar: str) -> None:
    parser.add_argument("file", metavar=metavar)
    parser.add_argument("-k", "--key", help="the place of the model in a checkpoint, as inspect shows it")
    parser.add_argument("--weights", metavar="FILE", help="the separate weight file of a BigDL model")
    parser.add_argument("--cut", action="append", metavar="NAME", help="end an ONNX model at this tensor; repeatable")


def chosen(options: argparse.Namespace) -> Any:
    """The part of the file that ``--key`` names, or all of it."""
    value, rest = load(options.file, weights=options.weights, outputs=options.cut), options.key
    while rest:
        items = {str(key): item for key, item in _items(value)}
        key = max((key for key in items if f"{rest}.".startswith(f"{key}.")), key=len, default=None)  # it may hold dots
        if key is None:
            raise ValueError(f"{options.file}: there is no {rest!r} among the keys {list(items)[:_MAX_LISTED]}")
        value, rest = items[key], rest[len(key) + 1 :]
    return value


def model_in(root: Any, options: argparse.Namespace) -> nn.Module:
    models = {id(value): (place, value) for place, value in walk(root) if isinstance(value, nn.Module)}
    if len(models) != 1:
        places = ", ".join(".".join(filter(None, [options.key, place])) for place, _ in models.values())
        raise ValueError(
            f"{options.file}: " + (f"choose a model with --key: {places}" if models else "it holds no model")
        )
    return next(iter(models.values()))[1]


def chosen_model(options: argparse.Namespace) -> nn.Module:
    return model_in(chosen(options), options)


def walk(root: Any) -> Iterator[tuple[str, Any]]:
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


def _items(value: Any) -> list[tuple[Any, Any]]:
    """The keys and values of a table; none for anything else."""
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, (list, tuple)) else []
