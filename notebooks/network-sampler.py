# ---
# jupyter:
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # How the network sampler moves
#
# To measure a network's risk entropy, a Markov chain must move a million weights. A random walk needs tiny steps, each of which costs a pass over
# the data, and a count of errors has no gradient to follow. **How can a chain take long steps, and still sample exactly the right distribution?**

# %% tags=["parameters"]
n_scored = 250  # digits on which the risk is measured
seed = 0  # of the random numbers
device = "auto"  # for the convolutions: "cpu", "cuda", "mps" or "auto"

# %% tags=["ranges", "hide-input"] jupyter={"source_hidden": true}
from riskbook_lib.publishing import check_parameters

check_parameters(globals(), "10 <= n_scored <= 2000", "0 <= seed < 2**63")

# %%
import matplotlib.pyplot as plt
import numpy as np
import torch

from riskbook_lib import style
from riskbook_lib.networks.architectures import cnn1
from riskbook_lib.networks.data import mnist
from riskbook_lib.networks.fitting import prior_draw, scores
from riskbook_lib.publishing import claim, say, show, table
from riskbook_lib.sampling.devices import resolve_device

style.use()
generator = torch.Generator().manual_seed(seed)
model = cnn1().to(resolve_device(device))
[(digits, labels)] = mnist(n_scored, seed=seed)

# %% [markdown]
# ## The distribution to sample
#
# Divide each weight by its prior standard deviation, and call the result $z$. These *whitened* weights have a standard normal prior, so the
# [Boltzmann distribution](boltzmann-risk.ipynb#eq-1) is
#
# $$P_\beta(z)\propto\exp\left(-\tfrac12|z|^2-\beta R(z)\right), \tag{1}$$
#
# where the risk $R$ is the share of $n$ scored digits that the network gets wrong. A move is *exact* if chains that have this distribution before it still have it afterwards.
#
# Our example is [CNN1](mnist-entropy.ipynb#the-network-and-its-prior). Its *head* is its two dense layers, and its *trunk* is the convolutions beneath them. We draw one network from the prior, and
# move the prior's standard deviations onto each dense layer's inputs, so that the layer's weights are whitened.


# %%
def normal(*shape):
    return torch.randn(shape, generator=generator)


def scaled(inputs):
    """A dense layer's inputs, with a constant one for the bias, times the prior's scales."""
    count, fan_in = inputs.shape
    return torch.cat([(2 / fan_in) ** 0.5 * inputs, torch.full((count, 1), 0.1)], 1)


features = scaled(scores(prior_draw(model[:6], generator), digits))
dense = normal(128, features.shape[1])
hidden = scaled((features @ dense.T).relu())


def answers(z, hidden=hidden):
    """Of last layers z, which are (chains, 10, 129)."""
    return (z @ hidden.T).max(dim=1).indices


def risk(z, labels):
    return (answers(z) != labels).float().mean(1)


# %% [markdown]
# ## The moves
#
# Four ideas make the sampler. We write the first two from scratch for the last layer alone, and then bring in the layers below.
#
# ### Keep the prior by construction
#
# Pair $z$ with a fresh standard normal *momentum* $v$, and rotate the pair through an angle $\psi$, the step size:
#
# $$\begin{aligned}
# z'&=z\cos\psi+v\sin\psi,\\
# v'&=v\cos\psi-z\sin\psi.
# \end{aligned} \tag{2}$$
#
# A standard normal looks the same after any rotation. So this step preserves the prior, however many weights there are, and the
# [Metropolis test](boltzmann-risk.ipynb#eq-3) needs only the change in risk. It is the *preconditioned Crank–Nicolson* (pCN) proposal
# ([Cotter and colleagues, 2013](../book/references.md#cotter2013)).


# %%
def rotate(z, v, angle):
    cos, sin = np.cos(angle), np.sin(angle)
    return cos * z + sin * v, cos * v - sin * z


def metropolis(old, new, log_ratio):
    accept = torch.rand(len(old), generator=generator).log() < log_ratio
    return torch.where(accept[:, None, None], new, old)


def pcn(z, labels, beta, angle):
    new, _ = rotate(z, normal(*z.shape), angle)
    return metropolis(z, new, beta * (risk(z, labels) - risk(new, labels)))


