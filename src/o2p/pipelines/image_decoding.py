"""One decoding per dataset: its bands, its intensity range, and which images have no-data pixels."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from o2p.datasets.records import ImageRecord
from o2p.engine.jobs import define_stage
from o2p.engine.runner import GraphRunner
from o2p.engine.store import Arrays
from o2p.errors import O2PError
from o2p.io.decoders import is_plain_image
from o2p.io.images import ArraySource, DecodedSource, get_base_source, read_raster
from o2p.pipelines.data_loader import DataLoader
from o2p.structures.rasters import MAX_CHANNELS, ImageDecoding, IntensityStatistics


@dataclass(frozen=True)
class _RasterSummary:
    band_count: int
    has_nodata: bool
    is_8bit: bool
    intensities: IntensityStatistics | None


def bind_image_decoding(
    loader: DataLoader, train: Sequence[ImageRecord], test: Sequence[ImageRecord], decoding: ImageDecoding | None = None
) -> tuple[list[ImageRecord], list[ImageRecord]]:
    """Return `train` and `test` with a `DecodedSource` as each image that is not plain 8-bit grey or colour.

    The decoding is `decoding`, such as a model's, overridden by `data.bands` and `data.intensity_range`. A missing
    range is measured on `train`. Plain images are recognised by their headers, and are not decoded here.
    """
    data, records = loader.config.data, [*train, *test]
    overrides = ImageDecoding.from_options(data.bands, data.intensity_range, ("data.bands", "data.intensity_range"))
    decoding = (decoding or ImageDecoding()).apply_overrides(overrides)
    sources = [get_base_source(record.image) for record in records]
    summaries = _summarize_sources(loader, sources, decoding.bands)
    decoding = decoding.fit_range(
        [summary.intensities for index, summary in summaries.items() if index < len(train) and summary.intensities]
    )
    for index, summary in summaries.items():
        if decoding.bands or summary.has_nodata or not summary.is_8bit:
            records[index] = replace(records[index], image=DecodedSource(sources[index], decoding, summary.has_nodata))
    _add_notes(loader, list(summaries.values()), decoding)
    return records[: len(train)], records[len(train) :]


def _is_plain_source(source: Path | ArraySource) -> bool:
    if isinstance(source, Path):
        return is_plain_image(source)
    return source.array.dtype == "uint8" and source.array.shape[2:] <= (MAX_CHANNELS,) and source.nodata is None


def _summarize_sources(
    loader: DataLoader, sources: list[Path | ArraySource], bands: tuple[int, ...]
) -> dict[int, _RasterSummary]:
    """Return the summary of each readable source that is not plain, by index. They are cached."""
    candidates = {index: source for index, source in enumerate(sources) if bands or not _is_plain_source(source)}
    if not candidates:
        return {}
    graph = loader.create_graph()
    shards = {
        index: graph.add_job(summarize_raster, source, bands, persist=not loader.dry_run)
        for index, source in candidates.items()
    }
    if not loader.dry_run:
        GraphRunner(graph).execute_jobs()
    summaries = {}
    for index, shard in shards.items():
        fields = shard.read()
        if "band_count" in fields:
            intensities = None
            if "low" in fields:
                low, high = float(fields["low"]), float(fields["high"])
                intensities = IntensityStatistics(str(fields["sample_type"]), low, high, bool(fields["is_scaled_8bit"]))
            summaries[index] = _RasterSummary(
                int(fields["band_count"]), bool(fields["has_nodata"]), bool(fields["is_8bit"]), intensities
            )
        elif bands:  # the stage `check` must fail on the same selection
            summaries[index] = _RasterSummary(0, False, True, None)
    return summaries


@define_stage("check", 1)
def summarize_raster(source: Path | ArraySource, bands: tuple[int, ...]) -> Arrays:
    """Return the `band_count`, `has_nodata`, `is_8bit` and any `IntensityStatistics` fields of `bands` of `source`.

    An unreadable image gives only `is_unreadable`, so that it is reported later with all other invalid files.
    """
    try:
        raster = read_raster(source, bands)
    except O2PError:
        return {"is_unreadable": True}
    statistics = None if raster.is_8bit else IntensityStatistics.from_raster(raster)
    fields = {"band_count": raster.band_count, "has_nodata": raster.nodata is not None, "is_8bit": raster.is_8bit}
    return fields | (asdict(statistics) if statistics else {})


def _add_notes(loader: DataLoader, summaries: list[_RasterSummary], decoding: ImageDecoding) -> None:
    band_counts = [summary.band_count for summary in summaries if summary.band_count > MAX_CHANNELS]
    if band_counts and not decoding.bands:
        loader.add_note(
            f"{len(band_counts):,} images have up to {max(band_counts)} bands or pages, of which 1, 2 and 3 are used; "
            f"select others as in data.bands=[{max(band_counts)},2,1]."
        )
    if count := sum(not summary.is_8bit for summary in summaries):
        if decoding.intensity_range:
            scaling = "scaled from {:.6g} (black) to {:.6g} (white)".format(*decoding.intensity_range)
        else:
            scaling = "each scaled by its own range, since no training image gave one"
        loader.add_note(f"{count:,} images are not 8-bit, and are {scaling}; data.intensity_range sets the range.")
    elif loader.config.data.intensity_range:
        loader.add_note("data.intensity_range has no effect on these images, which are all 8-bit.")
    if count := sum(summary.has_nodata for summary in summaries):
        loader.add_note(f"{count:,} images have no-data or transparent pixels, which are void.")
