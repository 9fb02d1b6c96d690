"""Writes the pod that runs an image with its cards. `show --format kubernetes` uses this too, with no cluster."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.runners.kubernetes.objects import Object
from envbuild.runners.kubernetes.template import read_template
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access, DeviceAccess

CONTAINER = "main"
# With this value of --runtime, the pod names no RuntimeClass.
NO_RUNTIME = "none"
_SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class Pods:
    """Writes pods from the flags and the pod template of one site."""

    site: Site
    template: Object = field(repr=False)

    @classmethod
    def of(cls, site: Site) -> "Pods":
        return cls(site, read_template(site.pod_template))

    @property
    def selector(self) -> dict[str, str]:
        return {**self.template["spec"].get("nodeSelector", {}), **self.site.selector}

    def device_access(self, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        """Ask the scheduler for cards.

        The device plugin sets the variable that selects cards. If envbuild set it to `all`, the pod could use the
        cards of other pods.
        """
        stack = options.runners.kubernetes
        runtime = device_request.runtime or self.template["spec"].get("runtimeClassName") or stack.runtime_class
        resource = self.site.resource or stack.resource
        if options.reader and not resource:
            hint = "Give --resource NAME, or set `run.runners.kubernetes.resource` in the stack and render again."
            raise BadInput("no-resource", "The stack does not say what Kubernetes calls its cards.", hint)
        cards = 0
        notice = None
        if resource:
            cards, notice = self.site.card_count(device_request)
        access = Access(
            runtime=None if runtime == NO_RUNTIME else runtime,
            env=dict(options.env),
            shm_size=options.shm_size,
            resource=resource,
            cards=cards,
        )
        return DeviceAccess(access, notice=notice)

    def pod(self, image: str, platform: str, access: Access) -> Object:
        """A pod's `metadata` and `spec`: the site's template, with envbuild's own settings added."""
        pod = copy.deepcopy(self.template)
        spec = pod["spec"]
        spec["containers"] = spec.get("containers") or [{}]
        container = main_container(pod)
        container |= {"name": CONTAINER, "image": image}
        architecture = platform.split("/")[1]
        spec["nodeSelector"] = {"kubernetes.io/arch": architecture}
        for label, value in self.selector.items():
            _select_nodes(pod, label, value)
        spec.pop("runtimeClassName", None)
        if access.runtime:
            spec["runtimeClassName"] = access.runtime
        if access.network == "host":
            spec["hostNetwork"] = True
        if access.resource:
            _request_cards(pod, access.resource, access.cards)
        for name, value in access.env.items():
            set_variable(pod, name, value)
        for mount in access.mounts:
            _add_mount(pod, mount)
        if access.shm_size and not _has_mount(pod, _SHARED_MEMORY):
            memory = {"emptyDir": {"medium": "Memory", "sizeLimit": _quantity(access.shm_size)}}
            add_volume(pod, memory, _SHARED_MEMORY)
        return pod


def main_container(pod: Object) -> Object:
    container: Object = pod["spec"]["containers"][0]
    return container


def main_container_status(pod: Object) -> Object:
    """The status is empty until the kubelet has reported it."""
    statuses: list[Object] = pod["status"].get("containerStatuses", [])
    for status in statuses:
        if status["name"] == CONTAINER:
            return status
    return {}


def _request_cards(pod: Object, resource: str, count: int) -> None:
    resources = main_container(pod).setdefault("resources", {})
    resources.setdefault("limits", {})[resource] = count
    # For cards, the cluster uses the limit as the request, and rejects a request that differs from it.
    resources.get("requests", {}).pop(resource, None)


def set_command(pod: Object, words: Sequence[str], *, through_entrypoint: bool) -> None:
    container = main_container(pod)
    container.pop("command", None)
    container.pop("args", None)
    if words:
        # In Kubernetes, `command` replaces the image's ENTRYPOINT, and `args` replaces its CMD.
        key = "args" if through_entrypoint else "command"
        container[key] = [_escape_dollars(word) for word in words]


def set_variable(pod: Object, name: str, value: str) -> None:
    container = main_container(pod)
    others = [variable for variable in container.get("env", []) if variable.get("name") != name]
    container["env"] = [*others, {"name": name, "value": _escape_dollars(value)}]


def add_volume(pod: Object, source: Object, path: str, *, is_read_only: bool = False) -> None:
    volumes = pod["spec"].setdefault("volumes", [])
    name = f"envbuild-{len(volumes)}"
    volumes.append({"name": name, **source})
    mount: Object = {"name": name, "mountPath": path}
    if is_read_only:
        mount["readOnly"] = True
    main_container(pod).setdefault("volumeMounts", []).append(mount)


def _select_nodes(pod: Object, label: str, value: str) -> None:
    """A label's value cannot hold a comma, so `a,b` is free to mean "a or b"."""
    if "," in value:
        values = [part.strip() for part in value.split(",")]
        _require_of_node(pod, "matchExpressions", {"key": label, "operator": "In", "values": values})
    else:
        pod["spec"]["nodeSelector"][label] = value


def pin_to_node(pod: Object, node: str) -> None:
    """This uses node affinity, because `nodeName` would skip the scheduler and its count of free cards."""
    _require_of_node(pod, "matchFields", {"key": "metadata.name", "operator": "In", "values": [node]})


def _require_of_node(pod: Object, kind: str, requirement: Object) -> None:
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # A node needs to match only one of the terms, so the requirement is added to every term.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault(kind, []).append(copy.deepcopy(requirement))


def keep_apart(pod: Object, labels: dict[str, str]) -> None:
    """Keep the pod off every node that already has a pod with these labels."""
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


def _has_mount(pod: Object, path: str) -> bool:
    return any(mount.get("mountPath") == path for mount in main_container(pod).get("volumeMounts", []))


def _add_mount(pod: Object, mount: str) -> None:
    """In Docker, a source that is not a path names a volume. Here it names a PersistentVolumeClaim."""
    match = re.fullmatch(r"(/[^:]*|[a-z0-9][a-z0-9.-]*):(/[^:]*)(?::(ro|rw))?", mount)
    if not match:
        hint = "Write /NODE/PATH:/PATH or CLAIM:/PATH, and add :ro for a read-only mount."
        raise BadInput("bad-mount", f"A pod cannot mount '{mount}'.", hint)
    source, target, mode = match.groups()
    if source.startswith("/"):
        volume = {"hostPath": {"path": source}}
    else:
        volume = {"persistentVolumeClaim": {"claimName": source}}
    add_volume(pod, volume, target, is_read_only=mode == "ro")


def _escape_dollars(text: str) -> str:
    """Kubernetes would replace $(NAME) with a variable's value, and $$ with $."""
    return text.replace("$", "$$")


def _quantity(size: str) -> str:
    """Convert a size from Docker's form, such as 16g, to that of Kubernetes, 16Gi."""
    number, unit = re.findall(r"([\d.]*)([kmgt]?)", size.lower())[0]
    return f"{number}{unit.upper()}i" if unit else number
