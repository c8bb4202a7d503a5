"""JAX's arrays, and those of a library that offers nothing but DLPack."""

import importlib.util
from types import SimpleNamespace

import numpy as np
import pytest

import isaac_py as isaac
from isaac_py.ops.gemm.reference import expected_gemm
from tests.support import check, needs_cpu, needs_cuda, python, random


class Foreign:
    def __init__(self, array, maker=np):
        self.array, self.maker = array, maker

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda x: type(self)(self.maker.from_dlpack(x)))


class Unversioned(Foreign):
    def __dlpack__(self, stream=None):
        return self.array.copy().__dlpack__()  # memory that only the capsule keeps alive


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")  # or JAX would reserve most of a GPU's memory
    return pytest.importorskip("jax")


@needs_cpu
@pytest.mark.parametrize("kind", [Foreign, Unversioned])
def test_results_come_back_in_the_callers_library(kind):
    for seed in range(2):
        a, b = random((9, 41), seed=seed)[::-1, 1::2], random((7, 20), seed=seed).T
        result = isaac.matmul(kind(a), kind(b))
        assert type(result) is kind
        check(expected_gemm("float32", a, b), result.array)
    with pytest.raises(TypeError, match="one library"):
        isaac.matmul(kind(a), b)


@needs_cpu
def test_out_is_written_unless_it_is_read_only():
    a, b, out = random((9, 20)), random((20, 7)), Foreign(np.zeros((9, 7), "float32"))
    assert isaac.matmul(Foreign(a), Foreign(b), out=out) is out
    check(expected_gemm("float32", a, b), out.array)
    out.array.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        isaac.matmul(Foreign(a), Foreign(b), out=out)


@needs_cpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_products_and_plans(jax, dtype):
    a, b = random((9, 20), dtype), random((20, 7), dtype)
    x, y = jax.numpy.asarray(a), jax.numpy.asarray(b)
    for call in (isaac.matmul, isaac.plan(isaac.matmul, x, y)):
        result = call(x, y)
        assert isinstance(result, jax.Array)
        assert result.dtype == dtype
        check(expected_gemm(dtype, a, b), result)
    assert isaac.matmul(x[:0], y).shape == (0, 7)


@needs_cpu
def test_jax_scalars_tuples_and_packed_signs(jax):
    host = random((6, 40))
    x = jax.numpy.asarray(host)
    assert isaac.argmax(x) == host.argmax()
    normed, total = isaac.layer_norm(x, residual=x)
    assert isinstance(normed, jax.Array)
    assert (total == 2 * x).all()
    assert (isaac.pack_signs(x < 0).unpack("bool") == (x < 0)).all()


@needs_cpu
def test_jax_refusals_name_the_argument(jax):
    x = jax.numpy.ones((4, 4))
    with pytest.raises(ValueError, match="out is read-only"):
        isaac.matmul(x, x, out=x)
    with pytest.raises(TypeError, match="b has dtype complex64"):
        isaac.matmul(x, x * 1j)
    with pytest.raises(TypeError, match=r"a cannot share its memory.*jax\.jit"):
        jax.jit(lambda x: isaac.matmul(x, x))(x)


@needs_cuda
def test_a_call_waits_for_the_exporters_stream_and_is_done_on_return():
    import cupy

    theirs, ours = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)

    class OnItsOwnStream(Foreign):
        def __dlpack__(self, **options):
            with theirs:
                return self.array.__dlpack__(**options)

    with theirs:
        values = cupy.zeros(1 << 26, "float32")
    for total in (100, 200):  # the second call compiles nothing, so it would overtake
        with theirs:
            for _ in range(100):
                values += 1
        with ours:
            result = isaac.min(OnItsOwnStream(values, cupy))
        assert ours.done
        assert result.array.get() == total


@needs_cuda
def test_jax_on_a_gpu_is_waited_for_and_may_reuse_its_memory_at_once():
    if not importlib.util.find_spec("jax_plugins"):
        pytest.skip("needs JAX's CUDA plugin")
    code = """
import cupy, jax, isaac_py as isaac
slowly = jax.jit(lambda x: jax.lax.fori_loop(0, 100, lambda i, x: x + 1, x), donate_argnums=0)
values = jax.numpy.zeros(1 << 27)
assert values.device.platform == "gpu"
for turn, stream in enumerate([cupy.cuda.Stream.null, cupy.cuda.Stream(non_blocking=True)] * 2, 1):
    with stream:
        values = slowly(values)
        lowest, doubled = isaac.min(values), isaac.elementwise("2 * x", x=values)
    values = slowly(values) - 100
    assert isinstance(doubled, jax.Array) and doubled.device == values.device
    assert lowest == 100 * turn and (doubled == 200 * turn).all()
"""
    done = python(code, JAX_PLATFORMS="cuda", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    assert done.returncode == 0, done.stderr
