"""Each backend against its own library: a small model is saved to a folder, and loaded as a user's would be."""

import json

import diffusers
import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers as tf
from diffusers.image_processor import VaeImageProcessor
from drawn_scenes import draw
from PIL import Image
from safetensors.torch import load_file, save_file

from encoder_probe import ProbeError, probe
from encoder_probe.models.encoders import loading, registry
from encoder_probe.models.encoders.backends import open_clip_backend, timm_backend
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.models.options import EncoderOptions
from encoder_probe.models.weights import hub
from encoder_probe.stimuli.protocol import SCENES
from encoder_probe.stimuli.scenes import fill

COLORS = [(0, 0, 0), (201, 37, 118), (12, 250, 77)]
PATCHES = [Image.new("RGB", (300, 300), color) for color in COLORS]
SRGB = torch.tensor(COLORS) / 255
TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = TINY | {"image_size": 32, "patch_size": 16}
SQUARE, CROP = {"size": {"height": 32, "width": 32}}, {"size": {"shortest_edge": 36}, "crop_size": 32}


@pytest.fixture(autouse=True)
def seeded_and_without_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def load(spec, **settings):
    options = EncoderOptions(**settings)
    return loading.load(options.variants_of(registry.parse(spec))[0], options)


def assert_matches(spec, pixels, embeddings):
    encoder = load(spec)
    ours = Embedder(encoder, torch.device("cpu"), "fp32", 2).embed(SRGB)
    torch.testing.assert_close(encoder.normalise(fill(SRGB, encoder.size)), pixels, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(ours, embeddings, atol=1e-4, rtol=1e-3)
    return encoder


def assert_matches_on_pictures(spec, transform, embed):
    """`transform` is the library's own, less its resizing and cropping."""
    encoder = load(spec)
    pictures = np.random.default_rng(0).integers(0, 256, (3, *encoder.size, 3), dtype=np.uint8)
    expected = embed(transform([Image.fromarray(picture) for picture in pictures]))
    embedder = Embedder(encoder, torch.device("cpu"), "fp32", 2)
    for embedder.on_gpu in (False, True):
        ours = embedder.embed_images(torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255)
        torch.testing.assert_close(ours, expected, atol=1e-4, rtol=1e-3)


def assert_matches_in_scenes(spec, embed, folder):
    """`embed` is the library's own way from N×H×W×3 float sRGB to embeddings."""
    size = load(spec).size
    picture = np.random.default_rng(0).integers(0, 256, (*size, 3), dtype=np.uint8)
    Image.fromarray(picture).save(folder / "picture.png")
    cells = {"hues": [40], "chromas": [20], "samples": 4, "threshold": 3, "solver": "exact", "device": "cpu"}
    for scene in SCENES:
        own = {"image": folder / "picture.png"} if scene == "image" else {}
        cell = probe(spec, scene=scene, precision="fp32", **own, **cells).squeeze()
        points = embed(draw(scene, np.vstack([cell.reference_srgb, cell.srgb]), size, picture)).double()
        np.testing.assert_allclose(cell.distance, 1 - torch.cosine_similarity(points[:1], points[1:]), rtol=0.01)


def channels_first(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2).float()


def timm_on_floats(model):
    normalise = timm.data.create_transform(**timm.data.resolve_model_data_config(model)).transforms[-1]
    return lambda images: model(normalise(channels_first(images)))


def processed(processor, images):
    as_drawn = {"do_resize": False, "do_center_crop": False, "do_rescale": False, "return_tensors": "pt"}
    return processor(list(channels_first(images)), **as_drawn).pixel_values


def timm_pixels(model):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return torch.stack([transform(patch) for patch in PATCHES])


def test_timm_folder(tmp_path):
    model = timm.create_model("test_vit.r160_in1k").eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    model.reset_classifier(0)
    assert_matches(f"timm:{tmp_path}", timm_pixels(model), model(timm_pixels(model)))
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"crop_pct": 1})
    assert_matches_on_pictures(f"timm:{tmp_path}", lambda images: torch.stack(list(map(transform, images))), model)
    assert_matches_in_scenes(f"timm:{tmp_path}", timm_on_floats(model), tmp_path)


def test_timm_keeps_a_contrastive_projection_and_drops_a_classifier():
    for tag, classes, width in (("openai", 512, 512), ("openai_ft_in1k", 1000, 768)):
        model = timm.create_model(f"vit_base_patch32_clip_224.{tag}", depth=1, num_classes=classes).eval()
        assert timm_backend.adapt(model).embed_colors(SRGB).shape == (3, width)


