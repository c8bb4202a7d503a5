"""Gives an expression's terms their types, by NumPy's rules, and writes them as C.

The C uses the macros of templates/elementwise/lanes.h, so it serves scalars and vectors alike.
"""

import math
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from isaac_py.core.dtypes import C_TYPE, ITEMSIZE, promote, wide
from isaac_py.ops.elementwise.syntax import MATH_FUNCTIONS, Term, parse

# Python's own numbers are weak: they take the precision of the array that they meet.
WEAK = {"int": int, "float": float}
MAX_INTEGER_POWER = 64
_MAX_MULTIPLIED_FLOAT_POWER = 4

_COMPARISONS = {
    "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=",
    "equal": "==", "not_equal": "!=",
}  # fmt: skip
# In these, $ is the type in which the operation is done, and # its unsigned twin.
_ANY = {
    "positive": "{0}",
    "maximum": "SELECT($, ({0} > {1}) | ({0} != {0}), {0}, {1})",
    "minimum": "SELECT($, ({0} < {1}) | ({0} != {0}), {0}, {1})",
    **{name: f"TRUTH({{0}} {sign} {{1}})" for name, sign in _COMPARISONS.items()},
}
_FLOAT = {
    **_ANY,
    **{name: name.replace("arc", "a") + "({0})" for name in (*MATH_FUNCTIONS, "floor", "ceil")},
    "add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}", "divide": "{0} / {1}",
    "negative": "-{0}", "abs": "fabs({0})", "power": "pow({0}, {1})",
    "arctan2": "atan2({0}, {1})", "hypot": "hypot({0}, {1})",
    "isnan": "TRUTH({0} != {0})",
    "isinf": "TRUTH(fabs({0}) == SPLAT($, INFINITE))",
    "isfinite": "TRUTH(fabs({0}) < SPLAT($, INFINITE))",
}  # fmt: skip
_INTEGER = {
    **_ANY,
    **{
        name: f"CONVERT($, CONVERT(#, {{0}}) {sign} CONVERT(#, {{1}}))"
        for name, sign in (("add", "+"), ("subtract", "-"), ("multiply", "*"))
    },
    "negative": "CONVERT($, -CONVERT(#, {0}))",
    "abs": "SELECT($, {0} < SPLAT($, 0), CONVERT($, -CONVERT(#, {0})), {0})",
    "bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}", "floor": "{0}", "ceil": "{0}",
    "isnan": "SPLAT(i32, 0)", "isinf": "SPLAT(i32, 0)", "isfinite": "SPLAT(i32, 1)",
}  # fmt: skip
_BOOL = {
    **_INTEGER,
    "add": "{0} | {1}", "logical_or": "{0} | {1}", "logical_and": "{0} & {1}",
    "invert": "{0} ^ 1", "logical_not": "{0} ^ 1",
}  # fmt: skip


class Formula(NamedTuple):
    """C that reads the values x0, x1, ... and the scalars args->s0, ..., and declares y."""

    code: str
    dtype: str  # of y, which is held in `wide(dtype)`
    scalars: tuple[str, ...] = ()  # the dtypes in which they are passed


class _Value(NamedTuple):
    name: str
    dtype: str  # or a key of WEAK


