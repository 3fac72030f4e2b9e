import pytest
import torch
from tiny_networks import EXAMPLES, MODELS, landscape, prior_risks

from riskbook_lib.networks.counting import prior_confusions


def test_the_risks_are_those_of_whole_draws_from_the_prior():
    problem = landscape("wide")
    x, y = problem.target.scorer.examples
    counts = prior_confusions(MODELS["wide"](), x, y, draws=300, redraws=50)
    assert torch.equal(counts.sum(3), y.bincount().expand(300, 50, 3))
    risks = 1 - counts.diagonal(dim1=2, dim2=3).sum(2) / EXAMPLES
    squares = (risks - 2 / 3).square().mean(1)
    exact = (prior_risks(problem)[0] - 2 / 3).square().mean()
    assert abs(squares.mean() - exact) < 4 * squares.std() / 300**0.5 < 0.3 * exact


@pytest.mark.parametrize(
    ("name", "shift", "cause"),
    [("no trunk", 0, "ends in a Linear"), ("wide", 1, "0 to 2")],
)
def test_bad_input_is_refused(name, shift, cause):
    x, y = landscape("wide").target.scorer.examples
    with pytest.raises(ValueError, match=cause):
        prior_confusions(MODELS[name](), x, y + shift, draws=1, redraws=1)
