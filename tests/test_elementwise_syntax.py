"""The parser, fuzzed: it refuses with a ValueError, or gives C made only of known words."""

import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from isaac_py.ops.elementwise.formula import write_formula
from isaac_py.ops.elementwise.syntax import FUNCTIONS, MAX_CHARACTERS, MAX_TERMS, parse

pytestmark = pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")

SIGNS = ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<", "==", ">="]
TOKENS = [
    *SIGNS, *FUNCTIONS, *"()(),.~;[]{}'\"#\\\n\0 ", "**", "<<", "@", "a", "goto", "args", "é", "1",
    "2.5", "1e999", "1j", "0x1f", "9" * 30, "if", "else", "not", "and", "in", "is", "None",
]  # fmt: skip
C_WORD = re.compile(
    r"const|V|y|args|CONVERT|SPLAT|SELECT|TRUTH|INFINITE|[txs]\d+|[iuf](8|16|32|64)|\d+"
    r"|0x[01]\.[\da-f]+p[+-]\d+|fabs|fmod|rint|pow|"
    + "|".join(name.replace("arc", "a") for name in FUNCTIONS)
)
DTYPES = ["bool", "int8", "uint8", "int32", "uint64", "float16", "float32", "float64"]

well_formed = st.recursive(
    st.sampled_from(["a", "goto", "(a + 1)", "(goto * 2.5)"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from(SIGNS), inner)
        | st.builds("{}({})".format, st.sampled_from(["-", "~", "abs", "sqrt", "isnan"]), inner)
        | st.builds("where({}, {}, {})".format, inner, inner, inner)
    ),
    max_leaves=8,
)


@settings(max_examples=15 * settings().max_examples)
@given(st.text() | st.lists(st.sampled_from(TOKENS), max_size=9).map(" ".join) | well_formed)
def test_no_text_reaches_the_source(text):
    try:
        names = parse(text).names
    except ValueError as error:
        message = str(error)
    else:
        message = "expression"
        with suppress(TypeError):
            code = write_formula(text, tuple((name, "float32") for name in names)).code
            assert all(map(C_WORD.fullmatch, re.findall(r"0x[\w.]+[+-]\d+|\w+", code))), code
    assert "expression" in message
    assert "\n" not in message


@settings(max_examples=8 * settings().max_examples)
@given(well_formed, st.sampled_from(DTYPES), st.sampled_from(DTYPES))
def test_types_are_numpys(text, a, goto):
    arrays = {"a": a, "goto": goto}
    try:
        with np.errstate(all="ignore"):
            wanted = eval(
                text, vars(np).copy(), {n: np.ones(1, d) for n, d in arrays.items()}
            ).dtype
    except TypeError:
        with pytest.raises(TypeError):
            write_formula(text, tuple(arrays.items()))
    else:
        assert write_formula(text, tuple(arrays.items())).dtype == wanted


@pytest.mark.parametrize(
    "text",
    [
        *("", "a.b", "a[0]", "'a'", "a; b", "a, b", "f(a)", "abs(a, a)", "abs(x=a)"),
        *("a << 1", "a is b", "a in b", "lambda: 1", "(a := 1)", "a # b", "None"),
        *("abs(*a)", "abs(a)(a)", "1j", "..."),
        *("(" * 400 + "a" + ")" * 400, "-" * 999 + "a", "9" * 30, "a" * (MAX_CHARACTERS + 1)),
        "+".join("a" * MAX_TERMS),
    ],
    ids=lambda text: text[:12],
)  # fmt: skip
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="expression"):
        parse(text)
