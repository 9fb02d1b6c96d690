"""One job on several nodes at the same time. It needs no gang scheduler, no Service and no DNS."""

import time
from collections.abc import Sequence
from dataclasses import replace

from envbuild.runners.kubernetes.api import ClusterRefusal
from envbuild.runners.kubernetes.batch import Batch, Member
from envbuild.runners.kubernetes.delays import Delays
from envbuild.runners.kubernetes.pods import keep_apart, set_variable
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.runner import FIRST_NODE_ADDRESS, INBOX, NODE_RANK, HoldUp, Job, Outcome

_ADDRESS_FILE = f"{INBOX}/first-node"
# One node may pull for many minutes longer than another, so no command begins until all containers are up.
_WHEN_ALL_ARE_UP = (
    f"until [ -s {_ADDRESS_FILE} ]; do sleep 0.2; done; "
    f'read -r {FIRST_NODE_ADDRESS} < {_ADDRESS_FILE}; export {FIRST_NODE_ADDRESS}; exec "$@"'
)


def run_together(batch: Batch, job: Job, pods: Sequence[Object], delays: Delays) -> list[Outcome]:
    command = ["/bin/sh", "-c", _WHEN_ALL_ARE_UP, "sh", *job.command]
    waiting = replace(job, command=command, timeout=delays.longest + job.timeout, sign_of_life=None)
    for rank, pod in enumerate(pods):
        set_variable(pod, NODE_RANK, str(rank))
        keep_apart(pod, batch.labels)
        batch.add(waiting, pod, delays)
    members = batch.members

    batch.wait_until(lambda: bool(_ended(members)) or all(map(_address, members)))
    if ended := _ended(members):
        # The others would wait for it for ever.
        return [replace(ended[0], node=member.node) for member in members]

    _let_begin(batch, job)
    batch.wait_until(lambda: bool(_held_up(members)) or len(_ended(members)) == len(members))
    if held_up := _held_up(members):
        return [replace(held_up[0], node=member.node) for member in members]
    return batch.outcomes()


def _let_begin(batch: Batch, job: Job) -> None:
    address = f"{_address(batch.members[0])}\n"
    for member in batch.members:
        # The job's own deadline counts from now.
        member.job, member.started = job, time.monotonic()
        try:
            batch.put(member, _ADDRESS_FILE, address.encode())
        except ClusterRefusal as refusal:
            member.hold_up(HoldUp(refusal.message, refusal.hint))


def _address(member: Member) -> str | None:
    """None until its container is up."""
    return member.pod["status"].get("podIP") if member.pod and member.started else None


def _ended(members: Sequence[Member]) -> list[Outcome]:
    return [member.outcome for member in members if member.outcome]


def _held_up(members: Sequence[Member]) -> list[Outcome]:
    return [outcome for outcome in _ended(members) if outcome.hold_up]
