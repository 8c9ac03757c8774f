"""Which files of a dataset are masks: by the words in their paths, or else by their content."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Literal

import numpy as np

from o2p.datasets.masks import LOSSY_SUFFIXES, decode_mask, list_distinct_values
from o2p.errors import O2PError

_WORD = re.compile(r"[A-Z]?[^\W\d_A-Z]+|[A-Z]+(?![a-z])|\d+")
_MASK_WORD = re.compile(
    r"\w*(annot\w*|mask|label|truth)s?|(seg|segmentation|gt|ann|anno|trimap|manual|target|instance|inst|lbl|msk)s?"
)
_IMAGE_WORD = re.compile(r"\w*(image|img)s?|(photo|picture|frame|raw|original|input)s?")
_INSTANCE_WORD = re.compile(r"(instance|inst|object)s?")
_PREVIEW_WORD = re.compile(r"colou?r(ed)?|rgb|vis|viz|visuali[sz]ations?|overlays?|previews?")
_SPLIT_WORD = re.compile(r"(train|test|val)(?:ing|id|idation)?")
_SAMPLE_COUNT = 3
_MIN_FLAT_FRACTION = 0.7  # of a mask's pixels, which equal their left neighbour


@lru_cache(1024)
def split_words(name: str) -> tuple[str, ...]:
    """Return the lowercase words and numbers of `name`: `gtFine_labelIds` has gt, fine, label and ids."""
    return tuple(word.lower() for word in _WORD.findall(name))


def has_mask_word(name: str) -> bool:
    """Return whether `name` has a word such as mask, label or annotation."""
    return any(map(_MASK_WORD.fullmatch, split_words(name)))


def has_instance_word(name: str) -> bool:
    """Return whether `name` has a word such as instance or object."""
    return any(map(_INSTANCE_WORD.fullmatch, split_words(name)))


def has_preview_word(name: str) -> bool:
    """Return whether `name` has a word that marks a rendering for people, such as colour or overlay."""
    return any(map(_PREVIEW_WORD.fullmatch, split_words(name)))


def find_split_word(name: str, is_whole: bool = False) -> str:
    """Return train, test or val if `name` is a spelling of it or, unless `is_whole`, has a word that starts so."""
    matches = [_SPLIT_WORD.fullmatch(name.lower())] if is_whole else map(_SPLIT_WORD.match, split_words(name))
    return next((match[1] for match in matches if match), "")


def remove_role_words(name: str) -> str:
    """Return the words of `name` that say neither image nor mask, joined by underscores."""
    words = split_words(name)
    return "_".join(word for word in words if not _MASK_WORD.fullmatch(word) and not _IMAGE_WORD.fullmatch(word))


def get_named_role(path: PurePath) -> Literal["image", "mask"] | None:
    """Return what the relative `path` is by the words of its stem, or else of its nearest directory that has any."""
    is_lossy = path.suffix.lower() in LOSSY_SUFFIXES  # a photograph's name may mention masks
    if has_mask_word(re.split(r"[-_. ]", path.stem)[-1] if is_lossy else path.stem):
        return "mask"
    for part in reversed(path.parent.parts):
        if has_mask_word(part):
            return "mask"
        if any(map(_IMAGE_WORD.fullmatch, split_words(part))):
            return "image"
    return None


def _has_mask_content(path: Path) -> bool:
    try:
        mask = decode_mask(path)
    except O2PError:
        return False
    is_flat = mask.values[:, 1:] == mask.values[:, :-1]
    has_few_colours = mask.kind != "rgb" or len(list_distinct_values(mask.values)) <= 256
    return bool(np.count_nonzero(is_flat) >= _MIN_FLAT_FRACTION * is_flat.size) and has_few_colours


def find_masks_by_content(root: Path, paths: Sequence[PurePath]) -> list[PurePath]:
    """Return those of `paths`, relative to `root`, in series whose sampled files consist of flat regions.

    A series is the lossless files with one directory, apart from digits, one extension and one last word.
    """
    last_words = {path: re.sub(r"^.*?([-_. ][^\W\d_]\w*)?$", r"\1", path.stem) for path in paths}
    word_counts = Counter(last_words.values())
    series = defaultdict(list)
    for path, word in last_words.items():
        if path.suffix.lower() not in LOSSY_SUFFIXES:
            series[re.sub(r"\d+", "", str(path.parent)), path.suffix, word * (word_counts[word] > 1)].append(path)
    return [
        path
        for files in series.values()
        if all(_has_mask_content(root / file) for file in files[:: -(-len(files) // _SAMPLE_COUNT)])
        for path in files
    ]
