"""Element types, named as NumPy names them."""

from functools import cache
from typing import Any

import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")
# Kernels of these run equally fast, so one's model can stand in for the other's.
TWIN_DTYPES = {"float16": "bfloat16", "bfloat16": "float16"}

# The names that templates/common/portable.h gives these types.
C_TYPE = {
    "bool": "b8",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
    "bfloat16": "bf16",
}
ITEMSIZE = {dtype: int(name.lstrip("bfiu")) // 8 for dtype, name in C_TYPE.items()}
UNIT_ROUNDOFF = {"float16": 2.0**-11, "bfloat16": 2.0**-8, "float32": 2.0**-24, "float64": 2.0**-53}


@cache
def numpy_dtype(dtype: str) -> np.dtype[Any]:
    if dtype == "bfloat16":
        import ml_dtypes

        bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return bfloat16
    return np.dtype(dtype)


@cache
def promote(*dtypes: str) -> str:
    """NumPy's common type. bfloat16 promotes as float16 does; the two together give float32."""
    common = np.result_type(*("float16" if name == "bfloat16" else name for name in dtypes)).name
    if common == "float16" and "bfloat16" in dtypes:
        return "float32" if "float16" in dtypes else "bfloat16"
    return common


def wide(dtype: str) -> str:
    """The dtype in which kernels hold values of this one, and sums of their products."""
    if ITEMSIZE[dtype] >= 4:
        return dtype
    return "float32" if dtype in FLOATS else "int32"


def random_values(rng: "np.random.Generator", dtype: str, count: int) -> np.ndarray:
    """Normal floats, or integers from the whole range of the type."""
    if dtype in FLOATS:
        return rng.standard_normal(count).astype(numpy_dtype(dtype))
    if dtype == "bool":
        return rng.random(count) < 0.5
    return np.frombuffer(rng.bytes(count * ITEMSIZE[dtype]), dtype).copy()
