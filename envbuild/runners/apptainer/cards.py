"""Works out how a container under Apptainer gets its cards."""

from dataclasses import dataclass, field

from envbuild.errors import BadInput
from envbuild.model.proving import RunnerOptions, RunOptions
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess

# Evidence records this as the runtime.
_RUNTIME = "apptainer"


@dataclass(frozen=True)
class CardAccess(Access):
    """Access to cards under Apptainer.

    Only the host that runs a job knows which device files exist. So this carries the stack's lists of files, and
    cards.sh looks for them on that host.
    """

    stack: RunnerOptions = field(default_factory=RunnerOptions)
    # The host's numbers for the cards. If this is empty, the job gets all cards, or those that Slurm gives it.
    chosen: tuple[str, ...] = ()


def apptainer_device_access(options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
    if device_request.runtime:
        hint = "Leave it out. The stack's `run.runners.apptainer` says which devices and files to bind."
        raise BadInput("usage", "--runtime does not apply to Apptainer, which calls no runtime.", hint)
    env = dict(options.env)
    if options.runners.apptainer.card_nodes:
        chosen = tuple(device_request.chosen)
        return DeviceAccess(CardAccess(runtime=_RUNTIME, env=env, stack=options.runners, chosen=chosen))
    stack_uses_cards = options.reader or options.runtimes
    if stack_uses_cards:
        obstacle = "the stack has no `run.runners.apptainer.card_nodes` to find the cards by"
        return DeviceAccess(Access(), obstacle=obstacle)
    return DeviceAccess(Access(runtime=_RUNTIME, env=env))
