"""Makes the checkout's .venv, with the extras that this machine needs. Standard library only."""

import ctypes
import os
import platform
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = Path(os.environ.get("ISAAC_VENV") or ROOT / ".venv")
PYTHON = VENV / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def run(*arguments: str) -> None:
    """Runs the environment's Python, and stops this script if that fails."""
    if status := subprocess.run([PYTHON, *arguments], cwd=ROOT).returncode:
        sys.exit(status)


def _install(*extras: str) -> None:
    target = f".[{','.join(extras)}]" if extras else "."
    print(f"Installing {target} in {VENV}", flush=True)
    run("-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable", target)


def _cuda_extra() -> str | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return {12: "cuda12"}.get(version.value // 1000, "cuda13" if version.value >= 13000 else None)


def _opencl_works() -> bool:
    probe = "from isaac_py.runtime.devices import find_device; find_device('opencl')"
    return not subprocess.run([PYTHON, "-c", probe], capture_output=True).returncode


def set_up(*extras: str, without_gpu: tuple[str, ...] = ()) -> None:
    if sys.version_info < (3, 15):
        sys.exit("isaac_py needs Python 3.15 or later")
    if not PYTHON.exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    cuda = _cuda_extra()
    _install(*extras, *([cuda] if cuda else without_gpu))
    if _opencl_works():
        return
    if platform.machine().lower() in ("x86_64", "amd64") and sys.platform != "darwin":
        print(
            "No OpenCL device works, so this adds Intel's proprietary CPU runtime (the cpu extra)."
        )
        _install("cpu")
        return
    print("No OpenCL device works. Install PoCL: apt install pocl-opencl-icd (conda-forge: pocl).")
    if not cuda:
        sys.exit(1)
