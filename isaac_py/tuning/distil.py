"""From timings of a few kernels on each shape, to a portfolio and one small network."""

import time
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from isaac_py.core.family import Kernel, Problem
from isaac_py.predictor.model import Model
from isaac_py.tuning.examples import Examples
from isaac_py.tuning.portfolio import choose_portfolio
from isaac_py.tuning.tasks import Job, kernel_named
from isaac_py.tuning.train import STEP_SIZE, Learner

PORTFOLIO = 96
_MIN_GAIN = 5e-5  # of the mean log time, for a kernel to be worth compiling
_ENOUGH_SHAPES = 400
_STEPS_A_SHAPE, _LEAST_STEPS, _MAX_STEPS = 6, 600, 60_000
_PORTFOLIO_SHAPES, _CONTENDERS = 3000, 48


def _train(learner: Learner, steps: int, deadline: float) -> None:
    """The step size falls to zero at whichever comes first, the last step or the deadline."""
    start = time.monotonic()
    for step in range(steps):
        done = max(step / steps, (time.monotonic() - start) / max(deadline - start, 0.1))
        if done >= 1:
            break
        learner.step(STEP_SIZE * (1 - done))


def _completed(
    kernels: Sequence[Kernel], problem: Problem, predicted: np.ndarray, measured: np.ndarray
) -> np.ndarray:
    """Log times of a shape's contenders: measured where they were, and otherwise predicted."""
    front = measured < np.nanmin(measured) + 0.3
    predicted = predicted + np.mean((measured - predicted)[front])
    logs = measured.copy()
    for index in predicted.argsort()[:_CONTENDERS].tolist():
        if np.isnan(logs[index]) and kernels[index].accepts(problem):
            logs[index] = max(predicted[index], np.nanmin(measured))
    return logs


def learn_model(
    job: Job, table: pd.DataFrame, eligible: Collection[str], start: Model | None, deadline: float
) -> Model:
    """`table` has a row for each shape and a column for each kernel, `eligible` or not."""
    op, device, dtype = job
    kernels = [kernel_named(job, name) for name in table.columns]
    examples, logs = Examples(job, kernels), np.log(table.to_numpy())
    problems = [op.case(shape, dtype).problem for shape in table.index]
    for shape, problem, row in zip(table.index, problems, logs, strict=True):
        (timed,) = np.nonzero(~np.isnan(row))
        examples.put(shape, examples.stacked.features(problem).table, timed, row[timed])
    examples.gather()
    with threadpool_limits(1):
        learner = Learner(examples, 0, start)
        _train(learner, min(_LEAST_STEPS + _STEPS_A_SHAPE * len(table), _MAX_STEPS), deadline)
        network = learner.network()
        predict = network.predictor()
        some = np.random.default_rng(0).permutation(len(table))[:_PORTFOLIO_SHAPES]
        predicted = (predict(examples.stacked.features(problems[i]).table) for i in some)
        rows = [
            _completed(kernels, problems[i], each, logs[i])
            for i, each in zip(some, predicted, strict=True)
        ]
    fallback = Model.analytical(*job).fallback
    # A few hundred shapes miss whole regimes, which the starters were chosen to cover.
    required = op.starters(device, dtype) if len(table) < _ENOUGH_SHAPES else [fallback]
    times = pd.DataFrame(np.exp(rows), columns=table.columns)[list(eligible)].dropna(how="all")
    names = choose_portfolio(times, PORTFOLIO, _MIN_GAIN, [each.name for each in required])
    kept = table.columns.get_indexer(names).tolist()
    return Model([kernels[i] for i in kept], network.for_kernels(kept), fallback, "tuned")
