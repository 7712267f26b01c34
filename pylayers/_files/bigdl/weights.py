"""Reads the second file of a model that BigDL saved with a ``weightPath``.

All of it is big-endian: a magic number, the count of storages, each storage as its id, type, length and elements, and
last the length and the bytes of an MD5 digest of everything before.
"""

import hashlib
from pathlib import Path

import numpy as np

from ..._types import Array

_MAGIC = 3721
# By their numbers in BigDL's enumeration BigDLDataType. Those left out hold text or quantised weights.
_TYPES = {0: ">f4", 1: ">f8", 3: "?", 5: ">i4", 6: ">i2", 7: ">i8"}


def read_storages(path: Path) -> dict[int, Array]:
    """The storages by their ids."""
    digest, size = hashlib.md5(usedforsecurity=False), path.stat().st_size
    with path.open("rb") as file:

        def read(dtype: str, count: int) -> Array:
            if not 0 <= count * np.dtype(dtype).itemsize <= size - file.tell():
                raise ValueError(f"its weight file {path} is truncated or corrupt")
            array = np.fromfile(file, dtype, count)
            digest.update(array.data)
            return array if array.dtype.isnative else array.byteswap(inplace=True).view(array.dtype.newbyteorder())

        magic, count = read(">i4", 2).tolist()
        if magic != _MAGIC:
            raise ValueError(f"{path} is not a weight file of BigDL's")
        storages = {}
        for _ in range(count):
            number, kind, length = read(">i4", 3).tolist()
            if kind not in _TYPES:
                raise ValueError(f"its weight file {path} holds text or quantised weights, which pylayers cannot read")
            storages[number] = read(_TYPES[kind], length)
        ending = digest.digest_size.to_bytes(4, "big") + digest.digest()
        if file.read(len(ending) + 1) != ending:
            raise ValueError(f"its weight file {path} is truncated or corrupt: the checksum does not match")
    return storages
