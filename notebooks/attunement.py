# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
#   riskbook:
#     profiles:
#       full:
#         remake: all
# ---

# %% [markdown]
# # Can untrained networks predict learning?
#
# Some architectures suit some problems, and the usual way to find out is to train them. A cheaper idea is to draw many networks with *random* weights, and see how
# widely their risks are spread. **Does that spread predict how well an architecture will generalise,** and better than its size does?

# %% tags=["parameters"]
remake = ""  # long runs to make again: "all", or some of "pairs, digits"
long_scored = 2000  # images that score the long runs' prior; as many test them
long_draws = 40  # draws of the lower layers for each pair
long_seeds = 3  # networks trained on each pair, at each size
seed = 0  # of the random numbers
device = "auto"  # "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(globals(), "0 <= seed < 2**64")
if remake:
    check_parameters(
        globals(),
        "100 <= long_scored <= 4950",
        "long_scored % 10 == 0",
        "long_draws >= 1",
        "long_seeds >= 1",
    )

# %%
import math

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import stats
from torch import nn

from riskbook_lib import style
from riskbook_lib.networks.counting import prior_confusions
from riskbook_lib.networks.data import cifar10, mnist
from riskbook_lib.networks.fitting import fit, scores
from riskbook_lib.publishing import (
    LongRuns,
    claim,
    explore,
    margin_of_error,
    mean_with_error,
    plus_minus,
    say,
    show,
    table,
    teacher_data,
    teacher_labels,
)

style.use()
rng = np.random.default_rng(seed)

# %% [markdown]
# ## Why the variance might matter
#
# The risk entropy is the log density of the risk $R$ over weights drawn from the prior. With ten classes it peaks at chance, $R=0.9$, and near that peak it is
# [roughly a parabola](cifar-entropy.ipynb#eq-1). A wide one offers many networks that are a little better than chance, and the
# first examples select them. Indeed the annealed learning curve [starts to fall](learning-curves.ipynb#exercises) by $\operatorname{Var}(R)/0.1$ for each example.
#
# [The paper](../book/references.md#belcher) conjectures that this first step foretells the rest. Its word for the match between an architecture
# and a problem is *attunement*; the usual term is *inductive bias*. The rival view is that what matters is [capacity](capacity.ipynb#summary), which belongs to the architecture alone.
# (The [PAC-Bayes bound](pac-bayes.ipynb#summary) measures attunement in another way, in nats.)
#
# ## What the variance measures
#
# Take ten equally common classes, and a prior that treats all ten answers alike. Show one random
# network two independent examples. Let $A_{\mathrm{same}}$ be the chance that it gives both the same answer
# when they are of one class, and $A_{\mathrm{different}}$ when they are not.
#
# A network of risk $R$ gets both right with probability $(1-R)^2$. We can also find that chance by cases. One time in ten the examples are of one class. They are then both right if they get the same answer, and that is the right one of
# ten. Otherwise they must get different answers, and those must be the right ordered pair of 90. So
#
# $$\begin{aligned}
# \mathbb E_w(1-R)^2&=\frac1{10}\cdot\frac{A_{\mathrm{same}}}{10}\\
# &\quad+\frac9{10}\cdot\frac{1-A_{\mathrm{different}}}{90}.
# \end{aligned}$$
#
# The mean of $1-R$ is 0.1. Subtract its square:
#
# $$\operatorname{Var}(R)=\frac{A_{\mathrm{same}}-A_{\mathrm{different}}}{100}. \tag{1}$$
#
# So the variance asks whether random networks *already group the examples as the labels do*. It is a
# close relative of [kernel–target alignment](../book/references.md#cristianini2001).
#
# On a finite set of images, the measured risk varies by chance even if the true risk does not. That part comes from pairing each image with itself, so we count
# only pairs of distinct images. They follow from a network's *confusion matrix*, which counts the images with each label and each answer. A cell of $c$ images holds $c\,(c-1)$ ordered pairs of one class with one answer.
# Pairs of different classes with one answer are those that share a column, but not a cell.


# %%
def agreement_gap(counts):
    """A_same − A_different, from counts (..., label, answer) on balanced classes."""
    size = counts[..., 0, :].sum(-1)  # of each class
    same = (counts * (counts - 1)).sum((-2, -1)) / (10 * size * (size - 1))
    pairs = counts.sum(-2).square().sum(-1) - counts.square().sum((-2, -1))
    return same - pairs / (90 * size**2)


