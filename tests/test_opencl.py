"""What is particular to OpenCL: the CPU's threads, how work is dealt to them, and the peers."""

import json
import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

import isaac_py as isaac
from isaac_py.backends import host_memory
from isaac_py.backends.opencl import seating
from isaac_py.bench import clblast
from isaac_py.bench.workbench import open_workbench
from isaac_py.core.device import Device
from isaac_py.core.operand import ceil_div
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.ops.gemm.cpu import CpuStreamed
from isaac_py.ops.gemm.cpu_direct import CpuDirect
from isaac_py.ops.gemm.op import OP
from isaac_py.ops.gemm.reference import expected_gemm
from isaac_py.ops.layer_norm.reference import expected_forward
from isaac_py.ops.xnor.op import OP as XNOR
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.devices import survey
from isaac_py.tuning import tasks
from tests.support import check, families, forcing, needs_cpu, python, random, working_devices

XEON = Device("opencl", 0, "Unlisted", "cpu", 16, 256 << 10, 32 << 20, vector_bytes=64)
CPUS = [each for each in working_devices() if each.kind == "cpu"]
POCL = [each for each in CPUS if "Portable" in each.runtime]


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="needs two processors")
@pytest.mark.parametrize("device", CPUS, ids=lambda device: device.id)
def test_the_thread_count_can_be_set_and_names_the_models(device):
    code = """
import json, numpy as np, isaac_py as isaac
from isaac_py.runtime.devices import find_device
a = np.ones((300, 300), np.float32)
print(json.dumps([find_device().key, float(isaac.matmul(a, a).min())]))
"""
    done = python(code, ISAAC_THREADS=1, ISAAC_DEVICE=device.id, POCL_WORK_GROUP_SPECIALIZATION=1)
    assert json.loads(done.stdout) == [replace(device, units=1).key, 300], done.stderr
    assert replace(device, units=1).key != replace(device, units=2).key


@pytest.mark.parametrize("device", POCL, ids=lambda device: device.id)
@pytest.mark.parametrize("prologue", ["", "import pyopencl"])
def test_pocl_runs_brief_kernels_on_a_device_that_callers_do_not_see(device, prologue, monkeypatch):
    monkeypatch.delenv("POCL_DEVICES")
    code = f"""{prologue}
import json, os, numpy as np, isaac_py as isaac
from concurrent.futures import ThreadPoolExecutor
from isaac_py.runtime.devices import driver_for, find_device, survey
add = lambda size: float(isaac.elementwise("x + 1", x=np.full(size, size, np.float32)).mean())
sums = list(ThreadPoolExecutor(4).map(add, [8, 9, 10, 1 << 20] * 50))
assert sums == [9, 10, 11, 1 + (1 << 20)] * 50 and "POCL_DEVICES" not in os.environ
twin = driver_for(find_device()).twin
print(json.dumps([[each.name for each in survey(("opencl",))], bool(twin and twin.loaded)]))
"""
    done = python(code, ISAAC_DEVICE=device.id)
    listed = [each.name for each in survey(("opencl",))]
    assert json.loads(done.stdout or "0") == [listed, not prologue], done.stderr


@needs_cpu
@pytest.mark.parametrize("count", ["0", "-2", "many"])
def test_a_bad_thread_count_is_one_line(count):
    done = python("-m", "isaac_py", "explain", "gemm", "8x8x8", "--device=cpu", ISAAC_THREADS=count)
    assert done.returncode
    assert done.stderr.count("\n") == 1
    assert "ISAAC_THREADS" in done.stderr


@pytest.mark.parametrize("threads", [2, 7, 16])
@pytest.mark.parametrize("shape", ["1000x1100x900", "40x30x70000", "5000x5000x20"])
def test_large_products_fill_every_thread_and_small_ones_take_one(threads, shape):
    device = replace(XEON, units=threads)
    kernel = next(each for each in OP.starters(device, "float32") if type(each) is CpuStreamed)
    large, small = (tasks.schedules(OP.case(each, "float32"), kernel) for each in (shape, "9x9x9"))
    blocks = large[0].launches[0].blocks
    assert blocks / (blocks + -blocks % threads) > 0.85
    assert [launch.blocks for launch in small[0].launches] == [1]


