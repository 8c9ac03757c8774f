"""The class table of a dataset, and its inference from a class list and per-mask statistics.

A class's index is its value in the masks where possible, and an index that no class has gets the empty name. The
classes are renumbered, background first, if 0 is void, absent or not the background, or if a value is above 254.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from typing import NamedTuple

from o2p.datasets.class_list import IGNORED, ClassEntry, is_void_name, parse_class_list, validate_class_names
from o2p.datasets.image_ids import Note, format_truncated_list
from o2p.datasets.mask_inference import ColourRule, has_instance_numbers, infer_colour_rule, infer_palette_encoding
from o2p.datasets.masks import ALL_KINDS, TRANSPARENT, VOC_COLOURS, MaskEncoding, MaskStatistics, format_colour, is_grey
from o2p.datasets.records import ImageRecord
from o2p.errors import O2PError
from o2p.structures.ground_truth import VOID
from o2p.structures.label_format import BACKGROUND, LabelFormat, LabelMode, is_background

_SPARSE_LABEL_FRACTION = 0.1


class OptionNames(NamedTuple):
    """How the calling command spells the settings that messages suggest."""

    class_of_255: str = "data.class_of_255"
    void: str = "data.void"


CONFIG_OPTIONS = OptionNames()


@dataclass(frozen=True)
class ClassTable:
    """A dataset's class names by index, how its masks are decoded, and how predictions are encoded like them."""

    names: tuple[str, ...]
    encoding: MaskEncoding = field(default_factory=MaskEncoding)
    label_format: LabelFormat | None = None  # None for class indices in VOC's palette

    def bind_records(self, records: Iterable[ImageRecord]) -> list[ImageRecord]:
        """Return `records` that decode their masks by this table. The names stay out of their cache keys."""
        bound = [replace(record, class_count=len(self.names), encoding=self.encoding) for record in records]
        if self.encoding.is_instance_map:
            return [replace(record, instances=record.instances or record.labels) for record in bound]
        return bound

    def list_classes(self, mask: MaskStatistics) -> set[int]:
        """Return the class indices, other than void, in the mask with these statistics."""
        mapping, values = dict(self.encoding.value_classes), self.encoding.map_statistics(mask, "mask").values
        indices = (mapping.get(value, min(value, 1) if self.encoding.is_instance_map else value) for value in values)
        return set(indices) - {VOID}


def restore_class_table(names: Sequence[str], label_format: LabelFormat | None) -> ClassTable:
    """Return the table that a model stores as class `names` and a `label_format`."""
    if label_format is None:
        return ClassTable(tuple(names))
    # Void comes first, so that a class takes precedence where they share a value.
    rows = list(zip(label_format.values, label_format.colours, [*range(len(names)), VOID], strict=True))[::-1]
    value_classes = {value: index for value, _, index in rows}
    colour_values = {colour: value for value, colour, _ in rows} if label_format.mode == "RGB" else {}
    kinds = ALL_KINDS[1:] if colour_values else ()
    encoding = MaskEncoding(tuple(sorted(colour_values.items())), tuple(sorted(value_classes.items())), kinds)
    return ClassTable(tuple(names), encoding, label_format)


def _is_binary_255(values: Collection[int]) -> bool:
    return {0, *values} == {0, VOID}


def check_255_is_void(values: Collection[int], options: OptionNames = CONFIG_OPTIONS) -> None:
    """Raise if a dataset's mask `values` are only 0 and 255, where reading 255 as void would leave no object."""
    if _is_binary_255(values):
        raise O2PError(
            f"the masks hold only 0 and 255, and 255 means void; to make it a class, set {options.class_of_255}=1"
        )


