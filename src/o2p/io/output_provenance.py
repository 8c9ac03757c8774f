"""The provenance tags of the outputs of `o2p segment`, and output names that replace no other file.

A tag is text in the output's metadata: digests of the image's path, of the image's bytes, of the output's own bytes and
of the settings, then the pixel count of each label. It tells a later command which image an output belongs to, whether
it was edited, and whether it is up to date. Release 0.2 wrote only the first three digests.
"""

import hashlib
import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from PIL import Image
from PIL.PngImagePlugin import PngInfo

from o2p.errors import O2PError
from o2p.io.atomic_write import write_atomically
from o2p.io.images import encode_image
from o2p.io.output_directory import check_writable

OVERLAYS = "overlays"
_TAG_PATTERN = re.compile(rb"o2p segment (\w{16}) (\w{16}) (\w{16})(?: (\w{16}) ((?:\d+:\d+,)*);)?")
_HEADER_BYTES = 8192  # the tag lies within this many bytes of the start
_JPEG_QUALITY = 90

type TaggedEncoder = Callable[[str], bytes]  # returns a file's content with the given tag text


@dataclass(frozen=True)
class Provenance:
    """The digests of what an output was computed from."""

    path_digest: str
    image_digest: str
    settings_digest: str

    @classmethod
    def from_image(cls, image_path: Path, settings_digest: str) -> Self:
        """Return the provenance of outputs computed from the current content of `image_path`."""
        return cls(_hash_path(image_path), compute_digest(_read_bytes(image_path)), settings_digest)


@dataclass(frozen=True)
class ProvenanceTag:
    """The provenance of an unedited output, and the pixel count of each label of its label map."""

    provenance: Provenance
    pixel_counts: dict[int, int]


def compute_digest(content: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def has_provenance_tag(path: Path) -> bool:
    """Return whether the file `path` is an output of `o2p segment`, edited or not."""
    return _TAG_PATTERN.search(_read_bytes(path, _HEADER_BYTES)) is not None


def read_tag(path: Path) -> ProvenanceTag | None:
    """Return the tag of the output `path`, or None if it is missing, has no tag or was edited."""
    if not has_provenance_tag(path):
        return None
    content = _read_bytes(path)
    match = _TAG_PATTERN.search(content)
    if not match or match[3].decode() != _hash_body(content, path.suffix):
        return None
    path_digest, image_digest, _, settings_digest, counts = (group.decode() for group in match.groups(b""))
    pixel_counts = {int(label): int(count) for label, count in re.findall(r"(\d+):(\d+)", counts)}
    return ProvenanceTag(Provenance(path_digest, image_digest, settings_digest), pixel_counts)


def write_tagged_outputs(tag: ProvenanceTag, outputs: Mapping[Path, Image.Image | TaggedEncoder]) -> None:
    """Write each of `outputs` with `tag`: an image to a .png or .jpg path, or the result of an encoder to any path."""
    provenance, counts = tag.provenance, "".join(f"{label}:{count}," for label, count in tag.pixel_counts.items())
    template = (
        f"o2p segment {provenance.path_digest} {provenance.image_digest} {{}} {provenance.settings_digest} {counts};"
    )
    for path, output in outputs.items():
        encode = _make_encoder(output, path.suffix) if isinstance(output, Image.Image) else output
        # The body's digest does not depend on the tag's content, only on its length.
        body_digest = _hash_body(encode(template.format(compute_digest(b""))), path.suffix)
        write_atomically(path, encode(template.format(body_digest)))


def _make_encoder(image: Image.Image, suffix: str) -> TaggedEncoder:
    def encode_with_comment(comment: str) -> bytes:
        if suffix != ".png":
            return encode_image(image, "JPEG", quality=_JPEG_QUALITY, comment=comment)
        metadata = PngInfo()
        metadata.add_text("Comment", comment)
        return encode_image(image, "PNG", pnginfo=metadata)

    return encode_with_comment


def _hash_body(content: bytes, suffix: str) -> str:
    """Return the digest of the bytes after the tag, without a PNG chunk's CRC, and with a TIFF's preceding header."""
    header, *_, body = _TAG_PATTERN.split(content, maxsplit=1)
    return compute_digest({".png": body[4:], ".tif": header + body}.get(suffix, body))


@dataclass(frozen=True)
class OutputRequest:
    """An image and the outputs that it needs."""

    image_path: Path
    name: str  # the preferred name: a relative POSIX path without extension
    files: tuple[tuple[str, str], ...]  # the subdirectory and the extension of each output

    def get_paths(self, output_directory: Path, name: str) -> list[Path]:
        """Return the path of each of `files` under `name`."""
        return [output_directory / subdirectory / f"{name}{suffix}" for subdirectory, suffix in self.files]


def assign_output_names(requests: Sequence[OutputRequest], output_directory: Path) -> list[str]:
    """Return each request's name or, if that would replace anything but its image's outputs, name-2, name-3, ...

    Creates the directories of the outputs.
    """
    existing = defaultdict(list)
    directories = {path.parent for request in requests for path in request.get_paths(output_directory, request.name)}
    for directory in sorted(directories | {output_directory}):
        try:
            directory.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise O2PError(f"{directory}: cannot be created ({error.strerror}); choose another --out") from None
        check_writable(directory)
        for path in directory.iterdir():
            existing[_normalize_path(path)].append(path)
    claimed: set[str] = set()

    def claim_name(request: OutputRequest, name: str) -> bool:
        keys = [_normalize_path(path) for path in request.get_paths(output_directory, name)]
        paths = (path for key in keys for path in existing.get(key, ()))
        if not claimed.isdisjoint(keys) or not all(is_output_of(request.image_path, path) for path in paths):
            return False
        claimed.update(keys)
        return True

    def claim_numbered_name(request: OutputRequest) -> str:
        return next(name for index in itertools.count(2) if claim_name(request, name := f"{request.name}-{index}"))

    # The preferred names are claimed first, so that an input called x-2.jpg keeps its name.
    is_free = [claim_name(request, request.name) for request in requests]
    return [
        request.name if free else claim_numbered_name(request) for request, free in zip(requests, is_free, strict=True)
    ]


def is_output_of(image_path: Path, output_path: Path) -> bool:
    """Return whether `output_path` is an unedited output of `image_path`, which may since have changed or moved."""
    if not (tag := read_tag(output_path)):
        return False
    provenance = tag.provenance
    return provenance.path_digest == _hash_path(image_path) or provenance.image_digest == compute_digest(
        _read_bytes(image_path)
    )


def _read_bytes(path: Path, size: int = -1) -> bytes:
    """Return b"" for anything but a readable file. An unreadable image is reported when it is decoded."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(size)
    except OSError:
        return b""


def _hash_path(path: Path) -> str:
    return compute_digest(os.fsencode(path.resolve()))


def _normalize_path(path: Path) -> str:
    """Return a key that is equal for two paths that name one file on macOS or Windows."""
    return unicodedata.normalize("NFC", str(path)).casefold()
