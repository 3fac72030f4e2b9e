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
# # The missing term
#
# The annealed approximation predicts a network's learning curve from its risk entropy, but [trained networks do far better](learning-curves.ipynb#rb-learning-curves).
# The approximation drops one term, which comes from the differences between training sets.
# **Can that term be measured for a real network, and does it explain the gap?**

# %% tags=["parameters"]
effort = 1.0  # scales the length of every run of the sampler
remake = ""  # long runs to make again: "all", or names with commas between
seed = 0  # of the random numbers
device = "auto"  # "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(globals(), "effort > 0", "0 <= seed < 2**63")

# %%
import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import special
from torch import nn

import riskbook_lib as rb
from riskbook_lib import style
from riskbook_lib.networks.architectures import cnn1
from riskbook_lib.networks.data import mnist
from riskbook_lib.networks.fitting import scores
from riskbook_lib.publishing import (
    LongRuns,
    claim,
    explore,
    margin_of_error,
    mean_with_error,
    mostly_trusted,
    plus_minus,
    say,
    show,
    stored_provenance,
    stored_result,
    table,
    training_set,
    variance_interval,
)
from riskbook_lib.theory import gardner

style.use()
rng = np.random.default_rng(seed)
names = ["m10", "m30", "m100", "m300", "few", "perceptron", "digits"]
runs = LongRuns("training-ratio", names, remake)

# %% [markdown]
# ## What is to be measured
#
# A training set $D$ has $m$ examples. The weights that get them all right form the *version space*, and
# *Gibbs learning* draws from the prior restricted to it. Two things decide the risk of that draw. One is how
# much prior mass has each risk $r$: that is the density $\rho(r)$, whose logarithm is the risk entropy $s(r)$. The other is
# the [training ratio](gibbs-learning.ipynb#how-many-survive-the-data) $p(r\mid D)$, the share of the weights of risk $r$ that fit $D$.
#
# The training ratio varies enormously between training sets, so we describe it by the mean $\mu(r)$ and the variance
# $\sigma^2(r)$ of its logarithm. Its own mean is [exactly $(1-r)^m$](gibbs-learning.ipynb#eq-4), and the *annealed
# approximation* uses this for every training set. That puts $m\log(1-r)$ in place of $\mu$. But the mean is held up by a few rare, easy training sets, so $\mu$ falls short of this. The
# shortfall is the missing term. It is due to *fluctuations*, the differences between one training set and another. [The paper](../book/references.md#belcher) suspects that they cause the gap, and leaves their measurement as an open question.
#
# We cannot find $p(r\mid D)$ by counting, as the share can be less than $e^{-100}$. But Bayes' rule turns the
# question round. Let $Z(D)$ be the prior mass of the version space, or *marginal likelihood*, and $P(r\mid D)$ the density of the risk within it. The mass that both fits and has
# risk $r$ is $Z(D)\,P(r\mid D)$, and it is also $\rho(r)\,p(r\mid D)$. So
#
# $$\log p(r\mid D)=\log Z(D)+\log P(r\mid D)-s(r). \tag{1}$$
#
# We [already have $s(r)$](mnist-entropy.ipynb#the-measurement). For the other two terms we need a Gibbs learner that can also weigh its
# version space.
#
# ## A Gibbs learner for a network
#
# We could run Markov chains on the number of training errors, and cool them until none errs. That works badly:
# a count of errors has no slope, so a chain with one error left feels no pull towards mending it. So we take a smooth path instead. Weight the prior by
#
# $$\Lambda_\kappa(w)=\prod_{i=1}^m q_i, \tag{2}$$
#
# where $q_i$ is the [softmax probability](learning-curves.ipynb#training) of example $i$'s label, after multiplying the network's scores by a
# *sharpness* $\kappa$. At $\kappa=0$ each $q_i$ is 1/10 for ten classes, whatever the weights. As $\kappa\to\infty$, $\Lambda_\kappa$
# becomes 1 on the version space and 0 elsewhere. The prior mean of $\Lambda_\kappa$, which we call $Z_\kappa$, therefore runs from
# $10^{-m}$ to $Z(D)$.
#
# ### Thermodynamic integration
#
# A Markov chain cannot tell us $Z_\kappa$, since it only ever uses ratios of probabilities. But it can tell us how fast $Z_\kappa$
# changes. Differentiate under the prior mean $\mathbb E_w$, and use $\partial\Lambda=\Lambda\,\partial\log\Lambda$:
#
# $$\frac{d\log Z_\kappa}{d\kappa}=\mathbb E_w\Big[\frac{\Lambda_\kappa}{Z_\kappa}\,\frac{\partial\log\Lambda_\kappa}{\partial\kappa}\Big].$$
#
# The prior times $\Lambda_\kappa/Z_\kappa$ is the very distribution that a chain at sharpness $\kappa$ samples. So the right side is a plain average
# over the chains, which we write $\langle\cdot\rangle_\kappa$. Start from the end that we know, and add up the changes:
#
# $$\log Z(D)=-m\log10+\int_0^\infty\Big\langle\frac{\partial\log \Lambda_\kappa}{\partial\kappa}\Big\rangle_\kappa\,d\kappa. \tag{3}$$
#
# This is [thermodynamic integration](boltzmann-risk.ipynb#thermodynamic-integration) again, with $\kappa$ in place of $\beta$. Here it is from scratch, for a
# perceptron with three weights and twenty examples. There are two classes, so 2 takes the place of 10. With labels $y_i=\pm1$, each $q_i$ is
# the logistic function of $\kappa u_i$, where $u_i=y_i\,w\cdot x_i$, and the slope of $\log q_i$ in $\kappa$ is $u_i(1-q_i)$.

# %%
x = rng.standard_normal((20, 3))
walls = np.sign(x[:, :1]) * x  # each row is y x; the teacher is the first axis
sharpnesses, slopes = np.r_[0, np.geomspace(0.05, 200, 60)], []
w = rng.standard_normal((100, 3))  # 100 chains, drawn from the prior