def _check_colours[Key](masks: Mapping[Key, MaskStatistics], aliases: Mapping[int, int]) -> None:
    """Raise if one colour has two values among the masks without a palette, such as 1-bit and 8-bit files."""
    seen: dict[int, tuple[int, Key]] = {}
    for key, mask in masks.items():
        for colour, value in zip(mask.colours if mask.kind != "palette" else [], mask.values, strict=False):
            earlier_value, earlier_key = seen.setdefault(colour, (aliases.get(value, value), key))
            if earlier_value != aliases.get(value, value):
                raise O2PError(
                    f"{key}: the colour {format_colour(colour)} is label {value} here and {earlier_value} in "
                    f"{earlier_key}; save all masks with one palette, or as grey PNG"
                )


def _describe_reading(named: Mapping[int, str]) -> str:
    lines = [f"{value} {name}" for value, name in sorted(named.items())]
    return "`" + ", ".join(lines if len(lines) <= 5 else [*lines[:2], "...", *lines[-2:]]) + "`"


@dataclass(frozen=True)
class _NameAssignment:
    """Gives a list of names without values to the `values` of a dataset's masks."""

    values: list[int]  # ascending, without `void_values`; the class of 255, if any, stands in its position
    void_values: set[int]
    has_void_255: bool
    source: object
    options: OptionNames
    note: Note

    def _make_ambiguity_error(self, first: Mapping[int, str], second: Mapping[int, str], fix: str = "") -> O2PError:
        return O2PError(
            f"{self.source}: fits the masks in two ways, as {_describe_reading(first)} and as "
            f"{_describe_reading(second)}; write each value before its name{fix}"
        )

    def _assign_in_order(self, values: list[int], names: list[str]) -> dict[int, str]:
        named = dict(zip(values, names, strict=True))
        pairs = ", ".join(f"{value} is {name}" for value, name in named.items())
        self.note(f"The names go to the masks' labels in order: {pairs}.")
        return named

    def assign_names(self, names: list[str]) -> dict[int, str] | None:
        """Return the name of each value, or None if no reading fits. Raises `O2PError` if two do."""
        values, last = self.values, max(self.values, default=0)
        if IGNORED in names and last == len(names) - 1:
            return dict(enumerate(names))
        names = [name for name in names if name != IGNORED]  # labelme lists it first, as -1
        if self.void_values & set(range(len(names))):
            free_values = (value for value in count() if value not in self.void_values)
            shifted = dict(zip(islice(free_values, len(names)), names, strict=True))
            if last == max(shifted):
                return shifted
            if last < len(names) - 1 or (last == len(names) - 1 and max(self.void_values) > last):
                unshifted = dict(enumerate(names)) | dict.fromkeys(self.void_values, IGNORED)
                raise self._make_ambiguity_error(shifted, unshifted)
        has_zero = 0 not in self.void_values
        with_zero = [0, *values] if has_zero and 0 not in values else values
        if not is_background(names[0]):
            if background := next(filter(is_background, names), None):
                reordered = dict(enumerate(sorted(names, key=lambda name: name != background)))
                raise self._make_ambiguity_error(dict(enumerate(names)), reordered, ", or put it first")
            if len(names) == 1:
                self.note(f"No name is given for the background, so the first name, {names[0]}, is not label 0.")
                names = [BACKGROUND, *names]
            elif 0 not in values and last >= len(names) and len(names) in (last, len(values)):
                return self._assign_in_order(list(range(1, last + 1)) if last == len(names) else values, names)
            elif (
                0 in values
                and last >= len(names)
                and len(values) != len(names)
                and len(names) in (last, len(values) - 1)
            ):
                slots = list(range(last + 1)) if last == len(names) else values
                first, second = (
                    dict(zip(slots, one, strict=True)) for one in ([BACKGROUND, *names], [*names, IGNORED])
                )
                fix = f", put {BACKGROUND} first for the former, or set {self.options.void}={last} for the latter"
                raise self._make_ambiguity_error(first, second, fix)
            elif has_zero and not self.void_values:
                self.note(f"{names[0]} is taken as the name of label 0. If that is a background, name it first.")
        if last < len(names):
            return dict(enumerate(names))
        if len(with_zero) == len(names):
            return self._assign_in_order(with_zero, names)
        if self.has_void_255 and len(with_zero) + 1 == len(names):
            return self._assign_in_order([*with_zero, VOID], names)
        return None


