"""Plans, the caches, threads and processes."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import isaac_py as isaac
from isaac_py.arrays.base import Place
from isaac_py.arrays.numpy_ import LIBRARY as NUMPY
from isaac_py.backends import backend
from isaac_py.backends.base import Driver
from isaac_py.ops.gemm.op import OP
from isaac_py.ops.gemm.reference import expected_gemm
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime import cache, devices, dispatch
from tests.support import H100, ROOT, check, needs_cpu, python, random, working_devices

PRODUCT = """
import numpy as np, isaac_py as isaac
a = np.arange(12.0).reshape(3, 4)
assert (isaac.matmul(a, a.T) == a @ a.T).all()
"""


def test_a_plan_serves_like_arrays_and_refuses_others(library):
    a, b, bias = random((32, 32)), random((32, 24)), random((24,))
    x, y = library.put(a), library.put(b)
    plan = isaac.plan(isaac.matmul, x, y)
    for seed in (1, 2):
        other, out = random((32, 32), seed=seed), library.put(np.zeros((32, 24), np.float32))
        assert plan(library.put(other), y, out=out) is out
        check(expected_gemm("float32", other, b), library.get(out))
        check(expected_gemm("float32", other, b), library.get(plan(library.put(other), y)))
    shifted = random((32 * 32 + 1,))[1:].reshape(32, 32)
    check(expected_gemm("float32", shifted, b), library.get(plan(library.put(shifted), y)))
    for wrong in (a[:16], a.T, a.astype(np.float64)):
        with pytest.raises(ValueError, match="make another plan"):
            plan(library.put(wrong), y)
    with pytest.raises(TypeError):
        plan(x, [1.0])
    fused = isaac.plan(isaac.gemm, x, y, bias=library.put(bias), activation="relu")
    expected = expected_gemm("float32", a, b, alpha=2, bias=bias, activation="relu")
    check(expected, library.get(fused(x, y, alpha=2)))


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda x: isaac.gemm(x, x, alpha=-1e300), -np.inf),
        (lambda x: isaac.gemm(x, x, x, beta=1e300), np.inf),
        (lambda x: isaac.rms_norm(x, eps=1e300), 0),
        (lambda x: isaac.elementwise("n + x * s", x=x, s=1e300, n=2**60 + 1), np.inf),
        (lambda x: isaac.transform_reduce("x * s", x=x, s=-1e300, reduce="max"), -np.inf),
    ],
    ids=["alpha", "beta", "eps", "elementwise", "transform_reduce"],
)
def test_a_scalar_beyond_float32_is_infinite(library, call, wanted):
    x = library.put(np.ones((8, 8), np.float32))
    for _ in range(dispatch.USES_BEFORE_SHORTCUT + 2):
        np.testing.assert_array_equal(library.get(call(x)), wanted)


def test_a_cuda_launch_packs_a_scalar_beyond_float32_as_infinite():
    pytest.importorskip("cuda.bindings.driver")
    from isaac_py.backends.cuda import launcher

    schedule = OP.case("8x8x8nn", "float32").schedule(OP.starters(H100, "float32")[0], 1)
    with mock.patch.object(launcher, "raw_function") as driver_function:
        driver_function.return_value.return_value = 0
        launch = launcher.CudaLaunch(schedule.launches[0], None, schedule, None, False, True)

    def packed(alpha):
        launch([*range(256, 256 + schedule.arrays), alpha, 0.5, 0])
        return bytes(launcher._per_thread.launch[0])

    assert packed(-1e300) == packed(-np.inf) != packed(1e300) == packed(np.inf)


def test_explain_names_the_kernel_the_model_and_the_source(library):
    a = library.put(random((64, 64)))
    explanation = isaac.explain(isaac.matmul, a, a)
    assert explanation.kernel in str(explanation)
    assert 0 < explanation.predicted_us <= explanation.runners_up[0][1]
    assert "KERNEL(" in explanation.source
    with pytest.raises(TypeError, match="not an isaac_py function"):
        isaac.explain(np.matmul, a, a)


def test_eight_threads_on_one_warm_shape(library):
    b = random((3000, 24))
    inputs = [random((16, 3000), seed=seed) for seed in range(8)]
    arrays, y = [library.put(a) for a in inputs], library.put(b)
    with ThreadPoolExecutor(8) as threads:
        batches = list(threads.map(lambda x: [isaac.matmul(x, y) for _ in range(50)], arrays))
    for a, results in zip(inputs, batches, strict=True):
        expected = expected_gemm("float32", a, b)
        for result in results:
            check(expected, library.get(result))


@needs_cpu
def test_a_stream_of_new_shapes_compiles_little_keeps_little_and_times_nothing(monkeypatch):
    monkeypatch.setattr(dispatch, "MAX_PREPARED_CALLS", 100)
    dispatch.forget_prepared_calls()
    a, b = random((1000, 32)), random((32, 32))
    driver = devices.driver_at(Place("cpu"))
    before = len(driver.loaded)
    with mock.patch.object(type(driver), "time", side_effect=AssertionError):
        for m in range(1, 1001):
            result = isaac.matmul(a[:m], b)
    check(expected_gemm("float32", a, b), result)
    assert len(dispatch._prepared) == 100
    assert len(driver.loaded) - before <= len(find_model(OP, driver.device, "float32").kernels)


def test_a_damaged_entry_or_a_new_compiler_is_a_miss(tmp_path, monkeypatch):
    monkeypatch.setenv("ISAAC_HOME", str(tmp_path))
    device, source = working_devices()[0], devices._PROBE
    module = backend(device.backend)
    with mock.patch.object(module, "build", wraps=module.build) as build:
        binary, path = cache.binary_for(source, device), cache.entry_path(source, device)
        assert (cache.binary_for(source, device), build.call_count) == (binary, 1)
        for damage in (lambda data: data[:-9], lambda data: data[:50] + b"\xa5" + data[51:]):
            path.write_bytes(damage(path.read_bytes()))
            cache.binary_for(source, device)
        assert build.call_count == 3
        with mock.patch.object(module, "toolchain", return_value="another"):
            cache.binary_for(source, device)
        assert build.call_count == 4
    assert cache.entry_path(source, replace(device, driver="newer")) != path


def test_the_cache_drops_its_oldest_entries_past_the_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("ISAAC_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 3500)
    for age in range(9):
        cache._store(path := tmp_path / "cache" / f"0{age}.bin", bytes(1000))
        os.utime(path, (age, age))
    assert sorted(path.stem for path in cache.entries()) == ["06", "07", "08"]


def test_eight_processes_on_one_cold_cache(tmp_path):
    environment = {**os.environ, "ISAAC_HOME": str(tmp_path)}
    command = [sys.executable, "-c", PRODUCT]
    processes = [subprocess.Popen(command, env=environment, cwd=ROOT) for _ in range(8)]
    assert [process.wait(240) for process in processes] == [0] * 8


def test_eight_threads_on_one_cold_cache(tmp_path):
    code = f"""
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as threads:
    print(len(list(threads.map(exec, [{PRODUCT!r}] * 8, [{{}} for _ in range(8)]))))
