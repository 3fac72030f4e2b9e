"""The figure of `riskbook measure`: each model's entropy and its learning curve."""

import io

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from riskbook_lib import style
from riskbook_lib.commands.measure.data import Data
from riskbook_lib.commands.measure.findings import (
    Result,
    baseline,
    counts_errors,
    held_out_risk,
    predicted_risk,
)
from riskbook_lib.commands.measure.summary import plain
from riskbook_lib.sampling.estimates.curve import Curve
from riskbook_lib.sampling.estimates.plotting import plot_estimate

_LONGEST_NAME = 40


def draw(results: list[Result], data: Data) -> dict[str, bytes]:
    """The content of each of the plot's files, by name."""
    with matplotlib.rc_context({"text.usetex": False}):
        style.use()
        figure = Figure(figsize=(7.0, 3.6 + 0.2 * len(results)))
        left, right = figure.subplots(1, 2)
        keys = []
        for index, result in enumerate(results):
            result.curve.plot(left)
            colour = style.COLOURS[index % len(style.COLOURS)]
            _learning_curve(right, result.curve, colour)
            if result.trained:
                m, _, risks, errors, _ = np.transpose(result.trained)
                right.errorbar(m, risks, 2 * errors, fmt="s", color=colour, lw=1)
            keys.append((Line2D([], [], color=colour), _drawable(result.name)))
        _, floor = baseline(results[0].curve, data)
        keys.append((right.axhline(floor, color=style.GREY, ls=":", lw=1), "baseline"))
        if data.held_out is not None:
            keys.append((Line2D([], [], color=style.GREY, ls="--", lw=1), "held out"))
        if any(result.trained for result in results):
            keys.append(
                (Line2D([], [], color=style.GREY, ls="", marker="s"), "trained")
            )
        if any(line.get_marker() == "o" for line in (*left.lines, *right.lines)):
            circle = Line2D([], [], color=style.GREY, ls="", marker="o", mfc="none")
            keys.append((circle, "not trusted"))
        if own := left.get_legend():
            own.remove()
        right.set(xlabel="training examples $m$", ylabel="predicted and trained risk")
        # Made with blank labels, as a leading underscore would hide one.
        legend = figure.legend(
            [line for line, _ in keys],
            [" "] * len(keys),
            loc="outside lower center",
            ncols=4 if sum(len(name) for _, name in keys) < 60 else 2,
        )
        for text, (_, name) in zip(legend.get_texts(), keys, strict=True):
            text.set(text=name, parse_math=False)
        title = f"{_drawable(data.name)}, {len(data.scored.y):,} examples scored"
        figure.suptitle(title, parse_math=False, fontsize=11)
        files = {"plot.png": io.BytesIO(), "plot.pdf": io.BytesIO()}
        for name, file in files.items():
            figure.savefig(file, format=name[-3:], dpi=200)
    return {name: file.getvalue() for name, file in files.items()}


def _learning_curve(ax: Axes, curve: Curve, colour: str) -> None:
    m = np.linspace(0, 1, 41) ** 2 * curve.betas[-1]
    if counts_errors(curve):
        m *= 1 - curve.boltzmann_risk(curve.betas[-1]).value
    m = m[np.isfinite(predicted_risk(curve, m).value)]
    plot_estimate(ax, m, predicted_risk(curve, m), color=colour)
    if curve.info["held_out"]:
        unseen = held_out_risk(curve, m)
        risks = np.where(unseen.trusted, unseen.value, np.nan)
        ax.plot(m, risks, "--", color=colour, lw=1)


def _drawable(name: str) -> str:
    """Short enough to fit, with characters that the font lacks spelt out."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    name = "".join(
        c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in plain(name)
    )
    return name if len(name) <= _LONGEST_NAME else "…" + name[1 - _LONGEST_NAME :]
