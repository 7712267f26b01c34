"""What the readers of Torch7's and BigDL's files share: making one of our classes from another library's fields."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, TypeVar

from .._types import Array
from ..nn import Module
from .building import Builder

T = TypeVar("T")
Recipe = Callable[[Any], Any]  # from a `Saved` to a module or criterion


class Saved(ABC):
    """One saved object, as a recipe sees it."""

    #: Its class, as the file names it.
    name: str
    builder: Builder

    @abstractmethod
    def get(self, name: str, default: Any = None) -> Any:
        """The value of a saved field, or `default` if the object has none of that name."""

    @abstractmethod
    def fill(self, made: Any) -> None:
        """Give a new object the saved parameters and buffers."""

    def __getitem__(self, name: str) -> Any:
        value = self.get(name)
        if value is None:
            raise ValueError(f"it lacks the field {name.partition(':')[0]}")
        return value

    def arguments(self, cls: Any, names: str) -> list[Any]:
        """The named fields, for the constructor of `cls`. An absent field gives the argument's default."""
        defaults = [parameter.default for parameter in inspect.signature(cls.__init__).parameters.values()][1:]
        args = [
            self[name] if default is inspect.Parameter.empty else self.get(name, default)
            for name, default in zip(names.split(), defaults, strict=False)
        ]
        while args and args[-1] is defaults[len(args) - 1]:
            args.pop()
        return args

    def build(self, cls: type[T], names: str = "") -> T:
        return self.make(cls, *self.arguments(cls, names))

    def make(self, cls: type[T], *args: Any, **kwargs: Any) -> T:
        """Construct `cls` and fill it."""
        made = self.builder.construct(cls, *args, **kwargs)
        self.fill(made)
        return made

    def holding(self, container: T, modules: list[Any] | None = None) -> T:
        """`container` with the saved children."""
        self.builder.set_children(container, self["modules"] if modules is None else modules)
        return container

    def follow(self, recipe: Recipe) -> Any:
        """Run `recipe`, and name this object's class in its errors."""
        try:
            return recipe(self)
        except (ValueError, TypeError) as error:
            if str(error).startswith("cannot make"):  # it names an inner module already
                raise
            raise ValueError(f"cannot make a {self.name}: {error}") from error

    def hand_to(self, function: Callable[[dict[Any, Any]], Any], fields: dict[Any, Any]) -> Any:
        """Call a user's function. Its mistakes are not to be taken for damage to the file."""
        try:
            return function(fields)
        except Exception as error:
            raise ValueError(f"cannot make a {self.name}: your function in `classes` raised {error!r}") from error

    def give(self, module: Module, name: str, array: Array | None) -> None:
        """Make `array` a parameter or buffer, in our shape: the libraries agree on the order of its elements."""
        shape = getattr(module, name).shape
        if array is not None and (array.size != getattr(module, name).size or array.dtype.kind != "f"):
            raise ValueError(f"expected {name} of shape {shape}, got {array.dtype} {array.shape}")
        if array is not None and array.shape != shape and not array.flags.c_contiguous:
            self.builder.spend(array)  # reshaping copies it
        self.builder.give(module, name, None if array is None else array.reshape(shape))


class Recipes(dict[str, Recipe]):
    """Recipes by the name of their class."""

    def add(self, names: str) -> Callable[[Recipe], Recipe]:
        """A decorator for the recipe of one or more classes."""

        def register(recipe: Recipe) -> Recipe:
            self.update(dict.fromkeys(names.split(), recipe))
            return recipe

        return register
