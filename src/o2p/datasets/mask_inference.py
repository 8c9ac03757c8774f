"""Inference of one rule per dataset for the value of each mask colour: palettes, RGB colours, alpha and noise."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from o2p.datasets.class_list import ClassEntry
from o2p.datasets.image_ids import Note, format_truncated_list
from o2p.datasets.masks import (
    ALL_KINDS,
    GREY_STEP,
    MIN_INSTANCE_VALUES,
    TRANSPARENT,
    VOC_COLOURS,
    VOC_VALUES,
    MaskEncoding,
    MaskKind,
    MaskStatistics,
    compute_colour_distances,
    find_standard_values,
    format_colour,
    is_grey,
)
from o2p.errors import O2PError
from o2p.structures.ground_truth import VOID
from o2p.structures.label_format import unpack_colours

_WHITE = 0xFFFFFF
_NOISE_LEVEL = 48  # the largest channel difference between a class's colour and its noisy pixels in flat areas
_MIN_TONE_FRACTION = 0.02  # of the pixels that differ from the most frequent colour
_MIN_UNNAMED_INSTANCES = 21  # without a class list, fewer values are classes


class ColourRule(NamedTuple):
    """The result of `infer_colour_rule`."""

    encoding: MaskEncoding  # without `value_classes`
    entries: list[ClassEntry]  # those with a colour have that colour's value
    is_arbitrary: bool = False  # the colours have no numbers of their own, and were numbered in order


def _build_encoding(colour_values: Mapping[int, int], kinds: tuple[MaskKind, ...]) -> MaskEncoding:
    return MaskEncoding(tuple(sorted(colour_values.items())), colour_kinds=kinds if colour_values else ())


def _collect_colours(masks: Iterable[MaskStatistics], kinds: Collection[MaskKind] = ALL_KINDS) -> set[int]:
    return {colour for mask in masks if mask.kind in kinds for colour in mask.colours}


def _count_colour_pairs(masks: Iterable[MaskStatistics], palette: bool) -> Counter[tuple[int, int]]:
    """Count the masks with each (colour, value), among those with or without a `palette`."""
    selected = (mask for mask in masks if (mask.kind == "palette") == palette)
    return Counter(pair for mask in selected for pair in zip(mask.colours, mask.values, strict=False))


def _number_colours(colour_values: dict[int, int], colours: Iterable[int], start: int = 0) -> dict[int, int]:
    """Return `colour_values` with the lowest unused values from `start` for those of `colours` that it lacks."""
    used_values = {VOID, *colour_values.values()}
    unused_values = (value for value in count(start) if value not in used_values)
    return colour_values | dict(zip((one for one in colours if one not in colour_values), unused_values, strict=False))


def _infer_palette_values(masks: Collection[MaskStatistics]) -> dict[int, int]:
    """Return the value of each palette colour of a dataset, or an empty mapping if the palette indices are the values.

    The indices are the values unless the files' palettes disagree, as after a PNG optimizer. A colour then has the
    value that it has in the masks without a palette, in VOC's palette, as a grey level, or as its most frequent index.
    """
    pair_counts = _count_colour_pairs(masks, palette=True)
    colours, indices = {colour for colour, _ in pair_counts}, {index for _, index in pair_counts}
    fixed_values = {colour: value for colour, value in _count_colour_pairs(masks, palette=False) if colour in colours}
    is_voc = colours <= VOC_VALUES.keys()
    palettes_agree = len({mask.palette_checksum for mask in masks} - {None}) == 1
    if is_voc:  # VOC's void colour at another index shows that the palette was renumbered
        fixed_values.setdefault(VOC_COLOURS[VOID], VOID)
    if (palettes_agree or len(colours) == len(indices) == len(pair_counts)) and all(
        fixed_values.get(colour, index) == index for colour, index in pair_counts
    ):
        return {}
    if is_voc:
        return {colour: fixed_values.get(colour, VOC_VALUES[colour]) for colour in colours}
    if all(map(is_grey, colours)):
        return {colour: colour & 0xFF for colour in colours}
    colour_values = fixed_values
    for colour, index in sorted(pair_counts, key=lambda pair: (-pair_counts[pair], pair)):
        if index not in colour_values.values():
            colour_values.setdefault(colour, index)
    return _number_colours(colour_values, sorted(colours))


def _infer_unnamed_rule(masks: Collection[MaskStatistics], entries: list[ClassEntry], note: Note) -> ColourRule:
    """Return the rule for `masks` whose class list gives no colours."""
    colours = _collect_colours(masks, ["rgb"])
    rgb_values = {TRANSPARENT: 0, 0: VOID} if colours == {TRANSPARENT, 0} else find_standard_values(colours)
    grey_values = {colour: colour & 0xFF for colour in colours}
    if all(map(is_grey, colours)) and set(grey_values.values()) <= {0, *(entry.value for entry in entries)}:
        rgb_values = grey_values  # some grey levels are also in VOC's palette
    others = [mask for mask in masks if not mask.is_rgb]
    palette_values = _infer_palette_values([*others, _build_reference(rgb_values or {})])
    if palette_values:
        pairs = sorted(palette_values.items(), key=lambda pair: pair[1])
        described = ", ".join(f"{format_colour(colour)} is {value}" for colour, value in pairs)
        note(f"The masks' palettes disagree, so they are read by colour: {described}.")
    is_arbitrary = rgb_values is None
    if rgb_values is None:
        known_values = palette_values or dict(_count_colour_pairs(others, palette=True).keys())
        is_arbitrary = bool(palette_values) or not colours <= known_values.keys()
        if 0 not in known_values.values():
            known_values = {0: 0} | known_values
        known_values |= {TRANSPARENT: known_values[0]} if TRANSPARENT in colours and 0 in known_values else {}
        rgb_values = _number_colours(known_values, sorted(colours), start=1)
    kinds: tuple[MaskKind, ...] = ("palette", "rgb") if palette_values else ("rgb",)
    return ColourRule(_build_encoding(palette_values | rgb_values, kinds), entries, is_arbitrary)


def _build_reference(colour_values: Mapping[int, int]) -> MaskStatistics:
    return MaskStatistics(list(colour_values.values()), list(colour_values))


def _build_named_rule(entries: list[ClassEntry]) -> ColourRule:
    """Return the rule that reads every mask by the colours of `entries`. Black and VOC's void need no entry."""
    colours = [entry.colour for entry in entries if entry.colour is not None]
    if all(map(is_grey, colours)):
        colour_values = {colour: colour & 0xFF for colour in [0, _WHITE, *colours]}
    else:
        given = {entry.colour: entry.value for entry in entries if entry.colour is not None and entry.value is not None}
        unlisted = {} if 0 in colours or 0 in given.values() else {0: 0}
        colour_values = {VOC_COLOURS[VOID]: VOID} | _number_colours(unlisted | given, colours)
    colour_values |= {TRANSPARENT: colour_values[0]} if 0 in colour_values else {}
    entries = [one if one.colour is None else one._replace(value=colour_values[one.colour]) for one in entries]
    return ColourRule(_build_encoding(colour_values, ALL_KINDS), entries)


