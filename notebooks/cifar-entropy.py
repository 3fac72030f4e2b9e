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
# # Real labels and arbitrary ones
#
# A convolutional network can learn to tell cats from lorries. It can also fit labels that mean
# nothing, so its [capacity](capacity.ipynb#summary) cannot say which it will learn from few examples.
# **Can the risk entropy tell real labels from arbitrary ones?** We hold the images fixed, change
# the labels, and measure the curve each time.

# %% tags=["parameters"]
n_digits = 150  # digits that score the live run
effort = 1.0  # scales the length of every run
remake = ""  # long runs to make again: "all", or names with commas between
long_scored = 9000  # CIFAR-10 test images that the long runs score
long_beta_max = 1000.0  # their largest inverse temperature
seed = 0  # of the random numbers
device = "auto"  # "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(globals(), "1 <= n_digits <= 4744", "effort > 0", "0 <= seed < 2**63")
if remake:
    check_parameters(globals(), "1 <= long_scored <= 10_000", "long_beta_max > 0")

# %%
from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import special, stats
from torch import nn

import riskbook_lib as rb
from riskbook_lib import style
from riskbook_lib.networks.architectures import cnn2, mlp
from riskbook_lib.networks.data import cifar10, mnist
from riskbook_lib.publishing import (
    LongRuns,
    band,
    claim,
    explore,
    margin_of_error,
    plus_minus,
    say,
    show,
    stored_provenance,
    stored_result,
    table,
    teacher_data,
    teacher_labels,
)

style.use()

# %% [markdown]
# ## Two networks and three sets of labels
#
# CIFAR-10 has colour photographs of 32 × 32 pixels in ten classes, so chance is again a risk of 0.9. We try two networks on it.
# CNN2 has four convolutions under two dense layers. The *multilayer perceptron* (MLP) is those dense layers alone, fed with the pixels. They have almost the same
# number of weights, 2.4 million. Both get [the prior and the sampler](mnist-entropy.ipynb#the-network-and-its-prior) that we used on MNIST.
#
# The same images get three sets of labels.
#
# 1. **Real labels,** the true classes.
# 2. **A teacher's labels.** Train a copy of CNN2, the *teacher*, to fit random labels on the training images, as [Zhang and colleagues (2017)](../book/references.md#zhang2017) did. Then take its answers on the test images
#    as the truth. This problem is called CIFAR-10\*. Its rule is arbitrary, yet *realisable*: CNN2 can match it exactly, since the teacher is one of its settings.
# 3. **Random labels,** drawn independently for the scored images themselves. There is no rule behind these at all, so any fall in risk is memorising.
#
# The networks and CIFAR-10\* come from [the paper](../book/references.md#belcher). The third set is our control.
# We read the teacher from the stored record of [an appendix](stability.ipynb#the-networks).

