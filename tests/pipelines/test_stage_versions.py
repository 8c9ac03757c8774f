"""A stage's output must not change unless its version does, or outdated shards would be read as current.

Outputs are compared by summary statistics, within tolerances. Rounding can change a tree's split or a k-means
assignment, and the network's precision depends on the device. Those stages have order-independent statistics, and the
stages after them get fixed inputs: proposal files or the bundled generator, and seeded codebooks, patches and probes.
"""

import json
import os
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from box_fixtures import write_box_directory
from classification_fixtures import TOY, write_set
from PIL import Image
from scipy.io import savemat

from o2p.config.loading import load_config
from o2p.engine.runner import GraphRunner
from o2p.experiments.runner import prepare_run
from o2p.features import dinov2
from o2p.inference import pixel_training, voting
from o2p.io.images import read_image, read_labels
from o2p.pipelines.segmentation import projection
from o2p.proposals import training

RECORD_PATH = Path(__file__).parents[1] / "stored" / "stages.json"
RECORD_COMMAND = "O2P_RECORD_STAGES=1 python -m pytest tests/pipelines/test_stage_versions.py"
CASES = [
    *("files", "shipped", "generator", "masks", "filled", "deep", "proposals", "ablations", "table1", "table2"),
    *("table5", "table5_linear", "pixels", "mkl", "mkl_boxes"),
]
# By stage name, as fractions of an array's mean magnitude. The iterative solvers stop within about 1% of the optimum.
DEFAULT_TOLERANCE = 0.003
TOLERANCES = {
    **dict.fromkeys(["train", "calibrate", "model", "predict", "score", "classify", "classifiers"], 0.02),
    **dict.fromkeys(["patches", "proposals", "quality", "distortion", "pca", "compression", "signatures"], 0.02),
    "projected": 0.02,
    **dict.fromkeys(["generator", "codebook", "probe", "pixels"], 0.1),
}
UNORDERED_STAGES = {"generator", "codebook", "patches", "probe", "pixels"}
# Durations vary, PNG bytes depend on the zlib version, and rounding decides between equally good splits of a tree.
IGNORED_ARRAY_SUFFIXES = ("seconds", "png", "/features", "/thresholds")
EIGENVECTOR_STAGES = {"pca", "rows", "train", "compression", "signatures", "classifiers"}  # signs are arbitrary


def compute_statistics(stage_name, arrays):
    """Return the mean magnitude of `arrays`, followed by statistics of the same scale."""
    values = np.nan_to_num(np.concatenate([np.ravel(array) for array in arrays]).astype(float), neginf=0, posinf=0)
    magnitudes, count = np.abs(values), max(len(values), 1)
    statistics = [magnitudes.sum() / count]
    if stage_name not in UNORDERED_STAGES:
        statistics.append(magnitudes @ np.linspace(0, 1, len(values)) / count)
        if stage_name not in EIGENVECTOR_STAGES:
            statistics.append(values.sum() / count)
    return [float(f"{statistic:.6g}") for statistic in statistics]


def summarize_stages(jobs):
    """Return, by function name, each stage's name, version and array statistics over all its `jobs`."""
    outputs = defaultdict(lambda: defaultdict(list))
    for job in jobs:
        for name, value in job.shard.read().items():
            if not isinstance(value, str) and not name.endswith(IGNORED_ARRAY_SUFFIXES):
                outputs[job.stage][name].append(value)
    return {
        stage.function.__name__: {
            "stage": stage.name,
            "version": stage.version,
            "arrays": {name: compute_statistics(stage.name, values) for name, values in arrays.items()},
        }
        for stage, arrays in outputs.items()
    }


