"""Turns records and channels into the results of `show`, `list` and `report`."""

from envbuild import results
from envbuild.model.evidence import Observation
from envbuild.workflows import as_results
from envbuild.workflows.reading.listing import LiveChannel
from envbuild.workflows.reading.records import Record


def summary(record: Record, repository: str | None = None) -> results.ManifestSummary:
    manifest = record.manifest
    return results.ManifestSummary(
        id=manifest.id,
        name=manifest.name,
        cell=manifest.cell,
        image=manifest.image,
        platform=manifest.platform,
        created=manifest.annotations.created,
        standing=record.standing,
        tested=bool(record.evidence),
        drivers=record.passed_on,
        failed_drivers=record.failed_on,
        failures=[_failure(failure) for failure in record.verdict.blocking],
        channels=record.channels,
        ref=f"{repository}:{manifest.tag}" if repository else None,
    )


def _failure(failure: Observation) -> results.Failure:
    return results.Failure.from_json(failure.as_json() | {"message": str(failure)})


def show_result(record: Record) -> results.ShowResult:
    manifest = record.manifest
    annotations = manifest.annotations.as_json()
    # The stack's table of known errors is long, and is not about this environment.
    del annotations["errors"]
    releases = [release.as_json() | {"channel": channel} for channel, release in record.releases.items()]
    return results.ShowResult.from_json(
        {
            **summary(record).as_json(),
            **manifest.inventory.as_json(),
            "deps_ignored": manifest.pins.deps_ignored,
            "removed": manifest.pins.removed,
            "editable": manifest.pins.editable,
            "built_from": {name: origin.as_json() for name, origin in manifest.built_from.items()},
            "layers": manifest.layers,
            "config": manifest.config,
            "run": manifest.run.compact(),
            "checks": [check.compact() for check in manifest.checks],
            "annotations": annotations,
            "evidence": [evidence.as_json() for evidence in record.evidence],
            "releases": releases,
        }
    )


def live_channel(channel: LiveChannel) -> results.LiveChannel:
    return results.LiveChannel(
        channel=channel.name,
        manifest=channel.live.manifest,
        release=as_results.release(channel.live),
        rollback_target=channel.target.manifest if channel.target else None,
        drifted=channel.has_drifted,
    )
