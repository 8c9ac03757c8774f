import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from o2p import O2PError
from o2p.io import output_directory
from o2p.io.area_table import write_area_table
from o2p.io.images import write_labels
from o2p.io.output_directory import (
    MANIFEST_NAME,
    check_output_directory,
    list_outputs,
    select_output_directory,
    stage_outputs,
    write_named_files,
)
from o2p.io.output_filter import exclude_outputs
from o2p.io.output_provenance import OutputRequest, Provenance, ProvenanceTag, assign_output_names, write_tagged_outputs
from o2p.reporting.index import update_index
from o2p.reporting.report import Report
from o2p.reporting.tables import Table

PATTERNS = ["model.h5", "predictions/**/*.png"]
FIRST = {"model.h5": b"1", "predictions/a.png": b"1", "predictions/old/b.png": b"1"}
SECOND = {"model.h5": b"2", "predictions/a.png": b"2", "predictions/c.png": b"2"}
LEGACY_RECORD = {
    "format": 1,
    "settings": {"name": "voc2007", "title": "Title", "kind": "segmentation"},
    "data": {"name": "VOC2007", "test_images": 1},
    "versions": {"o2p": "0.2.0"},
    "claims": [],
}


def publish_files(directory, files):
    with stage_outputs(directory) as staging:
        write_named_files(staging, files, "")


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != MANIFEST_NAME]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def test_stage_outputs_replaces_the_earlier_run_and_keeps_user_files(tmp_path):
    publish_files(tmp_path, FIRST | {"edited.csv": b"1"})
    user_files = {"predictions/notes.txt": b"user", "edited.csv": b"user"}
    for name, content in user_files.items():
        (tmp_path / name).write_bytes(content)
    publish_files(tmp_path, SECOND)
    assert read_files(tmp_path) == SECOND | user_files and not (tmp_path / "predictions/old").exists()


def test_stage_outputs_keeps_the_earlier_run_on_failure(tmp_path):
    publish_files(tmp_path, FIRST)
    with pytest.raises(KeyboardInterrupt), stage_outputs(tmp_path) as staging:
        write_named_files(staging, SECOND, "")
        raise KeyboardInterrupt
    assert read_files(tmp_path) == FIRST


def test_stage_outputs_recovers_from_a_kill_at_each_file_operation(tmp_path, monkeypatch):
    snapshots, out = [], tmp_path / "out"
    publish_files(out, FIRST)

    def snapshot_before(operation):
        def call(*args, **kwargs):
            snapshots.append(shutil.copytree(out, tmp_path / str(len(snapshots))))
            return operation(*args, **kwargs)

        return call

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "unlink"):
            patch.setattr(Path, name, snapshot_before(getattr(Path, name)))
        publish_files(out, SECOND)
    for snapshot in snapshots:
        visible = {content for name, content in read_files(snapshot).items() if not name.startswith(".")}
        assert len(visible) <= 1
        check_output_directory(snapshot, PATTERNS)
    recovered = [{n: c for n, c in read_files(path).items() if not n.startswith(".")} for path in snapshots]
    assert FIRST in recovered and SECOND in recovered and all(files in (FIRST, SECOND) for files in recovered)


