"""Kernel launches as plain data.

A call's values sit in numbered slots: its arrays' addresses (inputs, then outputs), its scalars,
then any scratch memory. Launches name slots, so one schedule serves every call of its shape.
"""

import hashlib
import re
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import PurePath
from typing import NamedTuple

from isaac_py.core.paths import TEMPLATES

PRELUDE = "common/prelude.j2"


class Signature(NamedTuple):
    """The fields of a kernel's `args`, from which its C struct is generated."""

    pointers: tuple[str, ...]
    sizes: tuple[str, ...]  # 64-bit integers, fixed when the launch is scheduled
    scalars: tuple[tuple[str, str], ...] = ()  # (name, dtype) of all the call's scalars, or none
    tensor_maps: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Source:
    """One compiled kernel. Each constant is a Jinja variable and, in capitals, a C macro."""

    template: str
    signature: Signature
    constants: dict[str, int | str]

    @property
    def entry(self) -> str:
        return "isaac_" + re.sub(r"\W", "_", "_".join(PurePath(self.template).parts[-2:]))

    @cached_property
    def identity(self) -> str:
        facts = (template_digest(self.template), self.signature, sorted(self.constants.items()))
        return hashlib.sha256(repr(facts).encode()).hexdigest()


class TensorMap(NamedTuple):
    """A TMA descriptor. Axes run from the contiguous one outwards."""

    slot: int
    itemsize: int
    shape: tuple[int, ...]
    byte_strides: tuple[int, ...]  # of every axis but the first
    box: tuple[int, ...]
    swizzle_bytes: int


class Launch(NamedTuple):
    source: Source
    blocks: int
    threads: int
    pointers: tuple[int, ...]  # slots
    sizes: tuple[int, ...]
    shared_bytes: int = 0  # dynamic shared memory (CUDA)
    cluster: int = 1
    tensor_maps: tuple[TensorMap | None, ...] = ()  # None for one that this launch does not use
    serial: bool = False  # too brief to be worth waking a CPU's other threads


@dataclass(slots=True)
class Schedule:
    """The launches of one call, in order, and the scratch memory that they share."""

    arrays: int
    scalars: int
    launches: list[Launch] = field(default_factory=list)
    scratch_offsets: list[int] = field(default_factory=list)
    scratch_bytes: int = 0

    def scratch(self, nbytes: int) -> int:
        """Reserve uninitialised, vector-aligned memory for one call, and return its slot."""
        self.scratch_offsets.append(self.scratch_bytes)
        self.scratch_bytes += (nbytes // 256 + 1) * 256
        return self.slots - 1

    @property
    def slots(self) -> int:
        return self.arrays + self.scalars + len(self.scratch_offsets)


@cache
def template_text(template: str) -> str:
    return (TEMPLATES / template).read_text(encoding="utf-8")


@cache
def template_digest(template: str) -> str:
    """Changes when the code of a template or of anything it includes does; comments are free."""
    text = template_text(template)
    included = re.findall(r'{%-? *(?:include|from|import) +"([^"]+)"', text)
    if not template.startswith("common/"):
        included.append(PRELUDE)
    code = " ".join(re.sub(r"//.*", "", text).split())
    return hashlib.sha256("".join([code, *map(template_digest, included)]).encode()).hexdigest()
