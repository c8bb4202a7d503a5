"""Maintains models/. Neither command needs the device.

add NAME KEY   copy this user's models and timings for the device folder KEY into models/NAME
refit NAME     fit models/NAME again from its timings, keeping any model that the fit cannot beat
"""

import argparse
import shutil
from typing import Any

from isaac_py.core.device import Device
from isaac_py.core.paths import SHIPPED_MODELS, user_folder
from isaac_py.ops import find_op
from isaac_py.predictor.model import Model
from isaac_py.tuning.fit import fit
from isaac_py.tuning.store import TimingStore, current_rows, read_timings, write_timings
from isaac_py.tuning.tasks import Job

FIT_SECONDS = 120


def job_of(header: dict[str, Any]) -> Job:
    return Job(find_op(header["op"]), Device(**header["device"]), header["dtype"])


def add(name: str, key: str) -> None:
    for folder in sorted((user_folder("timings") / key).iterdir()):
        header, _ = read_timings(max(folder.glob("*.npz")))
        job, file = job_of(header), f"{folder.name}.npz"
        write_timings(SHIPPED_MODELS / name / "timings" / file, job, TimingStore(job).rows(), {})
        if (model := user_folder("models") / key / file).exists():
            shutil.copyfile(model, SHIPPED_MODELS / name / file)


def refit(name: str, pattern: str) -> None:
    for timings in sorted((SHIPPED_MODELS / name / "timings").glob(f"{pattern}.npz")):
        header, rows = read_timings(timings)
        job, path = job_of(header), SHIPPED_MODELS / name / timings.name
        rows = current_rows(job, rows, set(header["rejected"]))
        incumbent = Model.load(path, *job, "shipped") if path.exists() else None
        model = fit(job, rows, incumbent or Model.analytical(*job), FIT_SECONDS)
        model.save(path)
        print(job, len(model.kernels), "kernels", model.header["score"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("command", choices=["add", "refit"])
    parser.add_argument("name")
    parser.add_argument("key", nargs="?", default="*", help="for refit, a pattern such as gemm-*")
    arguments = parser.parse_args()
    {"add": add, "refit": refit}[arguments.command](arguments.name, arguments.key)
