"""The options of `bisect`, and the key under which a search with those options is resumed."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from envbuild.model.document import digest_of
from envbuild.model.manifest import Manifest
from envbuild.runners.options import DeviceRequest, Site
from envbuild.runners.runner import Runner
from envbuild.workflows.bisecting.questions import Question


@dataclass(frozen=True)
class BisectOptions:
    question: Question
    device_request: DeviceRequest = field(default_factory=DeviceRequest)
    engine: str | None = None
    site: Site = field(default_factory=Site)
    mounts: Sequence[str] = ()
    allow_host_tests: bool = False
    no_card: bool = False
    # An environment passes only if this many runs in a row pass.
    repeat: int = 1
    restart: bool = False
    trial_repository: str | None = None


def search_key(good: Manifest, bad: Manifest, runner: Runner, options: BisectOptions) -> str:
    """A hash of everything that can change a step's result. With only a longer --wait, the same search goes on."""
    site = replace(options.site, wait=None)
    relevant = replace(options, site=site, engine=None, restart=False, trial_repository=None)
    return digest_of([good.id, bad.id, runner.endpoint, repr(relevant)])
