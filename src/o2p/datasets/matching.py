"""The matching of mask files with image files, by stems that may differ in a prefix or a suffix."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePath
from typing import NamedTuple

from o2p.datasets.file_roles import find_split_word, get_named_role, has_mask_word, remove_role_words
from o2p.datasets.image_ids import format_truncated_list, normalize_file_name, select_by_common_suffix
from o2p.errors import O2PError

_SEPARATORS = "-_. "
_SUFFIX_START = re.compile(r"(?<=.)[-_. ]|(?<=\d)(?=[^\W\d_])")
_PREFIX = re.compile(r"[^\W\d_]+(?:[-_. ]|(?=\d))(?=.)")
# The last word, the first word, or the whole stem where each image has its own directory.
_IMAGE_AFFIXES = re.compile(r"(?<=.)[-_. ][^-_. ]+$"), re.compile(f"^{_PREFIX.pattern}"), re.compile(r"^\D+$")
_IMAGE_EXTENSION = re.compile(r"\.(jpe?g|png|bmp|tiff?|webp)")
_MAX_SCANNED_IMAGES = 16
_MAX_IMAGE_AFFIXES = 3  # such as one per split


class MaskSeries(NamedTuple):
    """What distinguishes a mask's path from its image's."""

    directories: tuple[str, ...]
    prefix: str
    suffix: str

    def list_names(self) -> list[str]:
        """Return the non-empty directory names and affixes, without separators."""
        return [name for part in (*self.directories, self.prefix, self.suffix) if (name := part.strip(_SEPARATORS))]


class Matching(NamedTuple):
    """The result of `match_masks`. Paths are relative to the dataset's root."""

    series: dict[MaskSeries, list[tuple[PurePath, PurePath]]]  # (image, mask) pairs
    image_affix: re.Pattern[str] | None  # what was removed from the images' stems


def describe_paths(paths: Collection[PurePath]) -> str:
    """Return a glob pattern that matches `paths`, such as `*/masks/*_gt.png`."""

    def describe_names(names: Collection[str]) -> str:
        if len(set(names)) == 1:
            return glob.escape(next(iter(names)))
        prefix = re.split(r"\d", os.path.commonprefix(list(names)))[0]  # noqa: RUF071
        suffix = os.path.commonprefix([name[len(prefix) :][::-1] for name in names])[::-1]  # noqa: RUF071
        suffix = re.sub(r"^[-_\d]*\d", "", suffix)
        return f"{glob.escape(prefix * (len(prefix) > 2))}*{glob.escape(suffix * (len(suffix) > 2))}"

    columns = [describe_names(names) for names in zip(*(path.parent.parts for path in paths), strict=False)]
    columns += ["**"] * (len({len(path.parts) for path in paths}) > 1)
    return normalize_file_name("/".join([*columns, describe_names([path.name for path in paths])]))


def _iterate_stem_splits(stem: str) -> Iterator[tuple[str, str, str]]:
    """Yield each (prefix, key, suffix) of a mask's `stem`, longest key first."""
    ends = [len(stem), *reversed([match.start() for match in _SUFFIX_START.finditer(stem)])]
    for start in (0, *([match.end()] if (match := _PREFIX.match(stem)) else [])):
        for end in ends:
            if start < end and (end == len(stem) or any(map(str.isalpha, stem[end:]))):
                yield stem[:start], stem[start:end], stem[end:]
    yield "", "", stem  # the directory identifies the image


def _list_directory_names(paths: Sequence[PurePath]) -> set[str]:
    return {part.lower() for directory in {path.parent for path in paths} for part in directory.parts}


def _build_context_reader(
    images: Sequence[PurePath], masks: Sequence[PurePath]
) -> Callable[[PurePath], tuple[tuple[str, ...], tuple[str, ...]]]:
    """Return a function from a directory to the components that must agree within a pair, and the other components."""
    image_names, mask_names = _list_directory_names(images), _list_directory_names(masks)
    shared_names = image_names & mask_names - {"images", ".."}
    shared_words = set(map(remove_role_words, image_names)) & set(map(remove_role_words, mask_names))

    @cache
    def read_context(directory: PurePath) -> tuple[tuple[str, ...], tuple[str, ...]]:
        context, others = [], []
        for part in directory.parts:
            name, words = part.lower(), remove_role_words(part.lower())
            if name in shared_names or find_split_word(name, is_whole=True):
                context.append(find_split_word(name, is_whole=True) or name)
            elif words and words in shared_words:
                context.append(find_split_word(words, is_whole=True) or words)
                others.append(re.sub(r"[\W_]*".join(map(re.escape, words.split("_"))), "", name))
            else:
                context += [word] if (word := find_split_word(part)) else []
                others.append(re.sub(f"(?i){word}(ing|idation|id)?", "", part) if word else part)
        return tuple(context), tuple(others)

    return read_context


