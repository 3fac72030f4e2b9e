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
# # A guarantee from prior mass
#
# The book opened with a puzzle: a large network generalises, though its capacity promises nothing. Since then we have
# measured how much prior mass lies on the weights that fit the data. **Can that mass guarantee a low error on new
# examples, with no test set, and how low?**

# %% tags=["parameters"]
delta = 0.05  # the chance that a bound is allowed to fail
data_sets = 1000  # training sets behind each check on the perceptron
n_digits = 4000  # training digits behind the live certificate
effort = 1.0  # scales the length of every run of the sampler
remake = ""  # long runs to make again: "all", or names with commas between
seed = 0  # of the random numbers
device = "auto"  # for the sampler: "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(
    globals(),
    "0 < delta < 1",
    "data_sets >= 10",
    "100 <= n_digits <= 4000",
    "effort > 0",
    "0 <= seed < 2**63",
)

# %%
import itertools
import math

import matplotlib.pyplot as plt
import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize, special, stats
from torch import nn

import riskbook_lib as rb
from riskbook_lib import style
from riskbook_lib.networks.architectures import cnn1
from riskbook_lib.networks.data import Split, mnist
from riskbook_lib.networks.fitting import prior_draw
from riskbook_lib.publishing import (
    LongRuns,
    band,
    claim,
    dots,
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
)

style.use()
rng = np.random.default_rng(seed)
torch.manual_seed(seed)
runs = LongRuns("pac-bayes", ["random", "certificate", "control", "subset"], remake)

# %% [markdown]
# ## The PAC-Bayes bound
#
# No useful bound can cover [the worst network that fits](capacity.ipynb#the-worst-network-that-fits), so we bound the risk of a random one.
# A training set $D$ holds $m$ independent examples. The weights $w$ get a share $\hat R(w)$ of them wrong, and a share $R(w)$ of the population.
# We fix a prior $P_0$ before seeing $D$. Afterwards we choose any distribution $Q$ of weights, which is called the *posterior* even if Bayes' rule
# did not give it. We know its mean training error $\hat R_Q$, and want to bound its mean risk $R_Q$.
#
# **Step 1. Fix the weights.** Choose an inverse temperature $\beta$ in advance. Each example is an error with probability $R(w)$, and then multiplies
# $e^{-\beta\hat R(w)}$ by $e^{-\beta/m}$. The examples are independent, so the mean over training sets is
#
# $$\mathbb E\,e^{-\beta\hat R(w)}=\big(1-cR(w)\big)^m,\qquad c=1-e^{-\beta/m}. \tag{1}$$
#
# Hence $e^{g(w)}$ has mean 1, where $g=-m\log(1-cR)-\beta\hat R$. This $g$ is large when the training error is far below the risk.
#
# **Step 2. Average over the prior.** The average $\langle e^g\rangle_{P_0}$ also has mean 1, *because the prior does not depend on $D$*. By Markov's
# inequality, a positive quantity of mean 1 exceeds $1/\delta$ with probability at most $\delta$. So $\log\langle e^g\rangle_{P_0}\le\log(1/\delta)$ for all
# but a share $\delta$ of training sets.
#
# **Step 3. Change to the posterior.** Write the average over $P_0$ as one over $Q$, which can only lose weights that $Q$ never draws. Then move the logarithm
# inside, by Jensen's inequality:
#
# $$\log\langle e^g\rangle_{P_0}\ge\log\Big\langle e^g\,\frac{P_0}Q\Big\rangle_Q\ge\langle g\rangle_Q-\mathrm{KL}(Q\,\|\,P_0). \tag{2}$$
#
# The Kullback–Leibler divergence KL is the mean of $\log(Q/P_0)$ under $Q$.
#
# **Step 4. Use convexity.** The function $g$ is convex in $R$ and $\hat R$, so $\langle g\rangle_Q$ is at least its value at $R_Q$ and $\hat R_Q$. For all but a share
# $\delta$ of training sets, and for every $Q$ at once,
#
# $$-m\log(1-cR_Q)\le\underbrace{\beta\hat R_Q+\mathrm{KL}(Q\,\|\,P_0)}_{F(Q)}+\log\frac1\delta. \tag{3}$$
#
# This is a *PAC-Bayes bound*, of the kind introduced by [McAllester (1998)](../book/references.md#mcallester1998), in the form of
# [Catoni (2007)](../book/references.md#catoni2007). PAC stands for "probably approximately correct". The number of weights appears nowhere. Nor need the prior
# be "true": a poor prior gives a weak bound, but never a false one.
#
# ### The best posterior gives the prior mass
#
# We call $F(Q)$ the *variational free energy*. The [Boltzmann distribution](boltzmann-risk.ipynb#eq-1) of the training error is $P_\beta=P_0\,e^{-\beta\hat R}/Z(\beta)$. Using this to eliminate $P_0$ from KL gives
#
# $$F(Q)=-\log Z(\beta)+\mathrm{KL}(Q\,\|\,P_\beta). \tag{4}$$
#
# A divergence is never negative, so the best posterior is $P_\beta$, and the least $F$ is the free energy $-\log Z(\beta)$.
#
# Now let $\beta\to\infty$. Then $c=1$, and $Z(\beta)$ becomes the prior mass $Z(D)$ of the version space, the weights that fit all of $D$. The posterior is the
# Gibbs learner's, which draws from the prior until it finds a fit. Its mean risk $R(D)$ obeys
#
# $$-\log\big(1-R(D)\big)\le\frac{-\log Z(D)+\log(1/\delta)}{m}. \tag{5}$$
#
# For a small risk the left side is about $R(D)$. So **$-\log Z(D)$ stands where the capacity stood** in [the VC bound](capacity.ipynb#the-vc-bound).
#
# ### Choosing the temperature afterwards
#
# The best $\beta$ depends on the training error, which we do not know in advance. When $R\ge\hat R$, the largest value of $g$ over $\beta$ is $m\,\mathrm{kl}(\hat R\,\|\,R)$, where
# $\mathrm{kl}(a\,\|\,b)=a\log\frac ab+(1-a)\log\frac{1-a}{1-b}$ is the divergence between two coins. Take this as $g$. Then the mean of $e^g$ is at most $2\sqrt m$, for $m\ge8$
# ([Maurer, 2004](../book/references.md#maurer2004)). Step 4 still works, because kl is convex in its two arguments together. The result is
#
# $$m\,\mathrm{kl}(\hat R_Q\,\|\,R_Q)\le\mathrm{KL}(Q\,\|\,P_0)+\log\frac{2\sqrt m}\delta. \tag{6}$$
#
# The factor $2\sqrt m$ is the price of having the best $\beta$ for every training error. This form goes back to [Langford and Seeger (2001)](../book/references.md#langford2001),
# and the library's `risk_bound` uses it.


