"""Every family of every op: run where it can be, and compiled for each GPU that it claims."""

import numpy as np
import pytest

from isaac_py.ops import OP_NAMES, find_op
from isaac_py.runtime.cache import binary_for
from isaac_py.tuning import tasks
from tests.support import POSED, devices_for_kernels, label, spread

OPS = [find_op(name) for name in OP_NAMES]


def every_family(devices, name):
    return [
        pytest.param(op, kernels, id=f"{name(device)}-{op.name}-{family.family}-{dtype}")
        for op in OPS
        for device in devices
        for family in op.families
        for dtype in op.dtypes
        if (kernels := family.kernels(device, dtype))
    ]


def sample(kernels, count):
    """Differs from one dtype to the next, so that between them they cover more."""
    rng = np.random.default_rng(list(kernels[0].dtype.encode()))
    return spread([kernels[i] for i in rng.permutation(len(kernels))], count)


@pytest.mark.parametrize(("op", "kernels"), every_family(devices_for_kernels(), label))
def test_kernels_pass_the_tuners_probes(op, kernels):
    device = kernels[0].device
    job = tasks.Job(op, device, kernels[0].dtype)
    for kernel in sample(kernels, 3 if device.backend == "cuda" else 1):
        assert tasks.verify(job, kernel.name, narrow="Portable" in device.runtime) is None, (
            kernel.name
        )


@pytest.mark.parametrize(("op", "kernels"), every_family(POSED, lambda device: f"sm_{device.arch}"))
def test_cuda_kernels_compile_and_fit(op, kernels):
    pytest.importorskip("cuda.bindings.nvrtc")
    device, dtype = kernels[0].device, kernels[0].dtype
    (kernel,) = sample(kernels, 1)
    found = [each for case in op.probes(dtype, False) for each in tasks.schedules(case, kernel)]
    assert found, f"no probe reaches {kernel.name}"
    for launch in found[-1].launches:
        assert binary_for(launch.source, device).startswith(b"\x7fELF")
        assert launch.shared_bytes <= device.shared_bytes
        assert launch.cluster == 1 or device.has_clusters


@pytest.mark.parametrize("op", OPS, ids=OP_NAMES)
@pytest.mark.parametrize("device", POSED + devices_for_kernels(), ids=lambda d: f"{d.key}-{d.kind}")
def test_the_first_starter_accepts_everything(op, device):
    rng = np.random.default_rng(0)
    for dtype in op.dtypes:
        fallback = op.starters(device, dtype)[0]
        cases = [op.case(op.sample(rng, device, dtype, False), dtype) for _ in range(30)]
        assert all(fallback.accepts(case.problem) for case in [*cases, *op.probes(dtype, False)])
