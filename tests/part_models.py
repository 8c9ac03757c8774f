"""Small random part models, in memory and as voc-release5 files."""

import numpy as np
import scipy.io

from o2p.detection.model import MixtureComponent, PartModel


def make_random_model(seed, threshold=0.0, root_sizes=((3, 5), (4, 4)), part_count=3):
    rng = np.random.default_rng(seed)

    def make_component(size):
        return MixtureComponent(
            root=rng.normal(0, 0.1, (*size, 32)).astype(np.float32),
            parts=rng.normal(0, 0.1, (part_count, 6, 6, 32)).astype(np.float32),
            anchors=rng.integers(0, 2 * np.array(size) - 5, (part_count, 2)),
            deformations=rng.uniform([0.01, -0.1], 0.1, (part_count, 2, 2)),
            biases=rng.normal(size=2),
            box_regression=rng.normal(0, 0.03, (2 * part_count + 3, 4)),
        )

    return PartModel(tuple(map(make_component, root_sizes)), threshold)


def make_cell_array(items):
    array = np.empty(len(items), object)
    for index, item in enumerate(items):
        array[index] = item
    return array


def to_release5(model):
    """Return the `model` struct of a voc-release5 file, as nested dictionaries."""
    blocks, filters, symbols, rules, start_rules, regressions = [], [], [{"filter": []}], [None], [], []

    def add_block(weights):
        blocks.append({"w": np.ravel(weights, order="F")})
        return {"blocklabel": len(blocks), "flip": 0}

    def add_filter_rule(weights, deformation):
        filters.append({**add_block(weights), "size": weights.shape[:2]})
        symbols.extend([{"filter": len(filters)}, {"filter": []}])
        rules.extend([[], {"rhs": len(symbols) - 1, "def": add_block(deformation[::-1].ravel())}])
        return len(symbols)

    for component in model.components:
        rhs = [
            add_filter_rule(component.root, np.array([[1000, 0]] * 2)),
            *map(add_filter_rule, component.parts, component.deformations, strict=False),
        ]
        anchors = make_cell_array([[0, 0, 0], *([x, y, 1] for y, x in component.anchors)])
        start_rules.append(
            {"rhs": rhs, "anchor": anchors, "offset": add_block(0.1), "loc": add_block([0, *component.biases - 1])}
        )
        x_first = component.box_regression[[*(np.arange(len(component.box_regression) - 1) ^ 1), -1]]
        regressions.append(dict(zip(["y1", "x1", "y2", "x2"], x_first.T, strict=True)))
    rules[0] = make_cell_array(start_rules)
    lists = {"blocks": blocks, "filters": filters, "symbols": symbols, "rules": rules, "bboxpred": regressions}
    scalars = {"start": 1, "thresh": model.threshold, "sbin": 8, "features": {"bias": 10, "extra_octave": 0}}
    return {**{name: make_cell_array(items) for name, items in lists.items()}, **scalars}


def write_model(path, model):
    scipy.io.savemat(path, {"model": to_release5(model)})
