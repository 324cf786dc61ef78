"""Folders as people have them, each against its own library's forward pass."""

import json
import shutil
import sys
from pathlib import Path

import diffusers
import open_clip
import peft
import pytest
import timm
import torch
import transformers as tf
from own_models import CELL, assert_measures, redrawn, timm_features
from safetensors.torch import load_file, save_file

from encoder_probe import ProbeError, probe
from encoder_probe.models.weights import hub

TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
VISION, TEXT = (
    TINY | {"image_size": 32, "patch_size": 8},
    TINY | {"vocab_size": 8, "num_key_value_heads": 2, "pad_token_id": 0},
)
SQUARE = {"size": {"height": 32, "width": 32}}
HALF = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(model, folder="model", processor=None, **options):
    model.save_pretrained(folder, **options)
    (processor or tf.ViTImageProcessor(**SQUARE)).save_pretrained(folder)
    return model


def vit():
    return redrawn(tf.ViTModel(tf.ViTConfig(**VISION)))


def llava(kind=tf.LlavaForConditionalGeneration):
    return kind(kind.config_class(vision_config=tf.CLIPVisionConfig(**VISION), text_config=tf.LlamaConfig(**TEXT)))


VLMS = {
    "LLaVA": (llava, lambda: tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32, **HALF), "vision_tower"),
    "LLaVA-NeXT": (
        lambda: llava(tf.LlavaNextForConditionalGeneration),
        lambda: tf.LlavaNextImageProcessor(
            size={"shortest_edge": 32}, crop_size=32, image_grid_pinpoints=[[32, 64]], **HALF
        ),
        "vision_tower",
    ),
    "SmolVLM": (
        lambda: tf.Idefics3ForConditionalGeneration(
            tf.Idefics3Config(vision_config=VISION, text_config=TEXT, pad_token_id=0)
        ),
        lambda: tf.Idefics3ImageProcessor(size={"longest_edge": 64}, max_image_size={"longest_edge": 32}, **HALF),
        "vision_model",
    ),
    "Mistral 3": (
        lambda: tf.Mistral3ForConditionalGeneration(
            tf.Mistral3Config(
                vision_config=VISION | {"model_type": "pixtral"}, text_config=TEXT | {"model_type": "mistral"}
            )
        ),
        lambda: tf.PixtralImageProcessor(size={"longest_edge": 32}, patch_size=8, **HALF),
        "vision_tower",
    ),
    "Gemma 3": (
        lambda: tf.Gemma3ForConditionalGeneration(
            tf.Gemma3Config(vision_config=VISION | {"vision_use_head": False}, text_config=TEXT, mm_tokens_per_image=4)
        ),
        lambda: tf.Gemma3ImageProcessor(**SQUARE, **HALF),
        "vision_tower",
    ),
}


@pytest.mark.parametrize("kind", VLMS)
def test_a_vlm_is_probed_through_its_tower(kind):
    build, processor, place = VLMS[kind]
    tower = getattr(saved(redrawn(build()), processor=processor()).model, place)
    cube = assert_measures(
        "hf:model", lambda x: torch.cat([tower(one[None]).last_hidden_state.mean(dim=1) for one in x])
    )
    assert cube.parameters <= tower.num_parameters()
    assert probe("hf:model", weights="untrained", **CELL).readout.item() == cube.readout.item()


def test_a_tower_that_takes_patches_gets_what_its_processor_would_give():
    vision = {"depth": 2, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
    rope = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}}
    config = tf.Qwen2_5_VLConfig(vision_config=vision | {"fullatt_block_indexes": [1]}, text_config=TEXT | rope)
    model = saved(redrawn(tf.Qwen2_5_VLForConditionalGeneration(config)), processor=tf.Qwen2VLImageProcessor(**HALF))

    def forward(pixels):
        raw = {"do_rescale": False, "do_normalize": False, "do_resize": False, "return_tensors": "pt"}
        inputs = (tf.Qwen2VLImageProcessor()(images=[each], **raw) for each in pixels)
        return torch.stack(
            [model.model.visual(x.pixel_values, x.image_grid_thw).last_hidden_state.mean(dim=0) for x in inputs]
        )

    assert_measures("hf:model", forward, samples=2)


