"""show: a manifest with its evidence and its releases, or the same in another tool's format."""

import json
from collections.abc import Iterable
from dataclasses import replace

from envbuild.errors import BadInput, Refused, Unavailable
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release
from envbuild.releases import channels
from envbuild.releases.channel import Channel
from envbuild.results import ShowResult
from envbuild.runners.options import DeviceRequest, Site
from envbuild.session import Session
from envbuild.workflows import formats
from envbuild.workflows.reading.records import Record, describe, open_with_short_timeouts
from envbuild.workflows.reading.refs import channel_of, in_registry, last_release_of, look_up_with_evidence
from envbuild.workflows.reading.result import show_result

_FORMATS = ("cyclonedx", "requirements", "kubernetes", "sbatch")
_CLUSTER_FORMATS = ("kubernetes", "sbatch")


def show(session: Session, ref: str, format_name: str | None, device_request: DeviceRequest, site: Site) -> ShowResult:
    _validate(format_name, device_request, site)
    record = _record_with_releases(session, ref)
    manifest = record.manifest
    result = show_result(record)
    match format_name:
        case "cyclonedx":
            result.cyclonedx = json.loads(formats.sbom.as_cyclonedx(manifest))
        case "requirements":
            result.requirements = _as_requirements(manifest)
        case "kubernetes":
            result.kubernetes = formats.pod_spec.pod_spec(session, manifest, device_request, site)
        case "sbatch":
            result.sbatch = formats.sbatch_script.job_script(session, manifest, device_request, site)
    return result


def _validate(format_name: str | None, device_request: DeviceRequest, site: Site) -> None:
    if format_name and format_name not in _FORMATS:
        raise BadInput("usage", f"There is no format '{format_name}'.", f"Use one of: {', '.join(_FORMATS)}.")
    cluster_flags = list(site.flags)
    if device_request.runtime:
        cluster_flags.append("--runtime")
    if cluster_flags and format_name not in _CLUSTER_FORMATS:
        hint = "It goes with --format kubernetes or sbatch."
        raise BadInput("usage", f"{cluster_flags[0]} does not apply here.", hint)


def _as_requirements(manifest: Manifest) -> str:
    return "".join(f"{name}=={version}\n" for name, version in sorted(manifest.inventory.packages.items()))


def _record_with_releases(session: Session, ref: str) -> Record:
    manifest = look_up_with_evidence(session, ref)
    registry_channels = _registry_channels(session, ref, manifest)
    (record,) = describe(session, [manifest], registry_channels)
    releases = _last_releases(manifest, [*channels.on_engines(session), *registry_channels])
    return replace(record, releases=releases)


def _registry_channels(session: Session, ref: str, manifest: Manifest) -> list[Channel]:
    """The channels in registries that may have released the environment."""
    if channel := channel_of(session, ref):
        # The user has asked about one channel, and should not wait for the registries of others.
        return [channel] if channel.name.registry else []

    same_repository = []
    if name := in_registry(ref, manifest):
        same_repository = channels.in_repository(session, session.repository(name))
    already_listed = {str(channel) for channel in same_repository}

    released_from_here = []
    for channel_name in channels.in_registries(session):
        if channel_name in already_listed:
            continue
        if any(release.manifest == manifest.id for release in session.ledger.releases(channel_name)):
            released_from_here.append(channel_name)
    return [*same_repository, *open_with_short_timeouts(session, released_from_here)]


def _last_releases(manifest: Manifest, candidates: Iterable[Channel]) -> dict[str, Release]:
    """By channel name, the newest release that made the environment live."""
    releases = {}
    for channel in candidates:
        try:
            release = last_release_of(manifest, channel.history())
        except (BadInput, Refused, Unavailable) as error:
            channel.session.progress.warn(f"The releases of {channel} are not known. {error.message}")
            continue
        if release:
            releases[str(channel)] = release
    return releases
