"""The option `--proposals` of `o2p segment`."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from o2p.io.proposal_files import ProposalSource
from o2p.io.proposal_index import find_proposal_sources
from o2p.segmenter import BUNDLED_PROPOSALS, Model

type ProposalOption = ProposalSource | str | None


def resolve_proposal_option(model: Model, option: str | None, image_ids: Sequence[str]) -> list[ProposalOption]:
    """Return the `proposals` argument of `model.predict` for each of `image_ids`, relative paths without extension.

    `option` is None, "shipped", a path for `find_proposal_sources` or, for a single image, its directory of PNG masks.
    Raises `O2PError` if it is None and `model` requires proposals.
    """
    if option is None or option == BUNDLED_PROPOSALS:
        model.check_proposal_argument(option)
        return [option] * len(image_ids)
    path = Path(option).expanduser()
    sources = find_proposal_sources(path, image_ids)
    if len(sources) == 1 and sources[0].format == "missing" and path.is_dir():
        stems = {mask.stem for mask in path.glob("*.png", case_sensitive=False)}
        # A PNG named after the image indicates a directory of images or label maps, not of this image's masks.
        if stems and PurePosixPath(image_ids[0]).name not in stems:
            return [ProposalSource.from_path(path)]
    return [*sources]


def get_source_digest(source: ProposalOption) -> str:
    """Return a string that changes with the content of `source`, an item of `resolve_proposal_option`; "" for None."""
    if not isinstance(source, ProposalSource):
        return source or ""
    file_digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in source.paths]
    return hashlib.sha256(json.dumps([source.format, file_digests, source.annotations]).encode()).hexdigest()