def _build_label_format(
    masks: Collection[MaskStatistics], encoding: MaskEncoding, values: list[int], void_value: int
) -> LabelFormat | None:
    """Return the format of `masks`, whose classes have `values`, or None if it is VOC's."""
    values = [*values, void_value]
    indices = [*range(len(values) - 1), VOID]
    is_by_colour = any(mask.kind in encoding.colour_kinds for mask in masks)
    pairs: Iterable[tuple[int, int]] = encoding.colour_values
    if not is_by_colour:
        pairs = {
            pair for mask in masks if mask.kind == "palette" for pair in zip(mask.colours, mask.values, strict=True)
        }
    own_colours = {value: colour % TRANSPARENT for colour, value in sorted(pairs, reverse=True)}
    if all(map(is_grey, own_colours.values())) and not any(
        0 <= v <= VOID and c and VOC_COLOURS[v] == c for v, c in own_colours.items()
    ):
        own_colours = {}  # grey levels are written as values, and would be invisible in overlays
    colours = [own_colours.get(value, VOC_COLOURS[index]) for value, index in zip(values, indices, strict=True)]
    mode: LabelMode = "I" if not 0 <= min(values) <= max(values) <= VOID else "P" if values == indices else "L"
    if own_colours:
        mode = "RGB" if is_by_colour else "P"
    is_voc = mode == "P" and values == indices and colours == [VOC_COLOURS[index] for index in indices]
    return None if is_voc else LabelFormat(mode, tuple(values), tuple(colours))


def _index_classes(
    masks: Collection[MaskStatistics],
    encoding: MaskEncoding,
    named: dict[int, str],
    aliases: dict[int, int],
    void_values: set[int],
) -> ClassTable:
    """Return the table of the classes `named` by value. `aliases` map further mask values to those values."""
    first_value = next((value for value, name in named.items() if is_background(name)), min(named))
    is_renumbered = first_value != 0 or min(named) < 0 or max(named) >= VOID
    if is_renumbered:
        values = sorted(named, key=lambda value: (value != first_value, value))
    else:
        values = list(range(max(1, *named) + 1))
    names = tuple(named.get(value, "") for value in values)
    indices = {value: index for index, value in enumerate(values)}
    mapping = ({VOID: VOID} | indices) if is_renumbered else {}
    mapping |= {alias: indices[value] for alias, value in aliases.items()} | dict.fromkeys(void_values, VOID)
    encoding = replace(encoding, value_classes=tuple(sorted(mapping.items())), is_exhaustive=is_renumbered)
    present_values = {value for mask in masks for value in mask.values}
    stored_values = {value: alias for alias, value in aliases.items() if alias in present_values}
    values = [stored_values.get(value, value) for value in values]
    void_value = min(void_values, default=values[0] if VOID in values else VOID)
    return ClassTable(names, encoding, _build_label_format(masks, encoding, values, void_value))


def build_class_table[Key](
    masks: Mapping[Key, MaskStatistics],
    names: Sequence[str],
    class_of_255: int | None,
    note: Note,
    options: OptionNames = CONFIG_OPTIONS,
) -> ClassTable:
    """Return the table in which `names[i]` has the value i, as in VOC's layout. Only the palette rule is inferred."""
    if (class_of_255 or 0) >= len(names):
        raise O2PError(f"{options.class_of_255} is {class_of_255}; the last class is number {len(names) - 1}")
    encoding = infer_palette_encoding(masks.values(), note)
    statistics = [encoding.map_statistics(mask, key) for key, mask in masks.items()]
    if class_of_255 is None:
        check_255_is_void({value for mask in statistics for value in mask.values}, options)
    aliases = {} if class_of_255 is None else {VOID: class_of_255}
    encoding = replace(encoding, value_classes=tuple(aliases.items()))
    values = [VOID if index == class_of_255 and statistics else index for index in range(len(names))]
    label_format = _build_label_format(statistics, encoding, values, 0 if VOID in values else VOID)
    return ClassTable(tuple(names), encoding, label_format)


