"""A schedule bound to a device and an array library: all that a repeated call runs."""

from collections.abc import Callable, Sequence
from typing import Any

from isaac_py.arrays.base import HOST, Library, Place
from isaac_py.backends.base import Launcher, fork_guard
from isaac_py.core.operand import VECTOR_BYTES
from isaac_py.runtime.cache import bind
from isaac_py.runtime.planner import Planner
from isaac_py.runtime.staging import staged

# Takes the arrays (`out` last, if given), their addresses and the scalars; returns the result.
BoundCall = Callable[[Sequence[Any], list[Any], tuple[float, ...]], Any]


def schedule_launcher(planner: Planner, scratch_allocator: Callable[[int, Any], Any]) -> Launcher:
    """Takes the arrays' addresses, the scalars and the stream, and supplies scratch memory."""
    schedule = planner.schedule
    launchers = bind(schedule, planner.driver)
    nbytes, offsets = schedule.scratch_bytes, schedule.scratch_offsets
    if len(launchers) == 1 and not nbytes:
        return launchers[0]

    def launch_all(values: list[Any]) -> None:
        if nbytes:
            scratch = scratch_allocator(nbytes, values[-1])
            values[-1:-1] = [scratch.pointer + offset for offset in offsets]
        for launch in launchers:
            launch(values)

    return launch_all


def bind_call(planner: Planner, library: Library, place: Place, like: Any) -> BoundCall:
    call = library.around(_bind_arrays(planner, library, place, like), place, like)
    wrap = planner.wrap
    if wrap is None:
        return call
    return lambda arrays, values, scalars: wrap(call(arrays, values, scalars))


def _bind_arrays(planner: Planner, library: Library, place: Place, like: Any) -> BoundCall:
    driver = planner.driver
    current_stream = library.stream_getter(place, driver)
    has_out = planner.out is not None
    needs_scratch = has_out or planner.schedule.scratch_bytes
    scratch_allocator: Any = needs_scratch and library.scratch_allocator(place, driver)
    launch = schedule_launcher(planner, scratch_allocator)
    on_copies = place == HOST and not driver.device.host_memory
    if on_copies:
        launch = staged(launch, driver, planner.inputs, planner.results)
    allocators = [library.allocator(like, result) for result in planner.results[has_out:]]
    before_launch, after_write = library.before_launch, library.after_write
    unwrap = library.unwrap_scalar if not planner.results[0].shape else None
    hazards, in_place = [], []
    if has_out and not on_copies:
        hazards = _hazards(planner)
        in_place = [slot for slot in planner.in_place if planner.inputs[slot] == planner.out]

    def call_plainly(arrays: Sequence[Any], values: list[Any], scalars: tuple[float, ...]) -> Any:
        """One new array, with nothing to guard against."""
        if fork_guard.forked:
            fork_guard.start()
        result, address = allocate()
        values.append(address)
        values += scalars
        values.append(current_stream())
        launch(values)
        return result

    def call_into_out(arrays: Sequence[Any], values: list[Any], scalars: tuple[float, ...]) -> Any:
        if fork_guard.forked:
            fork_guard.start()
        target = values[-1]
        for slot, low, high in hazards:
            distance = values[slot] - target
            if low < distance < high and (distance or slot not in in_place):
                return call_carefully(arrays, values, scalars)
        values += scalars
        values.append(current_stream())
        launch(values)
        if after_write:
            after_write(arrays[-1:])
        return arrays[-1]

    def call_carefully(arrays: Sequence[Any], values: list[Any], scalars: tuple[float, ...]) -> Any:
        fork_guard.start()
        stream, copies = current_stream(), []
        if before_launch:
            before_launch(arrays)
        for slot, low, high in hazards:
            distance = values[slot] - values[-1]
            if low < distance < high and not (distance == 0 and slot in in_place):
                first, end = planner.inputs[slot].span()
                lead = (planner.inputs[slot].misalignment + first) % VECTOR_BYTES
                copies.append(scratch_allocator(lead + end - first, stream))
                driver.copy(copies[-1].pointer + lead, values[slot] + first, end - first, stream)
                values[slot] = copies[-1].pointer + (lead - first)
        made = [allocator() for allocator in allocators]
        launch([*values, *(address for _, address in made), *scalars, stream])
        results = [arrays[-1]] * has_out + [array for array, _ in made]
        if after_write:
            after_write(results if library.tracks_new_arrays else results[:has_out])
        if unwrap and not has_out:
            results[0] = unwrap(results[0])
        return results[0] if len(results) == 1 else tuple(results)

    if before_launch or len(planner.results) > 1 or (unwrap and not has_out):
        return call_carefully
    if has_out:
        return call_into_out
    (allocate,) = allocators
    return call_plainly


def _hazards(planner: Planner) -> list[tuple[int, int, int]]:
    """For each input, the open range of distances from `out` at which the two share bytes."""
    out_low, out_high = planner.results[0].span()
    spans = enumerate(operand.span() for operand in planner.inputs)
    return [
        (slot, out_low - high, out_high - low) for slot, (low, high) in spans if high * out_high
    ]
