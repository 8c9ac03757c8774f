"""`compute=dask`, against real schedulers and worker processes on loopback."""

import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from run_helpers import assert_same_result, assert_same_shards, copy_generator_cache, wait_until

from o2p.engine.compute import ComputeBackend
from o2p.engine.jobs import StageVersionError, active_stages
from o2p.engine.store import Store
from o2p.errors import O2PError
from o2p.pipelines.semantic_pooling.detection import store_listed_boxes

distributed = pytest.importorskip("distributed")

from o2p.engine import dask_executor  # noqa: E402


def create_scheduler():
    options = {"dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address=None, scheduler_kwargs=options)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler with a small worker, and a large one that has two threads."""
    worker_directory = tmp_path_factory.mktemp("workers")
    with create_scheduler() as scheduler, distributed.Client(scheduler, set_as_default=False) as client:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", scheduler.scheduler_address, "--no-nanny"]
        command += ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0", "--death-timeout=60"]
        small, large = (
            subprocess.Popen([*command, f"--nthreads={n}", f"--memory-limit={4 * n}GB"], cwd=worker_directory)
            for n in (1, 2)
        )
        try:
            client.wait_for_workers(2, timeout=240)
            yield SimpleNamespace(address=scheduler.scheduler_address, client=client, small=small, large=large)
        finally:
            for worker in (small, large):
                worker.kill()
                worker.wait()


def test_run_threaded_selects_worker_with_most_memory(cluster, tmp_path):
    with closing(dask_executor.DaskExecutor(cluster.address, 1, Store(tmp_path))) as executor:
        assert {executor.run_threaded(lambda thread_count: os.getpid(), ()) for _ in range(5)} == {cluster.large.pid}


def test_map_preserves_order_arguments_and_exceptions(cluster, tmp_path):
    def raise_os_error():
        raise OSError("raised by the job")

    calls = [((abs, -number),) for number in range(110)]  # each has the form of a Dask task tuple
    with closing(dask_executor.DaskExecutor(cluster.address, 1, Store(tmp_path))) as executor:
        assert list(executor.map(list, calls)) == [list(*call) for call in calls]
        with pytest.raises(OSError, match="raised by the job"):
            list(executor.map(raise_os_error, [()]))
    assert not Store(tmp_path).get_file_sizes()


def test_run_with_killed_worker_equals_local_run(cluster, toy, o2p_command, tmp_path, monkeypatch):
    def kill_busy_worker():
        (address,) = [address for address, threads in cluster.client.nthreads().items() if threads == 1]
        wait_until(lambda: any(tmp_path.glob("work/proposals/*")) and cluster.client.processing()[address])
        cluster.small.kill()

    copy_generator_cache(toy.work, tmp_path / "work")
    monkeypatch.delattr("o2p.learning.coordinate_descent.Solver.minimise_objective")  # so only a worker can train
    with ThreadPoolExecutor(1) as pool:
        kill_future = pool.submit(kill_busy_worker)
        o2p_command("run", *toy.overrides(workdir="work", out="out", compute="dask", compute__address=cluster.address))
        kill_future.result()
    assert len(cluster.client.nthreads()) == 1
    assert_same_result(tmp_path / "out", toy.out)
    assert_same_shards(tmp_path / "work", toy.work)


POOLING_SOURCE = """
from o2p.registry import register_pooling

@register_pooling("diagonal_sqrt", dims=lambda dims: dims)
def pool_diagonal_sqrt(moments):
    return moments.diagonal(axis1=1, axis2=2) ** 0.5
"""


def test_pooling_extension_reaches_workers_without_its_file(cluster, toy, o2p_command, tmp_path, monkeypatch):
    def run_without_extension_file(workdir):
        """Return the stages that were computed. The file exists only until the first job is dispatched."""
        extension_path.write_text(POOLING_SOURCE)
        overrides = toy.overrides(workdir=workdir, out="out", compute="dask", compute__address=cluster.address)
        o2p_command("run", *overrides, *extension_overrides)
        assert not extension_path.exists()
        stages = json.loads(Path("out/run.json").read_text())["stages"]
        return {name for name, stage in stages.items() if stage["computed"]}

    def remove_file_and_connect(executor):
        extension_path.unlink(missing_ok=True)
        connect(executor)

    def clear_registry():
        from o2p import registry

        registry._EXTENSIONS.clear()

    extension_path, connect = tmp_path / "diagonal_pooling.py", dask_executor.DaskExecutor._connect
    extension_path.write_text(POOLING_SOURCE)
    extension_overrides = [f"extensions=[{extension_path}]", "features.pooling=diagonal_sqrt", "data.limit=3"]
    monkeypatch.setattr("o2p.registry._EXTENSIONS", {})
    monkeypatch.setattr(dask_executor.DaskExecutor, "_connect", remove_file_and_connect)
    o2p_command("run", *toy.overrides(workdir="local", out="expected"), *extension_overrides)

    # First, while no worker has loaded the model: only `predict` is left, and it has to deliver the extension itself.
    shutil.rmtree(shutil.copytree("local", "resumed") + "/predict")
    assert run_without_extension_file("resumed") == {"predict"}
    assert_same_result(tmp_path / "out", tmp_path / "expected")

    cluster.client.run(clear_registry)
    assert {"descriptors", "train", "predict"} <= run_without_extension_file("fresh")
    assert_same_result(tmp_path / "out", tmp_path / "expected")


@pytest.mark.skipif(not Path("/proc/self/cwd").exists(), reason="needs a path that differs between processes")
def test_worker_without_shared_workdir_is_rejected(cluster, toy, o2p_command):
    overrides = toy.overrides(workdir="/proc/self/cwd/work", compute="dask", compute__address=cluster.address)
    (line,) = o2p_command("run", *overrides, fails=True)
    assert "a Dask worker does not see this directory" in line
    assert not Path(psutil.Process(cluster.large.pid).cwd(), "work").exists()


def test_worker_with_other_package_version_is_rejected(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "metadata", SimpleNamespace(version=lambda name: "0.0.1"))
    monkeypatch.setattr(dask_executor, "_get_package_version", dask_executor._get_package_version.__wrapped__)
    executor = dask_executor.DaskExecutor(cluster.address, 1, Store(tmp_path))
    with closing(executor), pytest.raises(O2PError, match=r"this run has 0\.0\.1"):
        list(executor.map(abs, [(1,)]))


def test_worker_rejects_other_stage_version(cluster, tmp_path):
    newer_stage = replace(store_listed_boxes, version=store_listed_boxes.version + 1)
    with closing(dask_executor.DaskExecutor(cluster.address, 1, Store(tmp_path))) as executor:
        assert list(executor.map(callable, [(store_listed_boxes,)])) == [True]
        with pytest.raises(StageVersionError, match="stage detect"):
            list(executor.map(callable, [(newer_stage,)]))
        with active_stages.set((newer_stage,)), pytest.raises(StageVersionError, match="stage detect"):
            executor.run_threaded(abs, ())


def test_local_cluster_binds_only_loopback_and_shuts_down(toy, o2p_command, tmp_path, monkeypatch):
    main_process, stop_cluster, observed = psutil.Process(), dask_executor._stop_local_cluster, SimpleNamespace()

    def list_listening_addresses(processes):
        sockets = (connection for process in processes for connection in process.net_connections())
        return {connection.laddr for connection in sockets if connection.status == psutil.CONN_LISTEN}

    def inspect_and_stop_cluster(local):
        observed.workers = [psutil.Process(nanny.pid) for nanny in local.workers.values()]
        observed.addresses = list_listening_addresses([main_process, *observed.workers]) - before
        stop_cluster(local)

    before = list_listening_addresses([main_process])
    monkeypatch.setattr(dask_executor, "_stop_local_cluster", inspect_and_stop_cluster)
    shutil.rmtree(shutil.copytree(toy.work, tmp_path / "work") / "train")
    o2p_command("run", *toy.overrides(workdir="work", out="out", compute="dask"))
    assert json.loads(Path("out/run.json").read_text())["stages"]["train"]["computed"] == 1
    assert_same_shards(tmp_path / "work", toy.work)
    assert len(observed.addresses) >= 5 and {address.ip for address in observed.addresses} == {"127.0.0.1"}
    assert list_listening_addresses([main_process]) == before and not any(
        worker.is_running() for worker in observed.workers
    )


def test_run_threaded_starts_no_local_worker_if_call_fills_memory(cluster, tmp_path):
    for address, expected in {None: os.getpid(), cluster.address: cluster.large.pid}.items():
        with closing(ComputeBackend(cluster=dask_executor.DaskExecutor(address, 1, Store(tmp_path)))) as compute:
            assert compute.run_threaded(lambda thread_count: os.getpid(), fills_memory=True) == expected


def test_map_reports_lost_scheduler(tmp_path):
    with (
        create_scheduler() as scheduler,
        closing(dask_executor.DaskExecutor(scheduler.scheduler_address, 1, Store(tmp_path))) as executor,
    ):
        closing_thread = threading.Thread(
            target=lambda: wait_until(lambda: any(tmp_path.glob("*/*"))) and scheduler.close()
        )
        closing_thread.start()
        with pytest.raises(O2PError, match="scheduler was lost"):
            list(executor.map(abs, [(1,)]))
        closing_thread.join()


def test_unreachable_scheduler_fails_only_with_pending_jobs(toy, o2p_command, monkeypatch):
    monkeypatch.setattr(dask_executor, "_CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        port = unlistening_socket.getsockname()[1]
        for address in (f"tcp://127.0.0.1:{port}", f"ftp://127.0.0.1:{port}"):
            overrides = toy.overrides(compute="dask", compute__address=address, out="out")
            (line,) = o2p_command("run", *overrides, "workdir=work", fails=True)
            assert f"compute.address is {address}, and no Dask scheduler answers" in line
        o2p_command("run", *overrides)


def test_missing_distributed_package_reports_install_command(toy, o2p_command, monkeypatch):
    monkeypatch.delitem(sys.modules, dask_executor.__name__)
    monkeypatch.setitem(sys.modules, "distributed", None)
    assert "pip install distributed" in o2p_command("run", *toy.overrides(compute="dask"), fails=True)[0]
