"""Turns the model's values into the parts of results that several commands have."""

from collections.abc import Iterable

from envbuild import results
from envbuild.model.difference import Change
from envbuild.model.evidence import Result
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release


def changes(model_changes: Iterable[Change]) -> list[results.Change]:
    return list(map(_change, model_changes))


def _change(change: Change) -> results.Change:
    kind_of_change = results.PlatformChange if change.is_platform else results.Change
    return kind_of_change(change.kind, change.name, change.old, change.new)


def checks(check_results: Iterable[Result]) -> list[results.Check]:
    return [results.Check.from_json(result.as_json()) for result in check_results]


def release(model_release: Release) -> results.Release:
    return results.Release.from_json(model_release.as_json())


def labels(*manifests: Manifest | None) -> dict[str, str]:
    return {manifest.id: manifest.label for manifest in manifests if manifest}