# %%
def pac_bayes(log_z, m):
    """Equation (5), solved for the Gibbs risk."""
    return 1 - np.exp((log_z + np.log(delta)) / m)


def kl_bound(error, divergence, m, delta):
    """The largest risk that equation (6) allows."""
    allowed = (divergence + np.log(2 * np.sqrt(m) / delta)) / m

    def excess(risk):
        return special.rel_entr([error, 1 - error], [risk, 1 - risk]).sum() - allowed

    return optimize.bisect(excess, error, 1)


# %% [markdown]
# ## A typical fit of CNN1 has a bound
#
# We have [already measured](training-ratio.ipynb#a-gibbs-learner-for-a-network) $Z(D)$ for CNN1, the paper's convolutional network. The training sets were
# drawn from a pool of 2,000 MNIST digits, so that pool is the population here.


# %%
def over_sets(values, run):
    """A mean over training sets, which is trusted if their runs are."""
    return rb.Estimate(*mean_with_error(values), mostly_trusted(run["trusted"]))


sizes = [10, 30, 100, 300]
gibbs = {m: stored_result("training-ratio", f"m{m}") for m in sizes}
made = stored_provenance()["training-ratio", "m10"].settings
pool = {key: made[key] for key in ("n", "source", "split_seed")}
log_z = {m: run["by_chain"].mean(axis=(1, 2)) for m, run in gibbs.items()}
bound = {m: over_sets(pac_bayes(log_z[m], m), run) for m, run in gibbs.items()}
gibbs_risk = {m: over_sets(run["risks"].mean((1, 2)), run) for m, run in gibbs.items()}
worst = stored_result("capacity", "worst")

curve = stored_result("mnist-entropy", "test")
coldest = curve.betas[-1]


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def plot_means(ax, estimates, colour, marker, label):
    look = {"color": colour, "marker": marker, "ms": 6}
    dots(ax, list(estimates), estimates.values(), label, **look)
    ax.set(xscale="log", xlabel="training examples $m$")
    ax.set_xticks(sizes, sizes)
    ax.minorticks_off()


def draw_bounds(m):
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.6))
    left.axhline(1, ls="--", color=style.BLACK, lw=1.3, label="VC bound")
    left.plot(sizes, worst["risk"], "-s", color=style.RED, label="worst fit")
    plot_means(left, bound, style.BLUE, "o", "PAC-Bayes bound")
    plot_means(left, gibbs_risk, style.GREEN, "D", "Gibbs risk")
    left.axvline(m, color="0.88", lw=9, zorder=0)
    left.set(title="Two bounds, and what they bound", ylabel="risk", ylim=(0, 1.05))
    left.legend(loc="lower left")
    counts, bins = np.histogram(gibbs[m]["risks"], np.linspace(0, 1, 101))
    look = {"fill": True, "color": style.GREEN, "alpha": 0.6, "label": "Gibbs draws"}
    right.stairs(counts / counts.max(), bins, **look)
    for risk, colour, label in [
        (bound[m].value, style.BLUE, "PAC-Bayes bound"),
        (worst["risk"][sizes.index(m)], style.RED, "worst fit"),
    ]:
        right.plot([risk, risk], [0, 1], color=colour, lw=2.5, label=label)
    title = f"Fits to {m} digits" + ("" if bound[m].trusted else " (not trusted)")
    right.set(title=title, xlabel="risk", ylabel="count / peak")
    right.set(xlim=(0, 1.02), ylim=(0, 1.45), yticks=[0, 1])
    right.legend(loc="upper left")
    return fig


explore(
    draw_bounds,
    sizes,
    name="two-bounds",
    label="examples m",
    start=2,
    alt="Against the number of examples, the VC bound stays at one and the worst fitting network stays "
    "near it. The PAC-Bayes bound falls, above the falling Gibbs risk. Beside this, a histogram of the risks of "
    "random fitting networks lies far from the worst one.",
    caption=rf"""**The worst network that fits is useless, but a typical one is not.** Stored runs of CNN1. The VC bound covers every
    fit, and is cut off at 1. Equation (5), with $\delta={delta:g}$, covers the mean risk of a random fit. Bars are two standard errors over
    training sets; open symbols are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At $m=100$ the worst fit has a risk of {worst["risk"][2]:.2f}, and the Gibbs risk is {plus_minus(gibbs_risk[100])}. Equation (5) charges {-log_z[100].mean():.0f} nats in place of
a capacity of over half a million, and bounds the Gibbs risk by {plus_minus(bound[100])}. That is modest, but it beats the 0.9 of guessing.

Equation (6) reaches larger data sets, since by equation (4) a risk entropy holds all that it needs. Treat the {curve.info["examples"]:,} digits of
[CNN1's largest run](mnist-entropy.ipynb#summary) as a training set. At its coldest, $\beta={coldest:,.0f}$, the mean risk on digits like those is at most {plus_minus(curve.risk_bound(coldest, delta))}.

These numbers are *estimates* of a bound, because $\delta$ does not cover the sampler's error in $\log Z$. [Ujváry and others (2023)](../book/references.md#ujvary2023) and
[Maurer and others (2025)](../book/references.md#maurer2025) also evaluate such bounds by sampling, and [Valle-Pérez and others (2019)](../book/references.md#valleperez2019) by a Gaussian process.
""")
claim(
    "paper",
    "§2, typical and worst fits",
    says="The Gibbs risk can be small although some weights that fit have a high risk, and the worst-case bound is very weak.",
    found=f"For CNN1 on 100 digits from a pool of {pool['n']:,}, we build a fit of risk {worst['risk'][2]:.2f}. The Gibbs risk is "
    f"{plus_minus(gibbs_risk[100])}, and the measured prior mass gives an estimated bound on it of {plus_minus(bound[100])}.",
    verdict="replicated",
    value=[
        worst["training"][2],
        worst["risk"][2],
        bound[100].value,
        gibbs_risk[100].value,
        bound[100].trusted,
    ],
    within=([0, 0.9, 0, 0, 1], [0, 1, 0.9, bound[100].value, 1]),
    stored=True,
    at="rb-two-bounds",
)

