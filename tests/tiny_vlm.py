"""Saves a LLaVA with random weights and a character-level tokenizer, small enough to train in a test."""

import string

import torch
import transformers as tf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {% for part in turn.content %}"
    "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)


def save_tiny_vlm(folder):
    torch.manual_seed(0)
    vocabulary = {token: index for index, token in enumerate(["<pad>", "</s>", "<unk>", "<image>", *string.printable])}
    characters = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    characters.pre_tokenizer, characters.decoder = pre_tokenizers.Split(Regex("."), "isolated"), decoders.Fuse()
    tokenizer = tf.PreTrainedTokenizerFast(
        tokenizer_object=characters,
        pad_token="<pad>",
        eos_token="</s>",
        extra_special_tokens={"image_token": "<image>"},
    )
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    small["initializer_range"] = 0.5  # large, so that the reply depends on the image and the prompt
    config = tf.LlavaConfig(
        vision_config=tf.CLIPVisionConfig(**small, image_size=32, patch_size=4),
        text_config=tf.LlamaConfig(**small, vocab_size=len(vocabulary), pad_token_id=0, eos_token_id=1),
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
