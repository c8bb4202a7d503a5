"""`elementwise`."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from isaac_py.core.operand import Operand, Shape
from isaac_py.ops import find_op
from isaac_py.ops.elementwise.operands import Named, Splitter, name_operands
from isaac_py.ops.elementwise.problem import as_elementwise
from isaac_py.ops.elementwise.walk import outermost_first
from isaac_py.runtime.dispatch import operation
from isaac_py.runtime.planner import Planner, Recipe, Request


def _shared_order(inputs: Sequence[Operand], shape: Shape) -> Shape:
    """The order of the axes, if the inputs that do not broadcast agree on one. A result in any
    other would have to be transposed."""
    long = [axis for axis, size in enumerate(shape) if size > 1]
    strides = (each.broadcast_strides(shape, "input") for each in inputs if len(long) > 1)
    orders = {tuple(outermost_first(long, s)) for s in strides if all(s[axis] for axis in long)}
    if len(orders) != 1 or 0 in shape:
        return ()
    turns = iter(orders.pop())
    return tuple([next(turns) if size > 1 else axis for axis, size in enumerate(shape)])


def prepare_elementwise(planner: Planner, named: Named) -> None:
    inputs = planner.inputs
    formula, shape = named.formula(planner), named.shape(inputs)
    if planner.out is not None and planner.out.shape != shape:
        # As in NumPy, the inputs may broadcast to a larger `out`.
        shape = planner.out.shape
        for name, operand in zip(named.arrays, inputs, strict=True):
            try:
                operand.broadcast_strides(shape, name)
            except ValueError:
                shape = named.shape(inputs)
                break
    _, out = planner.result(formula.dtype, shape, _shared_order(inputs, shape))
    planner.in_place = tuple(range(len(inputs)))
    if 0 not in shape:
        planner.solve(find_op("elementwise"), as_elementwise(formula, inputs, out))


@lru_cache(maxsize=1024)
def _recipe(text: str, names: tuple[str, ...], *kinds: type) -> tuple[Recipe, Splitter]:
    named, split = name_operands(text, names, kinds)
    return Recipe(prepare_elementwise, named.arrays, named), split


@operation
def elementwise(expression: str, /, *, out: Any = None, **operands: Any) -> Request:
    """Evaluate `expression`, such as "alpha * x + y", in one pass over the arrays that it names.

    Operands are passed by keyword, and are arrays, which broadcast, or scalars. Types follow
    NumPy's rules. A new value for a scalar compiles nothing. `out` may be one of the inputs.
    """
    recipe, split = _recipe(expression, tuple(operands), *map(type, operands.values()))
    arrays, scalars = split(operands)
    return recipe, arrays, out, scalars
