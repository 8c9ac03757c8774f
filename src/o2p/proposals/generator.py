"""The trained proposal generator."""

from dataclasses import dataclass

import numpy as np

from o2p.descriptors.feature_maps import FeatureMaps
from o2p.proposals.boosted_trees import BoostedTrees
from o2p.proposals.candidates import SuperpixelContext, generate_candidates
from o2p.proposals.feature_names import BOUNDARY_MODEL_NAMES
from o2p.proposals.hierarchy import RegionHierarchy
from o2p.proposals.proposal_set import ProposalSet
from o2p.proposals.ranking import compute_candidate_features, select_diverse_candidates
from o2p.structures.regions import Regions

GENERATOR_FOLD_COUNT = 2


@dataclass(frozen=True)
class ProposalGenerator:
    """One model per name and fold: `forests[name][k]` was fitted without the images whose index is k modulo 2."""

    forests: dict[str, list[BoostedTrees]]

    def generate_proposals(
        self, image: np.ndarray, count: int, variety: str, guide: FeatureMaps | None = None, fold: int | None = None
    ) -> ProposalSet:
        """Return up to `count` ranked segments of the (H, W, 3) uint8 RGB `image`. `variety` is "low" or "high".

        `guide` is the image's deep feature maps, required if the generator was trained with them. For a training
        image, `fold` selects the models fitted without it; None averages the folds.
        """
        models = {
            name: BoostedTrees.average_models(by_fold) if fold is None else by_fold[fold]
            for name, by_fold in self.forests.items()
        }
        hierarchy = RegionHierarchy(image, guide)
        for name in BOUNDARY_MODEL_NAMES:
            hierarchy.run_merge_round(models[name].predict_probability(hierarchy.compute_boundary_features()))
        foreground = models["foreground"].predict_probability(hierarchy.compute_superpixel_features())
        context = SuperpixelContext(hierarchy, foreground)
        members, source_counts = generate_candidates(context)
        # The ranker predicts log(IoU^4), so the quality is IoU^2.
        quality = np.exp(models["ranker"].predict(compute_candidate_features(context, members, source_counts)) / 2)
        selected = select_diverse_candidates(members, context.graph.areas, quality, count, variety)
        return ProposalSet(Regions(hierarchy.superpixels, members[selected]), quality[selected], foreground)
