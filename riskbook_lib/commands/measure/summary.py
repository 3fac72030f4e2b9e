"""A measurement in plain words: what was measured, and how far to trust it."""

import math
import textwrap
from itertools import combinations

import numpy as np

from riskbook_lib.commands.measure.data import Data
from riskbook_lib.commands.measure.findings import (
    DELTA,
    Result,
    baseline,
    counts_errors,
    held_out_risk,
    lowest_bound,
    predicted_risk,
    sizes_in_reach,
    was_cut_short,
)
from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.sampling.estimates.curve import Curve
from riskbook_lib.sampling.estimates.estimate import Estimate


def plain(text: str) -> str:
    """Control characters, which a terminal would obey, are spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def summarise(results: list[Result], data: Data) -> str:
    loss = results[0].curve.info["loss"]
    answer, floor = baseline(results[0].curve, data)
    blind = f"The loss is {loss}. Giving only {answer} has risk {floor:.3f}."
    parts = ["DATA", _data(data, blind)]
    for result in results:
        parts += [plain(f"MODEL {result.name} ({result.file})")]
        parts += [*_findings(result.curve), *_training(result), *_bound(result.curve)]
        parts += [*_trust(result), *_prior(result.landscape)]
    if results[1:]:
        pairs = combinations(results, 2)
        parts += ["COMPARISON", *(_compare(*pair, answer, floor) for pair in pairs)]
    parts += ["WHAT THE CHECKS CANNOT SEE", _wrap(_CAVEATS.format(_PREDICTIONS[loss]))]
    return "\n\n".join(parts) + "\n"


_CAVEATS = """A sampled number's +/- is one standard error of the sampler alone; other
examples would give another curve. The prediction is {}. It is not a forecast of
gradient descent. It takes the scored examples for the whole population, which flatters
the model where the held-out risk is higher. Score more examples to close that gap."""
_POSTERIOR = """the mean risk under the prior times exp(-mR), which approximates one
draw from the Bayesian posterior after m examples"""
_PREDICTIONS = {
    "zero-one": """the annealed approximation, for weights drawn from the prior that fit