def test_segment_anything():
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_dim": 32, "output_channels": 32}
    config = tf.SamConfig(
        vision_config=vision | {"image_size": 64, "window_size": 2, "global_attn_indexes": [], "num_pos_feats": 16},
        prompt_encoder_config={"hidden_size": 32, "image_size": 64},
        mask_decoder_config={"hidden_size": 32, "mlp_dim": 32, "num_attention_heads": 2, "iou_head_hidden_dim": 32},
    )
    processor = tf.SamImageProcessor(size={"longest_edge": 64}, pad_size={"height": 64, "width": 64}, **HALF)
    model = saved(redrawn(tf.SamModel(config)), processor=processor)
    assert_measures("hf:model", lambda x: model.get_image_embeddings(x).mean(dim=(2, 3)))


def with_lora(model, targets=("q_proj", "v_proj"), **options):
    wrapped = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=list(targets), **options))
    for name, weight in wrapped.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.5, generator=torch.Generator().manual_seed(0))
    return wrapped.eval()


@pytest.mark.parametrize(
    "options", [{}, {"use_dora": True}, {"alpha_pattern": {"v_proj": 64}, "rank_pattern": {"q_proj": 2}}]
)
def test_an_adapter_is_applied_alone_beside_its_base_and_as_weights(options):
    saved(vit(), "base")
    tuned = with_lora(tf.ViTModel.from_pretrained("base"), **options)
    shutil.copytree("base", "beside")
    for folder in ("alone", "beside"):
        tuned.save_pretrained(folder)
    for name, weights in (("hf:alone", None), ("hf:beside", None), ("hf:base", "alone")):
        assert_measures(name, lambda x: tuned(x).pooler_output, weights=weights)
    assert_measures(tuned, lambda x: tuned(x).pooler_output)


def test_an_adapter_that_was_trained_under_a_head_and_older_names_is_applied():
    base = saved(vit(), "base")
    tuned = with_lora(tf.ViTForImageClassification.from_pretrained("base"), modules_to_save=["classifier"])
    tuned.save_pretrained("adapter")
    tensors = load_file("adapter/adapter_model.safetensors")
    for new, old in ((".layers.", ".encoder.layer."), ("q_proj", "attention.query"), ("v_proj", "attention.value")):
        tensors = {key.replace(new, old): value for key, value in tensors.items()}
    save_file(tensors, "adapter/adapter_model.safetensors")
    assert_measures("hf:adapter", lambda x: base.pooler(tuned.base_model.model.vit(x).last_hidden_state))


def test_a_vlms_adapter_reaches_its_tower(caplog):
    build, processor, _ = VLMS["LLaVA"]
    saved(redrawn(build()), "base", processor())
    (tuned := with_lora(tf.LlavaForConditionalGeneration.from_pretrained("base"))).save_pretrained("adapter")
    assert_measures("hf:adapter", lambda x: tuned.base_model.model.model.vision_tower(x).last_hidden_state.mean(dim=1))
    with_lora(tf.LlavaForConditionalGeneration.from_pretrained("base"), ["o_proj"]).save_pretrained("language")
    probe("hf:language", **CELL)
    assert "changes nothing in the image encoder" in caplog.text


def saved_open_clip():
    text = {"context_length": 4, "vocab_size": 10, "width": 64, "heads": 2, "layers": 1}
    config = {"embed_dim": 12, "vision_cfg": {"image_size": 32, "layers": 1, "width": 64, "patch_size": 16}}
    model = redrawn(open_clip.CLIP(**config, text_cfg=text))
    Path("model").mkdir()
    Path("model/open_clip_config.json").write_text(json.dumps({"model_cfg": config | {"text_cfg": text}}))
    save_file(model.state_dict(), "model/open_clip_model.safetensors")
    return model


