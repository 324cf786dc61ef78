"""The text towers of transformers' and open_clip's models, each with the tokens that it was trained on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.encoders.base import TextTower, Tokens

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")


def has_text_tower(model: Any) -> bool:
    return all(hasattr(model, name) for name in ("get_image_features", "get_text_features"))


def _text_features(model: Any, tokens: Tokens) -> Tensor:
    output = model.get_text_features(**tokens)
    return output if isinstance(output, Tensor) else output.pooler_output


def of_transformers(config: Any, folders: Sequence[Path], trust: Mapping[str, bool]) -> TextTower:
    """Take the tokenizer of the last folder that has one."""
    import transformers

    if not (own := [each for each in folders if any((each / name).is_file() for name in _TOKENIZER_FILES)]):
        raise ProbeError(f"{folders[0]} has no tokenizer. Save the model's processor or tokenizer beside it.")
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(own[-1], **trust)
    length = getattr(config.get_text_config(), "max_position_embeddings", tokenizer.model_max_length)
    # SigLIP was trained on lower case, with no mask, and reads its last place, so its padding is part of its input.
    is_siglip = config.model_type.startswith("siglip")
    is_masked = not is_siglip and "attention_mask" in tokenizer.model_input_names

    def tokenize(prompts: Sequence[str]) -> Tokens:
        texts = [prompt.lower() if is_siglip else prompt for prompt in prompts]
        for text, tokens in zip(texts, tokenizer(texts)["input_ids"], strict=True):
            if len(tokens) > length:
                raise ProbeError(f"“{text}” is longer than the {length} tokens that its text tower reads.")
        padding = {"padding": "longest"} if is_masked else {"padding": "max_length", "max_length": length}
        return dict(tokenizer(texts, return_attention_mask=is_masked, return_tensors="pt", **padding))

    return TextTower(tokenize, _text_features)


def of_open_clip(source: str) -> TextTower:
    """Take an architecture's name, or local-dir:FOLDER."""
    import open_clip

    try:
        tokenizer = open_clip.get_tokenizer(source)
    except (OSError, ValueError) as error:
        raise ProbeError(f"The tokenizer of {source} cannot be loaded ({describe(error)}).") from error
    return TextTower(lambda prompts: {"text": tokenizer(list(prompts))}, _encode_text)


def _encode_text(model: Any, tokens: Tokens) -> Tensor:
    return model.encode_text(tokens["text"])
