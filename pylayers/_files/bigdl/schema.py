"""The part of BigDL's protocol buffer schema that we read. Described here, it needs no generated code."""

import functools
from typing import Any

from ..._runtime.locks import delaying_fork

# message -> "type name number" of each field; * marks a repeated one. Packed floats have the wire format of bytes.
_MESSAGES = {
    "Module": "string name 1, *Module subModules 2, Tensor weight 3, Tensor bias 4, *string preModules 5, "
    "string moduleType 7, *Entry attr 8, string version 9, bool train 10, string namePostfix 11, int32 id 12, "
    "*Tensor parameters 16, bool isMklInt8Enabled 17",
    "Tensor": "*int32 size 2, *int32 stride 3, int32 offset 4, bool isScalar 7, Storage storage 8",
    "Storage": "bytes floats 2, bytes doubles 3, *bool bools 4, *bytes strings 5, *int32 ints 6, *int64 longs 7, "
    "*bytes blobs 8, int32 id 9",
    "Entry": "string key 1, Value value 2",
    "Entries": "string name 1, *Entry attr 2",
    "Value": "int32 int32 3, int64 int64 4, float float 5, double double 6, string string 7, bool bool 8, "
    "Tensor tensor 10, Module module 13, Entries entries 14, Array array 15, int32 format 16",
    "Array": "*int32 int32 3, *int64 int64 4, *float float 5, *double double 6, *string string 7, *bool bool 8, "
    "*Tensor tensor 10, *Module module 13",
}


@functools.cache
def _message_classes() -> dict[str, Any]:
    """All of them are kept alive: protobuf 4.22 to 4.24 crash on a message whose class has been collected."""
    with delaying_fork():
        from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="bigdl.proto", syntax="proto2")  # which tells a 0 from no value
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for kind, name, number in map(str.split, fields.split(",")):
            field = message.field.add(name=name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if kind.lstrip("*") in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, kind.lstrip("*")
            else:
                field.type = getattr(field, f"TYPE_{kind.lstrip('*').upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in _MESSAGES}


def parse(content: bytes) -> Any:
    try:
        with delaying_fork():
            from google.protobuf.message import DecodeError
    except ImportError as error:
        raise ImportError('reading BigDL files needs protobuf: in a clone, pip install ".[bigdl]"') from error
    try:
        return _message_classes()["Module"].FromString(content)
    except DecodeError:
        raise ValueError("this BigDL file is truncated or corrupt") from None
