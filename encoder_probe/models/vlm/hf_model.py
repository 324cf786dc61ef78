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
        identity = {"revision": self.revision, "precision": self.precision}
        if self.has_fp32_tower:
            identity["tower_precision"] = "fp32"
        return identity

    @property
    def tokenizer(self) -> Any:
        return getattr(self.processor, "tokenizer", self.processor)

    @property
    def end_tokens(self) -> list[int]:
        configured = self.model.generation_config.eos_token_id
        if not isinstance(configured, list):
            configured = [configured]
        tokens = dict.fromkeys([*configured, self.tokenizer.eos_token_id])
        return [token for token in tokens if token is not None]

    @property
    def reasons(self) -> bool:
        return any(mark in str(self.processor.chat_template) for mark in reading.MARKS)

    def prompt(self, question: Question, *, answer_at_once: bool = False) -> str:
        """Write the prompt in the model's chat format, up to where its reply begins.

        Some templates open a block of reasoning there. `answer_at_once` closes it.
        """
        content: Any = question.prompt
        if self.processor is not self.tokenizer:
            content = [{"type": "text", "text": question.prompt}]
            if question.image:
                content.insert(0, {"type": "image"})
        turn = [{"role": "user", "content": content}]
        text = self.processor.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
        mark = reading.open_mark(text)
        return f"{text}\n{reading.MARKS[mark]}\n\n" if mark and answer_at_once else text

    def reply_tokens(self, prompt: str, reply: str) -> list[int]:
        """Return the tokens that a reply adds to the prompt's."""
        if not prompt[-1].isspace():
            reply = f" {reply}"
        prompt_tokens = self.tokenizer.encode(prompt, add_special_tokens=False)
        all_tokens = self.tokenizer.encode(prompt + reply, add_special_tokens=False)
        if all_tokens[: len(prompt_tokens)] == prompt_tokens:
            return all_tokens[len(prompt_tokens) :]
        return self.tokenizer.encode(reply, add_special_tokens=False)

    def decode(self, tokens: Sequence[int]) -> str:
        """Decode without special tokens, except for those that mark reasoning."""
        added_tokens = self.tokenizer.added_tokens_decoder
        special = {token: added.content for token, added in added_tokens.items() if added.special}
        visible = [token for token in tokens if token not in special or reading.is_mark(special[token])]
        return self.tokenizer.decode(visible, skip_special_tokens=False)

    def inputs(self, questions: Sequence[Question], *, answer_at_once: bool = False) -> Any:
        """Build a batch, padded on the left so that every reply begins at the same place."""
        texts = [self.prompt(question, answer_at_once=answer_at_once) for question in questions]
        images = [[_image_of(question)] for question in questions if question.image]
        start_token = self.tokenizer.bos_token
        has_start_token = start_token and texts[0].startswith(start_token)
        arguments = {"text": texts, "padding": True, "return_tensors": "pt", "add_special_tokens": not has_start_token}
        if images:
            arguments["images"] = images
        batch = self.processor(**arguments).to(self.device)
        return batch.to(self.model.dtype) if images and not self.has_fp32_tower else batch


def _image_of(question: Question) -> Any:
    from PIL import Image

    return Image.open(io.BytesIO(question.png())).convert("RGB")


def _reset_generation_config(model: Any) -> None:
    """Drop the checkpoint's own decoding settings, and keep only its token ids."""
    config = model.generation_config.to_diff_dict()
    tokens = {key: config[key] for key in ("bos_token_id", "eos_token_id", "pad_token_id") if key in config}
    model.generation_config = type(model.generation_config)(**tokens)


def _processor(name: str, folders: list[Path], options: AskOptions, trust: dict[str, bool]) -> Any:
    """Load the last complete processor among `folders`, with the last image processor and the options of training."""
    import transformers

    with_tokenizer = [folder for folder in folders if (folder / "tokenizer_config.json").is_file()]
    with_image_processor = [folder for folder in folders if hf_folders.has_processor(folder)]
    with_both = [folder for folder in with_tokenizer if folder in with_image_processor]
    source = (with_both or with_tokenizer)[-1]
    processor = transformers.AutoProcessor.from_pretrained(source, **trust)
    if not getattr(processor, "chat_template", None):
        raise ProbeError(f"{name} is not a chat model.")
    if hasattr(processor, "image_processor"):
        image_source = with_image_processor[-1]
        if image_source != source:
            processor.image_processor = transformers.AutoImageProcessor.from_pretrained(image_source, **trust)
        processor_options = hf_folders.trained_options(folders) | options.processor
        hf_folders.set_options([processor, processor.image_processor], processor_options)
    return processor