def _build_instance_table(entries: list[ClassEntry], values: Collection[int], note: Note) -> ClassTable:
    name = next((entry.name for entry in entries[::-1] if not is_background(entry.name)), "object")
    note(
        f"The masks' {len(values):,} values look like object numbers, so each is one instance of the class {name}. "
        "If they are classes, name each in the class list."
    )
    value_classes = ((VOID, VOID),) if VOID in values and VOID - 1 not in values else ()
    return ClassTable((BACKGROUND, name), MaskEncoding(value_classes=value_classes, is_instance_map=True))


def _name_arbitrary_colours(rule: ColourRule, values: list[int], source: object, note: Note) -> dict[int, str]:
    """Return the names of `values` whose colours have no numbers: the class list's in order, or the colours."""
    colours = {value: format_colour(colour) for colour, value in rule.encoding.colour_values[::-1]}
    has_black = colours.get(0) == format_colour(0) and 0 in values
    if not rule.entries:
        note(f"Each mask colour is a class. Name them in classes.txt, with lines such as `{colours[values[-1]]} cat`.")
        return {value: BACKGROUND if has_black and not value else colours[value] for value in values}
    names = [entry.name for entry in rule.entries if entry.name != IGNORED]
    if has_black and not is_background(names[0]) and len(names) < len(values):
        names.insert(0, BACKGROUND)
    if not has_black or len(names) != len(values) or any(entry.is_coded for entry in rule.entries):
        listed = ", ".join(colours[value] for value in values[:12]) + ", ..." * (len(values) > 12)
        raise O2PError(
            f"{source}: does not say which class each mask colour is ({listed}); "
            f"write lines such as `{colours[values[-1]]} {names[-1]}`"
        )
    pairs = ", ".join(f"`{colours[value]} {name}`" for value, name in zip(values, names, strict=True))
    note(f"The class list gives no colours, so it is read as {pairs}. If that is wrong, write such lines in it.")
    return dict(zip(values, names, strict=True))


