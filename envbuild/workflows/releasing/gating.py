"""Applies the gate to an environment's evidence, and puts the verdict into words for the user."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from envbuild.errors import Refused
from envbuild.model import gate, trust
from envbuild.model.evidence import ACROSS_NODES, Evidence, Result
from envbuild.model.manifest import Manifest
from envbuild.model.release import Release


def is_exempt_from_gate(release: Release) -> bool:
    """Whether the release was made without passing the gate: it was forced, or it is not a promotion."""
    return release.forced or release.action != "promote"


@dataclass(frozen=True)
class Gate:
    manifest: Manifest
    evidence: Sequence[Evidence]
    target: gate.Target
    # The ids of the signed evidence records. None means that no key was given, and then every record is trusted.
    signed: Collection[str] | None = None

    @property
    def trusted_evidence(self) -> Sequence[Evidence]:
        return trust.trusted_evidence(self.evidence, self.signed)

    @property
    def verdict(self) -> gate.Verdict:
        return gate.judge(self.manifest, self.trusted_evidence, self.target)

    @property
    def waived_hosts(self) -> list[str]:
        return sorted({failure.host.name for failure in self.verdict.waived})

    def failures(self) -> list[str]:
        """The reasons why the environment may not be promoted. The list is empty if it may."""
        failures = [str(failure) for failure in self.verdict.blocking]
        missing_ids = set(self.signed or ()) - {record.id for record in self.evidence}
        if missing_ids:
            failures.append(f"{len(missing_ids)} of its signed evidence records are gone, and may have been failures")
        return failures + self._missing_passes()

    def _missing_passes(self) -> list[str]:
        waived_checks = {failure.result.name for failure in self.verdict.waived}
        not_run = []
        for check in self.verdict.not_run:
            if check.name in waived_checks:
                not_run.append(f"{check.name} has not passed on any other host")
            else:
                on_card = f" on a {check.model}" if check.model else ""
                not_run.append(f"{check.name} has not run{on_card}")
        if not not_run or not self.target.driver:
            return not_run

        proven = ", ".join(self._proven_drivers()) or "none"
        summary = f"it has not passed on driver {self.target.driver} (it has on: {proven})"
        if any(self.target.has_driver_of(record.host) for record in self.evidence):
            return [*not_run, summary]

        summary += ", and was never tested there"
        on_any_driver = gate.judge(self.manifest, self.trusted_evidence, gate.Target())
        if on_any_driver.not_run:
            return [*not_run, summary]
        # Every check has run on other drivers, so a list of the checks would add nothing to the summary.
        return [summary]

    def _proven_drivers(self) -> list[str]:
        return gate.proven_drivers(self.manifest, self.trusted_evidence)

    def _hosts_with_unsigned_passes(self) -> list[str]:
        if self.signed is None:
            return []
        unsigned = [record for record in self.evidence if record.id not in self.signed]
        return sorted({record.host.name for record in unsigned if trust.has_passes(record)})

    def warnings(self) -> list[str]:
        """What the user should know, although it does not block the change."""
        warnings = []
        if hosts := self._hosts_with_unsigned_passes():
            listed = ", ".join(hosts)
            warnings.append(f"Passes that no trusted key has signed do not count. Their records name {listed}.")
        verdict = self.verdict
        for failure in verdict.elsewhere:
            warnings.append(f"{failure}. That does not block this change.")
        for failure in verdict.waived:
            warnings.append(f"Continuing, although {failure}.")
        for host in sorted(set(self.target.despite) - set(self.waived_hosts)):
            warnings.append(f"--despite {host} changes nothing: no failure there blocks this change.")
        return warnings

    def refusal(self) -> Refused:
        message = f"{self.manifest.label} may not be promoted: {'; '.join(self.failures())}."
        return Refused("no-evidence", message, self._remedy())

    def _remedy(self) -> str:
        if self._lacks_only_signatures():
            return (
                "It has passed only by unsigned evidence. Push that evidence with --sign from the home that ran "
                "the test. Or, if you trust the evidence, add --sign KEY --vouch."
            )
        if self.verdict.blocking:
            return self._remedy_for_open_failures()
        return f'Run `envbuild test {self.manifest.id[:12]}` on a host with the card, or use --force --reason "...".'

    def _lacks_only_signatures(self) -> bool:
        if not self._hosts_with_unsigned_passes():
            return False
        return gate.judge(self.manifest, self.evidence, self.target).passes

    def _remedy_for_open_failures(self) -> str:
        failures = self.verdict.blocking
        first_result = failures[0].result
        hosts = sorted({failure.host.name for failure in failures})
        where = f"on {', '.join(hosts)}"
        if first_result.data.get(ACROSS_NODES):
            where += " together (with --node for each, or with --nodes and --selector)"
        override = self._flags_to_override(hosts)
        remedy = f"Run `{self._retest_command(first_result)}` {where}, or add {override} to promote it anyway."

        proven = self._proven_drivers()
        if proven and not self.target.driver:
            remedy += f" If production has a driver on which it passed, name that driver: --driver {proven[-1]}."
        return remedy

    def _flags_to_override(self, failed_hosts: Sequence[str]) -> str:
        """--despite is enough only if every required check has passed on some other host."""
        waiving = replace(self.target, despite=[*self.target.despite, *failed_hosts])
        if gate.judge(self.manifest, self.trusted_evidence, waiving).passes:
            return " ".join(f"--despite {host}" for host in failed_hosts)
        return '--force --reason "..."'

    def _retest_command(self, failed: Result) -> str:
        short_id = self.manifest.id[:12]
        if failed.against:
            # The result is from `accept`, which compares an old environment with this one.
            old_id = self.target.replaces or failed.against
            return f"envbuild accept {old_id[:12]} {short_id}"
        if failed.optional:
            return f"envbuild test {short_id} --check {failed.name}"
        return f"envbuild test {short_id}"