# %% [markdown]
# ## The experiment
#
# We try ten architectures: five multilayer perceptrons (MLPs) and five convolutional networks (CNNs), of depths from one to six.

# %%
NETWORKS = [("MLP", 1, 32), ("MLP", 1, 512), ("MLP", 3, 128), ("MLP", 6, 32)]
NETWORKS += [("MLP", 6, 256), ("CNN", 1, 16), ("CNN", 2, 4), ("CNN", 2, 24)]
NETWORKS += [("CNN", 4, 8), ("CNN", 6, 16)]  # each is a kind, a depth and a width


def build(kind, depth, width, shape):
    layers, (channels, side, _) = [], shape
    if kind == "CNN":
        for index in range(depth):
            layers += [nn.Conv2d(channels, width, 3, padding=1), nn.ReLU()]
            channels = width
            if index < 2:
                layers.append(nn.MaxPool2d(2))
                side //= 2
        depth, width = 1, 64  # of the dense layers above
    layers, inputs = [*layers, nn.Flatten()], channels * side**2
    for _ in range(depth):
        layers += [nn.Linear(inputs, width), nn.ReLU()]
        inputs = width
    return nn.Sequential(*layers, nn.Linear(inputs, 10))


# %% [markdown]
# Each meets four problems: MNIST; MNIST with its pixels in one fixed random order;
# CIFAR-10; and [CIFAR-10\*](cifar-entropy.ipynb#two-networks-and-three-sets-of-labels), the same photographs labelled by a network that was fitted to random labels.
# Separate sets of images score the random networks, test the trained ones, and supply the training examples. Each has equally many of every class.

# %%
PROBLEMS = ["MNIST", "permuted MNIST", "CIFAR-10", "CIFAR-10*"]


def load(problem, n):
    if "MNIST" in problem:
        [(x, y)] = mnist(4 * n, source="full")
    else:
        [(x, y)] = cifar10(10_000, part="test", shuffle=False)
    if problem == "permuted MNIST":
        order = torch.randperm(784, generator=torch.Generator().manual_seed(0))
        x = x.flatten(1)[:, order].view(x.shape)
    return x, teacher_labels() if problem == "CIFAR-10*" else y


