"""show --format kubernetes: a Pod for teams that deploy from git. It needs no cluster."""

import re

import yaml

from envbuild.model.manifest import Manifest
from envbuild.releases.copies import StoredImage
from envbuild.runners.kubernetes.pods import Pods
from envbuild.runners.options import DeviceRequest, Site
from envbuild.session import Session
from envbuild.stacks import run_options

_MAX_NAME_LENGTH = 63


def pod_spec(session: Session, manifest: Manifest, device_request: DeviceRequest, site: Site) -> str:
    pods = Pods.of(site)
    device_access = pods.device_access(run_options.of_manifest(manifest), device_request)
    if device_access.notice:
        session.progress.warn(device_access.notice)
    image = StoredImage(session, manifest).pinned()
    pod = pods.pod(str(image), manifest.platform, device_access.access)

    metadata = {"name": _pod_name(manifest), **pod["metadata"]}
    metadata["annotations"] = {**metadata.get("annotations", {}), "envbuild/manifest": manifest.id}
    document = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _pod_name(manifest: Manifest) -> str:
    """The last part of the environment's name, as a DNS label."""
    last_part = manifest.name.rpartition("/")[2]
    name = re.sub(r"[^a-z0-9]+", "-", last_part)
    return name[:_MAX_NAME_LENGTH].strip("-")
