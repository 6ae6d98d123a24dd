"""The bases of every recipe section and stored document."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

Fraction = Annotated[float, Field(ge=0, lt=1)]
Ratio = Annotated[float, Field(gt=0, le=1)]


class Strict(BaseModel):
    """Rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class Versioned(Strict):
    """A stored document. The default of `format_version` is the newest that this release reads."""

    format_version: int = 1

    @field_validator("format_version")
    @classmethod
    def _readable(cls, version: int) -> int:
        if version > cls.model_fields["format_version"].default:
            raise ValueError("written by a newer actspan, so upgrade this one")
        return version


def flattened(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """{"a": {"b": 1}} as {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def first_difference(stored: BaseModel, planned: BaseModel, fields: set[str] | None = None) -> str | None:
    before, after = (flattened(document.model_dump(include=fields)) for document in (stored, planned))
    for key in after | before:
        if before.get(key) != after.get(key):
            return f"{key} was {before.get(key)}, and is now {after.get(key)}"
    return None
