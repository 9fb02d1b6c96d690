"""What all results share."""

from typing import Any, TypeVar

import msgspec

from envbuild.errors import EnvbuildError

JSON_FORMAT = 1

SomePart = TypeVar("SomePart", bound="Part")


class Part(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A part of a result. Each attribute is a field of `--json`, which leaves out a field that has its default."""

    @classmethod
    def from_json(cls: type[SomePart], fields: dict[str, Any]) -> SomePart:
        return msgspec.convert(fields, cls)

    def as_json(self) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(self, enc_hook=lambda error: error.as_json())
        return fields


class Result(Part, kw_only=True):
    """What a command found or did."""

    # Set only in the result that an error carries, as `error.result`.
    error: EnvbuildError | None = None
    warnings: list[str] = []
    # How to name each manifest to a person, by its id: `train@sdk5.2-torch2.11 (3f2a9c41d07e)`.
    labels: dict[str, str] = {}

    @property
    def format(self) -> int:
        return JSON_FORMAT

    @property
    def ok(self) -> bool:
        return self.error is None

    def as_json(self) -> dict[str, Any]:
        """The document that `--json` prints."""
        envelope: dict[str, Any] = {"format": self.format, "ok": self.ok, "error": None, "warnings": []}
        return envelope | super().as_json()
