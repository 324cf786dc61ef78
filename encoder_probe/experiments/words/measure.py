"""Embeds each colour and each prompt once, and compares them."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray

from encoder_probe.color.difference import ciede2000
from encoder_probe.color.spaces import Floats, lab_to_srgb, srgb_to_lab
from encoder_probe.errors import ProbeError
from encoder_probe.experiments.naming.analysis import Naming
from encoder_probe.experiments.words import TEMPLATES, WordsSettings
from encoder_probe.models.encoders.embedder import Embedder
from encoder_probe.stimuli.color_names import NamedColors
from encoder_probe.stimuli.scenes import with_picture
from encoder_probe.store.results import Arrays

_PROMPTS_IN_A_STEP = 64


def prompt(template: str, word: str) -> str:
    return template.replace("{}", word)


def _refuse_alike(embedder: Embedder, templates: tuple[str, ...], terms: list[str]) -> None:
    """Refuse terms that the tokenizer makes the same, as it does with a script that it lacks."""
    assert embedder.encoder.text
    for template in templates:
        tokens = next(iter(embedder.encoder.text.tokenize([prompt(template, term) for term in terms]).values()))
        seen: dict[tuple[int, ...], str] = {}
        for term, row in zip(terms, tokens.tolist(), strict=True):
            if (other := seen.setdefault(tuple(row), term)) != term:
                raise ProbeError(
                    f"Its tokenizer reads “{prompt(template, other)}” and “{prompt(template, term)}” alike. "
                    "It may lack their letters, or the template may be too long."
                )


def _of_baseline(embedder: Embedder, colors: NamedColors) -> Floats:
    """Give colour × term: the distance to each term's prototype in the baseline's space, negated."""
    own, typical = (embedder.embed_finite(each) for each in (colors.srgb, lab_to_srgb(colors.prototypes).clip(0, 1)))
    return -np.linalg.norm(own[:, None] - typical, axis=-1)


def _result(
    colors: NamedColors, templates: tuple[str, ...], similarity: Floats, best: NDArray[np.intp] | None
) -> Arrays:
    """Make the cube's arrays from template × colour × term similarities, and template × name best colours."""
    labels = np.array(colors.labels)
    own = Naming("", colors.terms, colors.prototypes, labels, colors.srgb, colors.human, similarity.argmax(axis=-1))
    found: Arrays = {
        "similarity": similarity.astype(np.float32),
        "accuracy": own.by_template(),
        "srgb": colors.srgb,
        "human": colors.human,
        "prototype": colors.prototypes,
        "template": np.array(templates),
        "color": labels,
        "term": np.array(colors.terms),
    }
    if colors.names:
        lab, wanted = srgb_to_lab(colors.srgb), np.array(list(colors.names.values()))
        found |= {"name": np.array(list(colors.names)), "name_lab": wanted}
        found["best_lab"] = np.full((len(templates), *wanted.shape), np.nan) if best is None else lab[best]
        found["name_error"] = ciede2000(wanted, found["best_lab"])
        found["name_chance"] = np.array([ciede2000(each, lab).mean() for each in wanted])
    return found


def _compare(
    embedder: Embedder, codes: NDArray[np.float32], prompts: list[str], kept: int, arrays: Arrays
) -> Iterator[float]:
    """Leave the colours' similarities to the first `kept` prompts, and each prompt's best colour."""
    embeddings = arrays["embeddings"] = list(arrays.get("embeddings", ()))
    similarities = arrays["similarities"] = list(arrays.get("similarities", ()))
    best = arrays["best"] = list(arrays.get("best", ()))
    work = len(codes) + len(prompts) / 3  # a text tower is the cheaper
    while len(batch := codes[len(embeddings) :][: embedder.step]):
        embeddings.extend(embedder.embed_finite(batch))
        yield len(embeddings) / work
    points = embedder.points(torch.from_numpy(np.array(embeddings)))
    while texts := prompts[len(best) :][:_PROMPTS_IN_A_STEP]:
        found = (embedder.text_points(texts) @ points.T).numpy()
        del similarities[len(best) :]  # of a step that was interrupted
        similarities.extend(found[: max(kept - len(best), 0)])
        best.extend(found.argmax(axis=1))
        yield (len(codes) + len(best) / 3) / work


def measure(embedder: Embedder, settings: WordsSettings, arrays: Arrays) -> Iterator[float]:
    colors = settings.naming.named_colors()
    templates = settings.naming.templates or TEMPLATES
    if embedder.encoder.is_baseline:  # it knows the terms, and no other names
        similarity = np.stack([_of_baseline(embedder, colors)] * len(templates))
        best = None
    else:
        _refuse_alike(embedder, templates, colors.terms)
        shown = with_picture(colors.srgb, np.arange(len(colors.srgb)), settings.protocol)
        codes, first, code_of = np.unique(shown, axis=0, return_index=True, return_inverse=True)
        of_terms, of_names = (
            [prompt(*each) for each in product(templates, own)] for own in (colors.terms, colors.names)
        )
        places = {text: place for place, text in enumerate(dict.fromkeys(of_terms + of_names))}
        yield from _compare(embedder, codes, list(places), len(set(of_terms)), arrays)
        by_prompt = np.array(arrays["similarities"])[[places[text] for text in of_terms]][:, code_of.ravel()]
        similarity = by_prompt.reshape(len(templates), len(colors.terms), -1).swapaxes(1, 2)
        best = first[arrays["best"]][[places[text] for text in of_names]].reshape(len(templates), len(colors.names))
    found = _result(colors, templates, similarity, best)
    arrays.clear()
    arrays |= found
