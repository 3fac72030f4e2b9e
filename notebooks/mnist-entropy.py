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
# # The entropy of a real network
#
# Fill a convolutional network with random weights and show it handwritten digits. It gets
# about nine in ten wrong. **How rare are the weights that do much better, with no training
# at all?** To find out, we measure the risk entropy over all 1.2 million weights of one network.

# %% tags=["parameters"]
n_scored = 120  # digits whose risk the live run samples
n_held_out = 250  # other digits, which are only watched
beta_max = 50.0  # the live run's largest inverse temperature
effort = 1.0  # scales the length of every run
remake = ""  # long runs to make again: "all", or names with commas between
long_scored = 2000  # digits in the smaller long runs; the largest has 5 times this
long_beta_max = 1000.0  # the largest inverse temperature of the longest runs
seed = 0  # of the random numbers
device = "auto"  # "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(
    globals(),
    "n_scored >= 1",
    "n_held_out >= 1",
    "n_scored + n_held_out <= 5000",
    "beta_max > 0",
    "effort > 0",
    "0 <= seed < 2**63",
)
if remake:
    check_parameters(globals(), "1 <= long_scored <= 69_000", "long_beta_max > 0")

# %%
import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import integrate, special, stats

import riskbook_lib as rb
from riskbook_lib import style
from riskbook_lib.networks.architectures import cnn1, cnn1_star
from riskbook_lib.networks.counting import prior_confusions
from riskbook_lib.networks.data import mnist
from riskbook_lib.publishing import (
    LongRuns,
    band,
    claim,
    dots,
    explore,
    margin_of_error,
    mean_with_error,
    plus_minus,
    say,
    show,
    table,
)
from riskbook_lib.theory import unrealisable

style.use()

# %% [markdown]
# ## The network and its prior
#
# MNIST is a collection of handwritten digits, each 28 × 28 pixels. We set aside $n$ digits as the *scoring set*, and
# take the risk of the weights $w$ to be the share of those that the network gets wrong. Some
# other digits are *held out*: we watch the errors on them, but they never influence the weights.
#
# If $w$ is drawn from a prior, its risk is random too. The [risk entropy](gibbs-learning.ipynb#how-many-rules-have-each-risk) $s(r)$ is the
# logarithm of that risk's density. A count of errors moves in steps of $1/n$, so here the density is the prior mass of a narrow bin of risks, divided by the bin's width.
#
# Our network is CNN1, from [the paper](../book/references.md#belcher). Its *trunk* has two convolutions, and its *head* two dense layers. It gives a score to each of the ten classes,
# and answers with the highest.

# %%
cnn1()

# %% [markdown]
# An entropy [needs a prior](boltzmann-risk.ipynb#why-there-must-be-a-prior). Ours is the one that training
# commonly starts from, *He initialisation*: each weight is normal with variance $2/f$, where the *fan-in* $f$ is the number
# of inputs to its unit. This keeps the activations about the same size from layer to layer.
# Biases have a standard deviation of 0.1. The prior treats all ten answers alike, so its mean risk is exactly 0.9.
#
# ## The measurement
#
# The method is [the one that we built for the perceptron](boltzmann-risk.ipynb#the-same-with-the-library). Markov chains sample the Boltzmann distribution, the prior times $e^{-\beta R}$, whose
# mean risk is $R_B(\beta)$. They cool from $\beta=0$ to a large $\beta$, and a reverse run heats back from networks trained by gradient descent. Reweighting then joins all their risks into one curve.
#
# Only the moves are new, since a random walk in a million weights would need tiny steps. The library steers its proposals with the gradient of a smooth
# stand-in for the count of errors, and accepts or rejects them on the true count, which keeps the distribution exact. The trunk costs nearly all the arithmetic, so it moves seldom, and the
# head moves many times in between. [An appendix](network-sampler.ipynb#the-moves) builds these moves from scratch.
#
# A deep curve takes hours on a CPU, so ours are stored with the book. This function describes a run's *landscape*: the network,
# the digits and the prior.


# %%
def torch_prior(model):
    """The variance that PyTorch starts a layer with, in its weights and biases alike."""
    names = (name for name, _ in model.named_parameters())
    fan_in = {name: model[int(name.split(".")[0])].weight[0].numel() for name in names}
    return rb.Prior({name: (3 * f) ** -0.5 for name, f in fan_in.items()})


def make_landscape(network, n, n_unseen, source, split_seed, device, prior="default"):
    model = {"CNN1": cnn1, "CNN1*": cnn1_star}[network]()
    if source == "test":  # all of these may be scored, so we hold out training digits
        [scored] = mnist(n, source="test", seed=split_seed)
        [unseen] = mnist(n_unseen, source="builtin", seed=split_seed)
    else:
        scored, unseen = mnist(n, n_unseen, source=source, seed=split_seed)
    prior = torch_prior(model) if prior == "torch" else None
    return rb.NetworkLandscape(
        model, *scored, holdout=unseen, prior=prior, device=device
    )


# %% [markdown]
# `runs.curve` reads a stored curve, or calls `rb.risk_entropy` if the parameter `remake` names it. The main run is `test`, which scores all of MNIST's test set.
# The next two score a half and a quarter of those digits. The rest are for comparison, among them `cnn1`, which later chapters use too.

