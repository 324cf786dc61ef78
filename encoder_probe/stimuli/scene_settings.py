"""The settings that decide how a colour is drawn."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, model_validator

from encoder_probe.errors import ProbeError
from encoder_probe.settings import Seed, Settings, as_list, choice, number

# Each is drawn by the function of its name in scenes.py, from these settings.
SCENES = {
    "flat": (),
    "disc": ("size", "surround"),
    "texture": ("seed",),
    "mondrian": ("size", "seed"),
    "image": ("size", "surround", "image", "seed"),
}


def _three(value: object) -> list[Any]:
    if len(items := as_list(value)) != 3:
        raise ValueError(f" must be a CIELAB colour such as [50,0,0], not {value!r}.")
    return items


def _find_pictures(value: object) -> object:
    from encoder_probe.stimuli.pictures import find_pictures

    return find_pictures(as_list(value))


_Coordinate = Annotated[float, number(-200, 200)]
_Pictures = Annotated[
    Any, AfterValidator(_find_pictures), PlainSerializer(lambda found: [{"sha256": each.sha256} for each in found])
]


class SceneSettings(Settings, extra="ignore"):
    """The part of `protocol` that every stage on encoders reads."""

    optional: ClassVar[tuple[str, ...]] = ("size", "surround", "image", "seed")  # only some scenes use these

    scene: Annotated[str, choice(SCENES), "or disc, texture, mondrian, image"] = "flat"
    size: Annotated[float, number(0.01, 1), "the disc's diameter, as a share of the side"] = 0.5
    surround: Annotated[
        tuple[_Coordinate, _Coordinate, _Coordinate], BeforeValidator(_three), "around the disc, in CIELAB"
    ] = (50, 0, 0)
    image: Annotated[_Pictures | None, "a picture or a folder of pictures"] = None
    seed: Seed = 0

    @property
    def pictures(self) -> int:
        return len(self.image or ()) if self.scene == "image" else 1

    def unused(self) -> list[str]:
        """The settings that were changed and have no effect."""
        changed = (key for key in self.optional if getattr(self, key) != type(self).model_fields[key].default)
        return [key for key in changed if not self._uses(key)]

    def _uses(self, key: str) -> bool:
        return key in SCENES[self.scene]

    def why_unused(self, key: str) -> str:
        """Say why one of `unused` has no effect."""
        scenes = " or ".join(name for name, keys in SCENES.items() if key in keys)
        return f"protocol.{key} needs protocol.scene={scenes}; the scene is {self.scene}."

    def in_effect(self) -> Self:
        """With the unused settings at their defaults, so that equal stimuli have equal settings."""
        defaults = type(self)()
        return self.model_copy(update={key: getattr(defaults, key) for key in self.unused()})

    @model_validator(mode="after")
    def _check_pictures(self) -> Self:
        if self.scene == "image" and not self.image:
            raise ProbeError("protocol.scene=image needs protocol.image: a picture, or a folder of pictures.")
        return self