# %% [markdown]
# ### Follow a surrogate gradient, and test on the true risk
#
# A pCN step ignores the data, so most long steps raise the risk and are rejected. A gradient would help, but a count of errors has
# none. Write $b=\beta/n$ for the cost of one error. Each digit multiplies $e^{-\beta R}$ by 1 if it is right and
# by $e^{-b}$ if it is wrong, and our smooth *surrogate* for $\beta R$ blends the two:
#
# $$U(z)=-\sum_{i=1}^n\log\left(e^{-b}+(1-e^{-b})\,q_i\right). \tag{3}$$
#
# Here $q_i$ is the softmax probability of the right label, after dividing the scores by a temperature $\tau$ of the surrogate's own. As $\tau\to0$, each $q_i$
# becomes 1 or 0, and $U$ becomes $\beta R$. A larger $\tau$ allows longer steps, but follows the risk less closely.


# %%
def surrogate(z, labels, beta, tau=0.25):
    shares, floor = (z @ hidden.T / tau).softmax(dim=1), np.exp(-beta / n_scored)
    right = shares.gather(1, labels.expand(len(z), -1)[:, None])[:, 0]
    return -torch.log(floor + (1 - floor) * right).sum(1)


def surrogate_gradient(z, labels, beta):
    z = z.detach().requires_grad_()
    return torch.autograd.grad(surrogate(z, labels, beta).sum(), z)[0]


# %% [markdown]
# Now keep the momentum from one rotation to the next, and between rotations *kick* it downhill: $v\to v-\psi\,\nabla U(z)$. A kick and a rotation make one
# *leapfrog step*, and several steps a *trajectory*, which begins and ends with half a kick. This is *split Hamiltonian Monte Carlo* (HMC), so called because the motion is split into
# a part for the prior, which is solved exactly, and a part for the data ([Shahbaba and colleagues, 2014](../book/references.md#shahbaba2014)).
#
# Why may we follow the wrong function? The pair $(z,v)$ should have a density proportional to $e^{-H}$, with the energy
#
# $$H=\beta R(z)+\tfrac12|z|^2+\tfrac12|v|^2. \tag{4}$$
#
# Two facts hold for any $U$. A trajectory is *reversible*: flip the momentum at its end, and it retraces its steps. And it *preserves volume* in the space of $(z,v)$, because a rotation does, and a kick only shifts $v$
# by a function of $z$. So a trajectory and a flip exchange small regions of equal volume in pairs. Accept the exchange with probability $\min(1,e^{H-H'})$, and the flow in either direction is proportional
# to $\min(e^{-H},e^{-H'})$. That is detailed balance.
#
# Rotations leave $|z|^2+|v|^2$ alone, so that sum changes only in the kicks. Call the total rise in $|v|^2/2$ that they cause the *work* $W$. The probability of acceptance is then
#
# $$\min\left(1,\ e^{-\beta\,[R(z')-R(z)]-W}\right). \tag{5}$$
#
# **The surrogate only proposes, and the true risk decides.** A poor surrogate costs time, and adds no bias.


# %%
def trajectory(z, labels, beta, angle=0.15, steps=10):
    """Its end, and the work of its kicks."""
    v, work = normal(*z.shape), 0
    for step in range(steps + 1):
        if step:
            z, v = rotate(z, v, angle)
        kick = angle if 0 < step < steps else angle / 2
        before, v = v, v - kick * surrogate_gradient(z, labels, beta)
        work += (v**2 - before**2).sum((1, 2)) / 2
    return z, work


def hmc(z, labels, beta):
    new, work = trajectory(z, labels, beta)
    return metropolis(z, new, beta * (risk(z, labels) - risk(new, labels)) - work)


# %% [markdown]
# To compare the two moves, we start sixteen chains from the prior, and give each move 300 rotations.

# %%
beta, starts = 0.6 * n_scored, normal(16, 10, 129)


def trace(move, moves, **options):
    z, risks = starts, []
    for _ in range(moves + 1):
        risks.append(risk(z, labels).mean().item())
        z = move(z, labels, beta, **options)
    return np.linspace(0, 300, moves + 1), risks


by_pcn = {angle: trace(pcn, 300, angle=angle) for angle in (0.1, 0.3, 0.9)}
by_hmc = trace(hmc, 30)

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, ax = plt.subplots(figsize=(5.6, 3.2))
for (angle, path), line in zip(by_pcn.items(), [":", "-", "--"], strict=True):
    ax.plot(*path, line, color=style.ORANGE, label=rf"pCN, $\psi={angle}$")
ax.plot(*by_hmc, color=style.BLUE, label="HMC")
ax.set(xlabel="rotations", ylabel="mean risk of the chains")
ax.legend(loc="upper right", ncols=2, columnspacing=1)
show(
    fig,
    "steering",
    alt="The mean risk of HMC chains falls sooner than that of pCN chains with any of "
    "three step sizes.",
    caption=rf"""**The surrogate gradient speeds the descent.** Chains on the last layer alone,
    at $\beta={beta:g}$. Both kinds have the same equilibrium. A leapfrog step also needs a
    gradient, so the gain in time is smaller than it looks here.""",
)