@pytest.mark.parametrize(
    ("name", "projects"),
    [
        ("convnext_large_mlp.clip_laion2b_ft_320", True),
        ("convnext_large_mlp.clip_laion2b_soup_ft_in12k_320", False),
        ("vitamin_small_224.datacomp1b_clip", True),
        ("beit3_base_patch16_224.pt", False),
    ],
)
def test_published_timm_heads(name, projects):
    with torch.device("meta"):
        encoder = timm_backend.load_untrained(registry.parse(f"timm:{name}").name, EncoderOptions())
    assert encoder.readout.startswith("projected") == projects


@pytest.mark.hub
def test_timm_resnet18_from_the_hub(tmp_path):
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    encoder = assert_matches("timm:resnet18.a1_in1k", timm_pixels(model), model(timm_pixels(model)))
    assert len(encoder.revision) == 40
    assert_matches_in_scenes("timm:resnet18.a1_in1k", timm_on_floats(model), tmp_path)


@pytest.mark.hub
@pytest.mark.slow
def test_dinov2_from_the_hub(tmp_path):
    name = "facebook/dinov2-small"
    processor, model = tf.AutoImageProcessor.from_pretrained(name), tf.AutoModel.from_pretrained(name)
    pixels = processor(PATCHES, return_tensors="pt").pixel_values
    assert_matches(f"hf:{name}", pixels, model(pixels).last_hidden_state[:, 0])
    assert_matches_in_scenes(f"hf:{name}", lambda x: model(processed(processor, x)).last_hidden_state[:, 0], tmp_path)


def _image_features(model, pixels):
    return model.get_image_features(pixel_values=pixels).pooler_output


HF_MODELS = {
    "classifier": (
        lambda: tf.ViTForImageClassification(tf.ViTConfig(**VISION)),
        lambda: tf.ViTImageProcessor(**SQUARE),
        lambda model, x: model.vit(x).last_hidden_state[:, 0],
    ),
    "no pooler in the checkpoint": (
        lambda: tf.ViTModel(tf.ViTConfig(**VISION), add_pooling_layer=False),
        lambda: tf.ViTImageProcessor(**SQUARE),
        lambda model, x: model(x).last_hidden_state[:, 0],
    ),
    "masked autoencoder": (
        lambda: tf.ViTMAEModel(tf.ViTMAEConfig(**VISION)),
        lambda: tf.ViTImageProcessor(**SQUARE),
        lambda model, x: (setattr(model.config, "mask_ratio", 0.0), model(x).last_hidden_state[:, 0])[1],
    ),
    "convolutional, with BGR input": (
        lambda: tf.ResNetModel(tf.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1])),
        lambda: tf.MobileViTImageProcessor(**CROP),
        lambda model, x: model(x).last_hidden_state.mean(dim=(2, 3)),
    ),
    "clip": (
        lambda: tf.CLIPModel(tf.CLIPConfig(text_config=TINY, vision_config=VISION, projection_dim=12)),
        lambda: tf.CLIPImageProcessor(**CROP),
        lambda model, x: model.visual_projection(model.vision_model(x).pooler_output),
    ),
    "clip tower": (
        lambda: tf.CLIPVisionModelWithProjection(tf.CLIPVisionConfig(**VISION, projection_dim=12)),
        lambda: tf.CLIPImageProcessor(**CROP),
        lambda model, x: model(x).image_embeds,
    ),
    "siglip": (
        lambda: tf.SiglipModel(tf.SiglipConfig(text_config=TINY, vision_config=VISION)),
        lambda: tf.SiglipImageProcessor(**SQUARE),
        _image_features,
    ),
}


def save_hf(kind, folder):
    model, processor = HF_MODELS[kind][0]().eval(), HF_MODELS[kind][1]()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


@pytest.mark.parametrize("kind", HF_MODELS)
def test_transformers_folder(kind, tmp_path):
    model, processor = save_hf(kind, tmp_path)
    pixels = processor(PATCHES, return_tensors="pt").pixel_values
    assert_matches(f"hf:{tmp_path}", pixels, HF_MODELS[kind][2](model, pixels))
    assert_matches_on_pictures(
        f"hf:{tmp_path}",
        lambda images: processor(images, do_resize=False, return_tensors="pt").pixel_values,
        lambda pixels: HF_MODELS[kind][2](model, pixels),
    )
    assert_matches_in_scenes(f"hf:{tmp_path}", lambda x: HF_MODELS[kind][2](model, processed(processor, x)), tmp_path)


def drop_weight(path, part):
    weights = load_file(path)
    del weights[next(key for key in weights if part in key)]
    save_file(weights, path, {"format": "pt"})


def test_a_checkpoint_with_a_layer_missing_is_refused(tmp_path):
    save_hf("clip", tmp_path)
    drop_weight(tmp_path / "model.safetensors", "visual_projection")
    with pytest.raises(ProbeError, match="would be random"):
        load(f"hf:{tmp_path}")


