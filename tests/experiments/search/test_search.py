"""stage=search against plain numpy, shuffled labels, and encoders whose answers are known."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from pipelines import Pipeline, bgr, good
from torch import nn

from encoder_probe import ProbeError, embed, probe, report
from encoder_probe.embedding.color_head import unit
from encoder_probe.experiments.search.neighbours import Ridge, Search
from encoder_probe.experiments.search.precision import Labelling
from encoder_probe.scores.stats import mean_interval
from encoder_probe.search_example import write_catalogue

SMALL = {"input_size": 32, "device": "cpu"}
PAGE = (Path(__file__).parents[3] / "docs/guides/search.md").read_text()


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    write_catalogue(folder := tmp_path_factory.mktemp("catalogue"), each=4)
    return folder


def searched(model, folder, **settings):
    return probe(model, "search", pictures=folder / "photos", labels=folder / "labels.csv", **SMALL | settings)


def plain_precision(vectors, table, k=5):
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -np.inf)
    nearest = np.argsort(-similarity, axis=1)[:, :k]
    color, kind = (labels[nearest] == labels[:, None] for labels in (table.color.to_numpy(), table.kind.to_numpy()))
    return [color.mean(), kind.mean(), (color & kind).mean()]


def files_of(folder):
    table = pd.read_csv(folder / "labels.csv")
    return table, [folder / "photos" / name for name in table.file]


@pytest.mark.parametrize("k", [1, 5, 20])
def test_precision_equals_a_few_lines_of_numpy(example, k):
    cube = searched(model := good(), example, k=k).isel(encoder=0)
    table, files = files_of(example)
    assert model.images < len(files) + 25  # the rest checks the model
    pixels = np.stack([Image.open(each).resize((32, 32), Image.Resampling.BICUBIC) for each in files])
    vectors = model(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255).detach().double().numpy()
    for source in cube.source:
        np.testing.assert_allclose(cube.precision_at_k.sel(source=source, weight=0), plain_precision(vectors, table, k))
    np.testing.assert_allclose(cube.chance, [15 / 95, 23 / 95, 3 / 95])


def test_shuffled_labels_give_chance_at_every_weight_and_under_the_choice():
    """Photographs come in tight pairs, which is where a readout would leak a neighbour's label."""
    random = np.random.default_rng(0)
    gaps = []
    for _ in range(100):
        points, histograms = (random.normal(size=(40, 1, 24)) + 0.3 * random.normal(size=(40, 2, 24)) for _ in range(2))
        points, histograms = (
            unit(random.permutation(each.reshape(80, -1)).astype("f4")) for each in (points, histograms)
        )
        labelling = Labelling(random.permutation(80) % 4, None)
        search = Search(points, histograms, Ridge(points, labelling.colors, 4), 2)
        list(search.steps())
        every = [*search.neighbours.reshape(-1, 80, 2), labelling.under_held_out_choice(search.neighbours)]
        gaps.append([labelling.by_photo(each)[0].mean() - labelling.chance()[0] for each in every])
    assert np.abs(np.mean(gaps, axis=0)).max() < 0.02


@pytest.mark.parametrize("signal", [0, 1.2])
def test_intervals_cover_the_precision_of_such_catalogues(signal):
    random = np.random.default_rng(1)
    ends = []
    for _ in range(400):
        colors = random.integers(4, size=120)
        points = random.normal(size=(120, 6)) + signal * np.eye(6)[colors]
        lengths = np.square(points[:, None] - points).sum(axis=2)
        ends.append(mean_interval(Labelling(colors, None).by_photo(lengths.argsort(axis=1)[:, 1:6])[0]))
    value, low, high = np.transpose(ends)
    assert ((low <= value.mean()) & (value.mean() <= high)).mean() >= 0.93


@pytest.fixture
def planted(tmp_path):
    """Each photograph has its kind as a grey level in one corner, its colour in the middle, and noise below."""
    random = np.random.default_rng(0)
    (tmp_path / "photos").mkdir()
    rows = []
    for number in range(120):
        color, kind = number % 3, number // 3 % 4
        pixels = np.full((32, 32, 3), 255, np.uint8)
        pixels[:4, :4] = 60 * kind
        pixels[8:24, 8:24] = 200 * np.eye(3)[color]
        pixels[28:] = np.repeat(random.integers(0, 256, 8), 4)[:, None]
        Image.fromarray(pixels).save(tmp_path / f"photos/{number}.png")
        rows.append((f"{number}.png", "rgb"[color], "abcd"[kind]))
    pd.DataFrame(rows, columns=["file", "color", "kind"]).to_csv(tmp_path / "labels.csv", index=False)
    return tmp_path


class Planted(nn.Module):
    def __init__(self, color):
        super().__init__()
        self.color = color

    def forward(self, images):
        kind = torch.exp(-(((images[:, 0, :1, 0] * 255 - 60 * torch.arange(4)) / 20) ** 2))
        return torch.cat([3 * kind, images[:, 0, -1, ::4], self.color * images[:, :, 16, 16]], dim=1)


def test_planted_encoders_give_their_known_answers(planted):
    cube = searched({"blind": Planted(0), "faint": Planted(0.3), "keen": Planted(4)}, planted)
    precision = cube.precision_at_k
    assert (precision.sel(weight=0, match="kind") == 1).all()
    assert (precision.sel(encoder="keen", weight=0) == 1).all()
    assert cube.chosen_weight.sel(encoder="keen") == 0
    blind = precision.sel(encoder="blind", match="color")
    np.testing.assert_allclose(blind.sel(source="readout"), 1 / 3, atol=0.08)
    assert (blind.sel(source="pixels", weight=1), cube.chosen_source.sel(encoder="blind")) == (1, "pixels")
    faint = precision.sel(encoder="faint", source="readout", match="color")
    assert faint.sel(weight=0) < 0.8 < 0.95 < faint.sel(weight=1)
    assert (cube.held_out_precision.sel(head="chosen", match="both") > 0.98).all()


