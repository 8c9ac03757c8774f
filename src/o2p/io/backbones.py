"""DINOv2 checkpoints: their pinned identities, their download, and the cache of the graphs built from them."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import platformdirs

from o2p.errors import O2PError
from o2p.features.dinov2 import Backbone, PatchNetwork
from o2p.features.dinov2_graph import OUTPUT_LAYERS, convert_checkpoint
from o2p.io.hdf5 import has_valid_checksum, read_own_arrays, write_arrays

DEFAULT_BACKBONE = Backbone(
    "facebook/dinov2-small", "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1", 384
)
# Each backbone of the model hub, with its pinned revision.
HUB_REVISIONS = {
    DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    Backbone(
        "facebook/dinov2-base", "d73036b56966966d07975d696bde331762f37297e2f095de8cea0040c3aa0841", 768
    ): "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    Backbone(
        "facebook/dinov2-with-registers-small", "78e7f952c5af83cf6da38f08ff52b062bbe00c1adf39c4c7e0361969f27abae7", 384
    ): "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
}
_WEIGHTS_NAME = "model.safetensors"
_GRAPH_FORMAT = 1
_CONNECTION_TIMEOUT_SECONDS = 5


def identify_backbone(name: str) -> Backbone:
    """Return the backbone of a repository in `HUB_REVISIONS`, or of a directory that holds model.safetensors."""
    for backbone in HUB_REVISIONS:
        if backbone.name == name:
            return backbone
    path = Path(name).expanduser().absolute() / _WEIGHTS_NAME
    if not path.is_file():
        names = ", ".join(backbone.name for backbone in HUB_REVISIONS)
        raise O2PError(f"the backbone {name!r} is neither a directory with {_WEIGHTS_NAME} nor one of {names}")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            dims = file.get_slice("layernorm.weight").get_shape()[0]
            layers = {key for key in file.keys() if key.endswith(".attention.attention.query.weight")}  # noqa: SIM118
    except SafetensorError, IndexError:
        layers = set()
    if len(layers) != OUTPUT_LAYERS[-1]:
        raise O2PError(f"{path}: is not a DINOv2 checkpoint with {OUTPUT_LAYERS[-1]} layers, in the hub's format")
    return Backbone(str(path.parent), _hash_file(path), dims)


def move_backbone(backbone: Backbone, device: str) -> Backbone:
    """Return `backbone` on `device`, "cpu" or "cuda". ONNX Runtime's int8 products run only on the CPU."""
    return replace(backbone, device=device, precision=backbone.precision if device == "cpu" else "float32")


def get_portable_backbone(backbone: Backbone) -> Backbone:
    """Return `backbone` as a model stores it: on the CPU, and under its name on the hub if it has one."""
    names = {pinned.sha256: pinned.name for pinned in HUB_REVISIONS}
    return replace(backbone, name=names.get(backbone.sha256, backbone.name), device="cpu")


def load_network(backbone: Backbone | None, threads: int = 1) -> PatchNetwork:
    """Return the network of `backbone` with `threads` threads, which a process loads once."""
    assert backbone
    return _load_network(backbone, threads, backbone.device)


@lru_cache(2)
def _load_network(backbone: Backbone, threads: int, device: str) -> PatchNetwork:
    return PatchNetwork(prepare_backbone(backbone) or read_own_arrays(_get_graph_path(backbone)), threads, device)


def prepare_backbone(backbone: Backbone) -> dict[str, Any] | None:
    """Unless the graph of `backbone` is cached, download its weights, and build, cache and return it."""
    if has_valid_checksum(path := _get_graph_path(backbone)):
        return None
    from safetensors.numpy import load_file

    tensors = load_file(fetch_checkpoint(backbone))
    arrays = convert_checkpoint({name: value.astype("float32") for name, value in tensors.items()}, backbone.precision)
    with suppress(O2PError):  # without a writable cache, each process builds the graph
        write_arrays(path, arrays, "network", _GRAPH_FORMAT, sync=False)
    return arrays


def _get_graph_path(backbone: Backbone) -> Path:
    return platformdirs.user_cache_path("o2p") / f"dinov2-{_GRAPH_FORMAT}-{backbone.sha256}-{backbone.precision}.h5"


def fetch_checkpoint(backbone: Backbone) -> Path:
    """Return the verified weights file of `backbone`. Only one that the hub's cache lacks needs the network."""
    revisions = {pinned.name: revision for pinned, revision in HUB_REVISIONS.items()}
    path, fix = Path(backbone.name, _WEIGHTS_NAME), "use the directory that the model was trained with"
    if revision := revisions.get(backbone.name):
        path = _fetch_hub_file(backbone.name, revision)
        fix = f"replace it with `hf download {backbone.name} {_WEIGHTS_NAME} --revision {revision} --force-download`"
    if not path.is_file():
        raise O2PError(f"{path}: is missing; give the directory that holds these weights as the backbone")
    if (digest := _hash_file(path)) != backbone.sha256:
        raise O2PError(f"{path}: has SHA-256 {digest}, expected {backbone.sha256}; {fix}")
    return path


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _fetch_hub_file(repository: str, revision: str) -> Path:
    import httpx2
    from huggingface_hub import constants, get_session, hf_hub_download, try_to_load_from_cache

    if isinstance(path := try_to_load_from_cache(repository, _WEIGHTS_NAME, revision=revision), str):
        return Path(path)
    try:
        # `hf_hub_download` retries an unreachable endpoint for minutes, so one request tests the connection first.
        # Its timeout is fixed: HF_HUB_ETAG_TIMEOUT allows for a mirror that is slow to fetch a file, not for this.
        response = get_session().head(constants.ENDPOINT, timeout=_CONNECTION_TIMEOUT_SECONDS, follow_redirects=False)
        if response.is_server_error:
            response.raise_for_status()
        return Path(hf_hub_download(repository, _WEIGHTS_NAME, revision=revision))
    except (OSError, httpx2.HTTPError) as error:
        raise O2PError(
            f"{repository}: {_WEIGHTS_NAME} is not cached and cannot be downloaded ({type(error).__name__}); work "
            "offline with recipe=classic or --model classic, or give a directory that holds the file with "
            "features.backbone=DIR or --backbone DIR"
        ) from None
