"""Runs a call on host arrays on a device that cannot see them, by copying there and back."""

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from isaac_py.backends.base import Driver, Launcher
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import VECTOR_BYTES, Operand


def elements(raw: np.ndarray, operand: Operand) -> np.ndarray:
    """The operand's elements, as unsigned integers, within the bytes of its span."""
    size = ITEMSIZE[operand.dtype]
    strides = [stride * size for stride in operand.strides]
    return np.ndarray(operand.shape, f"u{size}", raw, -operand.span()[0], strides)


def _host_bytes(address: int, operand: Operand) -> np.ndarray:
    low, high = operand.span()
    return np.ctypeslib.as_array((ctypes.c_uint8 * (high - low)).from_address(address + low))


def staged(
    launch: Launcher, driver: Driver, inputs: Sequence[Operand], results: Sequence[Operand]
) -> Launcher:
    operands = [*inputs, *results]

    def launch_on_copies(values: list[Any]) -> None:
        addresses, blocks = values[: len(operands)], []
        for slot, operand in enumerate(operands):
            low, high = operand.span()
            lead = (operand.misalignment + low) % VECTOR_BYTES
            blocks.append(driver.allocate(lead + high - low))
            values[slot] = blocks[-1].pointer + (lead - low)
            if slot < len(inputs) and high:
                driver.upload(values[slot] + low, _host_bytes(addresses[slot], operand))
        pointers = values[: len(operands)]
        launch(values)
        for slot, operand in enumerate(results, len(inputs)):
            low, high = operand.span()
            if high:
                # Element by element: the gaps of a strided `out` belong to someone else.
                fetched = elements(driver.download(pointers[slot] + low, high - low), operand)
                elements(_host_bytes(addresses[slot], operand), operand)[...] = fetched

    return launch_on_copies
