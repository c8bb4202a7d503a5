"""Expressions: every family on awkward layouts, every operation against NumPy, and BLAS."""

import math
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import isaac_py as isaac
from isaac_py import blas
from isaac_py.ops.elementwise.op import OP
from isaac_py.ops.elementwise.syntax import FUNCTIONS, MATH_FUNCTIONS
from isaac_py.runtime.dispatch import forget_prepared_calls
from isaac_py.runtime.planner import Planner
from tests.support import devices_for_kernels, families, forcing, label, needs_cpu, random
from tests.views import views

NUMPY = {name: getattr(np, name, None) for name in FUNCTIONS}
NUMPY["erf"] = np.vectorize(math.erf, otypes=[np.float32])
INTEGER_OPERATIONS = [
    *(f"a {sign} b" for sign in ("+", "-", "*", "//", "%", "&", "|", "^", "<", ">=", "==")),
    *("-a", "~a", "abs(a)", "a**3", "maximum(a, b)", "where(a > 3, a, b)", "a < 300", "a > -1"),
]
FLOAT_OPERATIONS = [
    *(f"a {sign} b" for sign in ("+", "/", "//", "%", "**", "<=", "!=")),
    *(f"{name}(a)" for name in (*MATH_FUNCTIONS, "abs", "floor", "ceil")),
    *("isnan(a)", "isinf(a)", "isfinite(a)"),
    *(f"{name}(a, b)" for name in ("maximum", "minimum", "arctan2", "hypot")),
    *("a**2", "a**0", "a**-1", "-a * 1e999"),
]  # fmt: skip
DEVICES = [each for each in devices_for_kernels() if each.kind == "gpu" or each.index == 0]


def on(device):
    return forcing(OP.starters(device, "float32")[0])


def each_operation(operations, a, b):
    """One row for each, from a few kernels that select among them, since compiling is slow."""
    rows = []
    for start in range(0, len(operations), 8):
        *others, text = some = operations[start : start + 8]
        for number, other in enumerate(others):
            text = f"where(row == {number}, {other}, {text})"
        row = np.arange(len(some), dtype=np.int8)[:, None]
        operands = {"a": a, "b": b} if "b" in text.replace("abs", "") else {"a": a}
        with np.errstate(all="ignore"):
            wanted = eval(text, NUMPY, {"row": row, **operands})
        rows.append((some, isaac.elementwise(text, row=row, **operands), wanted))
    return rows


def pairs(values, dtype):
    return (each.ravel() for each in np.meshgrid(*[np.array(values, dtype)] * 2))


@pytest.mark.parametrize(
    "kernels",
    [e for e in families(OP, ["float32"]) if e.values[0][0].device in DEVICES],
)
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_any_views(kernels, data):
    x = data.draw(views("float32"))
    y = data.draw(views("float16", x.shape[data.draw(st.integers(0, x.ndim - 1)) :]))
    out = np.zeros(x.shape, np.float32, order=data.draw(st.sampled_from("CF")))
    with forcing(kernels[-1]):
        np.testing.assert_array_equal(isaac.elementwise("x - y", x=x, y=y, out=out), x - y)


@pytest.mark.parametrize(
    "kernels", [e for e in families(OP, ["float32"]) if e.values[0][0].family == "patches"]
)
@given(data=st.data())
def test_patches_of_any_proportions_in_place(kernels, data):
    short = data.draw(st.one_of(st.integers(2, 20), st.integers(2, 300)))
    rows, columns = data.draw(st.permutations([short, data.draw(st.integers(260, 1500))]))
    x, y = random((2, columns, rows)).transpose(0, 2, 1), random((2, rows, columns), seed=1).copy()
    wanted = x - y
    with forcing(data.draw(st.sampled_from(kernels))):
        np.testing.assert_array_equal(isaac.elementwise("x - y", x=x, y=y, out=y), wanted)


@pytest.mark.parametrize("device", DEVICES, ids=label)
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
def test_integer_operations_match_numpy(device, dtype):
    limits = np.iinfo(dtype)
    values = [limits.min, limits.max, 0, 1, 2, 7, 100, *([-1, -7] if limits.min else [])]
    with on(device):
        for operations, found, wanted in each_operation(INTEGER_OPERATIONS, *pairs(values, dtype)):
            np.testing.assert_array_equal(found, wanted, str(operations), strict=True)


