"""The tuner survives bad candidates and interruptions, and its models load or step aside."""

import errno
import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from isaac_py import IsaacWarning
from isaac_py.core.archive import read_archive, write_archive
from isaac_py.ops import find_op
from isaac_py.ops.gemm.op import OP
from isaac_py.predictor.catalogue import find_model, user_model_path
from isaac_py.predictor.features import KernelSet
from isaac_py.predictor.model import FORMAT, Model
from isaac_py.tuning.fit import fit
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.learn import learn_model
from isaac_py.tuning.portfolio import cost_table
from isaac_py.tuning.sampling import is_held_out, sample_shapes
from isaac_py.tuning.search import measure
from isaac_py.tuning.store import TimingStore, timings_folder
from isaac_py.tuning.tasks import Job, Timing, planned
from isaac_py.tuning.worker import Worker, WorkerError
from tests.support import H100, ROOT, forget_models, has_subnormals, python, working_devices
from tests.toy_op import FLAWS, TEMPLATE, Toy

pytestmark = pytest.mark.usefixtures("home")


def test_bad_candidates_are_recorded_and_the_tune_goes_on():
    job = Job(Toy(), working_devices()[0], "float32")
    shapes = [str(size) for size in range(2000, 2012)]
    with (
        Lab(job.device, run_timeout_s=6) as lab,
        mock.patch("isaac_py.tuning.agenda.sample_shapes", return_value=shapes),
    ):
        measure(job, lab, TimingStore(job), 600, lambda message: None)
    store = TimingStore(job)
    why = {FLAWS[int(name.split()[1][5:])]: reason for name, reason in store.rejected.items()}
    assert set(why) == set(FLAWS[1:])
    assert "wrong" in why["skips"]
    assert "outside its output" in why["strays"]
    assert "no answer" in why["hangs"]
    assert set(store.rows()["kernel"]) == {"double flaw=0 run=64", "double flaw=0 run=4096"}


def test_a_compile_that_overruns_is_recorded(tmp_path, monkeypatch):
    monkeypatch.setenv("ISAAC_HOME", str(tmp_path / "cold"))
    job = Job(Toy(), working_devices()[0], "float32")
    with (
        Lab(job.device, compile_timeout_s=0) as lab,
        mock.patch.object(Toy, "kernels", return_value=job.op.starters(*job[1:])),
    ):
        measure(job, lab, store := TimingStore(job), 600, lambda message: None)
    assert store.rejected == {"double flaw=0 run=64": f"{TEMPLATE}: no answer in 0 s"}


def test_a_worker_that_overruns_is_replaced():
    worker = Worker()
    first = worker.call(60, os.getpid)
    with pytest.raises(WorkerError, match="no answer"):
        worker.call(0.2, time.sleep, 600)
    assert worker.call(60, os.getpid) != first
    worker.stop()


def test_tune_killed_and_resumed_then_served_in_a_new_process(home):
    device = working_devices()[0]
    job, target = Job(OP, device, "float32"), ["--device", device.id, "--dtype", "float32"]
    command = ["isaac_py", "tune", "--op", "gemm", *target, "--json", "--budget"]
    tuner = subprocess.Popen([sys.executable, "-m", *command, "30s"], cwd=ROOT)
    while not len(TimingStore(job).rows()) and tuner.poll() is None:
        time.sleep(0.5)
    tuner.send_signal(signal.SIGKILL)
    tuner.wait()
    before = TimingStore(job).rows()
    assert len(before)
    assert not user_model_path(*job).exists()

    done = python("-m", *command, "10s")
    assert done.returncode == 0, done.stderr
    assert 0 < json.loads(done.stdout)[0]["share_of_best"] <= 1
    after = TimingStore(job).rows()
    assert len(after) > len(before) == len(before.merge(after, on=["shape", "kernel", "us"]))
    assert len(list(timings_folder(job).glob("*.npz"))) == 1
    serve = """
import numpy as np, isaac_py as isaac
a, b = np.ones((123, 457), "f4"), np.ones((457, 89), "f4")
assert (isaac.matmul(a, b) == 457).all()
print(isaac.explain(isaac.matmul, a, b).model)
"""
    assert python(serve, ISAAC_DEVICE=device.id).stdout.startswith("tuned")