def _find_noise[Key](masks: Mapping[Key, MaskStatistics], name_count: int) -> str | None:
    """Return the error for the first mask with JPEG noise or smoothed edges, or None if the labels are exact."""
    if lossy := [key for key, mask in masks.items() if mask.is_lossy]:
        return f"{lossy[0]}: JPEG changes a mask's labels; export the masks again as PNG"
    key_by_value = {value: key for key, mask in reversed(list(masks.items())) for value in mask.values}
    thin = sorted(set(key_by_value).difference(*(mask.solid_values for mask in masks.values())))
    if len(thin) <= max(len(key_by_value) / 2, name_count or 2):
        return None
    mask = masks[key_by_value[thin[0]]]
    listed = format_truncated_list([format_colour(value) if mask.is_rgb else value for value in thin])
    return (
        f"{key_by_value[thin[0]]}: holds labels that only form thin fringes ({listed}), as smoothing or JPEG leaves "
        "them; export the masks without it, or name every class"
    )


def _find_tones(masks: Collection[MaskStatistics]) -> list[int]:
    """Return the colours of the flat areas of noisy `masks`, most frequent first, more than `_NOISE_LEVEL` apart."""
    counts: Counter[int] = Counter()
    solid_counts: Counter[int] = Counter()
    for mask in masks:
        solid_values = set(mask.solid_values)
        for value, colour, pixel_count in zip(mask.values, mask.colours, mask.pixel_counts, strict=False):
            counts[colour] += pixel_count
            solid_counts[colour] += pixel_count * (value in solid_values)
    if not counts:
        return []
    colours = [colour for colour, _ in counts.most_common()]
    tones, distances = colours[:1], compute_colour_distances(colours, colours[:1])[:, 0]
    foreground_count = sum(counts[colours[index]] for index in np.flatnonzero(distances > _NOISE_LEVEL))
    for colour, pixel_count in solid_counts.most_common():
        is_frequent = pixel_count > _MIN_TONE_FRACTION * foreground_count
        if is_frequent and compute_colour_distances([colour], tones).min() > _NOISE_LEVEL:
            tones.append(colour)
    if len(tones) == 1 and distances.max() > 2 * _NOISE_LEVEL:  # thin objects have no flat area
        tones.append(colours[distances.argmax()])
    channels = unpack_colours(np.array(tones)).astype(np.int64)
    channels = np.where(channels < _NOISE_LEVEL // 2, 0, np.where(channels > 255 - _NOISE_LEVEL // 2, 255, channels))
    return (channels @ [1 << 16, 1 << 8, 1]).tolist()


def _infer_noisy_rule(masks: Collection[MaskStatistics], entries: list[ClassEntry], error: str) -> ColourRule:
    """Return the rule that gives each pixel the nearest listed colour, or the nearer of two tones, or raise `error`."""
    tones = _find_tones(masks)
    listed = [
        entry._replace(colour=entry.value * GREY_STEP) if entry.colour is None and entry.value is not None else entry
        for entry in entries
    ]
    colours = {entry.colour for entry in listed if entry.colour is not None} | {0}
    is_separable = (compute_colour_distances(colours, colours) <= _NOISE_LEVEL).sum() == len(colours) > 1
    if tones and is_separable and compute_colour_distances(tones, colours).min(axis=1).max() <= _NOISE_LEVEL:
        rule = _build_named_rule(listed)
        used_colours = colours if 0 in tones else {entry.colour for entry in listed}
        colour_values = {colour: value for colour, value in rule.encoding.colour_values if colour in used_colours}
    elif len(tones) == 2 and all(mask.colours for mask in masks if mask.values):
        darker, brighter = sorted(tones, key=lambda tone: unpack_colours(np.array(tone)).sum())
        rule, colour_values = ColourRule(MaskEncoding(), entries), {darker: 0, brighter: VOID}
    elif len(tones) > 2:
        example = ", ".join(f"`{format_colour(tone)} NAME`" for tone in tones[:6])
        raise O2PError(f"{error}, or list each class's colour: {example}")
    else:
        raise O2PError(error)
    return rule._replace(encoding=replace(_build_encoding(colour_values, ALL_KINDS), uses_nearest_colour=True))


def infer_colour_rule[Key](
    masks: Mapping[Key, MaskStatistics], entries: Sequence[ClassEntry], note: Note
) -> ColourRule:
    """Return how the colours of `masks` map to values, given the class list `entries`. `note` gets each assumption."""
    entries, statistics = list(entries), masks.values()
    if error := _find_noise(masks, len(entries)):
        rule = _infer_noisy_rule(statistics, entries, error)
        tones = ", ".join(format_colour(colour) for colour, _ in rule.encoding.colour_values)
        note(f"The masks have JPEG noise or smoothed edges, so each pixel takes the nearest of {tones}.")
        return rule
    if any(entry.colour is not None for entry in entries):
        # A table with both values and colours is read by value, unless the masks have colours and no stable values.
        has_values = all(entry.value is not None for entry in entries)
        has_rgb = not all(map(is_grey, _collect_colours(statistics, ["rgb"])))
        if not has_values or has_rgb or _infer_palette_values([mask for mask in statistics if not mask.is_rgb]):
            return _build_named_rule(entries)
        if _collect_colours(statistics, ["grey", "rgb"]) - {0} <= {entry.colour for entry in entries} and any(
            mask.kind != "palette" and any(mask.colours) for mask in statistics
        ):
            return _build_named_rule(entries)
    rule = _infer_unnamed_rule(statistics, entries, note)
    if rule.is_arbitrary and any(mask.kind == "grey" and any(mask.values) for mask in statistics):
        return ColourRule(MaskEncoding(), entries)  # numbered colours would collide with the grey levels
    return rule


def infer_palette_encoding(masks: Collection[MaskStatistics], note: Note) -> MaskEncoding:
    """Return the encoding of `masks` whose values are class indices. Arbitrary RGB colours get no value."""
    rule = _infer_unnamed_rule(masks, [], note)
    return (
        _infer_unnamed_rule([m for m in masks if not m.is_rgb], [], note).encoding
        if rule.is_arbitrary
        else rule.encoding
    )


def has_instance_numbers(masks: Collection[MaskStatistics], name_count: int) -> bool:
    """Return whether `masks`, with a class list of `name_count` names, number their objects instead of classes.

    They do if there are many values and at most two names, and nearly every value is one connected component.
    """
    values = {value for mask in masks for value in mask.values}
    examined = [mask for mask in masks if mask.component_count]
    if name_count > 2 or not examined or len(values) < (MIN_INSTANCE_VALUES if name_count else _MIN_UNNAMED_INSTANCES):
        return False
    if not name_count and max(values) < VOID and len({tuple(mask.values) for mask in masks}) == 1:
        return False  # an object count that never varies is more likely a class count
    return sum(mask.component_count for mask in examined) <= 1.2 * sum(len(mask.values) for mask in examined)


def infer_prediction_encoding(
    predictions: Collection[MaskStatistics], ground_truth: Collection[MaskStatistics], encoding: MaskEncoding
) -> MaskEncoding:
    """Return the encoding of `predictions`, given the `encoding` and the mapped statistics of the `ground_truth`.

    Predictions in the ground truth's colours take its values, except that VOC's palette is read by index.
    """
    true_pairs = [*(_count_colour_pairs(ground_truth, palette=True) + _count_colour_pairs(ground_truth, palette=False))]
    if encoding.uses_nearest_colour:
        true_pairs = list(encoding.colour_values)
    true_values = dict(true_pairs)
    is_consistent = len(true_values) == len(true_pairs)
    if all(VOC_VALUES.get(colour) == value for colour, value in true_pairs):
        true_values = VOC_VALUES
    true_values = true_values | dict(encoding.colour_values)
    pairs, palette_values = _count_colour_pairs(predictions, palette=True), {}
    if not all(VOC_COLOURS[index] == colour for colour, index in pairs):
        if is_consistent and all(colour in true_values for colour, _ in pairs):
            palette_values = true_values
        else:
            reference = [_build_reference(true_values)] * is_consistent
            palette_values = _infer_palette_values([*(mask for mask in predictions if not mask.is_rgb), *reference])
    colours = _collect_colours(predictions, ["rgb"])
    rgb_values = {colour: true_values[colour] for colour in colours if colour in true_values}
    if len(rgb_values) < len(colours):
        rgb_values = find_standard_values(colours) or {VOC_COLOURS[VOID]: VOID} | rgb_values
    by_colour = _build_encoding(palette_values | rgb_values, ("palette", "rgb") if palette_values else ("rgb",))
    return replace(
        encoding, colour_values=by_colour.colour_values, colour_kinds=by_colour.colour_kinds, uses_nearest_colour=False
    )
