"""Errors that say what to write instead, for the habits that people bring from PyTorch and Keras.

Nothing here makes a call work or fail: each error keeps its type, and only gains advice. This file notices the
mistakes. The advice is in `advice.py`, which is imported at the first of them.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_TAKES_ANY_KEYWORD = 0x08  # the flag of a code object with **kwargs


def refuse_name(module: str, name: str, known: Iterable[str]) -> NoReturn:
    """For the `__getattr__` of a public module."""
    message = f"module {module!r} has no attribute {name!r}"
    if not name.startswith("_"):  # tools probe for such names all the time
        from . import advice

        message += advice.for_name(module, name, known)
    raise AttributeError(message)


class _Foreign:
    """Stands for a method of another library, and raises AttributeError as a missing attribute does.

    A `__getattr__` would be simpler, but slows every other attribute: a small training step by a sixth.
    """

    def __init__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: Any, cls: type) -> Any:
        inherited = super(self._owner, cls if instance is None else instance)
        if any(self._name in vars(base) for base in cls.__mro__[cls.__mro__.index(self._owner) + 1 :]):
            return getattr(inherited, self._name)  # from a user's mixin
        from . import advice

        hint = advice.for_method(self._owner.__name__, self._name)
        raise AttributeError(f"{cls.__name__!r} object has no attribute {self._name!r}{hint}")


def foreign_methods(names: str) -> Callable[[type[T]], type[T]]:
    """A class decorator, with the names that `advice.METHODS` has for that class."""

    def install(cls: Any) -> Any:
        for name in names.split():
            setattr(cls, name, _Foreign(cls, name))
        cls.__dir__ = _without_foreign_methods
        return cls

    return install


def _without_foreign_methods(instance: Any) -> list[str]:
    names = object.__dir__(instance)
    foreign = {name for cls in type(instance).__mro__ for name, x in vars(cls).items() if isinstance(x, _Foreign)}
    return [name for name in names if name not in foreign or hasattr(instance, name)]


def check_keywords(caller: str, function: Any, given: Iterable[str]) -> None:
    """Raise the TypeError that calling `function` would, if it lacks one of these keywords."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_flags & _TAKES_ANY_KEYWORD:
        return
    known = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    for keyword in given:
        if keyword not in known:
            from . import advice

            hint = advice.for_keyword(keyword, [name for name in known if name != "self"])
            raise TypeError(f"{caller}() got an unexpected keyword argument {keyword!r}{hint}")


def checks_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """A decorator that applies `check_keywords`. Constructors need none: `Recorded` does it for them."""

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> T:
        check_keywords(function.__name__, function, kwargs)
        return function(*args, **kwargs)

    return checked


def checks_constructor_keywords(cls: type[T]) -> type[T]:
    """The same for a class that is not `Recorded`."""
    constructor = cls.__init__

    @functools.wraps(constructor)
    def checked(self: Any, *args: Any, **kwargs: Any) -> None:
        check_keywords(cls.__name__, constructor, kwargs)
        constructor(self, *args, **kwargs)

    cls.__init__ = checked  # type: ignore[method-assign]
    return cls


def about_subclass(item: Any) -> str:
    """What to append where a user's module or criterion lacks a pass. It may be empty."""
    from . import advice

    return advice.for_subclass(item)


def about_parameters(module: Any) -> str:
    """What to append where a user's module may have parameters that `parameterNames` lacks. It may be empty."""
    from . import advice

    return advice.for_parameters(module)
