"""Every GEMM family, through the public functions, whichever the model would pick."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import isaac_py as isaac
from isaac_py.core.dtypes import numpy_dtype
from isaac_py.ops.gemm.dmma import Dmma
from isaac_py.ops.gemm.op import OP
from isaac_py.ops.gemm.problem import ACTIVATIONS, result_dtype
from isaac_py.ops.gemm.reference import expected_gemm
from isaac_py.ops.gemm.wgmma import Wgmma
from isaac_py.runtime.devices import driver_for, find_device
from isaac_py.tuning.verify import Probe
from tests.support import H100, check, families, forcing, needs_cuda, random, spread

SIZES = st.integers(1, 9) | st.integers(10, 290) | st.sampled_from([16, 64, 128, 136, 256])
DEPTHS = SIZES | st.sampled_from([0, 512, 1000, 2051])
LAYOUTS = ["dense", "dense", "padded", "offset", "stepped", "flipped", "broadcast"]


def some(kernels):
    """Compiling is the main cost on a CPU. Reversed, so that the first one may split K."""
    return spread(kernels[::-1], 3 if kernels[0].device.backend == "cuda" else 1)


@st.composite
def matrices(draw, shape, dtype, layouts=LAYOUTS):
    transposed, layout = draw(st.booleans()), draw(st.sampled_from(layouts))
    *batch, rows, cols = (*shape[:-2], *shape[:-3:-1]) if transposed else shape
    width = {"padded": cols + -cols % 16, "offset": cols + 3, "stepped": 2 * cols}.get(layout, cols)
    base = random((*batch, rows, width), dtype, draw(st.integers(0, 3)))
    start = draw(st.integers(1, 3)) if layout == "offset" else 0
    view = base[..., start :: 1 + (layout == "stepped")][..., :cols]
    if layout == "flipped":
        view = view[..., ::-1, :: draw(st.sampled_from([1, -1]))]
    if layout == "broadcast":
        view = np.broadcast_to(view[..., :1, :], view.shape)
    return view.swapaxes(-1, -2) if transposed else view


@pytest.mark.parametrize("kernels", families(OP))
@given(data=st.data())
def test_any_shape_strides_and_epilogue(kernels, data):
    draw, dtype = data.draw, kernels[0].dtype
    m, n, k = draw(SIZES), draw(SIZES), draw(DEPTHS)
    batches = [((), ()), ((), ()), ((3,), (3,)), ((2, 1), (3,)), ((), (2,))]
    a_batch, b_batch = draw(st.sampled_from(batches))
    a, b = draw(matrices((*a_batch, m, k), dtype)), draw(matrices((*b_batch, k, n), dtype))
    shape, out_dtype = (*np.broadcast_shapes(a_batch, b_batch), m, n), result_dtype(dtype)
    options = {}
    if draw(st.booleans()):
        options["alpha"] = draw(st.sampled_from([1.0, -2.0]))
        options["activation"] = draw(st.sampled_from(ACTIVATIONS[: 2 if dtype == "int8" else None]))
        if bias_shape := draw(st.sampled_from([None, (n,), (n,), (m, 1)])):
            options["bias"] = random(bias_shape, dtype).astype(numpy_dtype(out_dtype))
        if draw(st.booleans()):
            options |= {"c": draw(matrices(shape, dtype)), "beta": 3.0}
    out = draw(st.none() | matrices(shape, out_dtype, LAYOUTS[:-1]))
    with forcing(draw(st.sampled_from(some(kernels))), draw(st.sampled_from([1, 1, 2, 3, 7, 20]))):
        result = isaac.gemm(a, b, out=out, **options)
    check(expected_gemm(dtype, a, b, **options), result)


@pytest.fixture(params=[1, 4, 16], ids="split{}".format)
def product(request, kernels):
    def run(a, b):
        with forcing(some(kernels)[0], request.param):
            return isaac.matmul(a, b)

    return run


@pytest.mark.parametrize("kernels", families(OP, ["bfloat16"]))
def test_partial_sums_are_not_rounded_and_bits_repeat(product):
    bfloat16 = numpy_dtype("bfloat16")
    a = np.zeros((16, 4096), bfloat16)
    a[:, :257], a[:, -256:] = 1, -1
    assert (product(a, np.ones((4096, 16), bfloat16)) == 1).all()
    a, b = random((40, 4096), "bfloat16"), random((4096, 24), "bfloat16")
    assert product(a, b).tobytes() == product(a, b).tobytes()


@pytest.mark.parametrize("kernels", families(OP, ["float32"]))
class TestFloat32LosesNothing:
    def test_identity_keeps_every_bit(self, product):
        exponents = np.random.default_rng(0).integers(-149, 125, (96, 256))
        a = np.ldexp(random((96, 256)), exponents).astype(np.float32)
        a[0, :4] = 1024.5, 1e-45, np.finfo(np.float32).max, np.nextafter(np.float32(2), 0)
        identity = np.eye(256, dtype=np.float32)
        np.testing.assert_array_equal(product(a, identity), a)
        np.testing.assert_array_equal(product(identity, a.T.copy()), a.T)

    def test_integer_products_are_exact(self, product):
        rng = np.random.default_rng(0)
        a, b = rng.integers(-511, 512, (80, 64)), rng.integers(-511, 512, (64, 72))
        a[0], b[:, 0] = 0, 0
        a[0, 0] = b[0, 0] = 4095
        np.testing.assert_array_equal(product(a.astype("f4"), b.astype("f4")), a @ b)

    @pytest.mark.parametrize("kind", ["positive", "scaled", "subnormal"])
    def test_error_stays_within_the_bound(self, product, kind):
        a, b = random((70, 4096)), random((4096, 90))
        if kind == "positive":
            a, b = abs(a), abs(b)
        elif kind == "scaled":
            a, b = (x * np.exp2(12 * random(x.shape, seed=1)).clip(1e-15, 1e15) for x in (a, b))
        else:
            a, b = a * np.float32(1e-41), b * np.float32(1e25)
        check(expected_gemm("float32", a, b), product(a, b))

    def test_infinities_and_nan_are_those_of_plain_arithmetic(self, product):
        a, b = abs(random((70, 256))) + 1, abs(random((256, 88))) + 1
        a[1, 3], a[2, 200], a[3, 5], a[4, :2] = np.inf, -np.inf, np.nan, (np.inf, -np.inf)
        b[7, 80], a[9, 7], a[10, 0] = np.inf, 0, 1e37
        with np.errstate(invalid="ignore"):
            plain = (a[:, :, None].astype(np.float64) * b).sum(1)
        np.testing.assert_allclose(product(a, b), plain, rtol=1e-5)


@pytest.mark.parametrize("dtype", OP.dtypes)
def test_scratch_memory_stays_within_twice_the_operands(dtype):
    rng, kernels = np.random.default_rng(0), OP.kernels(H100, dtype)
    for _ in range(15):
        case = OP.case(OP.sample(rng, H100, dtype, False), dtype)
        for kernel in kernels:
            if kernel.accepts(case.problem):
                for split in (1, kernel.tiling().max_split):
                    scratch_bytes = case.schedule(kernel, split).scratch_bytes
                    assert scratch_bytes <= 2 * case.problem.nbytes + 1024, kernel.name


@pytest.mark.parametrize(("tiles", "cluster"), [(15, 8), (16, 6), (22, 5), (30, 4), (40, 2)])
def test_clusters_that_split_k_all_run_at_once(tiles, cluster):
    kernel = Wgmma(H100, "float16", 128, 128, 1, 1, 8, 0, 0)
    (launch,) = OP.case(f"128x{128 * tiles}x16384", "float16").schedule(kernel, 8).launches
    assert (launch.blocks, launch.cluster) == (tiles * cluster, cluster)


@needs_cuda
@pytest.mark.parametrize(
    ("family", "dtype", "parameters", "shape"),
    [
        *((Dmma, "float64", (128, cols, 1, 1, 1, 0), "2100x2203x328nt") for cols in (8, 40, 56)),
        (Wgmma, "float16", (128, 96, 1, 2, 1, 0, 0), "4989x4143x18tt"),
    ],
)
def test_slow_ragged_stores_do_not_upset_the_ring(family, dtype, parameters, shape):
    """They hold up a warp's loads and releases: a stage must not be refilled before the loads,
    nor a block end before the releases."""
    device = find_device("cuda")
    if device.arch != 90:
        pytest.skip("needs sm_90")
    case = OP.case(shape, dtype)
    inputs = OP.random_inputs(case, np.random.default_rng(0))
    schedule, expected = (
        case.schedule(family(device, dtype, *parameters), 1),
        OP.reference(case, inputs),
    )
    for _ in range(3):
        assert not Probe(driver_for(device), case, inputs, expected).fault(schedule)