@pytest.mark.parametrize("part", ["", "visual"])
def test_an_open_clip_adapter_is_applied_whether_of_the_whole_model_or_its_tower(part):
    model = saved_open_clip()
    with_lora(model.get_submodule(part), ["c_fc"]).save_pretrained("adapter")
    normalisation = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
    assert_measures("open_clip:model", model.encode_image, *normalisation, weights="adapter")


def test_a_timm_models_adapter_is_applied():
    timm.models.save_for_hf(model := redrawn(timm.create_model("test_vit")), "model", safe_serialization=True)
    with_lora(model, ["qkv"]).save_pretrained("model")
    assert_measures("timm:model", timm_features(model))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x | {"base_model.model.embeddings.head.weight": torch.ones(4, 32)}, "embeddings.head.weight, for"),
        (lambda x: {key.replace("q_proj", "elsewhere"): value for key, value in x.items()}, "changes .*elsewhere"),
        (
            lambda x: {key: value for key, value in x.items() if "1.attention.v_proj.lora_B" not in key},
            "lacks .*lora_B",
        ),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(change, message):
    with_lora(saved(vit())).save_pretrained("model")
    save_file(change(load_file("model/adapter_model.safetensors")), "model/adapter_model.safetensors")
    with pytest.raises(ProbeError, match=message):
        probe("hf:model", **CELL)


def test_an_adapter_is_never_dropped_for_want_of_peft(monkeypatch):
    with_lora(saved(vit())).save_pretrained("model")
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ProbeError, match="adapter, which needs peft"):
        probe("hf:model", **CELL)


@pytest.mark.parametrize(
    ("width", "has_bias", "has_labels"), [(384, False, False), (512, True, False), (256, False, True)]
)
def test_a_clip_towers_projection_is_told_from_a_classifier(width, has_bias, has_labels):
    shape = {"embed_dim": 32, "depth": 1, "num_heads": 2}
    model = redrawn(timm.create_model("vit_base_patch32_clip_224.laion2b", num_classes=width, **shape))
    model.head.bias.data *= has_bias
    labels = {"label_names": list(map(str, range(width)))} if has_labels else None
    timm.models.save_for_hf(model, "model", labels, shape, safe_serialization=True)
    normalisation = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    cube = assert_measures("timm:model", timm_features(model, has_bias or has_labels), *normalisation)
    assert probe("timm:model", weights="untrained", **CELL).readout.item() == cube.readout.item()


@pytest.mark.parametrize("kind", [tf.TimmWrapperForImageClassification, tf.TimmWrapperModel])
@pytest.mark.parametrize("backend", ["hf", "timm"])
def test_a_timm_model_that_transformers_saved(kind, backend):
    data = timm.get_pretrained_cfg("test_resnet").to_dict() | {"mean": (0.1, 0.2, 0.3)}
    wrapper = redrawn(kind(tf.TimmWrapperConfig(architecture="test_resnet", num_labels=5, pretrained_cfg=data)))
    wrapper.save_pretrained("model")
    assert_measures(f"{backend}:model", timm_features(wrapper.timm_model), data["mean"])


def test_weights_in_half_precision_only():
    model = saved(vit().half(), variant="fp16", max_shard_size="20KB").float()
    assert_measures("hf:model", lambda x: model(x).pooler_output)
    vae = redrawn(diffusers.AutoencoderKL(block_out_channels=(32,), sample_size=16))
    vae.to(torch.float16).save_pretrained("pipeline/vae", variant="fp16")
    assert_measures("diffusers:pipeline", lambda x: vae.to(torch.float32).encode(x).latent_dist.mean)