def _precision(options: AskOptions, device: "torch.device") -> str:
    import torch

    if options.precision != "auto":
        return options.precision.removesuffix("_plain")
    if device.type == "cpu":
        return "fp32"
    return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"


@dataclass(frozen=True)
class _Parts:
    """What a model is put together from."""

    base: hub.Snapshot  # transformers loads this
    tuned: Tuned | None  # its tensors are copied over the base's
    adapters: list[hub.Snapshot]
    processor_folders: list[Path]  # a later one takes precedence


def _parts(snapshots: list[hub.Snapshot]) -> _Parts:
    """Sort the snapshots. The last whole set of weights replaces all that came before it, adapters too."""
    last_tuned = max((index for index, snapshot in enumerate(snapshots) if isinstance(snapshot, Tuned)), default=0)
    base = snapshots[0]
    weights, *adapters = snapshots[last_tuned:]
    adapter_folders = [adapter.folder for adapter in adapters]
    if not isinstance(weights, Tuned):
        base.refuse_rivals()
        return _Parts(base, None, adapters, [base.folder, *adapter_folders])
    folders = [base.folder, *hf_folders.folders_of(weights.weights), *adapter_folders]
    if weights.is_folder:
        weights.refuse_rivals()
        if not weights.wanted_set and (weights.folder / "config.json").is_file():
            # Load it as a model of its own, since it may have a larger vocabulary than the base.
            return _Parts(weights, None, adapters, folders)
    return _Parts(base, weights, adapters, folders)


def _complete_weights(model: Any, parts: _Parts, loading_report: Any, is_trusted: bool) -> None:
    """Copy in the user's weights, if any, and refuse a model in which a tensor is missing or left over."""
    from encoder_probe.models.weights import tensor_loading
    from encoder_probe.models.weights.checkpoint_files import read_checkpoint

    all_tensors = tensor_loading.all_of(model)
    if parts.tuned:
        checkpoint = read_checkpoint(parts.tuned.weights, trusted=is_trusted)
        leftovers = tensor_loading.copy_tensors(model, checkpoint, all_tensors, parts.tuned.wanted_set)
    else:
        leftovers = tensor_loading.after_from_pretrained(model, parts.base.weights, loading_report)
    leftovers.refuse(all_tensors)


def load(
    name: str, options: AskOptions, weights: str = "", *, needs_images: bool = True, hashes: Path | None = None
) -> ChatModel:
    import transformers

    from encoder_probe.models.devices import DTYPES, choose_device
    from encoder_probe.models.vlm.fp32_tower import keep_tower_in_fp32
    from encoder_probe.models.weights import adapters

    device = choose_device(options.device)
    precision = _precision(options, device)
    snapshots = hf_files.locate(name, weights)
    parts = _parts(snapshots)
    with (
        hub.transformers_loading(name, options.trust_remote_code) as trust,
        adapters.without_adapter(parts.base.folder) as folder,
    ):
        processor = _processor(name, parts.processor_folders, options, trust)
        takes_images = hasattr(processor, "image_processor")
        if needs_images and not takes_images:
            raise ProbeError(f"{name} is not a chat model that takes images.")
        auto_class = transformers.AutoModelForImageTextToText if takes_images else transformers.AutoModelForCausalLM
        model, loading_report = auto_class.from_pretrained(
            folder,
            variant=files.variant(parts.base.weights),
            dtype=DTYPES[precision],
            device_map=device,
            output_loading_info=True,
            **trust,
        )
    _complete_weights(model, parts, loading_report, options.trust_remote_code)
    _reset_generation_config(model)
    has_fp32_tower = False
    if takes_images and precision != "fp32" and options.precision not in PLAIN:
        has_fp32_tower = keep_tower_in_fp32(model, DTYPES[precision])
    for adapter in parts.adapters:
        adapter.refuse_rivals()
        model = adapters.attach_adapter(model, adapter.folder)
    revision = hf_files.revision(snapshots, hashes)
    chat = ChatModel(model.eval(), processor, device, precision, revision, has_fp32_tower)
    chat.tokenizer.padding_side = "left"
    chat.tokenizer.pad_token = chat.tokenizer.pad_token or chat.tokenizer.eos_token
    return chat
