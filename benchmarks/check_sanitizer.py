"""Every CUDA family under compute-sanitizer's memcheck and racecheck. Needs a GPU and CuPy.

Each array has an allocation of its own, which ends with the aligned 16 bytes that hold its last
element: kernels read such vectors whole. It exits with 1 on any finding, or if a planted stray
write goes unnoticed. Findings go to standard error.

racecheck does not follow the order that __syncwarp gives into a barrier's arrival. The two families
that rely on it are therefore built, for that tool, with every lane arriving in place of one.
"""

import argparse
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
from tables import header, row

import isaac_py as isaac
from isaac_py.core.device import Device
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.op import Case, Op
from isaac_py.core.operand import VECTOR_BYTES, round_up
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.runtime.cache import bind
from isaac_py.runtime.devices import driver_for, find_device, probe_launcher
from isaac_py.runtime.staging import elements
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.tasks import schedules

TOOLS = "memcheck", "racecheck"
OTHERS, PLANTED = "packing and copies", "planted"
RUNS_A_VARIANT = 3
ONE_LANE_ARRIVES = "gemm/wgmma_split.cu", "gemm/dmma.cu"


def built_for(tool: str, launch: Launch) -> Launch:
    source = launch.source
    if tool == "racecheck" and source.template in ONE_LANE_ARRIVES:
        source = replace(source, constants=source.constants | {"arriving_lanes": 32})
    return launch._replace(source=source)


def runs(tool: str, part: str, device: Device, kernels: int) -> Iterator[tuple[Op, Case, Schedule]]:
    """The probes, on so many kernels of each family."""
    name, dtype = part.split()
    op, rng, uses = find_op(name), np.random.default_rng(list(dtype.encode())), Counter[str]()
    for family in op.families:
        members = family.kernels(device, dtype)
        for index, case in product(
            rng.permutation(len(members))[:kernels], op.probes(dtype, False)
        ):
            for schedule in schedules(case, members[index]):
                schedule.launches = [built_for(tool, each) for each in schedule.launches]
                variants = [launch.source.identity for launch in schedule.launches]
                if min(uses[each] for each in variants) < RUNS_A_VARIANT:
                    uses.update(variants)
                    yield op, case, schedule


def run(device: Device, op: Op, case: Case, schedule: Schedule) -> None:
    driver, owners, pointers = driver_for(device), [], []
    inputs = iter(op.random_inputs(case, np.random.default_rng(0)))
    for operand in (*case.inputs, *case.outputs):
        low, high = operand.span()
        lead = (operand.misalignment + low) % VECTOR_BYTES
        data = np.zeros(round_up(lead + high - low, VECTOR_BYTES), np.uint8)
        if (values := next(inputs, None)) is not None:
            view = elements(data[lead:], operand)
            view[...] = values.view(view.dtype)
        owners.append(memory := driver.allocate(data.size))
        driver.upload(memory.pointer, data)
        pointers.append(memory.pointer + lead - low)
    scratch = driver.allocate(schedule.scratch_bytes)
    slots = [*pointers, *case.scalars, *(scratch.pointer + at for at in schedule.scratch_offsets)]
    for launch in bind(schedule, driver):
        launch([*slots, driver.stream])
    driver.download(scratch.pointer, 1)


def call_the_others() -> None:
    """The kernels that no tune chooses between."""
    import cupy

    def allocate(nbytes: int) -> cupy.cuda.MemoryPointer:
        return cupy.cuda.MemoryPointer(cupy.cuda.Memory(round_up(nbytes, VECTOR_BYTES)), 0)

    cupy.cuda.set_allocator(allocate)
    rng = np.random.default_rng(0)
    for dtype in "int8", "float16", "float32":
        for rows, cols in (70, 256), (37, 301):
            x = cupy.asarray((9 * rng.standard_normal((rows, cols))).astype(dtype))
            isaac.pack_signs(x, 0).unpack()
            isaac.xnor_matmul(x, isaac.pack_signs(x[:10]).T, threshold=x[0, :10])
            isaac.layer_norm(x.T)
            isaac.layer_norm(x[:, ::2])
    cupy.cuda.Device().synchronize()


def sanitised(tool: str, part: str, device: Device, kernels: int) -> None:
    """What runs inside the tool."""
    driver = driver_for(device)
    if part == PLANTED:
        memory = driver.allocate(4)
        probe_launcher(driver)([memory.pointer, driver.stream])
        driver.download(memory.pointer, 1)
    elif part == OTHERS:
        call_the_others()
    else:
        for each in runs(tool, part, device, kernels):
            run(device, *each)
    print("variants", len(driver.loaded))


def sanitise(tool: str, part: str, kernels: int) -> tuple[int, str]:
    """The variants that ran, and the tool's report unless that is clean."""
    command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
    # Bindings ask the driver for functions that it may not have.
    command += ["--report-api-errors", "no"]
    command += [sys.executable, __file__, "--inside", tool, part, "--kernels", str(kernels)]
    done = subprocess.run(command, capture_output=True, text=True)
    ran = re.search(r"^variants (\d+)", done.stdout, re.M)
    clean = ran and not done.returncode and re.search(r"SUMMARY: 0 ", done.stdout)
    report = "" if clean else done.stdout + done.stderr
    if part != PLANTED:
        print(f"{tool}, {part}: {report or 'clean'}", file=sys.stderr, flush=True)
    return int(ran[1]) if ran else 0, report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernels", type=int, default=2, help="of each family and dtype")
    parser.add_argument("--inside", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    device, kernels = find_device("cuda"), arguments.kernels
    if arguments.inside:
        sanitised(*arguments.inside, device, kernels)
        return 0
    # Each part has a process of its own, since the tools are slow and a finding ends the process.
    dtypes = ((name, dtype) for name in OP_NAMES for dtype in find_op(name).dtypes)
    parts = [f"{name} {dtype}" for name, dtype in dtypes if dtype != "bfloat16"]
    planned = (each for job in product(TOOLS, parts) for *_, each in runs(*job, device, kernels))
    with Lab(device) as lab:
        list(lab.compile(launch.source for each in planned for launch in each.launches))
    parts, failed = [*parts, OTHERS], False
    with ThreadPoolExecutor(len(TOOLS) * len(parts) + 1) as pool:
        planted = pool.submit(sanitise, "memcheck", PLANTED, kernels)
        jobs = {
            part: [pool.submit(sanitise, each, part, kernels) for each in TOOLS] for part in parts
        }
        header("Kernels", "Compiled variants", *TOOLS)
        for part, results in jobs.items():
            counts, reports = zip(*(each.result() for each in results), strict=True)
            row(part, min(counts), *("findings" if each else "clean" for each in reports))
            failed |= any(reports)
    if "Invalid __global__ write" not in planted.result()[1]:
        sys.exit("compute-sanitizer missed a planted stray write, so it cannot be working")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
