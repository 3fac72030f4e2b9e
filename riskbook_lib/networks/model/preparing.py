"""From a user's model and examples to a Scorer: read, copy, check, record and split."""

import torch
from torch import nn

from riskbook_lib._warnings import warn
from riskbook_lib.networks.model.checks import check, private_copy
from riskbook_lib.networks.model.copying import Original
from riskbook_lib.networks.model.examples import Adapter, Examples, trial
from riskbook_lib.networks.model.losses import Loss
from riskbook_lib.networks.model.normalising import make_spectral_norms_exact
from riskbook_lib.networks.model.prior import Prior, resolve_scales
from riskbook_lib.networks.model.reference import Reference
from riskbook_lib.networks.model.scoring import Scorer
from riskbook_lib.networks.model.splitting import split
from riskbook_lib.sampling.devices import full_precision, resolve_device


def prepare(
    model: nn.Module,
    sets: dict[str, Examples],
    loss: Loss,
    prior: Prior,
    device: str | torch.device,
) -> tuple[Original, Scorer]:
    """At most two copies of the model exist at a time."""
    own = private_copy(model, sets[""].x, prior)
    scales = resolve_scales(own, prior)
    make_spectral_norms_exact(own, scales)
    device = resolve_device(device, next(own.parameters()).dtype)
    original = Original(own, scales, prior.local, device)

    with full_precision(device):
        checked = check(original, model, sets, loss)
        inputs = {which: each.x for which, each in checked.sets.items()}

        reference = Reference(original, trial(inputs[""]), checked.loss, checked.ending)
        working = Adapter(reference.model) if checked.adapted else reference.model
        recording = reference.record(working)

        form = split(working, recording, reference, inputs)
        examples = {w: Examples(x, checked.sets[w].y) for w, x in form.inputs.items()}
        scorer = Scorer(
            form.model,
            {name: scales[own] for name, own in reference.names(form.model).items()},
            prior.local,
            checked.loss,
            examples[""],
            examples.get("held-out "),
            form.no_head,
            checked.prior_saw_inputs,
        )
    if len(checked.unused) == len(scorer.layout.shapes):
        raise ValueError(
            "The model's output uses none of the sampled parameters, which are "
            f"{', '.join(checked.unused)}. Unfreeze one that it does use."
        )
    if checked.unused:
        warn(
            f"The model's output does not use {', '.join(checked.unused)}. Their draws "
            "will follow the prior, and the curve is not affected. If that is "
            "intended, fix them with Prior(scale={name: 0})."
        )
    if form.not_frozen and not scorer.light:
        warn(
            "The model's fixed layers will run at every move, which is slow: "
            f"{form.not_frozen}. To avoid that, pass their outputs as x, and the rest "
            "as the model."
        )
    return original, scorer