def _select_image(root: Path, mask: PurePath, images: list[PurePath], all_images: Sequence[PurePath]) -> PurePath:
    """Return the one of `images`, which all match `mask`, that its directory or its name marks as the image."""
    for is_preferred in (lambda path: path.parent == mask.parent, lambda path: get_named_role(path) == "image"):
        images = (list(filter(is_preferred, images)) or images) if len(images) > 1 else images
    if len(images) == 1 or len({path.parent for path in images}) == 1:  # one directory: their equal ids are reported
        return images[0]
    series = ([path for path in all_images if path.parent == image.parent] for image in images[:3])
    settings = " or ".join(f"data.images='{describe_paths(paths)}'" for paths in series)
    raise O2PError(
        f"{root / mask}: fits the images {format_truncated_list(sorted(images))}; "
        f"give the masks the images' subdirectories, or set {settings}"
    )


def _match_by_key(
    root: Path, keys: dict[PurePath, str], masks: Sequence[PurePath], class_names: Collection[str]
) -> dict[MaskSeries, list[tuple[PurePath, PurePath]]]:
    images = list(keys)
    read_context = _build_context_reader(images, masks)
    contexts_by_key: dict[str, dict[PurePath, Sequence[str]]] = defaultdict(dict)
    images_by_context = defaultdict(list)
    for image, key in keys.items():
        images_by_context[key, read_context(image.parent)[0]].append(image)
        contexts_by_key[key][image] = read_context(image.parent)[0]
    series = defaultdict(list)
    for mask in masks:
        context, directories = read_context(mask.parent)
        stem = normalize_file_name(mask.stem)
        for prefix, key, suffix in _iterate_stem_splits(stem):
            contexts = contexts_by_key.get(key.lower(), {})
            if len(contexts) > _MAX_SCANNED_IMAGES:  # one stem in many directories
                contexts = dict.fromkeys(images_by_context[key.lower(), context], context) or contexts
            if candidates := select_by_common_suffix(context, contexts):
                # A match is ambiguous if only directories that the masks lack distinguish it from another.
                others = read_context(candidates[0].parent)[1]
                candidates += [
                    image
                    for image, image_context in contexts.items()
                    if image not in candidates
                    and set(read_context(image.parent)[1]) < set(others)
                    and select_by_common_suffix(context, {image: image_context})
                ]
                candidates = [image for image in candidates if image.stem == key] or candidates
                image = _select_image(root, mask, candidates, images)
                series[MaskSeries(directories, prefix, suffix)].append((image, mask))
                break
    affix_counts: Counter[tuple[str, str]] = Counter()
    for one, pairs in series.items():
        affix_counts[one.prefix, one.suffix] += len(pairs)

    def is_regular(prefix: str, suffix: str) -> bool:
        """An affix that few masks have, and that names neither masks nor a class, is part of another stem."""
        affix = f"{prefix} {suffix}"
        is_named = has_mask_word(affix) or affix.strip(_SEPARATORS).lower() in {"", *class_names}
        is_frequent = affix_counts[prefix, suffix] >= max(affix_counts.values()) / 2
        return is_named or is_frequent or bool(_IMAGE_EXTENSION.fullmatch(suffix.lower()))

    return {one: pairs for one, pairs in series.items() if is_regular(one.prefix, one.suffix)}


def match_masks(
    root: Path,
    images: Sequence[PurePath],
    masks: Sequence[PurePath],
    class_names: Collection[str] = (),
    allows_image_affix: bool = True,
) -> Matching:
    """Return the pairs of `images` and `masks`, paths relative to `root`, grouped by how their paths differ.

    A mask's stem is its image's with an optional prefix and suffix, which may be one of the lowercase `class_names`.
    If `allows_image_affix`, the images' stems may have a suffix or a prefix of their own, as in `001_image`.
    Directory names that occur on both sides must agree. Raises `O2PError` if a mask fits several images.
    """
    stems = {image: normalize_file_name(image.stem).lower() for image in images}
    best, best_count = Matching({}, None), 0
    for affix in (None, *(_IMAGE_AFFIXES if allows_image_affix else ())):
        keys = stems
        if affix:
            keys = {image: affix.sub("", stem) for image, stem in stems.items()}
            affixes = {match[0] for stem in stems.values() if (match := affix.search(stem))}
            is_injective = len({(image.parent, key) for image, key in keys.items()}) == len(keys)
            if best_count or not is_injective or not 0 < len(affixes) <= _MAX_IMAGE_AFFIXES:
                continue
        series = _match_by_key(root, keys, masks, class_names)
        if (count := len({image for pairs in series.values() for image, _ in pairs})) > best_count:
            best, best_count = Matching(series, affix), count
    return best
