"""Binary layers: their estimator, and their packed forms."""

import pytest

from tests.torch_support import close, compiled, on_each_device, tensors, torch, with_gradients

ours = pytest.importorskip("isaac_py.torch")
nn, F = torch.nn, torch.nn.functional


def sign(x):
    clipped = x.clamp(-1, 1)
    return torch.where(x < 0, -1.0, 1.0) + (clipped - clipped.detach())


@on_each_device
def test_layers_equal_float_ones_on_signs(device):
    sliding = {"stride": (2, 1), "padding": 1, "dilation": (1, 2)}
    for layer, shape, reference in [
        (ours.BinaryLinear(33, 5), (2, 3, 33), F.linear),
        (ours.BinaryConv2d(3, 4, 3, **sliding), (2, 3, 6, 7), lambda *x: F.conv2d(*x, **sliding)),
    ]:
        nn.init.normal_(layer.to(device, torch.float64).weight)
        leaves = [*tensors(device, shape, dtype=torch.float64), layer.weight, layer.bias]
        expected = with_gradients(lambda x, w, b, f=reference: f(sign(x), sign(w), b), leaves)
        close(with_gradients(layer, leaves[:1], leaves), expected, 1e-10)


@on_each_device
def test_a_binary_layer_learns(device):
    torch.manual_seed(0)
    x, teacher = torch.randn(256, 32).to(device), torch.randn(4, 32).to(device)
    target, layer = sign(x) @ sign(teacher).t(), ours.BinaryLinear(32, 4, False).to(device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.02)
    for _ in range(60):
        optimizer.zero_grad()
        F.mse_loss(layer(x), target).backward()
        optimizer.step()
    assert torch.equal(layer(x), target)


def norm(kind, features):
    """With scales that are positive, negative and zero."""
    layer = kind(features)
    for values in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(values)
    layer.running_var.uniform_(1, 30)
    layer.weight.data[:4] = 0
    return layer


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        *(ours.BinaryConv2d(3, 20, 3, padding=1), norm(nn.BatchNorm2d, 20), nn.Hardtanh()),
        *(ours.BinaryConv2d(20, 6, 2, stride=2), nn.MaxPool2d(2), nn.Flatten()),
        *(ours.BinaryLinear(24, 130, bias=False), norm(nn.BatchNorm1d, 130), nn.Dropout()),
        ours.BinaryLinear(130, 33),
        *(ours.BinaryLinear(33, 9), nn.ReLU()),
        nn.Sequential(nn.Linear(9, 9), ours.BinaryLinear(9, 5), norm(nn.BatchNorm1d, 5)),
    )


@on_each_device
def test_a_packed_model_gives_the_same_results_from_bits(device):
    model, (x,) = network().to(device).eval(), tensors(device, (16, 3, 8, 8))
    packed = ours.pack(model)
    assert [i for i in range(11) if getattr(packed[i], "threshold", None) is not None] == [0, 6, 9]
    assert [type(packed[i]) for i in (1, 7)] == [nn.Identity] * 2
    assert isinstance(model[1], nn.BatchNorm2d)
    for end in (4, 11, None):
        close(packed[:end](x), model[:end](x), 1e-5)
    with torch.no_grad():
        close(compiled(packed)(x), model(x), 1e-5)
    with pytest.raises(ValueError, match="2 axes"):
        packed[6](x.new_ones(2, 130, 24))


@on_each_device
def test_the_packed_operators_fake_rules(device):
    packed, (x,) = ours.pack(network().to(device)), tensors(device, (2, 3, 8, 8))
    for index in (0, 3, 6, 10):
        layer, given = packed[index], packed[:index](x).detach()
        operator = torch.ops.isaac._packed_conv2d if index < 6 else torch.ops.isaac._packed_linear
        arguments = given, layer.takes_bits, layer.words, layer.length, layer.threshold
        outcome = torch.library.opcheck(
            operator.default, (*arguments, *layer.sliding), test_utils="test_faketensor"
        )
        assert outcome == {"test_faketensor": "SUCCESS"}


def test_convolutions_that_have_no_kernel_are_refused():
    with pytest.raises(ValueError, match="groups=1"):
        ours.BinaryConv2d(4, 4, 3, groups=2)
