"""push, promote, rollback and rollout."""

import os
from collections.abc import Iterable

from envbuild import results, workflows
from envbuild.workspace.arguments import (
    Many,
    StrPath,
    as_keys,
    as_list,
    optional_text,
    require_range,
)
from envbuild.workspace.base import WorkspaceBase


class ReleaseCommands(WorkspaceBase):
    def push(
        self,
        ref: StrPath,
        repository: str,
        *,
        sign: StrPath | None = None,
        vouch: bool = False,
        transparency_log: str | None = None,
        password: str | None = None,
    ) -> results.PushResult:
        """Send an environment's image, manifest and evidence to a registry, under a permanent tag."""
        keys = as_keys(sign=sign, vouch=vouch, transparency_log=transparency_log, password=password)
        return self._in_session(workflows.push.push, os.fspath(ref), repository, keys)

    def promote(
        self,
        ref: StrPath,
        channel: str,
        *,
        reason: str = "",
        approver: str = "",
        force: bool = False,
        despite: Many | None = None,
        expect: StrPath | None = None,
        driver: str | None = None,
        dry_run: bool = False,
        runtime: str | None = None,
        devices: str = "all",
        sign: StrPath | None = None,
        key: StrPath | Iterable[StrPath] | None = None,
        vouch: bool = False,
        transparency_log: str | None = None,
        password: str | None = None,
    ) -> results.ReleaseResult:
        """Make a proven environment the live release of a channel."""
        request = workflows.promote.Request(
            reason=reason,
            approver=approver,
            expect=optional_text(expect),
            driver=driver,
            runtime=runtime,
            devices=devices,
            dry_run=dry_run,
            despite=as_list(despite),
            keys=as_keys(sign=sign, key=key, vouch=vouch, transparency_log=transparency_log, password=password),
        )
        return self._in_session(workflows.promote.promote, os.fspath(ref), channel, request, force=force)

    def rollback(
        self,
        channel: str,
        *,
        to: StrPath | None = None,
        reason: str = "",
        approver: str = "",
        expect: StrPath | None = None,
        driver: str | None = None,
        dry_run: bool = False,
        runtime: str | None = None,
        devices: str = "all",
        sign: StrPath | None = None,
        key: StrPath | Iterable[StrPath] | None = None,
        vouch: bool = False,
        transparency_log: str | None = None,
        password: str | None = None,
    ) -> results.ReleaseResult:
        """Put a channel back to the stored image of an earlier release."""
        request = workflows.rollback.Request(
            reason=reason,
            approver=approver,
            expect=optional_text(expect),
            driver=driver,
            runtime=runtime,
            devices=devices,
            dry_run=dry_run,
            keys=as_keys(sign=sign, key=key, vouch=vouch, transparency_log=transparency_log, password=password),
        )
        return self._in_session(workflows.rollback.rollback, channel, optional_text(to), request)

    def rollout(
        self,
        channel: str,
        *,
        engine: str | None = None,
        dry_run: bool = False,
        timeout: float = 1800,
        key: StrPath | Iterable[StrPath] | None = None,
    ) -> results.RolloutResult:
        """Point the Kubernetes workloads that follow a channel at its live release."""
        require_range("--timeout", timeout, 0)
        keys = as_keys(key=key)
        return self._in_session(
            workflows.rollout.rollout,
            channel,
            self._runner_address(engine),
            dry_run=dry_run,
            timeout=timeout,
            keys=keys,
        )
