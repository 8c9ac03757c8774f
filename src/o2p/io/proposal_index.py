"""Pairing of images with their external proposals, in a directory or in one COCO results file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from o2p.errors import O2PError, map_collecting_errors
from o2p.io.images import IMAGE_SUFFIXES
from o2p.io.proposal_files import (
    PROPOSAL_SUFFIXES,
    Annotation,
    ProposalSource,
    add_error_context,
    read_annotation_file,
)


def find_proposal_sources(
    path: Path, image_ids: Sequence[str], coco_ids: Sequence[str | None] | None = None
) -> list[ProposalSource]:
    """Return the source of each of `image_ids` in `path`. An image without one gets a source that fails when read.

    `path` is a directory with one entry per image, a COCO results file or, for a single image, its proposal file.
    `coco_ids` are the images' ids in their dataset's COCO annotations, to which a numeric `image_id` refers.
    """
    if path.is_dir():
        return map_collecting_errors(lambda image_id: _find_directory_entry(path, image_id), image_ids)
    source = ProposalSource.from_path(path)
    if source.format == ".json":
        annotations, images = read_annotation_file(path)
        if images or any("image_id" in annotation for annotation in annotations):
            with add_error_context(str(path)):
                groups = _group_annotations(annotations, images)
            return _match_groups(path, groups, image_ids, coco_ids or [None] * len(image_ids))
    if len(image_ids) != 1:
        raise O2PError(
            f"{path}: has the proposals of one image, but there are {len(image_ids)} images; "
            "give a directory with one entry per image, or a COCO results file"
        )
    return [source]


def _find_directory_entry(directory: Path, image_id: str) -> ProposalSource:
    paths = [path for suffix in PROPOSAL_SUFFIXES if (path := directory / f"{image_id}{suffix}").is_file()]
    if (directory / image_id).is_dir():
        paths.append(directory / image_id)
    if len(paths) > 1:
        raise O2PError(f"{paths[0]} and {paths[1]}: both are proposals of the image {image_id}; remove one")
    if not paths:
        return ProposalSource(f"{directory / image_id} ({', '.join(PROPOSAL_SUFFIXES)} or a directory)", "missing")
    return ProposalSource.from_path(paths[0])


def _group_annotations(annotations: list[Annotation], images: list[Annotation]) -> dict[int | str, list[Annotation]]:
    """Return `annotations` by image: by its file name without the extension where known, else by its numeric id."""
    keys: dict[Any, int | str] = {image["id"]: _remove_extension(str(image["file_name"])) for image in images}
    groups: dict[int | str, list[Annotation]] = defaultdict(list, {key: [] for key in keys.values()})
    if len(groups) < len(images):
        raise ValueError("two entries of images have the same id or file name")
    for annotation in annotations:
        if (image_id := annotation["image_id"]) not in keys:
            keys[image_id] = _remove_extension(image_id) if isinstance(image_id, str) else image_id
        groups[keys[image_id]].append(annotation)
    return groups


def _remove_extension(file_name: str) -> str:
    path = PurePosixPath(file_name.replace("\\", "/"))
    return str(path.with_suffix("") if path.suffix.lower() in IMAGE_SUFFIXES else path)


def _match_groups(
    path: Path, groups: dict[int | str, list[Annotation]], image_ids: Sequence[str], coco_ids: Sequence[str | None]
) -> list[ProposalSource]:
    keys_by_stem = defaultdict(list)
    for group_key in groups:
        if isinstance(group_key, str):
            keys_by_stem[PurePosixPath(group_key).name].append(group_key)
    sources, image_by_key = [], dict[int | str, str]()
    for image_id, coco_id in zip(image_ids, coco_ids, strict=True):
        stem, name = PurePosixPath(image_id).name, f"{path}: image {image_id}"
        # One path may have more leading directories than the other.
        keys: list[int | str] = [
            key for key in keys_by_stem[stem] if f"/{key}".endswith(f"/{image_id}") or image_id.endswith(f"/{key}")
        ]
        if image_id in keys:
            keys = [image_id]
        elif not keys and (identifier := stem if coco_id is None else coco_id):
            keys = [
                key for key in (identifier, *([int(identifier)] if identifier.isdecimal() else [])) if key in groups
            ]
        if not keys:
            sources.append(ProposalSource(name, "missing"))
            continue
        if len(keys) > 1 or image_by_key.setdefault(keys[0], image_id) != image_id:
            other = f"{keys[1]!r}" if len(keys) > 1 else f"so does the image {image_by_key[keys[0]]}"
            raise O2PError(f"{name}: matches {keys[0]!r} and {other}; use each image's relative path as its image_id")
        sources.append(ProposalSource(name, "annotations", annotations=tuple(groups[keys[0]])))
    return sources
