"""PyTorch tensors, on CUDA devices and on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any

import torch

from isaac_py.arrays.base import HOST, Library, Place, ScratchAllocator, supported_dtype
from isaac_py.backends.base import Driver
from isaac_py.backends.host_memory import LARGE_BYTES, allocate_host
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.function import FunctionWriter
from isaac_py.core.operand import VECTOR_BYTES, Operand

_grad_enabled = torch.is_grad_enabled
# torch.compile's guards compare in one C++ call what `inspect` fetches field by field.
_Guards: Any = getattr(torch._C._dynamo.guards, "TensorGuards", None)
_DTYPES = {getattr(torch, name): name for name in ITEMSIZE}


@cache
def _place(index: int) -> Place:
    return HOST if index < 0 else Place("cuda", index)


@cache
def _empty_on(index: int) -> Callable[..., Any]:
    """torch.compile's allocators skip the dispatcher, but know only the current device."""
    device = torch.device(str(_place(index)))
    bare = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
    if bare and (device.type == "cpu" or torch.cuda.device_count() == 1):
        return bare  # type: ignore[no-any-return]
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


def guard(tensors: Sequence[Any], any_rows: Sequence[bool]) -> Callable[..., bool]:
    """A test for as many distinct tensors of the same type, dtype, device, autograd state, shape
    and strides. Of those with `any_rows`, only the rank and the last size are compared."""
    sizes: list[list[int | None]] = [list(x.shape) for x in tensors]
    strides: list[list[int | None]] = [list(x.stride()) for x in tensors]
    for i in compress(range(len(tensors)), any_rows):
        sizes[i][:-1], strides[i] = [None] * len(sizes[i][:-1]), [None] * len(strides[i])
    guards = _Guards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
    return guards.check  # type: ignore[no-any-return]


class PyTorch(Library):
    name = "PyTorch"
    array_type = torch.Tensor
    any_order = True
    has_shortcuts = _Guards is not None

    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[int]]:
        key: list[Any] = []
        addresses = []
        for x in arrays:
            address = x.data_ptr()
            addresses.append(address)
            needs_care = x.is_neg() or (x.requires_grad and _grad_enabled())
            key += x.shape, x.stride(), x.dtype, x.device, address & 15, needs_care
        return tuple(key), addresses

    def write_likeness(
        self, code: FunctionWriter, arrays: dict[str, Any], written: str | None
    ) -> list[str]:
        tensors = list(arrays.values())
        alike = guard(tensors, [False] * len(tensors))
        conditions = [f"{code.name(alike, 'alike')}({', '.join(arrays)})"]
        if any(x.requires_grad for x in tensors):
            conditions.append(f"not {code.name(_grad_enabled, 'grad_enabled')}()")
        return conditions

    def write_address(self, code: FunctionWriter, variable: str) -> str:
        return f"{variable}.data_ptr()"

    def describe(self, array: Any, name: str, written: bool) -> tuple[Operand, Place]:
        if array.requires_grad and _grad_enabled():
            raise ValueError(
                f"{name} requires gradients, which this function does not compute; "
                f"pass {name}.detach() or call it under torch.no_grad()"
            )
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{name} is not a dense tensor; pass {name}.to_dense()")
        if not (array.is_cuda or array.is_cpu):
            raise ValueError(f"{name} is on {array.device}; move it to a CUDA device or the CPU")
        if array.is_neg():
            raise ValueError(f"{name} is negated lazily; pass {name}.resolve_neg()")
        dtype = _DTYPES.get(array.dtype) or supported_dtype(str(array.dtype), name)
        address = array.data_ptr()
        if not address and array.numel():
            raise ValueError(f"{name} has no memory of its own; pass a plain tensor")
        operand = Operand(dtype, tuple(array.shape), array.stride(), address % VECTOR_BYTES)
        return operand, _place(array.get_device())

    def readable(self, array: Any) -> Any:
        return array.resolve_neg() if array.is_neg() else array

    def allocator(self, like: Any, result: Operand) -> Callable[[], tuple[Any, int]]:
        name, shape, strides, _ = result
        if type(sum(shape)) is not int:  # the bare allocator cannot read NumPy's integers
            shape, strides = tuple(map(int, shape)), tuple(map(int, strides))
        dtype, empty = getattr(torch, name), _empty_on(like.get_device())

        def allocate() -> tuple[Any, int]:
            array = empty(shape, strides, dtype)
            return array, array.data_ptr()

        def allocate_large() -> tuple[Any, int]:
            address, memory = allocate_host(nbytes)
            storage = torch.frombuffer(memory, dtype=torch.uint8).untyped_storage()
            return empty((0,), (1,), dtype).set_(storage, 0, shape, strides), address

        nbytes = math.prod(shape) * ITEMSIZE[name]
        return allocate_large if nbytes >= LARGE_BYTES and like.is_cpu else allocate

    def stream_getter(self, place: Place, driver: Driver) -> Callable[[], Any]:
        if place == HOST:
            return super().stream_getter(place, driver)
        return partial(torch._C._cuda_getCurrentRawStream, place.which)

    def scratch_allocator(self, place: Place, driver: Driver) -> ScratchAllocator:
        if place == HOST:
            return super().scratch_allocator(place, driver)
        empty = _empty_on(place.which)

        # PyTorch reuses a block only on its own stream, and gives each capture a private pool.
        def allocate(nbytes: int, stream: Any) -> tuple[int, object]:
            block = empty((nbytes,), (1,), torch.uint8)
            return block.data_ptr(), block

        return allocate

    # Autograd must learn that a tensor which it saved has changed.
    after_write = staticmethod(torch._C._increment_version)


LIBRARY = PyTorch()
