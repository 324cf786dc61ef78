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

MAX_TOKENS = 64
MAX_TOKENS_WITH_REASONING = 4096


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
        if options.generation.temperature:
            self._batch_size = 1  # a sampled reply is seeded by its question, which only works one at a time
        else:
            self._batch_size = options.batch_size or (16 if chat.device.type == "cuda" else 4)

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

    def _new_tokens(self, inputs: Any, processor: decoding.FreeText, max_tokens: int) -> list[list[int]]:
        chat = self.chat
        temperature = self._generation.temperature
        settings = {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
        settings |= {"max_new_tokens": max_tokens, "pad_token_id": chat.tokenizer.pad_token_id}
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
        for question, by_option in zip(questions, options.log_probabilities, strict=True):
            highest = max(by_option.values())
            likeliest = [option for option, value in by_option.items() if value == highest]
            # Half precision can tie. Taking the first option would favour it, so the question's hash breaks the tie.
            choice = likeliest[stable_hash(question.id) % len(likeliest)]
            replies.append(Reply(choice_reply(choice), output_tokens=0, log_probabilities=by_option))
        return replies

    def _decoded(self, question: Question, tokens: list[int]) -> Reply:
        """Turn the generated tokens, up to the end of the turn, into a reply."""
        chat = self.chat
        is_free = self.mode == "text"
        end = next((position for position, token in enumerate(tokens) if token in chat.end_tokens), None)
        prompt = chat.prompt(question, answer_at_once=not is_free)
        text = reading.open_mark(prompt) + chat.decode(tokens[:end])
        count = len(tokens) if end is None else end + 1
        return Reply(text, truncated=end is None, output_tokens=count, schema_sent=not is_free)

    def _write(self, questions: Sequence[Question], inputs: Any) -> list[Reply]:
        is_free = self.mode == "text"
        processor = decoding.FreeText() if is_free else decoding.Constrained(self._grammar_tokenizer, questions)
        usual_limit = MAX_TOKENS_WITH_REASONING if is_free and self.chat.reasons else MAX_TOKENS
        generated = self._new_tokens(inputs, processor, self._generation.max_tokens or usual_limit)
        return [self._decoded(question, tokens) for question, tokens in zip(questions, generated, strict=True)]

    def answer(self, questions: Sequence[Question]) -> list[Reply]:
        """Answer the questions in one batch."""
        inputs = self.chat.inputs(questions, answer_at_once=self.mode != "text")
        start = time.monotonic()
        replies = self._choose(questions, inputs) if self.mode == "options" else self._write(questions, inputs)
        seconds = (time.monotonic() - start) / len(replies)
        lengths = inputs["attention_mask"].sum(dim=1).tolist()
        return [
            replace(reply, seconds=seconds, input_tokens=length) for reply, length in zip(replies, lengths, strict=True)
        ]

    def _group_repeats(self, questions: Sequence[Question]) -> list[list[Question]]:
        """Group the questions that must get the same reply, as repeats do under greedy decoding."""
        groups: dict[object, list[Question]] = {}
        for question in questions:
            key = question.id if self._generation.temperature else (question.prompt, question.image)
            groups.setdefault(key, []).append(question)
        return list(groups.values())

    def ask(self, questions: Sequence[Question], save: Save) -> None:
        waiting = self._group_repeats(questions)
        while waiting:
            groups = waiting[: self._batch_size]
            batch = [group[0] for group in groups]
            torch.manual_seed(stable_hash(batch[0].id))
            try:
                replies = self.answer(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error) or len(batch) == 1:
                    raise
                self._batch_size = len(batch) // 2
                continue
            for (asked, *repeats), reply in zip(groups, replies, strict=True):
                save(asked, reply)
                for question in repeats:
                    save(question, replace(reply, seconds=None))
            waiting = waiting[len(batch) :]
