"""The forms of the convolutions."""

from ....ops import _operators as op
from ....ops._sizes import is_static
from .writer import Tensor, Writer, writes


@writes(op.Conv)
def _conv(writer: Writer, operator: op.Conv, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    pads = *operator.before, *operator.after
    if not is_static(pads):  # they are an attribute of Conv, but an input of Pad
        x, pads = x.op("Pad", [0, 0, *operator.before, 0, 0, *operator.after]), (0,) * len(pads)
    window = {"kernel_shape": weight.shape[2:], "strides": operator.strides, "dilations": operator.dilations}
    return x.op("Conv", weight, bias, pads=pads, group=operator.groups, **window)
