"""`hf:ID_OR_FOLDER`: a transformers model on this machine."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from encoder_probe.errors import ProbeError
from encoder_probe.models.devices import computing_in, is_out_of_memory
from encoder_probe.models.vlm import hf_model
from encoder_probe.models.vlm.backend import Reply, Save
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.stimuli.question import Question, stable_hash

MAX_TOKENS = 64


def _refuse_non_finite(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    """Else an overflow would come out as gibberish, and be scored as the model's mistake."""
    if scores.isnan().any():
        raise ProbeError("The model's output is NaN. Try precision=bf16 or precision=fp32.")
    return scores


def generate(chat: hf_model.ChatModel, inputs: Any, options: AskOptions) -> list[Reply]:
    start = time.monotonic()
    sampling = (
        {"do_sample": True, "temperature": options.generation.temperature}
        if options.generation.temperature
        else {"do_sample": False}
    )
    with computing_in("fp32", chat.device):  # no autocast: the weights carry the precision
        output = chat.model.generate(
            **inputs,
            **sampling,
            num_beams=1,
            max_new_tokens=options.generation.max_tokens or MAX_TOKENS,
            pad_token_id=chat.tokenizer.pad_token_id,
            eos_token_id=chat.end_tokens,
            logits_processor=[_refuse_non_finite],
        )
    seconds = (time.monotonic() - start) / len(output)
    replies = []
    for tokens, mask in zip(output[:, inputs["input_ids"].shape[1] :].tolist(), inputs["attention_mask"], strict=True):
        end = next((place for place, token in enumerate(tokens) if token in chat.end_tokens), None)
        text = chat.tokenizer.decode(tokens[:end], skip_special_tokens=True)
        replies.append(Reply(text, end is None, seconds, int(mask.sum()), len(tokens) if end is None else end + 1))
    return replies


class HfBackend:
    def __init__(self, name: str, options: AskOptions, *, needs_images: bool = True) -> None:
        self._chat, self._options = hf_model.load(name, options, needs_images=needs_images), options
        self.identity = {"revision": self._chat.revision, "precision": self._chat.precision}
        # A sampled reply is seeded by its question, which only works one at a time.
        automatic = 16 if self._chat.device.type == "cuda" else 4
        self._batch_size = 1 if options.generation.temperature else options.batch_size or automatic

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        # Greedy decoding answers a repeated question alike, so it is run once.
        twins: dict[object, list[Question]] = {}
        for question in questions:
            key = question.id if self._options.generation.temperature else (question.prompt, question.image)
            twins.setdefault(key, []).append(question)
        left = list(twins.values())
        while left:
            batch = [same[0] for same in left[: self._batch_size]]
            torch.manual_seed(stable_hash(batch[0].id))
            try:
                replies = generate(self._chat, self._chat.inputs(batch), self._options)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(batch) == 1:
                    raise
                self._batch_size = len(batch) // 2
                continue
            for same, reply in zip(left, replies, strict=False):
                for question in same:
                    save(question, reply if question is same[0] else replace(reply, seconds=None))
            left = left[len(batch) :]
