"""Untrained weights, readouts and metrics, against each library's own output."""

import json

import diffusers
import numpy as np
import open_clip
import pandas as pd
import pytest
import timm
import torch
import transformers as tf
from safetensors.torch import save_file
from scipy import stats
from torch import nn
from toy_encoders import SMALL, Toy

from encoder_probe import ProbeError, probe
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.options import EncoderOptions
from encoder_probe.store.cubes import open_cube

pytestmark = pytest.mark.usefixtures("no_workers")
TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TINY | {"image_size": 32, "patch_size": 16}
CELLS = {"hues": [40], "chromas": [20], "samples": 20, "solver": "exact", "device": "cpu", "input_size": 4}
TRAINED = 0.123


def timm_model(name, **options):
    def save(folder, train):
        model = train(timm.create_model(name, **options))
        timm.models._hub.save_for_hf(model, folder, model_args=options, safe_serialization=True)
        return "timm", model.forward_features

    return save


def hf_model(build, last_layer=lambda model, x: model(x).last_hidden_state):
    def save(folder, train):
        model = train(build())
        model.save_pretrained(folder)
        tf.ViTImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.1, 0.2, 0.3]).save_pretrained(folder)
        return "hf", lambda x: last_layer(model, x)

    return save


def open_clip_model(folder, train):
    config = {
        "embed_dim": 12,
        "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
        "text_cfg": {"context_length": 4, "vocab_size": 10, "width": 16, "heads": 2, "layers": 1},
    }
    stored = {"model_cfg": config, "preprocess_cfg": {"mean": [0.1, 0.2, 0.3]}}
    (folder / "open_clip_config.json").write_text(json.dumps(stored))
    model = train(open_clip.CLIP(**config))
    save_file(model.state_dict(), folder / "open_clip_model.safetensors")

    def tokens(x):
        found = model.visual.forward_intermediates(
            x, 1, normalize_intermediates=True, output_fmt="NLC", output_extra_tokens=True
        )
        return torch.cat([found["image_intermediates_prefix"][0], found["image_intermediates"][0]], dim=1)

    return "open_clip", tokens


def vae(folder, train):
    model = train(diffusers.AutoencoderKL(block_out_channels=(32,), sample_size=16))
    model.save_pretrained(folder)
    return "diffusers", lambda x: model.encode(x).latent_dist.mean


def unshuffled(model, x):
    model.config.mask_ratio = 0.0
    return model(x, noise=torch.arange(4.0).expand(len(x), -1)).last_hidden_state


# Each with the number of tokens before its patches, or None for a feature map.
MODELS = {
    "timm ViT": (timm_model("test_vit"), 1),
    "timm ViT with registers": (timm_model("test_vit", reg_tokens=2), 3),
    "timm ResNet": (timm_model("test_resnet"), None),
    "ViT": (hf_model(lambda: tf.ViTModel(tf.ViTConfig(**VISION), add_pooling_layer=False)), 1),
    "DINOv2 with registers": (hf_model(lambda: tf.Dinov2WithRegistersModel(tf.Dinov2WithRegistersConfig(**VISION))), 5),
    "MAE": (hf_model(lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**VISION)), unshuffled), 1),
    "SigLIP": (
        hf_model(
            lambda: tf.SiglipModel(tf.SiglipConfig(text_config=TINY, vision_config=VISION)),
            lambda model, x: model.vision_model(x).last_hidden_state,
        ),
        0,
    ),
    "open_clip": (open_clip_model, 1),
    "VAE": (vae, None),
}


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def load(name, **settings):
    options = EncoderOptions.parse(settings)
    return loading.load(options.variants_of(registry.parse(name))[0], options).to(torch.device("cpu"))


def marked_as_trained(model):
    for parameter in model.parameters():
        parameter.fill_(TRAINED)
    return model.eval()


@pytest.mark.parametrize("kind", MODELS)
def test_untrained_is_the_same_architecture_and_preprocessing_with_no_trained_number(kind, tmp_path):
    name = f"{MODELS[kind][0](tmp_path, marked_as_trained)[0]}:{tmp_path}"
    trained, state = load(name), torch.get_rng_state()
    first, again, other = (load(name, weights=each) for each in ("untrained", "untrained:0", "untrained:1"))
    assert torch.equal(state, torch.get_rng_state())
    assert first.digest() == again.digest() != other.digest()
    assert not any((parameter == TRAINED).any() for parameter in first.model.parameters())
    assert (first.readout, first.size, first.parameters) == (trained.readout, trained.size, trained.parameters)
    torch.testing.assert_close(first.normalise.state_dict(), trained.normalise.state_dict())


