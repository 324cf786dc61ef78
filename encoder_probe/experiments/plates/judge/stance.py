"""Works out which of the figures that a reply names are its answer. It does not know the truth.

The first figure that it asserts is the answer. What comes later may correct it, add to it, set an alternative
beside it, or only describe it.
"""

import re
from collections.abc import Sequence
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
    """The words around a mention.

    `sentence` and `clause` end where the mention begins. `gap` is the text between the previous mention and this one.
    """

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
        """Tell whether the figure is someone else's reading, a faint likeness, or a guess that was given up."""
        disclaimers = list(cues.NOT_OURS.finditer(self.sentence))
        if disclaimers and not cues.OURS_AGAIN.search(self.sentence, disclaimers[-1].end()):
            return True
        rest_of_sentence = cues.SENTENCE_END.split(self.after)[0]
        if cues.FAINT_LIKENESS.search(self.clause) and " but " in rest_of_sentence:
            return True
        clause_since_last_mention = self.clause[-len(self.gap) :]
        if cues.DISCARDED.search(clause_since_last_mention):
            return True
        opening = self.sentence.partition(",")[0].strip()
        if cues.DISCARDED.fullmatch(opening) and " but " not in self.sentence:
            return True
        return bool(cues.DISCARDED_AFTER.match(self.after))

    def _is_framed(self) -> bool:
        """Tell whether the words before the figure assert it, as "it shows" does."""
        frame = cues.FRAME.search(self.clause)
        if not frame:
            return False
        is_bare = frame.start() == 0 and not re.search(r"(?i)\b(?:is|see|are|it's|there's)\b", frame[0])
        return not is_bare or bool(cues.STANDS_ALONE.match(self.rest_of_clause))

    def is_put_forward(self) -> bool:
        if self.is_stated:
            return True
        if self.is_part:
            return False
        return self._is_framed() or bool(cues.FRAME_AFTER.match(self.after))

    def is_negated(self) -> bool:
        is_denied = cues.NEGATION.search(self.clause) and not cues.LEFT_OPEN.search(self.clause)
        return bool(is_denied or cues.NEGATED_AFTER.match(self.after))


