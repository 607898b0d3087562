"""2**x on SIMD vectors, to the precision of their type."""

import math
from typing import Any

import numpy as np
from numba.extending import overload

from .compiled import inline
from .simd import maximum, minimum, multiply_add, times_power_of_two

LOG2_E = 1 / math.log(2)


def _coefficients(degree: int) -> tuple[float, ...]:
    """The Chebyshev interpolant of 2**x on [-1/2, 1/2], highest power first."""
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, degree, domain=[-0.5, 0.5])
    return tuple(float(c) for c in fit.convert(kind=np.polynomial.Polynomial).coef[::-1])


# By bits: the polynomial; the number whose addition rounds to an integer; and the range of exponents.
# That range stops short of subnormal numbers, even after a division by a large sum, as they are very slow.
_PRECISIONS = {32: (_coefficients(5), 1.5 * 2**23, 100.0), 64: (_coefficients(11), 1.5 * 2**52, 900.0)}


def lowest_exponent(values: Any) -> Any:
    """The least x that `exp2_within_range` takes, for an array or a vector. For use in kernels only."""
    raise NotImplementedError


def exp2_within_range(x: Any) -> Any:
    """2**x, for x within +-100 in float32 and +-900 in float64. For use in kernels only."""
    raise NotImplementedError


@overload(lowest_exponent, jit_options={"forceinline": True})
def _lowest_exponent(values):  # type: ignore[no-untyped-def]
    limit = _PRECISIONS[values.dtype.bitwidth][2]
    return lambda values: -limit


@overload(exp2_within_range, jit_options={"forceinline": True})
def _exp2_within_range(x):  # type: ignore[no-untyped-def]
    coefficients, rounder, _ = _PRECISIONS[x.dtype.bitwidth]

    def compute(x):  # type: ignore[no-untyped-def]
        nearest = x + rounder
        fraction = x - (nearest - rounder)
        power = multiply_add(fraction, coefficients[0], coefficients[1])
        for k in range(2, len(coefficients)):
            power = multiply_add(power, fraction, coefficients[k])
        return times_power_of_two(power, nearest)

    return compute


@inline
def exp2(x: Any) -> Any:
    """2**x, with x clipped to that range."""
    return exp2_within_range(minimum(maximum(x, lowest_exponent(x)), -lowest_exponent(x)))
