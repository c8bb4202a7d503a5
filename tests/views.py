"""A Hypothesis strategy for arrays in awkward layouts."""

import numpy as np
from hypothesis import strategies as st

from tests.support import random


@st.composite
def views(draw, dtype, shape=None, longest=(5, 40, 300)):
    """Transposed, stepped, flipped, offset and broadcast views of random values."""
    if shape is None:
        limits = draw(st.permutations(longest[-draw(st.integers(1, len(longest))) :]))
        multiple = draw(st.sampled_from([1, 8]))
        shape = [-(-draw(st.integers(1, limit)) // multiple) * multiple for limit in limits]
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1, 0])) for _ in shape]
    stored = [shape[axis] * abs(steps[axis]) or 1 for axis in order]
    offset = draw(st.sampled_from([0, 0, 1, 2]))
    flat = random((int(np.prod(stored)) + offset,), dtype, draw(st.integers(0, 9))).copy()
    whole = flat[offset:].reshape(stored).transpose(np.argsort(order))
    view = whole[tuple(slice(None, None, step or 1) for step in steps)]
    return np.broadcast_to(view, shape)
