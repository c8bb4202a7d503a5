"""Guided measurement, on a simulated GPU whose true times the analytical estimate gets wrong."""

import math
import threading
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from isaac_py.core.family import Tiling
from isaac_py.predictor.catalogue import find_model, user_model_path
from isaac_py.tuning import tasks
from isaac_py.tuning.fit import fit, geomean
from isaac_py.tuning.guide import Guide
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.sampling import is_held_out
from isaac_py.tuning.search import measure
from isaac_py.tuning.station import Station
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Entry, Job, Timing
from isaac_py.tuning.tune import measure_jobs
from tests.support import H100, forget_models
from tests.toy_op import Double, Toy

pytestmark = pytest.mark.usefixtures("home")


class Even(Double):
    family = "even"

    @classmethod
    def space(cls, device, dtype):
        return {"flaw": [0], "run": [round(64 * 1.1**power) for power in range(60)]}

    def valid(self):
        return True

    def tiling(self):
        return Tiling((self.run, 1), self.run, 40 * self.run, 0)


class Odd(Even):
    family = "odd"


class Wide(Toy):
    families = (Even, Odd)


JOB = Job(Wide(), H100, "float32")
NAMES = [kernel.name for kernel in JOB.op.kernels(H100, "float32")]
SHAPES = list(dict.fromkeys(map(str, np.random.default_rng(0).integers(2000, 50000, 300))))


def true_us(shape, name):
    """The best run is an eighth of the size, and the best family is named after its parity."""
    off = np.log(8 * int(name.rpartition("=")[2]) / int(shape))
    return (3 + off**2) * (1 if name.startswith(("even", "odd")[int(shape) % 2]) else 1.4)


def share_of_best(shape, names):
    return min(true_us(shape, each) for each in NAMES) / min(true_us(shape, each) for each in names)


class Simulated(Station):
    def __init__(self):
        super().__init__(H100)
        self.timed, self.has_timed = [], threading.Event()

    def call(self, timeout_s, task, job, *arguments):
        if task is not tasks.time_kernels:
            return None
        shape, entries = arguments[:2]
        self.timed += [(shape, each.kernel) for each in entries]
        self.has_timed.set()
        return [Timing(each.kernel, true_us(shape, each.kernel), 1) for each in entries]


def learn_fully(guide, seconds, learn=Guide.learn):
    """So that what is learnt does not depend on the speed of this machine."""
    learn(guide, math.inf)
    return False


@contextmanager
def simulated_lab(station, shapes=SHAPES, compile_source=lambda source: None):
    compiler = mock.Mock(call=lambda timeout_s, task, source, device: compile_source(source))
    with (
        mock.patch("isaac_py.tuning.compilers.Worker", return_value=compiler),
        mock.patch("isaac_py.tuning.compilers.entry_path", return_value=mock.Mock(exists=bool)),
        mock.patch("isaac_py.tuning.compilers._QUEUED_FOR_EACH", 100),
        mock.patch("isaac_py.tuning.agenda.sample_shapes", return_value=shapes),
        mock.patch("isaac_py.tuning.guide._STEPS_A_SHAPE", 3),
        mock.patch("isaac_py.tuning.search._QUEUED_ON_A_GPU", 4),
        mock.patch("isaac_py.tuning.guide.Guide.learn", learn_fully),
        Lab(H100, stations=[station]) as lab,
    ):
        yield lab


def measured(shapes=SHAPES):
    """What one run times."""
    with simulated_lab(station := Simulated(), shapes) as lab:
        measure(JOB, lab, TimingStore(JOB), 1e4, str)
    return station.timed


def test_a_fraction_of_the_timings_finds_the_winners_and_teaches_a_model():
    timed = measured()
    assert len(timed) == len(set(timed)) < len(SHAPES) * len(NAMES) / 3
    late = SHAPES[150:]
    assert geomean([share_of_best(s, [k for at, k in timed if at == s]) for s in late]) > 0.995
    model = fit(JOB, TimingStore(JOB).rows(), find_model(*JOB), 600)
    fresh = [str(size) for size in range(2501, 50000, 1001)]
    picks = {s: model.choose(JOB.op.case(s, JOB.dtype).problem).kernel.name for s in fresh}
    assert geomean([share_of_best(shape, [pick]) for shape, pick in picks.items()]) > 0.98


def test_a_second_run_times_only_new_shapes_and_an_edited_family():
    shapes = [shape for shape in SHAPES if not is_held_out(shape)][:40]
    first = measured(shapes[:30])
    assert {shape for shape, _ in first} == set(shapes[:30])
    second = measured(shapes)
    assert not set(first) & set(second)
    assert {shape for shape, _ in second} >= set(shapes[30:])
    with mock.patch.object(Odd, "revision", return_value="edited"):
        again = measured(shapes)
    never_timed = set(NAMES) - {name for _, name in first + second}
    assert {name.split()[0] for _, name in again if name not in never_timed} == {"odd"}


def test_a_gpu_times_while_kernels_still_compile():
    station, waited = Simulated(), []

    def compile_source(source):
        if source.constants["run"] == max(Even.space(H100, "float32")["run"]):
            waited.append(station.has_timed.wait(60))

    with simulated_lab(station, SHAPES[:12], compile_source) as lab:
        (store,) = measure_jobs([JOB], lab, 1e18, str)
    assert waited == [True]
    assert set(store.rows()["shape"]) == set(SHAPES[:12])


def test_a_new_device_starts_from_the_nearest_model_and_drops_its_faulty_kernels(tmp_path):
    measured(SHAPES[:150])
    fit(JOB, TimingStore(JOB).rows(), None, 600).save(tmp_path / "h100" / "toy-float32.npz")
    new = JOB._replace(device=replace(H100, name="Unlisted"))
    forget_models()
    with mock.patch("isaac_py.predictor.catalogue.SHIPPED_MODELS", tmp_path):
        nearest = find_model(*new)
        with simulated_lab(station := Simulated(), SHAPES[150:166]) as lab:
            measure(new, lab, store := TimingStore(new), 1e4, str)
    assert (nearest.origin, user_model_path(*new).exists()) == ("nearest", False)
    faulty = Counter(name for _, name in station.timed if name != NAMES[0]).most_common(1)[0][0]
    store.reject(faulty, "it is wrong")
    model = fit(new, store.rows(), nearest.without(store.rejected), 600)
    assert faulty not in [kernel.name for kernel in model.kernels]
    picks = {s: model.choose(JOB.op.case(s, JOB.dtype).problem).kernel.name for s in SHAPES[200:]}
    assert geomean([share_of_best(shape, [pick]) for shape, pick in picks.items()]) > 0.97


def test_close_front_runners_are_timed_again_in_the_other_order():
    timer = mock.Mock()
    timer.time.side_effect = [[4.0, 9.0, 4.1], [4.1, 6.25]]
    entries = [Entry(name, 1, 1.0) for name in NAMES[:3]]
    with mock.patch.object(tasks, "_timer", return_value=timer):
        timings = tasks.time_kernels(JOB, "3000", entries, 1, True)
    assert [each.microseconds for each in timings] == pytest.approx([5.0, 9.0, 4.1])
