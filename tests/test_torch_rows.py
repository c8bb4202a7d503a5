"""Layers keep one plan for every number of rows, which must serve only the calls that fit it."""

from unittest import mock

import pytest

import isaac_py as isaac
from isaac_py.predictor.model import Model
from isaac_py.runtime.dispatch import forget_prepared_calls
from tests.torch_support import close, on_each_device, tensors, torch

direct = pytest.importorskip("isaac_py.torch.direct")
rows = pytest.importorskip("isaac_py.torch.rows")
F = torch.nn.functional


@pytest.fixture(autouse=True)
def _inference_with_early_shortcuts(monkeypatch):
    monkeypatch.setattr(rows, "USES_BEFORE_SHORTCUT", 1)
    forget_prepared_calls()
    with torch.no_grad():
        yield


@on_each_device
@pytest.mark.parametrize(("n", "k"), [(24, 32), (13, 9), (1, 32), (24, 1)])
def test_any_length_after_any_other(device, n, k):
    weight, bias, scale, shift = tensors(device, (n, k), (n,), (k,), (k,))
    for lead in [(1, 1), (1, 40), (3, 11), (33, 1), (0, 5), (1, 16), (1, 2), (1, 40), (7,), ()]:
        x, residual = tensors(device, (*lead, k), (*lead, k))
        close(direct.linear(x, weight, bias, "relu"), F.linear(x, weight, bias).relu())
        expected = F.layer_norm(x + residual, (k,), scale, shift), x + residual
        close(direct.norm(x, (k,), scale, shift, 1e-5, True, residual), expected)


@on_each_device
def test_calls_that_do_not_fit_take_the_general_route(device):
    weight, flat, scale = tensors(device, (8, 8), (2000,), (8,))
    dense = flat[:320].view(5, 8, 8)
    views = [dense.mT, flat[1:321].view(5, 8, 8), flat[:640].view(5, 8, 16)[..., 8:]]
    for x in (dense, *views, dense[:1].expand(5, 8, 8), dense._neg_view()):
        close(direct.linear(x, weight), F.linear(x, weight))
        close(direct.linear(x, weight.T), F.linear(x, weight.T))
        close(direct.layer_norm(x, (8, 8), weight, None, 1e-5), F.layer_norm(x, (8, 8), weight))
    for residual in (dense + 1, *views, dense[:1] + 1, dense[..., :1] + 1, dense):
        found, _ = direct.norm(dense, (8,), scale, None, 1e-5, True, residual)
        close(found, F.layer_norm(dense + residual, (8,), scale))
    close(direct.linear(weight, weight), weight @ weight.T)
    with pytest.raises(ValueError, match=r"x has shape \(5, 16, 4\)"):
        direct.linear(dense.view(5, 16, 4), weight)


@on_each_device
def test_near_lengths_share_a_choice_and_are_recorded_as_they_are(device, tmp_path):
    weight, x = tensors(device, (24, 32), (64, 32))
    direct.linear(x, weight)
    counted = mock.patch.object(Model, "choose", autospec=True, side_effect=Model.choose)
    with counted as choose, isaac.record(tmp_path / "shapes.csv"):
        for length in range(33, 49):
            close(direct.linear(x[:length], weight), x[:length] @ weight.T)
    assert choose.call_count == 1
    assert "37x24x32" in (tmp_path / "shapes.csv").read_text()
