"""Several devices share one tune, on this machine or in a Dask cluster."""

import json
import os
import threading
from dataclasses import replace
from unittest import mock

import pytest

from isaac_py import DeviceError, IsaacWarning
from isaac_py.cli import run
from isaac_py.tuning.cluster import cluster_stations
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.search import measure
from isaac_py.tuning.station import Station, StationLostError, local_stations
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job, Timing
from tests.support import H100, working_devices
from tests.toy_op import Double, Toy

pytestmark = pytest.mark.usefixtures("home")

SHAPES = [str(size) for size in range(2000, 2012)]
KERNEL = "double flaw=0 run=64"


def test_only_identical_working_gpus_join():
    twin, broken = replace(H100, index=1), replace(H100, index=2)
    listed = [H100, twin, broken, replace(H100, index=3, units=114)]
    with (
        mock.patch("isaac_py.tuning.station.survey", return_value=listed),
        mock.patch("isaac_py.tuning.station.fault_of", {broken: "busy"}.get),
    ):
        assert [station.device for station in local_stations(H100)] == [H100, twin]


class Posed(Station):
    """Answers with its own index, and is lost after so many calls."""

    def __init__(self, index, calls, meeting=None):
        super().__init__(replace(H100, index=index))
        self.calls, self.meeting = calls, meeting

    def call(self, timeout_s, task, job, *arguments):
        self.calls -= 1
        if self.calls < 0:
            raise StationLostError("a station was lost")
        if self.meeting:
            self.meeting.wait(30)
        return [Timing(KERNEL, job.device.index, 1)]


def indices(stations):
    job = Job(Toy(), H100, "float32")
    with Lab(H100, stations=stations) as lab:
        timed = lab.share(lambda shape: lab.time(job, shape, [KERNEL], pytest.fail), SHAPES)
        return {shape: timing.microseconds for shape, (timing,) in timed}


def test_stations_work_at_once_each_on_its_own_device():
    meeting = threading.Barrier(2)
    found = indices([Posed(0, 99, meeting), Posed(1, 99, meeting)])
    assert (sorted(found), sorted(found.values())) == (SHAPES, [0] * 6 + [1] * 6)


def test_a_lost_stations_work_passes_to_the_rest():
    with pytest.warns(IsaacWarning, match="lost"):
        assert indices([Posed(0, 0), Posed(1, 99)]) == dict.fromkeys(SHAPES, 1)
    with pytest.warns(IsaacWarning, match="lost"), pytest.raises(DeviceError, match="every worker"):
        indices([Posed(0, 1), Posed(1, 2)])


def test_a_dask_cluster_tunes_and_survives_a_lost_worker(home, monkeypatch, capsys):
    distributed = pytest.importorskip("distributed")
    job = Job(Toy(), working_devices()[0], "float32")
    monkeypatch.setenv("ISAAC_DEVICE", job.device.id)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        mock.patch("isaac_py.cli.common.find_op", return_value=job.op),
        mock.patch.object(Toy, "kernels", return_value=Double.kernels(*job[1:])[:3]),
        mock.patch("isaac_py.tuning.agenda.sample_shapes", return_value=SHAPES),
    ):
        address = cluster.scheduler_address
        (home / "shapes.csv").write_text("n\n3000\n4000\n5000")
        line = f"tune --op toy --shapes {home / 'shapes.csv'} --scheduler {address} --json"
        assert run(line.split()) == 0
        assert [each["status"] for each in json.loads(capsys.readouterr().out)] == ["pinned"] * 3

        with (
            cluster_stations(address, [job]) as stations,
            Lab(job.device, stations=stations) as lab,
        ):
            assert len(stations) == 2
            os.kill(stations[0].call(60, os.getppid), 9)
            with pytest.warns(IsaacWarning, match="was lost"):
                measure(job, lab, TimingStore(job), 600, lambda message: None)
        store = TimingStore(job)
        assert list(store.rejected) == ["double flaw=1 run=64"]
        assert len(store.rows()) == 2 * len(SHAPES)

        unlike = job._replace(device=replace(job.device, units=999))
        with (
            pytest.warns(IsaacWarning, match="left out: its device is"),
            pytest.raises(DeviceError, match="no worker has"),
            cluster_stations(address, [unlike]),
        ):
            pass
