"""Chooses the few kernels that between them come close to the best on every shape."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

# An extra launch costs the host about 5 µs, which matters only to some callers. So that it must
# buy more than a marginal gain, it is charged this much device time.
EXTRA_LAUNCH_US = 0.4
_MISSING_SLOWDOWN = 20.0


def cost_us(microseconds: Any, launches: Any) -> Any:
    return microseconds + EXTRA_LAUNCH_US * (launches - 1)


def cost_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Microseconds by shape (rows) and kernel (columns), NaN where there is no timing."""
    timed = rows[rows["us"].notna()]
    cost = cost_us(timed["us"].astype(float), timed["launches"].astype(float))
    return timed.assign(cost=cost).pivot(index="shape", columns="kernel", values="cost")


def choose_portfolio(
    table: pd.DataFrame, size: int, min_gain: float, required: Sequence[str] = ()
) -> list[str]:
    """Greedily adds the kernel that most lowers the mean log time, while it gains `min_gain`."""
    times = table.to_numpy()
    losses = np.log(
        np.nan_to_num(times / np.nanmin(times, 1, keepdims=True), nan=_MISSING_SLOWDOWN)
    )
    names = list(table.columns)
    chosen = [names.index(name) for name in required if name in names]
    best = losses[:, chosen].min(1, initial=np.log(_MISSING_SLOWDOWN))
    while len(chosen) < size:
        gains = best.mean() - np.minimum(losses, best[:, None]).mean(0)
        index = int(gains.argmax())
        if gains[index] <= min_gain:
            break
        chosen.append(index)
        best = np.minimum(best, losses[:, index])
    return [names[index] for index in chosen]
