import colour
import numpy as np
import open_clip
import pandas as pd
import peft
import pytest
import torch
import transformers as tf
import xarray as xr
from PIL import Image
from safetensors.torch import save_file
from tiny_clips import LENGTH, save_tiny_clip, save_tiny_open_clip
from tiny_vlm import character_tokenizer

from encoder_probe import ProbeError, probe
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.store.cubes import open_cube

COLORS = {"dark red": (120, 10, 20), "red": (230, 0, 0), "Sky blue": (117, 187, 253), "teal": (2, 147, 134)}
SRGB = np.array(list(COLORS.values())) / 255
TERMS = ["red", "blue", "Green"]
TEMPLATES = ["{}", "a {} thing"]


@pytest.fixture
def few(tmp_path):
    pd.DataFrame(COLORS, ["r", "g", "b"]).T.to_csv(tmp_path / "colors.csv", index_label="name")
    return {"stage": "words", "colors": tmp_path / "colors.csv", "terms": TERMS, "templates": TEMPLATES}


def prompts(words):
    return [template.format(word) for template in TEMPLATES for word in words]


def cosines(images, texts):
    """Template × colour × word."""
    found = torch.nn.functional.cosine_similarity(images[:, None], texts, dim=-1).detach().numpy()
    return found.reshape(len(images), len(TEMPLATES), -1).swapaxes(0, 1)


@pytest.mark.parametrize("kind", ["Siglip", "CLIP"])
def test_a_transformers_model_is_given_the_tokens_that_it_was_trained_on(tmp_path, few, kind):
    model, tokenizer = save_tiny_clip(tmp_path / "model", kind)
    pixels = torch.tensor(2 * SRGB - 1).float()[..., None, None].expand(-1, -1, 32, 32)

    def own(words):
        texts = [each.lower() if kind == "Siglip" else each for each in prompts(words)]
        tokens = tokenizer(texts, padding="max_length", max_length=LENGTH, return_tensors="pt")
        output = model(input_ids=tokens.input_ids, pixel_values=pixels)
        return cosines(output.image_embeds, output.text_embeds)

    cube = probe(f"hf:{tmp_path}/model", **few).squeeze("encoder")
    np.testing.assert_allclose(cube.similarity, own(TERMS), atol=1e-5)
    chosen = own(TERMS).argmax(axis=2)
    assert cube.accuracy.values == pytest.approx(((chosen[:, :2] == 0).mean(axis=1) + (chosen[:, 2] == 1)) / 2)
    lab = colour.XYZ_to_Lab(colour.sRGB_to_XYZ(SRGB))
    np.testing.assert_allclose(cube.name_error, colour.delta_E(lab, lab[own(COLORS).argmax(axis=1)]), atol=0.02)
    np.testing.assert_allclose(cube.name_chance, colour.delta_E(lab[:, None], lab).mean(axis=1), atol=0.02)


def test_an_open_clip_model_and_its_checkpoint_equal_open_clips_own_results(tmp_path, few):
    save_tiny_open_clip(tmp_path)
    model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{tmp_path}")
    pixels = torch.stack([transform(Image.new("RGB", (64, 64), each)) for each in COLORS.values()])
    tokens = open_clip.get_tokenizer(f"local-dir:{tmp_path}")(prompts(TERMS))
    expected = [cosines(model.eval().encode_image(pixels), model.encode_text(tokens))]
    torch.nn.init.normal_(model.text_projection)  # the image tower stays, as when it is locked
    expected.append(cosines(model.encode_image(pixels), model.encode_text(tokens)))
    (run := tmp_path / "run").mkdir()
    torch.save({"state_dict": {f"module.{key}": each for key, each in model.state_dict().items()}}, run / "epoch_1.pt")
    cube = probe(f"open_clip:{tmp_path}", weights=["pretrained", str(run / "epoch_1.pt"), "untrained"], **few)
    np.testing.assert_allclose(cube.similarity.where(cube.paradigm != "untrained", drop=True), expected, atol=1e-5)
    assert cube.encoder.size == 3


