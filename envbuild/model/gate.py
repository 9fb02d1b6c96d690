"""The gate: decides whether an environment's evidence is enough to promote it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from envbuild.model import versions
from envbuild.model.evidence import Evidence, Host, Observation, observations, standing_failures
from envbuild.model.manifest import CheckDefinition, Manifest


@dataclass(frozen=True)
class Target:
    """Where the environment is to run."""

    # None means any driver.
    driver: str | None = None
    # The hosts whose failures the user has waived with --despite.
    despite: Collection[str] = ()
    # The id of the manifest that is live, and would be replaced.
    replaces: str | None = None
    # A driver that the user typed may be a series: 3.3 includes 3.3.5. A driver that a host reported is exact.
    is_series: bool = False

    def has_driver_of(self, host: Host) -> bool:
        if self.is_series and self.driver and host.driver:
            return versions.is_within(host.driver, self.driver)
        return host.driver == self.driver


@dataclass(frozen=True)
class Verdict:
    blocking: list[Observation]
    # Failures on the hosts in `Target.despite`.
    waived: list[Observation]
    # Failures on another driver or card, and rejections by `accept` in comparison with another environment.
    elsewhere: list[Observation]
    # Required checks that have neither passed nor failed.
    not_run: list[CheckDefinition]

    @property
    def passes(self) -> bool:
        return not self.blocking and not self.not_run


def judge(manifest: Manifest, evidence: Sequence[Evidence], target: Target) -> Verdict:
    failures = standing_failures(evidence)
    passes = [passed for passed in _valid_passes(evidence, failures) if _pass_applies(manifest, passed, target)]
    is_accepted = _is_accepted_over_live(passes, target)

    blocking, waived, elsewhere = [], [], []
    for failure in failures:
        # A rejection in comparison with some other environment blocks, until `accept` passes against the live one.
        is_about_another_pair = is_accepted and failure.result.against not in (None, target.replaces)
        if is_about_another_pair or not _failure_applies(manifest, failure, target):
            elsewhere.append(failure)
        elif failure.host.name in target.despite:
            waived.append(failure)
        else:
            blocking.append(failure)

    failed = {failure.result.name for failure in blocking}
    not_run = [check for check in _checks_without_pass(manifest, passes) if check.name not in failed]
    return Verdict(blocking=blocking, waived=waived, elsewhere=elsewhere, not_run=not_run)


def _valid_passes(evidence: Sequence[Evidence], failures: Sequence[Observation]) -> list[Observation]:
    """A host's pass does not count while the same check has an uncleared failure on that host."""
    valid = []
    for passed in observations(evidence, "passed"):
        if not any(passed.repeats(failure) for failure in failures):
            valid.append(passed)
    return valid


def _is_accepted_over_live(passes: Sequence[Observation], target: Target) -> bool:
    """Tell whether `accept` has passed in comparison with the environment that would be replaced."""
    if not target.replaces:
        return False
    return any(passed.result.against == target.replaces for passed in passes)


def _pass_applies(manifest: Manifest, passed: Observation, target: Target) -> bool:
    """A pass counts only if it is known to be from the right driver and card."""
    host = passed.host
    if target.driver and not target.has_driver_of(host):
        return False
    model = _required_model(manifest, passed)
    if not model:
        return True
    return model == (host.model or "").lower()


def _failure_applies(manifest: Manifest, failure: Observation, target: Target) -> bool:
    """A failure counts unless it is known to be from another driver or card."""
    host = failure.host
    if target.driver and host.driver and not target.has_driver_of(host):
        return False
    model = _required_model(manifest, failure)
    if not model or not host.model:
        return True
    return model == host.model.lower()


def _required_model(manifest: Manifest, observation: Observation) -> str | None:
    for check in manifest.checks:
        if check.name == observation.result.name and check.model:
            return check.model.lower()
    return None


def _checks_without_pass(manifest: Manifest, passes: Sequence[Observation]) -> list[CheckDefinition]:
    """All required checks must pass on one kind of host. Return the missing checks of the kind that is closest."""
    required = [check for check in manifest.checks if not check.optional]

    def missing_on(host: Host) -> list[CheckDefinition]:
        names = {passed.result.name for passed in passes if passed.host.may_be_like(host)}
        return [check for check in required if check.name not in names]

    host_by_kind = {passed.host.kind: passed.host for passed in passes}
    missing_by_kind = [missing_on(host) for host in host_by_kind.values()]
    return min(missing_by_kind, key=len, default=required)


def proven_drivers(manifest: Manifest, evidence: Sequence[Evidence]) -> list[str]:
    drivers = sorted({record.host.driver for record in evidence if record.host.driver})
    return [driver for driver in drivers if judge(manifest, evidence, Target(driver)).passes]


def failed_drivers(manifest: Manifest, evidence: Sequence[Evidence]) -> list[str]:
    failures = judge(manifest, evidence, Target()).blocking
    return sorted({failure.host.driver for failure in failures if failure.host.driver})