def test_ctrl_c_keeps_the_timings_and_the_old_model():
    job = Job(find_op("elementwise"), working_devices()[0], "float32")
    (path := user_model_path(*job)).parent.mkdir(parents=True)
    old = Model.analytical(*job)
    old.header = {"op": "elementwise", "dtype": "float32", "revisions": job.op.revisions()}
    old.save(path)
    before = path.read_bytes()
    # A test runner in the background hands down a SIGINT that is ignored.
    code = "import signal, isaac_py.cli\nsignal.signal(signal.SIGINT, signal.default_int_handler)"
    code += "\nisaac_py.cli.main()"
    command = f"tune --op elementwise --dtype float32 --device {job.device.id}".split()
    tuner = subprocess.Popen(
        [sys.executable, "-c", code, *command, "--budget", "20s"],
        cwd=ROOT,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    while not (stored := len(TimingStore(job).rows())) and tuner.poll() is None:
        time.sleep(0.2)
    os.killpg(tuner.pid, signal.SIGINT)  # as a terminal does
    assert "Traceback" not in tuner.communicate(timeout=60)[1]
    assert tuner.returncode == 130
    assert len(TimingStore(job).rows()) >= stored > 0
    assert path.read_bytes() == before


JOB = Job(OP, replace(H100, name="Posed GPU", arch=75), "float32")


def invented_timings(shapes=300):
    """Each kernel's time is its analytical estimate, tripled on every other layout."""
    kernels, rows = OP.starters(*JOB[1:])[:8], []
    for _, shape in zip(range(shapes), sample_shapes(JOB, False, [0]), strict=False):
        case = OP.case(shape, JOB.dtype)
        for index, (kernel, _, estimate) in enumerate(planned(case, kernels)):
            slow = index % 2 == case.problem.a_k_major
            rows.append((shape, False, kernel.name, estimate * (3 if slow else 1), 1))
    return pd.DataFrame(rows, columns=["shape", "narrow", "kernel", "us", "launches"])


def steps(count):
    return mock.patch("isaac_py.tuning.learn._MAX_STEPS", count)


@pytest.fixture(scope="module")
def fitted():
    with steps(1200):
        return fit(JOB, invented_timings(), None, 600)


def test_the_fit_learns_what_the_estimate_cannot_know(fitted):
    assert fitted.header["score"]["share_of_best"] > 0.95
    assert fitted.header["score"]["gain_over_single"] > 1.3


def test_a_fit_learns_from_its_twins_timings_and_is_scored_on_its_own():
    rows = invented_timings()
    held_out = rows["shape"].map(is_held_out)
    own = rows[held_out | rows["shape"].isin(rows["shape"].unique()[:3])]
    twins = rows.assign(us=rows["us"].mask(held_out, 1e4 / rows["us"]))
    with steps(1200):
        alone, helped = (fit(JOB, own, None, 600, each).header["score"] for each in (None, twins))
    assert helped["share_of_best"] > 0.95 > alone["share_of_best"]
    assert helped["shapes"] == alone["shapes"]


def test_a_fit_leaves_no_subnormal_weights_to_slow_each_choice():
    with (
        steps(300),
        mock.patch.multiple("isaac_py.tuning.train", _DECAY_SHAPES=1e4, _MOST_DECAY=100.0),
    ):
        learnt = learn_model(JOB, table := cost_table(invented_timings(12)), table, None, 1e18)
    assert not has_subnormals(learnt.network)


def test_shapes_that_a_resumed_tune_has_not_finished_are_not_scored():
    rows = invented_timings()
    unfinished = rows["shape"].isin(rows["shape"].unique()[150:])
    rows = rows[~unfinished | rows["kernel"].isin(rows["kernel"].unique()[:2])]
    with steps(1):
        score = fit(JOB, rows, None, 600).header["score"]
    assert score["shapes"] == sum(map(is_held_out, rows["shape"].unique()[:150])) // 2


def test_a_fit_on_few_shapes_keeps_starters_that_won_none_of_them():
    rows = invented_timings(60)
    rows.loc[rows["kernel"] == (loser := rows["kernel"].unique()[3]), "us"] *= 100
    with steps(200):
        assert loser in [kernel.name for kernel in fit(JOB, rows, None, 600).kernels]


def test_a_worse_fit_keeps_the_previous_predictions(fitted):
    rows = invented_timings()
    misleading = ~rows["shape"].map(is_held_out)
    rows.loc[misleading, "us"] = 1e4 / rows["us"][misleading]
    with steps(200):
        hasty = fit(JOB, rows, fitted, 600)
    assert hasty.header["kept_previous"]
    assert hasty.network is fitted.network


def test_a_few_untimed_picks_do_not_keep_a_worse_model(fitted):
    rows, kernels = invented_timings(600), OP.starters(*JOB[1:])[:8]
    picks = {
        s: fitted.choose(OP.case(s, JOB.dtype).problem).kernel.name for s in set(rows["shape"])
    }
    held_out = sorted(filter(is_held_out, picks))
    picked = rows["kernel"] == rows["shape"].map(picks)
    best = rows.groupby("shape")["us"].transform("min")
    behind = rows.index.isin(rows[~picked].groupby("shape").tail(1).index)
    # Most kernels are close, one is far behind, and a few of the new picks were never timed.
    rows["us"] = best * np.where(picked, 1, np.where(behind, 4, 1.03))
    rows["us"] = rows["us"].mask(picked & rows["shape"].isin(held_out[::25]))
    with mock.patch("isaac_py.tuning.fit.learn_model", return_value=replace(fitted)):
        model = fit(JOB, rows, Model(kernels[:1], None, kernels[0]), 600)
    assert model.network is fitted.network


@pytest.mark.parametrize("had_its_chance", [True, False])
def test_an_untimed_model_is_replaced_only_if_it_had_its_chance(had_its_chance):
    rows, kernel = invented_timings(60), OP.starters(*JOB[1:])[0]
    own = rows["kernel"] == kernel.name
    rows = rows.assign(us=rows["us"].mask(own)) if had_its_chance else rows[~own]
    with steps(200):
        model = fit(JOB, rows, Model([kernel], None, kernel), 600)
    assert model.header["kept_previous"] != had_its_chance


def test_units_with_no_say_are_pruned_for_speed_and_learn_again_in_the_next_fit(fitted):
    network = fitted.network._replace(second_weights=fitted.network.second_weights.copy())
    network.second_weights[:40] = 0
    assert len(network.pruned().second_weights) <= len(network.second_weights) - 40
    table = KernelSet(fitted.kernels).features(OP.case("300x200x100", "float32").problem).table
    assert network.pruned().predictor()(table) == pytest.approx(
        network.predictor()(table), abs=0.02
    )
    start, times = replace(fitted, network=network, header={}), cost_table(invented_timings(60))
    with steps(200):
        assert learn_model(JOB, times, times, start, 1e18).network.live_units()[0][:40].all()


def rewrite(path, **changes):
    header, arrays = read_archive(path, "model", FORMAT)
    write_archive(path, "model", FORMAT, header | changes, arrays)


def test_a_model_outlives_edits(fitted):
    fitted.save(path := user_model_path(*JOB))
    problem = OP.case("300x200x100", "float32").problem
    assert find_model(*JOB).choose(problem) == fitted.choose(problem)
    assert not find_model(*JOB).stale
    rewrite(path, kernels=["gone tile=1", *(kernel.name for kernel in fitted.kernels[1:])])
    forget_models()
    assert find_model(*JOB).stale
    assert set(find_model(*JOB).kernels) == {*fitted.kernels[1:], *OP.starters(*JOB[1:])}


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:-200]),
        lambda path: path.write_text("not a model"),
        lambda path: np.savez(path, header=np.array([print], object)),
        lambda path: rewrite(path, format=99),
        lambda path: rewrite(path, dtype="float64"),
        lambda path: rewrite(path, kernels=[1]),
    ],
)
def test_a_damaged_model_gives_one_warning_and_the_next_serves(fitted, damage):
    fitted.save(path := user_model_path(*JOB))
    damage(path)
    with pytest.warns(IsaacWarning, match=path.name) as warned:
        origins = {find_model(*JOB).origin for _ in range(3)}
    assert (len(warned), origins) == (1, {"nearest"})


def test_a_full_disk_keeps_the_old_model_and_timings(fitted):
    fitted.save(path := user_model_path(*JOB))
    store, name, before = TimingStore(JOB), fitted.kernels[0].name, path.read_bytes()
    store.add("8x8x8nn", False, [name], [Timing(name, 2.0, 1)])
    store.flush()
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        for write in (store.compact, lambda: fitted.save(path)):
            with pytest.raises(OSError, match="No space"):
                write()
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    assert TimingStore(JOB).rows()["us"].tolist() == [2.0]


def test_editing_a_template_outdates_only_its_family():
    store, kernels = TimingStore(JOB), {k.family: k for k in OP.starters(*JOB[1:])}
    names = [kernel.name for kernel in kernels.values()]
    store.add("8x8x8nn", False, names, [Timing(name, 2.0, 1) for name in names])
    store.flush()
    with mock.patch.object(type(kernels["tiled"]), "revision", return_value="edited"):
        assert TimingStore(JOB).rows()["kernel"].tolist() == [kernels["direct"].name]
