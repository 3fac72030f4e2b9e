"""CNN1's full forward pass on 1,000 digits, against this machine's matrix products."""

import statistics
from collections.abc import Callable

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks import _cnn1, _timing
from riskbook_lib.sampling.devices import normal_like

REPEATS = 9


@torch.no_grad()
def main() -> None:
    parser = _cnn1.options(__doc__)
    parser.add_argument("--digits", default=1000, type=int)
    parser.add_argument("--products", default=[1024, 2048, 3072], type=int, nargs="+")
    options = parser.parse_args()
    _cnn1.announce(options)
    device, generator = options.device, _cnn1.generator(options)
    landscape = _cnn1.landscape(options, options.digits)
    scorer = landscape.target.scorer
    position = normal_like(scorer.layout.centre[None], generator)
    plain = landscape.to_model(scorer.layout.weights(position[0])).to(device)
    jobs: dict[str, Callable[[], object]] = {
        "tuned pass": lambda: scorer.risk(position),
        "model(x), one batch": lambda: plain(scorer.examples.x),
    }
    for size in options.products:
        a = torch.randn(size, size, generator=generator, device=device)
        jobs[f"matrix product, {size}"] = lambda a=a: a @ a
    flops, seconds = {}, {name: [] for name in jobs}
    for name, job in jobs.items():
        with FlopCounterMode(display=False) as counter:
            job()
        flops[name] = counter.get_total_flops()
    for _ in range(REPEATS):  # in turn, so that a change in load hits all alike
        for name, job in jobs.items():
            began = _timing.clock(device)
            job()
            seconds[name].append(_timing.clock(device) - began)
    times = {name: statistics.median(values) for name, values in seconds.items()}
    rates = {name: flops[name] / times[name] / 1e9 for name in jobs}
    _timing.print_table(
        ["", "median seconds", "GFLOP a second"],
        [(name, f"{times[name]:.3f}", f"{rates[name]:.1f}") for name in jobs],
    )
    best = max(rate for name, rate in rates.items() if name.startswith("matrix"))
    share = rates["tuned pass"] / best
    _timing.print_targets([("75% of the best product", f"{share:.0%}", share >= 0.75)])


if __name__ == "__main__":
    main()
