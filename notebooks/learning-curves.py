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
# # Predicting a learning curve
#
# A *learning curve* gives a machine's risk against its number of training examples, $m$. The risk entropy of a network says how rare its good weights are, and is measured with no
# training at all. Yet it predicts the whole learning curve. **How close does that prediction come to a network that is really trained?**

# %% tags=["parameters"]
effort = 1.0  # scales the length of every run of the sampler
remake = ""  # long runs to make again: "all", or names with commas between
long_scored = 2000  # digits in the smaller long run; the others have 5 times this
long_seeds = 8  # networks trained at each size, by each optimiser
seed = 0  # of the random numbers
device = "auto"  # "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(globals(), "0 <= seed < 2**64")
if remake:
    check_parameters(
        globals(), "effort > 0", "1 <= long_scored <= 70_000", "long_seeds >= 1"
    )

# %%
import math

import matplotlib.pyplot as plt
import numpy as np
from scipy import special, stats

import riskbook_lib as rb
from riskbook_lib import style
from riskbook_lib.networks.annealed import annealed_risks
from riskbook_lib.networks.architectures import cnn1
from riskbook_lib.networks.counting import prior_confusions
from riskbook_lib.networks.data import mnist
from riskbook_lib.networks.fitting import fit, scores
from riskbook_lib.publishing import (
    LongRuns,
    band,
    claim,
    explore,
    margin_of_error,
    mean_with_error,
    plus_minus,
    say,
    show,
    stored_provenance,
    stored_result,
    table,
    training_set,
)

style.use()

# %% [markdown]
# ## The annealed risk, from the entropy
#
# [Gibbs learning](gibbs-learning.ipynb#the-gibbs-learner-picks-a-fit-at-random) draws networks from the prior until one gets all $m$ training examples right.
# Its risk is a contest between two factors. Networks of risk $r$ are drawn
# with density $e^{s(r)}$, where $s$ is the risk entropy, and that favours bad ones. But each survives $m$ independent examples with probability $(1-r)^m$, and that
# favours good ones.
#
# On any one training set, the share that survives will differ from $(1-r)^m$. The [annealed approximation](gibbs-learning.ipynb#the-annealed-approximation)
# ignores this, and uses the average share for every set. The mean risk of the survivors is then the *annealed risk*:
#
# $$R_A(m)=\frac{\int r\,e^{s(r)}(1-r)^m\,dr}{\int e^{s(r)}(1-r)^m\,dr}. \tag{1}$$
#
# We load the stored entropy of [CNN1](mnist-entropy.ipynb#the-network-and-its-prior) on MNIST's test set. It comes in bins, so equation (1) is a weighted average.

# %%
curve = stored_result("mnist-entropy", "test")
n_entropy = stored_provenance()["mnist-entropy", "test"].settings["n"]
risks = curve.bin_centres
entropy = np.nan_to_num(curve.entropy(risks).value, nan=-np.inf)  # where none came


def survivors(m):
    """The share of the surviving networks that lies in each bin."""
    return special.softmax(entropy + special.xlog1py(m, -np.minimum(risks, 1)))


print(f"annealed risk at m = 100, from the bins: {survivors(100) @ risks:.3f}")
print(f"from the library: {plus_minus(curve.annealed_risk(100))}")

# %% [markdown]
# The library does the same with no bins.
#
# Since $s(r)$ was measured on the scored digits, we let those digits stand for the whole population. Training examples are drawn from them with
# replacement, and a risk is the error rate on all of them. Then $(1-r)^m$ is exact. The price is that a network has seen a few of its test digits.
#
# ## The annealed risk, sampled directly
#
# A second route needs no entropy. Equation (1) is the mean risk under the prior times $(1-R)^m$, so we can run
# Markov chains on that distribution, and average their risk. Where the [Metropolis test](boltzmann-risk.ipynb#eq-3) had $e^{-\beta(R'-R)}$ for a move from risk $R$ to $R'$, it has
#
# $$\left(\frac{1-R'}{1-R}\right)^m\approx\exp\left(-\frac m{1-R}\,(R'-R)\right), \tag{2}$$
#
# where the approximation is for a small move. So $m$ examples act like the inverse temperature $\beta=m/(1-R)$, and a measured entropy reaches as far as the $m$ at which that is its largest $\beta$.
# `annealed_risks` runs chains with the exact test.


