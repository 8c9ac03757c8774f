"""`o2p segment`: a trained model applied to image files."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from o2p.errors import O2PError
from o2p.registry import load_extensions

SUMMARY = "label images with a trained model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the parameters of `run_command` to `parser`."""
    add_argument = parser.add_argument
    add_argument("paths", nargs="+", type=Path, metavar="IMAGE", help="an image, or a directory tree of images")
    add_argument(
        "--model",
        dest="model_name",
        default="deep",
        metavar="MODEL",
        help="deep (the default), classic, which needs no download, or a model.h5",
    )
    add_argument(
        "--out",
        dest="output_directory",
        type=Path,
        default="outputs/segments",
        metavar="DIR",
        help="(default: %(default)s)",
    )
    add_argument(
        "--extension",
        dest="extensions",
        action="append",
        default=[],
        metavar="FILE",
        help="a Python file or module that registers an extension which the model uses",
    )
    add_argument(
        "--bands",
        type=_parse_bands,
        metavar="R,G,B",
        help="the 1 to 3 bands or pages to use, numbered from 1 (default: the model's, or the first three)",
    )
    add_argument(
        "--intensity-range",
        type=float,
        nargs=2,
        metavar=("LOW", "HIGH"),
        help="the values of black and white in images that are not 8-bit (default: the model's, or each image's own)",
    )
    add_argument(
        "--proposals",
        metavar="PATH",
        help="external proposals: a directory with one entry per image, a COCO results file, or one image's file; "
        "`shipped` selects the bundled generator",
    )
    add_argument(
        "--top-proposals",
        dest="top_proposal_count",
        type=int,
        metavar="K",
        help="also draw each image's K best proposals with their class scores",
    )
    add_argument("--probabilities", action="store_true", help="also write a TIFF with each class's probability")
    add_argument(
        "--scaling",
        choices=("auto", "relative", "absolute"),
        help="whether images of another size have the training images' field of view (relative) "
        "or pixel size (absolute)",
    )
    add_argument("--backbone", metavar="DIR", help="a directory with the network's model.safetensors, for offline use")
    add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where the network runs (default: cpu)")


def _parse_bands(text: str) -> list[int]:
    try:
        return [int(number) for number in text.strip("[]").split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected band numbers such as 4,3,2, got {text!r}") from None


def run_command(
    paths: Sequence[Path],
    model_name: str,
    output_directory: Path,
    extensions: Sequence[str] = (),
    bands: Sequence[int] | None = None,
    intensity_range: Sequence[float] | None = None,
    proposals: str | None = None,
    top_proposal_count: int | None = None,
    probabilities: bool = False,
    scaling: str | None = None,
    backbone: str | None = None,
    device: str = "cpu",
) -> None:
    """Label the images in `paths` with a bundled model or a model file, and print each one's classes.

    `extensions` are the Python files or modules that register what the model names. `bands` and `intensity_range`
    override the model's; the other parameters are those of `SegmentOptions` and `load_model`. An unreadable image does
    not stop the others; all such images are named in one `O2PError` at the end.
    """
    from o2p.io.input_images import find_input_images
    from o2p.structures.rasters import ImageDecoding

    decoding = ImageDecoding.from_options(bands, intensity_range, ("--bands", "--intensity-range"))
    if top_proposal_count is not None and top_proposal_count < 1:
        raise O2PError(f"--top-proposals must be an integer >= 1, got {top_proposal_count}")
    inputs = find_input_images(paths, output_directory)
    if not inputs.images:
        raise O2PError("\n".join(inputs.errors))
    if inputs.ignored:
        print(f"note: files with other extensions, such as {inputs.ignored[0]}, are ignored", file=sys.stderr)
    # Imported after the check of the inputs, so that a mistyped path is reported at once.
    from o2p.pipelines.segmentation.batch_inference import BatchSegmenter, SegmentOptions
    from o2p.segmenter import load_model

    load_extensions(extensions)
    model = load_model(model_name, backbone, device)
    segmenter = BatchSegmenter(
        model, output_directory, SegmentOptions(decoding, proposals, top_proposal_count, probabilities, scaling)
    )
    errors, results, printed_notes = inputs.errors, [], set()
    for result in segmenter.segment_images(inputs.images):
        if isinstance(result, O2PError):
            errors.append(str(result))
            continue
        for note in result.notes:
            if note not in printed_notes:  # for the first image that it applies to
                print(f"note: {result.image.path}: {note}", file=sys.stderr)
                printed_notes.add(note)
        fractions = segmenter.compute_fractions(result.tag)
        classes = ", ".join(f"{model.classes[label]} {fraction:.1%}" for label, fraction in fractions.items())
        is_renamed = result.label_path.stem != PurePosixPath(result.image.name).name
        suffix = f" (as {result.label_path.name}: its name is taken)" * is_renamed + " (up to date)" * result.is_skipped
        print(f"{result.image.path}: {classes or 'nothing found'}{suffix}", flush=True)
        results.append(result)
    if results:
        table_path = segmenter.write_areas(results)
        if skipped_count := sum(result.is_skipped for result in results):
            print(f"Skipped {skipped_count:,} of {len(results):,} images, which this model has already labelled")
        directories = [output_directory / name for name in ["", *segmenter.list_subdirectories()]]
        print(f"Written to {', '.join(map(str, directories))} and {table_path}")
    if errors:
        raise O2PError("\n".join(errors))
