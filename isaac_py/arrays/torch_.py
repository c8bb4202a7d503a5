"""PyTorch tensors, on CUDA devices and on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import cache, partial
from typing import Any

import torch

from isaac_py.arrays.base import HOST, Library, Matcher, Place, supported_dtype
from isaac_py.backends.base import Driver, Memory
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.operand import VECTOR_BYTES, Operand

_grad_enabled = torch.is_grad_enabled
_DTYPES = {getattr(torch, name): name for name in ITEMSIZE}


@cache
def _empty_on(device: Any) -> Callable[..., Any]:
    """torch.compile's allocators skip the dispatcher, but know only the current device."""
    bare = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
    if bare and (device.type == "cpu" or torch.cuda.device_count() == 1):
        return bare  # type: ignore[no-any-return]
    return lambda shape, strides, dtype: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    )


class PyTorch(Library):
    name = "PyTorch"
    array_type = torch.Tensor

    def inspect(self, arrays: Sequence[Any]) -> tuple[Hashable, list[int]]:
        key: list[Any] = []
        addresses = []
        for x in arrays:
            address = x.data_ptr()
            addresses.append(address)
            needs_care = x.is_neg() or (x.requires_grad and _grad_enabled())
            key += x.shape, x.stride(), x.dtype, x.device, address & 15, needs_care
        return tuple(key), addresses

    def matcher(self, arrays: Sequence[Any]) -> Matcher:
        # torch.compile's guards compare in one C++ call what `inspect` fetches field by field.
        guards = getattr(torch._C._dynamo.guards, "TensorGuards", None)
        if guards is None or any(x.data_ptr() % VECTOR_BYTES for x in arrays):
            return super().matcher(arrays)
        alike = guards(
            *arrays,
            dynamic_dims_sizes=[list(x.shape) for x in arrays],
            dynamic_dims_strides=[list(x.stride()) for x in arrays],
        ).check
        has_gradients = any(x.requires_grad for x in arrays)

        def match(others: Sequence[Any]) -> list[int] | None:
            if not alike(*others) or (has_gradients and _grad_enabled()):
                return None
            addresses = []
            for x in others:
                if (address := x.data_ptr()) & 15:
                    return None
                addresses.append(address)
            return addresses

        return match

    def describe(self, array: Any, name: str, written: bool) -> tuple[Operand, Place]:
        if array.requires_grad and _grad_enabled():
            raise ValueError(
                f"{name} requires gradients, which this function does not compute; "
                f"pass {name}.detach() or call it under torch.no_grad()"
            )
        if array.layout != torch.strided or array.is_nested:
            raise TypeError(f"{name} is not a dense tensor; pass {name}.to_dense()")
        if array.is_cuda:
            place = Place("cuda", array.get_device())
        elif array.is_cpu:
            place = HOST
        else:
            raise ValueError(f"{name} is on {array.device}; move it to a CUDA device or the CPU")
        if array.is_neg():
            raise ValueError(f"{name} is negated lazily; pass {name}.resolve_neg()")
        dtype = _DTYPES.get(array.dtype) or supported_dtype(str(array.dtype), name)
        address = array.data_ptr()
        if not address and array.numel():
            raise ValueError(f"{name} has no memory of its own; pass a plain tensor")
        return Operand(dtype, tuple(array.shape), array.stride(), address % VECTOR_BYTES), place

    def readable(self, array: Any) -> Any:
        return array.resolve_neg() if array.is_neg() else array

    def allocator(self, like: Any, result: Operand) -> Callable[[], tuple[Any, int]]:
        shape, strides = tuple(map(int, result.shape)), tuple(map(int, result.strides))
        dtype, empty = getattr(torch, result.dtype), _empty_on(like.device)

        def allocate() -> tuple[Any, int]:
            array = empty(shape, strides, dtype)
            return array, array.data_ptr()

        return allocate

    def stream_getter(self, place: Place, driver: Driver) -> Callable[[], Any]:
        if place == HOST:
            return super().stream_getter(place, driver)
        return partial(torch._C._cuda_getCurrentRawStream, place.which)

    def scratch_allocator(self, place: Place, driver: Driver) -> Callable[[int, Any], Memory]:
        if place == HOST:
            return super().scratch_allocator(place, driver)
        empty = _empty_on(torch.device("cuda", place.which))

        # PyTorch reuses a block only on its own stream, and gives each capture a private pool.
        def allocate(nbytes: int, stream: Any) -> Memory:
            block = empty((nbytes,), (1,), torch.uint8)
            return Memory(block.data_ptr(), block)

        return allocate

    # Autograd must learn that a tensor which it saved has changed.
    after_write = staticmethod(torch._C._increment_version)


LIBRARY = PyTorch()