class _Writer:
    def __init__(self, has_float64: bool) -> None:
        self.statements: list[str] = []
        self._defaults = {"int": "int64", "float": "float64" if has_float64 else "float32"}
        self._has_float64 = has_float64

    def strong(self, dtype: str) -> str:
        return self._defaults.get(dtype, dtype)

    def declare(self, dtype: str, pattern: str, *values: _Value, within: str = "") -> _Value:
        """A new variable. The operation is done in `within`, by default the result's type."""
        if dtype == "float64" and not self._has_float64:
            raise TypeError("the expression needs float64, which this device lacks; use float32")
        held, inner = (C_TYPE[wide(self.strong(each))] for each in (dtype, within or dtype))
        text = pattern.replace("$", inner).replace("#", f"u{inner[1:]}")
        text = text.format(*(value.name for value in values))
        if "int" in dtype and ITEMSIZE[self.strong(dtype)] < 4:
            text = f"CONVERT({held}, CONVERT({C_TYPE[dtype]}, {text}))"  # wraps, as in NumPy
        name = f"t{len(self.statements)}"
        self.statements.append(f"const V({held}) {name} = {text};")
        return _Value(name, dtype)

    def number(self, number: int | float) -> _Value:
        if isinstance(number, int):
            dtype = "bool" if isinstance(number, bool) else "int"
            return self.declare(dtype, f"SPLAT($, {number:d})")
        text = number.hex() + "f" * (not self._has_float64)
        return self.declare("float", f"SPLAT($, {text if math.isfinite(number) else 'INFINITE'})")

    def narrow(self, scalar: _Value) -> bool:
        """Holds a Python float in float32, if each of its uses would round it to that anyway."""
        declaration, *uses = filter(re.compile(rf"\b{scalar.name}\b").search, self.statements)
        if scalar.dtype != "float" or not all(f"= CONVERT(f32, {scalar.name});" in x for x in uses):
            return False
        self.statements[self.statements.index(declaration)] = declaration.replace("f64", "f32")
        return True

    def cast(self, value: _Value, dtype: str) -> _Value:
        if value.dtype == dtype:
            return value
        if dtype == "bool":
            return self.declare(dtype, "TRUTH({0} != SPLAT($, 0))", value, within=value.dtype)
        return self.declare(dtype, "CONVERT($, {0})", value)

    def _resolve(self, operation: str, dtypes: list[str]) -> list[str]:
        """The dtypes that the arguments are cast to, then the result's."""
        if operation.startswith("logical"):
            return ["bool"] * (len(dtypes) + 1)
        if operation == "where":
            return ["bool", *self._resolve("maximum", dtypes[1:])]
        if operation in _COMPARISONS and not any("float" in dtype for dtype in dtypes):
            dtypes = [self.strong(dtype) for dtype in dtypes]  # 300 is not 44, even beside int8
        given = [WEAK.get(each) or np.dtype(each.replace("bfloat", "float")) for each in dtypes]
        try:
            ufunc = getattr(np, "exp" if operation == "erf" else operation)
            found = [each.name for each in ufunc.resolve_dtypes((*given, None))]
        except TypeError:
            raise TypeError(
                f"expression has no {operation} of {' and '.join(dtypes)}; convert the operands"
            ) from None
        if all(dtype in WEAK for dtype in dtypes):
            return [{"int64": "int", "float64": "float"}.get(each, each) for each in found]
        halves = [dtype for dtype in dtypes if dtype in ("float16", "bfloat16")] or ["float16"]
        return [promote(*halves) if each == "float16" else each for each in found]

    def apply(self, operation: str, *values: _Value, literal: object = None) -> _Value:
        """`literal` is the last argument, where that is written as a number."""
        *dtypes, result = self._resolve(operation, [value.dtype for value in values])
        values = tuple(map(self.cast, values, dtypes))
        dtype, real = dtypes[-1], "float" in dtypes[-1]
        if operation == "where":
            return self.declare(result, "SELECT($, {0} != SPLAT(i32, 0), {1}, {2})", *values)
        if operation in ("floor_divide", "remainder"):
            return (self._float_divmod if real else self._divmod)(*values)[operation == "remainder"]
        if operation == "power":
            limit = _MAX_MULTIPLIED_FLOAT_POWER if real else MAX_INTEGER_POWER
            if literal in range(limit + 1):
                return self._power(values[0], range(limit + 1).index(literal))  # type: ignore[arg-type]
            if not real:
                raise TypeError(
                    "expression raises an integer to a power that is not written as a number "
                    f"from 0 to {MAX_INTEGER_POWER}; make one side a float"
                )
        if set(dtypes) == {"int64", "uint64"}:
            return self._compare_across_signs(operation, *values)
        table = _FLOAT if real else _BOOL if dtype == "bool" else _INTEGER
        return self.declare(result, table[operation], *values, within=dtype)

    def _power(self, base: _Value, exponent: int) -> _Value:
        if exponent < 2:
            return base if exponent else self.declare(base.dtype, "SPLAT($, 1)")
        root = self._power(base, exponent // 2)
        square = self.apply("multiply", root, root)
        return self.apply("multiply", square, base) if exponent % 2 else square

    def _compare_across_signs(self, operation: str, a: _Value, b: _Value) -> _Value:
        signed, sides = (a, (-1, 0)) if a.dtype == "int64" else (b, (0, -1))
        unsigned = self.apply(operation, self.cast(a, "uint64"), self.cast(b, "uint64"))
        if_negative = int(getattr(np, operation)(*sides))
        pattern = f"SELECT($, {{0}} < SPLAT(i64, 0), SPLAT($, {if_negative}), {{1}})"
        return self.declare("bool", pattern, signed, unsigned)

    def _floored(self, quotient: _Value, rest: _Value, b: _Value) -> tuple[_Value, _Value]:
        """From C's division, which rounds towards zero, to Python's."""
        wrong = "({1} != SPLAT($, 0)) & (({1} < SPLAT($, 0)) != ({2} < SPLAT($, 0)))"
        patterns = (
            f"SELECT($, {wrong}, {{0}} - SPLAT($, 1), {{0}})",
            f"SELECT($, {wrong}, {{1}} + {{2}}, {{1}})",
        )
        quotient, rest = (self.declare(b.dtype, each, quotient, rest, b) for each in patterns)
        return quotient, rest

    def _divmod(self, a: _Value, b: _Value) -> tuple[_Value, _Value]:
        # Dividing by 0, or the lowest integer by -1, would trap on a CPU. NumPy gives 0 and -a.
        trap = "({0} == SPLAT($, 0)) | (({0} < SPLAT($, 0)) & ({0} == SPLAT($, -1)))"
        safe = self.declare(b.dtype, f"SELECT($, {trap}, SPLAT($, 1), {{0}})", b)
        pattern = "SELECT($, {1} == {2}, {0} / {2}, {3})"
        quotient = self.declare(b.dtype, pattern, a, b, safe, self.apply("multiply", a, b))
        return self._floored(quotient, self.declare(b.dtype, "{0} % {1}", a, safe), safe)

    def _float_divmod(self, a: _Value, b: _Value) -> tuple[_Value, _Value]:
        rest = self.declare(b.dtype, "fmod({0}, {1})", a, b)
        pattern = "SELECT($, {1} == SPLAT($, 0), {0} / {1}, rint(({0} - {2}) / {1}))"
        return self._floored(self.declare(b.dtype, pattern, a, b, rest), rest, b)


@lru_cache(maxsize=1024)
def write_formula(
    text: str,
    arrays: tuple[tuple[str, str], ...],
    scalars: tuple[tuple[str, str], ...] = (),
    has_float64: bool = True,
) -> Formula:
    """`arrays` and `scalars` are names with their dtypes, in the order of their slots."""
    writer = _Writer(has_float64)
    named = {name: writer.declare(dtype, f"x{i}") for i, (name, dtype) in enumerate(arrays)}
    for i, (name, dtype) in enumerate(scalars):
        named[name] = writer.declare(dtype, f"SPLAT($, args->s{i})")
    terms = parse(text).terms
    values: list[_Value] = []
    for operation, arguments, leaf in terms:
        if isinstance(leaf, str):
            values.append(named[leaf])
        elif operation == "number":
            values.append(writer.number(leaf))
        else:
            last: Term = terms[arguments[-1]]
            literal = last.leaf if last.operation == "number" else None
            values.append(writer.apply(operation, *(values[i] for i in arguments), literal=literal))
    dtype = writer.strong(values[-1].dtype)
    writer.statements.append(f"const V({C_TYPE[wide(dtype)]}) y = {values[-1].name};")
    passed = tuple(
        "float32"
        if writer.narrow(named[name])
        else writer.strong("float" if "float" in kind else "int")
        for name, kind in scalars
    )
    return Formula(" ".join(writer.statements), dtype, passed)
