"""The public functions' shared path: look the call up, or prepare it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import wraps
from operator import is_
from typing import Any, ParamSpec

from isaac_py.runtime.bound import BoundCall, bind_call
from isaac_py.runtime.planner import Request, common_library, make_plan

MAX_PREPARED_CALLS = 4096

# What `inspect` raises on an array of another library, or on one with no plain memory.
FOREIGN_ARRAY = (AttributeError, TypeError, RuntimeError)

Parameters = ParamSpec("Parameters")

_prepared: OrderedDict[Hashable, BoundCall] = OrderedDict()
_inspectors: dict[type, Callable[..., Any]] = {}
_table_lock = threading.Lock()
requests: dict[Callable[..., Any], Callable[..., Request]] = {}


def operation(make_request: Callable[Parameters, Request]) -> Callable[Parameters, Any]:
    """Turns a function that describes a call into one that runs it, and that `plan` and
    `explain` accept."""

    @wraps(make_request)
    def function(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        recipe, inputs, out, scalars = request = make_request(*args, **kwargs)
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
            with _table_lock:
                _prepared[recipe, key] = call
                if len(_prepared) > MAX_PREPARED_CALLS:
                    _prepared.popitem(last=False)
        return call(arrays, addresses, scalars)

    requests[function] = make_request
    return function


def prepare(request: Request) -> tuple[BoundCall, tuple[Any, ...]]:
    """The bound call, and the arrays to give it: copies of any that kernels cannot address."""
    recipe, inputs, out, scalars = request
    outs = () if out is None else (out,)
    library = common_library((*recipe.names, "out"), inputs + outs)
    _inspectors[type(inputs[0])] = library.inspect
    inputs = tuple(map(library.readable, inputs))
    planner, place = make_plan((recipe, inputs, out, scalars), library)
    call = bind_call(planner, library, place, inputs[0])
    return call, inputs + outs


def request_of(function: Callable[..., Any]) -> Callable[..., Request]:
    if function not in requests:
        raise TypeError(f"{function!r} is not an isaac_py function; pass one such as isaac.matmul")
    return requests[function]


def forget_prepared_calls() -> None:
    with _table_lock:
        _prepared.clear()
