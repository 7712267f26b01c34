"""Reads the elements of a file's tensors, each straight into the array that a layer will hold."""

from __future__ import annotations

import math
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...._types import Array
from .messages import Message, varints

STRING, FLOAT16, BFLOAT16 = 8, 10, 16
#: By TensorProto's codes: the types that inputs and outputs may have.
ELEMENT_TYPES = {
    code: np.dtype(name)
    for code, name in {
        1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 9: "bool",
        FLOAT16: "float16", 11: "float64", 12: "uint32", 13: "uint64",
    }.items()
}  # fmt: skip
_EXTERNAL = 1  # a `data_location`
_MAX_REUSE = 2  # how many times over the tensors may read the bytes of an external file


class TensorReader:
    """For the model at `path`, which is open as `file`. Files of external data stay open until `cleanup` closes."""

    def __init__(self, path: Path, file: IO[bytes], cleanup: ExitStack) -> None:
        self._path, self._file, self._cleanup = path, file, cleanup
        self._external: dict[str, tuple[IO[bytes], int]] = {}  # by location: the file and its size
        self._sizes = {path.resolve(): file.seek(0, 2)}
        self._external_bytes = 0
        self._shared: dict[Any, Array] = {}

    @property
    def size(self) -> int:
        """Of the model's file and the external ones so far."""
        return sum(self._sizes.values())

    def read(self, tensor: Message) -> Array:
        """Halves become float32. The tensor of a function is read once, however often that is called."""
        if "array" not in tensor:
            try:
                tensor["array"] = self._read(tensor, tensor.get("data_type", 0), tuple(tensor.get("dims", ())))
            except ValueError as error:
                raise ValueError(f"the tensor {tensor.get('name', '')!r:.100}: {error}") from None
        return tensor["array"]

    def _read(self, tensor: Message, code: int, shape: tuple[int, ...]) -> Array:
        if min(shape, default=0) < 0:
            raise ValueError(f"expected sizes of at least 0, got {shape}")
        if code == STRING:
            return np.array(tensor.get("string_data", []), object).reshape(shape)
        if code not in ELEMENT_TYPES and code != BFLOAT16:
            raise ValueError(f"its element type, {code}, is not supported: those of 8 bits or less must be integers")
        stored = ELEMENT_TYPES.get(code, np.dtype(np.uint16)).newbyteorder("<")
        if tensor.get("data_location") == _EXTERNAL:
            entries = {entry.get("key"): entry.get("value", "") for entry in tensor.get("external_data", ())}
            key = code, shape, *entries.items()
            if key not in self._shared:
                self._shared[key] = _computable(self._read_external(entries, stored, shape), code)
            return self._shared[key]
        spans = [tensor["raw_data"]] if "raw_data" in tensor else tensor.get("float_data", tensor.get("double_data"))
        if spans and len(spans) == 1:
            return _computable(_read_array(self._file, spans[0].start, spans[0].end, stored, shape), code)
        if spans:
            elements = np.frombuffer(self._joined(spans), stored).copy()
        else:
            spans = tensor.get("int32_data") or tensor.get("int64_data") or tensor.get("uint64_data", [])
            elements = varints(self._joined(spans)).astype(f"<u{stored.itemsize}").view(stored)
        if elements.size != math.prod(shape):
            raise ValueError(f"it has the shape {shape}, but {elements.size} elements")
        return _computable(elements.reshape(shape), code)

    def _joined(self, spans: list[Any]) -> bytes:
        parts = []
        for start, end in spans:
            self._file.seek(start)
            parts.append(self._file.read(end - start))
        return b"".join(parts)

    def _read_external(self, entries: dict[Any, str], dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        location = entries.get("location", "")
        if location not in self._external:
            self._external[location] = self._open(location)
        file, size = self._external[location]
        start = int(entries.get("offset") or 0)
        end = start + int(entries.get("length") or math.prod(shape) * dtype.itemsize)
        if not 0 <= start <= end <= size:
            raise ValueError(f"its external data, {location!r}, is truncated: it has {size:,} bytes, not {end:,}")
        self._external_bytes += end - start
        if self._external_bytes > _MAX_REUSE * self.size:
            raise ValueError("the tensors overlap in their external data, and add up to far more than its size")
        return _read_array(file, start, end, dtype, shape)

    def _open(self, location: str) -> tuple[IO[bytes], int]:
        # In the Hugging Face cache the model and its data are both links, into one other folder.
        folders = self._path.parent.resolve(), self._path.resolve().parent
        path = (self._path.parent / location).resolve()
        leaves = Path(location).is_absolute() or ".." in Path(location).parts
        if leaves or not any(map(path.is_relative_to, folders)):
            raise ValueError(f"its external data, {location!r}, lies outside the model's folder")
        if not path.is_file():
            raise ValueError(f"its external data, {location!r}, is missing: it belongs in the model's folder")
        file = self._cleanup.enter_context(path.open("rb"))
        self._sizes[path] = size = file.seek(0, 2)
        return file, size


def _read_array(file: Any, start: int, end: int, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    if end - start != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"it has the shape {shape} and the type {dtype.name}, but {end - start:,} bytes")
    array = np.empty(shape, dtype)
    file.seek(start)
    if file.readinto(array.reshape(-1).view(np.uint8)) != end - start:
        raise ValueError("its file is truncated")
    return array


def _computable(array: Array, code: int) -> Array:
    if code == BFLOAT16:  # the upper half of a float32
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array.astype(np.float32 if code == FLOAT16 else ELEMENT_TYPES[code], copy=False)