# %% [markdown]
# ### Move only what the data can see
#
# The trunk costs nearly all the arithmetic, but holds few of the weights. While it stays still we can cache its outputs, the *features*, as a matrix $X$ with a row for each digit.

# %% tags=["hide-input"] jupyter={"source_hidden": true}
fig, (parts, head, trunk) = plt.subplots(1, 3, figsize=(7.0, 3.4))
for ax, title in [
    (parts, "The network"),
    (head, "A head move"),
    (trunk, "A trunk move"),
]:
    ax.set(title=title, xlim=(-1.15, 1.35), ylim=(-1.65, 1.6), aspect="equal")
    ax.axis("off")


def arrow(ax, start, end, colour, bend=0.0, shrink=4):
    look = {"arrowstyle": "-|>", "color": colour, "lw": 1.6}
    look |= {"shrinkA": shrink, "shrinkB": shrink}
    ax.annotate(
        "", end, start, arrowprops=look | {"connectionstyle": f"arc3,rad={bend}"}
    )


def write(ax, x, y, text, colour=style.BLACK, **look):
    ax.text(x, y, text, color=colour, size=10, ha="center", va="center", **look)


for y, title, layers, colour in [
    (-0.8, "convolutions", model[:6], style.ORANGE),
    (0.1, "dense layer", model[6], style.SKY),
    (0.85, "last layer", model[8], style.SKY),
]:
    box = plt.Rectangle((-0.8, y - 0.26), 1.75, 0.52, color=colour, alpha=0.4, lw=0)
    parts.add_patch(box)
    count = sum(w.numel() for w in layers.parameters())
    write(parts, 0.075, y, f"{title}\n{count:,} weights")
for start, end in [(-1.35, -1.06), (-0.54, -0.16), (0.36, 0.59), (1.11, 1.36)]:
    arrow(parts, (0.075, start), (0.075, end), style.GREY, shrink=0)
for x, y, text in [
    (0.075, -1.48, "digits"),
    (0.55, -0.35, "cached"),
    (0.075, 1.47, "scores"),
]:
    write(parts, x, y, text)
write(parts, -0.98, -0.8, "trunk", rotation=90)
write(parts, -0.98, 0.48, "head", rotation=90)


def plane(ax, turn):
    """The prior's circle, and the stripe of low risk. Returns the turned axes."""
    seen = np.array([np.cos(turn), np.sin(turn)])
    unseen = np.array([-seen[1], seen[0]])
    corners = [(0.42, -0.85), (0.78, -0.85), (0.78, 0.85), (0.42, 0.85)]
    stripe = [a * seen + b * unseen for a, b in corners]
    ax.add_patch(plt.Polygon(stripe, color=style.GREEN, alpha=0.25, lw=0))
    ax.add_patch(plt.Circle((0, 0), 0.95, color=style.GREY, alpha=0.12, lw=0))
    arrow(ax, -1.05 * seen, 1.25 * seen, style.BLACK, shrink=0)
    return seen, unseen


def mark(ax, point, foot, face):
    ax.plot(*np.transpose([point, foot]), ":", color=style.GREY, lw=1.2)
    ax.plot(*point, "o", ms=7, color=style.BLUE, mfc=face)


seen, unseen = plane(head, 0)
arrow(head, -1.05 * unseen, 1.2 * unseen, style.GREY, shrink=0)
start, end = np.array([-0.4, 0.55]), np.array([0.6, 0.55])
mark(head, start, start[0] * seen, "white")
mark(head, end, end[0] * seen, style.BLUE)
arrow(head, start, end, style.BLUE)
write(head, 0, 1.35, "remainder")
write(head, 1.1, -0.3, "seen,\n$\\xi$")
write(head, 0.6, -0.6, "low\nrisk")
write(head, -0.45, -0.45, "prior")
write(head, 0.1, -1.4, "HMC moves $\\xi$, and\nholds the remainder")

