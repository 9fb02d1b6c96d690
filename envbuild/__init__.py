"""Pinned, proven accelerator environments with whole-environment rollback.

`Workspace` has a method for each command. The parts of its results are in `envbuild.results`.
"""

from envbuild.errors import EnvbuildError
from envbuild.progress import Progress
from envbuild.results import (
    AcceptResult,
    BisectResult,
    CheckResult,
    DiffResult,
    DoctorResult,
    ExportResult,
    GcResult,
    HistoryResult,
    ImportResult,
    InitResult,
    ListResult,
    LockResult,
    PushResult,
    ReleaseResult,
    RenderResult,
    ReportResult,
    Result,
    RolloutResult,
    RunResult,
    SchemaResult,
    ShowResult,
    StatusResult,
    TestResult,
    VerifyResult,
)
from envbuild.version import __version__
from envbuild.workspace import Workspace

__all__ = [
    "AcceptResult",
    "BisectResult",
    "CheckResult",
    "DiffResult",
    "DoctorResult",
    "EnvbuildError",
    "ExportResult",
    "GcResult",
    "HistoryResult",
    "ImportResult",
    "InitResult",
    "ListResult",
    "LockResult",
    "Progress",
    "PushResult",
    "ReleaseResult",
    "RenderResult",
    "ReportResult",
    "Result",
    "RolloutResult",
    "RunResult",
    "SchemaResult",
    "ShowResult",
    "StatusResult",
    "TestResult",
    "VerifyResult",
    "Workspace",
    "__version__",
]
