"""isaac_py.torch's functions and operators, against PyTorch's own."""

from unittest import mock

import pytest

from tests.torch_support import (
    Operators,
    close,
    compiled,
    needs_torch_cuda,
    on_each_device,
    tensors,
    torch,
    with_gradients,
)

ours = pytest.importorskip("isaac_py.torch")
F, ops = torch.nn.functional, torch.ops.isaac

# A function of a namespace (isaac's or PyTorch's) and of tensors with these shapes.
CASES = {
    "linear": (lambda f, x, w, b: f.linear(x, w, b), [(2, 3, 5), (4, 5), (4,)]),
    "linear-vector": (lambda f, x, w: f.linear(x, w.t()), [(5,), (5, 4)]),
    "layer_norm": (lambda f, x, w, b: f.layer_norm(x, (5,), w, b), [(2, 3, 5), (5,), (5,)]),
    "layer_norm-bare": (lambda f, x: f.layer_norm(x, (3, 5)), [(2, 3, 5)]),
    "rms_norm": (lambda f, x, w: f.rms_norm(x, (5,), w), [(2, 3, 5), (5,)]),
}
each_case = pytest.mark.parametrize(("call", "shapes"), CASES.values(), ids=CASES)
MATMULS = [
    [(3, 5), (5, 4)],
    [(5,), (5,)],
    [(5,), (2, 5, 4)],
    [(2, 3, 5), (5,)],
    [(2, 1, 3, 5), (3, 5, 4)],
    [(0, 5), (5, 4)],
]


def block(f, x, w, b):
    return f.rms_norm(f.layer_norm(f.linear(x, w, b), (4,), b, b), (4,), b)


BLOCK = [(2, 3, 5), (4, 5), (4,)]


@on_each_device
@each_case
def test_values_and_two_orders_of_gradients(device, call, shapes):
    inputs = tensors(device, *shapes, dtype=torch.float64)
    with torch.no_grad():
        close(call(ours, *inputs), call(F, *inputs), 1e-12)
    assert torch.autograd.gradcheck(lambda *x: call(ours, *x), inputs)
    with Operators() as names:  # being watched sends a call through the dispatcher
        assert torch.autograd.gradcheck(lambda *x: call(ours, *x), inputs, fast_mode=True)
    assert any(name.startswith("isaac::") for name in names)
    assert torch.autograd.gradgradcheck(lambda *x: call(ours, *x), inputs, fast_mode=True)


@on_each_device
@pytest.mark.parametrize("shapes", MATMULS, ids=str)
def test_matmul_broadcasts_and_so_do_its_gradients(device, shapes):
    inputs = tensors(device, *shapes, dtype=torch.float64)
    close(with_gradients(ours.matmul, inputs), with_gradients(torch.matmul, inputs), 1e-12)
    assert torch.autograd.gradcheck(ours.matmul, inputs, fast_mode=True)


@on_each_device
def test_a_gradient_penalty_through_a_weight_that_is_used_twice(device):
    inputs = tensors(device, *BLOCK, dtype=torch.float64)

    def penalty(f):
        first = torch.autograd.grad(block(f, *inputs).sin().sum(), inputs, create_graph=True)
        return first, torch.autograd.grad(sum(each.square().sum() for each in first), inputs)

    close(penalty(ours), penalty(F), 1e-9)


@on_each_device
def test_opcheck(device):
    x, w, b, v, image, filters = tensors(device, *BLOCK, (5,), (2, 3, 5, 6), (4, 3, 2, 3))
    for operator, arguments in [
        (ops.matmul, (x, w.detach().t().requires_grad_())),
        (ops.linear, (x, w, b)),
        (ops.layer_norm, (x, [5], v, None, 1e-5)),
        (ops.rms_norm, (x, [5], v, 1e-5)),
        (ops.xnor_matmul, (x, w.detach().t().requires_grad_())),
        (ops.xnor_conv2d, (image, filters, [2, 1], [1, 0], [1, 2])),
    ]:
        assert set(torch.library.opcheck(operator.default, arguments).values()) == {"SUCCESS"}


