"""The two encodings of numbers and bytes in a Torch7 file. Every count is checked against what the file has left."""

import re
import struct
from abc import ABC, abstractmethod
from typing import Any, BinaryIO, NoReturn

import numpy as np

from ..._types import Array

_INT, _DOUBLE = struct.Struct("<i"), struct.Struct("<d")
_WORD = re.compile(rb"\s{0,64}(\S{1,64})\s")
_TEXT_CHUNK = 1 << 16  # bytes converted at a time, which bounds the memory for their Python objects
_ZEROS = b"0 " * _TEXT_CHUNK
_ONLY_WHITESPACE = re.compile(rb"\s*\Z")


class Truncated(ValueError):
    """A reading ran past the end of the file."""


class Stream(ABC):
    position = 0
    size: int

    @abstractmethod
    def integer(self) -> int: ...
    @abstractmethod
    def number(self) -> float: ...
    @abstractmethod
    def raw(self, count: int) -> bytes: ...
    @abstractmethod
    def array(self, dtype: np.dtype[Any], count: int) -> Array: ...
    @abstractmethod
    def where(self) -> str: ...

    def seek(self, position: int) -> None:
        self.position = position

    def is_at_end(self) -> bool:
        return self.position == self.size

    def longs(self, count: int) -> list[int]:
        return self.array(np.dtype(np.int64), count).tolist()

    def string(self) -> bytes:
        return self.raw(self.integer())

    def refuse(self, cause: str) -> NoReturn:
        raise ValueError(f"this Torch7 file is corrupt at {self.where()}: {cause}")

    def need(self, count: int) -> None:
        if count < 0:
            self.refuse("a size is negative")
        if count > self.size - self.position:
            found = f"at {self.where()} it needs {count} more bytes, and has {self.size - self.position}"
            raise Truncated(f"this Torch7 file is truncated or corrupt: {found}")


class BinaryStream(Stream):
    """`long_size` is 4 in files from Windows and from 32-bit machines, and otherwise 8."""

    def __init__(self, file: BinaryIO, long_size: int) -> None:
        self.file, self.size, self.long = file, file.seek(0, 2), np.dtype(f"<i{long_size}")
        file.seek(0)

    def where(self) -> str:
        return f"byte {self.position}"

    def seek(self, position: int) -> None:
        self.position = self.file.seek(position)

    def raw(self, count: int) -> bytes:
        self.need(count)
        self.position += count
        return self.file.read(count)

    def integer(self) -> int:
        return _INT.unpack(self.raw(4))[0]

    def number(self) -> float:
        return _DOUBLE.unpack(self.raw(8))[0]

    def array(self, dtype: np.dtype[Any], count: int) -> Array:
        stored = self.long if dtype == np.int64 else dtype.newbyteorder("<")
        self.need(count * stored.itemsize)
        values = np.empty(count, stored)
        if self.file.readinto(values.data) != values.nbytes:  # type: ignore[attr-defined]
            self.refuse("it changed while it was read")
        self.position += values.nbytes
        return values.astype(dtype, copy=False).view(dtype)


class AsciiStream(Stream):
    """A line holds one number, the numbers of one array, or the raw bytes of a string."""

    def __init__(self, text: bytes) -> None:
        # Git on Windows puts a carriage return before every line feed, inside strings too.
        self.text = text.replace(b"\r\n", b"\n") if text[1:3] == b"\r\n" else text
        self.size = len(self.text)
        if self.text[1:2] in (b" ", b"\r"):  # such changes cannot be told from the bytes of its strings
            raise ValueError("it looks like an ascii Torch7 file whose line ends were changed; fetch the original")

    def where(self) -> str:
        return "line {}".format(self.text.count(b"\n", 0, max(self.position - 1, 0)) + 1)

    def is_at_end(self) -> bool:
        return _ONLY_WHITESPACE.match(self.text, self.position) is not None

    def _refuse_as_truncated(self) -> NoReturn:
        raise Truncated("this Torch7 file is truncated: a line is missing, or the last one lacks its line feed")

    def _word(self, convert: Any, what: str) -> Any:
        match = _WORD.match(self.text, self.position)
        if match is None:
            if b"\n" not in self.text[self.position :].lstrip():
                self._refuse_as_truncated()
            self.refuse(f"expected {what}")
        self.position = match.end()
        try:
            return convert(match[1])
        except ValueError:
            self.refuse(f"expected {what}, got {match[1]!r}")

    def integer(self) -> int:
        return self._word(int, "a whole number")

    def number(self) -> float:
        return self._word(float, "a number")

    def raw(self, count: int) -> bytes:
        length = count + 1 if count > 0 else count  # an empty string has no line feed
        if count and self.position + count == self.size:
            self._refuse_as_truncated()
        self.need(length)
        start, self.position = self.position, self.position + length
        if count and self.text[self.position - 1] != ord("\n"):
            self.refuse(f"a string is not of its stated length, {count}")
        return self.text[start : start + count]

    def array(self, dtype: np.dtype[Any], count: int) -> Array:
        if dtype.itemsize == 1:
            return np.frombuffer(self.raw(count), dtype).copy()
        self.need(2 * count)  # a digit and a separator each
        values, filled = np.empty(count, dtype), 0
        end = self.text.find(b"\n", self.position) + 1 if count else self.position
        if count and not end:
            self._refuse_as_truncated()
        while self.position < end:
            stop = self.text.find(b" ", self.position + _TEXT_CHUNK, end) + 1 or end
            start, self.position = self.position, stop
            numbers = self._numbers(self.text[start:stop].rstrip(), dtype)
            if filled + len(numbers) > count:
                self.refuse(f"expected {count} numbers, got more")
            values[filled : filled + len(numbers)] = numbers
            filled += len(numbers)
        if filled < count:
            self.refuse(f"expected {count} numbers, got {filled}")
        return values

    def _numbers(self, text: bytes, dtype: np.dtype[Any]) -> Array:
        if _ZEROS.startswith(text):  # a shortcut for gradients, which are half of a model and often all zero
            return np.zeros((len(text) + 1) // 2, dtype)
        words = text.split()
        try:
            with np.errstate(over="ignore"):
                return np.fromiter(map(float if dtype.kind == "f" else int, words), dtype, len(words))
        except (ValueError, OverflowError) as error:
            self.refuse(f"{error!s:.100}")