def write_seeded_vectors(job):
    """Replace each output array of `job` with seeded unit vectors of the same shape."""
    rng, arrays = np.random.default_rng(0), job.shard.read()
    for name, array in arrays.items():
        if array.ndim:
            vectors = rng.uniform(0 if name in ("words", "means", "variances") else -1, 1, array.shape)
            arrays[name] = (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(array.dtype)
    job.shard.write(arrays)


def write_seeded_patches(job):
    """Replace the patch tokens of `job` with a seeded projection of each patch's colour, plus seeded noise."""
    rng, arrays = np.random.default_rng(0), job.shard.read()
    height, width, layer_count, dims = arrays["layers"].shape
    colours = np.asarray(Image.fromarray(read_image(job.args[0])).resize((width, height), Image.Resampling.BOX)) / 255
    layers = np.sin(np.tensordot(colours, rng.normal(0, 3, (3, layer_count, dims)), 1))
    layers = (layers + rng.normal(0, 0.3, layers.shape)).astype(np.float16)
    job.shard.write({"layers": layers} | ({"cls_token": layers[0, 0, -1]} if "cls_token" in arrays else {}))


OUTPUT_REPLACERS = {"patches": write_seeded_patches, "probe": write_seeded_vectors, "codebook": write_seeded_vectors}


@pytest.fixture(autouse=True)
def reduced_sizes(monkeypatch):
    """Divide the costly constants, so that a change to one still shows. A long MLP training amplifies rounding."""
    for name, tree_count in training._TREE_COUNTS.items():
        monkeypatch.setitem(training._TREE_COUNTS, name, tree_count // 6)
    monkeypatch.setattr(voting, "_STEP_COUNT", voting._STEP_COUNT // 50)
    monkeypatch.setattr(pixel_training, "_MIN_STEP_COUNT", pixel_training._MIN_STEP_COUNT // 10)
    monkeypatch.setattr(dinov2, "LONG_SIDE_PATCH_COUNT", dinov2.LONG_SIDE_PATCH_COUNT // 3)


def run_and_summarize(overrides):
    config = load_config(overrides)
    graph = prepare_run(config).graph
    runner, summary = GraphRunner(graph), {}
    for stage_name, replace_output in OUTPUT_REPLACERS.items():
        if jobs := [job for job in graph.jobs.values() if job.stage.name == stage_name]:
            runner.execute_jobs(stage_name)
            summary |= summarize_stages(jobs)
            for job in jobs:
                replace_output(job)
    runner.execute_jobs(config.until)
    stage_names = runner.records.keys() - {"timing", *OUTPUT_REPLACERS}
    return summary | summarize_stages(job for job in graph.jobs.values() if job.stage.name in stage_names)


def list_differences(actual, expected):
    """Return one message per stage or array of the summary `actual` that differs from `expected`."""
    differences = [f"{name} is recorded but did not run" for name in expected.keys() - actual.keys()]
    for name, summary in actual.items():
        recorded = expected.get(name, {})
        if summary["version"] != recorded.get("version"):
            differences.append(f"{name} has version {summary['version']}, recorded {recorded.get('version')}")
        elif summary["arrays"].keys() != recorded["arrays"].keys():
            differences.append(f"{name} has arrays {list(summary['arrays'])}, recorded {list(recorded['arrays'])}")
        else:
            tolerance = TOLERANCES.get(summary["stage"], DEFAULT_TOLERANCE)
            for key, statistics in recorded["arrays"].items():
                if summary["arrays"][key] != pytest.approx(statistics, abs=tolerance * statistics[0] + 1e-7):
                    differences.append(f"{name}[{key}] has statistics {summary['arrays'][key]}, recorded {statistics}")
    return differences


@pytest.fixture(scope="module")
def shapes_overrides(shapes, tmp_path_factory):
    """Overrides of a run on 4 images per split, with a cache that only this module uses."""
    workdir = tmp_path_factory.mktemp("stages")
    return ["data=shapes", f"data.root={shapes}", "data.limit=4", f"workdir={workdir}", "compute.workers=1"]


@pytest.fixture(scope="module")
def proposal_overrides(shapes, tmp_path_factory):
    """Overrides that read proposals from files: the background, each object, and shifted copies of them."""
    directory = tmp_path_factory.mktemp("proposals")
    for path in shapes.glob("SegmentationObject/*"):
        masks = read_labels(path)[..., None] == np.arange(3)
        savemat(directory / f"{path.stem}.mat", {"masks": np.dstack([masks, np.roll(masks, 9, axis=1)])})
    return ["proposals=files", f"proposals.folder={directory}"]


def build_case_overrides(case, request, tmp_path):
    get_fixture = request.getfixturevalue
    if case.startswith("table5"):
        protocol = ["protocol.splits=1", "protocol.train_images=3", "protocol.test_images=4"]
        directories = [f"data.root={get_fixture('collection')}", f"workdir={tmp_path / 'work'}"]
        return ["experiment=table5", *protocol, f"protocol.rbf={case == 'table5'}", *directories, "compute.workers=1"]
    if case.startswith("mkl"):
        directories = [f"datadir={write_set(tmp_path)}", f"workdir={tmp_path / 'work'}"]
        detector, name = ("dpm", "models") if case == "mkl" else ("boxes", "boxes")
        overrides = ["experiment=semantic_mkl", *TOY, *directories]
        return [*overrides, f"detector={detector}", f"detector.folder={tmp_path / name}"]
    overrides, files = get_fixture("shapes_overrides"), get_fixture("proposal_overrides")
    match case:
        case "files":
            return ["experiment=demo", *overrides, *files]
        case "shipped":
            return ["experiment=demo", *overrides, "proposals=shipped", "proposals.count=12", "until=proposals"]
        case "generator":
            generator = ["proposals=generated", "proposals.training_images=2", "until=generator"]
            return ["experiment=demo", *overrides, *generator]
        case "masks" | "filled":
            boxes = [f"boxes={case}", f"boxes.folder={write_box_directory(get_fixture('shapes'), tmp_path)}"]
            return ["experiment=demo", "recipe=classic", "pixel.enabled=false", *overrides, *files, *boxes]
        case "deep":
            return ["experiment=demo", "recipe=deep", "pixel.enabled=false", *overrides, *files, "inference.folds=2"]
        case "pixels":
            return ["experiment=demo", "recipe=deep", "pixel.regions=false", *overrides, "data.limit=3", "until=pixels"]
    return [f"experiment={case}", *overrides, *files]


@pytest.mark.parametrize("case", CASES)
def test_stage_output_changes_only_with_its_version(case, request, tmp_path):
    actual = run_and_summarize(build_case_overrides(case, request, tmp_path))
    recorded = json.loads(RECORD_PATH.read_text())
    if os.environ.get("O2P_RECORD_STAGES"):
        recorded[case] = actual
        lines = [f'"{name}": {json.dumps(recorded[name])}' for name in CASES if name in recorded]
        RECORD_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    differences = list_differences(actual, recorded.get(case, {}))
    assert not differences, "\n".join([*differences, f"Increment each changed stage's version; run {RECORD_COMMAND}"])


def test_comparison_detects_one_percent_change(shapes_overrides, proposal_overrides, tmp_path, monkeypatch):
    project_descriptors = projection.project_descriptors
    monkeypatch.setattr(projection, "project_descriptors", lambda *args: 1.01 * project_descriptors(*args))
    overrides = ["experiment=demo", *shapes_overrides, *proposal_overrides, f"workdir={tmp_path}", "until=rows"]
    actual, recorded = run_and_summarize(overrides), json.loads(RECORD_PATH.read_text())["files"]
    (difference,) = list_differences(actual, {name: recorded[name] for name in actual})
    assert difference.startswith("project_rows[scales] has statistics")
