"""Picks the build of the kernels that suits this processor, and the modules that suit an array's type."""

import os
from typing import TYPE_CHECKING

from .. import _kernels
from .._kernels import cpu
from .locks import import_before_fork


def _folder(isa: str) -> str:
    return os.path.join(_kernels.__path__[0], isa.replace("-", "_"))


available = [isa for isa in cpu.instruction_sets() if os.path.isdir(_folder(isa))]
if not available:
    raise ImportError(f"pylayers has no kernels for this processor, which runs {', '.join(cpu.instruction_sets())}")
instruction_set = os.environ.get("PYLAYERS_ISA") or available[0]
if instruction_set not in available:
    raise ImportError(f"PYLAYERS_ISA is {instruction_set!r}; this build and processor have {', '.join(available)}")
_kernels.__path__.append(_folder(instruction_set))


class Kernels:
    """The kernel modules of one float type, each loaded when first used."""

    if TYPE_CHECKING:
        from .._kernels.float32 import (
            argmax,
            attention,
            batch_norm,
            class_losses,
            convolution,
            distance,
            elementwise,
            feature_norm,
            integer_matrix,
            lookup,
            matrix,
            multiply_table,
            noise,
            optimizers,
            pooling,
            recurrent,
            reduction,
            resampling,
            selection,
            shift,
            softmax,
            steps,
        )

    def __init__(self, dtype: str) -> None:
        self.package = f"{_kernels.__name__}.{dtype}"


class _Loader:
    """Stands in for a module until its first use. A `__getattr__` on Kernels would slow every later use."""

    def __init__(self, name: str) -> None:
        self.name = name

    def __get__(self, instance: Kernels | None, owner: type) -> object:
        if instance is None:
            return self
        module = import_before_fork(f"{instance.package}.{self.name}")
        setattr(instance, self.name, module)
        return module


for _file in os.listdir(os.path.join(_folder(instruction_set), "float32")):
    setattr(Kernels, _file.partition(".")[0], _Loader(_file.partition(".")[0]))

# By item size, the quickest property of an array to ask for: kernels[x.itemsize].matrix
kernels = {4: Kernels("float32"), 8: Kernels("float64")}