# %% [markdown]
# ## Random labels have little prior mass
#
# CNN1 also fits random labels, on which every $w$ has a risk of 0.9. Why does the bound not promise less? The version spaces of the $10^m$ labellings divide
# the prior among them. So for any machine, the mean over labellings is
#
# $$\mathbb E\,Z(D)=10^{-m}. \tag{7}$$
#
# With this mass, and without the small term in $\delta$, equation (5) gives exactly 0.9. A prior can favour the real labels only at the expense of others.
# **A network that can fit anything need not fit everything equally easily.** We measure the *cost per label*, $-\log Z(D)/m$, for both kinds.


# %%
def with_random_labels(m, n, source, split_seed, effort, seed, device):
    [(x, _)] = mnist(n, source=source, seed=split_seed)
    generator = torch.Generator().manual_seed(1000 * m + seed)
    chosen = torch.randperm(n, generator=generator)[:m]
    labels = torch.randint(10, (m,), generator=generator)
    landscape = rb.NetworkLandscape(cnn1(), x[chosen], labels, device=device)
    space = rb.version_space(landscape, seed=seed, effort=effort, chains=4)
    return {"by_chain": space.by_chain, "trusted": space.log_mass.trusted}


repeats = {10: 4, 30: 4, 100: 3}
cases = [{"m": m, "seed": seed + i} for m, k in repeats.items() for i in range(k)]
settings = pool | {"effort": 3 * effort, "seed": seed, "device": device}
random = runs.arrays(
    "random", with_random_labels, data="MNIST", cases=cases, **settings
)

real_cost = {m: over_sets(-log_z[m] / m, gibbs[m]) for m in sizes}
random_cost, random_bound = {}, {}
size_of = np.array([case["m"] for case in runs.provenance("random").settings["cases"]])
for m in np.unique(size_of):
    run = {key: array[size_of == m] for key, array in random.items()}
    values = run["by_chain"].mean(axis=(1, 2))
    random_cost[m] = over_sets(-values / m, run)
    random_bound[m] = over_sets(pac_bayes(values, m), run)

sound = [m for m in random_cost if random_cost[m].trusted and real_cost[m].trusted]
top = max(sound, default=min(random_cost))  # the largest size that we can rely on
saving = random_cost[top].value - real_cost[top].value
saving_error = np.hypot(random_cost[top].stderr, real_cost[top].stderr)

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, ax = plt.subplots(figsize=(6.0, 3.3))
ax.axhline(np.log(10), color=style.GREY, ls=":", label=r"guessing, $\log 10$")
plot_means(ax, random_cost, style.RED, "s", "random labels")
plot_means(ax, real_cost, style.BLUE, "o", "real labels")
ax.set(ylabel="cost per label, in nats", ylim=(0, None))
ax.legend(loc="lower left")
show(
    fig,
    "cost-of-labels",
    alt="The cost per label falls with the number of examples for real labels. For random "
    "labels it stays above the cost of guessing.",
    caption="""**The prior mass tells real labels from random ones, where capacity cannot.** Stored runs of CNN1.
    Bars are two standard errors over training sets; open symbols are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At $m={top}$, the largest size at which we trust both runs, a real label costs {plus_minus(real_cost[top], 2)} nats and a random one {plus_minus(random_cost[top], 2)}.
The bounds are {bound[top].value:.2f} and {random_bound[top].value:.2f}. A typical random labelling costs *more* than guessing, because the prior expects similar images to share a label.
""")
claim(
    "paper",
    "§6, dependence on the data",
    says="Generalisation depends strongly on the distribution of the data, labels included, and not just on the machine's capacity.",
    found=f"With the same CNN1 and {top} digits, a real label costs {plus_minus(real_cost[top], 2)} nats of prior mass and a random one "
    f"{plus_minus(random_cost[top], 2)}. The estimated PAC-Bayes bounds are {bound[top].value:.2f} and {random_bound[top].value:.2f}.",
    verdict="replicated",
    value=[saving / saving_error, random_bound[top].value, len(sound)],
    within=([4, 0.9, 1], [np.inf, 1, np.inf]),
    stored=True,
    at="rb-cost-of-labels",
)

# %% [markdown]
# ## A Gaussian posterior needs no sampler
#
# A *certificate* is a bound that leaves no numerical error unaccounted for. Equation (6) holds for every $Q$, so we give up the best posterior for one whose KL and training error we can calculate.
#
# Let a fixed *trunk*, the lower layers of a network, turn each image into a vector $f$ of features. Class $k$ scores $w_k\cdot f$, and the highest score wins. Under the prior, the entries of the ten
# vectors $w_k$ are independent standard normal variables. The posterior is Gaussian too, as in [Langford and Shawe-Taylor (2002)](../book/references.md#langford2002).
#
# **The divergence.** The posterior moves the mean of $w_k$ to $\mu_k$. It also narrows the standard deviation from 1 to $\sigma_j$ along some orthonormal axes $u_j$, the leading principal axes of the
# features. These may depend on the data, because the prior is the same along any such axes. Adding one vector to all ten $w_k$ changes no answer, so only the nine independent differences between classes
# need narrowing. The divergences of independent normal variables add up, to
#
# $$\mathrm{KL}=\frac12\sum_k|\mu_k|^2+\frac92\sum_j\big(\sigma_j^2-1-\log\sigma_j^2\big). \tag{8}$$
#
# **The training error.** Apart from a shift that they share, an image's ten scores are independent and normal, with means $\mu_k\cdot f$ and variance $v=|f|^2+\sum_j(\sigma_j^2-1)(u_j\cdot f)^2$.
# Suppose that the true class $y$ scores $z$ standard deviations above its mean. The answer is right if all nine rivals score less, so
#
# $$\Pr(\text{right})=\int\varphi(z)\prod_{k\ne y}\Phi\Big(z+\frac{(\mu_y-\mu_k)\cdot f}{\sqrt v}\Big)\,dz. \tag{9}$$
#
# Here $\varphi$ and $\Phi$ are the standard normal density and distribution function. The product rises with $z$. So we cut the line into cells, and weight each by its normal probability. Taking the product at
# the cells' left ends gives a sum that is certainly too low, and at their right ends one that is too high. The certificate uses the pessimistic sum.


