"""One independent batch of chains, walked through the stages that it is given."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from riskbook_lib.sampling import forbidden
from riskbook_lib.sampling.devices import full_precision, to_numpy, uniform_like
from riskbook_lib.sampling.likelihood import Likelihood
from riskbook_lib.sampling.moves.chains import Choice, Records
from riskbook_lib.sampling.run.plan import Settings
from riskbook_lib.sampling.run.stages import Request, Stage
from riskbook_lib.sampling.target import Target

Snapshot = dict[str, np.ndarray]  # a population between stages, fit to send or to save


class Population:
    """Chains with their own generator, tuning and group labels."""

    def __init__(
        self, target: Target, choice: Choice, settings: Settings, index: int
    ) -> None:
        self.target, self._plan = target, choice.plan
        self._generator = torch.Generator(target.device)
        self._generator.manual_seed(settings.seed_of(index))
        self._groups, self._beta = choice.plan.labels(index), 0.0
        self.chains = choice.chains(target, len(self._groups), self._generator)
        if (best := settings.best_known) is not None:
            self.chains.best_known = torch.tensor(best, device=target.device)

    def visit(self, request: Request) -> tuple[Stage, np.ndarray | None]:
        """The stage, and any positions that it keeps, as (chains, draws, dim)."""
        with torch.no_grad(), full_precision(self.target.device):
            self.chains.phase = request.phase
            bracketed = not request.turn or self._turn(request.likelihood)
            self._prepare(request)
            # A stage whose steps were far too long is burn-in, not data.
            for _ in range(1 if self._plan.costly else 3):
                sweeps, kept = [], []
                count = max(self._plan.sweeps * request.length, request.keep)
                for left in reversed(range(count)):
                    sweeps.append(self._record(request))
                    if 0 < left < request.keep:
                        kept.append(self._positions())
                acceptance, by_move = self.chains.end_stage()
                if acceptance > 0.05:
                    break
            records = {
                name: to_numpy(torch.cat([sweep[name] for sweep in sweeps]))
                for name in sweeps[0]
            }
            stage = Stage(
                self._beta,
                request.heating,
                self._groups,
                acceptance,
                records,
                bracketed,
                by_move=by_move,
                implied_log_z=self.chains.implied_log_z(self._beta),
            )
            if request.ceiling is not None and stage.risks.max() >= request.ceiling:
                stage = self._without_forbidden(stage, request.ceiling)
            if not request.keep:
                return stage, None
            return stage, np.stack([*kept, self._positions()], 1)

    def snapshot(self) -> Snapshot:
        """Valid until the next visit, with which it may share memory."""
        return self.chains.save() | {
            "device": np.array(self.target.device.type),
            "generator": self._generator.get_state().numpy(),
            "beta": np.array(self._beta),
            "groups": self._groups,
        }

    def restore(self, snapshot: Snapshot) -> None:
        """Carry on from a snapshot. The population must not have made a stage yet."""
        device = self.target.device.type
        if (began_on := str(snapshot.get("device", device))) != device:
            raise ValueError(
                f"These chains began on {began_on} and cannot carry on on {device}. "
                "Give every worker the same kind of device."
            )
        try:
            self.chains.load(snapshot)
            self._beta, self._groups = float(snapshot["beta"]), snapshot["groups"]
            self._generator.set_state(torch.tensor(snapshot["generator"], device="cpu"))
        except KeyError as error:
            raise ValueError(
                f"The saved chains do not suit their sampler, at {error}. Restore the "
                "checkpoint, or start a new one."
            ) from error

    def _positions(self) -> np.ndarray:
        return self.chains.position().cpu().numpy().copy()

    def _prepare(self, request: Request) -> None:
        """Bring the chains from the last stage's distribution to this one's."""
        likelihood = request.likelihood
        if self._plan.resamples and likelihood.beta != self._beta:
            self._resample(likelihood.beta - self._beta)
        if request.cull:
            self._cull()
        self._beta = likelihood.beta
        if likelihood.beta > 0:
            self._burn_in(likelihood, self._plan.burn_in)

    def _without_forbidden(self, stage: Stage, ceiling: float) -> Stage:
        """This stage of prior draws, and the chains, confined to the allowed region."""
        position = self.chains.position().clone()
        count, penalty = forbidden.redraw(
            self.target, stage.risks, position, ceiling, self._generator
        )
        self.chains.restart(position)
        self.chains.end_stage()
        return replace(stage, forbidden=count, penalty=penalty)

    def _record(self, request: Request) -> Records:
        records = self.chains.sweep(request.likelihood, record=True)
        if request.holdout and self.target.has_holdout:
            records["holdout"] = torch.full_like(records["risk"], math.nan)
            records["holdout"][-1] = self.target.holdout_risk(self.chains.position())
        if request.observe:
            seen = request.observe(self.chains.position())
            records |= {name: values[None] for name, values in seen.items()}
        return records

    def _turn(self, likelihood: Likelihood) -> bool:
        """Start the reverse run, and say whether from the other side of cooling."""
        start, cooled = self.chains.best_known, self.chains.risks
        if start is None:
            start = self.target.reverse_start(cooled, self._generator)
        stages, bracketed = 2, False  # or heating would begin with the lag of cooling
        if start is not None:
            depths = self.chains.depths()
            clearly_lower = depths.mean(1) - 2 * depths.std(1, correction=0)
            self.chains.restart(start)
            if self.chains.best_known is None:
                self.chains.deepen(clearly_lower)
            # They share no ancestors with the groups that cooled.
            self._groups = self._groups + self._plan.groups
            stages = self._plan.restart_burn_in
            bracketed = bool((self.chains.depths().mean(1) <= clearly_lower).all())
        for _ in range(stages):
            self._burn_in(likelihood, self._plan.sweeps)
            self.chains.end_stage()
        return bracketed

    def _burn_in(self, likelihood: Likelihood, sweeps: int) -> None:
        for _ in range(sweeps):
            self.chains.sweep(likelihood, record=False)

    def _cull(self) -> None:
        erring = self.chains.risks > 0
        if erring.any() and not erring.all():
            sound = (~erring).nonzero()[:, 0]
            own = torch.arange(len(erring), device=erring.device)
            self.chains.select(sound[erring.cumsum(0) % len(sound)].where(erring, own))

    def _resample(self, step: float) -> None:
        """Systematic resampling within each group, for this step in β."""
        size = self._plan.group_size
        risks: Tensor = self.chains.risks.view(-1, size)
        risks = risks - risks.amin(1, keepdim=True)
        cumulative = torch.softmax(-step * risks, dim=1).cumsum(1)
        places = torch.arange(size, device=risks.device)
        points = (places + uniform_like(risks[:, :1], self._generator)) / size
        parents = torch.searchsorted(cumulative, points).clamp_(max=size - 1)
        first = size * torch.arange(len(risks), device=risks.device)
        self.chains.select((parents + first[:, None]).flatten())
