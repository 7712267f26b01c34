"""The recorded model files, and a writer of Torch7's format for the kinds of file that were not recorded."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import pylayers

RECORDED = Path(__file__).parent / "recorded"
TORCH7_FILES = sorted((RECORDED / "t7").glob("*.t7"))
DATA_FILES = [path for path in TORCH7_FILES if path.name.startswith("data_")]
MODEL_FILES = [path for path in TORCH7_FILES if path not in DATA_FILES] + sorted(RECORDED.glob("bigdl_models/*.bigdl"))


def read_record(path):
    def revive(value):
        if value.keys() >= {"shape", "data"}:
            return np.array(value["data"], value.get("dtype", float)).reshape(value["shape"])
        return value

    return json.loads(path.with_suffix(".json").read_text(), object_hook=revive)


def follow(value, keys):
    for key in keys:
        value = value[key - 1] if isinstance(value, list) else value[key]
    return value


def recorded_model(path):
    record = read_record(path)
    return follow(pylayers.load(path), record.get("path", [])), record


@dataclass
class Lua:
    """An object of a Lua class. `header` is what its own `write` method puts before the fields."""

    name: str
    fields: object = field(default_factory=dict)
    version: int = 1
    header: tuple = ()


def lua(name, *modules, **fields):
    return Lua(name if "." in name else f"nn.{name}", fields | ({"modules": list(modules)} if modules else {}))


@dataclass
class Tensor:
    """Any view of a storage, valid or not."""

    storage: np.ndarray
    shape: tuple
    strides: tuple
    offset: int = 1


@dataclass
class Storage:
    values: np.ndarray


_TYPES = {"f4": "Float", "f8": "Double", "f2": "Half", "i8": "Long", "i4": "Int", "u1": "Byte"}
_FORMATS = {"f2": "{:.9g}", "f4": "{:.9g}", "f8": "{:.17g}"}


def serialize(root, mode="binary", long_size=8, device=""):
    parts, indices, alive = [], {}, []

    def numbers(values, dtype):
        values = np.asarray(values, f"<i{long_size}" if dtype == "i8" else dtype).ravel()
        if mode == "binary":
            parts.append(values.tobytes())
        elif values.size:
            parts.append(
                (
                    values.tobytes()
                    if dtype == "u1"
                    else " ".join(map(_FORMATS.get(dtype, "{}").format, values.tolist())).encode()
                )
                + b"\n"
            )

    def integer(value):
        parts.append(struct.pack("<i", value) if mode == "binary" else b"%d\n" % value)

    def string(text):
        raw = text.encode() if isinstance(text, str) else text
        integer(len(raw))
        numbers(np.frombuffer(raw, "u1"), "u1")

    def is_new(kind, value):
        integer(kind)
        known = id(value) in indices
        integer(indices.setdefault(id(value), len(indices) + 1))
        alive.append(value)
        return not known

    def start_array(kind, array):
        name = _TYPES[array.dtype.str[1:]]
        string("V 1")
        string(f"torch.{device}{name}{kind}".replace("CudaFloat", "Cuda"))

    def storage(array):
        if is_new(4, array):
            start_array("Storage", array)
            numbers(array.size, "i8")
            numbers(array, array.dtype.str[1:])

    def tensor(view):
        start_array("Tensor", view.storage)
        integer(len(view.shape))
        for values in view.shape, view.strides, view.offset:
            numbers(values, "i8")
        storage(view.storage) if view.storage.size else write(None)

    def entries(table, keyed=True):
        for key, item in table.items() if isinstance(table, dict) else enumerate(table, 1):
            for part in (key, item) if keyed else (item,):
                write(part)

    def write(value):
        if value is None:
            integer(0)
        elif isinstance(value, bool):
            integer(5), integer(value)
        elif isinstance(value, (int, float)):
            integer(1), numbers(value, "f8")
        elif isinstance(value, (str, bytes)):
            integer(2), string(value)
        elif isinstance(value, Storage):
            storage(value.values)
        elif isinstance(value, (dict, list, tuple)):
            if is_new(3, value):
                integer(len(value)), entries(value)
        elif not is_new(4, value):
            pass
        elif isinstance(value, np.ndarray):
            dense = np.ascontiguousarray(value)
            tensor(Tensor(dense.reshape(-1), dense.shape, [step // dense.itemsize for step in dense.strides]))
        elif isinstance(value, Tensor):
            tensor(value)
        else:
            string(f"V {value.version}"), string(value.name)
            if value.name.startswith("tds."):
                numbers(len(value.fields), "i8"), entries(value.fields, value.name == "tds.Hash")
            else:
                entries([*value.header, value.fields], keyed=False)

    write(root)
    return b"".join(parts)
