"""Shard reads and the digest cache."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest
from run_helpers import wait_until

from o2p.engine import digests
from o2p.engine.store import Shard, Store
from o2p.errors import O2PError

ARRAYS = {
    "a/half": np.arange(6, dtype=np.float16).reshape(2, 3),
    "a/none": np.zeros((0, 5), np.float32),
    "flags": np.array([True, False]),
    "large": np.arange(200_000.0),
    "number": np.int64(3),
    "text": "é",
}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("mapped", [False, True])
def test_shard_round_trips_arrays(tmp_path, compress, mapped):
    shard = Shard(tmp_path / "é.h5")
    shard.write(ARRAYS, compress)
    actual = shard.read(mapped=mapped)
    assert list(actual) == list(ARRAYS) and list(shard.read("text", "a/half")) == ["text", "a/half"]
    for name, value in ARRAYS.items():
        assert type(actual[name]) is type(value)
        np.testing.assert_array_equal(actual[name], value, strict=True)
    with pytest.raises(KeyError):
        shard["other"]
    assert shard.exists()


def test_shard_does_not_exist_if_truncated_at_any_offset(tmp_path):
    shard = Shard(tmp_path / "shard.h5")
    shard.write({"rows": np.arange(9)})
    assert shard.exists()
    for size in reversed(range(shard.path.stat().st_size)):
        os.truncate(shard.path, size)
        assert not shard.exists()


@pytest.mark.parametrize("intact_bytes", [96, 800])
@pytest.mark.parametrize("names", [(), ("rows",)])
def test_shard_with_zeroed_tail_is_removed_on_read(tmp_path, intact_bytes, names):
    shard = Shard(tmp_path / "shard.h5")
    shard.write({"rows": np.arange(9)})
    content = shard.path.read_bytes()
    shard.path.write_bytes(content[:intact_bytes].ljust(len(content), b"\0"))
    with pytest.raises(O2PError, match="is missing or damaged"):
        shard.read(*names)
    assert not shard.exists()


@pytest.fixture
def is_rehashed(tmp_path, monkeypatch):
    """A function that gets a file's digest from a new `Store`, and returns whether the file was read."""
    read, reads = Path.read_bytes, []
    monkeypatch.setattr(Path, "read_bytes", lambda path: reads.append(path) or read(path))

    def get_digest(path):
        reads.clear()
        store = Store(tmp_path / "work")
        assert store.get_digest(path) == hashlib.sha256(read(path)).hexdigest()
        store.save_digests()
        return path in reads

    return get_digest


def test_digest_cache_rehashes_only_modified_input(is_rehashed, tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_MIN_CACHEABLE_AGE_NS", -(10**9))
    path = tmp_path / "mask.png"
    path.write_text("one")
    assert is_rehashed(path) and not is_rehashed(path)

    before = path.stat()
    path.write_text("two")  # in place, with the same size and the old modification time
    times = before.st_atime_ns, before.st_mtime_ns
    wait_until(lambda: os.utime(path, ns=times) or path.stat().st_ctime_ns != before.st_ctime_ns)
    assert is_rehashed(path) and not is_rehashed(path)

    (index_path,) = tmp_path.glob("work/digests/*")
    os.truncate(index_path, 20)
    assert is_rehashed(path) and not is_rehashed(path)
    assert Store(tmp_path / "work").remove_files()[0] == 1


def test_digest_cache_skips_recently_modified_input(is_rehashed, tmp_path, monkeypatch):
    path = tmp_path / "mask.png"
    path.write_text("one")
    monkeypatch.setattr(digests.time, "time_ns", lambda: path.stat().st_ctime_ns + 10**9)
    assert is_rehashed(path) and is_rehashed(path)
