"""schema: the JSON Schema of matrix files and stack files, for editors."""

from typing import Any

from envbuild.errors import BadInput
from envbuild.model.matrix import Matrix
from envbuild.model.stack import Stack
from envbuild.results import SchemaResult

_MODELS: dict[str, type[Matrix] | type[Stack]] = {"matrix": Matrix, "stack": Stack}
# A file may give each of these as one line of text, in place of a mapping.
_MODELS_WITH_SHORTHAND = ("Package", "RequirementsFile")


def schema(kind: str) -> SchemaResult:
    if kind not in _MODELS:
        raise BadInput("unknown-schema", f"There is no schema '{kind}'.", f"Use one of: {', '.join(_MODELS)}.")
    document: dict[str, Any] = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    document |= _loosened(_MODELS[kind].model_json_schema(by_alias=True))
    # Keys that begin with x- hold YAML anchors.
    return SchemaResult(document | {"patternProperties": {"^x-": {}}})


def _loosened(part: Any) -> Any:
    """Accepts what people write. An editor reads `2.11` as a number, where envbuild reads it as text."""
    if isinstance(part, list):
        return [_loosened(item) for item in part]
    if not isinstance(part, dict):
        return part
    loosened = {key: _loosened(value) for key, value in part.items()}
    if part.get("type") == "string":
        loosened["type"] = ["string", "number", "boolean"]
    if part.get("type") == "object" and part.get("title") in _MODELS_WITH_SHORTHAND:
        loosened["type"] = ["object", "string"]
    return loosened
