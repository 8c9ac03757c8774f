import hashlib
import socket
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from huggingface_hub import constants

from o2p import O2PError
from o2p.io import backbones

FILES = {"model.safetensors": b"weights"}
DIGESTS = {filename: hashlib.sha256(content).hexdigest() for filename, content in FILES.items()}
BACKBONE = replace(backbones.DEFAULT_BACKBONE, sha256=DIGESTS["model.safetensors"])
PINNED_PATH = "/facebook/dinov2-small/resolve/ed25f3a31f01632728cabb09d1542f84ab7b0056/"


class HubHandler(BaseHTTPRequestHandler):
    """Serves `FILES` at the pinned revision only."""

    def do_HEAD(self):
        self.server.paths.append(self.path)
        filename = self.path.removeprefix(PINNED_PATH)
        if filename not in FILES:
            return self.send_error(self.server.error_status)
        self.send_response(200)
        self.send_header("X-Repo-Commit", PINNED_PATH.split("/")[-2])
        self.send_header("ETag", DIGESTS[filename])
        self.send_header("Content-Length", str(len(FILES[filename])))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(FILES[filename])

    do_GET = do_HEAD


@pytest.fixture
def set_endpoint(monkeypatch, tmp_path):
    """Use an empty cache, and return a function that sets what HF_ENDPOINT sets at import, to a loopback port."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / name)

    def set_port(port):
        endpoint = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )

    return set_port


@pytest.fixture
def hub(set_endpoint):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.paths, server.error_status = [], 404
        set_endpoint(server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_fetch_checkpoint_downloads_the_pinned_revision_once(hub):
    backbones.fetch_checkpoint(BACKBONE)
    assert {PINNED_PATH + filename for filename in FILES} <= set(hub.paths)
    hub.paths.clear()
    backbones.fetch_checkpoint(BACKBONE)
    assert hub.paths == []


@pytest.mark.parametrize("filename", FILES)
def test_fetch_checkpoint_rejects_a_modified_file(hub, tmp_path, filename):
    backbones.fetch_checkpoint(BACKBONE)
    (path,) = tmp_path.rglob(filename)
    path.write_bytes(b"other")
    with pytest.raises(O2PError, match=f"{filename}: has SHA-256 .*, expected {DIGESTS[filename]}"):
        backbones.fetch_checkpoint(BACKBONE)


def test_fetch_checkpoint_does_not_retry_an_unavailable_endpoint(hub):
    hub.error_status = 503
    with pytest.raises(O2PError, match="cannot be downloaded"):
        backbones.fetch_checkpoint(BACKBONE)
    assert hub.paths == ["/"]


@pytest.mark.parametrize(("is_listening", "cause"), [(False, "Connect"), (True, "ReadTimeout")])
def test_fetch_checkpoint_fails_without_a_response(set_endpoint, monkeypatch, is_listening, cause):
    monkeypatch.setattr(backbones, "_CONNECTION_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 3600)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        if is_listening:
            unresponsive_socket.listen()
        set_endpoint(unresponsive_socket.getsockname()[1])
        with pytest.raises(O2PError, match=rf"cannot be downloaded \({cause}"):
            backbones.fetch_checkpoint(BACKBONE)


def test_commands_without_weights_name_the_offline_alternatives(hub, toy, o2p_command):
    hub.error_status, image = 503, toy.root / "JPEGImages/shapes_000.jpg"
    for arguments in (["run", *toy.overrides(recipe="deep")], ["segment", image]):
        (error,) = o2p_command(*arguments, fails=True)
        assert "recipe=classic or --model classic" in error and "--backbone DIR" in error


def test_directory_replaces_the_hub_and_a_damaged_graph_is_rebuilt(tmp_path, request):
    directory = backbones.fetch_checkpoint(backbones.DEFAULT_BACKBONE).parent
    hub, backbone = request.getfixturevalue("hub"), backbones.identify_backbone(str(directory))
    assert backbones.get_portable_backbone(backbone).name == "facebook/dinov2-small"
    assert backbones.prepare_backbone(backbone) and not backbones.prepare_backbone(backbones.DEFAULT_BACKBONE)
    (path,) = tmp_path.glob("o2p/*.h5")
    path.write_bytes(path.read_bytes()[:-1])
    assert backbones.prepare_backbone(backbone) and not hub.paths


@pytest.mark.parametrize("content", [None, b"other"])
def test_identify_backbone_rejects_other_directories(tmp_path, content):
    if content:
        (tmp_path / "model.safetensors").write_bytes(content)
    with pytest.raises(O2PError, match="not a DINOv2 checkpoint" if content else "facebook/dinov2-base"):
        backbones.identify_backbone(str(tmp_path))
