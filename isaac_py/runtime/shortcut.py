"""One straight-line function for a bound call that recurs. For `matmul` on tensors, in effect:

    def function(inputs, out, scalars):
        x0, x1 = inputs
        if out is not None or fork_guard.forked or not alike(x0, x1): return None
        a0 = x0.data_ptr()
        a1 = x1.data_ptr()
        if a0 & 15 != 0 or a1 & 15 != 0: return None
        s0, s1 = scalars
        stream = current_stream()
        y0, b0 = allocate()
        launch([a0, a1, b0, s0, s1, stream])
        return y0

It returns None, having done nothing, for any call but its own.
"""

from collections.abc import Callable, Sequence
from typing import Any

from isaac_py.backends.base import fork_guard
from isaac_py.core.function import FunctionWriter
from isaac_py.runtime.bound import BoundCall

Shortcut = Callable[[tuple[Any, ...], Any, tuple[float, ...]], Any]


def _recognise(code: FunctionWriter, call: BoundCall, arrays: Sequence[Any]) -> list[str]:
    """Returns the names of the arrays' addresses."""
    library, name = call.library, code.name
    names = [f"x{i}" for i in range(len(arrays) - call.has_out)]
    code.add(f"{', '.join(names)}, = inputs")
    names += ["out"] * call.has_out
    wanted = ["out is None"] * (not call.has_out) + [f"not {name(fork_guard, 'process')}.forked"]
    # An array that is passed twice is looked at once.
    seen: dict[int, str] = {}
    distinct: dict[str, Any] = {}
    for each, array in zip(names, arrays, strict=True):
        if (first := seen.setdefault(id(array), each)) == each:
            distinct[each] = array
        else:
            wanted.append(f"{each} is {first}")
    wanted += library.write_likeness(code, distinct, seen[id(arrays[-1])] if call.has_out else None)
    code.add(f"if not ({' and '.join(wanted)}): return None")

    addresses = [f"{seen[id(array)]}_at" for array in arrays]
    unusual = []
    for each, address in zip(distinct, library.inspect([*distinct.values()])[1], strict=True):
        code.add(f"{each}_at = {library.write_address(code, each)}")
        unusual.append(f"{each}_at & 15 != {name(address & 15, 'misalignment')}")
    for slot, low, high, in_place in call.hazards:
        source, target = addresses[slot], addresses[-1]
        if not (in_place and source == target):
            overlap = f"{name(low, 'low')} < {source} - {target} < {name(high, 'high')}"
            unusual.append(f"{overlap} and {source} != {target}" if in_place else overlap)
    code.add(f"if {' or '.join(unusual)}: return None")
    return addresses


def write_shortcut(call: BoundCall, arrays: Sequence[Any], scalars: int) -> Shortcut | None:
    """For arrays just like these, with `out` last if the call has one."""
    library = call.library
    if call.on_copies or not library.has_shortcuts:
        return None
    code = FunctionWriter("inputs, out, scalars")
    name, values, results = code.name, _recognise(code, call, arrays), ["out"] * call.has_out
    for i, allocate in enumerate(call.allocators):
        library.write_allocation(code, f"y{i}", allocate)
        results.append(f"y{i}")
        values.append(f"y{i}_at")
    if scalars:
        values += [f"s{i}" for i in range(scalars)]
        code.add(f"{', '.join(values[-scalars:])}, = scalars")
    code.add(f"stream = {name(call.current_stream, 'current_stream')}()")
    if call.scratch_bytes:
        size = name(call.scratch_bytes, "size")
        code.add(f"scratch, owner = {name(call.allocate_scratch, 'allocate')}({size}, stream)")
        later = call.scratch_offsets[1:]
        values += ["scratch", *[f"scratch + {name(offset, 'offset')}" for offset in later]]
    call.driver.write_launches(code, call.launchers, [*values, "stream"])
    if call.has_out and library.after_write:
        code.add(f"{name(library.after_write, 'after_write')}((out,))")
    if call.unwrap:
        results[0] = f"{name(call.unwrap, 'unwrap')}({results[0]})"
    result = f"({', '.join(results)})"
    code.add(f"return {name(call.wrap, 'wrap')}({result})" if call.wrap else f"return {result}")
    return code.finish()
