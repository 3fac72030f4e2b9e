"""The sampler that moves all the weights at once, on any risk."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from riskbook_lib.sampling.continuity import jumps_between
from riskbook_lib.sampling.devices import normal_like, uniform_like
from riskbook_lib.sampling.estimates import controls
from riskbook_lib.sampling.fast.path import REPLAY
from riskbook_lib.sampling.fast.replay import FEWEST_TO_REPLAY
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves import axes, modes, sweep
from riskbook_lib.sampling.moves.chains import (
    Chains,
    Choice,
    Move,
    Outcome,
    Records,
    Sampler,
)
from riskbook_lib.sampling.moves.frame import Frame
from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.moves.missed import implied_log_z
from riskbook_lib.sampling.moves.modes import Modes
from riskbook_lib.sampling.moves.shape import Shape
from riskbook_lib.sampling.moves.sweep import Tuning
from riskbook_lib.sampling.moves.trajectories import FOR_CURVES, FOR_DRAWS, Trajectories
from riskbook_lib.sampling.run.plan import Plan, Settings
from riskbook_lib.sampling.run.stages import Phase
from riskbook_lib.sampling.target import Target

_MOST_EVALUATIONS = 32  # of the risk between two records, if the moves are repeated
_FORGIVEN = 0.1  # the share of a gain in βR that warm-up lets pass
_MOST_DIM_TOGETHER = 2**19  # with more, chains take turns and share scratch memory
_BASIN_BURN_IN = 3  # more sweeps
_SEARCH_EVERY = 4.0  # the factor by which β grows between searches for modes
_LOOK_AHEAD = 16.0  # a search is so much colder, to know a mode before it has weight
_WIDER_SEARCH = 8  # times as many starts, on a landscape that has several modes
_MODE_KEYS = [f"mode_{name}" for name in Modes._fields]
_TURNED = {"mode_points", "mode_gradients", "mode_axes", "deepest"}
_LOOK_FOR_JUMPS_EVERY = 1.5  # the factor by which β grows meanwhile
_MOST_DIM_TO_SEARCH = {True: 512, False: 128}  # with a gradient, and without
_NEGLIGIBLE_TAIL = 1e-9  # of the prior, in which a NaN only forbids its weights


@dataclass(frozen=True)
class AllWeights(Sampler):
    name: str  # of the main move's kernel: "metropolis", "pcn" or "hmc"
    moves: tuple[Move, ...] = ()  # which follow each main move
    search_starts: int = 0  # for each chain, once several modes are known; 0 for none
    controls: bool = False  # whether to record control variates
    trajectories: Trajectories = FOR_CURVES
    matrices: axes.Shapes = ()  # the target's

    def memory(self, chains: int, dim: int, examples: int) -> float:
        fitted = axes.memory(self.matrices) if self.name == "hmc" else 0
        return super().memory(chains, dim, examples) + fitted

    def chains(
        self, target: Target, plan: Plan, count: int, generator: torch.Generator
    ) -> Chains:
        return AllWeightsChains(self, target, plan, count, generator)


def all_weights(target: Target, plan: Plan, settings: Settings) -> Iterator[Choice]:
    """The kernels that could run, best first, with any moves across barriers."""
    kernel, dim = settings.kernel, target.dim
    draws = min(len(plan.labels(0)), 256)
    gradient = kernel in ("auto", "hmc") and _has_gradient(target, draws)
    if kernel == "hmc" and not gradient:
        raise ValueError(
            'kernel="hmc" needs a risk with gradients, and this one has none. '
            'Use kernel="auto".'
        )
    fitting = FOR_DRAWS if settings.for_draws else FOR_CURVES
    sampler = AllWeights(kernel, trajectories=fitting, matrices=target.matrices)
    if kernel != "auto":
        yield Choice(sampler, plan, f'kernel="{kernel}" was asked for.')
        return
    extras = dim <= sweep.MOST_DIM_FOR_EXTRAS
    if extras and settings.best_known is not None:
        basin = torch.tensor(settings.best_known[None], device=target.device)
        # Resampling cannot fill a phase that has no chains. Only dilations can.
        burn_in = plan.burn_in + _BASIN_BURN_IN
        plan = replace(plan, burn_in=burn_in, basin_risk=float(target.risk(basin)))
    groups = len(plan.labels(plan.populations - 1)) // plan.group_size
    moves = sweep.barrier_moves(dim, groups, gradient, plan.basin_risk is not None)
    # Without hops a mode that the search misses is lost, so effort cannot thin it.
    hops = dim <= sweep.MOST_DIM_TO_HOP
    thinned = 1 if hops else min(math.sqrt(settings.effort), 1)
    # A network's heating starts from trained weights, which shows a missed basin.
    searches = extras or (dim <= _MOST_DIM_TO_SEARCH[gradient] and not target.trains)
    starts = searches * math.ceil(_WIDER_SEARCH / thinned)
    reason = f"The risk has {'a' if gradient else 'no'} gradient."
    for kernel in ("hmc", "pcn") if gradient else ("pcn",):
        own = replace(sampler, name=kernel, moves=tuple(moves), search_starts=starts)
        yield Choice(own, plan, reason)


def _has_gradient(target: Target, draws: int) -> bool:
    generator = torch.Generator(target.device).manual_seed(0)
    try:
        _, gradient = target.risk_and_gradient(target.prior_draws(draws, generator))
    except RuntimeError:  # torch's answer to a risk that leaves it for numpy
        return False
    return gradient is not None and bool(gradient.any())


class AllWeightsChains(Chains):
    """Chains on prior × exp(-βR), which fit their moves to each stage's samples.

    The prior looks the same along any axes, so the chains keep their positions along
    those that suit the target.
    """

    STATE = State

    def __init__(
        self,
        sampler: AllWeights,
        target: Target,
        plan: Plan,
        count: int,
        generator: torch.Generator,
    ) -> None:
        like = torch.empty(0, dtype=target.dtype, device=target.device)
        super().__init__(plan, count, generator, like)
        brief = plan.costly or plan.sweeps + plan.burn_in < FEWEST_TO_REPLAY
        self.path.rule_out(
            REPLAY, "a stage has too few moves to repay it" if brief else None
        )
        self._sampler, self._target = sampler, target
        self._hmc = sampler.name == "hmc"
        self._moves = [sweep.kernel_move(sampler.name, target.dim), *sampler.moves]
        self.steps = {
            m.name: replace(m.step) for m in [*self._moves, sweep.RESCALING] if m.step
        }
        fitting = sampler.trajectories
        if self._hmc:
            self.steps |= fitting.step_sizes(target.dim)
        self._frame = Frame(target, count * plan.sweeps, fitting.most_dense)
        self.tallies["repeats"] = np.array(1)  # of those moves, in a sweep
        if sampler.search_starts:
            self.tallies["searched"] = np.array(0.0)  # the β of the last search
        # The least distance from the prior's centre at which the risk was NaN or -inf.
        self._nearest_nan = like.new_full((), math.inf)
        self._pairs: list[Tensor] = []  # this stage's risks, before and after a sweep
        # The tuning of the stage under way, its samples, and any moves that it adds.
        self._stage: tuple[Tuning, Shape | None, list[Move]] | None = None

    def position(self) -> Tensor:
        return self._frame.whitened(self.state.position)

    def restart(self, position: Tensor) -> None:
        self.state = self._evaluate(self._frame.turned(position.expand(self.count, -1)))
        self.fitted.setdefault("widths", position.new_ones(self._target.dim))
        if self.plan.ceiling is None and not self.risks.isfinite().all():
            raise ValueError(
                "The risk is NaN or infinite for some weights. It must be finite "
                "wherever the prior reaches: clamp it, or restrict it with bounds=."
            )

    def load(self, saved: Mapping[str, np.ndarray]) -> None:
        super().load(saved)
        if "widths" not in self.fitted:
            raise KeyError("widths")
        self._frame.take_up(self.fitted)

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        beta = likelihood.beta
        if beta == 0:
            self.restart(self._target.prior_draws(self.count, self.generator))
        elif self.state is None:
            self._start_at_centre(beta)
        if self._stage is None:
            tuning = self._tuning(beta)
            fits = self.phase in (Phase.WARM_UP, Phase.ADAPT)
            shape = self._frame.watch(self.state, beta, self.fitted) if fits else None
            self._stage = tuning, shape, sweep.rescalings(self.state, tuning)
        tuning, shape, extra = self._stage
        if beta > 0:
            before, moves = self.risks, self._moves * int(self.tallies["repeats"])
            for move in [*moves, sweep.SWITCH] if tuning.modes else moves:
                self.make(move, tuning)
            if self.phase is Phase.ADAPT:
                self._pairs.append(torch.stack([before, self.risks]))
            # After that measure of mixing, as these change the risk and little else.
            for move in extra:
                self.make(move, tuning)
        if shape:
            shape.add(self.state)
        if self.phase in (Phase.WARM_UP, Phase.SETTLE):
            self._adapt_steps()
            self._stage = self._tuning(beta), shape, extra
        records = {"risk": self.risks[None]}
        if record and self._sampler.controls and not self.tallies.get("jumps"):
            groups = self.count // self.plan.group_size
            values = controls.evaluate(self.state, beta, tuning.earlier, groups)
            records["control"] = values[None]
        return records

    def make(self, move: Move, tuning: Tuning) -> Outcome:
        """A stage's tuning is fixed, so one graph serves all its moves of a kind."""
        trial = partial(move.apply, self.state, tuning, self.generator)
        if self.replay.suits(move.name, trial):
            move = move._replace(apply=partial(self.replay, move.apply))
        return super().make(move, tuning)

    def _start_at_centre(self, beta: float) -> None:
        """With safe steps: the gradient at a prior draw bounds the curvature."""
        target = self._target
        _, gradient = self._slopes(target.prior_draws(1, self.generator))
        width = (1 + beta * gradient.norm().nan_to_num()).rsqrt()
        self.fitted["widths"] = width.repeat(target.dim)
        self.restart(gradient.new_zeros(target.dim))

    def _trajectory(self) -> tuple[int, float]:
        """The main move's number of steps, and their size."""
        if self._hmc:
            return self._sampler.trajectories.divide(self.steps)
        return 1, self.steps["kernel"].size

    def _tuning(self, beta: float) -> Tuning:
        fitted, known, best = self.fitted, self._modes, self.best_known
        return Tuning(
            evaluate=self._evaluate,
            beta=beta,
            steps=self.steps,
            widths=fitted["widths"],
            axes=fitted.get(axes.DENSE),
            gaussian=(fitted["mean"], fitted["sd"]) if "mean" in fitted else None,
            modes=known.at(beta) if known else None,
            earlier=self.state.position,
            group_size=self.plan.group_size,
            best_known=None if best is None else self._frame.turned(best[None]),
            trajectory=self._trajectory(),
            jitter=self._sampler.trajectories.jitter,
            forgiven=_FORGIVEN if self.phase is Phase.WARM_UP else 0.0,
            tunes=self.phase is not Phase.KEEP,
        )

    def adapt(self) -> None:
        self._refuse_nan()
        self._adapt_steps()
        if self._pairs:
            self.tallies["repeats"] = np.array(self._repeats_needed())
        if self._stage is not None and (shape := self._stage[1]):
            tuning = self._stage[0]
            if tuning.beta > _SEARCH_EVERY * self.tallies.get("searched", math.inf):
                self._search_for_modes(tuning.beta)
            if self._sampler.controls:
                self._look_for_jumps(tuning.beta)
            self._fit_widths(shape)
        self._pairs, self._stage = [], None

    def _adapt_steps(self) -> None:
        if self._hmc:  # the length that was tried is a whole number of steps
            steps, size = self._trajectory()
            self.steps["length"].size = steps * min(size, math.pi / 2)
            if steps > 1:  # and a step far beyond that tried would be slow to come back
                self.steps["kernel"].size = min(self.steps["kernel"].size, 1.2 * size)
        super().adapt()

    def _refuse_nan(self) -> None:
        """Unless neither the prior nor the chains have any mass to speak of there."""
        if math.isinf(nearest := float(self._nearest_nan)):
            return
        self._nearest_nan.fill_(math.inf)
        radii = self.state.position.norm(dim=1)
        reach = float(radii.max() + 2 * radii.std(correction=0))
        if nearest < max(reach, chdtri(self._target.dim, _NEGLIGIBLE_TAIL) ** 0.5):
            raise ValueError(
                f"The risk returned NaN or -inf for weights {nearest:.2g} standard "
                "deviations from the prior's centre, which the chains can reach. "
                "Return +inf to forbid them, or restrict the prior with bounds=."
            )

    def _look_for_jumps(self, beta: float) -> None:
        """Between the chains, for a jump that draws from the prior never met."""
        looked = self.tallies.get("looked", 0)
        if beta > _LOOK_FOR_JUMPS_EVERY * looked and not self.tallies.get("jumps"):
            self.tallies["looked"] = np.array(beta)
            self.tallies["jumps"] = np.array(
                jumps_between(self._target, self.position())
            )

    def implied_log_z(self, beta: float) -> float:
        if "deepest" not in self.fitted or beta == 0:
            return -math.inf
        deepest = self.fitted["deepest"]
        return implied_log_z(deepest, self.state, self._risks_at, self._slopes, beta)

    def _repeats_needed(self) -> int:
        """Moves that bring the correlation of successive records to about a half."""
        pairs, repeats = torch.cat(self._pairs, dim=1), int(self.tallies["repeats"])
        correlation = float(torch.corrcoef(pairs - pairs.mean())[0, 1])
        if math.isnan(correlation):
            return repeats
        factor = math.log(0.5) / math.log(min(max(correlation, 0.1), 0.9))
        evaluations = self._trajectory()[0] + len(self._sampler.moves)
        return max(1, min(round(repeats * factor), _MOST_EVALUATIONS // evaluations))

    def _fit_widths(self, shape: Shape) -> None:
        """Give each coordinate a step to suit the samples just seen."""
        fitted, fits = self.fitted, int(self.tallies.get("fits", 0))
        self.tallies["fits"] = np.array(fits + 1)
        if turns := self._frame.refit(shape, fitted, fits):
            carry = partial(self._frame.carry, turns=turns)
            self._map_state(carry)
            fitted |= {name: carry(fitted[name]) for name in fitted.keys() & _TURNED}

    @property
    def _modes(self) -> Modes | None:
        if "mode_points" not in self.fitted:
            return None
        return Modes(*(self.fitted[key] for key in _MODE_KEYS))

    def _search_for_modes(self, beta: float) -> None:
        """Search, and again from what was found for as long as that finds more."""
        self.tallies["searched"] = np.array(beta)
        while True:
            known, colder = self._modes, _LOOK_AHEAD * beta
            ends = modes.descend(self._starts(known), self._slopes, colder)
            if len(ends.points):
                self.fitted["deepest"] = ends.points[:1]
            found = modes.search(ends, self._risks_at, self._slopes, colder)
            self.fitted = {k: v for k, v in self.fitted.items() if k not in _MODE_KEYS}
            self.fitted |= zip(_MODE_KEYS, found or (), strict=False)
            if not found or (known and len(found.points) <= len(known.points)):
                return

    def _starts(self, known: Modes | None) -> Tensor:
        """For a search: the chains, points further in, and what is known already."""
        position = self.state.position
        if not self._hmc:  # each of its gradients takes many evaluations
            position = position[::8]
        starts = [position, known.points if known else position.mean(0, keepdim=True)]
        # Chains keep to a shell, from which a narrow mode further in is out of sight.
        outer = position.repeat(self._sampler.search_starts if known else 1, 1)
        inward, blend = uniform_like(outer[:, 0].expand(2, -1), self.generator)
        centres = blend[:, None] * starts[1].mean(0)
        offsets = outer - position.mean(0)
        if known and self._target.dim > sweep.MOST_DIM_TO_HOP:
            # Offsets point at the known modes, and their random sums between those.
            first, second = normal_like(outer[:, :1].expand(2, -1, -1), self.generator)
            others = offsets.roll(len(position) // 2, 0)
            sums = (first * offsets + second * others)[len(position) :]
            offsets = torch.cat([offsets[: len(position)], sums])
        starts.append(centres + inward[:, None] * offsets)
        if "deepest" in self.fitted:
            starts.append(self.fitted["deepest"])
        if self.best_known is not None:
            starts.append(self._frame.turned(self.best_known[None]))
        return torch.cat(starts)

    def _batches(self, points: Tensor) -> tuple[Tensor, ...]:
        return points.split(max(3 * self.count, 256))

    def _risks_at(self, points: Tensor) -> Tensor:
        batches = self._batches(self._frame.whitened(points))
        return torch.cat([self._target.risk(batch) for batch in batches])

    def _slopes(self, points: Tensor) -> tuple[Tensor, Tensor]:
        if not self._hmc:
            return modes.numerical_slopes(self._risks_at, points)
        _, risks, gradients = zip(
            *map(self._state_at, self._batches(points)), strict=True
        )
        return torch.cat(risks), torch.cat(gradients)

    def _evaluate(self, position: Tensor) -> State:
        state = self._state_at(position)
        if position.is_cpu and state.risk.min().item() > -math.inf:  # a GPU would wait
            return state
        distances = position.norm(dim=1).nan_to_num(math.inf)
        nearest = distances.masked_fill_(state.risk > -math.inf, math.inf).min()
        self._nearest_nan.clamp_(max=nearest)  # in place, so that a replay does it too
        return state

    def _state_at(self, position: Tensor) -> State:
        if self._hmc and len(position) > 1 and self._target.dim > _MOST_DIM_TOGETHER:
            risk, slope = torch.empty_like(position[:, 0]), torch.empty_like(position)
            for i, row in enumerate(position.split(1)):
                risk[i : i + 1], slope[i : i + 1] = self._slopes(row)
            return State(position, risk, slope)
        if not self._hmc:
            return State(position, self._target.risk(self._frame.whitened(position)))
        risk, gradient = self._target.risk_and_gradient(self._frame.whitened(position))
        assert gradient is not None
        return State(position, risk, self._frame.turned(gradient))
