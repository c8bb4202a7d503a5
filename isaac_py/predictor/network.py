"""A fitted multilayer perceptron, run as six NumPy calls."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_NO_SAY = 1e-3


def drop_negligible(weights: np.ndarray) -> None:
    """Training decays the weights of unused units until they are subnormal, and Intel's
    processors take a hundred times longer to multiply those."""
    weights[np.abs(weights) < 1e-12] = 0


class Network(NamedTuple):
    """Predicts log(time / analytical estimate) through two hidden layers with ReLU."""

    first_weights: np.ndarray  # (feature, hidden)
    kernel_offsets: np.ndarray  # (kernel, hidden): the first layer's offsets, by kernel
    second_weights: np.ndarray
    second_offsets: np.ndarray
    output_weights: np.ndarray
    output_offset: np.ndarray

    def for_kernels(self, indices: list[int]) -> "Network":
        return self._replace(kernel_offsets=self.kernel_offsets[indices])

    def live_units(self) -> tuple[np.ndarray, np.ndarray]:
        """For each hidden layer, a mask of the units that training has left any say."""
        second = abs(self.output_weights) > _NO_SAY
        return abs(self.second_weights[:, second]).max(1, initial=0) > _NO_SAY, second

    def pruned(self) -> "Network":
        first, second = self.live_units()
        if not first.any():
            return self
        return Network(
            *(self.first_weights[:, first], self.kernel_offsets[:, first]),
            *(self.second_weights[first][:, second], self.second_offsets[second]),
            *(self.output_weights[second], self.output_offset),
        )

    def predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        """A function from a table of features to each kernel's log(microseconds).
        It serves one thread at a time."""
        # relu(x + b) is max(x, -b) + b, and that last b passes through the next layer only once.
        first, second = self.first_weights.T.copy(), self.second_weights.T.copy()
        carried = self.kernel_offsets @ self.second_weights + self.second_offsets
        first_floor, second_floor = -self.kernel_offsets.T.copy(), -carried.T.copy()
        last = np.append(self.output_weights, np.float32(1))
        # The second layer's values lie above a row of offsets, so one product also adds those.
        below = np.vstack([second_floor, carried @ self.output_weights + self.output_offset])
        known = len(self.first_weights)  # a model that predates the last traits does without them
        one, two = np.empty_like(first_floor), below[:-1]

        def predict(table: np.ndarray) -> np.ndarray:
            first.dot(table if len(table) == known else table[:known], one)
            second.dot(np.fmax(one, first_floor, one), two)
            np.fmax(two, second_floor, two)
            log_times: np.ndarray = last.dot(below)
            log_times += table[0]
            return log_times

        return predict
