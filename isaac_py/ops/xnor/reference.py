"""The right answers, in NumPy."""

import numpy as np

from isaac_py.ops.xnor.problem import Window, words_for


def words_of(negative: np.ndarray) -> np.ndarray:
    """Packs the last axis of a boolean array that is True for -1."""
    *lines, length = negative.shape
    padded = np.zeros((*lines, 32 * words_for(length)), bool)
    padded[..., :length] = negative
    return np.packbits(padded, -1, "little").view("<i4")


def signs_of(words: np.ndarray, length: int) -> np.ndarray:
    """float64, in which NumPy multiplies quickly and these sums are exact."""
    bits = np.unpackbits(np.ascontiguousarray(words).view(np.uint8), -1, length, "little")
    return 1.0 - 2.0 * bits


def correlate(images: np.ndarray, filters: np.ndarray, window: Window) -> np.ndarray:
    """Operands and result have their channels last."""
    padded = np.pad(images, [(0, 0), *((each, each) for each in window.padding), (0, 0)])
    down, across = window.positions
    result = np.zeros((len(images), down, across, len(filters)))
    for y, x in np.ndindex(*window.taps):
        shifted = padded[:, y * window.dilation[0] :, x * window.dilation[1] :]
        under_tap = shifted[:, :: window.stride[0], :: window.stride[1]][:, :down, :across]
        result += under_tap @ filters[:, y, x].T
    return result
