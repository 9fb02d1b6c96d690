"""Turns the model's values into the parts of results that several commands have."""

from collections.abc import Iterable

from envbuild import results
from envbuild.model.difference import Change
from envbuild.model.evidence import Result
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release


def changes(model_changes: Iterable[Change]) -> list[results.Change]:
    return [results.Change(one.kind, one.name, one.old, one.new, one.is_platform) for one in model_changes]


def checks(check_results: Iterable[Result]) -> list[results.Check]:
    return [results.Check.from_json(result.as_json()) for result in check_results]


def release(model_release: Release) -> results.Release:
    return results.Release.from_json(model_release.as_json())


def labels(*manifests: Manifest | None) -> dict[str, str]:
    return {manifest.id: manifest.label for manifest in manifests if manifest}