VIDEO = {
    "Wan": lambda: diffusers.AutoencoderKLWan(base_dim=8, z_dim=4, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
    "CogVideoX": lambda: diffusers.AutoencoderKLCogVideoX(
        block_out_channels=(8,) * 4, layers_per_block=1, norm_num_groups=2
    ),
    "HunyuanVideo": lambda: diffusers.AutoencoderKLHunyuanVideo(
        block_out_channels=(8,) * 4, layers_per_block=1, norm_num_groups=2
    ),
}


@pytest.mark.parametrize("kind", VIDEO)
def test_a_video_vae_is_shown_one_frame(kind):
    (vae := redrawn(VIDEO[kind]())).save_pretrained("vae")
    assert_measures("diffusers:vae", lambda x: vae.encode(x[:, :, None]).latent_dist.mean, input_size=16)


@pytest.mark.parametrize("name", ["config.json", "preprocessor_config.json", "model-00002-of-*"])
@pytest.mark.parametrize("fault", ["missing", "cut short", "a pointer"])
def test_a_missing_or_unusable_file_is_named_alone(name, fault):
    saved(vit(), max_shard_size="40KB")
    (path,) = Path("model").glob(name)
    path.write_bytes(path.read_bytes()[:-9] if fault == "cut short" else b"version https://git-lfs.github.com/spec/v1")
    if fault == "missing":
        path.unlink()
    with pytest.raises(ProbeError) as refusal:
        probe("hf:model", **CELL)
    words = str(refusal.value).replace("/", " ").rstrip(".").split()
    assert [word for word in words if word.endswith((".json", ".safetensors"))] == [path.name]


@pytest.mark.parametrize("other", ["pytorch_model.bin", "best.pt"])
def test_of_two_weights_files_that_differ_one_must_be_named(other):
    saved(vit())
    saved(vit(), "base")
    second = saved(redrawn(vit(), 1), "second")
    torch.save(load_file("second/model.safetensors"), f"model/{other}")
    for name, weights in (("hf:model", None), ("hf:base", "model")):
        with pytest.raises(ProbeError, match=f"model.safetensors and {other}, which differ"):
            probe(name, weights=weights, **CELL)
    assert_measures("hf:model", lambda x: second(x).pooler_output, weights=f"model/{other}")


def test_a_rounded_copy_and_training_state_are_no_second_weights():
    model = saved(vit())
    vit().half().save_pretrained("model", variant="fp16")
    model.save_pretrained("model")
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.rand(1, 3, 32, 32)).pooler_output.sum().backward()
    torch.save(optimizer.state_dict(), "model/optimizer.pt")
    torch.save({"cpu": torch.get_rng_state()}, "model/rng_state.pth")
    assert Path("model/model.fp16.safetensors").exists()
    assert_measures("hf:model", lambda x: model(x).pooler_output)


def test_half_precision_does_not_stand_in_for_a_missing_shard():
    saved(vit(), max_shard_size="40KB")
    vit().half().save_pretrained("half", variant="fp16")
    shutil.copy("half/model.fp16.safetensors", "model")
    next(Path("model").glob("model-00002-of-*")).unlink()
    with pytest.raises(ProbeError, match="lacks model-00002"):
        probe("hf:model", **CELL)


def rewrite(path, change):
    save_file(change(load_file(path)), path, {"format": "pt"})


def hf_folder():
    model = saved(vit())
    return lambda x: model(x).pooler_output, ()


def timm_folder():
    timm.models.save_for_hf(model := redrawn(timm.create_model("test_vit")), "model", safe_serialization=True)
    return timm_features(model), ()


def diffusers_folder():
    (vae := redrawn(diffusers.AutoencoderKL(block_out_channels=(32,), sample_size=16))).save_pretrained("model")
    return lambda x: vae.encode(x).latent_dist.mean, ()


def open_clip_folder():
    return saved_open_clip().encode_image, (open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)


FOLDERS = {"hf": hf_folder, "timm": timm_folder, "diffusers": diffusers_folder, "open_clip": open_clip_folder}


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "net.backbone."])
@pytest.mark.parametrize("library", ["hf", "timm", "diffusers", "open_clip"])
def test_a_folder_that_was_saved_from_a_compiled_or_wrapped_model(library, prefix):
    forward, normalisation = FOLDERS[library]()
    (path,) = Path("model").glob("*.safetensors")
    rewrite(path, lambda tensors: {prefix + key: value for key, value in tensors.items()})
    assert_measures(f"{library}:model", forward, *normalisation)


