"""Makes the messages of BigDL's files, as its serialisers lay them out."""

import itertools

import numpy as np

from pylayers._files.bigdl.schema import parse

STORAGE_IDS = itertools.count(1)
NHWC = object()


def put_tensor(message, array):
    array = np.ascontiguousarray(array, np.float64)
    message.size[:], message.stride[:], message.offset = array.shape, [step // 8 for step in array.strides], 1
    message.storage.id, message.storage.doubles = next(STORAGE_IDS), array.tobytes()


def put_value(message, value):
    if value is NHWC:
        message.format = 1
    elif isinstance(value, np.ndarray):
        put_tensor(message.tensor, value)
    elif isinstance(value, list):
        getattr(message.array, {int: "int32", str: "string"}.get(type(value[0]), "module")).extend(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            put_value(message.entries.attr.add(key=key).value, item)
    elif kind := {bool: "bool", int: "int32", float: "double", str: "string"}.get(type(value)):
        setattr(message, kind, value)
    else:
        message.module.CopyFrom(value)


def layer(kind, *children, parameters=(), name="", after=(), package="dllib.nn", **attributes):
    message = parse(b"")
    message.moduleType, message.name = f"com.intel.analytics.bigdl.{package}.{kind}", name
    message.subModules.extend(children), message.preModules.extend(after)
    for array in parameters:
        put_tensor(message.parameters.add(), array)
    for key, value in attributes.items():
        put_value(message.attr.add(key=key).value, value)
    return message
