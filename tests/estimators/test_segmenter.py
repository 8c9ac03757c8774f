import subprocess
import sys

import numpy as np
import pytest
from custom_datasets import make_stripes, write_shapes
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import jaccard_score

import o2p

IMAGE, LABELS = np.zeros((6, 12, 3), np.uint8), make_stripes(0, 1, 2)


def test_fit_gives_model_of_run(o2p_command, capsys, tmp_path):
    images, labels = write_shapes(tmp_path / "set", 6)
    names = ["background", "disc", "box", "triangle", "${yak}"]
    (tmp_path / "set/classes.txt").write_text("\n".join(names))
    small = ["proposals.count=12"]
    o2p_command(
        "run",
        "experiment=custom",
        "recipe=classic",
        "data.root=set",
        "data.holdout=0",
        "seed=3",
        "compute.workers=1",
        "out=out",
        *small,
    )
    segmenter = clone(
        o2p.Segmenter("classic", class_names=names, overrides=small, workdir="kept", random_state=3, n_jobs=1)
    )
    with pytest.warns(UserWarning, match=r"never predicted: \$\{yak\}"):
        assert segmenter.fit(X=iter(images), y=[mask.astype(np.int64) for mask in labels]) is segmenter
    assert capsys.readouterr() == ("", "") and list(tmp_path.glob("kept/model/*"))
    assert segmenter.classes_.tolist() == [0, 1, 2, 3, 4] and segmenter.class_names_ == names
    segmenter.save("mine.h5")
    fitted, trained = (o2p.Segmenter.load(path).model_.to_arrays() for path in ("mine.h5", "out/model.h5"))
    np.testing.assert_equal(fitted, trained)
    truth, predicted = np.array(labels[:2]), np.array([segmenter.predict(image) for image in images[:2]])
    expected = jaccard_score(truth[truth != 255], predicted[truth != 255], average="macro")
    assert segmenter.score(images[:2], labels[:2]) == pytest.approx(expected) and expected > 0.3
    np.testing.assert_array_equal(segmenter.predict(images[:2]), predicted)


def test_unfitted_segmenter_raises(tmp_path):
    segmenter = o2p.Segmenter().set_params(recipe="paper")
    assert clone(segmenter).get_params()["recipe"] == "paper"
    for method, argument in ((segmenter.predict, IMAGE), (segmenter.save, tmp_path / "model.h5")):
        with pytest.raises(NotFittedError):
            method(argument)


@pytest.mark.parametrize(
    ("images", "labels", "parameters", "cause"),
    [
        ([IMAGE, IMAGE[0, 0]], [LABELS] * 2, {}, r"images\[1\]: "),
        ([IMAGE] * 2, [LABELS, LABELS.T], {}, r"labels\[1\]: has the shape \(12, 6\)"),
        ([IMAGE] * 2, [LABELS / 2] * 2, {}, r"labels\[0\]: .*not whole numbers"),
        ([IMAGE] * 2, [LABELS.astype(int) - 1] * 2, {}, r"labels\[0\]: holds -1.*255, which is void"),
        ([IMAGE] * 3, [LABELS] * 2, {}, r"labels\[2\]: is missing"),
        ([], [], {}, "given 0 images"),
        ([IMAGE] * 2, [LABELS * 0] * 2, {}, "no objects"),
        ([IMAGE] * 2, [make_stripes(0, 255, 0)] * 2, {"class_names": ["background", "a", "b"]}, "only 0 and 255"),
        ([IMAGE] * 2, [LABELS] * 2, {"class_names": ["background", "a"]}, r"^labels\[0\]: .*class_names has 2"),
        ([IMAGE] * 2, [LABELS] * 2, {"recipe": "best"}, "choose from .*classic"),
        ([IMAGE] * 2, [LABELS] * 2, {"overrides": "train.C=1"}, "a list of strings"),
        ([IMAGE] * 2, [LABELS] * 2, {"overrides": ["train.C=-1"]}, r"train\.C must be > 0, got -1"),
    ],
)
def test_fit_names_invalid_argument(images, labels, parameters, cause):
    with pytest.raises(o2p.O2PError, match=cause):
        o2p.Segmenter(n_jobs=1, **parameters).fit(images, labels)


def test_load_restores_parameters_that_refit_same_model(tmp_path):
    images, labels = write_shapes(tmp_path / "set", 4)
    labels = [np.where(mask == 255, 255, 50 * mask).astype(np.uint8) for mask in labels]
    overrides = ["proposals.count=6", "features.descriptors=[elbp_f]", "train.C=0.5"]
    fitted = o2p.Segmenter("paper", overrides=overrides, random_state=7, n_jobs=1).fit(images, labels)
    fitted.save(tmp_path / "model.h5")
    loaded = o2p.Segmenter.load(tmp_path / "model.h5")
    assert (loaded.recipe, sorted(loaded.overrides), loaded.random_state) == ("paper", sorted(overrides), 7)
    assert set(np.unique(loaded.predict(images[0]))) <= set(loaded.classes_) <= {0, 50, 100, 150}
    refitted = clone(loaded).set_params(n_jobs=1).fit(images, labels)
    np.testing.assert_equal(refitted.model_.to_arrays(), fitted.model_.to_arrays())


def test_load_infers_parameters_of_format_2():
    parameters = o2p.Segmenter.load(o2p.segmenter.get_model_path("deep")).get_params()
    assert (parameters["recipe"], parameters["class_names"][15]) == ("deep", "person")


HYDRA_PROGRAM = """
import hydra, numpy as np, o2p
from hydra.core.config_store import ConfigStore
from o2p.datasets.synthetic import generate_scene

ConfigStore.instance().store("config", {"count": 6})

with hydra.initialize(version_base="1.3"):
    config = hydra.compose("config", ["count=5"])
    images, labels, _ = zip(*map(generate_scene, range(3)))
    overrides = [f"proposals.count={config.count}", "features.descriptors=[elbp_f]"]
    segmenter = o2p.Segmenter("paper", overrides=overrides, workdir="cache", n_jobs=1).fit(images, labels)
    print(segmenter.model_.proposals, hydra.compose("config").count)
"""


def test_fit_runs_inside_hydra_program_and_writes_no_dataset(tmp_path):
    (tmp_path / "program.py").write_text(HYDRA_PROGRAM)
    result = subprocess.run([sys.executable, "program.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "5 6\n", result.stderr
    assert not list(tmp_path.rglob("*.png"))
