import hashlib
import shutil
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import pytest

from o2p import O2PError
from o2p.io.download import download_file, install_archives


@pytest.fixture
def server(tmp_path, shapes):
    """A loopback address that serves the generated set as a tar, and as a tar.gz inside a zip."""
    site = tmp_path / "site"
    shutil.make_archive(site / "set", "tar", shapes.parent, shapes.name)
    shutil.make_archive(site / "inner/set", "gztar", shapes.parent, shapes.name)
    shutil.make_archive(site / "set", "zip", site, "inner")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as http:
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield lambda name: {
            "url": f"http://127.0.0.1:{http.server_port}/{name}",
            "checksum": "md5:" + hashlib.md5((site / name).read_bytes()).hexdigest(),
        }
        http.shutdown()


def build_arguments(archive):
    source = f"data.archives=[{{url:'{archive['url']}',checksum:'{archive['checksum']}'}}]"
    return "run", "experiment=voc2007", source, "data.inner=shapes", "until=check", "compute.workers=1"


def test_run_downloads_a_dataset_once(server, o2p_command, tmp_path):
    archive = server("set.tar")
    assert "Stopped after" in o2p_command(*build_arguments(archive))
    assert (tmp_path / "data/VOCdevkit/VOC2007/JPEGImages/shapes_000.jpg").exists()
    shutil.rmtree(tmp_path / "site"), shutil.rmtree(tmp_path / "data/downloads")
    o2p_command(*build_arguments(archive))


@pytest.mark.parametrize(
    ("field", "cause"), [("checksum", "does not have the checksum"), ("url", "cannot be downloaded")]
)
def test_run_reports_a_failed_download_and_installs_nothing(server, o2p_command, tmp_path, field, cause):
    archive = server("set.tar")
    (line,) = o2p_command(*build_arguments(archive | {field: archive[field][:-1] + "x"}), fails=True)
    assert cause in line and not (tmp_path / "data/VOCdevkit/VOC2007").exists()


def test_install_archives_extracts_a_nested_archive(server, tmp_path):
    install_archives(
        [server("set.zip") | {"nested": "inner/set.tar.gz"}], "shapes", tmp_path / "set", tmp_path / "files"
    )
    assert (tmp_path / "set/JPEGImages").is_dir()
    with pytest.raises(O2PError):
        download_file(server("set.zip")["url"], "md5:0", tmp_path / "files")


CONTENT = bytes(range(256)) * 40
CHECKSUM = "sha256:" + hashlib.sha256(CONTENT).hexdigest()


class UnreliableHandler(BaseHTTPRequestHandler):
    """Serves `CONTENT`. Each entry of `server.faults` is a byte count after which to disconnect, or "unavailable"."""

    def do_GET(self):
        requested_offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        self.server.offsets.append(requested_offset)
        offset = requested_offset if self.server.supports_ranges else 0
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "unavailable" or offset >= len(CONTENT):
            return self.send_error(503 if fault else 416)
        self.send_response(206 if offset else 200)
        self.send_header("Content-Length", str(len(CONTENT) - offset))
        if offset:
            self.send_header("Content-Range", f"bytes {offset}-{len(CONTENT) - 1}/{len(CONTENT)}")
        self.end_headers()
        self.wfile.write(CONTENT[offset:][:fault])


@pytest.fixture
def unreliable_server(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.DOWNLOAD_CHUNK_SIZE", 1000)
    monkeypatch.setattr("huggingface_hub.file_download.time", SimpleNamespace(sleep=lambda seconds: None))
    with HTTPServer(("127.0.0.1", 0), UnreliableHandler) as http:
        http.url = f"http://127.0.0.1:{http.server_port}/set.tar"
        http.faults, http.offsets, http.supports_ranges = [], [], True
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        yield http
        http.shutdown()


@pytest.mark.parametrize(("supports_ranges", "expected_offsets"), [(True, [0, 3000, 5000]), (False, [0, 3000, 2000])])
def test_download_file_resumes_after_disconnections(unreliable_server, tmp_path, supports_ranges, expected_offsets):
    unreliable_server.faults, unreliable_server.supports_ranges = [3000, 2000], supports_ranges
    assert download_file(unreliable_server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT
    assert unreliable_server.offsets == expected_offsets


def test_download_file_resumes_a_failed_call(unreliable_server, tmp_path):
    unreliable_server.faults = [3000, "unavailable"]
    with pytest.raises(O2PError, match=r"cannot be downloaded \(HTTP 503\)"):
        download_file(unreliable_server.url, CHECKSUM, tmp_path)
    assert not (tmp_path / "set.tar").exists()
    assert download_file(unreliable_server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT
    assert unreliable_server.offsets == [0, 3000, 3000]


@pytest.mark.parametrize("size", [3000, len(CONTENT)])
def test_download_file_restarts_a_corrupt_partial_file(unreliable_server, tmp_path, size):
    (tmp_path / "set.tar.o2p-download").write_bytes(bytes(size))
    assert download_file(unreliable_server.url, CHECKSUM, tmp_path).read_bytes() == CONTENT
    assert unreliable_server.offsets == [size, 0]


def test_download_file_does_not_replace_an_existing_file(unreliable_server, tmp_path):
    (tmp_path / "set.tar").write_text("user content")
    with pytest.raises(O2PError, match="does not have the checksum"):
        download_file(unreliable_server.url, CHECKSUM, tmp_path)
    assert (tmp_path / "set.tar").read_text() == "user content" and not unreliable_server.offsets
