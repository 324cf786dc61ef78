import random
import shlex
from copy import deepcopy

import colour
import numpy as np
import pytest
import timm
import torch
import transformers as tf
import xarray as xr
from own_models import assert_measures, redrawn, timm_features
from PIL import Image
from toy_encoders import Toy

from encoder_probe import ProbeError, embed, probe
from encoder_probe.experiments.thresholds.cube import color_space_iou
from encoder_probe.store.cubes import open_cube
from encoder_probe.wording import command_line


@pytest.fixture(scope="module")
def cielab():
    return probe("baseline:cielab")


def test_the_cube_has_its_promised_variables(cielab):
    cell, sample = ("chroma", "hue"), ("chroma", "hue", "sample")
    assert {name: variable.dims for name, variable in cielab.data_vars.items()} == {
        **dict.fromkeys(("iou", "forward_passes", "centred", "chord_error"), ("encoder", *cell)),
        **dict.fromkeys(("miou", "miou_in_gamut", "precision_setting", "precision_error"), ("encoder",)),
        **dict.fromkeys(("encoder_name", "weights", "fingerprint"), ("encoder",)),
        **dict.fromkeys(("solver_error", "solver_error_limit", "flagged_cells"), ("encoder",)),
        **dict.fromkeys(("distance", "measured"), ("encoder", *sample)),
        **dict.fromkeys(("lab", "srgb"), (*sample, "channel")),
        **dict.fromkeys(("reference_lab", "reference_srgb"), (*cell, "channel")),
        **dict.fromkeys(("inside", "delta_e"), sample),
        **dict.fromkeys(("chance", "ceiling", "reference_in_gamut", "clipped_fraction"), cell),
        **{f"ellipse_{name}": ("encoder", *cell) for name in ("angle", "ratio", "size", "fit")},
        **{f"human_{name}": cell for name in ("angle", "ratio", "size", "fit")},
    }
    assert dict(cielab.sizes) == {"encoder": 1, "chroma": 4, "hue": 18, "sample": 500, "channel": 3}


def test_cielab_and_the_ceiling_agree_with_a_plain_computation(cielab):
    cell = cielab.isel(encoder=0).sel(chroma=80, hue=200)
    reference, shown = (colour.XYZ_to_Lab(colour.sRGB_to_XYZ(cell[name].values)) for name in ("reference_srgb", "srgb"))
    inside = set(np.flatnonzero(cell.inside))
    for name, method in (("iou", "CIE 1976"), ("ceiling", "CIE 2000")):
        nearest = set(np.argsort(colour.delta_E(reference, shown, method=method))[:250])
        assert cell[name] == pytest.approx(len(nearest & inside) / len(nearest | inside))
    assert cielab.iou.sel(chroma=5).mean() == pytest.approx(0.92, abs=0.01)
    assert (~cielab.reference_in_gamut).sum("hue").values.tolist() == [0, 0, 9, 13]
    assert cielab.miou_in_gamut == pytest.approx(cielab.iou.values[0][cielab.reference_in_gamut.values].mean())
    assert (color_space_iou(cielab).sel(encoder="baseline:cielab") == cielab.iou[0]).all()


def test_constant_scores_exactly_chance_and_random_about_that():
    np.testing.assert_allclose(probe("baseline:constant").iou, 1 / 3, rtol=1e-12)
    assert probe("baseline:random").miou == pytest.approx(1 / 3, abs=0.01)
    uniform = probe("baseline:constant", protocol="uniform", hues=[0, 100])
    size = uniform.inside.sum("sample")
    np.testing.assert_allclose(uniform.iou[0], size / (1000 - size))


def test_settings_can_be_given_in_each_way():
    cubes = [
        probe("baseline:srgb", protocol="uniform", hues=np.array([10]), bits=8),
        probe("baseline:srgb", protocol={"sampling": "uniform", "hues": 10, "bits": "8"}),
        probe("baseline:srgb", **{"protocol": "uniform", "protocol.hues": [10], "protocol.bits": 8}),
    ]
    assert all(cube.identical(cubes[0]) for cube in cubes)
    with pytest.raises(ProbeError, match="Did you mean hues"):
        probe("baseline:srgb", hue=[0])


