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
# # How flat is the minimum?
#
# Train one network on real labels, and another on random labels. Both learn their
# training images by heart, but only the first has found a rule. Now add a little noise to
# every weight. **Which network changes its answers sooner?**

# %% tags=["parameters"]
n_train = 5000  # CIFAR-10 training images, in the long runs "adam" and "sgd"
n_scored = 2000  # CIFAR-10 test images on which those runs score each network
epochs = 12  # passes over the training images, in those runs
bfloat16 = False  # train those runs in bfloat16, which is faster on some processors
n_digits = 300  # training digits in the live run, which scores as many again
remake = ""  # long runs to make again: "all", or names with commas between
seed = 0  # of the random numbers
device = "auto"  # "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(globals(), "256 <= n_digits <= 2500", "0 <= seed < 2**64")
if remake:
    check_parameters(
        globals(), "256 <= n_train <= 50_000", "2 <= n_scored <= 10_000", "epochs >= 1"
    )

# %%
import copy
import math

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import special, stats
from torch import nn

from riskbook_lib import style
from riskbook_lib.networks.architectures import cnn2
from riskbook_lib.networks.data import Split, cifar10, mnist
from riskbook_lib.networks.fitting import fit, prior_draw, scores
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
)
from riskbook_lib.sampling.devices import resolve_device

style.use()

# %% [markdown]
# ## Perturbing the weights
#
# A minimum is *flat* if the weights can move far from it before the risk rises. A flat minimum holds more prior mass than a sharp one.
# So could its flatness tell us how hard a problem is, without the cost of measuring the risk entropy?
#
# We have [a test case](cifar-entropy.ipynb#two-networks-and-three-sets-of-labels). CIFAR-10 is much easier to start learning than CIFAR-10\*, whose labels are the answers of a *teacher*, a network fitted to random labels.
# The share of the teacher's answers that noise changes is the risk on CIFAR-10\* around its minimum. If flatness is a guide, that minimum should be sharper than the one for real labels.
#
# Give weight $j$ Gaussian noise of standard deviation $\sigma u_j$. For *absolute* noise the unit $u_j$ is 1. For
# *relative* noise it is the root-mean-square size of the tensor that holds the weight. We record the shares of answers that *changed* and that are *wrong*, on test images and on training images.


# %%
def free_weights(model):
    return [weights for weights in model.parameters() if weights.requires_grad]


def spreads(model):
    """The root-mean-square size of each layer's weights, and of its biases."""
    return np.array(
        [w.detach().square().mean().sqrt().item() for w in free_weights(model)]
    )


def noise_units(model):
    """Each tensor's unit, for absolute noise and for relative noise."""
    return np.stack([np.ones_like(spreads(model)), spreads(model)])


@torch.no_grad()
def perturbed_answers(model, sigmas, x, generator):
    """The model's answers after noise, with a standard deviation for each tensor."""
    perturbed = copy.deepcopy(model)
    for weights, sigma in zip(free_weights(perturbed), sigmas, strict=True):
        noise = torch.randn(weights.shape, generator=generator)
        weights += sigma * noise.to(weights.device)
    return scores(perturbed, x).argmax(1)


def share(events):
    return events.double().mean().item()