@pytest.mark.parametrize("threads", [1, 2, 7, 16, 96])
def test_what_a_direct_product_packs_fits_its_memory(threads):
    device, rng = replace(XEON, units=threads), np.random.default_rng(threads)
    kernel, panel = CpuDirect(device, "float32", 248, 6), 64
    for _ in range(400):
        case = OP.case(OP.sample(rng, device, "float32", False), "float32")
        for schedule in tasks.schedules(case, kernel):
            launch = schedule.launches[0]
            sizes = dict(zip(launch.source.signature.sizes, launch.sizes, strict=True))
            panels = ceil_div(ceil_div(sizes["n"], panel), sizes["tiles_n"])
            assert 4 * panels * panel * sizes["k_share"] <= 248 << 10


@needs_cpu
@pytest.mark.skipif(not clblast.library(), reason="needs CLBlast")
@pytest.mark.parametrize("shape", ["5x7x9tn", "3x5x7x9nt"])
def test_clblast_is_given_the_same_product(shape):
    bench, case = open_workbench(CPUS[0], "pyopencl"), OP.case(shape, "float32")
    a, b = (bench.random(each, 1)[0] for each in case.inputs)
    result = bench.to_numpy(clblast.matmul(case)(a, b))
    check(expected_gemm("float32", *map(bench.to_numpy, (a, b))), np.asarray(result))


@pytest.mark.parametrize("kernels", [each for each in families(XNOR) if "-cpu-" in each.id])
def test_counts_do_not_overflow_when_every_sign_differs(kernels):
    a = np.ones((2, 300_001), np.int8)
    b = np.stack([-a[0], a[0], -a[0]], axis=1)
    for sign in 1, -1:
        with forcing(kernels[0]):
            assert (isaac.xnor_matmul(sign * a, b) == sign * b[0] * np.int32(len(b))).all()


@pytest.mark.parametrize("device", CPUS, ids=lambda device: device.id)
@pytest.mark.parametrize("shape", [(70, 67), (9, 64), (3, 4099), (1, 20011)])
def test_results_written_past_the_cache_are_right_at_any_offset(device, shape):
    device, x = replace(device, cache_bytes=64), random(shape)
    (normalised,), size = expected_forward("float32", x), x.size
    with forcing(find_op("layer_norm").starters(device, "float32")[0]):
        # Some of these places in a page stream, and some must not.
        for start in range(1, 1100, 157):
            memory = np.zeros(size + 1200, np.float32)
            out = memory[start : start + size].reshape(shape)
            check(normalised, isaac.layer_norm(x, out=out))
            assert (isaac.elementwise("2 * x", x=x, out=out) == 2 * x).all()
            assert (isaac.elementwise("x / 2", x=out, out=out) == x).all()
            check(normalised, isaac.layer_norm(out, out=out))
            assert not memory[:start].any()
            assert not memory[start + size :].any()


@pytest.mark.parametrize("kernels", [each for each in families(OP, ["int8"]) if "-cpu-" in each.id])
def test_int8_sums_stay_exact_past_the_precision_of_a_float(kernels):
    a, b = np.full((3, 9001), -128, np.int8), np.full((9001, 19), -128, np.int8)
    a[:, ::7], b[::3] = 127, -127
    for right in b, np.asfortranarray(b), b[:, :3]:
        with forcing(kernels[0]):
            assert (isaac.matmul(a, right) == a.astype(int) @ right).all()


