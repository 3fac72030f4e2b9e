import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest
import torch
from long_runs import (
    QUICK,
    RunsEachTaskTwice,
    assert_same_samples,
    in_populations,
    interrupted,
    network,
    valley,
)

import riskbook_lib as rb
from riskbook_lib.sampling import target
from riskbook_lib.sampling.run import checkpoint
from riskbook_lib.sampling.run.workers import IdleWorkersWarning

SHORT = QUICK | {"beta_max": 0.4}


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture(autouse=True)
def one_thread():
    """As Dask's workers have."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("executor", "kernel"), [(ThreadPoolExecutor, "pcn"), (RunsEachTaskTwice, "auto")]
)
def test_a_network_gives_the_serial_samples(executor, kernel):
    run = partial(rb.risk_entropy, network(), **SHORT, kernel=kernel)
    with executor() as pool:
        assert_same_samples(run(executor=pool), run())


def test_processes_take_a_lambda_and_share_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_WORK_PER_WRITE", 0)
    run = partial(rb.risk_entropy, valley(), **SHORT, checkpoint=tmp_path / "run.npz")
    with interrupted(lambda stages: len(stages) == 2):
        run()
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        interrupted(lambda stages: stages[-1].heating),
    ):
        run(executor=pool)
    assert_same_samples(run(), run(checkpoint=None))


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_dask_outlives_a_killed_worker(client, tmp_path):
    driver, path, fuse = os.getpid(), tmp_path / "run.npz", tmp_path / "fuse"

    def kill_one_worker_mid_run():
        if os.getpid() != driver and path.exists():
            try:
                fuse.unlink()
            except FileNotFoundError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

    risky = in_populations(rb.Landscape, 3)(
        lambda w: kill_one_worker_mid_run() or w.square().sum(1), 3
    )
    fuse.touch()
    before = set(client.run(os.getpid).values())
    curve = rb.risk_entropy(
        risky, **SHORT, checkpoint=path, executor=client.get_executor()
    )
    assert len(before - set(client.run(os.getpid, on_error="ignore").values())) == 1
    assert_same_samples(curve, rb.risk_entropy(risky, **SHORT))
    assert curve.info["cpu_seconds"] > 0
    assert curve.info["hardware"].endswith("(cpu, 1 thread)")


def test_a_dask_client_serves_as_an_executor(client):
    run = partial(rb.risk_entropy, valley(), **SHORT)
    assert_same_samples(run(executor=client), run())


def test_a_workers_error_reaches_the_caller(client):
    holed = in_populations(rb.Landscape)(lambda w: (w[:, 0] + 3).log(), 1)
    with pytest.raises(ValueError, match="NaN"):
        rb.risk_entropy(holed, **QUICK, executor=client)


def test_a_worker_finds_its_own_device(monkeypatch):
    parcel = pickle.dumps(rb.Landscape(partial(torch.sum, dim=1), 2, device="auto"))
    monkeypatch.setattr(target, "resolve_device", lambda *_: torch.device("meta"))
    arrived = pickle.loads(parcel)
    assert arrived.device.type == "meta"
    assert arrived.target.weights(arrived.target.prior_draws(3, None)).is_meta


def test_one_population_is_warned_of(bowl):
    with ThreadPoolExecutor() as pool, pytest.warns(IdleWorkersWarning) as caught:
        rb.risk_entropy(bowl, **SHORT, executor=pool)
    assert caught[0].filename == __file__


def test_what_cannot_be_sent():
    lock = threading.Lock()
    locked = in_populations(rb.Landscape)(lambda w: w.sum(1) + lock.locked(), 1)
    with pytest.raises(TypeError, match="cannot be sent.*lock"):
        rb.risk_entropy(locked, **SHORT, executor=RunsEachTaskTwice())


@pytest.mark.parametrize("executor", ["tcp://127.0.0.1:8786", 4, ThreadPoolExecutor])
def test_what_is_not_an_executor(bowl, executor):
    with pytest.raises(TypeError, match="executor must be"):
        rb.risk_entropy(bowl, 1, executor=executor)