arrow(trunk, (-1.05, 0), (1.25, 0), style.GREY, shrink=0)
seen, unseen = plane(trunk, 2.0)
turned = end[0] * seen + end[1] * unseen
mark(trunk, end, (end[0], 0), "white")
mark(trunk, turned, end[0] * seen, style.BLUE)
arrow(trunk, end, turned, style.BLUE, bend=0.5)
arrow(trunk, (1.1, 0.03), 1.1 * seen, style.ORANGE, bend=0.6)
write(trunk, 0.8, -0.18, "old trunk")
write(trunk, -0.55, 1.35, "new trunk")
write(trunk, 0.1, -1.4, "The weights turn with\nthe basis, keeping $\\xi$")
show(
    fig,
    "network-moves",
    alt="A stack of layers, divided into a trunk and a head. In the plane of one unit's weights, a head "
    "move slides a point along the direction that the digits see, into a stripe of low risk. A trunk "
    "move turns that direction and its stripe, and the point turns with them.",
    caption=r"""**The two moves of a network.** The planes sketch the weights of one unit in the dense layer, before a move (open dot) and after it (filled dot).
    The digits see only some of their coordinates, $\xi$, so the region of low risk is a stripe. A new trunk turns the stripe, and we turn the weights with it. The prior is round, so turning
    does not change it.""",
    opening=True,
)

# %% [markdown]
# The first dense layer holds 98% of the weights. One of its units, with weights $z$, receives the inputs $h=Xz$. These are $n$ numbers, so at most $n$ of the unit's 9,217 directions affect the risk.
# Let the columns of $Q$ be an orthonormal basis of those directions. Then
#
# $$z=Q\xi+z_\perp,\qquad h=XQ\,\xi. \tag{6}$$
#
# The *coordinates* $\xi=Q^\top z$ are standard normal under the prior, and independent of the *remainder* $z_\perp$. So a *head move* is a trajectory in $\xi$ and the last layer alone, as in the middle of
# [the diagram](#rb-network-moves), and equation (5) is its test.
#
# Many bases would do, and we want one that means the same under every trunk. Take the kernel $G=XX^\top$ of one trunk from the prior. Its eigenvectors, in order of decreasing eigenvalue, are the rows of a matrix $P$, which we fix for the whole run.
# For any trunk, let the columns of $Q$ be the rows of $PX$, made orthonormal by the Gram–Schmidt process. In terms of a Cholesky factor $L$,
#
# $$LL^\top=PGP^\top,\qquad Q^\top=L^{-1}PX. \tag{7}$$
#
# As in principal component analysis, the digits vary most along the first directions. These *strong* directions, 64 of them for CNN1, need many short steps. The *weak* ones after them change the scores so slowly that they can take long steps.
# The library keeps only a few hundred directions, and adds more as $\beta^2/n$ grows. The rest join the remainder, where they still count in the risk, and the trunk move, below, refreshes them.


# %%
def basis_of(features, patterns):
    """Equation (7): the transpose of Q."""
    sums = patterns @ features.double()
    root = torch.linalg.cholesky(sums @ sums.T)
    return torch.linalg.solve_triangular(root, sums, upper=False).float()


def patterns_of(features):
    """P, with the strongest pattern first."""
    return torch.linalg.eigh((features @ features.T).double())[1].flip(1).T


# %% [markdown]
# ### Turn the head with the trunk
#
# A new trunk sends each digit along a new direction. If the dense weights stayed as they were, that would scramble all that the head has found. But put equation (7) into equation (6), and use $P^\top P=I$:
#
# $$h=GP^\top L^{-\top}\xi=P^\top L\,\xi. \tag{8}$$
#
# At fixed $\xi$, the head sees the trunk only through $L$, which depends only on the kernel $G$. Each entry of $G$ is a sum over thousands of features, so
# [it differs little between trunks](infinite-width.ipynb#from-weights-to-a-kernel). A *trunk move* therefore keeps $\xi$, and turns the dense weights to the new basis.
#
# That must be done without disturbing the prior. Draw standard normal noise $\eta$, and *swap* it with the coordinates:
#
# $$(z,\eta)\ \to\ \big(z+Q(\eta-Q^\top z),\ Q^\top z\big). \tag{9}$$
#
# A swap only exchanges some axes with others, so it preserves the joint prior of $z$ and $\eta$, and it is its own inverse. Now $\xi$ is held aside, and $z$ knows nothing of the data. We give $z$ and the trunk a pCN step each, and
# swap $\xi$ back in along the new basis. The same three steps lead from the new state to the old one, so the test again needs only the change in risk.


# %%
def swap(z, held, basis):
    """Equation (9), for each unit."""
    coordinates = z @ basis.T
    return z + (held - coordinates) @ basis, coordinates


def carry(z, old_basis, new_basis, angle):
    z, coordinates = swap(z, normal(len(z), len(old_basis)), old_basis)
    z, _ = rotate(z, normal(*z.shape), angle)
    return swap(z, coordinates, new_basis)[0]


