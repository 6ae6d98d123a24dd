"""JSON documents: users' files, and our own versioned ones."""

import json
from collections import Counter
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from actspan import storage
from actspan.errors import ActspanError, first_fault
from actspan.storage import Location

MAX_TEXT_BYTES = 2 << 30

Parsed = TypeVar("Parsed")


def read_text(location: Location) -> str:
    try:
        return storage.read(location, MAX_TEXT_BYTES).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ActspanError(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error


def read_json(location: Location) -> Any:
    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries = dict(pairs)
        if len(entries) < len(pairs):  # The parser would keep the last, and lose the others unseen.
            ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
            raise ActspanError(f"{location} lists {key!r} twice. Merge the entries, or rename one.")
        return entries

    try:
        return json.loads(storage.read(location, MAX_TEXT_BYTES), object_pairs_hook=refuse_repeats)
    except (ValueError, RecursionError) as error:
        raise ActspanError(f"{location} is not valid JSON: {error}.") from error


def validated(schema: type[Parsed], content: object, location: Location) -> Parsed:
    try:
        return TypeAdapter(schema).validate_python(content)
    except ValidationError as error:
        raise ActspanError(f"{location}: {first_fault(error)}.") from error


def read_document(schema: type[Parsed], location: Location) -> Parsed:
    return validated(schema, read_json(location), location)


def write_document(location: Location, document: BaseModel) -> None:
    storage.write(location, document.model_dump_json(indent=2).encode() + b"\n")
