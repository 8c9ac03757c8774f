import pytest
from box_fixtures import write_box_directory

from o2p import O2PError
from o2p.config.loading import load_config
from o2p.engine.runner import GraphRunner
from o2p.experiments.runner import prepare_run


def test_pca_least_images_counts_only_masks(toy, tmp_path):
    box_directory = write_box_directory(toy.root, tmp_path)

    def list_stages(min_images):
        overrides = toy.overrides(boxes="filled", boxes__folder=box_directory, pca__least_images=min_images)
        return [job.stage.name for job in prepare_run(load_config(overrides)).graph.jobs.values()]

    mask_count = list_stages(0).count("objects")
    assert "pca" in list_stages(mask_count) and "pca" not in list_stages(mask_count + 1)


def test_training_without_support_vectors_names_epsilon(toy):
    graph = prepare_run(load_config(toy.overrides(train__epsilon=1))).graph
    with pytest.raises(O2PError, match=r"train\.epsilon=1 leaves no support vectors"):
        GraphRunner(graph).execute_jobs()
