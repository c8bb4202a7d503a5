"""NVRTC, which needs no GPU."""

from functools import cache
from typing import Any

from cuda.bindings import nvrtc

from isaac_py.core.device import Device
from isaac_py.core.errors import CompileError, DeviceError


def _options(device: Device) -> list[str]:
    # wgmma exists only in the architecture-specific target.
    target = "sm_90a" if device.arch == 90 else f"sm_{device.arch}"
    return [f"--gpu-architecture={target}", "--std=c++17", "--ftz=false"]


@cache
def toolchain(device: Device) -> str:
    try:
        _, major, minor = nvrtc.nvrtcVersion()
    except RuntimeError as error:
        raise DeviceError(
            "NVRTC is missing; in the isaac_py checkout run pip install '.[cuda13]'"
        ) from error
    return f"nvrtc {major}.{minor} driver {device.driver} {' '.join(_options(device))}"


def _fetch(program: Any, get_size: Any, get_data: Any) -> bytes:
    data = bytearray(get_size(program)[1])
    get_data(program, data)
    return bytes(data)


def build_with_log(device: Device, text: str, *extra_options: str) -> tuple[bytes, str]:
    options = [option.encode() for option in (*_options(device), *extra_options)]
    _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        raw_log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        log = raw_log.decode(errors="replace").rstrip("\0\n")
        if status:
            raise CompileError(f"NVRTC failed: {log}")
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN), log
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def build(device: Device, text: str) -> bytes:
    return build_with_log(device, text)[0]
