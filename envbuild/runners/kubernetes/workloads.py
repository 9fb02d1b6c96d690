"""Lists the workloads and pods in a cluster, and finds the channel that each follows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from envbuild.progress import Progress
from envbuild.runners.kubernetes.address import Connection
from envbuild.runners.kubernetes.api import ClusterRefusal, path_of
from envbuild.runners.kubernetes.jobs import CHECK_LABEL
from envbuild.runners.kubernetes.objects import Object, all_container_statuses, all_containers
from envbuild.runners.running import CHANNEL_KEY, RunningContainer

# The kinds whose image a rollout changes. A Job's image cannot be changed without ending the Job.
ROLLED_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
_NOT_FINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class WorkloadKey(NamedTuple):
    namespace: str
    kind: str
    name: str


@dataclass(frozen=True)
class Workload:
    kind: str
    data: Object

    @property
    def key(self) -> WorkloadKey:
        return WorkloadKey(self.data["metadata"]["namespace"], self.kind, self.data["metadata"]["name"])

    @property
    def path(self) -> str:
        return path_of(_plural(self.kind), self.key.namespace, self.key.name)

    @property
    def _template_keys(self) -> list[str]:
        """The keys that lead to the workload's pod template."""
        if self.kind == "CronJob":
            return ["spec", "jobTemplate", "spec", "template"]
        return ["spec", "template"]

    @property
    def _template(self) -> Object:
        template = self.data
        for key in self._template_keys:
            template = template[key]
        return template

    @property
    def channel(self) -> str | None:
        """The annotation may be on the workload itself, or on its pod template."""
        return _annotated_channel(self.data) or _annotated_channel(self._template)

    def __str__(self) -> str:
        return f"{self.kind} {self.key.namespace}/{self.key.name}"

    def as_json(self) -> Object:
        return self.key._asdict()

    @property
    def images(self) -> list[str]:
        return [container["image"] for _, container in self.containers()]

    def containers(self) -> Iterator[tuple[str, Object]]:
        """Yield each container's JSON pointer within the workload, and the container."""
        for group in ("initContainers", "containers"):
            for index, container in enumerate(self._template["spec"].get(group, [])):
                yield "/".join(["", *self._template_keys, "spec", group, str(index)]), container


class Workloads:
    """The workloads of the namespace that the address names, or of all namespaces if it names none."""

    def __init__(self, connection: Connection, progress: Progress) -> None:
        self.api = connection.api
        self._connection = connection
        self._progress = progress
        # None means all namespaces.
        self._namespace = connection.namespace if connection.is_namespace_named else None

    @property
    def address(self) -> str:
        """The address of what is listed. It has a namespace only if the listing is limited to that namespace."""
        return self._connection.address if self._namespace else self._connection.cluster_address

    def _list(self, kind: str, **query: object) -> list[Object]:
        try:
            return self.api.list(path_of(kind, self._namespace), **query)
        except ClusterRefusal as refusal:
            if self._namespace or not refusal.is_forbidden:
                raise
        # The user may not list all namespaces, so fall back to the context's own.
        self._namespace = self._connection.namespace
        self._progress.warn(f"Only the namespace {self._namespace} is covered: you may not list {kind} in all.")
        return self._list(kind, **query)

    def of_kinds(self, *kinds: str) -> list[Workload]:
        workloads = []
        for kind in kinds:
            for data in self._list(_plural(kind), labelSelector=f"!{CHECK_LABEL}"):
                workloads.append(Workload(kind, data))
        return workloads

    def read_again(self, workload: Workload) -> Workload | None:
        """The workload's present state, or None if it was deleted."""
        namespace, kind, name = workload.key
        # A list with a selector does the work of a `get`, and needs no further permission.
        items = self.api.list(path_of(_plural(kind), namespace), fieldSelector=f"metadata.name={name}")
        return Workload(kind, items[0]) if items else None

    def pods_of(self, workload: Workload) -> list[Object]:
        labels = workload.data["spec"]["selector"].get("matchLabels", {})
        selector = ",".join(f"{label}={value}" for label, value in labels.items())
        path = path_of("pods", workload.key.namespace)
        pods = self.api.list(path, labelSelector=selector, fieldSelector=_NOT_FINISHED)
        return [pod for pod in pods if _owning_workload(pod) == workload.key]

    def running(self) -> list[RunningContainer]:
        pods = self._list("pods", labelSelector=f"!{CHECK_LABEL}", fieldSelector=_NOT_FINISHED)
        channels = channels_by_key(self.of_kinds(*ROLLED_KINDS, "Job"))
        running: list[RunningContainer] = []
        for pod in pods:
            channel = _annotated_channel(pod) or _owners_channel(pod, channels)
            running += _running_containers(pod, channel)
        return running


def _plural(kind: str) -> str:
    """The kind as an API path spells it."""
    return f"{kind.lower()}s"


def channels_by_key(workloads: list[Workload]) -> dict[WorkloadKey, str | None]:
    """The channel of each workload. A Job with no annotation follows the channel of the CronJob that made it."""
    annotated = {workload.key: workload.channel for workload in workloads}
    channels = {}
    for workload in workloads:
        channels[workload.key] = workload.channel or _owners_channel(workload.data, annotated)
    return channels


def _annotated_channel(item: Object) -> str | None:
    annotations = item.get("metadata", {}).get("annotations", {})
    return str(annotations.get(CHANNEL_KEY, "")).strip() or None


def _owners_channel(item: Object, channels: dict[WorkloadKey, str | None]) -> str | None:
    owner = _owning_workload(item)
    return channels.get(owner) if owner else None


def _owning_workload(item: Object) -> WorkloadKey | None:
    metadata = item["metadata"]
    for owner in metadata.get("ownerReferences", []):
        if not owner.get("controller"):
            continue
        if owner["kind"] == "ReplicaSet":
            # A ReplicaSet is named DEPLOYMENT-HASH.
            return WorkloadKey(metadata["namespace"], "Deployment", owner["name"].rpartition("-")[0])
        return WorkloadKey(metadata["namespace"], owner["kind"], owner["name"])
    return None


def _running_containers(pod: Object, channel: str | None) -> Iterator[RunningContainer]:
    pulled_images = {status["name"]: status.get("imageID", "") for status in all_container_statuses(pod)}
    for container in all_containers(pod):
        # The digest that the node has pulled comes first, because the spec may have been changed since.
        pulled_digest = pulled_images.get(container["name"], "").partition("@")[2]
        spec_digest = container["image"].partition("@")[2]
        yield RunningContainer(
            name=pod["metadata"]["name"],
            image=container["image"],
            namespace=pod["metadata"]["namespace"],
            node=pod["spec"].get("nodeName"),
            digest=pulled_digest or spec_digest or None,
            channel=channel,
        )