@needs_cpu
def test_a_large_result_is_used_again_only_once_every_view_of_it_is_gone():
    x = np.ones((host_memory.LARGE_BYTES // 4096, 1024), np.float32)
    first = isaac.elementwise("x + 1", x=x)
    address, views = first.ctypes.data, [first[5:].T[3], memoryview(first[1])]
    del first
    while views:
        other = isaac.elementwise("x + 2", x=x)
        assert other.ctypes.data != address
        assert (np.asarray(views.pop()) == 2).all()
    again = [isaac.elementwise("x + 3", x=x) for _ in range(5)]
    assert address in [each.ctypes.data for each in again]
    assert all((each == 4).all() for each in again)


@needs_cpu
def test_a_large_tensor_is_an_ordinary_one_whose_memory_is_used_again():
    torch = pytest.importorskip("torch")
    x = torch.ones(host_memory.LARGE_BYTES // 4096, 1024)
    first = isaac.elementwise("x + 1", x=x)
    assert not first._is_view()
    address, view = first.data_ptr(), first[5:].T.detach()
    del first
    assert isaac.elementwise("x + 2", x=x).data_ptr() != address
    assert (view == 2).all()
    del view
    again = [isaac.elementwise("x + 3", x=x) for _ in range(5)]
    assert address in [each.data_ptr() for each in again]
    assert (again[0].share_memory_() == 4).all()


def test_spare_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(host_memory, "MAX_SPARE_BYTES", 3 * host_memory.LARGE_BYTES)
    for count in 1, 2, 1, 5, 2:
        host_memory.allocate_host(count * host_memory.LARGE_BYTES)
        assert sum(each.nbytes for each in host_memory._spare) <= host_memory.MAX_SPARE_BYTES


@pytest.mark.skipif(not any(each.has_avx2 for each in CPUS), reason="needs AVX2")
def test_openblas_competes_with_its_best_kernels_and_our_threads():
    code = """
import json, threadpoolctl
from isaac_py.bench.cpu_peers import match_threads, restart_if_openblas_is_slow
from isaac_py.runtime.devices import find_device
restart_if_openblas_is_slow()
match_threads(find_device("cpu"))
print(json.dumps([each for each in threadpoolctl.threadpool_info() if "architecture" in each]))
"""
    done = python(code, OPENBLAS_CORETYPE="Nehalem", ISAAC_THREADS=1)
    for blas in json.loads(done.stdout):
        assert blas["architecture"] in ("Haswell", "SkylakeX")
        assert blas["num_threads"] == 1


@needs_cpu
def test_a_pyopencl_result_comes_from_the_first_arrays_allocator():
    bench = open_workbench(CPUS[0], "pyopencl")
    (pooled,) = bench.random(OP.case("3x3x3", "float32").inputs[0], 1)
    plain = bench.from_numpy(bench.to_numpy(pooled))
    for x in pooled, plain, pooled:
        result = isaac.elementwise("2 * x", x=x)
        assert result.allocator is x.allocator
        assert (bench.to_numpy(result) == 2 * bench.to_numpy(x)).all()


@needs_cpu
@pytest.mark.parametrize("op", ["gemm", "xnor", "layer_norm", "reduce", "elementwise"])
def test_vectors_of_other_cpus_give_right_answers(op):
    """Arm's 16 bytes and AVX-512's 64, which this CPU's compiler splits or joins. PoCL cannot pass
    a vector wider than its CPU's to an intrinsic."""
    op = find_op(op)
    for vector_bytes in (16,) if CPUS[0] in POCL else (16, 64):
        device = replace(CPUS[0], vector_bytes=vector_bytes, has_avx2=False)
        job = tasks.Job(op, device, "float32" if "float32" in op.dtypes else op.dtypes[0])
        for kernel in {each.family: each for each in op.starters(*job[1:])}.values():
            assert tasks.verify(job, kernel.name, narrow=True) is None, kernel.name


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(
    ("vector_bytes", "threads", "folder"),
    [(32, 1, "zen2"), (32, 4, "zen2"), (64, 12, "xeon"), (32, 16, ""), (64, 2, ""), (16, 8, "")],
)
def test_a_cpu_borrows_models_only_from_one_like_it(vector_bytes, threads, folder):
    """Its runtime has less local memory, so some of the models' kernels do not exist on it."""
    device = replace(XEON, units=threads, vector_bytes=vector_bytes, has_avx2=vector_bytes > 16)
    rng = np.random.default_rng(0)
    for op in map(find_op, OP_NAMES):
        for dtype in op.dtypes:
            model = find_model(op, device, dtype)
            assert (model.path.parent.name if model.path else "") == folder
            case = op.case(op.sample(rng, device, dtype, False), dtype)
            assert case.schedule(*model.choose(case.problem)[:2]).launches


@pytest.mark.parametrize(
    ("processor", "allowed", "masks"),
    [(0, {0, 1}, []), (1, {0, 1}, [{0}, {0, 1}]), (1, {1}, [])],
)
def test_a_caller_leaves_a_workers_processor_and_keeps_its_affinity(processor, allowed, masks):
    device = Device("opencl", 0, "CPU", "cpu", 2, 0, 0, runtime="Intel(R) OpenCL")
    system = mock.Mock(cpu_count=lambda: 2, sched_getaffinity=lambda thread: allowed)
    with (
        mock.patch.object(seating, "os", system),
        mock.patch("ctypes.PyDLL", return_value=mock.Mock(sched_getcpu=lambda: processor)),
    ):
        seating.seater.__wrapped__(device)()
        assert seating.seater.__wrapped__(replace(device, units=1)) is None
    assert [call.args[1] for call in system.sched_setaffinity.call_args_list] == masks
