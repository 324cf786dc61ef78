import pandas as pd
import pytest

from encoder_probe import ProbeError
from encoder_probe.tabular import read_table, to_csv


def read(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    return read_table(tmp_path / "t.csv", text=["model"], numbers=["hue_deg"])


@pytest.mark.parametrize(
    "content",
    [
        "model,hue_deg\né,0.5\n".encode(),
        "\ufeffModel;Hue deg\r\né;0,5\r\n;\r\n".encode(),
        "My results\n\n HUE_DEG \tnote\tmodel\n50%\tx\té\n".encode("utf-16"),
        'sep=,\rmodel, hue_deg\r"é", "0,5"\r'.encode("cp1252"),
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content).to_dict("records") == [{"model": "é", "hue_deg": 0.5}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"model,hue\na,1", "no header row"),
        (b"model,hue_deg\n", "no rows"),
        (b"model,hue_deg\na,red", "line 2: hue_deg 'red' is not a number"),
        (b'model,hue_deg\na,"1,234"', "ambiguous"),
        (b"model,hue_deg\na,0,5", "more cells than the header"),
        (b"model,hue_deg,Model\na,1,b", "two columns"),
    ],
)
def test_unclear_files_name_the_cause(tmp_path, content, message):
    with pytest.raises(ProbeError, match=message):
        read(tmp_path, content)


def test_exported_text_is_never_a_formula():
    assert to_csv(pd.DataFrame({"a": ["=1+1", "b"], "n": [-1, 2]})) == "a,n\n'=1+1,-1\nb,2\n"