def test_remote_code_runs_only_when_asked_for(tmp_path):
    save_hf("convolutional, with BGR input", tmp_path)
    (tmp_path / "own.py").write_text(
        f"import transformers as tf\nopen({str(tmp_path / 'ran')!r}, 'w').close()\n"
        "class Config(tf.ResNetConfig):\n    model_type = 'own'\n"
        "class Model(tf.ResNetModel):\n    config_class = Config\n"
    )
    config = json.loads((tmp_path / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ProbeError, match="trust_remote_code=true"):
        load(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()
    assert type(load(f"hf:{tmp_path}", trust_remote_code=True).model).__name__ == "Model"


OPEN_CLIP = {
    "embed_dim": 12,
    "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16},
    "text_cfg": {"context_length": 4, "vocab_size": 10, "width": 16, "heads": 2, "layers": 1},
}


@pytest.mark.parametrize("by_tag", [False, True])
def test_open_clip(by_tag, tmp_path, monkeypatch):
    normalisation = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.6, 0.7]}
    (tmp_path / "open_clip_config.json").write_text(
        json.dumps({"model_cfg": OPEN_CLIP, "preprocess_cfg": normalisation})
    )
    save_file(open_clip.CLIP(**OPEN_CLIP).state_dict(), tmp_path / "open_clip_model.safetensors")
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path}")
    if by_tag:
        monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, "Tiny", OPEN_CLIP)
        monkeypatch.setitem(open_clip.pretrained._PRETRAINED, "Tiny", {"tag": {"hf_hub": "lab/tiny/", **normalisation}})
        monkeypatch.setattr(hub, "_from_hub", lambda repo, *_: {"lab/tiny": tmp_path}[repo])
    pixels = torch.stack([transform(patch) for patch in PATCHES])
    assert_matches(
        "open_clip:Tiny/tag" if by_tag else f"open_clip:{tmp_path}", pixels, model.eval().encode_image(pixels)
    )
    if not by_tag:
        assert_matches_on_pictures(
            f"open_clip:{tmp_path}", lambda images: torch.stack(list(map(transform, images))), model.encode_image
        )
        normalise = transform.transforms[-1]
        assert_matches_in_scenes(
            f"open_clip:{tmp_path}", lambda x: model.encode_image(normalise(channels_first(x))), tmp_path
        )


def test_open_clip_refuses_the_wrong_activation():
    with pytest.raises(ProbeError, match="Use open_clip:ViT-B-32-quickgelu/openai"):
        open_clip_backend.locate("ViT-B-32/openai")


@pytest.mark.parametrize("place", ["", "vae"])
def test_diffusers_gives_the_latent_mean(place, tmp_path):
    vae = diffusers.AutoencoderKL(block_out_channels=(32,), sample_size=16).eval()
    vae.save_pretrained(tmp_path / place)
    pixels = VaeImageProcessor().preprocess(PATCHES, 16, 16)
    assert_matches(f"diffusers:{tmp_path}", pixels, vae.encode(pixels).latent_dist.mode().flatten(1))
    assert_matches_on_pictures(
        f"diffusers:{tmp_path}", VaeImageProcessor().preprocess, lambda x: vae.encode(x).latent_dist.mode().flatten(1)
    )
    assert_matches_in_scenes(
        f"diffusers:{tmp_path}",
        lambda x: vae.encode(VaeImageProcessor().preprocess(x).float()).latent_dist.mode().flatten(1),
        tmp_path,
    )
    drop_weight(tmp_path / place / "diffusion_pytorch_model.safetensors", "encoder.conv_in")
    with pytest.raises(ProbeError, match="would be random"):
        load(f"diffusers:{tmp_path}")


def test_a_factory_is_shown_plain_srgb():
    pixels = torch.from_numpy(np.stack([np.asarray(patch.resize((224, 224))) for patch in PATCHES])).permute(0, 3, 1, 2)
    assert_matches("python:torch.nn:Flatten", pixels / 255, pixels.flatten(1) / 255)


def test_an_image_of_another_size_is_refused():
    with pytest.raises(ProbeError, match=r"\(3, 8, 8\), not \(3, 9, 8\)"):
        load("python:torch.nn:Flatten", input_size=8)(torch.zeros(1, 3, 9, 8))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("timm:resnet18.a1_inlk", "Did you mean resnet18.a1_in1k"),
        ("open_clip:ViT-B-32/laion2b_s34b", "ViT-B-32/laion2b_s34b_b79k"),
        ("hf:./no/such/folder", "no folder"),
        ("python:no_such_module:make", "Cannot import no_such_module"),
        ("python:toy_encoders:smoth", "Did you mean smooth"),
        ("python:builtins:dict", "must be a torch.nn.Module"),
    ],
)
def test_wrong_names_are_explained(spec, message):
    with pytest.raises(ProbeError, match=message):
        load(spec)
