"""Pictures of a curve and of its checks."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from riskbook_lib import style
from riskbook_lib.sampling.estimates import diagnostics
from riskbook_lib.sampling.estimates.estimate import Estimate


def plot_entropy(
    risks: np.ndarray, entropy: Estimate, ax: Axes | None, label: str | None
) -> Axes:
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    plot_estimate(ax, risks, entropy, label=label)
    keys = list(zip(*ax.get_legend_handles_labels(), strict=True))
    if keys:
        keys.sort(key=lambda key: key[1] == "not trusted")  # after every curve's name
        ax.legend(*zip(*keys, strict=True))
    ax.set(xlabel="risk $r$", ylabel="risk entropy $s(r)$")
    return ax


def plot_estimate(
    ax: Axes, x: np.ndarray, estimate: Estimate, key: bool = True, **options: Any
) -> None:
    """A line in a band of two errors where it is trusted; elsewhere open circles."""
    value, band = estimate.value, 2 * estimate.stderr
    trusted = np.where(estimate.trusted, value, np.nan)
    (line,) = ax.plot(x, trusted, **options)
    colour = line.get_color()
    # An underscore keeps a label out of the legend; an exported table still shows it.
    name = f"_{options.get('label') or 'estimate'}"
    shade: dict[str, Any] = {"color": colour, "alpha": 0.25, "lw": 0, "label": name}
    ax.fill_between(x, trusted - band, trusted + band, **shade)
    doubtful = ~estimate.trusted & np.isfinite(value)
    if doubtful.any():
        keyed = not key or "not trusted" in ax.get_legend_handles_labels()[1]
        ax.plot(
            x[doubtful],
            value[doubtful],
            "o",
            color=colour,
            markerfacecolor="none",
            markersize=4,
            label=f"{name} (not trusted)" if keyed else "not trusted",
        )


def plot_diagnostics(checks: diagnostics.Diagnostics, betas: np.ndarray) -> Figure:
    betas = betas[1:]  # the first stage holds exact draws
    panels = [
        ("cooling − heating\n(sd of the risk)", abs(checks.gap), diagnostics.MOST_GAP),
        ("share of variance\nbetween chains", checks.between, diagnostics.MOST_BETWEEN),
        (
            "overlap with the\nlast temperature",
            checks.overlap,
            diagnostics.LEAST_OVERLAP,
        ),
        ("acceptance rate", checks.acceptance, diagnostics.LEAST_ACCEPTANCE),
    ]
    scale = "log" if betas[-1] > 30 * betas[0] else "linear"
    figure, axes = plt.subplots(2, 2, sharex=True, layout="constrained")
    for ax, (name, values, limit) in zip(axes.flat, panels, strict=True):
        ax.plot(betas, values[1:], "o-", color=style.BLUE, markersize=3)
        ax.axhline(limit, color=style.RED, linestyle="--", label="limit")
        if checks.fault:
            start = max(checks.beta_trusted, betas[0])
            ax.axvspan(
                start, betas[-1], color=style.GREY, alpha=0.2, label="not trusted"
            )
        ax.set(ylabel=name, xscale=scale, ylim=(0, None))
    for ax in axes[1]:
        ax.set_xlabel(r"inverse temperature $\beta$")
    figure.legend(
        *axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=2
    )
    return figure
