"""The devices and array libraries that tests run on."""

import importlib.util
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from isaac_py.core.device import Device
from isaac_py.core.dtypes import numpy_dtype, random_values
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.devices import driver_for, fault_of, survey
from isaac_py.runtime.dispatch import forget_prepared_calls
from isaac_py.runtime.planner import Planner

ROOT = Path(__file__).parent.parent

# Devices to compile for, whether or not they are here.
H100 = Device("cuda", 0, "NVIDIA H100 80GB HBM3", "gpu", 132, 232448, 50 << 20, arch=90)
POSED = [
    Device("cuda", 0, "Tesla T4", "gpu", 40, 65536, 4 << 20, arch=75),
    Device("cuda", 0, "NVIDIA A100", "gpu", 108, 166912, 40 << 20, arch=80),
    H100,
    Device("cuda", 0, "NVIDIA B200", "gpu", 148, 232448, 126 << 20, arch=100),
    Device("cuda", 0, "NVIDIA GeForce RTX 5090", "gpu", 170, 101376, 96 << 20, arch=120),
]


@cache
def working_devices():
    """ISAAC_TEST_DEVICES, such as "cuda" or "opencl:1", narrows them."""
    wanted = os.environ.get("ISAAC_TEST_DEVICES", "cuda,opencl").split(",")
    found = [each for each in survey() if isinstance(each, Device)]
    return [d for d in found if (d.id in wanted or d.backend in wanted) and not fault_of(d)]


def devices_for_kernels():
    """Also the first CPU posing as a GPU, so that GPU kernels run where there is none."""
    cpus = [device for device in working_devices() if device.kind == "cpu"]
    posing = {"kind": "gpu", "host_memory": False, "units": 16, "shared_bytes": 48 << 10}
    return working_devices() + [replace(cpu, **posing) for cpu in cpus[:1]]


def label(device):
    return f"{device.id}-{device.kind}"


def has(kind_or_backend):
    return any(kind_or_backend in (each.kind, each.backend) for each in working_devices())


needs_cuda = pytest.mark.skipif(not has("cuda"), reason="needs an NVIDIA GPU")
needs_cpu = pytest.mark.skipif(not has("cpu"), reason="needs an OpenCL CPU device")