# %%
def divergence_of(mean, sds):
    """Equation (8)."""
    return mean.square().sum() / 2 + 9 * (sds**2 - 1 - 2 * sds.log()).sum() / 2


def error_limits(scores, variances, y, cells):
    """The lower and the upper sum for the mean error, from equation (9)."""
    z = torch.linspace(-5, 5, cells + 1, dtype=scores.dtype)
    z[0], z[-1] = -torch.inf, torch.inf
    rivals = scores.gather(1, (y[:, None] + torch.arange(1, 10)) % 10)
    leads = (scores.gather(1, y[:, None]) - rivals) / variances.sqrt()[:, None]
    right = math.prod(torch.special.ndtr(lead[:, None] + z) for lead in leads.T)
    wrong, masses = 1 - right.mean(0), torch.special.ndtr(z).diff()
    return torch.stack([wrong[1:] @ masses, wrong[:-1] @ masses])


def error_of(posterior, features, y, cells):
    """Limits on the mean error of a draw from Q, in double precision."""
    mean, axes, sds = posterior
    total = 0
    for rows, labels in zip(features.split(100), y.split(100), strict=True):
        rows = rows.double()
        variances = rows.square().sum(1) + (rows @ axes).square() @ (sds**2 - 1)
        total += len(rows) * error_limits(rows @ mean.T, variances, labels, cells)
    return total.numpy() / len(y)


# %% [markdown]
# We minimise $F(Q)$ with the optimiser L-BFGS, at $\beta=m$, where each training error costs one nat. The search may be rough, since any $Q$ that it finds is valid. Only the final
# evaluation must be exact. For that we make the axes orthonormal again in double precision, and round KL up. Rounding in the trunk does no harm, as it is part of the classifier.


# %%
def fit_posterior(features, y, beta, n_axes, steps):
    """The mean, axes and standard deviations of a Q with a low free energy."""
    axes = torch.svd_lowrank(features[:10_000], n_axes)[2]
    squares = (features @ axes).square()
    # Shorter steps along the axes that carry most of the features' power.
    scales = (1 + np.sqrt(len(y)) / 2 * squares.mean(0)).rsqrt()
    free_mean = torch.zeros(10, len(axes), requires_grad=True)
    free_sds = torch.zeros(n_axes, requires_grad=True)
    search = torch.optim.LBFGS(
        [free_mean, free_sds], max_iter=steps, line_search_fn="strong_wolfe"
    )

    def posterior():
        mean = free_mean + (free_mean @ axes * (scales - 1)) @ axes.T
        return mean, scales.sqrt() * (free_sds / 4).exp()

    def free_energy():
        mean, sds = posterior()
        scores, variances = (mean @ features.T).T, 1 + squares @ (sds**2 - 1)
        error = error_limits(scores, variances.clamp(min=1e-6), y, cells=24).mean()
        value = beta * error + divergence_of(mean, sds)
        search.zero_grad()
        value.backward()
        return value.detach()

    search.step(free_energy)
    mean, sds = (part.detach().double() for part in posterior())
    return mean, torch.linalg.qr(axes.double()).Q, sds


# %% [markdown]
# ## A certificate for MNIST
#
# It remains to choose the trunk, which is part of the prior and must not see the data. Its weights are drawn once at random, and it reads the raw pixels, not even scaled by MNIST's mean
# and deviation. Each image's features are centred and scaled to length 1. We compare four trunks, each with 4,608 features.
#
# 1. **Pixels** feed one dense layer of ReLUs.
# 2. **CNN1's convolutions** come before that layer.
# 3. **Edges** in 16 directions feed a random convolution. Averaging over neighbouring positions makes its features tolerate small shifts.
# 4. **Upright edges** first remove each digit's slant and standardise its size, using that image alone.


# %%
def upright(x):
    """Centre, shear and stretch each image by the moments of its own ink."""
    v, u = torch.meshgrid(*[torch.linspace(-27 / 28, 27 / 28, 28)] * 2, indexing="ij")
    ink = x / x.sum((1, 2, 3), keepdim=True)
    across, down, uu, uv, vv = (
        (ink * moment).sum((1, 2, 3)) for moment in (u, v, u * u, u * v, v * v)
    )
    uu, uv, vv = uu - across**2, uv - across * down, vv - down**2
    height = 2.5 * vv.sqrt()
    # A geometric mean with the height, so that a narrow stroke stays narrow.
    breadth = (2.5 * (uu - uv**2 / vv).sqrt() * height).sqrt()
    affine = [breadth, height * uv / vv, across, torch.zeros(len(x)), height, down]
    grid = F.affine_grid(torch.stack(affine, 1).view(-1, 2, 3), x.shape, False)
    return F.grid_sample(x, grid, align_corners=False)


def edges(x):
    """The local strength of edges in 16 directions."""
    v, u = torch.meshgrid(*[torch.arange(-2.0, 3)] * 2, indexing="ij")
    angles = torch.arange(16).view(16, 1, 1, 1) * 2 * torch.pi / 16
    filters = (angles.cos() * u + angles.sin() * v) * torch.exp(-(u**2 + v**2) / 2)
    slopes = F.conv2d(x, filters, padding=2).to(memory_format=torch.channels_last)
    strengths = (F.avg_pool2d(slopes.relu(), 4, 2) + 0.001).sqrt()
    return strengths - strengths.mean(1, keepdim=True)


