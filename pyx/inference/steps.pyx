"""A Predictor's steps on floats. Each holds the sizes and addresses for one call of a training kernel.

runtime/program.pyx runs them. Their constructors check sizes and types; memory orders are the planner's to get right.
"""

cimport cython
cimport numpy as cnp
from cython.parallel cimport prange

from ..memory cimport acquire, release
from ..program cimport Step
from ..tensors cimport Address, Cursor, Tensor, Walk, locate, next_run, run_length, seek
from ..threads cimport threads_for
from .common cimport ceil_div, require, round_up, scratch
from .loops cimport MAX_OPERANDS, MAX_SETTINGS, Function, Loop, find
from .simd cimport LANES, real

cnp.import_array()

cdef Address NOWHERE = Address(0, 0)


cdef inline real* floats(Address address, char** buffers) noexcept nogil:
    """The pointer that an address stands for in this run, or NULL for NOWHERE."""
    return <real*>locate(address, buffers)


cdef Address block_of(Tensor tensor, Py_ssize_t size) except *:
    """The start of a dense tensor of `size` floats, or NOWHERE for None."""
    return NOWHERE if tensor is None else tensor.contiguous(size, sizeof(real))


cdef struct Scalar:  # a function of pointwise/scalar/ with its settings
    Loop loop
    real settings[MAX_SETTINGS]


cdef int read_scalar(Scalar* scalar, str name, tuple settings, int operands) except -1:
    cdef Function function = find(name)
    require(len(settings) == function.settings and operands == function.operands)
    scalar.loop = function.loop
    for i in range(function.settings):
        scalar.settings[i] = settings[i]
    return 0


include "chain_steps.pxi"
include "product_steps.pxi"
include "integer_steps.pxi"
include "axis_steps.pxi"
include "attention_steps.pxi"
include "image_steps.pxi"
include "recurrent_steps.pxi"
