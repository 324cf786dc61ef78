"""The text towers of transformers', open_clip's and the user's models, each with the tokens that it was trained on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.encoders.base import TextTower, Tokens

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "vocab.json", "vocab.txt")


def has_text_tower(model: Any) -> bool:
    if hasattr(model, "get_image_features") and hasattr(model, "get_text_features"):
        return True
    return hasattr(model, "vision_proj") and hasattr(model, "text_proj")  # BLIP's retrieval model


def _has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _TOKENIZER_FILES)


def _too_long(prompt: str, length: int) -> ProbeError:
    return ProbeError(f"“{prompt}” is longer than the {length} tokens that its text tower reads.")


def _text_features(model: Any, tokens: Tokens) -> Tensor:
    if not hasattr(model, "get_text_features"):  # BLIP's retrieval model
        hidden = model.text_encoder(tokens["input_ids"], tokens.get("attention_mask")).last_hidden_state
        return model.text_proj(hidden[:, 0])
    output = model.get_text_features(**tokens)
    return output if isinstance(output, Tensor) else output.pooler_output


def of_transformers(config: Any, folders: Sequence[Path], trust: Mapping[str, bool]) -> TextTower:
    """Take the tokenizer of the last folder that has one."""
    import transformers

    with_tokenizer = [folder for folder in folders if _has_tokenizer(folder)]
    if not with_tokenizer:
        raise ProbeError(f"{folders[0]} has no tokenizer. Save the model's processor or tokenizer beside it.")
    # For SigLIP 2, transformers would swap the saved tokenizer for Gemma's in lower case, whatever was saved.
    as_saved = {"config": transformers.PreTrainedConfig()} if config.model_type == "siglip2" else {}
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(with_tokenizer[-1], **as_saved, **trust)
    length = getattr(config.get_text_config(), "max_position_embeddings", tokenizer.model_max_length)
    # SigLIP was trained on lower case, with no mask, and reads its last token, so its padding is part of its input.
    is_siglip = config.model_type.startswith("siglip")
    is_masked = not is_siglip and "attention_mask" in tokenizer.model_input_names

    def tokenize(prompts: Sequence[str]) -> Tokens:
        texts = [prompt.lower() if is_siglip else prompt for prompt in prompts]
        for text, tokens in zip(texts, tokenizer(texts)["input_ids"], strict=True):
            if len(tokens) > length:
                raise _too_long(text, length)
        padding = {"padding": "longest"} if is_masked else {"padding": "max_length", "max_length": length}
        return dict(tokenizer(texts, return_attention_mask=is_masked, return_tensors="pt", **padding))

    return TextTower(tokenize, _text_features)


def of_open_clip(source: str) -> TextTower:
    """`source` is an architecture's name, or local-dir:FOLDER."""
    import open_clip

    try:
        tokenizer = open_clip.get_tokenizer(source)
    except (OSError, ValueError) as error:
        raise ProbeError(f"The tokenizer of {source} cannot be loaded ({describe(error)}).") from error

    def tokenize(prompts: Sequence[str]) -> Tokens:
        """Refuse a prompt that open_clip would silently cut short."""
        tokens = tokenizer(list(prompts))
        length = tokens.shape[1]
        # A prompt was cut if one more word changes nothing, and a longer context does change its tokens.
        with_another_word = tokenizer([f"{prompt} x" for prompt in prompts])
        with_more_room = tokenizer(list(prompts), context_length=2 * length)[:, :length]
        is_full = (with_another_word == tokens).all(dim=1)
        is_changed = (with_more_room != tokens).any(dim=1)
        for prompt, is_cut in zip(prompts, is_full & is_changed, strict=True):
            if is_cut:
                raise _too_long(prompt, length)
        return {"text": tokens}

    return TextTower(tokenize, _encode_text)


def _encode_text(model: Any, tokens: Tokens) -> Tensor:
    return model.encode_text(tokens["text"])


def _as_bytes(prompts: Sequence[str]) -> Tokens:
    """Carry text in a tensor, so that it is cut into batches as tokens are."""
    rows = [torch.tensor(list(prompt.encode())) for prompt in prompts]
    return {"bytes": torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)}


def _own_encode_text(model: Any, tokens: Tokens) -> Tensor:
    prompts = [bytes(row).rstrip(b"\0").decode() for row in tokens["bytes"].tolist()]
    requirement = "Its encode_text must take a list of N prompts, and give an N×D tensor"
    try:
        output = model.encode_text(prompts)
    except (TypeError, AttributeError) as error:
        raise ProbeError(f"{requirement} ({describe(error)}).") from error
    if not isinstance(output, Tensor) or output.ndim != 2 or len(output) != len(prompts):
        raise ProbeError(f"{requirement}.")
    return output


OF_OWN_MODULE = TextTower(_as_bytes, _own_encode_text)
