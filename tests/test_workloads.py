"""Recording an application's problems, pinning their winners, and moving the results about."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import isaac_py as isaac
from isaac_py.cli import run
from isaac_py.core.archive import write_archive
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.predictor.catalogue import find_model, stored_pins, user_model_path
from isaac_py.predictor.pins import Pin, pin_key, pins_path, write_pins
from isaac_py.runtime.cache import entries, entry_path
from isaac_py.tuning import tasks
from isaac_py.tuning.contest import Contest
from isaac_py.tuning.evaluate import nearest_winners
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.shapes_file import read_shapes, read_workload
from isaac_py.tuning.spelling import shape_of
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job, Timing
from isaac_py.tuning.warm import shape_sources
from tests.support import H100, forget_models, python, working_devices
from tests.toy_op import Double, Toy

pytestmark = pytest.mark.usefixtures("home")

OPS = [find_op(name) for name in OP_NAMES]
SMALL, LARGE = "double flaw=0 run=64", "double flaw=0 run=4096"


def counts(path, ops=OPS, named=False, dtypes=()):
    workload = read_workload(path, ops, named, dtypes)
    return {f"{op.name} {dtype}": dict(calls) for (op, dtype), calls in workload.items()}


@pytest.fixture
def toy():
    """The CLI knows the toy op, with its two sound kernels and one that gives wrong results."""
    job = Job(Toy(), working_devices()[0], "float32")
    with (
        mock.patch("isaac_py.cli.common.find_op", return_value=job.op),
        mock.patch.object(Toy, "kernels", return_value=Double.kernels(*job[1:])[:3]),
    ):
        yield job


@pytest.fixture
def command(capsys):
    def printed(line):
        status = run([*line.split(), "--json"])
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return json.loads(captured.out)

    return printed


@pytest.mark.parametrize("op", OPS, ids=OP_NAMES)
def test_a_problem_is_spelled_as_a_shape_that_gives_it_back(op):
    rng, dtype = np.random.default_rng(0), op.dtypes[0]
    cases = [op.case(op.sample(rng, H100, dtype, False), dtype) for _ in range(300)]
    for case in [*cases, *op.probes(dtype, False)]:
        shape = shape_of(op, case.problem)
        assert pin_key(op.case(shape, dtype).problem) == pin_key(case.problem), shape


def test_record_counts_the_calls_inside_its_block(home):
    a, b = np.ones((20, 30), "f4"), np.ones((40, 30), "f4").T
    isaac.matmul(a, b)
    with isaac.record(path := home / "calls.csv"):
        with ThreadPoolExecutor(4) as pool:
            assert all((c == 30).all() for c in pool.map(lambda _: isaac.matmul(a, b), range(50)))
        isaac.explain(isaac.sum, a)
        planned = isaac.plan(isaac.sum, a, axis=1)
        planned(a)
    isaac.matmul(a, b)
    planned(a)
    expected = {"gemm float32": {"20x40x30nt": 50}, "reduce float32": {"sum:20x30@1": 1}}
    assert counts(path) == expected
    assert read_shapes(path, find_op("reduce")) == [("", "sum:20x30@1")]


def test_processes_share_a_recording_and_a_killed_one_leaves_its_shapes(home):
    code = """
import os, sys, numpy as np, isaac_py as isaac
for _ in range(3):
    isaac.matmul(np.ones((20, 30), "f4"), np.ones((40, 30), "f4").T)