# %%
usual = {"network": "CNN1", "n": long_scored, "n_unseen": 1000, "source": "full"}
usual |= {"split_seed": seed, "device": device}
n_test = min(5 * long_scored, 10_000)
plans = {  # the largest β, and what differs from the usual settings
    "test": (long_beta_max, {"source": "test", "n": n_test}),
    "test-half": (long_beta_max, {"source": "test", "n": max(n_test // 2, 2)}),
    "test-quarter": (long_beta_max, {"source": "test", "n": n_test // 4}),
    "cnn1": (long_beta_max, {}),
    "cnn1-star": (long_beta_max, {"network": "CNN1*"}),
    "half": (300.0, {"n": long_scored // 2}),
    "torch-prior": (300.0, {"prior": "torch"}),
}
runs = LongRuns("mnist-entropy", [*plans, "perceptron"], remake)
stored = {
    name: runs.curve(
        name,
        make_landscape,
        data="MNIST",
        beta_max=top,
        effort=2.5 * effort,  # enough for the trunk to move at nearly every β
        seed=seed + 1,
        settings=usual | changes,
    )
    for name, (top, changes) in plans.items()
}
sizes = {name: runs.provenance(name).settings["n"] for name in stored}
deep, made = stored["test"], runs.provenance("test")
n_deep, beta_deep = sizes["test"], made.settings["beta_max"]

# %% [markdown]
# ## Learning or memorising?
#
# The chains are drawn towards a low risk on the very digits that score them. Part of that
# fall is *memorising*: it comes from favouring networks that happen to suit those digits, and does not carry over to others.
#
# To see how large that can be, picture a machine that can learn nothing. Each answer is an independent
# guess, wrong with probability 0.9. The tilt $e^{-\beta R}$ is a product with one factor for each digit, so the guesses
# stay independent. But a wrong one has the weight $0.9\,e^{-\beta/n}$, while a right one keeps its 0.1. So the
# scored risk falls, to
#
# $$R_{\mathrm{guess}}=\frac{0.9\,e^{-\beta/n}}{0.1+0.9\,e^{-\beta/n}}, \tag{1}$$
#
# while the held-out risk stays at 0.9. We set CNN1 beside this machine.

# %%
betas = np.linspace(0, beta_deep, 41)
boltzmann, held_out_risk = deep.boltzmann_risk(betas), deep.holdout_risk(betas)
guessing = special.expit(np.log(9) - betas / n_deep)  # equation (1)
carried_over = (0.9 - held_out_risk.value[-1]) / (0.9 - boltzmann.value[-1])

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["*β*", "CNN1, scored", "CNN1, held out", "Guessing, scored"],
    [
        [
            f"{betas[i]:g}",
            plus_minus(deep.boltzmann_risk(betas[i])),
            plus_minus(deep.holdout_risk(betas[i])),
            f"{guessing[i]:.3f}",
        ]
        for i in (0, 4, 10, 20, 40)
    ],
)
say(rf"""
On {n_deep:,} digits CNN1's risk falls far faster than the guesser's, and at $\beta={beta_deep:g}$, {carried_over:.0%} of that fall carries over to the {made.settings["n_unseen"]:,} held-out digits.
So the chains mostly learn. We can measure the small part that they memorise, and take it away.
""")

# %% [markdown]
# ## From a scoring set to the population
#
# The theory is about the risk $R(w)$ on the *population* from which the scoring set was drawn. For us that means digits like the test set's. Write $R_n(w)$ for the risk on our $n$ digits, and
# $Z_n$ and $Z$ for the prior means of $e^{-\beta R_n}$ and $e^{-\beta R}$. Splitting the first exponential into $e^{-\beta R}e^{-\beta(R_n-R)}$ gives
#
# $$\frac{Z_n(\beta)}{Z(\beta)}=\left\langle e^{-\beta(R_n-R)}\right\rangle, \tag{2}$$
#
# where $\langle\cdot\rangle$ averages over networks from the population's Boltzmann distribution. Those all have risks near one value, $r$.
#
# Let $e_i(w)$ be 1 if a network gets digit $i$ wrong, and 0 if not. Its average $\bar e_i=\langle e_i\rangle$ is the difficulty of that digit. Since $R_n$ is the mean of the $e_i$,
#
# $$R_n-r=\underbrace{\frac1n\sum_i(\bar e_i-r)}_{u}+\underbrace{\frac1n\sum_i(e_i-\bar e_i)}_{\eta(w)}. \tag{3}$$
#
# The first part, $u$, is the same for every network: our digits are a little harder or easier than most. The second, $\eta$, differs between networks.
# On digit $i$ the networks' errors have the variance $\bar e_i(1-\bar e_i)$, whose mean over all digits we call $c$. The digits are drawn independently, so variances add, and $\eta$ has the variance $c/n$.
# Each $e_i$ is 1 with probability $r$, so the two parts together have the variance $r(1-r)/n$. That leaves no more than $r(1-r)/n$ for $u$.
#
# Being a mean of many terms, $\eta$ is nearly normal, and a normal $\eta$ of variance $c/n$ has $\langle e^{-\beta\eta}\rangle=e^{\beta^2c/2n}$. While the cost $\beta/n$ of one error is small, equation (2) therefore becomes
#
# $$\log Z_n(\beta)=\log Z(\beta)+\frac{\beta^2c}{2n}-\beta u. \tag{4}$$
#
# The middle term is memorising, which always makes good weights look commoner than they are. We subtract it. The last term has a mean of zero, so it goes into the error bar.
# The entropy takes the same correction, because $\log Z(\beta)$ is nearly $s(r)-\beta r$ at the risk where the entropy has slope $\beta$.
#
# It remains to measure $c$. A network's risk $R_h$ on $h$ held-out digits has an $\eta$ of its own, which is independent of the first and has the variance $c/h$. The network's true risk cancels in the difference, so among the chains' draws
#
# $$\operatorname{Var}(R_h-R_n)=c\left(\frac1h+\frac1n\right). \tag{5}$$


# %%
def held_out_gap(name, beta):
    """The mean of R_h - R_n at one of a run's temperatures, and c by equation (5)."""
    stages = [stage for stage in stored[name]._stages if stage.beta == beta]
    gaps = [
        chain[np.isfinite(chain)]  # only some draws meet the held-out digits
        for stage in stages
        for chain in (stage.records["holdout"] - stage.risks).T
    ]
    gap = mean_with_error([chain.mean() for chain in gaps])
    scale = 1 / runs.provenance(name).settings["n_unseen"] + 1 / sizes[name]
    c = mean_with_error([np.mean((chain - gap.value) ** 2) / scale for chain in gaps])
    return gap, c


c_measured = np.array([held_out_gap("test", beta)[1] for beta in deep.betas])


def for_population(estimate, beta, r, n=n_deep):
    """Equation (4), for an entropy or a log mass at the risk r, where the slope is β."""
    c, c_error = (np.interp(beta, deep.betas, column) for column in c_measured.T)
    factor = beta**2 / (2 * n)
    from_digits = beta**2 * r * (1 - r) / n  # the most variance that βu can have
    error = np.sqrt(estimate.stderr**2 + (factor * c_error) ** 2 + from_digits)
    return rb.Estimate(estimate.value - factor * c, error, estimate.trusted)


# %% [markdown]
# ## How rare good networks are
#
# We correct the main run's entropy, and its prior mass of all risks up to $r$. We read that mass at the lowest $r$ at which the run is *trusted*, which means that it passes [our checks of convergence](#what-trusted-means).

# %%
known = np.flatnonzero(np.isfinite(deep.entropy(deep.bin_centres).value))
edges = deep.bin_edges[known[0] : known[-1] + 2]
centres = (edges[1:] + edges[:-1]) / 2
scored_entropy = deep.entropy(centres)
slopes = np.gradient(scored_entropy.value, centres)
population = for_population(scored_entropy, slopes, centres.clip(0, 1))

risks = np.arange(1, 100) / 100
lowest = risks[deep.log_mass(risks).trusted][0]
slope = np.interp(lowest, centres, slopes)
scored_mass = deep.log_mass(lowest)
rarity = for_population(scored_mass, slope, lowest)
memorised = scored_mass.value - rarity.value
decades = -rarity.value / np.log(10)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(
    f"**About one draw in $10^{{{decades:.0f}}}$ gets at most {lowest:.0%} wrong,** on digits like those of MNIST's test set.",
    opening=True,
)


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_cooling(beta):
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.3))
    band(left, centres, population, style.BLUE, "_entropy")
    tilted = scored_entropy.value - beta * centres
    shares = np.nan_to_num(np.exp(tilted - np.nanmax(tilted)))
    low, high = 1.2 * np.nanmin(population.value), 15
    heights = low + 0.12 * (high - low) * shares
    look = {"fill": True, "color": style.RED, "alpha": 0.6}
    left.stairs(heights, edges, baseline=low, label="risks visited", **look)
    left.set(xlabel="risk $r$", ylabel="entropy $s(r)$", xlim=(0, 1), ylim=(low, high))
    left.set_title("How rare each risk is")
    band(right, betas, boltzmann, style.BLUE, "scored digits")
    band(right, betas, held_out_risk, style.ORANGE, "held-out digits")
    right.axvline(beta, color=style.RED, lw=1)
    right.set(xlabel=r"inverse temperature $\beta$", ylabel="mean risk $R_B$")
    right.set(title="Where the chains go", ylim=(0, 1))
    left.legend(loc="center right", handlelength=1.2, borderaxespad=0)
    right.legend(loc="upper right", handlelength=1.2, borderaxespad=1)
    return fig


explore(
    draw_cooling,
    betas[::4],
    name="cnn1-entropy",
    label="β",
    start=3,
    opening=True,
    alt="The risk entropy of CNN1 falls ever more steeply from its peak at a risk of 0.9. "
    "Beside it, the mean risk on scored and on held-out digits falls as beta grows.",
    caption=rf"""**Good networks are rare, and cooling finds them.** The entropy $s(r)$ is the log density of the error rate $r$ over random weights.
    Raise $\beta$, and chains that weight each network by $e^{{-\beta r}}$ visit lower risks. This is a stored run on {n_deep:,} digits.
    Bands are two standard errors, and any open circles failed a check of convergence.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
The log prior mass of all risks up to {lowest:.2f} is {plus_minus(rarity, 1)}, after we remove {memorised:.1f} nats of memorising.
[The opening figure](#rb-cnn1-entropy) shows the whole curve. It steepens as the risk falls, so each improvement costs more than the last.
The odds are long, yet even one in $10^{{{decades:.0f}}}$ is only the chance of calling {-rarity.value / np.log(2):.0f} coin tosses. Those few
bits pick out a useful classifier, in a network with {deep.info["dim"]:,} weights.
Later chapters turn such a mass into [a learning curve](learning-curves.ipynb#summary) and [a bound on the risk](pac-bayes.ipynb#summary).
""")

# %% [markdown]
# ## What the convolutions are worth
#
# A convolution assumes that neighbouring pixels belong together. To take that advantage away, the paper puts a dense layer
# in front, which mixes all the pixels. The new network, CNN1\*, can express all that CNN1 can, since the extra layer could be the identity. So if it does worse,
# that is because it gives the good classifiers less prior mass, and not because it lacks them.
#
# We compare the two on the same digits, with no correction for memorising. We also try the paper's own estimate of the entropy, [the trapezium rule](boltzmann-risk.ipynb#eq-4), on CNN1's Boltzmann risks.

# %%
plain, star = stored["cnn1"], stored["cnn1-star"]
plain_risk, plain_entropy = (
    plain.boltzmann_risk(betas),
    plain.entropy(plain.bin_centres),
)
trapezium = integrate.cumulative_trapezoid(betas, plain_risk.value, initial=0)
reweighted = np.interp(plain_risk.value, plain.bin_centres, plain_entropy.value)

star_betas = betas[star.boltzmann_risk(betas).trusted]
star_bins = star.bin_centres[star.entropy(star.bin_centres).trusted]
star_beta = star_betas[-1]
star_cold, plain_cold = (run.boltzmann_risk(star_beta) for run in (star, plain))
star_mass, plain_mass = (run.log_mass(star_cold.value) for run in (star, plain))
star_cooled = [stage for stage in star._stages if not stage.heating][-1]
star_cooled_risk = mean_with_error(star_cooled.risks.mean(0))

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.3))
band(left, plain.bin_centres, plain_entropy, style.BLUE, "CNN1")
left.plot(
    plain_risk.value[::2], trapezium[::2], "x", color=style.BLACK, label="trapezium"
)
band(left, star_bins, star.entropy(star_bins), style.PURPLE, "CNN1*")
left.set(title="Entropy", xlabel="risk $r$", ylabel="entropy $s(r)$", xlim=(0, 1))
left.legend(loc="lower right")
band(right, betas, plain_risk, style.BLUE, "CNN1")
band(right, betas, star.boltzmann_risk(betas), style.PURPLE, "CNN1*")
right.set(xlabel=r"inverse temperature $\beta$", ylabel="Boltzmann risk $R_B$")
right.set(title="Mean risk", ylim=(0, 1))
right.legend()
show(
    fig,
    "cnn1-star",
    alt="The trapezium estimate lies close to the reweighted entropy of CNN1. The entropy of "
    "CNN1* falls faster, and its Boltzmann risk is higher, but far below 0.9.",
    caption=f"""**The extra layer appears to make good weights rarer, but not out of reach.** Stored runs
    on the same {sizes["cnn1"]:,} digits. Open circles are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
The trapezium rule does well here: it is at most {np.nanmax(abs(reweighted - trapezium)):.0f} nats off, on a curve that falls by {-trapezium[-1]:.0f}.

The paper finds that the risk of CNN1\* stays near 0.9 even at $\beta=1000$. Ours falls. At $\beta={star_beta:g}$ it is {plus_minus(star_cold)}, or {star.holdout_risk(star_beta).value:.2f} on held-out digits, where CNN1's is {plus_minus(plain_cold)}.
Cooling alone takes it to {plus_minus(star_cooled_risk, 2)} at $\beta={star_cooled.beta:g}$. Chains that
cool too fast err towards high risks, so lag cannot explain our fall, but it could explain the paper's 0.9.

Good weights do appear rarer. The log prior mass of risks up to {star_cold.value:.2f} is {plus_minus(star_mass, 1)},
against {plus_minus(plain_mass, 1)} for CNN1. The loss of the pixels' neighbourhoods need not be the cause, as a random linear layer also distorts
the distances between images. We have no control that separates the two effects.
""")
claim(
    "paper",
    r"App. F, CNN1\*",
    says=r"With a dense layer before the first convolution, the Boltzmann risk stays near 0.9 "
    r"even at $\beta=1000$.",
    found=rf"On {sizes['cnn1-star']:,} digits it is {plus_minus(star_cold)} at $\beta={star_beta:g}$, and "
    f"{star.holdout_risk(star_beta).value:.2f} on held-out ones. Cooling alone, which errs high, reaches "
    rf"{plus_minus(star_cooled_risk, 2)} at $\beta={star_cooled.beta:g}$.",
    verdict="not replicated",
    value=[
        each.value + 4 * each.stderr
        for each in (star_cold, star.holdout_risk(star_beta), star_cooled_risk)
    ],
    within=(0, 0.8),
    stored=True,
    at="rb-cnn1-star",
)

# %% [markdown]
# ## Checks of the run
#
# ### What trusted means
#
# At every temperature, the library checks that cooling and heating give the same mean risk, that independent chains agree, that proposals are being accepted, and that the histogram overlaps its neighbour's.
# A curve is *trusted* up to the last $\beta$ before a check fails, and an estimate is trusted if it needs no larger $\beta$ and both runs agree on it.
# [The manual](../book/manual/samplers.md#checks) gives the limits. No check can prove success: a region that neither run finds stays invisible.
#
# The head adapts so quickly that it can hide a lagging trunk from the risk. So the library also records the log share of the variance in the trunk's outputs that lies between the ten classes, which is higher for a better trunk.
# Cooling and heating must agree on that too. The library tries to start heating from a better trunk than cooling reached, so that the two runs lag on opposite sides and *bracket* the truth. Without such a start a stricter check applies: each chain must cover much of that statistic's range by itself.
#
# ### Has it converged?
#
# From each run's records we find $\log Z$ by cooling alone and by heating alone, with [thermodynamic integration](boltzmann-risk.ipynb#thermodynamic-integration). We also count the visits of a chain to a
# cold temperature during which its trunk never moved.

# %%
COLD = 300


def one_way(curve, heating):
    """The stages of the forward or the reverse run, in order of β."""
    stages = (stage for stage in curve._stages if stage.heating == heating)
    return sorted(stages, key=lambda stage: stage.beta)


log_z_each_way, stood_still = {}, {}
for name in "test", "test-half", "test-quarter", "cnn1", "cnn1-star":
    ways = [one_way(stored[name], heating) for heating in (False, True)]
    means = [[stage.risks.mean() for stage in way] for way in ways]
    log_z_each_way[name] = -np.trapezoid(means, stored[name].betas)
    trunks = [s.records["trunk"] for way in ways for s in way if s.beta >= COLD]
    stood_still[name] = np.mean([np.ptp(trunk, axis=0) == 0 for trunk in trunks])

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.2))
for heating, colour, label in (
    (False, style.BLUE, "cooling"),
    (True, style.RED, "heating"),
):
    for ax, record in (left, "risk"), (right, "trunk"):
        by_chain = [stage.records[record].mean(0) for stage in one_way(deep, heating)]
        lines = ax.plot(deep.betas, by_chain, color=colour, lw=0.9, label=f"_{label}")
        lines[0].set_label(label)
        ax.set_xlabel(r"inverse temperature $\beta$")