# %%
teachers = stored_result("stability", "adam")  # the teacher is the second of these
schooling = stored_provenance()["stability", "adam"].settings
class_shares = np.bincount(teacher_labels(), minlength=10) / 10_000

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
Our teacher made {schooling["epochs"]} passes over {schooling["n_train"]:,} of the 50,000 training images,
and ended with a training error of {teachers["training_error"][1]:.3f}. It gives each
class between {class_shares.min():.1%} and {class_shares.max():.1%} of the test images, so the best constant answer has a risk of {1 - class_shares.max():.3f}.
""")

# %% [markdown]
# ### BatchNorm must be fixed
#
# CNN2 has batch normalisation (BatchNorm) layers, which in ordinary use subtract the mean of the current batch and
# divide by its standard deviation. An image's answer would then depend on the rest of its batch, and the risk
# would not be a function of the weights alone. So each such layer here subtracts one constant and divides by another. `cnn2` sets the two from 256
# unlabelled images, passed through draws from the prior. The teacher shares these constants, which keeps it inside the family that the chains explore.
#
# ### The experiment
#
# This function builds one problem. It scores the first $n$ test images, and holds out some of the rest.


# %%
def cifar_landscape(network, labels, n, n_unseen, label_seed, device):
    [unlabelled] = cifar10(256, part="train", shuffle=False)
    model = cnn2(unlabelled.x) if network == "CNN2" else mlp()
    [(x, y)] = cifar10(10_000, part="test", shuffle=False)
    if labels == "teacher":
        y = teacher_labels()
    elif labels == "random":
        generator = torch.Generator().manual_seed(label_seed)
        y = torch.randint(10, y.shape, generator=generator)
    # With all 10,000 scored, none is left to hold out.
    unseen = (x[n : n + n_unseen], y[n : n + n_unseen]) if n < len(y) else None
    return rb.NetworkLandscape(model, x[:n], y[:n], holdout=unseen, device=device)


# %% [markdown]
# We measure four curves, [as for MNIST](mnist-entropy.ipynb#the-measurement). They are read from the store unless `remake` names them.
# With real labels CNN2's convolutions have much to learn, so that run stays twenty times as long at each temperature. It takes minutes on a fast GPU, and hours without one.
# With the teacher's labels they have a little to learn, and the run stays three times as long.

# %%
PROBLEMS = {  # the network and its labels
    "cnn2": ("CNN2", "real"),
    "mlp": ("MLP", "real"),
    "teacher": ("CNN2", "teacher"),
    "random": ("CNN2", "random"),
}
runs = LongRuns("cifar-entropy", [*PROBLEMS, "labellings"], remake)
usual = {"n_unseen": 1000, "label_seed": seed + 1, "device": device}
lengths = {name: {"effort": effort} for name in PROBLEMS}
lengths["cnn2"] = {"effort": 20 * effort, "chains": 4}
lengths["teacher"] = {"effort": 3 * effort}
stored = {}
for name, (network, labels) in PROBLEMS.items():
    curve = runs.curve(
        name,
        cifar_landscape,
        data=teacher_data() if labels == "teacher" else "CIFAR-10",
        beta_max=long_beta_max,
        seed=seed,
        settings=usual | {"network": network, "labels": labels, "n": long_scored},
        **lengths[name],
    )
    if not any(stage.by_move for stage in curve._stages):
        # No record shows that heating began from a better trunk, so check it in full.
        stages = [replace(stage, bracketed=False) for stage in curve._stages]
        curve = rb.Curve(stages, curve.info)
    stored[name] = curve

# %% [markdown]
# ## What the curves say
#
# From each curve we read the entropy $s(r)$, and the Boltzmann risk $R_B(\beta)$, which is the mean risk under the prior times $e^{-\beta R}$. The chains at $\beta$
# gather where the entropy has slope $\beta$. So the gentler the curve, the lower the risk that a given $\beta$ reaches, and the
# [fewer examples](gibbs-learning.ipynb#the-annealed-approximation) we expect learning to need.
#
# We compare the runs at the largest $\beta$ at which all four are [trusted](mnist-entropy.ipynb#what-trusted-means).
# The runs are independent, so the squared standard error of a difference is the sum of theirs.


# %%
def difference(first, second):
    error = np.hypot(first.stderr, second.stderr)
    trusted = np.logical_and(first.trusted, second.trusted)
    return rb.Estimate(first.value - second.value, error, trusted)


n = runs.provenance("cnn2").settings["n"]
top = min(curve.betas[-1] for curve in stored.values())
betas = np.linspace(0, top, 21)
titles = {name: ", ".join(problem) for name, problem in PROBLEMS.items()}
entropies = {name: curve.entropy(curve.bin_centres) for name, curve in stored.items()}
boltzmann = {name: curve.boltzmann_risk(betas) for name, curve in stored.items()}

firm = min(curve.beta_trusted for curve in stored.values())
warm = {name: curve.boltzmann_risk(firm) for name, curve in stored.items()}
teacher_gap = difference(warm["teacher"], warm["cnn2"])

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(
    f"""Yes: good weights are far rarer for arbitrary labels. When we favour low error rates equally strongly, a convolutional network's error on photographs
    falls from 90% to **{warm["cnn2"].value:.1%} with real labels, but only to {warm["teacher"].value:.1%} with those of an arbitrary rule,** although the network can express that rule exactly.""",
    opening=True,
)

# %% tags=["hide-input"] jupyter={"source_hidden": true}
COLOURS = {"cnn2": style.BLUE, "mlp": style.ORANGE}
COLOURS |= {"teacher": style.GREEN, "random": style.PURPLE}


def draw_cooling(beta):
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.3))
    for name, colour in COLOURS.items():
        r, s = stored[name].bin_centres, entropies[name]
        band(left, r, s, colour, titles[name])
        band(right, betas, boltzmann[name], colour, f"_{titles[name]}")
        risk, known = stored[name].boltzmann_risk(beta), np.isfinite(s.value)
        height = np.interp(risk.value, r[known], s.value[known])
        look = {"ms": 9, "mew": 1.8, "color": colour, "zorder": 3}
        look["mfc"] = colour if risk.trusted else "white"
        left.plot(risk.value, height, "o", **look)
    right.axvline(beta, color=style.GREY, lw=1)
    left.set(title="How rare each risk is", xlabel="risk $r$", ylabel="entropy $s(r)$")
    right.set(xlabel=r"inverse temperature $\beta$", ylabel="Boltzmann risk $R_B$")
    right.set_title("Where the chains go")
    left.legend(loc="lower right", handlelength=1, borderaxespad=0, labelspacing=0.3)
    return fig


explore(
    draw_cooling,
    betas[::2],
    name="cifar-entropy",
    label="β",
    start=5,
    opening=True,
    alt="Four entropy curves fall from a common peak at a risk of 0.9. Those for real labels "
    "fall much more slowly than those for a teacher's labels and for random ones.",
    caption=rf"""**With real labels the entropy falls gently, and with arbitrary ones steeply.** It is the log density of the error rate over random weights, for a convolutional network (CNN2) and a dense one (MLP) on
    {n:,} CIFAR-10 images. The teacher is a network fitted to random labels. Each large dot marks where its curve has slope $\beta$.
    Any open circles are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["Network, labels", f"Risk at *β* = {firm:.0f}"],
    [[titles[name], plus_minus(risk, 4)] for name, risk in warm.items()],
)
say(rf"""
With the teacher's labels, CNN2's risk falls only {(0.9 - warm["teacher"].value) / (0.9 - warm["cnn2"].value):.0%} as far as with real ones.
The network and the images are the same, and only for the teacher's labels is a perfect solution known to
exist. Yet those are the harder ones to start learning. So the entropy sees what capacity cannot, which is the main point of the paper's Fig. 4.
""")
claim(
    "paper",
    r"Fig. 4, CIFAR-10\*",
    says="With the labels of a teacher trained on random ones, the entropy falls far faster.",
    found=rf"At $\beta={firm:.0f}$ the Boltzmann risk is {plus_minus(warm['teacher'], 4)}, against "
    f"{plus_minus(warm['cnn2'])} with real labels.",
    verdict="replicated",
    value=teacher_gap.value / teacher_gap.stderr,
    within=(4, np.inf),
    stored=True,
    at="rb-cifar-entropy",
)

