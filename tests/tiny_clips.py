"""Saves models with a text tower and random weights."""

import json

import torch
import transformers as tf
from safetensors.torch import save_file
from tiny_vlm import character_tokenizer

_SMALL = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
OPEN_CLIP = {
    "embed_dim": 16,
    "vision_cfg": {"image_size": 32, "patch_size": 16, "width": 64, "layers": 1},
    "text_cfg": {"context_length": 16, "width": 32, "heads": 2, "layers": 1},
}
LENGTH = 48


def save_tiny_clip(folder, kind="Siglip", seed=0):
    torch.manual_seed(seed)
    tokenizer = character_tokenizer()
    text = _SMALL | {"vocab_size": len(tokenizer), "max_position_embeddings": LENGTH}
    text |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}  # with which CLIP reads its highest token
    config = getattr(tf, f"{kind}Config")(text_config=text, vision_config=_SMALL | {"image_size": 32, "patch_size": 16})
    model = getattr(tf, f"{kind}Model")(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    tf.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return model, tokenizer


def save_tiny_open_clip(folder):
    import open_clip

    torch.manual_seed(0)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": OPEN_CLIP, "preprocess_cfg": {}}))
    save_file(open_clip.CLIP(**OPEN_CLIP).state_dict(), folder / "open_clip_model.safetensors")
