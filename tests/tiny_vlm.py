"""Saves VLMs with random weights and a character-level tokenizer, small enough to train in a test."""

import string

import torch
import transformers as tf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def character_tokenizer(**special):
    names = ["<pad>", "</s>", "<unk>", "<image>", *string.printable]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys([*names, *special.values()]))}
    characters = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    characters.pre_tokenizer = pre_tokenizers.Split(Regex("."), "isolated")
    characters.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=characters,
        pad_token="<pad>",
        eos_token="</s>",
        extra_special_tokens={"image_token": "<image>", **special},
    )


def save_tiny_vlm(folder):
    torch.manual_seed(0)
    tokenizer = character_tokenizer()
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    small["initializer_range"] = 0.5  # large, so that the reply depends on the image and the prompt
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**small, image_size=32, patch_size=4),
        text_config=tf.LlamaConfig(**small, vocab_size=len(tokenizer), pad_token_id=0, eos_token_id=1),
        image_token_index=3,
        image_seq_length=64,
    )
    tf.LlavaForConditionalGeneration(config).save_pretrained(folder)
    tf.LlavaProcessor(
        tf.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32),
        tokenizer,
        patch_size=4,
        vision_feature_select_strategy="default",
        num_additional_image_tokens=1,
        chat_template=TEMPLATE,
    ).save_pretrained(folder)
    return folder


def save_relative(kind, folder):
    """Architectures that do more than LLaVA with an image's tokens, or in `generate`."""
    torch.manual_seed(0)
    tokenizer = character_tokenizer(boi_token="<boi>", eoi_token="<eoi>", video_token="<video>")
    boi, eoi, video = tokenizer.convert_tokens_to_ids(["<boi>", "<eoi>", "<video>"])
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = small | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "pad_token_id": 0, "eos_token_id": 1}
    size = {"height": 32, "width": 32}
    if kind == "gemma3":
        vision = small | {"image_size": 32, "patch_size": 8}
        ids = {"image_token_index": 3, "boi_token_index": boi, "eoi_token_index": eoi}
        config = tf.Gemma3Config(
            text_config=text | {"head_dim": 16}, vision_config=vision, mm_tokens_per_image=4, **ids
        )
        template = TEMPLATE.replace("<image>", "<boi>")
        processor = tf.Gemma3Processor(tf.Gemma3ImageProcessor(size=size), tokenizer, template, image_seq_length=4)
    elif kind == "qwen2_5_vl":
        vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2, "out_hidden_size": 32}
        rope = {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3], "rope_theta": 1e4}}
        ids = {"image_token_id": 3, "video_token_id": video, "vision_start_token_id": boi, "vision_end_token_id": eoi}
        config = tf.Qwen2_5_VLConfig(text_config=text | rope | {"bos_token_id": 1}, vision_config=vision, **ids)
        images = tf.Qwen2VLImageProcessor(size={"shortest_edge": 56**2, "longest_edge": 112**2})
        template = TEMPLATE.replace("<image>", "<boi><image><eoi>")
        processor = tf.Qwen2_5_VLProcessor(images, tokenizer, tf.Qwen2VLVideoProcessor(), template)
    else:
        vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "projection_dim": 32}
        vision |= {"image_size": 32, "patch_size": 16, "num_image_tokens": 4}
        quantiser = {"base_channels": 32, "channel_multiplier": [1], "num_embeddings": 8, "latent_channels": 32}
        quantiser |= {"projection_dim": 32, "image_token_embed_dim": 32, "num_res_blocks": 1}
        config = tf.JanusConfig(text_config=text, vision_config=vision, vq_config=quantiser, image_token_id=3)
        processor = tf.JanusProcessor(tf.JanusImageProcessor(size=size), tokenizer, TEMPLATE, num_image_tokens=4)
    model = tf.AutoModelForImageTextToText.from_config(config)
    if kind == "gemma3":  # it starts at zero
        torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight, std=0.02)
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder
