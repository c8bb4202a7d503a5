"""From timings to a scored model. No device is needed."""

import zlib
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from isaac_py.core.errors import DeviceError
from isaac_py.predictor.model import Model
from isaac_py.tuning.portfolio import choose_portfolio, cost_table
from isaac_py.tuning.tasks import Job
from isaac_py.tuning.train import train

PORTFOLIO = 96
_MIN_GAIN = 5e-5  # of the mean log time, for a kernel to be worth compiling
_ENOUGH_SHAPES = 400
# Below this share of the held-out shapes, too little is known of a model to replace it.
_MIN_COVERAGE = 0.8


class Score(NamedTuple):
    """Measured on shapes that the fit never saw."""

    shapes: int
    share_of_best: float
    gain_over_single: float


def is_held_out(shape: str) -> bool:
    return zlib.crc32(shape.encode()) % 6 == 0


def geomean(values: "pd.Series[float] | np.ndarray | list[float]") -> float:
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


def _picked_times(job: Job, model: Model, table: pd.DataFrame) -> "pd.Series[float]":
    picks = (
        model.choose(job.op.case(shape, job.dtype).problem).kernel.name for shape in table.index
    )
    times = [
        table.at[s, k] if k in table else np.nan for s, k in zip(table.index, picks, strict=True)
    ]
    return pd.Series(times, table.index, float)


def fit(job: Job, rows: pd.DataFrame, incumbent: Model | None, seconds: float) -> Model:
    """A new model, unless it is worse than `incumbent` on the held-out shapes: then that one's
    kernels and predictions are kept, so that a short tune never slows anything."""
    op, device, dtype = job
    table = cost_table(rows)
    # Only kernels timed on wide shapes have been verified in every variant.
    wide = table.loc[table.index.isin(rows["shape"][~rows["narrow"].astype(bool)])].dropna(
        axis=1, how="all"
    )
    if len(wide) < 2:
        raise DeviceError(f"no {job} kernel could be timed on {device.id}; see `isaac devices`")
    held_out = wide.loc[[shape for shape in wide.index if is_held_out(shape)]]
    if len(held_out) in (0, len(wide)):
        held_out = wide.iloc[:1]
    training = table.drop(held_out.index)[wide.columns].dropna(how="all")
    fallback = Model.analytical(op, device, dtype).fallback
    examples = training.loc[training.index.isin(wide.index)]
    # A few hundred shapes miss whole regimes, which the starters were chosen to cover.
    required = op.starters(device, dtype) if len(examples) < _ENOUGH_SHAPES else [fallback]
    names = choose_portfolio(examples, PORTFOLIO, _MIN_GAIN, [each.name for each in required])
    kernels = [kernel for name in names if (kernel := op.kernel(name, device, dtype))]
    network = train(job, kernels, training, seconds)

    # A resumed tune may not yet have tried its newer kernels on the older shapes.
    tried = rows[rows["kernel"].isin(names)].groupby("shape").size().reindex(held_out.index)
    held_out = held_out[tried.fillna(0) >= 0.95 * tried.fillna(0).max()]
    # A pick that was too hopeless to time counts as the slowest that was timed.
    slowest = held_out.max(axis=1)
    worst = training.max(axis=1)
    steadiest = min(kernels, key=lambda kernel: geomean(training[kernel.name].fillna(worst)))
    # On very few timings the network can lose to the plain estimate, or to one kernel for all.
    candidates = [(kernels, network), (kernels, None), ([steadiest], None)]
    models = [Model(*candidate, fallback, "tuned") for candidate in candidates]
    picks = [_picked_times(job, each, held_out).fillna(slowest) for each in models]
    single = geomean(picks[-1])
    model, picked = min(zip(models, picks, strict=True), key=lambda pair: geomean(pair[1]))
    kept_previous = False
    if incumbent:
        previous = _picked_times(job, incumbent, held_out)
        known = previous.notna()
        if known.mean() < _MIN_COVERAGE or geomean(previous[known]) < geomean(picked[known]):
            model = Model(incumbent.kernels, incumbent.network, fallback, "tuned")
            picked, kept_previous = previous.fillna(picked), True
    score = Score(len(held_out), geomean(held_out.min(axis=1) / picked), single / geomean(picked))
    model.header = {
        "op": op.name,
        "dtype": dtype,
        "device": asdict(device),
        "revisions": op.revisions(),
        "shapes": len(table),
        "kept_previous": kept_previous,
        "score": score._asdict(),
    }
    return model
