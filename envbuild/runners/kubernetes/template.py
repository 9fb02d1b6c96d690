"""Reads --pod-template, the settings that a site adds to every pod.

Only the keys that envbuild changes are validated here. The cluster validates the others.
"""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from envbuild.documents.yaml_file import YamlFile
from envbuild.documents.yaml_tree import Node
from envbuild.runners.kubernetes.objects import Object

# Values under these keys stay text, even if they look like numbers or booleans.
_ALWAYS_TEXT = (
    "labels",
    "annotations",
    "nodeSelector",
    "matchLabels",
    "name",
    "key",
    "value",
    "values",
    "args",
    "command",
)


class _AllowsExtraKeys(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Metadata(_AllowsExtraKeys):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Container(_AllowsExtraKeys):
    env: list[Object] = []
    volumeMounts: list[Object] = []
    resources: dict[str, Object | list[Object]] = {}


class _Spec(_AllowsExtraKeys):
    containers: list[_Container] = []
    volumes: list[Object] = []
    nodeSelector: dict[str, str] = {}
    affinity: dict[str, Object] = {}


class _Pod(BaseModel):
    model_config = ConfigDict(extra="forbid")

    apiVersion: str = ""
    kind: str = ""
    metadata: _Metadata = _Metadata()
    spec: _Spec = _Spec()
    status: Object = {}


def read_template(path: Path | None) -> Object:
    """Return a pod's `metadata` and `spec`. The file may hold a Pod, a PodTemplate, or a pod's spec alone."""
    if not path:
        return {"metadata": {}, "spec": {}}
    file = YamlFile(path)
    file.raise_problems()
    pod = _validate(file)
    return {
        "metadata": pod.metadata.model_dump(include={"labels", "annotations"}, exclude_defaults=True),
        "spec": pod.spec.model_dump(mode="json", exclude_unset=True),
    }


def _validate(file: YamlFile) -> _Pod:
    data = _with_types(file.root)
    outer_keys = []
    if isinstance(data, dict) and "template" in data:
        outer_keys = ["template"]
        data = data["template"]
    is_spec_alone = isinstance(data, dict) and "metadata" not in data and "spec" not in data
    if is_spec_alone:
        data = {"spec": data}
    try:
        return _Pod.model_validate(data)
    except ValidationError as error:
        for detail in error.errors():
            # The key `spec` that was added above is not in the file.
            inner_keys = detail["loc"][1:] if is_spec_alone else detail["loc"]
            keys = [*outer_keys, *inner_keys]
            where = ".".join(str(key) for key in keys) or "the file"
            # For this type of error, pydantic's message would name one of the classes above.
            cause = "it should hold keys and values" if detail["type"] == "model_type" else detail["msg"].lower()
            file.complain(keys, f"{where}: {cause}", "Write it as in a Pod")
        file.raise_problems()
        raise


def _with_types(node: Node) -> Any:
    """Convert numbers and booleans. envbuild's YAML reader keeps every value as text, but the cluster needs types."""
    if isinstance(node.value, dict):
        mapping = {}
        for key, child in node.value.items():
            if child.value is not None:
                mapping[key] = child.plain() if key in _ALWAYS_TEXT else _with_types(child)
        return mapping
    if isinstance(node.value, list):
        return [_with_types(child) for child in node.value]
    if node.value and not node.is_quoted and re.fullmatch(r"-?[0-9]+|true|false", node.value, re.IGNORECASE):
        return yaml.safe_load(node.value)
    return node.value
