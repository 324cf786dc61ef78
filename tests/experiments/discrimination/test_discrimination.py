import colour
import numpy as np
import pytest
import torch
import xarray as xr
from report_commands import finding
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
    return probe(models, **RAW, references=PALETTE, variations=["place"], directions=4)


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
    assert blind.best_accuracy.sel(decision="distance").values == pytest.approx(1 / 3)
    assert blind.top1.sel(decision="distance").item() == pytest.approx(1 / 3)
    table = analysis.overview(rivals).query("decision == 'distance'")
    assert list(table.encoder) == ["keen", "dull", "blind"]
    assert table.reached.iloc[-1] == "0 of 18"


def test_directions_that_are_not_reached_count_against_an_encoder():
    models = {"sound": Planted(), "keen on lightness alone": Planted(gain=(10, 0, 0))}
    cube = probe(models, **FEW)
    sound, other = analysis.overview(cube).query("decision == 'distance'").itertuples()
    assert (sound.encoder, sound.reached, other.reached) == ("sound", "12 of 12", "4 of 12")
    assert np.isnan([other.threshold, other.median]).all()
    assert other.best_accuracy == pytest.approx(1 / 3 * 1 + 2 / 3 * 1 / 3)


def test_the_readout_finds_colour_that_the_distance_buries_and_can_be_saved(rivals, tmp_path):
    dull = rivals.sel(encoder="dull", variation="place")
    assert dull.overall_threshold.sel(decision="linear") < 0.1 < 3 < dull.overall_threshold.sel(decision="distance")
    assert rivals.shuffled_accuracy.values == pytest.approx(1 / 3, abs=0.05)
    report.save_readout(dull, tmp_path / "readout.safetensors")
    layer = nn.Linear(5, 3)
    layer.load_state_dict(load_file(tmp_path / "readout.safetensors"))
    assert layer(torch.tensor([40.0, 10, -20, 3, -7])).tolist() == pytest.approx([40, 10, -20], abs=0.05)
    with pytest.raises(ProbeError, match="Select one encoder"):
        report.save_readout(rivals, tmp_path / "other.safetensors")


def test_a_palette_gives_the_pairs_that_are_confused():
    class Shaded(Planted):
        def forward(self, images):  # its colour depends on where the object is
            found = super().forward(images)
            return found[:, :3] + nn.functional.pad(found[:, 3:], (1, 0))

    cube = probe(Shaded(noise=12), **RAW, references=PALETTE, variations=["place"], directions=2)
    matrix = cube.confusion.sel(decision="distance").squeeze()
    assert matrix.sum("retrieved").values == pytest.approx(1)
    assert matrix.sel(color="red", retrieved="red") == 1
    assert cube.top1.sel(decision="distance").item() == pytest.approx(np.trace(matrix.values) / 3)
    assert (cube.top1_low < cube.top1).all()
    (pair,) = analysis.confused_pairs(cube).query("decision == 'distance'").itertuples()
    assert (pair.first, pair.second) == ("navy", "black")
    assert pair.delta_e == pytest.approx(colour.delta_E(PALETTE[0][1:], PALETTE[1][1:]))


def test_the_defaults_take_at_most_3000_passes_and_none_twice():
    class Bent(Planted):  # so that no level comes out as expected
        def forward(self, images):
            found = super().forward(images)
            return torch.cat([found, 3 * torch.sin(found[:, :3] * found[:, 3:4])], dim=1)

    probe(model := Bent(), **RAW | {"input_size": 32}, variations=["shape"])
    assert 1500 < sum(map(len, model.batches)) <= 3000


@pytest.mark.parametrize("stop_at", [100, 300, 700])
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
    assert "are tied for the lead" in finding(probe({"one": Planted(noise=4), "other": Planted(noise=4.01)}, **FEW))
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
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ProbeError, match=message):
        DiscriminationSettings.parse(settings).check()


def test_the_command_reports_a_palette_and_the_gain_from_training(command, no_workers, tmp_path, browse):
    (tmp_path / "palette.csv").write_text("name,hex\n<b>navy</b>,#1f2a44\nblack,#151515\nred,#c8102e\n")
    models = ("encoder=python:toy_encoders:layered,baseline:cielab", "weights=pretrained,untrained", "input_size=16")
    few = ("discrimination.directions=3", "discrimination.views=6", f"protocol.references={tmp_path}/palette.csv")
    outcome = command("stage=discrimination", *models, *few, f"out={tmp_path}/out", report=True)
    assert outcome.code == 0
    assert "under 0.01" in outcome.text
    cube = open_cube(tmp_path / "out" / "discrimination.zarr")
    assert cube.confusion.dims == ("encoder", "variation", "decision", "color", "retrieved")
    page = browse(tmp_path / "out", "discrimination").inner_text("body")
    for told in ("<b>navy</b>", "Lower is not always better", "no person was tested", "gain over the model's control"):
        assert told in page
