"""From timings to a scored model. No device is needed."""

import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pandas as pd

from isaac_py.core.errors import DeviceError
from isaac_py.core.family import Kernel
from isaac_py.predictor.model import Model
from isaac_py.tuning.learn import learn_model
from isaac_py.tuning.portfolio import cost_table
from isaac_py.tuning.sampling import is_held_out
from isaac_py.tuning.tasks import Job
from isaac_py.tuning.train import experience

# Below this share of the held-out shapes, too little is known of a model to replace it.
_MIN_COVERAGE = 0.8
_MOST_SLOWDOWN = 4.0


class Score(NamedTuple):
    """Measured on shapes that had no part in fitting or choosing the model."""

    shapes: int
    share_of_best: float
    fifth_percentile: float
    gain_over_single: float


def geomean(values: "pd.Series[float] | np.ndarray | list[float]") -> float:
    return float(np.exp(np.mean(np.log(np.asarray(values, float)))))


def _picked(names: list[str], table: pd.DataFrame) -> "pd.Series[float]":
    """The cell of the kernel named for each row."""
    columns = table.columns.get_indexer(names)
    times = table.to_numpy()[np.arange(len(table)), columns]
    return pd.Series(np.where(columns < 0, np.nan, times), table.index)


def _charged(times: "pd.Series[float]", table: pd.DataFrame) -> "pd.Series[float]":
    """Fills in the picks that were not timed. If they are rare, they are near misses, and count
    among a shape's faster kernels. The more common they are, the nearer to its slowest."""
    level = min(times.isna().mean() / (1 - _MIN_COVERAGE), 1)
    limit = _MOST_SLOWDOWN * table.min(axis=1)
    return times.fillna(table.quantile(level, axis=1).clip(upper=limit))


def _finished(
    held_out: pd.DataFrame, rows: pd.DataFrame, kernels: Sequence[Kernel]
) -> pd.DataFrame:
    """A resumed tune may not yet have tried its newer kernels on the older shapes."""
    tried = rows[rows["kernel"].isin([each.name for each in kernels])].groupby("shape").size()
    tried = tried.reindex(held_out.index).fillna(0)
    return held_out[tried >= 0.95 * tried.max()]


def _with_twins(training: pd.DataFrame, twin_rows: pd.DataFrame) -> pd.DataFrame:
    lent = cost_table(twin_rows).reindex(columns=training.columns).dropna(how="all")
    new = [shape for shape in lent.index if not is_held_out(shape) and shape not in training.index]
    return pd.concat([training, lent.loc[new]])


def fit(
    job: Job,
    rows: pd.DataFrame,
    incumbent: Model | None,
    seconds: float,
    twin_rows: pd.DataFrame | None = None,
) -> Model:
    """A new model, unless it is worse than `incumbent` on held-out shapes: then that one's
    kernels and predictions are kept, so that a short tune never slows anything. It also learns
    from `twin_rows`, those of the other 16-bit float, but is never judged on them."""
    deadline, (op, device, dtype) = time.monotonic() + seconds, job
    table = cost_table(rows)
    # Only kernels timed on wide shapes have been verified in every variant.
    wide = table.loc[table.index.isin(rows["shape"][~rows["narrow"].astype(bool)])]
    wide = wide.dropna(axis=1, how="all")
    if len(wide) < 2:
        raise DeviceError(f"no {job} kernel could be timed on {device.id}; see `isaac devices`")
    held_out = wide.loc[[shape for shape in wide.index if is_held_out(shape)]]
    if len(held_out) in (0, len(wide)):
        held_out = wide.iloc[:1]
    training = table.drop(held_out.index)
    if twin_rows is not None:
        training = _with_twins(training, twin_rows.loc[~twin_rows["shape"].isin(held_out.index)])
    learnt = learn_model(job, training, wide.columns, incumbent, deadline)
    kernels, fallback = learnt.kernels, learnt.fallback

    held_out = _finished(held_out, rows, kernels)
    own_rows = rows[rows["shape"].isin(held_out.index)].assign(tried=1.0)
    tried = own_rows.pivot(index="shape", columns="kernel", values="tried").loc[held_out.index]

    problems = [op.case(shape, dtype).problem for shape in held_out.index]

    def picks_of(model: Model) -> list[str]:
        return [model.choose(each, with_pins=False).kernel.name for each in problems]

    def times_of(picks: list[str]) -> "pd.Series[float]":
        return _charged(_picked(picks, held_out), held_out)

    # Half of the held-out shapes choose among models, and the other half score the choice.
    judging, scoring = held_out.index[::2], held_out.index[len(held_out) > 1 :: 2]
    model, picked = learnt, times_of(picks_of(learnt))
    # On very few timings the network can lose to the plain estimate.
    plain = Model(kernels, None, fallback, "tuned")
    gains = np.log(picked / (by_plain := times_of(picks_of(plain))))
    if gains[judging].mean() > gains[judging].sem():
        model, picked = plain, by_plain
    kept_previous = False
    if incumbent:
        picks = picks_of(incumbent)
        previous = times_of(picks) * _picked(picks, tried)  # NaN if not tried
        known = previous[judging].dropna()
        enough = len(known) >= _MIN_COVERAGE * len(judging)
        if not enough or geomean(known) < geomean(picked[known.index]):
            model = Model(incumbent.kernels, incumbent.network, fallback, "tuned")
            picked, kept_previous = previous.fillna(picked), True
    shares = (held_out.min(axis=1) / picked)[scoring]
    single = held_out.apply(_charged, args=(held_out,)).loc[scoring].apply(geomean).min()
    gain = float(single / geomean(picked[scoring]))
    score = Score(len(scoring), geomean(shares), float(shares.quantile(0.05)), gain)
    before, overlaps = experience(incumbent) if incumbent else (0, False)
    model.header = {
        "op": op.name,
        "dtype": dtype,
        "device": asdict(device),
        "revisions": op.revisions(),
        "shapes": round(max(len(training), before) if overlaps else len(training) + before),
        "kept_previous": kept_previous,
        "score": score._asdict(),
    }
    return model
