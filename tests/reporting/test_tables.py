import csv

import numpy as np
import pandas as pd

from o2p.reporting.iou_table import build_iou_table
from o2p.reporting.report import Report
from o2p.reporting.tables import Table, format_interval

NAMES = ["<script>x</script>", "a|b, é", "=1+1", "*star*"]


def test_report_escapes_the_text_of_users(tmp_path):
    table = Table("<b>", pd.DataFrame({"class": NAMES, "IoU": [1.0, None, 3.0, 4.0]}))
    Report([table], notes=["<u>"]).write_outputs(tmp_path, "<i>", {"stages": {}})
    assert (tmp_path / "table.tex").read_text() == table.to_latex()
    page, markdown = ((tmp_path / name).read_text() for name in ("report.html", "table.md"))
    assert not any(tag in page + markdown for tag in ("<script>", "<b>", "<i>", "<u>"))
    assert "&lt;script&gt;" in page and r"a\|b, é" in markdown and r"\*star\*" in markdown
    rows = list(csv.reader((tmp_path / "table.csv").read_text().splitlines()))
    assert rows[1:4] == [[NAMES[0], "1.0"], [NAMES[1], ""], ["'=1+1", "3.0"]]


def test_iou_table_has_no_interval_for_a_class_in_one_image():
    counts = np.array([[[5, 8, 0], [10, 10, 0]], [[9, 0, 0], [10, 0, 0]]])
    intervals = build_iou_table(counts, ["background", "rare", "absent"], "").frame["95% interval"]
    assert intervals.tolist()[:3] == ["(50.0, 90.0)", "one image", ""]


def test_to_csv_writes_intervals_as_numeric_columns():
    columns = {"interval": [format_interval((1.234, 2)), ""], "gain": [format_interval((-2, 0), estimate=-1.0), ""]}
    table = Table("", pd.DataFrame(columns))
    assert table.format_cells()[1] == ["(1.2, 2.0)", "-1.0 (-2.0, 0.0)"]
    assert table.to_csv() == "interval low,interval high,gain,gain low,gain high\n1.234,2.0,-1.0,-2.0,0.0\n,,,,\n"


def test_to_latex_escapes_special_characters():
    lines = Table("5% & more", pd.DataFrame({"a_b": [r"[\x{$#}]"], "IoU": [1.26]}), ["~"]).to_latex().splitlines()
    assert lines[2:4] == [r"\caption{5\% \& more. \textasciitilde{}}", r"\begin{tabular}{lr}"]
    assert lines[5:8] == [r"a\_b & IoU \\", r"\midrule", r"{[}\textbackslash{}x\{\$\#\}{]} & 1.3 \\"]
