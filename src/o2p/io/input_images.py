"""The images that the path arguments of `o2p segment` select."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from o2p.errors import O2PError
from o2p.io.area_table import is_area_table
from o2p.io.image_formats import COMMON_IMAGE_SUFFIXES, IMAGE_SUFFIXES
from o2p.io.output_provenance import has_provenance_tag
from o2p.io.traversal import walk_directories


@dataclass(frozen=True)
class InputImage:
    """An image file, and its `name`: its POSIX path below a directory argument, without extension, or its stem."""

    path: Path
    name: str


@dataclass
class InputFiles:
    """The result of `find_input_images`."""

    images: list[InputImage] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    ignored: list[Path] = field(default_factory=list)  # files in the directories that have other extensions


def find_input_images(paths: Sequence[Path], output_directory: Path) -> InputFiles:
    """Return the files in `paths` and the images below the directories in `paths`, each once.

    The outputs of o2p are excluded, and the search does not descend into `output_directory`.
    """
    inputs, visited = InputFiles(), set()
    for path in paths:
        try:
            images = (
                _list_images(path, output_directory, inputs.ignored) if path.is_dir() else [InputImage(path, path.stem)]
            )
        except O2PError as error:
            inputs.errors.append(str(error))
            continue
        for image in images:
            if not image.path.is_file():
                inputs.errors.append(f"{image.path}: is missing, or not a file; correct the path")
            elif has_provenance_tag(image.path) or is_area_table(image.path):
                continue
            # A link under another name is a separate input: its user expects a label map of that name.
            elif (key := (image.path.resolve(), image.path.name)) not in visited:
                visited.add(key)
                inputs.images.append(image)
    if not inputs.images and not inputs.errors:
        inputs.errors.append(f"{paths[0]}: is the output of `o2p segment`; name the original images")
    return inputs


def _list_images(directory: Path, output_directory: Path, ignored: list[Path]) -> list[InputImage]:
    """Return the images below `directory`, and append its other files to `ignored`."""
    files = sorted(path for paths in walk_directories(directory, [output_directory]).values() for path in paths)
    images = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    ignored += [path for path in files if path.suffix.lower() not in IMAGE_SUFFIXES]
    if not images and not any(map(has_provenance_tag, directory.rglob("*"))):
        raise O2PError(
            f"{directory}: holds no images ({' '.join(COMMON_IMAGE_SUFFIXES)} or another known extension); "
            "correct the path"
        )
    return [InputImage(path, path.relative_to(directory).with_suffix("").as_posix()) for path in images]