@on_each_device
def test_one_compiled_graph_serves_every_length(device):
    function = compiled(lambda *x: block(ours, *x), dynamic=True)
    for length, stance in ((3, "default"), (7, "fail_on_recompile")):
        inputs = tensors(device, (2, length, 5), *BLOCK[1:])
        with torch.compiler.set_stance(stance):
            actual = with_gradients(function, inputs)
        close(actual, with_gradients(lambda *x: block(F, *x), inputs), 1e-3)


@on_each_device
@each_case
def test_autocast_gives_pytorchs_dtypes(device, call, shapes):
    x, *weights = tensors(device, *shapes)
    inputs = [x.detach().bfloat16().requires_grad_(), *weights]

    def run(f):
        return with_gradients(
            torch.autocast(device, torch.bfloat16)(lambda *x: call(f, *x)), inputs
        )

    close(run(ours), run(F), 0.05)
    with torch.no_grad(), torch.autocast(device, torch.bfloat16):
        close(call(ours, *inputs), call(F, *inputs), 0.05)


@on_each_device
def test_a_frozen_weight_passes_gradients_on_and_keeps_no_input(device):
    x, w = tensors(device, *BLOCK[:2])
    y = ours.linear(x, w.detach())
    assert y.grad_fn.saved_tensors[0] is None
    close(torch.autograd.grad(y.sum(), x)[0], w.sum(0).expand_as(x))


@on_each_device
@pytest.mark.parametrize("activation", ["relu", "gelu", "gelu_tanh", "silu"])
def test_a_call_without_gradients_skips_the_operator_and_fuses(device, activation):
    inputs = tensors(device, *BLOCK)
    expected = ours.linear(*inputs, activation=activation)
    assert expected.requires_grad
    with torch.no_grad(), mock.patch("isaac_py.torch.operators.linear", None):
        close(ours.linear(*inputs, activation=activation), expected)


@on_each_device
@pytest.mark.parametrize("recording", [False, True])
def test_bad_input_names_the_argument(device, recording):
    x, w, b = tensors(device, *BLOCK)
    for error, message, call in [
        (TypeError, "weight is float64", lambda: ours.linear(x, w.double())),
        (TypeError, "b is int32", lambda: ours.matmul(x, w.t().int())),
        (ValueError, r"weight \(5, 4\)", lambda: ours.linear(x, w.t())),
        (ValueError, "bias has shape", lambda: ours.linear(x, w, b[:1])),
        (ValueError, "unknown activation", lambda: ours.linear(x, w, activation="elu")),
        (ValueError, "normalized_shape", lambda: ours.layer_norm(x, (4,))),
        (ValueError, "weight has shape", lambda: ours.rms_norm(x, (5,), b[:1])),
        (ValueError, r"b \(4, 5\)", lambda: ours.xnor_matmul(x, w)),
    ]:
        with torch.set_grad_enabled(recording), pytest.raises(error, match=message):
            call()


@on_each_device
def test_a_tangent_is_never_dropped_silently(device):
    x, w = (each.detach() for each in tensors(device, *BLOCK[:2]))
    forward = torch.autograd.forward_ad
    with forward.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        ours.linear(forward.make_dual(x, x), w)


@needs_torch_cuda
def test_a_captured_training_step_replays_on_new_data():
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        inputs = tensors("cuda", *BLOCK)
        with_gradients(lambda *x: block(ours, *x), inputs)
        with torch.cuda.graph(graph, stream=stream):
            captured = with_gradients(lambda *x: block(ours, *x), inputs)
        inputs[0].detach().cos_()
        graph.replay()
        close(captured, with_gradients(lambda *x: block(F, *x), inputs), 1e-3)
