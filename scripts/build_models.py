"""Rebuild the files that ship in the package: `make models DATA=/path/to/VOC2007 ARGS=deep`.

The first argument that is not an override names what to build, and the overrides say where its data lies. Each shares
the caches of the experiment in `SOURCES`.
"""

import sys
from dataclasses import replace

from o2p.config.loading import load_config
from o2p.engine.runner import GraphRunner
from o2p.pipelines.boxed_images import load_training_splits
from o2p.pipelines.data_loader import DataLoader
from o2p.pipelines.segmentation.model import read_model
from o2p.pipelines.segmentation.plan import plan_model
from o2p.segmenter import BUNDLED_MODEL_NAMES, get_bundled_generator_path, get_model_path
from o2p.serialization.generator import write_generator_file

SOURCES = {
    "classic": ["experiment=table4", "recipe=classic"],
    "deep": ["experiment=voc2007", "recipe=deep"],
    # The generators of `o2p.propose` and `proposals=shipped`.
    "proposals": ["experiment=voc2007", "recipe=classic"],
    "proposals-guided": ["experiment=voc2007", "recipe=deep"],
}


def main(arguments: list[str]) -> None:
    name = next((argument for argument in arguments if "=" not in argument), None)
    if name not in SOURCES:
        sys.exit(f"name one of {', '.join(SOURCES)}, as in `make models DATA=/path/to/VOC2007 ARGS=deep`")
    config = load_config([*SOURCES[name], *(argument for argument in arguments if argument != name)])
    loader = DataLoader.from_config(config)
    splits, graph = load_training_splits(loader, config), loader.create_graph()
    plan = plan_model(graph, config, replace(splits, test=[]))
    GraphRunner(graph).execute_jobs()
    model = read_model(plan.model)
    if name not in BUNDLED_MODEL_NAMES:
        write_generator_file(get_bundled_generator_path(model.guided), model.generator, model.guided)
    else:
        model.with_scaling("relative").save(get_model_path(name))  # a photograph is one field of view at any size
    print(f"{name}: trained on the first split of {splits.name}")


if __name__ == "__main__":
    main(sys.argv[1:])