def images_of(problem, n):
    if problem == "digits":  # those that come with the book, for the live check
        return mnist(n, n, n)
    x, y = load(problem, n)
    sizes = [n // 10, n // 10, min(n // 10, int(y.bincount().min()) - 2 * (n // 10))]
    if sizes[2] < 10:
        raise ValueError(f"{problem} has too few images in a class. Lower long_scored.")
    classes = torch.stack([(y == c).nonzero()[: sum(sizes), 0] for c in range(10)])
    return [(x[part.flatten()], y[part.flatten()]) for part in classes.split(sizes, 1)]


# %% [markdown]
# For each *pair* of an architecture and a problem we have three predictors, none of which needs training.
#
# 1. **The variance** of the risk, from equation (1).
# 2. **The entropy at a high risk,** $s(0.875)$, from counting the random networks with risks between 0.87 and 0.88.
# 3. **The number of weights,** which stands for capacity. It also bounds the [growth exponent](growth-exponent.ipynb#eq-2), which sets the final rate of learning but is out of our reach.
#
# `prior_confusions` gives the confusion matrices of networks from [the usual prior](mnist-entropy.ipynb#the-network-and-its-prior), with a hundred last layers for each draw of the lower layers. As a control we also shuffle the labels.

# %%
EDGES = np.linspace(0.7, 1, 31)  # of the bins of risk


def before_training(model, x, y, draws, seed, generator):
    counts = prior_confusions(model, x, y, draws=draws, redraws=100, seed=seed).double()
    # Renaming a network's answers gives another draw from the prior, for nothing.
    names = torch.rand(200, 10, generator=generator).argsort(1)
    right = counts[:, :, torch.arange(10), names].sum(3).flatten(1)
    risks = 1 - (right.numpy() - 0.5) / len(y)  # half a step up, off the bins' edges
    shuffled = y[torch.randperm(len(y), generator=generator)]
    control = prior_confusions(model, x, shuffled, draws=2, redraws=100, seed=seed)
    return {
        "variance": agreement_gap(counts).mean(1) / 100,
        "raw_variance": (right / len(y) - 0.1).square().mean(1),
        "control": agreement_gap(control.double()).mean() / 100,
        "shares": np.float32([np.histogram(r, EDGES)[0] / len(r) for r in risks]),
        "parameters": sum(weights.numel() for weights in model.parameters()),
    }


# %% [markdown]
# The quantity to be predicted is the test risk after training by Adam on $m$ examples, averaged over several runs from the same prior. Forty pairs take a while, so `runs.arrays` reads their stored results.


# %%
def after_training(model, pool, test, sizes, seeds, seed, generator, device):
    errors = np.empty((2, len(sizes), seeds))
    for i, repeat in np.ndindex(errors.shape[1:]):
        chosen = torch.randperm(len(pool[1]), generator=generator)[: sizes[i]]
        examples = pool[0][chosen], pool[1][chosen]
        recipe = {
            "steps": max(60, 20 * math.ceil(sizes[i] / 50)),
            "learning_rate": 0.002,
        }
        trained = fit(model, *examples, seed=seed + repeat, device=device, **recipe)
        for j, (x, y) in enumerate([test, examples]):
            errors[j, i, repeat] = (scores(trained, x).argmax(1) != y).double().mean()
    return {"test": errors[0], "training": errors[1]}


def measure(problem, kind, depth, width, n, draws, sizes, seeds, seed, device):
    (x, y), test, pool = images_of(problem, n)
    model = build(kind, depth, width, x.shape[1:])
    generator = torch.Generator().manual_seed(seed + 2**31)
    before = before_training(model, x, y, draws, seed, generator)
    return before | after_training(
        model, pool, test, sizes, seeds, seed, generator, device
    )


# %%
runs = LongRuns("attunement", ["pairs", "digits"], remake)
cases = [
    {"problem": problem, "kind": kind, "depth": depth, "width": width}
    for problem in PROBLEMS
    for kind, depth, width in NETWORKS
]
pairs = runs.arrays(
    "pairs",
    measure,
    data=f"MNIST, CIFAR-10 and {teacher_data()}",
    cases=[case | {"seed": seed + 10 * i} for i, case in enumerate(cases)],
    n=long_scored,
    draws=long_draws,
    sizes=[50, 300],
    seeds=long_seeds,
    seed=seed,
    device=device,
)

made = runs.provenance("pairs").settings
grid = len(PROBLEMS), len(NETWORKS)
found = {key: values.reshape(*grid, *values.shape[1:]) for key, values in pairs.items()}
variance, test_risk = found["variance"].mean(-1), found["test"].mean(-1)
is_cnn = np.array([kind == "CNN" for kind, _, _ in NETWORKS])
names = [f"{kind} {depth}×{width}" for kind, depth, width in NETWORKS]


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_pairs(m):
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.4))
    risk = test_risk[..., made["sizes"].index(m)]
    for ax, values in [(left, variance), (right, found["parameters"])]:
        for i, problem in enumerate(PROBLEMS):
            for chosen, marker, kind in [(is_cnn, "o", "CNNs"), (~is_cnn, "x", "MLPs")]:
                label = (
                    problem if ax is left and marker == "o" else f"_{problem}, {kind}"
                )
                look = {"color": style.COLOURS[i], "label": label}
                ax.plot(values[i, chosen], risk[i, chosen], marker, **look)
        ax.set(ylabel="test risk after training", xscale="log", ylim=(0, 1))
    left.set(title="By spread", xlabel=r"$\mathrm{Var}(R)$ under the prior")
    right.set(title="By size", xlabel="number of weights")
    look = {"handlelength": 0.8, "handletextpad": 0.3, "borderaxespad": 0.2}
    left.legend(loc="lower left", frameon=True, **look)
    return fig


explore(
    draw_pairs,
    made["sizes"],
    name="attunement",
    label="examples m",
    start=1,
    opening=True,
    alt="Test risk against the prior variance of the risk, and against the number of weights, for "
    "ten networks on four problems. The first falls from problem to problem; the second shows no such order.",
    caption=r"""**The spread of random networks differs far more between problems than between architectures.** Each mark is one of ten
    architectures on one of four problems, two of them versions of MNIST; CIFAR-10\* has arbitrary labels. Dots are convolutional networks and crosses dense ones. The height is the risk after training on $m$ examples, in a stored run.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
Each network is named by its depth and width. A cell gives $10^4\operatorname{{Var}}(R)$, and in brackets the test risk after {made["sizes"][-1]} examples.
""")
table(
    ["Network", "MNIST", "Permuted", "CIFAR-10", r"CIFAR-10\*"],
    [
        [
            name,
            *map("{:.2f} ({:.2f})".format, 1e4 * variance[:, j], test_risk[:, j, -1]),
        ]
        for j, name in enumerate(names)
    ],
)