for sharpness in sharpnesses:
    for _ in range(40):  # Metropolis moves, whose proposal keeps the prior
        proposal = w * np.cos(0.5) + rng.standard_normal(w.shape) * np.sin(0.5)
        old, new = special.log_expit(sharpness * np.array([w, proposal]) @ walls.T)
        accepted = np.log(rng.random(len(w))) < (new - old).sum(1)
        w[accepted] = proposal[accepted]
    u = w @ walls.T
    slopes.append((u * special.expit(-sharpness * u)).sum(1))

start = -len(x) * np.log(2)
from_scratch = mean_with_error(start + np.trapezoid(slopes, sharpnesses, axis=0))

# %% [markdown]
# `rb.version_space` does the same for any classifier, with [moves that suit a large network](network-sampler.ipynb#the-moves). In a *forward run* it raises
# $\kappa$ until every chain fits, and keeps those networks as Gibbs draws. In a *reverse run* it lowers $\kappa$ again.
#
# Chains that change more slowly than $\kappa$ are said to *lag*. Going forward, they fit worse
# than they should, which makes the integral too low. Coming back, they fit better, which makes it too high. The library reports the middle,
# and does not *trust* a run whose two integrals differ by more than both their noise and 5% of $\log Z(D)$.
#
# This perceptron is small enough for a third method, which needs no theory: guess weights, and count those that fit.

# %%
student = nn.Sequential(nn.Linear(3, 1, bias=False))
inputs, labels = torch.tensor(x).float(), torch.tensor(x[:, 0] > 0).long()
landscape = rb.NetworkLandscape(student, inputs, labels, device=device)
space = rb.version_space(landscape, chains=32, effort=3 * effort, seed=seed)

