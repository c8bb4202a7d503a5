"""A call prepared ahead of time."""

from collections.abc import Callable, Hashable
from typing import Any

from isaac_py.runtime.bound import BoundCall
from isaac_py.runtime.dispatch import FOREIGN_ARRAY, prepare, request_of
from isaac_py.runtime.planner import Request, common_library
from isaac_py.runtime.shortcut import Shortcut, write_shortcut


def _no_shortcut(inputs: tuple[Any, ...], out: Any, scalars: tuple[float, ...], /) -> Any:
    return None


def plan(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Callable[..., Any]:
    """Choose and compile the kernels of `function(*args, **kwargs)` now, without running them.

    The result is called like `function`, on arrays with the same shapes, strides, dtypes and
    device; others raise a ValueError. Keywords other than `out` default to those given here.
    """
    make_request = request_of(function)
    recipe, inputs, out, scalars = request = make_request(*args, **kwargs)
    call, arrays = prepare(request)
    library = common_library(recipe.names, inputs)
    inspect = library.inspect
    defaults = {name: value for name, value in kwargs.items() if name != "out"}
    calls: dict[Hashable, BoundCall] = {inspect(arrays)[0]: call}
    # The likeliest arrays, without and with `out`, are recognised sooner than by their key.
    shortcuts: list[Shortcut] = [_no_shortcut] * 2
    shortcuts[out is not None] = write_shortcut(call, arrays, len(scalars)) or _no_shortcut
    # Where the arguments are just the inputs, a call need not pass through `make_request`.
    direct = len(args) if list(map(id, args)) == list(map(id, inputs)) else -1

    def layout(array: Any, name: str) -> str:
        operand, place = library.describe(library.readable(array), name, False)
        return f"{operand.dtype} of shape {operand.shape} and strides {operand.strides} on {place}"

    layouts = {name: layout(x, name) for name, x in zip(recipe.names, inputs, strict=True)}
    if out is not None:
        layouts["out"] = layout(out, "out")

    def rebind(request: Request) -> Any:
        """Another alignment, or `out` for the first time, needs launches of its own."""
        other, inputs, out, scalars = request
        if other != recipe:
            raise ValueError("these options differ from the plan's; make another plan")
        named = dict(zip(recipe.names, inputs, strict=True)) | ({} if out is None else {"out": out})
        if common_library(list(named), list(named.values())) is not library:
            raise TypeError(f"this plan is for {library.name} arrays; make another plan")
        for name, array in named.items():
            if name in layouts and (found := layout(array, name)) != layouts[name]:
                raise ValueError(f"{name} is {found}, not {layouts[name]}; make another plan")
        call, arrays = prepare(request)
        key, addresses = inspect(arrays)
        if out is not None:
            layouts.setdefault("out", layout(out, "out"))
        calls[key] = call
        if shortcuts[out is not None] is _no_shortcut:
            shortcuts[out is not None] = write_shortcut(call, arrays, len(scalars)) or _no_shortcut
        return call.run(arrays, addresses, scalars)

    def planned(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        if kwargs or len(args) != direct:
            outs = {} if out is None else {"out": out}
            other, args, out, values = make_request(*args, **defaults | kwargs, **outs)
            if other != recipe:
                return rebind((other, args, out, values))
        else:
            values = scalars
        if (result := shortcuts[out is not None](args, out, values)) is not None:
            return result
        arrays = args if out is None else (*args, out)
        try:
            key, addresses = inspect(arrays)
            call = calls.get(key)
        except FOREIGN_ARRAY:
            call = None
        if call is None:
            return rebind((recipe, args, out, values))
        return call.run(arrays, addresses, values)

    return planned
