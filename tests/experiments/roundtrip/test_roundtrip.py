import colour
import diffusers
import numpy as np
import pytest
import torch
import xarray as xr
from PIL import Image
from torch import nn
from toy_encoders import remember

from encoder_probe import ProbeError, probe, report
from encoder_probe.experiments.roundtrip import analysis, section
from encoder_probe.store.cubes import open_cube

SMALL = {"stage": "roundtrip", "input_size": 16, "steps": 5, "trips": 2}
CAST = torch.tensor([0.03, -0.01, -0.04])[:, None, None]
TINTS = {
    "a cast": lambda images: images + CAST,
    "a cast that the model clips": lambda images: (images + CAST).clamp(0, 1),
    "duller": lambda images: images.lerp(images.mean(dim=1, keepdim=True), 0.05),
    "more contrast": lambda images: (1.06 * images - 0.03).clamp(0, 1),
}


class Trip(nn.Module):
    def __init__(self, change, stop_at=np.inf):
        super().__init__()
        self.change, self.stop_at, self.batches = change, stop_at, []

    def forward(self, images):
        if sum(map(len, self.batches)) >= self.stop_at:
            raise KeyboardInterrupt
        remember(self.batches, images[:, :, 0, 0])
        return self.change(images)


def lab_of(srgb):
    return colour.XYZ_to_Lab(colour.sRGB_to_XYZ(np.asarray(srgb, float)))


def tinted(change, srgb):
    return change(torch.tensor(srgb)[..., None, None]).clamp(0, 1)[..., 0, 0].numpy()


@pytest.fixture
def pictures(tmp_path):
    (folder := tmp_path / "pictures").mkdir()
    for seed in range(4):
        noise = np.random.default_rng(seed).integers(60, 200, (64, 64, 3), dtype=np.uint8)
        Image.fromarray(noise).save(folder / f"{seed}.png")
    return folder


@pytest.mark.parametrize("settings", [{}, {"scene": "texture"}, {"scene": "mondrian", "bits": 8}])
def test_the_identity_gives_zero(pictures, settings):
    cube = probe("baseline:identity", **SMALL, **settings, pictures=pictures)
    assert cube.trip.values.tolist() == [1, 2]
    for name in ("delta_e", "shift", "picture_delta_e", "held_out_delta_e"):
        assert (cube[name] == 0).all()
    assert set(analysis.corrections(cube).verdict) == {"no drift"}


@pytest.mark.parametrize("tint", TINTS)
def test_a_planted_tint_is_recovered_and_undone_by_the_table(tmp_path, pictures, tint):
    cube = probe(Trip(TINTS[tint]), **SMALL, scene="disc", pictures=pictures)
    srgb = cube.srgb.values
    expected = lab_of([once := tinted(TINTS[tint], srgb), tinted(TINTS[tint], once)])
    np.testing.assert_allclose(cube.delta_e[0], colour.delta_E(lab_of(srgb), expected), atol=0.02)
    np.testing.assert_allclose(cube["shift"][0], expected - lab_of(srgb), atol=0.02)
    before, after = colour.Lab_to_LCHab(lab_of(srgb)), colour.Lab_to_LCHab(expected)
    np.testing.assert_allclose(cube.chroma_shift[0], (after - before)[..., 1], atol=0.05)
    turn = ((after - before)[..., 2] + 180) % 360 - 180
    np.testing.assert_allclose(cube.hue_shift[0].values[:, before[:, 1] > 10], turn[:, before[:, 1] > 10], atol=0.05)

    report.save_correction(cube, tmp_path / "table.cube")
    fresh = np.random.default_rng(0).uniform(0.1, 0.9, (200, 3))
    undone = colour.read_LUT(str(tmp_path / "table.cube")).apply(tinted(TINTS[tint], fresh))
    assert colour.delta_E(lab_of(fresh), lab_of(undone)).max() < 0.02
    assert cube.picture_corrected.max() < 0.02 < cube.picture_delta_e.min()
    assert set(analysis.corrections(cube).verdict) == {"helps"}


