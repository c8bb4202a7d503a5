"""The `isaac` command, and the files of shapes that it reads."""

import json
from unittest import mock

import pytest

from isaac_py.bench.runner import find_benchmark
from isaac_py.cli import run
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.ops.gemm.op import OP
from isaac_py.tuning.shapes_file import read_shapes
from tests.support import working_devices
from tests.toy_op import Double, Toy

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def isaac(capsys):
    def command(line):
        status = run(line.split())
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return json.loads(captured.out) if "--json" in line else captured.out

    return command


def test_devices(isaac):
    usable = {each["id"]: each for each in isaac("devices --json") if not each["unusable"]}
    assert "gemm float32" in usable[working_devices()[0].id]["models"]
    assert working_devices()[0].id in isaac("devices")


def test_explain(isaac):
    assert isaac("explain gemm 100x200x300nt --json")["kernel"] in isaac(
        "explain gemm 100x200x300nt"
    )
    assert "KERNEL(" in isaac("explain gemm 4x10x20x30 --dtype float16 --source")


def test_bench_shows_a_peer_and_the_roofline(isaac):
    (result,) = isaac("bench gemm --shape 200x150x100tn --json")
    assert result["ratios"]
    assert min(*result["device_us"].values(), *result["call_us"].values(), result["floor_us"]) > 0
    assert "of roofline" in isaac("bench gemm --shape 2x30x40x50 --dtype bfloat16")


def test_bench_times_no_wrong_result(capsys):
    with mock.patch("isaac_py.bench.gemm.matmul", lambda a, b: a @ b + 1):
        assert run(["bench", "gemm", "--shape", "20x30x40"]) == 1
    assert "wrong result" in capsys.readouterr().err


def test_evaluate(isaac):
    sound = Double.kernels(working_devices()[0], "float32")[:2]
    with (
        mock.patch("isaac_py.cli.common.find_op", return_value=Toy()),
        mock.patch.object(Toy, "kernels", return_value=sound),
    ):
        (result,) = isaac(f"evaluate --op toy --count 5 --device {sound[0].device.id} --json")
    assert (result["op"], result["shapes"], result["kernels"]) == ("toy", 5, 2)
    assert 0 < result["worst"] <= min(result["p5"], result["geomean"])


def test_cache(isaac, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ISAAC_HOME", str(home := tmp_path_factory.mktemp("home")))
    (home / "cache").mkdir()
    (home / "cache" / "a.bin").write_bytes(bytes(10))
    assert isaac("cache --json")["bytes"] == 10
    assert isaac("cache --clear --json")["kernels"] == 0


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("bench gemmm", "choose from gemm"),
        ("bench gemm --shape 5x5", "MxNxK"),
        ("bench gemm --shape 5x0x5", "positive"),
        ("bench gemm --dtype half", "float16"),
        ("bench gemm --suite nope", "gemm_isaac"),
        ("bench gemm --shapes missing.csv", "missing.csv"),
        ("bench gemm --library jax", "choose from"),
        ("tune --budget soon", "90s"),
        ("tune --device tpu", "cuda:0"),
        ("tune --device opencl:99", "isaac devices"),
        ("tune --dtype complex64", "float32"),
        ("evaluate --count 0", "--count"),
        ("tune --bogus", "--help"),
    ],
)
def test_mistakes_get_one_line_that_names_the_fix(capsys, line, fix):
    assert run(line.split()) in (1, 2)
    (message,) = capsys.readouterr().err.splitlines()
    assert fix in message


@pytest.mark.parametrize("op", [find_op(name) for name in OP_NAMES], ids=OP_NAMES)
def test_built_in_suites_parse(op):
    assert all(read_shapes(path, op) for path in find_benchmark(op).suites().values())


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,layout\n1,2,3,nt\n40,50,60,nn\n",
        "\ufeffM;N;K;Layout\r\n1;2;3;NT\r\n;;;\r\n\r\n40;50;60;nn\r\n",
        'My shapes\n\nlayout\t k\tm\tn\tnote\nnt\t3.0\t"1"\t2\nnn\t60\t40\t50\tbig',
    ],
)
def test_shapes_files_as_people_save_them(tmp_path, text):
    (path := tmp_path / "shapes.csv").write_bytes(text.encode())
    assert [shape for _, shape in read_shapes(path, OP)] == ["1x2x3nt", "40x50x60nn"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"m,n,k\n1,2,3\n\n4,,6", "line 4: n is empty"),
        (b"m;n;k\n1.000;2;3", "line 2"),
        (b"m,n,k\n1,024,2,3", "line 2: it has more cells"),
        (b"m,n,k,layout\n1,2,3,0", "line 2: layout is '0'"),
        (b"1,2,3", "no header"),
        (b"m,n,k\n", "no shapes"),
        ("m,n,k".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_shapes_file_names_the_cause(tmp_path, data, cause):
    (path := tmp_path / "shapes.csv").write_bytes(data)
    with pytest.raises(ValueError, match=cause):
        read_shapes(path, OP)