left.set(title="The risk", ylabel="mean risk")
right.set(title="The trunk", ylabel="log share between classes")
left.legend()
show(
    fig,
    "cnn1-checks",
    alt="The mean risks of cooling and heating chains lie on one curve. The statistics of "
    "their trunks rise with beta, and each chain's changes slowly.",
    caption="""**The chains agree more closely on the risk than on the trunk.** Each line is one chain of the main run.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    [
        "Run",
        f"log *Z*({beta_deep:g}), cooling",
        "Heating",
        f"Trunk still, from *β* = {COLD}",
        "Trusted to *β*",
    ],
    [
        [
            f"`{name}`",
            *(f"{value:.1f}".replace("-", "−") for value in both),
            f"{stood_still[name]:.0%}",
            f"{stored[name].beta_trusted:.0f}",
        ]
        for name, both in log_z_each_way.items()
    ],
)
say(rf"""
In the main run, cooling and heating differ by {np.ptp(log_z_each_way["test"]):.1f} nats. Cooling lags among worse networks and heating among better ones, so we expect the truth to lie between them.
The library reports {plus_minus(deep.log_partition(beta_deep), 1)}, with a standard error that allows for the gap.
Our trust rests on that bracket: the trunk moves too slowly for one chain to cover its range at a cold temperature.
""")
claim(
    "paper",
    "Fig. 3(a)",
    says=r"MCMC up to $\beta=1000$ gives the risk entropy of CNN1 on MNIST, but may not have equilibrated.",
    found=rf"On {n_deep:,} digits the run is trusted to $\beta={deep.beta_trusted:.0f}$, and cooling and heating give $\log Z$ within {np.ptp(log_z_each_way['test']):.1f} nats of each other. "
    f"One draw in $10^{{{decades:.0f}}}$ has a risk of {lowest:.2f} or less.",
    verdict="replicated",
    value=[deep.beta_trusted / beta_deep, rarity.stderr / -rarity.value],
    within=([1, 0], [1, 0.1]),
    stored=True,
    at="has-it-converged",
)

# %% [markdown]
# ### Is the correction right?
#
# We first test equation (4) where the population's entropy is known, on the [unrealisable perceptron](unrealisable-perceptron.ipynb#the-problem). We draw twenty data sets, and
# measure a curve on all of each and on its first quarter.

# %%
GRID = np.arange(8, 50) / 100 + 0.005  # the middles of bins that are 0.01 wide


def nested_perceptrons(p, delta, sizes, beta, effort, seed, device):
    source = torch.Generator().manual_seed(seed)
    y = torch.randint(2, (sizes[-1],), generator=source)
    x = torch.randn(sizes[-1], p, generator=source)
    x[:, 0] += delta * (2 * y - 1)
    found = {"log_z": [], "entropy": []}
    for n in sizes:
        layer = torch.nn.Linear(p, 2, bias=False)
        problem = rb.NetworkLandscape(layer, x[:n], y[:n], device=device)
        run = rb.risk_entropy(
            problem, beta, effort=effort, seed=2 * seed + len(found["log_z"])
        )
        for name, each in (
            ("log_z", run.log_partition(beta)),
            ("entropy", run.entropy(GRID)),
        ):
            found[name].append([each.value, each.stderr, each.trusted])
    return found


trial = {"p": 100, "delta": 2.0, "sizes": [1200, 4800], "beta": 500.0}
perceptrons = runs.arrays(
    "perceptron",
    nested_perceptrons,
    data="two Gaussian classes",
    cases=[{"seed": seed + repeat} for repeat in range(20)],
    effort=effort,
    device=device,
    **trial,
)

# %% [markdown]
# Here $c$ can be computed. It is $r$ less the mean of $\bar e_i^2$, which is the chance that two draws both err. Two draws at an angle $\theta$ from the best direction have little else in common. So on a random example their scores
# for the right class are normal, with mean $\Delta\cos\theta$, unit variance and correlation $\cos^2\theta$.

# %%
trial = runs.provenance("perceptron").settings
shape, beta_trial = (trial["p"], trial["delta"]), trial["beta"]
r_trial = unrealisable.boltzmann_risk(beta_trial, *shape)
cos = -special.ndtri(r_trial) / trial["delta"]
pair = stats.multivariate_normal([trial["delta"] * cos] * 2, [[1, cos**2], [cos**2, 1]])
c_trial = r_trial - pair.cdf([0, 0])

predicted = beta_trial**2 * c_trial / (2 * np.array(trial["sizes"]))
excess = perceptrons["log_z"][..., 0] - unrealisable.log_partition(beta_trial, *shape)
excess_margin = margin_of_error(stats.sem(excess), len(excess))

# %% [markdown]
# For CNN1 we test a consequence of the same argument. The tilt $e^{-\beta\eta}$ shifts the mean of a normal $\eta$ by $-\beta c/n$, so the held-out risk should exceed the scored one by $\beta c/n$, plus a constant
# from the two sets' difficulties. The quarter of the test set has the same held-out digits as the whole, so the two runs' gaps should differ by
#
# $$\beta c\left(\frac1k-\frac1n\right), \tag{6}$$
#
# where $k=n/4$. Their $u$'s differ too, with a variance of at most $r(1-r)(1/k-1/n)$, which goes into the error.

# %%
nested = ["test", "test-half", "test-quarter"]
gaps = {name: held_out_gap(name, beta_deep)[0] for name in nested}
c_cold, r_cold = held_out_gap("test", beta_deep)[1], boltzmann.value[-1]
step = 1 / sizes["test-quarter"] - 1 / n_deep
rise = gaps["test-quarter"].value - gaps["test"].value
from_chains = np.hypot(gaps["test-quarter"].stderr, gaps["test"].stderr)
rise_error = np.sqrt(from_chains**2 + r_cold * (1 - r_cold) * step)
expected_rise, expected_error = beta_deep * step * np.array(c_cold)
log_z = {name: stored[name].log_partition(beta_deep) for name in nested}
corrected = [for_population(log_z[n], beta_deep, r_cold, sizes[n]) for n in nested]

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.2))
inverse, mean_excess = 1000 / np.array(trial["sizes"]), mean_with_error(excess, axis=0)
look = {"marker": "o", "ls": "", "color": style.BLUE, "label": "measured"}
left.errorbar(inverse, mean_excess.value, 2 * mean_excess.stderr, **look)
left.plot([0, inverse[0]], [0, predicted[0]], color=style.BLACK, lw=1.2, label="theory")
left.set(title="Perceptron", ylabel=r"$\log Z_n-\log Z$")
inverse = np.array([1000 / sizes[name] for name in nested])
dots(right, inverse, [rb.Estimate(*gaps[n], log_z[n].trusted) for n in nested], **look)
along = (inverse - inverse[0]) / (1000 * step)
line = gaps["test"].value + expected_rise * along
width = 2 * np.sqrt(
    r_cold * (1 - r_cold) * step * along + (expected_error * along) ** 2
)
right.plot(inverse, line, color=style.BLACK, lw=1.2, label="theory")
right.fill_between(inverse, line - width, line + width, color="0.9", label="_theory")
right.set(title="CNN1", ylabel="held-out less scored risk")
for ax in left, right:
    ax.set(xlabel="$1000/n$", xlim=(0, None), ylim=(0, None))
    ax.legend(loc="upper left")
show(
    fig,
    "memorising-against-size",
    alt="For a perceptron and for CNN1, the effect of memorising grows in proportion to one "
    "over n, close to the line that the theory predicts.",
    caption=r"""**The runs are consistent with memorising that goes as $1/n$.** Stored runs, with bars of two standard errors. Any open circles are not trusted. Neither slope is fitted to the points. CNN1's line starts from
    the main run, and its band allows for the choice of digits and the error in $c$.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
On {trial["sizes"][0]:,} examples the perceptron's $\log Z_n$ is too high by {plus_minus(mean_with_error(excess[:, 0]), 1)} nats, and equation (4) predicts {predicted[0]:.1f}.
For CNN1 at $\beta={beta_deep:g}$, equation (5) gives $c={c_cold.value:.2f}\pm{c_cold.stderr:.2f}$. That predicts a difference of {expected_rise:.3f} ± {expected_error:.3f} between the gaps, and we find {rise:.3f} ± {rise_error:.3f}.
The two agree. But the rise is only {rise / rise_error:.1f} standard errors above zero, short of the four that we had asked for, so we record the check as inconclusive.
Longer runs would hardly shrink the error: the chains give {(from_chains / rise_error) ** 2:.0%} of its square, and the choice of digits gives the rest. An error of a third in the correction would move our answer by {memorised / 3 / np.log(10):.0f} in the exponent.

The three nested sets should also agree on $\log Z({beta_deep:g})$ once each is corrected. As measured they span {np.ptp([each.value for each in log_z.values()]):.0f} nats, and after the correction {np.ptp([each.value for each in corrected]):.0f}.
That is a weaker test, because the choice of digits moves each value by several nats. The errors in the last column allow for that.
""")
table(
    ["Digits", "Measured", "Memorising", "For the population"],
    [
        [
            f"{sizes[name]:,}",
            plus_minus(log_z[name], 1),
            f"{log_z[name].value - after.value:.1f}",
            plus_minus(after, 1),
        ]
        for name, after in zip(nested, corrected, strict=True)
    ],
)
claim(
    "book",
    "Memorising in the perceptron",
    says=r"A scoring set of $n$ examples raises $\log Z$ by $\beta^2c/2n$. No correction, or twice this one, would miss.",
    found=f"Over {len(excess)} data sets of {trial['sizes'][0]:,} examples it rises by "
    f"{plus_minus(mean_with_error(excess[:, 0]), 1)}, against {predicted[0]:.1f} predicted.",
    verdict="passed",
    value=[
        np.max(abs(excess.mean(0) - times * predicted) / excess_margin)
        for times in (1, 0, 2)
    ],
    within=([0, 1, 1], [1, np.inf, np.inf]),
    stored=True,
    at="is-the-correction-right",
)
claim(
    "book",
    "Memorising in CNN1",
    says="The gap between held-out and scored risks grows with $1/n$, at roughly the rate that the draws' variance predicts, and by at least four standard errors.",
    found=f"From {n_deep:,} digits to {sizes['test-quarter']:,} it grows by {rise:.3f} ± {rise_error:.3f}, "
    f"against {expected_rise:.3f} ± {expected_error:.3f} predicted. That agrees, but is only {rise / rise_error:.1f} standard errors. Most of the error comes from the choice of digits.",
    verdict="inconclusive",
    value=[
        (rise - expected_rise) / np.hypot(rise_error, expected_error),
        rise / rise_error,
    ],
    within=([-4, 3], [4, 4]),  # a rise of four errors would pass
    stored=True,
    at="is-the-correction-right",
)

# %% [markdown]
# ### A live run against counting
#
# Near the top of the curve we need no chains. We can draw networks from the prior, and weight each by $e^{-\beta R}$. We compare that with a live run on a few of the built-in digits. The run tests the code, and is often too short to be trusted.
# `prior_confusions` gives each random network's table of labels against answers, and reuses each draw of the lower layers for a thousand draws of the last.

# %%
scored, held_out = mnist(n_scored, n_held_out, seed=seed)
landscape = rb.NetworkLandscape(cnn1(), *scored, holdout=held_out, device=device)
curve = rb.risk_entropy(landscape, beta_max, effort=0.3 * effort, chains=8, seed=seed)

tables = prior_confusions(cnn1(), *scored, draws=40, redraws=1000, seed=seed).numpy()
drawn = 1 - tables.trace(axis1=2, axis2=3) / n_scored

mild = min(50.0, beta_max)  # a β within reach of counting
weights = np.exp(-mild * drawn)
counted = np.average(drawn, weights=weights)
# Only the draws of the lower layers are independent.
counted_error = stats.sem((weights * (drawn - counted)).mean(1)) / weights.mean()
sampled = curve.boltzmann_risk(mild)
allowed = np.hypot(
    margin_of_error(sampled, curve), margin_of_error(counted_error, len(drawn))
)

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.2))
votes = tables[:10, 0].sum(1) / n_scored
image = left.imshow(votes, cmap="Blues", vmin=0, vmax=1, aspect="auto", label="_votes")
left.set(xlabel="predicted digit", ylabel="random network", xticks=range(10), yticks=[])
left.set_title("Share of each answer")
fig.colorbar(image, cax=left.inset_axes([1.03, 0, 0.05, 1]))
bins = curve.bin_centres
band(right, bins, curve.entropy(bins), style.GREEN, "chains")
counts = np.histogram(drawn, curve.bin_edges)[0]
density = (counts / drawn.size / np.diff(curve.bin_edges))[counts >= 5]
look = {"ms": 3, "color": style.BLACK, "label": "counting"}
right.plot(bins[counts >= 5], np.log(density), "s", **look)
right.set(title="The top of the curve", xlabel="risk $r$", ylabel="entropy $s(r)$")
right.legend(loc="lower center")
show(
    fig,
    "random-networks",
    alt="Each of ten random networks predicts only a few of the ten digits. Beside them, "
    "the entropy from counting random draws lies on the top of the curve from MCMC.",
    caption=f"""**Random networks favour a few answers, and counting sees only the top of the curve.**
    Each row of the grid holds the answers of one draw from the prior. The squares count the risks of
    {drawn.size:,} draws on {n_scored:,} digits. Open circles are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At $\beta={mild:g}$ the chains give a mean risk of {plus_minus(sampled)}, and counting gives {counted:.3f} ± {counted_error:.3f}. Our check allows a difference of {allowed:.3f}, and
chains that ignored the tilt would be off by {0.9 - counted:.3f}. On the held-out digits the chains' risk is {plus_minus(curve.holdout_risk(mild))}.
""")
claim(
    "paper",
    "§5, random weights",
    says="Random weights have an expected risk of 0.9 on MNIST.",
    found=f"{drawn.size:,} draws from the prior give {plus_minus(mean_with_error(drawn.mean(1)), 4)}.",
    verdict="replicated",
    value=drawn.mean(),
    expected=0.9,
    tolerance=margin_of_error(stats.sem(drawn.mean(1)), len(drawn)),
    at="a-live-run-against-counting",
)
claim(
    "book",
    "CNN1's chains, live",
    says="A short live run agrees with counting draws from the prior.",
    found=rf"On {n_scored:,} digits, the mean risk at $\beta={mild:g}$ is {plus_minus(sampled)} by the chains, "
    f"and {counted:.3f} ± {counted_error:.3f} by counting.",
    verdict="passed",
    value=sampled.value,
    expected=counted,
    tolerance=allowed,
    at="a-live-run-against-counting",
)

# %% [markdown]
# ## Where we differ from the paper
#
# - **The prior.** The paper states none. With one, $s(r)$ is normalised, and need not be pinned to zero at $r=0.9$.
# - **The checks.** We add the reverse run, the held-out digits and the correction for memorising.
# - **CNN1\*.** It learns more slowly than CNN1, but it does learn. The paper does not give the size of the extra layer; ours is linear, from 784 pixels to 784.
# - **The network.** The paper prints its convolutions with `padding=1`, which gives more outputs than the 9,216 that its dense layer expects. We use `padding=0`.

# %%
printed = cnn1()
printed[0].padding = printed[2].padding = (1, 1)
printed_features = printed[:6](scored.x[:1]).numel()
print(f"outputs with padding 1: {printed_features:,}")

# %% tags=["remove-input"] jupyter={"source_hidden": true}
claim(
    "paper",
    "App. F, CNN1",
    says=r"Convolutions with padding 1 feed a dense layer of 9,216 inputs; $1.1\times10^6$ weights.",
    found=f"They give {printed_features:,} features, so the network cannot run. With padding 0 "
    f"it runs, and has {landscape.dim:,} parameters.",
    verdict="corrected",
    value=[printed_features, landscape.dim],
    expected=[64 * 14 * 14, 320 + 18_496 + 9217 * 128 + 1290],
    tolerance=0,
    at="where-we-differ-from-the-paper",
)

# %% [markdown]
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
- Markov chains can measure the risk entropy of a network with a million weights. One draw in $10^{{{decades:.0f}}}$ has a risk of {lowest:.2f} or less.
- A scoring set of $n$ digits can be memorised, which raises the entropy by $\beta^2c/2n$. The variance of the held-out gap measures $c$, so we can subtract it.
- A dense layer in front of the convolutions appears to make good weights rarer, but the network still learns.
- Agreement in the risk can hide a trunk that hardly moves, so the trunk needs a check of its own.
""")

