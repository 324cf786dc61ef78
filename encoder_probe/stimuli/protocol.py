"""The settings that decide which colours are shown, how they are drawn, and what they are scored against."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from encoder_probe.errors import ProbeError, one_of
from encoder_probe.imports import is_own_code
from encoder_probe.settings import Many, Seed, Settings, as_list, choice, number, whole

# Each is drawn by the function of its name in scenes.py, from these settings.
SCENES = {
    "flat": (),
    "disc": ("size", "surround"),
    "texture": ("seed",),
    "mondrian": ("size", "seed"),
    "image": ("size", "surround", "image", "seed"),
}

SCENE_HASHES = ("scene_sha256", "scene_source_sha256")
MAX_CELLS = 10_000
MAX_STIMULI = 5_000_000
_GRID = ("hues", "chromas", "lightness")


def _scene_name(value: object) -> str:
    if is_own_code(value):
        return str(value)
    try:
        return one_of("", value, SCENES)
    except ProbeError as error:
        raise ValueError(f"{error} Write your own as python:MODULE:FUNCTION.") from None


def _scene_hashes(scene: object) -> dict[str, str]:
    """Hash the user's own scene. A built-in one has empty hashes."""
    if not is_own_code(scene):
        return dict.fromkeys(SCENE_HASHES, "")
    from encoder_probe.stimuli.own_scenes import OwnScene

    user_scene = OwnScene(str(scene))
    return {"scene_sha256": user_scene.drawing_hash(), "scene_source_sha256": user_scene.source_hash()}


def _three_coordinates(value: object) -> list[Any]:
    items = as_list(value)
    if len(items) != 3:
        raise ValueError(f" must be a CIELAB colour such as [50,0,0], not {value!r}.")
    return items


def _find_pictures(value: object) -> object:
    from encoder_probe.stimuli.pictures import find_pictures

    return find_pictures(as_list(value))


SceneName = Annotated[str, BeforeValidator(_scene_name)]
_Coordinate = Annotated[float, number(-200, 200)]
_Pictures = Annotated[
    Any,
    AfterValidator(_find_pictures),
    PlainSerializer(lambda pictures: [{"sha256": picture.sha256} for picture in pictures]),
]


class SceneSettings(Settings, extra="ignore"):
    """The part of `protocol` that every stage on encoders reads."""

    optional: ClassVar[tuple[str, ...]] = ("size", "surround", "image", "seed")  # only some scenes use these

    derived = SCENE_HASHES

    scene: Annotated[SceneName, "or disc, texture, mondrian, image, python:MODULE:FUNCTION"] = "flat"
    scene_sha256: str = Field("", exclude_if=lambda digest: not digest)  # of what the user's own scene draws
    scene_source_sha256: str = Field("", exclude_if=lambda digest: not digest)
    size: Annotated[float, number(0.01, 1), "the disc's diameter, as a share of the side"] = 0.5
    surround: Annotated[
        tuple[_Coordinate, _Coordinate, _Coordinate], BeforeValidator(_three_coordinates), "around the disc, in CIELAB"
    ] = (50, 0, 0)
    image: Annotated[_Pictures | None, "a picture or a folder of pictures"] = None
    seed: Seed = 0

    @model_validator(mode="before")
    @classmethod
    def _hash_own_scene(cls, values: Any) -> Any:
        """Hash the user's own scene, unless the hashes are there: a study's settings are read without its code."""
        if isinstance(values, Mapping) and not values.get("scene_sha256"):
            return {**values, **_scene_hashes(values.get("scene"))}
        return values

    def with_scene(self, name: str) -> Self:
        return self.model_copy(update={"scene": name, **_scene_hashes(name)})

    @property
    def is_users_scene(self) -> bool:
        return is_own_code(self.scene)

    @property
    def clips(self) -> bool:
        """Tell whether images are kept within [0, 1], as a texture's brightest parts need."""
        return True

    @property
    def pictures(self) -> int:
        """Count the backgrounds that the colours take turns on."""
        return len(self.image or ()) if self.scene == "image" else 1

    def unused(self) -> list[str]:
        """List the settings that were changed and have no effect."""
        fields = type(self).model_fields
        changed = [key for key in self.optional if getattr(self, key) != fields[key].default]
        return [key for key in changed if not self._uses(key)]

    def _uses(self, key: str) -> bool:
        return key in SCENES.get(self.scene, ())

    def why_unused(self, key: str) -> str:
        """Say why one of `unused` has no effect."""
        scenes = " or ".join(name for name, keys in SCENES.items() if key in keys)
        return f"protocol.{key} needs protocol.scene={scenes}; the scene is {self.scene}."

    def in_effect(self) -> Self:
        """Put the unused settings at their defaults, so that equal stimuli have equal settings."""
        defaults = type(self)()
        return self.model_copy(update={key: getattr(defaults, key) for key in self.unused()})

    @model_validator(mode="after")
    def _check_pictures(self) -> Self:
        if self.scene == "image" and not self.image:
            raise ProbeError("protocol.scene=image needs protocol.image: a picture, or a folder of pictures.")
        return self


