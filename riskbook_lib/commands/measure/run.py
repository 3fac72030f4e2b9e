"""Carry out `riskbook measure`: check everything, then sample, then write."""

import argparse
import hashlib
import importlib
import importlib.util
import re
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from riskbook_lib._files import UnusableFile, atomic_write, remove_drafts
from riskbook_lib.commands.measure.data import Data, load_data
from riskbook_lib.commands.measure.findings import (
    Result,
    as_json,
    round_sizes,
    was_cut_short,
)
from riskbook_lib.commands.measure.plot import draw
from riskbook_lib.commands.measure.summary import plain, summarise
from riskbook_lib.commands.measure.training import Trained, train_at
from riskbook_lib.networks.landscape import NetworkLandscape
from riskbook_lib.networks.model.prior import Prior
from riskbook_lib.networks.model.randomness import private_randomness
from riskbook_lib.publishing._book import BookError
from riskbook_lib.publishing._workers import connect
from riskbook_lib.sampling.boltzmann import risk_entropy
from riskbook_lib.sampling.devices import resolve_device
from riskbook_lib.sampling.run.annealing import SlowMovesWarning
from riskbook_lib.sampling.run.plan import Settings

_MARKER = ".riskbook-measure"
_WRITTEN = re.compile(
    r"curve(-\d+)?\.npz|plot\.(png|pdf)|summary\.txt|measurement\.json"
)
_TRAINING_SHARE = 0.25  # of a model's time, under a limit


def measure(options: argparse.Namespace) -> None:
    out: Path = options.out
    deadline = time.monotonic() + options.time_limit
    if options.training_sets == 1:
        raise BookError("One training set gives no error bar. Give 0, or 2 or more.")
    with _mendable(), private_randomness(options.seed):
        resolve_device(options.device)
        _require_ours(out)
        models = [_build(name, options.seed) for name in options.models]
        priors = _priors(models, options.prior)
        data = load_data(options, zip(models, priors, strict=True))
    landscapes = []
    reading = f" (How the data were read: {' '.join(data.notes)})"
    for name, model, prior in zip(options.models, models, priors, strict=True):
        with _mendable(f"{name} on {options.data}: ", reading):
            landscape = _landscape(model, prior, data, options)
            choice = landscape.target.choose(Settings(options.seed, options.effort))
            landscape.target.require_memory(choice.sampler, choice.plan)
        landscapes.append(landscape)

    settings = {
        "beta_max": options.beta_max or len(data.scored.y) / 2,
        "seed": options.seed,
        "effort": options.effort,
    }
    results: list[Result] = []
    checkpoints = []
    sizes = round_sizes(min(settings["beta_max"], len(data.scored.y) / 2))[-4:]
    with _executor(options.scheduler, models) as executor:
        with _mendable():
            out.mkdir(parents=True, exist_ok=True)
            (out / _MARKER).write_text("riskbook measure may replace its files here.\n")
        for name, landscape in zip(options.models, landscapes, strict=True):
            checkpoint = out / _checkpoint_name(name, landscape, data, settings)
            now = time.monotonic()
            seconds = (deadline - now) / (len(models) - len(results))
            until = now + _TRAINING_SHARE * seconds
            trained = _trained(name, landscape, sizes, options, until)
            verb = "Resuming" if checkpoint.exists() else "Measuring"
            _note(f"{verb} {name}, with {landscape.dim:,} weights")
            with _mendable(f"{name}: "), _warnings_as_notes():
                curve = risk_entropy(
                    landscape,
                    **settings,
                    checkpoint=checkpoint,
                    executor=executor,
                    time_limit=max(now + seconds - time.monotonic(), 1e-3),
                )
            file = f"curve-{len(results) + 1}.npz" if results else "curve.npz"
            results.append(Result(name, file, landscape, curve, trained))
            checkpoints.append(checkpoint)

    summary = summarise(results, data)
    with _mendable():
        _write(out, results, data, summary)
    if not any(was_cut_short(result.curve) for result in results):
        for checkpoint in checkpoints:
            checkpoint.unlink(missing_ok=True)
    encoding = sys.stdout.encoding or "utf-8"
    report = f"{summary}\nWritten to {plain(str(out))}"
    print(report.encode(encoding, "backslashreplace").decode(encoding))


def _landscape(
    model: nn.Module, prior: Prior, data: Data, options: argparse.Namespace
) -> NetworkLandscape:
    settings = {
        "holdout": data.held_out,
        "loss": options.loss,
        "device": options.device,
    }
    landscape = NetworkLandscape(model, *data.scored, prior=prior, **settings)
    given = dict(options.prior)
    if "" not in given or len(given) == 1:
        return landscape
    # Only now is it known which of the other parameters the overall scale is for.
    scales = {n: given.get(n, s and given[""]) for n, s in landscape.scales.items()}
    return NetworkLandscape(model, *data.scored, prior=Prior(scales), **settings)


def _trained(
    name: str,
    landscape: NetworkLandscape,
    sizes: list[int],
    options: argparse.Namespace,
    until: float,
) -> list[Trained]:
    if not (sizes and options.training_sets):
        return []
    _note(f"Training {name} on up to {sizes[-1]:,} examples")
    try:
        return train_at(landscape, sizes, options.training_sets, options.seed, until)
    except RuntimeError as error:  # a model without gradients can still be measured
        _note(f"Note: {name} could not be trained: {error}")
        return []


