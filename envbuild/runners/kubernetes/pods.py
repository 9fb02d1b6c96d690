"""The pod that runs an image with its cards. It needs no cluster, so `show --format kubernetes` uses it too."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from envbuild.errors import BadInput
from envbuild.model.proving import RunOptions
from envbuild.runners.kubernetes.template import Object, read_template
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Access, DeviceAccess

CONTAINER = "main"
# As the value of --runtime: the pod names no RuntimeClass.
NO_RUNTIME = "none"
_SHARED_MEMORY = "/dev/shm"


@dataclass(frozen=True)
class Pods:
    """Makes pods for one site."""

    site: Site
    template: Object = field(repr=False)

    @classmethod
    def of(cls, site: Site) -> "Pods":
        return cls(site, read_template(site.pod_template))

    @property
    def selector(self) -> dict[str, str]:
        return {**self.template["spec"].get("nodeSelector", {}), **self.site.selector}

    def device_access(self, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        """The variable that selects cards is left to the device plugin: `all` would reach other people's cards."""
        stack = options.runners.kubernetes
        runtime = device_request.runtime or self.template["spec"].get("runtimeClassName") or stack.runtime_class
        resource = self.site.resource or stack.resource
        if options.reader and not resource:
            hint = "Give --resource NAME, or set `run.runners.kubernetes.resource` in the stack and render again."
            raise BadInput("no-resource", "The stack does not say what Kubernetes calls its cards.", hint)
        cards, notice = self.site.card_count(device_request) if resource else (0, None)
        access = Access(
            runtime=None if runtime == NO_RUNTIME else runtime,
            env=dict(options.env),
            shm_size=options.shm_size,
            resource=resource,
            cards=cards,
        )
        return DeviceAccess(access, notice=notice)

    def pod(self, image: str, platform: str, access: Access) -> Object:
        """`metadata` and `spec`: the site's template, with what envbuild needs laid over it."""
        pod = copy.deepcopy(self.template)
        spec = pod["spec"]
        spec["containers"] = spec.get("containers") or [{}]
        container = main_container(pod)
        container |= {"name": CONTAINER, "image": image}
        spec["nodeSelector"] = {"kubernetes.io/arch": platform.split("/")[1]}
        for label, value in self.selector.items():
            _select(pod, label, value)
        spec.pop("runtimeClassName", None)
        if access.runtime:
            spec["runtimeClassName"] = access.runtime
        if access.network == "host":
            spec["hostNetwork"] = True
        if access.resource:
            resources = container.setdefault("resources", {})
            resources.setdefault("limits", {})[access.resource] = access.cards
            # The cluster takes the limit for the request, and refuses any other.
            resources.get("requests", {}).pop(access.resource, None)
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


def set_command(pod: Object, words: Sequence[str], *, through_entrypoint: bool) -> None:
    container = main_container(pod)
    container.pop("command", None)
    container.pop("args", None)
    if words:
        container["args" if through_entrypoint else "command"] = list(map(_literal, words))


def set_variable(pod: Object, name: str, value: str) -> None:
    container = main_container(pod)
    others = [variable for variable in container.get("env", []) if variable.get("name") != name]
    container["env"] = [*others, {"name": name, "value": _literal(value)}]


def add_volume(pod: Object, source: Object, path: str, *, is_read_only: bool = False) -> None:
    volumes = pod["spec"].setdefault("volumes", [])
    name = f"envbuild-{len(volumes)}"
    volumes.append({"name": name, **source})
    mount: Object = {"name": name, "mountPath": path}
    if is_read_only:
        mount["readOnly"] = True
    main_container(pod).setdefault("volumeMounts", []).append(mount)


def _select(pod: Object, label: str, value: str) -> None:
    """No label's value holds a comma, so `a,b` means either."""
    if "," in value:
        values = [one.strip() for one in value.split(",")]
        _require_of_node(pod, "matchExpressions", {"key": label, "operator": "In", "values": values})
    else:
        pod["spec"]["nodeSelector"][label] = value


def pin_to_node(pod: Object, node: str) -> None:
    """By affinity and not by `nodeName`, which would skip the scheduler and its count of free cards."""
    _require_of_node(pod, "matchFields", {"key": "metadata.name", "operator": "In", "values": [node]})


def _require_of_node(pod: Object, kind: str, requirement: Object) -> None:
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("nodeAffinity", {})
    required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
    # A node has to match any one term, so each of the site's terms gets it.
    for term in required.setdefault("nodeSelectorTerms", [{}]):
        term.setdefault(kind, []).append(copy.deepcopy(requirement))


def keep_apart(pod: Object, labels: dict[str, str]) -> None:
    """From the other pods with these labels: one to a node."""
    affinity = pod["spec"].setdefault("affinity", {}).setdefault("podAntiAffinity", {})
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", []).append(term)


def _has_mount(pod: Object, path: str) -> bool:
    return any(mount.get("mountPath") == path for mount in main_container(pod).get("volumeMounts", []))


def _add_mount(pod: Object, mount: str) -> None:
    """As in Docker, a source that is a name and not a path is a volume: here, a PersistentVolumeClaim."""
    found = re.fullmatch(r"(/[^:]*|[a-z0-9][a-z0-9.-]*):(/[^:]*)(?::(ro|rw))?", mount)
    if not found:
        hint = "Write /NODE/PATH:/PATH or CLAIM:/PATH, with :ro after it if you like."
        raise BadInput("bad-mount", f"A pod cannot mount '{mount}'.", hint)
    source, target, mode = found.groups()
    is_path = source.startswith("/")
    volume = {"hostPath": {"path": source}} if is_path else {"persistentVolumeClaim": {"claimName": source}}
    add_volume(pod, volume, target, is_read_only=mode == "ro")


def _literal(text: str) -> str:
    """Kubernetes would put a variable's value in the place of $(NAME), and $ in the place of $$."""
    return text.replace("$", "$$")


def _quantity(size: str) -> str:
    """Docker's 16g is Kubernetes's 16Gi."""
    number, unit = re.findall(r"([\d.]*)([kmgt]?)", size.lower())[0]
    return f"{number}{unit.upper()}i" if unit else number
