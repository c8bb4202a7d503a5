"""Sorts the keyword arguments of an expression into arrays and scalars."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import Operand, Shape
from isaac_py.ops.elementwise.formula import Formula, write_formula
from isaac_py.ops.elementwise.syntax import checked_number, parse
from isaac_py.runtime.planner import Planner

MAX_ARRAYS = 8
MAX_SCALARS = 16


class Named(NamedTuple):
    """An expression, and what its names stand for."""

    text: str
    arrays: tuple[str, ...]
    scalars: tuple[tuple[str, str], ...] = ()  # with their dtypes

    def formula(self, planner: Planner, dtypes: Sequence[str] = ()) -> Formula:
        """`dtypes` are those that the arrays count as, by default their own."""
        arrays = tuple(zip(self.arrays, dtypes or [x.dtype for x in planner.inputs], strict=True))
        return write_formula(self.text, arrays, self.scalars, planner.device.has_float64)

    def shape(self, inputs: Sequence[Operand]) -> Shape:
        shapes = {each.shape for each in inputs}
        try:
            return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
        except ValueError:
            found = ", ".join(f"{n} {x.shape}" for n, x in zip(self.arrays, inputs, strict=True))
            raise ValueError(f"{found} do not broadcast; make each axis equal or 1") from None


Splitter = Callable[[dict[str, Any]], tuple[tuple[Any, ...], tuple[Any, ...]]]


def _scalar_dtype(name: str, kind: type) -> str | None:
    if issubclass(kind, np.generic | complex):
        if (dtype := np.dtype(kind).name) not in ITEMSIZE:
            raise TypeError(f"{name} is a {dtype} scalar; pass a real number")
        return dtype
    return next((each.__name__ for each in (bool, int, float) if issubclass(kind, each)), None)


def _integer(name: str, value: Any) -> int:
    # A uint64 travels as the int64 with the same bits.
    return int(
        value.view(np.int64) if type(value) is np.uint64 else checked_number(int(value), name)
    )


def name_operands(
    text: str, names: tuple[str, ...], kinds: tuple[type, ...]
) -> tuple[Named, Splitter]:
    """Also a function that takes such keyword arguments to their arrays and their scalars."""
    if not isinstance(text, str):
        raise TypeError(
            f"expression is of type {type(text).__name__}; pass a string such as 'a + b'"
        )
    used = parse(text).names
    if missing := [name for name in used if name not in names]:
        raise TypeError(f"expression uses {missing[0]}; pass it by keyword, as {missing[0]}=...")
    if unused := [name for name in names if name not in used]:
        raise TypeError(f"expression does not use {unused[0]}; remove that argument")
    dtypes = {name: _scalar_dtype(name, kind) for name, kind in zip(names, kinds, strict=True)}
    arrays = tuple(name for name in used if not dtypes[name])
    scalars = tuple((name, dtype) for name in used if (dtype := dtypes[name]))
    if not arrays:
        raise TypeError("expression has no array; pass at least one of its operands as an array")
    if len(arrays) > MAX_ARRAYS or len(scalars) > MAX_SCALARS:
        raise ValueError(
            f"expression has {len(arrays)} arrays and {len(scalars)} scalars; "
            f"split it into calls of at most {MAX_ARRAYS} and {MAX_SCALARS}"
        )
    # An itemgetter of one key would give no tuple.
    pick = itemgetter(*arrays) if len(arrays) > 1 else lambda operands: (operands[arrays[0]],)
    casts: list[tuple[str, Callable[[Any], Any]]] = [
        (name, float if "float" in dtype else partial(_integer, name)) for name, dtype in scalars
    ]

    def split(operands: dict[str, Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        numbers: tuple[Any, ...] = ()
        for name, cast in casts:
            numbers += (cast(operands[name]),)
        return pick(operands), numbers

    return Named(text, arrays, scalars), split
