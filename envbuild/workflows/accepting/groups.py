"""The groups that `accept` compares. Each is one environment with one set of settings for the data loader."""

from envbuild.model.acceptance import Group
from envbuild.model.manifest import Manifest
from envbuild.workflows.accepting.options import AcceptOptions

# A card needs more steps than a CPU before a round is long enough to time.
_STEPS_ON_A_CARD = 300
_STEPS_ON_A_CPU = 30


def groups_for(old: Manifest, new: Manifest, options: AcceptOptions) -> list[Group]:
    """Groups 1 and 2 decide the verdict. Groups 3 and 4 show whether the data loader causes a slowdown."""
    default_steps = _STEPS_ON_A_CARD if new.run.reader else _STEPS_ON_A_CPU
    training = {
        "seed": options.seed,
        "batch": options.batch,
        "precision": options.precision,
        "warmup": 5,
        "steps": options.steps or default_steps,
    }
    workers = {"num_workers": options.workers, "prefetch_factor": 4, "persistent_workers": True}
    no_workers = {"num_workers": 0}
    pinning = {"pin_memory": True, "pin_in_main_thread": False}
    less_prefetch = {"prefetch_factor": 1, "pin_memory": False, "pin_in_main_thread": True}
    return [
        Group(1, "old environment", old.id, training | workers | pinning),
        Group(2, "new environment", new.id, training | workers | pinning),
        Group(3, "new, num_workers=0", new.id, training | no_workers | pinning),
        Group(4, "new, less prefetch, pinning in the main thread", new.id, training | workers | less_prefetch),
    ]
