"""METEOR through nltk. It never downloads: WordNet's synonyms are used only where they are installed."""

import re
from functools import cache
from typing import Any

from encoder_probe.errors import ProbeError


class _NoSynonyms:
    def synsets(self, word: str) -> list[Any]:
        return []


@cache
def _wordnet() -> Any:
    try:
        from nltk.corpus import wordnet

        wordnet.synsets("cat")
    except ImportError as error:
        raise ProbeError("Plates need an extra: pip install '.[plates]'") from error
    except LookupError:
        return _NoSynonyms()
    return wordnet


def uses_synonyms() -> bool:
    return not isinstance(_wordnet(), _NoSynonyms)


@cache
def meteor(reference: str, reply: str) -> float:
    wordnet = _wordnet()
    from nltk.translate.meteor_score import single_meteor_score

    return single_meteor_score(re.findall(r"\w+", reference), re.findall(r"\w+", reply), wordnet=wordnet)
