"""The worker pool on a real Dask cluster."""

import json
import socket
import subprocess
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from cloud_trainer.batch import StoreSink, StoreSource, run_batch
from cloud_trainer.batch.job import USERS_PER_PAGE
from cloud_trainer.corpora import read_manifests
from cloud_trainer.features import load_dataset
from cloud_trainer.personalization import Personalizer, Settings
from cloud_trainer.pool import PoolError, open_pool
from cloud_trainer.service.store import Store
from tests.support import encode_wav
from tests.support.polling import wait_until

distributed = pytest.importorskip("distributed")


@pytest.fixture
def start_cluster(spawn_python, tmp_path, monkeypatch):
    """A function that starts a scheduler and workers on loopback, and returns the address and the processes."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT", "3s")  # bounds the wait for a dead worker
    monkeypatch.setattr("cloud_trainer.pool.CONNECT_TIMEOUT_S", 120)
    run_dask = partial(spawn_python, "-m", "dask", stderr=subprocess.DEVNULL, cwd=tmp_path)
    options = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    file = tmp_path / "scheduler.json"

    def start(worker_count):
        scheduler = run_dask("scheduler", *options, "--port", 0, "--scheduler-file", file)
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        worker_options = "--nthreads", 1, "--no-nanny", "--local-directory", tmp_path
        workers = [run_dask("worker", address, *options, *worker_options) for _ in range(worker_count)]
        with distributed.Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=120)
        return address, scheduler, workers

    return start


def test_cluster_matches_local_results_until_its_last_worker_dies(
    start_cluster, stub_bundle, target_clips, profiles, fill_store, tmp_path, monkeypatch
):
    """The steps share one cluster, because each worker takes seconds to import torch."""
    address, _, workers = start_cluster(2)
    (tmp_path / "corpus").mkdir()
    monkeypatch.chdir(tmp_path / "corpus")  # relative paths must resolve on workers with another working directory
    for index, samples in enumerate(target_clips[:8]):
        Path(f"{index}.wav").write_bytes(encode_wav(samples))
    Path("manifest.csv").write_text("file,speaker\n" + "".join(f"{index}.wav,ann\n" for index in range(8)))
    extract = partial(load_dataset, read_manifests([Path("manifest.csv")], rated=False), stub_bundle.encoder)
    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path / "local-cache"))
    local = extract()
    monkeypatch.setenv("VOICEKIN_CACHE", str(tmp_path / "remote-cache"))
    monkeypatch.setattr("onnxruntime.InferenceSession.run", Mock(side_effect=AssertionError("ran locally")))
    with open_pool(scheduler=address) as pool:
        remote = extract(pool=pool)
    for actual, expected in zip(remote.originals, local.originals, strict=True):
        np.testing.assert_array_equal(actual.features, expected.features)

    monkeypatch.setitem(USERS_PER_PAGE, "cpu", 16)
    personalizer, results = Personalizer(stub_bundle, Settings(steps=2, learning_rate=0.01)), []

    def kill_first_worker(result):
        results.append(result)
        if len(results) == 200:
            workers[0].kill()

    with Store(fill_store(500)) as store, open_pool(scheduler=address) as pool:
        assert pool.workers == 2
        counts = run_batch(personalizer, StoreSource(store), StoreSink(store), pool, on_result=kill_first_worker)
        stored = [personalizer.weights_from_bytes(store.get(index.to_bytes(32)).weights) for index in range(500)]
    assert counts == {"fitted": 500}
    assert len({result.user for result in results}) == 500
    for actual, expected in zip(stored, personalizer.fit(profiles[:500]), strict=True):
        np.testing.assert_allclose(actual.last.weights, expected.last.weights, atol=1e-3)

    monkeypatch.setattr("cloud_trainer.pool.NO_WORKER_TIMEOUT_S", 2)
    with (
        Store(fill_store(500)) as store,
        pytest.raises(PoolError, match="has had no worker for 2 s"),
        open_pool(scheduler=address) as pool,
    ):
        run_batch(personalizer, StoreSource(store), StoreSink(store), pool, on_result=lambda _: workers[1].kill())


def test_function_is_unpickled_once_per_worker_and_a_lost_scheduler_is_an_error(start_cluster):
    address, scheduler, _ = start_cluster(1)
    state = []
    with pytest.raises(PoolError, match="lost the connection"), open_pool(scheduler=address) as pool:  # noqa: PT012
        call_counts = [count for _, count in pool.map(lambda _: state.append(0) or len(state), range(40))]
        assert sorted(call_counts) == list(range(1, 41))
        for _ in pool.map(time.sleep, [0.05] * 100):
            scheduler.kill()


def test_unreachable_scheduler_is_reported(monkeypatch):
    monkeypatch.setattr("cloud_trainer.pool.CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as reserved:  # bound, and not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(PoolError, match=f"cannot connect to .* at {address}"), open_pool(scheduler=address):
            pass
