"""Loads a transformers chat model, with or without a LoRA adapter, and turns questions into its inputs."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from encoder_probe.errors import ProbeError
from encoder_probe.models.options import PLAIN
from encoder_probe.models.vlm import hf_files, reading
from encoder_probe.models.vlm.hf_files import Tuned
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.models.weights import files, hf_folders, hub
from encoder_probe.stimuli.question import Question

if TYPE_CHECKING:
    import torch


@dataclass
class ChatModel:
    model: Any
    processor: Any  # a tokenizer, for a text-only model
    device: "torch.device"
    precision: str
    revision: str
    has_fp32_tower: bool = False  # in a model that is otherwise in half precision

    @property
    def identity(self) -> dict[str, str]:
        tower = {"tower_precision": "fp32"} if self.has_fp32_tower else {}
        return {"revision": self.revision, "precision": self.precision, **tower}

    @property
    def tokenizer(self) -> Any:
        return getattr(self.processor, "tokenizer", self.processor)

    @property
    def end_tokens(self) -> list[int]:
        stated = self.model.generation_config.eos_token_id
        tokens = [*(stated if isinstance(stated, list) else [stated]), self.tokenizer.eos_token_id]
        return [token for token in dict.fromkeys(tokens) if token is not None]

    @property
    def reasons(self) -> bool:
        return any(mark in str(self.processor.chat_template) for mark in reading.MARKS)

    def prompt(self, question: Question, *, answer_at_once: bool = False) -> str:
        """Write the prompt in the model's chat format, up to its reply. `answer_at_once` ends reasoning begun there."""
        content: Any = question.prompt
        if self.processor is not self.tokenizer:
            content = [*([{"type": "image"}] if question.image else []), {"type": "text", "text": question.prompt}]
        turn = [{"role": "user", "content": content}]
        text = self.processor.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
        mark = reading.open_mark(text)
        return f"{text}\n{reading.MARKS[mark]}\n\n" if mark and answer_at_once else text

    def reply_tokens(self, prompt: str, reply: str) -> list[int]:
        """Give what a reply adds to the prompt's tokens."""
        reply = reply if prompt[-1].isspace() else f" {reply}"
        before, after = (self.tokenizer.encode(text, add_special_tokens=False) for text in (prompt, prompt + reply))
        if after[: len(before)] == before:
            return after[len(before) :]
        return self.tokenizer.encode(reply, add_special_tokens=False)

    def decode(self, tokens: Sequence[int]) -> str:
        """Decode without special tokens, but for those that mark reasoning."""
        special = {place: each.content for place, each in self.tokenizer.added_tokens_decoder.items() if each.special}
        kept = [token for token in tokens if token not in special or reading.is_mark(special[token])]
        return self.tokenizer.decode(kept, skip_special_tokens=False)

    def inputs(self, questions: Sequence[Question], *, answer_at_once: bool = False) -> Any:
        """Build a batch, padded on the left so that every reply begins at the same place."""
        from PIL import Image

        texts = [self.prompt(question, answer_at_once=answer_at_once) for question in questions]
        images = [[Image.open(io.BytesIO(question.png())).convert("RGB")] for question in questions if question.image]
        start = self.tokenizer.bos_token
        batch = self.processor(
            text=texts,
            padding=True,
            return_tensors="pt",
            add_special_tokens=not (start and texts[0].startswith(start)),
            **({"images": images} if images else {}),
        ).to(self.device)
        return batch.to(self.model.dtype) if images and not self.has_fp32_tower else batch


def _set_decoding_aside(model: Any) -> None:
    """Keep only the token ids of the checkpoint's generation_config."""
    own = model.generation_config.to_diff_dict()
    tokens = {key: own[key] for key in ("bos_token_id", "eos_token_id", "pad_token_id") if key in own}
    model.generation_config = type(model.generation_config)(**tokens)