def test_a_drift_that_depends_on_context_is_said_to():
    def by_context(images):
        return images + CAST * torch.where(images.std(dim=(2, 3), keepdim=True).amax(1, True) < 0.01, 1, -1)

    cube = probe(Trip(by_context), **SMALL)
    assert analysis.corrections(cube).verdict.tolist() == ["helps", "harms"]
    assert "depend on context" in " ".join(section.section(cube).warnings)


def test_edges_and_lost_detail_are_not_counted_as_colour(pictures):
    def blurs(images):
        return nn.functional.avg_pool2d(nn.functional.pad(images, (1,) * 4, value=0.5), 3, 1)

    cube = probe(Trip(blurs), **SMALL | {"input_size": 64, "steps": 2}, scene="disc", pictures=pictures)
    assert cube.delta_e.max() < 1e-3
    noise = torch.tensor(np.array(Image.open(pictures / "0.png")) / 255)
    unblurred = colour.delta_E(lab_of(noise), lab_of(blurs(noise.permute(2, 0, 1)).permute(1, 2, 0))).mean()
    assert cube.picture_delta_e.sel(trip=1).max() < unblurred / 20


def test_trips_are_rounded_only_at_8_bits():
    grey = {"stage": "roundtrip", "input_size": 8, "trips": 4, "references": [["grey", 50, 0, 0]]}
    plain, rounded = (probe(Trip(lambda x: x + 0.001), **grey, **more) for more in ({}, {"bits": 8}))
    assert plain.delta_e.values.ravel() == pytest.approx(0.1 * np.arange(1, 5), rel=0.02)
    assert (rounded.delta_e == 0).all()
    assert "correction" not in plain


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x[..., 1:], r"not \(\d+, 3, 16, 15\)"),
        (lambda x: x.flatten(1), "must give back float images"),
        (lambda x: (x, x), "not tuple"),
        (lambda x: 2 * x - 1, "runs from -1 to 1"),
        (lambda x: 255 * x, "runs from 0 to 255"),
        (lambda x: x.log(), "not finite"),
        (lambda x: x + 0.01 * torch.randn_like(x), "random"),
    ],
)
def test_a_wrong_output_is_a_clear_error(change, message):
    with pytest.raises(ProbeError, match=message):
        probe(Trip(change), **SMALL)


@pytest.mark.parametrize(
    ("model", "stage", "message"),
    [
        ("timm:resnet18.a1_in1k", "roundtrip", "gives no image back"),
        ("baseline:cielab", "roundtrip", "gives no image back"),
        ("baseline:jpeg", "thresholds", "is for stage=roundtrip"),
    ],
)
def test_a_model_for_another_stage_is_refused(model, stage, message):
    with pytest.raises(ProbeError, match=message):
        probe(model, stage=stage)


def _video(vae, images):
    return vae.decode(vae.encode(images[:, :, None]).latent_dist.mode()).sample[:, :, 0]


_TINY = {"encoder_block_out_channels": (8, 8), "decoder_block_out_channels": (8, 8)}
AUTOENCODERS = {
    "KL": (lambda: diffusers.AutoencoderKL(block_out_channels=(32,)), lambda vae, x: vae(x).sample),
    "VQ": (lambda: diffusers.VQModel(block_out_channels=(32,), num_vq_embeddings=8), lambda vae, x: vae(x).sample),
    "tiny": (
        lambda: diffusers.AutoencoderTiny(**_TINY, num_encoder_blocks=(1, 1), num_decoder_blocks=(1, 1)),
        lambda vae, x: vae.decode(vae.encode(x).latents).sample,
    ),
    "temporal": (
        lambda: diffusers.AutoencoderKLTemporalDecoder(block_out_channels=(32,)),
        lambda vae, x: vae(x, num_frames=1).sample,
    ),
    "video": (lambda: diffusers.AutoencoderKLWan(base_dim=4, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1), _video),
}


