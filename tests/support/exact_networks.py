"""Networks whose errors under the prior are exactly Binomial(n, 1/2), at any size.

The inputs are orthogonal, so each example meets first-layer weights of its own. There
are no biases and every layer is odd, so negating those weights flips that example's
answer and no other's. Each is therefore right with chance 1/2, independently.
"""

import math

import numpy as np
import torch
from scipy import special, stats
from torch import nn

import riskbook_lib as rb


def dense(inputs, outputs):
    return nn.Linear(inputs, outputs, bias=False)


def normalised(n, units):
    return nn.Sequential(
        dense(n, units), nn.LayerNorm(units, elementwise_affine=False), dense(units, 2)
    )


class Residual(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.first, self.block, self.last = dense(n, 6), dense(6, 6), dense(6, 2)

    def forward(self, x):
        x = self.first(x).tanh()
        return self.last(x + self.block(x).tanh())


def vectors(n):
    return torch.eye(n) * n**0.5


def images():
    """Example i lights pixel i of each of four patches, with strengths of its own."""
    strengths = 4 * torch.randn(16, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    pixels = torch.eye(16).view(16, 1, 4, 4)
    return torch.stack([a.kron(b) for a, b in zip(strengths, pixels, strict=True)])


NETWORKS = {  # a function that makes the model, and its inputs
    "no trunk: linear": (lambda: nn.Sequential(dense(20, 2)), vectors(20)),
    "no trunk: tanh": (
        lambda: nn.Sequential(dense(16, 8), nn.Tanh(), dense(8, 2)),
        vectors(16),
    ),
    "trunk: 256 weights": (lambda: normalised(30, 8), vectors(30)),
    "trunk: 352 weights": (lambda: normalised(20, 16), vectors(20)),
    "trunk: residual": (lambda: Residual(12), vectors(12)),
    "trunk: convolution": (
        lambda: nn.Sequential(
            nn.Conv2d(1, 4, 4, stride=4, bias=False),
            nn.Tanh(),
            nn.Flatten(),
            dense(16, 2),
        ),
        images(),
    ),
    "trunk: 26,000 weights": (lambda: normalised(30, 800), vectors(30)),
    "1,000 examples": (lambda: nn.Sequential(dense(1000, 2)), vectors(1000)),
}


def exact_landscape(name, device="cpu"):
    make, x = NETWORKS[name]
    return rb.NetworkLandscape(make(), x, torch.arange(len(x)) % 2, device=device)


class Truth:
    """What a curve's estimates should be, for n examples."""

    def __init__(self, n):
        self.n, self.log_version_space = n, -n * math.log(2)
        self.risks = np.arange(n + 1) / n
        self._log_masses = stats.binom.logpmf(np.arange(n + 1), n, 0.5)

    def log_partition(self, beta):
        return self.n * np.log((1 + np.exp(-beta / self.n)) / 2)

    def boltzmann_risk(self, beta):
        return special.expit(-beta / self.n)

    def log_mass(self, r):
        return stats.binom.logcdf(np.floor(r * self.n + 1e-6), self.n, 0.5)

    def annealed_risk(self, m):
        tilted = self._log_masses + special.xlog1py(m, -self.risks)
        return special.softmax(tilted) @ self.risks
