"""Signs, their products and their convolutions, through the public functions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import isaac_py as isaac
from isaac_py.core.archive import write_archive
from isaac_py.core.dtypes import FLOATS, numpy_dtype
from isaac_py.core.operand import inverse
from tests.support import ROOT, needs_cpu, python, random

SIGNED = (*FLOATS, "int8", "int16", "int32", "int64", "bool")


def signs(x):
    return np.where(~x if x.dtype == bool else x.astype(np.float64) < 0, -1, 1)


def correlation(x, w, stride=(1, 1), padding=(0, 0), dilation=(1, 1)):
    padded = np.pad(signs(x), [(0, 0), (0, 0), *((each, each) for each in padding)])
    reach = [step * (taps - 1) + 1 for step, taps in zip(dilation, w.shape[2:], strict=True)]
    patches = np.lib.stride_tricks.sliding_window_view(padded, reach, (2, 3))
    patches = patches[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]
    return np.einsum("nchwrs,ocrs->nohw", patches, signs(w))


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert np.shape(actual) == np.shape(expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_zeros_and_nan_are_positive(library, dtype):
    tiny = np.ones(1, f"u{numpy_dtype(dtype).itemsize}").view(numpy_dtype(dtype))
    x = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf], numpy_dtype(dtype))
    x = np.tile(np.concatenate([x, tiny, -tiny]), 9)
    same(library.get(isaac.pack_signs(library.put(x)).unpack()), [1, 1, 1, 1, 1, -1, 1, -1] * 9)


def test_all_ones_with_a_ragged_k(library):
    a, b = library.put(np.ones((2, 33), np.float32)), library.put(np.ones((33, 3), np.float32))
    same(library.get(isaac.xnor_matmul(a, b)), np.full((2, 3), 33))


@pytest.mark.parametrize("shape", [(0, 5, 7), (5, 0, 7), (5, 7, 0)])
def test_empty_products(library, shape):
    m, n, k = shape
    a, b = library.put(random((m, k))), library.put(random((k, n)))
    same(library.get(isaac.xnor_matmul(a, b)), np.zeros((m, n)))
    same(library.get(isaac.xnor_matmul(a, b, threshold=1).unpack()), np.full((m, n), -1))


def test_layers_stay_packed(library):
    x, first, second = random((37, 200)), random((200, 150)), random((10, 150))
    threshold = np.arange(150, dtype=np.int32) % 21 - 10
    hidden = isaac.xnor_matmul(
        library.put(x), isaac.pack_signs(library.put(first), 0), threshold=library.put(threshold)
    )
    assert (hidden.shape, hidden.axis) == ((37, 150), 1)
    result = isaac.xnor_matmul(hidden, isaac.pack_signs(library.put(second)).T, dtype=np.int16)
    assert library.get(result).dtype == np.int16
    same(library.get(result), signs(signs(x) @ signs(first) >= threshold) @ signs(second).T)


@pytest.mark.parametrize("dtype", ["float16", "float32", "bool"])
@pytest.mark.parametrize("shape", [(37, 10, 8), (21, 16, 331), (4301, 3, 2056), (6401, 2, 1027)])
def test_a_narrow_layer_on_unpacked_rows(library, shape, dtype):
    m, n, k = shape
    a, b = random((m * (k + 8),), dtype).reshape(m, -1)[:, :k], random((k, n))
    expected = signs(a).astype(float) @ signs(b)
    a, b = library.put(a), library.put(b)
    same(library.get(isaac.xnor_matmul(a, b)), expected)
    same(library.get(isaac.xnor_matmul(a, b, threshold=2).unpack("bool")), expected >= 2)


def test_convolutions_stay_packed(library):
    x, first, second = random((2, 5, 9, 8)), random((40, 5, 3, 3)), random((3, 40, 2, 3))
    hidden = isaac.xnor_conv2d(library.put(x), library.put(first), padding=1, threshold=2)
    result = isaac.xnor_conv2d(hidden, library.put(second), stride=(2, 1), dilation=(1, 2))
    expected = correlation(x, first, padding=(1, 1)) >= 2
    same(library.get(result), correlation(expected, second, (2, 1), dilation=(1, 2)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint64"])
def test_thresholds_of_any_type_and_size(library, dtype):
    a, b = random((30, 7)), random((7, 6))
    if dtype in FLOATS:
        threshold = np.array([1.5, -0.5, np.nan, np.inf, -np.inf, 1.0], dtype)
    else:
        threshold = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2, 3], dtype)
    result = isaac.xnor_matmul(library.put(a), library.put(b), threshold=library.put(threshold))
    same(library.get(result.unpack("bool")), signs(a) @ signs(b) >= threshold)


@needs_cpu
@pytest.mark.parametrize("threshold", [0, 1.5, -0.5, np.int64(3), np.nan, -np.inf, 10**400])
def test_one_threshold_for_every_column(threshold):
    a, b = random((30, 7)), random((7, 6))
    expected = [[dot >= threshold for dot in row] for row in (signs(a) @ signs(b)).tolist()]
    same(isaac.xnor_matmul(a, b, threshold=threshold).unpack(bool), expected)


def test_vectors_and_leading_axes(library):
    for a, b in [((70,), (70,)), ((70,), (70, 3)), ((4, 70), (70,)), ((2, 3, 4, 70), (70, 5))]:
        a, b = random(a), random(b, seed=1)
        result = isaac.xnor_matmul(library.put(a), library.put(b))
        same(library.get(result), signs(a) @ signs(b))


def test_out_with_any_layout_or_type(library):
    a, b = random((2, 3, 70)), random((70, 5))
    wide = np.zeros((2, 4, 11), np.int32)
    for out in (wide[:, :3, 1::2], np.zeros((2, 3, 5), np.int64), wide[:, :3, :5].copy()):
        out = library.put(out)
        assert isaac.xnor_matmul(library.put(a), library.put(b), out=out) is out
        same(library.get(out), signs(a) @ signs(b))


@needs_cpu
@pytest.mark.parametrize(("dtype", "most"), [("int8", 127), ("bfloat16", 256), ("float16", 2048)])
def test_a_narrow_out_is_exact_or_refused(dtype, most):
    ones, out = np.ones((most + 1, 1)), np.zeros((1, 1), numpy_dtype(dtype))
    assert float(isaac.xnor_matmul(ones[1:].T, ones[1:], out=out)[0, 0]) == most
    with pytest.raises(ValueError, match=f"out is {dtype}.*use int32"):
        isaac.xnor_matmul(ones.T, ones, out=out)


def test_thresholds_may_line_up_with_the_result(library):
    x, w, limits = random((2, 5, 4, 4)), random((3, 5, 1, 1)), np.array([-2, 0, 2], np.int32)
    result = isaac.xnor_conv2d(
        *map(library.put, (x, w)), threshold=library.put(limits[:, None, None])
    )
    same(library.get(result.unpack("bool")), correlation(x, w) >= limits[:, None, None])
    a, b = random((4, 5)), random((5, 3))
    result = isaac.xnor_matmul(*map(library.put, (a, b)), threshold=library.put(limits[None]))
    same(library.get(result.unpack("bool")), signs(a) @ signs(b) >= limits)


def test_a_run_of_rows(library):
    a, b = random((9, 200)), random((200, 4))
    rows = isaac.pack_signs(library.put(a))[3:-1]
    assert (len(rows), rows.ndim) == (5, 2)
    same(library.get(isaac.xnor_matmul(rows, library.put(b))), signs(a[3:-1]) @ signs(b))


def test_out_may_be_an_input(library):
    a, b = random((300, 300), "int32"), random((300, 300), seed=1)
    plain, packed = library.put(a), isaac.pack_signs(library.put(a))
    isaac.xnor_matmul(plain, library.put(b), out=plain)
    isaac.xnor_matmul(packed, isaac.pack_signs(library.put(b), 0), threshold=0, out=packed)
    same(library.get(plain), signs(a) @ signs(b))
    same(library.get(packed.unpack("bool")), signs(a) @ signs(b) >= 0)


def test_plan_and_explain(library):
    a, other, b = random((9, 70)), random((9, 70), seed=1), random((70, 40))
    pack = isaac.plan(isaac.pack_signs, library.put(a))
    weights, out = isaac.pack_signs(library.put(b), 0), isaac.pack_signs(library.put(a @ b))
    layer = isaac.plan(isaac.xnor_matmul, pack(library.put(a)), weights, threshold=0)
    for result in (layer(pack(library.put(other)), weights, out=out), out):
        same(library.get(result.unpack("bool")), signs(other) @ signs(b) >= 0)
    assert "xnor/" in str(isaac.explain(isaac.xnor_matmul, library.put(a), weights))


@pytest.mark.parametrize(("axis", "bitorder"), [(-1, "big"), (0, "little"), (1, "big")])
def test_packbits_both_ways(library, axis, bitorder):
    bits = random((13, 131, 21), "bool")
    packed = np.packbits(bits, axis, bitorder)
    same(library.get(isaac.pack_signs(library.put(bits), axis).to_packbits(bitorder)), packed)
    # Bits past the length are ignored, whatever they hold.
    dirty = ~np.packbits(~bits, axis, bitorder)
    made = isaac.PackedSigns.from_packbits(library.put(dirty), bits.shape[axis], axis, bitorder)
    same(library.get(made.words), library.get(isaac.pack_signs(library.put(bits), axis).words))
    same(library.get(made.unpack("float16")), signs(bits))


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_unpack_inverts_packing_along_any_axis(library, dtype):
    for shape in (1, 1, 1), (3, 64, 600), (70, 2, 33), (0, 5, 3), (1, 40001, 1):
        x = random(shape)
        for axis in range(3):
            same(library.get(isaac.pack_signs(library.put(x), axis).unpack(dtype)), signs(x))


def test_save_and_load(library, tmp_path):
    x = random((130, 3, 2))
    isaac.pack_signs(library.put(x), 0).save(tmp_path / "signs.npz")
    loaded = isaac.PackedSigns.load(tmp_path / "signs.npz").to(library.put)
    assert loaded.axis == 0
    same(library.get(loaded.unpack()), signs(x))


def test_format_1_stays_readable(library):
    loaded = isaac.PackedSigns.load(ROOT / "tests/fixtures/packed_signs_v1.npz")
    same(
        library.get(loaded.to(library.put).unpack()), signs(np.arange(420).reshape(140, 3) % 7 - 3)
    )


@pytest.mark.parametrize(
    ("version", "header", "words", "message"),
    [
        (2, {"axis": 0, "length": 5}, np.zeros(4, np.int32), "newer format"),
        (1, {"axis": 0, "length": 500}, np.zeros(4, np.int32), "does not describe"),
        (1, {"axis": 1, "length": 5}, np.zeros(4, np.int32), "does not describe"),
        (1, {"axis": 0}, np.zeros(4, np.int32), "does not describe"),
        (1, {"axis": 0, "length": 5}, np.zeros(4, np.float32), "does not describe"),
        (1, {"axis": 0, "length": 5}, np.array([32, 0, 0, 0], np.int32), "past its length"),
    ],
)
def test_damaged_files_are_named(tmp_path, version, header, words, message):
    write_archive(path := tmp_path / "bad.npz", "packed signs", version, header, {"words": words})
    with pytest.raises(ValueError, match=f"bad.npz.*{message}"):
        isaac.PackedSigns.load(path)


A, B, X, W = random((4, 70)), random((70, 5)), random((1, 3, 4, 4)), random((2, 3, 3, 3))
matmul, conv, pack = isaac.xnor_matmul, isaac.xnor_conv2d, isaac.pack_signs


@needs_cpu
@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: matmul(pack(A), pack(B[:69], 0)), ValueError, "70 columns but b .* 69 rows"),
        (lambda: matmul(A, pack(B)), ValueError, r"pack_signs\(b, axis=0\)"),
        (lambda: matmul(pack(A, 0), B), ValueError, r"pack_signs\(a, axis=1\)"),
        (lambda: matmul(A, B[None]), ValueError, r"b \(K, N\)"),
        (lambda: matmul(A.astype(np.uint8), B), TypeError, "a is unsigned"),
        (lambda: matmul(A, B, dtype="float32"), TypeError, "use int32"),
        (lambda: matmul(np.ones(32768), np.ones(32768), dtype="int16"), ValueError, "int32"),
        (lambda: matmul(A, B, threshold=np.zeros(4)), ValueError, "threshold has shape"),
        (lambda: matmul(A, B, threshold="0"), TypeError, "threshold is of type str"),
        (lambda: matmul(A, B, out=np.zeros((5, 4), np.int32)), ValueError, "out has shape"),
        (lambda: matmul(A, B, out=np.broadcast_to(np.int32(0), (4, 5))), ValueError, "read-only"),
        (lambda: matmul(A, B, threshold=0, out=A @ B), TypeError, "out must be PackedSigns"),
        (lambda: matmul(A, B, threshold=0, out=pack(A)), ValueError, "packed along axis -1"),
        (lambda: matmul(A, B, threshold=0, out=pack(A[:3] @ B)), ValueError, r"\(3, 5\).*\(4, 5\)"),
        (lambda: matmul(A, B, threshold=A @ B), ValueError, r"broadcasts to \(1, 5\)"),
        (lambda: matmul(A, B, dtype=None), TypeError, "dtype is None"),
        (lambda: conv(X, W, stride=(1, 2, 3)), TypeError, "stride is .* a pair"),
        (lambda: pack(pack(A)), TypeError, "already packed"),
        (lambda: np.asarray(pack(A)), TypeError, "unpack"),
        (lambda: pack(A).to("cuda"), TypeError, "give a function"),
        (lambda: pack(A)[::2], TypeError, "start:stop"),
        (lambda: pack(A, 0)[1:], TypeError, "not the packed one"),
        (lambda: isaac.PackedSigns.load("missing.npz"), FileNotFoundError, "missing.npz"),
        (lambda: matmul(pack(A).to(np.asfortranarray), B), ValueError, "words of a"),
        (lambda: conv(pack(X), W), ValueError, r"pack_signs\(x, axis=1\)"),
        (lambda: conv(X, W[:, :2]), ValueError, "3 channels"),
        (lambda: conv(X[0], W), ValueError, r"\(N, C, H, W\)"),
        (lambda: conv(X, W, dilation=2), ValueError, "add padding"),
        (lambda: conv(X, W, stride=0), ValueError, "at least 1"),
        (lambda: conv(X, W, padding="same"), TypeError, "padding is 'same'"),
        (lambda: pack(A.astype(np.uint8)), TypeError, "x > 0"),
        (lambda: pack(A, 2), ValueError, "no axis 2"),
        (lambda: pack(A).unpack("uint8"), TypeError, "cannot hold signs"),
        (lambda: pack(X).T, ValueError, "only a matrix"),
        (lambda: pack(A).to_packbits("middle"), ValueError, "bitorder"),
        (lambda: isaac.PackedSigns.from_packbits(A), TypeError, "uint8"),
        (lambda: isaac.PackedSigns.from_packbits(np.ones(2, np.uint8), 17), ValueError, "0 to 16"),
    ],
)
def test_errors_name_the_argument_and_the_fix(call, error, message):
    with pytest.raises(error, match=message):
        call()


@given(st.integers(1, 2**31 - 1), st.integers(0, 2**31 - 1))
def test_inverses_divide_exactly(divisor, number):
    shift, multiplier = divmod(inverse(divisor), 2**32)
    for each in (number, max(number // divisor * divisor - 1, 0), 2**31 - 1):
        assert each * multiplier >> shift == each // divisor


@needs_cpu
@pytest.mark.parametrize(
    ("example", "arguments", "expected"),
    [
        ("binary_mlp", ["--batch", 64, "--width", 256, "--epochs", 8], "agrees with NumPy"),
        ("hamming_search", ["--count", 3000], "found 256 of 256"),
    ],
)
def test_examples_run(example, arguments, expected):
    done = python("-m", f"examples.{example}", *arguments, "--cpu")
    assert done.returncode == 0, done.stderr
    assert expected in done.stdout


def test_explain_lists_the_launches_of_a_call_with_nothing_to_choose(library):
    explanation = isaac.explain(isaac.pack_signs, library.put(np.ones((4, 70), np.float32)))
    assert explanation.launches[0].startswith("xnor/pack")