# %% [markdown]
# ## How well the predictors rank the networks
#
# A predictor is useful if it puts the networks in the right order. *Spearman's rank correlation* measures that: replace each value by its rank, and take the ordinary correlation. It is 1 if two orders are the same, and $-1$ if they are opposite.
# We correlate each predictor with the test *accuracy*, $1-R$. The conjecture expects
# a positive value for the first two predictors, and a capacity bound suggests a negative one for the third.


# %%
def spearman(a, b):
    a, b = (stats.zscore(stats.rankdata(each, axis=-1), axis=-1) for each in (a, b))
    return (a * b).mean(-1)


# %% [markdown]
# We compute it over all pairs, and within each problem. The MLPs on permuted digits repeat those on plain digits, so the correlation over all pairs leaves them out.

# %%
BIN = 17  # of the risks from 0.87 to 0.88; its share has the same ranks as s(0.875)
distinct = is_cnn | (np.arange(len(PROBLEMS)) != 1)[:, None]


def correlations(networks, draws, repeats):
    """As (predictor, size, scope): all pairs, each problem, and the mean of those."""
    predictors = [
        found["variance"][:, networks][..., draws].mean(-1),
        found["shares"][:, networks][:, :, draws, BIN].mean(-1),
        found["parameters"][:, networks],
    ]
    accuracies = 1 - found["test"][:, networks][..., repeats].mean(-1)
    counted = distinct[:, networks]
    results = np.empty((3, accuracies.shape[-1], len(PROBLEMS) + 2))
    for i, size in np.ndindex(results.shape[:2]):
        a, b = predictors[i], accuracies[..., size]
        within = spearman(a, b)
        results[i, size] = spearman(a[counted], b[counted]), *within, within.mean()
    return results


# %% [markdown]
# The intervals come from a *bootstrap*, which resamples the architectures, the random networks and the trained ones. So they speak of other architectures like these, on these same problems.

# %%
counts = len(NETWORKS), made["draws"], made["seeds"]
observed = correlations(*map(np.arange, counts))
resampled = np.array(
    [correlations(*(rng.integers(k, size=k) for k in counts)) for _ in range(300)]
)
low, high = np.nanquantile(resampled, [0.025, 0.975], axis=0)
PREDICTORS = [r"$\mathrm{Var}(R)$", "$s(0.875)$", "weights"]

# %% tags=["hide-input"] jupyter={"source_hidden": true}
SCOPES = ["all pairs", *PROBLEMS, "within, on average"]
MARKS = [(style.BLUE, "o"), (style.SKY, "D"), (style.RED, "s")]
fig, axes = plt.subplots(
    len(made["sizes"]), 1, figsize=(5.4, 6.4), height_ratios=[7, 6]
)
for size, ax in enumerate(axes):
    ax.vlines(0, -0.5, len(SCOPES), color=style.GREY, lw=1)
    for i, (colour, marker) in enumerate(MARKS):
        heights = np.arange(len(SCOPES)) + 0.24 * (i - 1)
        ax.hlines(
            heights,
            low[i, size],
            high[i, size],
            color=colour,
            label=f"_{PREDICTORS[i]}, interval",
        )
        ax.plot(observed[i, size], heights, marker, color=colour, label=PREDICTORS[i])
    ax.set(title=f"After $m={made['sizes'][size]}$ examples", xlim=(-1.05, 1.05))
    ax.set(xlabel="rank correlation with accuracy", yticks=range(len(SCOPES)))
    ax.set_xticks([-1, -0.5, 0, 0.5, 1])
    ax.set(yticklabels=SCOPES, ylim=(len(SCOPES) - 0.5, -0.5 if size else -1.5))
axes[0].legend(
    loc="upper center", ncols=3, handletextpad=0, columnspacing=0.6, borderaxespad=0
)
show(
    fig,
    "rank-correlations",
    alt="Rank correlations with test accuracy for three predictors, with intervals, over all pairs "
    "and within each problem. The intervals within a problem are wide.",
    caption="""**The variance ranks all the pairs well, but has no clear lead within a problem.** Lines are 95% bootstrap
    intervals, from the stored run.""",
)

# %% [markdown]
# ### Is it the architecture, or the problem?
#
# Over all pairs, the variance looks like an excellent predictor. But any number that told the easy problems from the hard ones would look as good. As a control, we give every network its problem's mean variance.
#
# Someone who is choosing an architecture has only one problem. There we take the variance's *lead* to be its mean correlation within a problem, less the absolute value of that for the number of weights. We chose both comparisons after seeing the results.

