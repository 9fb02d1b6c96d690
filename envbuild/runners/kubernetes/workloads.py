"""A team's own workloads and pods: which there are, and which channel each follows."""

from collections.abc import Iterator
from dataclasses import dataclass

from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.api import ClusterRefusal, path_of
from envbuild.runners.kubernetes.jobs import CHECK_LABEL
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.running import CHANNEL_KEY, RunningContainer

# Those whose image a rollout may change. A Job's cannot be changed without ending it.
ROLLED_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
_NOT_FINISHED = "status.phase!=Succeeded,status.phase!=Failed"

# Namespace, kind and name.
Key = tuple[str, str, str]


@dataclass(frozen=True)
class Workload:
    kind: str
    data: Object

    @property
    def key(self) -> Key:
        return self.data["metadata"]["namespace"], self.kind, self.data["metadata"]["name"]

    @property
    def path(self) -> str:
        namespace, kind, name = self.key
        return path_of(f"{kind.lower()}s", namespace, name)

    @property
    def _template_keys(self) -> list[str]:
        return ["spec", "jobTemplate", "spec", "template"] if self.kind == "CronJob" else ["spec", "template"]

    @property
    def _template(self) -> Object:
        template = self.data
        for key in self._template_keys:
            template = template[key]
        return template

    @property
    def channel(self) -> str | None:
        """People put the annotation on the workload, or on its pods."""
        return channel_of(self.data) or channel_of(self._template)

    def __str__(self) -> str:
        namespace, kind, name = self.key
        return f"{kind} {namespace}/{name}"

    def as_json(self) -> Object:
        return dict(zip(("namespace", "kind", "name"), self.key, strict=True))

    @property
    def images(self) -> list[str]:
        return [container["image"] for _, container in self.containers()]

    def containers(self) -> Iterator[tuple[str, Object]]:
        """Each with the JSON pointer to it."""
        for group in ("initContainers", "containers"):
            for index, container in enumerate(self._template["spec"].get(group, [])):
                yield "/".join(["", *self._template_keys, "spec", group, str(index)]), container


class Workloads:
    """In the namespace that the address names, or else in all."""

    def __init__(self, connection: Connection, progress: Progress) -> None:
        self.api, self._connection, self._progress = connection.api, connection, progress
        self._namespace = connection.namespace if connection.is_namespace_named else None

    @property
    def address(self) -> str:
        """It names a namespace only if no other was covered."""
        return self._connection.address if self._namespace else self._connection.cluster_address

    def _list(self, kind: str, **query: object) -> list[Object]:
        try:
            return self.api.list(path_of(kind, self._namespace), **query)
        except ClusterRefusal as refusal:
            if self._namespace or not refusal.is_forbidden:
                raise
        self._namespace = self._connection.namespace
        self._progress.warn(f"Only the namespace {self._namespace} is covered: you may not list {kind} in all.")
        return self._list(kind, **query)

    def of_kinds(self, *kinds: str) -> list[Workload]:
        listed = ((kind, self._list(f"{kind.lower()}s", labelSelector=f"!{CHECK_LABEL}")) for kind in kinds)
        return [Workload(kind, data) for kind, items in listed for data in items]

    def read_again(self, workload: Workload) -> Workload | None:
        """By a list, which needs no further right."""
        namespace, kind, name = workload.key
        found = self.api.list(path_of(f"{kind.lower()}s", namespace), fieldSelector=f"metadata.name={name}")
        return Workload(kind, found[0]) if found else None

    def pods_of(self, workload: Workload) -> list[Object]:
        labels = workload.data["spec"]["selector"].get("matchLabels", {})
        selector = ",".join(f"{label}={value}" for label, value in labels.items())
        pods = self.api.list(path_of("pods", workload.key[0]), labelSelector=selector, fieldSelector=_NOT_FINISHED)
        return [pod for pod in pods if owner_of(pod) == workload.key]

    def running(self) -> list[RunningContainer]:
        pods = self._list("pods", labelSelector=f"!{CHECK_LABEL}", fieldSelector=_NOT_FINISHED)
        channels = channels_by_key(self.of_kinds(*ROLLED_KINDS, "Job"))
        return [one for pod in pods for one in _containers_of(pod, channel_of(pod) or channels.get(owner_of(pod)))]


def channel_of(item: Object) -> str | None:
    return str(item.get("metadata", {}).get("annotations", {}).get(CHANNEL_KEY, "")).strip() or None


def channels_by_key(workloads: list[Workload]) -> dict[Key | None, str | None]:
    """A Job follows the channel of the CronJob that made it."""
    own: dict[Key | None, str | None] = {workload.key: workload.channel for workload in workloads}
    return {workload.key: workload.channel or own.get(owner_of(workload.data)) for workload in workloads}


def owner_of(item: Object) -> Key | None:
    metadata = item["metadata"]
    owner = next((one for one in metadata.get("ownerReferences", []) if one.get("controller")), None)
    if not owner:
        return None
    if owner["kind"] == "ReplicaSet":
        # A Deployment names its ReplicaSets after itself and a hash.
        return metadata["namespace"], "Deployment", owner["name"].rpartition("-")[0]
    return metadata["namespace"], owner["kind"], owner["name"]


def statuses_of(pod: Object) -> list[Object]:
    return [*pod["status"].get("initContainerStatuses", []), *pod["status"].get("containerStatuses", [])]


def containers_in(pod: Object) -> list[Object]:
    return [*pod["spec"].get("initContainers", []), *pod["spec"]["containers"]]


def _containers_of(pod: Object, channel: str | None) -> Iterator[RunningContainer]:
    pulled = {status["name"]: status.get("imageID", "") for status in statuses_of(pod)}
    for container in containers_in(pod):
        # What the node has pulled counts, and not what the spec names by now.
        digest = pulled.get(container["name"], "").partition("@")[2] or container["image"].partition("@")[2]
        yield RunningContainer(
            pod["metadata"]["name"],
            container["image"],
            namespace=pod["metadata"]["namespace"],
            node=pod["spec"].get("nodeName"),
            digest=digest or None,
            channel=channel,
        )