# %% [markdown]
# ## Does the architecture matter?
#
# Trained convolutional networks beat MLPs on photographs, so we might expect CNN2 to have the gentler curve and the lower Boltzmann risk. The paper reports just that.
#
# The *partition function* $Z(\beta)$, the prior mean of $e^{-\beta R}$, sums up the comparison in one number: it is larger for the network with more prior mass at low risks. By
# [thermodynamic integration](boltzmann-risk.ipynb#thermodynamic-integration), CNN2's $\log Z$ less the MLP's is the area under the MLP's Boltzmann risk less CNN2's. We look at that difference, and at its area.

# %%
rivals = stored["mlp"], stored["cnn2"]
held_out = {
    name: run.holdout_risk(betas)
    for name, run in stored.items()
    if run.info["held_out"]
}
firm_area, top_area = (
    difference(*(run.log_partition(beta) for run in reversed(rivals)))
    for beta in (firm, top)
)
fine = np.linspace(0, top, 101)[1:]
lead = difference(*(run.boltzmann_risk(fine) for run in rivals))
crossing = fine[lead.value < 0].max(initial=0)  # the last β with the MLP ahead
crossing_risk = stored["mlp"].boltzmann_risk(crossing).value

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, ax = plt.subplots(figsize=(5.6, 3.2))
for risks, colour, label in [
    (held_out, style.ORANGE, "held out"),
    (boltzmann, style.BLUE, "scored"),
]:
    if risks:
        band(ax, betas, difference(risks["mlp"], risks["cnn2"]), colour, label)