# %%
problem_means = np.broadcast_to(variance.mean(1, where=distinct, keepdims=True), grid)
by_problem = spearman(problem_means[distinct], 1 - test_risk[..., -1][distinct])

lead = observed[0, -1, -1] - abs(observed[2, -1, -1])
leads = resampled[:, 0, -1, -1] - abs(resampled[:, 2, -1, -1])
lead_ends = np.nanquantile(leads, [0.025, 0.975])
early_leads = resampled[:, 0, 0, -1] - abs(resampled[:, 2, 0, -1])
early_ends = np.nanquantile(early_leads, [0.025, 0.975])

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
**Over all pairs, the correlation compares data sets.** At $m={made["sizes"][-1]}$ it is {observed[0, -1, 0]:.2f}, and
the problems' mean variances alone give {by_problem:.2f}. So the evidence is that the variance puts MNIST, CIFAR-10 and CIFAR-10\* in the right order, which a guess
would do one time in six. The intervals never resample the problems, and so do not show this doubt.

**Within one problem, it shows no clear advantage.** Its mean correlation is ${observed[0, -1, -1]:.2f}$, against ${observed[2, -1, -1]:.2f}$ for the number of weights, and the interval for its lead runs from ${lead_ends[0]:.2f}$ to ${lead_ends[1]:.2f}$.
Larger networks tend to do better, which a capacity bound would not suggest. [The table](#the-experiment) shows what the variance misses: it falls with depth and barely
notices width, while training gains much from width.

The variance describes the first step of learning, so it should do better with fewer examples. At $m={made["sizes"][0]}$ the two correlations are
${observed[0, 0, -1]:.2f}$ and ${observed[2, 0, -1]:.2f}$, but the lead's interval still spans zero, from ${early_ends[0]:.2f}$ to ${early_ends[1]:.2f}$.
The entropy at a high risk ranks the networks much as the variance does, as we should expect near the top of a parabola.
""")
say(
    f"""
Our test cannot decide. The spread puts three distinct problems in the right order, but three are too few. Within one problem, its rank correlation with accuracy is {observed[0, -1, -1]:.2f},
against {observed[2, -1, -1]:.2f} for a plain count of the weights, and the difference is well within the error.
""",
    opening=True,
)
claim(
    "paper",
    "§6, conjecture",
    says="The variance of the risk over random weights is likely to predict generalisation better than its asymptotic behaviour does.",
    found=f"Its rank correlation with accuracy is {observed[0, -1, 0]:.2f} over all pairs, but each problem's mean variance alone gives "
    f"{by_problem:.2f}, and there are in effect three problems. Within one, its lead over the number of weights, which stands for the "
    f"asymptotic behaviour, is ${lead:.2f}$ (${lead_ends[0]:.2f}$ to ${lead_ends[1]:.2f}$).",
    verdict="inconclusive",
    # The problems alone give nearly all of it, and within them there is no clear lead.
    value=[by_problem / observed[0, -1, 0], *lead_ends],
    within=([0.9, -np.inf, 0], [np.inf, 0, np.inf]),
    stored=True,
    at="rb-rank-correlations",
)

# %% [markdown]
# ## Checks of the run
#
# If equation (1) has removed the chance variation of a finite set, shuffled labels should leave no variance. And an MLP's prior treats all pixels alike, so permuting them should change nothing.

# %%
errors = stats.sem(found["variance"], axis=-1)
control = mean_with_error(1e4 * pairs["control"])
uncorrected = 1e4 * 0.9 * 0.1 / made["n"]  # the binomial variance of a measured risk
control_misses = np.abs([control.value, uncorrected]) / stats.sem(
    1e4 * pairs["control"]
)
permuting = np.abs(variance[1] - variance[0]) / np.hypot(errors[0], errors[1])

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
Shuffled labels give a mean $10^4\operatorname{{Var}}(R)$ of {plus_minus(control)}, where the finite set would add {uncorrected:.2f}. Permuting moves the MLPs' variances by at most {permuting[~is_cnn].max():.1f} standard errors.
The median standard error of a variance is {np.median(errors / variance):.0%}, and {np.mean(found["training"] <= 0.02):.0%} of the trained networks end with a training error of 2% or less.
""")
claim(
    "book",
    "The variance of the risk, controls",
    says="Shuffled labels give a variance of zero, and permuted pixels leave an MLP's unchanged.",
    found=rf"With shuffled labels $10^4\operatorname{{Var}}(R)$ is {plus_minus(control)}; uncorrected, it would be {uncorrected:.2f}. "
    f"Permuting moves the MLPs by at most {permuting[~is_cnn].max():.1f} standard errors, and the CNNs by at least {permuting[is_cnn].min():.0f}.",
    verdict="passed",
    value=[control_misses, [permuting[~is_cnn].max(), permuting[is_cnn].min()]],
    within=([0, 4], [4, np.inf]),
    stored=True,
    at="checks-of-the-run",
)

