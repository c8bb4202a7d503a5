"""The arrays of elementwise's and reduce's shapes, such as 300x40 or 300x40t, and random ones."""

import math

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import Operand, round_up

# Sizes, then t if the axes are stored in reverse order.
ARRAY = r"(?P<sizes>[1-9]\d{0,11}(?:x[1-9]\d{0,11}){0,7})(?P<transposed>t?)"
_MAX_SAMPLE_BYTES = {"gpu": 400e6, "cpu": 100e6}


def stored_array(sizes: str, transposed: bool, dtype: str) -> Operand:
    shape = tuple(map(int, sizes.split("x")))
    if not transposed:
        return Operand.dense(dtype, shape)
    return Operand(dtype, shape, Operand.dense(dtype, shape[::-1]).strides[::-1])


def random_sizes(
    rng: np.random.Generator, device: Device, dtype: str, rank: int, aligned: bool
) -> list[int]:
    """The count of elements is log-uniform, and its logarithm is cut at random among the axes."""
    most = _MAX_SAMPLE_BYTES[device.kind] / ITEMSIZE[dtype]
    while True:
        log_count = rng.uniform(math.log(rng.choice([500, 200_000])), math.log(most))
        sizes = [max(2, round(math.exp(log_count * cut))) for cut in rng.dirichlet([1] * rank)]
        if aligned:
            sizes = [round_up(size, 8) for size in sizes]
        if math.prod(sizes) <= most:
            return sizes
