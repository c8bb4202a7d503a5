"""Finds OpenCL devices, those of the runtime in the `cpu` extra included."""

import os
import platform
from functools import cache
from importlib import metadata

import pyopencl as cl

from isaac_py.backends.base import fork_guard
from isaac_py.backends.opencl import CALLER_USES_PYOPENCL
from isaac_py.core.device import Device, cpu_features
from isaac_py.core.errors import DeviceError

# Intel's, then PoCL's before and since version 4.
_THREAD_VARIABLES = ("DPCPP_CPU_NUM_CUS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")


def install_advice() -> str:
    if platform.machine().lower() in ("x86_64", "amd64"):
        return (
            "in the isaac_py checkout run pip install '.[cpu]' (Intel's proprietary runtime), "
            "or install PoCL (apt install pocl-opencl-icd)"
        )
    return "install PoCL (apt install pocl-opencl-icd, or conda install -c conda-forge pocl)"


def _register_embedded_runtime() -> None:
    """The ICD loader reads its environment once, when platforms are first listed."""
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return
    known = [path for path in os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep) if path]
    names = ("libintelocl.so", "intelocl64.dll")
    found = [os.path.realpath(str(file.locate())) for file in files if file.name in names]
    os.environ["OCL_ICD_FILENAMES"] = os.pathsep.join(dict.fromkeys(known + found))


@cache
def _cpu_threads() -> int:
    """ISAAC_THREADS, or else every processor that this process may run on."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = os.environ.get("ISAAC_THREADS", "").strip() or str(allowed or 1)
    if not wanted.isdecimal() or not int(wanted):
        raise ValueError(f"ISAAC_THREADS is {wanted!r}; set it to a positive whole number")
    return min(int(wanted), allowed or 1)


def _configure_cpu_runtimes() -> None:
    """They too read their environment once."""
    # Intel's default is less than a recent CPU's second-level cache.
    os.environ.setdefault("CL_CONFIG_CPU_FORCE_LOCAL_MEM_SIZE", "1MB")
    # Equal parts reach many threads sooner than stolen ones, and suit cores that are all alike.
    alike = platform.system() == "Linux" and not os.path.exists("/sys/devices/cpu_atom")
    if alike and not CALLER_USES_PYOPENCL:
        os.environ.setdefault("DPCPP_CPU_SCHEDULE", "static")
    if _cpu_threads() != os.cpu_count():
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(_cpu_threads())))
    else:
        # Left free, PoCL's threads often wake on one processor. It pins them from the first
        # processor on, which suits only a process that has them all.
        os.environ.setdefault("POCL_AFFINITY", "1")


def _listed_devices() -> list[cl.Device]:
    found: list[cl.Device] = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:
        platforms = []
    for each in platforms:
        try:
            found += each.get_devices()
        except cl.Error:
            continue  # a driver whose hardware is absent
    return list(dict.fromkeys(found))  # a driver that is registered twice lists its devices twice


@cache
def handles() -> list[cl.Device]:
    """In order of preference: GPUs, then CPUs, with PoCL's slower launches last."""
    fork_guard.start()
    _register_embedded_runtime()
    _configure_cpu_runtimes()
    # PoCL lists its threadless device first, where a program's own PyOpenCL code would pick it.
    if adds_twin := not CALLER_USES_PYOPENCL and "POCL_DEVICES" not in os.environ:
        os.environ["POCL_DEVICES"] = "pthread basic"
    try:
        found = _listed_devices()
    finally:
        if adds_twin:
            del os.environ["POCL_DEVICES"]
    return sorted(found, key=lambda d: (_is_cpu(d), _is_pocl(d), _is_threadless(d)))


def _is_pocl(handle: cl.Device) -> bool:
    return "Portable" in handle.platform.name


def _is_threadless(handle: cl.Device) -> bool:
    return _is_pocl(handle) and handle.name.startswith(("basic", "cpu-minimal"))


def threadless_twin(handle: cl.Device) -> int | None:
    """The index of a device that runs this one's kernels on the calling thread."""
    if not (_is_pocl(handle) and _is_cpu(handle)) or _is_threadless(handle):
        return None
    return next((i for i, each in enumerate(handles()) if _is_threadless(each)), None)


def _is_cpu(handle: cl.Device) -> bool:
    # Simulators claim every type, and have their own address space.
    return bool(handle.type & cl.device_type.CPU) and not handle.type & cl.device_type.GPU


def describe(handle: cl.Device, index: int) -> Device:
    cpu = _is_cpu(handle)
    return Device(
        backend="opencl",
        index=index,
        name=handle.name.strip(),
        kind="cpu" if cpu else "gpu",
        # Intel's runtime reports every processor, however few it has been told to use.
        units=min(handle.max_compute_units, _cpu_threads()) if cpu else handle.max_compute_units,
        shared_bytes=handle.local_mem_size,
        # Runtimes report one core's cache, or the first level's.
        cache_bytes=max(handle.global_mem_cache_size, 32 << 20),
        max_threads=handle.max_work_group_size,
        vector_bytes=4 * handle.native_vector_width_float if cpu else 0,
        has_float64="cl_khr_fp64" in handle.extensions,
        host_memory=cpu,
        runtime=handle.platform.name,
        driver=handle.driver_version,
        has_avx2=cpu and any(name in ("AVX2", "X86_V3") for name in cpu_features()),
    )


@cache
def discover() -> list[Device]:
    if not handles():
        raise DeviceError(f"no OpenCL runtime is installed; {install_advice()}")
    twins = set(map(threadless_twin, handles()))
    return [describe(handle, index) for index, handle in enumerate(handles()) if index not in twins]
