import colour
import numpy as np
import pytest
import torch
import xarray as xr
from PIL import Image
from report_commands import finding
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn
from toy_encoders import remember

from encoder_probe import ProbeError, probe, report
from encoder_probe.experiments.discrimination import DiscriminationSettings, analysis
from encoder_probe.store.cubes import open_cube

PALETTE = [["navy", 15, 5, -12], ["black", 12, 0, 0], ["red", 50, 60, 40]]
RAW = {"stage": "discrimination", "metric": "euclidean", "input_size": 64}
FEW = RAW | {"variations": ["place"], "hues": [0, 180], "directions": 4}


class Planted(nn.Module):
    """The object's CIELAB times `gain`, and its centre times `noise`, in tenths of the side."""

    def __init__(self, gain=(1, 1, 1), noise=4.0, stop_at=np.inf):
        super().__init__()
        self.register_buffer("gain", torch.tensor(gain, dtype=float))
        self.register_buffer("noise", torch.tensor(noise))
        self.stop_at, self.batches = stop_at, []

    def forward(self, images):
        if sum(map(len, self.batches)) >= self.stop_at:
            raise KeyboardInterrupt
        height, width = images.shape[2:]
        srgb = images[:, :, height // 2, width // 2]
        is_object = (images == srgb[..., None, None]).all(dim=1).double()
        profiles = is_object.sum(dim=1), is_object.sum(dim=2)
        centre = [each @ torch.linspace(-5, 5, each.shape[1]).double() / each.sum(dim=1) for each in profiles]
        lab = torch.from_numpy(colour.XYZ_to_Lab(colour.sRGB_to_XYZ(srgb.double().numpy())))
        embeddings = torch.column_stack([lab * self.gain, *(self.noise * each for each in centre)]).float()
        remember(self.batches, embeddings)
        return embeddings


def planted_step(noise):
    """The length of step that is the odd one 2/3 of the time, for centres that are uniform over a square."""
    first, second, third = np.random.default_rng(0).uniform(-noise, noise, (3, 200_000, 2))
    pair, *others = (np.square(a - b).sum(axis=1) for a, b in ((first, second), (first, third), (second, third)))
    return np.sqrt(np.quantile(pair - np.minimum(*others), 2 / 3))


@pytest.fixture(scope="module")
def rivals():
    models = {"keen": Planted(noise=2), "dull": Planted(noise=9), "blind": Planted(gain=(0, 0, 0))}
    return probe(models, **RAW, references=PALETTE, thresholds=True, variations=["place"], directions=4)


def test_planted_thresholds_are_recovered_in_every_direction():
    gain = np.array([2, 1, 0.5])
    cube = probe(Planted(gain), **FEW | {"views": 48, "hues": [90]}).sel(decision="distance").squeeze()
    headings = np.array([(0, 1, 0), (0, 0, 1), (0, -1, 0), (0, 0, -1), (1, 0, 0), (-1, 0, 0)])
    steps = planted_step(4) * headings / gain
    expected = colour.delta_E([50, 0, 20], np.add([50, 0, 20], steps))
    assert [*cube.threshold.values, *cube.lightness_threshold.values] == pytest.approx(expected, rel=0.1)
    assert ((cube.threshold_low < expected[:4]) & (expected[:4] < cube.threshold_high)).all()


def test_a_colour_blind_encoder_reaches_none_and_is_ranked_last(rivals):
    blind = rivals.sel(encoder="blind")
    assert not blind.reached.any() and not blind.lightness_reached.any()
    assert all(blind[name].isnull().all() for name in blind if "threshold" in name)
    assert blind.overall_accuracy.sel(decision="distance").values == pytest.approx(1 / 3, abs=0.06)
    assert blind.top1.sel(decision="distance").item() == pytest.approx(1 / 3, abs=0.12)
    table = analysis.overview(rivals).query("decision == 'distance'")
    assert list(table.encoder) == ["keen", "dull", "blind"]
    assert table.reached.iloc[-1] == "0 of 18"


def test_directions_that_are_not_reached_count_against_an_encoder():
    models = {"sound": Planted(), "keen on lightness alone": Planted(gain=(10, 0, 0))}
    cube = probe(models, **FEW)
    sound, other = analysis.overview(cube).query("decision == 'distance'").itertuples()
    assert (sound.encoder, sound.reached, other.reached) == ("sound", "12 of 12", "4 of 12")
    assert np.isnan([other.threshold, other.median]).all()
    assert other.best_accuracy == pytest.approx(1 / 3 * 1 + 2 / 3 * 1 / 3, abs=0.05)


def test_the_readout_finds_colour_that_the_distance_buries_and_can_be_saved(rivals, tmp_path):
    dull = rivals.sel(encoder="dull", variation="place")
    assert dull.overall_threshold.sel(decision="linear") < 0.1 < 3 < dull.overall_threshold.sel(decision="distance")
    assert rivals.shuffled_accuracy.values == pytest.approx(1 / 3, abs=0.05)
    report.save_readout(dull, tmp_path / "readout.safetensors")
    layer = nn.Linear(5, 3)
    layer.load_state_dict(load_file(tmp_path / "readout.safetensors"))
    assert layer(torch.tensor([40.0, 10, -20, 3, -7])).tolist() == pytest.approx([40, 10, -20], abs=0.05)
    about = safe_open(tmp_path / "readout.safetensors", "pt").metadata()
    assert (about["input_size"], float(about["held_out_delta_e"]) < 0.05) == ("64", True)
    with pytest.raises(ProbeError, match="Select one encoder"):
        report.save_readout(rivals, tmp_path / "other.safetensors")


class ObjectAndCorner(nn.Module):
    """The object's CIELAB plus half of the backdrop's, and then the backdrop's."""

    def forward(self, images):
        middle = images.shape[2] // 2
        pixels = torch.stack([images[:, :, middle, middle], images[:, :, 0, 0]]).double().numpy()
        own, backdrop = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(pixels))
        return torch.from_numpy(np.hstack([own + backdrop / 2, backdrop])).float()


