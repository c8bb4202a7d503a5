"""The public functions' shared path: look the call up, or prepare it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from operator import is_
from typing import Any

from isaac_py.runtime.bound import BoundCall
from isaac_py.runtime.planner import Request, common_library, make_plan
from isaac_py.runtime.repeat import Repeat, write_repeat
from isaac_py.runtime.shortcut import Shortcut, write_shortcut

MAX_PREPARED_CALLS = 4096
# A shortcut costs a few calls' time to write, so a call has to recur to get one. It may be pushed
# out by others that begin with the same shape, and is then written again at this interval.
USES_BEFORE_SHORTCUT, _REWRITE_INTERVAL = 3, 128
_SHORTCUTS_A_SHAPE, _REPEATS_A_SHAPE = 6, 3

# What `inspect` raises on an array of another library, or on one with no plain memory.
FOREIGN_ARRAY = (AttributeError, TypeError, RuntimeError)


_tables: list[OrderedDict[Hashable, Any]] = []


def new_table() -> OrderedDict[Hashable, Any]:
    """One that `remember` keeps within bounds, and `forget_prepared_calls` empties."""
    _tables.append(OrderedDict())
    return _tables[-1]


_prepared: OrderedDict[Hashable, BoundCall] = new_table()
# By recipe and the shape of the first array, which is far cheaper to fetch than a call's key.
_shortcuts: OrderedDict[Hashable, tuple[Shortcut, ...]] = new_table()
_inspectors: dict[type, Callable[..., Any]] = {}
_table_lock = threading.Lock()
requests: dict[Callable[..., Any], Callable[..., Request]] = {}


def operation[**Parameters](
    make_request: Callable[Parameters, Request],
) -> Callable[Parameters, Any]:
    """Turns a function that describes a call into one that runs it, and that `plan` and
    `explain` accept."""
    # By the first argument's shape, or by that argument if it is no array.
    repeats: OrderedDict[Hashable, tuple[Repeat, ...]] = new_table()

    @wraps(make_request)
    def function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        try:
            hint = getattr(getattr(args[0], "words", args[0]), "shape", args[0])
            alike = repeats.get(hint, ())
        except (IndexError, *FOREIGN_ARRAY):
            hint, alike = None, ()
        for repeat in alike:
            if (result := repeat(args, kwargs)) is not None:
                return result
        recipe, inputs, out, scalars = request = make_request(*args, **kwargs)
        try:
            shortcuts = _shortcuts.get((recipe, inputs[0].shape), ())
        except FOREIGN_ARRAY:
            shortcuts = ()
        for shortcut in shortcuts:
            if (result := shortcut(inputs, out, scalars)) is not None:
                return result
        result, written = _run_by_key(request)
        if written and hint is not None and (new := write_repeat(written, request, args, kwargs)):
            remember(repeats, hint, (new, *alike)[:_REPEATS_A_SHAPE])
        return result

    requests[function] = make_request
    return function


def remember(table: OrderedDict[Hashable, Any], key: Hashable, value: Any) -> None:
    with _table_lock:
        table[key] = value
        if len(table) > MAX_PREPARED_CALLS:
            table.popitem(last=False)


def _run_by_key(request: Request) -> tuple[Any, Shortcut | None]:
    """The result, and any shortcut that was written on the way."""
    recipe, inputs, out, scalars = request
    arrays = inputs if out is None else (*inputs, out)
    try:
        key, addresses = _inspectors[type(inputs[0])](arrays)
        call = _prepared.get((recipe, key))
    except (KeyError, *FOREIGN_ARRAY):
        call = key = None
    if call is None:
        call, usable = prepare(request)
        if key is None or not all(map(is_, usable, arrays)):
            arrays = usable
            key, addresses = _inspectors[type(inputs[0])](arrays)
        remember(_prepared, (recipe, key), call)
    call.uses += 1
    shortcut = None
    if call.uses % _REWRITE_INTERVAL == USES_BEFORE_SHORTCUT and (
        shortcut := write_shortcut(call, arrays, len(scalars))
    ):
        hint = recipe, inputs[0].shape
        remember(_shortcuts, hint, (shortcut, *_shortcuts.get(hint, ()))[:_SHORTCUTS_A_SHAPE])
    return call.run(arrays, addresses, scalars), shortcut


def prepare(request: Request) -> tuple[BoundCall, tuple[Any, ...]]:
    """The bound call, and the arrays to give it: copies of any that kernels cannot address."""
    recipe, inputs, out, scalars = request
    outs = () if out is None else (out,)
    library = common_library((*recipe.names, "out"), inputs + outs)
    _inspectors[type(inputs[0])] = library.inspect
    inputs = tuple(map(library.readable, inputs))
    planner, place = make_plan((recipe, inputs, out, scalars), library)
    return BoundCall(planner, library, place, inputs[0]), inputs + outs


def request_of(function: Callable[..., Any]) -> Callable[..., Request]:
    if function not in requests:
        raise TypeError(f"{function!r} is not an isaac_py function; pass one such as isaac.matmul")
    return requests[function]


def forget_prepared_calls() -> None:
    with _table_lock:
        for table in _tables:
            table.clear()