def test_a_module_runs_in_eval_mode_and_is_handed_back_as_it_was():
    shapes = []
    module = torch.nn.Sequential(Toy(), torch.nn.Dropout(), torch.nn.BatchNorm1d(48))
    module.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape[1:]))
    first, second = (probe(module, hues=[0], chromas=[20], label="mine") for _ in range(2))
    assert first.identical(second)
    assert first.encoder.values.tolist() == ["mine"]
    assert module.training
    assert module[2].num_batches_tracked == 0
    assert set(shapes) == {(3, 224, 224)}


def test_a_module_with_the_wrong_output_is_told_so():
    with pytest.raises(ProbeError, match=r"N×D.*3, 224, 224"):
        probe(torch.nn.Identity(), hues=[0])


SMALL = {"hues": [0, 200], "chromas": [5], "samples": 20, "input_size": 4, "device": "cpu"}


def test_several_models_keep_their_order_and_labels():
    cube = probe([Toy(1), "baseline:srgb", Toy(2), {"encoder": Toy(2), "metric": "euclidean", "label": "e"}], **SMALL)
    assert cube.encoder.values.tolist() == ["module:Toy", "baseline:srgb", "module:Toy (2)", "e"]
    by_label = probe(model={"b": Toy(2), "a": Toy(1)}, **SMALL)
    np.testing.assert_array_equal(by_label.distance, cube.distance[[2, 0]])
    with pytest.raises(ProbeError, match="not one of thresholds, discrimination, robustness, "):
        probe(Toy(), stage="plates")


@pytest.mark.parametrize(
    ("stage", "own"),
    [
        ("thresholds", {}),
        ("robustness", {"robustness.scenes": ["texture"]}),
        ("layers", {"layers.count": 2}),
        ("confusions", {"confusions.steps": 3}),
    ],
)
def test_a_stage_from_python_is_the_command_lines_study(command, no_workers, tmp_path, stage, own):
    name = "python:toy_encoders:layered"
    cells = {} if stage == "confusions" else {"protocol.hues": [0], "protocol.samples": 20}
    settings = {"input_size": 4, "device": "cpu", "report": False, **own, **cells}
    line = shlex.split(command_line({"encoder": name, "stage": stage, **settings}))[3:]
    cube = probe(name, stage, tmp_path / "python", **settings)
    assert "already done" in command(*line, f"out={tmp_path / 'python'}").text
    assert command(*line, f"out={tmp_path / 'shell'}").code == 0
    xr.testing.assert_identical(*(open_cube(tmp_path / each / f"{stage}.zarr") for each in ("python", "shell")))
    xr.testing.assert_equal(probe(name, stage, **settings), cube)


def test_a_module_resumes_in_its_study_and_another_needs_another_label(tmp_path):
    settings = SMALL | {"out": tmp_path, "report": False}
    first, again = probe(Toy(), **settings), probe(toy := Toy(), **settings)
    assert (first.identical(again), toy.passes) == (True, 0)
    with pytest.raises(ProbeError, match="new label"):
        probe([Toy(1), "baseline:srgb"], **settings)
    assert open_cube(tmp_path / "thresholds.zarr").encoder.values.tolist() == ["module:Toy", "baseline:srgb"]


