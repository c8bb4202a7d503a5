"""Puts the CPU's own libraries on equal terms with us."""

import sys
import warnings
from functools import cache

from isaac_py.core.device import Device
from isaac_py.core.errors import IsaacWarning

# By the bytes in a vector: OpenBLAS's x86 kernels that use them all.
_FULL_WIDTH = {
    32: ("Haswell", "Zen", "SkylakeX", "Cooperlake", "SapphireRapids"),
    64: ("SkylakeX", "Cooperlake", "SapphireRapids"),
}


def match_peers(device: Device) -> None:
    """Give every library loaded so far as many threads as the device has."""
    _match(device, len(sys.modules))


@cache
def _match(device: Device, modules_loaded: int) -> None:
    from threadpoolctl import ThreadpoolController

    pools = ThreadpoolController()
    pools.limit(limits=device.units)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(device.units)
    best = _FULL_WIDTH.get(device.vector_bytes)
    for pool in pools.select(internal_api="openblas").info():
        if best and pool["architecture"] not in best:
            message = (
                f"OpenBLAS chose its {pool['architecture']} kernels, which are slow on this CPU; "
                f"set OPENBLAS_CORETYPE={best[0]} for a fair comparison"
            )
            warnings.warn(message, IsaacWarning, stacklevel=1)
