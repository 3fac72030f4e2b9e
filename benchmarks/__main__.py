"""Run the sampler's tests and every benchmark of it on one device.

Needs only the library's own dependencies, pytest and MNIST.
"""

import argparse
import subprocess
import sys

from riskbook_lib.sampling.devices import resolve_device

NETWORK_TESTS = ("landscape", "layerwise", "minibatch", "gibbs", "annealed", "methods")
TESTS = ["tests/sampling", *(f"tests/networks/test_{n}.py" for n in NETWORK_TESTS)]
QUICK_OPTIONS = {
    "perceptron": "--seeds 2",
    "calibration": "--quick",
    "network_calibration": "--seeds 1 --only 352",
    "forward_pass": "",
    "launches": "--digits 20 --chains 2 --only layer",
    "network_descent": "--chains 1 --patience 2",
    "network_speed": "--scored 200 --burn-in 1 --stages 1",
    "fast_path": "--only sweeps small --scored 1200 --beta 30 --sweeps 1",
    "network_curve": "--scored 200 --beta-max 20 --effort 0.3",
    "residual": "--scored 100 --beta-max 10 --effort 0.3",
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("--device", default="auto")
parser.add_argument(
    "--quick",
    action="store_true",
    help="run only the tests of this device, and the benchmarks at a small size",
)
options = parser.parse_args()
# Tests that run on each device have its kind in their names.
only = ["-k", resolve_device(options.device).type] if options.quick else []
commands = [["pytest", "-q", *TESTS, *only]]
for name, smaller in QUICK_OPTIONS.items():
    extra = smaller.split() if options.quick else []
    commands.append([f"benchmarks.{name}", "--device", options.device, *extra])
failed = []
for command in commands:
    print(f"\n## python -m {' '.join(command)}\n", flush=True)
    if subprocess.run([sys.executable, "-m", *command], check=False).returncode:
        failed.append(command[0])
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