def test_a_saved_readout_holds_on_a_white_backdrop_and_far_from_the_references(tmp_path):
    report.save_readout(probe(ObjectAndCorner(), **FEW | {"hues": [0], "directions": 1}), tmp_path / "readout")
    layer = nn.Linear(6, 3)
    layer.load_state_dict(load_file(tmp_path / "readout"))
    image = torch.ones(1, 3, 9, 9)
    image[0, :, 4, 4] = torch.tensor([0.1, 0.9, 0.2])
    expected = colour.XYZ_to_Lab(colour.sRGB_to_XYZ([0.1, 0.9, 0.2]))
    assert layer(ObjectAndCorner()(image))[0].tolist() == pytest.approx(expected, abs=0.5)


class Silhouette(nn.Module):
    """Sees the outline far better than the colour, and not its place or its size."""

    def forward(self, images):
        colors = images[:, :, images.shape[2] // 2, images.shape[3] // 2]
        outlines = []
        for is_object in (images == colors[..., None, None]).all(dim=1):
            crop = Image.fromarray(is_object.numpy())
            outlines.append(np.ravel(crop.crop(crop.getbbox()).convert("F").resize((6, 6), Image.Resampling.BOX)) / 255)
        return torch.cat([torch.tensor(np.array(outlines)), colors / 100], dim=1)


def test_other_shapes_compete_in_a_search_which_measures_no_thresholds():
    cube = probe(Silhouette(), **RAW | {"input_size": 128}, references=PALETTE, variations=["shape"])
    assert cube.top1.sel(decision="distance").item() < 0.15  # it finds its own shape in another colour
    assert cube.top1.sel(decision="linear").item() > 0.8
    assert "threshold" not in cube
    assert DiscriminationSettings.parse({"protocol": {"references": PALETTE}}).passes() == 2 * (24 * 3 + 480)
    with pytest.raises(ProbeError, match=r"discrimination\.thresholds=true"):
        report.plot_discrimination(cube)


def test_every_picture_is_shown(tmp_path):
    class Watching(nn.Module):
        def forward(self, images):
            seen.update((255 * images[:, 0, 0, 0]).round().tolist())
            return images.mean(dim=(2, 3))

    seen = set()
    for number in range(30):
        Image.new("RGB", (16, 16), (100 + number, 7, 11)).save(tmp_path / f"{number}.png")
        Image.fromarray(np.pad(np.ones((8, 8), bool), 4)).save(tmp_path / f"{number}.mask.png")
    probe(Watching(), **FEW | {"variations": ["pictures"], "input_size": 16}, pictures=tmp_path)
    assert seen >= set(range(100, 130))


def test_a_palette_gives_the_pairs_that_are_confused():
    class Shaded(Planted):
        def forward(self, images):  # its colour depends on where the object is
            found = super().forward(images)
            return found[:, :3] + nn.functional.pad(found[:, 3:], (1, 0))

    cube = probe(Shaded(noise=12), **RAW, references=PALETTE, variations=["place"])
    matrix = cube.confusion.sel(decision="distance").squeeze()
    assert matrix.sum("retrieved").values == pytest.approx(1)
    assert matrix.sel(color="red", retrieved="red") == 1
    assert cube.top1.sel(decision="distance").item() == pytest.approx(np.trace(matrix.values) / 3)
    assert (cube.top1_low < cube.top1).all()
    (pair,) = analysis.confused_pairs(cube).query("decision == 'distance'").itertuples()
    assert (pair.first, pair.second) == ("navy", "black")
    assert pair.delta_e == pytest.approx(colour.delta_E(PALETTE[0][1:], PALETTE[1][1:]))


def test_the_defaults_show_under_3000_views_each_once_and_the_same_to_every_encoder(tmp_path):
    models = {"keen": Planted(noise=1), "blind": Planted(gain=(0, 0, 0), noise=1)}
    probe(models, **RAW, variations=["shape"], out=tmp_path, report=False)
    keen, blind = (torch.cat(each.batches)[-2304:, 3:] for each in models.values())
    assert len(keen.unique(dim=0)) > 2200  # but for a few whose centres agree
    assert (keen == blind).all(dim=1).float().mean() > 0.98
    assert sum(map(len, models["keen"].batches)) <= 3000
    assert max(path.stat().st_size for path in tmp_path.rglob("*.npz")) < 2e6


@pytest.mark.parametrize("stop_at", [100, 300, 700, 1500])
def test_an_interrupted_run_repeats_no_pass_and_gives_the_same_cube(tmp_path, stop_at):
    settings = FEW | {"variations": ["place", "shape"], "batch_size": 16, "label": "planted", "report": False}
    calm = probe(whole := Planted(), **settings)
    with pytest.raises(KeyboardInterrupt):
        probe(first := Planted(stop_at=stop_at), out=tmp_path, **settings)
    xr.testing.assert_allclose(probe(second := Planted(), out=tmp_path, **settings), calm)
    assert sum(map(len, first.batches + second.batches)) == sum(map(len, whole.batches))


def test_the_finding_names_a_winner_only_if_the_test_supports_one(rivals):
    thresholds = rivals.drop_vars("top1")
    assert "keen leads" in finding(thresholds)
    assert "are tied for the lead" in finding(probe({"one": Planted(noise=4), "other": Planted(noise=-4)}, **FEW))
    assert "blind does not reach" in finding(thresholds.sel(encoder=["blind"]))


def test_with_a_palette_the_finding_is_the_search(rivals):
    assert finding(rivals).startswith("In palette search accuracy across places, keen")


def test_a_reference_at_the_edge_has_no_threshold_outwards():
    cube = probe(Planted(), **RAW, references=[["white", 100, 0, 0]], variations=["place"], directions=2)
    assert cube.lightness_reached.sel(decision="distance").values.ravel().tolist() == [False, True]
    assert not cube.reached.sel(decision="distance").any()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"discrimination": {"variations": ["pictures"]}}, "each need the other"),
        ({"discrimination": {"variations": ["size"]}}, "place"),
        ({"discrimination": {"chromas": [120]}}, "chroma 120, hue 0 is outside sRGB"),
        ({"discrimination": {"views": 3}}, "views"),
        (
            {"discrimination": {"views": 200}, "protocol": {"references": [[f"{n}", n, 0, 0] for n in range(90)]}},
            "400 objects in 90 colours",
        ),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ProbeError, match=message):
        DiscriminationSettings.parse(settings).check()


def test_the_command_reports_a_palette_and_the_gain_from_training(command, no_workers, tmp_path, browse):
    (tmp_path / "palette.csv").write_text("name,hex\n<b>navy</b>,#1f2a44\nblack,#151515\nred,#c8102e\n")
    models = ("encoder=python:toy_encoders:layered,baseline:cielab", "weights=pretrained,untrained", "input_size=16")
    few = ("discrimination.thresholds=true", "discrimination.directions=3")
    few += ("discrimination.views=6", f"protocol.references={tmp_path}/palette.csv")
    outcome = command("stage=discrimination", *models, *few, f"out={tmp_path}/out", report=True)
    assert outcome.code == 0
    assert "under 0.01" in outcome.text
    cube = open_cube(tmp_path / "out" / "discrimination.zarr")
    assert cube.confusion.dims == ("encoder", "variation", "decision", "color", "retrieved")
    page = browse(tmp_path / "out", "discrimination").inner_text("body")
    for told in ("<b>navy</b>", "Lower is not always better", "no person was tested", "gain over the model's control"):
        assert told in page
