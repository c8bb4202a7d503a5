"""Reductions: every family on awkward layouts, then the public functions on each library."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import isaac_py as isaac
from isaac_py.core.dtypes import FLOATS, numpy_dtype
from isaac_py.ops.reduce.op import OP
from isaac_py.ops.reduce.problem import REDUCTIONS, result_dtype
from isaac_py.ops.reduce.reference import expected_reduction
from isaac_py.tuning import tasks
from tests.support import H100, check, families, forcing, needs_cpu, random, spread, working_devices
from tests.views import views

SHORT_ROWS = ("staged", "cpu_short_rows")
ON_LINES = ("staged", "strips")
NAN, INF = math.nan, math.inf
# PoCL compiles slowly, so the probes of test_families.py and a few cases here stand for it.
FAMILIES = [
    each for each in families(OP, ["float32"]) if "Portable" not in each.values[0][0].device.runtime
] or families(OP, ["float32"])


def check_reduction(name, x, axis, actual, ddof=0):
    axes = (
        tuple(range(x.ndim))
        if axis is None
        else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    )
    assert np.asarray(actual).dtype.name == result_dtype(name, x.dtype.name)
    check(expected_reduction(name, x.dtype.name, x, axes, ddof), actual)


def one_binary(kernels, length=None):
    """Kernels that compile to the same code. Those that stage rows take ones of this length."""
    if kernels[0].family == "staged":
        return [k for k in kernels if k.longest // 4 < length <= k.longest]
    first = next(k for k in OP.starters(kernels[0].device, "float32") if k in kernels)
    run_time = {"threads_across", "threads_per_row", "max_split", "eager", "grain_kb"}
    compiled = first.parameters.keys() - run_time
    return [k for k in kernels if all(k.parameters[p] == first.parameters[p] for p in compiled)]


def line(kernel, values, dtype="float32"):
    """`values`, repeated, in the layout that the kernel's family takes; and their axis."""
    rows = np.tile(np.asarray(values, numpy_dtype(dtype)), (8, 1))
    across = "columns" in kernel.family or kernel.family == "strips"
    return (np.ascontiguousarray(rows.T), 0) if across else (rows, 1)


