import pytest

from o2p.config.loading import load_config
from o2p.experiments.published_data import is_complete_voc


@pytest.mark.parametrize(
    ("overrides", "train_count", "test_count", "expected"),
    [
        (["data=voc2007"], 422, 210, True),
        (["data=voc2007"], 5011, 4952, True),
        (["data=voc2011"], 1110, 1111, True),
        (["data=voc2007", "data.limit=210"], 210, 210, False),
        (["data=voc2007"], 40, 210, False),
        (["data=voc2007"], 422, 20, False),
        (["data=shapes"], 422, 210, False),
        (["data=custom", "data.name=VOC2007"], 422, 210, False),
    ],
)
def test_is_complete_voc_requires_official_splits(overrides, train_count, test_count, expected):
    data = load_config(["experiment=table1", *overrides]).data
    assert is_complete_voc(data, train_count, test_count) == expected