fits = (rng.standard_normal((500_000, 3)) @ walls.T > 0).all(axis=1)
guessed, guessing_error = np.log(fits.mean()), np.sqrt(1 / fits.sum() - 1 / len(fits))
allowed = np.hypot(
    margin_of_error(space.log_mass, space.by_chain.shape[1]),
    margin_of_error(guessing_error, len(fits)),
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
From scratch, $\log Z(D)$ is {plus_minus(from_scratch, 2)}. The library gives {plus_minus(space.log_mass, 2)}, and guessing gives −{-guessed:.2f} ± {guessing_error:.2f}.
""")
claim(
    "book",
    "The mass of a version space, live",
    says="On a small perceptron, thermodynamic integration agrees with guessing.",
    found=rf"$\log Z(D)$ is {plus_minus(space.log_mass, 2)}, and −{-guessed:.2f} by guessing. Without the integral it would be −{-start:.1f}, which misses.",
    verdict="passed",
    value=np.abs([space.log_mass.value - guessed, start - guessed]) / allowed,
    within=([0, 1], [1, np.inf]),
    at="thermodynamic-integration",
)

# %% [markdown]
# ### Many draws from one chain
#
# [CNN1](mnist-entropy.ipynb#the-network-and-its-prior), the paper's convolutional network, has 1.2 million weights. We use its entropy on a fixed
# set of $n=2{,}000$ MNIST digits. We let those digits stand for the whole population, and draw training sets from them with replacement, so that
# equation (1) holds exactly.
#
# Each chain ends as one network, but that gives many draws cheaply. A unit of the first dense
# layer has 9,216 weights, and $m$ digits constrain only $m$ combinations of them. The rest are still
# independent normal numbers, so rotating them among the 128 units makes another network that is just
# as likely and fits just as well. We call it a *redraw*.


# %%
@torch.no_grad()
def redrawn_answers(model, x, chosen, generator, redraws=64):
    """Answers of networks that differ only where the training digits cannot see."""
    features, dense = scores(model[:6], x), model[6].cpu()
    seen = torch.linalg.qr(features[chosen.unique()].T).Q  # spans the training features
    loose = features @ (dense.weight - dense.weight @ seen @ seen.T).T
    fixed, above = dense(features) - loose, model[7:].cpu()
    turns = [
        nn.init.orthogonal_(torch.empty(128, 128), generator=generator)
        for _ in range(redraws)
    ]
    return torch.stack([above(fixed + loose @ turn).argmax(1) for turn in turns])


# %% [markdown]
# One run weighs the version space of one training set with four chains, and scores every redraw. It also records the risk of their *vote*,
# the answer that most of them give.


# %%
def on_mnist(m, n, source, split_seed, effort, seed, device, set_seed=None):
    [(x, y)] = mnist(n, source=source, seed=split_seed)
    chosen = training_set(m, n, seed if set_seed is None else set_seed)
    landscape = rb.NetworkLandscape(cnn1(), x[chosen], y[chosen], device=device)
    space = rb.version_space(landscape, seed=seed, effort=effort, chains=4)
    generator = torch.Generator().manual_seed(seed)
    models = map(landscape.to_model, space.draws)
    answers = torch.stack([redrawn_answers(f, x, chosen, generator) for f in models])
    wrong, unseen = answers != y, chosen.bincount(minlength=n) == 0
    ballots = nn.functional.one_hot(answers[:, :, unseen], 10).sum(1).cumsum(0)
    return {
        "by_chain": space.by_chain,
        "stderr": space.log_mass.stderr,
        "trusted": space.log_mass.trusted,
        "risks": wrong.float().mean(2),  # for each chain and redraw
        "unseen": wrong[:, :, unseen].float().mean(),
        "vote": (ballots.argmax(2) != y[unseen]).float().mean(1),  # of 1, 2, … chains
        "training": wrong[:, :, chosen].float().mean(),
    }


# %% [markdown]
# We run it on many training sets of four sizes, and `runs.arrays` reads the stored results. Some runs fail their check of equilibrium. We keep them, since leaving them out would select the training sets, but we do not trust a
# size at which over a fifth fail.


# %%
def seeds(count, first=seed):
    return [{"seed": first + repeat} for repeat in range(count)]


common = {"effort": effort, "seed": seed, "device": device}
scored = stored_provenance()["mnist-entropy", "cnn1"].settings
world = {key: scored[key] for key in ("n", "source", "split_seed")}
SETS = {10: 50, 30: 50, 100: 10, 300: 10}  # training sets of each size
EFFORTS = {10: 1, 30: 1, 100: 4, 300: 2.5}  # larger sets are slower to equilibrate
gibbs = {}
for m, count in SETS.items():
    settings = {"m": m, **world, **common, "effort": EFFORTS[m] * effort}
    gibbs[m] = runs.arrays(
        f"m{m}", on_mnist, data="MNIST", cases=seeds(count), **settings
    )

sizes = np.array(list(gibbs))
doubtful = np.array([not mostly_trusted(gibbs[m]["trusted"]) for m in sizes])


def at_size(m, value, stderr):
    """An estimate from the Gibbs runs of one size, which is trusted if they are."""
    return rb.Estimate(value, stderr, m not in sizes[doubtful])


# %% [markdown]
# ## Splitting the gap
#
# The annealed risk approximates that of Gibbs learning, and Gibbs learning stands in for training. So the gap has two parts,
#
# $$R_A-R_{\text{trained}}=\underbrace{R_A-R_{\text{Gibbs}}}_{\text{fluctuations}}+\big(R_{\text{Gibbs}}-R_{\text{trained}}\big). \tag{4}$$
#
# If fluctuations were the whole story, the second would be zero. We have [trained CNN1](learning-curves.ipynb#training) on the same training sets, by Adam and by
# stochastic gradient descent (SGD), so we can look.
#
# We count errors only on the digits that a learner has not seen, and must convert the annealed risk to match. A fit of risk $r$ makes all its errors
# on those digits. Its $m$ examples came from the $k=(1-r)n$ digits that it gets right, and hit about $k(1-e^{-m/k})$ different ones. So
#
# $$r_{\text{unseen}}=\frac{rn}{n-k\,(1-e^{-m/k})}.$$

# %%
curve = stored_result("mnist-entropy", "cnn1")
trained = stored_result("learning-curves", "trained")
lessons = stored_provenance()["learning-curves", "trained"].settings["cases"]


def by_descent(m, optimiser="adam"):
    wanted = [case["m"] == m and case["optimiser"] == optimiser for case in lessons]
    return trained["unseen"][wanted]


def annealed_unseen(m):
    risk, n = curve.annealed_risk(m), world["n"]
    right = (1 - risk.value) * n
    unseen = 1 - right * -np.expm1(-m / right) / n
    return rb.Estimate(risk.value / unseen, risk.stderr / unseen, risk.trusted)


learners = {
    "annealed": [annealed_unseen(m) for m in sizes],
    "Gibbs": [mean_with_error(gibbs[m]["unseen"]) for m in sizes],
    "vote of Gibbs draws": [mean_with_error(gibbs[m]["vote"][:, -1]) for m in sizes],
    "gradient descent": [mean_with_error(by_descent(m)) for m in sizes],
}


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_gap(m):
    looks = [
        (style.BLUE, "o"),
        (style.GREEN, "D"),
        (style.PURPLE, "^"),
        (style.RED, "s"),
    ]
    fig, ax = plt.subplots(figsize=(5.6, 3.5))
    for (name, risks), (colour, marker) in zip(learners.items(), looks, strict=True):
        values, errors = np.transpose([(risk.value, 2 * risk.stderr) for risk in risks])
        ax.errorbar(sizes, values, errors, fmt=f"-{marker}", color=colour, label=name)
        if "Gibbs" in name:
            hollow = {
                "color": colour,
                "mfc": "white",
                "zorder": 3,
                "label": f"_{name}, not trusted",
            }
            ax.plot(sizes[doubtful], values[doubtful], marker, **hollow)
    high, middle, _, low = (
        risks[list(sizes).index(m)].value for risks in learners.values()
    )
    for ends, colour, name in [
        ((middle, high), style.BLUE, "fluctuations"),
        ((low, middle), style.RED, "Gibbs − descent"),
    ]:
        ax.plot(
            [1.09 * m] * 2, ends, color=colour, lw=7, alpha=0.5, solid_capstyle="butt"
        )
        height = 0.95 if colour == style.BLUE else 0.87
        text = f"{name}: {ends[1] - ends[0]:.2f}"
        ax.text(0.98, height, text, ha="right", color=colour, transform=ax.transAxes)
    ax.set(
        xlabel="training examples $m$",
        ylabel="risk on unseen digits",
        xscale="log",
        xlim=(8, 400),
        ylim=(0, 0.9),
    )
    ax.set_xticks(sizes, sizes)
    ax.legend(loc="lower left")
    return fig


explore(
    draw_gap,
    sizes.tolist(),
    name="four-learning-curves",
    label="examples m",
    start=2,
    alt="Four learning curves fall with the number of examples. The annealed one is highest, "
    "then that of Gibbs learning, and the vote and gradient descent are lowest.",
    caption="""**The gap between prediction and training has two parts.** Fluctuations between training sets take us from the annealed
    curve down to Gibbs learning, which draws a random network that fits. The rest separates one such draw from gradient
    descent, and a majority vote of draws makes up most of it. Stored runs of a convolutional network on MNIST. Bars are two standard errors; open symbols are not trusted.""",
    opening=True,
)

# %% [markdown]
# To compare two learners, we subtract their risks one training set at a time.
# Such a *paired* difference has a smaller error, because a hard training set is hard for both.


# %%
def paired(m, risks, optimiser):
    """A Gibbs learner's risks less an optimiser's, on the training sets that both had."""
    descent = by_descent(m, optimiser)
    return at_size(m, *mean_with_error(risks[: len(descent)] - descent))


gaps = {}
for m, annealed in zip(sizes, learners["annealed"], strict=True):
    draw = at_size(m, *mean_with_error(gibbs[m]["unseen"]))
    error, trusted = (
        np.hypot(annealed.stderr, draw.stderr),
        annealed.trusted & draw.trusted,
    )
    gaps[m] = [draw, rb.Estimate(annealed.value - draw.value, error, trusted)]
    for risks in gibbs[m]["unseen"], gibbs[m]["vote"][:, -1]:
        gaps[m] += [paired(m, risks, "adam"), paired(m, risks, "sgd")]

kept = [m for m in sizes if gaps[m][1].trusted]
parts = np.array([[gap.value for gap in gaps[m][1:]] for m in kept]).T
fluctuations, draw_adam, draw_sgd, vote_adam, vote_sgd = parts
by_fluctuations = fluctuations / (fluctuations + draw_adam)
closed_adam, closed_sgd = 1 - vote_adam / draw_adam, 1 - vote_sgd / draw_sgd
errors = np.array([[gap.stderr for gap in gaps[m][1:3]] for m in kept]).T
significance = fluctuations / errors[0]
rest_is_larger = (draw_adam - fluctuations) / np.hypot(*errors)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["*m*", "Annealed − Gibbs", "Gibbs − Adam", "Vote − Adam"],
    [[f"{m}", *(plus_minus(gaps[m][i]) for i in (1, 2, 4))] for m in kept],
)
say(rf"""
The table has the trusted sizes. Its last two columns use the {len(by_descent(sizes[0]))} training sets that all the learners had, so they can differ a little from [the opening figure](#rb-four-learning-curves).
Fluctuations do help: the Gibbs risk lies below the annealed one. But **they are the smaller part of the gap**,
at {by_fluctuations.min():.0%} to {by_fluctuations.max():.0%}. The rest lies between one Gibbs draw and a trained network.
""")
say(
    f"""
It can be measured, and it explains only {by_fluctuations.min():.0%} to {by_fluctuations.max():.0%} of the gap, for a convolutional network with {kept[0]} to {kept[-1]} training digits.
The rest is there because one random network that fits the data is much worse than a trained one. A vote of many such networks makes up most of that difference, with no optimiser.
""",
    opening=True,
)

# %% [markdown]
# ### One draw, or the vote of many
#
# It does not follow that an optimiser is needed. A Gibbs draw keeps all the randomness that the examples did not pin down, and each
# draw errs in its own way. Let the draws vote, and much of that cancels. For the perceptron, a large vote answers as the centre of the version space does, which is
# the [Bayes point](gardner.ipynb#eq-11). The truth may lie anywhere in the version space,
# and the centre is nearer to most of it than a random point is.

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
**The vote makes up {closed_adam.min():.0%} to {closed_adam.max():.0%} of Adam's lead** over one draw, and {closed_sgd.min():.0%} to {closed_sgd.max():.0%} of SGD's.
(Above 100%, the vote is ahead.) Why a single trained network should do as well as a vote is the question of [the chapter on margin and noise](margin.ipynb#summary).

These runs also bear on [the post](../book/references.md#carroll), which postulates
that SGD is "in some sense" equivalent to the Bayesian posterior. Gibbs learning draws from a posterior, whose likelihood is 1 for weights that fit and 0 for the rest.
In its risk, SGD is unlike one draw from it, and near its vote. But equal risks need not mean equal answers, so this does not decide the matter.
[A sharper test](margin.ipynb#is-sgd-a-bayesian-sampler) compares the answers themselves.
""")
claim(
    "paper",
    "§5, the cause of the gap",
    says="The gap between the annealed risk and that of trained networks suggests a considerable effect of the fluctuations.",
    found=f"They explain {by_fluctuations.min():.0%} to {by_fluctuations.max():.0%} of it, for $m$ = {', '.join(map(str, kept))}. The rest lies between one Gibbs "
    f"draw and gradient descent, and a vote of Gibbs draws makes up {closed_adam.min():.0%} to {closed_adam.max():.0%} of that.",
    verdict="corrected",
    # Fluctuations help, the rest is significantly larger, and the vote closes most of it.
    value=[significance, rest_is_larger, closed_adam],
    within=([[2], [2], [0.5]], [[np.inf], [np.inf], [1.5]]),
    stored=True,
    at="splitting-the-gap",
)
claim(
    "post",
    "SGD and the posterior",
    says="SGD and the Bayesian posterior are postulated to be equivalent in some sense.",
    found=f"One draw from CNN1's version space has a risk {draw_sgd.min():.2f} to {draw_sgd.max():.2f} above SGD's, for $m$ = {', '.join(map(str, kept))}. "
    f"A vote of draws makes up {closed_sgd.min():.0%} to {closed_sgd.max():.0%} of that. We compare only risks, and not weights or answers.",
    verdict="inconclusive",
    value=[draw_sgd / [gaps[m][3].stderr for m in kept], closed_sgd],
    within=([[2], [0.5]], [[np.inf], [1.5]]),
    stored=True,
    at="one-draw-or-the-vote-of-many",
)

# %% [markdown]
# ## The training ratio of CNN1
#
# ### Subtracting the noise
#
# It remains to measure $\mu$ and $\sigma^2$ themselves. We can afford only a few chains for each training set, say $C$. Chain $c$ gives its own estimate $\ell_c$ of $\log Z(D)$,
# and draws whose mean risk is $r_c$. Let $\bar\ell$ and $\bar r$ be the averages over chains. That is too little to show the shape of $P(r\mid D)$,
# so we take it to be normal, and use it only at risks that the draws reach. Its mean is $\bar r$, and its variance $\tau^2$ is pooled over the training sets of one size. Equation (1) becomes the estimate
#
# $$\hat L=\bar\ell-\frac{(r-\bar r)^2}{2\tau^2}-\tfrac12\log2\pi\tau^2-s(r) \tag{5}$$
#
# of $L=\log p(r\mid D)$. The noise of the chains would mislead us in two ways.
#
# **It lowers the mean.** If the $r_c$ scatter with variance $b$, then $\bar r$ has an error of variance $b/C$. On average
# this adds $b/C$ to the square in equation (5), so we take that much off.
#
# **It passes for variance between training sets.** For a given training set, $L$ is fixed, and the error $\hat L-L$ has mean zero and some
# variance $v$. So the two are uncorrelated, and over training sets their variances add:
#
# $$\operatorname{Var}\hat L=\sigma^2(r)+\mathbb E\,v. \tag{6}$$
#
# To find $v$, ask how $\hat L$ depends on the chains. Its slope in $\bar\ell$ is 1, and its slope in $\bar r$ is $(r-\bar r)/\tau^2$. So, to first order and up to a constant,
# $\hat L$ is the average of the $C$ independent numbers
#
# $$\ell_c+\frac{r-\bar r}{\tau^2}\,(r_c-\bar r). \tag{7}$$
#
# Their sample variance, divided by $C$, is our estimate of $v$. Subtracting its mean in equation (6) leaves $\sigma^2$.


# %%
def log_ratios(run, r, entropy):
    """Equation (5) as (training sets, risks), and the variance v of its noise."""
    masses, means = run["by_chain"].mean(1), run["risks"].mean(2)  # (sets, chains)
    chains, centre = means.shape[1], means.mean(1, keepdims=True)
    between = means.var(1, ddof=1).mean()  # b
    variance = between + run["risks"].var(2).mean()  # τ²
    squares = (r - centre) ** 2 - between / chains
    log_density = -squares / (2 * variance) - np.log(2 * np.pi * variance) / 2
    estimate = masses.mean(1, keepdims=True) + log_density - entropy

    slope = (r - centre)[:, None] / variance
    own = masses[:, :, None] + slope * (means - centre)[:, :, None]  # equation (7)
    return estimate, own.var(1, ddof=1) / chains


def overlap(run, r):
    """Whether four training sets in five have draws on both sides of each risk."""
    low, high = run["risks"].min((1, 2)), run["risks"].max((1, 2))
    return ((low[:, None] <= r) & (r <= high[:, None])).mean(0) >= 0.8


# %% [markdown]
# ### The mean and the variance
#
# Now $\mu$ is a mean over training sets, and $\sigma^2$ follows from equation (6). A variance from few training sets is very uncertain, so our interval spans both the $\chi^2$ interval, which assumes a normal distribution,
# and that of the *bootstrap*, which resamples the sets.

# %%
centres = curve.bin_centres
binned = curve.entropy(centres)
# The stored entropy is the log of a bin's mean density. If it rises by 2h across the
# bin, that mean is sinh(h) / h times the density at the centre.
half_rise = np.abs(np.gradient(binned.value)) / 2 + 1e-9
entropy = binned.value - np.log(np.sinh(half_rise) / half_rise)


def summary(m):
    """μ and σ² at the risks where the runs overlap and the entropy is trusted."""
    usable = overlap(gibbs[m], centres) & binned.trusted
    r = centres[usable]
    found, noise = log_ratios(gibbs[m], r, entropy[usable])
    mu = mean_with_error(found, axis=0)
    forward, reverse = gibbs[m]["by_chain"].mean((0, 2))
    return {
        "r": r,
        "mu": mu.value,
        "mu_error": np.hypot(mu.stderr, binned.stderr[usable]),
        "shortfall": m * np.log1p(-r) - mu.value,
        "lag": np.full_like(r, (reverse - forward) / 2),
        "variance": found.var(0, ddof=1) - noise.mean(0),
        "interval": variance_interval(found, noise, rng),
    }


measured, typical = {m: summary(m) for m in sizes}, {}
for m, found in measured.items():  # the same, at the mean risk of the Gibbs draws
    nearest = np.abs(found["r"] - gibbs[m]["risks"].mean()).argmin()
    typical[m] = {key: values[..., nearest] for key, values in found.items()}


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_ratios():
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.6))
    for (m, found), colour in zip(measured.items(), style.COLOURS, strict=False):
        r, shortfall, error = found["r"], found["shortfall"], 2 * found["mu_error"]
        face = "white" if m in sizes[doubtful] else colour
        line = {"ms": 4, "color": colour, "mfc": face, "label": f"$m={m}$"}
        shade = {"color": colour, "alpha": 0.25, "lw": 0, "label": f"_95%, m={m}"}
        left.plot(r, shortfall, "o-", **line)
        left.fill_between(r, shortfall - error, shortfall + error, **shade)
        for sign, name in [(1, "forward"), (-1, "reverse")]:
            one_way = shortfall + sign * found["lag"]
            left.plot(r, one_way, ":", lw=1, color=colour, label=f"_{name}, m={m}")
        right.plot(r, found["variance"], "o-", **line)
        right.fill_between(r, *found["interval"], **shade)
    left.set(xlabel="risk $r$", ylabel=r"$m\log(1-r)-\mu(r)$", xlim=(0.1, 0.9))
    right.set(xlabel="risk $r$", ylabel=r"$\sigma^2(r)$", xlim=(0.1, 0.9))
    left.set_title("The shortfall of the mean")
    right.set(yscale="log", ylim=(1, None), title="The variance")
    left.legend()
    return fig


