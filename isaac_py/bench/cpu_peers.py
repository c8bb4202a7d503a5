"""Puts the CPU's own libraries on equal terms with us."""

import os
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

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


def torch_int8_product(tensor: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    """PyTorch's quickest `a @ b.T` of int8 arrays, which `tensor` wraps."""
    import torch

    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        return lambda a, b: torch._int_mm(tensor(a), tensor(b).T)
    # Elsewhere that is a plain loop. The quantised layer has kernels, for unsigned inputs.
    layer, packed = torch.ops.onednn, {}
    scale, zero = torch.ones(1), torch.zeros(1, dtype=torch.int64)

    def run(a: Any, b: Any) -> Any:
        if id(b) not in packed:
            packed[id(b)] = layer.qlinear_prepack(tensor(b), list(a.shape))
        operands = tensor(a).view(torch.uint8), 1.0, 0, packed[id(b)], scale, zero, None
        return layer.qlinear_pointwise(*operands, 1.0, 0, torch.float32, "none", [], "")

    return run
