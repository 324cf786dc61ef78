"""The base of all typed settings. They are parsed once, by `parse`, and can be trusted from then on.

A validator's ValueError holds the rest of a sentence that begins with the setting's key.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ValidationError, WrapValidator
from pydantic.fields import FieldInfo

from encoder_probe.errors import ProbeError, one_of

T = TypeVar("T")
_MESSAGES = {
    "bool_type": " must be true or false.",
    "extra_forbidden": " is an unknown setting. A newer encoder_probe may have it.",
}


def _between(kind: str, low: float, high: float) -> WrapValidator:
    def check(value: object, convert: Callable[[object], Any]) -> Any:
        with suppress(ValidationError):
            clean = convert(value)
            if clean is None or (low <= clean <= high and not isinstance(value, bool)):
                return clean
        raise ValueError(f" must be a {kind} from {low} to {high}, not {value!r}.")

    return WrapValidator(check)


whole = partial(_between, "whole number")
number = partial(_between, "number")


def choice(options: Collection[str]) -> BeforeValidator:
    def check(value: object) -> str:
        try:
            return one_of("", value, options)
        except ProbeError as error:
            raise ValueError(error) from None

    return BeforeValidator(check)


def as_list(value: Any) -> list[Any]:
    """Make a list, of one item for a single value."""
    is_one = isinstance(value, str | Mapping) or callable(value) or not isinstance(value, Iterable)  # a module is one
    items = [value] if is_one else list(value)
    if not items or value is None:
        raise ValueError(" is empty; give at least one value.")
    return items


def as_path(value: object) -> Path:
    if value in (None, "") or isinstance(value, list | dict):
        raise ValueError(" must name one file or folder.")
    return Path(str(value)).expanduser()


Many = Annotated[tuple[T, ...], BeforeValidator(as_list)]
UserPath = Annotated[Path, BeforeValidator(as_path)]
Seed = Annotated[int, whole(0, 2**32 - 1)]


def takes_text(annotation: Any) -> bool:
    """Tell whether a field's value, or each item of its list, is text and never a number, a flag or a mapping."""
    kind = get_origin(annotation) or annotation
    arguments = get_args(annotation)
    if kind in (Union, UnionType):
        return all(takes_text(option) for option in arguments if option is not NoneType)
    if kind is Literal:
        return all(isinstance(value, str) for value in arguments)
    if kind in (Annotated, tuple, list, set, frozenset, Sequence):
        return bool(arguments) and takes_text(arguments[0])
    return not (isinstance(kind, type) and issubclass(kind, int | float | Mapping))


class Settings(
    BaseModel,
    frozen=True,
    extra="forbid",
    validate_default=True,
    coerce_numbers_to_str=True,
    serialize_by_alias=True,
    defer_build=True,  # so that --help builds no validator
):
    """--help shows each field's default, and any text in its annotation. A field that is itself Settings is a group."""

    derived: ClassVar[tuple[str, ...]] = ()  # fields that follow from the others, and that a user does not set

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            # pydantic's own text would repeat the value, which may be a key.
            fault = error.errors()[0]
            key = ".".join(part for part in fault["loc"] if isinstance(part, str))
            rest = fault.get("ctx", {}).get("error") or _MESSAGES.get(fault["type"], f": {fault['msg']}.")
            raise ProbeError(f"{key}{rest}") from None

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @classmethod
    def dotted_fields(cls) -> dict[str, FieldInfo]:
        """List the fields by their keys on the command line."""
        fields: dict[str, FieldInfo] = {}
        for name, field in cls.model_fields.items():
            if group := getattr(field.annotation, "dotted_fields", None):
                fields |= {f"{name}.{key}": inner for key, inner in group().items()}
            elif name not in cls.derived:
                fields[field.alias or name] = field
        return fields