# %% [markdown]
# How much does this help? We rotate a trunk through larger and larger angles, up to the right angle that redraws it, and count the answers that change.


# %%
def changed_answers(angles, patterns):
    """As (angle, way): with the dense weights left alone, and with them turned."""
    trunk, noise, moved = (prior_draw(model[:6], generator) for _ in range(3))
    old = scaled(scores(trunk, digits))
    z, last, basis = normal(*dense.shape), normal(64, 10, 129), basis_of(old, patterns)
    before, shares = answers(last, scaled((old @ z.T).relu())), []
    for angle in angles:
        pairs = zip(trunk.named_parameters(), noise.parameters(), strict=True)
        moved.load_state_dict({name: rotate(w, v, angle)[0] for (name, w), v in pairs})
        new = scaled(scores(moved, digits))
        for weights in z, carry(z, basis, basis_of(new, patterns), angle):
            after = answers(last, scaled((new @ weights.T).relu()))
            shares.append((after != before).float().mean().item())
    return np.reshape(shares, (-1, 2))


angles, patterns = np.pi / 2 * np.array([1 / 9, 1 / 3, 1]), patterns_of(features)
changed = np.mean([changed_answers(angles, patterns) for _ in range(3)], axis=0)

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(
    f"""
    It rotates the weights in ways that preserve the prior, steers by a smooth stand-in for the risk, and accepts or rejects on the true risk. When the convolutions change, it turns the dense layer to match.
    Wholly new convolutions then change {changed[-1, 1]:.0%} of a random network's answers, where they would otherwise change {changed[-1, 0]:.0%}.
    """,
    opening=True,
)
table(
    ["Trunk's angle", "Changed, head left alone", "Changed, head turned"],
    [
        [f"{np.degrees(angle):.0f}°", *(f"{share:.0%}" for share in row)]
        for angle, row in zip(angles, changed, strict=True)
    ],
)
claim(
    "book",
    "Turning the head with the trunk, live",
    says="A new trunk changes under half as many of a random CNN1's answers if the dense layer keeps its coordinates as if it keeps its weights.",
    found=f"It changes {changed[-1, 1]:.0%} of them, against {changed[-1, 0]:.0%}.",
    verdict="passed",
    value=changed[-1, 1] / changed[-1, 0],
    within=(0, 0.5),
    at="turn-the-head-with-the-trunk",
)