show(
    draw_ratios(),
    "mu-and-sigma",
    alt="For four sizes of training set, the shortfall of mu from its annealed value and the "
    "variance of the log training ratio, each over a short range of risks. The shortfall grows with m.",
    caption=r"""**The training ratio of a real network.** Stored runs of CNN1 on MNIST. First panel: how far $\mu$ falls short of its annealed
    value, in nats; the dotted lines use only the forward or the reverse run. Second panel: the variance over
    training sets. Bands are 95% intervals, and open circles are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say("Here are the results at the mean risk $r$ of each size's Gibbs draws.")
table(
    ["*m*", "*r*", "Shortfall of *μ*", "*σ*² (95%)"],
    [
        [
            f"{m}",
            f"{at['r']:.2f}",
            plus_minus(at_size(m, at["shortfall"], at["mu_error"]), 1),
            "{:.1f} ({:.1f} to {:.1f})".format(at["variance"], *at["interval"]),
        ]
        for m, at in typical.items()
    ],
)
say(r"""
So **the missing term can be measured**, though the variance is rough at the two larger sizes, which have fewer training sets.
""")

# %% [markdown]
# ### Does the variance give the shortfall?
#
# If $\log p(r\mid D)$ were normally distributed, the mean of $p(r\mid D)$ would be $e^{\mu+\sigma^2/2}$. We know that mean to be $(1-r)^m$, so
#
# $$m\log(1-r)-\mu(r)\overset{?}{=}\tfrac12\sigma^2(r). \tag{8}$$
#
# This is the paper's [log-normal formula](gibbs-learning.ipynb#eq-7), and the reason why it asks for $\sigma^2$. We have measured both sides.

# %%
sound = [typical[m] for m in sizes[~doubtful]]
multiples = [at["shortfall"] / (at["variance"] / 2) for at in sound]
meeting = sum(
    at["shortfall"] - 2 * at["mu_error"] <= at["interval"][1] / 2
    and at["shortfall"] + 2 * at["mu_error"] >= at["interval"][0] / 2
    for at in sound
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
Where the runs are trusted, the left side is {min(multiples):.1f} to {max(multiples):.1f} times the right. Their 95% intervals overlap
at {meeting} of these {len(sound)} sizes, but they are wide, so this is a weak test. A larger shortfall could mean that the mean ratio comes from training sets far easier than a
normal distribution allows, such as those with few classes.
""")

