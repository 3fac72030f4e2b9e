"""Chains that move all coordinates at once, and the choice of their kernel."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.sampling.devices import normal_like, uniform_like
from riskbook_lib.sampling.estimates import controls
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves import kernels, modes
from riskbook_lib.sampling.moves.chains import Chains, Records
from riskbook_lib.sampling.moves.kernels import State
from riskbook_lib.sampling.moves.modes import Gaussians, Modes
from riskbook_lib.sampling.moves.shape import Shape
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Plan, Settings
from riskbook_lib.sampling.target import Target

_MOST_EVALUATIONS = 32  # of the risk, between two records
_MOST_STEPS = 12  # of a trajectory
_MOST_DIM_TO_HOP = 8  # in more, a hop is hardly ever accepted
_MOST_DIM_FOR_EXTRAS = 32  # dilations, switches of mode and moves of subsets
_DILATIONS = 3  # for each move of the kernel, as few of them land in the basin
_BASIN_BURN_IN = 3  # more sweeps
_SEARCH_EVERY = 4.0  # the factor by which β grows between searches for modes
_LOOK_AHEAD = 16.0  # a search is so much colder, to know a mode before it has weight
_WIDER_SEARCH = 8  # times as many starts, on a landscape that has several modes
_MODE_KEYS = [f"mode_{name}" for name in Modes._fields]
_TURNED = {"position", "gradient", "axes", "mode_points", "mode_gradients", "mode_axes"}
_FAR_OUT = 8.0  # prior standard deviations; only a diverged trajectory gets further


def with_kernel(plan: Plan, target: Target, settings: Settings) -> Plan:
    """The plan, with the kernel and any moves across barriers that suit the target."""
    sampler, why = settings.kernel, f'kernel="{settings.kernel}" was asked for.'
    if sampler in ("auto", "hmc"):
        has_gradient = _has_gradient(target, min(len(plan.labels(0)), 256))
        if sampler == "hmc" and not has_gradient:
            raise ValueError(
                'kernel="hmc" needs a risk with gradients, and this one has none. '
                'Use kernel="auto".'
            )
    options: dict[str, float] = {}
    if sampler == "auto":
        sampler = "hmc" if has_gradient else "pcn"
        why = f"The risk has {'a' if has_gradient else 'no'} gradient."
        options["hops"] = target.dim <= _MOST_DIM_TO_HOP
        extras = target.dim <= _MOST_DIM_FOR_EXTRAS
        # Without hops a mode that the search misses is lost, so effort cannot thin it.
        thinned = 1 if options["hops"] else min(math.sqrt(settings.effort), 1)
        options["modes"] = extras * math.ceil(_WIDER_SEARCH / thinned)
        options["subsets"] = extras and not has_gradient and not options["hops"]
        if settings.best_known is not None and extras:
            basin = torch.tensor(settings.best_known[None], device=target.device)
            options["basin_risk"] = float(target.risk(basin))
            # Resampling cannot fill a phase that has no chains. Only dilations can.
            plan = replace(plan, burn_in=plan.burn_in + _BASIN_BURN_IN)
    reason = f"{why} {plan.reason}".strip()
    return replace(plan, sampler=sampler, reason=reason, options=options)


def _has_gradient(target: Target, draws: int) -> bool:
    generator = torch.Generator(target.device).manual_seed(0)
    _, gradient = target.risk_and_gradient(target.prior_draws(draws, generator))
    return gradient is not None and bool(gradient.any())


class KernelChains(Chains):
    """Chains on prior × exp(-βR), for any risk of the whitened position.

    The prior looks the same along any axes, so the chains keep their positions along
    those that suit the target.
    """

    REQUIRED = ("position", "risk", "widths")

    def __init__(
        self, target: Target, plan: Plan, count: int, generator: torch.Generator
    ) -> None:
        super().__init__(plan, count, generator)
        self._target, self._hmc = target, plan.sampler == "hmc"
        self._groups = count // plan.group_size
        self._hops = bool(plan.options.get("hops")) and self._groups > 1
        self._dilations = _DILATIONS * ("basin_risk" in plan.options)
        size = min(1.0, 1.5 * target.dim ** (-0.25 if self._hmc else -0.5))
        self.steps["kernel"] = StepSize(size, 2.5, target=0.8 if self._hmc else 0.3)
        if plan.options.get("subsets"):
            self.steps["subset"] = StepSize(0.25, 1.0, target=0.3, order=1)
        self.tallies["repeats"] = np.array(1)  # moves in a sweep
        if plan.options.get("modes"):
            self.tallies["searched"] = np.array(0.0)  # the β of the last search
        # Few dimensions leave room for scales that vary from place to place.
        self._jitter = max(0.3, 1.5 / math.sqrt(target.dim))
        self._met_nan = torch.zeros((), dtype=torch.bool, device=target.device)
        self._pairs: list[Tensor] = []  # this stage's risks, before and after a sweep
        self._shape: Shape | None = None  # of this stage's samples
        self._earlier = torch.empty(0, device=target.device)  # as this stage began
        self._gaussians: Gaussians | None = None  # of the modes, at this stage's β
        self._beta = 0.0

    @property
    def _now(self) -> State:
        return State(self.state["position"], self.risks, self.state.get("gradient"))

    @_now.setter
    def _now(self, now: State) -> None:
        self.state |= {"position": now.position, "risk": now.risk}
        if now.gradient is not None:
            self.state["gradient"] = now.gradient

    @property
    def _modes(self) -> Modes | None:
        if "mode_points" not in self.state:
            return None
        return Modes(*(self.state[key] for key in _MODE_KEYS))

    def position(self) -> Tensor:
        return self._whitened(self.state["position"])

    def select(self, parents: Tensor) -> None:
        for name in self.state.keys() & {"position", "risk", "gradient"}:
            self.state[name] = self.state[name][parents]

    def restart(self, position: Tensor) -> None:
        self._now = self._evaluate(self._turned(position.expand(self.count, -1)))
        self.state.setdefault("widths", position.new_ones(self._target.dim))
        if "ceiling" not in self.plan.options and not self.risks.isfinite().all():
            raise ValueError(
                "The risk is NaN or infinite for some weights. It must be finite "
                "wherever the prior reaches: clamp it, or restrict it with bounds=."
            )

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        beta = likelihood.beta
        if beta == 0:
            self.restart(self._target.prior_draws(self.count, self._generator))
        if self._shape is None:
            self._earlier, self._beta = self.state["position"], beta
            self._gaussians = self._modes.at(beta) if self._modes else None
            self._shape = Shape(self._earlier, self.plan.sweeps)
        if beta > 0:
            before = self.risks
            for _ in range(int(self.tallies["repeats"])):
                self._move(beta)
                self._jump(beta)
            if self._gaussians:
                self._now, _ = kernels.switch_mode(
                    self._now, self._evaluate, beta, self._gaussians, self._generator
                )
            self._pairs.append(torch.stack([before, self.risks]))
        self._shape.add(self._now, beta)
        records = {"risk": self.risks[None]}
        if record and self.plan.options.get("controls"):
            values = controls.evaluate(self._now, beta, self._earlier, self._groups)
            records["control"] = values[None]
        return records

    def adapt(self) -> None:
        if self._met_nan:
            raise ValueError(
                "The risk returned NaN or -inf for weights that the prior allows. "
                "Return +inf to forbid them, or restrict the prior with bounds=."
            )
        super().adapt()
        if self._pairs:
            self.tallies["repeats"] = np.array(self._repeats_needed())
        if self._beta > _SEARCH_EVERY * self.tallies.get("searched", math.inf):
            self._search_for_modes()
        if self._shape is not None:
            self._fit_widths(self._shape)
        self._pairs, self._shape = [], None

    def _search_for_modes(self) -> None:
        """Search, and again from what was found for as long as that finds more."""
        slopes: modes.Slopes = self._slopes
        if not self._hmc:
            slopes = partial(modes.numerical_slopes, self._risks_at)
        self.tallies["searched"] = np.array(self._beta)
        while True:
            known, beta = self._modes, _LOOK_AHEAD * self._beta
            found = modes.search(self._starts(known), self._risks_at, slopes, beta)
            self.state = {k: v for k, v in self.state.items() if k not in _MODE_KEYS}
            self.state |= zip(_MODE_KEYS, found or (), strict=False)
            if not found or (known and len(found.points) <= len(known.points)):
                return

    def _starts(self, known: Modes | None) -> Tensor:
        """For a search: the chains, points further in, and what is known already."""
        position = self.state["position"]
        if not self._hmc:  # each of its gradients takes many evaluations
            position = position[::8]
        starts = [position, known.points if known else position.mean(0, keepdim=True)]
        # Chains keep to a shell, from which a narrow mode further in is out of sight.
        outer = position.repeat(int(self.plan.options["modes"]) if known else 1, 1)
        inward, blend = uniform_like(outer[:, 0].expand(2, -1), self._generator)
        centres = blend[:, None] * starts[1].mean(0)
        offsets = outer - position.mean(0)
        if known and not self._hops:
            # Offsets point at the known modes, and their random sums between those.
            first, second = normal_like(outer[:, :1].expand(2, -1, -1), self._generator)
            others = offsets.roll(len(position) // 2, 0)
            sums = (first * offsets + second * others)[len(position) :]
            offsets = torch.cat([offsets[: len(position)], sums])
        starts.append(centres + inward[:, None] * offsets)
        if self.best_known is not None:
            starts.append(self._turned(self.best_known[None]))
        return torch.cat(starts)

    def _fit_widths(self, shape: Shape) -> None:
        """Give each coordinate a step to suit the samples just seen."""
        state = self.state
        turn, mean, sd, curvature = shape.fit()
        if turn is not None:
            for name in state.keys() & _TURNED:
                state[name] = state[name] @ turn
            state.setdefault("axes", turn)
            state["widths"] = state["widths"].min().expand_as(mean)
        if not self._hmc:
            state["widths"] = torch.maximum(sd, state["widths"] / 4).clamp(max=1)
            return
        state["widths"] = curvature.clamp(min=1).rsqrt()
        if shape.samples >= len(mean):  # enough to fit a Gaussian
            state["mean"], state["sd"] = mean, torch.maximum(sd, state["widths"])
            state["widths"] = state["widths"] / state["sd"]
        elif "mean" in state:
            del state["mean"], state["sd"]

    def _whitened(self, position: Tensor) -> Tensor:
        return position @ self.state["axes"].T if "axes" in self.state else position

    def _turned(self, whitened: Tensor) -> Tensor:
        axes = self.state.get("axes")
        return whitened.clone() if axes is None else whitened @ axes

    def _trajectory_steps(self) -> int:
        return self.steps["kernel"].quarter_turn(_MOST_STEPS) if self._hmc else 1

    def _repeats_needed(self) -> int:
        """Moves that bring the correlation of successive records to about a half."""
        pairs, repeats = torch.cat(self._pairs, dim=1), int(self.tallies["repeats"])
        correlation = float(torch.corrcoef(pairs - pairs.mean())[0, 1])
        if math.isnan(correlation):
            return repeats
        factor = math.log(0.5) / math.log(min(max(correlation, 0.1), 0.9))
        evaluations = self._trajectory_steps() + self._hops + self._dilations
        evaluations += "subset" in self.steps
        return max(1, min(round(repeats * factor), _MOST_EVALUATIONS // evaluations))

    def _move(self, beta: float) -> None:
        now, state, generator = self._now, self.state, self._generator
        # In many dimensions, a step for each chain would cost more than the move.
        varied = now.risk if self._target.dim <= 32 else now.risk[:1]
        spread = self._jitter * (2 * uniform_like(varied, generator) - 1)
        step = (self.steps["kernel"].size * spread.exp())[:, None] * state["widths"]
        if self.plan.sampler != "metropolis":
            step = step.clamp_(max=math.pi / 2)
        arguments = (now, self._evaluate, beta, step, generator)
        if self._hmc:
            gaussian = (state["mean"], state["sd"]) if "mean" in state else None
            steps = self._trajectory_steps()
            self._now, accepted = kernels.split_hmc(*arguments, steps, gaussian)
        else:
            kernel = kernels.pcn if self.plan.sampler == "pcn" else kernels.metropolis
            self._now, accepted = kernel(*arguments)
        self.steps["kernel"].note(accepted)
        self._accepted.append(accepted)
        if "subset" in self.steps:
            self._move_subset(beta, spread)

    def _move_subset(self, beta: float, spread: Tensor) -> None:
        """Long steps in a few weights, for a risk with walls across their axes."""
        sd, share = self.state["widths"], self.steps["subset"]
        if (axes := self.state.get("axes")) is not None:
            sd = (axes * sd).norm(dim=1)
        step = (2 * spread.exp()[:, None] * sd).clamp_(max=math.pi / 2)
        self._now, accepted = kernels.subset_pcn(
            self._now, self._evaluate, beta, step, self._generator, share.size, axes
        )
        share.note(accepted)

    def _jump(self, beta: float) -> None:
        """The moves that cross barriers, which no step of a kernel could."""
        arguments = (self._evaluate, beta)
        if self._hops:
            jump = self._difference()
            self._now, _ = kernels.hop(self._now, *arguments, jump, self._generator)
        for _ in range(self._dilations):
            assert self.best_known is not None
            centre = self._turned(self.best_known[None])
            self._now, _ = kernels.dilate(
                self._now, *arguments, centre, self._generator
            )

    def _difference(self) -> Tensor:
        """For each chain, the gap between two of other groups, as the stage began."""
        chains, size, earlier = self.count, self.plan.group_size, self._earlier
        after_own = (torch.arange(chains, device=earlier.device) // size + 1) * size
        picks = torch.randint(
            chains - size, (2, chains), generator=self._generator, device=earlier.device
        )
        first, second = (after_own + picks) % chains
        return earlier.index_select(0, first) - earlier.index_select(0, second)

    def _batches(self, points: Tensor) -> tuple[Tensor, ...]:
        return points.split(max(3 * self.count, 256))

    def _risks_at(self, points: Tensor) -> Tensor:
        batches = self._batches(self._whitened(points))
        return torch.cat([self._target.risk(batch) for batch in batches])

    def _slopes(self, points: Tensor) -> tuple[Tensor, Tensor]:
        _, risks, gradients = zip(
            *map(self._state_at, self._batches(points)), strict=True
        )
        return torch.cat(risks), torch.cat(gradients)

    def _evaluate(self, position: Tensor) -> State:
        state = self._state_at(position)
        plausible = position.norm(dim=1) < math.sqrt(position.shape[1]) + _FAR_OUT
        self._met_nan |= (plausible & ~(state.risk > -math.inf)).any()
        return state

    def _state_at(self, position: Tensor) -> State:
        if not self._hmc:
            return State(position, self._target.risk(self._whitened(position)))
        risk, gradient = self._target.risk_and_gradient(self._whitened(position))
        assert gradient is not None
        return State(position, risk, self._turned(gradient))
