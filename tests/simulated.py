"""Runs every OpenCL family on small, awkward arrays. test_oclgrind.py starts it in the simulator.

Each array is copied to a buffer of exactly its size, so one byte too far is a stray access.
"""

import itertools
import sys
from dataclasses import replace
from unittest import mock

import isaac_py as isaac
from isaac_py.backends.opencl import discover
from isaac_py.core.launch import Schedule
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.runtime.devices import driver_for, probe_launcher
from isaac_py.runtime.dispatch import forget_prepared_calls
from isaac_py.runtime.planner import Planner
from tests.support import random

SHARED_LENGTH = {"cpu": 66001, "gpu": 4501}  # of a row that several blocks share
MAX_THREADS = 3000  # of a call; the simulator runs a few thousand a second


def gemm(long):
    a, b, deep = random((19, 21)), random((21, 37)), random((3, 301))
    yield lambda: isaac.matmul(a, b)
    yield lambda: isaac.gemm(a.T.copy().T, b.T.copy().T, bias=b[0], activation="relu")
    yield lambda: isaac.matmul(deep, deep.T)
    yield lambda: isaac.matmul(deep[0], deep.T.copy())
    yield lambda: isaac.matmul(random((2, 3, 9)), random((2, 9, 5)))


def xnor(long):
    a, b, deep = random((9, 200)), random((200, 37)), random((2, 9000))
    yield lambda: isaac.xnor_matmul(a, b)
    yield lambda: isaac.xnor_matmul(a, b, threshold=b[0]).unpack()
    yield lambda: isaac.xnor_matmul(deep, deep.T)
    yield lambda: isaac.xnor_conv2d(random((1, 5, 4, 3)), random((7, 5, 2, 2)), padding=1)


def layer_norm(long):
    for shape in (11, 3), (9, 301), (1, long):
        x = random(shape)
        yield lambda x=x: isaac.layer_norm(x, x[0], x[0], residual=x if len(x) < 11 else None)
        yield lambda x=x: isaac.layer_norm_backward(x, x, x[0])


def reduce(long):
    x, narrow = random((13, 301)), random((301, 3))
    yield lambda: isaac.var(x, axis=0)
    yield lambda: isaac.argmax(x, axis=1)
    yield lambda: isaac.sum(narrow, axis=0)
    yield lambda: isaac.sum(narrow, axis=1)
    yield lambda: isaac.sum(random((long,)))


def elementwise(long):
    x = random((45, 77))
    yield lambda: isaac.elementwise("x + y", x=x[:, 1:], y=x[0, 1:])
    yield lambda: isaac.elementwise("x * y", x=x, y=x.T.copy().T)
    yield lambda: isaac.elementwise("x - y", x=x[:, :3], y=x[0, :3])


def conversions():
    x = random((47, 53), "float16")
    isaac.matmul(x.T, random((47, 2)))
    isaac.layer_norm(x.T)
    isaac.pack_signs(x, 0).unpack()


def run_family(kernels, calls):
    """Each call goes to the first kernel that takes it in few threads, from either end."""
    used, orders = [], itertools.cycle([kernels, kernels[::-1]])

    def solve(planner, op, problem):
        for kernel in next(orders):
            if kernel.accepts(problem):
                split, trial = min(3, kernel.tiling().max_split), Schedule(9, 9)
                kernel.enqueue(problem, split, trial)
                if sum(each.blocks * each.threads for each in trial.launches) <= MAX_THREADS:
                    used.append(kernel)
                    return kernel.enqueue(problem, split, planner.schedule)

    forget_prepared_calls()
    with mock.patch.object(Planner, "solve", solve):
        for call in calls:
            call()
    assert used, f"no call reaches {kernels[0].family}"


def plant_faults(device):
    """Every block writes one word, which lies past the end of its buffer in the second launch."""
    driver = driver_for(device)
    launch = probe_launcher(driver, 2)
    for nbytes in 8, 4:
        launch([driver.allocate(nbytes).pointer, driver.stream])
    driver.stream.finish()


def main(task):
    (device,) = (each for each in discover() if each.runtime == "Oclgrind")
    if task == "faults":
        return plant_faults(device)
    device = replace(device, kind=task, vector_bytes=32 * (task == "cpu"), has_avx2=task == "cpu")
    # With launches free, even these small problems are dealt to several threads.
    with (
        mock.patch("isaac_py.ops.gemm.cpu.waking_us", return_value=0),
        mock.patch("isaac_py.runtime.devices._host_device", return_value=device),
    ):
        for op in map(find_op, OP_NAMES):
            dtype = "float32" if "float32" in op.dtypes else op.dtypes[0]
            for family in op.families:
                if kernels := family.kernels(device, dtype):
                    run_family(kernels, globals()[op.name](SHARED_LENGTH[task]))
                    print(op.name, family.family, flush=True)
        conversions()


if __name__ == "__main__":
    main(sys.argv[1])
