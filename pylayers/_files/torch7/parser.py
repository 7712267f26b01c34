"""Reads what ``torch.save`` wrote as plain data. Lua functions are skipped, and become None.

Each value starts with a number for its type. Tables, objects and functions then have an index, and their content only
where that index first occurs, which is how sharing and cycles are stored. A tensor is its sizes, strides and offset,
followed by its storage as an object of its own.

A binary file does not say whether its longs have 8 bytes or 4, and has no length or checksum. So a reading is accepted
only if it accounts for every byte, and finds nothing that Torch7 could not have written.
"""

import re
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from types import GeneratorType
from typing import Any, BinaryIO, NoReturn, TypeAlias

import numpy as np

from ..._types import Array
from ..building import strided_view
from .streams import AsciiStream, BinaryStream, Stream, Truncated

# nngraph links its nodes in chains, so real files nest thousands of levels deep. That is why nothing here recurses.
MAX_NESTING = 100_000
MAX_RANK = 32

NIL, NUMBER, STRING, TABLE, OBJECT, BOOLEAN, OLD_FUNCTION, LEGACY_FUNCTION, FUNCTION = range(9)

_ELEMENTS = {
    "Byte": "u1",
    "Char": "i1",
    "Short": "i2",
    "Int": "i4",
    "Long": "i8",
    "Half": "f2",
    "Float": "f4",
    "Double": "f8",
}
_DTYPES = {device + name: np.dtype(code) for device in ("", "Cuda") for name, code in _ELEMENTS.items()}
_DTYPES |= dict.fromkeys(["Cuda", "Cl"], np.dtype("f4"))
_ARRAY_CLASS = re.compile(rf"torch\.({'|'.join(_DTYPES)})(Tensor|Storage)")
_START = re.compile(rb"[\0-\x08]\0\0\0|[0-8] *[\r\n]")

# A generator that reads a value which holds others. Each `yield` evaluates to the next value in the file.
Reading: TypeAlias = Generator[None, Any, Any]


class Table:
    """A Lua table. Unlike a dict, it can be a key."""

    __slots__ = ("entries",)

    def __init__(self) -> None:
        self.entries: dict[Any, Any] = {}

    def sequence(self) -> list[Any]:
        """The values at 1, 2, ... up to the first gap."""
        values: list[Any] = []
        while len(values) + 1 in self.entries:
            values.append(self.entries[len(values) + 1])
        return values


@dataclass(eq=False, repr=False)
class Instance:
    """An object of a Lua class."""

    name: str
    version: int
    table: Table = field(default_factory=Table)


@dataclass(eq=False, repr=False)
class Key:
    """Stands for a key that Python could not hash."""

    value: Any


@dataclass(eq=False)
class Overrun:
    """A tensor that reaches outside its storage. Torch7 writes one when a buffer's storage was shrunk to save space."""

    dtype: np.dtype[Any]
    message: str

    def refuse(self) -> NoReturn:
        raise ValueError(self.message)


def is_torch7(start: bytes) -> bool:
    return _START.match(start) is not None


def parse(path: Path) -> tuple[Any, int]:
    """The first value in the file, which is what ``torch.load`` returns, and the number of values that follow it."""
    with path.open("rb") as file:
        is_ascii = file.read(2)[1] != 0  # a binary file starts with a small 4-byte integer
        file.seek(0)
        return _Parser(AsciiStream(file.read())).read_file() if is_ascii else _parse_binary(file)


def _parse_binary(file: BinaryIO) -> tuple[Any, int]:
    """Try 8-byte longs, and then 4-byte ones. If both fail, report the likelier reading's failure."""
    wide = _Parser(BinaryStream(file, 8))
    try:
        return wide.read_file()
    except ValueError as error:
        if wide.has_tensor:  # which settles the width
            raise
        wide_error = error
    narrow = _Parser(BinaryStream(file, 4))
    try:
        result = narrow.read_file()
    except ValueError as error:
        # A reading that only ran out of bytes is likelier than one that met nonsense; next, one that found a tensor.
        if (isinstance(error, Truncated), narrow.has_tensor) > (isinstance(wide_error, Truncated), False):
            raise
        raise wide_error from None
    if isinstance(wide_error, Truncated) and not narrow.has_tensor and narrow.end_of_first_length is not None:
        # In a file that was cut short, the upper half of an 8-byte length passes for data that start with zeros.
        file.seek(narrow.end_of_first_length)
        if set(file.read(4)) == {0}:
            raise wide_error
    return result


