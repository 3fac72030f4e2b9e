"""The sampler for an nn.Sequential: a trunk of any layers under a dense head."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.networks.model.products import dots
from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.networks.samplers.layerwise import moves
from riskbook_lib.networks.samplers.layerwise.basis import (
    MOST_ANCHORS,
    Basis,
    principal_patterns,
)
from riskbook_lib.networks.samplers.layerwise.guide import Guide, separation
from riskbook_lib.networks.samplers.layerwise.head import Head
from riskbook_lib.networks.samplers.layerwise.integrator import Integrator
from riskbook_lib.networks.samplers.layerwise.outputs import Outputs, Targets
from riskbook_lib.networks.samplers.layerwise.rounding import rounding_fault
from riskbook_lib.networks.samplers.layerwise.settings import FLAT_SPECTRUM, Sweep
from riskbook_lib.networks.samplers.layerwise.state import Layers, Network
from riskbook_lib.networks.samplers.layerwise.trunk import Trunk
from riskbook_lib.sampling.devices import normal_like
from riskbook_lib.sampling.fast.path import FUSION, KICKS, TRUNK
from riskbook_lib.sampling.fast.replay import FEWEST_TO_REPLAY
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves.chains import Chains, Move, Records, Sampler
from riskbook_lib.sampling.run.plan import Plan

_TRUNK_ACCEPTANCE = 0.4  # the most that its step is tuned for
_PRIOR_DRAWS = 32  # of the head, for each of the trunk


@dataclass(frozen=True)
class Layerwise(Sampler):
    sweep: Sweep
    head_shapes: tuple[torch.Size, ...]  # the (units, inputs) of each dense layer
    directions: int | None = None  # the fewest in the basis; None for all there are
    guided: bool = False  # whether the trunk's moves are
    joint: bool = False  # whether each round begins with a move of all the weights
    heavy_head: bool = False  # whether its arithmetic outlasts a GPU's launches
    exact_trunk: str | None = None  # why it must stay in full precision, if it must

    name = "layerwise"

    def chains(
        self, target: Any, plan: Plan, count: int, generator: torch.Generator
    ) -> Chains:
        return LayerwiseChains(self, target.scorer, plan, count, generator)

    def memory(self, chains: int, dim: int, examples: int) -> float:
        inputs = self.head_shapes[0][1]
        signals = sum(units for units, _ in self.head_shapes)
        # The head's inputs, their basis, and the signals and gradients in its layers.
        each = 3 * inputs + 8 * min(examples, inputs, MOST_ANCHORS) + 8 * signals
        return super().memory(chains, dim, examples) + chains * examples * each


class LayerwiseChains(Chains):
    STATE = Layers

    def __init__(
        self,
        sampler: Layerwise,
        scorer: Scorer,
        plan: Plan,
        count: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__(plan, count, generator, scorer.layout.centre)
        self._sampler, self._scorer = sampler, scorer
        self._trunk, self._head = Trunk(scorer), Head(scorer)
        self._targets = Targets(scorer, self._head.outputs)
        self._guide = Guide(self._trunk, self._targets.one_hot, self.tallies)
        self.steps = {
            name: replace(step, inertia=max(step.inertia, sampler.sweep.inertia))
            for name, step in moves.STEPS.items()
        }
        self.tallies["sweeps"] = np.array(0)
        self._integrator = Integrator(self.path, generator)
        light = None if sampler.heavy_head else "the head is small"
        self.path.rule_out(KICKS, light)
        self.path.rule_out(FUSION, light)
        self.path.rule_out(TRUNK, sampler.exact_trunk)
        self._mean_risks: list[Tensor] = []  # of this stage's recorded sweeps
        self._beta = 0.0  # of that stage

    @property
    def network(self) -> Network:
        if "patterns" not in self.fitted:
            any_trunk = self._trunk.split(self._prior_draws(1))[0]
            patterns, needed = principal_patterns(self._trunk.features(any_trunk))
            self.fitted["patterns"], self.tallies["needed"] = patterns, np.array(needed)
        parts = self._trunk, self._head, self._targets
        return Network(*parts, self.fitted["patterns"], self.steps)

    def tuning(self, likelihood: Likelihood) -> moves.Tuning:
        guide = self._guide if self._sampler.guided else None
        network, sweep = self.network, self._sampler.sweep
        flat = self.tallies.get("needed", 0) > (self._sampler.directions or math.inf)
        if flat and sweep.strong and not self._trunk.layout.dim:
            sweep = FLAT_SPECTRUM
        return moves.Tuning(network, sweep, likelihood, guide, self._integrator)

    @property
    def risks(self) -> Tensor:
        return self.network.now(self.state).risk

    def position(self) -> Tensor:
        return self.network.position(self.state)

    def restart(self, position: Tensor, strength: float = 0.0) -> None:
        position, directions = (
            position.expand(self.count, -1),
            self._directions(strength),
        )
        self.state = None  # to free its memory
        self.state = self.network.place(position, directions, self.generator)

    def select(self, parents: Tensor) -> None:
        self.restart(self.position()[parents])

    def load(self, saved: Mapping[str, np.ndarray]) -> None:
        super().load(saved)
        self._trunk.halved = self.path.is_fast(TRUNK)
        patterns = self.fitted["patterns"][: self.state.directions]
        basis = Basis.of(self._trunk.features(self.state.trunk), patterns)
        self.state = self.state._replace(basis=basis)

    def depths(self) -> Tensor:
        """A trunk's own statistic counts too. Without labels it has no direction."""
        if not self._trunk.layout.dim:
            return super().depths()
        sign = -1.0 if self._targets.labelled else math.nan
        return torch.stack([self.risks, sign * self._trunk_statistic()])

    def deepen(self, depths: Tensor) -> None:
        """Training fits the head long before it improves a large trunk."""
        # Without a pull, a higher separation is no sign of a better trunk.
        if self._guide.pull and not self._sampler.joint:
            state, network = self.state, self.network
            start = state.trunk, state.basis, network.patterns[: state.directions]
            trunk, basis = self._guide.climb(*start, -depths[1], self.generator)
            # The head keeps its coordinates, and so most of its answers.
            self.restart(network.position(state._replace(trunk=trunk, basis=basis)))

    def belong_to(self, target: Any) -> bool:
        """These chains hold each example's outputs, so even the order must be kept."""
        found = self._outputs_at(self.position()).scores
        return bool((found - self.state.outputs).norm() <= 0.01 * found.norm())

    def sweep(self, likelihood: Likelihood, record: bool) -> Records:
        if likelihood.beta == 0:
            self.restart(self._prior_draws(self.count))
            rows = [self._redraw_head(likelihood) for _ in range(_PRIOR_DRAWS)]
        else:
            if self.state.directions != self._directions(likelihood.strength):
                self._integrator.replay.clear()
                self.restart(self.position(), likelihood.strength)
            self._carry_trunk_step(likelihood.strength)
            tuning = self.tuning(likelihood)
            if record and self.plan.sweeps >= FEWEST_TO_REPLAY:
                tuning = replace(tuning, replay=self.replay)
            rows = self._make_moves(tuning, record)
        records = moves.joined(rows)
        if record:
            self._mean_risks.append(records["risk"].mean(0))
            self._beta = likelihood.beta
        if record and self._trunk.layout.dim:
            records["trunk"] = self._trunk_statistic().expand_as(records["risk"])
        return records

    def adapt(self) -> None:
        if head := self.acceptance():
            # The surrogate's error refuses a trunk move as it does the head's, however
            # short the step, unless a window averages it out.
            share = 1.25 if self._sampler.sweep.window > 1 else 0.5
            self.steps["trunk"].target = min(share * head, _TRUNK_ACCEPTANCE)
        super().adapt()
        self._guide.adapt()

    def end_stage(self) -> tuple[float, dict[str, float]]:
        if self._mean_risks and self.path.is_open(TRUNK):
            self._choose_precision(torch.stack(self._mean_risks).mean(0))
        self._mean_risks = []
        return super().end_stage()

    def _choose_precision(self, means: Tensor) -> None:
        """For the trunk in the next stage, by what rounding does to the risks now."""
        position, was_halved = self.position(), self._trunk.halved

        def fault() -> str | None:
            self._trunk.halved = not was_halved
            shifts = self._outputs_at(position).risk - self.risks
            return rounding_fault(shifts, means, self._beta, self.plan.chains)

        self._trunk.halved = self.path.allows(TRUNK, None, fault)
        if self._trunk.halved != was_halved:
            self.restart(position, self._beta)

    def _outputs_at(self, position: Tensor) -> Outputs:
        """Afresh, from a pass through the trunk."""
        trunk, first, upper = self._trunk.split(position)
        scores = self._head.scores(dots(first, self._trunk.features(trunk)), upper)
        return self.network.outputs(scores, self.state.basis.spread)

    def _carry_trunk_step(self, strength: float) -> None:
        """A trunk's effect on log Z grows with β, faster than a few trials can show."""
        step, before = self.steps["trunk"], self.tallies.get("strength", strength)
        if step.size < step.most:
            step.size = min(step.size * float(before / strength), step.most)
        self.tallies["strength"] = np.array(strength)

    def _make_moves(
        self, tuning: moves.Tuning, record: bool
    ) -> list[Mapping[str, Tensor]]:
        for step in self.steps["strong"], self.steps["joint"]:
            step.size = min(step.size, tuning.likelihood.longest_step)
        if self.tallies["sweeps"] % tuning.sweep.trunk_every == 0:
            observed = self.make(moves.TRUNK, tuning).observed
            if tuning.guide:
                tuning.guide.note(observed["rise"], observed["gain"])
        self.tallies["sweeps"] = self.tallies["sweeps"] + 1
        rows = []
        for left in reversed(range(tuning.sweep.rounds)):
            rows += [self.make(move, tuning).observed for move in self._round(tuning)]
            # One joint trajectory a chain is too few to tune by.
            if not record and not (left and self._sampler.joint):
                self.adapt()
        return rows

    def _round(self, tuning: moves.Tuning) -> list[Move]:
        """A kind of trajectory that adds no direction to the next one is left out."""
        sweep, directions = tuning.sweep, self.state.directions
        listed = [moves.JOINT] if self._sampler.joint else []
        if sweep.leading < directions:
            listed.append(moves.head_move("weak"))
        if sweep.strong < min(sweep.leading, directions):
            listed.append(moves.head_move("leading"))
        count = min(max(sweep.steps // tuning.length("strong"), 1), sweep.trajectories)
        return [*listed, moves.head_move("strong", count)]

    def _directions(self, strength: float) -> int:
        """Enough for the features' spectrum, and for a force that grows as β²/n."""
        most = len(self.network.patterns)
        count = self._sampler.directions or most
        forced = strength**2 / len(self._targets.y)
        while count < min(max(forced, self.tallies.get("needed", 0)), most):
            count *= 2
        return count if 2 * count <= most else most

    def _trunk_statistic(self) -> Tensor:
        """It shows a lag that the head, being quick to adapt, hides from the risk."""
        basis: Basis = self.state.basis
        if self._targets.labelled:
            features = basis.features[:, : self._sampler.directions]
            return separation(features.mT, self._targets.one_hot)
        return basis.spread.flatten().log()

    def _redraw_head(self, likelihood: Likelihood) -> Mapping[str, Tensor]:
        coordinates = normal_like(self.state.coordinates, self.generator)
        upper = normal_like(self.state.upper, self.generator)
        scores = self._head.scores(self.state.preactivations.at(coordinates), upper)
        self.state = self.state._replace(
            coordinates=coordinates, upper=upper, outputs=scores
        )
        return self.tuning(likelihood).record(self.network.now(self.state))

    def _prior_draws(self, count: int) -> Tensor:
        shaped = self._scorer.layout.centre.expand(count, -1)
        return normal_like(shaped, self.generator)
