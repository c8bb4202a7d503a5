"""One self-contained page on a device's models, made from stored timings. Nothing is timed."""

import itertools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
import pandas as pd

from isaac_py.core.device import Device
from isaac_py.predictor.catalogue import find_model
from isaac_py.tuning import plots
from isaac_py.tuning.fit import geomean
from isaac_py.tuning.portfolio import cost_table
from isaac_py.tuning.sampling import is_held_out, sample_shapes
from isaac_py.tuning.store import known_rows
from isaac_py.tuning.tasks import Job

MAX_BENCH_BYTES = 64 << 20
_UNTIMED_SHAPES = 400


class Section(NamedTuple):
    title: str
    summary: str
    figures: list[tuple[str, str]]  # titles and data URLs


def model_section(job: Job) -> Section:
    model, rows = find_model(*job), known_rows(job)
    table = cost_table(rows[~rows["narrow"].astype(bool)])
    records = []
    for shape in list(table.index) or itertools.islice(
        sample_shapes(job, False, [0]), _UNTIMED_SHAPES
    ):
        problem = job.op.case(shape, job.dtype).problem
        kernel, _, predicted = model.choose(problem)
        record = {"tiled": math.prod(problem.extents[:-1]), "looped": problem.extents[-1]}
        record |= {"family": kernel.family, "predicted": predicted, "held_out": is_held_out(shape)}
        if len(table):
            times = table.loc[shape]
            record |= {"measured": times.get(kernel.name, np.nan), "best": times.min()}
            record["winner"] = times.idxmin().partition(" ")[0]
        records.append(record)
    shapes = pd.DataFrame(records)
    families = [each.family for each in job.op.families if each.space(job.device, job.dtype)]
    summary = f"Model: {model.origin}{', stale' * model.stale}. Kernels: {len(model.kernels)}."
    summary += f" Pins: {len(model.pins)}." * bool(model.pins)
    if not len(table):
        summary += " There are no timings on this machine; isaac tune makes them."
        return Section(
            str(job), summary, [plots.family_map("Which family is picked", shapes, families)]
        )

    winners = shapes.assign(family=shapes["winner"])
    figures = [plots.family_map("Which family wins where", winners, families)]
    summary += f" Timed: {len(table.columns)} kernels on {len(table)} shapes."
    held_out = shapes[shapes["held_out"]]
    if len(picks := held_out.dropna(subset="measured")):
        shares = (picks["best"] / picks["measured"]).to_numpy()
        figures += [plots.share_spread(shares), plots.prediction_scatter(picks, families)]
        summary += (
            f" On {len(picks)} held-out shapes the pick reaches {geomean(shares):.3f} of the best "
            f"timed (geometric mean), and {np.percentile(shares, 5):.3f} at the 5th percentile."
        )
    if untimed := len(held_out) - len(picks):
        summary += f" On {untimed} more the pick was never timed."
    return Section(str(job), summary, figures)


def peer_section(path: Path) -> Section:
    """From the output of `isaac bench --json`."""
    if path.stat().st_size > MAX_BENCH_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BENCH_BYTES >> 20} MB; split it")
    ratios: dict[str, list[float]] = {}
    try:
        for result in json.loads(path.read_bytes()):
            for peer, ratio in result["ratios"].items():
                if not 0 < ratio < math.inf:
                    raise ValueError(ratio)
                ratios.setdefault(peer, []).append(ratio)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        ratios = {}
    if not ratios:
        raise ValueError(f"{path} holds no peers' times; write it with `isaac bench OP --json`")
    summary = " ".join(
        f"Against {peer}: geometric mean {geomean(each):.2f}×, lowest {min(each):.2f}×."
        for peer, each in ratios.items()
    )
    return Section(
        f"peers: {path.stem}", summary, [plots.peer_ratios("Speed against peers", ratios)]
    )


def render_page(device: Device, sections: Sequence[Section]) -> str:
    text = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True)
    return environment.from_string(text).render(device=device, sections=sections)
