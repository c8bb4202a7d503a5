"""The public interface for users' own kernels, through the softmax example."""

import json

import numpy as np
import pytest

import isaac_py as isaac
from isaac_py.cli import run
from isaac_py.cli.common import load_op
from isaac_py.runtime.cache import binary_for
from isaac_py.tuning import tasks
from tests.support import (
    H100,
    ROOT,
    devices_for_kernels,
    label,
    python,
    random,
    spread,
    working_devices,
)

pytestmark = pytest.mark.usefixtures("home")

EXAMPLE = ROOT / "examples" / "softmax.py"
OP = load_op(str(EXAMPLE))
softmax = OP.function()


def test_the_example_is_short():
    assert len(EXAMPLE.read_text().splitlines()) < 60


@pytest.mark.parametrize("device", devices_for_kernels(), ids=label)
def test_the_examples_kernels_pass_their_probes(device):
    job = tasks.Job(OP, device, "float32")
    for kernel in spread(OP.kernels(device, "float32"), 2):
        assert tasks.verify(job, kernel.name, False) is None, kernel.name


def test_the_example_compiles_for_cuda():
    pytest.importorskip("cuda.bindings.nvrtc")
    (schedule,) = tasks.schedules(OP.case("9x9", "float32"), OP.starters(H100, "float32")[1])
    assert binary_for(schedule.launches[0].source, H100).startswith(b"\x7fELF")


@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:], np.s_[::2, 3:], np.s_[:0]])
def test_any_view_in_and_out(library, view):
    x = random((45, 71))[view]
    expected = OP.expected(x.astype(float))
    np.testing.assert_allclose(library.get(softmax(library.put(x))), expected, rtol=1e-4)
    out = library.put(np.zeros(x.shape[::-1], "f4").T)
    assert softmax(library.put(x), out=out) is out
    np.testing.assert_allclose(library.get(out), expected, rtol=1e-4)


def test_mistakes_name_the_fix(home, capsys):
    with pytest.raises(ValueError, match=r"x has shape \(3,\); give it the shape \(rows, width\)"):
        softmax(np.ones(3, "f4"))
    with pytest.raises(TypeError, match="convert to float32"):
        softmax(np.ones((3, 3)))
    with pytest.raises(ValueError, match="cannot be named"):
        type("Clash", (type(OP),), {"name": "gemm"})()
    for name, fix in (("opless.py", "OP = "), ("json.py", "rename")):
        (home / name).touch()
        assert run(["tune", "--op", str(home / name)]) == 1
        assert fix in capsys.readouterr().err


def test_tuned_pinned_and_explained_like_a_built_in_op(home, capsys):
    device = working_devices()[0]
    with isaac.record(home / "calls.csv"):
        softmax(np.ones((1000, 300), "f4"))
    line = ["tune", "--op", str(EXAMPLE), "--device", device.id, "--json"]
    assert run([*line, "--budget", "4s"]) == 0
    assert json.loads(capsys.readouterr().out)[0]["rejected"] == {}
    assert run([*line, "--shapes", str(home / "calls.csv")]) == 0
    (pinned,) = json.loads(capsys.readouterr().out)
    script = f"import runpy; runpy.run_path({str(EXAMPLE)!r}, run_name='__main__')"
    printed = python(script, ISAAC_DEVICE=device.id).stdout
    assert "model      tuned" in printed
    assert "overridden by a pin" in printed
    assert f"{pinned['us']:.1f} µs  {pinned['kernel']}" in printed
