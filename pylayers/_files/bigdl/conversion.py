"""Turns the messages of a BigDL file into modules."""

from pathlib import Path
from typing import Any

from ...nn import Module
from ..building import Builder
from ..placeholder import introduce_placeholders
from .attributes import Attributes, File, MissingWeights, Unsupported, class_name
from .recipes import RECIPES
from .schema import parse
from .weights import read_storages

# The classes that set the field isMklInt8Enabled, from release 0.8 on.
_INT8_CLASSES = {
    *("Sequential", "ConcatTable", "StaticGraph", "DynamicGraph", "CAddTable", "Linear", "ReLU"),
    *("BatchNormalization", "SpatialBatchNormalization", "SpatialConvolution", "SpatialShareConvolution"),
}


def read_bigdl(path: Path, classes: dict[str, Any], weights: Path | None) -> Module:
    root = parse(path.read_bytes())
    if not _is_whole(root):
        raise ValueError("this BigDL file is truncated")
    size = path.stat().st_size + (0 if weights is None else weights.stat().st_size)
    file = _Conversion(root, None if weights is None else read_storages(weights), Builder(size), classes)
    try:
        model = file.module(root)
    except MissingWeights as error:
        raise ValueError(str(error)) from None
    introduce_placeholders(model)
    return model


def _is_whole(root: Any) -> bool:
    """A message that is cut off between two fields still parses, so look for those that BigDL writes last.

    They come in this order: the children, the class, the attributes, the mode, the id, the parameters, the int8 flag.
    Which of them a release wrote shows in the modules further in.
    """
    if not root.moduleType:
        return False
    held = [entry.value.module for entry in root.attr if entry.value.module.moduleType]
    inner = [*root.subModules, *held]
    keys = {entry.key for entry in root.attr}
    if not root.id:
        return not any(module.id for module in inner) if inner else "module_tags" not in keys
    name = class_name(root)
    if name in RECIPES and "sharedWeight" not in keys:  # a graph from TensorFlow lists its variables instead
        counts = [sum(len(child.parameters) for child in root.subModules), *(len(x.parameters) for x in held)]
        if len(root.parameters) < max(counts):
            return False
    has_flag = ".dllib." in root.moduleType or any(module.isMklInt8Enabled for module in inner)
    return bool(root.isMklInt8Enabled or name not in _INT8_CLASSES or not has_flag or not root.version)


class _Conversion(File):
    def __init__(self, root: Any, separate: Any, builder: Builder, classes: dict[str, Any]) -> None:
        super().__init__(root, separate, builder)
        self.classes = classes

    def module(self, message: Any) -> Module:
        saved = Attributes(message, self)
        module: Module
        try:
            if saved.name in self.classes:
                module = saved.hand_to(self.classes[saved.name], saved.everything())
            elif saved.name in RECIPES:
                module = saved.follow(RECIPES[saved.name])
            else:
                module = saved.placeholder(saved.name)
        except Unsupported as feature:
            module = saved.placeholder(f"{saved.name} with {feature}")
        self.builder.count(self.builder.check_extent(module))
        if message.name:
            module._alias = str(message.name)
        if message.train:
            module.train = True
        else:
            module.evaluate()
        return module
