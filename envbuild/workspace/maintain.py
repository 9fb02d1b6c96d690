"""export, import, doctor, gc and schema."""

from collections.abc import Iterable
from pathlib import Path

from envbuild import results, workflows
from envbuild.runners.options import DeviceRequest
from envbuild.workspace.arguments import (
    Many,
    StrPath,
    as_keys,
    as_list,
    optional_path,
    optional_text,
    require_range,
)
from envbuild.workspace.base import WorkspaceBase


class MaintainCommands(WorkspaceBase):
    def export(
        self,
        *refs: StrPath | Iterable[StrPath],
        output: StrPath,
        without: Many | None = None,
        keep: int | None = None,
        evidence_only: bool = False,
        inputs: StrPath | None = None,
        format: str = "oci",
    ) -> results.ExportResult:
        """Write one checksummed OCI archive for a site with no network, or a SIF for Apptainer."""
        require_range("--keep", keep, 0)
        options = workflows.export.ExportOptions(
            format=format,
            without=as_list(without),
            keep=keep,
            evidence_only=evidence_only,
            inputs=optional_path(inputs),
        )
        return self._in_session(workflows.export.export, as_list(*refs), Path(output), options)

    def import_(
        self,
        file: StrPath,
        *,
        to: str | None = None,
        no_history: bool = False,
        key: StrPath | Iterable[StrPath] | None = None,
    ) -> results.ImportResult:
        """Merge an export into this home and its engine, or with `to`, into a registry."""
        keys = as_keys(key=key)
        return self._in_session(workflows.import_.import_, Path(file), to, keys, with_history=not no_history)

    def doctor(
        self, *, stack: StrPath | None = None, runtime: str | None = None, devices: str = "all"
    ) -> results.DoctorResult:
        """Check that this host is fit to build and to test."""
        return self._in_session(workflows.doctor.doctor, optional_text(stack), DeviceRequest(runtime, devices))

    def gc(self, *, keep: int = 3, accept_loss: bool = False, dry_run: bool = False) -> results.GcResult:
        """Free space. What is live, rollback targets, last renders, locked files and all history stay."""
        require_range("--keep", keep, 0)
        return self._in_session(workflows.gc.gc, keep, dry_run=dry_run, accept_loss=accept_loss)

    def schema(self, kind: str = "matrix") -> results.SchemaResult:
        """Give the JSON Schema of matrix files or of stack files."""
        return self._as_command(lambda _: workflows.schema.schema(kind))