def plain_diffusers(vae, trip, srgb, size):
    images = torch.tensor(srgb).float()[..., None, None].expand(-1, -1, size, size)
    with torch.no_grad():
        decoded = (trip(vae.eval(), 2 * images - 1) / 2 + 0.5).clamp(0, 1)
    return colour.delta_E(
        lab_of(srgb), lab_of(decoded[..., size // 4 : -size // 4, size // 4 : -size // 4].mean((2, 3)))
    )


@pytest.mark.parametrize("kind", AUTOENCODERS)
def test_an_autoencoder_and_its_checkpoint_agree_with_plain_diffusers(tmp_path, kind):
    build, trip = AUTOENCODERS[kind]
    torch.manual_seed(0)
    vaes = [build(), build()]
    for each in vaes:
        last = [layer for layer in each.decoder.modules() if isinstance(layer, nn.Conv2d | nn.Conv3d)][-1]
        last.weight.data *= 0.3  # so that random weights stay in range
    vaes[0].save_pretrained(tmp_path / "vae")
    torch.save(vaes[1].state_dict(), tmp_path / "tuned.pt")
    colors = {"references": [["red", 50, 60, 40], ["grey", 70, 0, 0]], "trips": 1, "input_size": 16}
    cube = probe(f"diffusers:{tmp_path}", stage="roundtrip", weights=["pretrained", f"{tmp_path}/tuned.pt"], **colors)
    expected = [plain_diffusers(each, trip, cube.srgb.values, 16) for each in vaes]
    np.testing.assert_allclose(cube.delta_e.values[cube.paradigm != "untrained", 0], expected, atol=0.02)


@pytest.mark.hub
def test_the_real_vae_agrees_with_plain_diffusers():
    colors = [["red", 50, 60, 40], ["navy", 15, 5, -20]]
    cube = probe("diffusers:stabilityai/sd-vae-ft-mse", stage="roundtrip", references=colors, trips=1, input_size=64)
    vae = diffusers.AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    assert cube.delta_e.values[0, 0] == pytest.approx(
        plain_diffusers(vae, AUTOENCODERS["KL"][1], cube.srgb.values, 64), abs=0.02
    )


@pytest.mark.parametrize("stop_at", [60, 270, 316])
def test_an_interrupted_run_goes_on_to_the_same_cube(tmp_path, pictures, stop_at):
    settings = SMALL | {"pictures": pictures, "label": "tint", "report": False, "batch_size": 2}
    calm = probe(whole := Trip(TINTS["a cast"]), **settings)
    with pytest.raises(KeyboardInterrupt):
        probe(first := Trip(TINTS["a cast"], stop_at), out=tmp_path / "out", **settings)
    xr.testing.assert_allclose(probe(second := Trip(TINTS["a cast"]), out=tmp_path / "out", **settings), calm)
    assert sum(map(len, first.batches + second.batches)) <= sum(map(len, whole.batches)) + 2


def test_one_study_takes_several_sizes_and_exports_the_tables(command, no_workers, tmp_path, pictures, browse):
    name = "python:toy_encoders:tinting"
    settings = ("stage=roundtrip", f"encoder={name}", "roundtrip.steps=3", f"roundtrip.pictures={pictures}")
    for sizes in ("8,16", "[16,24]", "32", "40", "32", "8"):
        assert command(*settings, f"input_size={sizes}", f"out={tmp_path}/out", report=sizes == "8").code == 0
    cube = open_cube(tmp_path / "out/roundtrip.zarr")
    sizes = {label: size for label, size in cube.input_size.to_series().items() if label.startswith(name)}
    assert sizes == {name: 32} | {f"{name}+{size}px": size for size in (8, 16, 24, 40)}
    assert {"baseline:identity+8px", "baseline:jpeg+8px"} <= set(cube.encoder.values)
    assert len(list((tmp_path / "out/report").rglob("*.cube"))) == 5
    page = browse(tmp_path / "out", "roundtrip").inner_text("body")
    for told in ("moves its worst colour", "belongs to its image size", "darker", "your pictures"):
        assert told in page


def dimmed(colors, size):
    return (colors * colors.new_tensor([1.0, 0.9, 0.7]))[:, :, None, None].expand(-1, -1, *size)


def test_the_table_undoes_the_model_and_not_the_scenes_own_light():
    settings = SMALL | {"steps": 9, "scene": f"python:{__name__}:dimmed"}
    table = probe(Trip(lambda images: images**1.2), **settings).correction.values[0]
    greys = np.arange(8, 20)
    np.testing.assert_allclose(table[greys, greys, greys].T, [(greys / 32) ** (1 / 1.2)] * 3, atol=1 / 255)