@pytest.mark.parametrize(
    ("library", "name"),
    [
        ("hf", "encoder.layer.1.gate.classifier.weight"),
        ("hf", "embeddings.prompts"),
        ("timm", "blocks.0.ls9.gamma"),
        ("diffusers", "encoder.mid_block.head.weight"),
        ("open_clip", "visual.transformer.resblocks.0.text.weight"),
    ],
)
def test_a_folder_with_a_tensor_inside_the_backbone_that_its_model_lacks_is_refused(library, name):
    FOLDERS[library]()
    (path,) = Path("model").glob("*.safetensors")
    rewrite(path, lambda tensors: tensors | {name: torch.ones(4, 32)})
    with pytest.raises(ProbeError, match=f"{name.split('.')[-1]}, for which this architecture has no place"):
        probe(f"{library}:model", **CELL)


def test_a_file_that_timm_loads_leniently_must_have_every_stage(monkeypatch):
    name, path = "convnextv2_atto.fcmae", Path("model.safetensors")
    monkeypatch.setattr(hub, "locate", lambda *_, **__: hub.Snapshot(Path(), path, "a" * 40, []))
    model = redrawn(timm.create_model(name))
    model.head.norm.reset_parameters()  # which the published file does not have
    save_file({key: value for key, value in model.state_dict().items() if not key.startswith("head.")}, path)
    assert_measures(f"timm:{name}", timm_features(model), model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    rewrite(path, lambda tensors: {key: value for key, value in tensors.items() if not key.startswith("stages.2.")})
    with pytest.raises(ProbeError, match=r"lacks stages\.2\."):
        probe(f"timm:{name}", **CELL)


@pytest.mark.parametrize("kind", [tf.ViTForMaskedImageModeling, tf.ViTMAEForPreTraining, tf.BeitForMaskedImageModeling])
def test_a_pretraining_head_is_left_out(kind):
    decoder = {"decoder_hidden_size": 32, "decoder_num_attention_heads": 2, "decoder_num_hidden_layers": 1}
    saved(redrawn(kind(kind.config_class(**VISION, **decoder, encoder_stride=8))))
    assert probe("hf:model", **CELL).readout.item() == "class token"


def test_a_text_tower_of_the_same_width_is_left_out():
    text = TINY | {"vocab_size": 8, "bos_token_id": 1, "eos_token_id": 2}
    clip = saved(redrawn(tf.CLIPModel(tf.CLIPConfig(vision_config=VISION, text_config=text, projection_dim=16))))
    saved(tf.CLIPVisionModelWithProjection(tf.CLIPVisionConfig(**VISION, projection_dim=16)), "tower")
    assert_measures("hf:tower", lambda x: clip.visual_projection(clip.vision_model(x).pooler_output), weights="model")


def test_a_sentence_transformers_folder_is_its_first_module_unless_it_adds_a_layer():
    model = saved(vit(), "model/0_CLIPModel")
    modules = [{"path": "0_CLIPModel", "type": "sentence_transformers.models.CLIPModel"}]
    Path("model/modules.json").write_text(json.dumps(modules))
    assert_measures("hf:model", lambda x: model(x).pooler_output)
    modules.append({"path": "1_Dense", "type": "sentence_transformers.models.Dense"})
    Path("model/modules.json").write_text(json.dumps(modules))
    with pytest.raises(ProbeError, match=r"adds sentence_transformers\.models\.Dense"):
        probe("hf:model", **CELL)


def test_an_autoencoder_that_takes_pixels_from_0_to_1():
    decoder = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_num_attention_heads": 2}
    rae = redrawn(diffusers.AutoencoderRAE("dinov2", 64, 14, 2, **decoder, encoder_input_size=56))
    rae.save_pretrained("rae")
    assert assert_measures("diffusers:rae", lambda x: rae.encode(x).latent, 0, 1).input_size == 56


def test_parameters_are_those_that_reach_the_embedding():
    model = saved(tf.ViTForImageClassification(tf.ViTConfig(**VISION, num_labels=100)))
    assert probe("hf:model", **CELL).parameters == model.vit.num_parameters()  # though the classifier is run
