"""Excludes o2p's outputs from the datasets that contain them."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from o2p.io.area_table import is_area_table
from o2p.io.output_directory import MANIFEST_NAME, STAGING_NAME, list_outputs
from o2p.io.output_provenance import OVERLAYS, has_provenance_tag


def exclude_outputs(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` in order, without the files that o2p wrote and the directories that contain only such files.

    Pass a whole directory listing in one call: the manifests of the ancestors are read once per call.
    """

    @cache
    def list_covering_outputs(directory: Path) -> frozenset[str]:
        """The outputs below `directory`, relative to it, by its own manifest and its ancestors'."""
        inherited = list_covering_outputs(directory.parent) if directory != directory.parent else ()
        prefix = f"{directory.name}/"
        return frozenset(list_outputs(directory)) | {
            name[len(prefix) :] for name in inherited if name.startswith(prefix)
        }

    @cache
    def may_have_tags(directory: Path) -> bool:
        """Whether `directory` is, or lies below, a possible output directory of `o2p segment`."""
        return (directory / OVERLAYS).is_dir() or (directory != directory.parent and may_have_tags(directory.parent))

    def is_output(path: Path, follow_symlinks: bool = True) -> bool:
        if path.name in (MANIFEST_NAME, STAGING_NAME) or path.name in list_covering_outputs(path.parent):
            return True
        if not path.is_dir(follow_symlinks=follow_symlinks):
            return may_have_tags(path.parent) and (has_provenance_tag(path) or is_area_table(path))
        try:
            children = list(path.iterdir())
        except OSError:  # the dataset reader reports it
            return False
        return bool(children) and all(is_output(child, follow_symlinks=False) for child in children)

    return [path for path in paths if not is_output(path.absolute())]
