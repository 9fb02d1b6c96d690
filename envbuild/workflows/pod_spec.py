"""show --format kubernetes: a Pod for teams that deploy from git. It needs no cluster."""

import re

import yaml

from envbuild.model.manifest import Manifest
from envbuild.releases.copies import StoredImage
from envbuild.runners.kubernetes.pods import Pods
from envbuild.runners.options import DeviceRequest, Site
from envbuild.session import Session
from envbuild.stacks import run_options


def pod_spec(session: Session, manifest: Manifest, wish: DeviceRequest, site: Site) -> str:
    pods = Pods.of(site)
    reach = pods.device_access(run_options.of_manifest(manifest), wish)
    if reach.notice:
        session.progress.warn(reach.notice)
    pod = pods.pod(str(StoredImage(session, manifest).pinned()), manifest.platform, reach.access)
    name = re.sub(r"[^a-z0-9]+", "-", manifest.name.rpartition("/")[2])[:63].strip("-")
    annotations = {**pod["metadata"].get("annotations", {}), "envbuild/manifest": manifest.id}
    metadata = {"name": name, **pod["metadata"], "annotations": annotations}
    document = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)
