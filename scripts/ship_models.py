"""Maintains models/. Neither command needs the device.

add NAME KEY   copy this user's models and timings for the device folder KEY into models/NAME
refit NAME     fit models/NAME again from its timings, keeping any model that the fit cannot beat
"""

import argparse
import shutil

from isaac_py.core.device import Device
from isaac_py.core.paths import SHIPPED_MODELS, user_folder
from isaac_py.ops import find_op
from isaac_py.predictor.model import Model
from isaac_py.tuning.fit import fit
from isaac_py.tuning.store import current_rows, read_timings
from isaac_py.tuning.tasks import Job

FIT_SECONDS = 120


def add(name: str, key: str) -> None:
    (SHIPPED_MODELS / name / "timings").mkdir(parents=True, exist_ok=True)
    for model in sorted((user_folder("models") / key).glob("*.npz")):
        # A tune that ran to its end leaves one file.
        (timings,) = (user_folder("timings") / key / model.stem).glob("*.npz")
        shutil.copyfile(model, SHIPPED_MODELS / name / model.name)
        shutil.copyfile(timings, SHIPPED_MODELS / name / "timings" / model.name)


def refit(name: str, pattern: str) -> None:
    for timings in sorted((SHIPPED_MODELS / name / "timings").glob(f"{pattern}.npz")):
        header, rows = read_timings(timings)
        job = Job(find_op(header["op"]), Device(**header["device"]), header["dtype"])
        path = SHIPPED_MODELS / name / timings.name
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
