"""Puts the layer, and its position in the containers, in front of an error's message."""

from typing import Any

REFUSALS = (ValueError, TypeError)


def name_layer(error: Exception, layer: Any) -> None:
    """Put the layer's name in front of the message, unless a layer inside it has put its own there."""
    if not hasattr(error, "_trail"):
        _prepend(error, layer._label())


def name_position(error: Exception, container: Any, position: object, child: Any) -> None:
    name_layer(error, child)
    name = getattr(child, "_given_name", None)  # the child may be a criterion
    _prepend(error, f"{type(container).__name__}[{position if name is None else repr(name)}]")


def _prepend(error: Any, step: str) -> None:
    if not hasattr(error, "_trail"):
        error._trail, error._reason = [], str(error)
    error._trail.insert(0, step)
    if type(error).__str__ is BaseException.__str__:
        error.args = (f"{' > '.join(error._trail)}: {error._reason}",)
    else:  # it builds its own message
        error.add_note(f"in {step}")
