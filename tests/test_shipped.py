"""The shipped models, the wheel, and the examples in the manual."""

import re
import zipfile
from dataclasses import replace

import numpy as np
import pytest

from isaac_py.core.paths import SHIPPED_MODELS
from isaac_py.ops import find_op
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.cache import binary_for
from isaac_py.tuning.tasks import Job
from isaac_py.tuning.warm import model_sources, shape_sources
from tests.support import H100, POSED, ROOT, has_subnormals, needs_cpu, python

pytestmark = pytest.mark.usefixtures("home")
SHIPPED = [path.stem.rpartition("-")[::2] for path in sorted(SHIPPED_MODELS.glob("h100/*.npz"))]


@pytest.mark.parametrize(("op", "dtype"), SHIPPED)
def test_shipped_models_match_todays_templates(op, dtype):
    model = find_model(find_op(op), H100, dtype)
    assert (model.origin, model.stale) == ("shipped", False)
    assert not has_subnormals(model.network)
    assert (model.path.parent / "timings" / model.path.name).exists()


@pytest.mark.parametrize("device", POSED, ids=lambda device: f"sm_{device.arch}")
def test_an_unlisted_gpu_gets_legal_kernels_from_the_nearest_model(device):
    pytest.importorskip("cuda.bindings.nvrtc")
    op, device, rng = find_op("gemm"), replace(device, name="Unlisted"), np.random.default_rng(0)
    model = find_model(op, device, "float16")
    assert model.origin == "nearest"
    for _ in range(100):
        case = op.case(op.sample(rng, device, "float16", False), "float16")
        launches = case.schedule(*model.choose(case.problem)[:2]).launches
        assert all(launch.shared_bytes <= device.shared_bytes for launch in launches)
    assert binary_for(launches[-1].source, device)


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


@needs_cpu
@pytest.mark.parametrize("page", ["README.md", "docs/arrays.md"])
def test_the_manuals_examples_run(page):
    examples = re.findall(r"```python\n(import .*?)```", (ROOT / page).read_text("utf-8"), re.S)
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize(("op", "dtype"), SHIPPED)
def test_warming_leaves_nothing_to_compile(op, dtype):
    job, rng = Job(find_op(op), H100, dtype), np.random.default_rng(5)
    warmed = {source.identity for source in model_sources(job)}
    shapes = [job.op.sample(rng, H100, dtype, False) for _ in range(1500)]
    assert {source.identity for source in shape_sources(job, shapes)} <= warmed
