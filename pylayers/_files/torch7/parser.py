"""Reads what ``torch.save`` wrote as plain data. Lua functions are skipped, and become None."""

import re
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from types import GeneratorType
from typing import Any, TypeAlias

import numpy as np

from ..._types import Array
from ..building import strided_view
from .streams import AsciiStream, BinaryStream, Stream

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
_START = re.compile(rb"[\0-\x08]\0\0\0|[0-8]\r?\n")

# Yields when it wants the file's next value, and returns what it made of them.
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


def is_torch7(start: bytes) -> bool:
    return _START.match(start) is not None


def parse(path: Path) -> Any:
    """The first value in the file."""
    with path.open("rb") as file:
        if file.read(2)[1]:
            file.seek(0)
            return _Parser(AsciiStream(file.read())).parse()
        # Nothing says how wide a long is, but the wrong width fails at the first tensor.
        failures = []
        for long_size in (8, 4):
            stream = BinaryStream(file, long_size)
            try:
                return _Parser(stream).parse()
            except ValueError as error:
                failures.append((stream.position, str(error)))
        raise ValueError(max(failures, key=lambda failure: failure[0])[1])


def _text(raw: bytes) -> str | bytes:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw


class _Parser:
    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.seen: dict[int, Any] = {}

    def parse(self) -> Any:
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
        kind = stream.integer()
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
            self.seen[index] = (yield from self._tensor(dtype)) if is_tensor else stream.array(dtype, *stream.longs(1))
            return self.seen[index]
        if instance.name in ("tds.Hash", "tds_hash", "tds.Vec"):
            return (yield from self._table(index, stream.longs(1)[0], keyed=instance.name != "tds.Vec"))
        self.seen[index] = instance
        if instance.name == "nn.GPU" or (instance.name == "nn.DataParallelTable" and version >= 2):
            yield  # the devices
        fields = yield
        if not isinstance(fields, (Table, Instance)):
            stream.refuse(f"expected the fields of a {instance.name}; its class may write them in a way of its own")
        instance.table = fields if isinstance(fields, Table) else fields.table
        return instance

    def _tensor(self, dtype: np.dtype[Any]) -> Generator[None, Any, Array]:
        stream = self.stream
        rank = stream.integer()
        if not 0 <= rank <= MAX_RANK:
            stream.refuse(f"a tensor has {rank} dimensions")
        shape, steps, (offset,) = stream.longs(rank), stream.longs(rank), stream.longs(1)
        if min([*shape, *steps], default=0) < 0:
            stream.refuse(f"a tensor has the sizes {shape} and the strides {steps}")
        storage = yield
        if storage is not None and not _is_storage(storage, dtype):
            stream.refuse(f"a tensor of {dtype} lacks a storage of that type")
        try:
            return strided_view(np.empty(0, dtype) if storage is None else storage, shape or [0], steps or [1], offset)
        except ValueError as error:
            stream.refuse(str(error))


def _is_storage(value: Any, dtype: np.dtype[Any]) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == 1 and value.flags.c_contiguous
