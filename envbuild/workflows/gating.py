"""Holds an environment's evidence against the place where it is to run, and says what speaks against it."""

from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.errors import Refused
from envbuild.model import gate
from envbuild.model.evidence import ACROSS_NODES, Evidence
from envbuild.model.manifest import Manifest


@dataclass(frozen=True)
class Gate:
    manifest: Manifest
    evidence: Sequence[Evidence]
    target: gate.Target

    @property
    def verdict(self) -> gate.Verdict:
        return gate.judge(self.manifest, self.evidence, self.target)

    @property
    def waived_hosts(self) -> list[str]:
        return sorted({failure.host.name for failure in self.verdict.waived})

    def failures(self) -> list[str]:
        """Why it may not be promoted. Empty if it may."""
        verdict, driver = self.verdict, self.target.driver
        reasons = [str(failure) for failure in verdict.blocking]
        not_run = [f"{one.name} has not run" + (f" on a {one.model}" if one.model else "") for one in verdict.not_run]
        if not (driver and not_run):
            return reasons + not_run

        proven = ", ".join(gate.proven_drivers(self.manifest, self.evidence)) or "none"
        summary = f"it has not passed on driver {driver} (it has on: {proven})"
        if not any(self.target.has_driver_of(record.host) for record in self.evidence):
            summary += ", and was never tested there"
            # Which checks have run elsewhere is news only if some have not.
            if not gate.judge(self.manifest, self.evidence, gate.Target()).not_run:
                not_run = []
        return [*reasons, *not_run, summary]

    def warnings(self) -> list[str]:
        verdict = self.verdict
        unneeded = sorted(set(self.target.despite) - set(self.waived_hosts))
        return [
            *(f"{failure}. That does not block this change." for failure in verdict.elsewhere),
            *(f"Going on, although {failure}." for failure in verdict.waived),
            *(f"--despite {host} changes nothing: no failure there blocks this change." for host in unneeded),
        ]

    def refusal(self) -> Refused:
        message = f"{self.manifest.label} may not be promoted: {'; '.join(self.failures())}."
        return Refused("no-evidence", message, self._remedy())

    def _remedy(self) -> str:
        short_id, blocking = self.manifest.id[:12], self.verdict.blocking
        if not blocking:
            return f'Run `envbuild test {short_id}` on a host with the card, or use --force --reason "...".'

        first = blocking[0].result
        retest = f"test {short_id}" + (f" --check {first.name}" if first.optional else "")
        if first.against:
            retest = f"accept {(self.target.replaces or first.against)[:12]} {short_id}"
        hosts = sorted({failure.host.name for failure in blocking})
        despite = " ".join(f"--despite {host}" for host in hosts)
        where = f"on {', '.join(hosts)}"
        if first.data.get(ACROSS_NODES):
            where += " together (with --node for each, or with --nodes and --selector)"
        remedy = f"Run `envbuild {retest}` {where}, or go on with {despite}."
        proven = gate.proven_drivers(self.manifest, self.evidence)
        if proven and not self.target.driver:
            remedy += f" If production has a driver on which it passed, say so: --driver {proven[-1]}."
        return remedy