def test_a_bare_library_model_is_read_as_its_name_would_be(tmp_path, caplog):
    model = redrawn(timm.create_model("test_resnet"))
    for given in (model, torch.nn.DataParallel(model), torch.compile(model), deepcopy(model).half()):
        if next(given.parameters()).dtype == torch.float16:
            model.load_state_dict(given.state_dict())
        assert_measures(given, timm_features(model))
    assert "from timm: using its own normalisation" in caplog.text
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    vit = redrawn(tf.ViTForImageClassification(tf.ViTConfig(**sizes, image_size=32)))
    with pytest.raises(ProbeError, match="how it normalises images is unknown"):
        probe(vit)
    vit.save_pretrained(tmp_path)
    tf.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=0.2).save_pretrained(tmp_path)
    for kind in (tf.AutoModel, tf.AutoModelForImageClassification):  # the first makes up a pooler
        assert_measures(kind.from_pretrained(tmp_path), lambda x: vit.vit(x).last_hidden_state[:, 0], 0.2)


class Shuffling(torch.nn.Sequential):
    """Draws from every generator and counts its calls, though its output depends on neither."""

    def forward(self, images):
        torch.rand(1), np.random.random(), random.random()
        self.calls.add_(1)
        return super().forward(images)


@pytest.mark.parametrize("kind", ["own", "timm"])
def test_a_training_loop_runs_as_it_would_without_the_probe(kind):
    def train(look):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.Dropout(), torch.nn.Flatten()
        model = Shuffling(*layers) if kind == "own" else timm.create_model("test_resnet", drop_rate=0.5)
        model.register_buffer("calls", torch.zeros(()))
        next(each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)).eval()
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for _ in range(2):
            loss = model(torch.rand(2, 3, 4, 4) * np.random.random() * random.random()).square().mean()
            with torch.autocast("cpu"):
                look(model)
                assert (torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")) == (True, True)
            loss.backward()
            optimizer.step()
        return {name: (each, torch.tensor(each.stride())) for name, each in model.state_dict().items()}

    looked = train(lambda model: (probe(model, **SMALL), embed(model, "#123456", input_size=4)))
    torch.testing.assert_close(looked, train(lambda _: None), rtol=0, atol=0)


def test_embed_takes_colours_and_images_as_people_have_them(tmp_path):
    model = redrawn(timm.create_model("test_resnet"))
    colors = np.array([[255, 0, 51], [12, 200, 77]], dtype=np.uint8)
    patches = colors[:, None, None].repeat(40, axis=1).repeat(50, axis=2)
    with torch.no_grad():
        expected = timm_features(model)(
            (torch.tensor(colors / 127.5 - 1).float()[..., None, None]).repeat(1, 1, 160, 160)
        )
    for place, patch in enumerate(patches):
        Image.fromarray(patch).save(tmp_path / f"{place}.png")
    as_colors = (colors, colors.tolist(), torch.tensor(colors / 255), ["#f03", "#0CC84D"])
    as_images = (
        patches,
        torch.tensor(patches / 255).permute(0, 3, 1, 2),
        list(map(Image.fromarray, patches)),
        tmp_path,
    )
    found = [embed(model, given, device="cpu") for given in (*as_colors, *as_images)]
    for each in found:
        np.testing.assert_allclose(each, expected, rtol=1e-3, atol=1e-3)
    assert [each.dims[0] for each in found] == ["color"] * 4 + ["image"] * 4
    assert (found[0].color.values.tolist(), found[-1].image[0]) == (["#ff0033", "#0cc84d"], str(tmp_path / "0.png"))


@pytest.mark.parametrize("given", [[[255.0, 0, 0]], [], [[0.1, 0.2]], np.zeros((2, 4, 8, 8)), "red", [[np.nan, 0, 0]]])
def test_embed_refuses_what_is_neither(given):
    with pytest.raises(ProbeError):
        embed(Toy(), given, input_size=4)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("wrap", [torch.jit.script, torch.fx.symbolic_trace, torch.nn.DataParallel])
def test_a_users_module_may_be_scripted_traced_or_wrapped(wrap):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 1), torch.nn.Tanh(), torch.nn.Flatten())
    cube = probe(wrap(model), **SMALL)
    np.testing.assert_allclose(cube.distance, probe(model, **SMALL).distance, rtol=1e-2)
    assert cube.parameters == 32