ax.axhline(0, color=style.BLACK, ls="--", lw=1.2)
ax.set(xlabel=r"inverse temperature $\beta$", ylabel="the MLP's risk less CNN2's")
ax.legend(loc="upper left")
show(
    fig,
    "architectures",
    alt="The MLP's mean risk less CNN2's is negative at small beta. It crosses zero about half-way "
    "along, and then rises steadily. The held-out images show the same.",
    caption="""**The MLP starts faster, and CNN2 appears to overtake it.** Above the dashed line CNN2 has the lower risk. Bands are two standard errors, and open circles are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
The order depends on how far we cool. Up to $\beta={firm:.0f}$, as far as both runs are trusted, the area is {plus_minus(firm_area, 1)} nats, so there the MLP has the larger $Z$.
But the two risks cross near $\beta={round(crossing, -1):.0f}$, at a risk of {crossing_risk:.2f}, and by $\beta={top:g}$ the area has grown to {plus_minus(top_area, 1)}.
A lagging trunk would make CNN2's risk too high, so its late lead is probably real.

So at lower risks the evidence leans the paper's way, but does not decide. Perhaps random convolutions are poorer features than raw pixels, and only a cold chain improves them. We have not tested that.
""")
claim(
    "paper",
    "Fig. 4, CNN2 and the MLP",
    says="On CIFAR-10 the entropy falls more slowly for CNN2 than for the MLP.",
    found=rf"Near chance it is the other way round. In one run of each, CNN2 overtakes at a risk of about {crossing_risk:.1f}. Its $\log Z$ less the MLP's is "
    rf"{plus_minus(firm_area, 1)} at $\beta={firm:.0f}$, and {plus_minus(top_area, 1)} at $\beta={top:g}$.",
    verdict="inconclusive",
    value=[firm_area.value / firm_area.stderr, top_area.value, firm / top],
    # A run that is trusted throughout calls for another verdict.
    within=([-np.inf, 0, 0], [-4, np.inf, 0.99]),
    stored=True,
    at="rb-architectures",
)

# %% [markdown]
# ## Is the entropy a parabola?
#
# We have seen only the top of each curve, and it is tempting to fit a quadratic and extend it, as the paper does. A quadratic $s(r)$ means a normal
# distribution of risks, say of variance $v$. Its slope equals $\beta$ at a distance $\beta v$ below the peak, so
#
# $$\begin{aligned}
# s(r)&=\text{constant}-\frac{(r-0.9)^2}{2v}, \\
# R_B(\beta)&=0.9-\beta v.
# \end{aligned} \tag{1}$$
#
# We fit a parabola to each curve where it is trusted, and read $\sqrt v$ from its curvature. The second line of equation (1) gives $\sqrt v$ again, from the Boltzmann risk at any one $\beta$. That is a sharper test than the
# look of a fit: for a true parabola, every $\beta$ must give the same value.

# %%
fits, lowest, widths = {}, {}, {}
for name, curve in stored.items():
    r, s = curve.bin_centres, entropies[name]
    usable = s.trusted & (r < 0.91)
    fits[name] = np.polynomial.Polynomial.fit(r[usable], s.value[usable], 2)
    lowest[name], widths[name] = r[usable].min(), (-1 / fits[name].deriv(2)(0.9)) ** 0.5


def width_at(curve, beta):
    """The √v that the Boltzmann risk at this β implies, with its standard error."""
    fall = difference(curve.boltzmann_risk(0), curve.boltzmann_risk(beta))
    width = np.sqrt(fall.value / beta)
    return rb.Estimate(width, fall.stderr / (2 * beta * width), fall.trusted)