# %% [markdown]
# Cold chains cannot afford even that many changes, so the library adds three aids.
#
# - **The bridge** lets the head adjust before the test. It is a trajectory in the strong directions and the last layer, during which $h$ fades linearly from the old trunk's value to the new one's. The move back meets
#   the same blends in the opposite order, so the trajectory is still reversible.
# - **The guide** steers the trunk. Some trunks suit the task much better than others, and one number predicts most of the difference. It is the *separation*: the logarithm of the share of the features' variance that lies between
#   classes. The trunk's pCN step becomes a leapfrog step whose kicks raise the separation. Their strength is fitted to what earlier proposals gained, so it stays near zero if the separation predicts nothing.
#   To save time, the kicks follow the gradient on a random batch of digits. Stretching all the features leaves the separation unchanged, so we weight the batch's digits to make that true of the batch too, which removes much of its noise.
# - **Windows** average out the surrogate's error. The gap between $U$ and $\beta R$ changes by chance at every step, and would refuse most bridges even if the trunk stayed as it was. So we extend the trajectory, and take a *window* of eight points at each end.
#   The test compares the two windows' sums of $e^{-H}$, and if it passes, we pick a point of the new window in proportion to its $e^{-H}$ ([Neal, 1994](../book/references.md#neal1994)).
#
# The bridge and the guide are made of rotations and kicks, so both stay exact if their work is added to $W$. Windows are exact if the starting point is given a random place in its own window, since the move back then meets the same two windows with the same chance.
#
# ### One sweep
#
# <a id="layerwise-sweep"></a>
#
# > **Algorithm: one sweep of CNN1**
# >
# > 1. **Propose a trunk,** by one guided leapfrog step. Compute its features for all $n$ digits, and the new basis.
# > 2. **Turn the dense layer:** swap, take a pCN step, and swap back along the new basis.
# > 3. **Bridge** from a window under the old features to one under the new.
# > 4. **Test** steps 1 to 3 together on those windows, and undo them if they fail.
# > 5. **Move the head,** with the features cached: one trajectory in the weak directions, then six in the strong ones and the last layer. Test each by equation (5), and do all that twice.
#
# Step sizes, $\tau$ and the guide's strength adapt during the *burn-in* at each temperature, whose risks are discarded, and between temperatures. They never change while samples are kept, since a move that depends on the chain's own past need not be exact.
# The trunk has only a few trials at each temperature, too few to follow the cooling. So its step is also scaled by $1/\beta$, because a change of trunk costs about $\beta$ times its effect on the risk.
#
# ## Other networks, and other distributions
#
# These moves serve most models that end in dense layers, whatever their trunk. A smooth loss is its own surrogate. [The manual](../book/manual/samplers.md) covers the others, which get pCN or HMC on all their weights. There HMC fits its axes, steps and length to the chains.
# Three kinds of problem need a variation of the layer-by-layer moves.
#
# **Many examples.** Beyond about two thousand, $P$ covers only some evenly spaced ones, so that the cost grows in proportion to $n$. Repeated examples would make $G$ singular. So each unit gets
# extra weights that no input feeds, and each direction leans slightly on one of them. Neither device changes the risk.
#
# **A wide head.** If the first dense layer is very wide, a step through it is costly, and the layers above have enough weights to follow a change by themselves. The frequent trajectories and the bridge then move only those layers.
#
# **A small trunk.** The data hold a small trunk so tightly that it needs the surrogate's own gradient. Where a pass through the model is cheap, we add a *joint move*, one trajectory through all the weights. It holds still the dense weights along the features' mean,
# which balance the classes too finely to allow long steps. An orthogonal reflection puts that direction on a fixed axis for every trunk, and so preserves the prior. For a count of errors on many examples, the head first passes through ever softer surrogates, and afterwards back. The
# sequence reads the same in reverse, so one test covers the work of it all.
#
# Nothing in equation (5) relies on the form of $e^{-\beta R}$, so any other factor can take its place. The [annealed risk](learning-curves.ipynb#the-annealed-risk-sampled-directly) uses $(1-R)^m$. To draw networks that fit a whole training set,
# `rb.version_space` uses the [product of the labels' softmax probabilities](training-ratio.ipynb#thermodynamic-integration), and sharpens the softmax until every chain fits. Its steps adapt as it goes and its chains lag a little, so its draws are close to exact, and not exact.
#
# An exact move can still be slow, and the trunk is the slow part. The head adapts so quickly that the risk can hide a trunk that lags. So the library also [checks](mnist-entropy.ipynb#what-trusted-means) that cooling and heating reach the same separation.
# Their agreement means most if they come from opposite sides. Training fits the head long before it improves a large trunk, so heating begins by climbing the separation until it is above the cooled chains'.
#
# ## Sampling a Gaussian process
#
# An [infinitely wide network](infinite-width.ipynb#from-weights-to-a-kernel) has no weights to move. Each class's scores on the $n$ digits form a normal vector $f$, with mean zero and covariance $K$. That chapter's set-up holds a second sampler, which moves
# the scores themselves. It shares no moves with the first, so each checks the other.
#
# ### Make the digits independent
#
# The risk treats each digit by itself, and only the prior ties the digits together. We cut those ties with an *auxiliary variable* ([Martens and Sutskever, 2010](../book/references.md#martens2010)). Choose a diagonal matrix $V$ so small
# that $V^{-1}-K^{-1}$ is positive definite, and factorise that difference as $AA^\top$. Let $u$ be $A^\top f$ plus standard normal noise. This leaves the distribution of $f$ as it was.
# But in the exponent of the joint density, the terms that couple two digits cancel:
#
# $$
# \begin{aligned}
# &f^\top K^{-1}f+|u-A^\top f|^2 \\
# &\qquad=f^\top V^{-1}f-2f^\top Au+|u|^2.
# \end{aligned}
# \tag{10}
# $$
#
# So, given $u$, **the scores are independent**, with means $\bar f=VAu$ and variances $V_{ii}$. We can move every digit at once, and accept or reject each by itself.
#
# Drawing $u$ and $f$ afresh in turn would make a slow random walk. Instead we reflect each in its conditional mean, which is called *over-relaxation* ([Adler, 1981](../book/references.md#adler1981)):
#
# $$u\to2A^\top f-u,\qquad f\to2\bar f-f. \tag{11}$$
#
# Successive reflections keep going the same way, as a trajectory does. Each is its own inverse and preserves the prior, so a digit's Metropolis test needs only the change in its error, which costs $\beta/n$.
# Reflections alone would never change the prior density, so every so often we do draw afresh.
#
# They are also slow to cross the leading eigenvectors of $K$, which raise a class's scores on many digits together. At small $\beta$ we add plain Metropolis steps along the first ten. These shift $u$ too, so that $u-A^\top f$ stays fixed and drops out of the test.
#
# ### The mass of a version space
#
# We also want $Z(D)$, the prior mass of the scores that get a training set $D$ right. Let $f_i$ now be the score of digit $i$'s label, and $c_i$ the highest of its other scores. Allow a *slack* $t$, and let $Z_t$ be the prior mass on which
#
# $$f_i>c_i-t\quad\text{for every }i. \tag{12}$$
#
# Then $Z_\infty=1$ and $Z_0=Z(D)$. Chains sample this region by rejecting any reflection that would leave it. Raising $t$ a little admits the mass that lies just beyond each boundary. So $d\log Z_t/dt$ is the sum, over the
# digits, of the density of $f_i$ at its boundary.
#
# We need not wait for chains to touch a boundary. Given $u$ and the other scores, $f_i$ is a normal variable truncated below at $c_i-t$. Its density there is the normal density, divided by the mass that remains:
#
# $$p_i=\frac{\varphi(\zeta_i)}{\sqrt{V_{ii}}\,\Phi(\zeta_i)},\qquad\zeta_i=\frac{\bar f_i-(c_i-t)}{\sqrt{V_{ii}}}. \tag{13}$$
#
# Here $\varphi$ and $\Phi$ are the standard normal density and distribution function. Average over the chains at each slack, and integrate:
#
# $$\log Z(D)=-\int_0^\infty\Big\langle\sum_ip_i\Big\rangle_t\,dt. \tag{14}$$
#
# This is [thermodynamic integration](boltzmann-risk.ipynb#thermodynamic-integration). The forward run lowers the slack, and any lag makes its $\log Z$ too low. We then go on to a negative slack and return, so that the reverse run starts from the other side and errs the other way.
#
# ### Unseen digits, and finite layers
#
# A chain holds only the scores $f_D$ of the training digits, and its risk needs the others too. Take a fresh draw $g$ from the prior, on all the digits, and correct it to match:
#
# $$f=g+K_{\cdot D}\,K_{DD}^{-1}\,(f_D-g_D). \tag{15}$$
#
# The subscripts pick out the training digits' rows and columns. This is an exact draw given $f_D$, because $g-K_{\cdot D}K_{DD}^{-1}g_D$ is uncorrelated with $g_D$ and so, being normal, independent of it. We have kept that part, and put $f_D$ in place of $g_D$.
#
# The same tools move a [dense layer of finite width](infinite-width.ipynb#what-finite-width-adds), whose units are Gaussian processes too. Given the units and the scores, draw the last layer's weights as in equation (15). With those fixed, reflect each digit's hidden units, unless that would break
# equation (12). Then forget the weights, and move the scores under their new kernel. [Problems with known answers](infinite-width.ipynb#checks-of-the-run) test all three uses of this sampler.
#
# ## Checks of the run
#
# Is our HMC really exact? We can test that without waiting for any chain to converge, by drawing the weights first and the labels afterwards. Draw $z$ from the prior. Give each digit the network's own answer as its label with relative probability 1, and each of the nine
# others with $e^{-b}$. The labels then have probability
#
# $$p(y\mid z)=\frac{e^{-\beta R(z)}}{(1+9e^{-b})^n}. \tag{16}$$
#
# The denominator does not depend on $z$. So by Bayes' rule, $z$ is already a perfect draw from equation (1) for these labels. Each digit is wrong independently, with probability $9e^{-b}/(1+9e^{-b})$, and an exact move must keep it so.
# For a control, we put the surrogate in place of $\beta R$ in the test.


