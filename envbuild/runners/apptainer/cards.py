"""Works out what a container under Apptainer needs in order to reach the cards."""

from dataclasses import dataclass, field

from envbuild.errors import BadInput
from envbuild.model.proving import RunnerOptions, RunOptions
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess

# For evidence.
_RUNTIME = "apptainer"


@dataclass(frozen=True)
class CardAccess(Access):
    """Which files exist is known only on the host that runs the job, so the stack's lists go along with it."""

    stack: RunnerOptions = field(default_factory=RunnerOptions)
    # By the host's numbers. Empty: all, or those that a scheduler gives.
    chosen: tuple[str, ...] = ()


def reach_cards(options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
    if device_request.runtime:
        hint = "Leave it out. The stack's `run.runners.apptainer` says which devices and files to bind."
        raise BadInput("usage", "--runtime does not apply to Apptainer, which calls no runtime.", hint)
    if options.runners.apptainer.card_nodes:
        chosen = tuple(device_request.chosen)
        return DeviceAccess(CardAccess(_RUNTIME, dict(options.env), stack=options.runners, chosen=chosen))
    if options.reader or options.runtimes:
        return DeviceAccess(Access(), "the stack has no `run.runners.apptainer.card_nodes` to find the cards by")
    return DeviceAccess(Access(_RUNTIME, dict(options.env)))
