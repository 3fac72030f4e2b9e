"""Several inputs, wrapped outputs, labels at each position, and frozen layers."""

import gc
import pickle
import weakref
from collections import UserDict
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from emulated_gpu import EmulatedGPU
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import riskbook_lib as rb
from riskbook_lib.networks.model import scoring, splitting
from riskbook_lib.networks.model.randomness import private_randomness

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(19, 4, generator=GENERATOR)
IDS = torch.randint(7, (19, 5), generator=GENERATOR)
MASK = torch.arange(5) < 2 + torch.arange(19)[:, None] % 4
Y = torch.arange(19) % 2
TEXT = {"ids": IDS, "mask": MASK}
NEXT = IDS.masked_fill(~MASK, -100)


@pytest.fixture(autouse=True)
def seeded():
    with private_randomness():
        yield


class Text(nn.Module):
    """In the style of Hugging Face, down to a branch on the mask."""

    def __init__(self, *fixed, outputs=2):
        super().__init__()
        self.embed = nn.Embedding(7, 4, padding_idx=0)
        self.blocks = nn.ModuleList(nn.Linear(4, 12) for _ in range(2))
        self.head = nn.Linear(4, outputs)
        for path in fixed:
            self.get_submodule(path).requires_grad_(False)

    def hidden(self, ids, mask):
        hidden = self.embed(ids)
        mask = None if mask.all() else mask[:, None, None]
        for block in self.blocks:
            heads = block(hidden).view(*ids.shape, 2, 6).transpose(1, 2)
            mixed = F.scaled_dot_product_attention(*heads.chunk(3, -1), mask)
            hidden = hidden + mixed.transpose(1, 2).reshape(hidden.shape)
        return hidden

    def forward(self, ids, mask):
        return SimpleNamespace(logits=self.head(self.hidden(ids, mask)[:, 0]))


class Language(Text):
    def __init__(self, *fixed, shifts=False):
        super().__init__(*fixed, outputs=7)
        self.shifts = shifts

    def forward(self, ids, mask, labels=None):
        logits = self.head(self.hidden(ids, mask))
        if labels is None:
            return {"logits": logits}
        if self.shifts:
            logits, labels = logits[:, :-1], labels[:, 1:]
        return {"logits": logits, "loss": F.cross_entropy(logits.mT, labels)}


class Net(nn.Module):
    def __init__(self, run):
        super().__init__()
        self.fixed = nn.Linear(4, 4).requires_grad_(False)
        self.a, self.b, self.run = nn.Linear(4, 4), nn.Linear(4, 2), run

    def forward(self, x):
        return self.run(self, x)


BACKBONE = "embed", "blocks"


def measured(model, *data, loss="cross-entropy", device="cpu", **options):
    return rb.NetworkLandscape(model, *data, loss=loss, device=device, **options)


@torch.no_grad()
def assert_own_risk(landscape, own, held_out=False):
    """At fresh draws, the risk is `own(model)` for the model that holds each."""
    position = torch.randn(3, landscape.dim, generator=GENERATOR.manual_seed(1))
    position = position.to(landscape.device, landscape.dtype)
    risks = (landscape.target.holdout_risk if held_out else landscape.target.risk)(
        position
    )
    models = list(map(landscape.to_model, landscape.target.weights(position)))
    assert risks.tolist() == pytest.approx([own(m).item() for m in models], rel=1e-4)
    again = landscape.target.weights(landscape.target.whiten(models[0]))
    assert torch.allclose(again, landscape.target.weights(position[0]), atol=1e-5)


def text_loss(model):
    return F.cross_entropy(model(IDS, MASK).logits, Y)


def net_loss(model):
    return F.cross_entropy(model(X.clone()), Y)


def passes_through(layer, landscape_of):
    """A landscape, and the examples that the layer then sees in a risk."""
    seen = []
    layer.register_forward_hook(lambda m, x, out: seen.append(len(out)))
    landscape = landscape_of()
    seen.clear()
    landscape.target.probe()
    return landscape, sum(seen)


