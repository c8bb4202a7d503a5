"""A schedule bound to a device and an array library: all that a repeated call runs."""

# Closures are made for each new shape, and would otherwise evaluate their annotations each time.
from __future__ import annotations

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


def _schedule_launcher(planner: Planner, library: Library, place: Place) -> Launcher:
    """Takes the arrays' addresses, the scalars and the stream, and supplies scratch memory."""
    schedule = planner.schedule
    launchers = bind(schedule, planner.driver)
    nbytes, offsets = schedule.scratch_bytes, schedule.scratch_offsets
    if len(launchers) == 1 and not nbytes:
        return launchers[0]
    scratch_allocator = library.scratch_allocator(place, planner.driver)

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
    driver, results, has_out = planner.driver, planner.results, planner.out is not None
    launch = _schedule_launcher(planner, library, place)
    on_copies = place == HOST and not driver.device.host_memory
    if on_copies:
        launch = staged(launch, driver, planner.inputs, results)
    current_stream = library.stream_getter(place, driver)
    unwrap = None if has_out or results[0].shape else library.unwrap_scalar
    simple = len(results) == 1 and not library.before_launch and not unwrap
    if simple and not has_out:
        return _into_new_array(launch, library.allocator(like, results[0]), current_stream)
    hazards = _hazards(planner) if has_out and not on_copies else []
    allocators = [library.allocator(like, result) for result in results[has_out:]]
    scratch_allocator = library.scratch_allocator(place, driver)
    before_launch, after_write = library.before_launch, library.after_write

    def call_into_out(arrays: Sequence[Any], values: list[Any], scalars: tuple[float, ...]) -> Any:
        if fork_guard.forked:
            fork_guard.start()
        target = values[-1]
        for slot, low, high, in_place in hazards:
            if low < values[slot] - target < high and not (in_place and values[slot] == target):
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
        for slot, low, high, in_place in hazards:
            distance = values[slot] - values[-1]
            if low < distance < high and not (in_place and distance == 0):
                first, end = planner.inputs[slot].span()
                lead = (planner.inputs[slot].misalignment + first) % VECTOR_BYTES
                copies.append(scratch_allocator(lead + end - first, stream))
                driver.copy(copies[-1].pointer + lead, values[slot] + first, end - first, stream)
                values[slot] = copies[-1].pointer + (lead - first)
        written = [arrays[-1]] * has_out
        for allocate in allocators:
            array, address = allocate()
            written.append(array)
            values.append(address)
        launch([*values, *scalars, stream])
        if after_write and (has_out or library.tracks_new_arrays):
            after_write(written if library.tracks_new_arrays else written[:1])
        if unwrap:
            written[0] = unwrap(written[0])
        return written[0] if len(written) == 1 else tuple(written)

    return call_into_out if simple else call_carefully


def _into_new_array(
    launch: Launcher, allocate: Callable[[], tuple[Any, Any]], current_stream: Callable[[], Any]
) -> BoundCall:
    """The commonest call, which has nothing to guard against."""

    def call(arrays: Sequence[Any], values: list[Any], scalars: tuple[float, ...]) -> Any:
        if fork_guard.forked:
            fork_guard.start()
        result, address = allocate()
        values.append(address)
        values += scalars
        values.append(current_stream())
        launch(values)
        return result

    return call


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