def test_a_saved_head_gives_the_measured_search_and_refuses_another_encoder(example, tmp_path):
    cube = searched(good(), example)
    table, files = files_of(example)
    head = tmp_path / "head.safetensors"
    report.save_color_head(cube.sel(source="pixels"), head, weight=0.5)
    vectors = embed(good(), files, color_head=head, **SMALL).values
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-6)
    measured = cube.precision_at_k.sel(source="pixels", weight=0.5)[0]
    np.testing.assert_allclose(plain_precision(vectors, table), measured, atol=0.003)
    embedding, part = np.hsplit(vectors, [256])
    assert part.var(axis=0).sum() / embedding.var(axis=0).sum() == pytest.approx(0.5, rel=1e-3)
    for other, size in ((bgr(), 32), (Pipeline(seed=1), 32), (good(), 48)):
        with pytest.raises(ProbeError, match="This encoder gives other embeddings"):
            embed(other, files, color_head=head, input_size=size)
    with pytest.raises(ProbeError, match="cannot be read"):
        embed(good(), files, color_head=example / "labels.csv")
    with pytest.raises(ProbeError, match="Select it"):
        report.save_color_head(searched({"a": good(), "b": bgr()}, example), head)


@pytest.mark.parametrize("source", ["readout", "pixels"])
def test_the_manuals_lines_without_the_package_equal_embed(source, example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    report.save_color_head(searched(good(), example).sel(source=source), "head.safetensors", weight=1)
    Image.open(files_of(example)[1][7]).resize((120, 200)).save("tall.png")
    names = {}
    exec(re.search(r"```python\n# without encoder_probe\n(.*?)```", PAGE, re.S)[1], names)

    def encode(image):
        return good()(torch.from_numpy(np.array(image)).permute(2, 0, 1)[None] / 255)[0].detach().numpy()

    expected = embed(good(), "tall.png", color_head="head.safetensors", **SMALL).values[0]
    np.testing.assert_allclose(names["search_vector"]("tall.png", encode, 32), expected, atol=1e-5)


def test_the_whole_product_stays_in_view(tmp_path):
    class Ends(nn.Module):
        def forward(self, images):
            return torch.cat([images[:, :, 1, 16], torch.ones(len(images), 1)], dim=1)

    (tmp_path / "photos").mkdir()
    for number in range(12):
        image = Image.new("RGB", (60, 240), (20 * number,) * 3)
        image.paste(("red", "blue")[number % 2], (0, 0, 60, 40))
        image.save(tmp_path / f"photos/{number}.png")
    (tmp_path / "labels.csv").write_text("file,color\n" + "".join(f"{n}.png,{'ab'[n % 2]}\n" for n in range(12)))
    precision = searched(Ends(), tmp_path).precision_at_k.sel(weight=0)
    assert (precision.sel(match="color") == 1).all()
    assert precision.sel(match=["kind", "both"]).isnull().all()


def test_copies_do_not_find_each_other(example, tmp_path):
    shutil.copytree(example, tmp_path, dirs_exist_ok=True)
    table, files = files_of(tmp_path)
    (copies := tmp_path / "photos/again").mkdir()
    for number, path in enumerate(files[:30]):
        shutil.copy(path, copies / f"same{number}.jpg")
        Image.open(path).resize((448, 448)).save(copies / f"large{number}.jpg", quality=70)
    for number in range(30, 50):
        shutil.copy(files[0], copies / f"same{number}.jpg")
    added = [table[:30].assign(file=[f"{kind}{number}.jpg" for number in range(30)]) for kind in ("same", "large")]
    added.append(table.loc[[0] * 20].assign(file=[f"same{number}.jpg" for number in range(30, 50)]))
    pd.concat([table, *added]).to_csv(tmp_path / "labels.csv", index=False)
    cube = searched(good(), tmp_path)
    assert (cube.copy_of >= 0).sum() == 80
    without = searched(good(), example)
    np.testing.assert_allclose(cube.precision_at_k.sel(weight=0), without.precision_at_k.sel(weight=0), atol=0.02)


def test_the_report_opens_with_the_advice_and_names_what_was_left_out(example, command, no_workers, tmp_path, browse):
    shutil.copytree(example, tmp_path / "in")
    Image.new("RGB", (8, 8)).save(tmp_path / "in/photos/<b>stray.png")
    with (tmp_path / "in/labels.csv").open("a") as file:
        file.write("gone.jpg,red,plain\n")
    settings = (f"search.pictures={tmp_path}/in/photos", f"search.labels={tmp_path}/in/labels.csv", "input_size=32")
    outcome = command("stage=search", "encoder=python:pipelines:good", *settings, f"out={tmp_path}/out", report=True)
    assert outcome.code == 0, outcome.text
    page = browse(tmp_path / "out", "search")
    assert page.inner_text("#search .finding").startswith("Take python:pipelines:good, with ")
    for told in ("1 file without a label: <b>stray.png", "1 label without a file: gone.jpg", "baseline:pixels"):
        assert told in outcome.text
        assert told in page.inner_text("#search")