# %% [markdown]
# ## Other work
#
# Others have weighed networks that fit by Wang–Landau sampling, which steers a chain towards the values that it has seldom visited.
# [Zhang (2022)](../book/references.md#zhang2022) and [Yang and others (2025)](../book/references.md#yang2025)
# map the entropy over training loss and test accuracy, and the latter report that typical
# weights often *beat* SGD. [Pakman and others (2026)](../book/references.md#pakman2026) find, for binary networks, that
# gradient descent's lead shrinks as the training set grows. Our result is for one network, one prior and small training sets.
#
# ## Checks of the run
#
# ### Equilibrium
#
# The lag is half the gap between the forward and reverse runs, in nats. Allow for it on top of the error shown for $\mu$.

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["*m*", "Runs trusted", "Lag"],
    [
        [
            f"{m}",
            f"{gibbs[m]['trusted'].sum()} of {len(gibbs[m]['trusted'])}",
            f"{at['lag']:.1f}",
        ]
        for m, at in typical.items()
    ],
)

# %% [markdown]
# The reverse run starts where the forward run ended, so a part of the version
# space that no chain found would go unnoticed. Convolutions that lag would make both runs too low,
# so a trusted run has also passed a comparison of those layers between the two.
#
# ### Where the answer is known
#
# For a perceptron with many weights, the replica method gives both [$\mu(r)$](gardner.ipynb#eq-7) and
# [the Gibbs risk](gardner.ipynb#eq-9), and the entropy is [known exactly](gibbs-learning.ipynb#eq-2). We put the code that handled CNN1 to both tests. The annealed approximation is a wrong answer that they should reject.


