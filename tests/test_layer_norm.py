"""The norms' public functions, and every family over shapes, strides and options."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import isaac_py as isaac
from isaac_py.core.dtypes import FLOATS
from isaac_py.core.op import Expected
from isaac_py.ops.layer_norm.op import OP
from isaac_py.ops.layer_norm.reference import expected_backward, expected_forward
from isaac_py.predictor.model import Model
from isaac_py.runtime.devices import driver_for
from isaac_py.tuning import tasks
from isaac_py.tuning.verify import Probe
from tests.support import (
    H100,
    check,
    devices_for_kernels,
    families,
    forcing,
    label,
    needs_cpu,
    needs_cuda,
    random,
    spread,
)


def check_all(expected, results, get=np.asarray):
    results = results if isinstance(results, tuple) else (results,)
    for want, result in zip(expected, results, strict=True):
        check(want, get(result))


def forward(x, weight, bias, residual, centred, **options):
    if centred:
        return isaac.layer_norm(x, weight, bias, residual=residual, **options)
    return isaac.rms_norm(x, weight, residual=residual, **options)


def backward(grad, x, weight, grad_sum, centred, **options):
    function = isaac.layer_norm_backward if centred else isaac.rms_norm_backward
    return function(grad, x, weight, grad_sum=grad_sum, **options)


def laid_out(layout, rows, width, dtype, seed):
    if layout == "dense":
        return random((rows, width), dtype, seed)
    if layout == "offset":
        return random((rows * width + 1,), dtype, seed)[1:].reshape(rows, width)
    if layout == "transposed":
        return random((width, rows), dtype, seed).T
    if layout == "broadcast":
        return np.broadcast_to(random((width,), dtype, seed), (rows, width))
    padded = random((rows, width + 8), dtype, seed)[:, :width]
    return padded if layout == "padded" else padded[::-1]


def reaching(kernels, back):
    """Two kernels for this direction, each with the widths of the probes that it takes."""
    cases = OP.probes(kernels[0].dtype, True)
    cases = [case for case in cases if case.problem.backward == back]
    found = [(k, [c.problem.width for c in cases if k.accepts(c.problem)]) for k in kernels]
    found = [each for each in found if each[1]]
    return found and spread(found, 2)


LAYOUTS = st.sampled_from(
    ["dense"] * 4 + ["offset", "padded", "flipped", "broadcast", "transposed"]
)
# To save compiling, other dtypes and a second CPU runtime are left to tests/test_families.py.
FAMILIES = [
    each
    for each in families(OP, ["float16", "float32"])
    if "cuda" in each.id
    or ("float32" in each.id and each.id.startswith(devices_for_kernels()[-1].id))
]


@pytest.mark.parametrize("kernels", FAMILIES)
@settings(max_examples=24)
@given(data=st.data())
def test_families_on_any_shape_and_layout(kernels, data):
    choices = [(*each, back) for back in (False, True) for each in reaching(kernels, back)]
    kernel, widths, back = data.draw(st.sampled_from(choices))
    dtype, width = kernel.dtype, data.draw(st.sampled_from(widths))
    width = max(width - data.draw(st.sampled_from([0, 0, 1, 8])), 1)
    rows = data.draw(st.integers(1, min(3000, 200_000 // width)))
    x, other, added = (laid_out(data.draw(LAYOUTS), rows, width, dtype, seed) for seed in range(3))
    centred, has_weight, has_bias, adds = (data.draw(st.booleans()) for _ in range(4))
    weight = random((width,), dtype, 3) if has_weight else None
    bias = random((width,), dtype, 4) if has_bias and centred else None
    added = added if adds else None
    with forcing(kernel):
        if back:
            expected = expected_backward(dtype, other, x, weight, added, centred=centred)
            check_all(expected, backward(other, x, weight, added, centred))
        else:
            expected = expected_forward(dtype, x, weight, bias, added, centred=centred)
            check_all(expected, forward(x, weight, bias, added, centred))


@pytest.mark.parametrize("kernels", families(OP, ["float32"]))
def test_families_on_hard_rows_in_place(kernels):
    kernel, widths = reaching(kernels, False)[-1]
    x = random((6, widths[-1]))
    x[0] += 1e6
    x[5, :16] += 1e3
    x[1] = 1000.1
    x[2, 0], x[3, -1], x[4, 0] = np.nan, np.inf, 1e7
    expected = expected_forward("float32", x)
    with forcing(kernel):
        assert isaac.layer_norm(x, out=x) is x
    check_all(expected, x)


def launches_if_right(kernel, shape, units):
    """Runs a kernel that was scheduled as if its device had this many units."""
    case = OP.case(shape, kernel.dtype)
    (schedule,) = tasks.schedules(case, replace(kernel, device=replace(kernel.device, units=units)))
    inputs = OP.random_inputs(case, np.random.default_rng(0))
    expected = OP.reference(case, inputs)
    assert Probe(driver_for(kernel.device), case, inputs, expected).fault(schedule) is None
    return schedule.launches


@pytest.mark.parametrize("kernels", [each for each in FAMILIES if "staged" not in each.id])
def test_blocks_take_many_rows_backward(kernels):
    for kernel, widths in reaching(kernels, True):
        rows = 400_000 // widths[-1] + 1
        launches = launches_if_right(kernel, f"{rows}x{widths[-1]}-backward", 2)
        assert launches[-2 if len(launches) > 1 else 0].blocks < 40


@needs_cpu
@pytest.mark.parametrize("suffix", ["", "-residual", "-backward"])
def test_a_cpu_shares_wide_rows_between_threads(suffix):
    device = next(each for each in devices_for_kernels() if each.kind == "cpu")
    kernel = OP.kernel("cpu lanes=8 block_elements=24000", device, "float32")
    assert launches_if_right(kernel, f"2x100003{suffix}", 8)[0].blocks == 8


@pytest.mark.parametrize("device", [H100, *devices_for_kernels()], ids=label)
def test_new_shapes_compile_few_kernels(device):
    model, sources = Model.analytical(OP, device, "float32"), set()
    for size in range(1, 1001):
        for shape in (f"{size}x768", f"64x{size}"):
            case = OP.case(shape, "float32")
            schedule = case.schedule(*model.choose(case.problem)[:2])
            sources |= {launch.source.identity for launch in schedule.launches}
    assert len(sources) <= 32


def test_variance_is_centred(library):
    x = library.put(np.array([40000, 40001, 40002, 40003], np.float32))
    right = np.array([-1.341635, -0.447212, 0.447212, 1.341635])
    check(Expected(right, 1e-6), library.get(isaac.layer_norm(x)))


@pytest.mark.parametrize("function", [isaac.layer_norm, isaac.rms_norm])
def test_float16_squares_do_not_overflow(library, function):
    result = library.get(function(library.put(np.array([1000, -1000], np.float16))))
    assert (result.dtype, result.tolist()) == (np.float16, [1, -1])


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_dtype_forward_and_backward(library, dtype):
    x, grad, weight = random((7, 3, 40), dtype), random((7, 3, 40), dtype, 1), random((40,), dtype)
    put = library.put
    result = isaac.layer_norm(put(x), put(weight), put(weight))
    assert library.get(result).dtype == x.dtype
    check_all(expected_forward(dtype, x, weight, weight), result, library.get)
    gradients = isaac.layer_norm_backward(put(grad), put(x), put(weight))
    check_all(expected_backward(dtype, grad, x, weight), gradients, library.get)


@pytest.mark.parametrize("axis", [0, 1, -2, 3])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.transpose(0, 2, 3, 1),
        lambda x: x[:, :3],
        lambda x: x[::-1, :, :, ::2],
    ],
    ids=["dense", "permuted", "sliced", "stepped"],
)
def test_any_rank_axis_and_view(library, view, axis):
    x = view(random((3, 4, 5, 6)))
    weight, bias = random(x.shape[axis:]), random(x.shape[-1:])
    put = library.put
    result = isaac.layer_norm(put(x), put(weight), put(bias), axis=axis, eps=0.5)
    check_all(expected_forward("float32", x, weight, bias, axis=axis, eps=0.5), result, library.get)


def test_a_misaligned_slice_after_an_aligned_one(library):
    flat = random((64 * 32 + 1,))
    for start in (0, 1):
        x = flat[start : start + 64 * 32].reshape(64, 32)
        check_all(expected_forward("float32", x), isaac.layer_norm(library.put(x)), library.get)


def test_the_last_of_many_rows_equals_that_row_alone(library):
    x = random((65537, 24))
    last = library.get(isaac.layer_norm(library.put(x)))[-1]
    check_all(expected_forward("float32", x[-1]), last)


@needs_cuda
def test_past_two_to_the_31_elements():
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.Device().mem_info[0] < 6 << 30:
        pytest.skip("needs 6 GB of GPU memory")
    x, last = cupy.zeros((524289, 4096), "float16"), random((4096,), "float16")
    x[-1] = cupy.asarray(last)
    check_all(expected_forward("float16", last), isaac.layer_norm(x, out=x)[-1].get())


def test_out_may_overlap_an_input(library):
    flat = random((41 * 20,))
    expected = expected_forward("float32", flat[:800].reshape(40, 20), flat[20:40])
    shared = library.upload(flat.copy())
    x, out = (library.view(shared, start, (40, 20), (20, 1)) for start in (0, 20))
    weight = library.view(shared, 20, (20,), (1,))
    check_all(expected, isaac.layer_norm(x, weight, out=out), library.get)


def test_out_of_another_layout_and_dtype(library):
    x, out = random((9, 20)), library.put(np.zeros((20, 9), np.float16).T)
    assert isaac.rms_norm(library.put(x), out=out) is out
    check_all(expected_forward("float16", x, centred=False), out, library.get)


def test_empty_inputs(library):
    for shape in [(0, 5), (5, 0)]:
        x = library.put(np.zeros(shape, np.float32))
        assert library.get(isaac.layer_norm(x)).shape == shape
        _, dweight, dbias = map(library.get, isaac.layer_norm_backward(x, x))
        assert dweight.tolist() == dbias.tolist() == [0] * shape[1]


@needs_cpu
def test_dtypes_promote_as_in_numpy():
    x, weight = random((4, 8), "float16"), random((8,))
    assert isaac.layer_norm(x, weight).dtype == np.float32
    check_all(expected_forward("float32", x, weight), isaac.layer_norm(x, weight))
    check_all(expected_forward("float64", np.arange(8)), isaac.layer_norm(np.arange(8)))


@needs_cpu
@pytest.mark.parametrize("centred", [True, False])
def test_gradients_agree_with_finite_differences(centred):
    shapes = [(5, 8), (8,), (8,), (5, 8)]
    x, weight, bias, residual = point = [random(s, "float64", i) for i, s in enumerate(shapes)]
    grad, grad_sum = random((5, 8), "float64", 5), random((5, 8), "float64", 6)

    def loss(arrays):
        result, total = forward(*arrays, centred)
        return np.sum(result * grad + total * grad_sum)

    dx, dweight, *dbias = backward(grad, x + residual, weight, grad_sum, centred)
    for index, gradient in enumerate([dx, dweight, dbias[0] if centred else 0 * bias, dx]):
        step = 1e-6 * random(shapes[index], "float64", 7)
        ends = [
            [a + sign * step if i == index else a for i, a in enumerate(point)] for sign in (1, -1)
        ]
        assert (loss(ends[0]) - loss(ends[1])) / 2 == pytest.approx(np.sum(gradient * step), 1e-6)


def test_equal_inputs_give_equal_bits(library):
    x, grad = library.put(random((3000, 40))), library.put(random((3000, 40), seed=1))
    runs = [
        [library.get(a).tobytes() for a in isaac.layer_norm_backward(grad, x)] for _ in range(3)
    ]
    assert runs[0] == runs[1] == runs[2]


X = np.ones((4, 8), np.float32)


@needs_cpu
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: isaac.layer_norm(X, X[0, :5]), ValueError, r"weight has shape \(5,\).*\(8,\)"),
        (lambda: isaac.layer_norm(X, None, X), ValueError, "bias has shape"),
        (lambda: isaac.rms_norm(X, residual=X[:3]), ValueError, "residual has shape"),
        (lambda: isaac.layer_norm(X, axis=2), ValueError, "axis 2.*from -2 to 1"),
        (lambda: isaac.layer_norm(X, axis=(0, 1)), TypeError, "axis.*one integer"),
        (lambda: isaac.layer_norm(X, axis=[0]), TypeError, "axis.*one integer"),
        (lambda: isaac.layer_norm(X, axis=-1.0), TypeError, "axis.*one integer"),
        (lambda: isaac.layer_norm(np.ones(())), ValueError, "give x an axis"),
        (lambda: isaac.layer_norm(X, eps=-1), ValueError, "eps is -1"),
        (lambda: isaac.layer_norm(X, eps=np.nan), ValueError, "eps is nan"),
        (lambda: isaac.layer_norm(X, eps="1"), TypeError, "eps.*real number"),
        (lambda: isaac.layer_norm(X, [1.0] * 8), TypeError, "weight"),
        (lambda: isaac.layer_norm(X, out=X.T.copy()), ValueError, "out has shape"),
        (lambda: isaac.layer_norm(X, out=np.broadcast_to(X, X.shape)), ValueError, "read-only"),
        (lambda: isaac.layer_norm_backward(X.T, X), ValueError, "grad has shape"),
        (lambda: isaac.rms_norm_backward(X, None), TypeError, "^x "),
        (lambda: OP.case("64x0", "float32"), ValueError, "not a layer_norm shape"),
    ],
)
def test_bad_input_names_the_argument(call, error, message):
    with pytest.raises(error, match=message):
        call()
