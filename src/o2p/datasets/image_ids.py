"""Image ids: their derivation from paths, and their lookup by the names that lists and annotations use."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath

from o2p.errors import O2PError, map_collecting_errors
from o2p.io.traversal import decode_file_name, scan_directory

type Note = Callable[[str], None]


def find_entry(directory: Path, name: str) -> Path | None:
    """Return the file or subdirectory of `directory` called `name`, ignoring case."""
    paths = (directory / entry.name for entry in scan_directory(directory) if entry.name.lower() == name.lower())
    return max(paths, default=None)


def normalize_file_name(name: str) -> str:
    """Return `name` as encodable text in Unicode's composed form."""
    return name if name.isascii() else unicodedata.normalize("NFC", decode_file_name(name))


def get_image_id(path: PurePath) -> str:
    """Return `a/x` for `images/a/x` or `a/images/x`. `path` has no extension.

    The id has no drive, root or `..` component, so a path built from it stays inside its base directory.
    """
    directories = [part for part in path.parent.parts if part.lower() != "images" and part not in (path.anchor, "..")]
    return normalize_file_name("/".join([*directories, path.name]))


def format_truncated_list(names: Sequence[object]) -> str:
    """Return the first three of `names`, separated by commas, and an ellipsis if there are more."""
    return decode_file_name(", ".join(map(str, names[:3]))) + ", ..." * (len(names) > 3)


def select_by_common_suffix[Key](parts: Sequence[str], candidates: dict[Key, Sequence[str]]) -> list[Key]:
    """Return the `candidates` whose path components best match `parts`: one sequence must end with the other."""
    ranks = {}
    for key, other_parts in candidates.items():
        length = min(len(parts), len(other_parts))
        if not length or tuple(parts[-length:]) == tuple(other_parts[-length:]):
            ranks[key] = length, length == len(other_parts)
    best = max(ranks.values(), default=None)
    return [key for key, rank in ranks.items() if rank == best]


class ImageIdIndex:
    """Finds ids by names that have more or fewer leading directories."""

    def __init__(self, ids: Iterable[str]) -> None:
        self._ids = set(ids)
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for image_id in sorted(self._ids):
            self._by_stem[image_id.lower().rpartition("/")[2]].append(image_id)

    def find_by_stem(self, name: str) -> list[str]:
        """Return the ids whose last component equals that of `name`, ignoring case."""
        return self._by_stem.get(name.lower().rpartition("/")[2], [])

    def find_ids(self, name: str) -> list[str]:
        """Return the ids that match `name` best."""
        if name in self._ids:
            return [name]
        candidates: dict[str, Sequence[str]] = {one: one.lower().split("/") for one in self.find_by_stem(name)}
        return select_by_common_suffix(name.lower().split("/"), candidates)


def index_by_id(files: Iterable[tuple[str, Path]], kind: str) -> dict[str, Path]:
    """Return the (id, path) pairs as a mapping. Two paths with one id are an error, which calls them `kind`."""
    paths: dict[str, Path] = {}

    def add_file(file: tuple[str, Path]) -> None:
        image_id, path = file
        if paths.setdefault(image_id, path) != path:
            raise O2PError(f"{path}: and {paths[image_id]} are two {kind} for the id {image_id}; rename or remove one")

    map_collecting_errors(add_file, files)
    return paths