@pytest.mark.parametrize("device", DEVICES, ids=label)
def test_float_operations_match_numpy(device):
    values = [0, 0.25, -0.75, 1, -2, 7.5, 30, math.inf, -math.inf, math.nan]
    with on(device):
        for operations, found, wanted in each_operation(FLOAT_OPERATIONS, *pairs(values, "f4")):
            np.testing.assert_allclose(found, wanted, 3e-6, err_msg=str(operations), strict=True)


@needs_cpu
@pytest.mark.parametrize(
    ("text", "a", "b"),
    [
        ("a / b + 1", "int16", "uint8"),
        ("a * 2.5 + b", "float16", "int8"),
        ("a < b", "int64", "uint64"),
        ("(a + b) ^ ~a * b", "bool", "bool"),
        ("a - b", "uint32", "int8"),
    ],
)
def test_mixed_types_follow_numpy(text, a, b):
    operands = {"a": random((99,), a), "b": random((99,), b, seed=1)}
    with np.errstate(all="ignore"):
        wanted = eval(text, {}, operands)
    found = isaac.elementwise(text, **operands)
    assert found.dtype == wanted.dtype
    np.testing.assert_allclose(found, wanted, *[4e-3 if a == "float16" else 0] * 2)


@needs_cpu
def test_pythons_own_conditions_work_on_each_element():
    x = np.arange(-4, 9, dtype=np.float32)
    found = isaac.elementwise("max(x, 2) if 0 < x <= 3 or not x + 4 else -1", x=x)
    assert found.tolist() == [max(v, 2) if 0 < v <= 3 or not v + 4 else -1 for v in x]


@needs_cpu
def test_scalars_are_weak_unless_numpy_typed_them():
    x = np.ones(3, np.float32)
    for scalar in (2, 0.1, True, np.float64(0.1), np.uint64(2**63 + 2**40)):
        np.testing.assert_array_equal(
            isaac.elementwise("s * x", s=scalar, x=x), scalar * x, strict=True
        )
    assert isaac.elementwise("x + s", x=np.zeros(1, int), s=2**62 + 1) == 2**62 + 1


def test_a_new_scalar_prepares_nothing(library):
    x = random((1001,))
    on_device = library.put(x)
    isaac.elementwise("s * x", s=1.0, x=on_device)
    with mock.patch("isaac_py.runtime.dispatch.prepare", side_effect=AssertionError):
        np.testing.assert_array_equal(
            library.get(isaac.elementwise("s * x", s=3.0, x=on_device)), 3 * x
        )


def test_out_may_overlap_an_input(library):
    x = random((200_001,))
    on_device = library.put(x)
    isaac.elementwise("-x", x=on_device[:-1], out=on_device[1:])
    np.testing.assert_array_equal(library.get(on_device)[1:], -x[:-1])


def test_bfloat16_empty_and_0d_arrays(library):
    x = random((77,), "bfloat16")
    found = library.get(isaac.elementwise("x * x", x=library.put(x)))
    assert found.tobytes() == (x * x).tobytes()
    assert library.get(isaac.elementwise("-x", x=library.put(np.zeros((0, 3))))).shape == (0, 3)
    assert library.get(isaac.elementwise("-x", x=library.put(np.float32(2)))) == -2


def test_blas(library):
    a, b, x, y = random((30, 20)), random((20, 20)), random((20,)), random((30,))
    z = y[::-1].copy()
    cases = [
        (blas.axpy, (2.0, z, y), 2 * z + y),
        (blas.scal, (np.float64(3), x), 3 * x),
        (blas.copy, (z, y), z),
        (blas.dot, (z, y), z @ y),
        (blas.asum, (x,), np.abs(x).sum()),
        (blas.nrm2, (x,), np.linalg.norm(x)),
        (blas.iamax, (x,), np.abs(x).argmax()),
        (blas.gemv, (2.0, a, x, -1.0, y), 2 * a @ x - y),
        (blas.ger, (0.5, y, x, a), 0.5 * np.outer(y, x) + a),
        (blas.gemm, (2.0, a, b, 0.0, np.full_like(a, np.nan)), 2 * a @ b),
    ]
    for routine, arguments, wanted in cases:
        placed = [library.put(each) if np.ndim(each) else each for each in arguments]
        found = routine(*placed)
        np.testing.assert_allclose(library.get(found), wanted, 1e-5, 1e-5, err_msg=routine.__name__)
        assert found is placed[-1] or not np.ndim(wanted)


