"""A run's proposals, class scores and descriptors, in one HDF5 file keyed by image id."""

import json
import uuid
from collections.abc import Sequence
from pathlib import Path

import h5py

from o2p.config.schemas import EvaluationConfig
from o2p.engine.console import create_progress_bar
from o2p.engine.runner import GraphRunner
from o2p.errors import O2PError
from o2p.experiments.evaluation import load_evaluation_config
from o2p.experiments.saved_run import load_run_config
from o2p.io.atomic_write import PARTIAL_SUFFIX
from o2p.io.output_directory import check_writable
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.segmentation.evaluation_data import load_evaluation_data
from o2p.pipelines.segmentation.prediction import score_descriptors
from o2p.pipelines.segmentation.proposals import read_regions
from o2p.pipelines.segmentation.stored_model import plan_stored_model

EXPORT_FORMAT = 1


def export_run(
    run_directory: str | Path, path: str | Path, descriptors: bool = False, overrides: Sequence[str] = ()
) -> int:
    """Write the proposals and class scores of a run's test images to the HDF5 file `path`; return the image count.

    With `descriptors`, the fused descriptors are written too. `overrides` are those of `o2p evaluate`, such as
    `data.test=trainval`. Cached results are reused, and one image is in memory at a time. See docs/formats.md.
    """
    run_directory, path = Path(run_directory), Path(path)
    _check_export_path(path)
    is_evaluation = isinstance(run := load_run_config(run_directory), EvaluationConfig)
    if not is_evaluation and run.kind != "segmentation":
        raise O2PError(
            f"{run_directory}: is a run of kind {run.kind}; export takes a segmentation run or an evaluation"
        )
    if is_evaluation:
        config = load_run_config(run_directory, overrides)
        assert isinstance(config, EvaluationConfig)
    else:
        config = load_evaluation_config(
            run_directory / "model.h5", [*_list_extension_overrides(run.extensions), *overrides]
        )
    loader = DataLoader.from_config(config)
    data, graph = load_evaluation_data(loader, config, excludes_training=is_evaluation), loader.create_graph()
    model, plan = data.stored.model, plan_stored_model(graph, config, data.stored, data.splits.test)
    scores = [graph.add_job(score_descriptors, plan.model, shard, model.extensions) for shard in plan.descriptors]
    GraphRunner(graph).execute_jobs()

    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = path.with_name(uuid.uuid4().hex + PARTIAL_SUFFIX)
    try:
        with h5py.File(partial_path, "w") as file:
            blocks = [[name, int(dims)] for name, dims in model.features.get_dims().items()]
            file.attrs.update(o2p_kind="export", o2p_format=EXPORT_FORMAT)
            file.attrs.update(classes=json.dumps(model.classes[1:]), descriptor_blocks=json.dumps(blocks))
            shards = zip(plan.images, scores, plan.descriptors, strict=True)
            for image, score_shard, descriptor_shard in create_progress_bar("export", len(scores), shards):
                regions, group = read_regions(image.proposals), file.require_group(image.record.id)
                group.attrs["image_shape"] = image.check["shape"]
                group.create_dataset("superpixels", data=regions.superpixels, compression="gzip")
                group["members"], group["scores"] = regions.members, score_shard["scores"]
                if descriptors:
                    group["descriptors"] = descriptor_shard["rows"]
        _check_export_path(path)
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)
    return len(scores)


def _list_extension_overrides(extensions: list[str]) -> list[str]:
    return [f"extensions={json.dumps(extensions, ensure_ascii=False)}"] if extensions else []


def _check_export_path(path: Path) -> None:
    check_writable(path.parent)
    if not path.exists(follow_symlinks=False):
        return
    if path.is_file() and h5py.is_hdf5(path):
        with h5py.File(path, "r", locking=False) as file:
            if file.attrs.get("o2p_kind") == "export":
                return
    raise O2PError(f"{path}: exists and was not written by `o2p export`; choose another --out")
