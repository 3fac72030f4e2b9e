"""How long and how often each layer-by-layer move is, for each kind of network."""

from dataclasses import dataclass, replace

from riskbook_lib.networks.samplers.layerwise.basis import MOST_ANCHORS

MOST_STEPS = 50  # of a trajectory
FIRST_DIRECTIONS = 256  # in a basis that begins small and grows with β


@dataclass(frozen=True)
class Sweep:
    """One move of the trunk, and then rounds of moves of the head.

    The directions of the head's first layer, strongest first, move in three overlapping
    sets: the strong ones often, the leading ones once a round, and the weak others
    apart from the upper layers, which allows them long steps.
    """

    strong: int = 64  # directions
    leading: int = 256
    rounds: int = 2
    trajectories: int = 12  # of the strong directions in a round, at most
    steps: int = 160  # in all of those, at most
    longest: int = MOST_STEPS  # steps in one of them
    bridge: int = 1  # length of the head's part in a move of the trunk, in trajectories
    window: int = 1  # points at each end of the bridge, over which its test averages
    inertia: int = 1  # the least of any step size, for a sweep that has few trials
    trunk_every: int = 1  # sweeps
    tempering_levels: int = 0  # of the surrogate, in a joint move


USUAL = Sweep()
# Each trajectory moves everything.
FEW_DIRECTIONS = Sweep(trajectories=3)
# With many examples, the head's steps cost little beside the joint move's.
SMALL_TRUNK = Sweep(rounds=3, trajectories=30, steps=1500, tempering_levels=8)
# A round costs a sixth of a move of the trunk. This is CNN1's.
LARGE_CLASSIFIER = Sweep(
    leading=64, trajectories=6, longest=12, bridge=4, window=8, inertia=12
)
# A step through a wide layer is dear, and the layers above can follow a change alone.
WIDE_HEAD = Sweep(strong=0, rounds=1, steps=320, bridge=12)
WIDE_HEAD_FEW_EXAMPLES = replace(WIDE_HEAD, trajectories=24, bridge=2)
# The trunk lags long after the head has settled. This is CNN2's.
WIDE_HEAD_OVER_TRUNK = replace(WIDE_HEAD, trajectories=3, bridge=8, window=8)
# No few directions matter most, so a surrogate that suits those would stall the rest.
FLAT_SPECTRUM = Sweep(MOST_ANCHORS, MOST_ANCHORS, trajectories=4, steps=60)
# Many short stages, in which every direction matters, as all examples must be fitted.
PERFECT_FIT = Sweep(
    MOST_ANCHORS, MOST_ANCHORS, 1, trajectories=40, steps=40, trunk_every=5
)
