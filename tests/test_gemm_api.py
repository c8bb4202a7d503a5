"""`matmul` and `gemm` on each array library."""

import numpy as np
import pytest

import isaac_py as isaac
from isaac_py.core.dtypes import FLOATS
from isaac_py.ops.gemm.problem import ACTIVATIONS, result_dtype
from isaac_py.ops.gemm.reference import expected_gemm
from tests.support import check, needs_cpu, random


def run(library, function, *arrays, **options):
    put = {k: library.put(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    return library.get(function(*map(library.put, arrays), **put))


@pytest.mark.parametrize("dtype", [*FLOATS, "int8"])
def test_result_has_the_inputs_library_and_dtype(library, dtype):
    a, b = random((67, 130), dtype), random((130, 45), dtype)
    result = isaac.matmul(library.put(a), library.put(b))
    assert type(result) is type(library.put(a))
    assert library.get(result).dtype.name == result_dtype(dtype)
    check(expected_gemm(dtype, a, b), library.get(result))


@pytest.mark.parametrize(
    ("a_shape", "b_shape"),
    [
        *[((40,), (40,)), ((40,), (40, 7)), ((9, 40), (40,)), ((40,), (3, 40, 7))],
        *[((3, 9, 40), (40,)), ((3, 9, 40), (40, 7)), ((2, 1, 9, 40), (3, 40, 7))],
        *[((2, 1, 3, 1, 4, 5), (1, 2, 1, 2, 5, 6)), ((1, 1), (1, 1)), ((5, 1), (1, 6))],
        *[((0, 4), (4, 3)), ((4, 0), (0, 3)), ((0, 2, 4), (4, 3)), ((0,), (0,))],
    ],
)
def test_numpys_shape_rules(library, a_shape, b_shape):
    a, b = random(a_shape), random(b_shape, seed=1)
    check(expected_gemm("float32", a, b), run(library, isaac.matmul, a, b))
    c = random(np.shape(a @ b), seed=2)
    options = {"alpha": 0.5, "beta": -2.0, "bias": random(c.shape[-1:])}
    check(
        expected_gemm("float32", a, b, c, **options), run(library, isaac.gemm, a, b, c, **options)
    )


@pytest.mark.parametrize(
    ("first", "second", "common"),
    [
        *[("float16", "float32", "float32"), ("float16", "bfloat16", "float32")],
        *[("int32", "float32", "float64"), ("int8", "bfloat16", "bfloat16")],
        ("bool", "float16", "float16"),
    ],
)
def test_mixed_dtypes_promote(library, first, second, common):
    a, b = random((20, 33), first), random((33, 18), second)
    result = run(library, isaac.matmul, a, b)
    assert result.dtype.name == common
    check(expected_gemm(common, a, b), result)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activations(library, activation, dtype):
    a, b, bias = random((33, 40), dtype), random((40, 50), dtype) / 4, random((50,), dtype)
    a[0] *= 100
    options = {"bias": bias, "activation": activation}
    check(expected_gemm(dtype, a, b, **options), run(library, isaac.gemm, a, b, **options))


def test_beta_zero_never_reads_c_and_k_zero_gives_beta_c(library):
    a, b, c = random((9, 40)), random((40, 7)), np.full((9, 7), np.nan, np.float32)
    check(expected_gemm("float32", a, b), run(library, isaac.gemm, a, b, c))
    c = random((9, 7))
    np.testing.assert_array_equal(run(library, isaac.gemm, a[:, :0], b[:0], c, beta=2.0), 2 * c)


def test_float32_is_not_rounded_or_flushed(library):
    a = np.float32([[1024.5], [1e-42]])
    np.testing.assert_array_equal(run(library, isaac.matmul, a, np.float32([[1]])), a)


@pytest.mark.parametrize("skipped", [1, 2])
def test_a_misaligned_slice_after_an_aligned_call(library, skipped):
    pool, b = random((256 * 256 + 8,), "float16"), random((256, 256), "float16")
    for start in (0, skipped):
        a = pool[start : start + 256 * 256].reshape(256, 256)
        check(expected_gemm("float16", a, b), run(library, isaac.matmul, a, b))


def test_views(library):
    a, b = random((80, 96)), random((96, 96))
    for left in (a[::2], a[::-1, ::-1], np.broadcast_to(a[0], a.shape), a.T.copy().T):
        check(expected_gemm("float32", left, b.T), run(library, isaac.matmul, left, b.T))


def test_out_may_overlap_the_inputs(library):
    a, b = random((300, 300)), random((300, 300), seed=1)
    x, y = library.put(a), library.put(b)
    assert isaac.matmul(x, y, out=x) is x
    check(expected_gemm("float32", a, b), library.get(x))
    x = library.put(a)
    isaac.gemm(x, y, y, beta=1.0, out=y)
    check(expected_gemm("float32", a, b, b, beta=1.0), library.get(y))
    y, c = library.put(b), library.put(a)
    isaac.gemm(x, y, c.T, beta=1.0, bias=c[5], out=c)
    check(expected_gemm("float32", a, b, a.T, beta=1.0, bias=a[5]), library.get(c))


def test_a_strided_out_of_another_dtype_keeps_its_gaps(library):
    a, b, whole = random((9, 40)), random((40, 7)), library.put(np.zeros((9, 14)))
    isaac.matmul(library.put(a), library.put(b), out=whole[:, ::2])
    check(expected_gemm("float32", a, b), library.get(whole)[:, ::2])
    assert not library.get(whole)[:, 1::2].any()


def test_the_last_of_65536_matrices(library):
    a, b = random((65536, 2, 3)), random((65536, 3, 2))
    check(expected_gemm("float32", a, b), run(library, isaac.matmul, a, b))


ONES = np.ones((4, 4), np.float32)


@needs_cpu
@pytest.mark.parametrize(
    ("arguments", "options", "error", "words"),
    [
        ((ONES, ONES[:3]), {}, ValueError, "4 columns but b"),
        ((ONES, np.array(1.0)), {}, ValueError, "b is 0-dimensional"),
        ((np.ones((2, 4, 4)), np.ones((3, 4, 4))), {}, ValueError, "do not broadcast"),
        ((ONES, [[1.0]]), {}, TypeError, "b is of type list"),
        ((ONES, ONES.astype(complex)), {}, TypeError, "b has dtype complex128"),
        ((ONES.astype(int), ONES.astype(int)), {}, TypeError, "convert to a float type"),
        ((ONES, np.ma.array(ONES)), {}, TypeError, "b is a masked array"),
        ((ONES, ONES), {"out": ONES[:3].copy()}, ValueError, "out has shape"),
        ((ONES, ONES), {"out": ONES.astype(int)}, TypeError, "out has dtype int64"),
        (
            (ONES, ONES),
            {"out": np.frombuffer(bytes(64), "f4").reshape(4, 4)},
            ValueError,
            "read-only",
        ),
        (
            (ONES, ONES),
            {"out": np.ndarray((4, 4), "f4", ONES.copy(), 0, (4, 4))},
            ValueError,
            "overlap",
        ),
        ((ONES, ONES), {"bias": ONES[0, :3]}, ValueError, "bias has shape"),
        ((ONES, ONES), {"beta": 1}, ValueError, "no c"),
        ((ONES, ONES), {"alpha": "2"}, TypeError, "real numbers"),
        ((ONES, ONES), {"activation": "tanh"}, ValueError, "unknown activation"),
        ((ONES.astype("i1"), ONES.astype("i1")), {"alpha": 0.5}, TypeError, "whole alpha"),
    ],
)
def test_bad_arguments_get_one_line(arguments, options, error, words):
    isaac.gemm(ONES, ONES, out=ONES.copy())  # a warm call must not let a bad one through
    with pytest.raises(error, match=words) as caught:
        isaac.gemm(*arguments, **options)
    assert "\n" not in str(caught.value)


@needs_cpu
def test_swapped_and_unaligned_numpy_data():
    a, b = random((5, 6)), random((6, 7))
    records = np.zeros(b.shape, [("flag", "u1"), ("value", "f4")])
    records["value"] = b
    for _ in range(2):
        check(expected_gemm("float32", a, b), isaac.matmul(a.astype(">f4"), records["value"]))
    assert isinstance(isaac.matmul(a[0], b[:, 0]), np.float32)
