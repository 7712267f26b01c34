"""Decodes the protocol buffer messages of an ONNX file into dicts, and leaves the tensors' elements in the file.

A protocol buffer library would copy each weight three times on its way into an array, and importing the `onnx` package
alone takes longer than all the rest of a load. The format is small: a message is a run of fields, each with a tag that
holds its number and how it is written: as a varint, as 4 or 8 bytes, or as a length and that many bytes.
"""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

import numpy as np

from ...._types import Array

MAX_NODES = 200_000  # in a model, once its functions are inlined. No other list of messages may be longer either.
MAX_NESTING = 100  # of messages, as in the protobuf library. A graph inside a node takes three levels.

# message -> "type name number" of each field that we read; * marks a repeated one. A `span` is not decoded here.
_MESSAGES = {
    "Model": "int ir_version 1, Graph graph 7, *Opset opset_import 8, *Function functions 25",
    "Opset": "string domain 1, int version 2",
    "Graph": "*Node node 1, *Tensor initializer 5, *ValueInfo input 11, *ValueInfo output 12, "
    "*span sparse_initializer 15",
    "Function": "string name 1, *string input 4, *string output 5, *Node node 7, *Opset opset_import 9, "
    "string domain 10, *Attribute attribute_proto 11, string overload 13",
    "Node": "*string input 1, *string output 2, string name 3, string op_type 4, *Attribute attribute 5, "
    "string domain 7, string overload 8",
    "Attribute": "string name 1, float f 2, int i 3, string s 4, Tensor t 5, Graph g 6, *float floats 7, *int ints 8, "
    "*string strings 9, int type 20, string ref_attr_name 21",
    "Tensor": "*int dims 1, int data_type 2, *span float_data 4, *span int32_data 5, *string string_data 6, "
    "*span int64_data 7, string name 8, span raw_data 9, *span double_data 10, *span uint64_data 11, "
    "*Entry external_data 13, int data_location 14",
    "Entry": "string key 1, string value 2",
    "ValueInfo": "string name 1, Type type 2",
    "Type": "TensorType tensor_type 1",
    "TensorType": "int elem_type 1, Shape shape 2",
    "Shape": "*Dimension dim 1",
    "Dimension": "int dim_value 1, string dim_param 2",
}
_FIELDS = {
    message: {
        int(number): (name, kind.lstrip("*"), kind.startswith("*"))
        for kind, name, number in map(str.split, fields.split(","))
    }
    for message, fields in _MESSAGES.items()
}
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_SHORT_RUN = 64  # bytes of varints, below which a Python loop is quicker than NumPy

Message = dict[str, Any]


class Span(NamedTuple):
    """Some bytes of the file."""

    start: int
    end: int


def _damaged() -> ValueError:
    return ValueError("this ONNX file is truncated or corrupt")


def _varint(data: Any, position: int) -> tuple[int, int]:
    """A signed 64-bit number, written seven bits at a time from the lowest, and the position after it."""
    number = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return (number + 2**63) % 2**64 - 2**63, position
    raise _damaged()


def varints(data: bytes) -> Array:
    """A run of them, as int64."""
    if data and data[-1] >= 0x80:
        raise _damaged()
    if len(data) < _SHORT_RUN:
        numbers, position = [], 0
        while position < len(data):
            number, position = _varint(data, position)
            numbers.append(number)
        return np.array(numbers, np.int64)
    octets = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(octets < 0x80)
    lengths = np.diff(ends, prepend=-1)
    if lengths.max() > 10:
        raise _damaged()
    result = octets[ends].astype(np.int64)
    for back in range(1, lengths.max()):
        longer = lengths > back
        result[longer] = result[longer] << 7 | octets[ends[longer] - back] & 0x7F
    return result


def decode(data: Any) -> Message:
    """The model in `data`, which is bytes or a memory map. A field that the file leaves out is not in its dict."""
    try:
        return _message(data, 0, len(data), "Model", 0)
    except (IndexError, struct.error):
        raise _damaged() from None


def _message(data: Any, position: int, end: int, kind: str, depth: int) -> Message:
    if depth > MAX_NESTING:
        raise ValueError(f"its graphs are nested more than {MAX_NESTING // 3} deep")
    message: Message = {}
    fields = _FIELDS[kind]
    while position < end:
        # Nearly all tags and lengths are one byte, and this loop is most of the time that a large graph takes.
        tag, start = (data[position], position + 1) if data[position] < 0x80 else _varint(data, position)
        encoding = tag & 7
        if encoding in (_VARINT, _DELIMITED):
            number, position = (data[start], start + 1) if data[start] < 0x80 else _varint(data, start)
            if encoding == _DELIMITED:
                start, position = position, position + number
        elif encoding in (_FIXED32, _FIXED64):
            position = start + (4 if encoding == _FIXED32 else 8)
        else:
            raise _damaged()
        if tag < 8 or not start <= position <= end:
            raise _damaged()
        if tag >> 3 not in fields:
            continue
        name, field_kind, is_repeated = fields[tag >> 3]
        values: list[Any]
        if field_kind == "string" and encoding == _DELIMITED:
            values = [data[start:position].decode(errors="backslashreplace")]
        elif field_kind == "int" and encoding == _VARINT:
            values = [number]
        elif field_kind in _FIELDS and encoding == _DELIMITED:
            values = [_message(data, start, position, field_kind, depth + 1)]
        elif field_kind == "span":
            values = [Span(start, position)]
        elif field_kind == "float" and encoding in (_FIXED32, _DELIMITED):
            values = list(struct.unpack(f"<{(position - start) // 4}f", data[start:position]))
        elif field_kind == "int" and encoding == _DELIMITED:
            values = varints(data[start:position]).tolist()
        else:
            raise _damaged()
        if not is_repeated:
            message[name] = values[-1]
        elif name not in message:
            message[name] = values
        else:
            message[name] += values
            if len(message[name]) > MAX_NODES and field_kind in _FIELDS:
                raise ValueError(f"it has more than {MAX_NODES:,} nodes or tensors, which is the limit")
    return message
