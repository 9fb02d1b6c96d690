"""list, show, diff, history, status, verify and report."""

import os
from collections.abc import Iterable
from pathlib import Path

from envbuild import results, workflows
from envbuild.runners.options import DeviceRequest
from envbuild.workspace.arguments import (
    DEFAULT_MATRIX,
    Many,
    Pairs,
    StrPath,
    as_keys,
    as_list,
    as_site,
)
from envbuild.workspace.base import WorkspaceBase


class InspectCommands(WorkspaceBase):
    def list(
        self, repository: str | None = None, *, holding: Many | None = None, live: bool = False
    ) -> results.ListResult:
        """List the manifests in this home or in a repository, oldest first, and the channels that use them."""
        return self._in_session(workflows.list_.list_, repository, as_list(holding), live=live)

    def show(
        self,
        ref: StrPath,
        *,
        format: str | None = None,
        runtime: str | None = None,
        resource: str | None = None,
        cards: int | None = None,
        selector: Pairs | None = None,
        pod_template: StrPath | None = None,
    ) -> results.ShowResult:
        """Read a manifest and its evidence. `format` adds cyclonedx, requirements, kubernetes or sbatch."""
        site = as_site(resource, cards, selector, pod_template, wait=None)
        return self._in_session(workflows.show.show, os.fspath(ref), format, DeviceRequest(runtime), site)

    def diff(self, old: StrPath, new: StrPath) -> results.DiffResult:
        """Say what differs between two environments."""
        return self._in_session(workflows.diff.diff, os.fspath(old), os.fspath(new))

    def history(self, channel: str) -> results.HistoryResult:
        """Say who released what on a channel, when and why."""
        return self._in_session(workflows.history.history, channel)

    def status(self, channel: str, *, engine: str | None = None) -> results.StatusResult:
        """Say which release each of a channel's pods or containers runs."""
        return self._in_session(workflows.status.status, channel, self._runner_address(engine))

    def verify(self, ref: StrPath, *, key: StrPath | Iterable[StrPath] | None = None) -> results.VerifyResult:
        """Check an image against its manifest, backups and signatures, and a channel's tag and rollback target."""
        return self._in_session(workflows.verify.verify, os.fspath(ref), as_keys(key=key))

    def report(
        self,
        subject: StrPath = DEFAULT_MATRIX,
        *,
        output: StrPath,
        repository: str | None = None,
        format: str = "html",
        lang: str | None = None,
    ) -> results.ReportResult:
        """Write a static site about a matrix or a repository: its cells, evidence, channels and their history."""
        return self._in_session(workflows.report.report, os.fspath(subject), repository, Path(output), format, lang)