# %%
def on_perceptron(p, m, effort, seed, device):
    """The teacher is the first axis, so a student's risk is its angle to that, over π."""
    x = torch.randn(m, p, generator=torch.Generator().manual_seed(1000 * m + seed))
    model = nn.Sequential(nn.Linear(p, 1, bias=False))
    landscape = rb.NetworkLandscape(model, x, (x[:, 0] > 0).long(), device=device)
    space = rb.version_space(landscape, seed=seed, effort=effort, chains=16)
    risks = (space.draws[:, 0] / space.draws.norm(dim=1)).arccos() / np.pi
    return {"by_chain": space.by_chain, "risks": risks[:, None].cpu()}


def perceptron_entropy(r, p):
    constant = np.log(np.pi) - special.betaln(1 / 2, (p - 1) / 2)
    return (p - 2) * np.log(np.sin(np.pi * r)) + constant


gaussian = {"data": "Gaussian inputs", **common}
few = runs.arrays("few", on_perceptron, cases=seeds(40), p=5, m=4, **gaussian)
cases = [{"m": m} | case for m in (40, 80, 160) for case in seeds(10)]
perceptron = runs.arrays("perceptron", on_perceptron, cases=cases, p=40, **gaussian)

made = runs.provenance("perceptron").settings
p, loads = made["p"], np.array([case["m"] for case in made["cases"]])
grid, mu_curves, tests = np.linspace(0.02, 0.5, 97), {}, []
for m in np.unique(loads):
    run = {key: values[loads == m] for key, values in perceptron.items()}
    r = grid[overlap(run, grid)][::2]
    found, _ = log_ratios(run, r, perceptron_entropy(r, p))
    mu_curves[m], middle = (r, mean_with_error(found, axis=0)), len(r) // 2
    mu = mean_with_error(found[:, middle])
    theory = p * gardner.log_training_ratio(r[middle], m / p)
    tests.append((*mu, theory, m * np.log1p(-r[middle])))
    risk = mean_with_error(run["risks"].mean((1, 2)))
    annealed = grid @ special.softmax(perceptron_entropy(grid, p) + m * np.log1p(-grid))
    tests.append((*risk, gardner.gibbs_risk(m / p), annealed))

values, errors, *answers = np.transpose(tests)
replica_miss, annealed_miss = (np.abs(values - answers) / errors).max(1)

