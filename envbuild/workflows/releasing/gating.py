"""Holds an environment's evidence against the place where it is to run, and says what speaks against it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from envbuild.errors import Refused
from envbuild.model import gate, trust
from envbuild.model.evidence import ACROSS_NODES, Evidence
from envbuild.model.manifest import Manifest


@dataclass(frozen=True)
class Gate:
    manifest: Manifest
    evidence: Sequence[Evidence]
    target: gate.Target
    # The ids of the signed records, where only those count in full.
    signed: Collection[str] | None = None

    @property
    def counted(self) -> Sequence[Evidence]:
        return trust.counted(self.evidence, self.signed)

    @property
    def verdict(self) -> gate.Verdict:
        return gate.judge(self.manifest, self.counted, self.target)

    @property
    def waived_hosts(self) -> list[str]:
        return sorted({failure.host.name for failure in self.verdict.waived})

    def failures(self) -> list[str]:
        """Why it may not be promoted. Empty if it may."""
        verdict, driver = self.verdict, self.target.driver
        reasons = [str(failure) for failure in verdict.blocking]
        if gone := set(self.signed or ()) - {record.id for record in self.evidence}:
            reasons.append(f"{len(gone)} of its signed evidence records are gone, and may have been failures")
        not_run = [f"{one.name} has not run" + (f" on a {one.model}" if one.model else "") for one in verdict.not_run]
        if not (driver and not_run):
            return reasons + not_run

        proven = ", ".join(gate.proven_drivers(self.manifest, self.counted)) or "none"
        summary = f"it has not passed on driver {driver} (it has on: {proven})"
        if not any(self.target.has_driver_of(record.host) for record in self.evidence):
            summary += ", and was never tested there"
            # Which checks have run elsewhere is news only if some have not.
            if not gate.judge(self.manifest, self.counted, gate.Target()).not_run:
                not_run = []
        return [*reasons, *not_run, summary]

    def _unsigned(self) -> list[str]:
        """The hosts whose passes do not count."""
        if self.signed is None:
            return []
        unsigned = (record for record in self.evidence if record.id not in self.signed)
        return sorted({record.host.name for record in unsigned if trust.has_passes(record)})

    def warnings(self) -> list[str]:
        verdict = self.verdict
        unneeded = sorted(set(self.target.despite) - set(self.waived_hosts))
        hosts = ", ".join(self._unsigned())
        unsigned = f"Passes that no trusted key has signed do not count. Some are said to be from {hosts}."
        return [
            *([unsigned] if self._unsigned() else []),
            *(f"{failure}. That does not block this change." for failure in verdict.elsewhere),
            *(f"Going on, although {failure}." for failure in verdict.waived),
            *(f"--despite {host} changes nothing: no failure there blocks this change." for host in unneeded),
        ]

    def refusal(self) -> Refused:
        message = f"{self.manifest.label} may not be promoted: {'; '.join(self.failures())}."
        return Refused("no-evidence", message, self._remedy())

    def _remedy(self) -> str:
        short_id, blocking = self.manifest.id[:12], self.verdict.blocking
        if self._unsigned() and gate.judge(self.manifest, self.evidence, self.target).passes:
            return (
                "It has passed only by unsigned evidence. Push that with --sign from the home that ran the test; "
                "or, if you know it to be true, go on with --sign KEY --vouch."
            )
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
        proven = gate.proven_drivers(self.manifest, self.counted)
        if proven and not self.target.driver:
            remedy += f" If production has a driver on which it passed, say so: --driver {proven[-1]}."
        return remedy
