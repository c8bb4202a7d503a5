"""The shipped models, and the wheel that carries them."""

import json
import runpy
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from isaac_py.cli import run
from isaac_py.core.archive import read_archive
from isaac_py.core.device import Device
from isaac_py.core.paths import SHIPPED_MODELS
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.predictor.catalogue import find_model
from isaac_py.predictor.model import FORMAT, Model
from isaac_py.runtime.cache import binary_for
from isaac_py.tuning.compilers import probed_sources
from isaac_py.tuning.store import shipped_rows
from isaac_py.tuning.tasks import Job
from isaac_py.tuning.warm import model_sources, shape_sources
from tests.support import H100, POSED, ROOT, has_subnormals, needs_cpu, python, working_devices

pytestmark = pytest.mark.usefixtures("home")

H100_JOBS = [Job(op, H100, dtype) for op in map(find_op, OP_NAMES) for dtype in op.dtypes]
each_h100_job = pytest.mark.parametrize("job", H100_JOBS, ids=str)
each_model = pytest.mark.parametrize(
    "path", sorted(SHIPPED_MODELS.glob("*/*.npz")), ids=lambda x: f"{x.parent.name}-{x.stem}"
)


def job_of(path):
    header, _ = read_archive(path, "model", FORMAT)
    return Job(find_op(header["op"]), Device(**header["device"]), header["dtype"])


@each_model
def test_shipped_models_serve_their_devices_and_match_todays_templates(path):
    model = find_model(*(job := job_of(path)))
    assert (model.origin, model.path, model.stale) == ("shipped", path, False)
    assert [kernel.name for kernel in model.kernels] == model.header["kernels"]
    assert not has_subnormals(model.network or ())
    assert 0.5 < model.header["score"]["share_of_best"] <= 1
    assert shipped_rows(job, path.parent.name)["us"].notna().sum() > 20


@pytest.mark.parametrize("folder", ["h100", "h100-opencl", "h200", "xeon", "zen2"])
def test_each_device_has_every_model(folder):
    device = job_of(SHIPPED_MODELS / folder / "gemm-float32.npz").device
    for op, _, dtype in H100_JOBS:
        model = find_model(op, device, dtype)
        assert (model.origin, model.path.parent.name) == ("shipped", folder)
        assert model.header["versions"]["toolchain"].startswith(device.runtime or "nvrtc")


def compile_kernels(path, builder):
    """One variant of each."""
    job = job_of(Path(path))
    kernels = tuple(find_model(*job).kernels)
    for kernel, sources in zip(kernels, probed_sources(job, kernels, False), strict=True):
        assert sources, f"no probe reaches {kernel.name}"
        for source in {each.template: each for each in sources[::-1]}.values():
            assert binary_for(source, builder)


@pytest.mark.slow
@each_model
def test_every_shipped_kernel_compiles(path, tmp_path):
    """OpenCL kernels are built by this machine's runtime."""
    device = job_of(path).device
    if device.backend == "cuda":
        pytest.importorskip("cuda.bindings.nvrtc")
        return compile_kernels(path, H100)
    builder = next((each for each in working_devices() if each.kind == "cpu"), None)
    if not builder:
        pytest.skip("needs an OpenCL CPU device")
    if device.vector_bytes <= builder.vector_bytes:
        return compile_kernels(path, builder)
    if not builder.runtime.startswith("Intel"):
        pytest.skip("needs a runtime that builds for other CPUs")
    # Nothing built there can run here, so it gets a process and a cache of its own.
    code = f"""
from isaac_py.backends.opencl import discover
from tests.test_shipped import compile_kernels
compile_kernels({str(path)!r}, discover()[{builder.index}])
"""
    foreign = {"CL_CONFIG_CPU_TARGET_ARCH": "skx", "ISAAC_HOME": tmp_path / "foreign"}
    done = python(code, ISAAC_TEST_DEVICES="none", **foreign)
    assert done.returncode == 0, done.stderr


@each_h100_job
@pytest.mark.parametrize("device", POSED, ids=lambda device: f"sm_{device.arch}")
def test_an_unlisted_gpu_gets_legal_kernels_from_the_nearest_model(device, job):
    pytest.importorskip("cuda.bindings.nvrtc")
    (op, _, dtype), device = job, replace(device, name="Unlisted")
    model, rng = find_model(op, device, dtype), np.random.default_rng(0)
    assert model.origin == "nearest"
    for _ in range(100):
        case = op.case(op.sample(rng, device, dtype, False), dtype)
        kernel, split, _ = model.choose(case.problem)
        assert kernel.accepts(case.problem)
        for launch in (launches := case.schedule(kernel, split).launches):
            assert launch.shared_bytes <= device.shared_bytes
            assert launch.cluster == 1 or device.has_clusters
    assert all(binary_for(launch.source, device) for launch in launches)


def test_devices_says_when_a_gpu_borrows_its_models(capsys):
    unlisted = replace(H100, name="Unlisted")
    with mock.patch.multiple(
        "isaac_py.cli.devices", survey=lambda: [unlisted], fault_of=lambda device: None
    ):
        assert run(["devices", "--json"]) == 0
    (listed,) = json.loads(capsys.readouterr().out)
    assert set(listed["models"].values()) == {"nearest (h100)"}


@each_h100_job
def test_warming_leaves_nothing_to_compile(job):
    rng = np.random.default_rng(5)
    warmed = {source.identity for source in model_sources(job)}
    shapes = [job.op.sample(rng, H100, job.dtype, False) for _ in range(1500)]
    assert {source.identity for source in shape_sources(job, shapes)} <= warmed


def test_a_model_is_refitted_from_its_timings_with_no_device(tmp_path):
    name, script = "elementwise-float32.npz", ROOT / "scripts" / "ship_models.py"
    (timings := tmp_path / "h100" / "timings").mkdir(parents=True)
    shutil.copy(SHIPPED_MODELS / "h100" / "timings" / name, timings)
    with (
        mock.patch("isaac_py.core.paths.SHIPPED_MODELS", tmp_path),
        mock.patch("isaac_py.tuning.store.SHIPPED_MODELS", tmp_path),
    ):
        runpy.run_path(str(script))["refit"]("h100", "*")
    refitted = Model.load(path := tmp_path / "h100" / name, *job_of(path), "tuned")
    shipped = find_model(*job_of(path)).header["score"]["share_of_best"]
    assert refitted.header["score"]["share_of_best"] > shipped - 0.03


@needs_cpu
def test_the_wheel_works_outside_the_checkout(tmp_path):
    builder = pytest.importorskip("hatchling.builders.wheel")
    (wheel,) = builder.WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        assert sum(entry.compress_size for entry in archive.infolist()) < 10e6
        assert "isaac_py/models/h100/gemm-float16.npz" in archive.namelist()
        assert not any("/timings/" in name for name in archive.namelist())
        archive.extractall(site := tmp_path / "site")
    code = f"""
import sys; sys.path.insert(0, {str(site)!r})
from isaac_py.cli import run
from isaac_py.core.paths import TEMPLATES
assert str(TEMPLATES).startswith(sys.path[0])
sys.exit(run("bench gemm --device cpu --shape 30x40x50".split()))
"""
    done = python(code)
    assert done.returncode == 0, done.stderr
