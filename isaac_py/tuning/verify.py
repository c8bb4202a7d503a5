"""Runs a schedule on raw device memory and checks all that it wrote."""

from collections.abc import Sequence

import numpy as np

from isaac_py.backends.base import Driver
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.core.launch import Schedule
from isaac_py.core.op import Case, Expected
from isaac_py.core.operand import VECTOR_BYTES, round_up
from isaac_py.runtime.cache import bind
from isaac_py.runtime.staging import elements

GUARD_BYTES = 4096
# As any float this is NaN, so a stray read or an unwritten element shows in the result.
POISON = 0xFF


class CorruptionError(Exception):
    """A kernel wrote outside its outputs and scratch memory."""


def run_case(
    driver: Driver, case: Case, schedule: Schedule, inputs: Sequence[np.ndarray]
) -> list[np.ndarray]:
    """The outputs. Every array and scratch region lies between poisoned guard bands."""
    operands = [*case.inputs, *case.outputs]
    starts, end = [], GUARD_BYTES
    for operand in operands:
        low, high = operand.span()
        starts.append(end + (operand.misalignment + low) % VECTOR_BYTES)
        end = round_up(starts[-1] + high - low + GUARD_BYTES, 256)
    before = np.full(end + schedule.scratch_bytes + GUARD_BYTES, POISON, np.uint8)
    for operand, start, values in zip(case.inputs, starts, inputs, strict=False):
        view = elements(before[start:], operand)
        view[...] = values.view(view.dtype)

    memory = driver.allocate(before.size)
    driver.upload(memory.pointer, before)
    pointers = [memory.pointer + (at - x.span()[0]) for x, at in zip(operands, starts, strict=True)]
    scratch = [memory.pointer + (end + offset) for offset in schedule.scratch_offsets]
    for launch in bind(schedule, driver):
        launch([*pointers, *case.scalars, *scratch, driver.stream])
    after = driver.download(memory.pointer, before.size)

    outputs = []
    for operand, start in zip(case.outputs, starts[len(case.inputs) :], strict=True):
        view = elements(after[start:], operand)
        outputs.append(view.copy().view(numpy_dtype(operand.dtype)))
        view[...] = elements(before[start:], operand)
    after[end : end + schedule.scratch_bytes] = POISON
    if not np.array_equal(before, after):
        raise CorruptionError(f"it changed {np.sum(before != after)} bytes outside its output")
    return outputs


class Probe:
    """A case, its inputs and its right answer."""

    def __init__(
        self, driver: Driver, case: Case, inputs: Sequence[np.ndarray], expected: Sequence[Expected]
    ) -> None:
        self.case, self._driver, self._inputs, self._expected = case, driver, inputs, expected
        self._right: list[bytes] | None = None

    def fault(self, schedule: Schedule) -> str | None:
        try:
            outputs = run_case(self._driver, self.case, schedule, self._inputs)
        except CorruptionError as error:
            return str(error)
        # Related kernels often give the same bits, which are far quicker to compare.
        if (bits := [each.tobytes() for each in outputs]) != self._right:
            for want, got in zip(self._expected, outputs, strict=True):
                if fault := want.mismatch(got):
                    return fault
            self._right = bits
        return None