def distinct(axis: tuple[float, ...]) -> tuple[float, ...]:
    # Modulo 360 makes hues 0 and 360 the same, and leaves every allowed chroma as it is.
    if len({value % 360 for value in axis}) < len(axis):
        raise ValueError(" holds the same value twice, which would count its cells twice.")
    return tuple(map(abs, axis))  # -0.0 is 0.0


def _read_references(value: object) -> object:
    from encoder_probe.stimuli.references import references_from

    return references_from(value, MAX_CELLS)


class Protocol(SceneSettings, extra="forbid"):
    optional = ("size", "surround", "image", *_GRID)

    sampling: Annotated[
        str, choice(("balanced", "uniform")), "half inside the region, or uniform; protocol=published adds cie94"
    ] = "balanced"
    hues: Annotated[Many[Annotated[float, number(0, 360)]], AfterValidator(distinct)] = tuple(range(0, 360, 20))
    chromas: Annotated[Many[Annotated[float, number(0, 200)]], AfterValidator(distinct)] = (5, 20, 60, 80)
    lightness: Annotated[float, number(0, 100)] = 50
    threshold: Annotated[float, number(0.01, 10)] = 1
    formula: Annotated[str, choice(("ciede2000", "cie94")), "or cie94"] = "ciede2000"
    samples: Annotated[int, whole(2, 20_000)] = 500
    bits: Annotated[str, choice(("float", "8")), "or 8"] = "float"
    gamut: Annotated[str, choice(("clip", "extend")), "or extend"] = "clip"
    # The file is read here and once. A study stores its colours, as rows of a name and L*, a*, b*.
    references: Annotated[
        Annotated[Any, AfterValidator(_read_references)] | None, "a table of your own colours, for hues and chromas"
    ] = None
    space: Annotated[str, choice(("ab", "lab")), "samples in a disc of one lightness, or lab: in a ball"] = "ab"

    @property
    def axes(self) -> dict[str, list[Any]]:
        """Return the cube's dimensions for the cells, and their labels."""
        if self.references:
            return {"reference": [name for name, *_ in self.references]}
        return {"chroma": list(self.chromas), "hue": list(self.hues)}

    @property
    def clips(self) -> bool:
        return self.gamut == "clip"

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes.values()))

    def _uses(self, key: str) -> bool:
        if key in _GRID:
            return not self.references
        return super()._uses(key)

    def why_unused(self, key: str) -> str:
        if key in _GRID:
            return f"protocol.{key} cannot go with protocol.references, which give the colours."
        return super().why_unused(key)

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    @model_validator(mode="after")
    def _check_counts(self) -> Self:
        if self.sampling == "balanced" and self.samples % 2:
            raise ProbeError(
                f"protocol.samples={self.samples} is odd; the balanced protocol needs an even count, "
                "half inside the region and half outside."
            )
        if self.cells > MAX_CELLS or self.cells * self.samples > MAX_STIMULI:
            raise ProbeError(
                f"{self.cells} cells of {self.samples} samples is past the limit of {MAX_CELLS:,} cells and "
                f"{MAX_STIMULI:,} samples in all. Use fewer hues, chromas, references or samples."
            )
        return self
