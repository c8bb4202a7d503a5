"""What the tests of isaac_py.torch share."""

import pytest

from tests.support import has, needs_cpu

torch = pytest.importorskip("torch")

needs_torch_cuda = pytest.mark.skipif(
    not (has("cuda") and torch.cuda.is_available()), reason="needs PyTorch with an NVIDIA GPU"
)
on_each_device = pytest.mark.parametrize(
    "device", [pytest.param("cpu", marks=needs_cpu), pytest.param("cuda", marks=needs_torch_cuda)]
)


def tensors(device, *shapes, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    values = [torch.randn(shape, generator=generator) for shape in shapes]
    return [each.to(device, dtype).requires_grad_() for each in values]


def with_gradients(function, inputs, leaves=None):
    """The result, then the gradients of a fixed mix of its elements."""
    result = function(*inputs)
    mix = torch.arange(result.numel(), device=result.device).cos().view(result.shape)
    return result, *torch.autograd.grad(result, leaves or inputs, mix.to(result.dtype))


def close(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend="aot_eager", fullgraph=True, **options)


class Operators(torch.utils._python_dispatch.TorchDispatchMode):
    """Collects the names of the operators that run."""

    def __enter__(self):
        super().__enter__()
        self.names = set()
        return self.names

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.names.add(function.name())
        return function(*args, **kwargs or {})