sys.argv[1:] and os._exit(0)
"""
    for arguments in ([], ["killed"]):
        done = python(code, *arguments, ISAAC_RECORD=home / "calls.csv")
        assert done.returncode == 0, done.stderr
    assert counts(home / "calls.csv") == {"gemm float32": {"20x40x30nt": 4}}


def test_record_leaves_other_files_alone(home):
    (path := home / "notes.txt").write_text("mine")
    with pytest.raises(ValueError, match="new file"), isaac.record(path):
        pass
    assert path.read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "dtypes", "expected"),
    [
        ("m,n,k\n1,2,3\n1,2,3", (), {"gemm float32": {"1x2x3": 2}}),
        ("name,m,n,k\na,1,2,3\nTotal,1,2,3", (), {"gemm float32": {"1x2x3": 1}}),
        ("m,n,k\n1,2,3", ["int8"], {"gemm int8": {"1x2x3": 1}}),
        (
            "\ufeffM;N;K;Dtype;Count\r\n1;2;3;Float16;7,0\r\n;;;;",
            (),
            {"gemm float16": {"1x2x3": 7}},
        ),
        (
            "op,dtype,shape\ngemm,int8,1x2x3nt\nreduce,float16,max:9x9@0\nreduce,float32,9",
            ["float16", "int8"],
            {"gemm int8": {"1x2x3nt": 1}, "reduce float16": {"max:9x9@0": 1}},
        ),
    ],
)
def test_workload_files(home, text, dtypes, expected):
    (path := home / "shapes.csv").write_bytes(text.encode())
    assert counts(path, dtypes=dtypes) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("shape\n9x9", "line 2: it names no op"),
        ("op,shape\nconv,9x9", "line 2: unknown op 'conv'"),
        ("op,shape\ngemm,", "line 2: shape is empty"),
        ("m,n,k,dtype\n1,2,3,half", "line 2: gemm has no dtype 'half'"),
        ("m;n;k;count\n1;2;3;1.000", "line 2: count"),
        ("# isaac_py workload format 2\nop,shape\ngemm,1x2x3", "newer format"),
    ],
)
def test_a_bad_workload_file_names_the_cause(home, text, cause):
    (path := home / "shapes.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        counts(path)


def picks(job, *shapes):
    model = find_model(*job)
    return [model.choose(job.op.case(each, job.dtype).problem).kernel.name for each in shapes]


def test_tune_pins_a_files_shapes_and_resumes(home, toy, command):
    (home / "shapes.csv").write_text("n,count\n3000,1\n40000,5\n")
    line = f"tune --op toy --device {toy.device.id} --shapes {home / 'shapes.csv'}"
    first = command(line)
    assert [(each["shape"], each["status"]) for each in first] == [
        ("40000", "pinned"),
        ("3000", "pinned"),
    ]
    assert all(each["us"] <= each["previous_us"] for each in first)
    assert picks(toy, "40000", "3000") == [each["kernel"] for each in first]
    assert {each["kernel"] for each in first} <= {SMALL, LARGE}
    assert {each["status"] for each in command(line)} == {"already pinned"}
    assert not user_model_path(*toy).exists()


def test_a_lenient_contest_times_hopeless_kernels_too(toy):
    def estimates(case, kernels, *_):
        return [(kernel, 1, 1e3 if kernel.name == SMALL else 1e4) for kernel in kernels]

    with Lab(toy.device) as lab, mock.patch.object(tasks, "planned", estimates):
        entered = Double.kernels(*toy[1:])[:2]
        timed = [set(Contest(toy, lab, entered, str, each).heats("3000")) for each in (1, 10)]
    assert timed == [{SMALL}, {SMALL, LARGE}]


def test_a_pin_holds_for_its_own_shape_device_and_template_only(toy):
    write_pins(pins_path(*toy), {"3000": Pin(LARGE, 1, 2.0, toy.op.revisions(), True)})
    assert picks(toy, "3000", "3001") == [LARGE, SMALL]
    assert picks(toy._replace(device=replace(toy.device, units=999)), "3000") == [SMALL]
    forget_models()
    with mock.patch.object(Double, "revision", return_value="edited"):
        assert picks(toy, "3000") == [SMALL]
    forget_models()
    pins_path(*toy).write_text("damaged")
    with pytest.warns(isaac.IsaacWarning, match="pins are left out"):
        assert picks(toy, "3000") == [SMALL]


def test_warm_compiles_what_calls_would(toy, command, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ISAAC_HOME", str(tmp_path_factory.mktemp("cold")))
    write_pins(pins_path(*toy), {"3000": Pin(LARGE, 1, 2.0, toy.op.revisions(), True)})
    line = f"warm --op toy --device {toy.device.id}"
    assert [command(line)["compiled"] for _ in range(2)] == [2, 0]
    needed = {entry_path(each, toy.device) for each in shape_sources(toy, ["3000", "77"])}
    assert len(needed) == 2
    assert needed <= set(entries())


@pytest.mark.parametrize("device", working_devices(), ids=lambda device: device.id)
def test_a_small_call_compiles_nothing_after_warming(device, tmp_path):
    (shapes := tmp_path / "shapes.csv").write_text("op,shape\ngemm,9x8x7nn")
    home = {"ISAAC_HOME": tmp_path / "cold", "ISAAC_DEVICE": device.id}
    assert python("-m", "isaac_py", "warm", "--shapes", shapes, **home).returncode == 0
    warmed = set(tmp_path.glob("cold/cache/*"))
    call = "i.matmul(np.ones((9, 7), 'f4'), np.ones((7, 8), 'f4'))"
    assert python(f"import numpy as np, isaac_py as i; {call}", **home).returncode == 0
    assert set(tmp_path.glob("cold/cache/*")) == warmed


def test_export_then_import_on_another_machine(home, toy, command, tmp_path_factory, monkeypatch):
    model, store = find_model(*toy), TimingStore(toy)
    model.header = {"op": "toy", "dtype": "float32", "revisions": toy.op.revisions()}
    model.save(user_model_path(*toy))
    write_pins(pins_path(*toy), pins := {"3000": Pin(LARGE, 1, 2.0, toy.op.revisions(), True)})
    store.add("2500", False, [SMALL], [Timing(SMALL, 2.0, 1)])
    store.flush()
    assert command(f"export {home / 'small'} --no-timings")[0]["timings"] == 0
    command(f"export {home / 'bundle'}")
    monkeypatch.setenv("ISAAC_HOME", str(tmp_path_factory.mktemp("other")))
    forget_models()
    expected = [{"device": toy.device.key, "models": 1, "pins": 1, "timings": 1}]
    assert [command(f"import {home / 'bundle'}") for _ in range(2)] == [expected] * 2
    assert (find_model(*toy).origin, stored_pins(*toy)) == ("tuned", pins)
    assert TimingStore(toy).rows()["us"].tolist() == [2.0]


@pytest.mark.parametrize("member", ["models/gpu/toy-float32.npz", "models/../stray.pins.npz"])
def test_a_bad_bundle_installs_nothing(home, capsys, member):
    write_pins(home / "pins", {})
    data = np.fromfile(home / "pins", np.uint8)
    write_archive(home / "bundle", "bundle", 1, {}, {"models/gpu/a.pins.npz": data, member: data})
    assert run(["import", str(home / "bundle")]) == 1
    assert "nothing was imported" in capsys.readouterr().err
    assert not list(home.glob("*.npz")) + list(home.glob("models"))


def test_the_nearest_tuned_shape_lends_its_winner(toy):
    times = [("100", SMALL, 1), ("100", LARGE, 2), ("9000", SMALL, 2), ("9000", LARGE, 1)]
    rows = pd.DataFrame(times, columns=["shape", "kernel", "us"]).assign(launches=1)
    nearest = nearest_winners(toy, rows)
    assert [nearest(toy.op.case(n, "float32").problem)[0] for n in ("900", "1000")] == [
        SMALL,
        LARGE,
    ]


def test_evaluate_reports_both_baselines(toy, command):
    store = TimingStore(toy)
    store.add("2500", False, [SMALL], [Timing(SMALL, 2.0, 1)])
    store.flush()
    (result,) = command(f"evaluate --op toy --count 3 --device {toy.device.id}")
    # The untuned model has one kernel, which is also the winner of the one tuned shape.
    assert result["nearest_shape"] == result["geomean"]
    assert result["fixed_kernel"] > 0
