"""The cache never changes a result: modified inputs, corrupt shards and stage versions."""

import os
import pickle
import subprocess
import sys
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import h5py
import numpy as np
import pytest

from o2p.engine import digests
from o2p.engine.compute import ComputeBackend
from o2p.engine.console import print_message
from o2p.engine.digests import InputChangedError
from o2p.engine.graph import JobGraph
from o2p.engine.jobs import JobsFailedError, StageVersionError, define_stage
from o2p.engine.runner import GraphRunner
from o2p.engine.store import CorruptShardError, Shard, Store
from o2p.errors import O2PError
from o2p.io import atomic_write, hdf5
from o2p.io.atomic_write import write_atomically

pending_interferences = []


@lru_cache
def read_number(path):
    return int(path.read_text())


@define_stage("parse", 1)
def parse_file(path):
    if pending_interferences:
        return {"value": pending_interferences.pop()(path)}
    return {"value": read_number(path)}


@define_stage("double", 1)
def double_value(shard):
    return {"value": 2 * shard["value"]}


def get_value(shard):
    return shard["value"]


@define_stage("sum", 1, in_main_process=True)
def sum_values(shards, compute):
    return {"value": sum(compute.map(get_value, zip(shards)))}


class PicklingCompute(ComputeBackend):
    """Pickles each call, as an executor with worker processes does."""

    def map(self, function, calls):
        return (pickle.loads(pickle.dumps(function(*pickle.loads(pickle.dumps(call))))) for call in calls)


