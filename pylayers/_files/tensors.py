"""Reads the tensors of a safetensors file, each straight into its own array.

The file is a 64-bit length, a JSON header of that length, and then the tensors' bytes without gaps. The safetensors
library maps the file and copies from the map, which keeps everything in memory twice, and it cannot give NumPy the
narrow floating-point types.
"""

import json
import math
import os
from io import BufferedReader
from typing import Any, NamedTuple

import numpy as np

from .._types import Array

MAX_HEADER_BYTES = 100_000_000  # the limit of the safetensors format
_LENGTH_BYTES = 8

_TYPES = {
    "BOOL": "?",
    "C64": "<c8",
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
}


class _Float8(NamedTuple):
    """An 8-bit floating-point type: a sign bit, the exponent plus `bias`, and then the mantissa."""

    mantissa_bits: int
    bias: int
    special: dict[int, float]  # the codes that are not finite numbers

    def values(self) -> Array:
        """The float32 of each of the 256 codes."""
        return np.array([self.special.get(code, self._finite(code)) for code in range(256)], np.float32)

    def _finite(self, code: int) -> float:
        if not self.mantissa_bits:  # a bare power of two, which has no sign either
            return math.ldexp(1, code - self.bias)
        exponent, mantissa = divmod(code & 0x7F, 1 << self.mantissa_bits)
        leading_one = 1 << self.mantissa_bits if exponent else 0  # an exponent of 0 marks a subnormal number
        size = math.ldexp(leading_one + mantissa, max(exponent, 1) - self.bias - self.mantissa_bits)
        return -size if code & 0x80 else size


_FLOAT8 = {
    "F8_E4M3": _Float8(3, 7, dict.fromkeys((0x7F, 0xFF), math.nan)),
    "F8_E5M2": _Float8(
        2, 15, {0x7C: math.inf, 0xFC: -math.inf, **dict.fromkeys((0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), math.nan)}
    ),
    "F8_E4M3FNUZ": _Float8(3, 8, {0x80: math.nan}),
    "F8_E5M2FNUZ": _Float8(2, 16, {0x80: math.nan}),
    "F8_E8M0": _Float8(0, 127, {0xFF: math.nan}),
}
_STORED_AS = _TYPES | {"BF16": "<u2"} | dict.fromkeys(_FLOAT8, "u1")


class _Entry(NamedTuple):
    start: int
    end: int
    name: str
    kind: str
    shape: tuple[int, ...]


class TensorFile:
    """An open file whose header has been read, and accounts for every one of its bytes."""

    def __init__(self, file: BufferedReader) -> None:
        self._file, self.size = file, os.fstat(file.fileno()).st_size
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        if length > min(self.size - _LENGTH_BYTES, MAX_HEADER_BYTES):
            raise _damaged(f"it claims a header of {length} bytes")
        try:
            header = json.loads(file.read(length).decode())
        except ValueError as error:
            raise _damaged(f"its header is not JSON: {error}") from None
        self.metadata: dict[str, str] = header.pop("__metadata__", None) or {}
        self._entries = sorted(_entry(name, fields) for name, fields in header.items())
        position = 0
        for entry in self._entries:
            if entry.start != position:
                raise _damaged(f"the tensor {entry.name!r} does not start where the one before it ends")
            position = entry.end
        if (expected := _LENGTH_BYTES + length + position) != self.size:
            raise _damaged(f"its header describes {expected} bytes, and it has {self.size}")

    def read(self) -> dict[str, Array]:
        """All the tensors, in the order of their names. bfloat16 and the 8-bit floats become float32."""
        tensors = {entry.name: self._next(entry) for entry in self._entries}
        return dict(sorted(tensors.items()))

    def _next(self, entry: _Entry) -> Array:
        array = np.empty(entry.shape, _STORED_AS[entry.kind])
        if self._file.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
            raise _damaged("it shrank while it was being read")
        if entry.kind == "BF16":  # the upper half of a float32
            bits = array.astype(np.uint32)
            bits <<= np.uint32(16)  # NumPy 1 would widen a 0-d array to suit a plain int
            return bits.view(np.float32)
        if entry.kind in _FLOAT8:
            return _FLOAT8[entry.kind].values()[array.reshape(-1)].reshape(entry.shape)
        return array


def _entry(name: str, fields: dict[str, Any]) -> _Entry:
    kind, shape, (start, end) = fields["dtype"], tuple(fields["shape"]), fields["data_offsets"]
    if kind not in _STORED_AS:
        raise ValueError(f"its tensor {name!r} has the type {kind!s:.60}, which pylayers cannot read")
    if not all(type(number) is int and number >= 0 for number in (start, end, *shape)):
        raise _damaged(f"the tensor {name!r} has sizes or offsets that are not whole numbers")
    if end - start != math.prod(shape) * np.dtype(_STORED_AS[kind]).itemsize:
        raise _damaged(f"the tensor {name!r} of shape {shape} takes {end - start} bytes")
    return _Entry(start, end, name, kind, shape)


def _damaged(cause: str) -> ValueError:
    return ValueError(f"this safetensors file is truncated or corrupt ({cause})")