ROWS = [
    {"mask": m, "labels": y, "ids": i} for i, m, y in zip(IDS, MASK, Y, strict=True)
]
FORMS = {
    "dict": (TEXT, Y),
    "mapping of arrays": (UserDict({k: v.numpy() for k, v in TEXT.items()}), Y),
    "tuple": ((IDS, MASK), Y),
    "labels": (TEXT | {"labels": Y},),
    "loader of dicts": (DataLoader(ROWS, 4),),
    "loader of tuples": (
        DataLoader([(r[:2], r[2]) for r in zip(IDS, MASK, Y, strict=True)], 2),
    ),
    "loader of (dict, label)": (
        DataLoader([({k: r[k] for k in TEXT}, r["labels"]) for r in ROWS], 6),
    ),
    "triples": (TensorDataset(IDS, MASK, Y),),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_several_inputs_gives_the_models_own_risk(form):
    data, model = FORMS[form], Text()
    landscape = measured(model, *data, holdout=data if data[1:] else data[0])
    assert_own_risk(landscape, text_loss)
    assert_own_risk(landscape, text_loss, held_out=True)
    assert list(landscape.scales) == [name for name, _ in model.named_parameters()]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_model_may_take_the_whole_dict_and_its_integers_stay_exact(dtype):
    model = Net(lambda m, x: m.b(m.a(x["x"])) * (x["id"] % 3)[:, None]).to(dtype)
    ids = 2**60 + torch.arange(19)
    landscape = measured(model, {"x": X.double(), "id": ids}, Y)
    given = {"x": X.to(landscape.dtype), "id": ids}
    assert_own_risk(landscape, lambda m: F.cross_entropy(m(given), Y))


def test_a_tuple_with_a_tensor_for_each_label_is_still_a_list_of_examples():
    landscape = measured(nn.Linear(4, 2), tuple(X[:4]), Y[:4])
    assert torch.equal(landscape.target.scorer.examples.x, X[:4])


@pytest.mark.parametrize("fixed", [(), BACKBONE, ("embed",)])
def test_held_out_text_may_have_another_length(fixed):
    short = IDS[:, :4], MASK[:, :4]
    landscape = measured(Text(*fixed), (IDS, MASK), Y, holdout=(short, Y))
    assert_own_risk(landscape, lambda m: F.cross_entropy(m(*short).logits, Y), True)


@pytest.mark.parametrize("fixed", [(), BACKBONE])
@pytest.mark.parametrize("shifts", [False, True])
def test_labels_at_each_position_give_the_models_own_loss(shifts, fixed):
    batch = TEXT | {"labels": NEXT.index_fill(0, torch.tensor([3]), -100)}
    some = {key: values[2:7] for key, values in batch.items()}
    landscape = measured(Language(*fixed, shifts=shifts), batch, holdout=some)
    assert_own_risk(landscape, lambda m: m(**batch)["loss"])
    assert_own_risk(landscape, lambda m: m(**some)["loss"], held_out=True)


RAGGED = [{k: v[:4] if i and v.ndim else v for k, v in ROWS[i].items()} for i in (0, 1)]


@pytest.mark.parametrize(
    "model, data, options, message",
    [
        (Text, (TEXT,), {}, "y is missing"),
        (Text, (TEXT | {"labels": Y}, Y), {}, "Leave y out"),
        (Text, ({"labels": Y},), {}, "no inputs"),
        (Text, (TEXT | {"mask": MASK[1:]}, Y), {}, r"x\['mask'\] has 18 examples"),
        (Text, ((IDS, MASK / 0), Y), {}, r"x\[1\] holds NaN"),
        (Text, (TEXT | {"text": ["a"] * 19}, Y), {}, r"x\['text'\] must be a tensor"),
        (Text, (TEXT | {"row": Y}, Y), {}, "unexpected keyword argument 'row'"),
        (Text, ((torch.cat([IDS[1:], IDS[:1] + 7]), MASK), Y), {}, "IndexError"),
        (Text, (DataLoader(RAGGED),), {}, "Pad or resize"),
        (Text, (TEXT, Y), {"holdout": (IDS, Y)}, "held-out x one tensor"),
        (Language, (TEXT, NEXT), {"loss": "zero-one"}, 'loss="cross-entropy"'),
        (Language, (TEXT, NEXT[:, 1:]), {}, "a whole-number label for each position"),
        (Language, (TEXT, NEXT.clamp(min=-1)), {}, "run from -1 to 6"),
        (Language, (TEXT, 0 * NEXT - 100), {}, "no position counts"),
    ],
)
def test_bad_input_is_refused_by_name(model, data, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        measured(model(), *data, **options)


@pytest.mark.parametrize("local", [False, True])
@pytest.mark.parametrize("fixed", [BACKBONE, ("embed", "blocks.0"), ("embed", "head")])
def test_layers_below_every_sampled_weight_do_not_run_again(fixed, local):
    model, prior = Text(*fixed), rb.Prior(local=local)
    landscape, seen = passes_through(
        model.embed, lambda: measured(model, TEXT, Y, prior=prior)
    )
    assert seen == 0
    assert_own_risk(landscape, text_loss)
    assert (landscape.target.scorer.head_obstacle is None) == (
        not local and "head" not in fixed
    )


def in_place(m, x):
    hidden = m.fixed(x)
    hidden += m.a(hidden.clone())
    hidden[:, 0] = 0
    return m.b(hidden)


def by_row(m, x):
    return m.b(m.a(m.fixed(x))) * m.a(x)[torch.arange(len(x)), x.argmax(1), None]


def through_a_view(m, x):
    hidden = m.fixed(x)
    hidden[:, :2].copy_(m.a(x)[:, :2])
    return m.b(hidden)


def rarely(m, x):
    """It takes another path for one example, which is not among those tried first."""
    hidden, rare = m.a(m.fixed(x)), (x == X[-1]).all(1, keepdim=True)
    return m.b(hidden * (1 + rare) if rare.any() else hidden)


RUNS = {
    "adapter": (lambda m, x: m.b(m.fixed(x) + m.a(x)), True),
    "used above too": (lambda m, x: m.b(m.fixed(m.a(m.fixed(x)))), True),
    "examples second": (lambda m, x: m.b(m.a(x) + (m.a.weight @ m.fixed(x).T).T), True),
    "merged axes": (
        lambda m, x: m.b(
            m.a(m.fixed(x).repeat(1, 3).view(-1, 4)).view(len(x), 3, 4)[:, 1]
        ),
        True,
    ),
    "pooling": (lambda m, x: m.b(F.max_pool1d(m.a(m.fixed(x)), 3, 1, 1)), True),
    "in place": (in_place, True),
    "row numbers": (by_row, True),
    "only above": (lambda m, x: m.b(m.fixed(m.a(x))), False),
    "branch on a weight": (
        lambda m, x: m.b(m.a(m.fixed(x)) * (2 if m.a.bias[0] > -0.2 else 1)),
        False,
    ),
    "through a view": (through_a_view, False),
    "rare path": (rarely, False),
}


@pytest.mark.parametrize("name", RUNS)
def test_a_model_is_split_only_where_it_stays_the_same_function(name):
    run, split = RUNS[name]
    model = Net(run)
    landscape, seen = passes_through(model.fixed, lambda: measured(model, X, Y))
    assert (seen == 0) == split
    assert_own_risk(landscape, net_loss)
    if split:
        copied = pickle.loads(pickle.dumps(landscape.target.scorer))
        assert copied.risk(torch.ones(1, landscape.dim)) == landscape.target.risk(
            torch.ones(1, landscape.dim)
        )


def test_a_frozen_backbone_costs_and_gives_what_its_features_do():
    model = Text(*BACKBONE)
    features = model.hidden(IDS, MASK)[:, 0]
    both = [
        measured(*given, Y, loss="zero-one")
        for given in ((model, TEXT), (model.head, features))
    ]
    both[0] = pickle.loads(pickle.dumps(both[0]))
    assert both[0].target.scorer.work == both[1].target.scorer.work
    draws = [rb.sample(each, 1.0, effort=0.1) for each in both]
    assert torch.allclose(*draws, atol=1e-3)


def test_a_sequence_keeps_its_whole_head_and_what_checkpoints_know_it_by(monkeypatch):
    fixed = nn.Linear(4, 4).requires_grad_(False)
    layers = nn.Linear(4, 3), nn.Softplus(), nn.Linear(3, 2)
    model = nn.Sequential(fixed, nn.ReLU(), *layers)
    cached = measured(model, X, Y, holdout=(-X, Y))
    assert list(map(type, cached.target.scorer.model)) == list(map(type, layers))
    monkeypatch.setattr(splitting, "free_bytes", lambda device: 0)
    plain = measured(model, X, Y, holdout=(-X, Y))
    assert len(plain.target.scorer.model) == 5
    assert cached.target.describe() == plain.target.describe()
    assert cached.target.probe() == pytest.approx(plain.target.probe(), rel=1e-6)


@pytest.mark.parametrize(
    "name, reason",
    [("branch on a weight", "__bool__"), ("rare path", "every batch"), ("adapter", "")],
)
def test_a_large_model_is_told_why_its_fixed_layers_run_again(
    name, reason, monkeypatch
):
    monkeypatch.setattr(scoring, "_SMALL", 0)
    with pytest.warns(UserWarning, match=reason) if reason else nullcontext([]) as seen:
        measured(Net(RUNS[name][0]), X, Y)
    assert all(each.filename == __file__ for each in seen)


def hooked():
    model = Net(lambda m, x: m.b(m.a(x)))
    model.b.register_forward_hook(lambda m, x, out: None)
    return model


@pytest.mark.parametrize(
    "build, data, reason",
    [
        (Text, (TEXT, Y), "may branch"),
        (lambda: Language(*BACKBONE), (TEXT, NEXT), "each position"),
        (lambda: Text("embed", "head"), (TEXT, Y), "is fixed"),
        (lambda: Net(lambda m, x: m.b(m.a(x)) / 2), (X, Y), "but in div()"),
        (lambda: Net(lambda m, x: m.a(m.b(x).repeat(1, 2))), (X, Y), "defined before"),
        (lambda: Net(lambda m, x: m.b(m.a(x) * m.b.bias[0])), (X, Y), "elsewhere"),
        (hooked, (X, Y), "has a hook"),
    ],
)
def test_the_reason_for_slow_moves_is_the_true_one(build, data, reason):
    assert reason in measured(build(), *data).target.scorer.head_obstacle


@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_it_all_runs_on_a_gpu_and_travels_to_one(kind):
    batch = TEXT | {"labels": NEXT}
    with EmulatedGPU(kind):
        model = Language("embed", "blocks.0", shifts=True)
        landscape = measured(model, batch, device=kind)
        assert "ids" not in landscape.target.scorer.examples.x  # but features
        landscape = pickle.loads(pickle.dumps(landscape))
        assert_own_risk(landscape, lambda m: m(**batch)["loss"])


@pytest.mark.parametrize("fixed", [(), BACKBONE, ("embed",)])
def test_preparing_keeps_at_most_two_copies_of_a_model(fixed, request):
    models, weights, counts = weakref.WeakSet(), [], []

    class Counted(Text):
        def __setstate__(self, state):  # as each copy is made
            super().__setstate__(state)
            models.add(self)
            weights.append(weakref.ref(self.embed.weight.untyped_storage()))
            counts.extend([len(models), sum(each() is not None for each in weights)])

    gc.disable()  # a copy that waits for the collector takes memory too
    request.addfinalizer(gc.enable)
    measured(Counted(*fixed), TEXT, Y, holdout=(TEXT, Y))
    assert max(counts) == 2
