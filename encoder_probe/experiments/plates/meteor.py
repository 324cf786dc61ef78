"""METEOR through nltk. It never downloads: WordNet's synonyms are used only where they are installed."""

import re
from functools import cache
from types import SimpleNamespace
from typing import Any

from encoder_probe.errors import require

_NO_SYNONYMS = SimpleNamespace(synsets=lambda word: [])


@cache
def _wordnet() -> Any:
    require("nltk", "plates")
    from nltk.corpus import wordnet

    try:
        wordnet.synsets("cat")
    except LookupError:
        return _NO_SYNONYMS
    return wordnet


def uses_synonyms() -> bool:
    return _wordnet() is not _NO_SYNONYMS


@cache
def meteor(reference: str, reply: str) -> float:
    wordnet = _wordnet()
    from nltk.translate.meteor_score import single_meteor_score

    return single_meteor_score(re.findall(r"\w+", reference), re.findall(r"\w+", reply), wordnet=wordnet)
