"""A small residual network on 500 digits: how far is it trusted, and at what cost?"""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

import riskbook_lib as rb
from benchmarks import _timing
from riskbook_lib.networks.data import mnist

BETA = 250.0


class Residual(nn.Module):
    """6,186 weights, of which only 170 lie above the pooling."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(1, 8, 5, 2), nn.ReLU(), nn.Conv2d(8, 16, 3, 2), nn.ReLU()
        )
        self.block = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1)
        )
        self.last = nn.Linear(16, 10)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        scores: Tensor = self.last((x + self.block(x)).relu().mean((2, 3)))
        return scores


def separations(curve: rb.Curve, beta: float) -> str:
    """Cooling's less heating's, with an error from the scatter of the chains."""
    cooling, heating = (
        stage.records["trunk"].mean(0) for stage in curve._stages if stage.beta == beta
    )
    error = np.sqrt((cooling.var(ddof=1) + heating.var(ddof=1)) / len(cooling))
    return f"{cooling.mean() - heating.mean():+.2f} ± {error:.2f}"


def report(curve: rb.Curve, minutes: float) -> None:
    density, rows = curve._density, []
    for beta in curve.betas:
        _, _, gap, error, _ = density.compare(partial(density.mean_excess, beta=beta))
        risk = curve.boltzmann_risk(beta)
        rows.append(
            [
                f"{beta:.0f}",
                f"{risk.value:.3f} ± {risk.stderr:.3f}",
                f"{gap:+.3f} ± {error:.3f}",
                separations(curve, beta),
                "yes" if risk.trusted else "no",
            ]
        )
    header = ["β", "R_B", "cooling − heating", "the same, in separation", "trusted"]
    _timing.print_table(header, rows)
    trusted = curve.beta_trusted
    _timing.print_targets(
        [
            (f"Trusted to β = {BETA:g}", f"{trusted:.0f}", trusted >= BETA),
            ("15 minutes", f"{minutes:.1f}", minutes <= 15),
        ]
    )


def main() -> None:
    parser = _timing.options(__doc__, seeds=1)
    parser.add_argument("--scored", default=500, type=int)
    parser.add_argument("--beta-max", default=BETA, type=float)
    parser.add_argument("--effort", default=1.0, type=float)
    options = parser.parse_args()
    torch.set_num_threads(1)
    print(_timing.hardware(options.device), flush=True)
    ((x, y),) = mnist(options.scored)
    landscape = rb.NetworkLandscape(Residual(), x, y, device=options.device)
    for seed in range(options.first_seed, options.first_seed + options.seeds):
        start = _timing.clock(options.device)
        curve = rb.risk_entropy(
            landscape, options.beta_max, seed=seed, effort=options.effort
        )
        report(curve, (_timing.clock(options.device) - start) / 60)


if __name__ == "__main__":
    main()
