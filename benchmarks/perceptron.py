"""log Z(10,000) of the perceptron with p = 200 and Δ = 2, against blackjax's SMC."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import torch

import riskbook_lib as rb
from benchmarks import _timing
from benchmarks._exact_problems import perceptron_risk
from riskbook_lib.theory import unrealisable

P, DELTA, BETA = 200, 2, 10_000

Method = Callable[[int], float]  # from a seed to log Z


@dataclass(frozen=True)
class Tuning:
    particles: int
    moves: int
    steps: int
    step: float  # in standard deviations of the particles
    ess: float


TUNED = Tuning(particles=500, moves=2, steps=5, step=0.25, ess=0.9)
CAUTIOUS = Tuning(particles=500, moves=30, steps=10, step=0.15, ess=0.5)
CARD_PARTICLES = 5000, 50_000, 200_000  # a card is idle with a CPU's few


def ours(device: torch.device, effort: float, smooth: bool | None) -> Method:
    dtype = _timing.precision(device)
    landscape = rb.Landscape(
        perceptron_risk, P, smooth=smooth, device=device, dtype=dtype
    )
    return lambda seed: (
        rb.risk_entropy(landscape, BETA, seed=seed, effort=effort)
        .log_partition(BETA)
        .value
    )


def tempered_smc(tuning: Tuning) -> Method:
    """Adaptive tempered SMC with HMC, in jax's default float32, compiled once."""
    import blackjax
    import jax
    import jax.numpy as jnp

    def log_likelihood(w: jax.Array) -> jax.Array:
        cosine = w.sum() / (jnp.linalg.norm(w) * P**0.5)
        return -BETA * jax.scipy.special.erfc(DELTA * cosine / 2**0.5) / 2

    def sampler(particles: jax.Array) -> blackjax.base.SamplingAlgorithm:
        # By symmetry all coordinates share a variance, which spares it a noisy fit.
        variance = jnp.full(P, particles.var(0).mean())
        parameters = {
            "step_size": tuning.step,
            "inverse_mass_matrix": variance,
            "num_integration_steps": tuning.steps,
        }
        return blackjax.adaptive_tempered_smc(
            lambda w: -(w @ w) / 2,
            log_likelihood,
            blackjax.hmc.build_kernel(),
            blackjax.hmc.init,
            blackjax.smc.extend_params(parameters),
            blackjax.smc.resampling.systematic,
            tuning.ess,
            num_mcmc_steps=tuning.moves,
        )

    def stage(carried: tuple) -> tuple:
        state, key, log_z = carried
        key, used = jax.random.split(key)
        state, info = sampler(state.particles).step(used, state)
        return state, key, log_z + info.log_likelihood_increment

    def run(key: jax.Array) -> jax.Array:
        key, used = jax.random.split(key)
        particles = jax.random.normal(used, (tuning.particles, P))
        start = (sampler(particles).init(particles), key, 0.0)
        return jax.lax.while_loop(lambda c: c[0].tempering_param < 1, stage, start)[2]

    compiled = jax.jit(run).lower(jax.random.key(0)).compile()
    return lambda seed: float(compiled(jax.random.key(seed)))


@dataclass
class Entrant:
    name: str
    method: Method
    errors: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    @property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(np.square(self.errors))))

    @property
    def cost(self) -> float:
        return self.rms**2 * float(np.mean(self.seconds))

    def cells(self) -> list[str]:
        figures = np.mean(self.errors), self.rms, np.mean(self.seconds), self.cost
        return [self.name, str(len(self.errors)), *(f"{x:.3g}" for x in figures)]


def race(entrants: list[Entrant], seeds: range, device: torch.device) -> None:
    """They take turns, so that a change in the machine's load hits all alike."""
    exact = float(unrealisable.log_partition(BETA, P, DELTA))
    for seed in seeds:
        for entrant in entrants:
            began = _timing.clock(device)
            entrant.errors.append(entrant.method(seed) - exact)
            entrant.seconds.append(_timing.clock(device) - began)


def main() -> None:
    parser = _timing.options(__doc__, seeds=50)
    parser.add_argument("--no-peer", action="store_true", help="skip blackjax")
    parser.add_argument("--effort", default=1.0, type=float)
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    os.environ["RISKBOOK_PROGRESS"] = "0"
    device = options.device
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    print(_timing.hardware(device), f"Seeds {seeds[0]} to {seeds[-1]}.")
    own = Entrant("riskbook, defaults", ours(device, options.effort, smooth=None))
    plain = Entrant("riskbook, smooth=False", ours(device, options.effort, False))
    peers = []
    if options.no_peer or find_spec("blackjax") is None:
        print("No comparison: it needs `pip install blackjax`, and no --no-peer.")
    else:
        platform = "cuda" if device.type == "cuda" else "cpu"
        os.environ["JAX_PLATFORMS"] = platform
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # we share the card
        tunings = {"tuned": TUNED, "cautious": CAUTIOUS}
        if platform == "cuda":
            tunings = {f"{n:,}": replace(TUNED, particles=n) for n in CARD_PARTICLES}
        print(f"blackjax {version('blackjax')} on {platform}: {tunings}.")
        peers = [Entrant(f"blackjax, {k}", tempered_smc(v)) for k, v in tunings.items()]
    race([own, plain, *peers], seeds, device)
    _timing.print_table(
        ["", "runs", "mean error", "RMS error", "seconds", "squared error × seconds"],
        [entrant.cells() for entrant in (own, plain, *peers)],
    )
    seconds = np.mean(own.seconds)
    targets = [
        (
            "Within 0.2 nats RMS in 10 seconds, with the defaults",
            f"{own.rms:.2f} nats in {seconds:.1f} s",
            own.rms <= 0.2 and seconds <= 10,
        )
    ]
    lead = 10 if device.type == "cuda" else 3
    for peer in peers:
        ratio = peer.cost / own.cost
        measured = f"{ratio:.2f} times; {peer.cost / plain.cost:.2f} with smooth=False"
        aim = f"Squared error × time {lead} times lower than {peer.name}"
        targets.append((aim, measured, ratio >= lead))
    _timing.print_targets(targets)


if __name__ == "__main__":
    main()
