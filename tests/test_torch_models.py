"""`accelerate`, on plain models and on Hugging Face's."""

import copy
import pickle
from unittest import mock

import pytest

from tests.torch_support import (
    Operators,
    close,
    compiled,
    on_each_device,
    tensors,
    torch,
    with_gradients,
)

ours = pytest.importorskip("isaac_py.torch")
nn = torch.nn


def small(device):
    torch.manual_seed(0)
    layers = nn.Linear(5, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 4, False), nn.RMSNorm(4)
    return nn.Sequential(*layers).to(device)


def transformer(name, device):
    library = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    kind = getattr(library, name)
    config = kind.config_class(
        **sizes, intermediate_size=32, initializer_range=0.3, bos_token_id=0, eos_token_id=0
    )
    torch.manual_seed(0)
    model = kind(config).to(device).eval()
    for parameter in model.parameters():  # biases start at 0, which would hide their loss
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model, torch.randint(50, (2, 7), device=device)


@on_each_device
def test_parameters_stay_and_restore_undoes(device):
    model, inputs = small(device), tensors(device, (3, 5))
    leaves, keys = [*inputs, *model.parameters()], list(model.state_dict())
    classes, expected = list(map(type, model)), with_gradients(model, inputs, leaves)
    report = ours.accelerate(model)
    assert list(report.replaced) == ["0", "1", "3", "4"]
    assert "2  Linear: linear" in str(report)
    assert ours.accelerate(model) == report
    assert list(model.state_dict()) == keys
    with Operators() as names:
        close(with_gradients(model, inputs, leaves), expected)
    assert {"isaac::linear", "isaac::layer_norm", "isaac::rms_norm", "isaac::matmul"} <= names
    close(with_gradients(compiled(model), inputs, leaves), expected)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert list(map(type, twin)) == list(map(type, model)) != classes
        with torch.inference_mode():
            close(twin(*inputs), expected[0])
    ours.restore(model)
    assert list(map(type, model)) == classes


def test_what_isaac_lacks_is_left_and_listed():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    patched = nn.Linear(2, 2)
    patched.forward = torch.neg
    layers = nn.Linear(2, 2, dtype=torch.complex64), Doubled(2, 2), nn.Conv2d(1, 1, 1), patched
    report = ours.accelerate(nn.Sequential(*layers))
    assert (report.replaced, list(report.left)) == ({}, ["0", "1", "2", "3"])
    assert "complex64" in report.left["0"]
    with pytest.raises(TypeError, match="model is of type list"):
        ours.accelerate([])


def test_calls_that_isaac_cannot_take_go_to_pytorch():
    stock, model, (x,) = small("cpu"), small("cpu"), tensors("cpu", (3, 5))
    ours.accelerate(model)
    close(
        torch.func.vmap(torch.func.jacrev(model))(x), torch.func.vmap(torch.func.jacrev(stock))(x)
    )
    close(torch.func.jvp(model, (x,), (x,)), torch.func.jvp(stock, (x,), (x,)))
    close(model[0](x.detach().to_sparse()), stock[0](x))
    with torch.no_grad():
        close(model[0](x.to_sparse()), stock[0](x))
        assert model.to("meta")(x.to("meta")).shape == (3, 4)


@on_each_device
@pytest.mark.parametrize("name", ["weight", "bias"])
def test_weights_that_are_computed_are_used(device, name):
    from torch.nn.utils import prune

    stock, model, (x,) = small(device), small(device), tensors(device, (3, 5))
    ours.accelerate(model)
    for layer in (*stock[:2], *model[:2]):
        prune.custom_from_mask(layer, name, getattr(layer, name) > 0)
    with torch.no_grad():
        close(model(x), stock(x))


@on_each_device
@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "BertForMaskedLM", "LlamaForCausalLM"])
def test_hugging_face_outputs_and_gradients(device, name):
    model, tokens = transformer(name, device)
    leaves = list(model.parameters())
    expected = with_gradients(lambda x: model(x).logits, [tokens], leaves)
    report = ours.accelerate(model)
    assert not [text for text in report.left.values() if "Linear" in text or "Norm" in text]
    with Operators() as names:
        close(with_gradients(lambda x: model(x).logits, [tokens], leaves), expected, 1e-3)
    assert not names & {"aten::addmm", "aten::mm", "aten::native_layer_norm", "aten::tanh"}
    general_route = mock.patch.multiple("isaac_py.torch.operators", linear=None, layer_norm=None)
    with torch.no_grad(), general_route:
        close(model(tokens).logits, expected[0])
    close(with_gradients(lambda x: model(x).logits, [tokens], leaves), expected, 1e-3)


@on_each_device
@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "BertForMaskedLM"])
def test_fused_blocks_compile_and_keep_the_hooks_of_their_parts(device, name):
    model, tokens = transformer(name, device)
    ours.accelerate(model)

    def seen_by_hooks():
        seen = []
        parts = [each for each in model.modules() if not list(each.children())]
        hooks = [each.register_forward_hook(lambda m, x, y: seen.append(y)) for each in parts]
        model(tokens)
        for hook in hooks:
            hook.remove()
        return seen

    with torch.no_grad():
        close(compiled(model)(tokens).logits, model(tokens).logits)
        actual = seen_by_hooks()
        ours.restore(model)
        close(actual, seen_by_hooks())
