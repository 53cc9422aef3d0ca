"""What settings are made of: sections, lists of names, and the messages for wrong values."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from latentab.base.errors import InputError, did_you_mean
from latentab.base.names import as_stored
from latentab.places.database import as_place

T = TypeVar("T")
_MAX_PROBLEMS = 10


def split_commas(value: Any) -> Any:
    """Split ``a,b`` into a list, and return anything but a string unchanged.

    As in a CSV file, a name in double quotes keeps its commas and outer spaces.
    """
    if not isinstance(value, str):
        return value
    return [
        bare.strip() if bare else enclosed.replace('""', '"')
        for enclosed, bare in re.findall(r'\s*"((?:[^"]|"")+)"\s*(?=,|\Z)|([^,]+)', value)
    ]


def join_commas(names: Iterable[str]) -> str:
    """Join names with commas, quoted so that ``split_commas`` gives the same names back."""
    return ",".join(
        '"' + name.replace('"', '""') + '"' if re.search(r'[,"]|^\s|\s$|^null$', name) else name
        for name in names
    )


# A list with every line commented out is null in YAML.
Names = Annotated[list[str], BeforeValidator(lambda v: [] if v is None else split_commas(v))]
# The store renames a few columns (see latentab.base.names). Users give the name in their own table.
ColumnName = Annotated[str, AfterValidator(as_stored)]
ColumnNames = Annotated[Names, AfterValidator(as_stored)]


TablePlace = Annotated[str, BeforeValidator(as_place)]


def _check_keys(values: Mapping[str, Any], known: list[str]) -> None:
    for key in values:
        if key not in known:
            raise InputError(f"unknown setting {key!r}. {did_you_mean(str(key), known)}")


class Section(BaseModel):
    """A group of settings. It is immutable, and an unknown key is an error."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            _check_keys(values, list(cls.model_fields))
        return values


def parse(kind: type[T], values: Mapping[str, Any], section: str = "", where: str = "") -> T:
    """Build a config section or an encoder's settings, or say which settings are wrong."""
    try:
        if dataclasses.is_dataclass(kind):
            _check_keys(values, [field.name for field in dataclasses.fields(kind)])
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        problems = []
        for found in error.errors()[:_MAX_PROBLEMS]:
            parts = (f"[{p}]" if isinstance(p, int) else f".{p}" for p in found["loc"])
            key = "".join((section, *parts)).lstrip(".")
            cause = found["msg"].removeprefix("Value error, ")
            is_shown = not isinstance(found["input"], Mapping) and "://" not in str(found["input"])
            given = f", got {found['input']!r:.80}" if is_shown else ""  # a URL may hold a password
            problems.append(f"{key or 'settings'}: {cause}{given}")
        raise InputError(where + "; ".join(problems)) from None
    except InputError as error:
        raise InputError(f"{where}{section}: {error}") from None