def perturb(model, training, test, n_scored, sizes, generator, draws=2):
    x = torch.cat([test.x[:n_scored], training.x[: n_scored // 4]])
    y = torch.cat([test.y[:n_scored], training.y[: n_scored // 4]])
    before, units = scores(model, x).argmax(1), noise_units(model)
    # Axes: the kind of noise, its size, the draw, and test or training images.
    changed, wrong = np.empty((2, 2, len(sizes[0]), draws, 2))
    for kind, i, draw in np.ndindex(changed.shape[:3]):
        after = perturbed_answers(model, sizes[kind][i] * units[kind], x, generator)
        for shares, events in ((changed, after != before), (wrong, after != y)):
            shares[kind, i, draw] = share(events[:n_scored]), share(events[n_scored:])
    return {"changed": changed, "wrong": wrong}


# %% [markdown]
# ## How far is the nearest other answer?
#
# For small noise we can predict the result. An image's *margin* $g(w)$ is
# the score of the network's first choice less that of its second. The answer changes when the
# margin falls below zero. To first order, the noise in weight $j$ moves the margin by that noise times $\partial g/\partial w_j$.
# These are independent Gaussians, so their variances add, and their sum has a standard deviation of $\sigma$
# times the *slope*
#
# $$\gamma=\Big[\sum_j u_j^2\,\Big(\frac{\partial g}{\partial w_j}\Big)^2\Big]^{1/2}. \tag{1}$$
#
# The answer therefore changes with probability $\Phi(-\delta/\sigma)$, where $\Phi$ is the standard normal distribution function and $\delta=g/\gamma$ is the
# distance, in the units $u_j$, from the weights to the nearest weights that prefer the second choice. The expected share of changed answers is a mean over images:
#
# $$C(\sigma)\approx\mathbb E_x\,\Phi(-\delta/\sigma). \tag{2}$$
#
# Multiplying all the scores by ten changes $g$ and $\gamma$ alike, so $\delta$ does not mistake confidence for stability. One backward pass gives it for one image.
#
# A network can thus be stable through large margins, or through small slopes. One way to have small slopes is to have *silent* ReLUs, which put out zero and pass on no noise.
# In each layer we count the outputs that are zero, and the *dead* units, which are zero for every test image.


# %%
def margins_and_slopes(model, x):
    """Each image's margin, and its slope for each kind of noise."""
    weights, rows = free_weights(model), []
    for image in x.to(weights[0].device):
        first, second = model(image[None])[0].topk(2).values
        gradients = torch.autograd.grad(first - second, weights)
        lengths = [gradient.square().sum().item() for gradient in gradients]
        rows.append([(first - second).item(), *lengths])
    rows = np.array(rows, np.float32)
    slopes = np.sqrt(noise_units(model) ** 2 @ rows[:, 1:].T)
    return {"margin": rows[:, 0], "slope": slopes.astype(np.float32)}


@torch.no_grad()
def silence(model, x):
    firing = {layer: 0 for layer in model if isinstance(layer, nn.ReLU)}
    for signal in x.to(free_weights(model)[0].device).split(50):
        for layer in model:
            signal = layer(signal)
            if layer in firing:  # a convolution's unit is a whole channel
                fired = (signal > 0).float().reshape(*signal.shape[:2], -1)
                firing[layer] += fired.mean(2).sum(0) / len(x)
    return {
        "zeros": [1 - rate.mean().item() for rate in firing.values()],
        "dead": [(rate == 0).float().mean().item() for rate in firing.values()],
    }


# %% [markdown]
# ## The networks
#
# We use the paper's network CNN2, at first with [its BatchNorm layers fixed](cifar-entropy.ipynb#batchnorm-must-be-fixed). It starts
# as a draw from [the prior](mnist-entropy.ipynb#the-network-and-its-prior), and is trained by Adam or by stochastic gradient descent (SGD). Networks come in pairs, which start from the same weights and differ only in their labels.


# %%
def record(model, training, test, generator):
    answers = scores(model, test.x).argmax(1)
    norms = [layer for layer in model if isinstance(layer, nn.BatchNorm2d)]
    return {
        "training_error": share(scores(model, training.x).argmax(1) != training.y),
        "test_error": share(answers != test.y),
        "test_answers": answers.byte(),
        "class_counts": answers.bincount(minlength=10),
        "spread": spreads(model),
        "prior_spread": spreads(prior_draw(model, generator)),
        "normalisation": [
            [n.running_mean[0].item(), n.running_var[0].item()] for n in norms
        ],
    }


def study(training, test, labels, n_scored, sizes, epochs, seed, **recipe):
    """Train CNN2 on "real" or "random" labels. Returns it, and its measurements."""
    # Apart from the training seed, so that neither labels nor noise echo the start.
    generator = torch.Generator().manual_seed(seed + 2**31)
    if labels == "random":
        random = torch.randint(10, training.y.shape, generator=generator)
        training = Split(training.x, random)
    steps = epochs * math.ceil(len(training.y) / 50)
    model = fit(cnn2(training.x), *training, steps=steps, seed=seed, **recipe)
    found = perturb(model, training, test, n_scored, sizes, generator)
    found |= margins_and_slopes(model, test.x[: n_scored // 2])
    found |= silence(model, test.x[:n_scored])
    return model, found | record(model, training, test, generator)


# %% [markdown]
# The noise takes seven sizes, each twice the last. The runs on CIFAR-10 are long, so `runs.arrays` reads their stored results unless the parameter `remake` names them.


# %%
def on_cifar(n_train, **settings):
    [training] = cifar10(n_train, part="train", shuffle=False)
    [test] = cifar10(10_000, part="test", shuffle=False)
    return study(training, test, **settings)[1]


LABELS = ("real", "random")
sizes = [(least * 2.0 ** np.arange(7)).tolist() for least in (0.0005, 0.01)]
common = {"seed": seed, "device": device, "sizes": sizes}
large = {"n_train": n_train, "n_scored": n_scored, "epochs": epochs}


def pairs(count, first_seed):
    seeds = range(first_seed, first_seed + count)
    return [{"seed": s, "labels": labels} for s in seeds for labels in LABELS]


runs = LongRuns("stability", ["adam", "sgd", "batchnorm", "digits"], remake)
stored = {}
for name, count, rate in [("adam", 3, 0.001), ("sgd", 2, 0.01)]:
    recipe = {"optimiser": name, "learning_rate": rate, "bfloat16": bfloat16}
    # Case 1 of "adam" is the teacher: its test_answers are CIFAR-10*'s labels, in order.
    # Storing a new one outdates `cifar-entropy teacher` and `attunement pairs`.
    stored[name] = runs.arrays(
        name,
        on_cifar,
        data="CIFAR-10",
        cases=pairs(count, seed),
        **recipe | large | common,
    )


def select(name, labels):
    """The stored arrays of one run's networks with these labels."""
    cases = runs.provenance(name).settings["cases"]
    chosen = [case["labels"] == labels for case in cases]
    return {key: array[chosen] for key, array in stored[name].items()}


OPTIMISERS = {"adam": "Adam", "sgd": "SGD"}
groups = {
    (name, labels): select(name, labels) for name in OPTIMISERS for labels in LABELS
}
titles = {(name, labels): f"{OPTIMISERS[name]}, {labels}" for name, labels in groups}
adam = {labels: groups["adam", labels] for labels in LABELS}
made = runs.provenance("adam").settings
grids = {name: np.array(runs.provenance(name).settings["sizes"]) for name in stored}

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
The stored runs have {len(adam["real"]["margin"])} pairs for Adam and {len(groups["sgd", "real"]["margin"])} for SGD.
Each network made {made["epochs"]} passes over {made["n_train"]:,} images, and the worst training error is {max(found["training_error"].max() for found in groups.values()):.3f}.
With Adam and real labels the test error is {adam["real"]["test_error"].mean():.2f}. The first of Adam's random-label networks is the teacher.
""")

# %% [markdown]
# ## The random-label network is the less stable
#
# Three functions read the results: the measured shares, the distances $\delta$, and the shares that those predict.

# %%
ABSOLUTE, RELATIVE, TEST, TRAINING = 0, 1, 0, 1  # positions along the arrays' axes


def curves(found, key="changed", kind=RELATIVE, images=TEST):
    """A share for each network and each size of noise."""
    return found[key][..., kind, :, :, images].mean(-1)


def distances(found, kind=RELATIVE):
    return found["margin"] / found["slope"][:, kind]


def predicted(found, kind, sigmas):
    """Equation (2), for each network and each size of noise."""
    return special.ndtr(-distances(found, kind)[:, :, None] / sigmas).mean(axis=1)


sigmas = grids["adam"][RELATIVE]
changed = {labels: curves(found) for labels, found in adam.items()}

# %% tags=["hide-input"] jupyter={"source_hidden": true}
COLOURS = {"real": style.BLUE, "random": style.ORANGE}
KINDS = ("absolute", "relative")


def bars(ax, x, rows, labels, line="o-", **options):
    mean, error = mean_with_error(rows, axis=0)
    ax.errorbar(x, mean, 2 * error, fmt=line, color=COLOURS[labels], **options)


def draw_noise(size):
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.4))
    for labels, found in adam.items():
        bars(left, sigmas, changed[labels], labels, label=f"{labels} labels")
        powers = np.log10(distances(found).ravel().clip(1e-9))
        heights, edges = np.histogram(powers, np.linspace(-3, 0.5, 29))
        look = {"color": COLOURS[labels], "lw": 1.8, "label": f"_{labels} labels"}
        right.stairs(heights / len(powers), 10**edges, **look)
    left.axvline(size, color=style.RED, lw=1)
    right.axvspan(1e-3, size, color=style.RED, alpha=0.15, lw=0)
    left.set(xscale="log", xlabel=r"relative noise $\sigma$", ylim=(0, 1))
    left.set(title="Adding noise", ylabel="share of answers changed")
    left.legend(loc="upper left", handlelength=1, frameon=True, edgecolor="none")
    right.set(xscale="log", xlim=(1e-3, 3), xlabel=r"distance $\delta$")
    right.set(title="The nearest other answer", ylabel="share of images")
    return fig


explore(
    draw_noise,
    sigmas,
    name="weight-noise",
    label="σ",
    start=2,
    opening=True,
    alt="The share of changed answers rises with the noise, and sooner for random labels than "
    "for real ones. Beside it, the random-label network's answers lie closer to a change.",
    caption=rf"""**The network that learnt random labels gives way first.** Each layer of a convolutional network gets noise of $\sigma$
    times its weights' typical size, and we count the changed answers on CIFAR-10 test images. Bars are two standard errors over
    {len(adam["real"]["margin"])} stored networks. The histograms show how far the weights are from
    changing each answer; noise can easily flip the shaded ones.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(
    f"""
The one that learnt random labels. On CIFAR-10, noise of {sigmas[2]:.0%} of the weights' size changes {changed["random"][:, 2].mean():.0%} of its answers on new images, against {changed["real"][:, 2].mean():.0%} for real labels.
Its decisions have smaller margins. The paper saw the opposite in an informal study, and none of our three training recipes reproduces that.
""",
    opening=True,
)

# %% [markdown]
# The random-label network changes more answers at every size of noise, so the harder problem does have the sharper minimum here. Equation (2) allows two causes, smaller margins or larger slopes, and we have measured both.

# %%
theory = {
    labels: predicted(adam[labels], RELATIVE, sigmas).mean(0) for labels in LABELS
}
margins = {key: np.median(found["margin"], axis=1) for key, found in groups.items()}
slopes = {
    key: np.median(found["slope"][:, RELATIVE], axis=1) for key, found in groups.items()
}

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.4))
for labels, colour in COLOURS.items():
    bars(left, sigmas, changed[labels], labels, "o", label=f"{labels} labels")
    left.plot(sigmas, theory[labels], color=colour, lw=1, label=f"_{labels}, predicted")
    points = adam[labels]["slope"][0, RELATIVE, :400], adam[labels]["margin"][0, :400]
    right.plot(*points, ".", ms=3, alpha=0.6, color=colour, label=f"_{labels} labels")
left.set(xscale="log", yscale="log", xlabel=r"relative noise $\sigma$")
left.set(title="Measured and predicted", ylabel="share of answers changed")
left.legend(loc="lower right")
right.set(xlabel=r"slope $\gamma$", ylabel="margin $g$", xlim=(0, None), ylim=(0, None))
right.set_title("One dot for each image")
show(
    fig,
    "margins",
    alt="Lines from the margins pass through the measured points at small noise. Beside them, "
    "both networks have similar slopes, but the real-label network has larger margins.",
    caption=r"""**The margins explain it.** Equation (2) (lines) has no free parameter, and falls short of the measurements (points) only at large noise.
    The dots are test images, for one network of each kind.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
The median slopes are alike, at {slopes["adam", "real"].mean():.1f} for real labels and {slopes["adam", "random"].mean():.1f} for random ones. The median margins are {margins["adam", "real"].mean():.1f} and {margins["adam", "random"].mean():.1f}.
A network that has found a rule is sure of many new images. One that has only memorised has no reason to be sure of any.
""")

# %% [markdown]
# ### Is the comparison fair?
#
# The kind of noise, or the optimiser, might decide the matter. So for each pair and each kind of noise,
# we divide the random-label network's changed answers by its partner's, over the four least sizes of noise.


# %%
def instability(name):
    """That ratio, for each kind of noise and each pair of a run."""
    real, random = (select(name, labels)["changed"] for labels in LABELS)
    least_noise = np.s_[:, :, :4, :, TEST]
    return (random[least_noise].sum((2, 3)) / real[least_noise].sum((2, 3))).T


ratios = np.hstack([instability(name) for name in OPTIMISERS])


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def compare(*panels):
    fig, axes = plt.subplots(1, 2, figsize=(7.0, 3.4))
    for ax, (title, ylabel, key, kind, images) in zip(axes, panels, strict=True):
        for (name, labels), found in groups.items():
            x, rows = grids[name][kind], curves(found, key, kind, images)
            label = titles[name, labels]
            if name == "adam":
                bars(ax, x, rows, labels, label=label)
            else:
                look = {"color": COLOURS[labels], "lw": 1, "ls": "--"}
                ax.plot(x, rows[0], label=label, **look)
                ax.plot(x, rows[1:].T, label=f"_{label}", **look)
        ax.set(title=title, xscale="log", xlabel=rf"{KINDS[kind]} noise $\sigma$")
        ax.set(ylabel=ylabel, ylim=(-0.03, 1))
    axes[1].legend(loc="upper left", handlelength=1.4)
    return fig


show(
    compare(
        ("Absolute noise", "share of answers changed", "changed", ABSOLUTE, TEST),
        ("Relative noise", "share of answers changed", "changed", RELATIVE, TEST),
    ),
    "controls",
    alt="The random-label networks change more test answers under both kinds of noise and both optimisers.",
    caption="""**Both kinds of noise give the same order, with either optimiser.** For SGD each network has a line.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
The ratio lies between {ratios.min():.1f} and {ratios.max():.1f}, so neither choice changes the order. But we might follow the risk rather than the answers, or look at training images rather than new ones.
""")

# %% tags=["hide-input"] jupyter={"source_hidden": true}
show(
    compare(
        ("Test images, real labels", "risk", "wrong", RELATIVE, TEST),
        ("Training images, own labels", "training error", "wrong", RELATIVE, TRAINING),
    ),
    "other-measures",
    alt="Against the real labels, the risk of the random-label networks stays at 0.9 at all sizes of noise. "
    "On training images, all networks keep a low error until the noise is large.",
    caption="""**Two ways to miss the difference.** Against the real labels, the random-label network guesses before the noise and after it, and so looks perfectly stable.
    On their training images, both networks withstand noise that already changes many test answers.""",
)

# %% [markdown]
# ## Silent ReLUs
#
# [The paper](../book/references.md#belcher) found the random-label network the *more* stable, and suggests that it has more silent ReLUs. Our training so far has been *gentle*, and gives a unit little chance to die.
# So we add a harsher recipe: PyTorch's own initialisation, BatchNorm that adapts, and Adam at a learning rate of 0.01, ten times as large.


# %%
def fit_with_batchnorm(x, y, epochs, learning_rate, seed, device):
    """CNN2 from PyTorch's initialisation, with BatchNorm that adapts as it trains."""
    model, place = cnn2(x).requires_grad_().train(), resolve_device(device)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        for layer in model:
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d | nn.Linear):
                layer.reset_parameters()
        batches = [b for _ in range(epochs) for b in torch.randperm(len(y)).split(50)]
    model.to(place, memory_format=torch.channels_last)  # which is faster
    descent = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    decay = torch.optim.lr_scheduler.LinearLR(descent, 1, 0, len(batches))
    for batch in batches:
        outputs = model(x[batch].to(place))
        nn.functional.cross_entropy(outputs, y[batch].to(place)).backward()
        descent.step()
        descent.zero_grad()
        decay.step()
    return model.eval()


def with_batchnorm(labels, n_train, n_scored, sizes, seed, **recipe):
    [(x, y)] = cifar10(n_train, part="train", shuffle=False)
    [test] = cifar10(n_scored, part="test", shuffle=False)
    generator = torch.Generator().manual_seed(seed + 2**31)
    if labels == "random":
        y = torch.randint(10, y.shape, generator=generator)
    model = fit_with_batchnorm(x, y, seed=seed, **recipe)
    found = perturb(model, Split(x, y), test, n_scored, sizes, generator, draws=1)
    return {
        **found,
        **silence(model, test.x),
        "training_error": share(scores(model, x).argmax(1) != y),
        "test_error": share(scores(model, test.x).argmax(1) != test.y),
    }


stored["batchnorm"] = runs.arrays(
    "batchnorm",
    with_batchnorm,
    data="CIFAR-10",
    cases=pairs(5, seed),
    n_train=750,
    n_scored=500,
    epochs=22,
    learning_rate=0.01,
    **common | {"sizes": [each[:4] for each in sizes]},
)

harsh = {labels: select("batchnorm", labels) for labels in LABELS}
harsh_ratios = instability("batchnorm")
log_ratio = mean_with_error(np.log(harsh_ratios).mean(0))  # over the pairs
n_harsh = runs.provenance("batchnorm").settings["n_train"]
dead = {labels: found["dead"][:, -1] for labels, found in harsh.items()}  # dense layer
more_dead = mean_with_error(dead["random"] - dead["real"])
more_zeros = mean_with_error(
    (harsh["random"]["zeros"] - harsh["real"]["zeros"]).mean(1)
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["Recipe, labels", "Zero outputs", "Dead units"],
    [
        [
            f"{recipe}, {labels}",
            f"{found[labels]['zeros'][:, -1].mean():.0%}",
            f"{found[labels]['dead'][:, -1].mean():.0%}",
        ]
        for recipe, found in [("Gentle", adam), ("Harsh", harsh)]
        for labels in LABELS
    ],
)
say(f"""
The table is for the hidden dense layer, with Adam. The harsh runs are {len(dead["real"])} pairs on {n_harsh} images, with training errors of at most {max(found["training_error"].max() for found in harsh.values()):.3f}.
**This recipe kills units, whatever the labels.** Random labels change the dead share by {plus_minus(more_dead, 2)}, and the share of zero outputs over all layers by {plus_minus(more_zeros)}.
Neither is clearly above zero, though a small effect could have escaped us.

Nor do the dead units reverse the order, although the gap is narrower on this smaller training set. The ratio of changed answers runs from {harsh_ratios.min():.1f} to {harsh_ratios.max():.1f}, and is above 1 in {(harsh_ratios > 1).sum()} of {harsh_ratios.size} comparisons. Its geometric mean is {np.exp(log_ratio.value):.1f}.
""")
claim(
    "paper",
    "App. F, perturbations",
    says="CNN2 trained on random labels appears to have more stable outputs, under small changes "
    "to its weights, than CNN2 trained on real labels.",
    found=f"Trained on {made['n_train']:,} images, it changes {ratios.min():.1f} to {ratios.max():.1f} times as many test answers, with Adam or SGD and with absolute or relative noise. "
    f"With adaptive BatchNorm and a large learning rate, on {n_harsh} images, the ratio is {harsh_ratios.min():.1f} to {harsh_ratios.max():.1f}, with a geometric mean of {np.exp(log_ratio.value):.1f}.",
    verdict="not replicated",
    # Every gentle ratio exceeds 1. Of the harsh ones, only the mean's 95% interval does.
    value=[ratios.min(), np.exp(log_ratio.value - 2 * log_ratio.stderr)],
    within=(1, np.inf),
    stored=True,
    at="rb-controls",
)
claim(
    "paper",
    "App. F, ReLUs",
    says="More nodes are truncated to zero around the random-label network, which may make it stable.",
    found=f"With adaptive BatchNorm and Adam at 0.01, on {n_harsh} images, {dead['random'].mean():.0%} of its dense units die, and {dead['real'].mean():.0%} with real labels. "
    f"The difference is {plus_minus(more_dead, 2)}, and that in zero outputs is {plus_minus(more_zeros)}. Neither is clearly above zero, and the network is no more stable for them.",
    verdict="inconclusive",
    # Many units die with either labels, and both 95% intervals span zero.
    value=[
        *(each.mean() for each in dead.values()),
        *(gap.value / gap.stderr for gap in (more_dead, more_zeros)),
    ],
    within=([0.25, 0.25, -2, -2], [1, 1, 2, 2]),
    stored=True,
    at="silent-relus",
)

# %% [markdown]
# ## Checks of the run
#
# We test equation (2) at the least noise, where it should hold best. We average over both kinds of noise and both optimisers. A wrong prediction, from the margins of each network's partner, should miss.


# %%
def at_least_noise(name, labels):
    """Each network's measured and predicted shares, averaged over the kinds of noise."""
    found, shares = groups[name, labels], []
    for kind in ABSOLUTE, RELATIVE:
        prediction = predicted(found, kind, grids[name][kind])
        shares.append([curves(found, kind=kind)[:, 0], prediction[:, 0]])
    return np.mean(shares, axis=0)


# Each has a row for each kind of labels, and a column for each pair.
measured, foretold = np.stack(
    [np.hstack([at_least_noise(n, labels) for n in OPTIMISERS]) for labels in LABELS], 1
)
misfit, wrong_misfit = (
    abs((measured - each).mean(1)) / stats.sem(measured - each, axis=1)
    for each in (foretold, foretold[::-1])
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
With real labels, {measured[0].mean():.2%} of the answers change, and it predicts {foretold[0].mean():.2%}. With random ones the shares are {measured[1].mean():.2%} and {foretold[1].mean():.2%}.
""")
claim(
    "book",
    "Changed answers, from the margins",
    says="Margins and slopes predict the share of answers that small noise changes.",
    found=f"For both kinds of labels they do, to {misfit.max():.1f} standard errors. The partner's margins miss by at least {wrong_misfit.min():.0f}.",
    verdict="passed",
    value=[misfit.max(), wrong_misfit.min()],
    within=([0, 4], [4, np.inf]),
    stored=True,
    at="checks-of-the-run",
)

# %% [markdown]
# We also run the same code live on the built-in digits, at 14 × 14 pixels. We compare it with stored runs on the changed answers, the median margin and the test error.


# %%
def small_digits(count, seed):
    splits = mnist(count, count, seed=seed)
    return [Split(nn.functional.avg_pool2d(x, 2), y) for x, y in splits]


def on_digits(n_train, **settings):
    return study(*small_digits(n_train, settings["seed"]), **settings)[1]


small = {
    "n_scored": n_digits,
    "epochs": 20,
    "optimiser": "adam",
    "learning_rate": 0.001,
}
stored["digits"] = runs.arrays(
    "digits",
    on_digits,
    data="the built-in digits, at 14 × 14 pixels",
    cases=pairs(10, seed + 1),  # so that the live run is not among them
    n_train=n_digits,
    **small | common,
)

training, test = small_digits(n_digits, seed)
models, live = {}, {}
for labels in LABELS:
    models[labels], live[labels] = study(training, test, labels, **small, **common)


def summary(found):
    shares = [curves(found, kind=kind).mean(-1) for kind in (ABSOLUTE, RELATIVE)]
    margin = np.log(np.median(found["margin"], axis=-1))
    return np.stack([*shares, margin, found["test_error"]], axis=-1)


digits = {labels: select("digits", labels) for labels in LABELS}
now = np.array([summary(live[labels]) for labels in LABELS])
before = np.stack([summary(digits[labels]) for labels in LABELS], axis=1)
scatter = np.sqrt(1 + 1 / len(before)) * before.std(0, ddof=1)  # of one more run
leeway = margin_of_error(scatter, len(before))
live_miss, if_swapped = (
    (abs(each - before.mean(0)) / leeway).max() for each in (now, now[::-1])
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
The order is the same as on CIFAR-10. Over all sizes of relative noise, the live random-label network changes {now[1, RELATIVE]:.0%} of its answers, and its partner {now[0, RELATIVE]:.0%}. The stored runs give
{before[:, 1, RELATIVE].mean():.0%} and {before[:, 0, RELATIVE].mean():.0%}.
""")
claim(
    "paper",
    "App. F, perturbations, on digits",
    says="The random-label network appears the more stable.",
    found=f"Nor is it on digits, in a live run. Over all sizes of relative noise it changes "
    f"{now[1, RELATIVE]:.0%} of its answers, against {now[0, RELATIVE]:.0%}. Stored runs give "
    f"{before[:, 1, RELATIVE].mean():.0%} and {before[:, 0, RELATIVE].mean():.0%}.",
    verdict="not replicated",
    value=now[1, [ABSOLUTE, RELATIVE]] / now[0, [ABSOLUTE, RELATIVE]],
    within=(1, np.inf),
    at="checks-of-the-run",
)
claim(
    "book",
    "Noise in the weights, live",
    says="Live networks agree with stored ones in their changed answers, margins and test errors.",
    found=f"They differ by at most {(abs(now - before.mean(0)) / scatter).max():.1f} standard deviations. With the two networks swapped, they miss.",
    verdict="passed",
    value=[live_miss, if_swapped],
    within=([0, 1], [1, np.inf]),
    at="checks-of-the-run",
)

# %% [markdown]
# ## Where we differ from the paper
#
# We find the random-label network the less stable. The paper gives no numbers, noise or training recipe, so we cannot say why it saw the opposite.
# Our training sets are far smaller than CIFAR-10's 50,000 images. More random labels are harder to fit, and might silence more units than real ones do. And two problems do not show that flatness is a good guide in general.
#
# <a id="growth-exponent-conjecture"></a>The paper also expects both problems to have the same [growth exponent](growth-exponent.ipynb#eq-2).
# That counts the directions in which the risk rises, whereas noise measures how steeply it rises, so we have not tested it.

# %% tags=["remove-input"] jupyter={"source_hidden": true}
claim(
    "paper",
    "§5, conjecture on the growth exponent",
    says=r"CNN2 has the same growth exponent on CIFAR-10 and on CIFAR-10\*.",
    found="The exponent is a limit at the least risk, which our curves do not approach. "
    "Noise in a trained network's weights does not measure it.",
    verdict="not yet run",
    at="growth-exponent-conjecture",
)

# %% [markdown]
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
- After gentle training, and under small noise in its weights, a network that memorised random labels changes {ratios.min():.1f} to {ratios.max():.1f} times as many answers as one that learnt real labels.
- A first-order formula predicts those changes, and puts the difference down to smaller margins.
- Harsher training kills about {np.mean(list(dead.values())):.0%} of the dense units, with either labels, and does not reverse the order.
""")

# %% [markdown]
# ## Exercises
#
# **1. Make the stable network fragile.** Multiply the hidden dense layer of the live real-label
# network by 30, and divide the last layer's weights by 30. No answer changes. What happens under
# absolute noise, and under relative noise?

# %% [markdown] tags=["solution"]
# A ReLU passes a positive factor through, so the two changes cancel. But the last layer's weights are now tiny, and the
# same absolute noise swamps them. Relative noise shrinks with them, and sees no change. So flatness under absolute noise is not a property of the classifier, but of how its weights happen to be scaled.


# %% tags=["solution"]
def changed_by(model, sigmas, draws=4):
    generator = torch.Generator().manual_seed(seed + 2**30)
    answers = scores(model, test.x).argmax(1)
    perturbed = [
        perturbed_answers(model, sigmas, test.x, generator) for _ in range(draws)
    ]
    return f"{share(torch.stack(perturbed) != answers):.1%}"


rescaled = copy.deepcopy(models["real"])
with torch.no_grad():
    rescaled[-3].weight *= 30
    rescaled[-3].bias *= 30
    rescaled[-1].weight /= 30
rows = []
for name, model in (models | {"real, rescaled": rescaled}).items():
    absolute, relative = noise_units(model)
    rows.append(
        [name, changed_by(model, 0.004 * absolute), changed_by(model, 0.08 * relative)]
    )
table(["Network", "Changed by absolute noise", "By relative noise"], rows)

# %% [markdown]
# **2. A straight line.** Show from equation (2) that $C(\sigma)$ is proportional to $\sigma$ for
# small noise, and find the constant. What does it say about the shape of a teacher's minimum?

# %% [markdown] tags=["solution"]
# Let $\delta$ have density $f$ over the images. Only $\delta$ of order $\sigma$ contributes, so
#
# $$C\approx f(0)\int_0^\infty\Phi(-\delta/\sigma)\,d\delta=\frac{f(0)\,\sigma}{\sqrt{2\pi}}.$$
#
# The risk rises linearly from the teacher: its minimum is a cone, like [the realisable perceptron's](gibbs-learning.ipynb#eq-1), and
# not a bowl. We estimate $f(0)$ by counting the nearest images.

# %% tags=["solution"]
rows = []
for labels, found in adam.items():
    density = (distances(found) < 0.01).mean() / 0.01
    rate = changed[labels][:, :2].mean() / sigmas[:2].mean()
    rows.append([labels, f"{rate:.1f}", f"{density / np.sqrt(2 * np.pi):.1f}"])
table(["Labels", "Measured *C* / *σ*", "Predicted"], rows)

# %% [markdown]
# **3. Changed, but no worse.** Small noise changes some of the real-label network's answers, yet
# its risk hardly moves. Why? Which of the two should be set beside the teacher's risk on
# CIFAR-10\*?

# %% [markdown] tags=["solution"]
# The answers that flip first were near ties, so about as many are mended as are spoilt.
# A teacher has no errors to mend, and every flip counts against it. Only the share of
# changed answers treats the two networks alike.

# %% tags=["solution"]
flips, risks = changed["real"].mean(0), curves(adam["real"], "wrong").mean(0)
table(
    ["Relative noise", "Answers changed", "Risk"],
    [
        [f"{s:.2f}", f"{f:.1%}", f"{r:.1%}"]
        for s, f, r in zip(sigmas, flips, risks, strict=True)
    ],
)
