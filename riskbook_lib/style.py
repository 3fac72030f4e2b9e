"""The one figure style, in the colour-blind safe colours of Okabe and Ito."""

import os

import matplotlib

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
BLACK = "#000000"
GREY = "#767676"

# The set's yellow is left out: a thin yellow line is lost on white.
COLOURS = [BLUE, ORANGE, GREEN, RED, PURPLE, SKY, BLACK]

# `riskbook run --style` names a file here, whose settings come after ours.
FILE_VARIABLE = "_RISKBOOK_STYLE"


def use() -> None:
    """Draw every later matplotlib figure in the book's style."""
    matplotlib.rcParams.update(
        {
            "figure.figsize": (6.4, 3.8),
            "figure.constrained_layout.use": True,
            "figure.facecolor": "white",
            "font.size": 11,
            "axes.prop_cycle": f"cycler(color={COLOURS})",
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.edgecolor": "#444444",
            "axes.titlesize": 11,
            "axes.titlelocation": "left",
            "axes.axisbelow": True,
            "axes.formatter.use_mathtext": True,
            "xtick.labelsize": 10,
            "ytick.labelsize": 10,
            "grid.color": "#E6E6E6",
            "legend.fontsize": 10,
            "legend.frameon": False,
            "lines.linewidth": 1.8,
            "lines.markersize": 4.5,
            "errorbar.capsize": 2,
            "image.cmap": "viridis",
            "pdf.fonttype": 42,  # journals refuse the default, Type 3
        }
    )
    if path := os.environ.get(FILE_VARIABLE):
        from matplotlib import style

        style.use(path)
