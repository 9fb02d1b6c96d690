"""Writes the Kubernetes Job, and the ConfigMap of files, for one of envbuild's jobs."""

import base64
import math
from collections.abc import Mapping
from pathlib import Path

from envbuild.engine.owner import OWNER_LABEL, owner_label
from envbuild.runners.kubernetes import pods
from envbuild.runners.kubernetes.objects import Object
from envbuild.runners.runner import INBOX, WORK, Job

# Jobs that were started together have the same value of this label.
BATCH_LABEL = "envbuild/batch"
# A Job's position in its batch.
NUMBER_LABEL = "envbuild/number"
# Marks the Jobs that run checks, which `status` and `rollout` leave out. A Job of `envbuild run` does not have it.
CHECK_LABEL = "envbuild/check"
# How long the cluster keeps a finished Job, if envbuild was killed before it could remove it.
_KEPT_SECONDS = 600


def job_name(batch: str, number: int) -> str:
    return f"envbuild-{batch}-{number}"


def job_object(batch: str, number: int, job: Job, pod: Object, *, longest_wait: float) -> Object:
    """`pod` is changed in place, and becomes the template of the Job."""
    name = job_name(batch, number)
    labels = pod["metadata"].setdefault("labels", {})
    labels |= {"app.kubernetes.io/managed-by": "envbuild", BATCH_LABEL: batch, NUMBER_LABEL: str(number)}
    spec = pod["spec"]
    spec |= {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    # A check needs no access to the cluster's API or services.
    spec.setdefault("automountServiceAccountToken", False)
    spec.setdefault("enableServiceLinks", False)
    pods.set_command(pod, job.command, through_entrypoint=job.through_entrypoint)
    if job.node:
        pods.pin_to_node(pod, job.node)
    if job.files:
        paths = _paths_by_key(job.files)
        items = [{"key": key, "path": path.removeprefix(f"{WORK}/")} for key, path in paths.items()]
        pods.add_volume(pod, {"configMap": {"name": name, "items": items}}, WORK)
        pods.add_volume(pod, {"emptyDir": {}}, INBOX)
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        # A queue such as Kueue reads its label from the Job.
        "metadata": {"name": name, "labels": labels, "annotations": owner_label()},
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(longest_wait + job.timeout),
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": pod,
        },
    }


def config_map_object(created_job: Object, files: Mapping[str, bytes | Path]) -> Object:
    """The Job owns the ConfigMap, so that the cluster removes both together."""
    metadata = created_job["metadata"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": metadata["name"], "uid": metadata["uid"]}
    data = {key: base64.b64encode(content_of(files[path])).decode() for key, path in _paths_by_key(files).items()}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": metadata["name"], "labels": metadata["labels"], "ownerReferences": [owner]},
        "immutable": True,
        "binaryData": data,
    }


def content_of(file: bytes | Path) -> bytes:
    return file.read_bytes() if isinstance(file, Path) else file


def owning_process(job: Object) -> str | None:
    """The envbuild process that created a Job, in the form that `is_orphan` takes."""
    owner: str | None = job["metadata"].get("annotations", {}).get(OWNER_LABEL)
    return owner


def _paths_by_key(files: Mapping[str, object]) -> dict[str, str]:
    """A ConfigMap's keys cannot hold slashes, so the files are numbered."""
    return {str(number): path for number, path in enumerate(files)}