def test_untrained_is_the_librarys_own_initialisation_and_needs_no_download(monkeypatch):
    monkeypatch.setattr("encoder_probe.models.weights.hub.locate", None)
    torch.manual_seed(3)
    expected = timm.create_model("resnet18", zero_init_last=False).state_dict()
    torch.testing.assert_close(load("timm:resnet18.a1_in1k", weights="untrained:3").model.state_dict(), expected)


def test_a_users_module_is_initialised_as_a_copy_or_refused():
    model = marked_as_trained(nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.Flatten()))
    cube = probe(model, weights="untrained", **CELLS)
    assert (cube.encoder.item(), cube.paradigm.item()) == ("module:Sequential@untrained", "untrained")
    assert (model[0].weight == TRAINED).all()
    assert not cube.distance.equals(probe(model, label=cube.encoder.item(), **CELLS).distance)
    with pytest.raises(ProbeError, match="nothing initialises smooth, rough"):
        probe(Toy(), weights="untrained", **CELLS)


@pytest.mark.parametrize("kind", MODELS)
def test_readouts_are_taken_from_the_librarys_last_layer(kind, tmp_path):
    save, leading = MODELS[kind]
    backend, last_layer = save(tmp_path, nn.Module.eval)
    name = f"{backend}:{tmp_path}"
    default = load(name)
    images = torch.rand(2, 3, *default.size)
    features = last_layer(default.normalise(images))
    mean = features.mean(dim=(2, 3)) if leading is None else features[:, leading:].mean(dim=1)
    expected = {"flatten": features.flatten(1), "mean": mean} | ({"cls": features[:, 0]} if leading else {})
    for readout, embeddings in expected.items():
        torch.testing.assert_close(load(name, readout=readout)(images), embeddings, atol=1e-4, rtol=1e-3)
    if not leading:
        with pytest.raises(ProbeError, match="no readout=cls, since it has no class token"):
            load(name, readout="cls")


def test_a_module_that_gives_a_vector_has_no_other_readout():
    with pytest.raises(ProbeError, match=r"no readout=mean: .* gives \(1, 48\)"):
        probe(Toy(), readout="mean", **CELLS)


def test_euclidean_is_the_distance_between_raw_embeddings():
    cell = probe(Toy(), metric="euclidean", **CELLS).squeeze()
    points = Toy()(torch.from_numpy(np.vstack([cell.reference_srgb, cell.srgb]))[..., None, None])
    np.testing.assert_allclose(cell.distance, (points[1:] - points[0]).norm(dim=1), rtol=1e-3)


def test_variants_stand_beside_the_default_and_the_report_gives_the_gain(command, tmp_path):
    name = "python:toy_encoders:feature_map"
    settings = (f"encoder={name},baseline:cielab", *SMALL, "protocol.hues=[0,90,180,270]", f"out={tmp_path}")
    for variant in ("readout=mean", "readout=flatten metric=euclidean", "readout=mean weights=untrained:1"):
        assert command(*settings, *variant.split(), report="untrained" in variant).code == 0
    cube = open_cube(tmp_path / "thresholds.zarr").drop_sel(encoder="baseline:cielab")
    assert cube.encoder.values.tolist() == [f"{name}+mean", f"{name}+flatten+euclidean", f"{name}@untrained:1+mean"]
    assert cube.readout.values.tolist() == ["mean", "flatten", "mean"]
    assert cube.metric.values.tolist() == ["cosine", "euclidean", "cosine"]
    (gain,) = pd.read_csv(tmp_path / "report/tables/scores.csv").dropna(subset="control").itertuples()
    expected = stats.ttest_rel(*cube.iou.mean("chroma").values[[0, 2]])
    test = (gain.gain_low, gain.gain_high, gain.p)
    assert test == pytest.approx((*expected.confidence_interval(), expected.pvalue), abs=1e-5)


@pytest.mark.parametrize("setting", ["weights=random", "weights=untrained:x", "readout=max", "metric=l1"])
def test_an_unknown_variant_is_refused(command, tmp_path, setting):
    outcome = command("encoder=baseline:cielab", setting, f"out={tmp_path}")
    assert (outcome.code, setting.partition("=")[0] in outcome.text) == (2, True)
