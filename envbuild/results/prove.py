"""The results of test, accept, bisect and run."""

from typing import Any, Literal

from envbuild.errors import EnvbuildError
from envbuild.results.base import Part, Result
from envbuild.results.common import Change, Check, CheckStatus


class HostCheck(Check):
    """A check's result, and where the check ran."""

    engine: str
    node: str | None


class HostResult(Part):
    """How one engine, or one node of a cluster, did in a test."""

    engine: str
    node: str | None
    result: CheckStatus
    ok: bool
    error: EnvbuildError | None
    checks: list[Check]
    runtime: str | None
    driver: str | None
    devices: list[str]
    model: str | None
    # The other fields of the evidence record. There is none if the engine could not be used.
    id: str | None = None
    format: int | None = None
    manifest: str | None = None
    time: str | None = None
    host: str | None = None
    name: str | None = None
    supersedes: list[str] | None = None


class EnvironmentResult(Part):
    """How one of several environments did in a test."""

    manifest: str
    name: str
    cell: str
    # Each REF that names this environment.
    refs: list[str]
    result: CheckStatus
    error: EnvbuildError | None
    checks: list[HostCheck]
    hosts: list[HostResult]


class TestResult(Result):
    """For one REF, `manifest`, `checks` and `hosts` are set. For several REFs or with `live`, `environments` is."""

    # Keeps pytest from collecting this class in a test file that imports it.
    __test__ = False

    manifest: str | None = None
    checks: list[HostCheck] = []
    hosts: list[HostResult] = []
    environments: list[EnvironmentResult] = []


class Interval(Part):
    """A mean, and its 90% confidence interval."""

    low: float
    middle: float
    high: float


class Throughput(Interval):
    """Samples a second."""

    stdev: float


class Group(Part):
    """The measurements of one environment with one setting of the data loader."""

    number: int
    name: str
    manifest: str
    settings: dict[str, Any]
    versions: dict[str, str]
    # The throughput of each round.
    rounds: list[float]
    throughput: Throughput | None
    slowdown_percent: Interval | None
    device_seconds: float | None
    data_seconds: float | None
    peak_memory: int | None
    losses: list[float | None]
    nans: int
    output_difference: float | None
    error: str | None


class AcceptResult(Result):
    verdict: Literal["accepted", "rejected", "inconclusive"]
    reasons: list[str]
    # Where a slowdown comes from: "data-pipeline" or "compute".
    cause: str | None
    # The number of the group whose settings win back the lost speed.
    helps: int | None
    groups: list[Group]
    report: str
    logs: str


class BisectStep(Part):
    number: int
    purpose: str
    # The changes that were applied to GOOD, and the same in a few words.
    changes: list[Change]
    environment: str
    result: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float
    check_seconds: float | None
    log: str | None
    # The result is from an earlier run of the same search.
    resumed: bool


class BisectResult(Result):
    good: str
    bad: str
    verdict: str
    # A smallest set of changes that makes GOOD fail, and other sets that do so too.
    culprits: list[Change]
    other_causes: list[list[Change]]
    # The changes at which an inconclusive search stopped.
    suspects: list[Change]
    # The changes that `pins` undoes.
    held_back: list[Change]
    pins: list[str]
    pins_yaml: str | None
    pins_tested: bool
    # Every change from GOOD to BAD.
    changes: list[Change]
    # The changes that come with the foundation, and cannot be tried alone.
    with_foundation: list[Change]
    steps: list[BisectStep]
    logs: str


class RunResult(Result):
    # How to start the container from a shell.
    script: str
    # The same as a command line. Kubernetes has none.
    argv: list[str] | None
    # None if the container was not started.
    exit_code: int | None
    # Standard output and standard error together, unless `on_output` took them.
    output: str
