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
        inputs = embedder.encoder.text.tokenize([prompt(template, term) for term in terms])
        token_ids = next(iter(inputs.values()))
        first_with_ids: dict[tuple[int, ...], str] = {}
        for term, ids in zip(terms, token_ids.tolist(), strict=True):
            other = first_with_ids.setdefault(tuple(ids), term)
            if other != term:
                raise ProbeError(
                    f"Its tokenizer reads “{prompt(template, other)}” and “{prompt(template, term)}” alike. "
                    "It may lack their letters, or the template may be too long."
                )


def _of_baseline(embedder: Embedder, colors: NamedColors) -> Floats:
    """Give colour × term: the distance to each term's prototype in the baseline's space, negated."""
    of_colors = embedder.embed_finite(colors.srgb)
    of_prototypes = embedder.embed_finite(lab_to_srgb(colors.prototypes).clip(0, 1))
    return -np.linalg.norm(of_colors[:, None] - of_prototypes, axis=-1)


def _color_to_word(colors: NamedColors, templates: tuple[str, ...], similarity: Floats) -> Arrays:
    """Make the cube's arrays from the template × colour × term similarities."""
    labels = np.array(colors.labels)
    naming = Naming("", colors.terms, colors.prototypes, labels, colors.srgb, colors.human, similarity.argmax(axis=-1))
    return {
        "similarity": similarity.astype(np.float32),
        "accuracy": naming.by_template(),
        "srgb": colors.srgb,
        "human": colors.human,
        "prototype": colors.prototypes,
        "template": np.array(templates),
        "color": labels,
        "term": np.array(colors.terms),
    }


def _word_to_color(colors: NamedColors, templates: tuple[str, ...], best: NDArray[np.intp] | None) -> Arrays:
    """Make the cube's arrays from the template × name indices of the best colours, which a baseline lacks."""
    lab = srgb_to_lab(colors.srgb)
    name_lab = np.array(list(colors.names.values()))
    best_lab = np.full((len(templates), *name_lab.shape), np.nan) if best is None else lab[best]
    return {
        "name": np.array(list(colors.names)),
        "name_lab": name_lab,
        "best_lab": best_lab,
        "name_error": ciede2000(name_lab, best_lab),
        "name_chance": np.array([ciede2000(of_name, lab).mean() for of_name in name_lab]),
    }


def _compare(
    embedder: Embedder, codes: NDArray[np.float32], prompts: list[str], term_prompts: int, arrays: Arrays
) -> Iterator[float]:
    """Embed the colours and then the prompts, going on from what `arrays` has.

    It leaves in `arrays` each prompt's best colour, and the colours' similarities to the first `term_prompts` prompts.
    """
    embeddings = arrays["embeddings"] = list(arrays.get("embeddings", ()))
    similarities = arrays["similarities"] = list(arrays.get("similarities", ()))
    best = arrays["best"] = list(arrays.get("best", ()))
    work = len(codes) + len(prompts) / 3  # a text tower is the cheaper
    while len(embeddings) < len(codes):
        done = len(embeddings)
        embeddings.extend(embedder.embed_finite(codes[done : done + embedder.step]))
        yield len(embeddings) / work
    points = embedder.points(torch.from_numpy(np.array(embeddings)))
    while len(best) < len(prompts):
        done = len(best)
        texts = prompts[done : done + _PROMPTS_IN_A_STEP]
        by_text = (embedder.text_points(texts) @ points.T).numpy()
        del similarities[done:]  # of a step that was interrupted
        similarities.extend(by_text[: max(term_prompts - done, 0)])
        best.extend(by_text.argmax(axis=1))
        yield (len(codes) + len(best) / 3) / work


def measure(embedder: Embedder, settings: WordsSettings, arrays: Arrays) -> Iterator[float]:
    colors = settings.naming.named_colors()
    templates = settings.naming.templates or TEMPLATES
    if embedder.encoder.is_baseline:  # it knows the terms, and no other names
        similarity = np.stack([_of_baseline(embedder, colors)] * len(templates))
        best = None
    else:
        _refuse_alike(embedder, templates, colors.terms)
        # Each distinct image and each distinct prompt is embedded once, with the terms' prompts first.
        shown = with_picture(colors.srgb, np.arange(len(colors.srgb)), settings.protocol)
        codes, color_of_code, code_of_color = np.unique(shown, axis=0, return_index=True, return_inverse=True)
        term_prompts = [prompt(template, term) for template, term in product(templates, colors.terms)]
        name_prompts = [prompt(template, name) for template, name in product(templates, colors.names)]
        prompts = list(dict.fromkeys(term_prompts + name_prompts))
        yield from _compare(embedder, codes, prompts, len(set(term_prompts)), arrays)

        places = {text: place for place, text in enumerate(prompts)}
        term_places = [places[text] for text in term_prompts]
        name_places = [places[text] for text in name_prompts]
        by_prompt = np.array(arrays["similarities"])[term_places][:, code_of_color.ravel()]
        similarity = by_prompt.reshape(len(templates), len(colors.terms), -1).swapaxes(1, 2)
        best = color_of_code[arrays["best"]][name_places].reshape(len(templates), len(colors.names))
    finished = _color_to_word(colors, templates, similarity)
    if colors.names:
        finished |= _word_to_color(colors, templates, best)
    arrays.clear()
    arrays |= finished
