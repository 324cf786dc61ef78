"""How a table's rows find their photographs."""

import pandas as pd
import pytest
from PIL import Image

from encoder_probe import ProbeError
from encoder_probe.stimuli.catalogue import read_catalogue

FILES = ("a/1.jpg", "a/deep/2.png", "b/3.JPG", "b/1.jpg")


@pytest.fixture
def read(tmp_path):
    for level, name in enumerate((*FILES, "a/1.mask.png", ".hidden/9.jpg")):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (40 * level, 0, 0)).save(path)
    (tmp_path / "photos/a/loop").symlink_to(tmp_path / "photos")

    def catalogue(text, name="labels.csv"):
        if text:
            (tmp_path / name).write_text(text.replace("ROOT", str(tmp_path)))
        return read_catalogue(tmp_path / "photos", tmp_path / name)

    return catalogue


@pytest.mark.parametrize(
    "name",
    [
        "a/deep/2.png",
        "2.png",
        "2",
        "A\\Deep\\2.PNG",
        "./a/deep/2.png",
        "photos/a/deep/2.png",
        "ROOT/photos/a/deep/2.png",
    ],
)
def test_a_file_may_be_named_in_any_usual_way(read, name):
    catalogue = read(f"My shop\n\nFile;Colour\na/1.jpg;Navy Blue\n{name};navy  blue.\n3.jpg;red\n3.jpg;red\n")
    colors = catalogue.photos.set_index("file").color
    assert colors.sort_index().to_dict() == {"a/1.jpg": "Navy Blue", "a/deep/2.png": "Navy Blue", "b/3.JPG": "red"}
    assert (catalogue.unlabelled, catalogue.absent) == (["b/1.jpg"], [])


def test_a_workbook_may_name_files_by_number(read, tmp_path):
    pd.DataFrame({"file": [2, 3], "color": ["red", "blue"]}).to_excel(tmp_path / "labels.xlsx", index=False)
    assert sorted(read("", "labels.xlsx").photos.file) == ["a/deep/2.png", "b/3.JPG"]


def test_an_empty_label_leaves_the_file_unlabelled(read):
    catalogue = read("file,color,kind\na/1.jpg,red,hat\n2.png,blue,hat\n3.jpg,n/a,hat\nb/1.jpg,red,\n7.jpg,red,hat\n")
    assert (catalogue.unlabelled, catalogue.absent) == (["b/1.jpg", "b/3.JPG"], ["7.jpg"])


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("file,color\n1.jpg,red\n", "line 2: 1.jpg may be a/1.jpg and b/1.jpg"),
        ("file,color\n2.png,red\n2,blue\n", "line 3: a/deep/2.png has other labels"),
        ("file,color\n8.jpg,red\n", "names a picture"),
        ("file,color\n2.png,red\n3.jpg,Red\n", "2 to 300 colour names"),
        ("name,shade\n2.png,red\n", "the columns file, color"),
        ("file,color,colour\n2.png,red,blue\n", "Keep one"),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, told):
    with pytest.raises(ProbeError, match=told):
        read(text)


def test_other_labels_or_pixels_make_another_catalogue(read, tmp_path):
    first = read("file,color\n2.png,red\n3.jpg,blue\n")
    assert read("color,file\nblue,3\nred,2\n").digest == first.digest
    assert read("file,color\n2.png,blue\n3.jpg,red\n").digest != first.digest
    Image.new("RGB", (50, 50)).save(tmp_path / "photos/b/3.JPG")
    assert read("file,color\n2.png,red\n3.jpg,blue\n").digest != first.digest
    with pytest.raises(ProbeError, match="has changed"):
        first.checked_paths()
