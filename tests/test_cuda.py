"""Streams, graphs and sizes that only a GPU has."""

from unittest import mock

import pytest

import isaac_py as isaac
from isaac_py.ops.gemm.op import OP
from isaac_py.ops.gemm.reference import expected_gemm
from isaac_py.runtime.devices import driver_for
from tests.support import check, forcing, needs_cuda, python, random, working_devices

pytestmark = needs_cuda


@pytest.fixture
def through_scratch():
    """Products split K through scratch memory."""
    kernels = OP.starters(working_devices()[0], "float32")
    with forcing(next(k for k in kernels if k.tiling().max_split > 8), 32):
        yield


def test_the_first_call_ever_may_be_captured(tmp_path):
    pytest.importorskip("torch")
    code = """
import torch, isaac_py as isaac
a, b = torch.ones(24, 50000, device="cuda"), torch.ones(50000, 17, device="cuda")
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    result = isaac.matmul(a, b)
for value in (2, 3):
    a.fill_(value)
    graph.replay()
    assert (result == 50000 * value).all()
"""
    done = python(code, ISAAC_HOME=tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.usefixtures("through_scratch")
def test_a_cupy_replay_leaves_later_arrays_alone():
    import cupy

    a, b = cupy.ones((24, 50000), "float32"), cupy.ones((50000, 16), "float32")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = isaac.matmul(a, b)
        graph = stream.end_capture()
        later = [cupy.full(size, 7, "float32") for size in (128, 1024, 12288, 12400) * 8]
        a.fill(2)
        graph.launch()
        assert (result == 100000).all()
        assert all((array == 7).all() for array in later)


@pytest.mark.usefixtures("through_scratch")
def test_two_streams_split_k_at_once():
    import cupy

    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    inputs = [cupy.full((24, 200000), value, "float32") for value in (1, 2)]
    cupy.cuda.Device().synchronize()
    results = []
    for turn in range(200):
        with streams[turn % 2]:
            results.append(isaac.matmul(inputs[turn % 2], inputs[turn % 2].T))
    cupy.cuda.Device().synchronize()
    assert all((each == 200000 * 4 ** (turn % 2)).all() for turn, each in enumerate(results))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("size", [8, 67, 256, 1024])
def test_a_call_sees_what_the_one_before_it_wrote(dtype, size):
    """Launches overlap on sm_90, and here each reuses memory that the last is still reading."""
    import cupy

    start = cupy.asarray(random((size, size), dtype))
    shift = cupy.roll(cupy.eye(size, dtype=dtype), 1, 1)
    x, y = start.copy(), cupy.empty_like(start)
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        for _ in range(50):
            isaac.matmul(isaac.matmul(x, shift, out=y), shift, out=x)
        stream.end_capture().launch()
        assert (x == cupy.roll(start, 100, 1)).all()


def test_past_two_to_the_31_elements():
    import cupy

    if cupy.cuda.Device().mem_info[0] < 16 << 30:
        pytest.skip("needs 16 GB")
    a, b = cupy.zeros((524289, 4096), "float16"), random((4096, 16), "float16")
    a[-1] = cupy.asarray(last := random((4096,), "float16"))
    narrow = isaac.matmul(a, cupy.asarray(b))
    check(expected_gemm("float16", last, b), narrow[-1].get())
    wide = isaac.matmul(narrow, cupy.asarray(b.T))
    check(expected_gemm("float16", narrow[-1].get(), b.T), wide[-1].get())


def test_the_path_for_several_gpus_sets_the_context_itself():
    import cupy

    a = random((19, 23))
    with mock.patch.object(driver_for(working_devices()[0]), "_alone", False):
        result = isaac.matmul(cupy.asarray(a), cupy.asarray(a.T))
    check(expected_gemm("float32", a, a.T), result.get())