# %% [markdown]
# A third test is that the *mean* of $p(r\mid D)$ must be $(1-r)^m$. It needs a very small problem, or the easy training sets that hold up the mean would never be drawn.
# We cut the risks into bins, and divide the version space's mass in each bin by the prior's.

# %%
tiny, edges = runs.provenance("few").settings, np.linspace(0, 0.5, 6)
shares = [np.histogram(risks, edges)[0] / risks.size for risks in few["risks"]]
masses = np.exp(few["by_chain"].mean((1, 2)))[:, None] * shares
inside = edges[:-1, None] + (np.arange(100) + 0.5) / 100 * np.diff(edges)[:, None]
density = np.exp(perceptron_entropy(inside, tiny["p"]))  # at 100 risks in each bin
mean_ratio = mean_with_error(masses / (density.mean(1) * np.diff(edges)), axis=0)
exact_mean = np.average((1 - inside) ** tiny["m"], axis=1, weights=density)
mean_misses = (mean_ratio.value - exact_mean) / mean_ratio.stderr


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_check():
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.4))
    for (m, (r, mu)), colour in zip(mu_curves.items(), style.COLOURS, strict=False):
        look = {"fmt": "o", "ms": 3, "color": colour}
        left.errorbar(r, mu.value, 2 * mu.stderr, label=f"$m={m}$", **look)
        near = np.linspace(r[0] - 0.03, r[-1] + 0.03, 20)
        replica = p * gardner.log_training_ratio(near, m / p)
        look = {"color": colour, "lw": 1.2}
        left.plot(near, replica, label=f"_replica, m={m}", **look)
        left.plot(near, m * np.log1p(-near), ":", label=f"_annealed, m={m}", **look)
    left.set(xlabel="risk $r$", ylabel=r"$\mu(r)$", title=f"The mean log, $p={p}$")
    left.legend(loc="lower right", handlelength=1)
    places = np.average(inside, axis=1, weights=density)
    look = {"fmt": "o", "color": style.BLACK, "label": "measured"}
    right.errorbar(places, mean_ratio.value, 2 * mean_ratio.stderr, **look)
    right.plot(grid, (1 - grid) ** tiny["m"], ":", color=style.BLACK, label="$(1-r)^m$")
    right.set(xlabel="risk $r$", ylabel=r"mean of $p(r\mid D)$", ylim=(0, None))
    right.set_title(f"The mean, $p={tiny['p']}$, $m={tiny['m']}$")
    right.legend()
    return fig


show(
    draw_check(),
    "perceptron-check",
    alt="Measured points for the mean log training ratio follow the replica curves, below the "
    "annealed ones. Beside them, the mean training ratio follows its exact curve.",
    caption=rf"""**The method passes on the perceptron.** Stored runs. First panel: $\mu$ over {(loads == loads[0]).sum()} training
    sets of each size, the replica theory (solid) and the annealed approximation (dotted). Second panel: the
    mean ratio over {len(masses)} training sets. Bars are two standard errors.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
The sampler misses the replica theory by at most {replica_miss:.1f} standard errors, and the annealed approximation by up to {annealed_miss:.0f}. In the third test its largest miss is {np.abs(mean_misses).max():.1f}.
""")
claim(
    "book",
    "The training ratio, on the perceptron",
    says=r"The method used for CNN1 gives the perceptron's $\mu(r)$, its Gibbs risk and its mean training ratio.",
    found=f"At $p={p}$ it matches the replica theory to {replica_miss:.1f} standard errors, and misses the annealed approximation by {annealed_miss:.0f}. "
    f"It matches the exact mean to {np.abs(mean_misses).max():.1f}.",
    verdict="passed",
    value=[replica_miss, np.abs(mean_misses).max(), annealed_miss],
    within=([0, 0, 4], [4, 4, np.inf]),
    stored=True,
    at="rb-perceptron-check",
)

# %% [markdown]
# ### Noise alone
#
# If we deal the chains out afresh, so that each group has four from different training sets, the groups differ only by noise. Equation (6) should then find no variance.


# %%
def dealt_out(values, axis):
    """Move chain c, which lies along this axis, on by c training sets."""
    by_chain = np.moveaxis(values, axis, 0)
    return np.stack([np.roll(v, c, axis=0) for c, v in enumerate(by_chain)], axis)