# %%
def sample_directly(n, source, split_seed, sizes, sweeps, seed, device):
    [scored] = mnist(n, source=source, seed=split_seed)
    landscape = rb.NetworkLandscape(cnn1(), *scored, device=device)
    risks = annealed_risks(landscape, sizes, chains=2, sweeps=sweeps, seed=seed)
    return {"risks": risks}  # as (sizes, sweeps, chains)


# %% [markdown]
# This takes minutes, so `runs.arrays` reads a stored result unless the parameter `remake` names it.

# %%
names = ["direct", "trained-test", "trained", "digits"]
runs = LongRuns("learning-curves", names, remake)
common = {"split_seed": seed, "seed": seed, "device": device}
test_set = {"n": min(5 * long_scored, 10_000), "source": "test"}
direct = runs.arrays(
    "direct",
    sample_directly,
    data="MNIST",
    cases=[{"seed": seed + pair} for pair in range(2)],
    sizes=[10, 30, 100, 300],
    sweeps=math.ceil(4 * effort),
    **test_set,
    **common,
)

sampled = np.array(runs.provenance("direct").settings["sizes"])
by_chain = np.hstack(list(direct["risks"].mean(axis=2)))  # (sizes, chains)
by_sampling, by_entropy = mean_with_error(by_chain), curve.annealed_risk(sampled)
gaps = by_sampling.value - by_entropy.value
gap_errors = np.hypot(by_sampling.stderr, by_entropy.stderr)
control = curve.boltzmann_risk(sampled).value  # what chains at β = m would give

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["*m*", "From *s*(*r*)", "Sampled directly"],
    [
        [f"{m}", plus_minus(curve.annealed_risk(m)), plus_minus(mean_with_error(row))]
        for m, row in zip(sampled, by_chain, strict=True)
    ],
)
say(rf"""
The two routes share no samples, and differ by at most {np.abs(gaps / gap_errors).max():.1f} standard errors. Taking $\beta=m$ instead would miss by at least {np.min((control - by_entropy.value) / gap_errors):.0f}.
The {by_chain.shape[1]} direct chains have no reverse run to check them, and any lag would leave them too high.
""")
claim(
    "paper",
    "§4, sampling $(1-R)^m$",
    says="The annealed risk can be computed from $s(r)$, or directly by MCMC.",
    found=f"For CNN1 on MNIST the two differ by at most {np.abs(gaps).max():.3f}, from "
    f"$m={sampled[0]}$ to {sampled[-1]}.",
    verdict="replicated",
    value=np.abs([gaps, control - by_entropy.value]) / gap_errors,
    within=([[0], [4]], [[4], [np.inf]]),
    stored=True,
    at="the-annealed-risk-sampled-directly",
)

# %% [markdown]
# ## Training
#
# Each trained network starts from the same prior, and gets its own $m$ examples. `fit` then does gradient descent on the
# *cross-entropy*, in batches of up to 50. This loss is the mean of $-\log q$, where $q=e^{f_y}/\sum_ce^{f_c}$ is the *softmax probability* that the scores $f_c$ give to the right label $y$.
# We try two optimisers: Adam, and stochastic gradient descent (SGD) with momentum.

# %%
LEARNING_RATES = {"adam": 0.001, "sgd": 0.005}