# %%
def careless_hmc(z, labels, beta):
    new, work = trajectory(z, labels, beta)
    gain = surrogate(z, labels, beta) - surrogate(new, labels, beta)
    return metropolis(z, new, gain - work)


cost, first = 1.0, normal(256, 10, 129)
weights = torch.nn.functional.one_hot(answers(first), 10).mul(cost).exp()
drawn = torch.multinomial(weights.flatten(0, 1), 1, generator=generator)
drawn = drawn.view(len(first), n_scored)  # each chain has labels of its own
expected = 9 / (9 + np.exp(cost))
error = np.sqrt(expected * (1 - expected) / drawn.numel())

ends = {}
for name, move in {"True risk": hmc, "Surrogate": careless_hmc}.items():
    z = first
    for _ in range(16):
        z = move(z, drawn, cost * n_scored)
    ends[name] = (
        risk(z, drawn).mean().item(),
        (z != first)[:, 0, 0].float().mean().item(),
    )
(ours, moved), (careless, _) = ends.values()

# %% tags=["remove-input"] jupyter={"source_hidden": true}
table(
    ["Test on", "Mean risk", "Exact", "Chains that moved"],
    [
        [name, f"{mean:.3f} ± {error:.3f}", f"{expected:.3f}", f"{share:.0%}"]
        for name, (mean, share) in ends.items()
    ],
)
say(f"""
After sixteen trajectories at $b={cost:g}$, our chains are {abs(ours - expected) / error:.1f} standard errors from the exact risk, and the control's are {abs(careless - expected) / error:.0f}.
The library's own moves are held to [networks with exact answers](../book/manual/benchmarks.md#networks).
""")
claim(
    "book",
    "HMC with a surrogate gradient, live",
    says="A test on the true risk keeps the Boltzmann risk at its exact value, and a test on the surrogate does not.",
    found=f"The two give {ours:.3f} and {careless:.3f}, each ± {error:.3f}, against {expected:.3f}.",
    verdict="passed",
    # Chains that never moved would pass too.
    value=[abs(ours - expected) / error, abs(careless - expected) / error, moved],
    within=([0, 4, 0.5], [4, np.inf, 1]),
    at="checks-of-the-run",
)

