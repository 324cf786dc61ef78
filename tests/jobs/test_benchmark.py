"""The benchmark's contenders and arithmetic. Nothing here asserts a speed."""

import sys

import numpy as np
import pytest
import timm
import torch
import transformers as tf
from torch._subclasses.fake_tensor import FakeTensorMode

from encoder_probe import probe
from encoder_probe.stimuli.protocol import Protocol
from jobs import benchmark
from jobs.speed import comparison, contenders, passes, plain_loop, precision, projection, scenes
from jobs.speed.timings import Timer, Timing, spread_cells, weights_of

SMALL = {"hues": [40, 200], "chromas": [20], "samples": 40, "threshold": 5}
TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TINY | {"image_size": 32, "patch_size": 16}
HF_MODELS = {
    "vit": lambda: tf.ViTForImageClassification(tf.ViTConfig(**VISION)),
    "dinov2": lambda: tf.Dinov2Model(tf.Dinov2Config(**VISION)),
    "siglip": lambda: tf.SiglipModel(tf.SiglipConfig(text_config=TINY, vision_config=VISION)),
}


def saved(kind, folder):
    torch.manual_seed(0)
    if kind == "timm":
        timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
        return f"timm:{folder}"
    HF_MODELS[kind]().save_pretrained(folder)
    tf.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return f"hf:{folder}"


@pytest.mark.parametrize("kind", ["timm", *HF_MODELS])
def test_the_plain_loop_measures_what_we_do_at_8_bits(tmp_path, kind):
    spec = saved(kind, tmp_path)
    cell = probe(spec, solver="exact", bits=8, device="cpu", **SMALL).isel(encoder=0, chroma=0, hue=1)
    model = plain_loop.load(weights_of(spec) | {"precision": "fp32", "device": "cpu"})
    theirs = plain_loop.distances(model, np.vstack([cell.reference_srgb, cell.srgb]))
    assert np.median(theirs) > 1e-5
    np.testing.assert_allclose(theirs, cell.distance, rtol=1e-3, atol=5e-7)


def test_a_timing_runs_in_its_own_process_and_resumes(tmp_path, capsys):
    spec, timer = saved("timm", tmp_path / "model"), Timer(tmp_path, "cpu", threads=1, resume=True)
    timing, again = (timer.run(spec, "adaptive", "fp32", Protocol(scene="disc", **SMALL), 2) for _ in range(2))
    cube = probe(spec, device="cpu", solver="adaptive", scene="disc", **SMALL)
    np.testing.assert_allclose(timing.iou, cube.iou.values.ravel())
    assert timing.passes == cube.forward_passes.sum() + 24  # with the checks of the model
    assert timing.seconds == again.seconds
    assert capsys.readouterr().err.count("2 of 2 cells") == 1


@pytest.mark.parametrize("kind", ["timm", "dinov2"])
@pytest.mark.parametrize("scene", ["disc", "texture"])
def test_the_plain_loop_in_a_scene_gives_our_exact_distances(tmp_path, kind, scene):
    spec, request = saved(kind, tmp_path), {"precision": "fp32", "device": "cpu"}
    cell = probe(spec, solver="exact", scene=scene, device="cpu", **SMALL).isel(encoder=0, chroma=0, hue=1)
    run = contenders.plain_in_scene(weights_of(spec) | request | {"protocol": SMALL | {"scene": scene}})
    theirs = run(np.vstack([cell.reference_srgb, cell.srgb])[None])["distance"][0]
    np.testing.assert_allclose(theirs, cell.distance, rtol=1e-2)


def test_the_scenes_targets_are_the_worst_encoders():
    class Scripted:
        def run(self, spec, kind, precision, protocol, count):
            seconds, iou = (float(spec), 0.52) if kind == "adaptive" else (30, 0.5)
            return Timing([0], seconds, 1, 0, 0, 0, np.array([iou]), "", draw_seconds=0.04)

    targets = scenes.run(Scripted(), {"a": "1", "b": "3"}, scenes.UNTUNED, 1)
    assert [each.figure for each in targets] == pytest.approx([10, 0.02, 4] * 2)
    assert [each.met for each in targets] == [False, False, True] * 2


class Scripted:
    """A timer whose timings are worked out on paper."""

    device = "cpu"

    def run(self, spec, kind, precision, protocol, count):
        cells = spread_cells(protocol.cells, count)
        per_cell = {"plain loop": 100, "exact": 50, "adaptive": {"a": 2.5, "b": 10}[spec]}.get(kind, 40)
        per_cell /= 2 if precision == "fp16" else 1
        scores = np.array(cells) / 100 + 0.02 * (kind == "adaptive") * (np.array(cells) == spread_cells(72, 1)[0])
        return Timing(cells, per_cell * len(cells), 0, 0, 0, 0, None if "bare" in kind else scores, "")


def test_targets_follow_from_the_timings():
    targets = comparison.run(Scripted(), {"a": "a", "b": "b"}, Protocol(), 1, {"a": 4, "b": 72})
    assert [target.figure for target in targets] == pytest.approx([20, 10, 0.02, 0.005, 0.8, 0.8])
    assert [target.met for target in targets] == [False, True, False, False, False, False]


def test_a_gpu_gets_the_target_of_half_precision():
    name, timer = "hf:google/vit-base-patch16-224", Scripted()
    timer.device = "cuda"
    (gain,) = precision.speeds(timer, {name: "a"}, Protocol(), {name: 8})
    assert (gain.figure, gain.bound, gain.met) == (2, 3, False)


def test_launches_and_bytes_on_paper():
    from jobs.speed import kernels

    def forward(x):
        return (x.t() + 1).relu()

    with FakeTensorMode() as mode:
        x = torch.rand(10, 25)
        assert (kernels.eager(forward, x), kernels.compiled(forward, x, mode)) == ((2, 4000), (1, 2000))


def test_the_errors_of_half_precision_are_tabulated(tmp_path, capsys):
    (error,) = precision.errors(torch.device("cpu"), {"tiny": saved("vit", tmp_path)}, Protocol())
    assert 0 < error.figure < 0.5
    assert "| encoder | fp16_plain | fp16 | bf16 |" in capsys.readouterr().out


def test_few_cells_are_among_more_and_cover_every_chroma():
    assert spread_cells(72, 100) == list(range(72))
    assert set(spread_cells(72, 2)) < set(spread_cells(72, 4)) < set(spread_cells(72, 8))
    assert {cell // 18 for cell in spread_cells(72, 4)} == {0, 1, 2, 3}


def test_the_projection_gives_no_total_where_a_model_fails(capsys):
    (failures,) = projection.run(torch.device("cpu"), ["timm:test_resnet.r160_in1k", "timm:no_such_model"])
    assert (failures.figure, failures.met) == (1, False)
    assert "| fp16 | nan |" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--exact-cells 8 8", "one for each of the 5 encoders"),
        ("--exact-cells 1", "at least --slow-cells"),
        ("--threads 0", "not a whole number above 0"),
        ("--encoders baseline:srgb", "timm: and hf: encoders only"),
    ],
)
def test_bad_arguments_are_named(monkeypatch, capsys, arguments, message):
    monkeypatch.setattr(sys, "argv", ["benchmark", *arguments.split()])
    with pytest.raises(SystemExit, match="2"):
        benchmark.main()
    assert message in capsys.readouterr().err


def test_a_pass_is_compared_with_the_plain_models(monkeypatch):
    monkeypatch.setattr(passes, "_SECONDS", 0)
    found = passes._compare("timm:test_resnet", torch.device("cpu"))
    assert (found.has_flat_maps, found.jump, found.error < 1e-4) == (True, "", True)
