"""How the families of elementwise and reduce fit their work to a device."""

from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.ops.elementwise.formula import wide

GRAINS_KB = (64, 512, 2048)
# More work-groups than threads, so that one slow thread does not hold up the call.
CPU_BLOCKS_A_UNIT = 4


def serves(kind: str, device: Device, dtype: str) -> bool:
    return device.kind == kind and (device.has_float64 or dtype != "float64")


def native_lanes(device: Device, dtype: str) -> int:
    return min(16, max(4, device.vector_bytes // ITEMSIZE[wide(dtype)]))


def cpu_blocks(device: Device, nbytes: int, grain_kb: int) -> int:
    return max(1, min(nbytes // (grain_kb << 10), CPU_BLOCKS_A_UNIT * device.units))