probes = firm * np.array([0.1, 0.4, 1])
from_risk = {name: [width_at(run, b) for b in probes] for name, run in stored.items()}

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, ax = plt.subplots(figsize=(5.6, 3.8))
edge = min(run.bin_edges[0] for run in stored.values()) - 0.1
for name, colour in COLOURS.items():
    inside, beyond = np.linspace(lowest[name], 0.91), np.linspace(edge, lowest[name])
    ax.plot(inside, fits[name](inside), color=colour, label=titles[name])
    ax.plot(
        beyond,
        fits[name](beyond),
        ":",
        color=colour,
        label=f"_{titles[name]}, extended",
    )
    r, s = stored[name].bin_centres, entropies[name]
    for chosen, face, kind in [
        (s.trusted, colour, "trusted"),
        (~s.trusted, "none", "not trusted"),
    ]:
        look = {
            "ms": 3,
            "color": colour,
            "mfc": face,
            "label": f"_{titles[name]}, {kind}",
        }
        ax.plot(r[chosen], s.value[chosen], "o", **look)
bottom = 1.4 * min(np.nanmin(each.value) for each in entropies.values())
ax.set(xlabel="risk $r$", ylabel="entropy $s(r)$", xlim=(edge, 0.95), ylim=(bottom, 10))
ax.legend(loc="upper left")
show(
    fig,
    "quadratic-fits",
    alt="Four parabolas through the measured entropies, drawn solid where they were fitted and "
    "dotted where they are extended.",
    caption="""**A parabola fits the top of each curve.** Each is fitted to the filled points up to a risk of 0.91. Its dotted part is extrapolation, and not measurement.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    [
        "Network, labels",
        "$\\sqrt v$, fitted",
        *(f"At *β* = {beta:.0f}" for beta in probes),
    ],
    [
        [
            titles[name],
            f"{widths[name]:.4f}",
            *(plus_minus(each, 5) for each in from_risk[name]),
        ]
        for name in stored
    ],
)
say(r"""
The fits look close, yet the two curves for real labels are not parabolas. As we cool, the MLP's width turns down while CNN2's keeps growing, which is how it catches up.
(With random labels the risk is spread over less than one bin, so the fitted width is too large.)
Nor can a parabola hold all the way down, since equation (1) would make the risk negative beyond $\beta=0.9/v$. The fits describe the start of learning, and cannot say where it ends.
""")

# %% [markdown]
# ## How much of the fall is memorising?
#
# The risk with the teacher's labels does fall a little. Is CNN2 starting to learn the teacher's rule? Even [a machine that only guesses](mnist-entropy.ipynb#eq-1) lowers its scored risk as it cools, though not its held-out risk.
# The run with random labels shows how far CNN2 falls when there is nothing to learn.

# %%
guessing = special.expit(np.log(9) - betas / n)

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.4))
for name, colour in COLOURS.items():
    band(left, betas, boltzmann[name], colour, titles[name])
for name, risk in held_out.items():
    band(right, betas, risk, COLOURS[name], f"_{titles[name]}")
look = {"ls": "--", "color": style.BLACK, "lw": 1.2}
left.plot(betas, guessing, label="guessing", **look)
right.axhline(0.9, **look)
limits = left.get_ylim()[0] - 0.02, 0.92
for ax, title in [(left, "Scored"), (right, "Held out")]:
    ax.set(xlabel=r"inverse temperature $\beta$", ylabel="mean risk")
    ax.set(title=title, ylim=limits)
left.legend(loc="lower left", handlelength=1.4, borderaxespad=0.2)
show(
    fig,
    "memorising",
    alt="On scored images every risk falls as beta grows. On held-out images the risk for real "
    "labels falls too, that for the teacher's falls a little, and that for random labels stays at 0.9.",
    caption=f"""**With arbitrary labels on {n:,} images, memorising is part of the fall.** Stored runs. The dashed lines are
    those of independent guesses.""",
)

# %% [markdown]
# That control is only one labelling, but we can average over all of them exactly. Fix the weights, and draw each of the $n$ labels at random. Whatever the network answers, each answer is wrong with probability 0.9, independently of the others.
# Each error multiplies $e^{-\beta R}$ by $e^{-\beta/n}$. So, for those weights and hence for the prior mean too,
#
# $$\mathbb E_{\text{labels}}\,Z(\beta)=\left(0.1+0.9\,e^{-\beta/n}\right)^n. \tag{2}$$
#
# This holds for any network and any images, and it is the guesser's partition function. A single labelling departs from it, because a network gives similar images the same answer, and some labellings happen to agree with that more than others.
# To see by how much, we repeat the control at a size that a CPU can afford: CNN2 on a few of the built-in MNIST digits, shrunk to 7 × 7 pixels. We keep $\beta^2/n$ as it was, since that [sets the size of memorising](mnist-entropy.ipynb#eq-4).


# %%
def one_labelling(n_digits, beta, effort, seed, device):
    x, unlabelled = (nn.functional.avg_pool2d(x, 4) for x, _ in mnist(n_digits, 256))
    labels = np.random.default_rng(seed).integers(10, size=n_digits)
    landscape = rb.NetworkLandscape(cnn2(unlabelled), x, labels, device=device)
    curve = rb.risk_entropy(landscape, beta, effort=effort, seed=seed)
    log_z, risk = curve.log_partition(beta), curve.boltzmann_risk(beta)
    return {
        "log_z": [log_z.value, log_z.stderr],
        "risk": [risk.value, risk.stderr],
        "log_z_at_half": curve.log_partition(beta / 2).value,
        "trusted": log_z.trusted,
    }


small = {"n_digits": n_digits, "effort": effort, "device": device}
small["beta"] = round(top * (n_digits / n) ** 0.5)
labellings = runs.arrays(
    "labellings",
    one_labelling,
    data="the built-in digits, at 7 × 7 pixels",
    cases=[{"seed": seed + 1 + case} for case in range(16)],
    **small,
)

# %% [markdown]
# Now divide the fall from 0.9 with random labels by the fall with the teacher's. This share supposes that CNN2 memorises either set about equally well, and that memorising adds to any learning.
# For its error, we take the control to scatter as the small runs do, in proportion to the guesser's fall.

# %%
repeated = runs.provenance("labellings").settings
n_small, beta_small = repeated["n_digits"], repeated["beta"]
small_fall = 0.9 - special.expit(np.log(9) - beta_small / n_small)
scatter = labellings["risk"][:, 0].std(ddof=1) / small_fall

taught, control = (stored[name].boltzmann_risk(top) for name in ("teacher", "random"))
memorised = (0.9 - control.value) / (0.9 - taught.value)
by_guessing = (0.9 - guessing[-1]) / (0.9 - taught.value)
memorised_error = np.hypot(
    scatter * by_guessing,
    memorised * np.hypot(*(r.stderr / (0.9 - r.value) for r in (taught, control))),
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At $\beta={top:g}$ the risk is {plus_minus(taught, 4)} with the teacher's labels, and {plus_minus(control, 4)} with random ones.
So **memorising accounts for {memorised:.0%} ± {memorised_error:.0%} of CIFAR-10\*'s fall.** Nearly all of that error is the scatter between labellings. It is only a guide, as the small runs have other images.
The guesser in place of our control gives {by_guessing:.0%}. The share belongs to {n:,} images, and would vanish with many more.

The rest of the fall shows on held-out images too. But it need not be the teacher's rule that CNN2 has learnt, since always giving the teacher's commonest answer would already
score {1 - class_shares.max():.3f}. We have no control that separates the two.
""")
claim(
    "paper",
    r"§5, CIFAR-10\* when cold",
    says=r"The Boltzmann risk is only slightly below 0.9, even at $\beta=1000$.",
    found=rf"On {n:,} images it is {plus_minus(taught, 4)} at $\beta={top:g}$. "
    f"Purely random labels give {memorised:.0%} ± {memorised_error:.0%} of that fall.",
    verdict="replicated",
    value=[min(top, stored["teacher"].beta_trusted), taught.value],
    within=([1000, 0.85], [np.inf, 0.9]),
    stored=True,
    at="rb-memorising",
)

