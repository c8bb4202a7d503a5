"""Maintains models/. Neither command needs the device.

add NAME KEY          copy this user's models and timings of the device folder KEY to models/NAME.
                      Timings that are there already stay, unless their kernels have changed.
refit NAME [PATTERN]  fit models/NAME again from its timings, keeping any model that is not beaten
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd

from isaac_py.core.device import Device
from isaac_py.core.paths import SHIPPED_MODELS, user_folder
from isaac_py.ops import find_op
from isaac_py.predictor.model import Model
from isaac_py.tuning.fit import fit
from isaac_py.tuning.store import (
    TimingStore,
    current_rows,
    read_timings,
    shipped_rows,
    write_timings,
)
from isaac_py.tuning.tasks import Job

FIT_SECONDS = 120


def job_of(timings: Path) -> Job:
    header, _ = read_timings(timings)
    return Job(find_op(header["op"]), Device(**header["device"]), header["dtype"])


def add(name: str, key: str) -> None:
    for model in sorted((user_folder("models") / key).glob("*[0-9].npz")):
        job = job_of(max((user_folder("timings") / key / model.stem).glob("*.npz")))
        store = TimingStore(job)
        rows = pd.concat([shipped_rows(job, name), store.rows()])
        rows = rows.drop_duplicates(["shape", "kernel"], keep="last")
        timings = SHIPPED_MODELS / name / "timings" / model.name
        write_timings(timings, job, current_rows(job, rows, set(store.rejected)), {})
        shutil.copyfile(model, SHIPPED_MODELS / name / model.name)


def refit(name: str, pattern: str) -> None:
    for timings in sorted((SHIPPED_MODELS / name / "timings").glob(f"{pattern}.npz")):
        job, path = job_of(timings), SHIPPED_MODELS / name / timings.name
        incumbent = Model.load(path, *job, "tuned") if path.exists() else None
        rows, twin_rows = shipped_rows(job, name), job.twin and shipped_rows(job.twin, name)
        model = fit(job, rows, incumbent or Model.analytical(*job), FIT_SECONDS, twin_rows)
        if incumbent and "versions" in incumbent.header:  # those that made the timings
            model.header["versions"] = incumbent.header["versions"]
        model.save(path)
        print(job, "kept" if model.header["kept_previous"] else "new", model.header["score"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("command", choices=["add", "refit"])
    parser.add_argument("name")
    parser.add_argument("key", nargs="?", default="*", help="for refit, a pattern such as gemm-*")
    arguments = parser.parse_args()
    {"add": add, "refit": refit}[arguments.command](arguments.name, arguments.key)