def _processor(name: str, folders: list[Path], options: AskOptions, trust: dict[str, bool]) -> Any:
    """Load the last whole processor among `folders`, with the last image processor and the options of training."""
    import transformers

    whole = [folder for folder in folders if (folder / "tokenizer_config.json").is_file()]
    whole = list(filter(hf_folders.has_processor, whole)) or whole
    processor = transformers.AutoProcessor.from_pretrained(whole[-1], **trust)
    if not getattr(processor, "chat_template", None):
        raise ProbeError(f"{name} is not a chat model.")
    if hasattr(processor, "image_processor"):
        if (last := list(filter(hf_folders.has_processor, folders))[-1]) != whole[-1]:
            processor.image_processor = transformers.AutoImageProcessor.from_pretrained(last, **trust)
        wanted = hf_folders.trained_options(folders) | options.processor
        hf_folders.set_options([processor, processor.image_processor], wanted)
    return processor


def _precision(options: AskOptions, device: "torch.device") -> str:
    import torch

    if options.precision != "auto":
        return options.precision.removesuffix("_plain")
    if device.type == "cpu":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


def load(
    name: str, options: AskOptions, weights: str = "", *, needs_images: bool = True, hashes: Path | None = None
) -> ChatModel:
    import transformers

    from encoder_probe.models.devices import DTYPES, choose_device
    from encoder_probe.models.vlm.fp32_tower import keep_tower_in_fp32
    from encoder_probe.models.weights import adapters, tensor_loading
    from encoder_probe.models.weights.checkpoint_files import read_checkpoint

    device = choose_device(options.device)
    precision = _precision(options, device)
    snapshots = hf_files.locate(name, weights)
    last_whole = max((place for place, each in enumerate(snapshots) if isinstance(each, Tuned)), default=0)
    base = snapshots[0]
    whole = snapshots[last_whole]
    own_adapters = snapshots[last_whole + 1 :]
    tuned = whole if isinstance(whole, Tuned) else None
    own_folders = hf_folders.folders_of(tuned.weights) if tuned else []
    folders = [base.folder, *own_folders, *(each.folder for each in own_adapters)]
    if not tuned or tuned.is_folder:
        whole.refuse_rivals()
    if tuned and tuned.is_folder and not tuned.wanted_set and (tuned.folder / "config.json").is_file():
        base, tuned = tuned, None  # it may have a larger vocabulary than the base
    with (
        hub.transformers_loading(name, options.trust_remote_code) as trust,
        adapters.without_adapter(base.folder) as folder,
    ):
        processor = _processor(name, folders, options, trust)
        has_image_processor = hasattr(processor, "image_processor")
        if needs_images and not has_image_processor:
            raise ProbeError(f"{name} is not a chat model that takes images.")
        auto = transformers.AutoModelForImageTextToText if has_image_processor else transformers.AutoModelForCausalLM
        model, info = auto.from_pretrained(
            folder,
            variant=files.variant(base.weights),
            dtype=DTYPES[precision],
            device_map=device,
            output_loading_info=True,
            **trust,
        )
    everything = tensor_loading.all_of(model)
    if tuned:
        checkpoint = read_checkpoint(tuned.weights, trusted=options.trust_remote_code)
        tensor_loading.copy_tensors(model, checkpoint, everything, tuned.wanted_set).refuse(everything)
    else:
        tensor_loading.after_from_pretrained(model, base.weights, info).refuse(everything)
    _set_decoding_aside(model)
    is_mixed = has_image_processor and precision != "fp32" and options.precision not in PLAIN
    has_fp32_tower = is_mixed and keep_tower_in_fp32(model, DTYPES[precision])
    for adapter in own_adapters:
        adapter.refuse_rivals()
        model = adapters.attach_adapter(model, adapter.folder)
    revision = hf_files.revision(snapshots, hashes)
    chat = ChatModel(model.eval(), processor, device, precision, revision, has_fp32_tower)
    chat.tokenizer.padding_side = "left"
    chat.tokenizer.pad_token = chat.tokenizer.pad_token or chat.tokenizer.eos_token
    return chat
