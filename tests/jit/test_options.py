import numba
import pytest

from o2p.jit.options import jit_fastmath


def add_one(value):
    return value + 1


def flip_middle_bit(content):
    content = bytearray(content)
    content[len(content) // 2] ^= 1
    return content


def call_new_dispatcher():
    """Return whether a new dispatcher of `add_one` was loaded from the disk cache."""
    dispatcher = jit_fastmath(add_one)
    assert dispatcher(41) == 42
    return bool(dispatcher.stats.cache_hits)


@pytest.mark.parametrize("extension", ["nbi", "nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda content: b"", lambda content: content[:-20], lambda content: bytes(len(content)), flip_middle_bit],
    ids=["empty", "truncated", "zeroed", "flipped_bit"],
)
def test_kernel_recompiles_and_repairs_a_corrupt_cache_file(extension, corrupt, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert not call_new_dispatcher()
    (path,) = tmp_path.rglob(f"*.{extension}")
    path.write_bytes(corrupt(path.read_bytes()))
    assert not call_new_dispatcher()
    assert call_new_dispatcher()
