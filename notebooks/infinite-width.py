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
# # Prior mass at infinite width
#
# A random convolutional network is far likelier than guessing to label digits correctly. If we make it infinitely wide, its weights drop out, and all that
# is left is a *kernel*: a table of similarities between images. **How much of the real network's advantage does a kernel explain, and how much needs the convolutions?**

# %% tags=["parameters"]
n_live = 100  # built-in digits in the live check of the kernel
effort = 1.0  # scales the length of every run of the sampler
remake = ""  # long runs to make again: "all", or names with commas between
seed = 0  # of the random numbers
device = "auto"  # "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(globals(), "20 <= n_live <= 1000", "effort > 0", "0 <= seed < 2**62")

# %%
import itertools

import matplotlib.pyplot as plt
import numpy as np
import torch
from scipy import integrate, special, stats

import riskbook_lib as rb
from riskbook_lib import style
from riskbook_lib.networks.architectures import cnn1
from riskbook_lib.networks.data import mnist
from riskbook_lib.networks.fitting import prior_draw, scores
from riskbook_lib.publishing import (
    LongRuns,
    band,
    claim,
    dots,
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
from riskbook_lib.sampling.devices import resolve_device

style.use()
rng = np.random.default_rng(seed)
generator = torch.Generator().manual_seed(seed)
names = ["boltzmann", "boltzmann-pixels", "paired", "paired-pixels", "dense", "trunk"]
names += ["m10", "m30", "m100", "m1000", "m3000", "library", "counted", "digits"]
runs = LongRuns("infinite-width", names, remake)

# The rest of this cell samples a Gaussian process. The appendix on the network sampler
# derives its moves. Labels are one-hot, and scores are (chains, classes, examples).


def prior_values(kernel, shape, generator):
    """Independent draws of the Gaussian process, as (*shape, examples)."""
    root = torch.linalg.cholesky(kernel).float()
    return torch.randn(*shape, kernel.shape[-1], generator=generator) @ root.mT


class Field:
    """Chains of values f, as (chains, rows, examples). Each row has this kernel."""

    def __init__(self, kernel, f, generator):
        precision = torch.cholesky_inverse(torch.linalg.cholesky(kernel))
        diagonal = precision.diagonal(dim1=-2, dim2=-1)[..., None, :]
        scaled = precision / (diagonal * diagonal.mT).sqrt()
        # 1/V is a multiple of that diagonal, only just large enough.
        stiffness = 1.01 * torch.linalg.eigvalsh(scaled)[..., -1, None, None] * diagonal
        remainder = stiffness * torch.eye(f.shape[-1]) - precision
        self.coupling = torch.linalg.cholesky(remainder).to(f)  # A
        self.variance = (1 / stiffness).to(f)  # V
        self.f, self.generator = f, generator
        self.sweeps, self.period = 0, round(1.6 * f.shape[-1] ** 0.5)

    def draw(self, sampler, *shape):
        return sampler(shape, generator=self.generator).to(self.f)

    def propose(self):
        """Move u, and return a new f that keeps the prior given u."""
        fresh = self.sweeps % self.period == 0
        self.sweeps += 1
        centre = self.f @ self.coupling
        if fresh:
            self.u = centre + self.draw(torch.randn, *centre.shape)
        else:
            self.u = 2 * centre - self.u
        self.mean = self.u @ self.coupling.mT * self.variance
        if fresh:
            noise = self.draw(torch.randn, *centre.shape)
            return self.mean + self.variance.sqrt() * noise
        return 2 * self.mean - self.f


def start(kernel, labels, chains, generator, device):
    """Chains drawn from the prior, and their labels, on the device."""
    device, classes = resolve_device(device), labels.shape[-2]
    f = prior_values(kernel, (chains, classes), generator)
    return Field(kernel, f.to(device), generator), labels.to(device)


def one_hot(y, classes=10):
    return torch.nn.functional.one_hot(y, classes).mT.float().contiguous()


def own(f, labels):
    return (f * labels).sum(-2, keepdim=True)


def best_rival(f, labels):
    return torch.add(f, labels, alpha=-1e6).amax(-2, keepdim=True)


def margin(f, labels):
    return own(f, labels) - best_rival(f, labels)


def boltzmann_sweep(field, labels, beta):
    """Returns each chain's number of errors."""
    new = field.propose()
    before, after = ((margin(f, labels) < 0).float() for f in (field.f, new))
    gain = beta / labels.shape[-1] * (before - after)
    accept = (field.draw(torch.rand, *gain.shape) < gain.exp()).float()
    field.f = field.f.lerp(new, accept)
    return before.lerp(after, accept).sum((1, 2))


def slack_sweep(field, labels, slack):
    """Returns each chain's slope of log Z in the slack."""
    f, new = field.f, field.propose()
    top = own(f, labels)
    f = f.lerp(new, (new < f.maximum(top + slack)) * (1 - labels))  # the rivals
    floor = best_rival(f, labels) - slack
    field.f = f.lerp(new, (new > floor.minimum(top)) * labels)  # the label's score
    deviation = field.variance.sqrt()
    z = ((own(field.mean, labels) - floor) / deviation).clamp(-8, 8)  # ζ
    ratio = (2 / np.pi) ** 0.5 * (-z * z / 2).exp() / torch.erfc(-z / 2**0.5)  # φ/Φ
    return (ratio / deviation).sum((1, 2))


def there_and_back(sweep, path, beyond, look=lambda: 0):
    """What sweep returns on each leg, and what look sees at the far end."""
    end, pause = path[-1], 1 + len(path) // 80

    def go(values):
        return torch.stack([sweep(float(value)) for value in values]).cpu().numpy()

    def linger():
        go([end] * 8 * pause)  # burn-in
        seen = []
        for _ in range(8):
            go([end] * pause)
            seen.append(look())
        return seen

    forward, before = go(path), linger()
    go([beyond] * 4 * pause)
    after, reverse = linger(), go(path[::-1])[::-1]
    return np.array([forward, reverse]), np.array([before, after])


def two_way(values):
    """An estimate from independent repeats, as (repeat, ..., direction)."""
    middle = mean_with_error(values.mean(-1), axis=0)
    gap = mean_with_error(values[..., 1] - values[..., 0], axis=0)
    agree = abs(gap.value) <= np.maximum(2 * gap.stderr, 0.05 * abs(middle.value))
    return rb.Estimate(*middle, agree)


def lag(values):
    return (values[..., 1] - values[..., 0]).mean() / 2


def weigh(sweep, kernel, steps, look=lambda: 0):
    """log Z(D) as (direction, chain), and what look sees in the version space."""
    size = kernel.diagonal(dim1=-2, dim2=-1).mean().sqrt().item()
    slacks = 6 * size * np.linspace(1, 0, steps) ** 2
    slopes, seen = there_and_back(sweep, slacks, -size / 4, look)
    return integrate.trapezoid(slopes, slacks, axis=1), seen


def log_mass(kernel, labels, chains, steps, generator, device):
    field, labels = start(kernel, labels, chains, generator, device)
    return weigh(lambda slack: slack_sweep(field, labels, slack), kernel, steps)[0]


def length(steps):
    return max(10, round(effort * steps))


def shift_modes(field, labels, beta, modes, moves=20):
    """Metropolis moves along the modes, for one class at a time. Returns their sum."""
    chains, classes, n = field.f.shape
    lengths, dice = modes.norm(dim=1), {"generator": field.generator}
    which = torch.multinomial(lengths.cpu(), moves, replacement=True, **dice)
    sizes = 3 * torch.randn(moves, chains, **dice)
    sizes *= 0.1 ** torch.rand(moves, chains, **dice)
    steps = torch.zeros(moves, chains, classes, len(modes))
    steps[range(moves), :, torch.randint(classes, (moves,), **dice), which] = sizes

    def energy(f, z):
        return beta / n * (margin(f, labels) < 0).sum((1, 2)) + (z * z).sum((1, 2)) / 2

    z = first = field.f @ modes.T / lengths**2  # standard normal under the prior
    now = energy(field.f, z)
    for step in steps.to(z):
        f = field.f + step @ modes
        new = energy(f, z + step)
        accept = field.draw(torch.rand, chains) < (now - new).exp()
        now, accept = new.where(accept, now), accept.float()[:, None, None]
        field.f, z = field.f.lerp(f, accept), z + accept * step
    return z - first


def cool(kernel, labels, betas, chains, generator, device):
    """Numbers of errors, as (direction, β, chain)."""
    field, labels = start(kernel, labels, chains, generator, device)
    variances, directions = torch.linalg.eigh(kernel)
    modes = (directions * variances.sqrt()).T[-10:].contiguous().to(field.f)
    modes_of_u = modes @ field.coupling

    def sweep(beta):
        errors = boltzmann_sweep(field, labels, beta)
        if beta < len(kernel) / 4:  # colder chains would refuse most shifts
            field.u += shift_modes(field, labels, beta, modes) @ modes_of_u
        return errors

    return there_and_back(sweep, betas, 3 * betas[-1])[0]


def restrict(kernel, y, sets):
    """The kernel and labels of each training set, padded to one size."""
    sets = [chosen.unique() for chosen in sets]
    size = max(map(len, sets))
    padding = kernel.diagonal().mean() * torch.eye(size).double()
    kernels = padding.repeat(len(sets), 1, 1)
    labels = torch.ones(len(sets), 10, size)  # for padding, any answer is right
    for i, chosen in enumerate(sets):
        kernels[i, : len(chosen), : len(chosen)] = kernel[chosen][:, chosen]
        labels[i, :, : len(chosen)] = one_hot(y[chosen])
    return kernels, labels


def error_counter(kernel, y, sets, generator):
    """A function that completes each chain's scores to all the digits, four times."""
    pool, labels = prior_values(kernel, (256, 10), generator), one_hot(y)
    sets = [chosen.unique() for chosen in sets]
    maps = [torch.linalg.solve(kernel[s][:, s], kernel[s]).float() for s in sets]

    def errors(f, chosen, onto_all):
        free = pool[torch.randint(len(pool), (4,), generator=generator)]
        everywhere = free + (f[:, : len(chosen)] - free[..., chosen]) @ onto_all
        return (margin(everywhere, labels) < 0).sum((1, 2))

    return lambda f: torch.stack(list(map(errors, f.cpu(), sets, maps))).numpy()


def last_inputs(h):
    """What the last layer sees, scaled so that its weights are standard normal."""
    bias = torch.full_like(h[:, :1], 0.1)
    return torch.cat([(2 / h.shape[1]) ** 0.5 * h.relu(), bias], dim=1)


def learn(hidden, f, labels, slack):
    """Move the last layer and then the hidden units. Returns the scores' new field."""
    inputs = last_inputs(hidden.f).cpu().double()
    fresh = hidden.draw(torch.randn, *f.shape[:2], inputs.shape[1]).cpu().double()
    missing = torch.linalg.solve(inputs.mT @ inputs, (f.cpu() - fresh @ inputs).mT)
    weights = (fresh + (inputs @ missing).mT).to(f)
    for _ in range(8):
        new = hidden.propose()
        new_f = weights @ last_inputs(new)
        accept = (margin(new_f, labels) > margin(f, labels).clamp(max=-slack)).float()
        hidden.f, f = hidden.f.lerp(new, accept), f.lerp(new_f, accept)
    inputs = last_inputs(hidden.f).cpu().double()
    return Field(inputs.mT @ inputs, f, hidden.generator)


def finite_log_mass(inner, labels, width, frozen, steps, generator, device):
    """log Z(D) for a dense layer of this width, with a chain for each inner kernel."""
    h = prior_values(inner, (len(inner), width), generator)
    inputs = last_inputs(h).double()
    field, labels = start(inputs.mT @ inputs, labels, len(inner), generator, device)
    hidden = Field(inner, h.to(field.f), generator)

    def sweep(slack):
        nonlocal field
        if field.sweeps == field.period and not frozen:
            field = learn(hidden, field.f, labels, slack)
        return slack_sweep(field, labels, slack)

    return weigh(sweep, inner, steps)[0]


# %% [markdown]
# ## From weights to a kernel
#
# A network gives each of $n$ digits a *score* for each of the ten classes, and answers with the highest. Its risk depends on the weights
# only through those $10n$ scores. So we need not know how the weights are distributed, if we know how the scores are.
#
# [CNN1](mnist-entropy.ipynb#the-network-and-its-prior) has three stages. Its *trunk*, two convolutions and a pooling layer, turns an image $x$ into $F=9{,}216$ features $\phi(x)$.
# A *dense layer* of $N=128$ units follows, and we call $N$ its *width*. The last layer gives the scores:
#
# $$
# \begin{aligned}
# h_j(x)&=w_j\cdot\phi(x)+b_j, \\
# f_c(x)&=\sum_{j=1}^N v_{cj}\,h_j^+(x)+b'_c.
# \end{aligned}
# \tag{1}
# $$
#
# Here $h^+=\max(h,0)$ is the ReLU. Under the prior all these parameters are independent and normal. The weights $w$ have variance $2/F$, the weights $v$ have
# variance $2/N$, and the biases have variance $0.1^2$. We go up through the layers in three steps.
#
# **1. Given the trunk, each hidden unit is normal.** This is because $h_j(x)$ is a sum of normal weights with fixed coefficients. Its values on any set of images are jointly normal, with mean zero and covariance
#
# $$G(x,x')=\frac2F\,\phi(x)\cdot\phi(x')+0.1^2. \tag{2}$$
#
# A random function whose values are jointly normal is a *Gaussian process*, and its covariance is its *kernel*. Each unit has weights of its own, so the units are $N$ independent
# draws from this process. We call $G$ the *inner* kernel.
#
# **2. Given the hidden units, each score is normal.** By the same argument, the ten scores are independent Gaussian processes, with the kernel
#
# $$K_N(x,x')=\frac2N\sum_{j=1}^Nh_j^+(x)\,h_j^+(x')+0.1^2. \tag{3}$$
#
# **3. A wide layer averages.** So far nothing is approximate, but $K_N$ is itself random. It is a mean of $N$ independent terms, so as $N$ grows it settles to its expectation.
#
# To find that, write the two values of a unit as $a\cdot z$ and $a'\cdot z$, where $z$ is a standard normal vector in the plane. The fixed vectors $a$ and $a'$ must have squared lengths $G(x,x)$
# and $G(x',x')$, and an angle $\theta$ between them with $|a||a'|\cos\theta=G(x,x')$. The mean of $|z|^2$ is 2. The direction $\psi$ of $z$ is uniform, and both values are positive
# on an arc of length $\pi-\theta$. Over that arc, $\cos\psi\cos(\psi-\theta)$ integrates to $[\sin\theta+(\pi-\theta)\cos\theta]/2$. Collecting the factors,
#
# $$K=\frac{|a||a'|}{\pi}\big[\sin\theta+(\pi-\theta)\cos\theta\big]+0.1^2. \tag{4}$$
#
# This is the *arc-cosine kernel* of [Cho and Saul (2009)](../book/references.md#cho2009).


# %%
def inner_of(features):
    """Equation (2), for every pair of images."""
    features = features.numpy()
    products = torch.as_tensor(features @ features.T).double()
    return 2 / features.shape[1] * products + 0.1**2


def through_relu(kernel):
    """Equation (4), for one kernel or for a stack of them."""
    lengths = kernel.diagonal(dim1=-2, dim2=-1).sqrt()
    products = lengths[..., :, None] * lengths[..., None, :]
    angle = (kernel / products).clamp(-1, 1).arccos()
    return products * (angle.sin() + (np.pi - angle) * angle.cos()) / np.pi + 0.1**2


# %% [markdown]
# The inner kernel is still random, since the trunk is. So we widen the trunk too: put $B$ independent copies of it side by side, and let the dense layer read them all. Then $G$ is the
# mean of the $B$ copies' kernels, and it settles as $B$ grows. The pooling layer leaves us no formula for that limit, so we draw trunks and average.


# %%
def trunk_kernels(x, copies, seed):
    """Equation (2) for one random trunk after another."""
    trunk, generator = cnn1()[:6], torch.Generator().manual_seed(seed)
    for _ in range(copies):
        yield inner_of(scores(prior_draw(trunk, generator), x))


known = {}


def inner_kernel(n, source, split_seed, copies, trunk_seed):
    """Equation (2), averaged over trunks or with none, and the digits' labels."""
    if (key := (n, source, split_seed, copies, trunk_seed)) not in known:
        [(x, y)] = mnist(n, source=source, seed=split_seed)
        if copies:
            known[key] = sum(trunk_kernels(x, copies, trunk_seed)) / copies, y
        else:  # the pixels are the features
            known[key] = inner_of(x.flatten(1)), y
    return known[key]


# %% [markdown]
# That is the *infinite-width limit*: **the scores are ten independent Gaussian processes, with one fixed kernel $K$.** It takes no labels to compute $K$, and there is nothing in it to adjust.
#
# We shall need a baseline. With no trunk at all, the pixels themselves are the features $\phi(x)$, and equations (2) and (4) give the *pixel kernel*. It belongs to a wide network with one hidden layer, which
# does not know which pixels are neighbours.

# %%
[(x, y)] = mnist(n_live, seed=seed)
x, y = x[y.argsort()], y.sort().values
inners = inner_of(x.flatten(1)), sum(trunk_kernels(x, 8, seed)) / 8
similarities = []
for kernel in map(through_relu, inners):
    scales = kernel.diagonal().sqrt()
    similarities.append((kernel / scales / scales[:, None]).numpy())
pairs = np.triu_indices(n_live, 1)
same_class = (y[:, None] == y).numpy()[pairs]


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_kernels():
    fig, axes = plt.subplots(1, 2, figsize=(7.0, 3.1))
    classes = y.unique().numpy()
    middles = [np.flatnonzero(y.numpy() == c).mean() for c in classes]
    titles = "Pixel kernel", "CNN1's kernel"
    for ax, similarity, title in zip(axes, similarities, titles, strict=True):
        low, high = np.quantile(similarity[pairs], [0.01, 0.998])
        look = {"cmap": "Blues", "vmin": low, "vmax": high, "label": "_correlation"}
        image = ax.imshow(similarity, interpolation="none", **look)
        ax.set_xticks(middles, classes)
        ax.set_yticks(middles, classes)
        ax.set(xlabel="digits, by class", title=title)
        fig.colorbar(image, cax=ax.inset_axes([1.03, 0, 0.05, 1]))
    return fig


show(
    draw_kernels(),
    "kernel",
    alt="Two matrices of correlations between digits have much the same pattern, with faint blocks along the diagonal, one for each class.",
    caption=f"""**All that a wide network knows about the digits.** Two kernels on {n_live} built-in digits, as correlations between their scores, each on its own scale.
    The faint blocks show that digits of one class tend to get similar scores.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
To CNN1's prior all digits look alike. Their mean correlation is {similarities[1][pairs][~same_class].mean():.2f} between classes, and {similarities[1][pairs][same_class].mean():.2f} within a class. That is why
[a random network gives most digits the same few answers](mnist-entropy.ipynb#rb-random-networks).
""")

# %% [markdown]
# ## What the prior saves over guessing
#
# The weights that get a training set $D$ right form its [version space](gibbs-learning.ipynb#the-gibbs-learner-picks-a-fit-at-random). Their prior mass $Z(D)$ is the chance that a random network gives just these labels. Let $D_k$ be the first $k$ of the
# $m$ examples. Then
#
# $$-\log Z(D)=\sum_{k=1}^m-\log\frac{Z(D_k)}{Z(D_{k-1})}. \tag{5}$$
#
# Each ratio is the chance that a random network which fits the earlier examples gets the next one right. So $-\log Z(D)$ adds up the prior's surprise at the labels, and it is small if the prior learns quickly.
#
# A prior that cannot learn has the *identity kernel*, under which different digits get independent scores. It guesses, and each ratio is 1/10. If $D$ holds $m'$ different digits, any other prior's *saving* over guessing is
#
# $$\log Z(D)+m'\log10. \tag{6}$$
#
# We now climb from guessing to CNN1 in three steps: to the pixel kernel, to CNN1's kernel, and to CNN1 itself. All get the same ten training sets of each size, drawn with replacement from the digits of [the run `cnn1`](mnist-entropy.ipynb#the-measurement).
#
# We measure $Z(D)$ by [thermodynamic integration](boltzmann-risk.ipynb#thermodynamic-integration). Markov chains start from the prior, and must fit the labels ever more strictly until they are in the version space. Along the way they measure the slope of $\log Z$,
# which we integrate. A reverse run relaxes the demand again. We report the middle of the two values, and call half their gap the *lag*. We do not trust a result whose gap exceeds both its noise and 5% of its size.
#
# For CNN1, `rb.version_space` moves the weights, and we read its stored runs. For a kernel, a [separate sampler](network-sampler.ipynb#sampling-a-gaussian-process) moves the scores, and its code is folded into the set-up. The chains end as draws from the version space,
# so their mean risk is the *Gibbs risk*.


# %%
def gibbs(m, first, count, steps, seed, device, **world):
    """Two chains on each of `count` training sets."""
    inner, y = inner_kernel(**world)
    generator = torch.Generator().manual_seed(seed)
    kernel = through_relu(inner)
    sets = [training_set(m, len(y), first + i // 2) for i in range(2 * count)]
    kernels, labels = restrict(kernel, y, sets)
    field, labels = start(kernels, labels, len(sets), generator, device)
    count_errors = error_counter(kernel, y, sets, generator)
    log_z, errors = weigh(
        lambda slack: slack_sweep(field, labels, slack),
        kernels,
        steps,
        look=lambda: count_errors(field.f),
    )
    errors = errors.transpose(2, 0, 1, 3).reshape(count, 2, 2, -1)
    return {
        "log_z": log_z.T.reshape(count, 2, 2),  # (set, chain, direction)
        "errors": errors.astype(np.int16),  # (set, chain, direction, draw)
        "distinct": [len(chosen.unique()) for chosen in sets[::2]],
    }


common = {"seed": seed, "device": device}
scored = stored_provenance()["mnist-entropy", "cnn1"].settings
world = {key: scored[key] for key in ("n", "source", "split_seed")}
world |= {"copies": 48, "trunk_seed": seed}

cases = [{"m": m} for m in (30, 100, 300)]
settings = {"first": 0, "count": 10, "steps": length(6000), **world, **common}
paired = runs.arrays("paired", gibbs, data="MNIST", cases=cases, **settings)
settings["copies"] = 0
pixels = runs.arrays("paired-pixels", gibbs, data="MNIST", cases=cases, **settings)

# %% [markdown]
# A hard training set is hard for every prior, so we take differences one set at a time. We trust CNN1's runs of one size if four in five passed their checks.

# %%
made = runs.provenance("paired").settings
n, sizes = made["n"], [case["m"] for case in made["cases"]]
real = {m: stored_result("training-ratio", f"m{m}") for m in (10, *sizes)}
sound = {m: mostly_trusted(run["trusted"]) for m, run in real.items()}
limit, ladder, rises, gibbs_risks = {}, {}, {}, {}
for i, m in enumerate(sizes):
    guessing = -np.log(10) * paired["distinct"][i]
    by_pixels, limit[m] = pixels["log_z"][i].mean(1), paired["log_z"][i].mean(1)
    measured = by_pixels, limit[m], real[m]["by_chain"][: len(guessing)].mean(2)
    ladder[m] = np.array([guessing, *(run.mean(1) for run in measured)])  # (prior, set)
    verdicts = [True, two_way(by_pixels).trusted, two_way(limit[m]).trusted, sound[m]]
    rises[m] = [
        rb.Estimate(*mean_with_error(rise), all(verdicts[k : k + 2]))
        for k, rise in enumerate(np.diff(ladder[m], axis=0))
    ]
    gibbs_risks[m] = [run["errors"][i].mean() / n for run in (pixels, paired)]
    gibbs_risks[m].append(real[m]["risks"][: len(guessing)].mean())

saving = {m: (values[-1] - values[0]).mean() for m, values in ladder.items()}
shares = {m: [rise.value / saving[m] for rise in rises[m]] for m in sizes}
gaps = {m: rises[m][-1] for m in sizes}  # CNN1 less its kernel


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_split():
    fig, ax = plt.subplots(figsize=(6.4, 2.7))
    steps = ["similarity\nof pixels", "convolutions", "finite width"]
    colours, left = [style.GREEN, style.ORANGE, style.BLUE], 0
    for row, (rise, share) in enumerate(zip(rises[100], shares[100], strict=True)):
        look = {"color": colours[row], "label": f"_{' '.join(steps[row].split())}"}
        ax.barh(row, rise.value, 0.6, left=left, xerr=2 * rise.stderr, **look)
        text = f"{rise.value:.1f} nats, {share:.0%}"
        if row:
            ax.text(left - 1.5, row, text, ha="right", va="center")
        else:
            ax.text(rise.value / 2, row, text, ha="center", va="center", color="white")
        left += rise.value
    ax.axvline(left, color=style.BLACK, lw=1, ls=":", label="_the whole saving")
    ax.set_yticks(range(3), steps)
    ax.set(xlabel="log prior mass gained over guessing, in nats", ylim=(2.5, -0.5))
    return fig


show(
    draw_split(),
    "split-of-the-saving",
    alt="Three bars laid end to end make up the network's gain over guessing. The first, for the similarity of pixels, is by far the longest. "
    "Those for the convolutions and for finite width are short.",
    caption=f"""**Most of the prior's advantage needs no convolutions.** The log probability that random weights label 100 MNIST digits correctly, above that of guessing.
    The steps lead to an infinitely wide dense network, then to an infinitely wide convolutional one, and then to the real network, CNN1. Stored runs on {made["count"]} training sets, with bars of two standard errors.""",
    opening=True,
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(
    f"""
    A kernel explains nearly all of it. The network is $e^{{{saving[100]:.0f}}}$ times likelier than guessing to label 100 digits correctly. Of that exponent, {shares[100][0]:.0%} comes from a kernel
    of the raw pixels, {shares[100][1]:.0%} from the convolutions, and {shares[100][2]:.0%} from the network's finite width.
    """,
    opening=True,
)
table(
    ["*m*", "log *Z*(*D*), guessing", "+ pixels", "+ convolutions", "+ finite width"],
    [
        [f"{m}", f"−{-ladder[m][0].mean():.1f}", *(plus_minus(r, 1) for r in rises[m])]
        for m in sizes
    ],
)
say(rf"""
At $m=100$ CNN1 saves {saving[100]:.0f} nats, and **the pixel kernel alone gives {shares[100][0]:.0%} of that.** Digits of one class overlap, so a prior that gives similar images similar answers soon learns them.
The step that we call "convolutions" adds the whole trunk, with its pooling and its two further ReLUs, and we have not separated these.

At $m=30$ there is hardly any saving to split, and the trunk even does harm. Its strongly correlated scores expect few different answers, so ten classes surprise it. At $m=300$ the pixel kernel
gives {shares[300][0]:.0%}. The Gibbs risks at $m=100$ fall in the same order: {gibbs_risks[100][0]:.3f} for the pixel kernel, {gibbs_risks[100][1]:.3f} for CNN1's kernel, and {gibbs_risks[100][2]:.3f} for CNN1.
""")

# %%
misses = {m: ladder[m][-1] - ladder[m][:-1] for m in sizes}  # (kernel, set)
relative = np.abs(misses[100].mean(1) / ladder[100][-1].mean())
correlations = np.corrcoef(ladder[100])[-1]


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_pairs():
    fig, axes = plt.subplots(1, len(sizes), figsize=(7.0, 2.9))
    for ax, m in zip(axes, sizes, strict=True):
        ends = [ladder[m][1:].min() - 2, ladder[m][1:].max() + 2]
        ax.plot(ends, ends, color=style.BLACK, lw=1, label="_equality")
        for values, colour, marker, name in [
            (ladder[m][1], style.GREEN, "^", "pixel kernel"),
            (ladder[m][2], style.ORANGE, "o", "CNN1's kernel"),
        ]:
            look = {"color": colour, "mfc": colour if sound[m] else "white", "ms": 5}
            ax.plot(ladder[m][3], values, marker, label=name, **look)
        ax.set(xlabel="CNN1", ylabel="kernel", title=f"$m={m}$", aspect="equal")
        ax.locator_params(nbins=3)
    fig.legend(
        *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2
    )
    return fig


show(
    draw_pairs(),
    "set-by-set",
    alt="In three panels, the log mass of the version space under two kernels follows CNN1's from one training set to the next. "
    "CNN1's kernel lies near the line of equality. The pixel kernel lies above it for 30 examples, and below it for 100 and 300.",
    caption=r"""**Both kernels know which training sets are hard, but only CNN1's has the right level.** Each point is $\log Z(D)$ for one training set. The line is equality,
    and open symbols are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
At $m=100$, CNN1's $\log Z(D)$ has a correlation over training sets of {correlations[2]:.2f} with its kernel's, but also of {correlations[1]:.2f} with the pixel kernel's. So the correlation says little about the architecture.
The level says more: CNN1's kernel misses it by {relative[2]:.1%}, the pixel kernel by {relative[1]:.1%}, and guessing by {relative[0]:.0%}.
""")
claim(
    "book",
    "CNN1's version spaces, against three kernels",
    says=r"At $m=100$ CNN1's kernel gives its $\log Z(D)$ within 3%, and its Gibbs risk within 0.03. The pixel kernel and guessing miss that $\log Z(D)$.",
    found=f"The three miss it by {relative[2]:.1%}, {relative[1]:.1%} and {relative[0]:.0%}. Of CNN1's saving over guessing, {shares[100][0]:.0%} is the pixel kernel's.",
    verdict="passed",
    value=[
        *relative,
        abs(gibbs_risks[100][2] - gibbs_risks[100][1]),
        all(rise.trusted for rise in rises[100]),
    ],
    within=([0.03, 0.03, 0, 0, 1], [np.inf, np.inf, 0.03, 0.03, 1]),
    stored=True,
    at="rb-set-by-set",
)

# %% [markdown]
# ## The entropy, from the kernel
#
# [The paper](../book/references.md#belcher) says that a risk entropy is hard to compute from first principles. A kernel comes close to that. We sample its [Boltzmann distribution](boltzmann-risk.ipynb#eq-1), the prior times $e^{-\beta R}$,
# on the digits that scored CNN1, and cool it as far.


# %%
def boltzmann(beta_max, chains, steps, seed, device, **world):
    inner, y = inner_kernel(**world)
    generator = torch.Generator().manual_seed(seed)
    betas = beta_max * np.linspace(0, 1, steps) ** 2
    errors = cool(through_relu(inner), one_hot(y), betas, chains, generator, device)
    return {"betas": betas[::4], "errors": errors[:, ::4].astype(np.int16)}


settings = {"beta_max": scored["beta_max"], "chains": 4, "steps": 4 * length(1500) + 1}
settings |= world | common
cooled = runs.arrays("boltzmann", boltzmann, data="MNIST", **settings)
settings["copies"] = 0
cooled_pixels = runs.arrays("boltzmann-pixels", boltzmann, data="MNIST", **settings)

# %% [markdown]
# Each chain's cooling, and its heating, gives one risk at each $\beta$, and their integral is $-\log Z(\beta)$. [Reweighting](boltzmann-risk.ipynb#eq-5) turns those risks into prior masses, which we add up in the bins of CNN1's curve.

# %%
curve = stored_result("mnist-entropy", "cnn1")
centres = curve.bin_centres


def entropy_of(risks, betas):
    log_z = -integrate.cumulative_trapezoid(risks, betas, initial=0)
    levels, counts = np.unique(risks, return_counts=True)
    masses = counts / np.exp(-np.outer(levels, betas) - log_z).sum(1)
    bins = np.digitize(levels, curve.bin_edges)
    binned = np.bincount(bins, masses, len(centres) + 2)[1:-1]
    return np.log(np.where(binned > 0, binned, np.nan) / np.diff(curve.bin_edges))


legs = [  # as (chain, bin, direction)
    np.apply_along_axis(entropy_of, 1, run["errors"] / n, run["betas"]).T
    for run in (cooled, cooled_pixels)
]
finite, wide, flat = curve.entropy(centres), *map(two_way, legs)
excess, pixel_excess = (
    rb.Estimate(
        finite.value - s.value,
        np.hypot(finite.stderr, s.stderr),
        finite.trusted & s.trusted,
    )
    for s in (wide, flat)
)
deepest = np.flatnonzero(excess.trusted & pixel_excess.trusted)[0]
too_rare = [e.value[deepest] / -finite.value[deepest] for e in (excess, pixel_excess)]


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_entropies():
    fig, (left, right) = plt.subplots(1, 2, figsize=(7.0, 3.4))
    band(left, centres, finite, style.BLUE, "CNN1")
    band(left, centres, wide, style.ORANGE, "CNN1's kernel")
    band(left, centres, flat, style.GREEN, "pixel kernel")
    left.set(xlabel="risk $r$", ylabel="entropy $s(r)$", xlim=(0.1, 1))
    left.set_title("How rare each risk is")
    left.legend(loc="lower right")
    right.axhline(0, color=style.GREY, lw=0.8)
    band(right, centres, excess, style.ORANGE, "CNN1's kernel")
    band(right, centres, pixel_excess, style.GREEN, "pixel kernel")
    right.set(xlabel="risk $r$", ylabel="CNN1 − kernel, in nats", xlim=(0.1, 1))
    right.set_title("What each kernel misses")
    right.legend(loc="upper right")
    return fig


show(
    draw_entropies(),
    "two-entropies",
    alt="The risk entropies of CNN1 and of two kernels nearly coincide at high risks, and part at low ones. "
    "There CNN1's is highest, and the pixel kernel's is lowest.",
    caption=f"""**A kernel gives most of a real network's risk entropy.** Stored runs on {n:,} MNIST digits. Nothing is fitted. Bands are two
    standard errors, and open circles are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
The lowest risk at which we trust all three curves is {centres[deepest]:.3f}. There CNN1 has $s={finite.value[deepest]:.0f}$. **Its kernel misses that by {too_rare[0]:.0%}, and the pixel kernel by {too_rare[1]:.0%}.** Their lags are {lag(legs[0][:, deepest]):.0f} and {lag(legs[1][:, deepest]):.0f} nats.
So the pixels are enough for poor classifiers, and the convolutions matter more as the risk falls.
We still had to sample, but CNN1's kernel took {runs.provenance("boltzmann").cpu_seconds / 60:.0f} CPU minutes, where CNN1 took {stored_provenance()["mnist-entropy", "cnn1"].cpu_seconds / 60:.0f}.
""")
claim(
    "paper",
    "§6, the entropy from first principles",
    says="For many problems of interest it is difficult to compute the risk entropy *ab initio*.",
    found=f"For CNN1 it can be approximated by sampling a Gaussian process, whose kernel needs no labels. At a risk of {centres[deepest]:.3f} that gives "
    f"$s={wide.value[deepest]:.0f}$, against ${finite.value[deepest]:.0f}$ for the real network. A kernel with no convolutions gives ${flat.value[deepest]:.0f}$.",
    verdict="answered",
    value=[centres[deepest], *np.abs(too_rare)],
    within=([0, 0, 0.15], [0.3, 0.15, np.inf]),
    stored=True,
    at="rb-two-entropies",
)

# %% [markdown]
# ## What finite width adds
#
# A finite network is a Gaussian process too, once its hidden layers are given. So it is a *mixture* of Gaussian processes, with the random kernel $K_N$ of equation (3). Write $\ell$ for the $\log Z(D)$ of one such kernel. The network's
# own $Z(D)$ is the prior mean of $e^\ell$, and a draw from its version space picks a kernel with a weight proportional to $e^\ell$. The data thus favour the hidden layers that suit them. This is *feature learning*,
# and an infinite network has none, since it has only one kernel to choose from.
#
# For a control, *freeze* the hidden layers at a draw from the prior. A frozen network has, on average, the log mass $\mathbb E\,\ell$. If $\ell$ is roughly normal, then
#
# $$\log Z(D)=\log\mathbb E\,e^\ell\approx\mathbb E\,\ell+\tfrac12\operatorname{Var}\ell. \tag{7}$$
#
# So finite width does two things. It makes the kernel noisy, which shifts $\mathbb E\,\ell$ from its limit. And it offers a choice, which gains the second term. The kernel is a mean of $N$ terms, so its variance goes as
# $1/N$. To second order in the kernel's noise, both effects are proportional to that variance. They should vanish as $1/N$, or as $1/B$ for the trunk.
#
# We test one layer at a time, and keep the other infinite. For the dense layer, the sampler either moves the hidden units or leaves them frozen.


# %%
def dense_sweep(width, m, count, steps, seed, device, **world):
    inner, y = inner_kernel(**world)
    generator, found = torch.Generator().manual_seed(seed), {}
    for name, chains, sweeps in [("learning", 2, steps), ("frozen", 12, steps // 2)]:
        sets = [training_set(m, len(y), i // chains) for i in range(chains * count)]
        problem = *restrict(inner, y, sets), width
        log_z = finite_log_mass(*problem, name == "frozen", sweeps, generator, device)
        found[name] = log_z.T.reshape(count, chains, 2)
    return found


cases = [{"width": width, "seed": seed + width} for width in (64, 128, 256, 512)]
settings = {"m": 30, "count": 10, "steps": length(3000), **world, **common}
dense = runs.arrays("dense", dense_sweep, data="MNIST", cases=cases, **settings)

# %% [markdown]
# For the trunk we use equation (7) directly. We draw many trunks, average their inner kernels in groups of $B$, and find $\ell$ for each group. The mean of all the trunks stands for the limit.
# Two chains on each kernel tell us how much of the variance of $\ell$ is only their own noise, and we subtract that.


# %%
def trunk_sweep(m, index, pool, steps, n, source, split_seed, seed, device):
    [(x, y)] = mnist(n, source=source, seed=split_seed)
    chosen = training_set(m, n, index).unique()
    singles = torch.stack(list(trunk_kernels(x[chosen], pool, seed)))
    generator = torch.Generator().manual_seed(seed)
    groups = {f"of{b}": singles.unflatten(0, (-1, b)).mean(1) for b in (1, 2, 4)}
    groups["all"] = singles.mean(0).expand(8, -1, -1)
    found, labels = {}, one_hot(y[chosen])
    for name, inner in groups.items():
        kernels = through_relu(inner).repeat_interleave(2, dim=0)
        log_z = log_mass(kernels, labels, len(kernels), steps, generator, device)
        found[name] = log_z.T.reshape(-1, 2, 2)  # (kernel, chain, direction)
    return found


cases = [{"index": i, "seed": seed + 100 + i} for i in range(10)]
settings = {key: world[key] for key in ("n", "source", "split_seed")} | common
settings |= {"m": 100, "pool": 32, "steps": length(600)}
trunk = runs.arrays("trunk", trunk_sweep, data="MNIST", cases=cases, **settings)


# %%
def true_variance(values):
    """The variance between the rows of (..., row, chain), less the chains' noise."""
    noise = values.var(-1, ddof=1).mean(-1) / values.shape[-1]
    return values.mean(-1).var(-1, ddof=1) - noise


def effects(frozen, learning, *behind):
    """Means over training sets, trusted if all the runs behind them are."""
    trusted = all(
        two_way(run.reshape(len(run), -1, 2).mean(1)).trusted for run in behind
    )
    parts = {"frozen": frozen, "learning": learning, "gain": learning - frozen}
    return {key: rb.Estimate(*mean_with_error(parts[key]), trusted) for key in parts}


by_width, by_copies = {}, {}
for i, case in enumerate(runs.provenance("dense").settings["cases"]):
    both = dense["frozen"][i], dense["learning"][i]
    shifts = (run.mean((1, 2)) - limit[30].mean(1) for run in both)
    by_width[case["width"]] = effects(*shifts, *both)
for copies in (1, 2, 4):
    run = trunk[f"of{copies}"]
    shift = run.mean((1, 2, 3)) - trunk["all"].mean((1, 2, 3))
    gain = true_variance(run.mean(3)) / 2
    by_copies[copies] = effects(shift, shift + gain, run, trunk["all"])

scaled_gains = [
    {
        size: (size * e["gain"].value, size * e["gain"].stderr)
        for size, e in sweep.items()
    }
    for sweep in (by_width, by_copies)
]


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_widths():
    fig, axes = plt.subplots(1, 2, figsize=(7.0, 3.5))
    panels = [
        (by_width, 128, 30, "Dense layer", "width $N$"),
        (by_copies, 1, 100, "Trunk", "copies $B$"),
    ]
    for ax, (sweep, actual, m, title, name) in zip(axes, panels, strict=True):
        inverse = 1 / np.array(list(sweep))
        ax.axhline(0, color=style.BLACK, lw=0.8)
        for key, colour, marker in [
            ("learning", style.GREEN, "o"),
            ("frozen", style.PURPLE, "^"),
        ]:
            estimates = [e[key] for e in sweep.values()]
            dots(ax, inverse, estimates, key, color=colour, marker=marker, ls="")
            up, error = np.transpose([(e.value, e.stderr) for e in estimates])
            weights = inverse / error**2
            slope, ends = (
                weights @ up / (weights @ inverse),
                np.array([0, inverse.max()]),
            )
            ax.plot(ends, slope * ends, color=colour, lw=1, label=f"_{key}, fit")
        whole, beside = gaps[m], 1 / actual + 0.05 * inverse.max()
        ax.errorbar(
            beside,
            whole.value,
            2 * whole.stderr,
            fmt="s",
            color=style.BLUE,
            label="CNN1",
        )
        ax.set_xticks([0, *inverse], ["∞", *sweep])
        ax.set(xlabel=f"{name}, on a scale of its inverse", title=f"{title}, $m={m}$")
        ax.set_ylabel(r"$\log Z(D)$, less its limit")
    axes[0].legend(loc="lower left")
    return fig


show(
    draw_widths(),
    "width-sweeps",
    alt="Against the inverse width, a frozen dense layer loses log mass in proportion, and a learning one stays near "
    "the limit. A frozen trunk stays near the limit, and a learning one gains, reaching about CNN1's value at one copy.",
    caption="""**Feature learning offsets the dense layer's noise, and gives a net gain in the trunk.** Stored runs on ten MNIST training sets. Infinite width is at the left of each
    panel, and the lines are fits through that point. The trunk's learning points come from equation (7). The squares are the whole of CNN1, in which both
    layers are finite. Bars are two standard errors.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
The gain from feature learning is the height of the learning points above the frozen ones. Within its errors, it falls as $1/N$ and as $1/B$. But the two layers behave differently.

**In the dense layer the two effects cancel.** With CNN1's 128 units, freezing shifts $\log Z(D)$ by {plus_minus(by_width[128]["frozen"], 1)} nats, and learning brings that back to {plus_minus(by_width[128]["learning"], 1)}.

**In the trunk, learning wins.** One frozen trunk shifts $\log Z(D)$ by {plus_minus(by_copies[1]["frozen"], 1)} nats. But trunks differ, with a standard deviation of {(2 * by_copies[1]["gain"].value) ** 0.5:.1f} nats, and the choice among
them raises the shift to {plus_minus(by_copies[1]["learning"], 1)}. The whole of CNN1 has {plus_minus(gaps[100], 1)}. So feature learning in the convolutions is of the right size to be the last step of the saving.

That is short of a full account. We swept the dense layer only at $m=30$, because its moves need many more units than digits. The trunk's runs are short, with a lag of
{lag(trunk["of1"]):.1f} nats, against {lag(trunk["all"]):.1f} for the limit that we subtract. And our main kernel averages only {made["copies"]} trunks, which leaves it an error of about
{(2 * by_copies[1]["gain"].value / made["copies"]) ** 0.5:.1f} nats.
""")
claim(
    "book",
    "Feature learning, against the width",
    says="What a network gains over its frozen copy is positive. Four times the width gives a quarter of the gain, and not the same gain.",
    found=f"In the dense layer it is {plus_minus(by_width[128]['gain'], 1)} nats with 128 units, and {plus_minus(by_width[512]['gain'], 1)} with 512. "
    f"In the trunk it is {plus_minus(by_copies[1]['gain'], 1)} for one copy, and {plus_minus(by_copies[4]['gain'], 1)} for four.",
    verdict="passed",
    value=[
        [
            scaled[size][0] / scaled[size][1],
            *(
                (scaled[size][0] - scaled[4 * size][0] / k)
                / np.hypot(scaled[size][1], scaled[4 * size][1] / k)
                for k in (
                    1,
                    4,
                )  # against a gain that falls as 1/size, and a constant one
            ),
        ]
        for scaled, size in zip(scaled_gains, (128, 1), strict=True)
    ],
    within=([3, -3, 3], [np.inf, 3, np.inf]),
    stored=True,
    at="rb-width-sweeps",
)

# %% [markdown]
# ## More training sets, and larger ones
#
# The kernel is cheap, so it can go where CNN1's runs cannot. We give it two hundred training sets of each small size, and a few large ones. A large set holds many repeats, so we count its different digits, and measure the
# risk on the digits that it lacks.

# %%
many = {}
for m, batch, steps in [(10, 50, 400), (30, 50, 800), (100, 25, 1200)]:
    cases = [{"first": i, "seed": seed + 1 + i} for i in range(0, 200, batch)]
    settings = {"m": m, "count": batch, "steps": length(steps), **world, **common}
    run = runs.arrays(f"m{m}", gibbs, data="MNIST", cases=cases, **settings)
    many[m] = {key: np.concatenate(batches) for key, batches in run.items()}

gibbs_runs = many | {300: {key: values[-1] for key, values in paired.items()}}
for m in (1000, 3000):
    cases = [{"first": i, "seed": seed + i} for i in range(3)]
    settings = {"m": m, "count": 1, "steps": length(3000), **world, **common}
    run = runs.arrays(f"m{m}", gibbs, data="MNIST", cases=cases, **settings)
    gibbs_runs[m] = {key: np.concatenate(batches) for key, batches in run.items()}

distinct, unseen, mass = {}, {}, {}
for m, run in gibbs_runs.items():
    distinct[m], mass[m] = run["distinct"].mean(), two_way(run["log_z"].mean(1))
    unseen[m] = two_way(run["errors"].mean((1, 3)) / (n - run["distinct"])[:, None])


# %% tags=["hide-input"] jupyter={"source_hidden": true}
def draw_learning_curve():
    fig, ax = plt.subplots(figsize=(5.4, 3.6))
    finite = {
        m: rb.Estimate(*mean_with_error(real[m]["unseen"]), sound[m]) for m in real
    }
    for risks, colour, marker, size, name in [
        (unseen, style.ORANGE, "o", 6, "CNN1's kernel"),
        (finite, style.BLUE, "s", 4, "CNN1"),
    ]:
        across = np.array([distinct[m] for m in risks])
        look = {"color": colour, "ms": size, "lw": 1.2}
        dots(ax, across, risks.values(), name, marker=marker, **look)
    ax.set(xscale="log", xlabel="different training digits", ylim=(0, 0.9))
    ax.set_ylabel("Gibbs risk on unseen digits")
    ax.set_xticks([10, 30, 100, 300, 1000], [10, 30, 100, 300, 1000])
    ax.legend(loc="upper right")
    return fig


show(
    draw_learning_curve(),
    "wide-learning-curve",
    alt="The Gibbs risk of the infinite network falls from above 0.8 at ten digits to below 0.2 at fifteen "
    "hundred. CNN1's curve lies just below it, and stops at about three hundred.",
    caption="""**A random classifier that fits keeps improving.** Stored runs of Gibbs learning on MNIST. Bars are two standard errors over
    training sets, and open symbols are not trusted.""",
)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
With {distinct[3000]:,.0f} different digits, a random classifier that fits gets {1 - unseen[3000].value:.0%} of the others right, and the curve is still falling. The mean surprise in equation (5) has fallen
from {-mass[10].value / distinct[10]:.1f} nats for each different digit to {-mass[3000].value / distinct[3000]:.1f}. The last two points rest on only {len(gibbs_runs[3000]["distinct"])} training sets each.
""")

# %% [markdown]
# The many small sets answer a question of the paper's. The [training ratio](gibbs-learning.ipynb#how-many-survive-the-data) $p(r\mid D)$ is the share of the classifiers of risk $r$ that fit $D$. Can the variance $\sigma^2(r)$ of its logarithm, over training sets, be measured
# for a complex model? Let $P(r\mid D)$ be the density of the risk in the version space. The mass that both fits and has risk $r$ is $Z(D)\,P(r\mid D)$, and it is also $e^{s(r)}\,p(r\mid D)$. So
#
# $$\log p(r\mid D)=\log Z(D)+\log P(r\mid D)-s(r). \tag{8}$$
#
# We take $P(r\mid D)$ to be normal, and $r$ to be the Gibbs risk. Each chain makes its own estimate, so we can again subtract their noise. By the paper's
# [log-normal formula](gibbs-learning.ipynb#eq-7), the mean of equation (8) should fall short of $m\log(1-r)$ by $\sigma^2/2$, and we test that too.


# %%
def log_joint(log_z, risks, r):
    """log p(r|D) + s(r) as (set, chain), from risks as (set, chain, draw)."""
    means = risks.mean(2)
    between = means.var(1, ddof=1).mean()
    variance = between + risks.var(2).mean()
    squares = (r - means) ** 2 - between
    return log_z - squares / (2 * variance) - np.log(2 * np.pi * variance) / 2


def variance_and_interval(values):
    noise = values.var(1, ddof=1) / values.shape[1]
    return true_variance(values), *variance_interval(values.mean(1), noise, rng)


# %%
sigma2, of_cnn1, shortfall, reached = {}, {}, {}, np.isfinite(wide.value)
for m, run in many.items():
    draws = run["log_z"].mean(2), run["errors"].reshape(len(run["errors"]), 2, -1) / n
    r = draws[1].mean()
    joint = log_joint(*draws, r)
    sigma2[m], mean = variance_and_interval(joint), mean_with_error(joint.mean(1))
    s, error, trusted = (
        np.interp(r, centres[reached], each[reached])
        for each in (wide.value, wide.stderr, wide.trusted)
    )
    value, error = m * np.log1p(-r) - mean.value + s, np.hypot(mean.stderr, error)
    shortfall[m] = rb.Estimate(value, error, trusted == 1 and mass[m].trusted)
    draws = real[m]["by_chain"].mean(1), real[m]["risks"]
    of_cnn1[m] = variance_and_interval(log_joint(*draws, draws[1].mean()))
over = [2 * shortfall[m].value / sigma2[m][0] for m in many]

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["*m*", "Shortfall, kernel", "*σ*², kernel (95%)", "*σ*², CNN1 (95%)"],
    [
        [
            f"{m}",
            plus_minus(shortfall[m], 1),
            *(
                "{:.1f} ({:.1f} to {:.1f})".format(*each[m]) + doubt
                for each, doubt in [
                    (sigma2, " (not trusted)" * (not mass[m].trusted)),
                    (of_cnn1, " (not trusted)" * (not sound[m])),
                ]
            ),
        ]
        for m in many
    ],
)
say(rf"""
So the variance can be measured, and the shortfall is {min(over):.1f} to {max(over):.1f} times $\sigma^2/2$: the formula has the right size, but is not exact.
CNN1 has fewer sets and wider intervals, and [a later chapter](training-ratio.ipynb#summary) asks what its variance means for learning.
""")
claim(
    "paper",
    r"§6, $\sigma^2$ at infinite width",
    says=r"It is not known whether $\sigma^2(r)$ can be estimated for complex models.",
    found=rf"For CNN1's infinite-width limit, {len(many[100]['distinct'])} training sets of 100 digits give "
    + "{:.0f}, with a 95% interval from {:.0f} to {:.0f}.".format(*sigma2[100]),
    verdict="answered",
    # Each interval spans less than a factor of two, and comes from trusted runs.
    value=[[2 * low / high, mass[m].trusted] for m, (_, low, high) in sigma2.items()],
    within=(1, np.inf),
    stored=True,
    at="more-training-sets-and-larger-ones",
)

# %% [markdown]
# ## Limits, and other work
#
# - **This is one network, on an easy problem.** Where the pixels say less about the labels, convolutions and feature learning should matter more.
# - **It concerns random weights, and not training.** A wide network trained by gradient descent follows another kernel.
# - **The limit is a choice.** We set whole trunks side by side. Adding channels to each convolution need not give quite the same kernel.
# - **CNN1's trunk moves slowly.** If it lags in both the forward and the reverse run, CNN1's masses are too low, and finite width adds more than we find.
#
# The limit itself is well known. [Neal (1996)](../book/references.md#neal1996) found it for one hidden layer, and [Lee and others (2018)](../book/references.md#lee2018) for many.
# [Novak and others (2019)](../book/references.md#novak2019) treat convolutions, and estimate kernels by drawing random networks, as we do. [Aitchison (2020)](../book/references.md#aitchison2020) argues that finite networks
# can beat their limits because their kernels can adapt. [Valle-Pérez and others (2019)](../book/references.md#valleperez2019) use the Gaussian process to approximate $Z(D)$, for two classes.
#
# ## Checks of the run
#
# **The kernel.** For a given trunk, equation (4) is the exact mean of equation (3) at any width. So in CNN1 itself, the mean squared difference between two digits' scores should be $K(x,x)+K(x',x')-2K(x,x')$.


# %%
def mean_square(kernel):
    return (kernel.diagonal()[:, None] + kernel.diagonal() - 2 * kernel).mean().item()


features, observed = scores(prior_draw(cnn1()[:6], generator), x), []
head = cnn1()[6:]
for _ in range(48):
    f = scores(prior_draw(head, generator), features)
    observed.append(((f[:, None] - f) ** 2).mean().item())
ratios = np.array(observed) / mean_square(through_relu(inner_of(features)))
without_relu = np.mean(observed) / mean_square(inner_of(features))
allowed = margin_of_error(stats.sem(ratios), len(ratios))

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
Over {len(ratios)} random heads it is {plus_minus(mean_with_error(ratios), 2)} times that. Had we left out the ReLU, the ratio would be {without_relu:.2f}.
""")
claim(
    "book",
    "The kernel of CNN1, live",
    says="The arc-cosine kernel gives the mean squared difference between two digits' scores, and a kernel with no ReLU does not.",
    found=f"In random networks it is {plus_minus(mean_with_error(ratios), 2)} times the first prediction, and {without_relu:.2f} times the second.",
    verdict="passed",
    value=np.abs([ratios.mean() - 1, without_relu - 1]) / allowed,
    within=([0, 1], [1, np.inf]),
    at="checks-of-the-run",
)

# %% [markdown]
# <a id="two-exact-answers"></a>**Two exact answers.** Take two classes, and $m$ examples whose scores all have correlation 1/2. The difference between the two classes' scores is then $z_i-z_0$, where $z_0,\dots,z_m$ are independent standard normals.
# All orders of the $z$ are equally likely. So the number $k$ of examples that go to the first class is uniform on $0,\dots,m$, and any $k$ are as likely as any others. Hence, for $k$ labels of the first class and for labels that are all alike,
#
# $$\frac1{Z(D)}=(m+1)\binom mk,\qquad Z(\beta)=\frac1{m+1}\sum_{j=0}^me^{-\beta j/m}. \tag{9}$$

# %%
kernel, halves = (1 + torch.eye(30).double()) / 2, one_hot(torch.arange(30) % 2, 2)
by_slack = log_mass(kernel, halves, 100, length(400), generator, device)

betas, alike = (
    7 * np.linspace(0, 1, length(120)) ** 2,
    one_hot(torch.zeros(30).long(), 2),
)
errors = cool(kernel, alike, betas, 100, generator, device)
by_cooling = -integrate.trapezoid(errors / 30, betas, axis=1)

tested = np.array([by_slack, by_cooling])  # (test, direction, chain)
exact = np.log(
    [1 / (31 * special.comb(30, 15)), np.exp(-7 * np.arange(31) / 30).mean()]
)
uncorrelated = 30 * np.log([1 / 2, (1 + np.exp(-7 / 30)) / 2])  # for a control

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["*m* = 30", "Forward", "Reverse", "Exact", "If uncorrelated"],
    [
        [name, *(plus_minus(mean_with_error(leg), 2) for leg in legs)]
        + [f"−{-truth[test]:.2f}" for truth in (exact, uncorrelated)]
        for test, (name, legs) in enumerate(
            zip(["log *Z*(*D*), *k* = 15", "log *Z*(*β* = 7)"], tested, strict=True)
        )
    ],
)
claim(
    "book",
    "The Gaussian-process sampler, live",
    says="On equally correlated examples, the forward and reverse runs bracket the exact mass of a version space and the exact partition function, within their errors.",
    found=f"They give {by_slack.mean():.2f} and {by_cooling.mean():.2f}, against {exact[0]:.2f} and {exact[1]:.2f}.".replace(
        "-", "−"
    ),
    verdict="passed",
    value=[
        (tested.mean(2) - exact[:, None])
        * [1, -1]
        / margin_of_error(stats.sem(tested, axis=2), 100),
        tested.mean(2) - exact[:, None],
        np.abs(uncorrelated - exact)[:, None] * [1, 1],  # which must miss
    ],
    within=([[[-np.inf]], [[-1]], [[1]]], [[[1]], [[1]], [[np.inf]]]),
    at="two-exact-answers",
)

# %% [markdown]
# **One kernel, two samplers.** Could the gap between CNN1 and its kernel lie between the two programs? If $K=LL^\top$, then a linear model whose features are the rows of $L$ has just that kernel, so the library can sample it too.


# %%
def by_library(m, index, effort, seed, device, **world):
    inner, y = inner_kernel(**world)
    chosen = training_set(m, len(y), index).unique()
    features = torch.linalg.cholesky(through_relu(inner[chosen][:, chosen])).float()
    model = torch.nn.Sequential(torch.nn.Linear(len(chosen), 10, bias=False))
    landscape = rb.NetworkLandscape(model, features, y[chosen], device=device)
    space = rb.version_space(landscape, seed=seed, effort=effort, chains=4)
    return {"by_chain": space.by_chain, "trusted": space.log_mass.trusted}


cases = [{"index": i, "seed": seed + i} for i in range(10)]
settings = {"m": 100, "effort": 1.5 * effort, **world, **common}
library = runs.arrays("library", by_library, data="MNIST", cases=cases, **settings)
by_them = library["by_chain"].mean(2)
between_programs = mean_with_error((by_them - limit[100]).mean(1))

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
On the sets of 100 digits, the library's $\log Z(D)$ less the other sampler's is {plus_minus(between_programs, 1)} nats. The test is not sharp, but it points to the networks as the source of their gap of {plus_minus(gaps[100], 1)}.
""")
claim(
    "book",
    "Two samplers on one Gaussian process",
    says=r"On one kernel, the two samplers' $\log Z(D)$ agree within their errors, and within half the gap between CNN1 and that kernel.",
    found=f"At $m=100$ they differ by {plus_minus(between_programs, 1)} nats in {-limit[100].mean():.0f}.",
    verdict="passed",
    value=between_programs.value,
    expected=0,
    tolerance=min(3 * between_programs.stderr, gaps[100].value / 2),
    stored=True,
    at="checks-of-the-run",
)

# %% [markdown]
# **Moving hidden units.** With ten equally correlated examples and 32 hidden units, we can count the random networks that fit.


# %%
def count_networks(m, width, chains, steps, seed, device):
    generator = torch.Generator().manual_seed(seed)
    inner, labels = (1 + torch.eye(m).double()) / 2, one_hot(torch.arange(m) % 2, 2)
    fits = 0
    for _ in range(100):
        inputs = last_inputs(prior_values(inner, (10_000, width), generator))
        f = torch.randn(10_000, 2, width + 1, generator=generator) @ inputs
        fits += (margin(f, labels) > 0).all(2).sum()
    problem = inner.expand(chains, m, m), labels, width
    return {"fits": fits, "tried": 100 * 10_000} | {
        name: finite_log_mass(*problem, name == "frozen", steps, generator, device)
        for name in ("learning", "frozen")
    }


settings = {"m": 10, "width": 32, "chains": 60, "steps": length(600), **common}
data = "ten equally correlated examples"
counted = runs.arrays("counted", count_networks, data=data, **settings)
guessed, guessing_error = (
    np.log(counted["fits"] / counted["tried"]),
    counted["fits"] ** -0.5,
)
learnt, unlearnt = two_way(counted["learning"].T), two_way(counted["frozen"].T)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
Counting gives $\log Z(D)={guessed:.2f}\pm{guessing_error:.2f}$. The chains give {plus_minus(learnt, 2)}, and with frozen units {plus_minus(unlearnt, 2)}.
""")
claim(
    "book",
    "The sampler at finite width",
    says="With moving hidden units it agrees with counting. The value for frozen ones would miss.",
    found=rf"$\log Z(D)$ is {plus_minus(learnt, 2)} and {plus_minus(unlearnt, 2)}, against −{-guessed:.2f} ± {guessing_error:.2f}.",
    verdict="passed",
    value=np.abs([learnt.value - guessed, unlearnt.value - guessed])
    / np.hypot(learnt.stderr, guessing_error),
    within=([0, 4], [4, np.inf]),
    stored=True,
    at="checks-of-the-run",
)

# %% [markdown]
# <a id="a-small-live-check"></a>**Live against stored.** We repeat a short stored run on the built-in digits, with other random numbers.

# %%
small = {"n": 100, "source": "builtin", "split_seed": 0, "copies": 8, "trunk_seed": 0}
small |= {"m": 30, "first": 0, "count": 8, "steps": length(300), **common}
cases = [{"seed": seed + 1 + i} for i in range(4)]
digits = runs.arrays("digits", gibbs, data="the built-in digits", cases=cases, **small)
now = gibbs(**small)

live = now["log_z"].mean(), now["errors"].mean() / small["n"]
then = digits["log_z"].mean(3), digits["errors"].mean((3, 4)) / small["n"]
then = np.moveaxis(then, 2, 1).reshape(2, small["count"], -1)  # (quantity, set, chain)
repeats, sets = then.shape[2], then.shape[1]
scatter = np.sqrt(then.var(2, ddof=1).mean(1) * (1 / 2 + 1 / repeats) / sets)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
It gives a mean $\log Z(D)$ of ${live[0]:.1f}$ and a Gibbs risk of {live[1]:.3f}, against ${then[0].mean():.1f}$ and {then[1].mean():.3f} stored. Chance alone would make them differ by about {scatter[0]:.1f} and {scatter[1]:.3f}.
""")
claim(
    "book",
    "Gibbs learning at infinite width, live",
    says="A live run agrees with stored runs on the same training sets.",
    found=rf"The mean $\log Z(D)$ is ${live[0]:.1f}$ live, and ${then[0].mean():.1f}$ stored.",
    verdict="passed",
    value=live,
    expected=then.mean((1, 2)),
    tolerance=margin_of_error(scatter, sets * (repeats - 1)),
    at="a-small-live-check",
)

# %% [markdown]
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(rf"""
- At infinite width a random network's scores are a Gaussian process, and the architecture enters only through its kernel.
- On 100 digits CNN1's prior saves {saving[100]:.0f} nats over guessing: {shares[100][0]:.0%} from the pixels' similarity, {shares[100][1]:.0%} from the convolutions and {shares[100][2]:.0%} from finite width.
- The convolutions matter more at low risks. At a risk of {centres[deepest]:.3f}, CNN1's kernel misses its entropy by {too_rare[0]:.0%}, and the pixel kernel by {too_rare[1]:.0%}.
- A finite network can choose among kernels. That is feature learning, and its gain falls in inverse proportion to the width.
""")

# %% [markdown]
# ## Exercises
#
# **1. A kernel that knows nothing.** Check our baseline: does `log_mass` give $-m\log10$ for the identity kernel? What is its Gibbs risk on unseen digits?

# %% [markdown] tags=["solution"]
# It does. An unseen digit's scores are independent of the training set, so the risk stays at 0.9. This machine can fit any labels, and learns nothing from them.

# %% tags=["solution"]
labels = one_hot(torch.arange(30) % 10)
found = log_mass(torch.eye(30).double(), labels, 16, length(1600), generator, device)
print(f"log Z(D): {plus_minus(two_way(found.T), 1)}; exact −{30 * np.log(10):.1f}")

# %% [markdown]
# **2. Depth.** Put more infinitely wide ReLU layers on top of the first. What happens to the correlation between two digits? What does that suggest for the risk entropy of a very deep network, under this prior?

# %% [markdown] tags=["solution"]
# Each layer applies equation (4) to the kernel of the one below. Without biases, a correlation $\cos\theta$ becomes $\cos\theta+(\sin\theta-\theta\cos\theta)/\pi$, which is larger unless $\theta=0$. So all correlations
# creep towards 1. A very deep random network nearly always gives every digit the same answer. Its risk entropy then has a sharp peak near 0.9, and any classifier that tells the digits apart is rarer.

# %% tags=["solution"]
deep = torch.tensor([[1.0, 0.5], [0.5, 1.0]]).double()
for layers in range(31):
    if layers in (0, 1, 3, 10, 30):
        print(f"Correlation after {layers:2} layers: {deep[0, 1] / deep[0, 0]:.3f}")
    deep = through_relu(deep)

# %% [markdown]
# **3. Surprise and risk.** Use equation (5) to show that the mean cost of one more example is at least $-\log(1-\bar R)$, where $\bar R$ is the Gibbs risk before it. Check this between our training sets' sizes.

# %% [markdown] tags=["solution"]
# The ratio in equation (5) is the chance that a Gibbs draw gets the new example right, so its mean is $1-\bar R$. The logarithm is concave, so the mean of minus its logarithm is at least $-\log(1-\bar R)$, by Jensen's inequality.
# The risk falls as examples are added, so between two sizes we may use the risk at the larger. A prior that pays little for each label must therefore have a low risk.

# %% tags=["solution"]
for few, more in itertools.pairwise(gibbs_runs):
    cost = (mass[few].value - mass[more].value) / (more - few)
    least = -np.log1p(-gibbs_runs[more]["errors"].mean() / n)
    print(f"m = {few:4} to {more:4}: {cost:.2f} nats an example, at least {least:.2f}")
