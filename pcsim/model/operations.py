"""The scalar operations that every expression is made of."""

import math

import numpy as np

from pcsim.support.compiling import compiled

NAMES = (
    "multiply", "divide", "power", "mod", "min", "max", "atan2",
    "exp", "log", "sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh",
    "sigmoid", "softplus", "abs", "sign", "step", "floor", "inverse",
)  # fmt: skip
(
    MULTIPLY, DIVIDE, POWER, MOD, MIN, MAX, ATAN2,
    EXP, LOG, SQRT, SIN, COS, TAN, ASIN, ACOS, ATAN, SINH, COSH, TANH,
    SIGMOID, SOFTPLUS, ABS, SIGN, STEP, FLOOR, INVERSE,
) = range(len(NAMES))  # fmt: skip
BINARY = NAMES[:EXP]


@compiled(error_model="numpy")
def apply(code: int, a: float, b: float) -> float:
    """Operation `code` of `a`, and of `b` if it takes two. Outside its domain it is NaN or infinite."""
    if code == MULTIPLY:
        return a * b
    if code == DIVIDE:
        return a / b
    if a != a or b != b:
        return np.nan
    if code == POWER:
        return a**b
    if code == MOD:
        return a - b * np.floor(a / b)
    if code == MIN:
        return a if a < b else b
    if code == MAX:
        return a if a > b else b
    if code == ATAN2:
        return math.atan2(a, b)
    if code == EXP:
        return math.exp(a)
    if code == LOG:
        return math.log(a)
    if code == SQRT:
        return math.sqrt(a)
    if code == SIN:
        return math.sin(a)
    if code == COS:
        return math.cos(a)
    if code == TAN:
        return math.tan(a)
    if code == ASIN:
        return math.asin(a)
    if code == ACOS:
        return math.acos(a)
    if code == ATAN:
        return math.atan(a)
    if code == SINH:
        return math.sinh(a)
    if code == COSH:
        return math.cosh(a)
    if code == TANH:
        return math.tanh(a)
    if code == SIGMOID:
        return 1 / (1 + math.exp(-a))
    if code == SOFTPLUS:
        return (a if a > 0 else 0.0) + math.log1p(math.exp(-abs(a)))
    if code == ABS:
        return abs(a)
    if code == SIGN:
        return 1.0 if a > 0 else -1.0 if a < 0 else 0.0
    if code == STEP:
        return 1.0 if a > 0 else 0.0
    if code == FLOOR:
        return np.floor(a)
    return 1 / a if a != 0 else 0.0  # INVERSE: keeps the slope of sqrt(max(x, 0)) finite