"""
    done = python(code, ISAAC_HOME=tmp_path)
    assert done.stdout.split() == ["8"], done.stderr


@needs_cpu
@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda x, out: isaac.matmul(x, x, out=out), (4, 4)),
        (lambda x, out: isaac.xnor_matmul(x, x, out=out), (4, 4)),
        (lambda x, out: isaac.layer_norm(x, out=out), (4, 4)),
        (lambda x, out: isaac.sum(x, 0, out=out), (4,)),
        (lambda x, out: isaac.elementwise("-x", x=x, out=out), (4, 4)),
    ],
)
def test_no_op_writes_an_out_that_is_read_only_or_of_another_shape(call, shape):
    x, out, wrong = random((4, 4)), np.zeros(shape, "f4"), np.zeros((*shape[:-1], 3), "f4")
    for _ in range(5):  # until it has a shortcut
        call(x, np.zeros_like(out))
    out.flags.writeable = False
    for each, words in (out, "read-only"), (wrong, "shape"):
        with pytest.raises(ValueError, match=words):
            call(x, each)
        assert not each.any()


def test_an_unwritable_home_gives_one_warning(tmp_path):
    (tmp_path / "file").touch()
    done = python(PRODUCT, ISAAC_HOME=tmp_path / "file" / "home")
    assert (done.returncode, done.stderr.count("IsaacWarning")) == (0, 1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_an_error_and_no_hang():
    child = """
import os
plan = isaac.plan(isaac.matmul, a, a.T)
if not os.fork():
    for call in (lambda: isaac.matmul(a, a.T), lambda: plan(a, a.T), lambda: isaac.matmul(a.T, a)):
        try:
            call()
        except isaac.DeviceError as error:
            print(error, flush=True)
    os._exit(0)
os.wait()
"""
    assert python(PRODUCT + child).stdout.count("'spawn'") == 3


def test_import_loads_no_driver_and_nothing_heavy():
    done = python("import sys; from isaac_py import *; print(*sys.modules)")
    heavy = {"cuda", "cupy", "pyopencl", "sklearn", "pandas", "torch", "jinja2", "yaml"}
    assert "isaac_py" in done.stdout.split()
    assert not heavy & set(done.stdout.split())


def test_no_device_names_the_install_command(monkeypatch):
    monkeypatch.setattr(devices, "survey", lambda backends: iter([("cuda", "no driver")]))
    with pytest.raises(isaac.DeviceError, match=r"no driver.*install"):
        devices.find_device()


def test_the_arrays_choose_the_gpu_and_two_gpus_are_an_error(monkeypatch):
    """On faked placements, since few machines have two GPUs."""
    a, b = random((7, 5)), random((5, 3))
    describe, places = NUMPY.describe, {"a": Place("cuda", 1), "b": Place("cuda", 1)}
    monkeypatch.setattr(
        NUMPY, "describe", lambda x, name, w: (describe(x, name, w)[0], places[name])
    )
    opened = mock.Mock(return_value=mock.Mock(Driver, device=working_devices()[0]))
    monkeypatch.setattr(devices, "_cuda_driver", opened)
    isaac.explain(isaac.matmul, a, b)
    opened.assert_called_once_with(1)
    places["b"] = Place("cuda", 0)
    with pytest.raises(ValueError, match="a is on cuda:1 and b on cuda:0"):
        isaac.explain(isaac.matmul, a, b)


@needs_cpu
def test_gradients_are_never_dropped_silently():
    torch = pytest.importorskip("torch")
    a, weight = torch.ones(4, 4), torch.nn.Parameter(torch.ones(4, 4))
    with torch.no_grad():
        plan = isaac.plan(isaac.matmul, a, weight)
        assert (isaac.matmul(a, weight) == plan(a, weight)).all()
    for call in (isaac.matmul, plan):
        with pytest.raises(ValueError, match="b requires gradients"):
            call(a, weight)
    loss = (a * weight).sum()
    isaac.matmul(a.clone(), a.clone(), out=a)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()
    with pytest.raises(TypeError, match="one library"):
        isaac.matmul(a, a.numpy())