def train(x, y, m, optimiser, seed, device):
    chosen = training_set(m, len(y), seed)  # m positions, drawn with replacement
    recipe = {"optimiser": optimiser, "learning_rate": LEARNING_RATES[optimiser]}
    recipe |= {"steps": max(40, 12 * math.ceil(m / 50)), "seed": seed}
    model = fit(cnn1(), x[chosen], y[chosen], device=device, **recipe)
    wrong = (scores(model, x).argmax(1) != y).double()
    unseen = chosen.bincount(minlength=len(y)) == 0
    return {
        "risk": wrong.mean(),
        "unseen": wrong[unseen].mean(),
        "training": wrong[chosen].mean(),
    }


# %% [markdown]
# The stored run trains several networks at each size, with each optimiser. A second does the same with a population of 2,000 digits.


# %%
def train_on_mnist(n, split_seed, source="full", **options):
    [(x, y)] = mnist(n, source=source, seed=split_seed)
    return train(x, y, **options)


cases = [
    {"m": m, "optimiser": optimiser, "seed": seed + repeat}
    for m in (10, 30, 100, 300)
    for optimiser in LEARNING_RATES
    for repeat in range(long_seeds)
]
trained, trained_on_fewer = (
    runs.arrays(name, train_on_mnist, data="MNIST", cases=cases, **pool, **common)
    for name, pool in [("trained-test", test_set), ("trained", {"n": long_scored})]
)

# %% [markdown]
# We measure the gap in two ways: by the difference in risk at the same $m$, and by how many times as many examples the prediction needs to reach the same risk.

# %%
made = runs.provenance("trained-test").settings
sizes = np.unique([case["m"] for case in made["cases"]])


def gather(optimiser, quantity):
    """As (sizes, networks)."""
    chosen = [case["optimiser"] == optimiser for case in made["cases"]]
    return trained[quantity][chosen].reshape(len(sizes), -1)


adam, sgd = gather("adam", "risk"), gather("sgd", "risk")
seen_bonus = (gather("adam", "unseen") - adam).mean(1)

grid = np.geomspace(1, 0.75 * curve.betas[-1], 20)
annealed, predicted = curve.annealed_risk(grid), curve.annealed_risk(sizes)
excess = predicted.value - adam.mean(1)
needed = np.interp(-adam.mean(1), -annealed.value, grid, right=np.nan) / sizes
significance = [  # the gap in standard errors, for each optimiser and size
    (predicted.value - mean.value) / np.hypot(predicted.stderr, mean.stderr)
    for mean in (mean_with_error(adam), mean_with_error(sgd))
]

# %% tags=["hide-input"] jupyter={"source_hidden": true}
stops = [m for m in (1, 3, 10, 20, 30, 50, 100, 200, 300, 700) if m <= grid[-1]]
tallest = max(survivors(m).max() for m in stops)


def draw_prediction(m):
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.4), width_ratios=[4, 5])
    look = {"fill": True, "color": style.BLUE, "alpha": 0.6}
    left.stairs(survivors(m), curve.bin_edges, label="_survivors", **look)
    left.set(xlabel="risk $r$", ylabel="share of the survivors")
    left.set(title="Networks that fit", xlim=(0, 1), ylim=(0, 1.1 * tallest))
    band(right, grid, annealed, style.BLUE, "predicted from $s(r)$")
    for x, values, marker, colour, label in [
        (sampled, by_chain, "o", style.BLACK, "sampled directly"),
        (sizes, adam, "s", style.RED, "trained, Adam"),
        (sizes, sgd, "^", style.ORANGE, "trained, SGD"),
    ]:
        mean, error = mean_with_error(values)
        look = {"fmt": marker, "ms": 7 if marker == "s" else 4.5, "color": colour}
        right.errorbar(x, mean, 2 * error, label=label, **look)
    right.axvline(m, color=style.GREY, lw=1)
    right.set(xlabel="training examples $m$", ylabel="risk", xscale="log", ylim=(0, 1))
    right.set_title("Learning curves")
    look = {"frameon": True, "edgecolor": "none", "borderpad": 0.1}
    right.legend(loc="lower left", handlelength=1, handletextpad=0.4, **look)
    return fig


