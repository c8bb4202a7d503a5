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


class GuardedCase:
    """A case on the device, where every array and the scratch memory lie between poisoned guard
    bands. It is laid out once, for many schedules."""

    def __init__(self, driver: Driver, case: Case, inputs: Sequence[np.ndarray]) -> None:
        self._driver, self._case = driver, case
        self._operands = [*case.inputs, *case.outputs]
        self._starts, end = [], GUARD_BYTES
        for operand in self._operands:
            low, high = operand.span()
            self._starts.append(end + (operand.misalignment + low) % VECTOR_BYTES)
            end = round_up(self._starts[-1] + high - low + GUARD_BYTES, 256)
        self._before = np.full(end, POISON, np.uint8)
        for operand, start, values in zip(case.inputs, self._starts, inputs, strict=False):
            view = elements(self._before[start:], operand)
            view[...] = values.view(view.dtype)
        self._make_room(0)

    def _make_room(self, scratch_bytes: int) -> None:
        image = np.append(self._before, np.full(scratch_bytes + GUARD_BYTES, POISON, np.uint8))
        self._pristine, self._memory = (self._driver.allocate(image.size) for _ in range(2))
        self._driver.upload(self._pristine.pointer, image)
        self._room = scratch_bytes

    def run(self, schedule: Schedule) -> list[np.ndarray]:
        """The outputs."""
        driver, case, before = self._driver, self._case, self._before
        if schedule.scratch_bytes > self._room:
            self._make_room(2 * schedule.scratch_bytes)
        base, scratch_end = self._memory.pointer, before.size + schedule.scratch_bytes
        driver.copy(base, self._pristine.pointer, scratch_end + GUARD_BYTES, driver.stream)
        places = list(zip(self._operands, self._starts, strict=True))
        pointers = [base + (start - operand.span()[0]) for operand, start in places]
        scratch = [base + (before.size + offset) for offset in schedule.scratch_offsets]
        for launch in bind(schedule, driver):
            launch([*pointers, *case.scalars, *scratch, driver.stream])
        after, outputs = driver.download(base, before.size), []
        for operand, start in places[len(case.inputs) :]:
            view = elements(after[start:], operand)
            outputs.append(view.copy().view(numpy_dtype(operand.dtype)))
            view[...] = elements(before[start:], operand)
        changed = np.count_nonzero(after != before)
        if scratch:
            changed += np.count_nonzero(driver.download(base + scratch_end, GUARD_BYTES) != POISON)
        if changed:
            raise CorruptionError(f"it changed {changed} bytes outside its output")
        return outputs


class Probe:
    """A case, its inputs and its right answer."""

    def __init__(
        self, driver: Driver, case: Case, inputs: Sequence[np.ndarray], expected: Sequence[Expected]
    ) -> None:
        self.case, self._guarded, self._expected = case, GuardedCase(driver, case, inputs), expected
        self._right: list[bytes] | None = None

    def fault(self, schedule: Schedule) -> str | None:
        try:
            outputs = self._guarded.run(schedule)
        except CorruptionError as error:
            return str(error)
        # Related kernels often give the same bits, which are far quicker to compare.
        if (bits := [each.tobytes() for each in outputs]) != self._right:
            for want, got in zip(self._expected, outputs, strict=True):
                if fault := want.mismatch(got):
                    return fault
            self._right = bits
        return None
