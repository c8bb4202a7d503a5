"""Files of every format that was ever written still load, and oversized ones are refused."""

from pathlib import Path

import numpy as np
import pytest

from isaac_py import IsaacWarning
from isaac_py.core.archive import MAX_MEGABYTES, read_archive, write_archive
from isaac_py.ops.gemm.op import OP
from isaac_py.predictor import model, pins
from isaac_py.tuning import shapes_file, store
from isaac_py.tuning.tasks import Job
from tests.support import H100
from tests.toy_op import Toy

FIXTURES = Path(__file__).with_name("fixtures")
JOB = Job(Toy(), H100, "float32")
SMALL, LARGE = "double flaw=0 run=64", "double flaw=0 run=4096"


@pytest.mark.parametrize("version", range(1, model.FORMAT + 1))
def test_models_of_every_format_predict_the_times_that_they_learnt(version):
    loaded = model.Model.load(FIXTURES / f"model_v{version}.npz", *JOB, "tuned")
    for shape, kernel, microseconds in (("4000", SMALL, 3.0), ("40000", LARGE, 6.0)):
        choice = loaded.choose(JOB.op.case(shape, JOB.dtype).problem)
        assert (choice.kernel.name, choice.predicted_us) == (
            kernel,
            pytest.approx(microseconds, 0.1),
        )


@pytest.mark.parametrize("version", range(1, store.FORMAT + 1))
def test_timings_of_every_format_load(version):
    header, rows = store.read_timings(FIXTURES / f"timings_v{version}.npz")
    assert header["rejected"] == {"double flaw=1 run=64": ["r", "it is wrong"]}
    assert rows.iloc[0].tolist() == ["2000", False, SMALL, "r", 2.5, 1]


@pytest.mark.parametrize("version", range(1, pins.FORMAT + 1))
def test_pins_of_every_format_load(version):
    found = pins.read_pins(FIXTURES / f"pins_v{version}.npz")
    assert found == {"3000": (LARGE, 1, 2.0, {"double": "r"}, True)}


@pytest.mark.usefixtures("home")
@pytest.mark.parametrize(
    "damage", [{"us": np.zeros(4)}, {"us": np.ones(3)}, {"kernel": np.arange(4)}, {"us": ["x"] * 4}]
)
def test_damaged_timings_are_left_out_with_a_warning(damage):
    header, arrays = read_archive(FIXTURES / "timings_v1.npz", "timings", 1)
    write_archive(store.timings_folder(JOB) / "odd.npz", "timings", 1, header, arrays | damage)
    with pytest.warns(IsaacWarning, match="odd.npz"):
        assert store.TimingStore(JOB).rejected == {}


def test_an_exponent_is_read_only_where_it_hides_no_digit(tmp_path):
    (path := tmp_path / "shapes.csv").write_text("m,n,k\n1.6E+01,1.0240e3,2.000e+03\n7e+00,1,1")
    assert shapes_file.read_shapes(path, OP) == [("", "16x1024x2000"), ("", "7x1x1")]
    for unclear in ("1.05E+06", "1.65E+01", "3e+03", "16e+01"):
        path.write_text(f"m,n,k\n{unclear},2,3")
        with pytest.raises(ValueError, match="line 2"):
            shapes_file.read_shapes(path, OP)


def test_oversized_models_are_refused_unread(tmp_path):
    header, arrays = read_archive(FIXTURES / "model_v2.npz", "model", 2)
    path, limit = tmp_path / "big.npz", MAX_MEGABYTES["model"] << 20
    for why, more_header, more_arrays in (
        ("unpacks to more than 16 MB", {}, {"padding": np.zeros(limit, np.uint8)}),
        ("more than 4096 kernels", {"kernels": [SMALL] * 4097}, {}),
    ):
        write_archive(path, "model", 2, header | more_header, arrays | more_arrays)
        with pytest.raises(ValueError, match=why):
            model.Model.load(path, *JOB, "tuned")
    path.write_bytes(bytes(limit + 1))
    with pytest.raises(ValueError, match="larger than 16 MB"):
        model.Model.load(path, *JOB, "tuned")


@pytest.mark.parametrize(
    ("unit", "count", "why"),
    [
        (" ", shapes_file.MAX_BYTES, "larger than 16 MB"),
        ("\n1,2,3", shapes_file.MAX_LINES, "more than 200,000 lines"),
        (",x", shapes_file.MAX_COLUMNS, "more than 256 columns"),
    ],
)
def test_oversized_shapes_files_are_refused(tmp_path, unit, count, why):
    (path := tmp_path / "shapes.csv").write_text("m,n,k" + unit * count)
    with pytest.raises(ValueError, match=why):
        shapes_file.read_shapes(path, OP)
