"""The right answer to a GEMM, in float64 or int64, with the error that rounding allows."""

import math
from collections.abc import Callable

import numpy as np

from isaac_py.core.dtypes import UNIT_ROUNDOFF, wide
from isaac_py.core.op import Expected

_erf = np.vectorize(math.erf, otypes=[float])
_ACTIVATE: dict[str | None, Callable[[np.ndarray], np.ndarray]] = {
    None: lambda x: x,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "silu": lambda x: x / (1 + np.exp(-x)),
}
_SMALLEST = {"float16": 2.0**-24, "bfloat16": 2.0**-133, "float32": 2.0**-149, "float64": 5e-324}


def expected_gemm(
    dtype: str,
    a: np.ndarray,
    b: np.ndarray,
    c: np.ndarray | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: np.ndarray | None = None,
    activation: str | None = None,
) -> Expected:
    a, b = a.astype(np.float64), b.astype(np.float64)
    terms = [] if bias is None else [bias.astype(np.float64)]
    if c is not None and beta:
        terms.append(beta * c.astype(np.float64))
    with np.errstate(all="ignore"):
        total = np.asarray(alpha * (a @ b) + sum(terms))
        if dtype == "int8":  # exact in float64; int32 then wraps
            return Expected(
                _ACTIVATE[activation](total.astype(np.int64).astype(np.int32)).astype(np.int64)
            )
        values = np.asarray(_ACTIVATE[activation](total))
        size = abs(alpha) * (np.abs(a) @ np.abs(b)) + sum(map(np.abs, terms))
        roundings = 4 + 2 * math.sqrt(a.shape[-1]) + 8 * bool(terms or activation or alpha != 1)
        # A float64 reference errs as much as what it judges, and 16-bit tensor cores truncate.
        roundings *= 1 if dtype == "float32" else 4
        tolerance = UNIT_ROUNDOFF[wide(dtype)] * roundings * size
        if dtype != wide(dtype):
            tolerance = tolerance + UNIT_ROUNDOFF[dtype] * np.abs(values)
    return Expected(
        values, tolerance + _SMALLEST[dtype] * (1 + a.shape[-1] * (dtype == wide(dtype)))
    )
