# Activations of the form x * gate(x). Far out the gate is constant, so x is clamped where it would meet a 0.


cdef inline real _rough_exp(real x) noexcept nogil:
    """exp(x) in half the time, by letting results at the very ends of the range be 0 and infinity."""
    x = elementary.clamp(x, <real>(-88 if SINGLE else -709), <real>(88.7 if SINGLE else 709.7))
    cdef real n = elementary._doublings(x)
    return elementary._power_of_two(n) * (ONE + elementary._excess(x, n))


cdef inline real _gate(real x) noexcept nogil:
    """The sigmoid, to 3 ulp."""
    return ONE / (ONE + _rough_exp(-x))


cdef inline real _mills(real a) noexcept nogil:
    """The standard normal's tail beyond a >= 0, over exp(-a**2 / 2): a Chebyshev fit in u = (a - k) / (a + k)."""
    cdef real k = <real>(4 if SINGLE else 5)
    cdef real r = ONE / (a + k)
    cdef real u = (a - k) * r, p
    if SINGLE:
        p = <real>-3.68264699e-3 + u * (<real>1.60431281e-3 + u * <real>4.34930021e-4)
        p = <real>-0.186510618 + u * (<real>0.0604405162 + u * (<real>-7.58433282e-3 + u * p))
        return r * (<real>0.755285173 + u * (<real>-0.607897205 + u * (<real>0.387134148 + u * p)))
    p = -5.127080842138603e-08 + u * (-7.097886466814084e-09 + u * 2.461635095435544e-09)
    p = -3.4330461357669647e-07 + u * (4.148960141705415e-07 + u * (4.463992962103083e-08 + u * p))
    p = 1.6675800142329867e-05 + u * (3.986778182614757e-06 + u * (-2.7565469735359654e-06 + u * p))
    p = 0.0005448997923344338 + u * (-5.9374283800442434e-05 + u * (-4.976553553767331e-05 + u * p))
    p = 0.020795066823147742 + u * (-0.0029933768822444896 + u * (-0.0007978696372851074 + u * p))
    p = -0.3135331566716434 + u * (0.16502036616919472 + u * (-0.06911863869713777 + u * p))
    return r * (0.7691930497500629 + u * (-0.6653825028900531 + u * (0.495305615970001 + u * p)))


cdef inline real _bounded(real x) noexcept nogil:
    return elementary.clamp(x, <real>-1000, <real>1000)


cdef inline real _distance(real x) noexcept nogil:
    """|x|, up to where `_bell` is 0."""
    cdef real a = fabs(x), farthest = elementary.disguised(<real>(13.26 if SINGLE else 40))
    return farthest if a > farthest else a


cdef inline real _bell(real a) noexcept nogil:
    """exp(-a**2 / 2). In float32 it is 2**n times a minimax polynomial for 2**r, which takes half the steps."""
    if not SINGLE:
        return _rough_exp(-HALF * a * a)
    cdef real square = a * a, factor = <real>-0.7213475204444817  # -log2(e) / 2
    cdef real rounder = elementary._rounder() + <real>127  # adding it leaves n, biased, in the lowest bits
    cdef real shifted = square * factor + rounder
    cdef real r = square * factor + (rounder - shifted)
    cdef real p = <real>0.0555073375 + r * (<real>0.00967151297 + r * <real>0.00132647274)
    cdef real power = elementary._from_bits(<int>(<unsigned int>elementary._bits(shifted) << 23))
    return power * (ONE + r * (<real>0.693146978 + r * (<real>0.240222421 + r * p)))


cdef inline real gelu(real x) noexcept nogil:
    cdef real a = _distance(x)
    return (ZERO if x < ZERO else x) - a * _mills(a) * _bell(a)


cdef inline real gelu_gradient(real x, real dy) noexcept nogil:
    cdef real a = _distance(x)
    cdef real left = (_mills(a) - a * <real>0.3989422804014327) * _bell(a)  # the slope at -a
    return dy * (left if x < ZERO else ONE - left)


cdef inline real _gelu_tanh_gate(real x) noexcept nogil:
    # (1 + tanh z) / 2 is sigmoid(2 z), which does not cancel below zero.
    return _gate(x * (<real>1.5957691216057308 + <real>0.07135481627260025 * x * x))


cdef inline real gelu_tanh(real x) noexcept nogil:
    return (<real>-1000 if x < <real>-1000 else x) * _gelu_tanh_gate(x)


cdef inline real gelu_tanh_gradient(real x, real dy) noexcept nogil:
    x = _bounded(x)
    cdef real gate = _gelu_tanh_gate(x)
    return dy * gate * (ONE + (ONE - gate) * x * (<real>1.5957691216057308 + <real>0.21406444881780073 * x * x))


cdef inline real silu(real x) noexcept nogil:
    return (<real>-1000 if x < <real>-1000 else x) * _gate(x)


cdef inline real silu_gradient(real x, real dy) noexcept nogil:
    cdef real gate = _gate(x)
    return dy * gate * (ONE + _bounded(x) * (ONE - gate))


cdef inline real gated(real x, real gate) noexcept nogil:
    return x * _gate(gate)


cdef inline real gated_gradient(real y, real dy, real dx) noexcept nogil:
    """With respect to the gate. dx is dy times the gate's sigmoid, so that need not be computed again."""
    return y * (dy - dx)
