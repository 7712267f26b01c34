"""The forms of the matrix products."""

from ....ops import _operators as op
from .writer import Tensor, Writer, writes


@writes(op.Gemm)
def _gemm(writer: Writer, operator: op.Gemm, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if x.ndim == 2:
        return x.op("Gemm", weight, bias, transB=1)
    y = x @ weight.transpose(1, 0)
    return y if bias is None else y + bias


@writes(op.MatMul)
def _matmul(writer: Writer, operator: op.MatMul, a: Tensor, b: Tensor) -> Tensor:
    return a @ b
