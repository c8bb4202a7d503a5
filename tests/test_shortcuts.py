"""Calls that recur run through generated functions, which must refuse every call but their own."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import isaac_py as isaac
from isaac_py.ops.gemm.reference import expected_gemm
from isaac_py.runtime import dispatch
from isaac_py.runtime.bound import BoundCall
from tests.support import check, needs_cpu, random


@pytest.fixture(autouse=True)
def _no_earlier_calls():
    dispatch.forget_prepared_calls()


def warm(call):
    for _ in range(dispatch.USES_BEFORE_SHORTCUT):
        result = call()
    return result


CALLS = {
    "matmul": lambda a, b, v: isaac.matmul(a, b),
    "one array twice": lambda a, b, v: isaac.matmul(a, a),
    "scalars": lambda a, b, v: isaac.gemm(a, b, b, alpha=3, beta=-2, bias=v),
    "0-d result": lambda a, b, v: isaac.sum(a),
    "several results": lambda a, b, v: isaac.layer_norm_backward(a, b, v),
    "scratch and a wrapped result": lambda a, b, v: isaac.xnor_matmul(a, b, threshold=0).words,
    "a method": lambda a, b, v: isaac.pack_signs(a, 0).unpack("float32"),
    "an input that is reshaped": lambda a, b, v: isaac.blas.ger(2.0, v, b[0], a),
    "in place": lambda a, b, v: isaac.blas.axpy(2.0, a, isaac.blas.copy(a, b)),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_shortcut_gives_the_same_bits_as_the_general_route(library, name):
    if library.name.startswith("pyopencl"):
        pytest.skip("has no shortcuts")

    def run(seed):
        shapes = enumerate([(32, 32), (32, 32), (32,)], seed)
        found = CALLS[name](*[library.put(random(shape, seed=i)) for i, shape in shapes])
        return [library.get(each) for each in (found if type(found) is tuple else [found])]

    expected = run(0)
    warm(lambda: run(5))
    with mock.patch.object(BoundCall, "run", side_effect=AssertionError):
        np.testing.assert_equal(run(0), expected)
        with ThreadPoolExecutor(1) as new_thread:
            np.testing.assert_equal(new_thread.submit(run, 0).result(), expected)


def test_a_shortcut_leaves_other_arrays_alone(library):
    a, b = random((32, 32)), random((32, 32), seed=1)
    x, y = library.put(a), library.put(b)
    warm(lambda: isaac.matmul(x, x))
    check(expected_gemm("float32", a, b), library.get(isaac.matmul(x, y)))
    warm(lambda: isaac.matmul(x, y))
    for other in (b.T, b[:, :8], b.astype("float64"), random((1025,))[1:].reshape(32, 32)):
        found = library.get(isaac.matmul(x, library.put(other)))
        assert found.dtype == other.dtype
        check(expected_gemm("float32", a, other), found.astype("float32"))
    with pytest.raises(TypeError, match="b is of type list"):
        isaac.matmul(x, [1.0])


def test_a_shortcut_sees_out_and_its_overlaps(library):
    a, b = random((32, 32)), random((32, 32), seed=1)
    x, y, out = library.put(a), library.put(b), library.put(0 * a)
    warm(lambda: isaac.matmul(x, y))
    assert warm(lambda: isaac.matmul(x, y, out=out)) is out
    assert isaac.matmul(x, y) is not out
    check(expected_gemm("float32", a, b), library.get(isaac.matmul(x, y, out=x[:])))

    line = library.put(np.arange(4100, dtype="float32"))
    spare = library.put(np.zeros(4096, "float32"))
    warm(lambda: isaac.blas.copy(line[:4096], spare))
    isaac.blas.copy(line[:4096], line[4:])
    assert (library.get(line)[4:] == np.arange(4096)).all()


def test_a_repeated_call_heeds_every_argument(library):
    a = random((8, 8))
    x, y = library.put(a), library.put(-a)

    def close(found, expected):
        np.testing.assert_allclose(library.get(found), expected, atol=1e-5)

    for _ in range(2):
        close(warm(lambda: isaac.sum(x, 0)), a.sum(0))
        close(warm(lambda: isaac.sum(y, 1)), -a.sum(1))
        close(warm(lambda: isaac.sum(x, 1, keepdims=True)), a.sum(1, keepdims=True))
        close(warm(lambda: isaac.elementwise("p - q * s", p=x, q=y, s=2.0)), 3 * a)
        close(isaac.elementwise("p - q * s", q=x, p=y, s=2.0), -3 * a)
        close(isaac.elementwise("p - q * s", p=x, q=y, s=3.0), 4 * a)
    with pytest.raises(TypeError, match="keep_dims"):
        isaac.sum(x, 1, keep_dims=True)
    with pytest.raises(TypeError, match="axis is 1"):
        isaac.sum(x, 1.0)
    long, short = (isaac.pack_signs(library.put(np.ones((2, k), "int8"))) for k in (9, 5))
    for signs, k in (long, 9), (short, 5):
        other = signs.to(lambda words: library.put(library.get(words))).T
        close(warm(lambda: isaac.xnor_matmul(signs, other)), k)  # noqa: B023


@needs_cpu
def test_a_repeated_call_reads_a_scalar_that_is_an_array_each_time():
    x, scale = np.ones((4, 4), np.float32), np.array(2, np.float32)
    warm(lambda: isaac.gemm(x, x.T, alpha=scale, bias=scale))
    scale[...] = 3
    assert (isaac.gemm(x, x.T, alpha=scale, bias=scale) == 15).all()


@needs_cpu
def test_a_shortcut_does_not_write_to_a_read_only_array():
    x, out = random((32, 32)), random((32, 32))
    warm(lambda: isaac.matmul(x, x, out=out))
    out.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        isaac.matmul(x, x, out=out)


@needs_cpu
def test_a_shortcut_keeps_autograd_informed():
    torch = pytest.importorskip("torch")
    x, y, out = (torch.ones(4, 4) for _ in range(3))
    warm(lambda: isaac.matmul(x, y, out=out))
    version = out._version
    isaac.matmul(x, y, out=out)
    assert out._version > version
    assert (isaac.matmul(x, y._neg_view(), out=out) == -4).all()
    y.requires_grad_()
    for _ in range(2):
        with pytest.raises(ValueError, match="b requires gradients"):
            isaac.matmul(x, y, out=out)
        with torch.no_grad():
            warm(lambda: isaac.matmul(x, y, out=out))
