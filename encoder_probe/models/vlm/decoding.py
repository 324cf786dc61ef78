"""The three ways in which a local model answers. Each is a logits processor for one batch."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from encoder_probe.errors import ProbeError, describe
from encoder_probe.models.vlm.hf_model import ChatModel
from encoder_probe.stimuli.question import Question, choice_reply

# Without free whitespace, in which a weak model would go on for ever.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class FreeText:
    """Allows every token."""

    def __init__(self) -> None:
        self.step = 0  # how many tokens it has seen chosen

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        # An overflow would come out as gibberish, and be scored as the model's mistake.
        if not scores.amax(dim=1).isfinite().all():
            raise ProbeError("The model's output is NaN or infinite. Try precision=bf16 or precision=fp32.")
        scores = self.restrict(tokens, scores)
        self.step += 1
        return scores

    def restrict(self, tokens: Tensor, scores: Tensor) -> Tensor:
        return scores


def grammar_tokenizer(chat: ChatModel) -> Any:
    import llguidance.hf

    try:
        return llguidance.hf.from_tokenizer(chat.tokenizer, eos_token=chat.end_tokens)
    except ValueError as error:
        raise ProbeError(
            f"llguidance cannot read this model's tokenizer ({describe(error)}). Try generation.mode=options."
        ) from error


def _grammar(question: Question) -> str:
    schema = (question.schema or {}) | {"x-guidance": _LAYOUT}
    return f'start: " "? answer\nanswer: %json {json.dumps(schema)}'


class Constrained(FreeText):
    """Allows only the tokens that lead to JSON of each question's schema."""

    def __init__(self, tokenizer: Any, questions: Sequence[Question]) -> None:
        from llguidance import LLMatcher

        super().__init__()
        self._matchers = [LLMatcher(tokenizer, _grammar(question), log_level=0) for question in questions]

    def restrict(self, tokens: Tensor, scores: Tensor) -> Tensor:
        allowed = np.zeros(scores.shape, dtype=bool)
        for row, matcher, last_token in zip(allowed, self._matchers, tokens[:, -1].tolist(), strict=True):
            if self.step and not matcher.is_stopped():
                matcher.consume_token(last_token)
            mask = np.frombuffer(matcher.compute_logit_bias(), dtype=np.uint8)[: len(row)]
            row[: len(mask)] = mask > 0
            if matcher.is_error():
                raise ProbeError(f"Constrained decoding failed: {matcher.get_error()[:300]}")
        return scores.masked_fill(~torch.from_numpy(allowed).to(scores.device), -torch.inf)


def _common_start(sequences: Iterable[list[int]]) -> list[int]:
    start = []
    for tokens in zip(*sequences, strict=False):
        if len(set(tokens)) > 1:
            break
        start.append(tokens[0])
    return start


class Options(FreeText):
    """Writes the tokens that all options' replies begin with, and reads the log-probabilities where they differ."""

    def __init__(self, chat: ChatModel, questions: Sequence[Question]) -> None:
        super().__init__()
        self._stems: list[list[int]] = []  # for each question, the tokens that its replies share
        self._branches: list[dict[str, int]] = []  # and each option's next token
        for question in questions:
            prompt = chat.prompt(question, answer_at_once=True)
            replies = {option: chat.reply_tokens(prompt, choice_reply(option)) for option in question.options}
            stem = _common_start(replies.values())
            branches = {option: tokens[len(stem)] for option, tokens in replies.items()}
            if len(set(branches.values())) < len(replies):
                raise ProbeError("Two options begin with the same token. Use generation.mode=constrained.")
            self._stems.append(stem)
            self._branches.append(branches)
        self.steps = 1 + max(map(len, self._stems))
        self.log_probabilities: list[dict[str, float]] = [{} for _ in questions]

    def restrict(self, tokens: Tensor, scores: Tensor) -> Tensor:
        forced = torch.full_like(scores, -torch.inf)
        for row, (stem, branches) in enumerate(zip(self._stems, self._branches, strict=True)):
            if self.step == len(stem):
                log_probabilities = scores[row].double().log_softmax(0)
                of_options = log_probabilities[list(branches.values())].tolist()
                self.log_probabilities[row] = dict(zip(branches, of_options, strict=True))
            # Past its stem, a row only fills the batch, so any token will do.
            next_token = stem[min(self.step, len(stem) - 1)] if stem else 0
            forced[row, next_token] = 0
        return forced