# %% [markdown]
# We also run one small CNN live on the built-in digits, and compare it with ten stored runs.

# %%
small = {"problem": "digits", "kind": "CNN", "depth": 2, "width": 4, "n": 500}
small |= {"draws": 30, "sizes": [50], "seeds": 1, "device": device}
digits = runs.arrays(
    "digits",
    measure,
    data="the built-in digits",
    cases=[{"seed": seed + 1 + repeat} for repeat in range(10)],
    seed=seed,
    **small,
)
now = measure(seed=seed, **small | {"seeds": 4})

live = [1e4 * now["variance"].mean().item(), now["test"].mean()]
then = np.array([1e4 * digits["variance"].mean(1), digits["test"].mean((1, 2))])
repeats, averaged = then.shape[1], np.array([1, now["test"].size])
scatter = then.std(1, ddof=1) * np.sqrt(1 / averaged + 1 / repeats)  # of the difference
leeway = margin_of_error(scatter, repeats)
at_chance = [0, 0.9]  # of networks that are blind to the classes

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
Live, $10^4\operatorname{{Var}}(R)$ is {live[0]:.1f} and the test risk is {live[1]:.2f}. The stored runs average {then[0].mean():.1f} and {then[1].mean():.2f}.
""")
claim(
    "book",
    "The variance of the risk, live",
    says="A live run matches stored ones in its variance and its test risk.",
    found=rf"$10^4\operatorname{{Var}}(R)$ is {live[0]:.1f} live and {then[0].mean():.1f} stored. Networks that are blind to the classes would miss in both.",
    verdict="passed",
    value=np.abs([live, at_chance] - then.mean(1)) / leeway,
    within=([[0], [1]], [[1], [np.inf]]),
    at="checks-of-the-run",
)

# %% [markdown]
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
- The variance of the risk under the prior measures whether random networks already group the examples as the labels do.
- It orders our problems by difficulty, but there are in effect only three.
- Within a problem it ranks architectures no better, as far as we can tell, than their number of weights.
- Ten small architectures, one recipe and at most {made["sizes"][-1]} examples leave the paper's conjecture open.
""")

# %% [markdown]
# ## Exercises
#
# **1. A perfect grouping.** Suppose that every random network gave each class one answer, chosen at random.
# What would $\operatorname{Var}(R)$ be? What share of that do these networks reach?

# %% [markdown] tags=["solution"]
# Two examples of one class would always agree, so $A_{\mathrm{same}}=1$. Two of different classes would agree one time in ten, so $A_{\mathrm{different}}=0.1$. Equation (1) then gives 0.009.
# Real random networks fall far short of that, so a slight tendency to group the classes is enough to start learning.

# %% tags=["solution"]
table(
    ["Problem", "Best network's share"],
    [
        [problem.replace("*", r"\*"), f"{row.max() / 0.009:.1%}"]
        for problem, row in zip(PROBLEMS, variance, strict=True)
    ],
)

# %% [markdown]
# **2. Does the variance notice a scrambled image?** Permuting the pixels should hurt a CNN. Compare what it
# does to the variance with what it does to the test risk.

# %% [markdown] tags=["solution"]
# Permuting breaks up the neighbourhoods that convolutions and pooling rely on. For each CNN we divide its variance on permuted digits by that on plain ones, and subtract the test risks.
# The variance does notice: it falls, and the risk rises. Here the conjecture points the right way, though this again compares two problems, and not two architectures.

# %% tags=["solution"]
ratios, rises = variance[1] / variance[0], test_risk[1, :, -1] - test_risk[0, :, -1]
table(
    ["Network", "Ratio of variances", "Rise in risk"],
    [[names[j], f"{ratios[j]:.2f}", f"{rises[j]:.2f}"] for j in np.flatnonzero(is_cnn)],
)