# %% [markdown]
# ## Checks of the run
#
# ### Have the long runs converged?
#
# [As on MNIST](mnist-entropy.ipynb#has-it-converged), we find $\log Z$ from cooling alone and from heating alone. We also count the visits of a chain to a cold temperature during which its *trunk*, the convolutions, never moved.

# %%
COLD = 300
gaps, stood_still = {}, {}
for name, curve in stored.items():
    means = {(s.heating, s.beta): s.risks.mean() for s in curve._stages}
    hysteresis = [means[False, beta] - means[True, beta] for beta in curve.betas]
    gaps[name] = abs(np.trapezoid(hysteresis, curve.betas))
    if "trunk" in curve._stages[0].records:
        trunks = [s.records["trunk"] for s in curve._stages if s.beta >= COLD]
        stood_still[name] = np.mean([np.ptp(trunk, axis=0) == 0 for trunk in trunks])

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    [
        "Network, labels",
        f"Gap in log *Z*({top:g})",
        f"Trunk still, from *β* = {COLD}",
        "Trusted to *β*",
    ],
    [
        [
            titles[name],
            f"{gaps[name]:.1f}",
            f"{stood_still[name]:.0%}" if name in stood_still else "no trunk",
            f"{curve.beta_trusted:.0f}",
        ]
        for name, curve in stored.items()
    ],
)
say(
    """Where CNN2's trunk has much to learn, it mixes slowly when cold, and that ends our trust in the run. The contrast between the labels does not rest on those temperatures."""
    if firm < top
    else "All four runs pass every check."
)