explore(
    draw_prediction,
    stops,
    name="learning-curves",
    label="examples m",
    start=stops.index(100),
    opening=True,
    alt="A histogram of risks moves left as examples are added. Beside it the annealed risk falls "
    "with m, two ways of computing it agree, and trained networks lie well below it.",
    caption=rf"""**The prediction falls with the examples, but training does much better.** Add examples, and the random networks that are expected to
    fit them all have lower risks. Their mean is the prediction, computed in two ways. Stored runs of a convolutional network on {n_entropy:,} MNIST digits.
    Bands and bars are two standard errors; any open circles are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(
    f"""
    It has the right trend, but is too pessimistic. From {sizes[2]} handwritten digits it predicts a risk of {predicted.value[2]:.2f} for a convolutional network, and training reaches {adam[2].mean():.2f}.
    To reach a given risk, the prediction asks for {np.nanmin(needed):.0f} to {np.nanmax(needed):.0f} times as many examples as training needs.
    """,
    opening=True,
)
table(
    ["*m*", "Annealed", "Adam", "SGD"],
    [
        [
            f"{m}",
            plus_minus(curve.annealed_risk(m)),
            *(plus_minus(mean_with_error(each[i])) for each in (adam, sgd)),
        ]
        for i, m in enumerate(sizes)
    ],
)
say(f"""
The annealed risk lies above Adam's at every size, by {excess.min():.2f} to {excess.max():.2f}. Even so, it says that a network
with a million weights will learn something from a few dozen examples, and that is true. A
[bound from the network's capacity](capacity.ipynb#the-vc-bound) promises nothing at such sizes.

Each trained entry averages {adam.shape[1]} networks, and {np.mean(trained["training"] == 0):.0%} of them ended with no training error. Leaving out the digits that a network has seen raises Adam's mean risk
by at most {seen_bonus.max():.3f}. The population's size matters little: the mean risk of all the trained networks is {trained_on_fewer["risk"].mean():.3f}
on {runs.provenance("trained").settings["n"]:,} digits, and {trained["risk"].mean():.3f} on {made["n"]:,}.
""")
claim(
    "paper",
    "Fig. 3(b)",
    says="The annealed risk of CNN1 is a conservative estimate of the risk after ordinary training.",
    found=f"At $m={sizes[2]}$ it is {predicted.value[2]:.2f}, against {adam[2].mean():.2f} for Adam and "
    f"{sgd[2].mean():.2f} for SGD. It is higher by at least {np.min(significance):.1f} standard errors from $m={sizes[0]}$ to {sizes[-1]}.",
    verdict="replicated",
    value=np.where(predicted.trusted, significance, np.nan),
    within=(4, np.inf),
    stored=True,
    at="rb-learning-curves",
)

# %% [markdown]
# ## Why the gap?
#
# Three steps lead from the entropy to a trained network, and the gap in [the opening figure](#rb-learning-curves) could enter at any of them.
#
# 1. **The measurement.** Chains that had not converged would make good networks look too rare, and $R_A$ too high.
# 2. **The approximation.** The annealed risk ignores how one training set differs from another. Its average is dominated by
#    [rare sets that let many bad networks through](gibbs-learning.ipynb#the-mean-is-not-typical), so the Gibbs learner may do better than it says.
# 3. **The learner.** Gibbs learning picks at random among the weights that fit. Gradient descent does not pick at random.

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
Our largest training set needs the entropy as far as $\beta={sizes[-1] / (1 - predicted.value[-1]):.0f}$, and the curve is [trusted](mnist-entropy.ipynb#has-it-converged) to $\beta={curve.beta_trusted:.0f}$. The figure's errors allow for the lag between cooling and heating, so the measurement does not explain the gap.
To tell the other two steps apart we must compare all three curves, annealed, Gibbs and trained, on the same training sets, as [the next chapter](training-ratio.ipynb#splitting-the-gap) does.
""")

# %% [markdown]
# ## Checks of the run
#
# Everything so far was stored. For a live check we shrink the problem to ten examples from a hundred of the built-in digits.
# `small_run` samples the annealed risk with chains, and trains one network. Thirty such runs are stored. We make one more, and train two further networks, as they vary widely.


# %%
def small_run(seed, device):
    direct = sample_directly(100, "builtin", 0, [10], 4, seed, device)
    trained = train(*mnist(100)[0], 10, "adam", seed, device)
    return {"direct": direct["risks"].mean(), "trained": trained["risk"]}


digits = runs.arrays(
    "digits",
    small_run,
    data="the built-in digits",
    cases=[{"seed": seed + 1 + repeat} for repeat in range(30)],
    seed=seed,
    device=device,
)

# %%
[(x, y)] = mnist(100)
now = {key: [float(risk)] for key, risk in small_run(seed, device).items()}
for other in (100, 200):
    now["trained"].append(float(train(x, y, 10, "adam", seed + other, device)["risk"]))

repeats = len(digits["direct"])
scatter = [  # of the live mean less the stored one
    digits[key].std(ddof=1) * np.sqrt(1 / len(now[key]) + 1 / repeats) for key in now
]

# %% [markdown]
# With so few examples, plain counting gives the annealed risk too: draw networks from the prior, and weight each by $(1-R)^{10}$.
# `prior_confusions` tabulates each draw's answers against the labels. It draws many last layers for each draw of the layers below, so the standard error comes from the scatter between the latter.

# %%
counts = prior_confusions(cnn1(), x, y, draws=30, redraws=1000, seed=seed)
guessed = 1 - counts.diagonal(dim1=2, dim2=3).sum(2).numpy() / len(y)
weights = (1 - guessed) ** 10
counted = np.average(guessed, weights=weights)
counting_error = stats.sem((weights * (guessed - counted)).mean(1)) / weights.mean()

margins = margin_of_error(scatter, repeats)  # for the live chains, and for training
stored = np.array([digits[key].mean() for key in now])
wrong = [np.average(guessed, weights=np.exp(-10 * guessed)), guessed.mean()]

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, ax = plt.subplots(figsize=(5.6, 2.5))
for height, key in enumerate(("trained", "direct")):
    for values, label, look in [
        (digits[key], "stored", {"marker": "o", "color": style.GREY, "mfc": "none"}),
        (now[key], "live", {"marker": "D", "color": style.GREEN, "ms": 7}),
    ]:
        label = label if height else f"_{label}, trained"
        ax.plot(values, np.full(len(values), height), ls="", label=label, **look)
ax.axvline(counted, color=style.BLUE, label="by counting")
ends = counted - 2 * counting_error, counted + 2 * counting_error
ax.axvspan(*ends, color=style.BLUE, alpha=0.2, lw=0)
ax.set(xlabel="risk", ylim=(-0.5, 1.6))
ax.set_yticks([0, 1], ["trained\nby Adam", "annealed,\nsampled"])
ax.legend(loc="upper left")
show(
    fig,
    "live-check",
    alt="Live risks lie among the stored ones. The sampled annealed risks lie close to the value "
    "from counting, and the trained ones lie well below it.",
    caption="""**The live run, among stored runs with the same settings.** These use 100 of the
    built-in digits and $m=10$; the band is two standard errors.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
Chains at $\beta=m$ would give {wrong[0]:.2f}, and untrained networks {wrong[1]:.2f}. The live runs would fail their check above {stored[0] + margins[0]:.2f} and {stored[1] + margins[1]:.2f}, so it would catch either mistake.
""")
claim(
    "book",
    "The annealed risk, against counting",
    says="Stored chains find the annealed risk that counting does.",
    found=f"On 100 digits at $m=10$, they give {plus_minus(mean_with_error(digits['direct']))}, and counting "
    f"{counted:.3f} ± {counting_error:.3f}.",
    verdict="passed",
    value=stored[0],
    expected=counted,
    tolerance=np.hypot(
        margin_of_error(stats.sem(digits["direct"]), repeats),
        margin_of_error(counting_error, len(guessed)),
    ),
    at="rb-live-check",
)
claim(
    "book",
    "Learning curves, live",
    says=r"Live chains and live training agree with stored runs. Chains at $\beta=m$ and untrained networks would not.",
    found=f"They give {np.mean(now['direct']):.2f} and {np.mean(now['trained']):.2f}, against {stored[0]:.2f} and {stored[1]:.2f}.",
    verdict="passed",
    value=np.abs([list(map(np.mean, now.values())), wrong] - stored) / margins,
    within=([[0], [1]], [[1], [np.inf]]),
    at="rb-live-check",
)

# %% [markdown]
# ## Where we differ from the paper
#
# [The paper](../book/references.md#belcher) makes this comparison in its Fig. 3(b), by the direct route, and also finds the annealed risk too high.
#
# - **The data.** The paper trains on MNIST's training set and tests on its test set. We draw the training examples
#   from the test set too, so that all the curves describe one problem.
# - **The optimiser.** The paper names none. We show two.
# - **The cause of the gap.** The paper puts it down to the second of our three causes, fluctuations between training sets, and allows that the first may play a part. This comparison alone
#   cannot rule out the third.
#
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
- Weighting the prior by $(1-r)^m$ turns a risk entropy into a learning curve, the annealed risk.
- Chains can sample that risk directly, and the two routes agree.
- Trained networks do better at every size. At $m={sizes[2]}$ they reach {adam[2].mean():.2f}, against a predicted {predicted.value[2]:.2f}.
- The gap may come from the annealed approximation, or from gradient descent being unlike a random draw.
""")

# %% [markdown]
# ## Exercises
#
# **1. The first example.** Show that the slope of $R_A$ at $m=0$ is about
# $-\operatorname{Var}(R)/0.1$, where the variance is under the prior. Check it.

# %% [markdown] tags=["solution"]
# Write $(1-r)^m=e^{m\log(1-r)}$ and differentiate equation (1) in $m$. The numerator gives the mean of $R\log(1-R)$, and the denominator takes away the
# product of the two means. So the slope is the covariance of $R$ with $\log(1-R)$, which at $m=0$ is taken under the prior. There $R$ stays near 0.9, where the
# logarithm is nearly a straight line of slope $-1/0.1$. An [appendix](attunement.ipynb#why-the-variance-might-matter) builds on this.

# %% tags=["solution"]
prior_mean = survivors(0) @ risks
variance = survivors(0) @ (risks - prior_mean) ** 2
print(f"change in the risk from one example: {survivors(1) @ risks - prior_mean:.4f}")
print(f"predicted from the variance: {-variance / 0.1:.4f}")

# %% [markdown]
# **2. A power law?** Theory says that [the annealed risk falls as $1/m$](growth-exponent.ipynb#eq-4) in the end, if some weights have no risk at all.
# What power of $m$ do our curves follow between the two largest training sets?

# %% [markdown] tags=["solution"]
# A power law is a straight line on logarithmic axes, and its power is the slope. Neither curve has reached $-1$. That final rate is set by the entropy
# very near the least risk, and says nothing yet about this stretch of the curve.

# %% tags=["solution"]
ends = {"Annealed": predicted.value[-2:], "Adam": adam.mean(1)[-2:]}
width = np.log(sizes[-1] / sizes[-2])
table(
    ["Curve", f"Power, from *m* = {sizes[-2]} to {sizes[-1]}"],
    [[name, f"${np.log(b / a) / width:.2f}$"] for name, (a, b) in ends.items()],
)
