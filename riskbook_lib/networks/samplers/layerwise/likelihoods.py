"""What a classifier's chains can sample, besides exp(-βR)."""

from dataclasses import dataclass

from torch import Tensor

from riskbook_lib.networks.samplers.layerwise.outputs import Outputs
from riskbook_lib.sampling.likelihood import Likelihood

_LEAST_SHARE = 0.05  # of right answers, in a pull that would be infinite at none


class Annealed(Likelihood):
    """(1 - R)^m, with m as `beta`. The kicks follow it with R made smooth."""

    def log_factor(self, at: Outputs) -> Tensor:
        return self.beta * (-at.risk).log1p()

    def energy(self, at: Outputs) -> Tensor:
        return -self.beta * self._share_right(at).log()

    def gradient(self, at: Outputs) -> Tensor:
        return at.gradient(self.beta).div_(self._share_right(at)[:, None, None])

    def _share_right(self, at: Outputs) -> Tensor:
        return (1 - at.energy(self.beta) / self.beta).clamp(min=_LEAST_SHARE)


@dataclass(frozen=True)
class Softmax(Likelihood):
    """Π softmax(κ × scores)[label], with κ as `beta`. It tends to a perfect fit.

    It is smooth, and pulls on an example however badly that is misclassified. A count
    of errors does neither, and traps chains on their way to zero.

    Scores are in units of the features' spread. Otherwise a small κ would reward a
    trunk for swelling, and the trunk is slow to shrink back.
    """

    speed: float = 1.0  # of the scores, as a chain from the prior moves
    fitted: float = 0.0  # about how many examples the chains get right

    def log_factor(self, at: Outputs) -> Tensor:
        return -self.energy(at)

    def energy(self, at: Outputs) -> Tensor:
        return -at.of_label((self.beta / at.spread * at.scores).log_softmax(1)).sum(1)

    def gradient(self, at: Outputs) -> Tensor:
        sharpness = self.beta / at.spread
        return at.softmax(sharpness).sub_(at.targets.one_hot).mul_(sharpness)

    def observe(self, at: Outputs) -> dict[str, Tensor]:
        """Sums over the examples of each log factor's slope in κ, and of its square."""
        scores = at.scores / at.spread
        shares = (self.beta * scores).softmax(1)
        slopes = (shares * (at.of_label(scores)[:, None] - scores)).sum(1)
        return {
            "slope": slopes.sum(1),
            "squared_slope": slopes.square().sum(1),
            "score_variance": scores.var(1).mean(1),
        }

    @property
    def strength(self) -> float:
        return self.fitted

    @property
    def longest_step(self) -> float:
        """A soft wall's thickness. A longer step would trap a chain near a wall."""
        return 1 / (self.beta * self.speed)


class PerfectFit(Softmax):
    """One for weights that make no error, and zero for others. The softmax steers."""

    def log_factor(self, at: Outputs) -> Tensor:
        return (at.risk == 0).to(at.risk.dtype).log()
