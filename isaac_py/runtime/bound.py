"""A schedule bound to a device and an array library: all that a repeated call runs."""

from collections.abc import Sequence
from typing import Any

from isaac_py.arrays.base import HOST, Library, Place
from isaac_py.backends.base import fork_guard
from isaac_py.core.operand import VECTOR_BYTES
from isaac_py.runtime.cache import bind
from isaac_py.runtime.planner import Planner
from isaac_py.runtime.staging import staged


class BoundCall:
    """`run` takes the arrays (`out` last, if given), their addresses and the scalars, and returns
    the result. It serves every case; `shortcut.py` writes quicker functions for the common ones."""

    def __init__(self, planner: Planner, library: Library, place: Place, like: Any) -> None:
        driver, results, has_out = planner.driver, planner.results, planner.out is not None
        self.library, self.driver, self.inputs = library, driver, planner.inputs
        self.has_out, self.wrap, self.uses = has_out, planner.wrap, 0
        schedule = planner.schedule
        self.launchers = bind(schedule, driver)
        self.scratch_bytes, self.scratch_offsets = schedule.scratch_bytes, schedule.scratch_offsets
        self.on_copies = place == HOST and not driver.device.host_memory
        if self.on_copies:
            self._launch = staged(self._launch, driver, planner.inputs, results)  # type: ignore
        self.hazards = _hazards(planner) if has_out and not self.on_copies else ()
        if self.hazards or self.scratch_bytes:
            self.allocate_scratch = library.scratch_allocator(place, driver)
        self.allocators = [library.allocator(like, result) for result in results[has_out:]]
        self.current_stream = library.stream_getter(place, driver)
        self.unwrap = None if has_out or results[0].shape else library.unwrap_scalar
        self.hand_over = library.finisher(place, like)

    def _launch(self, values: list[Any]) -> None:
        if self.scratch_bytes:
            scratch, _owner = self.allocate_scratch(self.scratch_bytes, values[-1])
            values[-1:-1] = [scratch + offset for offset in self.scratch_offsets]
        for launch in self.launchers:
            launch(values)

    def _copy_overlapping_inputs(self, addresses: list[Any], stream: Any) -> list[object]:
        """Points `addresses` at the copies, and returns what keeps those alive."""
        owners = []
        for slot, low, high, in_place in self.hazards:
            distance = addresses[slot] - addresses[-1]
            if low < distance < high and not (in_place and distance == 0):
                first, end = self.inputs[slot].span()
                lead = (self.inputs[slot].misalignment + first) % VECTOR_BYTES
                copy, owner = self.allocate_scratch(lead + end - first, stream)
                self.driver.copy(copy + lead, addresses[slot] + first, end - first, stream)
                addresses[slot] = copy + (lead - first)
                owners.append(owner)
        return owners

    def run(self, arrays: Sequence[Any], addresses: list[Any], scalars: tuple[float, ...]) -> Any:
        if fork_guard.forked:
            fork_guard.start()
        library, stream, values = self.library, self.current_stream(), addresses.copy()
        if library.before_launch:
            library.before_launch(arrays)
        _owners = self.hazards and self._copy_overlapping_inputs(values, stream)
        written = [arrays[-1]] if self.has_out else []
        for allocate in self.allocators:
            array, address = allocate()
            written.append(array)
            values.append(address)
        values += *scalars, stream
        self._launch(values)
        if library.after_write and (self.has_out or library.tracks_new_arrays):
            library.after_write(written if library.tracks_new_arrays else written[:1])
        if self.unwrap:
            written[0] = self.unwrap(written[0])
        if self.hand_over:
            written = self.hand_over(written)
        result = written[0] if len(written) == 1 else tuple(written)
        return self.wrap(result) if self.wrap else result


def _hazards(planner: Planner) -> list[tuple[int, int, int, bool]]:
    """For each input: its slot, the open range of distances from `out` at which the two share
    bytes, and whether it may be `out` itself."""
    out_low, out_high = planner.results[0].span()
    hazards = []
    for slot, operand in enumerate(planner.inputs):
        low, high = operand.span()
        if high and out_high:
            in_place = slot in planner.in_place and operand == planner.out
            hazards.append((slot, out_low - high, out_high - low, in_place))
    return hazards
