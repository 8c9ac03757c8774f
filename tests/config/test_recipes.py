import pytest

from o2p.config.composition import find_group_files, list_experiment_names
from o2p.config.loading import load_config
from o2p.errors import ConfigError
from o2p.experiments.definition import get_experiment
from o2p.pipelines.data_loader import DataLoader

TRAINING_EXPERIMENTS = {"ablations", "custom", "demo", "table3", "table4", "voc2007"}


def list_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


@pytest.mark.parametrize("recipe", sorted(find_group_files("recipe")))
@pytest.mark.parametrize("name", list_experiment_names())
def test_recipe_plans_without_writing_or_is_rejected_before_any_work(name, recipe, shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = [f"experiment={name}", f"recipe={recipe}"]
    if name not in TRAINING_EXPERIMENTS or (name, recipe) == ("table3", "deep"):
        with pytest.raises(ConfigError, match="recipe"):
            load_config(overrides)
        return
    overrides += ["data=shapes", f"data.root={shapes}", "data.limit=8", "data.sbd=null", "compute.workers=1"]
    config = load_config(overrides)
    experiment, loader = get_experiment(config.kind), DataLoader.from_config(config, dry_run=True)
    data, graph = experiment.load_data(loader, config), loader.create_graph()
    dataset_files = list_files(shapes)
    experiment.plan_jobs(graph, config, data)
    assert graph.jobs and not list_files(tmp_path) and list_files(shapes) == dataset_files
