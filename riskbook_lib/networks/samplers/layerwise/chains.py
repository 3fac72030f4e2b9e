"""Chains that move a network layer by layer. The manual says why each move is exact."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.networks.samplers.layerwise.basis import (
    Basis,
    principal_patterns,
    step_widths,
)
from riskbook_lib.networks.samplers.layerwise.guide import Guide, separation
from riskbook_lib.networks.samplers.layerwise.head import Head, Trajectory
from riskbook_lib.networks.samplers.layerwise.joint import Joint
from riskbook_lib.networks.samplers.layerwise.outputs import Outputs, Targets
from riskbook_lib.networks.samplers.layerwise.preactivations import Preactivations
from riskbook_lib.networks.samplers.layerwise.products import dots
from riskbook_lib.networks.samplers.layerwise.trunk import Trunk
from riskbook_lib.sampling.devices import normal_like, uniform_like
from riskbook_lib.sampling.likelihood import Boltzmann, Likelihood
from riskbook_lib.sampling.moves.chains import Chains, Records
from riskbook_lib.sampling.moves.kernels import (
    accept,
    chance,
    choose,
    rotate_towards_prior,
)
from riskbook_lib.sampling.moves.step_size import StepSize
from riskbook_lib.sampling.run.plan import Plan

_MOST_STEPS = 50  # of a trajectory
_BRIDGE = 0.7  # of the head's usual step
_FRESH = math.pi / 2  # the angle that redraws the trunk
_PRIOR = Boltzmann(0.0)
_PRIOR_DRAWS = 32  # of the head, for each of the trunk


class LayerwiseChains(Chains):
    """For an nn.Sequential: a trunk of any layers under a dense head.

    The head's first layer is its `coordinates` along the basis plus a `remainder`,
    which adds an `offset` to the pre-activations. Its directions, strongest first, move
    in three overlapping sets: the "strong" ones often, the "leading" ones once a round,
    and the "weak" others apart from the upper layers, which allows them long steps.
    """

    REQUIRED = (
        *("trunk", "coordinates", "remainder", "upper"),
        *("patterns", "offset", "outputs"),
    )

    def __init__(
        self, scorer: Scorer, plan: Plan, count: int, generator: torch.Generator
    ) -> None:
        super().__init__(plan, count, generator)
        self._scorer = scorer
        self._options = {name: int(value) for name, value in plan.options.items()}
        self._trunk, self._head = Trunk(scorer), Head(scorer)
        self._targets = Targets(scorer, self._head.outputs)
        self._guide = Guide(self._trunk, self._targets.one_hot, self.tallies)
        strong, leading = self._options["strong"], self._options["leading"]
        self._spans = {
            "strong": slice(strong),
            "leading": slice(leading),
            "weak": slice(leading, None),
        }
        self.steps = {
            "strong": StepSize(0.15, most=0.25, target=0.7),
            "leading": StepSize(0.15, most=0.25, target=0.7),
            "weak": StepSize(0.3, most=0.7, target=0.7),
            "joint": StepSize(0.15, most=0.25, target=0.7),
            "softness": StepSize(0.1, most=0.5, target=0.45, order=2),
            "trunk": StepSize(_FRESH, most=_FRESH, target=0.35, order=2, inertia=5),
            "surrogate": StepSize(0.1, most=0.5, target=0.33, order=2),
        }
        self.tallies["sweeps"] = np.array(0)

    @cached_property
    def _basis(self) -> Basis:
        """It follows from the state, and so is not saved."""
        features = self._trunk.features(self.state["trunk"])
        return Basis.of(features, self.state["patterns"][: self._directions])

    @property
    def _directions(self) -> int:
        return self.state["coordinates"].shape[2]

    def _directions_for(self, likelihood: Likelihood) -> int:
        """The data's squared force on any one direction grows as β²/n."""
        most = len(self.state["patterns"])
        count = self._options.get("directions", most)
        while count < min(likelihood.strength**2 / len(self._targets.y), most):
            count *= 2
        return count if 2 * count <= most else most

    @property
    def risks(self) -> Tensor:
        return self._now().risk

    def position(self) -> Tensor:
        state = self.state
        first = state["remainder"] + self._basis.lift(state["coordinates"])
        return self._trunk.join(state["trunk"], first, state["upper"])

    def restart(self, position: Tensor, likelihood: Likelihood = _PRIOR) -> None:
        state = self.state
        if "patterns" not in state:
            any_trunk = self._trunk.split(self._prior_draws(1))[0]
            state["patterns"] = principal_patterns(self._trunk.features(any_trunk))
        trunk, first, upper = self._trunk.split(position.expand(self.count, -1))
        features = self._trunk.features(trunk)
        patterns = state["patterns"][: self._directions_for(likelihood)]
        basis = self._basis = Basis.of(features, patterns)
        shape = (*first.shape[:2], len(patterns))
        ghosts = normal_like(first.new_empty(shape), self._generator)
        first = torch.cat([first, ghosts], 2)
        coordinates = basis.project(first)
        remainder = first - basis.lift(coordinates)
        state |= {"trunk": trunk, "remainder": remainder}
        state["offset"] = _offset(remainder, features)
        self._place_head(coordinates, upper)
        if not (state["outputs"].isfinite().all() and self.risks.isfinite().all()):
            raise ValueError(
                "The loss is NaN or infinite for weights that the prior allows. Make "
                "it finite there, or narrow the prior."
            )

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        if likelihood.beta == 0:
            self.restart(self._prior_draws(self.count))
            rows = [self._redraw_head(likelihood) for _ in range(_PRIOR_DRAWS)]
        else:
            if self._directions != self._directions_for(likelihood):
                self.restart(self.position(), likelihood)
            rows = self._moves(likelihood, record)
        records = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
        if record and self._trunk.layout.dim:
            records["trunk"] = self._trunk_statistic().expand_as(records["risk"])
        return records

    def _trunk_statistic(self) -> Tensor:
        """It shows a lag that the head, being quick to adapt, hides from the risk."""
        if self._targets.labelled:
            features = self._basis.features[:, : self._options.get("directions")]
            return separation(features.mT, self._targets.one_hot)
        return self._basis.spread.flatten().log()

    def adapt(self) -> None:
        super().adapt()
        self._guide.adapt()

    def _moves(self, likelihood: Likelihood, record: bool) -> list[Records]:
        options, rows = self._options, []
        kinds = [
            kind
            for kind, before in (("weak", "leading"), ("leading", "strong"))
            if options[before] < self._directions
            and (kind == "weak" or options[kind] > options[before])
        ]
        strong = self.steps["strong"]
        for step in strong, self.steps["joint"]:
            step.size = min(step.size, likelihood.longest_step)
        if self.tallies["sweeps"] % options["trunk_every"] == 0:
            self.move_trunk(likelihood)
        self.tallies["sweeps"] = self.tallies["sweeps"] + 1
        for left in reversed(range(options["rounds"])):
            if options.get("joint"):
                rows += self.move_jointly(likelihood)
            for kind in kinds:
                rows += self.move_head(likelihood, kind)
            count = options["steps"] // self._steps("strong")
            count = min(max(count, 1), options["trajectories"])
            rows += self.move_head(likelihood, "strong", count)
            # One joint trajectory a chain is too few to tune by.
            if not record and not (left and options.get("joint")):
                self.adapt()
        return rows

    def move_head(
        self, likelihood: Likelihood, kind: str, trajectories: int = 1
    ) -> list[Records]:
        """Move the directions of this kind, and record the end of each trajectory."""
        state, basis, rows = self.state, self._basis, []
        ends = [self._preactivations().holding(state["coordinates"], self._spans[kind])]
        widths, now = step_widths(basis), self._now()
        for _ in range(trajectories):
            end = self._trajectory(likelihood, kind, ends, widths, basis.spread)
            new = self._outputs(end.scores, basis.spread)
            self._take(self._test(likelihood, kind, now, new, end.work), kind, end)
            now = self._now()
            rows.append(_record(likelihood, now))
        return rows

    def move_jointly(self, likelihood: Likelihood) -> list[Records]:
        """One trajectory through all the weights, with gradients through the trunk."""
        softness, start = self.steps["softness"], self.position()
        parts = self._trunk, self._head, self._targets
        joint = Joint(*parts, likelihood, softness.size, self._generator)
        size, steps = self._jittered("joint")
        end = joint.propose(start, size, steps, self._options.get("rungs", 0))
        log_ratio, _ = _log_ratios(likelihood, self._now(), end.outputs, end.work)
        self.steps["joint"].note(chance(-end.error))
        softness.note(chance(-(log_ratio + end.error).abs()))
        self._accepted.append(accept(log_ratio, self._generator))
        self.restart(choose(self._accepted[-1], end.position, start), likelihood)
        return [_record(likelihood, self._now())]

    def move_trunk(self, likelihood: Likelihood) -> None:
        """Redraw part of the trunk, while the head keeps its coordinates."""
        state, old, generator = self.state, self._basis, self._generator
        coordinates = state["coordinates"]
        angle = coordinates.new_full((), self.steps["trunk"].size)
        features, new = coordinates, old

        def basis_at(trunk: Tensor) -> Basis:
            nonlocal features, new
            if trunk is not state["trunk"]:
                features = self._trunk.features(trunk)
                if trunk.numel():
                    new = Basis.of(features, state["patterns"][: self._directions])
            return new

        if guided := self._options["guided"]:
            trunk, work, rise = self._guide.propose(
                state["trunk"], basis_at, angle, likelihood.strength, generator
            )
        else:
            trunk = rotate_towards_prior(state["trunk"], angle, generator)
            work = coordinates.new_zeros(())
            basis_at(trunk)
        # With noise in place of its coordinates, the layer is a draw from the prior.
        free = state["remainder"] + old.lift(normal_like(coordinates, generator))
        free = rotate_towards_prior(free, angle, generator)
        remainder = free - new.lift(new.project(free))
        offset = _offset(remainder, features)
        del features, free

        # The bridge: the head moves while the old features fade into the new. What
        # steers it is the same in both directions.
        ends = [self._preactivations(), Preactivations(offset, new.features)]
        ends = [end.holding(coordinates, self._spans["strong"]) for end in ends]
        between = (old.spread * new.spread).sqrt()
        end = self._trajectory(
            likelihood, "strong", ends, step_widths(old, new), between
        )

        outputs = self._outputs(end.scores, new.spread)
        log_ratio, smooth_ratio = _log_ratios(
            likelihood, self._now(), outputs, end.work
        )
        self.steps["trunk"].note(chance(smooth_ratio - work))
        if guided:
            self._guide.note(rise, smooth_ratio)
        accepted = accept(log_ratio - work, generator)
        old.adopt(new, accepted)
        self._take(accepted, "strong", end)
        proposal = {"trunk": trunk, "remainder": remainder, "offset": offset}
        state |= {k: choose(accepted, proposal[k], state[k]) for k in proposal}

    def _trajectory(
        self,
        likelihood: Likelihood,
        kind: str,
        ends: list[Preactivations],
        widths: Tensor,
        spread: Tensor,
    ) -> Trajectory:
        state, span = self.state, self._spans[kind]
        size, steps = self._jittered(kind)
        if ends[1:]:
            size, steps = _BRIDGE * size, self._options["bridge"] * steps
        return self._head.trajectory(
            ends,
            (state["coordinates"][:, :, span], state["upper"]),
            (size[:, None] * widths[:, :, span], size * (kind != "weak")),
            lambda scores: likelihood.gradient(self._outputs(scores, spread)),
            steps,
            self._generator,
        )

    def _jittered(self, kind: str) -> tuple[Tensor, int]:
        """A step size for each chain, as (chains, 1), and the number of steps."""
        step = self.steps[kind]
        noise = uniform_like(self._basis.spread, self._generator)
        return step.size * (0.7 + 0.6 * noise[:, 0]), self._steps(kind)

    def _steps(self, kind: str) -> int:
        most = self._options.get("longest") if kind == "strong" else None
        return self.steps[kind].quarter_turn(most or _MOST_STEPS)

    def _test(
        self,
        likelihood: Likelihood,
        kind: str,
        old: Outputs,
        new: Outputs,
        work: Tensor,
    ) -> Tensor:
        """The Metropolis test at the end of a trajectory. Says which chains pass."""
        log_ratio, smooth_ratio = _log_ratios(likelihood, old, new, work)
        # A shorter step would mend only the part of the error that is its own.
        self.steps[kind].note(chance(smooth_ratio))
        self.steps["surrogate"].note(chance(-(log_ratio - smooth_ratio).abs()))
        self._accepted.append(accept(log_ratio, self._generator))
        return self._accepted[-1]

    def _take(self, accepted: Tensor, kind: str, end: Trajectory) -> None:
        state = self.state
        moved = state["coordinates"][:, :, self._spans[kind]]
        moved.copy_(choose(accepted, end.coordinates, moved))
        state["upper"] = choose(accepted, end.upper, state["upper"])
        state["outputs"] = choose(accepted, end.scores, state["outputs"])

    def _preactivations(self) -> Preactivations:
        return Preactivations(self.state["offset"], self._basis.features)

    def _outputs(self, scores: Tensor, spread: Tensor) -> Outputs:
        return Outputs(scores, spread, self._targets, self.steps["surrogate"].size)

    def _now(self) -> Outputs:
        return self._outputs(self.state["outputs"], self._basis.spread)

    def _place_head(self, coordinates: Tensor, upper: Tensor) -> None:
        scores = self._head.scores(self._preactivations().at(coordinates), upper)
        self.state |= {"coordinates": coordinates, "upper": upper, "outputs": scores}

    def _redraw_head(self, likelihood: Likelihood) -> Records:
        self._place_head(
            normal_like(self.state["coordinates"], self._generator),
            normal_like(self.state["upper"], self._generator),
        )
        return _record(likelihood, self._now())

    def _prior_draws(self, count: int) -> Tensor:
        shaped = self._scorer.layout.centre.expand(count, -1)
        return normal_like(shaped, self._generator)


def _log_ratios(
    likelihood: Likelihood, old: Outputs, new: Outputs, work: Tensor
) -> tuple[Tensor, Tensor]:
    """The Metropolis test's, and what it would be for the smooth surrogate."""
    gain = likelihood.log_factor(new) - likelihood.log_factor(old)
    gain = gain.where(new.scores.isfinite().all((1, 2)), -math.inf)
    return gain - work, likelihood.energy(old) - likelihood.energy(new) - work


def _record(likelihood: Likelihood, now: Outputs) -> Records:
    return {"risk": now.risk} | likelihood.observe(now)


def _offset(remainder: Tensor, features: Tensor) -> Tensor:
    return dots(remainder[:, :, : features.shape[2]], features)
