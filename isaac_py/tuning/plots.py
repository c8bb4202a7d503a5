"""The figures of `isaac report`, as SVG images that a page can embed."""

import base64
import io
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's colours, which most colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>P"


def _axes(title: str, across: str, up: str, height: float = 3.8) -> Axes:
    axes = Figure((4.8, height), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.set_title(title, loc="left", fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _image(axes: Axes) -> tuple[str, str]:
    """Its title, and its data URL."""
    data = io.BytesIO()
    axes.figure.savefig(data, format="svg", dpi=200, metadata={"Date": None})
    encoded = base64.b64encode(data.getvalue()).decode()
    return axes.get_title("left"), f"data:image/svg+xml;base64,{encoded}"


def _scatter(axes: Axes, points: pd.DataFrame, x: str, y: str, families: Sequence[str]) -> None:
    """A family looks the same in every figure of its op."""
    for index, family in enumerate(families):
        if len(own := points[points["family"] == family]):
            look = {"c": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
            axes.scatter(
                own[x], own[y], 14, label=family, alpha=0.7, lw=0, rasterized=len(own) > 200, **look
            )
    axes.set(xscale="log", yscale="log")
    axes.figure.legend(loc="outside lower center", ncols=4, frameon=False, fontsize=9)


def family_map(title: str, shapes: pd.DataFrame, families: Sequence[str]) -> tuple[str, str]:
    axes = _axes(title, "extents that blocks tile, multiplied", "extent that blocks loop over")
    _scatter(axes, shapes, "tiled", "looped", families)
    return _image(axes)


def share_spread(shares: np.ndarray) -> tuple[str, str]:
    axes = _axes("The pick's share of the best timed", "share of the best", "held-out shapes")
    axes.hist(shares, np.linspace(min(shares.min(), 0.8), 1, 26), color=_COLOURS[0])
    axes.yaxis.get_major_locator().set_params(integer=True)
    return _image(axes)


def prediction_scatter(picks: pd.DataFrame, families: Sequence[str]) -> tuple[str, str]:
    axes = _axes("Predicted against measured time", "measured µs", "predicted µs")
    _scatter(axes, picks, "measured", "predicted", families)
    ends = picks["measured"].min(), picks["measured"].max()
    axes.plot(ends, ends, color="grey", lw=0.8)
    return _image(axes)


def peer_ratios(title: str, ratios: Mapping[str, Sequence[float]]) -> tuple[str, str]:
    axes = _axes(title, "the peer's time over ours; a dot is a shape", "", 1.4 + 0.5 * len(ratios))
    for row, values in enumerate(ratios.values()):
        heights = row + np.random.default_rng(0).uniform(-0.2, 0.2, len(values))
        axes.scatter(values, heights, 18, _COLOURS[0], alpha=0.7, lw=0)
    axes.axvline(1, color="grey", lw=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set(xlim=(min(axes.get_xlim()[0], 0.45), max(axes.get_xlim()[1], 2.2)))
    axes.set(ylim=(len(ratios) - 0.5, -0.5))
    axes.set_yticks(range(len(ratios)), list(ratios), parse_math=False)
    return _image(axes)
