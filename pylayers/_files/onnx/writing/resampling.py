"""The form of resizing."""

import numpy as np

from ....ops import _operators as op
from ....ops._interpolation import interpolated
from ....ops._sizes import is_static
from .writer import Tensor, Writer, writes

_NOT_IN_OPSET = "half_pixel_symmetric", "tf_half_pixel_for_nn"


@writes(op.Resize)
def _resize(writer: Writer, operator: op.Resize, x: Tensor) -> Tensor:
    if operator.antialias or operator.coordinates in _NOT_IN_OPSET:
        return _by_tables(operator, x)
    roi = None if operator.roi is None else np.array(operator.roi, np.float32).T.ravel()
    target = (None, list(operator.shape)) if operator.scales is None else (np.array(operator.scales, np.float32), None)
    return x.op(
        "Resize",
        roi,
        *target,
        mode=operator.mode,
        coordinate_transformation_mode=operator.coordinates,
        nearest_mode=operator.rounding,
        cubic_coeff_a=float(operator.cubic_coefficient),
        exclude_outside=operator.exclude_outside,
        extrapolation_value=float(operator.extrapolation_value),
    )


def _by_tables(operator: op.Resize, x: Tensor) -> Tensor:
    """Gather each output's neighbours, and add them up with their weights."""
    y = x
    for axis, how in operator.interpolations(x.shape).items():
        if not is_static((x.shape[axis], how.length)):
            raise ValueError("this way of resizing has an ONNX form only for fixed sizes")
        positions, weights = interpolated(x.shape[axis], how)
        later_axes = [1] * (x.ndim - axis - 1)
        terms = y.op("Gather", positions, axis=axis) * weights.astype(x.dtype).reshape(*weights.shape, *later_axes)
        y = terms.op("ReduceSum", [axis + 1], keepdims=0)
        if (outside := how.outside(x.shape[axis])).any():
            y = x.writer.op("Where", outside.reshape(-1, *later_axes), operator.extrapolation_value, y)
    return y
