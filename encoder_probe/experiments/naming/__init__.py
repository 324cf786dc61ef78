"""`stage=naming`: a VLM chooses a colour's name. `stage=words` shares its colours, its analysis and its figures."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from encoder_probe.hashing import sha256
from encoder_probe.imports import deferred
from encoder_probe.settings import Settings, as_list
from encoder_probe.stage_settings.vlm import VlmSettings
from encoder_probe.stages.questions import BY_QUESTION, QUESTION_VARIABLES, QuestionSet
from encoder_probe.stages.vlm import VlmStage, vlm_layout
from encoder_probe.store.schema import Schema, Variable, coordinate

if TYPE_CHECKING:
    from encoder_probe.experiments.naming import questions, scoring, section
    from encoder_probe.stimuli.color_names import NamedColors
    from encoder_probe.stimuli.color_surveys import ColorTable
else:
    questions, scoring, section = deferred(__name__, "questions", "scoring", "section")

QUESTIONS = ("What color is this image? Choose one of: {}.",)


def _read_table(value: object) -> object:
    from encoder_probe.stimuli.color_surveys import read_color_table

    return read_color_table(value)


def _terms(value: object) -> list[str]:
    from encoder_probe.stimuli.color_surveys import term_key

    terms = [" ".join(str(term).split()) for term in as_list(value)]
    has_repeats = len(set(map(term_key, terms))) < len(terms)
    if len(terms) < 2 or has_repeats or not all(terms):
        raise ValueError(" must list two or more different words, as in [red,green].")
    return terms


def _share_columns(value: object) -> list[str]:
    columns = [str(column) for column in as_list(value)]
    if len(columns) == 1 and columns[0].lower() == "none":
        return []
    return _terms(columns)


def _templates(value: object) -> list[str]:
    templates = ["{}" if item == {} else item for item in as_list(value)]  # Hydra reads a bare {} as a mapping
    if not all(isinstance(template, str) and template.count("{}") == 1 for template in templates):
        raise ValueError(""" needs one {} in each, as in 'naming.templates=["the color {}"]'.""")
    return list(dict.fromkeys(templates))


class NamingOptions(Settings):
    colors: Annotated[
        Annotated[Any, AfterValidator(_read_table)] | None, "a table of colours; null is the XKCD survey's"
    ] = None
    terms: Annotated[
        Annotated[tuple[str, ...], BeforeValidator(_terms)] | None, "null is the table's, or the 11 basic terms"
    ] = None
    shares: Annotated[
        Annotated[tuple[str, ...], BeforeValidator(_share_columns)] | None,
        "the table's columns of people's answers, or none; null is those that the table makes plain",
    ] = None
    templates: Annotated[Annotated[tuple[str, ...], BeforeValidator(_templates)] | None, "prompts, each with {}"] = None

    def named_colors(self) -> "NamedColors":
        from encoder_probe.stimuli.color_names import NamedColors

        return NamedColors.of(self.colors, self.terms, self.shares)

    def shared(self) -> dict[str, Any]:
        """Give the settings, with the table as its hash."""
        settings = self.model_dump(mode="json", include={"terms", "templates"})
        settings["colors"] = None
        if self.colors:
            settings["colors"] = sha256(repr(self.colors) + self._reading(self.colors))
        if self.shares is not None:
            settings["shares"] = list(self.shares) or "none"
        return settings

    def _reading(self, table: "ColorTable") -> str:
        """Say how a table is read, if it could be read in more than one way, so that a study never mixes two."""
        from encoder_probe.stimuli.color_surveys import shares_in

        shares = shares_in(table, self.terms or (), self.shares)
        has_other_numbers = len(table.numbers) > max(shares.shape[1], 1)
        is_plain = not (table.counts or table.repeats_colors or has_other_numbers)
        return "" if is_plain else f"pooled by {table.counts}, with the shares {list(shares)}"


def as_overrides(shared: Mapping[str, Any]) -> dict[str, Any]:
    """Give the `naming` keys of a command that would have these shared settings."""
    overrides = {f"naming.{key}": shared[key] for key in NamingOptions.model_fields if shared.get(key)}
    if "naming.colors" in overrides:
        overrides["naming.colors"] = "YOUR_COLORS"  # the study has only the table's hash
    return overrides


class NamingSettings(VlmSettings):
    usual_mode = "constrained"

    naming: NamingOptions = Field(default_factory=NamingOptions)

    def shared(self) -> dict[str, Any]:
        return self.naming.shared()


def _color_variables(dim: str) -> dict[str, Variable]:
    """Describe the colours, which lie along `dim`, and what people call them."""
    return {
        "srgb": Variable((dim, "channel"), "colour, in sRGB from 0 to 1"),
        "human": Variable((dim, "term"), "share of people who give the colour this term"),
        "prototype": Variable(("term", "channel"), "typical colour of the term", "CIELAB unit"),
        "term": coordinate("term", "colour term", blank="selected"),
    }


# The variables of `stage=words` that the shared analysis reads.
WORDS_VARIABLES = {
    "similarity": Variable(("encoder", "template", "color", "term"), "cosine similarity of the image and the prompt"),
    **_color_variables("color"),
    "template": coordinate("template", "prompt, with {} for the word", blank="selected"),
    "color": coordinate("color", "name or code of the colour", blank="selected"),
}
SCHEMA = Schema(
    "naming",
    valid=Variable(BY_QUESTION, "whether the reply is well formed"),
    named=Variable(BY_QUESTION, "term that the reply gives, read leniently"),
    correct=Variable(BY_QUESTION, "whether the reply is well formed, and gives people's commonest term"),
    position=Variable(BY_QUESTION, "place of that term among the options, from 0"),
    **_color_variables("question"),
    color=coordinate("question", "name or code of the colour", blank="selected"),
    **QUESTION_VARIABLES,
)

STAGE = VlmStage(
    "naming",
    NamingSettings,
    SCHEMA,
    vlm_layout("naming", questions="naming-questions"),
    QuestionSet(
        write=questions.write,
        matches=questions.matches,
        read=questions.read,
        select=questions.select,
        describe=questions.describe,
        arrays=questions.arrays,
        grade=questions.grade,
    ),
    baselines={"random": questions.guess, "always_a": questions.first_option, "oracle": questions.oracle},
    title="Naming",
    purpose="what does a VLM call a colour?",
    scores=scoring.scores,
    remarks=section.remarks,
    section=section.section,
    faults=section.faults,
    check_more=questions.check,
    more_warnings=section.symptom_warnings,
)
