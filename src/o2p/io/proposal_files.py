"""The reader of one image's external proposals: MAT, NumPy, PNG masks or COCO RLE. See docs/proposals.md."""

import csv
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from o2p.errors import O2PError
from o2p.io.images import decode_image
from o2p.io.rle import decode_rle
from o2p.io.text import read_text
from o2p.proposals.external import check_proposal_shape, convert_mask_array, convert_masks
from o2p.structures.regions import Regions

PROPOSAL_SUFFIXES = (".mat", ".npy", ".npz", ".json")
_SCORE_KEYS = ("score", "predicted_iou")  # COCO's and SAM's
_SAM_METADATA_NAME = "metadata.csv"

type Annotation = Mapping[str, Any]


@dataclass(frozen=True)
class ProposalSource:
    """The location of one image's proposals. As a job's argument, it puts all that is read into the cache key."""

    name: str = field(compare=False)  # for error messages
    format: str  # one of PROPOSAL_SUFFIXES, "png", "annotations" or "missing"
    paths: tuple[Path, ...] = ()  # the file, or the PNG masks in rank order
    annotations: tuple[Annotation, ...] = field(default=(), repr=False)  # the image's part of a results file

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Return the source for one image's proposal file, or its directory of PNG masks."""
        if path.is_dir():
            return cls(str(path), "png", _list_ranked_masks(path))
        if not path.exists():
            raise O2PError(f"{path}: does not exist; expected a proposal file or a directory of PNG masks")
        if path.suffix.lower() not in PROPOSAL_SUFFIXES:
            raise O2PError(
                f"{path}: has the extension {path.suffix!r}, expected {', '.join(PROPOSAL_SUFFIXES)} "
                "or a directory of PNG masks"
            )
        return cls(str(path), path.suffix.lower(), (path,))


type ExternalProposals = ProposalSource | str | os.PathLike[str] | Regions | np.ndarray | Sequence[Any]


def read_proposals(source: ExternalProposals, shape: tuple[int, int], count: int) -> tuple[Regions, bool]:
    """Return the best `count` proposals of an image of `shape` (H, W), and whether they have their own superpixels.

    `source` is a `ProposalSource`, a path, `Regions`, (n, H, W) masks, or SAM's list of annotations. The regions have
    the image's size or its working size. Raises `O2PError` if the source is invalid or does not fit `shape`.
    """
    if isinstance(source, str | os.PathLike):
        source = ProposalSource.from_path(Path(source).expanduser())
    if isinstance(source, ProposalSource):
        with add_error_context(source.name):
            return _read_source(source, shape, count)
    with add_error_context("proposals"):
        if isinstance(source, Regions):
            return _select_regions("proposals", source, shape, count), True
        if isinstance(source, list | tuple) and source and isinstance(source[0], Mapping):
            return _decode_annotations("proposals", source, shape, count), False
        return convert_mask_array("proposals", source, shape, count), False


@contextmanager
def add_error_context(name: str) -> Iterator[None]:
    """Convert the exceptions that malformed proposals cause in this block to an `O2PError` that starts with `name`."""
    try:
        yield
    except O2PError:
        raise
    except KeyError as error:
        raise O2PError(f"{name}: lacks the required key {error}; see docs/proposals.md for the formats") from None
    except (OSError, EOFError, ValueError, TypeError, zipfile.BadZipFile, zlib.error, csv.Error) as error:
        raise O2PError(f"{name}: invalid proposals ({error}); see docs/proposals.md for the formats") from None


def _read_source(source: ProposalSource, shape: tuple[int, int], count: int) -> tuple[Regions, bool]:
    name = source.name
    match source.format:
        case ".mat":
            from o2p.io.matlab import read_matlab_proposals  # scipy.io is slow to import

            regions, has_superpixels = read_matlab_proposals(source.paths[0], count)
            if regions.shape != shape:
                raise O2PError(
                    f"{name}: the proposals have (H, W) = {regions.shape}, expected the image's {shape}; "
                    "a MAT file stores masks as (H, W, n)"
                )
            return regions, has_superpixels
        case ".npy" | ".npz":
            return _read_numpy_file(source.paths[0], shape, count)
        case ".json":
            return _decode_annotations(name, read_annotation_file(source.paths[0])[0], shape, count), False
        case "annotations":
            return _decode_annotations(name, source.annotations, shape, count), False
        case "png":
            return convert_masks(((str(path), _read_png_mask(path)) for path in source.paths[:count]), shape), False
    raise O2PError(f"{name}: has no proposals; add them, or remove the image")


def _select_regions(name: str, regions: Regions, shape: tuple[int, int], count: int) -> Regions:
    check_proposal_shape(name, (len(regions), *regions.shape), shape)
    return regions[:count]