@pytest.fixture
def input_path(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/number.txt").write_text("3")
    return tmp_path / "data/number.txt"


def create_graph(tmp_path, compute=None):
    return JobGraph(Store(tmp_path / "work"), compute or ComputeBackend())


def flip_bit(path, offset=-1):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("persist", [True, False])
@pytest.mark.parametrize("ctime_tracks_writes", [True, False])
def test_run_rejects_input_modified_after_planning(tmp_path, input_path, monkeypatch, persist, ctime_tracks_writes):
    monkeypatch.setattr(digests, "_CTIME_TRACKS_WRITES", ctime_tracks_writes)
    graph = create_graph(tmp_path, PicklingCompute())
    graph.add_job(double_value, graph.add_job(parse_file, input_path, persist=persist))
    input_path.write_text("4")
    with pytest.raises(JobsFailedError, match=r"number\.txt: changed") as raised:
        GraphRunner(graph).execute_jobs()
    assert [type(error) for error in raised.value.errors] == [InputChangedError]
    assert not list(tmp_path.rglob("*.h5"))


def overwrite_and_restore(path):
    status = path.stat()
    path.write_text("4")
    value = read_number(path)
    path.write_text("3")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return value


def swap_directory_and_restore(path):
    backup = path.parent.rename(path.parent.with_name("backup"))
    path.parent.mkdir()
    path.write_text("4")
    value = read_number(path)
    path.parent.rename(path.parent.with_name("other"))
    backup.rename(path.parent)
    return value


@pytest.mark.parametrize("persist", [True, False])
@pytest.mark.parametrize("interference", [overwrite_and_restore, swap_directory_and_restore])
def test_job_is_repeated_if_input_is_modified_and_restored(tmp_path, input_path, persist, interference):
    graph = create_graph(tmp_path)
    result = graph.add_job(double_value, graph.add_job(parse_file, input_path, persist=persist))
    pending_interferences.append(interference)
    GraphRunner(graph).execute_jobs()
    assert not pending_interferences and result["value"] == 6


@pytest.mark.parametrize("compute", [ComputeBackend(), PicklingCompute()])
@pytest.mark.parametrize("persist", [True, False])
@pytest.mark.parametrize("is_result_cached", [True, False])
def test_run_recomputes_chain_of_corrupt_shards(tmp_path, input_path, compute, persist, is_result_cached):
    def plan_jobs():
        graph = create_graph(tmp_path, compute)
        parsed = graph.add_job(parse_file, input_path)
        doubled = graph.add_job(double_value, graph.add_job(double_value, parsed, persist=persist), persist=False)
        result = graph.add_job(sum_values, [parsed, doubled], compute)
        assert graph.jobs[result.path].dependencies == (parsed, doubled)
        return graph, result

    GraphRunner(plan_jobs()[0]).execute_jobs()
    for path in tmp_path.rglob("*.h5"):
        flip_bit(path)
    graph, result = plan_jobs()
    if not is_result_cached:
        result.path.unlink()
    runner = GraphRunner(graph)
    runner.execute_jobs()
    assert result["value"] == 15
    assert all(job.shard.is_valid() for job in graph.jobs.values())
    assert all(record.computed == 1 for record in runner.records.values())


def test_read_arrays_detects_bit_flip_at_any_offset(tmp_path):
    path = tmp_path / "model.h5"
    hdf5.write_arrays(path, {"weights": np.arange(9)}, "model", 3)
    for offset in [*range(40), *range(40, path.stat().st_size, 7)]:
        flip_bit(path, offset)
        assert not Shard(path).is_valid()
        with pytest.raises(O2PError, match=r"^\S*model\.h5: is damaged[^\n]*$"):
            hdf5.read_arrays(path, "model", 3)
        flip_bit(path, offset)


def test_read_arrays_loads_file_that_is_open_in_h5py(tmp_path):
    hdf5.write_arrays(tmp_path / "model.h5", {"bias": 2}, "model", 3)
    for mode in ("r", "r+"):
        with h5py.File(tmp_path / "model.h5", mode):
            assert hdf5.read_arrays(tmp_path / "model.h5", "model", 3) == {"bias": 2}


def test_memory_mapped_shard_is_hashed_once_per_version(tmp_path):
    shard = Shard(tmp_path / "shard.h5")
    shard.write({"rows": np.ones(200_000)})
    miss_count = hdf5._verify_large_file.cache_info().misses
    assert [shard.read(mapped=True)["rows"].sum() for _ in range(3)] == [200_000] * 3
    assert hdf5._verify_large_file.cache_info().misses == miss_count + 1
    digests._wait_for_next_timestamp(shard.path.stat().st_ctime_ns)
    flip_bit(shard.path, 1_000_000)
    with pytest.raises(CorruptShardError):
        shard.read(mapped=True)


def test_write_atomically_syncs_before_rename(tmp_path, monkeypatch):
    observations = []
    monkeypatch.setattr(os, "fsync", lambda fd: observations.append((os.fstat(fd).st_size, path.exists())))
    write_atomically(path := tmp_path / "table.md", "text")
    assert observations == [(4, False)]


def test_write_atomically_retries_while_destination_is_open(tmp_path, monkeypatch):
    replace_file, errors = Path.replace, [PermissionError(13, "in use")] * 2

    def replace_unless_open(source, destination):
        if errors:
            raise errors.pop()
        replace_file(source, destination)

    monkeypatch.setattr(atomic_write, "_REPLACE_RETRY_DELAYS", (0, 0))
    monkeypatch.setattr(Path, "replace", replace_unless_open)
    write_atomically(tmp_path / "table.md", "text")
    assert (tmp_path / "table.md").read_text() == "text"


def test_digest_cache_is_unused_without_change_time(tmp_path, input_path, monkeypatch):
    monkeypatch.setattr(digests, "_CTIME_TRACKS_WRITES", False)
    monkeypatch.setattr(digests, "_MIN_CACHEABLE_AGE_NS", -(10**9))
    store = Store(tmp_path / "work")
    assert store.get_digest(input_path)
    store.save_digests()
    assert not store.get_file_sizes()


def test_unpickling_rejects_other_version_of_unstored_stage(tmp_path, input_path):
    graph = create_graph(tmp_path)
    result = graph.add_job(double_value, graph.add_job(replace(parse_file, version=2), input_path, persist=False))
    with pytest.raises(StageVersionError, match=r"version 1 of the stage parse .* has version 2"):
        pickle.loads(pickle.dumps(graph.jobs[result.path]))


@pytest.mark.parametrize("is_closed", [True, False])
def test_run_completes_without_stderr(tmp_path, input_path, monkeypatch, capsys, is_closed):
    with (tmp_path / "log").open("w") as closed_file:
        pass
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", closed_file if is_closed else None)
        graph = create_graph(tmp_path)
        result = graph.add_job(parse_file, input_path)
        print_message("text")
        GraphRunner(graph).execute_jobs()
    assert result["value"] == 3 and not capsys.readouterr().out


WORKER_SCRIPT = """
import os, sys
from pathlib import Path
from o2p.engine.compute import ComputeBackend
from o2p.engine.console import create_progress_bar
from o2p.engine.store import Store

if __name__ == "__main__":
    cluster = None
    if sys.argv[1] == "dask":
        from o2p.engine.dask_executor import DaskExecutor
        cluster = DaskExecutor(None, 1, Store(Path("work")))
    compute = ComputeBackend(2, cluster=cluster)
    compute.release_memory()
    print(list(create_progress_bar("stage", 1, compute.map(abs, [(-1,)]))))
    compute.close()
    print(os.environ.get("PYTHONSAFEPATH"))
"""


@pytest.mark.parametrize("backend", ["local", "dask"])
def test_workers_do_not_import_from_current_directory(tmp_path, backend):
    if backend == "dask":
        pytest.importorskip("distributed")
    (tmp_path / "script.py").write_text(WORKER_SCRIPT)
    (directory := tmp_path / "project").mkdir()
    for name in ("signal", "pickle", "threading", "joblib", "multiprocessing"):
        (directory / f"{name}.py").write_text("open('imported', 'w').close()")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    command = [sys.executable, tmp_path / "script.py", backend]
    output = subprocess.check_output(command, cwd=directory, env=environment, text=True, timeout=240)
    assert output.split() == ["[1]", "None"] and not (directory / "imported").exists()
