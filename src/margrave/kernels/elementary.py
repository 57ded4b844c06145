"""exp and log of vectors, to nearly the precision of their type. LLVM would call libm by lane."""

import math

import numpy as np

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.simd import Vector

# ln 2 in two parts; the first has so few bits that whole multiples of it are exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.121944400546905827679e-4
_EXP_TERMS = np.array([1 / math.factorial(power) for power in range(13)])
_EXPM1_TERMS = _EXP_TERMS[1:].copy()
_ATANH_TERMS = 2 / np.arange(1.0, 21, 2)


@inline
def _polynomial(x: Vector, coefficients: np.ndarray, terms: int) -> Vector:
    value = simd.like(x, coefficients[terms - 1])
    for power in range(1, terms):
        value = value * x + coefficients[terms - 1 - power]
    return value


@inline
def exp_of_negative(x: Vector) -> Vector:
    """exp(−x) for x ≥ 0. It levels off early enough that its squares are never subnormal."""
    x = -simd.minimum(x, 40.0 if simd.is_single(x) else 300.0)
    power = simd.rint(x * (1 / math.log(2)))
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    return _polynomial(rest, _EXP_TERMS, 7 if simd.is_single(x) else 13) * simd.power_of_two(power)


@inline
def one_minus_exp_of_negative(x: Vector) -> Vector:
    """1 − exp(−x) for float32 x ≥ 0. Near zero a series avoids the cancellation."""
    series = x * _polynomial(-simd.minimum(x, 0.25), _EXPM1_TERMS, 5)
    return simd.where(x < 0.25, series, 1 - exp_of_negative(x))


@inline
def inverse_sqrt(x: Vector) -> Vector:
    """1/√x of positive normal float32 to within 0.2%, by one step of Newton's method."""
    guess = simd.rough_inverse_sqrt(x)
    return guess * (1.5 - 0.5 * x * guess * guess)


@inline
def _log_of_sum(whole: Vector, first: Vector, second: Vector) -> Vector:
    """log(first + second), where `whole` is that sum rounded. Exact for a tiny second part."""
    power = simd.exponent(whole * math.sqrt(2))
    scale = simd.power_of_two(-power)
    excess = (first * scale - 1) + second * scale
    ratio = excess / (excess + 2)  # log(1 + e) = 2 atanh(e / (e + 2))
    series = _polynomial(ratio * ratio, _ATANH_TERMS, 4 if simd.is_single(whole) else 10)
    return power * math.log(2) + ratio * series


@inline
def log(x: Vector) -> Vector:
    """log(x) for positive normal x."""
    return _log_of_sum(x, x, simd.like(x, 0))


@inline
def log1p(x: Vector) -> Vector:
    """log(1 + x) for x > −1."""
    return _log_of_sum(x + 1, simd.like(x, 1), x)


@inline
def sigmoid(x: Vector) -> tuple[Vector, Vector]:
    """σ(x) = 1 / (1 + exp(−x)), and its derivative."""
    small = exp_of_negative(abs(x))
    large = 1 / (1 + small)
    return simd.where(x < 0, small * large, large), small * large * large