# %% [markdown]
# ### An exact test of the sampler
#
# Equation (2) tests the sampler on a convolutional network, with no approximation: the mean of $Z$ over the small runs must match it. To see that the test can fail, consider a sampler whose chains are too warm, and sit at $\beta/2$ when they should be at $\beta$.
# Thermodynamic integration of their risks would give $2\log Z(\beta/2)$, which we can read from the same runs.

# %%
exact = n_small * np.log(0.1 + 0.9 * np.exp(-beta_small / n_small))
log_z = labellings["log_z"][:, 0]
misses, margins = {}, {}
for sampler, values in ("Ours", log_z), ("Too warm", 2 * labellings["log_z_at_half"]):
    ratios = np.exp(values - exact)
    misses[sampler] = np.log(ratios.mean())
    margins[sampler] = margin_of_error(stats.sem(ratios) / ratios.mean(), len(ratios))

# %% [markdown]
# The small runs are stored, so we also run one more labelling live, more briefly. It should fall among them.

# %%
live = one_labelling(seed=seed, **small | {"effort": 0.5 * effort})
live_margin = margin_of_error(
    log_z.std(ddof=1) * np.hypot(1, len(log_z) ** -0.5), len(log_z)
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["Sampler", "Log mean *Z*, less the exact value", "Allowed"],
    [
        [name, f"{miss:+.2f}".replace("-", "−"), f"±{margins[name]:.2f}"]
        for name, miss in misses.items()
    ],
)
say(rf"""
These are {len(log_z)} labellings of {n_small} digits at $\beta={beta_small:g}$. Of these short runs, {labellings["trusted"].sum()} pass every check of convergence, and the test leaves none out. Their $\log Z$ has a mean of ${log_z.mean():.1f}$ and a standard deviation of {log_z.std(ddof=1):.1f}.
The live run gives ${live["log_z"][0]:.1f}$, and chains that ignored the tilt would give ${-0.9 * small["beta"]:.1f}$.
""")
claim(
    "book",
    "CNN2 on random labels",
    says=r"Averaged over random labellings, $Z=(0.1+0.9\,e^{-\beta/n})^n$. A sampler at half the right $\beta$ would miss.",
    found=f"Over {len(log_z)} labellings of {n_small} digits ({labellings['trusted'].sum()} of the runs trusted), the log of the mean is {abs(misses['Ours']):.2f} nats off, where {margins['Ours']:.2f} is allowed. "
    f"The wrong sampler's is {abs(misses['Too warm']):.2f} off.",
    verdict="passed",
    value=[abs(miss) / margins[name] for name, miss in misses.items()],
    within=([0, 1], [1, np.inf]),
    stored=True,
    at="an-exact-test-of-the-sampler",
)
claim(
    "book",
    "CNN2 on random labels, live",
    says="A live run on a new labelling falls among the stored ones. Chains that ignored the tilt would not.",
    found=rf"Its $\log Z$ is ${live['log_z'][0]:.1f}$, and theirs have a mean of ${log_z.mean():.1f}$.",
    verdict="passed",
    value=[
        abs(each - log_z.mean()) / live_margin
        for each in (live["log_z"][0], -0.9 * beta_small)
    ],
    within=([0, 1], [1, np.inf]),
    at="an-exact-test-of-the-sampler",
)

