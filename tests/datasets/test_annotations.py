import pytest

from o2p.datasets.annotations import find_box_lists, read_box_list, read_image_labels, read_objects
from o2p.errors import O2PError

BOXES = "000004 0.7 89 112 516 466\nmy cat -1.5 1 2 3.5 4\n000004 1e-2 1 1 1 1\n"


@pytest.mark.parametrize(
    "text",
    [
        BOXES,
        "\ufeff" + BOXES.replace("\n", " \r\n\r\n"),
        BOXES.replace(" 1", "\t 1").rstrip(),
        BOXES.replace("000004", "JPEGImages/000004.JPG"),
    ],
)
def test_box_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "cat.txt").write_bytes(text.encode())
    expected = {"000004": [[111, 88, 465, 515, 0.7], [0, 0, 0, 0, 0.01]], "my cat": [[1, 0, 3, 2.5, -1.5]]}
    assert read_box_list(tmp_path / "cat.txt", {"000004", "my cat", "a"}) == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("a 1 2 3 4", "has 5 fields"),
        ("a 7 0.5 1 2 3 4", "has 7 fields"),
        ("a,0.5,1,2,3,4", "has 1 fields"),
        ("a 0,5 1 2 3 4", "score is '0,5'"),
        ("a 0.5 1 nan 3 4", "ymin is 'nan'"),
        ("a 0.5 100 100 20 20", "the box ends before it starts"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (tmp_path / "cat.txt").write_text(f"{BOXES}\n{line}\n")
    with pytest.raises(O2PError, match=rf"cat\.txt, line 5: {cause}"):
        read_box_list(tmp_path / "cat.txt", {"000004", "my cat", "a"})


def test_each_list_goes_to_one_class(tmp_path):
    for name in ("comp3_det_test_dog", "comp3_det_trainval_dog", "hot_dog", "bulldog"):
        (tmp_path / f"{name}.txt").touch()
    stems = [[path.stem for path in paths] for paths in find_box_lists(tmp_path, ["dog", "hot_dog"])]
    assert stems == [["comp3_det_test_dog", "comp3_det_trainval_dog"], ["hot_dog"]]
    with pytest.raises(O2PError, match="has no box list for cat"):
        find_box_lists(tmp_path, ["dog", "cat"])


def test_image_labels(tmp_path):
    path = tmp_path / "ImageSets/Main/cat_val.txt"
    path.parent.mkdir(parents=True)
    path.write_bytes(b"b -1\r\na  1\r\nc  0\r\n")
    assert read_image_labels(tmp_path, "val", ["a", "b", "c"], ["cat"]).tolist() == [[1], [-1], [0]]
    with pytest.raises(O2PError, match=r"cat_val\.txt: has no line for d"):
        read_image_labels(tmp_path, "val", ["a", "d"], ["cat"])
    path.write_text("a 2\n")
    with pytest.raises(O2PError, match=r"cat_val\.txt, line 1: the label is 2"):
        read_image_labels(tmp_path, "val", ["a"], ["cat"])


def test_xml_with_floats_parts_and_missing_fields(tmp_path):
    def box(*sides):
        return "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>".format(*sides)

    path = tmp_path / "a.xml"
    path.write_text(
        f"<annotation><object><part><name>cat</name>{box(5, 5, 6, 6)}</part><name> person </name>"
        f"{box(1.5, 2, 30, 40)}</object><object><name>yak</name>{box(1, 1, 2, 2)}</object>"
        f"<object><name>cat</name><difficult>1</difficult>{box(1, 1, 9, 9)}</object></annotation>"
    )
    assert read_objects(path, ["cat", "person"]).tolist() == [[1, 1, 0.5, 39, 29, 0], [0, 0, 0, 8, 8, 1]]
    path.write_text(path.read_text().replace("<xmax>9</xmax>", ""))
    with pytest.raises(O2PError, match=r"a\.xml, object 3: xmax is ''"):
        read_objects(path, ["cat"])
    path.write_text("<annotation>\n<object>")
    with pytest.raises(O2PError, match=r"a\.xml: cannot be read as XML .*line 2"):
        read_objects(path, ["cat"])


@pytest.mark.parametrize("encoding", ["GB2312", "Shift_JIS", "UTF-16"])
def test_read_objects_decodes_the_declared_encoding(tmp_path, encoding):
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"
    text = f'<?xml version="1.0" encoding="{encoding}"?><annotation><object><name>猫</name>{box}</object></annotation>'
    (tmp_path / "a.xml").write_bytes(text.encode(encoding))
    assert read_objects(tmp_path / "a.xml", ["dog", "猫"]).tolist() == [[1, 1, 0, 3, 2, 0]]