def features_of(x, trunk, width, seed):
    """`width` features of each image, from a trunk whose weights the seed fixes."""
    pixels = ((x * 0.3081 + 0.1307) * 255).round() / 255  # undoes the loader's scaling
    if trunk == "pixels":
        layers = [nn.Flatten(), nn.Linear(784, width), nn.ReLU()]
    elif trunk == "cnn1":
        layers = [*cnn1()[:6], nn.Linear(9216, width), nn.ReLU()]
    else:
        convolution = nn.Conv2d(16, width // 9, 3, bias=False)
        layers = [convolution, nn.ReLU(inplace=True), nn.AvgPool2d(5, 3)]
    network = prior_draw(nn.Sequential(*layers), torch.Generator().manual_seed(seed))
    network.requires_grad_(False).to(memory_format=torch.channels_last)
    features = torch.empty(len(x), width)
    for rows, images in zip(features.split(40), pixels.split(40), strict=True):
        images = upright(images) if "upright" in trunk else images
        units = network(edges(images) if "edges" in trunk else images)
        rows[:] = F.normalize((units - units.mean(1, keepdim=True)).flatten(1))
    return features


# %% [markdown]
# Picking the best of several priors is also a use of the data. If each of 100 bounds fails with probability $\delta/100$, then all hold together with probability at least $1-\delta$, by the union bound.
# Counting our exploratory runs we tried about thirty priors, and we pay for 100. That costs only $\log100=4.6$ nats.


# %%
def draw(posterior, noise):
    """Turn draws from the prior, of shape (draws, 10, width), into draws from Q."""
    mean, axes, sds = posterior
    contrasts = noise - noise.mean(1, keepdim=True)
    return mean + noise + (contrasts @ axes * (sds - 1)) @ axes.T


def errors_of_draws(weights, features, y):
    scores = features @ weights.flatten(0, 1).float().T
    answers = scores.view(len(y), -1, 10).argmax(2)
    return (answers != y[:, None]).double().mean(0).numpy()


def certify(training, test, trunk, width, n_axes, steps, cells, delta, seed):
    torch.manual_seed(seed + 1)  # not the trunk's random numbers
    features, y = features_of(training.x, trunk, width, seed), training.y
    posterior = mean, _, sds = fit_posterior(features, y, len(y), n_axes, steps)
    lower, upper = error_of(posterior, features, y, cells)
    divergence = math.ceil(divergence_of(mean, sds))
    # The certificate is complete. What follows only checks it.
    weights = draw(posterior, torch.randn(64, 10, width, dtype=torch.float64))
    unseen = features_of(test.x, trunk, width, seed)
    return {
        "bound": kl_bound(upper, divergence, len(y), delta),
        "divergence": divergence,
        "error": upper,
        "error_from_below": lower,
        "errors_of_draws": errors_of_draws(weights, features, y),
        "test_error": error_of(posterior, unseen, test.y, cells)[1],
        "test_error_of_mean": errors_of_draws(mean[None], unseen, test.y)[0],
        "n": len(y),
    }


def on_mnist(labels, shares, delta, seed, **settings):
    """Certify on MNIST's official training set: all the digits but the test set's."""
    [(x, y)], [test] = mnist(70_000, source="full"), mnist(10_000, source="test")
    in_test = {image.tobytes() for image in test.x.numpy()}
    kept = torch.tensor([image.tobytes() not in in_test for image in x.numpy()])
    training = Split(x[kept], y[kept])
    if labels == "random":
        generator = torch.Generator().manual_seed(seed + 2)
        for split in (training, test):
            split.y.random_(10, generator=generator)
    return certify(training, test, delta=delta / shares, seed=seed, **settings)


trunks = ["pixels", "cnn1", "edges", "upright edges"]
priors = [{"trunk": trunk, "width": 4608} for trunk in trunks]
method = {"n_axes": 256, "steps": 50, "cells": 2000, "shares": 100, "delta": delta}
method |= {"data": "MNIST", "seed": seed}
certificate = runs.arrays(
    "certificate", on_mnist, labels="real", cases=priors, **method
)
control = runs.arrays("control", on_mnist, labels="random", **priors[3], **method)


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def percent(bound):
    """Rounded up, so that it is still a bound."""
    return f"{math.ceil(10_000 * bound) / 100:.2f}%"


names = ["Pixels", "CNN1's convolutions", "Edges", "Upright edges"]
used, m_all = runs.provenance("certificate").settings, int(control["n"])
free_energies = m_all * certificate["error"] + certificate["divergence"]
best = {key: array[certificate["bound"].argmin()] for key, array in certificate.items()}
doubt = used["delta"] / used["shares"] / 2**100
with_design = kl_bound(best["error"], best["divergence"], m_all, doubt)

fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 2.7), sharey=True)
rungs = np.arange(len(names))
bars = left.barh(
    rungs, 100 * certificate["bound"], 0.65, color=style.SKY, label="guarantee"
)
left.bar_label(bars, map(percent, certificate["bound"]), padding=3, size=10)
measured = 100 * certificate["test_error"]
left.plot(measured, rungs, "D", color=style.BLACK, label="test set")
left.set(title="Error on new digits", xlabel="mean error (%)")
left.set_yticks(rungs, names)
left.margins(x=0.3)
left.invert_yaxis()
left.legend(loc="lower right", handlelength=1, borderaxespad=0)
nats = certificate["divergence"]
right.barh(rungs, nats, 0.65, color=style.BLUE, label="KL")
mistakes = free_energies - nats
bars = right.barh(rungs, mistakes, 0.65, nats, color=style.ORANGE, label="errors")
right.bar_label(bars, [f"{total:,.0f}" for total in free_energies], padding=3, size=10)
right.set(title="Cost of the training labels", xlabel="free energy $F(Q)$, in nats")
right.margins(x=0.25)
right.legend(loc="lower right", handlelength=1, borderaxespad=0)
show(
    fig,
    "certificate",
    opening=True,
    alt="Two bar charts, with one bar for each of four priors. From pixels to upright edges, the guaranteed error, "
    "the error on the test set and the free energy all fall together.",
    caption=f"""**The better a prior suits digits, the lower the error that it can guarantee.** Each prior is a random linear classifier on
    fixed features. Left: the guarantee from MNIST's {m_all:,} training digits, and the error measured on its test set. Right: what the guarantee
    charges, namely the divergence (KL) from the prior and one nat for each training error.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(
    f"""Yes. From MNIST's {m_all:,} training digits and a prior designed for digits but fitted to none, we certify with {1 - used["delta"]:.0%} confidence that a randomised linear classifier gets at most
    **{percent(best["bound"])}** of new digits wrong, on average. On the test set it gets {best["test_error"]:.2%} wrong. With random labels the same method certifies nothing.""",
    opening=True,
)
table(
    ["Prior", "Training error", "KL, nats", "Test error", "Certificate"],
    [
        [name, f"{error:.2%}", f"{divergence:,}", f"{test:.2%}", percent(limit)]
        for name, error, divergence, test, limit in zip(
            [*names, "Upright edges, random labels"],
            *(
                np.append(certificate[key], control[key])
                for key in ("error", "divergence", "test_error", "bound")
            ),
            strict=True,
        )
    ],
)
say(rf"""
With {1 - used["delta"]:.0%} confidence, **a classifier drawn from the best posterior has a mean risk of at most {percent(best["bound"])}**, on all ten classes. The test set enters no bound.
The four stored certificates took {runs.provenance("certificate").cpu_seconds / 60:.0f} minutes of one processor core.

The last row is the control. With random labels the search still pushes the training error below 90%, but KL charges for that, and the certificate is no better than guessing.

[The opening figure](#rb-certificate) puts a number on what the paper calls *attunement*: how well a machine suits its data. By equation (4), each $F(Q)$ is an upper limit on that prior's $-\log Z(\beta)$.
The priors have equally many features, and so the same limit on their capacity. Yet edges save {free_energies[0] - free_energies[2]:,.0f} nats over pixels, and setting the digits upright saves
{free_energies[2] - free_energies[3]:,.0f} more.
""")
claim(
    "paper",
    "§5, attunement in nats",
    says="How well a machine is attuned to the data is of the utmost importance for generalisation.",
    found=f"Over four priors with equally many features, the variational free energy of MNIST falls from {free_energies[0]:,.0f} to {free_energies[3]:,.0f} nats. "
    f"The test error falls in the same order, from {certificate['test_error'][0]:.1%} to {certificate['test_error'][3]:.1%}.",
    verdict="replicated",
    value=[
        stats.spearmanr(free_energies, certificate["test_error"]).statistic,
        free_energies[0] / free_energies[3],
        certificate["test_error"][0] / certificate["test_error"][3],
    ],
    within=([0.99, 2, 2], np.inf),
    stored=True,
    at="rb-certificate",
)
claim(
    "book",
    "The certificate for MNIST",
    says="It lies above the test error for every prior, and promises nothing for random labels.",
    found=f"The best is {percent(best['bound'])}, with a test error of {best['test_error']:.2%}. Random labels give {percent(control['bound'])}, "
    f"though their training error is {control['error']:.2%}.",
    verdict="passed",
    value=[
        np.min(certificate["bound"] - certificate["test_error"]),
        control["bound"],
        # Without its KL, the control's bound would be false.
        kl_bound(control["error"], 0, m_all, used["delta"] / used["shares"]),
    ],
    within=([0, 0.9, 0], [1, 1, 0.9]),
    stored=True,
    at="a-certificate-for-mnist",
)

# %% [markdown]
# ## What the Gaussian costs
#
# By equation (4), our posterior wastes $\mathrm{KL}(Q\,\|\,P_\beta)$ nats. On a small problem the sampler can measure $-\log Z(\beta)$ for the same prior, and so tell us how many that is.


# %%
def few_digits(m, width, trunk_seed):
    [(x, y)] = mnist(m)
    return features_of(x, "upright edges", width, trunk_seed), y


def linear_layer(device, **digits):
    layer = nn.Linear(digits["width"], 10, bias=False)
    return rb.NetworkLandscape(layer, *few_digits(**digits), device=device)


subset = runs.curve(
    "subset",
    linear_layer,
    data="MNIST",
    beta_max=200,
    effort=4 * effort,
    seed=seed,
    settings={"m": 200, "width": 576, "trunk_seed": seed, "device": device},
)
small = runs.provenance("subset").settings
features, y = few_digits(small["m"], small["width"], small["trunk_seed"])
betas = subset.betas[-1] * np.array([0.125, 0.25, 0.5, 1])
gaussian = []
for beta in betas:
    posterior = mean, _, sds = fit_posterior(features, y, beta, n_axes=64, steps=30)
    error = error_of(posterior, features, y, cells=500)[1]
    divergence = divergence_of(mean, sds).item()
    gaussian.append(beta * error + divergence)
gaussian_bound = kl_bound(error, divergence, len(y), delta)
sampled = subset.log_partition(betas)
waste = gaussian + sampled.value

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, ax = plt.subplots(figsize=(6.0, 3.3))
ax.plot(betas, gaussian, "o", color=style.ORANGE, ms=6, label="Gaussian, $F(Q)$")
grid = np.linspace(0, betas[-1], 21)
logs = subset.log_partition(grid)
least = rb.Estimate(-logs.value, logs.stderr, logs.trusted)
band(ax, grid, least, style.BLUE, r"sampler, $-\log Z(\beta)$")
ax.set(xlabel=r"inverse temperature $\beta$", ylabel="free energy, in nats")
ax.legend(loc="lower right")
show(
    fig,
    "gaussian-cost",
    alt="The sampler's free energy rises with beta and bends over. The Gaussian posterior's values lie above it, by more as beta grows.",
    caption=f"""**The Gaussian posterior pays somewhat more than the best one.** Upright edges, with {small["width"]} features and {len(y)} digits.
    The sampler's run is stored, and its band is two standard errors.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At $\beta=m$ the Gaussian has {gaussian[-1]:.1f} nats, which exceeds the least possible by {waste[-1]:.1f} ± {sampled.stderr[-1]:.1f}, or {waste[-1] / -sampled.value[-1]:.0%}. It certifies {gaussian_bound:.3f}, where the Boltzmann distribution has an estimated bound of
{plus_minus(subset.risk_bound(betas[-1], delta))}. The waste is small beside the differences between the priors, but we have not measured it on all of MNIST.
""")
claim(
    "book",
    "The Gaussian posterior against the sampler",
    says=r"The variational free energy is never below the sampler's $-\log Z(\beta)$.",
    found=rf"On {len(y)} digits, at $\beta=m$, it is {waste[-1]:.1f} ± {sampled.stderr[-1]:.1f} nats above it.",
    verdict="passed",
    value=[*(waste / margin_of_error(sampled, subset)), sampled.trusted.all()],
    within=([*-np.ones(len(betas)), 1], np.inf),
    stored=True,
    at="rb-gaussian-cost",
)

# %% [markdown]
# ## What the certificate does and does not say
#
# It covers the mean risk of a *random* linear classifier, and says nothing of a deep network trained by gradient descent. It assumes that the digits are independent draws from one population.

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
No number in the prior was fitted to the data, but we designed it knowing what suits digits. The union bound strictly covers a list fixed in advance, whereas each of our trials suggested the next.
A sceptic can charge for every choice that we *might* have made. Another 100 bits, enough for a list $2^{{100}}$ times as long, raise the certificate to {percent(with_design)}.
""")

# %% [markdown]
# [Dziugaite and Roy (2017)](../book/references.md#dziugaite2017) certified networks on two-class MNIST, by optimising a Gaussian posterior. These are the lowest
# bounds for ten classes that we found in papers. We have the figures at second hand, and claim no record.
#
# | Work | What is certified | Fitted to data beforehand | Bound |
# |---|---|---|---|
# | [Pérez-Ortiz and others (2021)](../book/references.md#perezortiz2021) | A random convolutional network | Nothing | 21.7% |
# | [Lotfi and others (2022)](../book/references.md#lotfi2022) | One compressed network | Nothing | 11.6% |
# | [Bazinet and others (2025)](../book/references.md#bazinet2025) | One network, by the few examples that determine it | The starting weights | About 1.3% |
# | Pérez-Ortiz and others (2021) | A random convolutional network | The prior | 1.6% |
#
# The first two learn their features, where ours are designed. The last two train on part of the data and certify with the rest. That is tighter, as a test set would be, but it does not say why the
# first part was learnt so well.
#
# ## Checks of the run
#
# **The theorem.** We test equation (5) on many training sets of a perceptron. Its prior is 20,000 fixed students, so that counting gives $Z(D)$ and $R(D)$ exactly. To see that the test can fail, we also cheat,
# and put the whole prior on the worst student that fits. Labels from coin tosses test equation (7), with 2 in place of 10.

# %%
students = rng.standard_normal((5, 20_000), dtype=np.float32)
student_risks = np.arccos(students[0] / np.linalg.norm(students, axis=0)) / np.pi


def fitting_risks(m, coins=False):
    """The risks of the students that fit. The teacher is the first axis."""
    x = rng.standard_normal((m, 5), dtype=np.float32)
    y = np.sign(rng.standard_normal(m, dtype=np.float32) if coins else x[:, 0])
    return student_risks[((y[:, None] * x) @ students > 0).all(axis=0)]


fits = {m: [fitting_risks(m) for _ in range(data_sets)] for m in (5, 10, 30)}
honest = max(
    sum(r.mean() > pac_bayes(np.log(len(r) / 20_000), m) for r in sets if len(r))
    for m, sets in fits.items()
)
cheating = sum(r.max() > pac_bayes(0, 5) for r in fits[5] if len(r))
coin_ratios = [2**8 * len(fitting_risks(8, True)) / 20_000 for _ in range(data_sets)]
teacher_ratio = np.mean([2**5 * len(r) / 20_000 for r in fits[5]])

x = torch.randn(10, 5)
y = (x[:, 0] > 0).long()
landscape = rb.NetworkLandscape(nn.Linear(5, 1, bias=False), x, y, device=device)
space = rb.version_space(landscape, seed=seed, effort=3 * effort, chains=64)
by_library = space.risk_bound(delta)
share = ((x @ torch.randn(5, 500_000) > 0) == y[:, None]).all(0).double().mean().item()
by_counting = kl_bound(0, -np.log(share), 10, delta)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At the worst of three sizes, the honest bound fails on {honest} of {data_sets:,} training sets. With the cheating prior it fails on {cheating:,}. The mean of $2^mZ(D)$ is
{plus_minus(mean_with_error(coin_ratios), 2)} for coin tosses, and {teacher_ratio:.1f} for a teacher's labels. On one more training set, the library's sampler gives a bound of {plus_minus(by_library)}, and counting gives {by_counting:.3f}.
""")
claim(
    "book",
    "The PAC-Bayes bound, on the perceptron",
    says="It fails on at most a share $\\delta$ of training sets, unless the prior has seen the data.",
    found=rf"With $\delta={delta:g}$ it fails, at the worst of three sizes, on {honest} of {data_sets:,} sets. A prior fitted to the data fails on {cheating:,}.",
    verdict="passed",
    value=[honest, cheating],
    within=(
        [0, stats.binom.isf(1e-5, data_sets, delta) + 1],
        [stats.binom.isf(1e-5, data_sets, delta), data_sets],
    ),
    at="checks-of-the-run",
)
claim(
    "book",
    "The prior mass of random labels",
    says="Over random two-class labels, the mean of $Z(D)$ is $2^{-m}$.",
    found=f"On the perceptron it is {plus_minus(mean_with_error(coin_ratios), 2)} times that. A teacher's labels give {teacher_ratio:.1f} times.",
    verdict="passed",
    value=(np.array([np.mean(coin_ratios), teacher_ratio]) - 1)
    / margin_of_error(stats.sem(coin_ratios), data_sets),
    within=([-1, 1], [1, np.inf]),
    at="checks-of-the-run",
)
claim(
    "book",
    "The library's PAC-Bayes bound",
    says="It agrees with counting on a perceptron.",
    found=f"{plus_minus(by_library)} against {by_counting:.3f} by counting.",
    verdict="passed",
    # The second bound lacks the factor 2√m, and must miss.
    value=(by_library.value - np.array([by_counting, pac_bayes(np.log(share), 10)]))
    / margin_of_error(by_library, 64),
    within=([-1, 1], [1, np.inf]),
    at="checks-of-the-run",
)

# %% [markdown]
# **The certificate.** A small live version runs on the built-in digits. For a still smaller posterior we check equation (9) by drawing classifiers, and equation (8) against the
# general formula for a Gaussian's divergence, which uses its full covariance.

# %%
training, held_out = mnist(n_digits, 1000, seed=seed)
live = certify(training, held_out, "upright edges", 576, 64, 30, 500, delta, seed)

features, y = few_digits(100, 36, seed)
posterior = mean, axes, sds = fit_posterior(features, y, 200, n_axes=8, steps=20)
noise = torch.randn(4000, 10, 36, dtype=torch.float64)
counted = errors_of_draws(draw(posterior, noise), features, y)
integral = error_of(posterior, features, y, cells=20_000).mean()
unnarrowed = error_of(
    (mean, axes, torch.ones_like(sds)), features, y, cells=2000
).mean()

root = (draw(posterior, torch.eye(360).double().view(-1, 10, 36)) - mean).flatten(1)
general = (mean.square().sum() + root.square().sum() - 360) / 2 - root.slogdet()[1]
discrepancy = abs(general - divergence_of(mean, sds)).item()

drawn = certificate["errors_of_draws"]
midpoints = (certificate["error"] + certificate["error_from_below"]) / 2
brackets = certificate["error"] - certificate["error_from_below"]

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
With {n_digits:,} digits the live bound is {percent(live["bound"])}, and the held-out error is {live["test_error"]:.1%}. For the smallest posterior the integral is {integral:.4f}, and the drawn classifiers give
{plus_minus(mean_with_error(counted), 4)}. Leaving the $\\sigma_j$ out of $v$ would give {unnarrowed:.4f}. The two divergences differ by less than $10^{{{math.ceil(math.log10(discrepancy + 1e-15))}}}$.

In the stored run, the two sums for the training error differ by at most {brackets.max():.5f}. For the best prior they are {best["error_from_below"]:.5f} and {best["error"]:.5f}, and {drawn.shape[1]} drawn classifiers give
{plus_minus(mean_with_error(best["errors_of_draws"]), 5)}.
""")
claim(
    "book",
    "The certificate's training error and KL",
    says="The integral agrees with drawn classifiers, live and for every stored prior, and KL with the general formula.",
    found=f"Live, the integral is {integral:.4f} and the draws give {plus_minus(mean_with_error(counted), 4)}. A wrong variance gives {unnarrowed:.4f}.",
    verdict="passed",
    value=[
        *abs(counted.mean() - np.array([unnarrowed, integral]))
        / margin_of_error(stats.sem(counted), len(counted)),
        np.max(
            abs(drawn.mean(1) - midpoints)
            / margin_of_error(stats.sem(drawn, axis=1), drawn.shape[1])
        ),
        discrepancy,
        live["bound"] - live["test_error"],
    ],
    within=([1, 0, 0, 0, 0], [np.inf, 1, 1, 1e-8, 1]),
    at="checks-of-the-run",
)

