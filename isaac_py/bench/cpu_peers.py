"""Puts the CPU's own libraries on equal terms with us."""

import os
import sys
from functools import cache

from threadpoolctl import ThreadpoolController

from isaac_py.core.device import Device, cpu_features

# By NumPy's names for AVX-512 and AVX2: the kernels of OpenBLAS that use them.
_FULL_WIDTH = {
    ("X86_V4", "AVX512_SKX"): ("SkylakeX", "Cooperlake", "SapphireRapids"),
    ("X86_V3", "AVX2"): ("Haswell", "Zen"),
}


def restart_if_openblas_is_slow() -> None:
    """OpenBLAS picks its kernels as it loads, and a new CPU or a virtual machine can mislead it."""
    fitting = (names for flags, names in _FULL_WIDTH.items() if set(flags) & set(cpu_features()))
    if (best := next(fitting, None)) and os.environ.get("OPENBLAS_CORETYPE") != best[0]:
        loaded = ThreadpoolController().select(internal_api="openblas").info()
        if any(each["architecture"] not in best for each in loaded):
            os.environ["OPENBLAS_CORETYPE"] = best[0]
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def match_threads(device: Device) -> None:
    """Give every library loaded so far as many threads as the device has."""
    _match_threads(device.units, len(sys.modules))


@cache
def _match_threads(threads: int, modules_loaded: int) -> None:
    ThreadpoolController().limit(limits=threads)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(threads)
