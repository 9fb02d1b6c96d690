"""Reads fields of Kubernetes objects, which envbuild keeps as the API's plain JSON."""

from typing import Any

Object = dict[str, Any]


def condition(item: Object, condition_type: str) -> Object:
    """One of an object's status conditions. It is empty if the object has no condition of that type."""
    conditions: list[Object] = item.get("status", {}).get("conditions", [])
    for candidate in conditions:
        if candidate["type"] == condition_type:
            return candidate
    return {}


def all_containers(pod: Object) -> list[Object]:
    """A pod's containers, with its init containers first."""
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def all_container_statuses(pod: Object) -> list[Object]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]
