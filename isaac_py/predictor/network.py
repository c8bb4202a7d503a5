"""A fitted multilayer perceptron, run as a few NumPy calls."""

from typing import NamedTuple

import numpy as np

from isaac_py.predictor.features import Features


class Network(NamedTuple):
    """Predicts log(time / analytical estimate). The first layer is kept in three parts, so that
    the problem's part is computed once and the kernels' part never."""

    pair_weights: np.ndarray  # (pair feature, hidden)
    problem_weights: np.ndarray  # (problem feature, hidden)
    kernel_offsets: np.ndarray  # (kernel, hidden)
    hidden_weights: np.ndarray
    hidden_offsets: np.ndarray
    output_weights: np.ndarray
    output_offset: np.ndarray

    def corrections(self, features: Features) -> np.ndarray:
        # A model that predates the last traits does without them.
        known = np.array(features.of_problem[: len(self.problem_weights)], np.float32)
        first = features.of_pairs.T.astype(np.float32).dot(self.pair_weights)
        first += self.kernel_offsets
        first += known.dot(self.problem_weights)
        second = np.maximum(first, _ZERO, out=first).dot(self.hidden_weights)
        second += self.hidden_offsets
        output: np.ndarray = np.maximum(second, _ZERO, out=second).dot(self.output_weights)
        return output + self.output_offset  # type: ignore[no-any-return]

    def for_kernels(self, indices: list[int]) -> "Network":
        return self._replace(kernel_offsets=self.kernel_offsets[indices])


_ZERO = np.zeros((), np.float32)