mixed = {
    "by_chain": dealt_out(gibbs[30]["by_chain"], axis=2),
    "risks": dealt_out(gibbs[30]["risks"], axis=1),
}
estimates, noise = log_ratios(mixed, np.array([typical[30]["r"]]), entropy=0)
from_noise = variance_interval(estimates, noise, rng)[:, 0]

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At $m=30$ its interval runs from {from_noise[0]:.1f} to {from_noise[1]:.1f}. Without subtracting the noise we would find {estimates.var(ddof=1):.1f}.
""")
claim(
    "paper",
    "§6, open question",
    says=r"It is not known whether $\sigma^2(r)$ can be estimated for complex models.",
    found=rf"It can, for small training sets. For CNN1 at $m={sizes[0]}$ and $r={typical[sizes[0]]['r']:.2f}$ it is {typical[sizes[0]]['variance']:.1f}, "
    + "with a 95% interval from {:.1f} to {:.1f}. ".format(
        *typical[sizes[0]]["interval"]
    )
    + f"At $m={sizes[2]}$, with fewer sets, the interval runs from "
    + "{:.0f} to {:.0f}.".format(*typical[sizes[2]]["interval"]),
    verdict="answered",
    # To count as measured, it must be known to a factor of ten. Noise alone must not be.
    value=[
        *(np.divide(*typical[m]["interval"]) for m in sizes[:2]),
        np.divide(*from_noise),
    ],
    within=([0.1, 0.1, 0], [1, 1, 0.1]),
    stored=True,
    at="rb-mu-and-sigma",
)

# %% [markdown]
# ### Live against stored
#
# We run CNN1 live on one training set of ten of the built-in digits, and compare it with stored runs on the same set.

# %%
small = {"m": 10, "n": 100, "source": "builtin", "split_seed": 0, "set_seed": 0}
settings = {"data": "the built-in digits", "cases": seeds(4, seed + 1), **small}
digits = runs.arrays("digits", on_mnist, **settings, **common)

now = on_mnist(**small, **common)
live = now["by_chain"].mean(), now["risks"].mean().item()
chains = digits["by_chain"].mean(1), digits["risks"].mean(2)  # log Z(D), and the risk
stored = [values.mean() for values in chains]
scatter = [
    values.std(ddof=1) * np.sqrt(1 / len(now["risks"]) + 1 / values.size)
    for values in chains
]
caveat = "" if now["trusted"] else " (not trusted)"
leeway = margin_of_error(scatter, chains[0].size)
unmoved = -small["m"] * np.log(10), 0.9  # what chains left at the prior would give

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
It gives $\log Z(D)={live[0]:.1f}${caveat} and a Gibbs risk of {live[1]:.2f}, where the stored ones give ${stored[0]:.1f}$ and {stored[1]:.2f}.
""")
claim(
    "book",
    "Gibbs learning for CNN1, live",
    says="Live draws fit their training set, and agree with stored runs on their mass and risk.",
    found=rf"At $m={small['m']}$, $\log Z(D)$ is ${live[0]:.1f}${caveat} live, and ${stored[0]:.1f}$ stored. Chains left at the prior would miss in both mass and risk.",
    verdict="passed",
    value=[
        now["training"].item(),
        (np.abs(np.subtract(live, stored)) / leeway).max(),
        (np.abs(np.subtract(unmoved, stored)) / leeway).min(),
    ],
    within=([0, 0, 1], [0, 1, np.inf]),
    at="live-against-stored",
)

# %% [markdown]
# ## Where we differ from the paper
#
# The paper suggests that the gap in its Figure 3(b) shows a considerable effect of the fluctuations, and so measures them indirectly. That would follow if training were Gibbs learning.
# We find that the gap mostly measures how those two learners differ.
#
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
- Thermodynamic integration weighs a network's version space, and Bayes' rule turns that mass into the training ratio.
- The variance of the log training ratio can be measured. For CNN1 it is {typical[sizes[0]]["variance"]:.0f} with {sizes[0]} examples, and {typical[sizes[1]]["variance"]:.0f} with {sizes[1]}.
- Fluctuations explain {by_fluctuations.min():.0%} to {by_fluctuations.max():.0%} of the gap between the annealed risk and a trained network's.
- The rest separates one Gibbs draw from gradient descent, and a vote of Gibbs draws makes up most of it.
""")

# %% [markdown]
# ## Exercises
#
# **1. An exact check on CNN1.** Show that the mean of $Z(D)$ over training sets is the prior mean of
# $(1-R)^m$. Compare the two at each $m$. Why does the comparison fail as $m$ grows?

# %% [markdown] tags=["solution"]
# The version space's mass is the sum of its parts at each risk, so $Z(D)=\int\rho(r)\,p(r\mid D)\,dr$. Averaging over training sets
# turns $p(r\mid D)$ into $(1-r)^m$, and what is left is the prior mean of $(1-R)^m$. The table gives its logarithm from the entropy, the logarithm of the
# average $Z(D)$ over our training sets, and the mean of $\log Z(D)$.
#
# The mean of $Z(D)$ comes from rare, easy training sets. If $\log Z(D)$ is normal with standard deviation $\sigma$, they lie
# about $\sigma$ standard deviations above the typical one. A few dozen sets stop containing any once $\sigma$
# passes 2 or so, and their average then falls short.

# %% tags=["solution"]
known, rows = np.isfinite(entropy) & (centres < 1), []
for m in sizes:
    terms = entropy[known] + m * np.log1p(-centres[known])
    exact = special.logsumexp(terms, b=centres[1] - centres[0])
    log_z = gibbs[m]["by_chain"].mean((1, 2))
    average = special.logsumexp(log_z, b=1 / len(log_z))
    rows.append([f"{m}", *(f"−{-x:.1f}" for x in (exact, average, log_z.mean()))])
table(["*m*", "From *s*(*r*)", "Average", "Typical"], rows)

# %% [markdown]
# **2. How many voters?** The vote pools the redraws of a few chains. Would more chains help?

# %% [markdown] tags=["solution"]
# The redraws of one chain share its convolutions and its last layer, so their vote cannot cancel the randomness of those. Only more chains can.
# The runs kept the vote's risk after each chain was added. It is still falling at the fourth, though by ever less, so a larger vote would do a
# little better, and would make up a little more of Adam's lead.

# %% tags=["solution"]
rows = [[f"{m}", *map("{:.3f}".format, gibbs[m]["vote"].mean(0))] for m in sizes]
table(["*m*", "1 chain", "2", "3", "4"], rows)

# %% [markdown]
# **3. How much was noise?** At each size, what share of the variance in equation (6) comes from the chains? To know $\sigma^2$ better, would you buy
# more chains or more training sets?

# %% [markdown] tags=["solution"]
# We take both terms at the mean risk of the Gibbs draws. The entropy drops out, as it is the same for every training set.
# With $N$ training sets, a sample variance has a standard error of about $(\sigma^2+\mathbb E\,v)\sqrt{2/(N-1)}$. Doubling the chains halves $v$ alone. Doubling the
# training sets costs the same, and divides the whole error by about $\sqrt2$. So more training sets are the better buy unless the noise is
# over $2-\sqrt2$, or 59%, of the total. Here it is far less.

# %% tags=["solution"]
rows = []
for m in sizes:
    found, noise = log_ratios(gibbs[m], np.array([typical[m]["r"]]), entropy=0)
    total = found.var(ddof=1)
    rows.append([f"{m}", f"{total:.1f}", f"{noise.mean() / total:.0%}"])
table(["*m*", "Total variance", "Share from noise"], rows)