class _Reader:
    """Takes a reply's mentions in order, and gives each a role in the reading."""

    def __init__(self, *, begins_with_unknown: bool) -> None:
        self._reading = Reading([UNKNOWN] if begins_with_unknown else [])
        self._in_passing: list[Guess] = []  # named but not put forward; the answer, if there is no other
        # Whether the answer so far was given as such: after a label, or at least as a conclusion.
        self._is_labelled = self._is_stated = begins_with_unknown
        self._last_role = ""
        self._last_guess = UNKNOWN

    def _begin(self, context: _Context, asides: Sequence[Guess] = ()) -> None:
        """Start the reading afresh, with this mention as its answer."""
        self._reading = Reading([context.guess], list(asides))
        self._is_stated = context.is_stated

    def _first(self, context: _Context) -> Role:
        """Take a mention while there is no answer yet."""
        if not context.is_put_forward():
            surroundings = context.clause + cues.SEEMING_NEGATION.sub(" ", context.after)
            has_reservation = cues.RESERVATION.search(surroundings)
            self._in_passing.append(UNKNOWN if has_reservation else context.guess)
            return "aside"
        self._begin(context)
        if context.kind == "shape" and not context.is_labelled:
            self._reading.asides += self._in_passing
        if not context.is_stated and cues.LIST.search(context.gap):
            self._reading.hedged = True
        return "answer"

    def _replaces(self, context: _Context, *, is_news: bool) -> bool:
        """Tell whether the mention takes the place of the answer so far."""
        kinds = self._reading.kinds
        if cues.CORRECTION.search(context.gap) and context.is_plain and (context.is_stated or is_news):
            return True
        if cues.LABELLED.search(context.gap) and not self._is_labelled:
            return True
        if kinds <= {"shape", "character"} and context.kind in ("animal", "object"):
            is_translation = context.gap.strip() == "(" and self._last_guess[1] not in (*LETTERS, *HANZI)
            is_after_outline = context.is_asserted and not self._is_stated
            return is_after_outline or (is_translation and kinds == {"character"})
        is_symbol = context.clause.endswith(("character ", "letter ", "number "))
        return is_symbol and kinds == {"shape"} and not self._is_labelled

    def _is_alternative(self, context: _Context) -> bool:
        """Tell whether the mention is offered as a rival to the answer so far."""
        lead = cues.SENTENCE_END.split(context.gap)[-1]
        if not (cues.ALTERNATIVE.search(lead) or cues.OFFERED_AFTER.match(context.after)):
            return False
        is_in_same_place = bool(cues.SAME_PLACE.search(lead))
        if context.kind == "shape" and cues.ADDITION.search(lead) and not is_in_same_place:
            return False
        is_description = cues.DESCRIBING.search(context.sentence) or context.is_part
        if is_description and context.kind not in self._reading.kinds:
            return False
        return context.is_plain or is_in_same_place

    def _is_added(self, context: _Context) -> bool:
        """Tell whether the mention is a further part of the answer."""
        kinds = self._reading.kinds
        if context.kind not in kinds:
            is_gloss = context.gap.strip() in ("(", "") or "character" in kinds or re.match(" [a-z]", context.after)
            return context.is_joined and not is_gloss
        if context.is_joined:
            return True
        if context.is_part:
            return False
        is_placed = context.kind == "shape" and cues.PLACE.search(context.clause + context.rest_of_clause)
        is_further = cues.ADDITION.search(context.clause) or is_placed or cues.LABELLED.search(context.gap)
        is_rival = not self._is_stated and context.is_plain and context.kind != "shape" and len(context.gap) < 60
        return bool(context.is_asserted or is_further or is_rival)

    def _is_digit_of_answer(self, context: _Context) -> bool:
        """Tell whether the mention is a part of a number in the answer, as 7 is of 74."""
        if context.kind != "number":
            return False
        digits = context.guess[1]
        return any(digits in text and digits != text for _, text in self._reading.answer)

    def _later(self, context: _Context) -> Role:
        """Take a mention once there is an answer."""
        reading = self._reading
        guess = context.guess
        is_new = guess not in reading.answer
        is_digit = self._is_digit_of_answer(context)
        if context.is_joined and self._last_role == "aside" and (is_digit or context.kind != "number"):
            return "aside"
        if self._replaces(context, is_news=is_new and not is_digit):
            self._begin(context)
            self._is_stated = True
            return "answer"
        if is_digit and not cues.OR_BEFORE.search(context.gap):
            return "aside"
        if context.is_stated and context.is_plain and not (self._is_stated or context.is_joined):
            earlier = [] if reading.hedged else [*reading.answer, *reading.asides]
            self._begin(context, asides=earlier)
            return "answer"
        is_alternative = is_new and self._is_alternative(context)
        if is_alternative or self._is_added(context):
            reading.hedged |= is_alternative
            if is_new or context.kind == "number":
                reading.answer.append(guess)
            return "answer"
        if context.kind in reading.kinds and not cues.LIKENESS.search(context.clause):
            reading.asides.append(guess)
        return "aside"

    def _continues_denied_list(self, context: _Context) -> bool:
        """Tell whether the mention shares the last one's denial, as the dog does in "not a cat or a dog"."""
        if self._last_role != "dropped":
            return False
        if not (context.is_joined or cues.OR_BEFORE.match(context.gap.lstrip(", "))):
            return False
        return bool(re.search(r"\b(?:n?or|and)\b|^\s*\n", context.gap + context.after[:30]))

    def _deny(self, context: _Context) -> None:
        """Withdraw a figure that is denied. One that is only doubted stays, and is a hedge if it has a rival."""
        reading = self._reading
        if cues.DOUBT.search(context.clause):
            has_rival = cues.OR_AFTER.match(context.after) or cues.OR_BEFORE.search(context.gap)
            if has_rival and context.guess in reading.answer:
                reading.hedged = True
        else:
            reading.answer = [guess for guess in reading.answer if guess != context.guess]
            self._in_passing = [guess for guess in self._in_passing if guess != context.guess]

    def _role(self, context: _Context) -> Role:
        if context.is_only_mentioned():
            return "dropped"
        if context.is_negated() or self._continues_denied_list(context):
            self._deny(context)
            return "dropped"
        return self._later(context) if self._reading.answer else self._first(context)

    def take(self, context: _Context, *, is_said_again: bool) -> None:
        """Read one mention.

        `is_said_again` is whether the next mention is of the same figure, as in "a cat or kitten".
        """
        role = self._role(context)
        if role == "answer" or (role == "aside" and not self._reading.answer):
            precedes_rival = cues.OR_AFTER.match(context.after) and not is_said_again
            follows_rival = cues.OR_BEFORE.search(context.gap) and context.guess != self._last_guess
            if precedes_rival or (follows_rival and not cues.CORRECTION.search(context.gap)):
                self._reading.hedged = True
        if role == "answer" and context.is_labelled:
            self._is_labelled = True
        self._last_role = role
        self._last_guess = context.guess

    def finish(self, text: str, rest: str) -> Reading:
        """Give the reading. `rest` is the text after the last mention."""
        reading = self._reading
        if not reading.answer:
            reading.answer = self._in_passing
        if cues.UNDECIDED.search(rest):
            reading.hedged = True
        correction = cues.CORRECTION.search(rest)
        is_withdrawn = correction and cues.WITHDRAWAL.search(rest, correction.start())
        is_declined = not self._is_stated and (cues.DECLINING.search(rest) or cues.DECLINING.match(text))
        if is_withdrawn or is_declined:
            reading.answer = []
        return reading


def _shortened(reply: str) -> str:
    if len(reply) <= _LONGEST:
        return reply
    half = _LONGEST // 2
    return f"{reply[:half]} …\n… {reply[-half:]}"


def _begins_with_unknown(text: str, mentions: Sequence[Mention]) -> bool:
    """Tell whether the reply opens with a labelled answer that we have no word for, as in "Animal: axolotl"."""
    opening = cues.UNKNOWN_ANSWER.match(text)
    if not opening or cues.NO_FIGURE.search(opening[1]):
        return False
    # If the sentence goes on, a figure that follows at once belongs to the same answer.
    reach = opening.end() if opening[0].endswith((".", "\n")) else opening.end() + 2
    return not mentions or mentions[0].start >= reach


def _sees_no_figure(text: str) -> bool:
    """Tell whether the reply is empty after its lead-in, says that it sees nothing, or only describes the dots."""
    body = re.sub(r"^\s*(?:what i see is|\w+:)", "", text, flags=re.IGNORECASE)
    return not re.search(r"\w", body) or bool(cues.NO_FIGURE.search(body))


def read_reply(reply: str) -> Reading:
    text = plain_text(_shortened(reply))
    mentions = list(find_mentions(text))
    reader = _Reader(begins_with_unknown=_begins_with_unknown(text, mentions))
    end = 0
    for mention, following in zip(mentions, [*mentions[1:], None], strict=False):
        is_repeated = following and following.guess == mention.guess and following.start < mention.end + 16
        reader.take(_Context(text, mention, end), is_said_again=bool(is_repeated))
        end = mention.end
    reading = reader.finish(text, text[end:])
    reading.declined = not reading.guesses and _sees_no_figure(text)
    return reading
