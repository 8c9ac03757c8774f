"""Superpixels for regions that are given as masks only."""

import numpy as np
from skimage.measure import label
from skimage.segmentation import slic

from o2p.proposals.graph import RegionGraph, aggregate_edges, merge_regions
from o2p.proposals.hierarchy import SUPERPIXEL_COUNT
from o2p.proposals.watershed import find_boundary_pixel_pairs
from o2p.structures.regions import Regions


def compute_slic_superpixels(image: np.ndarray, count: int = SUPERPIXEL_COUNT) -> np.ndarray:
    """Return the (H, W) ids of about `count` SLIC superpixels (Achanta et al., 2012) of the (H, W, 3) `image`."""
    return slic(image, count, start_label=0)


def compute_intersection_superpixels(image: np.ndarray, regions: Regions, count: int = SUPERPIXEL_COUNT) -> np.ndarray:
    """Return the (H, W) ids of at most `count` superpixels of the (H, W, 3) `image` that follow `regions`.

    The connected components of the regions' common refinement are merged, least area x colour contrast first.
    """
    _, cell_ids = np.unique(regions.members, axis=1, return_inverse=True)
    component_map = label(cell_ids[regions.superpixels] + 1, connectivity=1) - 1
    first, second = find_boundary_pixel_pairs(component_map)
    colours, component_ids = image.reshape(-1, 3).astype(np.float32), component_map.ravel()
    contrast = np.linalg.norm(colours[first] - colours[second], axis=1, keepdims=True)
    edges = aggregate_edges(component_ids[first], component_ids[second], np.ones(len(first), np.float32), contrast)
    areas = np.bincount(component_ids).astype(np.float32)[:, None]
    graph = RegionGraph(regions.shape, areas, np.zeros((len(areas), 4), np.float32), *edges)
    return merge_regions(graph, graph.edge_features[:, 0] + 10, 1.0, count)[0][component_map]