m examples, and tends to be pessimistic about those""",
    "cross-entropy": _POSTERIOR,
    "squared-error": _POSTERIOR + " whose noise has variance 1/2",
}


def _wrap(*sentences: str) -> str:
    text = " ".join(plain(each.replace("\n", " ")) for each in sentences if each)
    return textwrap.fill(text, 88, break_on_hyphens=False, break_long_words=False)


def _data(data: Data, about_loss: str) -> str:
    x, y = data.scored
    held_out = 0 if data.held_out is None else len(data.held_out.y)
    size = math.sqrt(np.square(x, dtype=float).mean())
    odd = x.dtype.kind == "f" and not 0.2 < size < 5
    return _wrap(
        plain(data.name) + f": {len(y):,} examples scored and {held_out:,} held out,",
        f"each of shape {x.shape[1:]}.",
        *map(plain, data.notes),
        about_loss,
        f"The inputs' root mean square is {size:.3g}, but the default prior suits "
        "inputs near 1. Consider rescaling them." * odd,
    )


def _cell(estimate: Estimate) -> str:
    if math.isnan(estimate.value):
        return "out of reach"
    mark = "" if estimate.trusted else " (not trusted)"
    digits = 3 if estimate.stderr >= 0.001 else 4
    return f"{estimate.value:.3f} +/- {estimate.stderr:.{digits}f}{mark}"


def _depth(curve: Curve) -> str:
    if curve.bin_edges is None or not counts_errors(curve):
        risks = curve.boltzmann_risk(np.array([curve.beta_trusted])).value
    else:
        risks = (curve.bin_edges[1:] - curve.info["resolution"] / 2).clip(max=1)
    mass = curve.log_mass(risks)
    if not mass.trusted.any():
        return ""
    i = mass.trusted.argmax()
    digits, error = abs(mass.value[i]) / math.log(10), mass.stderr[i] / math.log(10)
    return (
        f"One draw in 10^({digits:.1f} +/- {error:.1f}) has a risk of "
        f"{abs(risks[i]):.3f} or less, which is as deep as this run is trusted."
    )


def _table(rows: list[tuple[str, str, str]]) -> str:
    return "\n".join(f"{m:>8}  {first:<31}{second}" for m, first, second in rows)


def _findings(curve: Curve) -> list[str]:
    start = f"Draws from the prior have mean risk {_cell(curve.boltzmann_risk(0))}."
    if not (sizes := sizes_in_reach(curve)):
        more = "run it again" if was_cut_short(curve) else "raise --beta-max"
        return [_wrap(start, _depth(curve), f"For a learning curve, {more}.")]
    rows = [("m", "predicted risk", "held-out risk at that depth")]
    for m in sizes:
        unseen = "none held out"
        if curve.info["held_out"]:
            unseen = _cell(held_out_risk(curve, m))
        rows.append((f"{m:,}", _cell(predicted_risk(curve, m)), unseen))
    return [_wrap(start, _depth(curve), "After m training examples:"), _table(rows)]


def _training(result: Result) -> list[str]:
    if not result.trained:
        return ["No networks were trained."]
    rows = [("m", "risk on the other examples", "risk on its own")]
    for m, sets, risk, stderr, own in result.trained:
        unseen = f"{risk:.3f} +/- {stderr:.3f} ({sets} sets)"
        rows.append((f"{m:,}", unseen, f"{own:.3f}"))
    heading = (
        "Trained by gradient descent, from the prior, on m of the scored examples:"
    )
    return [heading, _table(rows)]


def _bound(curve: Curve) -> list[str]:
    if not counts_errors(curve):
        return ["There is no PAC-Bayes bound, as that needs --loss zero-one."]
    beta, bound = lowest_bound(curve)
    return [
        _wrap(
            f"PAC-Bayes bound: with {1 - DELTA:.0%} confidence, weights drawn at",
            f"beta = {beta:.4g} have a mean risk of at most {_cell(bound)} on the",
            "population that the scored examples came from.",
            "A larger --beta-max may lower it." * (beta == curve.info["beta_max"]),
        )
    ]


def _trust(result: Result) -> list[str]:
    curve, info = result.curve, result.curve.info
    verdict = f"Trust: every check passed, up to beta = {curve.betas[-1]:.4g}."
    if curve.beta_trusted < curve.betas[-1]:
        reason = curve.boltzmann_risk(curve.betas[-1]).reason
        verdict = (
            f"Trust: only up to beta = {curve.beta_trusted:.4g}, of the "
            f"{curve.betas[-1]:.4g} sampled. {reason}"
        )
    elif reason := predicted_risk(curve, sizes_in_reach(curve)).reason:
        verdict = f"Trust: the chains mixed, but not for every prediction. {reason}"
    scorer = result.landscape.target.scorer
    slow = not scorer.small and scorer.head_obstacle
    return [
        _wrap(
            verdict,
            f"The time limit ended the run short of beta = {info['beta_max']:.4g}. The "
            "same command goes further." * was_cut_short(curve),
            f"All the weights moved together, which is slow, as {slow}."
            if slow
            else "",
            f"The run took {info['seconds']:.0f} s on {info['hardware']}, with",
            f"--effort {info['effort']:g} and --seed {info['seed']}.",
        )
    ]


def _prior(landscape: NetworkLandscape) -> list[str]:
    shapes = {n: tuple(p.shape) for n, p in landscape.original.named_parameters()}
    width = max(len(plain(name)) for name in shapes)
    rows = [
        f"  {plain(name):<{width}}  {shapes[name]!s:<20}"
        + (f"  {scale:.3g}" if scale else "  fixed")
        for name, scale in landscape.scales.items()
    ]
    heading = _wrap(
        f"Prior: {landscape.dim:,} independent Gaussian weights, centred on zero, with",
        "these standard deviations. Change one with --prior NAME=SCALE.",
    )
    return [heading, "\n".join(rows)]


def _compare(first: Result, second: Result, answer: str, floor: float) -> str:
    def verdict(opening: str, one: Estimate, other: Estimate) -> str:
        leader = first.name if one.value < other.value else second.name
        if min(one.value, other.value) >= floor:
            lead = f"Neither is ahead, as neither beats giving only {answer}."
        elif abs(one.value - other.value) > 2 * math.hypot(one.stderr, other.stderr):
            lead = f"{leader} is ahead, by over two standard errors."
        else:
            lead = "The difference is within two standard errors."
        return _wrap(f"{opening}: {_cell(one)} against {_cell(other)}.", lead)

    lines = [plain(f"{first.name} against {second.name}")]
    for m in reversed(sizes_in_reach(first.curve)):
        one, other = predicted_risk(first.curve, m), predicted_risk(second.curve, m)
        if one.trusted and other.trusted:
            lines.append(verdict(f"Predicted, at m = {m:,}", one, other))
            break
    else:
        lines.append("No prediction is trusted for both. Raise --effort or --beta-max.")
    ours, theirs = (
        {each.m: Estimate(each.risk, each.stderr, True) for each in result.trained}
        for result in (first, second)
    )
    if shared := ours.keys() & theirs.keys():
        m = max(shared)
        lines.append(verdict(f"Trained, at m = {m:,}", ours[m], theirs[m]))
    return "\n".join(lines)
