"""Every XNOR family and packing kernel, over random shapes, strides and types."""

import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import isaac_py as isaac
from isaac_py.bench.runner import OURS, run_benchmark
from isaac_py.bench.workbench import open_workbench
from isaac_py.bench.xnor import BENCHMARK
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.core.operand import Operand
from isaac_py.ops.xnor.fused import FUSED_OP, fusable
from isaac_py.ops.xnor.op import OP
from isaac_py.ops.xnor.reference import words_of
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.cache import binary_for
from isaac_py.runtime.devices import find_device
from tests.support import (
    POSED,
    devices_for_kernels,
    families,
    forcing,
    label,
    needs_cuda,
    random,
    spread,
)
from tests.test_xnor import SIGNED, correlation, same, signs

SIZES = st.integers(1, 40) | st.integers(1, 300) | st.sampled_from([32, 64, 128, 256, 257])


def some_of(kernels):
    """OpenCL builds are slow, so they get fewer kernels."""
    count = 8 if kernels[0].device.backend == "cuda" else 1 + ("Intel" in kernels[0].device.runtime)
    return st.sampled_from(spread(kernels, count))


@st.composite
def views(draw, shape, dtype):
    """Transposed, stepped, flipped, offset or broadcast."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 1, 1, 2, -1])) for _ in shape]
    offset = draw(st.sampled_from([0, 0, 1]))
    stored = [shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)]
    base = random((math.prod(stored) + offset,), dtype)[offset:].reshape(stored)
    view = base[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    return np.broadcast_to(view[:1], shape) if draw(st.integers(0, 9)) == 9 else view


@pytest.mark.parametrize("kernels", families(OP))
@given(data=st.data())
def test_products(kernels, data):
    m, n, k = data.draw(st.tuples(SIZES, SIZES, SIZES | st.integers(1000, 9000)))
    a, b = random((m, k), "int8"), random((n, k), "int8", 1).T
    expected = signs(a).astype(float) @ signs(b)
    kind = data.draw(st.sampled_from(["int32", "int16", "packed"]))
    with forcing(data.draw(some_of(kernels)), data.draw(st.sampled_from([1, 3, 64]))):
        if kind == "packed":
            threshold = data.draw(views((n,), "int32")) >> data.draw(st.sampled_from([0, 27]))
            result = isaac.xnor_matmul(a, b, threshold=threshold)
            same(result.words, words_of(expected < threshold))
        else:
            out = data.draw(views((m, n), kind))
            same(
                isaac.xnor_matmul(a, b, dtype=kind, out=out if out.flags.writeable else None),
                expected,
            )


@pytest.mark.parametrize("kernels", families(OP))
@given(data=st.data())
def test_convolutions(kernels, data):
    def pair(low, high):
        return data.draw(st.tuples(st.integers(low, high), st.integers(low, high)))

    images, channels, filters = data.draw(st.tuples(st.integers(1, 3), SIZES, st.integers(1, 140)))
    taps, stride, padding, dilation = pair(1, 3), pair(1, 3), pair(0, 3), pair(1, 2)
    least = [
        max(d * (t - 1) + 1 - 2 * p, 0) for t, p, d in zip(taps, padding, dilation, strict=True)
    ]
    x = random((images, channels, *np.add(least, pair(0, 6))), "int8")
    w = random((filters, channels, *taps), "int8", 1)
    expected = correlation(x, w, stride, padding, dilation)
    sliding = {"stride": stride, "padding": padding, "dilation": dilation}
    with forcing(data.draw(some_of(kernels)), data.draw(st.sampled_from([1, 3]))):
        same(isaac.xnor_conv2d(x, w, **sliding), expected)
        threshold = random((filters,), "int32") >> 27
        result = isaac.xnor_conv2d(x, w, **sliding, threshold=threshold)
    same(result.words, words_of(np.moveaxis(expected, 1, -1) < threshold))


@pytest.mark.parametrize("kernels", families(OP))
def test_more_rows_than_a_grid_axis_holds(kernels):
    a, b = random((70_001, 40), "int8"), random((300, 40), "int8").T
    with forcing(kernels[-1]):
        same(isaac.xnor_matmul(a, b[:, :3]), signs(a) @ signs(b[:, :3]))


@pytest.mark.parametrize(
    "kernels", [each for each in families(OP) if "wgmma" in each.id and "conv" not in each.id]
)
def test_blocks_that_stay_for_several_tiles(kernels):
    a, b = random((9001, 1100), "int8"), random((1100, 1192), "int8", 1)
    expected = signs(a).astype(np.float32) @ signs(b).astype(np.float32)
    below = words_of(expected < 3)
    for kernel in spread(kernels, 4):
        with forcing(kernel):
            assert (isaac.xnor_matmul(a, b) == expected).all()
            assert (isaac.xnor_matmul(a, b, dtype="int16") == expected).all()
            same(isaac.xnor_matmul(a, b, threshold=3).words, below)


@pytest.mark.parametrize("device", devices_for_kernels(), ids=label)
@settings(max_examples=25)
@given(data=st.data())
def test_packing(device, data):
    sizes = st.sampled_from([1, 3, 16, 48, 129, 256])
    shape = data.draw(st.lists(sizes, min_size=1, max_size=3).filter(lambda s: math.prod(s) < 3e5))
    dtypes = ("float16", "bool") if "Portable" in device.runtime else SIGNED
    x = data.draw(views(tuple(shape), data.draw(st.sampled_from(dtypes))))
    axis = data.draw(st.integers(0, x.ndim - 1))
    with forcing(OP.starters(device, "int1")[0]):
        same(isaac.pack_signs(x, axis).words, words_of(np.moveaxis(signs(x), axis, -1) < 0))


@pytest.mark.parametrize("device", devices_for_kernels(), ids=label)
@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float64"])
@pytest.mark.parametrize("width", [80, 83])
def test_packing_whole_vectors(device, dtype, width):
    x = random((3, 200, width), dtype)
    with forcing(OP.starters(device, "int1")[0]):
        for axis in (1, 2):
            same(isaac.pack_signs(x, axis).words, words_of(np.moveaxis(signs(x), axis, -1) < 0))


@pytest.mark.parametrize("device", devices_for_kernels(), ids=label)
@pytest.mark.parametrize("dtype", ["int8", "float16", "bfloat16"])
def test_packing_every_value(device, dtype):
    size = numpy_dtype(dtype).itemsize
    x = np.arange(256**size, dtype=f"u{size}").view(numpy_dtype(dtype)).reshape(16, -1)
    with forcing(OP.starters(device, "int1")[0]), np.errstate(invalid="ignore"):
        for axis in (0, 1):
            same(isaac.pack_signs(x, axis).words, words_of(np.moveaxis(signs(x), axis, -1) < 0))


@pytest.mark.parametrize("device", POSED[1:], ids=lambda device: f"sm_{device.arch}")
def test_the_fused_kernel_compiles(device):
    pytest.importorskip("cuda.bindings.nvrtc")
    case = OP.case("9000x10x4096", "int1")
    values = fusable(Operand.dense("float16", (9000, 4096)), 10, device)
    case = replace(case, problem=case.problem._replace(values=values))
    (launch,) = case.schedule(
        *find_model(FUSED_OP, device, "int1").choose(case.problem)[:2]
    ).launches
    assert binary_for(launch.source, device).startswith(b"\x7fELF")


@needs_cuda
@pytest.mark.parametrize("shape", [(70_000, 33_000, 200), (3_000, 9_000, 5_000)])
def test_blocks_that_take_many_tiles(shape):
    """The first result has more than 2**31 elements."""
    cupy = pytest.importorskip("cupy")
    m, n, k = shape
    a, b = random((m, k), "int8"), random((k, n), "int8", 1)
    rows = np.linspace(0, m - 1, 40).astype(int)
    expected = signs(a[rows]).astype(float) @ signs(b)
    a, b = isaac.pack_signs(cupy.asarray(a)), isaac.pack_signs(cupy.asarray(b), 0)
    same(isaac.xnor_matmul(a, b, dtype="int16")[rows].get(), expected)
    same(isaac.xnor_matmul(a, b, threshold=3).words[rows].get(), words_of(expected < 3))


@pytest.mark.parametrize("shape", ["70x33x300", "20x200x70:packed", "2x70x6x5o9k3s2p1"])
def test_the_benchmark_checks_and_times(shape):
    result = run_benchmark(BENCHMARK, open_workbench(find_device()), shape, "int1")
    assert result.device_us[OURS] > 0


@pytest.mark.parametrize("shape", ["4x4", "0x4x4", "4x4x40000:int16", "1x8x2x2o4k3", "4x4x4:float"])
def test_malformed_shapes_show_the_form(shape):
    with pytest.raises(ValueError, match="512x64x300:packed"):
        OP.case(shape, "int1")
