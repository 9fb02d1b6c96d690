"""Reads --pod-template: what a site adds to every pod. The cluster judges the keys that envbuild does not touch."""

from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from envbuild.documents.text import read_text
from envbuild.documents.yaml_file import YamlFile

Object = dict[str, Any]

_EXAMPLE = "Write it like a Pod, with `metadata` and `spec`"


class _Open(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)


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
    # This reader places faults on their lines, and keeps every value as text. The cluster needs their types.
    file = YamlFile(path)
    file.raise_problems()
    data = _without_empty_keys(yaml.safe_load(read_text(path)))
    keys = ["template"] if isinstance(data, dict) and "template" in data else []
    if keys:
        data = data["template"]
    is_spec_alone = isinstance(data, dict) and data.keys().isdisjoint({"metadata", "spec"})
    try:
        pod = _Pod.model_validate({"spec": data} if is_spec_alone else data)
    except ValidationError as error:
        for detail in error.errors():
            where = ".".join(map(str, detail["loc"])) or "the file"
            fix = "Put it in quotes" if detail["type"] == "string_type" else _EXAMPLE
            file.complain([*keys, *detail["loc"]], f"{where}: {detail['msg'].lower()}", fix)
        file.raise_problems()
    metadata = pod.metadata.model_dump(include={"labels", "annotations"}, exclude_defaults=True)
    return {"metadata": metadata, "spec": pod.spec.model_dump(mode="json", exclude_unset=True)}


def _without_empty_keys(data: object) -> Any:
    if isinstance(data, dict):
        return {key: _without_empty_keys(value) for key, value in data.items() if value is not None}
    if isinstance(data, list):
        return list(map(_without_empty_keys, data))
    return data
