"""Chooses which of an environment's checks to run."""

from collections.abc import Iterable

from envbuild.errors import BadInput
from envbuild.model.manifest import CheckDefinition, Manifest
from envbuild.model.names import did_you_mean
from envbuild.workflows.proving.check_runs import TestOptions, require_python

# This is the only check that can run across nodes.
COLLECTIVES = "collectives"


def selected_checks(manifest: Manifest, options: TestOptions) -> list[CheckDefinition]:
    """The checks to run, in the manifest's order. It is an error if the manifest lacks a check that was asked for."""
    implied = [COLLECTIVES] if options.nodes or options.node_count else []
    require_checks(manifest, [*options.names, *implied])
    require_python(manifest)

    if options.names:
        checks = [check for check in manifest.checks if check.name in options.names]
    elif options.full:
        checks = list(manifest.checks)
    else:
        checks = [check for check in manifest.checks if not check.optional or check.name in implied]
    return [with_timeout(check, options.timeout) for check in checks]


def require_checks(manifest: Manifest, names: Iterable[str]) -> None:
    known = [check.name for check in manifest.checks]
    for name in names:
        if name not in known:
            raise BadInput("unknown-check", f"{manifest.label} has no check '{name}'.", f"{did_you_mean(name, known)}.")


def with_timeout(check: CheckDefinition, timeout: float | None) -> CheckDefinition:
    """If `timeout` is None, the check keeps its own."""
    return check.model_copy(update={"timeout": timeout}) if timeout else check