# %% [markdown]
# ## Where we differ from the paper
#
# [The paper](../book/references.md#belcher) uses Metropolis steps, and does not give its proposal. Its Appendix E suggests two ways to go faster. One is to use [minibatches](minibatch-mcmc.ipynb#summary). The other is to move at right angles to the gradient,
# which should change the risk little. We use the gradient in HMC instead, and have not tried that.
#
# ## Summary

# %% tags=["remove-input"] jupyter={"source_hidden": true}
say(f"""
- Rotations of the whitened weights preserve the prior in any dimension.
- A trajectory may follow any smooth surrogate. It is reversible and preserves volume, so a test on the true risk makes it exact.
- The data see at most $n$ directions of a dense unit's weights, and a head move needs only those.
- A trunk move keeps the head's coordinates along them. A new trunk then changes {changed[-1, 1]:.0%} of the answers, and not {changed[-1, 0]:.0%}.
- For a Gaussian process, an auxiliary variable makes the digits independent, so that all can move at once.
""")
claim(
    "paper",
    "App. E, proposals orthogonal to the gradient",
    says="Moving at right angles to the gradient should propose weights with nearly the same risk.",
    found="We use the gradient in Hamiltonian Monte Carlo instead, which the paper likens to this.",
    verdict="not yet run",
    at="where-we-differ-from-the-paper",
)

# %% [markdown]
# ## Exercises
#
# **1. Why not a random walk?** At $\beta=0$, propose $z'=z+\psi v$ in $d$ dimensions, and test on the prior. How must $\psi$ shrink with $d$? What share of steps is accepted for CNN1's 1.2 million weights, with $\psi=0.01$?

# %% [markdown] tags=["solution"]
# The logarithm of the test's ratio is $-\psi\,z\cdot v-\psi^2|v|^2/2$. For large $d$ it is normal, with mean $-\psi^2d/2$ and variance $\psi^2d$. So $\psi$ must shrink as $1/\sqrt d$, and crossing the prior takes about $d$ steps.
# With $\psi=0.01$ next to nothing is accepted. A pCN step with $\psi=\pi/2$ crosses the prior at once, and is always accepted.

# %% tags=["solution"]
for d in (100, 10_000, 1_200_000):
    log_ratio = 0.01 * d**0.5 * normal(100_000) - 0.01**2 * d / 2
    print(f"d = {d:9,}: {log_ratio.clamp(max=0).exp().mean():.1%} accepted")

# %% [markdown]
# **2. How many directions matter?** Redraw the dense layer's weights, but keep their first $k$ coordinates. How many answers change? What must happen at $k=n$?

# %% [markdown] tags=["solution"]
# At $k=n$ only the remainder changes, and by equation (6) no answer does. Each of the first few directions matters far more than a later one, which is why they get most of the trajectories. But the weak ones are many, so they must move too.

# %% tags=["solution"]
basis, last = basis_of(features, patterns), normal(64, 10, 129)
for k in (0, 1, 8, min(64, n_scored), n_scored):
    redrawn, _ = swap(normal(*dense.shape), dense @ basis[:k].T, basis[:k])
    after = answers(last, scaled((features @ redrawn.T).relu()))
    print(f"k = {k:4}: {(after != answers(last)).float().mean():.0%} change")
