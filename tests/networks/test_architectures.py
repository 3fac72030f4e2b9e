import pytest
import torch
from torch import nn

import riskbook_lib as rb
from riskbook_lib.networks.architectures import cnn1, cnn1_star, cnn2, mlp
from riskbook_lib.networks.data import mnist
from riskbook_lib.networks.fitting import prior_draw


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def digits():
    return [nn.functional.avg_pool2d(x, 2) for x, _ in mnist(256, 400)]


@pytest.mark.parametrize(
    ("make", "shape", "parameters", "fixed"),
    [
        (cnn1, (1, 28, 28), 1_199_882, 0),
        (cnn1_star, (1, 28, 28), 1_199_882 + 615_440, 0),
        (mlp, (3, 32, 32), 2_367_754, 0),
        (lambda: mlp((1, 28, 28)), (1, 28, 28), 785 * 768 + 7690, 0),
        (lambda: cnn2(noise(256, 3, 32, 32)), (3, 32, 32), 2_420_746, 2 * 168),
    ],
)
def test_sizes_and_fast_moves(make, shape, parameters, fixed):
    model = make()
    assert sum(p.numel() for p in model.parameters()) == parameters
    landscape = rb.NetworkLandscape(model, noise(2, *shape), [0, 9], device="cpu")
    assert landscape.dim == parameters - fixed
    assert landscape.target.scorer.head_obstacle is None


def test_cnn1_star_can_express_cnn1():
    star, x = cnn1_star(), noise(3, 1, 28, 28)
    nn.init.eye_(star[1].weight)
    nn.init.zeros_(star[1].bias)
    plain = cnn1()
    for ours, theirs in zip(plain.parameters(), star[3:].parameters(), strict=True):
        ours.data = theirs.data
    torch.testing.assert_close(star(x), plain(x))


def test_normalisation_is_repeatable_and_treats_channels_alike(digits):
    first, second = cnn2(digits[0]), cnn2(torch.cat(digits))
    assert not first.training
    for ours, theirs in zip(first.buffers(), second.buffers(), strict=True):
        assert torch.equal(ours, theirs)
        assert len(ours.unique()) == 1


@torch.no_grad()
def test_normalisation_standardises_other_draws_on_other_images(digits):
    trunk, generator = cnn2(digits[0])[:-4], torch.Generator().manual_seed(1)
    draws = [(prior_draw(trunk, generator), x) for x in digits[1].chunk(50)]
    depths = [i for i, layer in enumerate(trunk) if isinstance(layer, nn.BatchNorm2d)]
    assert len(depths) == 4
    for depth in depths:
        outputs = torch.stack([draw[: depth + 1](x) for draw, x in draws]).flatten(1)
        for moment, expected in ((outputs.mean(1), 0), (outputs.square().mean(1), 1)):
            # These 50 draws are noisy, and so were the 32 that set the layer.
            stderr = moment.std() * (1 / 50 + 1 / 32) ** 0.5
            assert abs(moment.mean() - expected) < 4 * stderr < 0.4


@pytest.mark.parametrize("images", [noise(9, 1, 8, 8), noise(256, 8, 8), None])
def test_cnn2_needs_enough_images(images):
    with pytest.raises(ValueError, match="normalisation on 256 images"):
        cnn2(images)
