"""A device, as its driver describes it."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

MAX_CLUSTER = 8  # the largest that every device with clusters allows
RESERVED_SHARED_BYTES = 1024  # by the system, for each block


@dataclass(frozen=True)
class Device:
    backend: Literal["cuda", "opencl"]
    index: int
    name: str
    kind: Literal["gpu", "cpu"]
    units: int  # multiprocessors, or a CPU's threads
    shared_bytes: int  # the most that one block may use
    cache_bytes: int  # last-level cache
    max_threads: int = 1024  # in a block
    arch: int = 0  # CUDA compute capability: 90 is 9.0
    vector_bytes: int = 0  # a CPU's SIMD register
    has_float64: bool = True
    host_memory: bool = False  # kernels take host addresses, not buffers
    runtime: str = ""  # the OpenCL platform
    driver: str = ""
    has_avx2: bool = False

    def __hash__(self) -> int:
        return hash(self.name)  # hashing every field would show in the cost of a new shape

    @property
    def id(self) -> str:
        """What `--device` and ISAAC_DEVICE call it."""
        return f"{self.backend}:{self.index}"

    @property
    def key(self) -> str:
        """Its folder of models and timings. Devices with one key run equally fast."""
        parts = [self.backend, self.name]
        if self.kind == "cpu":
            parts += [self.runtime, f"{self.vector_bytes * 8}bit"]
        # A partitioned GPU keeps its name, and a CPU's thread count can be set.
        parts.append(f"x{self.units}")
        return "-".join(re.findall(r"[a-z0-9]+", " ".join(parts).lower().replace("(r)", "")))

    def shared_share(self, resident: int) -> int:
        """The shared memory that each of so many blocks on a unit may have."""
        return (self.shared_bytes + RESERVED_SHARED_BYTES) // resident - RESERVED_SHARED_BYTES

    @property
    def has_clusters(self) -> bool:
        return self.arch >= 90


@cache
def cpu_features() -> list[str]:
    """NumPy's names for this CPU's vector instructions, which OpenCL does not tell."""
    extensions = np.show_config(mode="dicts")["SIMD Extensions"]
    return [*extensions.get("baseline", ()), *extensions.get("found", ())]