# %% [markdown]
# ## Where we differ from the paper
#
# - **CNN2 and the MLP.** The paper finds that CNN2 has the gentler curve. [Near chance](#does-the-architecture-matter) we find the opposite, and at lower risks we probably agree.
# - **The control.** The paper has no run with purely random labels, nor held-out risks.
# - **BatchNorm.** The paper does not say how it treats these layers. Ours are fixed.
# - **The teacher.** The paper's was trained on CIFAR-10's training set, and ours on a part of it.
#
# The cost differs too. We add up the stored runs that repeat the paper's experiments on networks.

# %%
replicas = ("mnist-entropy", "learning-curves", "cifar-entropy", "stability")
bill = [run for (chapter, _), run in stored_provenance().items() if chapter in replicas]
cpu_hours = sum(run.cpu_seconds for run in bill if run.on_cpu) / 3600
gpu_minutes = sum(run.seconds for run in bill if not run.on_cpu) / 60

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
They took {cpu_hours:.1f} CPU hours and {gpu_minutes:.0f} GPU minutes, on [this hardware](../book/status.md#stored-results), not counting trials. The paper reports 1,472 hours on RTX 8000 GPUs, and
made several independent runs where we cooled and heated once.
""")

# %% [markdown]
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
- The entropy depends on the labels, where capacity does not. At $\beta={firm:.0f}$, CNN2's risk is {warm["cnn2"].value:.2f} with real labels and {warm["teacher"].value:.2f} with a teacher's arbitrary ones.
- The architecture matters less at these high risks. A dense network starts faster, and the convolutional one probably overtakes it.
- A parabola describes only the top of a curve, and should not be extended.
- Even random labels lower the scored risk. At $\beta={top:g}$ such memorising is about {memorised:.0%} of the fall with the teacher's labels.
""")

# %% [markdown]
# ## Exercises
#
# **1. How many images?** Suppose that CIFAR-10\* could not be learnt at all. How many images must
# be scored for the risk at $\beta=1000$ to stay within 0.01 of 0.9?

# %% [markdown] tags=["solution"]
# A machine that learns nothing is guessing, so the log odds of an error fall by $\beta/n$. They may fall from those of 0.9 to those of 0.89, and we solve for $n$. The answer is
# close to the size of CIFAR-10's whole test set. So even there, a fall of 0.01 at this $\beta$ is no evidence of learning.

# %% tags=["solution"]
print(f"images needed: {1000 / (special.logit(0.9) - special.logit(0.89)):,.0f}")

# %% [markdown]
# **2. The first examples.** Use each curve to predict the [annealed risk](gibbs-learning.ipynb#eq-5) after $m=20$ training examples.
# Compare it with the normal approximation, in which the risk falls by $mv/0.1$.

# %% [markdown] tags=["solution"]
# The annealed risk tilts the prior by $(1-r)^m$. Near $r=0.9$ the logarithm of that has slope $-m/0.1$, so $m/0.1$ takes the place of $\beta$ in equation (1). This overstates
# the fall, because the true slope, $-m/(1-r)$, eases once the risk has dropped. The error is largest with real labels, where the risk drops most.
# We take $v$ from the Boltzmann risk at the smallest $\beta$ of [the table of widths](#is-the-entropy-a-parabola), since so few examples stay near the peak.

# %% tags=["solution"]
table(
    ["Network, labels", "Annealed risk", "Normal"],
    [
        [
            titles[name],
            plus_minus(curve.annealed_risk(20), 4),
            f"{0.9 - 20 / 0.1 * from_risk[name][0].value ** 2:.4f}",
        ]
        for name, curve in stored.items()
    ],
)
