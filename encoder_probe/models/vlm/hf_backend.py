"""`hf:ID_OR_FOLDER`: a transformers model on this machine."""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
import transformers

from encoder_probe.console import notice
from encoder_probe.errors import ProbeError, is_out_of_memory
from encoder_probe.models.cpu_kernels import cpu_kernels
from encoder_probe.models.devices import computing_in, keep_freed_memory
from encoder_probe.models.vlm import decoding, hf_model, reading
from encoder_probe.models.vlm.fp32_tower import vision_tower
from encoder_probe.models.vlm.options import AskOptions
from encoder_probe.models.vlm.tiles import TileReuse
from encoder_probe.stimuli.question import Question, Save, choice_reply, stable_hash
from encoder_probe.store.replies import Reply

MAX_TOKENS, MAX_TOKENS_WITH_REASONING = 64, 4096


class HfBackend:
    def __init__(self, chat: hf_model.ChatModel, options: AskOptions) -> None:
        self.chat = chat
        self._generation = options.generation
        self.identity = chat.identity
        self.mode = self._usual_mode(options) if options.generation.mode == "auto" else options.generation.mode
        self._generate = self.chat.model.generate
        self._base_model = chat.model.get_base_model() if hasattr(chat.model, "get_base_model") else chat.model
        self.kernels = cpu_kernels(chat.device)
        tower = vision_tower(self._base_model)
        self.tile_reuse = TileReuse(tower) if tower is not None and chat.device.type == "cpu" else nullcontext()
        keep_freed_memory(chat.device)
        # A sampled reply is seeded by its question, which only works one at a time.
        automatic = 16 if self.chat.device.type == "cuda" else 4
        self._batch_size = 1 if options.generation.temperature else options.batch_size or automatic

    @cached_property
    def _grammar_tokenizer(self) -> Any:
        return decoding.grammar_tokenizer(self.chat)

    def _usual_mode(self, options: AskOptions) -> str:
        try:
            is_constrained = options.usual_mode == "constrained" and self._grammar_tokenizer is not None
        except ProbeError:
            notice("llguidance cannot read this model's tokenizer, so it is asked in generation.mode=text.")
            is_constrained = False
        return "constrained" if is_constrained else "text"

    def _new_tokens(self, inputs: Any, processor: decoding.FreeText, most: int) -> list[list[int]]:
        chat = self.chat
        temperature = self._generation.temperature
        settings = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
        settings |= {"max_new_tokens": most, "pad_token_id": chat.tokenizer.pad_token_id}
        # A model's own `generate` may drop the processor, as Janus's does.
        for generate in (self._generate, partial(transformers.GenerationMixin.generate, self._base_model)):
            # No autocast: the weights carry the precision.
            with computing_in("fp32", chat.device), self.kernels, self.tile_reuse:
                output = generate(**inputs, **settings, eos_token_id=chat.end_tokens, logits_processor=[processor])
            if processor.step:
                self._generate = generate
                return output[:, -processor.step :].tolist()
        raise ProbeError("This model generates without the logits processor, so its decoding cannot be controlled.")

    def _choose(self, questions: Sequence[Question], inputs: Any) -> list[Reply]:
        options = decoding.Options(self.chat, questions)
        self._new_tokens(inputs, options, options.steps)
        replies = []
        for question, values in zip(questions, options.log_probabilities, strict=True):
            best = [option for option, value in values.items() if value == max(values.values())]
            # Half precision can tie. The first option would then be favoured, so the question decides.
            choice = best[stable_hash(question.id) % len(best)]
            replies.append(Reply(choice_reply(choice), output_tokens=0, log_probabilities=values))
        return replies

    def _write(self, questions: Sequence[Question], inputs: Any) -> list[Reply]:
        chat = self.chat
        is_free = self.mode == "text"
        processor = decoding.FreeText() if is_free else decoding.Constrained(self._grammar_tokenizer, questions)
        most = self._generation.max_tokens or (MAX_TOKENS_WITH_REASONING if is_free and chat.reasons else MAX_TOKENS)
        replies = []
        for question, tokens in zip(questions, self._new_tokens(inputs, processor, most), strict=True):
            end = next((place for place, token in enumerate(tokens) if token in chat.end_tokens), None)
            text = reading.open_mark(chat.prompt(question, answer_at_once=not is_free)) + chat.decode(tokens[:end])
            count = len(tokens) if end is None else end + 1
            replies.append(Reply(text, end is None, output_tokens=count, schema_sent=not is_free))
        return replies

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        """Answer them in one batch."""
        mode = self.mode
        inputs = self.chat.inputs(questions, answer_at_once=mode != "text")
        start = time.monotonic()
        replies = (self._choose if mode == "options" else self._write)(questions, inputs)
        seconds = (time.monotonic() - start) / len(replies)
        lengths = inputs["attention_mask"].sum(dim=1).tolist()
        return [replace(each, seconds=seconds, input_tokens=n) for each, n in zip(replies, lengths, strict=True)]

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        # Greedy decoding answers a repeated question alike, so it is run once.
        alike: dict[object, list[Question]] = {}
        for question in questions:
            key = question.id if self._generation.temperature else (question.prompt, question.image)
            alike.setdefault(key, []).append(question)
        left = list(alike.values())
        while left:
            batch = [same[0] for same in left[: self._batch_size]]
            torch.manual_seed(stable_hash(batch[0].id))
            try:
                replies = self.answer(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(batch) == 1:
                    raise
                self._batch_size = len(batch) // 2
                continue
            for same, reply in zip(left, replies, strict=False):
                for question in same:
                    save(question, reply if question is same[0] else replace(reply, seconds=None))
            left = left[len(batch) :]
