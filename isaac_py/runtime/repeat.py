"""A way into a shortcut that skips reading the call's options. For `sum(x, axis=1)`, in effect:

    def function(args, kwargs):
        if len(args) != 1 or len(kwargs) != 1: return None
        v0 = args[0]
        v1 = kwargs.get("axis", absent)
        if v1 is not one: return None
        return shortcut((v0,), None, scalars)

A public function makes the same request of the same constants and like arrays.
"""

from collections.abc import Callable
from typing import Any

from isaac_py.core.function import FunctionWriter
from isaac_py.runtime.planner import Request
from isaac_py.runtime.shortcut import Shortcut

Repeat = Callable[[tuple[Any, ...], dict[str, Any]], Any]

_ABSENT = object()


def _is_constant(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, str, type)


def write_repeat(
    shortcut: Shortcut, request: Request, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Repeat | None:
    """None unless each argument is a constant, one of the request's arrays, or packed signs."""
    _, inputs, out, scalars = request
    code = FunctionWriter("args, kwargs")
    name = code.name
    code.add(f"if len(args) != {len(args)} or len(kwargs) != {len(kwargs)}: return None")
    given = {f"args[{i}]": value for i, value in enumerate(args)}
    for key, value in kwargs.items():
        given[f"kwargs.get({name(key, 'key')}, {name(_ABSENT, 'absent')})"] = value
    wanted, variables = {id(each) for each in (*inputs, out)}, {id(None): "None"}
    for i, (expression, value) in enumerate(given.items()):
        if _is_constant(value):
            code.add(f"if {expression} is not {name(value, 'constant')}: return None")
            continue
        code.add(f"v{i} = {expression}")
        if hasattr(value, "packing"):
            kind, packing = name(type(value), "kind"), name(value.packing, "packing")
            code.add(f"if type(v{i}) is not {kind} or v{i}.packing != {packing}: return None")
            code.add(f"v{i} = v{i}.words")
            value = value.words
        # An array that is given twice may have been read as a number once.
        if id(value) not in wanted or id(value) in variables:
            return None
        variables[id(value)] = f"v{i}"
    if not wanted <= variables.keys():
        return None
    arrays = "".join(f"{variables[id(each)]}, " for each in inputs)
    rest = f"{variables[id(out)]}, {name(scalars, 'scalars')}"
    code.add(f"return {name(shortcut, 'shortcut')}(({arrays}), {rest})")
    return code.finish()
