"""A trained model applied to image files, for `o2p segment`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image

from o2p.engine.compute import ComputeBackend
from o2p.engine.limits import get_cpu_limit
from o2p.errors import O2PError
from o2p.io.area_table import write_area_table
from o2p.io.backbones import prepare_backbone
from o2p.io.images import build_label_image, read_raster
from o2p.io.input_images import InputImage
from o2p.io.label_files import LABEL_SUFFIXES, encode_label_tiff, read_calibration
from o2p.io.output_provenance import (
    OVERLAYS,
    OutputRequest,
    Provenance,
    ProvenanceTag,
    TaggedEncoder,
    assign_output_names,
    compute_digest,
    is_output_of,
    read_tag,
    write_tagged_outputs,
)
from o2p.pipelines.segmentation.proposal_option import ProposalOption, get_source_digest, resolve_proposal_option
from o2p.reporting.proposal_sheet import draw_top_proposals
from o2p.reporting.visualization import append_legend, draw_overlay
from o2p.segmenter import Model, ProbabilityLimitError
from o2p.structures.ground_truth import VOID
from o2p.structures.images import compute_pixel_digest, limit_long_side
from o2p.structures.label_format import has_background_class
from o2p.structures.rasters import MAX_CHANNELS, ImageDecoding, Raster

TOP_PROPOSALS, PROBABILITIES = "top_proposals", "probabilities"
OVERLAY_SIDE = 1000
MAX_THREADED_IMAGES = 8  # up to this count, threads finish sooner than worker processes, which must start first


@dataclass(frozen=True)
class SegmentOptions:
    """The options of `o2p segment` that affect its outputs."""

    decoding: ImageDecoding = field(default_factory=ImageDecoding)  # overrides the model's bands and range
    proposals: str | None = None  # as in `resolve_proposal_option`
    top_proposal_count: int | None = None  # of the contact sheet; None writes no sheet
    probabilities: bool = False
    scaling: str | None = None  # overrides that of the model's pixel classifier


@dataclass(frozen=True)
class SegmentationResult:
    """The outputs of one image."""

    image: InputImage
    label_path: Path
    tag: ProvenanceTag
    is_skipped: bool = False  # the outputs were up to date
    notes: tuple[str, ...] = ()  # on how the image was decoded, and whether the model was trained on it


@dataclass(frozen=True)
class _Task:
    image: InputImage
    proposals: ProposalOption
    settings_digest: str
    output_paths: dict[str, Path] = field(default_factory=dict)  # by subdirectory; the label map's is ""


class BatchSegmenter:
    """Writes the outputs of `model` with `options` to `output_directory`."""

    def __init__(self, model: Model, output_directory: Path, options: SegmentOptions | None = None) -> None:
        self.output_directory, self.options = output_directory, options or SegmentOptions()
        self.model = model = model.with_scaling(self.options.scaling) if self.options.scaling else model
        self.decoding = model.decoding.apply_overrides(self.options.decoding)
        self.label_format = model.label_format
        self.model_digest = _hash_model(model)

    def segment_images(self, images: Sequence[InputImage]) -> Iterator[SegmentationResult | O2PError]:
        """Yield the result or the error of each of `images`, in order. Outputs that are up to date are kept.

        The outputs mirror the images' names, and replace no file but an earlier output of the same image.
        """
        tasks = self._plan_tasks(images)
        results = [self._find_current_result(task) for task in tasks]
        calls = [(self, task) for task, result in zip(tasks, results, strict=True) if not result]
        if calls and self.model.backbone:
            prepare_backbone(self.model.backbone)
        if len(calls) <= MAX_THREADED_IMAGES:
            computed: Iterator[SegmentationResult | O2PError] = (_run_task(*call, get_cpu_limit()) for call in calls)
        else:
            computed = ComputeBackend.from_settings("auto", "auto").map(_run_task, calls)
        yield from (result or next(computed) for result in results)
        next(computed, None)  # lets the executor finish

    def segment_image(self, image: InputImage, threads: int = 1) -> SegmentationResult:
        """Write the outputs of one `image` with `threads` threads, even if they are up to date."""
        return self._write_outputs(self._plan_tasks([image])[0], threads)

    def list_subdirectories(self) -> dict[str, str]:
        """Return the file extension of each subdirectory of the output directory that the options select."""
        optional = [
            (TOP_PROPOSALS, ".jpg", self.options.top_proposal_count),
            (PROBABILITIES, ".tif", self.options.probabilities),
        ]
        return {OVERLAYS: ".jpg"} | {name: suffix for name, suffix, is_selected in optional if is_selected}

    def write_areas(self, results: Sequence[SegmentationResult]) -> Path:
        """Write the pixel counts of `results` by `write_area_table`, and return the table's path."""
        rows = {result.label_path: (result.image.path, result.tag) for result in results}
        return write_area_table(self.output_directory, self.model.classes, self.model_digest, rows)

    def compute_fractions(self, tag: ProvenanceTag) -> dict[int, float]:
        """Return each label's fraction of the pixels that have data, largest first, without the background."""
        counts = {label: count for label, count in tag.pixel_counts.items() if label != VOID}
        labels = sorted(
            (label for label in counts if label or not has_background_class(self.model.classes)),
            key=lambda label: -counts[label],
        )
        return {label: counts[label] / sum(counts.values()) for label in labels}

    def _plan_tasks(self, images: Sequence[InputImage]) -> list[_Task]:
        sources = resolve_proposal_option(self.model, self.options.proposals, [image.name for image in images])
        sheet_count, release = self.options.top_proposal_count, version("o2p")
        needs_tiff = self._build_label_image(np.zeros((1, 1), np.uint8)).mode == "I"  # PNG has no 32-bit mode
        tasks, requests = [], []
        for image, source in zip(images, sources, strict=True):
            calibration, source_digest = None, ""
            with suppress(O2PError, OSError):  # the task reports it
                calibration = read_calibration(image.path)
                source_digest = get_source_digest(source)
            settings = (release, self.model_digest, self.decoding, source_digest, sheet_count, calibration)
            tasks.append(_Task(image, source, compute_digest(ascii(settings).encode())))
            files = {"": ".tif" if calibration or needs_tiff else ".png"} | self.list_subdirectories()
            requests.append(OutputRequest(image.path, image.name, tuple(files.items())))
        names = assign_output_names(requests, self.output_directory)
        return [
            replace(
                task,
                output_paths=dict(
                    zip(dict(request.files), request.get_paths(self.output_directory, name), strict=True)
                ),
            )
            for task, request, name in zip(tasks, requests, names, strict=True)
        ]

    def _find_current_result(self, task: _Task) -> SegmentationResult | None:
        tags = [read_tag(path) for path in task.output_paths.values()]
        if not tags[0] or tags.count(tags[0]) < len(tags):
            return None
        is_current = tags[0].provenance == Provenance.from_image(task.image.path, task.settings_digest)
        return SegmentationResult(task.image, task.output_paths[""], tags[0], is_skipped=True) if is_current else None

    def _write_outputs(self, task: _Task, threads: int) -> SegmentationResult:
        path, label_path, options = task.image.path, task.output_paths[""], self.options
        # Hashed before decoding, so that an image that changes meanwhile is not taken as up to date later.
        provenance = Provenance.from_image(path, task.settings_digest)
        raster, calibration = read_raster(path, self.decoding.bands), read_calibration(path)
        pixels = self.decoding.convert_to_rgb(raster)
        converted = Raster(pixels, raster.nodata, MAX_CHANNELS)  # a band selection, which the model does not repeat
        outputs: dict[Path, Image.Image | TaggedEncoder] = {}
        model, notes = self._resolve_scaling(pixels)
        try:
            labels, probabilities, scored = model.segment_image(
                converted,
                threads,
                task.proposals,
                with_probabilities=options.probabilities,
                with_proposals=bool(options.top_proposal_count),
            )
        except ProbabilityLimitError as error:
            raise O2PError(f"{path}: {error}") from None
        if scored and options.top_proposal_count:
            outputs[task.output_paths[TOP_PROPOSALS]] = draw_top_proposals(pixels, scored, options.top_proposal_count)
        if probabilities is not None:
            pages = probabilities[..., [bool(name) for name in self.model.classes]]
            outputs[task.output_paths[PROBABILITIES]] = partial(encode_label_tiff, pages, calibration, None)
        histogram = Image.fromarray(labels).histogram()  # np.bincount would copy the labels to 64 bits
        tag = ProvenanceTag(provenance, {label: count for label, count in enumerate(histogram) if count})
        preview = limit_long_side(pixels, OVERLAY_SIDE)
        outputs[task.output_paths[OVERLAYS]] = self._draw_overlay(preview, labels, tag)
        outputs[label_path] = label_image = self._build_label_image(labels)
        if label_path.suffix == ".tif":
            outputs[label_path] = partial(encode_label_tiff, label_image, calibration, self._void_value)
        write_tagged_outputs(tag, outputs)
        for other_path in {label_path.with_suffix(suffix) for suffix in LABEL_SUFFIXES} - {label_path}:
            if is_output_of(path, other_path):  # the image has gained or lost its calibration
                other_path.unlink()
        notes, digests = notes + self._describe_decoding(raster, preview), self.model.training.image_digests
        if digests is not None and np.uint64(compute_pixel_digest(pixels)) in digests:
            notes += ("is a training image of the model, so it would inflate a score; `o2p evaluate` excludes those",)
        return SegmentationResult(task.image, label_path, tag, notes=notes)

    def _resolve_scaling(self, image: np.ndarray) -> tuple[Model, tuple[str, ...]]:
        """Return the model with the scaling that it chooses for `image`, and a note if it had a choice."""
        classifier = self.model.pixel_classifier
        if not classifier or classifier.scaling != "auto" or classifier.resolution.is_familiar(image.shape):
            return self.model, ()
        is_absolute = classifier.uses_absolute_scale(image)
        shared, chosen, other = (
            ("pixel size", "absolute", "relative") if is_absolute else ("field of view", "relative", "absolute")
        )
        note = f"has another size than the training images, so their {shared} is assumed; see --scaling {other}"
        return self.model.with_scaling(chosen), (note,)

    def _build_label_image(self, labels: np.ndarray) -> Image.Image:
        return self.label_format.encode_image(labels) if self.label_format else build_label_image(labels)

    @property
    def _void_value(self) -> int | None:
        return self.label_format.void_value if self.label_format else VOID

    def _draw_overlay(self, preview: np.ndarray, labels: np.ndarray, tag: ProvenanceTag) -> Image.Image:
        names = {label: self.model.classes[label] for label in self.compute_fractions(tag)}
        if VOID in tag.pixel_counts:
            names[VOID] = "no data"
        values = None
        if self.label_format and self.label_format.mode != "RGB":
            values = {label: self.label_format.values[-1 if label == VOID else label] for label in names}
        return append_legend(draw_overlay(preview, labels, has_background_class(self.model.classes)), names, values)

    def _describe_decoding(self, raster: Raster, preview: np.ndarray) -> tuple[str, ...]:
        notes = []
        if raster.band_count > MAX_CHANNELS and not self.decoding.bands:
            notes.append(
                f"has {raster.band_count} bands or pages, of which 1, 2 and 3 are used; --bands selects others"
            )
        if raster.is_8bit:
            return tuple(notes)
        fix = "--intensity-range LOW HIGH sets one range for all images"
        if self.decoding.select_range(raster) != self.decoding.intensity_range:
            sample_type = raster.samples.dtype.name
            notes.append(f"is scaled by its own range, since the model has none for these {sample_type} values; {fix}")
        elif np.isin(preview[..., : raster.samples.shape[2]], (0, 255)).mean() > 0.9 and raster.nodata is None:
            limits = "{:.6g} to {:.6g}".format(*self.decoding.intensity_range or ())
            notes.append(f"has over 90% of its values at or beyond the limits of the range {limits}; {fix}")
        return tuple(notes)


def _run_task(segmenter: BatchSegmenter, task: _Task, threads: int = 1) -> SegmentationResult | O2PError:
    try:
        return segmenter._write_outputs(task, threads)
    except O2PError as error:
        return error.with_traceback(None)


def _hash_model(model: Model) -> str:
    """Return a digest of the stored entries of `model` and of the code of the extensions that it names."""
    extensions = (*model.features.extensions, model.proposal_extension)
    digest = xxhash.xxh3_128(ascii(extensions).encode())
    for name, value in sorted(model.to_arrays().items()):
        digest.update(name.encode() + np.asarray(value).tobytes())
    return digest.hexdigest()