# %% [markdown]
# ## Exercises
#
# **1. The price of a better network.** How many more coin tosses does each further drop of 0.1
# in the risk cost? Compare the cost with $0.1\,\beta/\log 2$ at the matching temperature.

# %% [markdown] tags=["solution"]
# Each coin toss halves the mass, so the cost is the fall in the log mass divided by $\log 2$. The entropy has slope $\beta$ where the chains at
# $\beta$ gather, so a drop of 0.1 costs about $0.1\,\beta$ nats. Lower risks belong to larger $\beta$, and so each step costs more than the last.

# %% tags=["solution"]
rows = []
for high in (0.8, 0.6, 0.4, 0.3):
    ends = deep.log_mass([high - 0.1, high])
    cost = np.diff(ends.value)[0] / np.log(2)
    beta = np.interp(0.05 - high, -boltzmann.value, betas)  # at the step's middle
    measured = f"{cost:.0f}" if ends.trusted.all() else "not trusted"
    rows.append(
        [f"{high} to {high - 0.1:.1f}", measured, f"{0.1 * beta / np.log(2):.0f}"]
    )
table(["Risk", "Tosses", "From the slope"], rows)

# %% [markdown]
# **2. A first learning curve.** What does the [annealed
# approximation](gibbs-learning.ipynb#eq-5) predict for CNN1 after 10, 100 and 500 training
# examples? Why can the curve not answer for as many examples as its largest $\beta$?