# %% [markdown]
# ## Where we differ from the paper
#
# The paper sets its approach against bounds that hold for every population, which it expects to be uninformative. But equation (6) holds for every population, and its *value* still depends on the data.
# What had to go was the worst case over weights.
#
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
- A PAC-Bayes bound limits the mean risk of a posterior by its training error and its divergence from the prior. At best, it charges the free energy $-\log Z$.
- Real labels have far more prior mass than random ones, so the bound tells them apart where capacity cannot.
- A Gaussian posterior needs no sampler, and certifies a mean risk of at most {percent(best["bound"])} on MNIST.
- The prior decides the guarantee. From pixels to the best features, the cost of the labels falls from {free_energies[0]:,.0f} to {free_energies.min():,.0f} nats.
""")

# %% [markdown]
# ## Exercises
#
# **1. One fixed classifier.** Show that the classifier with weights $\mu_k$ has a risk of at most $2R_Q$. What does that certify?

# %% [markdown] tags=["solution"]
# If it errs on an image, some rival's mean score is at least the true class's. A draw then prefers that rival at least half of the time. So $R_Q$ is at least half of the fixed
# classifier's risk. In practice removing the noise *lowers* the error, which this argument cannot see.

# %% tags=["solution"]
print(f"Certified:  {2 * certificate['bound'][-1]:.1%}")
print(f"Test error: {certificate['test_error_of_mean'][-1]:.2%}")

# %% [markdown]
# **2. Counting bits.** Each of CNN1's 1,199,882 weights takes 32 bits. Give all such networks equal prior mass, and suppose that you know only that one fits. How many examples does equation (5)
# need to promise a risk of 0.5?

# %% [markdown] tags=["solution"]
# With $b$ bits we know only that $Z(D)\ge2^{-b}$. The left side is $\log2$, so we need about one example for each bit. Counting is what PAC-Bayes becomes if the version space
# is credited with a single member.

# %% tags=["solution"]
print(f"Examples needed by counting: {32 * 1_199_882 + np.log2(1 / delta):,.0f}")
print(f"Bits in the measured Z(D) at m = 100: {-log_z[100].mean() / np.log(2):,.0f}")

# %% [markdown]
# **3. Why the bound is loose.** Add one example to $D$. Show that on average $Z(D)$ shrinks by the factor $1-R(D)$, and hence explain why equation (5) lies well above the Gibbs risk.

# %% [markdown] tags=["solution"]
# The factor is the share of the version space that gets the new example right, whose mean is $1-R(D)$. By Jensen's inequality the new label costs on average at least $-\log(1-R(D))$.
# Equation (5) charges the *mean* cost of all the labels, including the early ones that the network could only guess. The risk reflects only the *last* cost.

# %% tags=["solution"]
for low, high in itertools.pairwise(sizes):
    slope = (log_z[low].mean() - log_z[high].mean()) / (high - low)
    first, last = (-np.log1p(-gibbs_risk[m].value) for m in (low, high))
    note = "" if bound[low].trusted and bound[high].trusted else " (not trusted)"
    print(f"m = {low} to {high}{note}: {slope:.2f} nats a label;", end=" ")
    print(f"-log(1 - R) falls from {first:.2f} to {last:.2f}")