def _text(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


class _Parser:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.seen: dict[int, Any] = {}  # by their index in the file
        self.latest_kind = NIL
        # Evidence of the width of a long:
        self.has_tensor = False
        self.end_of_first_length: int | None = None  # the position after that of a storage, tds.Hash or tds.Vec

    def read_file(self) -> tuple[Any, int]:
        first = self._value()
        end_of_first = self.stream.position
        try:
            return first, self._skip_rest(shared_indices=True)
        except ValueError as error:
            self.stream.seek(end_of_first)
            try:
                return first, self._skip_rest(shared_indices=False)
            except ValueError:
                raise type(error)(f"{error}, after the end of its first value") from None

    def _skip_rest(self, shared_indices: bool) -> int:
        """Count the further values. Those written to one open file share indices; appended ones start again at 1."""
        count = 0
        while not self.stream.is_at_end():
            if not shared_indices:
                self.seen = {}
            self._value()
            count += 1
        return count

    def _value(self) -> Any:
        unfinished: list[Reading] = []
        while True:
            value = self._start()
            if type(value) is GeneratorType:
                if len(unfinished) == MAX_NESTING:
                    self.stream.refuse(f"tables are nested more than {MAX_NESTING} deep")
                unfinished.append(value)
                value = None
            while unfinished:
                try:
                    unfinished[-1].send(value)
                    break
                except StopIteration as finished:
                    value = finished.value
                    unfinished.pop()
            else:
                return value

    def _start(self) -> Any:
        """The next value or, if it holds others, a `Reading` of it."""
        stream = self.stream
        self.latest_kind = kind = stream.integer()
        if kind == STRING:
            return _text(stream.string())
        if kind == NUMBER:
            number = stream.number()
            return int(number) if number.is_integer() and abs(number) <= 2**53 else number
        if kind == BOOLEAN:
            return stream.integer() == 1
        if kind == NIL:
            return None
        if kind == OLD_FUNCTION:
            return self._function()
        if kind not in (TABLE, OBJECT, LEGACY_FUNCTION, FUNCTION):
            stream.refuse(f"{kind} is not a type of value")
        index = stream.integer()
        if index in self.seen:
            return self.seen[index]
        self.seen[index] = None
        if kind == TABLE:
            return self._table(index, stream.integer())
        return self._object(index) if kind == OBJECT else self._function()

    def _function(self) -> Reading:
        self.stream.string()
        yield  # its upvalues, which later values may refer to

    def _table(self, index: int, count: int, keyed: bool = True) -> Reading:
        self.stream.need(2 * count)
        self.seen[index] = table = Table()
        flags: dict[Any, Any] = {}
        for position in range(1, count + 1):
            key = (yield) if keyed else position
            if key is None and self.latest_kind == NIL:  # not a function, which is None too
                self.stream.refuse("a table has nil for a key")
            key = Key(key) if isinstance(key, np.ndarray) else key
            (flags if isinstance(key, bool) else table.entries)[key] = yield
        for flag, value in flags.items():  # Python takes True for 1; the number wins
            table.entries.setdefault(flag, value)
        return table

    def _object(self, index: int) -> Reading:
        stream, version = self.stream, 0
        name = stream.string()
        if re.fullmatch(rb"V \d{1,9}", name):
            version, name = int(name[2:]), stream.string()
        if not re.fullmatch(rb"[!-~]{1,200}", name):
            stream.refuse(f"{name[:40]!r} is not the name of a class")
        instance = Instance(name.decode(), version)
        if match := _ARRAY_CLASS.fullmatch(instance.name):
            dtype = _DTYPES[match[1]]
            is_tensor = match[2] == "Tensor"
            self.seen[index] = (yield from self._tensor(dtype)) if is_tensor else stream.array(dtype, self._length())
            return self.seen[index]
        if instance.name in ("tds.Hash", "tds_hash", "tds.Vec"):
            return (yield from self._table(index, self._length(), keyed=instance.name != "tds.Vec"))
        self.seen[index] = instance
        if instance.name == "nn.GPU" or (instance.name == "nn.DataParallelTable" and version >= 2):
            yield  # the devices
        fields = yield
        if not isinstance(fields, (Table, Instance)):
            stream.refuse(f"expected the fields of a {instance.name}; its class may write them in a way of its own")
        instance.table = fields if isinstance(fields, Table) else fields.table
        return instance

    def _length(self) -> int:
        (length,) = self.stream.longs(1)
        if self.end_of_first_length is None:
            self.end_of_first_length = self.stream.position
        return length

    def _tensor(self, dtype: np.dtype[Any]) -> Generator[None, Any, Array | Overrun]:
        stream = self.stream
        rank = stream.integer()
        if not 0 <= rank <= MAX_RANK:
            stream.refuse(f"a tensor has {rank} dimensions")
        shape, steps, (offset,) = stream.longs(rank), stream.longs(rank), stream.longs(1)
        # Torch7's empty tensor has no dimensions. Other programs that write this format give it one, of size 0.
        is_empty = shape in ([], [0])
        if not is_empty and (min(shape) < 1 or min(steps) < 0):
            stream.refuse(f"a tensor has the sizes {shape} and the strides {steps}")
        if offset < 1:
            stream.refuse(f"a tensor has the offset {offset}, which is outside its storage")
        storage = yield
        if not (_is_storage(storage, dtype) or (is_empty and storage is None)):
            stream.refuse(f"a tensor of {dtype} lacks a storage of that type")
        self.has_tensor = True
        try:
            return np.empty(0, dtype) if is_empty else strided_view(storage, shape, steps, offset)
        except ValueError as error:
            return Overrun(dtype, f"this Torch7 file is corrupt: {error}")


def _is_storage(value: Any, dtype: np.dtype[Any]) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == 1 and value.flags.c_contiguous
