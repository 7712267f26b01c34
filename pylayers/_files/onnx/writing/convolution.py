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


@writes(op.ConvTranspose)
def _transposed(writer: Writer, operator: op.ConvTranspose, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    window = {"kernel_shape": weight.shape[2:], "strides": operator.strides, "dilations": operator.dilations}
    pads, extras = (*operator.before, *operator.after), operator.output_padding or (0,) * len(operator.strides)
    if is_static((*pads, *extras)) and all(map(int.__lt__, extras, operator.strides)):
        return x.op("ConvTranspose", weight, bias, pads=pads, output_padding=extras, group=operator.groups, **window)
    before, after = operator.window(weight).padding(x.shape[2:])
    y = x.op("ConvTranspose", weight, group=operator.groups, **window)
    y = y.op("Pad", [-amount for amount in (0, 0, *before, 0, 0, *after)])  # a negative amount crops
    return y if bias is None else y + bias.reshape([-1, *[1] * len(extras)])
