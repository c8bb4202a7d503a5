"""Every OpenCL family in Oclgrind, which sees each access to memory, and always exits 0."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

# Optimising and inlining each make instructions that Oclgrind lacks.
BUILD_OPTIONS = "-DSIMULATED -cl-opt-disable -Dalways_inline="

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs oclgrind")


def simulate(task, folder, *options):
    """What ran, and what Oclgrind found."""
    log = folder / "findings"
    options += "--data-races", "--log", log, "--max-errors", 5, "--build-options", BUILD_OPTIONS
    options += "--compute-units", 4, "--local-mem-size", 256 << 10, "--num-threads", 1
    command = ["oclgrind", *map(str, options), sys.executable, "-m", "tests.simulated", task]
    environment = {**os.environ, "ISAAC_HOME": str(folder)}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, cwd=ROOT)
    assert done.returncode == 0, done.stderr
    return done.stdout, log.read_text()


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_no_family_races_or_strays(kind, tmp_path):
    ran, findings = simulate(kind, tmp_path)
    assert not findings
    assert {line.split()[0] for line in ran.splitlines()} >= {"gemm", "xnor", "reduce"}


def test_a_planted_race_and_a_stray_write_are_found(tmp_path):
    _, findings = simulate("faults", tmp_path, "--uniform-writes")
    assert "data race" in findings
    assert "Invalid write" in findings