@dataclass
class Library:
    name: str
    upload: Callable  # a flat NumPy array
    view: Callable  # (flat array, offset, shape, strides), all in elements
    get: Callable
    negative_strides: bool = True

    def put(self, array):
        """A copy with the same strides and the same offset from its base."""
        array = np.asarray(array)
        base = array.base if isinstance(array.base, np.ndarray) else array
        flipped = any(stride < 0 for stride in array.strides) and not self.negative_strides
        if not base.flags.c_contiguous or base.dtype != array.dtype or flipped or not array.size:
            base = array = array.copy()
        offset = (array.ctypes.data - base.ctypes.data) // array.itemsize
        strides = [stride // array.itemsize for stride in array.strides]
        return self.view(self.upload(base.reshape(-1).copy()), offset, array.shape, strides)


def _byte_strides(flat, strides):
    return tuple(stride * flat.dtype.itemsize for stride in strides)


def _numpy():
    def view(flat, offset, shape, strides):
        return np.lib.stride_tricks.as_strided(
            flat[offset:].view(f"u{flat.itemsize}"), shape, _byte_strides(flat, strides)
        ).view(flat.dtype)

    return Library("numpy", np.array, view, np.asarray)


def _torch(place):
    import torch

    def upload(flat):
        if flat.dtype.name == "bfloat16":
            return upload(flat.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(flat).to(place)

    def get(tensor):
        if tensor.dtype == torch.bfloat16:
            return get(tensor.view(torch.int16)).view(numpy_dtype("bfloat16"))
        return tensor.cpu().numpy()

    def view(flat, offset, shape, strides):
        return flat.as_strided(shape, strides, offset)

    return Library(f"torch-{place}", upload, view, get, negative_strides=False)


def _cupy():
    import cupy

    def view(flat, offset, shape, strides):
        memory = flat.data + offset * flat.itemsize
        return cupy.ndarray(shape, flat.dtype, memory, _byte_strides(flat, strides))

    def get(array):
        return array.view(f"u{array.itemsize}").get().view(array.dtype)

    return Library("cupy", cupy.asarray, view, get)


def _pyopencl(device):
    import pyopencl as cl
    import pyopencl.array

    context = cl.Context([driver_for(device).handle])
    queue = cl.CommandQueue(context)

    def upload(flat, keep_alive=context):  # on Intel's runtime a queue does not retain its context
        return pyopencl.array.to_device(queue, flat.view(np.uint8)).view(flat.dtype)

    def view(flat, offset, shape, strides):
        place = {"data": flat.base_data, "offset": offset * flat.dtype.itemsize}
        return pyopencl.array.Array(
            queue, shape, flat.dtype, strides=_byte_strides(flat, strides), **place
        )

    def get(array):
        if not array.size:
            return np.empty(array.shape, array.dtype)
        raw = np.empty(array.base_data.size, np.uint8)
        cl.enqueue_copy(queue, raw, array.base_data)
        return np.ndarray(array.shape, array.dtype, raw, array.offset, array.strides)

    return Library(f"pyopencl-{device.kind}", upload, view, get)


@cache
def libraries():
    torch_installed = importlib.util.find_spec("torch")
    found = [_numpy()] if has("cpu") else []
    found += [_torch("cpu")] if has("cpu") and torch_installed else []
    found += [_pyopencl(each) for each in working_devices() if each.backend == "opencl"][:1]
    if has("cuda"):
        found += [_cupy()] + ([_torch("cuda")] if torch_installed else [])
    return found


def random(shape, dtype="float32", seed=0):
    rng = np.random.default_rng([seed, *shape])
    return random_values(rng, dtype, int(np.prod(shape))).reshape(shape)


def check(expected, actual):
    assert expected.mismatch(np.asarray(actual)) is None


def has_subnormals(arrays):
    return any(((each != 0) & (abs(each) < np.finfo(each.dtype).tiny)).any() for each in arrays)


def forget_models():
    find_model.cache_clear()
    forget_prepared_calls()


@contextmanager
def forcing(kernel, split=1):
    """Host arrays run on the kernel's device, and on this kernel wherever it is legal."""
    choose = Planner.solve

    def solve(planner, op, problem):
        if (
            problem.dtype == kernel.dtype
            and type(kernel) in op.families
            and kernel.accepts(problem)
        ):
            kernel.enqueue(problem, min(split, kernel.tiling().max_split), planner.schedule)
        else:
            choose(planner, op, problem)

    forget_prepared_calls()
    try:
        with (
            mock.patch.object(Planner, "solve", solve),
            mock.patch("isaac_py.runtime.devices._host_device", return_value=kernel.device),
        ):
            yield
    finally:
        forget_prepared_calls()


def families(op, dtypes=None):
    """pytest parameters: the kernels of each of an op's families, by device and dtype."""
    return [
        pytest.param(kernels, id=f"{label(device)}-{family.family}-{dtype}")
        for device in devices_for_kernels()
        for family in op.families
        for dtype in dtypes or op.dtypes
        if (kernels := family.kernels(device, dtype))
    ]


def spread(kernels, count):
    """Up to `count` kernels, the first and the last among them."""
    return [kernels[i] for i in sorted(set(np.linspace(0, len(kernels) - 1, count).astype(int)))]


def python(code, *arguments, timeout=240, **environment):
    """Runs Python in a new process: a script, or with "-m" a module."""
    command = [sys.executable, *([code] if code == "-m" else ["-c", code]), *map(str, arguments)]
    environment = {**os.environ, **{name: str(value) for name, value in environment.items()}}
    return subprocess.run(
        command, capture_output=True, text=True, timeout=timeout, env=environment, cwd=ROOT
    )