def infer_class_table[Key](
    masks: Mapping[Key, MaskStatistics],
    names: Sequence[str] | None,
    source: object,
    class_of_255: int | None,
    note: Note,
    void: int | None = None,
    options: OptionNames = CONFIG_OPTIONS,
) -> ClassTable:
    """Return the class table that fits a dataset's mask statistics and the lines `names` of its class list, if any.

    Errors name a mask by its key in `masks`, and the list by `source`. `class_of_255` is the class of the value 255, or
    None to infer whether it is void. `void` is a further void value. `note` receives each assumption.
    """
    entries = parse_class_list(validate_class_names(names, source), source) if names else []
    name_count = sum(not is_void_name(entry.name) for entry in entries)
    if has_instance_numbers(masks.values(), name_count) and all(entry.value in (None, 0, 1) for entry in entries):
        return _build_instance_table(entries, {value for mask in masks.values() for value in mask.values}, note)
    rule = infer_colour_rule(masks, entries, note)
    masks = {key: rule.encoding.map_statistics(mask, key) for key, mask in masks.items()}
    key_by_value = {value: key for key, mask in reversed(list(masks.items())) for value in mask.values}

    coded = {entry.value: entry.name for entry in rule.entries if entry.value is not None}
    # Beside a single class, `0 unlabelled` is that class's background.
    void_values = {
        value for value, name in coded.items() if name == IGNORED or (is_void_name(name) and (value or name_count > 1))
    }
    void_values |= {void} if void is not None else set()
    named = {value: name for value, name in coded.items() if value not in void_values}
    if class_of_255 is None and _is_binary_255(key_by_value.keys() - void_values) and VOID not in named:
        if name_count > 2:
            check_255_is_void([VOID], options)
        note(f"The masks hold only 0 and 255, so 255 is read as class 1, as with {options.class_of_255}=1.")
        class_of_255 = 1
    aliases = {} if class_of_255 is None else {VOID: class_of_255}
    if not rule.encoding.uses_nearest_colour:
        _check_colours(masks, aliases)
    values = sorted(key_by_value.keys() - void_values - {VOID})
    values += [value for value in aliases.values() if value not in values]
    has_void_255 = VOID in key_by_value and not aliases and VOID not in void_values

    if rule.is_arbitrary:
        named = _name_arbitrary_colours(rule, values, source, note)
    elif not rule.entries or not (named or name_count):
        named = {value: str(value) if value else BACKGROUND for value in values}
        if len(named) < 2:  # with no object at all, the check of all files says why
            named = {0: BACKGROUND} | (named if any(named) else {1: "1"})
    elif named:
        if 0 not in {*named, *void_values} and (0 in values or len(named) == 1):
            code = "#000000" if any(entry.colour is not None for entry in entries) else "0"
            note(f"The class list lacks {code}, so it is the background. If it is void, add `{code} {IGNORED}`.")
            named[0] = BACKGROUND
        if unlisted := [value for value in values if value not in named]:
            raise O2PError(
                f"{key_by_value.get(unlisted[0], options.class_of_255)}: holds the label {unlisted[0]}, which {source} "
                f"lacks; add `{unlisted[0]} NAME` or `{unlisted[0]} {IGNORED}`, or correct the mask"
            )
    else:
        plain_names = [entry.name for entry in rule.entries if not entry.is_coded]
        assignment = _NameAssignment(values, void_values, has_void_255, source, options, note)
        if not (named := assignment.assign_names(plain_names) or {}):
            raise O2PError(
                f"{key_by_value.get(values[-1], options.class_of_255)}: holds the label {values[-1]}, but {source} has "
                f"{name_count} names for the {len(values)} labels {', '.join(map(str, values[:30]))}; name each, as in "
                f"`{values[-1]} cat`, or make one void, as in {options.void}={values[0]}"
            )
    void_values |= {value for value, name in named.items() if name == IGNORED}
    named = {value: name for value, name in named.items() if value not in void_values}

    _check_classes(named, source if names else key_by_value.get(max(named, default=0), source))
    if has_void_255 and VOID not in named:
        note(f"255 in the masks is void, neither trained on nor scored. If it is a class, set {options.class_of_255}.")
    _note_value_zero(masks.values(), named, options, note)
    return _index_classes(masks.values(), rule.encoding, named, aliases, void_values - {VOID})


def _check_classes(named: Mapping[int, str], source: object) -> None:
    if len(named) > VOID:
        raise O2PError(f"{source}: goes up to class {len(named) - 1}, and the limit is 254; merge some classes")
    if len(named) < 2:
        raise O2PError(f"{source}: leaves {len(named)} classes that are not void; training needs 2")
    if duplicates := [name for name, total in Counter(named.values()).items() if total > 1]:
        raise O2PError(f"{source}: has {format_truncated_list(duplicates)} twice; give each class its own name")


def _note_value_zero(
    masks: Collection[MaskStatistics], named: Mapping[int, str], options: OptionNames, note: Note
) -> None:
    zero_fractions = [
        mask.pixel_counts[0] / sum(mask.pixel_counts) if mask.values[0] == 0 else 0
        for mask in masks
        if mask.pixel_counts
    ]
    if not zero_fractions:
        return
    if not any(map(is_background, named.values())):
        note("No class is named background. The region stage treats the first class as the background.")
    elif 0 in named and not any(zero_fractions):
        note("No mask holds 0, the background, which is what a pixel gets where no class is found.")
    if 0 in named and len(named) > 2 and min(zero_fractions) > 1 - _SPARSE_LABEL_FRACTION:
        note(f"0 fills over 90% of every mask. If it means unlabelled, as around scribbles, set {options.void}=0.")
