"""CNN1 from β = 0 to 1,000: do cooling and heating agree, and at what cost?"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

import riskbook_lib as rb
from benchmarks import _cnn1, _timing
from riskbook_lib.publishing import stored_result
from riskbook_lib.sampling.run.plan import Settings


def report(curve: rb.Curve, gigabytes: float | None) -> None:
    hours = curve.info["seconds"] / 3600
    density, rows, gaps = curve._density, [], []
    for beta in curve.betas:
        _, _, gap, error, _ = density.compare(partial(density.mean_excess, beta=beta))
        risk, held_out = curve.boltzmann_risk(beta), curve.holdout_risk(beta)
        gaps.append(abs(gap))
        rows.append(
            [
                f"{beta:.0f}",
                f"{risk.value:.3f} ± {risk.stderr:.3f}",
                f"{held_out.value:.3f} ± {held_out.stderr:.3f}",
                f"{gap:+.3f} ± {error:.3f}",
                "yes" if risk.trusted else "no",
            ]
        )
    _timing.print_table(["β", "R_B", "held out", "cooling − heating", "trusted"], rows)
    # The fits measure risks from the lowest one seen.
    cooling, heating = (
        -fit.free[0, -1] - curve.betas[-1] * density.floor
        for fit in (density.cooling, density.heating)
    )
    scored, worst = curve.info["examples"], curve.betas[np.argmax(gaps)]
    print(f"Largest gap in R_B: {max(gaps):.3f}, at β = {worst:.0f}.")
    print(f"The last log Z: {cooling:.1f} by cooling, {heating:.1f} by heating.")
    error, trusted = curve.boltzmann_risk(curve.betas).stderr.max(), curve.beta_trusted
    _timing.print_targets(
        [
            ("10,000 digits", f"{scored:,}", scored >= 10_000),
            ("Trusted to β = 1,000", f"{trusted:,.0f}", trusted >= 1000),
            ("Standard errors of R_B under 0.01", f"{error:.3f}", error < 0.01),
            ("3 hours of wall time", f"{hours:.1f}", hours <= 3),
            *([("6 GB", f"{gigabytes:.1f}", gigabytes <= 6)] if gigabytes else []),
        ]
    )


def main() -> None:
    parser = _cnn1.options(__doc__)
    parser.add_argument("--scored", default=2000, type=int)
    parser.add_argument("--held-out", default=1000, type=int)
    parser.add_argument("--chains", type=int)
    parser.add_argument("--beta-max", default=1000.0, type=float)
    parser.add_argument("--effort", default=1.0, type=float)
    parser.add_argument("--save", type=Path, help="where to keep the curve")
    parser.add_argument("--stored", help="report on this run of mnist-entropy instead")
    options = parser.parse_args()
    if options.stored:
        report(stored_result("mnist-entropy", options.stored), None)
        return
    torch.set_num_threads(1)  # a core for each population is faster than two for both
    _cnn1.announce(options)
    print(f"{options.scored:,} digits scored, effort {options.effort:g}.", flush=True)
    landscape = _cnn1.landscape(options, options.scored, options.held_out)
    settings = Settings(options.seed, options.effort, chains=options.chains)
    populations = landscape.target.choose(settings).plan.populations
    with ThreadPoolExecutor(2) as pool:
        curve = rb.risk_entropy(
            landscape,
            options.beta_max,
            seed=options.seed,
            effort=options.effort,
            chains=options.chains,
            executor=pool if populations > 1 else None,
        )
    if options.save:
        curve.save(options.save)
    report(curve, _cnn1.peak_gigabytes(options.device))


if __name__ == "__main__":
    main()