@pytest.mark.parametrize("kernels", [e for e in FAMILIES if e.values[0][0].family in ON_LINES])
@given(data=st.data())
def test_lines_that_start_and_end_anywhere(kernels, data):
    sizes = st.one_of(st.integers(2, 9), st.integers(2, 70), st.integers(2, 1000))
    planes, length = data.draw(st.sampled_from([1, 1, 3, 14])), data.draw(sizes)
    columns = min(data.draw(st.one_of(sizes, st.just(1))), 300_000 // planes // length)
    planes *= 30 if columns == 1 else 1
    offset, gap, step = (
        data.draw(st.sampled_from(each)) for each in ([0, 1, 3], [0, 0, 5], [1, 1, -1])
    )
    flat = np.round(4 * random((planes * length * (columns + gap) + offset,)))  # ties
    x = flat[offset:].reshape(planes, length, -1)[:, ::step, :columns]
    kernel = data.draw(st.sampled_from(one_binary(kernels, length)))
    with forcing(kernel, data.draw(st.sampled_from([20, 3, 1]))):
        for name in ("argmax", "var"):
            check_reduction(name, x, 1, getattr(isaac, name)(x, 1))
        found = isaac.transform_reduce("x * y", x=x, y=x, axis=1)
    np.testing.assert_array_equal(found, (x * x).sum(1))


@pytest.mark.parametrize("kernels", [e for e in FAMILIES if e.values[0][0].family not in ON_LINES])
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_any_view_and_axes(kernels, data):
    x = data.draw(views("float32", longest=(9, 40, 700)))
    axes = tuple(data.draw(st.sets(st.integers(0, x.ndim - 1), min_size=1, max_size=2)))
    kernel = data.draw(st.sampled_from(one_binary(kernels)))
    name = data.draw(st.sampled_from(["argmax", "var"]))
    if name == "argmax":
        owner = x.base if x.base.base is None else x.base.base
        np.round(owner, out=owner)  # ties
    with forcing(kernel, data.draw(st.sampled_from([20, 3, 1]))):
        check_reduction(name, x, axes, getattr(isaac, name)(x, axes))


@pytest.mark.parametrize("kernels", FAMILIES)
def test_special_values(kernels):
    cases = [
        ("argmax", [NAN, INF], 0),
        ("argmax", [1, INF, 2, NAN, 0, NAN] * 9, 3),
        ("argmax", [-INF] * 37, 0),
        ("argmax", [0, 7, 7] * 20, 1),
        ("argmax", [-1] * 9 + [-0.0] + [-2] * 20 + [0.0], 9),
        ("argmin", [1] * 9 + [0.0] + [2] * 20 + [-0.0], 9),
        ("argmin", [-1] * 9 + [-3] + [2] * 20 + [-2], 9),
        ("argmin", [-INF] * 20 + [-NAN, NAN] * 9, 20),
        ("sum", [1, INF] + [1] * 60, INF),
        ("sum", [INF, -INF, 1], NAN),
        ("var", [40000, 40001, 40002, 40003], 1.25),
        ("var", [0.1] * 61, 0),
        ("var", [1, INF, 2], NAN),
        ("norm", [3 * 2.0**120, 1e-30, 1, -4 * 2.0**120] + [0] * 50, 5 * 2.0**120),
        ("norm", [0] * 40 + [3 * 2.0**-140, 4 * 2.0**-140], 5 * 2.0**-140),
        ("norm", [1e-30] * 50 + [INF], INF),
        ("norm", [1, NAN], NAN),
    ]
    for name, values, wanted in cases:
        kernel = one_binary(kernels, len(values))[-1]
        with forcing(kernel, 3):
            found = getattr(isaac, name)(*line(kernel, values))
            np.testing.assert_array_equal(found, np.full(8, wanted), f"{name} of {values}")


@pytest.mark.parametrize(
    "kernels", [e for e in FAMILIES if e.values[0][0].family not in SHORT_ROWS]
)
def test_long_sums_keep_pairwise_accuracy(kernels):
    for kernel in spread(one_binary(kernels), 2):
        x, axis = line(kernel, np.full(300_000, 0.1))
        with forcing(kernel):
            np.testing.assert_allclose(isaac.sum(x, axis), 300_000 * float(x[0, 0]), rtol=3e-7)


@pytest.mark.parametrize("kernels", FAMILIES)
def test_64_bit_positions(kernels, monkeypatch):
    monkeypatch.setattr("isaac_py.ops.elementwise.walk._NARROW_INDEX_LIMIT", 0)
    kernel = one_binary(kernels, 61)[-1]
    x, axis = line(kernel, random((61 if kernel.family in SHORT_ROWS else 20_001,)))
    with forcing(kernel, 20):
        check_reduction("argmax", x, axis, isaac.argmax(x, axis))


@pytest.mark.parametrize("device", working_devices()[:1], ids=lambda device: device.id)
def test_a_position_past_2_to_the_31(device):
    x = np.broadcast_to(np.array([[0], [0], [1]], np.int8), (3, 2**30 + 3))
    with forcing(OP.starters(device, "float16")[-1 if device.kind == "cpu" else 0], 2048):
        assert isaac.argmax(x) == 2**31 + 6


@pytest.mark.parametrize("name", REDUCTIONS)
def test_each_reduction(library, name):
    x = 1 + random((5, 70, 33)) / 64
    for axis in (None, 1, -1):
        check_reduction(name, x, axis, library.get(getattr(isaac, name)(library.put(x), axis)))


@pytest.mark.parametrize(
    ("dtype", "name"),
    [
        *zip(("bool", "int8", "uint8", "int64", "bfloat16"), ["sum"] * 5, strict=True),
        *[("bool", "argmin"), ("int16", "mean"), ("uint16", "std"), ("int32", "prod")],
        *[("uint32", "min"), ("int64", "max"), ("uint64", "argmax"), ("float64", "norm")],
    ],
)
def test_each_dtype(library, dtype, name):
    x = random((40, 67), dtype) | 1 if name == "prod" else random((40, 67), dtype)
    for axis in (0, 1):
        check_reduction(name, x, axis, library.get(getattr(isaac, name)(library.put(x), axis)))


def test_16_bit_inputs_accumulate_in_float32(library):
    ones = library.put(np.ones((3000, 2), np.float16))
    assert library.get(isaac.sum(ones, 0)).tolist() == [3000, 3000]


def test_a_misaligned_slice_after_an_aligned_one(library):
    flat = random((5003,), "float16")
    for start in (0, 1, 2):
        x = flat[start : start + 5000]
        check_reduction("sum", x, None, library.get(isaac.sum(library.put(x))))


def test_the_last_of_many_rows(library):
    x = random((65537, 5))
    check_reduction("sum", x, 1, library.get(isaac.sum(library.put(x), 1)))


def test_the_same_bits_each_run(library):
    x = library.put(random((1_000_003,)))
    assert len({library.get(isaac.sum(x)).tobytes() for _ in range(5)}) == 1


def test_keepdims_ddof_and_out(library):
    x = random((6, 50, 7))
    found = library.get(isaac.var(library.put(x), (0, 2), ddof=1, keepdims=True))
    assert found.shape == (1, 50, 1)
    check_reduction("var", x, (0, 2), found.ravel(), ddof=1)
    out = library.put(np.zeros((7, 12))[:, ::2].T)
    assert isaac.sum(library.put(x), 1, out=out) is out
    np.testing.assert_allclose(library.get(out), x.sum(1, float), atol=1e-5)


def test_out_may_overlap_the_input(library):
    x = random((300, 300))
    on_device = library.put(x)
    check_reduction("sum", x, 1, library.get(isaac.sum(on_device, 1, out=on_device[-1])))


def test_empty_axes_and_no_axes(library):
    empty = library.put(np.zeros((3, 0), np.float32))
    for name, wanted in {"sum": 0, "prod": 1, "norm": 0, "mean": NAN, "var": NAN}.items():
        np.testing.assert_array_equal(library.get(getattr(isaac, name)(empty, 1)), [wanted] * 3)
    assert library.get(isaac.max(empty, 0)).shape == (0,)
    with pytest.raises(ValueError, match="empty axis"):
        isaac.argmax(empty, 1)
    x = random((4, 5))
    np.testing.assert_array_equal(library.get(isaac.sum(library.put(x), ())), x)
    assert library.get(isaac.sum(library.put(np.float32(3)))) == 3


@pytest.mark.parametrize(("dtype", "result"), [("float32",) * 2, ("int8", "int32"), ("bool",) * 2])
def test_dot(library, dtype, result):
    x, y = random((5001,), dtype), random((5002,), dtype)[1:]
    found = library.get(isaac.dot(library.put(x), library.put(y)))
    assert found.dtype == result
    np.testing.assert_allclose(found, np.dot(x.astype(float), y).astype(result), atol=1e-4)


def test_transform_reduce_broadcasts_and_takes_scalars(library):
    points, centres = random((50, 1, 24)), random((9, 24))
    operands = {"p": library.put(points), "c": library.put(centres)}
    for scale in (2.0, -0.5):
        found = isaac.transform_reduce("s * (p - c)**2", s=scale, axis=-1, **operands)
        np.testing.assert_allclose(
            library.get(found), scale * ((points - centres) ** 2).sum(-1), 1e-5
        )
    assert library.get(isaac.transform_reduce("p > c", **operands)) == (points > centres).sum()


@needs_cpu
def test_numpy_gets_a_scalar_and_plans_run():
    x = random((100,))
    assert type(isaac.max(x)) is np.float32
    assert isaac.plan(isaac.max, x)(-x) == -x.min()
    assert isaac.explain(isaac.sum, x).kernel.startswith("cpu_")


@needs_cpu
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: isaac.sum(x, 2), np.exceptions.AxisError, "axis 2 is out of bounds"),
        (lambda x: isaac.sum(x, (0, -2)), ValueError, "twice"),
        (lambda x: isaac.sum(x, [0]), TypeError, r"axis is \[0\]"),
        (lambda x: isaac.sum(x, 1.0), TypeError, "axis is 1.0"),
        (lambda x: isaac.var(x, ddof=0.5), TypeError, "ddof"),
        (lambda x: isaac.sum([1, 2]), TypeError, "x is of type list"),
        (lambda x: isaac.sum(x, 0, out=np.zeros(3)), ValueError, "out has shape"),
        (lambda x: isaac.sum(x, 0, out=np.zeros(4, int)), TypeError, "out has dtype"),
        (lambda x: isaac.sum(x, 0, out=np.broadcast_to(x[0], 4)), ValueError, "read-only"),
        (lambda x: isaac.dot(x, x), ValueError, "two vectors"),
        (lambda x: isaac.dot(x[0], x[0, :1]), ValueError, "two vectors"),
        (lambda x: isaac.transform_reduce("x", x=x, reduce="median"), ValueError, "choose from"),
        (lambda x: isaac.transform_reduce("x", x=x, ddof=1), ValueError, "ddof"),
        (lambda x: isaac.transform_reduce("x", x=x, axis=[0]), TypeError, "axis is"),
        (lambda x: OP.case("3x4@2", "float32"), ValueError, "no axis 2"),
        (lambda x: OP.case("median:3", "float32"), ValueError, "not a reduce shape"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(random((3, 4)))


@pytest.mark.parametrize("dtype", FLOATS)
def test_new_shapes_need_a_bounded_number_of_binaries(dtype):
    kernels, rng = OP.starters(H100, dtype), np.random.default_rng(0)

    def binaries(cases):
        found = (s for case in cases for k in kernels[::3] for s in tasks.schedules(case, k))
        return {launch.source.identity for schedule in found for launch in schedule.launches}

    sampled = [OP.case(OP.sample(rng, H100, dtype, False), dtype) for _ in range(40)]
    assert binaries(sampled) <= binaries(OP.probes(dtype, False))
