"""Sizes that are symbols, so that one graph serves inputs of any batch, length or image size.

A `Size` is a polynomial in *atoms*: symbols, and the quotients, minima and maxima that do not simplify. It behaves as
an int does, so the code that computes a layer's shapes runs on it unchanged.

Each symbol has an *example*: its value in the input that the graph was made for. When code compares sizes, the examples
decide, and the outcome is recorded as a *guard*. The graph is right for every input that passes its guards::

    length = symbols.new(32)
    if length >= 3:           # true, with the guard "length - 3 >= 0"
        outputs = length - 2  # a Size
    range(length)             # needs a real int, so it adds the guard "length - 32 == 0"

A guard such as the last also replaces its symbol from then on, so sizes that must agree come to look the same.
"""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Monomial: TypeAlias = tuple[int, ...]  # the numbers of the atoms that are multiplied, in order
Terms: TypeAlias = tuple[tuple[Monomial, int], ...]  # each monomial with its coefficient, in order
Dimension: TypeAlias = Any  # an int or a Size
Dimensions: TypeAlias = tuple[Dimension, ...]


class Atom(NamedTuple):
    """`function` of two polynomials or, without a function, a symbol that stands for `source`.

    A function without operands is a *formula*, which finds its number from the `Bindings` of the earlier atoms.
    """

    function: Callable[..., int] | None
    operands: tuple[Terms, ...]
    source: Any = None


class Guard(NamedTuple):
    """``relation(terms, 0)`` must hold. `origin` is the layer that asked."""

    relation: Callable[[int, int], bool]
    terms: Terms
    origin: Any


