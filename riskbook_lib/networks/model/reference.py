"""What the user's own model answers at draws from the prior, as a test of any form."""

import copy
from functools import partial

from torch import Tensor, nn

from riskbook_lib.networks.model.copying import Original, call_with
from riskbook_lib.networks.model.examples import Inputs, cloned, logits, trial
from riskbook_lib.networks.model.losses import Loss, TwoScores
from riskbook_lib.networks.model.prior import draw
from riskbook_lib.networks.model.purity import alike
from riskbook_lib.networks.model.recording import Recording

_SEEDS = (1, 2)  # not 0, whose draw is recorded
_SLACK = 1e-5  # both sides do the same arithmetic


class Reference:
    """A model's outputs for `x`, with weights written into it as training would.

    The samplers instead swap weights into a form of `model`, the working copy. The
    `ending` is the layer, if any, that turns the outputs into what the loss takes.
    """

    def __init__(
        self, original: Original, x: Inputs, loss: Loss, ending: list[nn.Module]
    ) -> None:
        self._original, self.x, self.ending = original, x, ending
        # From a new copy each time, in case the model has a cache.
        self._outputs = [logits(original.copy(seed), cloned(x)) for seed in _SEEDS]
        self._outputs = [ending[0].forward(o) if ending else o for o in self._outputs]
        self.model = original.copy()
        self._names = {id(p): name for name, p in self.model.named_parameters()}
        # A head gives scores, which need no call that only makes probabilities of them.
        skips = loss.counts_errors or ending
        self.needless_calls = {"softmax", "log_softmax"} if skips else set()
        self.ending_of_head: list[nn.Module] = []
        if ending and isinstance(ending[0], TwoScores):
            self.needless_calls, self.ending_of_head = {"sigmoid"}, [TwoScores()]

    def taking(self, features: Inputs) -> "Reference":
        """For forms that take these in place of the examples."""
        other = copy.copy(self)
        other.x = features
        return other

    def names(self, form: nn.Module) -> dict[str, str]:
        """The user's name for each of the form's parameters."""
        return {name: self._names[id(p)] for name, p in form.named_parameters()}

    def sampled(self, form: nn.Module) -> dict[str, str]:
        scales = self._original.scales
        return {name: own for name, own in self.names(form).items() if scales[own]}

    def draw(self, form: nn.Module, seed: int) -> dict[str, Tensor]:
        model, scales, local, device = self._original
        weights = dict(draw(model, scales, local, seed))
        return {n: weights[own].to(device) for n, own in self.sampled(form).items()}

    def record(self, form: nn.Module) -> Recording:
        """At a draw, as the model's own weights may hide a difference."""
        weights = self.draw(form, seed=0)
        return Recording(partial(call_with, form, weights), weights, self.x)

    def matches(self, form: nn.Module, as_scores: bool = False) -> bool:
        """Whether the form is the same function of the same weights, in their order.

        With `as_scores`, it may lack one of the needless calls.
        """
        order = [name for name, scale in self._original.scales.items() if scale]
        return list(self.sampled(form).values()) == order and all(
            _agree(
                own,
                call_with(form, self.draw(form, seed), cloned(self.x)),
                as_scores and bool(self.needless_calls),
            )
            for seed, own in zip(_SEEDS, self._outputs, strict=True)
        )

    def require_match(self, form: nn.Module) -> None:
        """Refuse a model whose plainest form differs."""
        form(trial(self.x, 2))  # which fills any cache
        if self.matches(form):
            return
        names, run = self.sampled(form), partial(call_with, form, self.draw(form, 0))
        own = {name: form.get_parameter(name) for name in names}
        used = self.record(form).used_weights()
        stale = Recording(run, own, self.x).used_weights()
        culprits = [names[n] for n in stale or [n for n in names if n not in used]]
        raise ValueError(
            "The model answers differently when values for "
            f"{', '.join(map(repr, culprits)) or 'its weights'} are swapped in than "
            "when they are loaded. Look each parameter up on its layer at every call, "
            "rather than keep it in a list, a dict or a cache; and remove any global "
            "module hook."
        )


def _agree(own: Tensor, other: Tensor, as_scores: bool) -> bool:
    if not as_scores or own.shape != other.shape:
        return alike(own, other, _SLACK)
    forms = other, other.softmax(1), other.log_softmax(1)
    return any(alike(own, form) for form in forms) or alike(
        own.softmax(1), other.softmax(1)
    )
