"""Pictures of scores: ROC curves, histograms and rows of images."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from ddde.arrays import Array
from ddde.reports.figures import grid


def roc(false_alarms: Array, recall: Array, area: float) -> Figure:
    figure, [[axes]] = grid(1, 1, (4.2, 4))
    axes.plot(false_alarms, recall, [0, 1], [0, 1], ":")
    axes.set(xlabel="false-alarm rate", ylabel="recall", title=f"AUROC {area:.3f}")
    return figure


def histograms(groups: Mapping[str, Array], mark: float | None = None) -> Figure:
    """Each group's shares on a log scale. Values past the drawn range join the outermost bins."""
    figure, [[axes]] = grid(1, 1, (7.5, 3))
    pooled = np.concatenate(list(groups.values()))
    finite = pooled[np.isfinite(pooled)] if np.isfinite(pooled).any() else np.zeros(1)
    low, middle, high = np.quantile(finite, [0.001, 0.5, 0.999])
    high = max(
        min(high, middle + 30 * (middle - low)),
        low + 1e-6,
        low if mark is None else mark + 0.3 * (mark - low),
    )
    for name, values in groups.items():
        if len(values):
            weights = np.full(len(values), 1 / len(values))
            style = {"alpha": 0.55, "label": name, "log": True}
            axes.hist(values.clip(low, high), 60, range=(low, high), weights=weights, **style)
    if mark is not None:
        axes.axvline(mark, color="k", ls="--", lw=1, label="threshold")
    beyond = f"; the last bar includes all above {high:.3g}" if pooled.max() > high else ""
    axes.set(xlabel=f"score{beyond}", ylabel="share of rows")
    axes.legend()
    return figure


def image_rows(rows: Mapping[str, Array], shape: Sequence[int]) -> Figure:
    """A titled strip for each set of flattened (channels, height, width) images."""
    figure, axes = grid(len(rows), 1, (9, 1.3))
    for panel, (title, flat) in zip(axes.flat, rows.items(), strict=True):
        strip = np.concatenate(list(flat.reshape(-1, *shape)), axis=2).transpose(1, 2, 0)
        panel.imshow((strip - strip.min()) / max(np.ptp(strip), 1e-9), cmap="gray")
        panel.set(title=title, xticks=[], yticks=[])
    return figure
