"""The options of `accept`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.errors import BadInput
from envbuild.runners.options import DeviceRequest, Site


@dataclass(frozen=True)
class AcceptOptions:
    device_request: DeviceRequest = field(default_factory=DeviceRequest)
    # The user's own workload, as a shell command. If it is None, the default workload runs.
    run: str | None = None
    mounts: Sequence[str] = ()
    max_slowdown: float = 10
    loss_tolerance: float = 0.02
    rounds: int | None = None
    steps: int | None = None
    batch: int = 64
    workers: int = 2
    seed: int = 0
    precision: str = "float32"
    timeout: float = 1800
    report: Path | None = None
    engine: str | None = None
    site: Site = field(default_factory=Site)


def validate_mounts(mounts: Sequence[str]) -> None:
    for mount in mounts:
        if not _is_valid_mount(mount):
            hint = "Write SRC:DST or SRC:DST:ro, where SRC is a path on the engine's host."
            raise BadInput("bad-mount", f"--mount '{mount}' does not name two absolute paths.", hint)


def _is_valid_mount(mount: str) -> bool:
    match mount.split(":"):
        case [source, target] | [source, target, "ro" | "rw"]:
            return source.startswith("/") and target.startswith("/")
    return False


def validate_precision(precision: str) -> None:
    if precision not in ("float32", "bfloat16", "float16"):
        raise BadInput("bad-precision", f"There is no precision '{precision}'.", "Use float32, bfloat16 or float16.")