@pytest.mark.parametrize("name", ["model.h5", "predictions/a.png"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_output_directory_never_replaces_a_user_file(tmp_path, capsys, name, is_edited):
    out = tmp_path / "out"
    publish_files(out, FIRST if is_edited else {"predictions/other.txt": b""})
    (out / name).write_bytes(b"user")
    expected = read_files(out)
    with pytest.raises(O2PError, match=Path(name).name):
        check_output_directory(out, PATTERNS)
    with pytest.raises(O2PError, match=Path(name).name):
        publish_files(out, SECOND)
    assert select_output_directory(out, PATTERNS) == tmp_path / "out-2" and "out-2" in capsys.readouterr().err
    assert read_files(out) == expected


def test_check_output_directory_rejects_a_linked_subdirectory(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "predictions").symlink_to("images")
    with pytest.raises(O2PError, match="predictions"):
        check_output_directory(tmp_path, PATTERNS)


def test_check_output_directory_rejects_a_read_only_directory(tmp_path, monkeypatch):
    def deny_write(**_):  # permission bits do not apply to root
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(output_directory.tempfile, "TemporaryFile", deny_write)
    with pytest.raises(O2PError, match="not writable"):
        check_output_directory(tmp_path / "new/out", PATTERNS)


def test_write_named_files_keeps_ids_inside_and_distinct(tmp_path):
    ids = ["a", "../a", "../../a", "./a", f"{tmp_path}/a", "b/a", "b//a", "b/../a", "a.png/c", "x" * 300, "", "\udce9"]
    out = tmp_path / "deep/er/out"
    paths = write_named_files(out, {name: os.fsencode(name) for name in ids}, ".png")
    assert all(paths[name].read_bytes() == os.fsencode(name) for name in ids)
    assert len(read_files(out)) == len(read_files(tmp_path)) == len(ids)
    assert (paths["a"], paths["b/a"]) == (out / "a.png", out / "b/a.png")


def test_legacy_outputs_exclude_additions_and_edits(tmp_path):
    write_labels(tmp_path / "predictions/a.png", np.zeros((2, 2)))
    Image.new("RGB", (2, 2)).save(tmp_path / "predictions/user.png")
    for name in ("model.h5", "table.md", "user.csv"):
        (tmp_path / name).touch()
    (tmp_path / "run.json").write_text(json.dumps(LEGACY_RECORD))
    os.utime(tmp_path / "table.md", (0, (tmp_path / "run.json").stat().st_mtime + 60))
    assert list_outputs(tmp_path) == {"run.json", "model.h5", "predictions/a.png"}
    publish_files(tmp_path, {"model.h5": b"2"})
    assert set(read_files(tmp_path)) == {"model.h5", "table.md", "user.csv", "predictions/user.png"}


def test_update_index_refreshes_the_committed_index_and_skips_foreign_records(tmp_path):
    results = shutil.copytree(Path(__file__).parents[2] / "results", tmp_path / "results", copy_function=shutil.copy)
    (results / "foreign").mkdir()
    (results / "foreign/run.json").write_text("{}")
    with update_index(results):
        publish_files(results / "voc2007", {"run.json": json.dumps(LEGACY_RECORD).encode(), "table.md": b""})
    assert "[Title](voc2007/table.md)" in (results / "README.md").read_text()


def test_update_index_keeps_a_user_readme(tmp_path, capsys):
    (tmp_path / "README.md").write_text("user")
    with update_index(tmp_path):
        pass
    assert read_files(tmp_path) == {"README.md": b"user"} and "not updated" in capsys.readouterr().err


def test_exclude_outputs_keeps_only_inputs(tmp_path):
    inputs = [tmp_path / "a.jpg", tmp_path / "images", tmp_path / "images/b.jpg"]
    inputs[1].mkdir()
    for path in inputs[::2]:
        path.touch()
    for out in (tmp_path, tmp_path / "out", tmp_path / "images"):
        publish_files(out, FIRST)
    image = Image.new("RGB", (2, 2))
    tag, directory = ProvenanceTag(Provenance.from_image(inputs[0], "0" * 16), {0: 4}), tmp_path / "segments"
    write_tagged_outputs(tag, {directory / name: image for name in ("a.png", "sub/a.png", "overlays/sub/a.jpg")})
    write_area_table(directory, ["background"], "", {directory / "a.png": (inputs[0], tag)})
    assert exclude_outputs(sorted(tmp_path.rglob("*"))) == inputs


def test_report_escapes_names_that_are_not_utf8(tmp_path):
    name = os.fsdecode(b"caf\xe9")
    record = {"versions": {}, "hardware": {}, "stages": {}, "settings": {"name": name}}
    Report([Table(name, pd.DataFrame({name: [name]}), [name])], notes=[name]).write_outputs(tmp_path, name, record)
    assert all("caf\\udce9" in content.decode() for content in read_files(tmp_path).values())


@pytest.mark.parametrize(("content", "expected"), [(b"photo", "a"), (b"another photo", "a-2")])
def test_assign_output_names_recognises_tags_of_release_0_2(tmp_path, content, expected):
    out = shutil.copytree(Path(__file__).with_name("tagged_0_2"), tmp_path / "out")  # written by o2p 0.2 from b"photo"
    (tmp_path / "a.jpg").write_bytes(content)
    request = OutputRequest(tmp_path / "a.jpg", "a", (("", ".png"), ("overlays", ".jpg")))
    assert assign_output_names([request], out) == [expected]
