"""Parses an expression into a list of listed operations. None of its text goes any further."""

import ast
import re
from functools import lru_cache
from typing import NamedTuple

MAX_CHARACTERS = 1000
MAX_TERMS = 128  # names, numbers and operations

# The names are NumPy's, whose type rules they follow.
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power",
    ast.UAdd: "positive", ast.USub: "negative", ast.Invert: "invert",
    ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor",
    ast.And: "logical_and", ast.Or: "logical_or", ast.Not: "logical_not",
    ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal",
    ast.Eq: "equal", ast.NotEq: "not_equal",
}  # fmt: skip
MATH_FUNCTIONS = (
    "sqrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf",
    "sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan",
)  # fmt: skip
# How many arguments each takes.
FUNCTIONS = {
    **dict.fromkeys(MATH_FUNCTIONS, 1),
    **dict.fromkeys(("abs", "floor", "ceil", "isnan", "isinf", "isfinite"), 1),
    **dict.fromkeys(("maximum", "minimum", "arctan2", "hypot"), 2),
    "where": 3,
}
_ALIASES = {"max": "maximum", "min": "minimum"}


class Term(NamedTuple):
    """An operation on earlier terms; or "name" or "number", with its `leaf`."""

    operation: str
    arguments: tuple[int, ...] = ()
    leaf: str | int | float = 0


class Expression(NamedTuple):
    terms: tuple[Term, ...]  # the last is the result
    names: tuple[str, ...]


@lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    if len(text) > MAX_CHARACTERS:
        raise ValueError(f"expression has {len(text)} characters; keep it to {MAX_CHARACTERS}")
    if stray := re.search(r"[^\w\s.+\-*/%<>=!&|^~(),]", text, re.ASCII):
        raise ValueError(f"expression contains {stray[0]!a}; remove it")
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval")
    except (SyntaxError, RecursionError, MemoryError):
        raise ValueError(f"expression {text[:80]!r} does not parse; write it as Python") from None
    if sum(isinstance(node, ast.expr) for node in ast.walk(tree)) > MAX_TERMS:
        raise ValueError(f"expression has over {MAX_TERMS} terms; split it into several calls")
    terms: list[Term] = []
    _flatten(tree.body, terms)
    names = dict.fromkeys(str(term.leaf) for term in terms if term.operation == "name")
    return Expression(tuple(terms), tuple(names))


def _flatten(node: ast.expr, terms: list[Term]) -> int:
    """Appends the terms of `node`, and returns the number of the last."""

    def add(operation: str, *arguments: int, leaf: str | int | float = 0) -> int:
        terms.append(Term(operation, arguments, leaf))
        return len(terms) - 1

    def each(*nodes: ast.expr) -> list[int]:
        return [_flatten(child, terms) for child in nodes]

    def chain(operation: str, result: int, *others: int) -> int:
        for other in others:
            result = add(operation, result, other)
        return result

    match node:
        case ast.Name(name):
            return add("name", leaf=name)
        case ast.Constant(int() | float() as number):
            return add("number", leaf=checked_number(number, "a number in expression"))
        case ast.UnaryOp(operator, operand):
            return add(_OPERATORS[type(operator)], *each(operand))
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return add(_OPERATORS[type(operator)], *each(left, right))
        case ast.BoolOp(operator, values):
            return chain(_OPERATORS[type(operator)], *each(*values))
        case ast.Compare(left, signs, rights) if all(type(sign) in _OPERATORS for sign in signs):
            sides = each(left, *rights)
            tests = [add(_OPERATORS[type(sign)], *sides[i : i + 2]) for i, sign in enumerate(signs)]
            return chain("logical_and", *tests)
        case ast.IfExp(test, chosen, otherwise):
            return add("where", *each(test, chosen, otherwise))
        case ast.Call(ast.Name(name), arguments, []):
            function = _ALIASES.get(name, name)
            if function not in FUNCTIONS:
                raise ValueError(f"expression calls {name}; choose from {', '.join(FUNCTIONS)}")
            if len(arguments) != FUNCTIONS[function]:
                raise ValueError(
                    f"expression gives {name} {len(arguments)} arguments; "
                    f"give it {FUNCTIONS[function]}"
                )
            return add(function, *each(*arguments))
    raise ValueError(
        f"expression contains {ast.unparse(node)[:80]!r}; use only arithmetic, comparisons "
        "and the listed functions"
    )


def checked_number(number: int | float, name: str) -> int | float:
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise ValueError(f"{name} does not fit in int64; write it as a float")
    return number
