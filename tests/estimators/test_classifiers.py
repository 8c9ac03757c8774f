import numpy as np
import pytest
from classification_fixtures import TOY, read_scores, write_split_directories
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score

from o2p import O2PError, PyramidClassifier, SemanticPoolingClassifier
from o2p.cli import main
from o2p.io.images import read_image

ESTIMATORS = {
    "table5": PyramidClassifier(n_jobs=1),
    "semantic_mkl": SemanticPoolingClassifier(overrides=TOY[1:], n_jobs=1),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write_split_directories(tmp_path_factory.mktemp("crops"))


def list_images(root, split):
    paths = sorted(root.glob(f"{split}/*/*.png"))
    return paths, np.array([path.parent.name for path in paths])


@pytest.mark.parametrize("experiment", ESTIMATORS)
def test_classifier_fits_same_model_as_run(experiment, root, tmp_path):
    estimator, model_path = clone(ESTIMATORS[experiment]), tmp_path / "run/model.h5"
    paths = [f"data.root={root}", f"workdir={tmp_path / 'cache'}", f"out={model_path.parent}"]
    assert main(["run", f"experiment={experiment}", *paths, "compute.workers=1", *estimator.overrides]) == 0
    (train_paths, train_labels), (test_paths, test_labels) = list_images(root, "train"), list_images(root, "test")
    estimator.fit(map(read_image, train_paths), train_labels).save(tmp_path / "fitted.h5")
    assert (tmp_path / "fitted.h5").read_bytes() == model_path.read_bytes()
    loaded = type(estimator).load(model_path)
    np.testing.assert_allclose(
        loaded.decision_function(test_paths), read_scores(tmp_path / "run/scores.csv"), atol=1e-4
    )
    assert loaded.score(test_paths, test_labels) >= 0.7
    (other_class,) = {PyramidClassifier, SemanticPoolingClassifier} - {type(estimator)}
    with pytest.raises(O2PError, match=f"open it with {type(estimator).__name__}.load"):
        other_class.load(model_path)


@pytest.mark.parametrize("experiment", ESTIMATORS)
def test_classifier_supports_model_selection(experiment, root, tmp_path):
    paths, names = list_images(root, "train")
    images, labels = list(map(read_image, paths)), np.where(names == names[0], 7, 3)
    estimator = clone(ESTIMATORS[experiment]).set_params(workdir=tmp_path)
    assert cross_val_score(estimator, images, labels, cv=2, scoring="roc_auc", error_score="raise").mean() > 0.7
    search = GridSearchCV(estimator, {"C": [1e-9, 10]}, cv=2, error_score="raise").fit(images, labels)
    assert search.best_params_ == {"C": 10}
    np.testing.assert_array_equal(search.predict(images), labels)


def test_semantic_classifier_matches_box_lists_to_paths(root, tmp_path):
    paths, labels = list_images(root, "train")
    (tmp_path / "corner.txt").write_text("".join(f"{path.name} 1 1 1 20 20\n" for path in paths))
    estimator = clone(ESTIMATORS["semantic_mkl"]).set_params(detector="boxes", detector_path=tmp_path)
    assert estimator.fit(paths, labels).score(paths, labels) == 1
    assert estimator.region_names_[-1] == "corner" and estimator.region_weights_.shape == (3, 9)
    with pytest.raises(O2PError, match=r"X\[0\] is an array, but box lists"):
        estimator.predict([read_image(paths[0])])
    with pytest.raises(O2PError, match=f"the id {paths[0].stem} matches both"):
        estimator.predict([paths[0], tmp_path / paths[0].name])


def test_classifier_rejects_invalid_input():
    image = np.zeros((8, 8, 3), np.uint8)
    with pytest.raises(NotFittedError):
        PyramidClassifier().predict([image])
    for C, images, labels, message in [
        (1, image, [0, 1], "X is a single image"),
        (1, [image], [0, 1], "X has 1 images and y has 2"),
        (1, [image, image], [0, 0], "y has 1 class"),
        (-1, [image, image], [0, 1], "protocol.C must be"),
    ]:
        with pytest.raises(O2PError, match=message):
            PyramidClassifier(C).fit(images, labels)
