"""Works out which of the figures that a reply names are its answer. It does not know the truth.

The first figure that it asserts is the answer. What comes later may correct it, add to it, set an alternative
beside it, or only describe it.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from encoder_probe.experiments.plates.judge import cues
from encoder_probe.experiments.plates.judge.mentions import Guess, Mention, find_mentions, plain_text
from encoder_probe.stimuli.plates.vocabulary import HANZI, LETTERS

Role = Literal["answer", "aside", "dropped"]
UNKNOWN = ("unknown", "")  # an answer that we have no word for
_LONGEST = 4000  # characters; of a longer reply, the beginning and the end are read


@dataclass
class Reading:
    answer: list[Guess] = field(default_factory=list)  # in the reply's order
    asides: list[Guess] = field(default_factory=list)  # named beside the answer, and neither offered nor denied
    hedged: bool = False  # it offers alternatives, even ones that we have no word for
    declined: bool = False  # it names nothing, and says so or only describes the dots

    @property
    def guesses(self) -> frozenset[Guess]:
        return frozenset(self.answer) - {UNKNOWN}

    @property
    def kinds(self) -> set[str]:
        return {kind for kind, _ in self.answer}


class _Context:
    """The words around a mention. `sentence` and `clause` end where it begins, and `gap` begins after the last one."""

    def __init__(self, text: str, mention: Mention, previous_end: int) -> None:
        before = cues.SEEMING_NEGATION.sub(" ", text[max(0, mention.start - 400) : mention.start])
        self.guess = mention.guess
        self.kind = mention.guess[0]
        self.gap = text[previous_end : mention.start][-300:]
        self.after = text[mention.end :][:200]
        self.sentence = cues.SENTENCE_END.split(before)[-1]
        self.clause = cues.CLAUSE_END.split(self.sentence)[-1]
        self.rest_of_clause = cues.CLAUSE_END.split(self.after)[0]
        self.is_joined = previous_end > 0 and bool(cues.JOINED.fullmatch(self.gap))
        self.is_part = self.kind != "character" and bool(cues.PART.match(text, mention.end))
        self.is_plain = bool(not cues.DESCRIBING.search(self.clause) or cues.PREFERRED.search(self.clause))
        self.is_labelled = bool(cues.LABELLED.search(self.sentence))
        self.is_stated = self.is_labelled or bool(cues.CONCLUSION.search(self.sentence[-len(self.gap) :]))
        self.is_asserted = bool(cues.ASSERTED.search(self.clause)) and not self.rest_of_clause.strip(" .!")

    def is_only_mentioned(self) -> bool:
        others = list(cues.NOT_OURS.finditer(self.sentence))
        if others and not cues.OURS_AGAIN.search(self.sentence, others[-1].end()):
            return True
        if cues.FAINT_LIKENESS.search(self.clause) and " but " in cues.SENTENCE_END.split(self.after)[0]:
            return True
        opening = self.sentence.partition(",")[0].strip()
        own = self.clause[-len(self.gap) :]
        is_past = cues.DISCARDED.search(own) or (cues.DISCARDED.fullmatch(opening) and " but " not in self.sentence)
        return bool(is_past or cues.DISCARDED_AFTER.match(self.after))

    def is_put_forward(self) -> bool:
        frame = cues.FRAME.search(self.clause)
        is_bare = frame and not frame.start() and not re.search(r"(?i)\b(?:is|see|are|it's|there's)\b", frame[0])
        if is_bare and not cues.STANDS_ALONE.match(self.rest_of_clause):
            frame = None
        return self.is_stated or bool((frame or cues.FRAME_AFTER.match(self.after)) and not self.is_part)

    def is_negated(self) -> bool:
        is_denied = cues.NEGATION.search(self.clause) and not cues.LEFT_OPEN.search(self.clause)
        return bool(is_denied or cues.NEGATED_AFTER.match(self.after))


class _Reader:
    def __init__(self, *, begins_with_unknown: bool) -> None:
        self._reading = Reading([UNKNOWN] if begins_with_unknown else [])
        self._in_passing: list[Guess] = []  # named but not put forward; the answer, if there is no other
        # Whether the answer so far was given as such: after a label, or at least as a conclusion.
        self._is_labelled = self._is_stated = begins_with_unknown
        self._last_role = ""
        self._last_guess = UNKNOWN

    def _begin(self, context: _Context, *, keeping: bool = False) -> Role:
        before = self._reading
        self._reading = Reading(
            [context.guess], [*before.answer, *before.asides] if keeping and not before.hedged else []
        )
        self._is_stated = context.is_stated
        return "answer"

    def _first(self, context: _Context) -> Role:
        if not context.is_put_forward():
            has_reservation = cues.RESERVATION.search(context.clause + cues.SEEMING_NEGATION.sub(" ", context.after))
            self._in_passing.append(UNKNOWN if has_reservation else context.guess)
            return "aside"
        self._begin(context)
        self._reading.asides += self._in_passing * (context.kind == "shape" and not context.is_labelled)
        self._reading.hedged = bool(not context.is_stated and cues.LIST.search(context.gap))
        return "answer"

    def _replaces(self, context: _Context, *, is_news: bool) -> bool:
        kinds = self._reading.kinds
        if cues.CORRECTION.search(context.gap) and context.is_plain and (context.is_stated or is_news):
            return True
        if cues.LABELLED.search(context.gap) and not self._is_labelled:
            return True
        if kinds <= {"shape", "character"} and context.kind in ("animal", "object"):
            is_translation = context.gap.strip() == "(" and self._last_guess[1] not in (*LETTERS, *HANZI)
            is_after_outline = context.is_asserted and not self._is_stated
            return is_after_outline or (is_translation and kinds == {"character"})
        return (
            kinds == {"shape"}
            and not self._is_labelled
            and context.clause.endswith(("character ", "letter ", "number "))
        )

    def _is_alternative(self, context: _Context) -> bool:
        lead = cues.SENTENCE_END.split(context.gap)[-1]
        if not (cues.ALTERNATIVE.search(lead) or cues.OFFERED_AFTER.match(context.after)):
            return False
        if context.kind == "shape" and cues.ADDITION.search(lead) and not cues.SAME_PLACE.search(lead):
            return False
        is_rival = context.kind in self._reading.kinds or not (
            cues.DESCRIBING.search(context.sentence) or context.is_part
        )
        return is_rival and (context.is_plain or bool(cues.SAME_PLACE.search(lead)))

    def _is_added(self, context: _Context) -> bool:
        kinds = self._reading.kinds
        if context.kind not in kinds:
            is_gloss = context.gap.strip() in ("(", "") or "character" in kinds or re.match(" [a-z]", context.after)
            return context.is_joined and not is_gloss
        is_placed = context.kind == "shape" and cues.PLACE.search(context.clause + context.rest_of_clause)
        is_further = cues.ADDITION.search(context.clause) or is_placed or cues.LABELLED.search(context.gap)
        is_rival = not self._is_stated and context.is_plain and context.kind != "shape" and len(context.gap) < 60
        return context.is_joined or (not context.is_part and bool(context.is_asserted or is_further or is_rival))

    def _later(self, context: _Context) -> Role:
        reading, guess = self._reading, context.guess
        is_new = guess not in reading.answer
        is_digit = context.kind == "number" and any(guess[1] in text != guess[1] for _, text in reading.answer)
        if context.is_joined and self._last_role == "aside" and (is_digit or context.kind != "number"):
            return "aside"
        if self._replaces(context, is_news=is_new and not is_digit):
            self._begin(context)
            self._is_stated = True
            return "answer"
        if is_digit and not cues.OR_BEFORE.search(context.gap):
            return "aside"
        if context.is_stated and context.is_plain and not (self._is_stated or context.is_joined):
            return self._begin(context, keeping=True)
        is_alternative = is_new and self._is_alternative(context)
        if is_alternative or self._is_added(context):
            reading.hedged |= is_alternative
            if is_new or context.kind == "number":
                reading.answer.append(guess)
            return "answer"
        if context.kind in reading.kinds and not cues.LIKENESS.search(context.clause):
            reading.asides.append(guess)
        return "aside"

    def _role(self, context: _Context) -> Role:
        reading, guess = self._reading, context.guess
        if context.is_only_mentioned():
            return "dropped"
        is_in_denied_list = (
            self._last_role == "dropped"
            and (context.is_joined or cues.OR_BEFORE.match(context.gap.lstrip(", ")))
            and re.search(r"\b(?:n?or|and)\b|^\s*\n", context.gap + context.after[:30])
        )
        if not (context.is_negated() or is_in_denied_list):
            return self._later(context) if reading.answer else self._first(context)
        if cues.DOUBT.search(context.clause):
            has_rival = cues.OR_AFTER.match(context.after) or cues.OR_BEFORE.search(context.gap)
            reading.hedged |= guess in reading.answer and bool(has_rival)
        else:
            reading.answer = [each for each in reading.answer if each != guess]
            self._in_passing = [each for each in self._in_passing if each != guess]
        return "dropped"

    def take(self, context: _Context, *, is_said_again: bool) -> None:
        """Read one mention.

        `is_said_again` is whether the next mention is of the same figure, as in "a cat or kitten".
        """
        role = self._role(context)
        if role == "answer" or (role == "aside" and not self._reading.answer):
            follows_rival = cues.OR_BEFORE.search(context.gap) and context.guess != self._last_guess
            self._reading.hedged |= bool(cues.OR_AFTER.match(context.after) and not is_said_again)
            self._reading.hedged |= bool(follows_rival and not cues.CORRECTION.search(context.gap))
        self._is_labelled |= role == "answer" and context.is_labelled
        self._last_role = role
        self._last_guess = context.guess

    def finish(self, text: str, rest: str) -> Reading:
        """Give the reading. `rest` is the text after the last mention."""
        reading = self._reading
        reading.answer = reading.answer or self._in_passing
        reading.hedged |= bool(cues.UNDECIDED.search(rest))
        correction = cues.CORRECTION.search(rest)
        is_withdrawn = correction and cues.WITHDRAWAL.search(rest, correction.start())
        if is_withdrawn or (not self._is_stated and (cues.DECLINING.search(rest) or cues.DECLINING.match(text))):
            reading.answer = []
        return reading


def read_reply(reply: str) -> Reading:
    text = plain_text(reply if len(reply) <= _LONGEST else f"{reply[: _LONGEST // 2]} …\n… {reply[-_LONGEST // 2 :]}")
    mentions = list(find_mentions(text))
    named = cues.UNKNOWN_ANSWER.match(text)
    end = 0
    is_unknown = named and not cues.NO_FIGURE.search(named[1])
    if named and mentions and mentions[0].start < named.end() + 2 * (not named[0].endswith((".", "\n"))):
        is_unknown = False
    reader = _Reader(begins_with_unknown=bool(is_unknown))
    for mention, following in zip(mentions, [*mentions[1:], None], strict=False):
        is_repeated = following and following.guess == mention.guess and following.start < mention.end + 16
        reader.take(_Context(text, mention, end), is_said_again=bool(is_repeated))
        end = mention.end
    reading = reader.finish(text, text[end:])
    body = re.sub(r"^\s*(?:what i see is|\w+:)", "", text, flags=re.IGNORECASE)
    reading.declined = not reading.guesses and (not re.search(r"\w", body) or bool(cues.NO_FIGURE.search(body)))
    return reading
