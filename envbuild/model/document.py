"""The base class of all typed documents, and how documents are hashed and read from storage."""

import hashlib
import json
from datetime import datetime, timezone
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, StringConstraints, ValidationError

from envbuild.errors import BadInput, newer_format

Item = TypeVar("Item")
Stored = TypeVar("Stored", bound="Document")

_RESTORE = "Restore it from version control, an export or a saved copy."

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
# The YAML reader gives every value as text.
Format = Annotated[Literal[1], BeforeValidator(lambda value: 1 if value == "1" else value)]


class Document(BaseModel):
    # `defer_build` keeps start-up quick: a command builds the validators of only the documents that it reads.
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=False)
    NEWEST_FORMAT: ClassVar[int] = 1

    def compact(self) -> dict[str, Any]:
        """Return JSON data without the fields that have their default value.

        Stored hashes are made from this data, so a field that is added later changes none of them. For the same
        reason, a default must never change.
        """
        data = self.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        if "format" in type(self).model_fields:
            # The format is always written, also when it is the default.
            return {"format": 1} | data
        return data

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class _OneOrMany:
    """Makes the JSON schema of a list accept a single item too."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        many = handler(schema)
        return {"anyOf": [many, many["items"]]}


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


# A list that may be written as a single value: `system: git` means `system: [git]`.
Many = Annotated[list[Item], BeforeValidator(_as_list), _OneOrMany()]


def digest_of(data: object) -> str:
    """SHA-256 of canonical JSON: sorted keys, no spaces, ASCII."""
    return hashlib.sha256(json.dumps(data, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def now() -> str:
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def parse_stored(kind: type[Stored], text: str | bytes, origin: str) -> Stored:
    """Read a record that envbuild wrote. `origin` tells the user where the text came from, if it cannot be read."""
    return validate_stored(kind, load_stored(text, origin, kind.NEWEST_FORMAT), origin)


def load_stored(text: str | bytes, origin: str, newest_format: int = 1) -> Any:
    """Parse a record's JSON, and refuse a format that only a newer envbuild can read."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BadInput("damaged-record", f"{origin} is not valid JSON: {error}.", _RESTORE) from None
    if isinstance(data, dict) and isinstance(data.get("format"), int) and data["format"] > newest_format:
        raise newer_format(origin, data["format"], newest_format)
    return data


def validate_stored(kind: type[Stored], data: object, origin: str) -> Stored:
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "content"
        raise BadInput("damaged-record", f"{origin} is damaged: {where}: {first['msg']}.", _RESTORE) from None
