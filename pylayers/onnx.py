"""The modules that models from ONNX files hold, where :mod:`pylayers.nn` has none that means the same."""

from ._files.onnx.loop import Loop
from ._files.onnx.model import Model
from ._files.onnx.modules import Constant, If, Operator, Parameter
from ._files.onnx.recurrence import Recurrence

__all__ = ["Constant", "If", "Loop", "Model", "Operator", "Parameter", "Recurrence"]
