"""The strided copy, on views that run along another axis than their target."""

import numpy as np
import pytest

from isaac_py.core.launch import Schedule
from isaac_py.core.op import Case
from isaac_py.core.operand import Operand
from isaac_py.ops.convert import convert
from isaac_py.runtime.devices import driver_for
from isaac_py.tuning.verify import GuardedCase
from tests.support import devices_for_kernels, label, random


@pytest.mark.parametrize("device", devices_for_kernels(), ids=label)
@pytest.mark.parametrize("shape", [(2, 3000, 2), (2, 3, 1500), (3, 67, 131), (2, 128, 64)])
def test_transposed_views(device, shape):
    _, rows, cols = shape
    source = Operand("float16", shape, (rows * cols + 1, -1, rows))
    target = Operand.dense("float32", shape)
    schedule, values = Schedule(2, 0), random(shape, "float16")
    convert((0, source), (1, target), device, schedule)
    assert "transpose" in schedule.launches[0].source.template
    (result,) = GuardedCase(driver_for(device), Case(None, (source,), (target,)), [values]).run(
        schedule
    )
    np.testing.assert_array_equal(result, values)