def test_a_checkpoint_needs_its_text_tower_and_may_serve_other_stages_too(tmp_path, few):
    save_tiny_clip(tmp_path / "model")
    state = save_tiny_clip(tmp_path / "tuned", seed=1)[0].state_dict()
    save_file(state, whole := tmp_path / "whole.safetensors")
    save_file({key: each for key, each in state.items() if "text_model" not in key}, tmp_path / "half.safetensors")
    stored = {"weights": str(whole), "out": tmp_path / "out", "report": False}
    probe(f"hf:{tmp_path}/model", hues=[0], chromas=[5], samples=4, **stored)
    cube = probe(f"hf:{tmp_path}/model", **few, **stored)
    np.testing.assert_allclose(cube.similarity[-1], probe(f"hf:{tmp_path}/tuned", **few).similarity[0], atol=1e-6)
    with pytest.raises(ProbeError, match="text_model"):
        probe(f"hf:{tmp_path}/model", weights=str(tmp_path / "half.safetensors"), **few)


def test_each_colour_and_prompt_is_embedded_once_across_an_interruption(tmp_path, monkeypatch):
    save_tiny_clip(tmp_path / "model")
    settings = {"stage": "words", "templates": TEMPLATES, "scene": "disc", "batch_size": 64, "report": False}
    calm = probe(f"hf:{tmp_path}/model", **settings)
    seen = {"embed_finite": [], "text_points": []}

    def counting(name, stop_at, method):
        def count(embedder, batch):
            seen[name].append([] if len(seen[name]) == stop_at else list(map(repr, batch)))
            if not seen[name][-1]:
                raise KeyboardInterrupt
            return method(embedder, batch)

        return count

    for name, stop_at in (("embed_finite", 1), ("text_points", 5)):
        monkeypatch.setattr(Embedder, name, counting(name, stop_at, getattr(Embedder, name)))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            probe(f"hf:{tmp_path}/model", out=tmp_path / "out", **settings)
    xr.testing.assert_allclose(probe(f"hf:{tmp_path}/model", out=tmp_path / "out", **settings), calm)
    assert [sum(map(len, each)) for each in seen.values()] == [949, 2 * 949]


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("timm:resnet18.a1_in1k", {}, "no text tower"),
        ("python:toy_encoders:smooth", {}, "no text tower"),
        (None, {"terms": ["红", "蓝"]}, "alike"),
        (None, {"templates": ["very " * 20 + "{}"]}, "longer than the 48 tokens"),
        (None, {"templates": ["red"]}, "needs one {}"),
        (None, {"readout": "mean"}, "does not use readout"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(tmp_path, few, model, settings, message):
    save_tiny_clip(tmp_path / "model")
    with pytest.raises(ProbeError, match=message):
        probe(model or f"hf:{tmp_path}/model", **few | settings)


def test_the_report_has_the_yardsticks_and_the_vlms_beside_the_text_towers(command, no_workers, tmp_path, browse):
    save_tiny_clip(tmp_path / "model")
    out = f"out={tmp_path}/out"
    assert command("stage=naming", "vlm=baseline:oracle", "limit=11", out).code == 0
    models = (f"encoder=hf:{tmp_path}/model,baseline:cielab", "weights=pretrained,untrained")
    assert command("stage=words", *models, 'naming.templates=["{}","a {} thing"]', out, report=True).code == 0
    cube = open_cube(tmp_path / "out/words.zarr")
    assert cube.similarity.dims == ("encoder", "template", "color", "term")
    assert cube.accuracy.sel(encoder="baseline:cielab").min() > 0.6
    page = browse(tmp_path / "out", "words").inner_text("body")
    for told in (
        "nearest prototype",
        "gain over the model's control",
        "Beside the VLMs",
        "baseline:oracle",
        "From a word to a",
    ):
        assert told in page


# Cosine similarities of a word and a flat 8-bit sRGB patch, in open_clip's port of SigLIP B/16. They are every 21st of
# the 500 (five patches for each of 100 words) that github.com/Jorgvt/HuesAndCues publishes.
SIGLIP_SIMILARITIES = [
    ("SALMON", 223, 134, 112, 0.038584),
    ("FOX", 200, 104, 46, 0.009435),
    ("TIGER", 218, 131, 42, 0.009374),
    ("TOAD", 203, 205, 152, 0.002011),
    ("PUMPKIN", 202, 115, 45, 0.043229),
    ("EGGPLANT", 106, 67, 121, 0.062195),
    ("EGG", 226, 213, 114, 0.027667),
    ("PEARL", 209, 200, 158, 0.031216),
    ("RUBY", 201, 57, 74, 0.052802),
    ("AMBER", 230, 162, 42, 0.043930),
    ("MALLOW", 175, 195, 138, 0.031556),
    ("CARNATION", 205, 110, 140, 0.054489),
    ("HURRICANE", 146, 185, 193, 0.010890),
    ("SEA", 112, 177, 179, 0.027366),
    ("SUNRISE", 230, 162, 42, -0.009368),
    ("SUNSET", 235, 169, 52, -0.009293),
    ("PEACE", 147, 183, 68, -0.004428),
    ("LONELINESS", 211, 207, 48, -0.021544),
    ("SUMMER", 208, 206, 51, 0.004694),
    ("HOPE", 211, 207, 48, -0.020170),
    ("PIKACHU", 239, 213, 61, 0.013582),
    ("SMURF", 81, 147, 175, 0.009872),
    ("SIMPSON", 239, 213, 61, 0.021171),
    ("PETER PAN", 81, 153, 73, -0.011303),
]


@pytest.mark.hub
def test_siglip_gives_the_published_similarities(tmp_path):
    published = pd.DataFrame(SIGLIP_SIMILARITIES, columns=["word", "R", "G", "B", "similarity"])
    published[["R", "G", "B"]].to_csv(tmp_path / "colors.csv", index=False)
    words = list(dict.fromkeys(published.word))
    settings = {"colors": tmp_path / "colors.csv", "terms": words, "templates": ["{}"]}
    found = probe("hf:google/siglip-base-patch16-224", stage="words", **settings).similarity.values[0, 0]
    colors = published.groupby(["R", "G", "B"], sort=False).ngroup()  # rows of one colour are pooled
    assert found[colors, published.word.map(words.index)] == pytest.approx(published.similarity, abs=0.002)


PIXELS = torch.tensor(2 * SRGB - 1).float()[..., None, None].expand(-1, -1, 32, 32)


def test_an_adapter_changes_both_towers(tmp_path, few):
    model, tokenizer = save_tiny_clip(tmp_path / "model", "CLIP")
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    adapted.save_pretrained(tmp_path / "adapter")
    output = adapted(**tokenizer(prompts(TERMS), padding=True, return_tensors="pt"), pixel_values=PIXELS)
    cube = probe(f"hf:{tmp_path}/model", weights=tmp_path / "adapter", **few)
    np.testing.assert_allclose(cube.similarity[0], cosines(output.image_embeds, output.text_embeds), atol=1e-5)


def test_blips_retrieval_model_gives_its_contrastive_scores(tmp_path, few):
    torch.manual_seed(0)
    tokenizer = character_tokenizer()
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = small | {"vocab_size": len(tokenizer), "encoder_hidden_size": 32, "initializer_range": 0.3}
    vision = small | {"image_size": 32, "patch_size": 16, "initializer_range": 0.3}
    model = tf.BlipForImageTextRetrieval(tf.BlipConfig(text_config=text, vision_config=vision)).eval()
    for part in (model, tokenizer, tf.SiglipImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained(tmp_path / "model")
    tokens = tokenizer(prompts(TERMS), padding=True, return_tensors="pt")
    scores = model(tokens.input_ids, PIXELS, use_itm_head=False, attention_mask=tokens.attention_mask).itm_score
    cube = probe(f"hf:{tmp_path}/model", **few)
    np.testing.assert_allclose(cube.similarity[0], scores.detach().view(4, 2, 3).swapaxes(0, 1), atol=1e-5)


def test_open_clip_does_not_cut_a_prompt_short(tmp_path, few):
    save_tiny_open_clip(tmp_path)
    with pytest.raises(ProbeError, match="longer than the 16 tokens"):
        probe(f"open_clip:{tmp_path}", **few | {"templates": ["a {} thing" + " that is long" * 5]})


class Channels(torch.nn.Module):
    def forward(self, images):
        return images.mean(dim=(2, 3))

    def encode_text(self, texts):
        return torch.tensor([[0.1 + (word in text.lower()) for word in ("red", "green", "blue")] for text in texts])


def test_a_users_module_brings_its_own_text_tower(few):
    expected = cosines(torch.tensor(SRGB).float(), Channels().encode_text(prompts(TERMS)))
    np.testing.assert_allclose(probe(Channels(), input_size=4, **few).similarity[0], expected, atol=1e-5)
