"""Reads --pod-template: what a site adds to every pod. The cluster judges the keys that envbuild does not touch."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from envbuild.documents.yaml_file import YamlFile
from envbuild.documents.yaml_tree import Node

Object = dict[str, Any]

# Whatever is under these keys is text, however it looks.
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


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow")


class _Metadata(_Open):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Container(_Open):
    env: list[Object] = []
    volumeMounts: list[Object] = []
    resources: dict[str, Object | list[Object]] = {}


class _Spec(_Open):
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
    """`metadata` and `spec`. The file may be a Pod, a PodTemplate, or a pod's spec alone."""
    if not path:
        return {"metadata": {}, "spec": {}}
    file = YamlFile(path)
    file.raise_problems()
    data = _typed(file.root)
    keys = ["template"] if isinstance(data, dict) and "template" in data else []
    if keys:
        data = data["template"]
    is_spec_alone = isinstance(data, dict) and data.keys().isdisjoint({"metadata", "spec"})
    try:
        pod = _Pod.model_validate({"spec": data} if is_spec_alone else data)
    except ValidationError as error:
        for detail in error.errors():
            path_in_file = [*keys, *detail["loc"][1 if is_spec_alone else 0 :]]
            where = ".".join(map(str, path_in_file)) or "the file"
            # pydantic's own words would name one of the classes above.
            cause = "it should hold keys and values" if detail["type"] == "model_type" else detail["msg"].lower()
            file.complain(path_in_file, f"{where}: {cause}", "Write it as in a Pod")
        file.raise_problems()
    metadata = pod.metadata.model_dump(include={"labels", "annotations"}, exclude_defaults=True)
    return {"metadata": metadata, "spec": pod.spec.model_dump(mode="json", exclude_unset=True)}


def _typed(node: Node) -> Any:
    """The reader keeps every value as text, and the cluster wants its numbers and booleans."""
    if isinstance(node.value, dict):
        given = {key: child for key, child in node.value.items() if child.value is not None}
        return {key: child.plain() if key in _ALWAYS_TEXT else _typed(child) for key, child in given.items()}
    if isinstance(node.value, list):
        return list(map(_typed, node.value))
    if node.value and not node.is_quoted and re.fullmatch(r"-?[0-9]+|true|false", node.value, re.IGNORECASE):
        return yaml.safe_load(node.value)
    return node.value