def _write(out: Path, results: list[Result], data: Data, summary: str) -> None:
    # These are made first, so that a failure leaves the earlier measurement whole.
    contents = {
        **draw(results, data),
        "summary.txt": summary.encode(),
        "measurement.json": as_json(results, data).encode(),
    }
    for result in results:
        result.curve.save(out / result.file)
    for name, content in contents.items():
        with atomic_write(out / name) as file:
            file.write(content)
    for path in _results_in(out):
        remove_drafts(path)
        if path.name not in (*contents, *(result.file for result in results)):
            path.unlink()


def _checkpoint_name(
    name: str, landscape: NetworkLandscape, data: Data, settings: dict[str, Any]
) -> str:
    """A name of the run's own, so that a changed command starts afresh."""
    facts = (
        name,
        landscape.original,
        landscape.target.describe(),
        landscape.device,
        settings,
    )
    digest = hashlib.sha256(re.sub("0x[0-9a-f]+", "", repr(facts)).encode())
    for values in data.scored:
        digest.update(values.tobytes())
    return f"{digest.hexdigest()[:12]}.checkpoint"


@contextmanager
def _executor(address: str | None, models: list[nn.Module]) -> Iterator[Any]:
    if address is None:
        yield None
        return
    with connect(address) as client:
        import cloudpickle

        # The workers lack the user's own files, so their classes must travel whole.
        for name in {type(m).__module__ for model in models for m in model.modules()}:
            file = getattr(sys.modules.get(name), "__file__", None)
            if file and not {"site-packages", "dist-packages"} & set(Path(file).parts):
                cloudpickle.register_pickle_by_value(sys.modules[name])
        yield client


def _note(text: object) -> None:
    print(plain(str(text)), file=sys.stderr)


@contextmanager
def _warnings_as_notes() -> Iterator[None]:
    with warnings.catch_warnings(action="once"):

        def show(message: Any, *_: Any, **__: Any) -> None:
            slow = isinstance(message, SlowMovesWarning)  # no kernel can be chosen here
            _note(f"Note: {message.reason if slow else message}")

        warnings.showwarning = show
        yield


@contextmanager
def _mendable(before: str = "", after: str = "") -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise BookError("Memory ran out. Give a smaller --scored.") from error
    except UnusableFile as error:  # a checkpoint, which the user does not name here
        problem = (
            f"{error.path} {error.problem}. Restore it, or delete it to start afresh."
        )
        raise BookError(plain(before + problem)) from error
    except Exception as error:  # the user's model may raise anything, at any time
        message = " ".join(str(error).split())
        if not isinstance(error, ValueError | TypeError | OSError | ImportError):
            message = f"{type(error).__name__}: {message}"
        raise BookError(plain(before + message + after)) from error


def _results_in(out: Path) -> list[Path]:
    return [path for path in out.glob("*") if _WRITTEN.fullmatch(path.name)]


def _require_ours(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is not a folder. Choose another --out.")
    if (found := _results_in(out)) and not (out / _MARKER).exists():
        raise ValueError(
            f"{found[0]} was not written by riskbook measure, so it will not be "
            "replaced. Move it away, or choose another --out."
        )


def _build(name: str, seed: int) -> nn.Module:
    where, _, factory = name.rpartition(":")
    if not where or not factory:
        raise ValueError(
            f"{name} should be MODULE:FACTORY, as in nets:small for the function or "
            "class `small` in nets.py. The data comes last."
        )
    with _users_code(f"{where} could not be imported"), private_randomness(seed):
        found = module = _import(where)
    for part in factory.split("."):
        if not hasattr(found, part):
            own = [
                key
                for key, value in vars(module).items()
                if callable(value)
                and getattr(value, "__module__", 0) == module.__name__
            ]
            raise ValueError(
                f"{where} has no {factory}. It defines: {', '.join(own) or 'nothing'}."
            )
        found = getattr(found, part)
    if isinstance(found, nn.Module):
        return found
    with _users_code(f"{name} could not be called"), private_randomness(seed):
        model = found()  # type: ignore[operator]
    if not isinstance(model, nn.Module):
        raise TypeError(f"{name} must return an nn.Module, not {type(model).__name__}.")
    return model


def _import(where: str) -> ModuleType:
    """A module by its name, from the working folder first, or by its file."""
    file = Path(where)
    folder = str((file.parent if file.suffix == ".py" else Path()).resolve())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    if file.suffix != ".py":
        return importlib.import_module(where)
    name = f"_measured_{file.stem.replace('.', '_')}"  # its stem may be taken
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@contextmanager
def _users_code(failure: str) -> Iterator[None]:
    """In place of a traceback, say what went wrong and at which line."""
    arguments, sys.argv = sys.argv, sys.argv[:1]  # a script may parse its own
    try:
        yield
    except (Exception, SystemExit) as error:
        ours = (__file__, importlib.__file__, "<")
        frames = traceback.extract_tb(error.__traceback__)[1:]
        theirs = [frame for frame in frames if not frame.filename.startswith(ours)]
        line = f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""
        raise ValueError(f"{failure}: {type(error).__name__}: {error}{line}") from error
    finally:
        sys.argv = arguments


def _priors(models: list[nn.Module], given: list[tuple[str, float]]) -> list[Prior]:
    """A named scale applies to each of the models that has that parameter."""
    named = dict(given)
    overall = named.pop("", None)
    if not named:
        return [Prior(overall) for _ in models]
    names = [dict(model.named_parameters()).keys() for model in models]
    for name in named.keys() - set().union(*names):
        known = ", ".join(dict.fromkeys(chain(*names)))
        raise ValueError(f"--prior names {name}, but the parameters are: {known}.")
    return [Prior({n: named[n] for n in named if n in own}) for own in names]