class Symbols:
    """The atoms and guards of one graph."""

    def __init__(self) -> None:
        self.atoms: list[Atom] = []
        self.guards: list[Guard] = []
        self.examples = Bindings(self, {})
        self.replacements: dict[int, Dimension] = {}  # by the atom's number
        self.origin: Any = None  # the layer that is being described
        self._numbers: dict[Atom, int] = {}
        self._guarded: set[tuple[Any, Terms]] = set()

    def new(self, example: int, source: Any = None, formula: Callable[[Bindings], int] | None = None) -> Size:
        """A new symbol."""
        self.examples.atoms[len(self.atoms)] = int(example)
        self.atoms.append(Atom(formula, (), source))
        return Size(self, (((len(self.atoms) - 1,), 1),))

    def apply(self, function: Callable[[int, int], int], a: Dimension, b: Dimension) -> Dimension:
        atom = Atom(function, (terms_of(a), terms_of(b)))
        if atom not in self._numbers:
            self.examples.atoms[len(self.atoms)] = function(example_of(a), example_of(b))
            self._numbers[atom] = len(self.atoms)
            self.atoms.append(atom)
        return self.polynomial([((self._numbers[atom],), 1)])

    def polynomial(self, terms: Iterable[tuple[Monomial, int]]) -> Dimension:
        """The sum of `terms` in its one simplest form, which is an int if no atom is left."""
        sums: dict[Monomial, int] = {}
        for monomial, coefficient in terms:
            expanded: Any = ((monomial, coefficient),)
            if replaced := [atom for atom in monomial if atom in self.replacements]:
                rest = self.polynomial([(tuple(atom for atom in monomial if atom not in replaced), coefficient)])
                expanded = terms_of(math.prod((self.replacements[atom] for atom in replaced), start=rest))
            for part, factor in expanded:
                sums[part] = sums.get(part, 0) + factor
        kept = tuple(sorted(term for term in sums.items() if term[1]))
        return Size(self, kept) if kept and kept[-1][0] else sums.get((), 0)

    def decide(self, relation: Callable[[int, int], bool], difference: Dimension) -> bool:
        """``relation(difference, 0)`` for the examples, with a guard that keeps it so."""
        if not isinstance(difference, Size):
            return relation(difference, 0)
        holds = relation(difference.example, 0)
        kept = relation if holds else _OPPOSITES[relation]
        if (kept, difference.terms) not in self._guarded:
            self._guarded.add((kept, difference.terms))
            self.guards.append(Guard(kept, difference.terms, self.origin))
            if kept is operator.eq:
                self._eliminate(difference.terms)
        return holds

    def _eliminate(self, zero: Terms) -> None:
        """Solve for the newest atom, if it stands alone. The older ones are known by the time that it is."""
        newest = max(atom for monomial, _ in zero for atom in monomial)
        (monomial, factor), *more = [term for term in zero if newest in term[0]]
        others = [term for term in zero if newest not in term[0]]
        if monomial == (newest,) and not more and all(coefficient % factor == 0 for _, coefficient in others):
            self.replacements[newest] = self.polynomial((part, -coefficient // factor) for part, coefficient in others)


_OPPOSITES: dict[Any, Any] = {operator.eq: operator.ne, operator.ge: operator.lt}


class Bindings:
    """Numbers for the symbols, and with them for every size."""

    def __init__(self, symbols: Symbols, values: dict[int, int]) -> None:
        self.symbols, self.atoms = symbols, values
        self._known: dict[Terms, int] = {}

    def evaluate(self, terms: Terms) -> int:
        if (total := self._known.get(terms)) is None:
            total = 0
            for monomial, product in terms:
                for number in monomial:
                    product *= self.atoms[number]
                total += product
            self._known[terms] = total
        return total

    def derive(self, numbers: Iterable[int]) -> None:
        """Compute the atoms among `numbers` that are not symbols. Each depends on earlier ones alone."""
        for number in numbers:
            function, operands, _ = self.symbols.atoms[number]
            if function is not None and not operands:
                self.atoms[number] = function(self)
            elif function is not None:
                dividend, divisor = map(self.evaluate, operands)
                # The guard against a divisor of 0 then fails, as it should.
                self.atoms[number] = function(dividend, divisor) if divisor or function is not operator.floordiv else 0

    def satisfy(self, guard: Guard) -> bool:
        return guard.relation(self.evaluate(guard.terms), 0)

    def __call__(self, value: Any) -> Any:
        """`value` with a number for each size in it, also inside tuples."""
        if type(value) is Size:
            return self.evaluate(value.terms)
        if type(value) is tuple:
            return tuple([item if type(item) is int else self(item) for item in value])
        return type(value)(*map(self, value)) if isinstance(value, tuple) else value


def _on_whole_numbers(method: Callable[[Size, Dimension], Any]) -> Callable[[Size, Any], Any]:
    """With any other number, the size is fixed at its example and Python's own arithmetic applies."""

    def checked(self: Size, other: Any) -> Any:
        if type(other) in (int, Size):
            return method(self, other)
        if isinstance(other, numbers.Integral):
            return method(self, int(other))
        return getattr(float(self), method.__name__)(other) if isinstance(other, numbers.Real) else NotImplemented

    return checked


class Size:
    """A whole number that depends on symbols."""

    __slots__ = ("symbols", "terms")

    def __init__(self, symbols: Symbols, terms: Terms) -> None:
        self.symbols, self.terms = symbols, terms

    @property
    def example(self) -> int:
        return self.symbols.examples.evaluate(self.terms)

    @_on_whole_numbers
    def __add__(self, other: Dimension) -> Dimension:
        return self.symbols.polynomial(self.terms + terms_of(other))

    @_on_whole_numbers
    def __mul__(self, other: Dimension) -> Dimension:
        return self.symbols.polynomial((tuple(sorted(a + b)), c * d) for a, c in self.terms for b, d in terms_of(other))

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Dimension:
        return self * -1

    def __sub__(self, other: Any) -> Dimension:
        return self + -other

    def __rsub__(self, other: Any) -> Dimension:
        return -self + other

    @_on_whole_numbers
    def __floordiv__(self, other: Dimension) -> Dimension:
        return _quotient(self.symbols, self, other)

    @_on_whole_numbers
    def __rfloordiv__(self, other: Dimension) -> Dimension:
        return _quotient(self.symbols, other, self)

    def __mod__(self, other: Any) -> Dimension:
        return self - self // other * other

    def __rmod__(self, other: Any) -> Dimension:
        return other - other // self * self

    def __divmod__(self, other: Any) -> tuple[Dimension, Dimension]:
        return self // other, self % other

    def __truediv__(self, other: Any) -> float:
        return int(self) / other

    def __rtruediv__(self, other: Any) -> float:
        return other / int(self)

    def __pow__(self, exponent: Any) -> Any:
        return math.prod([self] * exponent) if type(exponent) is int and 0 <= exponent < 8 else int(self) ** exponent

    def __abs__(self) -> Dimension:
        return maximum(self, -self)

    @_on_whole_numbers
    def __eq__(self, other: Dimension) -> bool:
        return self.symbols.decide(operator.eq, self - other)

    @_on_whole_numbers
    def __ge__(self, other: Dimension) -> bool:
        return self.symbols.decide(operator.ge, self - other)

    @_on_whole_numbers
    def __le__(self, other: Dimension) -> bool:
        return self.symbols.decide(operator.ge, other - self)

    def __lt__(self, other: Any) -> bool:
        return not self >= other

    def __gt__(self, other: Any) -> bool:
        return not self <= other

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        """The example, at which the size is fixed from now on."""
        self.symbols.decide(operator.eq, self - self.example)
        return self.example

    def __float__(self) -> float:
        return float(int(self))

    def __hash__(self) -> int:
        return hash(int(self))

    def __repr__(self) -> str:
        """The example, as error messages want it."""
        return repr(self.example)


numbers.Integral.register(Size)


def _quotient(symbols: Symbols, dividend: Dimension, divisor: Dimension) -> Dimension:
    """Rounded down. The terms that the divisor goes into are divided at once, and the rest become an atom."""
    dividend, divisor = simplified(dividend), simplified(divisor)
    if divisor == 0:
        raise ZeroDivisionError("a size is divided by zero")
    if same(dividend, divisor):
        return 1
    (factors, coefficient), *more = terms_of(divisor)
    whole, rest = [], []
    for monomial, amount in terms_of(dividend):
        left = _without(monomial, factors)
        if more or left is None or amount % coefficient:
            rest.append((monomial, amount))
        else:
            whole.append((left, amount // coefficient))
    remainder = symbols.polynomial(rest)
    if isinstance(remainder, Size) or (remainder and isinstance(divisor, Size)):
        return symbols.polynomial(whole) + symbols.apply(operator.floordiv, remainder, divisor)
    return symbols.polynomial(whole) + (remainder // divisor if remainder else 0)


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    left = list(monomial)
    for atom in factors:
        if atom not in left:
            return None
        left.remove(atom)
    return tuple(left)


def terms_of(size: Dimension) -> Terms:
    return size.terms if type(size) is Size else (((), int(size)),)


def example_of(size: Dimension) -> int:
    """The number that a size has for the example. Unlike `int`, this adds no guard."""
    return size.example if type(size) is Size else int(size)


def simplified(value: Any) -> Any:
    """A size, or tuples of them, after the replacements that guards have made since.

    NumPy's numbers, which a user may have assigned to a layer's settings, become Python's.
    """
    if type(value) is Size:
        return value.symbols.polynomial(value.terms) if value.symbols.replacements else value
    if isinstance(value, np.generic):
        return value.item()
    if type(value) is tuple:
        return tuple([item if type(item) is int else simplified(item) for item in value])
    return type(value)(*map(simplified, value)) if isinstance(value, tuple) else value


def is_static(value: Any) -> bool:
    """Whether a value, or tuples of them, holds no symbol."""
    return all(map(is_static, value)) if isinstance(value, tuple) else type(value) is not Size


def key_of(value: Any) -> Any:
    """A hashable stand-in, which is equal for sizes that are written alike. Comparing it adds no guard."""
    if type(value) is Size:
        return Size, value.terms
    return tuple(map(key_of, value)) if isinstance(value, tuple) else value


def same(a: Any, b: Any) -> bool:
    """Whether two sizes or shapes are known to be equal. Unlike ``==``, this adds no guard."""
    return bool(key_of(simplified(a)) == key_of(simplified(b)))


def _extreme(function: Callable[[int, int], int], a: Dimension, b: Dimension) -> Dimension:
    gap = a - b
    if not isinstance(gap, Size):
        return a if function(gap, 0) == gap else b
    return gap.symbols.apply(function, a, b)


def minimum(a: Dimension, b: Dimension) -> Dimension:
    """Unlike `min`, this does not compare, so it holds on both sides of the point where they cross."""
    return _extreme(min, a, b)


def maximum(a: Dimension, b: Dimension) -> Dimension:
    return _extreme(max, a, b)


def broadcast(*shapes: Sequence[Dimension]) -> Dimensions:
    """NumPy's rule."""
    rank, result = max(map(len, shapes)), []
    for sizes in zip(*((1,) * (rank - len(shape)) + tuple(shape) for shape in shapes), strict=True):
        common: Dimension = 1
        for size in sizes:
            if same(common, 1):
                common = size
            elif same(size, 1) or size == common or size == 1:
                continue
            elif common == 1:
                common = size
            else:
                raise ValueError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
        result.append(common)
    return tuple(result)