# %% [markdown] tags=["solution"]
# The approximation tilts the prior by $(1-r)^m$, whose logarithm has slope $-m/(1-r)$. So $m$ examples favour the same risks as the inverse
# temperature $\beta=m/(1-r)$, which is larger than $m$. Once that passes the run's largest $\beta$, the answer lies among risks that the chains never visited.

# %% tags=["solution"]
table(
    ["Examples", "Annealed risk"],
    [[f"{m:g}", plus_minus(deep.annealed_risk(m))] for m in (10, 100, 500, beta_deep)],
)

# %% [markdown]
# **3. How much is down to our choices?** Compare the run `cnn1` with `half`, which scores half as many digits, and with `torch-prior`, which has PyTorch's default
# variance of $1/(3f)$ for weights and biases alike. Why might the scale of the prior matter little?

# %% [markdown] tags=["solution"]
# Without biases, rescaling a layer of a ReLU network changes none of its answers. So the scale of the weights matters only relative to the biases. Under PyTorch's prior the signal shrinks from layer to layer,
# until the last biases are about as large as it is. We can compare the runs only as far as all three are trusted, so how much the prior matters at lower risks is open.

# %% tags=["solution"]
compared = ["cnn1", "half", "torch-prior"]
warm = min(stored[name].beta_trusted for name in compared)
table(
    ["Run", f"Risk at *β* = {warm:.0f}"],
    [[f"`{name}`", plus_minus(stored[name].boltzmann_risk(warm))] for name in compared],
)