def _rank_by_score(name: str, scores: Any, proposal_count: int) -> np.ndarray:
    """Return the indices of `scores` in descending order; ties keep their order."""
    scores = np.asarray(scores, np.float64)
    if scores.shape != (proposal_count,) or not np.isfinite(scores).all():
        raise O2PError(
            f"{name}: has {np.isfinite(scores).sum()} finite scores of shape {scores.shape}, "
            f"expected one for each of its {proposal_count} proposals"
        )
    return np.argsort(-scores, kind="stable")


def _rank_annotations(name: str, annotations: Sequence[Annotation]) -> list[int]:
    """Return the indices of `annotations` by descending score, or in their given order if none has a score."""
    for key in _SCORE_KEYS:
        if any(key in annotation for annotation in annotations):
            return _rank_by_score(name, [item.get(key, np.nan) for item in annotations], len(annotations)).tolist()
    return list(range(len(annotations)))


def _read_numpy_file(path: Path, shape: tuple[int, int], count: int) -> tuple[Regions, bool]:
    name, content = str(path), np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(content, np.ndarray):
        return convert_mask_array(name, content, shape, count), False
    with content:
        keys, scores = set(content) - {"scores"}, content.get("scores")
        if {"superpixels", "members"} <= keys:
            regions = Regions(content["superpixels"], content["members"])
            ranked = regions if scores is None else regions[_rank_by_score(name, scores, len(regions))]
            return _select_regions(name, ranked, shape, count), True
        if "masks" not in keys and len(keys) != 1:
            raise O2PError(f"{name}: has the arrays {sorted(content)}, expected masks, or superpixels and members")
        masks = content["masks" if "masks" in keys else keys.pop()]
    check_proposal_shape(name, masks.shape, shape)
    order = range(len(masks)) if scores is None else _rank_by_score(name, scores, len(masks)).tolist()
    return convert_masks(((f"{name}: mask {index}", masks[index]) for index in order[:count]), shape), False


def read_annotation_file(path: Path) -> tuple[list[Annotation], list[Annotation]]:
    """Return the annotations and the `images` table, if any, of a JSON list or an object with `annotations`."""
    with add_error_context(str(path)):
        document = json.loads(read_text(path))
        is_object = isinstance(document, dict)
        annotations = document["annotations"] if is_object else document
        if not isinstance(annotations, list) or not all(isinstance(item, dict) for item in annotations):
            raise ValueError("expected a list of objects that each have a segmentation")
        return annotations, document.get("images", []) if is_object else []


def _decode_annotations(name: str, annotations: Sequence[Annotation], shape: tuple[int, int], count: int) -> Regions:
    if len(image_ids := {annotation.get("image_id") for annotation in annotations}) > 1:
        raise O2PError(f"{name}: has annotations of {len(image_ids)} images, expected those of one image")

    def decode_mask(index: int) -> tuple[str, np.ndarray]:
        with add_error_context(location := f"{name}: annotation {index}"):
            segmentation = annotations[index]["segmentation"]
            if isinstance(segmentation, np.ndarray):  # SAM's output in memory
                return location, segmentation
            if not isinstance(segmentation, Mapping):
                raise ValueError(f"segmentation is a {type(segmentation).__name__}, expected an RLE object")
            return location, decode_rle(segmentation, shape)

    return convert_masks(map(decode_mask, _rank_annotations(name, annotations)[:count]), shape)


def _list_ranked_masks(directory: Path) -> tuple[Path, ...]:
    """Return the PNG files of `directory` by the scores in SAM's metadata.csv, or else in natural order of name."""
    with add_error_context(str(directory)):
        entries = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
    paths = [path for path in entries if path.suffix.lower() == ".png"]
    paths.sort(key=lambda path: [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.stem)])
    if (metadata_path := directory / _SAM_METADATA_NAME) not in entries:
        if entries and not paths:
            raise O2PError(f"{directory}: has {entries[0].name} but no PNG file, expected one PNG mask per proposal")
        return tuple(paths)
    with add_error_context(str(metadata_path)):
        rows = {row["id"]: row for row in csv.DictReader(read_text(metadata_path).splitlines())}
        if unmatched := sorted(rows.keys() ^ {path.stem for path in paths}):
            raise O2PError(f"{metadata_path}: the id {unmatched[0]!r} lacks a row or a PNG file; expected both")
        return tuple(paths[index] for index in _rank_annotations(str(metadata_path), [rows[p.stem] for p in paths]))


def _read_png_mask(path: Path) -> np.ndarray:
    """Return the (H, W) values of a single-channel PNG; of any other, its alpha if that varies, or its maximum."""
    image = decode_image(path)
    if len(image.getbands()) == 1:
        return np.asarray(image)
    pixels = np.asarray(image.convert("RGBA"))
    return pixels[..., :3].max(axis=2) if pixels[..., 3].all() else pixels[..., 3]