@needs_cpu
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: isaac.elementwise("x + y", x=x), TypeError, "uses y"),
        (lambda x: isaac.elementwise("x", x=x, y=x), TypeError, "does not use y"),
        (lambda x: isaac.elementwise("x", x=1.0), TypeError, "no array"),
        (lambda x: isaac.elementwise(abs, x=x), TypeError, "pass a string"),
        (lambda x: isaac.elementwise("x * s", x=x, s=1j), TypeError, "s is a complex128"),
        (lambda x: isaac.elementwise("x * s", x=x, s="2"), TypeError, "s is of type str"),
        (lambda x: isaac.elementwise("x * s", x=x, s=2**64), ValueError, "s does not fit"),
        (lambda x: isaac.elementwise("x + y", x=x, y=x.T), ValueError, "do not broadcast"),
        (lambda x: isaac.elementwise("x & x", x=x), TypeError, "no bitwise_and of float32"),
        (lambda x: isaac.elementwise("x ** x", x=x.astype(int)), TypeError, "make one side"),
        (lambda x: isaac.elementwise("x", x=x, out=x[0]), ValueError, "out has shape"),
        (
            lambda x: isaac.elementwise("+".join("abcdefghi"), **dict.fromkeys("abcdefghi", x)),
            ValueError,
            "at most 8",
        ),
        (lambda x: blas.gemv(1.0, x, x, 0.0, x[0]), ValueError, "x is not 1-dimensional"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(random((3, 4)))


@pytest.mark.parametrize("shape", [(2, 5, 1, 3), (4, 300, 1, 1800)], ids=["small", "pooled"])
def test_a_new_result_has_the_order_that_its_inputs_share(library, shape):
    x, y = (random(shape, seed=seed).transpose(0, 3, 2, 1) for seed in range(2))
    bias, in_c_order = random((shape[-1], 1, 1)), y.copy()
    keeps_order = not library.name.startswith("pyopencl")
    for other, like in (y, x if keeps_order else in_c_order), (in_c_order, in_c_order):
        operands = {"x": library.put(x), "y": library.put(other), "b": library.put(bias)}
        for _ in range(5):  # through the shortcut too
            result = isaac.elementwise("x - y + b", **operands)
            np.testing.assert_array_equal(library.get(result), x - other + bias)
            strides = result.stride() if hasattr(result, "stride") else result.strides
            assert (strides[1] < strides[3]) == (like.strides[1] < like.strides[3])


@needs_cpu
@pytest.mark.parametrize("dtype", OP.dtypes)
def test_axpy_runs_the_kernel_that_was_tuned_and_warmed(dtype):
    x, y = random((9000,), dtype), random((9000,), dtype, seed=1)
    with mock.patch.object(Planner, "solve") as solve:
        blas.axpy(0.5, x, y)
    forget_prepared_calls()
    assert solve.call_args.args[1].walk.formula == OP.case("9000", dtype).problem.walk.formula


@needs_cpu
@pytest.mark.parametrize(
    ("text", "s"),
    [
        ("x * s", 0.1),
        ("x * s", 1e300),
        ("x * (s * s) + s", 0.1),
        ("x * (s / 1e-60)", 1e-61),
        ("where(s, x, -x) + s", 1e-60),
    ],
)
def test_a_python_float_is_rounded_only_where_it_meets_an_array(text, s):
    x = np.array([1, -4, 0.5], np.float32)
    with np.errstate(over="ignore"):
        wanted = eval(text, NUMPY, {"x": x, "s": s})
    np.testing.assert_array_equal(isaac.elementwise(text, x=x, s=s), wanted, strict=True)
