import csv
import io

import pandas as pd
import pytest

from encoder_probe import ProbeError
from encoder_probe.tabular.table import Table
from encoder_probe.tabular.writing import to_csv


def table(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Table(tmp_path / "t.csv", ["model", "hue_deg"])


def read(tmp_path, content):
    found = table(tmp_path, content)
    return list(zip(found.text("model"), found.numbers("hue_deg").hue_deg, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "model,hue_deg\né,0.5\n".encode(),
        "\ufeffModel;Hue deg\r\né;0,5\r\n;\r\n".encode(),
        "My results\n\n HUE_DEG \tnote\tmodel\n50%\tx\té\n".encode("utf-16"),
        'sep=,\rmodel, hue_deg\r"é" , "0,5"\r'.encode("cp1252"),
        '"Mine" 2\nmodel,hue_deg (°),note\né,5e-1,"two\nlines"\nSource: our lab\n',
        "model,hue_deg\n-,(deg)\ne\u0301,0.5\n",
        "```\n| model | hue_deg |\n|---|--:|\n| é | .5 |\n```\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == [("é", 0.5)]


@pytest.mark.parametrize(
    ("delimiter", "cells", "expected"),
    [
        (",", ["2.328", "980"], [2.328, 980]),
        (",", ["2,328", "980.5"], [2328, 980.5]),
        (",", ["2,328", "1,000,000"], [2328, 1e6]),
        (";", ["2,328", "0,5"], [2.328, 0.5]),
        (";", ["2,328", "1,905"], [2.328, 1.905]),
        (";", ["2.328", "980,5"], [2328, 980.5]),
        (";", ["1 234,5", "−7"], [1234.5, -7]),
        ("\t", ["1'234.5", "0.250"], [1234.5, 0.25]),
        ("\t", ["61.2 %", "74%"], [0.612, 0.74]),
        (";", ["2,328", "980"], "line 2: hue_deg '2,328' is ambiguous"),
        (";", ["980", "2.328"], "line 3: hue_deg '2.328' is ambiguous"),
        ("\t", ["2,328", "980"], "ambiguous"),
        (",", ["1,234"], "ambiguous"),
        (";", ["1.5", "2,5"], "line 3: hue_deg has both decimal points and decimal commas"),
        (",", ["61.2%", "74.0"], "line 3: hue_deg has values with and without %"),
        (",", ["1", "red"], "line 3: hue_deg 'red' is not a number"),
        (",", ["1e999"], "not a number"),
        (",", ["1_0"], "not a number"),
    ],
)
def test_a_numbers_format_is_that_of_its_whole_column(tmp_path, delimiter, cells, expected):
    content = pd.DataFrame({"model": "a", "hue_deg": cells}).to_csv(sep=delimiter, index=False)
    if isinstance(expected, str):
        with pytest.raises(ProbeError, match=expected):
            read(tmp_path, content)
    else:
        assert [value for _, value in read(tmp_path, content)] == pytest.approx(expected)


@pytest.mark.parametrize(("other", "expected"), [("0,5", 2.328), ("0.5", 2328)])
def test_another_column_settles_a_doubt(tmp_path, other, expected):
    assert read(tmp_path, f"model;hue_deg;x\na;2,328;{other}\nb;980;1\n")[0] == ("a", expected)


@pytest.mark.parametrize("row", ["Mean,2", "TOTAL:,4", "Grand total,4", "Std dev,1.4"])
def test_a_summary_row_is_left_out_with_a_notice(tmp_path, caplog, row):
    assert read(tmp_path, f"model,hue_deg\na,1\nmean-teacher,3\n{row}\n") == [("a", 1), ("mean-teacher", 3)]
    assert "line 4: left out" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model,hue\na,1", "needs a header row with the columns model, hue_deg"),
        ("model,hue_deg\n", "no rows"),
        ("model,hue_deg\na,0,5", "more cells than the header"),
        ("model,hue_deg,Model\na,1,b", "two columns"),
        ('model,hue_deg,note\na,1,ok\nb,2,"dim\nc,3,ok\n', "line 3: a quote"),
        ('model,hue_deg,note\na,1,"dim\nb,2,ok\nc,3,"bright"\n', "line 2: a quote"),
        ('model,hue_deg,note\na,1,"dim\nb,2,ok\nc,3,24"\n', "line 2: a quote"),
    ],
)
def test_unclear_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ProbeError, match=message):
        read(tmp_path, content)


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    def save(*names):
        with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as book:
            pd.DataFrame({"About": ["this"]}).to_excel(book, sheet_name="notes")
            for name in names:
                data = pd.DataFrame({"Model": ["NA", "007"], "hue_deg": [2.328, 980]})
                data.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=False)
        return Table(tmp_path / "t.XLSX", ["model", "hue_deg"])

    assert save("data").numbers("hue_deg").hue_deg.to_dict() == {4: 2.328, 5: 980}
    assert save("data").text("model").tolist() == ["NA", "007"]
    with pytest.raises(ProbeError, match="several sheets: one, two"):
        save("one", "two")
    (tmp_path / "t.xlsx").write_text("no workbook")
    with pytest.raises(ProbeError, match="cannot be read as a workbook"):
        Table(tmp_path / "t.xlsx", ["model"])


def test_among_other_columns_text_is_left_out_and_blanks_are_kept(tmp_path, caplog):
    found = table(tmp_path, "model,size,hue_deg,MM (en),MM (cn)\na,7B,1,n/a,5\nb,13B,2,3,6\n").other_numbers("model")
    assert found.fillna(-1).to_dict("list") == {"hue_deg": [1, 2], "MM (en)": [-1, 3], "MM (cn)": [5, 6]}
    assert "left out the column size" in caplog.text
    with pytest.raises(ProbeError, match=r"line 3: hue_deg '2\*'"):
        table(tmp_path, "model,hue_deg\na,1\nb,2*\nc,3\n").other_numbers("model")


def test_exported_text_is_never_a_formula():
    assert to_csv(pd.DataFrame({"a": ["=1+1", "b"], "n": [-1, 2]})) == "a,n\n'=1+1,-1\nb,2\n"


def test_any_text_stays_in_its_own_cell_of_a_spreadsheet():
    texts = ["a\rb", "a\r\nb", "\ud83d", "a\x00", "start" + "😀" * 20_000 + "end"]
    content = to_csv(pd.DataFrame({"text": texts, "n": 1})).encode().decode()
    _, *rows = csv.reader(io.StringIO(content, newline=""))
    assert [text for text, _ in rows[:4]] == ["a\nb", "a\nb", "\ufffd", "a\ufffd"]
    assert (rows[4][0][:5], rows[4][0][-3:], len(rows)) == ("start", "end", 5)
    assert len(rows[4][0].encode("utf-16")) / 2 < 32_767


def test_a_range_is_a_unit_only_in_brackets(tmp_path):
    assert read(tmp_path, "model,hue_deg\n,(0-360)\na,5\n") == [("a", 5)]
    with pytest.raises(ProbeError, match="line 2"):
        read(tmp_path, "model,hue_deg\n,10-20\na,5\n")
