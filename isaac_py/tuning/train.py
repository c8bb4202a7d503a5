"""Trains the network that corrects the analytical estimates."""

import math
import time
from typing import NamedTuple

import numpy as np
import pandas as pd

from isaac_py.core.family import Kernel
from isaac_py.predictor.features import KernelSet
from isaac_py.predictor.network import Network, drop_negligible
from isaac_py.tuning.tasks import Job

HIDDEN = (64, 32)
_MAX_UPDATES, _MAX_EPOCHS, _BATCH = 80_000, 600, 256
_STEP_SIZE = 6e-3
_SHRINKAGE = 3.0  # the L2 penalty, times the number of shapes
# An error that all kernels share on a shape changes no pick, so this much of it is forgiven.
_FORGIVEN = 0.6
# Only the front-runners need telling apart; the rest need only look slow.
_WEIGHT_POWER, _LEAST_WEIGHT = 3, 0.02
_HOPELESS_EXAMPLES = 6  # for each shape


class _Examples(NamedTuple):
    features: np.ndarray
    kernels: np.ndarray  # indices
    shapes: np.ndarray  # likewise
    targets: np.ndarray  # log(time / estimate)
    weights: np.ndarray


def _examples(job: Job, kernels: list[Kernel], table: pd.DataFrame) -> _Examples:
    stacked, rng, parts = KernelSet(kernels), np.random.default_rng(0), []
    for index, (shape, times) in enumerate(zip(table.index, table.to_numpy(), strict=True)):
        problem = job.op.case(shape, job.dtype).problem
        features = stacked.features(problem)
        targets = np.log(times) - features.log_estimates
        weights = np.fmax((np.nanmin(times) / times) ** _WEIGHT_POWER, _LEAST_WEIGHT)
        timed = ~np.isnan(times)
        # A few kernels that were too hopeless to time show that their estimates still hold.
        hopeless = features.log_estimates > features.log_estimates[timed].max()
        hopeless &= rng.random(len(kernels)) < _HOPELESS_EXAMPLES / (1 + hopeless.sum())
        targets[hopeless] = np.median(targets[timed])
        (used,) = np.nonzero(timed | hopeless)
        parts.append((features.table.T[used], used, 0 * used + index, targets[used], weights[used]))
    return _Examples(*map(np.concatenate, zip(*parts, strict=True)))


def _descriptions(kernels: list[Kernel], named: int) -> np.ndarray:
    """A row for each kernel: its family and parameters, which let kernels learn from their
    relatives, and for the first `named` a column of its own."""
    rows = [
        {kernel.family: 1.0}
        | {f"{kernel.family} {k}": math.log1p(v) for k, v in kernel.parameters.items()}
        for kernel in kernels
    ]
    frame = pd.DataFrame(rows)
    spread = ((frame - frame.mean()) / frame.std(ddof=0)).fillna(frame).fillna(0.0)
    return np.hstack([spread.to_numpy(), np.eye(len(kernels), named) / 2], dtype=np.float32)


def train(job: Job, portfolio: list[Kernel], table: pd.DataFrame, seconds: float) -> Network:
    """`table` has a row for each shape and a column for each kernel, in or out of the portfolio."""
    from sklearn.neural_network import MLPRegressor
    from threadpoolctl import threadpool_limits

    deadline = time.monotonic() + seconds
    others = (job.op.kernel(name, job.device, job.dtype) for name in table.columns)
    kernels = list(dict.fromkeys([*portfolio, *filter(None, others)]))
    examples = _examples(job, kernels, table[[kernel.name for kernel in kernels]].dropna(how="all"))
    described = _descriptions(kernels, len(portfolio))
    mean, scale = examples.features.mean(0), np.maximum(examples.features.std(0), 0.5)
    x = np.hstack([(examples.features - mean) / scale, described[examples.kernels]])
    weights, shapes = examples.weights.astype(np.float32), examples.shapes
    offset = float(np.average(examples.targets, weights=weights))
    y = (examples.targets - offset).astype(np.float32)

    batch, penalty = min(_BATCH, len(x)), _SHRINKAGE / len(table)
    regressor = MLPRegressor(
        hidden_layer_sizes=HIDDEN, alpha=penalty, batch_size=batch, random_state=0
    )
    epochs, shared = min(_MAX_UPDATES * batch // len(x) + 1, _MAX_EPOCHS), np.zeros_like(y)
    with threadpool_limits(1):
        for epoch in range(1, epochs + 1):
            regressor.partial_fit(x, y - shared, sample_weight=weights)
            for layer in regressor.coefs_:
                drop_negligible(layer)
            if epoch % 4 == 0:
                errors = np.bincount(shapes, weights * (y - regressor.predict(x)))
                shared = (_FORGIVEN * errors / np.bincount(shapes, weights))[shapes].astype(y.dtype)
            # The step size falls to zero at whichever comes first, the last epoch or the deadline.
            done = max(epoch / epochs, 1 - (deadline - time.monotonic()) / seconds)
            if done >= 1:
                break
            regressor._optimizer.learning_rate_init = _STEP_SIZE * (1 - done) ** 1.5

    (first, second, last), offsets = regressor.coefs_, regressor.intercepts_
    of_features, of_kernels = first[: len(mean)] / scale[:, None], first[len(mean) :]
    kernel_offsets = described[: len(portfolio)] @ of_kernels + offsets[0] - mean @ of_features
    parts = of_features, kernel_offsets, second, offsets[1], last[:, 0], offsets[2][0] + offset
    return Network(*(np.asarray(each, np.float32) for each in parts))
