"""The random shapes of tunes and evaluations."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np

from isaac_py.tuning.tasks import Job

_MAX_REPEATED_SHAPES = 1000


def is_held_out(shape: str) -> bool:
    """No model ever learns from such a shape."""
    return zlib.crc32(shape.encode()) % 6 == 0


def sample_shapes(job: Job, narrow: bool, seed: Sequence[int]) -> Iterator[str]:
    """Distinct shapes, in the same order every time."""
    rng = np.random.default_rng([*seed, narrow])
    seen: set[str] = set()
    repeats = 0
    while repeats < _MAX_REPEATED_SHAPES:
        shape = job.op.sample(rng, job.device, job.dtype, narrow)
        repeats = repeats + 1 if shape in seen else 0
        if not repeats:
            seen.add(shape)
            yield shape
